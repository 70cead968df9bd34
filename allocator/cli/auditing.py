"""What the commands that read a journal share: opening it, their options, and printing a report."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import click
import msgspec

from allocator.audit.moments import END, Moment
from allocator.audit.source import WHOLE, Journal, JournalFile, JournalTopic, Unanswerable
from allocator.cli import replies
from allocator.cli.lines import file_size
from allocator.cli.terminal import Failure, Progress, for_people, print_json_lines, print_lines, safe
from allocator.engine.journal import JournalError
from allocator.services.settings import Settings

T = TypeVar("T")


def name(text: str) -> str:
    """An argument that can be looked up. Bytes that are not text raise a ValueError, which click reports."""
    return text.encode().decode()


def _moment(_context: click.Context, _option: click.Parameter, text: str | None) -> Moment:
    try:
        return END if text is None else Moment.parse(text)
    except ValueError as error:
        raise click.BadParameter(f"{error}, nor an entry's number.") from None


journal_argument = click.argument("file", metavar="[JOURNAL]", type=click.File("rb"), required=False)
every_pool_option = click.option("--pool", type=name, metavar="NAME", help="Only this pool.  [default: every pool]")
one_pool_option = click.option(
    "--pool", type=name, metavar="NAME", help="The pool.  [default: default, or a file's only pool]"
)


def at_option(meaning: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    text = f"{meaning}: an RFC 3339 time, or an entry's number."
    return click.option("--at", metavar="TIME_OR_SEQ", callback=_moment, help=text)


def limit_option(default: int, meaning: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "--limit",
        type=click.IntRange(0),
        default=default,
        metavar="N",
        callback=lambda _context, _option, limit: limit or None,
        help=f"{meaning}; 0 for all.  [default: {default}]",
    )


@contextmanager
def opened(file: BinaryIO | None, settings: Settings, rereading: bool = False) -> Iterator[Journal]:
    """The file, or else the service's journal, with progress. What stops the reading ends the command."""
    with ExitStack() as stack:
        progress = stack.enter_context(Progress("entries", WHOLE))
        journal: Journal
        if file is None:
            journal = JournalTopic(settings, progress.advance)
        else:
            title = click.format_filename(file.name)
            if rereading and not file.seekable():
                shutil.copyfileobj(file, file := stack.enter_context(tempfile.TemporaryFile()))
                file.seek(0)
            size = file_size(file)
            progress.total = size and WHOLE
            journal = JournalFile(title, file, size, progress.advance)
        try:
            yield journal
        except JournalError as error:
            raise Failure(f"{journal.place}: {error}") from None
        except msgspec.DecodeError as error:
            raise Failure(f"{journal.place}: the entry is damaged ({error})") from None
        except Unanswerable as error:
            raise Failure(str(error)) from None


@contextmanager
def replacing(path: Path, source: BinaryIO | None, flag: str) -> Iterator[BinaryIO]:
    """Write a file whole or not at all: part of a journal would replay as well as all of it."""
    if path.exists() and not path.is_file():
        with path.open("wb") as device:
            yield device
        return
    if source and path.exists() and os.path.samestat(path.stat(), os.fstat(source.fileno())):
        raise click.BadParameter("that is the journal being read; name another file.", param_hint=flag)
    if not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {click.format_filename(path.parent)}.", param_hint=flag)
    path = path.resolve()
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as out:
            if path.exists():
                shutil.copymode(path, partial)
            yield out
            out.flush()
            os.fsync(out.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def show(report: T, describe: Callable[[T], Iterable[str]]) -> None:
    if for_people():
        print_lines(describe(report))
    else:
        Progress.erase()
        print_json_lines([msgspec.json.encode(report)])


def heading(text: str, colour: str | None = None) -> str:
    return click.style(safe(text), fg=colour, bold=True)


def reply_text(start: str, reply: dict[str, Any]) -> str:
    """A reply as `run` prints it, hanging beside `start`."""
    text = replies.describe(reply, 0, shutil.get_terminal_size().columns - len(start))
    return start + text.replace("\n", "\n" + " " * len(start))


def table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Aligned lines. Numbers go to the right, and a column that is empty in every row is left out."""
    columns = []
    for title, *values in zip(map(safe, titles), *rows, strict=True):
        cells = [f"{value:,}" if isinstance(value, int | float) else safe(str(value)) for value in values]
        if any(cells):
            width = max(map(len, [title, *cells]))
            align = str.rjust if any(isinstance(value, int | float) for value in values) else str.ljust
            columns.append([align(cell, width) for cell in (title, *cells)])
    for number, row in enumerate(zip(*columns, strict=True)):
        line = f"  {'  '.join(row)}".rstrip()
        yield line if number else click.style(line, dim=True)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
