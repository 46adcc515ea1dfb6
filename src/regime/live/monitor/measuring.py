"""Measures one controller's figures on its sample, and chooses the costs that each figure uses.

A call costs what the log says in dollars. Where the log has no prices, it costs its action's mean
in the training table.
"""

from collections.abc import Sequence
from dataclasses import replace

from regime.live.grades import SampleGrades
from regime.live.monitor import measures
from regime.live.monitor.measures import MeasuredFigure, RequestCosts, SampledRows
from regime.live.monitor.promise import Promise
from regime.runtime.goal import Constraint, Figure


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
        self.notes: list[str] = []  # for the reader, on how the figures were measured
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
        if one_offs and self._has_prices:
            self.notes.append(
                f"The {one_offs} dearest of the sampled requests would drown the others, so in the "
                "intervals each counts as the next dearest does. The dollars are in full."
            )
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
        if not self._has_prices:
            self.notes.append("Without prices, each call counts as its mean cost in the table.")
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
            self.notes.append(
                "The table's costs were not dollars, so in the gain each call counts as its "
                "mean cost there."
            )
        baseline_risk = promise.fixed("risk")[self._rows.baseline]
        from_risk = weights.risk * (baseline_risk - promise.verdict["controller"]["risk"])
        if from_risk:
            self.notes.append(
                f"Risk is not graded here, so its part in the gain ({from_risk:+.3f}) is the table's."
            )
        return measures.gain(accuracy, costs, weights, from_risk)
