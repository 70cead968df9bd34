import pytest

from allocator.services.errors import ServiceError
from allocator.services.journal_topic import PART_BYTES, Joiner, split


@pytest.mark.parametrize(("size", "parts"), [(1, 1), (PART_BYTES, 1), (PART_BYTES + 1, 2), (3 * PART_BYTES, 3)])
def test_an_entry_of_any_size_comes_back_whole(size, parts):
    entry, joiner = (b"0123456" * size)[:size], Joiner()
    assert [joiner.add(*record) for record in split(entry)] == [*[None] * (parts - 1), entry]
    joiner.finish()


def test_a_missing_part_is_noticed():
    first, _, last = split(b"x" * 3 * PART_BYTES)
    joiner = Joiner()
    joiner.add(*first)
    with pytest.raises(ServiceError, match="ends in the middle"):
        joiner.finish()
    with pytest.raises(ServiceError, match="is missing"):
        joiner.add(*last)
