"""What the evidence says beyond pass or fail: ranges, and the rows that would tell.

These only describe. No certificate rests on them.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from regime.arrays import Floats
from regime.certification import betting
from regime.certification.certifier import Evidence
from regime.certification.constraints import TIE, lower_limit
from regime.runtime.certificate import Certificate, Check, GradedBy, Range, Status, worst
from regime.runtime.figures import Against
from regime.runtime.goal import Constraint, Figure, Goal
from regime.runtime.pairwise import BetterAndWorse

_LEAST_GROWTH = 1.25  # nothing short of a quarter more rows would be a different table

_Comparison = tuple[Figure, str]  # a figure, and the action that it is measured against


class Findings(NamedTuple):
    certificate: Certificate  # of this one policy, tested alone
    against: Against
    gains: dict[str, Range]  # over each action


def findings(evidence: Evidence, goal: Goal, baseline: str, delta: float) -> Findings:
    """Test one policy against a goal, and measure it against the baseline and every other action."""
    actions = evidence.outcomes.actions
    gains: list[_Comparison] = [("gain", action) for action in actions]
    overall = _ranges(evidence, [*_compared(baseline), *gains], delta, goal)
    beyond_the_average = _constraint_ranges(evidence, goal.beyond_the_average, delta)
    checks = []
    for constraint, status in zip(goal.constraints, _statuses(evidence, goal, delta), strict=True):
        ends = beyond_the_average.get(constraint) or overall[constraint.figure, constraint.against]
        checks.append(Check(**dict(constraint), status=status, found=ends))

    graded_by, grader = _graders(evidence, goal)
    certificate = Certificate(
        status=worst(check.status for check in checks),
        delta=delta,
        checks=tuple(checks),
        rows=len(evidence.outcomes),
        caps=dict(evidence.worst.caps),
        over_cap=_over_cap(evidence),
        largest_group=evidence.worst.largest_group,
        graded_against=evidence.outcomes.conditions.against,
        better_offsets=evidence.outcomes.conditions.better_offsets,
        graded_by=graded_by,
        grader=grader,
        better_and_worse=_better_and_worse(evidence),
    )
    gain_by_action = {action: overall["gain", action] for action in actions}
    return Findings(certificate, _against(baseline, overall), gain_by_action)


def against(evidence: Evidence, baseline: str, delta: float, goal: Goal | None = None) -> Against:
    """Return the ranges of accuracy and bill against the baseline. They agree with the `goal`'s test."""
    return _against(baseline, _ranges(evidence, _compared(baseline), delta, goal))


def gain(evidence: Evidence, over: str, delta: float) -> Range:
    """Return the range of the loss that is saved, against always taking the action `over`."""
    return _ranges(evidence, [("gain", over)], delta)["gain", over]


def rows_needed(evidence: Evidence, goal: Goal, delta: float, rows: float) -> int | None:
    """Estimate the size of a table that would pass the goal, or None if that is out of sight.

    `rows` is the size of the table that gave this much evidence.
    """
    growth = _LEAST_GROWTH
    for slack in evidence.slack(goal):
        times = betting.times_needed(slack, delta)
        if times is None:
            return None
        growth = max(growth, times)
    return betting.roughly(rows * growth)


def rows_for(slack: Floats, delta: float, rows: int) -> int | None:
    """Estimate the size of a table that would pass one constraint, however large that is.

    `slack` is how far inside the limit each group was, in a table of `rows`. Returns None if the
    constraint seems to be broken.
    """
    times = betting.times_needed(slack, delta, in_sight=np.inf)
    if times is None:
        return None
    return betting.roughly(rows * max(times, _LEAST_GROWTH))


def _ranges(
    evidence: Evidence, wanted: Iterable[_Comparison], delta: float, goal: Goal | None = None
) -> dict[_Comparison, Range]:
    """Return the range over all rows of each comparison, and of the goal's. A share of a free bill has none."""
    floors: dict[_Comparison, float] = {}
    for constraint in goal.constraints if goal else ():
        if not (constraint.segment or constraint.seconds):
            floors[constraint.figure, constraint.against] = lower_limit(constraint)

    outcomes = evidence.outcomes
    free = {outcomes.actions[index] for index in np.flatnonzero(~outcomes.cost.any(axis=0))}
    comparisons = [
        (figure, action)
        for figure, action in dict.fromkeys([*wanted, *floors])
        if not (figure == "bill_share" and action in free)
    ]
    draws = [evidence.draws(figure, action) for figure, action in comparisons]
    limits = [floors.get(comparison) for comparison in comparisons]
    ranges = betting.ranges(draws, limits, delta)
    # The draws of a bill are negated, so that higher is better.
    return {
        (figure, action): _negated(ends) if figure == "bill_share" else ends
        for (figure, action), ends in zip(comparisons, ranges, strict=True)
    }


def _constraint_ranges(
    evidence: Evidence, constraints: Sequence[Constraint], delta: float
) -> dict[Constraint, Range]:
    """Return the range of each constraint's figure, which agrees with that constraint's test."""
    if not constraints:
        return {}
    draws = [evidence.of_constraint(constraint) for constraint in constraints]
    limits = [lower_limit(constraint) for constraint in constraints]
    return dict(zip(constraints, betting.ranges(draws, limits, delta), strict=True))


def _graders(evidence: Evidence, goal: Goal) -> tuple[GradedBy, str | None]:
    """Return the kind of grades that the certificate rests on, and the models that gave them.

    A judge is named only if risk counts, which it does only by weights.
    """
    conditions = evidence.outcomes.conditions
    if not (conditions.judge and goal.kind == "gain" and evidence.weights.risk):
        return conditions.graded_by or "table", conditions.grader
    models = dict.fromkeys(filter(None, (conditions.grader, conditions.judge)))
    return "grader", " and ".join(models)


def _better_and_worse(evidence: Evidence) -> BetterAndWorse | None:
    """Count the better and the worse answers, in a table that is graded against one action's.

    No row of such a table has both a gain and a loss, so a mix's draws cannot cancel.
    """
    conditions = evidence.outcomes.conditions
    if not (conditions.better_offsets and conditions.against in evidence.outcomes.actions):
        return None
    return BetterAndWorse.of(evidence.delivered(conditions.against).change)


def _compared(baseline: str) -> list[_Comparison]:
    return [("accuracy_change", baseline), ("bill_share", baseline)]


def _against(baseline: str, ranges: dict[_Comparison, Range]) -> Against:
    return Against(
        baseline=baseline,
        accuracy_change=ranges["accuracy_change", baseline],
        bill_share=ranges.get(("bill_share", baseline)),
    )


def _negated(ends: Range) -> Range:
    return Range(estimate=0.0 - ends.estimate, low=0.0 - ends.high, high=0.0 - ends.low)


def _statuses(evidence: Evidence, goal: Goal, delta: float) -> list[Status]:
    """Test each constraint. It fails if its opposite passes.

    One failure fails the goal, so the opposites share delta.
    """
    opposites = [
        evidence.of_constraint(constraint).negated().slack(2 * TIE - lower_limit(constraint))
        for constraint in goal.constraints
    ]
    passed = betting.passes(evidence.slack(goal), delta)
    refuted = betting.passes(np.array(opposites), delta / len(opposites))
    statuses: list[Status] = []
    for holds, fails in zip(passed, refuted, strict=True):
        if holds:
            statuses.append("holds")
        else:
            statuses.append("fails" if fails else "unknown")
    return statuses


def _over_cap(evidence: Evidence) -> int:
    """Count the rows on which a source that the policy may call cost more than its cap."""
    outcomes = evidence.outcomes
    reachable = evidence.policy.reachable
    caps = [
        evidence.worst.caps[source] if source in reachable else np.inf
        for source in outcomes.sources
    ]
    return int((outcomes.source_cost > caps).any(axis=1).sum())
