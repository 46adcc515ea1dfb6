"""The one account of a route's max_spend, which all its gateways and its pilot share.

Money is booked before it is spent, so what a killed process had under way stays counted. It is
*spent* if it is booked for calls, and *held* if it is set aside for a sample's grades. Both
together are *committed*. A *slot* totals ten minutes' bookings, and expires a day later.

The account is a SQLite file in the log's folder. If that is lost, the day's totals come back from a
copy beside it, and from what each running process last saw.
"""

import json
import logging
import secrets
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from regime import formats, storage
from regime.errors import InputError
from regime.gateway import clocks
from regime.gateway.orders import as_file_name, folder_of
from regime.gateway.settings import Settings

_DAY = 86400
_SLOT = 600  # seconds. Money counts for a day from the end of its ten minutes.
_PATIENCE = 5  # seconds to wait for another process's turn
_ROUNDING = 1e-12  # dollars that adding and taking away may leave behind
_QUOTAS_KEPT = 20  # a replica may be a few orders behind the others

_TABLES = (
    "CREATE TABLE purse (id TEXT)",
    "CREATE TABLE clocks (boot TEXT PRIMARY KEY, steady REAL, wall REAL, time REAL)",
    "CREATE TABLE entries (name TEXT PRIMARY KEY, slot TEXT, spent REAL, held REAL)",
    "CREATE INDEX entries_by_slot ON entries (slot)",
    "CREATE TABLE slots (slot TEXT PRIMARY KEY, expires REAL, spent REAL, held REAL)",
    "CREATE TABLE quotas (orders TEXT PRIMARY KEY, drawn INT)",
)

_say = logging.getLogger("regime")


class Cost(NamedTuple):
    """What one sample costs, in dollars."""

    calls: float
    grades: float  # held until the pilot releases them

    @property
    def total(self) -> float:
        return self.calls + self.grades


class _Moment(NamedTuple):
    """The purse's own time, and what a machine's clocks read then."""

    boot: str
    steady: float
    wall: float
    time: float

    def advanced(self) -> "_Moment":
        """Return the present moment, with the purse's time moved on by what has elapsed since.

        The steady clock measures that. Across boots the wall clock does, but never as less than 0.
        """
        steady = clocks.steady()
        wall = time.time()
        elapsed = steady - self.steady
        if self.boot != clocks.boot() or elapsed < 0:
            elapsed = max(wall - self.wall, 0)
        return _Moment(clocks.boot(), steady, wall, self.time + elapsed)


class _Copy(BaseModel):
    """What is needed to make up for a lost file."""

    format: int = formats.PILOT
    purse: str
    moment: _Moment
    slots: list[tuple[str, float, float]]  # each one's name, expiry and dollars


class OpenPurse:
    """The purse during one transaction, in which no other process can use it."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self.id: str = db.execute("SELECT id FROM purse").fetchone()[0]
        self._now = self._read_clock()
        expired = "SELECT slot FROM slots WHERE expires <= ?"
        db.execute(f"DELETE FROM entries WHERE slot IN ({expired})", (self._now.time,))
        db.execute("DELETE FROM slots WHERE expires <= ?", (self._now.time,))

    def spent(self) -> float:
        return self._total("spent")

    def committed(self) -> float:
        return self._total("spent + held")

    def reserve(self, name: str, dollars: float, ceiling: float) -> bool:
        """Book `dollars` under `name` and return True, unless `spent()` would pass the ceiling."""
        _, booked = self._entry(name)
        if self.spent() - booked.calls + dollars > ceiling + _ROUNDING:
            return False
        self.settle(name, dollars)
        return True

    def settle(self, name: str, dollars: float) -> None:
        self._book(name, Cost(dollars, 0))

    def reserve_sample(self, sample_id: str, cost: Cost, ceiling: float) -> bool:
        """Book a sample's calls and hold money for its grades, if both fit beside all other holds."""
        if self.committed() + cost.total > ceiling + _ROUNDING:
            return False
        self._book(_sample_name(sample_id), cost)
        return True

    def settle_sample(self, sample_id: str, cost: Cost) -> None:
        """Book what its calls cost. Its hold can only shrink, since the pilot may have released it."""
        name = _sample_name(sample_id)
        _, booked = self._entry(name)
        self._book(name, Cost(cost.calls, min(cost.grades, booked.grades)))

    def release_grades(self, sample_id: str) -> None:
        """Free the money that is held for a sample's grades."""
        name = _sample_name(sample_id)
        slot, booked = self._entry(name)
        if booked.grades:
            self._take_off(slot, Cost(0, booked.grades))
            self._db.execute("UPDATE entries SET held = 0 WHERE name = ?", (name,))

    def count_draws(self, orders: str, more: int) -> int:
        """Add to the samples that all gateways have drawn under these orders, and return their count."""
        row = self._db.execute("SELECT drawn FROM quotas WHERE orders = ?", (orders,)).fetchone()
        drawn: int = more + (row[0] if row else 0)
        if more:
            self._db.execute("REPLACE INTO quotas VALUES (?, ?)", (orders, drawn))
            self._db.execute(
                "DELETE FROM quotas WHERE rowid NOT IN "
                "(SELECT rowid FROM quotas ORDER BY rowid DESC LIMIT ?)",
                (_QUOTAS_KEPT,),
            )
        return drawn

    def enter(self, slot: str, seconds_left: float, dollars: float) -> None:
        """Enter money that was counted elsewhere. Entering a slot again does not add to it."""
        if seconds_left > 0:
            self._db.execute(
                "INSERT INTO slots VALUES (?, ?, ?, 0) "
                "ON CONFLICT (slot) DO UPDATE SET spent = max(spent, excluded.spent)",
                (slot, self._now.time + min(seconds_left, _DAY + _SLOT), dollars),
            )

    def restore(self, copy: _Copy) -> None:
        """Enter the money that a copy of a lost purse counts."""
        now_in_copy = copy.moment.advanced().time
        for slot, expires, dollars in copy.slots:
            self.enter(slot, expires - now_in_copy, dollars)

    def copy(self) -> _Copy:
        slots = self._db.execute("SELECT slot, expires, spent FROM slots").fetchall()
        return _Copy(purse=self.id, moment=self._now, slots=slots)

    def note_time(self) -> None:
        """Store the present moment for this boot, and forget the boots not seen for two days."""
        self._db.execute("REPLACE INTO clocks VALUES (?, ?, ?, ?)", self._now)
        self._db.execute("DELETE FROM clocks WHERE time < ?", (self._now.time - 2 * _DAY,))

    def _read_clock(self) -> _Moment:
        """Return the present moment, counted on from this boot's last, or else from any boot's."""
        row = self._db.execute(
            "SELECT * FROM clocks ORDER BY boot = ? DESC, time DESC LIMIT 1", (clocks.boot(),)
        ).fetchone()
        now = _Moment(clocks.boot(), clocks.steady(), time.time(), time=0)
        if row:
            now = _Moment(*row).advanced()
        self._db.execute("INSERT OR IGNORE INTO clocks VALUES (?, ?, ?, ?)", now)
        return now

    def _total(self, columns: str) -> float:
        dollars: float = self._db.execute(f"SELECT total({columns}) FROM slots").fetchone()[0]
        return dollars if dollars > _ROUNDING else 0.0

    def _entry(self, name: str) -> tuple[str | None, Cost]:
        query = "SELECT slot, spent, held FROM entries WHERE name = ?"
        slot, spent, held = self._db.execute(query, (name,)).fetchone() or (None, 0, 0)
        return slot, Cost(spent, held)

    def _book(self, name: str, cost: Cost) -> None:
        """Set an entry's cost, and move it to the present slot."""
        old_slot, booked = self._entry(name)
        if cost == booked:
            return
        self._take_off(old_slot, booked)
        number = int(self._now.time // _SLOT)
        slot = f"{self.id}/{number}"
        self._db.execute("REPLACE INTO entries VALUES (?, ?, ?, ?)", (name, slot, *cost))
        self._db.execute(
            "INSERT INTO slots VALUES (?, ?, ?, ?) ON CONFLICT (slot) "
            "DO UPDATE SET spent = spent + excluded.spent, held = held + excluded.held",
            (slot, (number + 1) * _SLOT + _DAY, *cost),
        )

    def _take_off(self, slot: str | None, cost: Cost) -> None:
        self._db.execute(
            "UPDATE slots SET spent = spent - ?, held = held - ? WHERE slot = ?", (*cost, slot)
        )


class Purse:
    """One process's access to a route's account.

    Every method uses the disk, may wait for another process, and raises OSError if it fails.
    Keep one while the process runs: it remembers the totals, in case both files are lost.
    """

    def __init__(self, route: Settings) -> None:
        self._route = route
        name = as_file_name(route.name)
        self.path = route.log / f"purse-{name}.sqlite"
        self.copy_path = route.log / "purse-copies" / f"{name}.json"
        self._last_seen: _Copy | None = None
        self._lock = threading.Lock()

    def reserve(self, name: str, dollars: float, *, ceiling: float) -> bool:
        """Book `dollars` under `name`, if `spent()` then stays within the ceiling.

        Holds for grades do not stand in the way, since grades are what they are held for.
        """
        with self.account() as account:
            return account.reserve(name, dollars, ceiling)

    def settle(self, name: str, dollars: float) -> None:
        """Set an entry to what it really cost, whether or not it was reserved."""
        with self.account() as account:
            account.settle(name, dollars)

    def release_grades(self, sample_ids: Iterable[str]) -> None:
        with self.account() as account:
            for sample_id in sample_ids:
                account.release_grades(sample_id)

    def spent(self) -> float:
        """Return the dollars of the last 24 hours, with calls under way."""
        with self.account() as account:
            return account.spent()

    def committed(self) -> float:
        """Return `spent()`, with what is held for grades."""
        with self.account() as account:
            return account.committed()

    @contextmanager
    def account(self) -> Iterator[OpenPurse]:
        """Open one transaction, for several steps at the cost of one."""
        try:
            with self._lock, closing(self._connect()) as db, db:
                account = self._open(db)
                yield account
                copy = account.copy()
                if db.total_changes or not self.copy_path.exists():
                    account.note_time()
                    storage.write_text(self.copy_path, copy.model_dump_json())
                self._last_seen = copy
        except sqlite3.Error as error:
            if is_damage(error):
                self._set_aside()
            raise OSError(f"{self.path}: {error}") from error

    def _connect(self) -> sqlite3.Connection:
        """Connect each time, since someone may have deleted the file."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            return self._begin()
        except sqlite3.Error as error:
            if not is_damage(error):
                raise
        self._set_aside()
        return self._begin()

    def _begin(self) -> sqlite3.Connection:
        db = sqlite3.connect(self.path, timeout=_PATIENCE, isolation_level=None)
        try:
            db.execute("PRAGMA synchronous = OFF")  # like the log
            db.execute("BEGIN IMMEDIATE")
        except sqlite3.Error:
            db.close()
            raise
        return db

    def _open(self, db: sqlite3.Connection) -> OpenPurse:
        """Return this transaction's account. A new or replaced file gets the earlier totals."""
        is_new = not db.execute("SELECT 1 FROM sqlite_master").fetchone()
        if is_new:
            for table in _TABLES:
                db.execute(table)
            db.execute("INSERT INTO purse VALUES (?)", (secrets.token_hex(6),))
        account = OpenPurse(db)
        if is_new:
            self._fill(account)
        if self._last_seen and self._last_seen.purse != account.id:
            account.restore(self._last_seen)
        return account

    def _fill(self, account: OpenPurse) -> None:
        """Enter earlier spending into a new file, from the purse's copy or from format 1's ledgers.

        If the totals are lost beyond recovery, all of max_spend counts as used for a day.
        """
        with suppress(InputError, ValidationError):
            account.restore(_Copy.model_validate(storage.read_json(self.copy_path, formats.PILOT)))
            return
        if self._last_seen:
            return
        if self.copy_path.exists() or self._was_damaged_today():
            _say.error(
                "%s and its copy are lost, so max_spend counts as used for a day.", self.path
            )
            account.enter(f"{account.id}/unknown", _DAY, self._route.asked.max_spend)
            return
        for path in folder_of(self._route).glob("spent/*.json"):  # format 1's ledgers
            try:
                for expiry, dollars in json.loads(path.read_bytes())["dollars"].items():
                    account.enter(f"{path.stem}/{expiry}", int(expiry) - time.time(), dollars)
            except (OSError, ValueError, LookupError, TypeError, AttributeError):
                _say.warning("%s cannot be read, so it does not count towards max_spend.", path)

    def _set_aside(self) -> None:
        _say.error("%s is damaged. It is set aside, and its totals are restored.", self.path)
        with suppress(FileNotFoundError):  # another process was quicker
            self.path.replace(self.path.with_suffix(".damaged")).touch()

    def _was_damaged_today(self) -> bool:
        damaged = self.path.with_suffix(".damaged")
        if not damaged.exists():
            return False
        return clocks.disk_now(self._route.log) - damaged.stat().st_mtime < _DAY


def _sample_name(sample_id: str) -> str:
    return f"sample/{sample_id}"


def is_damage(error: sqlite3.Error) -> bool:
    """Return whether an error means a damaged file, and not a full disk or a lock, which pass."""
    # SQLITE_ERROR is for a table that is missing.
    code = getattr(error, "sqlite_errorcode", None)
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
