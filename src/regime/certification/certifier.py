"""How far along a frozen ladder of policies one may go, by rows that the ladder never saw."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from regime.arrays import Floats
from regime.certification import betting
from regime.certification.betting import Draws
from regime.certification.constraints import Delivered, lower_limit, values_and_weights
from regime.certification.results import Results, Rows
from regime.runtime.goal import Constraint, Figure, Goal, Segment
from regime.runtime.policy import Policy
from regime.runtime.pricing import Weights
from regime.table.outcomes import Outcomes

_ROWS_AT_ONCE = 4000  # a small table's rungs are bet on side by side, for speed alone


@dataclass(frozen=True)
class WorstCase:
    """What no row goes beyond. Accuracy needs no such bound, as it lies between 0 and 1."""

    caps: Mapping[str, float]  # the most that one call to each source costs
    largest_group: int
    risk: float  # 1; or 0 if the table has no risks

    @classmethod
    def of(cls, table: Outcomes, priced: Outcomes) -> "WorstCase":
        """Find the table's bounds. The caps are the dearest calls among the rows of `priced`."""
        caps = dict(zip(priced.sources, priced.source_cost.max(axis=0).tolist(), strict=True))
        return cls(caps, int(np.bincount(table.groups).max()), float(table.risk.any()))


def rungs_passed(
    ladder: Iterable[Policy], goal: Goal, rows: Rows, worst: WorstCase, delta: float
) -> int:
    """Test the rungs in order, and count those that pass before the first failure.

    Every rung may spend the whole of delta. To pass any policy that breaks the goal, the test must
    pass the first such on the ladder.
    """
    slacks = (Evidence.of(policy, rows, worst).slack(goal) for policy in ladder)
    at_once = max(1, _ROWS_AT_ONCE // len(rows.outcomes.ids))
    passed = 0
    while batch := list(islice(slacks, at_once)):
        # Every constraint must pass, a false one among them, so they need not share delta.
        holds = betting.passes(np.concatenate(batch), delta).reshape(len(batch), -1).all(axis=1)
        if not holds.all():
            return passed + int(holds.argmin())
        passed += len(batch)
    return passed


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

    def slack(self, goal: Goal) -> Floats:
        """(constraints, groups): how far inside each limit each group is."""
        return np.array(
            [self.of_constraint(wanted).slack(lower_limit(wanted)) for wanted in goal.constraints]
        )

    def of_constraint(self, wanted: Constraint) -> Draws:
        """Return the draws that test a constraint: one for each group, in the order of betting."""
        return self._by_group(self.by_row(wanted))

    def draws(self, figure: Figure, against: str, segment: Segment | None = None) -> Draws:
        """Return the draws of a figure against one action, on all rows or on a segment's."""
        return self.of_constraint(
            Constraint(figure=figure, against=against, limit=0, segment=segment)
        )

    def by_row(self, wanted: Constraint) -> Draws:
        """Return a constraint's figure as one draw a row, with the bounds that no row can exceed.

        Rows outside the constraint's segment have no weight.
        """
        if wanted.seconds:
            on_time = values_and_weights(wanted, self.delivered(wanted.against))
            return Draws(*on_time, [(0, 1), (1, 1)], (0, 1))
        key = wanted.figure, wanted.against
        if key not in self._rows:
            self._rows[key] = self._overall(wanted)
        delivered, rows = self._rows[key]
        segment = wanted.segment
        if segment is None:
            return rows
        guard = self.policy.guard
        if guard and guard.keeps(segment) and self.policy.stages[0].answer == wanted.against:
            rows = rows._replace(corners=[(0, 1)], span=(0, 0))  # it cannot lose anything
        inside = values_and_weights(wanted, delivered, self.outcomes.inside(segment))
        return Draws(*inside, [*rows.corners, (0, 0)], rows.span)

    def delivered(self, against: str) -> Delivered:
        """What the policy gave each row, beside always taking the action `against`."""
        ours = self.results
        column = self.outcomes.actions.index(against)
        change = ours.correct - self.outcomes.correct[:, column]
        baseline_cost = self.outcomes.cost[:, column]
        return Delivered(change, ours.cost, baseline_cost, ours.seconds, ours.shares)

    def _by_group(self, rows: Draws) -> Draws:
        """Sum the rows' draws by group, since the rows of one group may depend on each other."""
        size = self.worst.largest_group
        group = self.outcomes.betting_order
        return Draws(
            np.bincount(group, rows.value).astype(float),
            np.bincount(group, rows.weight).astype(float),
            [(size * value, size * weight) for value, weight in rows.corners],
            rows.span,
        )

    def _overall(self, wanted: Constraint) -> tuple[Delivered, Draws]:
        """Return what the policy delivered, and each row's draw of a bill, accuracy or gain.

        It ignores the constraint's segment. The draws carry the worst and the best that a row could
        be.
        """
        against = wanted.against
        delivered = self.delivered(against)
        caps = self.worst.caps
        cap = caps[against]
        # A random mix can lose only on the share of requests that it does not give to that action.
        differs = sum(share for share, way in self.policy.branches if way.reachable != {against})

        if wanted.figure == "bill_share":
            dearest = self.policy.dearest(caps)
            corners = [(-dearest, cap), (-self._besides(against), 0)]
            corners += [((differs - 1) * cap, cap), (0, 0)]
            most = 1.0
            if differs:
                most = max(dearest, delivered.cost.mean()) / delivered.baseline_cost.mean()
            bills = values_and_weights(wanted, delivered)
            return delivered, Draws(*bills, corners, (-most, differs - 1))
        if wanted.figure == "accuracy_change":
            theirs = self.outcomes.correct[:, self.outcomes.actions.index(against)]
            conditions = self.outcomes.conditions
            losses_alone = conditions.against == against and not conditions.better_offsets
            beatable = not (losses_alone and (theirs == 1).all())
            least = -differs
            most = differs * beatable
        else:
            weights = self.weights
            stake = differs * (weights.correct + weights.risk * self.worst.risk)
            gain = Results.always(against, self.outcomes).loss(weights) - self.results.loss(weights)
            delivered = delivered._replace(change=gain)
            least = -stake - weights.cost * self._besides(against)
            most = stake + weights.cost * differs * cap
        value, weight = values_and_weights(wanted, delivered)
        span = min(least, value.mean()), max(most, value.mean())  # a cost may pass its cap
        return delivered, Draws(value, weight, [(least, 1), (most, 1)], span)

    def _besides(self, against: str) -> float:
        """Return the most that one request can pay to sources other than `against`."""
        return self.policy.dearest({**self.worst.caps, against: 0})

    @cached_property
    def _rows(self) -> dict[tuple[Figure, str], tuple[Delivered, Draws]]:
        """The cache of `_overall`, by figure and by the action that it is measured against."""
        return {}
