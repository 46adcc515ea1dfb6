"""The records of a JSON file, one at a time. Tables, importers and logs are all read by this."""

import io
import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import ijson

from regime.errors import InputError
from regime.table import limits
from regime.table.files import (
    UNREADABLE,
    Damaged,
    cut_short,
    format_of,
    not_text,
    opened,
    read_whole,
    text_of,
)

Record = dict[str, Any]
Numbered = Iterator[tuple[int, Record | Damaged]]
LINES_ENDINGS = (".jsonl", ".ndjson", ".log")
JSON_ENDINGS = (".json", *LINES_ENDINGS)

_HEAD = 2**18  # characters, by which a layout is known. A longer document is streamed.
_FIRST_READ = 64  # characters; each later one doubles the head
_LINES_TRIED = 8
# Files that were joined keep their byte-order marks, and a log that was rotated begins with NULs.
_PADDING = " \t\r\n\ufeff\0"
_NOT_PADDING = re.compile(f"[^{_PADDING}]")
_parse_start = json.JSONDecoder().raw_decode


def json_records(
    text: io.TextIOWrapper, ending: str, large_lists: Mapping[str, str] | None = None
) -> Numbered:
    """Yield the objects of JSON Lines by line, or those of a list or of several documents by position.

    With `large_lists`, a large document is streamed. It says where one keeps its records: for the
    key of a list at its start, the path to them as ijson spells it.
    """
    head = head_of(text)
    list_key = _large_list(head, large_lists or ())
    if _is_in_lines(head, ending, list_key):
        return _lines(text)
    if not large_lists or len(head) < _HEAD:
        values = _documents(read_whole(text))
    elif list_key:
        values = _streamed(text, large_lists[list_key])
    else:
        values = _streamed(text, "item" if head.startswith("[") else "")
    return _items(values)


def head_of(text: io.TextIOWrapper) -> str:
    """Return the text's start, from its first letter on, and rewind it."""
    head = ""
    with suppress(EOFError):  # a packed file that is cut short is reported where it ends
        while len(head) < _HEAD:
            part = text.read(max(len(head), _FIRST_READ))
            if not part:
                break
            head = (head + part).lstrip(_PADDING)
    text.seek(0)
    return head[:_HEAD]


def _documents(text: str) -> Iterator[Any]:
    """Yield each document of a text in turn, or its items if it is a list."""
    position = 0
    while start := _NOT_PADDING.search(text, position):
        try:
            document, position = _parse_start(text, start.start())
        except json.JSONDecodeError as error:
            raise InputError(_not_json(error.lineno, _reason(error)).problem) from error
        yield from document if isinstance(document, list) else [document]


def _items(values: Iterator[Any]) -> Numbered:
    for number, value in enumerate(values, start=1):
        yield number, value if type(value) is dict else _not_object("item", number)


def _streamed(text: io.TextIOWrapper, path: str) -> Iterator[Any]:
    """Yield the values at an ijson path, of each document in turn."""
    utf8 = SimpleNamespace(read=lambda size: text.read(size).encode())  # all that ijson reads
    yield from ijson.items(utf8, path, multiple_values=True, use_float=True)


def whole_records(records: Numbered, damaged: list[Damaged] | None) -> dict[int, Record]:
    """Return the undamaged records by number, and add the damaged ones to `damaged`.

    If `damaged` is None, any damage is refused. Otherwise a file is refused only if most of it is
    damaged.
    """
    whole = {}
    for number, record in records:
        if not isinstance(record, Damaged):
            whole[number] = record
        elif damaged is None:
            raise InputError(record.problem)
        else:
            damaged.append(record)
    if damaged and len(damaged) > len(whole):
        raise InputError(f"most of its lines are damaged: {damaged[0].problem}")
    return whole


def check_json_size(file: IO[bytes]) -> None:
    """Refuse a file of too many bytes or records, before any record is kept."""
    if not limits.scan(file, row_marks=b"{"):
        return
    with text_of(file) as text:
        head = head_of(text)
        if head.startswith("["):
            limits.check_rows(_streamed(text, "item"))
        elif _is_in_lines(head, ending="", list_key=None):
            limits.check_rows(line for line in text if not line.isspace())


def read_records(path: Path, damaged: list[Damaged]) -> dict[int, Record]:
    """Return all of a file's records by number, and add its damaged lines to `damaged`."""
    with opened(path) as file:
        check_json_size(file)
        with text_of(file) as text:
            return whole_records(json_records(text, format_of(path)), damaged)


def read_document(path: Path) -> Any:
    """Return the one JSON value that a file holds."""
    with opened(path) as file:
        check_json_size(file)
        return json.load(file)


def read_object(path: Path) -> Record | None:
    """Return the one object that a .json file is. Of any other file, return None."""
    if format_of(path) != ".json":
        return None
    with opened(path) as file, text_of(file) as text:
        if not head_of(text).startswith("{"):
            return None
    with suppress(InputError):
        return dict(read_document(path))
    return None


def _large_list(head: str, keys: Collection[str]) -> str | None:
    """Return which of `keys` names the list that a large document opens with, or None.

    A page of an API's results, which has `has_more`, never counts as large.
    """
    if not keys or len(head) < _HEAD or '"has_more"' in head:
        return None
    opening = re.match(rf'\{{[^\[{{]*"({"|".join(keys)})"\s*:\s*\[', head)
    return opening[1] if opening else None


def _is_in_lines(head: str, ending: str, list_key: str | None) -> bool:
    """Whether a text with this head is JSON Lines, and not one or more documents."""
    lines = list(
        islice((line for line in io.StringIO(head, newline=None) if line.strip()), _LINES_TRIED)
    )
    if 2 * sum(map(_is_object, lines)) >= len(lines):
        return True
    # So the first lines are damaged or very long, or they are parts of a document.
    if head.startswith("[") or lines[0].rstrip().endswith(("{", "[")):
        return False
    if len(lines) == 1:
        return ending in LINES_ENDINGS or list_key is None
    return ending in LINES_ENDINGS and not lines[0].rstrip().endswith(",")


def _is_object(line: str) -> bool:
    return isinstance(_line(line.strip(_PADDING), 0), dict)


def _lines(text: io.TextIOWrapper) -> Numbered:
    """Yield each line's record, or its damage, with the line's number."""
    text.reconfigure(newline=None)  # line ends of one kind are found much faster
    longest = limits.LONGEST_LINE
    next_part = partial(text.readline, longest)
    number = 0
    try:
        for number, line in enumerate(iter(next_part, ""), start=1):
            if len(line) == longest:
                while len(line) == longest and not line.endswith("\n"):
                    line = next_part()
                yield number, Damaged(f"line {number} has over {longest:,} characters; remove it")
            elif line := line.strip(_PADDING):
                yield number, _line(line, number)
    except EOFError:
        yield number + 1, cut_short(number + 1)


def _line(line: str, number: int) -> Record | Damaged:
    """Parse one line as a JSON object, or return what is wrong with it."""
    try:
        value, end = _parse_start(line)
    except json.JSONDecodeError as error:
        if UNREADABLE in line:
            return not_text(number)
        return _not_json(number, _reason(error))
    except (ValueError, RecursionError):
        return _not_json(number, "a number is too long, or the nesting too deep")
    if end < len(line):
        return _not_json(number, f"Extra data, column {end + 1}")
    return value if type(value) is dict else _not_object("line", number)


def _reason(error: json.JSONDecodeError) -> str:
    return f"{error.msg.removesuffix(' at')}, column {error.colno}"


def _not_json(number: int, reason: str) -> Damaged:
    return Damaged(f"line {number} is not JSON ({reason}); mend or remove it")


def _not_object(place: str, number: int) -> Damaged:
    return Damaged(f"{place} {number} is not a JSON object; write one object a row")
