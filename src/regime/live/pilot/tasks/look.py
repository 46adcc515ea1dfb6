"""One look at a route of tasks: read the log, grade what has finished, decide, and tell the gateways.

Everything is saved before the gateways are told, so a pilot that is killed does that look again.
"""

import math
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing

import pandas as pd

from regime.audit.judging.judge import Answered
from regime.errors import InputError
from regime.gateway import heartbeats
from regime.gateway.pins import read_pin
from regime.gateway.purse import Purse
from regime.gateway.reading import Reader
from regime.gateway.settings import Settings
from regime.live.pilot.buying import Buyer
from regime.live.pilot.folder import is_damage
from regime.live.pilot.look import LookResult
from regime.live.pilot.tasks import outcomes, reporting
from regime.live.pilot.tasks.auditing import flattered_models
from regime.live.pilot.tasks.deciding import decide
from regime.live.pilot.tasks.edits import notice_edits
from regime.live.pilot.tasks.opening import open_store
from regime.live.pilot.tasks.ordering import make_orders, reading_chance
from regime.live.pilot.tasks.oversight import oversee, renew_lease
from regime.live.pilot.tasks.store import TaskStore, set_aside
from regime.live.pilot.tasks.transcripts import read_transcript, task_rubric
from regime.live.store import GradeStore, mean_labels


def look_at_tasks(route: Settings, rubric: str, purse: Purse, seconds: float) -> LookResult:
    """Run one look at a route of tasks. It buys no more grades after so many `seconds`."""
    deadline = time.monotonic() + seconds
    with closing(open_store(route)) as store:
        try:
            return TaskLook(store, rubric, purse).run(deadline)
        except sqlite3.Error as error:
            if is_damage(error):
                set_aside(route)
            raise


class TaskLook:
    """One pass of the pilot over a route. It reads and buys outcomes itself, and delegates the rest."""

    def __init__(self, store: TaskStore, rubric: str, purse: Purse) -> None:
        self._store = store
        self._route = store.route
        self._memory = store.saved
        self._purse = purse
        self._reader = Reader(self._route.log)
        self._grades = GradeStore([self._route.log])
        self._problems: list[str] = []
        self._labels = self._read_labels()
        self._buyer = None
        if outcomes.source_of(self._route, self._memory) == "grader":
            self._buyer = Buyer(store, task_rubric(rubric), None, self._grades, purse)

    def run(self, deadline: float) -> LookResult:
        """Do the look's steps in order. `deadline` is by `time.monotonic`."""
        route = self._route
        memory = self._memory
        self._store.read(self._reader)
        self._take_grades()
        self._choose_the_source()
        self._audit()
        now = time.time()
        notice_edits(route, memory, now)
        self._store.save()
        unfinished = self._grade(deadline)

        tasks = self._tasks()
        memory.flow.follow(tasks)
        plans = decide(self._store, tasks, now)
        trouble = next(self._why_blind(), None)
        lease = renew_lease(route, memory, trouble, has_grader=self._buyer is not None)
        shares = reporting.shares_of(plans, route.asked.baseline, memory.books)
        oversee(route, memory, lease, self._read_pin(), 1 - shares[route.asked.baseline])

        reading = reading_chance(route, outcomes.source_of(route, memory), tasks, self._purse)
        orders = make_orders(route, memory, plans, lease, reading)
        reporting.extend_history(memory.books, plans)
        self._store.save()
        orders.write(route)

        status = reporting.status(self._store, plans, orders, lease, self._purse.spent())
        return LookResult(status, self._all_problems(), unfinished)

    def _all_problems(self) -> list[str]:
        """Return what the operator must be told went wrong in this look."""
        damaged_files = (*self._reader.unreadable, *self._grades.damaged)
        problems = [*self._problems, *map(str, damaged_files)]
        if self._buyer and self._buyer.failure:
            problems.append(f"the grader fails ({self._buyer.failure})")
        return problems

    def _read_labels(self) -> dict[str, float] | None:
        """Return people's mean label for each transcript's key, or None if they cannot be read.

        None stops the watching, since the unread labels may overrule the grader.
        """
        if not self._grades.label_files():
            return {}
        try:
            return mean_labels(self._grades.labels())
        except InputError as error:
            self._problems.append(str(error))
            return None

    def _read_pin(self) -> str | None:
        """Return what an operator has pinned, if anything. A pin that is unusable means the baseline."""
        try:
            pin = read_pin(self._route)
        except InputError as error:
            self._problems.append(f"its pin cannot be served: {error.problems[0]}")
            return self._route.asked.baseline
        return pin.target if pin else None

    def _tasks(self) -> pd.DataFrame:
        """Return the unsealed tasks, with their outcomes as they stand now."""
        source = outcomes.source_of(self._route, self._memory)
        labels = self._labels or {}
        return outcomes.with_outcomes(self._store.tasks(), self._route, source, labels, time.time())

    def _choose_the_source(self) -> None:
        """Without a grader, switch to feedback once it has given more outcomes than labels have.

        The switch is for good, and voids the tests that rested on labels.
        """
        memory = self._memory
        if self._route.grader or memory.goes_by_feedback:
            return
        tasks = self._tasks()
        memory.goes_by_feedback = bool(tasks["feedback"].count() > tasks["labelled"].sum())

    def _audit(self) -> None:
        """Stop counting grades and feedback, if people's labels show that they flatter a candidate."""
        memory = self._memory
        if not self._labels or outcomes.source_of(self._route, memory) == "labels":
            return
        tasks = self._tasks()
        under_test = tasks[tasks["began"] > memory.since]
        if models := flattered_models(under_test, self._route):
            memory.refuted = outcomes.grading_of(self._route)
            memory.alarms += 1
            news = f"People's labels show that the outcomes have flattered {', '.join(models)}."
            memory.say("alarm", f"{news} From now on, only labels count.")
            self._buyer = None

    def _take_grades(self) -> None:
        """Read into the store the batches of grades that it has not seen."""
        self._store.add_batches(self._grades.batches(but=self._store.batches_read()))

    def _grade(self, deadline: float) -> bool:
        """Grade the finished tasks, the oldest first. Returns whether it ran out of time."""
        if not self._buyer:
            return False
        self._buyer.may_rest = deadline < math.inf
        while self._buyer.buy(self._transcripts_to_grade()):
            self._take_grades()
            self._store.save()
            if time.monotonic() > deadline:
                return True
        return False

    def _transcripts_to_grade(self) -> Iterator[tuple[str, Answered]]:
        """Yield each transcript that awaits a grade, by its key. Give up on one that is incomplete."""
        tasks = self._tasks()
        awaited = tasks.loc[tasks["awaited"], ["id", "key", "requests"]]
        for task_id, key, requests in awaited.values:
            if transcript := read_transcript(self._store, self._reader, task_id):
                yield key, transcript.for_the_grader()
            else:
                self._store.set_grade(task_id, requests, None)
                self._memory.counts["tasks have no whole transcript in the log, and no grade"] += 1

    def _why_blind(self) -> Iterator[str]:
        """Yield each reason why the pilot would not notice a fall now."""
        for error in self._reader.unreadable:
            yield f"a file of the log cannot be read ({error})"
        yield from heartbeats.trouble(self._route)
        if self._labels is None:
            yield "people's labels cannot be read"
        if self._buyer and self._buyer.failure:
            yield f"the grader fails ({self._buyer.failure})"
        if self._buyer and self._buyer.out_of_money:
            yield reporting.OUT_OF_MONEY
