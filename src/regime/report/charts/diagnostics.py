"""The paper's charts of one verdict: families, viability, frontier, coverage and learning."""

from dataclasses import dataclass
from itertools import groupby

from regime.report.alternatives import cost_and_loss, frontier_points, lower_hull
from regime.report.charts.colours import ACCENT, AMBER, GREY, INK
from regime.report.charts.plot import (
    Axis,
    ChartSeries,
    Plot,
    Point,
    extent,
    of_class,
    rectangle,
    share_tick,
)
from regime.report.documents.curves import CoverageCurve, VerdictCurves
from regime.report.documents.theory import FamilyLoss, TheoryVerdict
from regime.report.documents.verdict import ReportedVerdict
from regime.report.tables import Table
from regime.report.units import exact, number
from regime.theory.bounds import viability_threshold

_FAMILIES_A_CLASS = 4  # in the ranking; the page lists the others
_FEWEST_ROWS = 5  # the viability map covers at least these rows, so that its regions show
_MOST_ROWS = 30_000
_LEAST_MARGIN = 0.001  # the threshold is endless at 0
_LEAST_ALPHA = 0.001  # at α = 0 or 1 the threshold is 0, which a logarithmic axis cannot show
_MOST_ALPHA = 0.999
_CURVE_STEPS = 120  # enough to look smooth in print


@dataclass(frozen=True)
class Ranking:
    """Families down the side, each with its loss and error."""

    axis: Axis
    rows: list[tuple[str, FamilyLoss]]
    reference: float  # the best fixed action's loss


def families(verdict: TheoryVerdict) -> Ranking:
    """Rank the best few families of each class, and the chosen one wherever it comes."""
    ranked = sorted(verdict.families.items(), key=lambda entry: (entry[1].level, entry[1].loss))
    shown = []
    for _, of_one_class in groupby(ranked, key=lambda entry: entry[1].level):
        for place, (name, score) in enumerate(of_one_class):
            if place < _FAMILIES_A_CLASS or name == verdict.chosen.family:
                shown.append((name, score))
    ends = [score.loss + side * score.sd for _, score in shown for side in (-1, 1)]
    best_fixed = next(score for name, score in shown if not name.startswith("mix@"))
    return Ranking(
        Axis.around("loss on held-out rows (lower is better)", ends), shown, best_fixed.loss
    )


def viability(verdict: TheoryVerdict) -> Plot:
    """Draw the paper's Figure 2 at this table's own α, which must be defined."""
    diagnostics = verdict.diagnostics
    beta = diagnostics.beta
    assert diagnostics.alpha is not None and beta is not None
    alpha = min(max(diagnostics.alpha, _LEAST_ALPHA), _MOST_ALPHA)
    # Both axes leave room around the table's star.
    margins = (min(beta, 0) - 0.06, max(beta + 0.1, 0.5))
    rows = (min(verdict.n, _FEWEST_ROWS), max(_MOST_ROWS, 5 * verdict.n))
    x = Axis.around("margin β", margins, margin=0)
    y = Axis.around("rows", rows, log=True, margin=0)
    regions = viability_regions(x, y, alpha, diagnostics.q, diagnostics.delta, "n_min")
    return Plot(x, y, [*regions, ChartSeries("this table", [(beta, verdict.n)], marker="star")])


def viability_regions(
    x: Axis, y: Axis, alpha: float, q: float, delta: float, name: str
) -> list[ChartSeries]:
    """Draw the threshold's curve, called `name`, and the two regions in which Π2 is not viable."""
    growth = x.high / _LEAST_MARGIN
    margins = [_LEAST_MARGIN * growth ** (step / _CURVE_STEPS) for step in range(_CURVE_STEPS + 1)]
    curve = [(beta, viability_threshold(alpha, beta, q, delta)) for beta in margins]
    too_few = [(0, y.low), (0, y.high), *curve, (x.high, y.low)]
    return [
        ChartSeries("no margin", rectangle(x.low, 0, y.low, y.high), INK, line="area"),
        # Printed in grey, amber is lighter than the region beside it.
        ChartSeries("too few rows for Π2", too_few, AMBER, line="area"),
        ChartSeries(name, [(beta, rows) for beta, rows in curve if y.covers(rows)], line="solid"),
    ]


def frontier(verdict: ReportedVerdict, curves: VerdictCurves) -> Plot:
    """Draw loss against cost as the cost weight varies. It needs a verdict without a goal."""
    money = verdict.money

    def priced(cost: float, loss: float) -> Point:
        return money.amount(cost), loss

    points = frontier_points(verdict, curves)
    fixed = [priced(*cost_and_loss(figures, verdict.weights)) for figures in verdict.fixed.values()]
    oracles = [priced(*point.oracle) for point in points if point.oracle]
    controllers = [priced(point.cost, point.quality_loss) for point in points]
    series = [
        ChartSeries("random mix", lower_hull(fixed), GREY, line="dashed"),
        of_class(0, "fixed actions", fixed),
        ChartSeries("oracle", oracles, INK, "cross", "dotted"),
        ChartSeries("the controllers", controllers, ACCENT, "dot", "solid"),
    ]
    costs, losses = extent(series)
    x = Axis.around(money.heading, [0, *costs], money.tick)
    y = Axis.around("loss before cost (lower is better)", losses)
    return Plot(x, y, series, height=280)


def frontier_table(verdict: ReportedVerdict, curves: VerdictCurves) -> Table:
    """Tabulate the points of `frontier`."""
    money = verdict.money
    header = ["cost weight", money.heading, "loss before cost", "random mix's at that cost"]
    rows = [[*header, "oracle's cost", "oracle's loss before cost"]]
    for point in frontier_points(verdict, curves):
        assert point.cost_weight is not None and point.oracle
        oracle_cost, oracle_loss = point.oracle
        rows.append(
            [
                exact(point.cost_weight),
                money(point.cost),
                number(point.quality_loss),
                number(point.static_mix),
                money(oracle_cost),
                number(oracle_loss),
            ]
        )
    return rows


def risk_coverage(verdict: ReportedVerdict, curves: VerdictCurves) -> list[Plot]:
    """Draw the errors, and any risk, among the answers that are left as ever more are withheld."""
    measured = curves.risk_coverage
    direct = verdict.direct_name
    x = Axis.around("coverage: share of requests answered", (0, 1), share_tick, margin=0.03)

    def errors(curve: CoverageCurve | None) -> list[Point]:
        return list(zip(measured.coverage, curve.error, strict=True)) if curve else []

    def risks(curve: CoverageCurve | None) -> list[Point]:
        return list(zip(measured.coverage, curve.risk, strict=True)) if curve else []

    def plot(
        title: str, of_controller: list[Point], of_direct: list[Point], *more: ChartSeries
    ) -> Plot:
        series = [
            ChartSeries("the controller", of_controller, ACCENT, line="solid"),
            ChartSeries(f"{direct} alone", of_direct, line="dashed"),
            *more,
        ]
        _, heights = extent(series)
        return Plot(x, Axis.around(title, [0, *heights]), series)

    operating = measured.operating
    deployed = [] if operating.error is None else [(operating.coverage, operating.error)]
    plots = [
        plot(
            "share wrong, of those answered",
            errors(measured.controller),
            errors(measured.direct),
            ChartSeries(f"{direct}, in the ideal order", errors(measured.oracle), line="dotted"),
            ChartSeries("as deployed", deployed, ACCENT, "star"),
        )
    ]
    if any(measured.oracle.risk) and (measured.controller or measured.direct):
        title = "mean risk, of those answered"
        plots.append(plot(title, risks(measured.controller), risks(measured.direct)))
    return plots


def learning(verdict: ReportedVerdict, curves: VerdictCurves) -> Plot:
    """Draw the gain on held-out rows against the number of rows learned from."""
    gains = [(point.rows, point.estimate) for point in curves.learning]
    lows = [(point.rows, point.low) for point in curves.learning]
    highs = [(point.rows, point.high) for point in curves.learning]
    x = Axis.around("rows learned from", (0, curves.learning[-1].rows))
    series = [
        ChartSeries(None, [*lows, *reversed(highs)], ACCENT, line="area"),
        ChartSeries(None, x.across(0), line="dotted"),
        ChartSeries(None, gains, ACCENT, "dot", "solid"),
    ]
    _, heights = extent(series)
    return Plot(x, Axis.around(f"gain over always {verdict.best_fixed}", heights), series)
