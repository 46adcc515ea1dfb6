"""The watch over the controller that serves: what its samples and its requests tell the alarms."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from regime.arrays import Bools, Floats
from regime.certification import alarms
from regime.certification.constraints import Delivered
from regime.live.pilot.replay import Replay
from regime.live.pilot.rows import Requests, Samples
from regime.runtime.certificate import Range
from regime.runtime.controller import Controller
from regime.runtime.goal import Constraint, Goal
from regime.runtime.scope import Habit
from regime.runtime.stored import Matrix

_CORRECTABLE = 1000  # the latest samples, which the alarm can hear again with other grades
_DEARER = 1.1  # than the baseline, at which a controller that is meant to save is given up


class Heard(NamedTuple):
    """One sample, as the alarm on accuracy heard it."""

    sample: str
    change: float
    constraints: list[int]  # the places of those that it counts for
    opening: str | None = None  # of its conversation, if it is a later turn


class Alarms(BaseModel):
    """The state of the alarms on samples, on all requests and on the bill.

    Each matrix has a row for each of the goal's constraints, and a last for `ServingRecord.floor`.
    """

    samples: Matrix
    requests: Matrix
    bill: alarms.BillAccount = alarms.BillAccount()
    heard: list[Heard] = []

    @classmethod
    def quiet(cls, goal: Goal) -> Self:
        rows = len(goal.constraints) + 1
        return cls(samples=alarms.quiet(rows), requests=alarms.quiet(rows))


class ServingRecord(BaseModel):
    """The controller that the orders name."""

    controller: str  # its id
    ladder: int  # 0 for the controller that the pilot began from
    rung: int
    bill_share: float  # of the latest requests; until there are enough, of its test
    accuracy_change: Range  # of its test
    tested_on: int  # samples
    cap: float = 0  # dollars: the baseline's dearest call among its learning rows
    floor: float | None = None  # under a budget, the change in accuracy below which it learns again
    percent: int = 0  # that it gives to the candidate, if people's labels certify it
    alarms: Alarms

    @property
    def suspected(self) -> bool:
        """Whether the latest samples look worse than the goal allows."""
        return alarms.halfway(self.alarms.samples, alarms.SAMPLES_THRESHOLD)

    @property
    def requests_suspected(self) -> bool:
        return alarms.halfway(self.alarms.requests, alarms.REQUESTS_THRESHOLD)


class ServingWatch:
    """Feeds the alarms of the controller that serves.

    Each method that hears something returns the constraint whose alarm has rung, if any has.
    """

    def __init__(self, serving: ServingRecord, controller: Controller) -> None:
        assert controller.goal
        self.serving = serving
        self.policy = controller.policy
        self.goal = controller.goal
        self.scope = controller.file.conditions.scope
        # With no floor, its place is kept by a limit that nothing can break.
        least = -1.0 if serving.floor is None else min(serving.floor, 0)
        self.floor = Constraint(figure="accuracy_change", against=self.goal.baseline, limit=least)
        self.constraints = [*self.goal.constraints, self.floor]

    def wanted(self, samples: Samples) -> Bools:
        """Mark the answers whose grades the alarm needs, as (samples, models).

        They are those that callers got from the controller, or that it would have given them.
        """
        wanted = np.zeros(samples.run.shape, bool)
        answered = np.flatnonzero(samples.watched & (samples.served >= 0))
        wanted[answered, samples.served[answered]] = True
        shadowed = self._shadowed(samples)
        if shadowed.any():
            replay = self._replay(samples)
            for _, branch in self.policy.branches:
                wanted |= replay.answers(branch) & shadowed[:, None]
        return wanted

    def hear_samples(self, samples: Samples) -> Constraint | None:
        """Feed graded samples to the alarm on accuracy, and keep the latest for corrections."""
        state = self.serving.alarms
        heard = self._as_heard(samples)
        state.heard = [*state.heard, *heard][-_CORRECTABLE:]
        state.samples, highest = alarms.advance(state.samples, self._shortfalls(heard))
        return self._ringing(highest, alarms.SAMPLES_THRESHOLD)

    def hear_again(self, corrected: Samples) -> Constraint | None:
        """Rerun the alarm on accuracy over the latest samples, with the `corrected` ones put in."""
        state = self.serving.alarms
        quiet = alarms.quiet(len(self.constraints))
        old_wealth, _ = alarms.advance(quiet, self._shortfalls(state.heard))
        by_sample = {heard.sample: heard for heard in self._as_heard(corrected)}
        state.heard = [by_sample.get(heard.sample, heard) for heard in state.heard]
        new_wealth, highest = alarms.advance(quiet, self._shortfalls(state.heard))
        state.samples = (state.samples + new_wealth - old_wealth).clip(min=0)
        highest = np.maximum(highest, state.samples.max(axis=1))
        return self._ringing(highest, alarms.SAMPLES_THRESHOLD)

    def hear_requests(self, requests: Requests) -> Constraint | None:
        """Feed all the served requests to the alarms on accuracy, latency and the bill.

        They have no grades, so the only known loss of accuracy is a request that got no whole
        answer. It also updates the controller's recorded bill share.
        """
        serving = self.serving
        state = serving.alarms
        change = -requests.lost.astype(float)
        priced = np.isfinite(requests.paid + requests.baseline)
        paid = np.where(priced, requests.paid, 0)
        baseline_cost = np.where(priced, requests.baseline, 0)
        delivered = Delivered(change, paid, baseline_cost, requests.seconds[None])
        shortfalls = np.zeros((len(self.constraints), len(requests)))
        for at, limit in enumerate(self.constraints):
            inside = None
            if limit.segment:
                labels = requests.labels.get(limit.segment.column, np.full(len(requests), ""))
                inside = labels == limit.segment.level
            if limit.figure != "bill_share":
                shortfalls[at] = alarms.shortfall(limit, delivered, inside)
        state.requests, highest = alarms.advance(state.requests, shortfalls)

        bill_limit = self._bill_limit()
        state.bill.add(bill_limit, delivered, serving.cap)
        if state.bill.share is not None:
            serving.bill_share = state.bill.share
        # Under a limit on latency, a dearer model may be the price of being on time.
        limits_latency = any(limit.seconds for limit in self.constraints)
        bill_matters = self.goal.kind == "budget" or not limits_latency
        if bill_matters and state.bill.breaks(bill_limit):
            return bill_limit
        return self._ringing(highest, alarms.REQUESTS_THRESHOLD)

    def restate(self, before: Samples, after: Samples) -> bool:
        """Shift the controller's tested change in accuracy, after its test's samples were regraded.

        This is for a controller whose ladder has been replaced, so that the test cannot be redone.
        Returns whether the figure still meets the goal.
        """
        serving = self.serving
        gained = float((self._changes(after) - self._changes(before)).sum())
        shift = gained / max(serving.tested_on, 1)
        ends = {end: min(max(value + shift, -1), 1) for end, value in serving.accuracy_change}
        serving.accuracy_change = Range(**ends)
        if shift >= 0 or self.goal.kind != "max_drop":
            return True
        return self.goal.constraints[0].allows(serving.accuracy_change.estimate)

    def drop_floor(self) -> None:
        """Stop watching for a fall in accuracy under a budget, and clear that alarm."""
        self.serving.floor = None
        self.serving.alarms.samples[-1] = 0
        self.serving.alarms.requests[-1] = 0

    def _changes(self, samples: Samples) -> Floats:
        """Give the controller's change in accuracy on each sample; 0 where its models did not all run."""
        replay = self._replay(samples)
        baseline = replay.rows.outcomes.correct[:, self.policy.actions.index(self.goal.baseline)]
        change = replay.results(self.policy.branches).correct - baseline
        return np.where(samples.cover(self.policy.reachable) & ~samples.void, change, 0)

    def _bill_limit(self) -> Constraint:
        """Return the limit on the bill: the budget, or else a little over the baseline's bill."""
        if self.goal.kind == "budget":
            return self.goal.constraints[0]
        return Constraint(figure="bill_share", against=self.goal.baseline, limit=_DEARER)

    def _replay(self, samples: Samples) -> Replay:
        habit = Habit.of(self.goal, self.scope)
        return Replay(samples, self.policy.actions, habit, self.policy.signals)

    def _shadowed(self, samples: Samples) -> Bools:
        """Mark the samples that ran the controller's models while callers got something else."""
        return ~samples.watched & ~samples.void & samples.cover(self.policy.reachable)

    def _as_heard(self, samples: Samples) -> list[Heard]:
        """Reduce each sample to its change in accuracy and the constraints it counts for.

        Only samples that the controller served, or on which it can be replayed, are kept.
        """
        change = np.nan_to_num(samples.change, nan=-1)
        shadowed = self._shadowed(samples)
        if shadowed.any():
            change = np.where(shadowed, self._changes(samples), change)
        labels = {column: samples.labels(column).to_numpy() for column in self.goal.protected}

        def counts_for(row: int, limit: Constraint) -> bool:
            if limit.segment:
                return bool(labels[limit.segment.column][row] == limit.segment.level)
            return limit.figure == "accuracy_change"

        heard = []
        for row in np.flatnonzero(shadowed | (samples.watched & ~samples.void)).tolist():
            places = [at for at, limit in enumerate(self.constraints) if counts_for(row, limit)]
            # A controller that was tested turn by turn is watched so too.
            opening = str(samples.conversation[row]) if self.scope and samples.turn[row] else None
            heard.append(Heard(str(samples.ids[row]), float(change[row]), places, opening))
        return heard

    def _shortfalls(self, heard: list[Heard]) -> Floats:
        """Give how far each conversation falls short of each constraint, as (constraints, conversations).

        It is 0 for a bill or a latency, since those are watched on all the requests.
        """
        inside = np.zeros((len(self.constraints), len(heard)), bool)
        for row, sample in enumerate(heard):
            inside[sample.constraints, row] = True
        no_cost = np.zeros(len(heard))
        delivered = Delivered(np.array([sample.change for sample in heard]), no_cost, no_cost, None)
        shortfalls = np.zeros(inside.shape)
        for at in np.flatnonzero(inside.any(axis=1)):
            shortfalls[at] = alarms.shortfall(self.constraints[at], delivered, inside[at])
        conversations = np.array([sample.opening or sample.sample for sample in heard], object)
        most_turns = self.scope.turns if self.scope else 1
        return alarms.by_conversation(shortfalls, pd.factorize(conversations)[0], most_turns)

    def _ringing(self, highest: Floats, threshold: float) -> Constraint | None:
        """Find the first constraint whose alarm has rung, so that a promise comes before the floor."""
        ringing = np.flatnonzero(highest >= threshold)
        return self.constraints[ringing[0]] if len(ringing) else None


def breach(broken: Constraint) -> str:
    """Put a broken constraint into words. A segment's level is a caller's word, so it is left out."""
    if broken.seconds:
        return f"under {100 * broken.limit:g}% of requests answered within {broken.seconds:g} s"
    loss = f"a loss of over {100 * abs(broken.limit):g} points"
    if broken.segment:
        return f"{loss} on a level of {broken.segment.column}"
    return loss
