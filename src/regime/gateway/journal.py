"""How a gateway tells its replicas, and its own next start, what it knows of conversations.

Each appends entries to one file beside the log, and reads those of the others. No answer waits for
a write.
"""

import asyncio
import logging
import math
import secrets
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import orjson

from regime import formats

_WRITE_SECONDS = 0.02  # between two writes, unless a replica may be waiting for them
_PATIENCE = 2  # seconds, for the disk
_MOST_WAITING = 10_000  # entries, or a stalled disk would fill the memory
_SWEEP_SECONDS = 60
_NEWCOMER_SECONDS = 5  # until the heartbeats show it

_say = logging.getLogger("regime")


class Journal:
    def __init__(self, folder: Path, kept_seconds: float) -> None:
        self.has_company = False  # by the heartbeats, which are slow to show a new replica
        self.failing = False
        self._path = folder / f"conversations-{formats.GATEWAY_CONVERSATIONS}.sqlite"
        self._kept_seconds = kept_seconds
        self._writer = secrets.token_hex(6)
        self._waiting: list[Any] = []
        self._writing: asyncio.Task[None] | None = None
        self._reading = asyncio.Lock()
        self._read_until = 0  # the number of a batch
        self._swept = 0.0
        self._heard_at = -math.inf  # the time of another gateway's latest batch

    @property
    def shared(self) -> bool:
        """Whether another gateway is running on this folder."""
        return self.has_company or time.time() < self._heard_at + _NEWCOMER_SECONDS

    async def announce(self) -> None:
        """Let the other gateways know of this one, before it serves."""
        with suppress(OSError, sqlite3.Error):  # the next write reports the disk
            await asyncio.to_thread(self._write, b"[]")

    def append(self, entry: Any) -> None:
        if len(self._waiting) < _MOST_WAITING:
            self._waiting.append(entry)
        if not self._writing:
            self._writing = asyncio.create_task(self._keep())

    async def news(self) -> list[Any]:
        """Return the entries that other gateways have written since the last call, in order."""
        with suppress(TimeoutError, OSError, sqlite3.Error, orjson.JSONDecodeError):
            async with asyncio.timeout(_PATIENCE), self._reading:
                self._read_until, entries = await asyncio.to_thread(self._read)
                return entries
        return []

    async def written(self) -> None:
        if self._writing:
            await self._writing

    async def _keep(self) -> None:
        while self._waiting:
            batch = orjson.dumps(self._waiting)
            self._waiting = []
            try:
                await asyncio.to_thread(self._write, batch)
                self.failing = False
            except (OSError, sqlite3.Error) as error:
                if not self.failing:
                    _say.error(
                        "Cannot write %s (%s), so other replicas will not know these conversations.",
                        self._path,
                        error,
                    )
                self.failing = True
            if not self.shared:
                await asyncio.sleep(_WRITE_SECONDS)
        self._writing = None

    def _read(self) -> tuple[int, list[Any]]:
        if not self._path.exists():
            return 0, []
        with closing(self._connect()) as database:
            latest = database.execute("SELECT max(number) FROM batches").fetchone()[0] or 0
            start = self._read_until
            if latest < start:  # someone has replaced the file
                start = 0
            batches = database.execute(
                "SELECT time, entries FROM batches "
                "WHERE number > ? AND number <= ? AND writer != ? AND time > ? ORDER BY number",
                (start, latest, self._writer, time.time() - self._kept_seconds),
            ).fetchall()
        if batches:
            self._heard_at = batches[-1][0]
        return latest, [entry for _, batch in batches for entry in orjson.loads(batch)]

    def _write(self, batch: bytes) -> None:
        now = time.time()
        with closing(self._connect()) as database, database:
            database.execute(
                "INSERT INTO batches VALUES (NULL, ?, ?, ?)", (now, self._writer, batch)
            )
            if now > self._swept + _SWEEP_SECONDS:
                database.execute("DELETE FROM batches WHERE time < ?", (now - self._kept_seconds,))
                self._swept = now

    def _connect(self) -> sqlite3.Connection:
        """Each time, since someone may have moved the file. Like the log, it is not synced."""
        database = sqlite3.connect(self._path, timeout=_PATIENCE)
        database.execute("PRAGMA synchronous = OFF")
        database.execute(
            "CREATE TABLE IF NOT EXISTS batches "
            "(number INTEGER PRIMARY KEY, time REAL, writer TEXT, entries BLOB)"
        )
        return database
