"""A route's pilot from one look to the next: learn, test, serve and watch.

`Life` is told what has happened, and decides what follows. It reads no file and calls no model.
`edits.py`, `learning_cycle.py` and `rollout.py` hold the decisions, and docs/why/pilot.md
gives the reasons for them.
"""

from typing import NamedTuple

import numpy as np

from regime.arrays import Bools
from regime.live.pilot import edits, gathering, learning_cycle, pacing, rollout
from regime.live.pilot.life_state import LifeState
from regime.live.pilot.rows import Requests, Samples
from regime.live.pilot.trial import Receipt
from regime.runtime.controller import Controller

_BATCH = 250  # samples of a test, after which it may need other grades
# After a setback, the pilot waits for this many requests; and after each further one, longer.
_FIRST_WAIT = 10_000
_WAIT_GROWTH = 4


class SamplingPlan(NamedTuple):
    """What the gateways should sample: `quota` samples at `rate`, and then at `after`."""

    run: tuple[str, ...]  # the models that each sample runs
    rate: float
    quota: int
    after: float
    waiting: str  # for what, in words
    urgent: bool  # the fast samples are for the alarm's sake


class Life(LifeState):
    """All that a look may tell a pilot, or ask of it."""

    # What the operator does.

    def begin_from(self, controller: Controller) -> None:
        """Serve a controller that `select` or an earlier pilot has certified for the goal."""
        rollout.begin_from(self, controller)

    def notice(self) -> bool:
        """Act on any edit of the gateway's file, and resume gathering if its pause is over.

        Returns whether a price has changed.
        """
        repriced = edits.take_in(self)
        learning_cycle.retry_if_stuck(self)
        return repriced

    def oversee(self, *, lapsed: bool, pinned: str | None) -> None:
        """Change the stage and record an event, if a pin or a lapsed lease has begun or ended."""
        self._follow_the_pin(pinned)
        self._follow_the_lease(lapsed)

    def _follow_the_pin(self, pinned: str | None) -> None:
        memory = self.memory
        if pinned and pinned != memory.pinned:
            memory.turn("pin")
            self.say("pin", f"Pinned to {pinned}. Callers get that until `regime unpin`.")
        elif memory.pinned and not pinned:
            memory.turn("unpin")
            if self.controller:
                memory.turn("serve")
            elif self.trial and not memory.wanted:
                memory.turn("test")
            self.say("pin", "Unpinned. The pilot chooses again what callers get.")
        memory.pinned = pinned

    def _follow_the_lease(self, lapsed: bool) -> None:
        memory = self.memory
        if lapsed and memory.stage == "serving":
            memory.turn("lapse")
            baseline = self.asked.baseline
            self.say(
                "lapse",
                f"The lease has run out. Callers get {baseline} until the pilot is watching again.",
            )
        elif not lapsed and memory.stage == "lapsed":
            memory.turn("resume")
            self.say("resume", "The pilot is watching again, so its controller serves again.")

    # What the traffic shows.

    @property
    def room(self) -> int:
        """The most samples to take in at once, since each batch may change what the next needs."""
        if self.memory.wanted:
            return gathering.room(self.memory.gathering)
        return _BATCH

    def wanted(self, samples: Samples) -> Bools:
        """Mark the answers whose grades are needed to test, to watch or to learn.

        The result is (samples, models). A sample with any mark needs the baseline's grade too.
        """
        wanted = np.zeros(samples.run.shape, bool)
        if self.trial:
            wanted |= self.trial.wanted(samples)
        if watch := self.serving_watch:
            wanted |= watch.wanted(samples)
        if self.memory.wanted and not self.memory.held_off:
            contenders = self.contenders
            wanted |= np.outer(samples.cover(contenders), np.isin(samples.models, contenders))
        wanted[samples.void] = False
        return wanted

    def take(self, samples: Samples, spent: float) -> Receipt:
        """Use samples to watch, to test and to learn, and return the receipt for correcting them.

        They must come in order, graded as `wanted` asked, and cost `spent` dollars in all. They may
        ring an alarm, withdraw the controller, or complete a gathering, so that a ladder is
        learned.
        """
        memory = self.memory
        receipt = Receipt()
        if not len(samples):
            return receipt
        costs = memory.gathering.costs if memory.wanted else memory.history.costs
        gathering.count_costs(costs, samples, self.contenders, self.asked.baseline, spent)
        era = memory.era
        watch = self.serving_watch
        if watch and (broken := watch.hear_samples(samples)):
            rollout.answer_alarm(self, watch, broken, "samples")
        if self.trial:
            receipt = self.trial.add(samples)
            rollout.recheck(self, self.trial)
        # If these samples have just ended an era, they may be from before whatever went wrong.
        if memory.wanted and memory.era == era and not memory.held_off:
            learning_cycle.keep(self, samples)
        self.aim()
        return receipt

    def correct(self, before: Samples, after: Samples, receipt: Receipt) -> None:
        """Count again the samples taken with this `receipt`, since their grades have changed.

        The controller is withdrawn if the new grades ring its alarm or undo its test.
        """
        watch = self.serving_watch
        if watch and (broken := watch.hear_again(after)):
            rollout.answer_alarm(self, watch, broken, "corrected grades")
        if self.trial and receipt.ladder == self.trial.ladder.number:
            self.trial.correct(before, after, receipt)
            rollout.recheck(self, self.trial)
            self.aim()
        elif watch := self.serving_watch:
            serving = watch.serving
            tested_it = receipt.ladder == serving.ladder and serving.rung in receipt.rungs
            if tested_it and not watch.restate(before, after):
                self.go_back("alarm", "With its corrected grades, its test shows the goal broken.")

    def watch(self, requests: Requests) -> None:
        """Check every request that the controller has served, for failures, latency and the bill.

        If an alarm rings, the pilot acts on it. If callers then get the baseline, learning waits
        for more traffic, and for longer each time.
        """
        watch = self.serving_watch
        if not (watch and len(requests)):
            return
        broken = watch.hear_requests(requests)
        if broken is None:
            return
        if broken.figure == "bill_share":
            rollout.answer_overspending(self, watch.serving)
        else:
            rollout.answer_alarm(self, watch, broken, "requests")
        if not self.controller:
            # Samples missed this once, so a new test would probably pass the same mistake.
            pause = self.memory.pause
            pause.until_requests = self.memory.requests + _FIRST_WAIT * _WAIT_GROWTH**pause.setbacks
            pause.setbacks += 1

    # What it decides.

    def decide(self) -> None:
        """Recheck the rungs that have passed, and serve the furthest if it is an improvement.

        Call it only once all the samples have been taken.
        """
        if self.trial:
            rollout.recheck(self, self.trial)
        if self.trial:  # unless that has dropped the ladder
            rollout.promote(self, self.trial)

    def plan(self) -> SamplingPlan:
        """Decide what to sample until the next look. This may begin a new gathering."""
        memory = self.memory
        pace = pacing.pace(memory, self.trial, self.route)
        if not memory.wanted and learning_cycle.gather_again_if_due(self, testing=bool(pace.quota)):
            pace = pacing.pace(memory, self.trial, self.route)
        if pace.paused and not memory.pause.announced:
            self.say("pause", f"It has stopped learning: {pace.paused}.")
        memory.pause.announced = bool(pace.paused)

        self.aim()
        waiting = pace.waiting
        if pace.bill_share is not None and self.knows_prices:
            waiting += f", to pass a bill of {pace.bill_share:.0%}"
        return SamplingPlan(
            run=self._models_to_run(paused=bool(pace.paused)),
            rate=pace.rate,
            quota=max(pace.quota - len(self.conversations.held), 0),
            after=pacing.watching_rate(memory),
            waiting=waiting,
            urgent=pace.urgent,
        )

    def _models_to_run(self, *, paused: bool) -> tuple[str, ...]:
        """List the models that each new sample must run, to test, to learn and to watch."""
        needed = {self.asked.baseline}
        if self.trial:
            needed |= self.trial.models
        if self.memory.wanted and not paused:
            needed.update(self.contenders)
        if self.controller and self.memory.stage != "serving":
            needed |= self.controller.policy.reachable  # no caller's path shows how it does
        return tuple(name for name in self.route.candidates if name in needed)
