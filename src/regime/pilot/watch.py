"""The watch over the controller that serves: what its samples and its requests tell the alarms."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from regime.arrays import Bools, Floats
from regime.certification import alarms
from regime.certification.constraints import Delivered
from regime.pilot.replay import Replay
from regime.pilot.rows import Requests, Samples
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
    """Each matrix has a row for each of the goal's constraints, and a last for `Serving.floor`."""

    samples: Matrix
    requests: Matrix
    bill: alarms.BillAccount = alarms.BillAccount()
    heard: list[Heard] = []

    @classmethod
    def quiet(cls, goal: Goal) -> Self:
        rows = len(goal.constraints) + 1
        return cls(samples=alarms.quiet(rows), requests=alarms.quiet(rows))


class Serving(BaseModel):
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
    """Each method that hears something returns the constraint whose alarm has rung, if any has."""

    def __init__(self, serving: Serving, controller: Controller) -> None:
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
        """(n, models): the answers that callers got, or that the controller would have given them."""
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
        state = self.serving.alarms
        heard = self._as_heard(samples)
        state.heard = [*state.heard, *heard][-_CORRECTABLE:]
        state.samples, highest = alarms.advance(state.samples, self._shortfalls(heard))
        return self._ringing(highest, alarms.SAMPLES_THRESHOLD)

    def hear_again(self, corrected: Samples) -> Constraint | None:
        """Hear the latest samples again in their order, so that corrected ones stand among the rest."""
        state = self.serving.alarms
        quiet = alarms.quiet(len(self.constraints))
        old_wealth, _ = alarms.advance(quiet, self._shortfalls(state.heard))
        by_sample = {heard.sample: heard for heard in self._as_heard(corrected)}
        state.heard = [by_sample.get(heard.sample, heard) for heard in state.heard]
        new_wealth, highest = alarms.advance(quiet, self._shortfalls(state.heard))
        state.samples = (state.samples + new_wealth - old_wealth).clip(min=0)
        return self._ringing(
            np.maximum(highest, state.samples.max(axis=1)), alarms.SAMPLES_THRESHOLD
        )

    def hear_requests(self, requests: Requests) -> Constraint | None:
        """Without grades, only a request that got no whole answer is known to be a loss."""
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
        bill_matters = self.goal.kind == "budget" or not any(c.seconds for c in self.constraints)
        if bill_matters and state.bill.breaks(bill_limit):
            return bill_limit
        return self._ringing(highest, alarms.REQUESTS_THRESHOLD)

    def restate(self, before: Samples, after: Samples) -> bool:
        """Correct the figure of a test whose tally is gone. Returns whether it still meets the goal."""
        serving = self.serving
        gained = float((self._changes(after) - self._changes(before)).sum())
        shift = gained / max(serving.tested_on, 1)
        ends = {end: min(max(value + shift, -1), 1) for end, value in serving.accuracy_change}
        serving.accuracy_change = Range(**ends)
        if shift >= 0 or self.goal.kind != "max_drop":
            return True
        return self.goal.constraints[0].allows(serving.accuracy_change.estimate)

    def drop_floor(self) -> None:
        self.serving.floor = None
        self.serving.alarms.samples[-1] = 0
        self.serving.alarms.requests[-1] = 0

    def _changes(self, samples: Samples) -> Floats:
        """The controller's change in accuracy on each sample; 0 where its models did not all run."""
        replay = self._replay(samples)
        baseline = replay.rows.outcomes.correct[:, self.policy.actions.index(self.goal.baseline)]
        change = replay.results(self.policy.branches).correct - baseline
        return np.where(samples.cover(self.policy.reachable) & ~samples.void, change, 0)

    def _bill_limit(self) -> Constraint:
        if self.goal.kind == "budget":
            return self.goal.constraints[0]
        return Constraint(figure="bill_share", against=self.goal.baseline, limit=_DEARER)

    def _replay(self, samples: Samples) -> Replay:
        habit = Habit.of(self.goal, self.scope)
        return Replay(samples, self.policy.actions, habit, self.policy.signals)

    def _shadowed(self, samples: Samples) -> Bools:
        """The samples that ran the controller's models while callers got something else."""
        return ~samples.watched & ~samples.void & samples.cover(self.policy.reachable)

    def _as_heard(self, samples: Samples) -> list[Heard]:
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
        """(constraints, conversations), and 0 for a bill or a latency, which all requests are asked about."""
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
        """The first constraint that has rung, so that a promise comes before the floor."""
        ringing = np.flatnonzero(highest >= threshold)
        return self.constraints[ringing[0]] if len(ringing) else None


def breach(broken: Constraint) -> str:
    """A broken constraint, in words. A segment's level is a caller's word, so it is left out."""
    if broken.seconds:
        return f"under {100 * broken.limit:g}% of requests answered within {broken.seconds:g} s"
    loss = f"a loss of over {100 * abs(broken.limit):g} points"
    if broken.segment:
        return f"{loss} on a level of {broken.segment.column}"
    return loss
