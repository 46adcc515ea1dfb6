"""Chooses the candidate that people's labels will test, and makes its mixes with the baseline.

A mix that gives the candidate a share of the requests loses that share of what the candidate loses.
So any bound on the candidate's loss certifies some mix. Everything here is a guess from the
learning rows: a bad one costs money, never validity.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from regime.arrays import Bools, Floats
from regime.certification.results import Results, Rows
from regime.runtime.goal import Constraint, Goal
from regime.runtime.policy import Guard, Lottery, Policy, Stage
from regime.runtime.stored import Stored
from regime.selection.candidates import LearningRows, Pick, Plan
from regime.selection.choice import SplitTable

PERCENTS = np.arange(1, 101)  # of the requests, that a mix may give to the candidate
_PAIRS = 200  # that people are expected to label
_ERRORS = 2  # standard errors, by which a test's bound lies beyond its estimate
_RARE_LOSSES = 2  # that a test must allow for, though it has met none
# A grader that errs shrinks losses and invents wins. So each row on which it tells two answers apart
# is expected to lose this much more than it says.
_DISTRUST = 0.5
_WORTH_NEW_LABELS = 1.25  # times the saving of a candidate that has labels already


class Candidate(Stored):
    """A policy with no random draw, frozen with its fitted predictors."""

    pick: Pick
    actions: tuple[str, ...]
    stages: tuple[Stage, ...]

    @classmethod
    def of(cls, pick: Pick, policy: Policy) -> "Candidate":
        return cls(pick=pick, actions=policy.actions, stages=policy.stages)

    @property
    def policy(self) -> Policy:
        return Policy(self.stages, self.actions, self.pick.weights)

    def can_decide(self, rows: Rows) -> bool:
        """Whether these rows have its actions, and every signal that it reads."""
        has_signals = self.policy.signals.keys() <= rows.batch.columns.keys()
        return has_signals and self.actions == rows.outcomes.actions

    def mixed(self, percent: int, baseline: str, draw_key: str | None) -> tuple[Pick, Policy]:
        """Return the mix that gives it this percent of the requests, and the baseline the rest."""
        if percent == 100:
            return self.pick, self.policy
        draw = Lottery(share=(100 - percent) / 100, key=draw_key)
        guard = self.policy.guard
        plan = _core(self.pick.plan).mixed(baseline, draw)
        stages = [Stage(stop_if=draw, answer=baseline), *self.policy.unguarded.stages]
        if guard:
            plan = plan.guarded(baseline, guard)
            stages.insert(0, self.stages[0])
        weights = self.pick.weights
        return Pick(plan, weights), Policy(stages, self.actions, weights)


@dataclass(frozen=True)
class Rehearsal:
    """What a candidate did on the learning rows, by the grader."""

    policy: Policy
    rows: Rows
    results: Results
    departs: float  # the share of rows on which it does not take the baseline

    @classmethod
    def of(cls, policy: Policy, rows: Rows, baseline: str) -> "Rehearsal":
        return cls._measured(policy, rows, Results.of(policy, rows), baseline)

    @classmethod
    def out_of_fold(
        cls, pick: Pick, table: SplitTable, learned: LearningRows, baseline: str
    ) -> "Rehearsal":
        """Rehearse a pick, with each row decided by a fit that did not see it."""
        results, rows = table.results_of(learned.out_of_fold(pick))
        return cls._measured(learned.policy(pick), rows, results, baseline)

    @classmethod
    def _measured(cls, policy: Policy, rows: Rows, results: Results, baseline: str) -> "Rehearsal":
        on_baseline = results.point(policy.weights, policy.actions).shares[baseline]
        return cls(policy, rows, results, departs=1 - on_baseline)

    def saving(self, goal: Goal) -> float:
        """Estimate the share of the bill saved by the boldest mix that labels should certify.

        It is −∞ if they will certify none, or if the candidate always takes the baseline.
        """
        likely = self._timely(goal)
        for floor in floors_to_test(goal, self.policy):
            likely &= PERCENTS / 100 * self._likely_bound(floor) <= -floor.limit
        if not (likely.any() and self.departs):
            return -math.inf
        full_bill = Results.always(goal.baseline, self.rows.outcomes).cost.mean()
        saving_in_full = 1 - self.results.cost.mean() / full_bill
        return float(PERCENTS[likely].max() / 100 * saving_in_full)

    def least_percent(self, goal: Goal) -> int:
        """Return the candidate's least percent at which a mix will probably meet the deadlines.

        That is 1, unless the baseline is too slow. It is also 1 if no mix will meet them.
        """
        return int(PERCENTS[self._timely(goal).argmax()])

    def _timely(self, goal: Goal) -> Bools:
        """For each of the PERCENTS, whether that mix will probably pass the limits on latency."""
        timely = np.ones(len(PERCENTS), bool)
        baseline = Results.always(goal.baseline, self.rows.outcomes)
        for limit in goal.constraints:
            if not limit.seconds:
                continue
            assert self.results.seconds is not None and baseline.seconds is not None
            candidate_on_time = np.mean(self.results.seconds <= limit.seconds)
            baseline_on_time = np.mean(baseline.seconds <= limit.seconds)
            on_time = baseline_on_time + PERCENTS / 100 * (candidate_on_time - baseline_on_time)
            error = np.sqrt(on_time * (1 - on_time) / len(baseline.cost))
            timely &= on_time - _ERRORS * error >= limit.limit
        return timely

    def _likely_bound(self, floor: Constraint) -> float:
        """Estimate the bound that labels will put on the accuracy that it loses under this floor."""
        outcomes = self.rows.outcomes
        change: Floats = self.results.correct - Results.always(floor.against, outcomes).correct
        if floor.segment:
            change = change[outcomes.inside(floor.segment)]
        if not (len(change) and self.departs):
            return 1.0
        # Rows on which the candidate takes the baseline need no label.
        tested = _PAIRS / self.departs * len(change) / len(outcomes)
        loss = max(_DISTRUST * np.abs(change).mean() - change.mean(), 0)
        noise = _ERRORS * change.std() / math.sqrt(tested) + _RARE_LOSSES / tested
        return min(float(loss + noise), 1.0)


def floors_to_test(goal: Goal, policy: Policy) -> list[Constraint]:
    """Return the goal's limits on accuracy, but for the segments that the policy keeps on the baseline."""
    guard = policy.guard
    return [
        limit
        for limit in goal.constraints
        if limit.figure == "accuracy_change"
        and not (guard and limit.segment and guard.keeps(limit.segment))
    ]


def best_candidate(
    table: SplitTable,
    learned: LearningRows,
    ladder: Sequence[Pick],
    goal: Goal,
    readable: Collection[str],
    incumbent: Candidate | None = None,
) -> Candidate:
    """Choose what should save most, of the fixed actions and the ladder's rungs without their draws.

    It may answer only with the `readable` actions, whose answers people can label. An `incumbent`
    has labels already, and stays unless another is clearly better.
    """
    baseline = goal.baseline
    fixed = [Pick.always(action) for action in table.outcomes.actions]
    undrawn = (Pick(_without_draw(rung.plan, baseline), rung.weights) for rung in ladder)
    # A forecast holds an array, so a pick cannot be hashed.
    distinct = {repr(pick): pick for pick in (*fixed, *undrawn)}

    best = Pick.always(baseline)
    best_saving = -math.inf
    for pick in distinct.values():
        rehearsal = Rehearsal.out_of_fold(pick, table, learned, baseline)
        answering = {action for _, action in rehearsal.results.paths}
        if not answering <= {*readable, baseline}:
            continue
        saving = rehearsal.saving(goal)
        if saving > best_saving:
            best = pick
            best_saving = saving
    if incumbent:
        saving = Rehearsal.of(incumbent.policy, table.subset(learned.at), baseline).saving(goal)
        if saving * _WORTH_NEW_LABELS >= best_saving:
            return incumbent
    return Candidate.of(best, learned.policy(best))


def _without_draw(plan: Plan, baseline: str) -> Plan:
    """Return the plan without its random draw, but with its guard if it has one."""
    guard = plan.moves[0].stop_if
    if isinstance(guard, Guard):
        return _core(plan).guarded(baseline, guard)
    return _core(plan)


def _core(plan: Plan) -> Plan:
    """Return the plan without its guard and its random draw."""
    moves = tuple(move for move in plan.moves if not move.is_draw_or_guard)
    if len(moves) == 1 and isinstance(moves[0].answer, str):
        return Plan.always(moves[0].answer)
    return Plan(plan.family, plan.level, moves)
