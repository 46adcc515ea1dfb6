"""Which model holds each stored response, signature and call of a tool.

It is on disk beside the log, so that a restart and the other replicas know it too. A name is kept
only as a hash. An answer waits for its write only if there are replicas.
"""

import asyncio
import json
import logging
import sqlite3
import time
from collections import ChainMap
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path

from regime import formats
from regime.gateway.errands import Errand

_KEPT_DAYS = 30  # as OpenAI keeps a response
_WRITE_SECONDS = 0.05  # between two writes
_PATIENCE = 2  # seconds, for the disk
_IN_MEMORY = 10_000  # keys in each of two generations, and keys that may wait for the disk
_PAUSES = (0, _WRITE_SECONDS, 1.5 * _WRITE_SECONDS)  # before each look for a key
_DAY = 86400

_say = logging.getLogger("regime")


class Holders:
    """A map from hashed names to actions: the recent ones in memory, and all of them on disk."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / f"holders-{formats.GATEWAY_HOLDERS}.sqlite"
        self._recent: ChainMap[str, str] = ChainMap()
        self._waiting: dict[str, str] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._writing = Errand(self._write_waiting, _PATIENCE)
        self._is_writing = False
        self._swept_day = 0
        self.failing = False

    def add(self, keys: Iterable[str], action: str) -> None:
        """Note that an action's model holds these. They are written shortly."""
        held = dict.fromkeys(keys, action)
        self._recent.maps[0].update(held)
        if len(self._recent.maps[0]) > _IN_MEMORY:
            self._recent = ChainMap({}, self._recent.maps[0])
        if len(self._waiting) < _IN_MEMORY:  # or a stalled disk would fill the memory
            self._waiting |= held
        if self._waiting and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_WRITE_SECONDS, self._writing.start)

    async def find(self, keys: Sequence[str]) -> str | None:
        """Return the action that holds the first known key, or None.

        It reads the disk up to three times, since a gateway that knows of no replica delays its
        writes.
        """
        if keys[0] in self._recent:
            return self._recent[keys[0]]
        with suppress(TimeoutError, sqlite3.Error):
            async with asyncio.timeout(_PATIENCE):
                for pause in _PAUSES:
                    await asyncio.sleep(pause)
                    if holder := await asyncio.to_thread(self._read, keys):
                        return holder
        return next(filter(None, map(self._recent.get, keys)), None)

    async def publish(self) -> None:
        """Wait until the replicas can read what was added, unless the disk has stalled."""
        if self._waiting or self._is_writing:
            await self._writing.wait()

    async def written(self) -> None:
        """Wait until all is written, however long that takes."""
        await self._writing.start()

    async def _write_waiting(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if not self._waiting:
            return
        batch = self._waiting
        self._waiting = {}
        self._is_writing = True
        try:
            await asyncio.to_thread(self._write, batch)
            self.failing = False
        except (OSError, sqlite3.Error) as error:
            if not self.failing:
                message = "Cannot write %s (%s), so a restart will forget who holds what."
                _say.error(message, self._path, error)
            self.failing = True
        finally:
            self._is_writing = False

    def _read(self, keys: Sequence[str]) -> str | None:
        if not self._path.exists():
            return None
        with closing(self._connect()) as db:
            for key in keys:
                row = db.execute("SELECT action FROM holders WHERE key = ?", (key,)).fetchone()
                if row:
                    return str(row[0])
        return None

    def _write(self, batch: dict[str, str]) -> None:
        today = int(time.time() // _DAY)
        with closing(self._connect()) as db, db:
            # In one statement, so that it takes Python's lock from the requests only once.
            db.execute(
                "REPLACE INTO holders SELECT key, value, ? FROM json_each(?)",
                (today, json.dumps(batch)),
            )
            if today != self._swept_day:
                db.execute("DELETE FROM holders WHERE day < ?", (today - _KEPT_DAYS,))
                self._swept_day = today

    def _connect(self) -> sqlite3.Connection:
        """Connect anew, since someone may have moved the file. Like the log, it is not synced."""
        db = sqlite3.connect(self._path, timeout=_PATIENCE)
        db.execute("PRAGMA synchronous = OFF")
        db.execute(
            "CREATE TABLE IF NOT EXISTS holders (key TEXT PRIMARY KEY, action TEXT, day INT) WITHOUT ROWID"
        )
        return db
