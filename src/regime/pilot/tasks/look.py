"""One look at a route of tasks: read the log, grade what has finished, decide, and tell the gateways.

Everything is saved before the gateways are told, so a pilot that is killed does that look again.
"""

import math
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing

import pandas as pd
from pydantic import ValidationError

from regime.errors import InputError
from regime.gateway import heartbeats
from regime.gateway.orders import (
    FAST,
    FOR_WATCHING,
    Orders,
    SegmentOrders,
    TaskOrders,
    needs_lease,
    terms_of,
)
from regime.gateway.pins import read_pin
from regime.gateway.purse import Purse
from regime.gateway.reading import Reader
from regime.gateway.settings import Settings
from regime.judging.judge import Answered
from regime.live.ledger import Usage
from regime.live.period import dated, moment
from regime.live.status import Stage
from regime.live.store import GradeStore, mean_labels
from regime.pilot.buying import Buyer
from regime.pilot.folder import Folder, is_damage
from regime.pilot.lease import Lease
from regime.pilot.look import LookResult
from regime.pilot.saved import state_path
from regime.pilot.tasks import outcomes, reporting, screening
from regime.pilot.tasks.auditing import flattered_models
from regime.pilot.tasks.deciding import SegmentPlan, TaskDecider
from regime.pilot.tasks.memory import TaskBooks
from regime.pilot.tasks.store import TaskStore, set_aside
from regime.pilot.tasks.transcripts import read_transcript, task_rubric

_DAY = 86_400
# Of the tasks. With fewer, a fall would go unnoticed for long, and people could not check feedback.
_LEAST_READING = 0.05
# The baseline's tasks that are read, for each of the candidates'. More would add little.
_CONTROLS_EACH = 3
_LEAST_CONTROL_READING = 0.1
_NEWSWORTHY = 0.1  # a change in the candidates' share of the tasks


def look_at_tasks(route: Settings, rubric: str, purse: Purse, seconds: float) -> LookResult:
    """It buys no more grades after so many `seconds`."""
    deadline = time.monotonic() + seconds
    try:
        store = _opened(route)
    except (sqlite3.Error, ValidationError) as error:
        if isinstance(error, sqlite3.Error) and not is_damage(error):
            raise
        aside = set_aside(route)
        store = _opened(route)
        store.saved.say("outage", f"Its memory was damaged, and is set aside as {aside.name}.")
    with closing(store):
        try:
            return TaskLook(store, rubric, purse).run(deadline)
        except sqlite3.Error as error:
            if is_damage(error):
                set_aside(route)
            raise


def _opened(route: Settings) -> TaskStore:
    store = TaskStore(route)
    if store.is_new:
        _carry_over(store)
        news = "The traffic has tool loops or builds on state, so the promise is for whole tasks."
        if route.asked.per:
            news = "The promise is for whole tasks, as the gateway's file asks."
        store.saved.say("start", news)
    return store


def _carry_over(store: TaskStore) -> None:
    """Go on with the books and the events of the time when the promise was for each answer."""
    route = store.route
    if not state_path(route).exists():
        return
    try:
        folder = Folder.open(route)
    except Exception as error:
        if is_damage(error):
            return  # the log is read again from its start
        raise
    folder.index.close()
    totals = folder.saved.books.totals(route)
    memory = store.saved
    store.add_batches(GradeStore([route.log]).batches())
    memory.cursor = folder.saved.cursor
    memory.events = folder.saved.memory.events
    memory.alarms = folder.saved.memory.alarms
    answers: dict[str, Usage] = defaultdict(Usage)
    for account in folder.saved.books.ledger.accounts.values():
        for model, usage in account.usage.items():
            answers[model] += usage
    memory.books = TaskBooks(
        requests=totals.requests,
        spend=totals.spend,
        sampling=totals.sampling,
        grading=totals.grading,
        saved=totals.baseline - totals.spend,
        answers=answers,
        history=folder.saved.books.history,
    )


class TaskLook:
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
        memory = self._memory
        self._store.read(self._reader)
        self._take_grades()
        self._choose_the_source()
        self._audit()
        decider = TaskDecider(self._store, time.time())
        decider.notice()
        self._store.save()
        unfinished = self._grade(deadline)

        tasks = self._tasks()
        memory.flow.follow(tasks)
        plans = decider.decide(tasks)
        lease = self._renew(tasks)
        self._oversee(lease, plans)
        orders = self._orders(plans, decider.unproved_shares(), lease, self._reading(tasks))
        reporting.extend_history(memory.books, plans)
        self._store.save()
        orders.write(self._route)

        status = reporting.status(self._store, plans, orders, lease, self._purse.spent())
        problems = [*self._problems, *map(str, (*self._reader.unreadable, *self._grades.damaged))]
        if self._buyer and self._buyer.failure:
            problems.append(f"the grader fails ({self._buyer.failure})")
        return LookResult(status, problems, unfinished)

    def _read_labels(self) -> dict[str, float] | None:
        """None if they cannot be read. Without them a grader could be believed that they overrule."""
        if not self._grades.label_files():
            return {}
        try:
            return mean_labels(self._grades.labels())
        except InputError as error:
            self._problems.append(str(error))
            return None

    def _read_pin(self) -> str | None:
        try:
            pin = read_pin(self._route)
        except InputError as error:
            self._problems.append(f"its pin cannot be served: {error.problems[0]}")
            return self._route.asked.baseline
        return pin.target if pin else None

    def _tasks(self) -> pd.DataFrame:
        source = outcomes.source_of(self._route, self._memory)
        labels = self._labels or {}
        return outcomes.with_outcomes(self._store.tasks(), self._route, source, labels, time.time())

    def _choose_the_source(self) -> None:
        """Go by feedback once it has given more outcomes than people have. That voids their tests."""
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
        if models := flattered_models(tasks[tasks["began"] > memory.since], self._route):
            memory.refuted = outcomes.grading_of(self._route)
            memory.alarms += 1
            news = f"People's labels show that the outcomes have flattered {', '.join(models)}."
            memory.say("alarm", f"{news} From now on, only labels count.")
            self._buyer = None

    def _take_grades(self) -> None:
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
        tasks = self._tasks()
        for task_id, key, requests in tasks.loc[tasks["awaited"], ["id", "key", "requests"]].values:
            if whole := read_transcript(self._store, self._reader, task_id):
                yield key, whole.for_the_grader()
            else:
                self._store.set_grade(task_id, requests, None)
                self._memory.counts["tasks have no whole transcript in the log, and no grade"] += 1

    def _why_blind(self) -> Iterator[str]:
        for error in self._reader.unreadable:
            yield f"a file of the log cannot be read ({error})"
        yield from heartbeats.trouble(self._route)
        if self._labels is None:
            yield "people's labels cannot be read"
        if self._buyer and self._buyer.failure:
            yield f"the grader fails ({self._buyer.failure})"
        if self._buyer and self._buyer.out_of_money:
            yield reporting.OUT_OF_MONEY

    def _renew(self, tasks: pd.DataFrame) -> Lease:
        """A lease runs from the last moment up to which outcomes have been coming."""
        now = time.time()
        seconds = self._route.lease_seconds
        not_watching = next(self._why_blind(), None)
        watched_until = (not_watching and self._memory.watched_until) or now
        if not needs_lease(self._route):
            return Lease(watched_until, None, not_watching)
        flow = self._memory.flow
        if flow.silent_since:
            watched_until = min(watched_until, flow.silent_since)
            # Feedback and labels may come in one batch for each lease.
            patience = outcomes.PATIENCE * seconds if self._buyer else seconds
            if flow.silent_seconds(now) > patience and not not_watching:
                not_watching = (
                    f"no task has had an outcome since {dated(moment(flow.silent_since))}"
                )
        return Lease(watched_until, watched_until + seconds, not_watching)

    def _oversee(self, lease: Lease, plans: dict[str, SegmentPlan]) -> None:
        """Set the stage, and tell what has changed."""
        memory = self._memory
        baseline = self._route.asked.baseline
        pin = self._read_pin()
        share = 1 - reporting.shares_of(plans, baseline, memory.books)[baseline]
        stage = self._stage(pin, lease, share)
        if pin and pin != memory.pinned:
            memory.say("pin", f"Pinned to {pin}. Callers get that until `regime unpin`.")
        elif memory.pinned and not pin:
            memory.say("pin", "Unpinned. The pilot chooses again what callers get.")
        if lease.not_watching and not memory.not_watching:
            memory.say("outage", f"It is not watching: {lease.not_watching}.")
        ended = (memory.watched_until or math.inf) + self._route.lease_seconds
        if stage == "lapsed" and memory.stage != "lapsed":
            memory.say("lapse", f"The lease has run out, so new tasks get {baseline}.")
        elif stage == memory.stage == "serving" and lease.until and ended < time.time():
            memory.say("lapse", f"The lease ran out at {dated(moment(ended))}, until now.")
        elif not lease.not_watching and (memory.not_watching or memory.stage == "lapsed"):
            memory.say("resume", "It is watching again.")
        if stage == "serving":
            self._announce(share)
        elif stage == "rolled_back":
            memory.announced_share = 0
        memory.stage = stage
        memory.pinned = pin
        memory.not_watching = lease.not_watching
        memory.watched_until = lease.watched_until

    def _announce(self, share: float) -> None:
        memory = self._memory
        change = share - memory.announced_share
        if abs(change) < _NEWSWORTHY:
            return
        news = f"of new tasks now go to other models than {self._route.asked.baseline}"
        if change > 0:
            memory.say("serve", f"{share:.0%} {news}.")
        else:
            memory.say("change", f"Only {share:.0%} {news}.")
        memory.announced_share = share

    def _stage(self, pin: str | None, lease: Lease, share: float) -> Stage:
        if pin:
            return "pinned"
        if lease.lapsed:
            return "lapsed"
        if share:
            return "serving"
        return "rolled_back" if self._memory.resting or self._memory.too_slow else "learning"

    def _reading(self, tasks: pd.DataFrame) -> float:
        """Return the chance that a candidate's task has its transcript kept, to be graded or labelled."""
        source = outcomes.source_of(self._route, self._memory)
        if source == "feedback":
            return _LEAST_READING
        max_spend = self._route.asked.max_spend
        spent = self._purse.spent()
        graded = int((tasks["graded_requests"] > 0).sum())
        if not (self._buyer and graded and spent):
            return 1.0
        # What is left must last for a day. Until the part kept for watching is reached, all are read.
        if spent < (1 - FOR_WATCHING) * max_spend:
            return 1.0
        today = tasks[tasks["began"] > time.time() - _DAY]
        graded_today = max(int((today["graded_requests"] > 0).sum()), 1)
        seconds = max(time.time() - today["began"].to_numpy().min(initial=time.time()), 1)
        daily_cost = spent / graded_today * max(len(today), 1) * _DAY / seconds
        return min(max(FOR_WATCHING * max_spend / float(daily_cost), _LEAST_READING), 1)

    def _orders(
        self,
        plans: dict[str, SegmentPlan],
        unproved: dict[str, float],
        lease: Lease,
        reading: float,
    ) -> Orders:
        memory = self._memory
        segments = {
            segment: _segment_orders(
                {model: allotment.share for model, allotment in plan.allotted.items()}, reading
            )
            for segment, plan in plans.items()
            if segment in memory.trials
        }
        wanted = {
            model: screening.SAMPLES - tried.samples
            for model, tried in memory.screenings.items()
            if tried.samples < screening.SAMPLES and not tried.failed_at
        }
        return Orders(
            terms=terms_of(self._route),
            controller=None,
            run=(self._route.asked.baseline, *wanted),
            rate=FAST,
            quota=max(wanted.values(), default=0),
            kept_for_watching=FOR_WATCHING * self._route.asked.max_spend,
            tasks=TaskOrders(
                segments=segments,
                unseen=_segment_orders(unproved, reading),
                fingerprints=memory.fingerprints,
            ),
            written=round(time.time(), 3),
            lease_until=lease.until,
            stage=memory.stage,
            watching=not (lease.not_watching or memory.pinned),
            alarms=memory.alarms,
        )


def _segment_orders(shares: dict[str, float], reading: float) -> SegmentOrders:
    total = sum(shares.values())
    controls = min(max(_CONTROLS_EACH * total / (1 - total), _LEAST_CONTROL_READING), 1)
    return SegmentOrders(
        shares={model: share for model, share in shares.items() if share},
        reading=reading,
        baseline_reading=reading * controls,
    )
