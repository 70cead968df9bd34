import itertools

import pytest

from tests.audit.journals import lines_of


@pytest.fixture
def save(tmp_path):
    """Writes lines to a new file, and gives its path."""
    paths = (tmp_path / f"journal-{number}.jsonl" for number in itertools.count())

    def save(lines):
        (path := next(paths)).write_bytes(b"".join(line + b"\n" for line in lines))
        return path

    return save


@pytest.fixture
def journal(save):
    """The path of the journal of some events."""
    return lambda *events: save(lines_of(events))
