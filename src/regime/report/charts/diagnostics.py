"""The paper's charts of one verdict: families, viability, frontier, coverage and learning."""

from dataclasses import dataclass

from regime.report.alternatives import frontier_points, lower_hull, placed
from regime.report.charts.plot import (
    ACCENT,
    CLASS_COLOURS,
    GREY,
    INK,
    Axis,
    Plot,
    Series,
    extent,
    of_class,
    share_tick,
)
from regime.report.sentences import Document
from regime.report.units import Money, exact, number
from regime.theory.bounds import viability_threshold

_EACH_CLASS = 4  # the page lists the others
_FEWEST_ROWS = 5


@dataclass(frozen=True)
class Ranking:
    """Names down the side, each with a loss and its error."""

    axis: Axis
    rows: list[tuple[str, Document]]
    reference: float


def families(verdict: Document) -> Ranking:
    ranked = sorted(
        verdict["families"].items(), key=lambda pair: (pair[1]["class"], pair[1]["loss"])
    )
    shown = [
        pair
        for level in range(4)
        for place, pair in enumerate(pair for pair in ranked if pair[1]["class"] == level)
        if place < _EACH_CLASS or pair[0] == verdict["chosen"]["family"]
    ]
    ends = [score["loss"] + side * score["sd"] for _, score in shown for side in (-1, 1)]
    fixed = next(score for name, score in shown if not name.startswith("mix@"))
    return Ranking(
        Axis.around("loss on held-out rows (lower is better)", ends), shown, fixed["loss"]
    )


def viability(verdict: Document) -> Plot:
    """The paper's Figure 2, at this table's own α."""
    found, rows = verdict["diagnostics"], verdict["n"]
    # At α = 1 the threshold is 0, which a logarithmic axis cannot show.
    alpha, beta = min(max(found["alpha"], 0.001), 0.999), found["beta"]
    x = Axis.around("margin β", (min(beta, 0) - 0.06, max(beta + 0.1, 0.5)), margin=0)
    y = Axis.around("rows", (min(rows, _FEWEST_ROWS), max(30_000, 5 * rows)), log=True, margin=0)
    margins = [0.001 * (x.high / 0.001) ** (step / 60) for step in range(61)]
    needed = [(b, viability_threshold(alpha, b, found["q"], found["delta"])) for b in margins]
    none = [(x.low, y.low), (0, y.low), (0, y.high), (x.low, y.high)]
    series = [
        Series("no margin", none, GREY, line="area"),
        Series(
            "too few rows for Π2",
            [(0, y.low), (0, y.high), *needed, (x.high, y.low)],
            ACCENT,
            line="area",
        ),
        Series(
            "enough rows", [(0, y.high), *needed, (x.high, y.high)], CLASS_COLOURS[2], line="area"
        ),
        Series("n_min", needed, line="solid"),
        Series("this table", [(beta, rows)], marker="star"),
    ]
    return Plot(x, y, series)


def frontier(verdict: Document, curves: Document) -> Plot:
    money, rows = Money(verdict["cost_unit"]), frontier_points(verdict, curves)
    fixed = [placed(verdict, point) for point in verdict["fixed"].values()]
    fixed = [(money.amount(cost), loss) for cost, loss in fixed]

    def points(prefix: str) -> list[tuple[float, float]]:
        return [(money.amount(row[f"{prefix}cost"]), row[f"{prefix}quality_loss"]) for row in rows]

    series = [
        Series("random mix", lower_hull(fixed), GREY, line="dashed"),
        of_class(0, "fixed actions", fixed),
        Series("oracle", points("oracle_"), INK, "cross", "dotted"),
        Series("the procedure", points(""), ACCENT, "dot", "solid"),
    ]
    costs, losses = extent(series)
    x = Axis.around(money.heading, [0, *costs], money.tick)
    return Plot(x, Axis.around("loss before cost (lower is better)", losses), series, height=280)


def frontier_table(verdict: Document, curves: Document) -> list[list[str]]:
    money = Money(verdict["cost_unit"])
    rows = [
        [
            exact(row["cost_weight"]),
            money(row["cost"]),
            number(row["quality_loss"]),
            number(row["static_mix"]),
            money(row["oracle_cost"]),
            number(row["oracle_quality_loss"]),
        ]
        for row in frontier_points(verdict, curves)
    ]
    header = ["cost weight", money.heading, "loss before cost", "random mix's at that cost"]
    return [[*header, "oracle's cost", "oracle's loss before cost"], *rows]


def risk_coverage(verdict: Document, curves: Document) -> list[Plot]:
    found, direct = curves["risk_coverage"], verdict["direct"]
    x = Axis.around("coverage: share of requests answered", (0, 1), share_tick, margin=0.03)

    def plot(measure: str, title: str, *more: Series) -> Plot:
        series = [
            Series("the controller", curve("controller", measure), ACCENT, line="solid"),
            Series(f"{direct} alone", curve("direct", measure), line="dashed"),
            *more,
        ]
        return Plot(x, Axis.around(title, [0, *extent(series)[1]]), series)

    def curve(key: str, measure: str) -> list[tuple[float, float]]:
        return list(zip(found["coverage"], found[key][measure], strict=True)) if found[key] else []

    coverage, error = found["operating"]["coverage"], found["operating"]["error"]
    ideal = Series(f"{direct}, in the ideal order", curve("oracle", "error"), line="dotted")
    deployed = Series("as deployed", [] if error is None else [(coverage, error)], ACCENT, "star")
    plots = [plot("error", "share wrong, of those answered", ideal, deployed)]
    if any(found["oracle"]["risk"]) and (found["controller"] or found["direct"]):
        plots.append(plot("risk", "mean risk, of those answered"))
    return plots


def learning(verdict: Document, curves: Document) -> Plot:
    gain, low, high = (
        [(point["rows"], point[key]) for point in curves["learning"]]
        for key in ("estimate", "low", "high")
    )
    x = Axis.around("rows learned from", (0, gain[-1][0]))
    series = [
        Series(None, low + high[::-1], ACCENT, line="area"),
        Series(None, [(x.low, 0), (x.high, 0)], line="dotted"),
        Series(None, gain, ACCENT, "dot", "solid"),
    ]
    return Plot(
        x, Axis.around(f"gain over always {verdict['best_fixed']}", extent(series)[1]), series
    )
