"""What the evidence says beyond pass or fail: ranges, and the rows that would tell.

These only describe. No certificate rests on them.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from regime.arrays import Floats
from regime.certification import betting
from regime.certification.certifier import Evidence
from regime.certification.constraints import TIE, floor
from regime.runtime.certificate import Certificate, Check, GradedBy, Range, Status, worst
from regime.runtime.figures import Against
from regime.runtime.goal import Figure, Goal
from regime.runtime.pairwise import BetterAndWorse

_LEAST_GROWTH = 1.25  # nothing short of a quarter more rows would be a different table


class Findings(NamedTuple):
    certificate: Certificate  # of this one policy, tested alone
    against: Against
    gains: dict[str, Range]  # over each action


def findings(evidence: Evidence, goal: Goal, baseline: str, delta: float) -> Findings:
    gains: list[tuple[Figure, str]] = [("gain", action) for action in evidence.outcomes.actions]
    found = ranges(evidence, [*_compared(baseline), *gains], delta, goal)
    more = goal.beyond_the_average
    draws = list(map(evidence.of_constraint, more))
    own = dict(
        zip(more, betting.ranges(draws, list(map(floor, more)), delta) if more else (), strict=True)
    )
    checks = tuple(
        Check(
            **dict(wanted),
            status=status,
            found=own.get(wanted) or found[wanted.figure, wanted.against],
        )
        for wanted, status in zip(goal.constraints, _statuses(evidence, goal, delta), strict=True)
    )
    graded_by, grader = _graders(evidence, goal)
    certificate = Certificate(
        status=worst(check.status for check in checks),
        delta=delta,
        checks=checks,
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
    return Findings(certificate, _against(baseline, found), {a: found[f, a] for f, a in gains})


def against(evidence: Evidence, baseline: str, delta: float, goal: Goal | None = None) -> Against:
    return _against(baseline, ranges(evidence, _compared(baseline), delta, goal))


def gain(evidence: Evidence, over: str, delta: float) -> Range:
    return ranges(evidence, [("gain", over)], delta)["gain", over]


def rows_needed(evidence: Evidence, goal: Goal, delta: float, rows: float) -> int | None:
    """`rows` is the size of the table that gave this much evidence."""
    times = [betting.times_needed(slack, delta) for slack in evidence.slack(goal)]
    if None in times:
        return None
    return betting.roughly(rows * max(filter(None, (_LEAST_GROWTH, *times))))


def rows_for(slack: Floats, delta: float, rows: int) -> int | None:
    """The same for one constraint, however far off that is. None if it seems to be broken."""
    times = betting.times_needed(slack, delta, in_sight=np.inf)
    return None if times is None else betting.roughly(rows * max(times, _LEAST_GROWTH))


def ranges(
    evidence: Evidence, wanted: Iterable[tuple[Figure, str]], delta: float, goal: Goal | None = None
) -> dict[tuple[Figure, str], Range]:
    """For each figure and the action that it is against. A share of a free bill has none."""
    outcomes = evidence.outcomes
    overall = [c for c in goal.constraints if not (c.segment or c.seconds)] if goal else ()
    floors = {(c.figure, c.against): floor(c) for c in overall}
    free = {outcomes.actions[at] for at in np.flatnonzero(~outcomes.cost.any(axis=0))}
    pairs = [
        (f, a) for f, a in dict.fromkeys([*wanted, *floors]) if f != "bill_share" or a not in free
    ]
    draws = [evidence.draws(*pair) for pair in pairs]
    found = dict(
        zip(pairs, betting.ranges(draws, list(map(floors.get, pairs)), delta), strict=True)
    )
    return {
        pair: _negated(ends) if pair[0] == "bill_share" else ends for pair, ends in found.items()
    }


def _graders(evidence: Evidence, goal: Goal) -> tuple[GradedBy, str | None]:
    """Whose judgements the goal rests on. A judge's risks count only by weights."""
    conditions = evidence.outcomes.conditions
    if not (conditions.judge and goal.kind == "gain" and evidence.weights.risk):
        return conditions.graded_by or "table", conditions.grader
    models = dict.fromkeys(filter(None, (conditions.grader, conditions.judge)))
    return "grader", " and ".join(models)


def _better_and_worse(evidence: Evidence) -> BetterAndWorse | None:
    """No row of such a table has both a gain and a loss, so a mix's draws cannot cancel."""
    conditions = evidence.outcomes.conditions
    if not (conditions.better_offsets and conditions.against in evidence.outcomes.actions):
        return None
    return BetterAndWorse.of(evidence.delivered(conditions.against).change)


def _compared(baseline: str) -> list[tuple[Figure, str]]:
    return [("accuracy_change", baseline), ("bill_share", baseline)]


def _against(baseline: str, found: dict[tuple[Figure, str], Range]) -> Against:
    change, bill = found["accuracy_change", baseline], found.get(("bill_share", baseline))
    return Against(baseline=baseline, accuracy_change=change, bill_share=bill)


def _negated(ends: Range) -> Range:
    return Range(estimate=0.0 - ends.estimate, low=0.0 - ends.high, high=0.0 - ends.low)


def _statuses(evidence: Evidence, goal: Goal, delta: float) -> list[Status]:
    """A constraint fails if its opposite passes. One failure fails the goal, so those share delta."""
    opposite = [
        evidence.of_constraint(c).negated().slack(2 * TIE - floor(c)) for c in goal.constraints
    ]
    holds = betting.passes(evidence.slack(goal), delta)
    fails = betting.passes(np.array(opposite), delta / len(opposite))
    return [
        "holds" if y else "fails" if n else "unknown" for y, n in zip(holds, fails, strict=True)
    ]


def _over_cap(evidence: Evidence) -> int:
    outcomes, reachable = evidence.outcomes, evidence.policy.reachable
    caps = [evidence.worst.caps[s] if s in reachable else np.inf for s in outcomes.sources]
    return int((outcomes.source_cost > caps).any(axis=1).sum())
