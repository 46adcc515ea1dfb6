"""Sizes past which a file is refused at once, rather than after an hour or all the memory."""

from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import IO

import numpy as np

from regime.errors import InputError

# Bytes are counted unpacked, and only of what is read whole. A log is streamed, and has no limit.
LIMITS = {"rows": 10_000_000, "columns": 2_000, "actions": 64, "bytes": 4_000_000_000}
LONGEST_LINE = 200_000_000  # characters

_CHUNK = 2**20  # bytes


def check_size(**sizes: int) -> None:
    """Refuse a table if any of these sizes, named as in LIMITS, is over its limit."""
    problems = [
        f"the table has {size:,} {what}, and the limit is {LIMITS[what]:,}"
        for what, size in sizes.items()
        if size > LIMITS[what]
    ]
    if problems:
        raise InputError(*problems)


def check_bytes(unpacked: int) -> None:
    if unpacked > LIMITS["bytes"]:
        raise InputError(f"unpacks to more than {LIMITS['bytes']:,} bytes, which is the limit")


def check_rows(rows: Iterable[object], spare: int = 0) -> None:
    """Refuse more rows than the limit, without keeping any.

    `spare` more are allowed, for a header.
    """
    for _ in islice(rows, LIMITS["rows"] + spare, None):
        raise InputError(f"the table has more than {LIMITS['rows']:,} rows, which is the limit")


def scan(file: IO[bytes], row_marks: bytes = b"") -> bool:
    """Refuse a file of too many bytes, and return whether it may have too many rows.

    It counts the bytes in `row_marks`, of which every row holds one. That is far quicker than
    parsing the rows. It reads in chunks, and rewinds the file.
    """
    file.seek(0)
    size = 0
    marks = 0
    for chunk in iter(partial(file.read, _CHUNK), b""):
        size += len(chunk)
        check_bytes(size)
        codes = np.frombuffer(chunk, np.uint8)  # which counts ten times faster than bytes do
        marks += sum(int(np.count_nonzero(codes == mark)) for mark in row_marks)
    file.seek(0)
    return marks >= LIMITS["rows"]
