"""Opening a user's file, packed or not, and naming it in whatever goes wrong."""

import codecs
import csv
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile

import ijson

from regime.errors import InputError
from regime.table.text import UNICODE, encoding_of

# Stands for bytes that are no text. Neither JSON nor CSV may hold it, so it marks the line.
UNREADABLE = "\0"
_MARK_UNREADABLE = "regime.unreadable"
codecs.register_error(_MARK_UNREADABLE, lambda error: (UNREADABLE, error.end))
csv.field_size_limit(2**31 - 1)  # a cell may hold a whole document

_ENCODING_SAMPLE = 4096  # bytes
_BAD_CONTENT = (
    *(ValueError, KeyError, RecursionError, EOFError),
    *(BadZipFile, zlib.error, csv.Error, ijson.JSONError),
)


@dataclass(frozen=True)
class Damaged:
    """A line that holds no record."""

    problem: str


def format_of(name: str | Path) -> str:
    """Return the ending that gives a file's format: `.csv` for `Q.CSV.gz`."""
    return Path(str(name).lower().removesuffix(".gz")).suffix


@contextmanager
def opened(name: str | Path, content: bytes | None = None) -> Iterator[IO[bytes]]:
    """Yield a file's unpacked bytes, which can be read twice. `content` is a download's."""
    with naming(name), _packed_bytes(name, content) as stored:
        file: Any = stored if stored.seekable() else io.BytesIO(stored.read())
        if str(name).lower().endswith(".gz"):
            file = gzip.GzipFile(fileobj=file, mode="rb")
        yield file


def _packed_bytes(name: str | Path, content: bytes | None) -> IO[bytes]:
    if content is None:
        return Path(name).open("rb")
    return io.BytesIO(content)


@contextmanager
def naming(name: str | Path) -> Iterator[None]:
    """Turn what goes wrong in reading a file into an `InputError` that names it."""
    try:
        yield
    except InputError as error:
        raise InputError(*(f"{name}: {problem}" for problem in error.problems)) from error
    except MemoryError as error:
        raise InputError(f"{name}: does not fit in memory; give a part of it") from error
    except (OSError, *_BAD_CONTENT) as error:
        reason = str(error).strip().partition("\n")[0]
        problem = getattr(error, "strerror", None) or f"cannot be read ({reason})"
        raise InputError(f"{name}: {problem}") from error


@contextmanager
def text_of(file: IO[bytes], encoding: str | None = None) -> Iterator[io.TextIOWrapper]:
    """Yield the file's text from its start, with line ends as they are. By default it is Unicode."""
    if encoding is None:
        file.seek(0)
        encoding = encoding_of(file.read1(_ENCODING_SAMPLE), UNICODE)  # type: ignore[attr-defined]
    file.seek(0)
    text = io.TextIOWrapper(file, encoding, errors=_MARK_UNREADABLE, newline="")
    try:
        yield text
    finally:
        if not file.closed:
            text.detach()  # or it would close the file


def is_spaced(header: list[str]) -> bool:
    """Whether a table was typed with a space after each delimiter, which is then no part of a cell."""
    return len(header) > 1 and all(name.startswith(" ") for name in header[1:])


def read_whole(text: IO[str]) -> str:
    """Return the rest of a text.

    If any bytes could not be decoded, refuse it and name the first such line.
    """
    whole = text.read()
    if UNREADABLE in whole:
        lines_so_far = io.StringIO(whole[: whole.index(UNREADABLE) + 1], newline="")
        raise InputError(not_text(sum(1 for _ in lines_so_far)).problem)
    return whole


def not_text(line_number: int) -> Damaged:
    return Damaged(
        f"line {line_number} holds a NUL, or bytes that are not text; save the file as UTF-8"
    )


def cut_short(line_number: int) -> Damaged:
    return Damaged(f"the packed file ends early, in line {line_number}; copy it again")


def skipped_lines(damaged: list[Damaged]) -> list[str]:
    """Return a warning that counts these lines and names the first, if there are any."""
    if not damaged:
        return []
    lines = "1 damaged line was" if len(damaged) == 1 else f"{len(damaged):,} damaged lines were"
    return [f"{lines} skipped: {damaged[0].problem}."]
