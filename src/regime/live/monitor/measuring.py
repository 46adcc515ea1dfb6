"""Measures one controller's figures on its sample, and chooses the costs that each figure uses.

A call costs what the log says in dollars. Where the log has no prices, it costs its action's mean
in the training table.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from regime.live.grades import SampleGrades
from regime.live.monitor import measures
from regime.live.monitor.measures import MeasuredFigure, RequestCosts, SampledRows
from regime.live.monitor.promise import Promise
from regime.runtime.goal import Constraint, Figure


@dataclass
class Approximations:
    """Where the figures use something other than what the log says of each request."""

    scaled_requests: int = 0  # so dear that each counts as the next dearest does
    table_costs_in_bill: bool = False  # the log has no prices
    table_costs_in_gain: bool = False  # the table's costs were not dollars
    gain_from_risk: float = 0.0  # taken from the table, since the log has no labels of risk


class SampleFigures:
    """The change in accuracy, the share of the bill and the gain, as far as the sample shows them."""

    def __init__(
        self,
        rows: SampledRows,
        grades: Sequence[SampleGrades | None],
        promise: Promise,
        constraint: Constraint,
    ) -> None:
        self._rows = rows
        self._promise = promise
        self._constraint = constraint
        self.approximations = Approximations()
        self.dollars = RequestCosts.in_dollars(rows.samples, rows.baseline)
        self._has_prices = bool(self.dollars.known.any())
        # An unanswered request is a wrong answer, and no saving.
        table_costs = RequestCosts.as_in_table(rows.samples, rows.baseline, promise.fixed("cost"))
        self._table_costs = table_costs.zeroed(rows.unanswered)
        self._tested_dollars = self._without_one_offs(self.dollars.zeroed(rows.unanswered))

        accuracy = self._accuracy_change(grades)
        figures: dict[Figure, MeasuredFigure | None] = {
            "accuracy_change": accuracy,
            "bill_share": self._bill_share(),
            "gain": self._gain(accuracy),
        }
        self.by_name = {
            name: figure for name, figure in figures.items() if figure and figure.known.any()
        }

    def _without_one_offs(self, dollars: RequestCosts) -> RequestCosts:
        """Scale down the one or two requests that cost far more than the rest, with a note."""
        scaled, one_offs = dollars.without_one_offs()
        if self._has_prices:
            self.approximations.scaled_requests = one_offs
        return scaled

    def _accuracy_change(self, grades: Sequence[SampleGrades | None]) -> MeasuredFigure:
        accuracy = measures.accuracy_change(self._rows, grades)
        if self._constraint.figure != "accuracy_change":
            return accuracy
        # Each missing grade could hide a whole loss, so a tight limit can bear fewer of them.
        half_the_allowed_loss = -self._constraint.limit / 2
        return replace(accuracy, negligible=min(accuracy.negligible, half_the_allowed_loss))

    def _bill_share(self) -> MeasuredFigure | None:
        """Measure the share of the baseline's bill. None if that bill is unknown or 0."""
        costs = self._tested_dollars if self._has_prices else self._table_costs
        if not costs.baseline[costs.known].any():
            return None
        self.approximations.table_costs_in_bill = not self._has_prices
        is_watched = self._constraint.figure == "bill_share"
        limit = self._constraint.limit if is_watched else None
        return measures.bill_share(self._rows, costs, limit)

    def _gain(self, accuracy: MeasuredFigure) -> MeasuredFigure | None:
        """Measure how much lower the weighted loss is than the baseline's.

        Returns None unless the constraint is on that gain, and there are samples and a verdict.
        """
        promise = self._promise
        is_watched = self._constraint.figure == "gain"
        if not (is_watched and self._rows.samples and promise.controller and promise.verdict):
            return None
        weights = promise.controller.weights
        costs = self._table_costs
        if self._has_prices and promise.cost_unit:
            costs = self._tested_dollars.in_units_of(promise.cost_unit)
        elif self._has_prices and weights.cost:
            self.approximations.table_costs_in_gain = True
        baseline_risk = promise.fixed("risk")[self._rows.baseline]
        from_risk = weights.risk * (baseline_risk - promise.verdict["controller"]["risk"])
        self.approximations.gain_from_risk = from_risk
        return measures.gain(accuracy, costs, weights, from_risk)
