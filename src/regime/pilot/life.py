"""A route's pilot from one look to the next: learn, test, serve and watch. It reads no file and calls no model."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from regime.arrays import Bools
from regime.gateway.conditions import measured
from regime.gateway.orders import LEARNING_ROWS, Orders, conditions_of, terms_of
from regime.gateway.settings import Settings
from regime.pilot import alarm, pacing
from regime.pilot.learning import learn, outclassed, unsent
from regime.pilot.memory import Costs, Event, Memory, Serving, Stage
from regime.pilot.rows import Samples
from regime.pilot.trial import Ladder, Tally, Trial
from regime.report.certificate import claim
from regime.report.units import Quality, points
from regime.runtime.certificate import Certificate, Check, Range
from regime.runtime.controller import Controller
from regime.runtime.files import ControllerFile
from regime.runtime.goal import Constraint, Goal

_SIFT = 100  # learning rows, between two looks for models to drop
_SLIP = 0.1  # of accuracy under a budget, at which it learns again
_DEARER = 1.1  # than the baseline, at which a controller is given up
_RETRY = 86400  # seconds, after which a pilot that is stuck tries again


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
        if serving.floor is not None and broken is constraints[-1]:
            # The budget is kept, so it serves on.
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
        pace = pacing.pace(memory, self.trial, self.route)
        if not (memory.wanted or pace.quota) and (rows := pacing.affords(memory)):
            self._gather(rows)
            self.say("change", f"The traffic can now pay for learning again, from {rows:,} rows.")
            pace = pacing.pace(memory, self.trial, self.route)
        if pace.paused and not memory.paused:
            self.say("pause", f"It has stopped learning: {pace.paused}.")
        memory.paused = bool(pace.paused)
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
            after=pacing.watching(memory),
        )
        return orders, pace.waiting

    def say(self, kind: str, message: str) -> None:
        about = {"time": round(time.time(), 3), "requests": self.memory.requests}
        self.memory.events.append(Event.model_validate(about | {"kind": kind, "message": message}))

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
            bar = today.bill_share if serving else 1 - pacing.LEAST * self.memory.testing.each
            better = found.bill_share < bar
        else:
            better = not serving or found.accuracy_change.estimate > today.accuracy_change.estimate
        if self.memory.suspicious or not (better or (serving and serving.ladder == ladder.number)):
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
