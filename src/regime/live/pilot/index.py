"""What a pilot must look up by a request's id: feedback, the grader's grades, and how each sample was counted.

It is a SQLite file beside state.json, and is written just before it. Each save has a number, so
what a killed pilot wrote here and not there is undone when the file is opened again.
"""

import json
import math
import sqlite3
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from pathlib import Path

import pandas as pd
from pydantic import BaseModel

from regime import formats
from regime.gateway.reading import Place
from regime.live.grades import Grades
from regime.live.outcomes import SampleComparison
from regime.live.pilot.pairing import PairedSample, SamplePair, Subject
from regime.live.sample import Record
from regime.live.store import GradeBatch

NAME = f"samples-{formats.PILOT}.sqlite"
_EARLY = 3600  # seconds for which feedback waits for its request's line, from another replica
_KEPT = 200_000  # samples, whose grades can still be corrected
_TIDIED_EVERY = 500  # saves
_BUSY = 30  # seconds for which a reader waits while the pilot saves

_TABLES = """
CREATE TABLE IF NOT EXISTS drawn (id TEXT PRIMARY KEY);
CREATE TABLE IF NOT EXISTS feedback (
    id TEXT, action TEXT, time REAL, correct REAL, unmatched_since REAL, PRIMARY KEY (id, action));
CREATE INDEX IF NOT EXISTS unmatched ON feedback (unmatched_since);
CREATE TABLE IF NOT EXISTS batches (name TEXT PRIMARY KEY, dollars REAL);
CREATE TABLE IF NOT EXISTS grades (id TEXT, key TEXT, correct REAL, PRIMARY KEY (id, key));
CREATE TABLE IF NOT EXISTS taken (id TEXT PRIMARY KEY, save INT, now TEXT, before TEXT);
CREATE INDEX IF NOT EXISTS taken_by_save ON taken (save);
CREATE TABLE IF NOT EXISTS paired (
    id TEXT, era INT, ladder INT, time REAL, session TEXT, controller TEXT, levels TEXT,
    pairing TEXT, by_grader REAL, save INT, PRIMARY KEY (id, ladder));
CREATE INDEX IF NOT EXISTS paired_by_save ON paired (save);
CREATE INDEX IF NOT EXISTS paired_by_subject ON paired (era, ladder, time);
"""


class Taken(BaseModel):
    """How one sample was counted."""

    id: str
    place: Place
    wanted: list[str] = []  # the models whose grades were needed
    correct: dict[str, float] = {}
    receipt: str | None = None  # as `Life.take` gave it
    # What its caller got.
    time: float = 0
    session: str | None = None  # its conversation
    turns: list[str] = []  # the samples of that conversation, if several were counted as one
    controller: str = ""
    change: float | None = None  # None unless the pilot's controller served it
    levels: dict[str, str] = {}  # of the protected signals

    def with_grades(self, comparison: SampleComparison, grades: Grades) -> "Taken":
        """Return a copy whose `correct`, and `change` if it has one, are from these grades."""
        correct = comparison.correct(self.wanted, grades).correct
        change = None if self.change is None else comparison.change(grades)
        return self.model_copy(update={"correct": correct, "change": change})


class Index:
    """The open SQLite file. Changes reach the disk at `commit`."""

    def __init__(self, path: Path) -> None:
        """Open or create the file. Raises sqlite3.Error if it is damaged."""
        path.touch(0o600)  # it holds callers' signals
        self._db = sqlite3.connect(path)
        try:
            self._db.execute("PRAGMA synchronous = OFF")  # like the log
            self._db.executescript(_TABLES)
            self.saves: int = self._db.execute("PRAGMA user_version").fetchone()[0]
        except sqlite3.Error:
            self.close()
            raise

    def close(self) -> None:
        self._db.close()

    def undo_after(self, save: int) -> None:
        """Undo what was written after this save, which is the last that state.json knows of."""
        self._db.execute("DELETE FROM taken WHERE save > ? AND before IS NULL", (save,))
        self._db.execute("UPDATE taken SET now = before, save = 0 WHERE save > ?", (save,))
        self._db.execute("DELETE FROM paired WHERE save > ?", (save,))
        self.saves = save

    def commit(self) -> int:
        """Drop stale feedback, write everything to disk, and return the number of this save."""
        self.saves += 1
        self._db.execute(
            "UPDATE feedback SET unmatched_since = NULL "
            "WHERE unmatched_since IS NOT NULL AND id IN drawn"
        )
        self._db.execute("DELETE FROM feedback WHERE unmatched_since < ?", (time.time() - _EARLY,))
        if self.saves % _TIDIED_EVERY == 0:
            self._forget_the_oldest()
        self._db.execute(f"PRAGMA user_version = {self.saves}")
        self._db.commit()
        return self.saves

    def add_drawn(self, request: str) -> None:
        """Note that a request was drawn for the sample, so that feedback on it is kept."""
        self._db.execute("INSERT OR IGNORE INTO drawn VALUES (?)", (request,))

    def add_feedback(self, record: Record) -> None:
        """Store a record of feedback. The latest stands, in whichever order replicas' files are read."""
        self._db.execute(
            "INSERT INTO feedback VALUES (?, ?, ?, ?, ?) ON CONFLICT (id, action) "
            "DO UPDATE SET time = excluded.time, correct = excluded.correct WHERE excluded.time >= time",
            (record["id"], record["action"] or "", record["time"], record["correct"], time.time()),
        )

    def add_batch(self, batch: GradeBatch, dollars: float) -> None:
        """Store a batch's grades, and the dollars of it that this route pays."""
        self._db.execute("INSERT OR IGNORE INTO batches VALUES (?, ?)", (batch.name, dollars))
        self.add_grades(batch.grades.items())

    def add_grades(self, grades: Iterable[tuple[str, float | None]]) -> None:
        """Store grades by their answers' keys. An answer keeps the first grade that a grader gave it."""
        self._db.executemany(
            "INSERT INTO grades VALUES (?, ?, ?) ON CONFLICT (id, key) "
            "DO UPDATE SET correct = excluded.correct WHERE correct IS NULL",
            ((request_of(key), key, correct) for key, correct in grades),
        )

    def batch_names(self) -> set[str]:
        return {name for (name,) in self._db.execute("SELECT name FROM batches")}

    def grading_spend(self) -> float:
        return float(self._db.execute("SELECT total(dollars) FROM batches").fetchone()[0])

    def fill(self, grades: Grades, requests: Collection[str]) -> None:
        """Add these requests' feedback, and their grades from the grader, to `grades`."""
        feedback = self._select(requests, "id, action, time, correct FROM feedback")
        for request, action, when, correct in feedback:
            grades.feedback.add(request, action or None, when, correct)
        for key, correct in self._select(requests, "key, correct FROM grades"):
            if correct is None:
                grades.unusable[key] = ""
            else:
                grades.by_grader[key] = correct

    def put(self, samples: Iterable[Taken]) -> None:
        """Store how these samples were counted. The entry of the save before is kept, for `undo_after`."""
        self._db.executemany(
            "INSERT INTO taken VALUES (?, ?, ?, NULL) ON CONFLICT (id) DO UPDATE SET "
            "before = iif(save = excluded.save, before, now), save = excluded.save, now = excluded.now",
            ((sample.id, self.saves + 1, sample.model_dump_json()) for sample in samples),
        )

    def taken(self, requests: Collection[str]) -> dict[str, Taken]:
        """Look up how these requests were counted, for those that have been."""
        rows = self._select(requests, "id, now FROM taken")
        return {request: Taken.model_validate_json(stored) for request, stored in rows}

    def put_paired(self, subject: Subject, samples: Iterable[PairedSample]) -> None:
        """Store samples with the pair of answers that people should label for this subject."""
        rows = (
            (
                sample.id,
                subject.era,
                subject.ladder,
                sample.time,
                sample.session,
                sample.controller,
                json.dumps(sample.levels),
                json.dumps(sample.pairing),
                sample.by_grader,
                self.saves + 1,
            )
            for sample in samples
        )
        self._db.executemany(
            "INSERT OR REPLACE INTO paired VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows
        )

    def paired(self, subject: Subject) -> list[PairedSample]:
        """Read the samples that `put_paired` stored for this subject, the oldest first."""
        return _paired(self._db, subject)

    def callers_changes(self) -> pd.DataFrame:
        """Return each sample that a pilot's controller served, the oldest first.

        Its `change` is the grade of the caller's answer, less the baseline's.
        """
        columns = ("time", "session", "controller", "change", "levels")
        fields = ", ".join(f"json_extract(now, '$.{name}') AS {name}" for name in columns)
        query = f"SELECT id, {fields} FROM taken WHERE change IS NOT NULL ORDER BY time, id"
        return pd.read_sql_query(query, self._db)

    def _select(self, requests: Collection[str], selection: str) -> Iterator[tuple]:
        """Run `SELECT {selection}` on the rows of these requests."""
        query = f"SELECT {selection} WHERE id IN (SELECT value FROM json_each(?))"
        return self._db.execute(query, (json.dumps(list(requests)),))

    def _forget_the_oldest(self) -> None:
        oldest = "SELECT id FROM drawn WHERE rowid <= (SELECT max(rowid) FROM drawn) - ?"
        for table in ("feedback", "grades", "taken", "paired", "drawn"):
            self._db.execute(f"DELETE FROM {table} WHERE id IN ({oldest})", (_KEPT,))


def read_paired(path: Path, subject: Subject) -> list[PairedSample]:
    """Read a subject's pairs from another process than the pilot's, which may be writing."""
    read_only = f"{path.resolve().as_uri()}?mode=ro"
    with closing(sqlite3.connect(read_only, _BUSY, uri=True)) as database:
        return _paired(database, subject)


def _paired(database: sqlite3.Connection, subject: Subject) -> list[PairedSample]:
    """Read a subject's pairs, the oldest first."""
    rows = database.execute(
        "SELECT id, time, session, controller, levels, pairing, by_grader FROM paired "
        "WHERE era = ? AND ladder = ? ORDER BY time, id",
        subject,
    )
    return [
        PairedSample(
            request,
            when,
            session,
            controller,
            json.loads(levels),
            SamplePair(*json.loads(pairing)),
            math.nan if by_grader is None else by_grader,
        )
        for request, when, session, controller, levels, pairing, by_grader in rows
    ]


def request_of(key: str) -> str:
    """Return the request's id that an answer's key begins with."""
    return key.partition("-")[0]
