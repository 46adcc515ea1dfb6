"""tasks.sqlite: a route's latest tasks and its pilot's memory, saved in one transaction.

It holds no caller's words but the levels of protected signals. Transcripts stay in the log.
"""

import json
import sqlite3
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from regime import formats
from regime.gateway.cache_costs import with_cache_priced
from regime.gateway.orders import folder_of, orders_path
from regime.gateway.reading import Place, Reader
from regime.gateway.records import HUNG_UP
from regime.gateway.settings import Settings
from regime.live.ledger import Usage, answering_call
from regime.live.pilot.tasks.memory import TaskMemory
from regime.live.sample import Record
from regime.live.store import GradeBatch
from regime.live.traffic import route_of

_TABLES = """
CREATE TABLE IF NOT EXISTS memory (only INT PRIMARY KEY, document TEXT);
CREATE TABLE IF NOT EXISTS tasks (
    id TEXT PRIMARY KEY, began REAL, session TEXT, segment TEXT, model TEXT, on_baseline INT,
    chances TEXT, reading TEXT, read INT, failure_centre REAL, success_centre REAL,
    last REAL DEFAULT 0, ending TEXT, requests INT DEFAULT 0, cost REAL DEFAULT 0,
    unpriced INT DEFAULT 0, moved INT DEFAULT 0,
    feedback REAL, feedback_time REAL DEFAULT 0, grade REAL, graded_requests INT DEFAULT 0
);
CREATE INDEX IF NOT EXISTS by_session ON tasks (session, began);
CREATE TABLE IF NOT EXISTS steps (
    id TEXT PRIMARY KEY, task TEXT, time REAL, seconds REAL, file TEXT, offset INT
);
CREATE INDEX IF NOT EXISTS by_task ON steps (task);
CREATE TABLE IF NOT EXISTS mispriced (step TEXT PRIMARY KEY, cost REAL);
CREATE TABLE IF NOT EXISTS unmatched (id TEXT, time REAL, correct REAL);
CREATE TABLE IF NOT EXISTS batches (name TEXT PRIMARY KEY);
"""
_ADD_TASK = """
INSERT OR IGNORE INTO tasks (
    id, began, session, segment, model, on_baseline, chances, reading, read,
    failure_centre, success_centre
) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
"""
_ADD_STEP = """
UPDATE tasks SET
    requests = requests + 1, cost = cost + :cost, unpriced = unpriced + :unpriced,
    moved = moved OR :moved, ending = iif(:end >= last, :ending, ending), last = max(last, :end)
WHERE id = :task
"""
CLOCK_SLACK = 5  # seconds by which one replica's clock may be behind another's
_UNINFORMED_CENTRES = (0.5, 0.5)  # for the tasks of a segment that has not been planned yet


class ModelLateness(NamedTuple):
    model: str
    requests: int  # of its tasks
    late_share: float  # of those requests, that had no answer in time


def store_path(route: Settings) -> Path:
    return folder_of(route) / f"tasks-{formats.PILOT_TASKS}.sqlite"


def set_aside(route: Settings) -> Path:
    """Move a damaged store out of the way, and return where it went.

    The orders are withdrawn too, so that new tasks get the baseline at once.
    """
    path = store_path(route)
    orders_path(route).unlink(missing_ok=True)
    stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime())
    return path.replace(path.with_name(f"{path.name}.damaged-{stamp}"))


def key_of(task_id: str, requests: int) -> str:
    """Name a task's transcript, for its grade and its labels. A further request makes another."""
    return f"{task_id}-task{requests}"


class TaskStore:
    """A route's unsealed tasks, their requests (*steps*), and the pilot's memory, which is `saved`."""

    def __init__(self, route: Settings) -> None:
        self.route = route
        path = store_path(route)
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.touch(0o600)
        self._db = sqlite3.connect(path)
        try:
            self._db.executescript(_TABLES)
            row = self._db.execute("SELECT document FROM memory").fetchone()
            self.is_new = row is None
            self.saved = TaskMemory.model_validate_json(row[0]) if row else TaskMemory()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._db.close()

    def save(self) -> None:
        self.saved.counts = +self.saved.counts  # drops the counts of zero
        self._db.execute("REPLACE INTO memory VALUES (1, ?)", (self.saved.model_dump_json(),))
        self._db.commit()

    def read(self, reader: Reader) -> None:
        """Take in what is new in the log."""
        saved = self.saved
        self._reprice(reader)
        for place, record in reader.since(saved.cursor):
            if record["kind"] == "feedback":
                feedback = (record["id"], record["time"], record["correct"])
                if record["action"] is None:  # otherwise it is on one model's answer to a sample
                    self._db.execute("INSERT INTO unmatched VALUES (?, ?, ?)", feedback)
            elif record["kind"] == "lost":
                saved.counts["records were lost by a gateway"] += record["records"]
            elif record["route"] == "direct" or route_of(record) != self.route.name:
                continue
            elif record["kind"] == "sample":
                self._add_sample(record)
            elif record.get("piloted"):
                self._add_request(with_cache_priced(record, self.route.models), place)
        saved.counts["lines of the log are damaged"] += reader.damaged
        self._match_feedback()

    def tasks(self) -> pd.DataFrame:
        """Return the table `tasks`, with the tasks in the order in which they began."""
        tasks = pd.read_sql("SELECT * FROM tasks ORDER BY began, id", self._db)
        numbers = dict.fromkeys(("began", "last", "cost", "feedback", "grade"), float)
        return tasks.astype(numbers | dict.fromkeys(("on_baseline", "read", "moved"), bool))

    def steps(self, task_id: str) -> list[Place]:
        """Return where each of a task's requests is in the log, in order."""
        query = "SELECT file, offset FROM steps WHERE task = ? ORDER BY time, rowid"
        return [Place(*row) for row in self._db.execute(query, (task_id,))]

    def lateness(self, seconds: float, since: float) -> list[ModelLateness]:
        """Return how often each model took over `seconds`, on the tasks that began after `since`."""
        rows = self._db.execute(
            "SELECT model, count(*), avg(seconds IS NULL OR seconds > ?) "
            "FROM steps JOIN tasks ON task = tasks.id WHERE began > ? GROUP BY model",
            (seconds, since),
        )
        return [ModelLateness(*row) for row in rows]

    def forget(self, task_ids: Sequence[str]) -> None:
        rows = [(task_id,) for task_id in task_ids]
        self._db.executemany("DELETE FROM tasks WHERE id = ?", rows)
        self._db.executemany(
            "DELETE FROM mispriced WHERE step IN (SELECT id FROM steps WHERE task = ?)", rows
        )
        self._db.executemany("DELETE FROM steps WHERE task = ?", rows)

    def batches_read(self) -> set[str]:
        return {name for (name,) in self._db.execute("SELECT name FROM batches")}

    def add_batches(self, batches: Iterable[GradeBatch]) -> None:
        """Give tasks their grades from these batches, and book what this pilot paid for them."""
        for batch in batches:
            self._db.execute("INSERT INTO batches VALUES (?)", (batch.name,))
            if batch.paid_by_pilot_of(self.route.name):
                self.saved.books.grading += batch.spent
            for key, grade in batch.grades.items():
                task_id, _, requests = key.partition("-task")
                if requests.isdecimal():
                    self.set_grade(task_id, int(requests), grade)

    def set_grade(self, task_id: str, requests: int, grade: float | None) -> None:
        """Store the grade of a task's transcript of so many requests. None says that it can get none."""
        self._db.execute(
            "UPDATE tasks SET grade = :grade, graded_requests = :requests "
            "WHERE id = :task AND graded_requests < :requests",
            {"grade": grade, "requests": requests, "task": task_id},
        )

    def _add_sample(self, record: Record) -> None:
        """Book what a sample cost, and count it in the screening of each candidate that ran."""
        if "run" not in record:  # it is not a pilot's
            return
        self.saved.books.sampling += record["background_cost"]
        for model, screening in self.saved.screenings.items():
            if record["run"].get(model) == self.saved.fingerprints[model]:
                screening.add(record, model, self.route.asked.baseline)

    def _lacks_a_cache_price(self, record: Record) -> bool:
        for call in record["calls"]:
            entry = self.route.models.get(call["action"])
            if entry and entry.rates and entry.rates.charged_in_full(call.get("cached")):
                return True
        return False

    def _reprice(self, reader: Reader) -> None:
        """Correct the steps whose cached input had no price, if it has one now.

        Until then, or for good if a step has left the log, no saving is counted on its task.
        """
        models = self.route.models
        prices = {model: list(entry.price or ()) for model, entry in models.items()}
        if prices == self.saved.prices:
            return
        self.saved.prices = prices
        query = "SELECT step, cost, task, file, offset FROM mispriced JOIN steps ON step = id"
        for step, charged, task_id, *place in self._db.execute(query).fetchall():
            record = reader.at(Place(*place))
            if not record or self._lacks_a_cache_price(record):
                continue
            change = with_cache_priced(record, models)["cost"] - charged
            self.saved.books.spend += change
            self._db.execute(
                "UPDATE tasks SET cost = cost + ?, unpriced = unpriced - 1 WHERE id = ?",
                (change, task_id),
            )
            self._db.execute("DELETE FROM mispriced WHERE step = ?", (step,))

    def _add_request(self, record: Record, place: Place) -> None:
        """Book a request, and add it to its task unless it has none or that is sealed."""
        saved = self.saved
        unpriced = sum(call["cost"] is None and not call["error"] for call in record["calls"])
        task = record.get("task")
        if task and task["began"] > saved.sealed_until.get(task["segment"], 0):
            if not self._add_step(record, place, unpriced):
                return
        else:
            saved.books.outside += 1
            if "state" in record and "task" not in record and "turn" not in record:
                saved.books.undrawable += 1
        saved.books.requests += 1
        if call := answering_call(record):
            saved.books.answers.setdefault(call["action"], Usage()).add(call)
        saved.books.spend += record["cost"]
        saved.counts["calls have no token counts, and are in no bill"] += unpriced

    def _add_step(self, record: Record, place: Place, unpriced: int) -> bool:
        """Add a request to its task, and the task if it is new.

        Return False for a line that has been read before, in a copy of its file.
        """
        task = record["task"]
        waited = None if record["error"] else record["seconds"]
        step = (record["id"], task["id"], record["time"], waited, *place)
        inserted = self._db.execute("INSERT OR IGNORE INTO steps VALUES (?, ?, ?, ?, ?, ?)", step)
        if not inserted.rowcount:
            return False
        if self._lacks_a_cache_price(record):
            self._db.execute("INSERT INTO mispriced VALUES (?, ?)", (record["id"], record["cost"]))
            unpriced += 1
        added = self._db.execute(
            _ADD_TASK,
            (
                task["id"],
                task["began"],
                record["session"],
                task["segment"],
                task["model"],
                task["model"] == task["baseline"],
                json.dumps(task["chances"]),
                json.dumps(task["reading"]),
                task["read"],
                *self.saved.centres.get(task["segment"], _UNINFORMED_CENTRES),
            ),
        )
        self.saved.books.drawn += added.rowcount
        elsewhere = record["action"] not in (None, task["model"])
        # After a fallback, a task's state stays with the model that took over.
        fell_back = record["fallback"] or "state" in record
        change = {
            "task": task["id"],
            "cost": record["cost"],
            "unpriced": unpriced,
            "moved": elsewhere and not fell_back,
            "end": record["time"] + record["seconds"],
            "ending": _ending(record),
        }
        self._db.execute(_ADD_STEP, change)
        return True

    def _match_feedback(self) -> None:
        """Give each piece of feedback to its task.

        It may be read before its task is, so it is kept for one lease before it is given up.
        """
        expired = time.time() - self.route.lease_seconds
        waiting = self._db.execute("SELECT rowid, * FROM unmatched ORDER BY time, rowid").fetchall()
        for rowid, about, heard, correct in waiting:
            if task_id := self._task_named(about, heard):
                self._db.execute(
                    "UPDATE tasks SET feedback = :correct, feedback_time = :heard "
                    "WHERE id = :task AND feedback_time <= :heard",
                    {"correct": correct, "heard": heard, "task": task_id},
                )
            elif heard >= expired:
                continue
            else:
                self.saved.counts["pieces of feedback are for no task that was drawn here"] += 1
            self._db.execute("DELETE FROM unmatched WHERE rowid = ?", (rowid,))

    def _task_named(self, about: str, heard: float) -> str | None:
        """Return the id of the task that feedback is `about`, if there is one.

        `about` is a request's id; or a session's, which means its latest task that had begun.
        """
        row = self._db.execute("SELECT task FROM steps WHERE id = ?", (about,)).fetchone()
        if row is None:
            row = self._db.execute(
                "SELECT id FROM tasks WHERE session = :session AND began <= :heard + :slack "
                "ORDER BY began > :heard, began DESC",
                {"session": about, "heard": heard, "slack": CLOCK_SLACK},
            ).fetchone()
        return row[0] if row else None


def _ending(record: Record) -> str:
    """Say how a request ended, which is how its task ended if no other follows."""
    if record["status"] == HUNG_UP:
        return "hang_up"
    if record["error"]:
        return "error"
    return "tool_call" if record.get("step", {}).get("calls_a_tool") else "answer"
