"""Writing the log: JSON lines, appended by a thread, so that no answer waits for the disk."""

import contextlib
import io
import logging
import math
import os
import secrets
import threading
import time
from collections import deque
from functools import partial
from pathlib import Path
from typing import Self

from regime import formats
from regime.errors import InputError
from regime.gateway import clocks
from regime.gateway.records import Lost, Record
from regime.models import wire

PREFIX = "gateway-"
CONTROLLERS = "controllers"
_FLUSH_SECONDS = 0.2
_FILE_BYTES = 256_000_000
_WAITING_BYTES = 128_000_000  # what a stalled disk may hold up before records are dropped

_say = logging.getLogger("regime")


class Writer:
    """Appends only to files that it made, so processes may share a folder."""

    def __init__(self, folder: Path, *, private: bool = False) -> None:
        """A `private` log, which holds prompts, is for its owner alone."""
        self.folder = folder
        self._opener = partial(os.open, mode=0o600 if private else 0o666)
        self.lost = 0  # records
        self.failing = False
        self._told = 0  # how many of the lost ones the log itself has owned up to
        self._waiting: deque[bytes] = deque()
        self._waiting_bytes = 0
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="log", daemon=True)
        self._file: io.FileIO | None = None
        self._day = ""
        self._opened = 0.0  # by the steady clock
        self.file_seconds = math.inf  # for which a file takes lines, at most

    def __enter__(self) -> Self:
        try:
            self._current()
        except OSError as error:
            raise InputError(f"log: cannot write in {self.folder}: {error.strerror}") from error
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.join()
        self._close()

    def write(self, record: Record) -> None:
        """Queue a record for the writing thread. If too much is waiting, count it as lost."""
        line = _line(record)
        with self._lock:
            if self._waiting_bytes > _WAITING_BYTES:
                self.lost += 1
            else:
                self._waiting.append(line)
                self._waiting_bytes += len(line)

    def _run(self) -> None:
        while not self._closing.wait(_FLUSH_SECONDS):
            self._flush()
        self._flush()

    def _flush(self) -> None:
        """Append the queued lines, after a line that counts any newly lost records."""
        with self._lock:
            lines = self._waiting
            self._waiting = deque()
            self._waiting_bytes = 0
            untold = self.lost - self._told
        if clocks.steady() - self._opened > self.file_seconds:
            self._close()  # even if idle, so that no file is deleted while it is open
        if not lines and not untold:
            return
        gap = b""
        if untold:
            gap = _line(Lost(kind="lost", time=round(time.time(), 3), records=untold))
        try:
            self._append(b"".join((gap, *lines)))
        except OSError as error:
            with self._lock:
                self.lost += len(lines)
            if not self.failing:
                _say.error("Cannot write the log (%s). Answers go on, unlogged.", error.strerror)
            self.failing = True
        else:
            if self.failing:
                _say.warning("The log is written again; %d records were lost.", untold)
            self._told += untold
            self.failing = False

    def _append(self, data: bytes) -> None:
        """Write all of it or none: a full disk takes part of a write, which is then cut off again."""
        file = self._current()
        size = file.tell()
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            try:
                file.truncate(size)
                file.seek(size)
            except OSError:
                self._close()  # nothing may follow half a line
            raise

    def _current(self) -> io.FileIO:
        """Return the file to write: a new one each day, when one is large, or when it has been moved."""
        day = time.strftime("%Y%m%d", time.gmtime())
        if file := self._file:
            if day == self._day and file.tell() < _FILE_BYTES and Path(str(file.name)).exists():
                return file
            self._close()
        self.folder.mkdir(parents=True, exist_ok=True)
        stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime())
        path = self.folder / f"{PREFIX}{stamp}-{secrets.token_hex(4)}.jsonl"
        self._file = io.FileIO(path, "x", opener=self._opener)
        self._day = day
        self._opened = clocks.steady()
        return self._file

    def _close(self) -> None:
        """Close the current file, and delete it if it is empty."""
        file = self._file
        self._file = None
        if file:
            with contextlib.suppress(OSError), file:
                if not file.tell():
                    Path(str(file.name)).unlink()


def _line(record: Record) -> bytes:
    return wire.dumps({"format": formats.GATEWAY_LOG, **record}) + b"\n"
