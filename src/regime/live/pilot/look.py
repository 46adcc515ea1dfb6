"""One look at a route: read what is new in the log, grade it, let the pilot decide, and tell the gateways.

Everything is saved before the gateways are told. So a pilot that is killed does that look again,
with the same samples and grades.
"""

import copy
import math
import time
from contextlib import closing
from typing import NamedTuple

from regime.errors import InputError
from regime.gateway import heartbeats
from regime.gateway.orders import Orders, baseline_controller, starting_controller
from regime.gateway.pins import pinned_controller, read_pin
from regime.gateway.purse import Purse
from regime.gateway.reading import Reader
from regime.gateway.settings import Settings
from regime.generation.spending import money
from regime.live.period import dated, moment
from regime.live.pilot import lease, reporting
from regime.live.pilot.books import Lately, Totals
from regime.live.pilot.buying import Buyer
from regime.live.pilot.correcting import Corrector
from regime.live.pilot.folder import Folder, is_damage, set_aside
from regime.live.pilot.funds import Funds
from regime.live.pilot.gradebook import Gradebook
from regime.live.pilot.intake import Intake
from regime.live.pilot.label_desk import LabelDesk
from regime.live.pilot.lease import Lease, Troubles
from regime.live.pilot.life import Life, SamplingPlan
from regime.live.pilot.sample_queue import SampleQueue
from regime.live.pilot.sample_reader import SampleReader
from regime.live.pilot.taking import BACKLOG, Taker
from regime.live.status import RouteStatus
from regime.runtime.controller import Controller

_SWAMPED = 0.2  # of a lease. Once grading is so far behind, no samples are drawn to learn from
_FAILING = 10  # callers' requests in a row, after which the status blames the models


class LookResult(NamedTuple):
    status: RouteStatus
    problems: list[str]  # that an operator should hear of
    unfinished: bool  # it ran out of time, with samples that it could take


def look(route: Settings, rubric: str, purse: Purse, seconds: float = math.inf) -> LookResult:
    """Do one look at a route whose promise is for each answer, rather than for each task.

    A damaged memory is set aside, and the look is done again with an empty one.

    With `seconds`, it is one look of many. It then buys no more grades after so long, so that its
    orders and its page stay up to date. It also leaves a grader that has just failed to a later
    look.
    """
    deadline = time.monotonic() + seconds
    try:
        return _open_and_look(route, rubric, purse, deadline)
    except Exception as error:
        if not is_damage(error):
            raise
        aside = set_aside(route)
        news = f"Its memory was damaged ({error}), and is set aside as {aside.name}."
    return _open_and_look(route, rubric, purse, deadline, news)


def _open_and_look(
    route: Settings, rubric: str, purse: Purse, deadline: float, news: str | None = None
) -> LookResult:
    folder = Folder.open(route)
    with closing(folder.index):
        return AnswersLook(folder, rubric, purse).run(deadline, news)


class AnswersLook:
    """One look at a route whose promise is for each answer. `run` lists its steps."""

    def __init__(self, folder: Folder, rubric: str, purse: Purse) -> None:
        self._folder = folder
        self._route = folder.route
        self._saved = folder.saved
        self._purse = purse
        self._reader = Reader(self._route.log)
        samples = SampleReader(folder, self._reader)
        life = Life(
            self._route,
            self._saved.memory,
            samples.recall,
            folder.ladder,
            folder.controller,
            self._saved.books.conversations,
        )
        self._life = life
        self._gradebook = Gradebook(folder)
        self._buyer = None
        if self._route.grader:
            self._buyer = Buyer(
                folder, rubric, life.conditions.against, self._gradebook.store, purse
            )
        self._queue = SampleQueue(folder, life, samples, purse)
        self._desk = LabelDesk(folder, life, self._gradebook)
        self._corrector = Corrector(folder, life, samples, self._gradebook, self._desk)
        self._taker = Taker(
            folder, life, self._queue, samples, self._gradebook, self._desk, self._buyer
        )
        self._baseline = baseline_controller(self._route)
        self._problems: list[str] = []
        self._pin, self._pinned = self._read_pin()

    def run(self, deadline: float, news: str | None) -> LookResult:
        """Read, grade, decide and write the orders. `news` tells of a memory that was set aside."""
        life = self._life
        self._notice(news)
        self._read()
        life.knows_prices = not self._saved.books.unpriced_caches(self._route)
        self._save()
        unfinished = self._take(deadline)
        self._desk.hear_labels()

        funds = Funds.of(self._route, self._saved, self._purse)
        troubles = self._troubles(funds)
        renewed = lease.renew(self._route, self._saved, funds, troubles)
        caught_up = not (unfinished or renewed.overdue or renewed.not_watching or troubles.grading)
        self._oversee(renewed)
        if caught_up:
            life.decide()
        plan = life.plan()
        self._queue.follow_the_era()
        # A gateway that refuses an edit goes on sampling what serves, so that stops only the learning.
        refusals = heartbeats.refusals(self._route)
        # Nor may samples to learn from swamp the grader, and so hold up those that watch.
        swamped = self._buyer and self._saved.waiting and renewed.behind > _SWAMPED
        orders = self._orders(plan, renewed, funds, may_learn=not (refusals or swamped))
        served = self._served(renewed)
        self._saved.accuracy = reporting.accuracy_of(self._folder, served, life.conditions)
        self._save()
        orders.write(self._route)

        now = reporting.Now(
            served=served,
            conditions=life.conditions,
            pin=self._pin,
            lease=renewed,
            orders=orders,
            funds=funds,
            waiting_for=self._obstacle(orders, funds, troubles, refusals) or plan.waiting,
        )
        status = reporting.status(self._folder, now, self._baseline)
        return LookResult(status, self._all_problems(troubles), unfinished)

    def _all_problems(self, troubles: Troubles) -> list[str]:
        """List problems for the operator: a bad pin, unreadable files, and a failing grader."""
        problems = [*self._problems, *sorted(self._gradebook.warnings)]
        problems += map(str, self._reader.unreadable)
        if self._buyer and self._buyer.failure:
            problems.append(str(troubles.grading))
        return problems

    def _read_pin(self) -> tuple[str | None, Controller | None]:
        """Return a pin's target and the controller that it serves. A damaged pin serves the baseline."""
        try:
            pin = read_pin(self._route)
            return (pin.target, pinned_controller(self._route, pin)) if pin else (None, None)
        except InputError as error:
            self._problems.append(f"its pin cannot be served: {error.problems[0]}")
            return self._route.asked.baseline, self._baseline

    def _notice(self, news: str | None) -> None:
        """Act on edits of the gateway's file, and record any `news` of a damaged memory.

        At a route's first look, the file's own controller is served if it is certified for the
        goal.
        """
        life = self._life
        route = self._route
        is_new = not self._saved.memory.models
        if news:
            life.say("outage", news)
        if life.notice():
            self._saved.books.lately = {}  # which were at other prices
        if is_new and route.controller and not self._saved.starts_afresh:
            if controller := starting_controller(route):
                life.begin_from(controller)
            else:
                name = route.controller.name
                life.say("start", f"{name} is not certified for this goal, so it is not served.")
        self._queue.follow_the_era()

    def _read(self) -> None:
        """Read what is new in the log, and bring the books and their charts up to date.

        It then checks the controller's new requests, and corrects the samples whose grades have
        changed.
        """
        saved = self._saved
        books = saved.books
        life = self._life
        route = self._route
        may_serve = (life.controller, self._pinned, self._baseline)
        shown = [controller.id for controller in may_serve if controller]
        earlier = copy.deepcopy(books.ledger.accounts)
        intake = Intake(self._folder, self._reader, shown)
        intake.read()
        self._queue.follow_the_era()
        saved.starts_afresh = False
        saved.memory.requests = books.totals(route).requests
        saved.memory.daily = books.daily
        # Both at today's estimate of the baseline's bill, so that revising it shows in no stretch.
        totals_now = books.totals_of(books.ledger.accounts, route)
        new = totals_now.plus(books.totals_of(earlier, route), times=-1)
        books.extend_charts(new, route, life.controller.id if life.controller else None)

        limits = [seconds for _, seconds in route.asked.deadlines]
        books.lately = {name: books.lately.get(name, Lately()) for name in shown}
        for name, served in intake.served.items():
            if not served.times:
                continue
            requests = served.requests(books.corrections(route))
            books.lately[name].add(requests, served.answers, limits)
            if life.controller and name == life.controller.id:
                life.watch(requests)
        self._corrector.correct(intake.commented)

    def _take(self, deadline: float) -> bool:
        """Take as many samples as can be, saving after each batch. Returns whether it ran out of time."""
        if self._buyer:
            self._buyer.may_rest = deadline < math.inf
        while self._saved.waiting and self._taker.take_some():
            self._save()
            if self._saved.waiting and time.monotonic() > deadline:
                return True
        return False

    def _troubles(self, funds: Funds) -> Troubles:
        """Say what keeps this look from reading the traffic, and from getting grades."""
        unreadable = (
            f"a file of the log cannot be read ({error})" for error in self._reader.unreadable
        )
        reading = [*unreadable, *heartbeats.trouble(self._route)]
        buyer = self._buyer
        grading = None
        if buyer and buyer.failure:
            grading = f"the grader fails ({buyer.failure})"
        elif buyer and buyer.out_of_money:
            spent = f"{money(funds.spent)} of {money(funds.max_spend)}"
            grading = f"max_spend does not pay for the next grade: it has spent {spent} in 24 hours"
        return Troubles(reading, grading)

    def _oversee(self, renewed: Lease) -> None:
        """Record lapses and outages as events, and tell the pilot of its lease and of any pin."""
        saved = self._saved
        life = self._life
        was_lapsed = saved.memory.stage == "lapsed"
        ended = (saved.watched_until or math.inf) + self._route.lease_seconds
        serving_on_a_lease = saved.memory.stage == "serving" and renewed.until is not None
        if serving_on_a_lease and ended < time.time() and not renewed.lapsed:
            news = f"The pilot was away, and its lease ran out at {dated(moment(ended))}."
            life.say(
                "lapse", f"{news} Callers got {self._route.asked.baseline} from then until now."
            )
            life.say("resume", "The pilot is back, so its controller serves again.")
        if renewed.not_watching and not saved.not_watching:
            life.say("outage", f"It is not watching: {renewed.not_watching}.")
        elif saved.not_watching and not (renewed.not_watching or was_lapsed):
            life.say("resume", "It is watching again.")
        saved.not_watching = renewed.not_watching
        saved.watched_until = renewed.watched_until
        life.oversee(lapsed=renewed.lapsed, pinned=self._pin)
        if renewed.lapsed and not self._route.grader and len(saved.waiting) >= BACKLOG:
            # With no grader, only new samples can show that grades have come back.
            self._queue.keep_newest(BACKLOG // 2)

    def _orders(
        self, plan: SamplingPlan, renewed: Lease, funds: Funds, *, may_learn: bool
    ) -> Orders:
        """Turn the plan into orders, within what money and the backlog of samples allow."""
        memory = self._saved.memory
        controller = self._life.controller
        ungraded = len(self._saved.waiting)
        quota = max(plan.quota - ungraded, 0) if may_learn or plan.urgent else 0
        return Orders(
            terms=memory.terms,
            controller=controller.id if controller else None,
            run=plan.run,
            rate=plan.rate,
            quota=quota,
            after=funds.affordable(plan.after) if ungraded < BACKLOG else 0,
            written=round(time.time(), 3),
            lease_until=renewed.until if controller else None,
            kept_for_watching=funds.kept_for_watching(urgent=plan.urgent),
            grading_ratio=funds.grading_ratio,
            corrections=self._saved.books.corrections(self._route),
            stage=memory.stage,
            watching=not (renewed.not_watching or self._pin),
            alarms=memory.alarms,
        )

    def _served(self, renewed: Lease) -> Controller:
        """Return the controller that callers get now."""
        ordered = None if renewed.lapsed else self._life.controller
        return self._pinned or ordered or self._baseline

    def _obstacle(
        self, orders: Orders, funds: Funds, troubles: Troubles, refusals: list[str]
    ) -> str | None:
        """Say what stands in the way of the samples that it wants, in words that follow "waiting for"."""
        books = self._saved.books
        ungraded = len(self._saved.waiting)
        buyer = self._buyer
        if self._pin:
            return "`regime unpin`. Meanwhile nothing is sampled"
        if buyer and buyer.failure:
            return f"the grader, which failed: {buyer.failure}"
        if causes := [*refusals, *troubles.reading]:
            return f"an operator, since {causes[0]}"
        if books.failures_in_a_row >= _FAILING:
            failures = (
                f"the last {books.failures_in_a_row:,} requests failed ({books.last_failure})"
            )
            return f"the models to answer: {failures}"
        if ungraded and not buyer:
            return (
                f"grades for {ungraded:,} samples: name a `grader`, post them to /v1/feedback, "
                "or run `regime label`"
            )
        if ungraded and not troubles.grading:
            return f"the grader to catch up, with {ungraded:,} samples"
        if troubles.grading or (orders.quota and not funds.can_learn):
            kept = money(orders.kept_for_watching)
            return (
                f"room under max_spend: it has spent {money(funds.spent)} of {money(funds.max_spend)} "
                f"in 24 hours, and keeps {kept} for watching"
            )
        return None

    def _save(self) -> None:
        """Add the latest cost of grades to the charts, and write the memory to disk."""
        saved = self._saved
        books = saved.books
        life = self._life
        uncharted = books.grading - sum(stretch.totals.grading for stretch in books.stretches)
        books.extend_charts(Totals(grading=uncharted), self._route, controller=None)
        saved.counts = +saved.counts
        self._folder.save(life.trial.ladder if life.trial else None, life.controller)
