"""How far along a frozen ladder of policies one may go, by rows that the ladder never saw."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

import numpy as np
import pandas as pd

from regime.arrays import Floats, Ints
from regime.certification import betting
from regime.certification.betting import Draws
from regime.certification.results import Results, Rows
from regime.runtime.goal import Constraint, Figure, Goal, Segment
from regime.runtime.policy import Policy
from regime.runtime.pricing import Weights
from regime.table.outcomes import Outcomes

TIE = 1e-12  # a gain must be more than rounding


@dataclass(frozen=True)
class WorstCase:
    """What no row goes beyond. Accuracy needs no such bound, as it lies between 0 and 1."""

    caps: Mapping[str, float]  # the most that one call to each source costs
    largest_group: int
    risk: float  # 1; or 0 if the table has no risks

    @classmethod
    def of(cls, table: Outcomes, priced: Outcomes) -> "WorstCase":
        """The caps are the dearest calls among the rows of `priced`."""
        caps = dict(zip(priced.sources, priced.source_cost.max(axis=0).tolist(), strict=True))
        return cls(caps, int(np.bincount(table.groups).max()), float(table.risk.any()))


def rungs_passed(
    ladder: Iterable[Policy], goal: Goal, rows: Rows, worst: WorstCase, delta: float
) -> int:
    """The first failure ends the test, so every rung may spend the whole of delta.

    To pass any policy that breaks the goal, the test must pass the first such on the ladder.
    """
    tests = (Evidence.of(policy, rows, worst) for policy in ladder)
    return sum(1 for _ in takewhile(lambda evidence: evidence.passes(goal, delta), tests))


def floor(constraint: Constraint) -> float:
    """The least that the mean of its draws may be."""
    limit = constraint.limit
    return {"bill_share": -limit, "gain": limit + TIE}.get(constraint.figure, limit)


@dataclass(frozen=True)
class Evidence:
    """What a policy did on rows that it never saw."""

    policy: Policy
    results: Results
    outcomes: Outcomes
    worst: WorstCase
    weights: Weights  # of the loss in which a gain is measured

    @classmethod
    def of(
        cls, policy: Policy, rows: Rows, worst: WorstCase, weights: Weights | None = None
    ) -> "Evidence":
        results = Results.of(policy, rows)
        return cls(policy, results, rows.outcomes, worst, weights or policy.weights)

    def passes(self, goal: Goal, delta: float) -> bool:
        """Every constraint must pass, a false one among them, so they need not share delta."""
        return bool(betting.passes(self.slack(goal), delta).all())

    def slack(self, goal: Goal) -> Floats:
        """(constraints, groups)"""
        return np.array([self.of_constraint(c).slack(floor(c)) for c in goal.constraints])

    def of_constraint(self, wanted: Constraint) -> Draws:
        return self._by_group(self.by_row(wanted))

    def draws(self, figure: Figure, against: str, segment: Segment | None = None) -> Draws:
        return self.of_constraint(
            Constraint(figure=figure, against=against, limit=0, segment=segment)
        )

    def by_row(self, wanted: Constraint) -> Draws:
        if wanted.seconds:
            assert self.results.seconds is not None
            on_time = self.results.shares @ (self.results.seconds <= wanted.seconds)
            return Draws(on_time, np.ones(len(on_time)), [(0, 1), (1, 1)], (0, 1))
        if (key := (wanted.figure, wanted.against)) not in self._rows:
            self._rows[key] = self._overall(*key)
        rows, segment, guard = self._rows[key], wanted.segment, self.policy.guard
        if segment is None:
            return rows
        if guard and guard.keeps(segment) and self.policy.stages[0].answer == wanted.against:
            rows = rows._replace(corners=[(0, 1)], span=(0, 0))  # it cannot lose anything
        inside = 1.0 * self.outcomes.inside(segment)
        return Draws(rows.value * inside, inside, [*rows.corners, (0, 0)], rows.span)

    def _by_group(self, rows: Draws) -> Draws:
        """Rows of one group may depend on each other, so a draw is a whole group's sum."""
        value, weight, corners, span = rows
        size, group = self.worst.largest_group, self._order
        return Draws(
            np.bincount(group, value).astype(float),
            np.bincount(group, weight).astype(float),
            [(size * value, size * weight) for value, weight in corners],
            span,
        )

    def _overall(self, figure: Figure, against: str) -> Draws:
        """A figure against always taking one action. A bill is negated, so that higher is better."""
        ours, theirs = self.results, Results.always(against, self.outcomes)
        caps, cap = self.worst.caps, self.worst.caps[against]
        # A random mix can lose only on the share of requests that it does not give to that action.
        differs = sum(share for share, way in self.policy.branches if way.reachable != {against})
        besides = self.policy.dearest({**caps, against: 0})  # the most that it pays to others

        if figure == "bill_share":
            dearest = self.policy.dearest(caps)
            corners = [(-dearest, cap), (-besides, 0), ((differs - 1) * cap, cap), (0, 0)]
            most = max(dearest, ours.cost.mean()) / theirs.cost.mean() if differs else 1
            return Draws(-ours.cost, theirs.cost, corners, (-most, differs - 1))
        if figure == "accuracy_change":
            beatable = (
                self.outcomes.conditions.against != against or not (theirs.correct == 1).all()
            )
            value, least, most = ours.correct - theirs.correct, -differs, differs * beatable
        else:
            weights = self.weights
            stake = differs * (weights.correct + weights.risk * self.worst.risk)
            value = theirs.loss(weights) - ours.loss(weights)
            least, most = -stake - weights.cost * besides, stake + weights.cost * differs * cap
        span = min(least, value.mean()), max(most, value.mean())  # a cost may pass its cap
        return Draws(value, np.ones(len(value)), [(least, 1), (most, 1)], span)

    @cached_property
    def _rows(self) -> dict[tuple[Figure, str], Draws]:
        return {}

    @cached_property
    def _order(self) -> Ints:
        """Each row's group, numbered in the shuffled order in which they are bet on."""
        group = pd.factorize(self.outcomes.groups)[0]
        return np.random.default_rng(0).permutation(group.max() + 1)[group]
