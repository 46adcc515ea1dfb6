"""A route's pilot from one look to the next: learn, test, serve and watch. It reads no file and calls no model."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel

from regime.arrays import Bools
from regime.gateway.conditions import measured
from regime.gateway.orders import FIRST_TEST, LEARNING_ROWS, Orders, conditions_of, terms_of
from regime.gateway.settings import Settings
from regime.pilot import alarm, pacing
from regime.pilot.learning import learn, outclassed, unsent
from regime.pilot.pacing import Pace
from regime.pilot.rows import Samples
from regime.pilot.trial import Ladder, Tally, Trial
from regime.report.certificate import claim
from regime.report.units import Quality, points
from regime.runtime.certificate import Certificate, Check, Range
from regime.runtime.conditions import Measured
from regime.runtime.controller import Controller
from regime.runtime.files import ControllerFile
from regime.runtime.goal import Constraint, Goal
from regime.runtime.stored import Matrix

Stage = Literal["learning", "testing", "serving", "rolled_back"]
_FIRST_LOOK = 300  # rows of a test, before its pace goes by what they show
_SIFT = 100  # learning rows, between two looks for models to drop
_AGAIN = 4  # times as many rows, when it learns again only because it can afford to
_AFFORDS = 0.03  # of the bill since it last learned
_MOST_ROWS = 8000
_SLIP = 0.1  # of accuracy under a budget, at which it learns again
_DEARER = 1.1  # than the baseline, at which a controller is given up
_RETRY = 86400  # seconds, after which a pilot that is stuck tries again


class Event(BaseModel):
    time: float
    requests: int
    kind: Literal["start", "ladder", "serve", "alarm", "change", "pause"]
    message: str


class Serving(BaseModel):
    controller: str
    ladder: int  # 0 for the controller that it began from
    rung: int
    bill_share: float
    accuracy_change: Range
    alarm: Matrix
    dearest: float = 0  # of the baseline's calls
    floor: float | None = None  # under a budget, the change in accuracy below which it learns again


class Costs(BaseModel):
    """Running totals, in dollars, by which it judges what a sample is worth."""

    samples: int = 0
    spent: float = 0  # on them and their grades
    baseline: float = 0  # its calls among them
    # Where every model answered: how many, and what the baseline and the cheapest cost.
    compared: int = 0
    full: float = 0
    cheapest: float = 0

    @property
    def each(self) -> float:
        return self.spent / self.baseline if self.baseline else 0.0


class Memory(BaseModel):
    """All that a pilot knows, but for its ladder and controllers, which have files of their own."""

    terms: str = ""
    models: dict[str, Measured] = {}
    ladders: int = 0  # ever, since each spends a share of delta
    requests: int = 0
    daily: float | None = None  # requests, of late
    since: float = 0  # samples from before this time tell nothing
    rolled_back: bool = False
    wanted: int = LEARNING_ROWS  # 0 unless it is gathering rows to learn from
    gathered: list[str] = []
    outclassed: list[str] = []  # models that those rows have shown to be of no use
    learned_at: int = 0  # requests
    learning: Costs = Costs()
    testing: Costs = Costs()
    tally: Tally | None = None
    serving: Serving | None = None
    paused: bool = False
    stuck: tuple[float, str] | None = None  # until when, and why, samples teach it nothing
    events: list[Event] = []


class Life:
    def __init__(
        self,
        route: Settings,
        memory: Memory,
        recall: Callable[[Sequence[str]], Samples],
        ladder: Ladder | None = None,
        controller: Controller | None = None,
    ) -> None:
        """`recall` gives graded samples back by their ids, at today's prices."""
        self.route, self.asked, self.memory, self._recall = route, route.asked, memory, recall
        self.controller, self.conditions = controller, conditions_of(route)
        self.trial = (
            Trial(ladder, memory.tally, self.asked.delta) if ladder and memory.tally else None
        )

    @property
    def stage(self) -> Stage:
        if self.controller:
            return "serving"
        if self.trial and not self.memory.wanted:
            return "testing"
        return "rolled_back" if self.memory.rolled_back else "learning"

    def begin_from(self, controller: Controller) -> None:
        assert controller.goal and controller.file.table
        found = controller.file.table.against
        share = found.bill_share.estimate if found.bill_share else 1
        self._serve(controller, 0, 0, share, found.accuracy_change)
        self.say("serve", f"Began from controller {controller.id}, on its own certificate.")

    def notice(self) -> bool:
        """Take in what has changed in the gateway's file. Returns whether a price has."""
        memory, was, terms = self.memory, self.memory.models, terms_of(self.route)
        now = {key: measured(self.route.models[key]) for key in self.route.candidates}
        other = {k for k in was if k not in now or was[k].unpriced() != now[k].unpriced()}
        repriced = {k for k in was.keys() - other if was[k] != now[k]}
        kinds = {
            "is new": now.keys() - was.keys(),
            "has changed or gone": other,
            "has a new price": repriced,
        }
        what = ", ".join(f"{name} {how}" for how, names in kinds.items() for name in sorted(names))
        said = f"In the file, {what or 'the goal has changed'}."
        memory.models, changed, memory.terms = now, memory.terms != terms, terms
        if not was:
            self.say(
                "start",
                f"Started. Callers get {self.asked.baseline} until something cheaper has passed.",
            )
        elif changed or (self.controller and other & self.controller.policy.reachable):
            self._go_back("change", said)
        elif what:
            self.say("change", f"{said} It learns again.")
            if other:
                self.trial, memory.tally, memory.since = None, None, time.time()
            if other or kinds["is new"] or memory.outclassed or memory.paused:
                self._gather(LEARNING_ROWS)
            elif not memory.wanted:
                self._learn()  # from the same rows, at today's prices
        if memory.stuck and time.time() > memory.stuck[0]:
            self._gather(memory.wanted)
        return bool(repriced)

    def billed(self, share: float) -> None:
        """What callers have really paid under the controller that serves, as a share of the baseline's."""
        assert self.memory.serving
        self.memory.serving.bill_share = share
        if share > _DEARER and self.asked.budget is None and not self.asked.deadlines:
            self._go_back("alarm", f"Its bill has come to {share:.0%} of the baseline's.")

    @property
    def room(self) -> int:
        """The most samples to take in at once, since each batch may change what the next needs."""
        memory = self.memory
        have = len(memory.gathered)
        return (
            min(memory.wanted - have, _SIFT - have % _SIFT) if memory.wanted else LEARNING_ROWS // 2
        )

    @property
    def contenders(self) -> list[str]:
        return [name for name in self.route.candidates if name not in self.memory.outclassed]

    def wanted(self, samples: Samples) -> Bools:
        """(n, models): the answers whose grades it needs. The baseline's goes with any of them."""
        found = self.trial.wanted(samples) if self.trial else np.zeros(samples.run.shape, bool)
        if self.memory.wanted:
            found |= np.outer(
                samples.cover(self.contenders), np.isin(samples.models, self.contenders)
            )
        watched = np.flatnonzero(samples.watched & (samples.served >= 0))
        found[watched, samples.served[watched]] = True
        return found

    def take(self, samples: Samples, spent: float) -> None:
        """Graded as `wanted` asked, in order. They and their grades cost `spent`."""
        memory = self.memory
        self._count(memory.learning if memory.wanted else memory.testing, samples, spent)
        if not self._still_holds(samples.take(samples.watched & (samples.served >= 0))):
            return
        if self.trial:
            self.trial.add(samples)
            self._promote(self.trial)
        if memory.wanted:
            self._keep(samples.only(self.contenders))

    def _still_holds(self, watched: Samples) -> bool:
        serving, baseline = self.memory.serving, self.asked.baseline
        if not (serving and self.controller and len(watched)):
            return True
        dearest = max(serving.dearest, watched.cost[:, watched.models.index(baseline)].max())
        if not serving.ladder:  # which has no cap in dollars
            serving.dearest = dearest * 0.999 ** len(watched)
        constraints = self._watching(self.controller, serving.floor)
        serving.alarm, broken = alarm.watch(serving.alarm, constraints, watched, dearest)
        if not broken:
            return True
        if (
            serving.floor is not None and broken is constraints[-1]
        ):  # the budget is kept, so it serves on
            serving.floor, serving.alarm = None, serving.alarm[:-1]
            self.trial, self.memory.tally, self.memory.since = None, None, time.time()
            self._gather(LEARNING_ROWS)
            self.say(
                "alarm",
                "Its answers have got worse. It still keeps the budget, so it serves while the pilot learns again.",
            )
        else:
            said = claim([broken], Quality(self.conditions.against))
            self._go_back(
                "alarm", f"The alarm rang: on the latest samples, it is no longer true that {said}."
            )
        return False

    def _watching(self, controller: Controller, floor: float | None) -> list[Constraint]:
        assert controller.goal
        extra = (
            Goal.of("max_drop", max(-floor, 0), self.asked.baseline).constraints
            if floor is not None
            else ()
        )
        return [*controller.goal.constraints, *extra]

    def _keep(self, rows: Samples) -> None:
        """Those that it can learn from."""
        memory = self.memory
        answered = (~rows.failed).sum(axis=1) > 1  # by more than the baseline
        whole = rows.run.all(axis=1) & answered & ~np.isnan(rows.correct).any(axis=1)
        memory.gathered += rows.ids[whole].tolist()
        if memory.learning.samples > 10 * len(memory.gathered) + 2 * _SIFT:
            failing = time.time() + _RETRY / 24, "the models that it tries keep failing"
            ungraded = time.time() + _RETRY, "few samples get their grades"
            memory.stuck = memory.stuck or (ungraded if answered.any() else failing)
        done = len(memory.gathered) >= memory.wanted
        if not (whole.any() and (done or len(memory.gathered) % _SIFT == 0)):
            return
        if len(known := self._gathered()) >= _SIFT and (missing := unsent(known, self.asked)):
            memory.stuck = (
                time.time() + _RETRY,
                f"no caller sends {missing[0]}, which is to be protected",
            )
            del memory.gathered[-1]  # so that it has room to find one that does
        elif done:
            memory.stuck = None
            self._learn()
        elif len(known) >= _SIFT and (dropped := outclassed(known, self.asked)):
            memory.outclassed += dropped
            self.say(
                "ladder",
                f"It has stopped trying {', '.join(dropped)}: failing, or dearer than a better model.",
            )

    def plan(self) -> tuple[Orders, str]:
        """What the gateways should do now, and what the pilot is waiting for."""
        memory = self.memory
        watching = pacing.watching(memory.requests - memory.learned_at) if self.controller else 0.0
        pace = self._pace(watching)
        if not memory.wanted and not pace.quota and self._affords_more():
            self._gather(min(_AGAIN * max(len(memory.gathered), LEARNING_ROWS), _MOST_ROWS))
            self.say(
                "change",
                f"The traffic can now pay for learning again, from {memory.wanted:,} rows.",
            )
            pace = self._pace(watching)
        needed = self.trial.models if self.trial else set()
        needed |= {
            self.asked.baseline,
            *(self.contenders if memory.wanted and not memory.paused else ()),
        }
        orders = Orders(
            terms=memory.terms,
            controller=self.controller.id if self.controller else None,
            run=tuple(name for name in self.route.candidates if name in needed),
            rate=pace.rate,
            quota=pace.quota,
            after=watching,
        )
        return orders, pace.waiting

    def say(self, kind: str, message: str) -> None:
        about = {"time": round(time.time(), 3), "requests": self.memory.requests}
        self.memory.events.append(Event.model_validate(about | {"kind": kind, "message": message}))

    def _pace(self, watching: float) -> Pace:
        memory, trial = self.memory, self.trial
        if self._suspicious:
            return Pace.fast(100, "more samples, since the latest look worse than the goal allows")
        if memory.wanted:
            left = memory.wanted - len(memory.gathered)
            if why := memory.stuck[1] if memory.stuck else self._cannot_repay(left):
                if not memory.paused:
                    self.say("pause", f"It has stopped learning: {why}.")
                memory.paused = True
                return Pace(watching, 0, f"a change, since {why}")
            memory.paused = False
            return Pace.fast(
                left + FIRST_TEST * (not self.controller),
                f"{left:,} more graded samples to learn from"
                + ", by /v1/feedback or `regime label`, since there is no `grader`"
                * (not self.route.grader),
            )
        said = "more traffic, to learn again: nothing cheaper seems to meet the goal"
        if self.controller:
            said = "more traffic, before a cheaper controller is worth testing. Meanwhile it watches this one"
        if trial and trial.tally.firsts < trial.seen.max() / 10:
            said = "more conversations: few samples open one. Let x-regime-session name a conversation, not a user"
        idle = Pace(watching, 0, said)
        if not (trial and trial.open):
            return idle
        if (seen := trial.seen[trial.open].max()) < _FIRST_LOOK:
            return Pace.fast(
                FIRST_TEST - seen,
                f"about {_FIRST_LOOK - seen:,.0f} more samples to test the ladder on",
            )
        now = memory.serving.bill_share if memory.serving else 1.0
        if (
            trial.furthest is not None
        ):  # what conversations add to its bill, they would to the next's
            now = min(now, trial.figures(trial.furthest).bill_share)
        for at in trial.open:
            rows, share = trial.rows_to_pass(at), trial.figures(at).bill_share
            # Under a budget, only the first rung that serves saves money. Later ones come at leisure.
            if pacing.pays(
                now - share,
                rows,
                memory.testing.each,
                memory.requests,
                memory.daily or math.inf,
                watching,
            ):
                waiting = f"about {rows:,.0f} more samples, to pass a bill of {share:.0%}"
                return Pace.fast(min(max(rows, _FIRST_LOOK), FIRST_TEST), waiting)
        return idle

    def _cannot_repay(self, rows: int) -> str | None:
        """Even if the cheapest model turned out to be good enough for everything."""
        memory, costs = self.memory, self.memory.learning
        if costs.compared < 20 or not costs.full:
            return None
        now = memory.serving.bill_share if memory.serving else 1.0
        saving = now - costs.cheapest / costs.full
        if self.asked.budget is not None and self.controller:
            return None  # it learns for accuracy's sake
        if saving <= pacing.watching(10**9) * costs.each * (not self.controller):
            return "no model is enough cheaper to pay for watching it"
        if (
            memory.daily is not None
            and saving * memory.daily * pacing.YEAR < (rows + _FIRST_LOOK) * costs.each
        ):
            return f"at {memory.daily:,.1f} requests a day, the traffic is too thin to repay the sampling within a year"
        return None

    def _affords_more(self) -> bool:
        memory = self.memory
        rows = _AGAIN * max(len(memory.gathered), LEARNING_ROWS)
        bill = (memory.requests - memory.learned_at) * (
            memory.serving.bill_share if memory.serving else 1
        )
        each = max(memory.learning.each, 1) + max(memory.testing.each, 1)
        return min(rows, _MOST_ROWS) * each < _AFFORDS * bill

    @property
    def _suspicious(self) -> bool:
        return bool(self.memory.serving and self.memory.serving.alarm.max() >= alarm.SUSPICIOUS)

    def _count(self, costs: Costs, samples: Samples, spent: float) -> None:
        rows = samples.only(self.contenders)
        full = rows.cost[:, rows.models.index(self.asked.baseline)]
        answered = rows.run.all(axis=1) & ~rows.failed.any(axis=1)
        costs.samples += int(rows.run.all(axis=1).sum())
        costs.spent += spent
        costs.baseline += full.sum()
        costs.compared += int(answered.sum())
        costs.full += full[answered].sum()
        costs.cheapest += rows.cost[answered].min(axis=1).sum()

    def _gather(self, rows: int) -> None:
        memory = self.memory
        memory.wanted, memory.gathered, memory.outclassed, memory.learning = rows, [], [], Costs()
        memory.stuck = None

    def _gathered(self) -> Samples:
        return self._recall(self.memory.gathered).only(self.contenders)

    def _go_back(self, kind: str, why: str) -> None:
        memory = self.memory
        memory.rolled_back = memory.rolled_back or self.controller is not None
        self.controller = self.trial = memory.serving = memory.tally = None
        memory.since = time.time()
        self._gather(LEARNING_ROWS)
        self.say(kind, f"{why} Callers get {self.asked.baseline}, and it learns again.")

    def _learn(self) -> None:
        memory, samples = self.memory, self._gathered()
        if len(samples) < LEARNING_ROWS / 2:  # their files have been deleted
            self._gather(LEARNING_ROWS)
            return
        ladder = learn(samples, self.asked, memory.ladders + 1)
        memory.wanted, memory.learned_at, memory.testing = 0, memory.requests, Costs()
        memory.rolled_back, memory.tally, self.trial = False, None, None
        if ladder.rungs:
            memory.ladders, memory.tally = ladder.number, Tally.empty(ladder)
            self.trial = Trial(ladder, memory.tally, self.asked.delta)
        self.say(
            "ladder",
            f"Learned {len(ladder.rungs)} controllers to test, from {len(samples):,} samples.",
        )

    def _promote(self, trial: Trial) -> None:
        """The furthest rung that has passed takes over, if it is better than what serves."""
        at, serving = trial.furthest, self.memory.serving
        if at is None:
            return
        found, today, ladder = trial.figures(at), trial.figures(-1), trial.ladder
        if serving and (serving.ladder, serving.rung) == (ladder.number, at):
            serving.bill_share, serving.accuracy_change = found.bill_share, found.accuracy_change
            return
        if ladder.goal.minimise == "bill":
            # The first must also save more than watching it costs.
            bar = (
                today.bill_share
                if serving
                else 1 - pacing.watching(10**9) * self.memory.testing.each
            )
            better = found.bill_share < bar
        else:
            better = not serving or found.accuracy_change.estimate > today.accuracy_change.estimate
        if self._suspicious or not (better or (serving and serving.ladder == ladder.number)):
            return
        checks = (Check(**dict(own), status="holds", found=None) for own in ladder.goal.constraints)
        certificate = Certificate(
            status="holds",
            delta=self.asked.delta,
            checks=tuple(checks),
            rows=found.rows,
            anytime=True,
            caps=ladder.caps,
            graded_against=self.conditions.against,
        )
        made = self.conditions.model_copy(
            update={"models": {a: self.memory.models[a] for a in ladder.actions}}
        )
        about = {
            "goal": ladder.goal,
            "cost_unit": 1.0,
            "certificate": certificate,
            "conditions": made,
        }
        controller = Controller(
            ControllerFile.of(ladder.policies[at], ladder.rungs[at].family, **about)
        )
        self._serve(controller, ladder.number, at, found.bill_share, found.accuracy_change)
        self.say(
            "serve",
            f"Controller {controller.id} passed on {found.rows:,} samples: a bill of {found.bill_share:.0%}, "
            f"and a change of {points(found.accuracy_change.estimate)} points.",
        )

    def _serve(
        self, controller: Controller, ladder: int, rung: int, share: float, change: Range
    ) -> None:
        before, baseline = self.memory.serving, self.asked.baseline
        floor = None if self.asked.budget is None else change.estimate - _SLIP
        wealth = alarm.quiet(self._watching(controller, floor))
        if before and before.ladder == ladder and floor is None:
            wealth = before.alarm
        self.controller, self.memory.serving = (
            controller,
            Serving(
                controller=controller.id,
                ladder=ladder,
                rung=rung,
                bill_share=share,
                accuracy_change=change,
                alarm=wealth,
                dearest=self.trial.ladder.caps[baseline] if self.trial else 0,
                floor=floor,
            ),
        )
