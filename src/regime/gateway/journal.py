"""How a gateway tells its replicas, and its own next start, what it knows of conversations.

Each appends batches of entries to one file beside the log, and reads those of the others. Among
replicas, an answer ends only once its entry is written, so its next turn never has to wait for it.
A gateway that is alone writes at leisure, until a new one greets it with an empty batch.
"""

import asyncio
import logging
import math
import secrets
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from regime import formats
from regime.gateway.errands import Errand
from regime.models import wire

_ALONE_SECONDS = 0.5  # between two writes of a gateway that has no replica
_PATIENCE = 2  # seconds, for the disk or for a greeting
_GREETING_PAUSE = 0.02  # seconds between two looks for one
_NEWCOMER_SECONDS = 5  # until the heartbeats show it
_MOST_WAITING = 20_000  # entries, or a stalled disk would fill the memory
_PAGE_BYTES = 200_000  # read at once, so that requests are served between two pages
_SWEEP_SECONDS = 60
_GREETING = b"[]"

_say = logging.getLogger("regime")


class _Batch(NamedTuple):
    number: int
    time: float
    writer: str
    entries: bytes  # a JSON list


class ConversationJournal:
    """One gateway's access to the shared file."""

    def __init__(self, folder: Path, kept_seconds: float, take: Callable[[Any], None]) -> None:
        """`take` is given each entry of the other gateways, in order."""
        self.has_company = False  # by the heartbeats, which are slow to show a new replica
        self._path = folder / f"conversations-{formats.GATEWAY_CONVERSATIONS}.sqlite"
        self._kept_seconds = kept_seconds
        self._take = take
        self._writer = secrets.token_hex(6)
        self._waiting: list[bytes] = []
        self._timer: asyncio.TimerHandle | None = None
        self._writing = Errand(self._write_waiting, _PATIENCE)
        self._reading = Errand(self._read_news, _PATIENCE)
        self._read_until = 0  # the number of a batch
        self._swept = 0.0
        self._greeted_by: set[str] = set()
        self._greeted_at = -math.inf
        self._owes_a_greeting = False
        self._failures: set[str] = set()  # "read" and "write"

    @property
    def failing(self) -> bool:
        return bool(self._failures)

    @property
    def shared(self) -> bool:
        """Whether another gateway is running on this folder."""
        return self.has_company or time.time() < self._greeted_at + _NEWCOMER_SECONDS

    async def read_all(self) -> None:
        """Take in all that is written, however long that takes."""
        await self._reading.start()

    async def greet(self) -> None:
        """Let the other gateways know of this one before it serves, and wait until one has answered."""
        if not self.has_company:
            return
        self._owes_a_greeting = True
        await self._writing.wait()
        deadline = time.monotonic() + _PATIENCE  # the other may have been killed
        while not self._greeted_by and time.monotonic() < deadline:
            await asyncio.sleep(_GREETING_PAUSE)
            await self._reading.wait()

    async def close(self) -> None:
        await self._reading.wait()
        await self._writing.start()

    def append(self, entry: Any) -> None:
        """Queue a snapshot of an entry, to be written shortly. Drop it if the queue is full."""
        if len(self._waiting) < _MOST_WAITING:
            self._waiting.append(wire.dumps(entry))
        else:
            self._fail("write", "the disk is too slow")
        if not self._timer:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(_ALONE_SECONDS, self._writing.start)

    def publish_soon(self) -> None:
        """Begin to write what was appended, if there are replicas to read it."""
        if self.shared:
            self._writing.start()

    async def publish(self) -> None:
        """Wait until the replicas, if there are any, can read what was appended."""
        if self.shared:
            await self._writing.wait()

    async def catch_up(self) -> None:
        """Take in what the other gateways have written by now."""
        await self._reading.wait()

    async def _write_waiting(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        batches = []
        if self._waiting:
            batches.append(b"[%b]" % b",".join(self._waiting))
            self._waiting = []
        if self._owes_a_greeting:
            batches.append(_GREETING)
            self._owes_a_greeting = False
        if not batches:
            return
        try:
            await asyncio.to_thread(self._write, batches)
            self._failures.discard("write")
        except (OSError, sqlite3.Error) as error:
            self._fail("write", error)

    async def _read_news(self) -> None:
        """Take in every batch that the other gateways have written since the last read."""
        try:
            while True:
                page = await asyncio.to_thread(self._read_page)
                for batch in page:
                    self._read_until = batch.number
                    self._take_in(batch)
                if sum(len(batch.entries) for batch in page) < _PAGE_BYTES:
                    break
            self._failures.discard("read")
        except (OSError, sqlite3.Error, TypeError, ValueError) as error:
            self._fail("read", error)

    def _take_in(self, batch: _Batch) -> None:
        """Hand on a batch's entries, and answer it if it is a new gateway's greeting."""
        for entry in wire.loads(batch.entries, exact_fractions=False):
            self._take(entry)
        is_recent = time.time() < batch.time + _NEWCOMER_SECONDS
        if batch.entries == _GREETING and is_recent and batch.writer not in self._greeted_by:
            self._greeted_by.add(batch.writer)
            self._greeted_at = batch.time
            self._owes_a_greeting = True
            self._writing.start()

    def _fail(self, verb: str, cause: object) -> None:
        """Note that reading or writing is failing, and say so once until it recovers."""
        if verb not in self._failures:
            _say.error(
                "Cannot %s %s (%s), so a replica or a restart may split conversations.",
                verb,
                self._path,
                cause,
            )
        self._failures.add(verb)

    def _read_page(self) -> list[_Batch]:
        """Read the others' next batches, up to about a page of bytes."""
        if not self._path.exists():
            self._read_until = 0
            return []
        page = []
        page_bytes = 0
        with closing(self._connect()) as database:
            latest = database.execute("SELECT max(number) FROM batches").fetchone()[0] or 0
            if latest < self._read_until:  # someone has replaced the file
                self._read_until = 0
            rows = database.execute(
                "SELECT * FROM batches WHERE number > ? AND writer != ? AND time > ? ORDER BY number",
                (self._read_until, self._writer, time.time() - self._kept_seconds),
            )
            with closing(rows):
                for batch in map(_Batch._make, rows):
                    page.append(batch)
                    page_bytes += len(batch.entries)
                    if page_bytes >= _PAGE_BYTES:
                        break
        if not page:  # or its own batches would be passed over again each time
            self._read_until = latest
        return page

    def _write(self, batches: list[bytes]) -> None:
        now = time.time()
        with closing(self._connect()) as database, database:
            database.executemany(
                "INSERT INTO batches VALUES (NULL, ?, ?, ?)",
                [(now, self._writer, batch) for batch in batches],
            )
            if now > self._swept + _SWEEP_SECONDS:
                database.execute(
                    "DELETE FROM batches WHERE number < "
                    "(SELECT number FROM batches WHERE time >= ? ORDER BY number LIMIT 1)",
                    (now - self._kept_seconds,),
                )
                self._swept = now

    def _connect(self) -> sqlite3.Connection:
        """Connect anew, since someone may have moved the file. Like the log, it is not synced."""
        database = sqlite3.connect(self._path, timeout=_PATIENCE)
        database.execute("PRAGMA synchronous = OFF")
        database.execute(
            "CREATE TABLE IF NOT EXISTS batches "
            "(number INTEGER PRIMARY KEY, time REAL, writer TEXT, entries BLOB)"
        )
        return database
