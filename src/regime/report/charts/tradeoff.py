"""Accuracy against the bill: every model, the best random mix of them, and the choice."""

from collections.abc import Sequence
from dataclasses import replace

from regime.report.alternatives import height_at, lower_hull
from regime.report.charts.colours import ACCENT, GREY, INK, LIMIT, PALE_BLUE
from regime.report.charts.labels import labelled
from regime.report.charts.plot import Axis, ChartSeries, Plot, Point, extent, share_tick
from regime.report.documents.base import MeanFigures
from regime.report.documents.curves import VerdictCurves
from regime.report.documents.verdict import ReportedVerdict
from regime.report.units import CostFormat
from regime.runtime.names import ABSTAIN

_WIDE_RANGE = 15  # of costs; beyond it, a plain axis would crowd the cheap models into a corner
_PIECES = 48  # of the mix's line, which bends on a logarithmic axis
_HEIGHT = 300  # pixels


def tradeoff(verdict: ReportedVerdict, curves: VerdictCurves | None) -> Plot:
    """Draw the chart that stands beside the decision."""
    models = _models(verdict)
    choice = _place(verdict.controller, verdict.money)
    baseline = _place(verdict.fixed[verdict.baseline], verdict.money)
    marks = [
        *_whiskers(verdict, baseline, choice),
        ChartSeries("one model", list(models.values()), INK, "circle"),
        ChartSeries("best guess", _undelivered_guess(verdict, baseline), ACCENT, "ring"),
        ChartSeries("the choice", [choice], ACCENT, "star"),
    ]

    floor, budget = _limits(verdict, baseline)
    costs, accuracies = extent(marks)
    x = _cost_axis(costs if budget is None else [*costs, budget], verdict.money)
    y = _accuracy_axis(accuracies if floor is None else [*accuracies, floor], verdict)

    behind = [
        ChartSeries(
            "random mix of models", _best_mix(list(models.values()), x), GREY, line="dashed"
        ),
        ChartSeries(
            "other controllers", _other_controllers(verdict, curves, x, y), PALE_BLUE, "dot"
        ),
    ]
    if floor is not None:
        behind.append(ChartSeries("your limit", x.across(floor), LIMIT, line="dotted"))
    if budget is not None:
        behind.append(ChartSeries("your budget", y.upright(budget), LIMIT, line="dotted"))
    bold_names = {} if verdict.chosen.is_fixed else {"This controller": choice}
    return labelled(Plot(x, y, behind + marks, height=_HEIGHT), models, bold_names)


def _place(figures: MeanFigures, money: CostFormat) -> Point:
    return money.amount(figures.cost), figures.accuracy


def _models(verdict: ReportedVerdict) -> dict[str, Point]:
    """Place each action, from the cheapest up."""
    places = {}
    for action, figures in sorted(verdict.fixed.items(), key=lambda entry: entry[1].cost):
        # Abstaining is free and never right, so it would only squash the rest.
        if action == ABSTAIN and not figures.accuracy and verdict.chosen.action != ABSTAIN:
            continue
        places[action] = _place(figures, verdict.money)
    return places


def _moved(baseline: Point, bill_share: float, accuracy_change: float) -> Point:
    """Place a controller by how it differs from the baseline."""
    cost, accuracy = baseline
    return cost * bill_share, min(max(accuracy + accuracy_change, 0), 1)


def _undelivered_guess(verdict: ReportedVerdict, baseline: Point) -> list[Point]:
    guess = verdict.best_guess
    if not guess or guess.delivered or not guess.bill_share:
        return []
    return [_moved(baseline, guess.bill_share.estimate, guess.accuracy_change.estimate)]


def _whiskers(verdict: ReportedVerdict, baseline: Point, choice: Point) -> list[ChartSeries]:
    """Draw the ranges of the choice's differences from the baseline, as a cross through it."""
    bill = verdict.against.bill_share
    change = verdict.against.accuracy_change
    if not bill or bill.low is None or bill.high is None:
        return []
    assert change.low is not None and change.high is not None
    cost, accuracy = choice
    least_cost, least_accuracy = _moved(baseline, bill.low, change.low)
    most_cost, most_accuracy = _moved(baseline, bill.high, change.high)
    return [
        ChartSeries(None, [(cost, least_accuracy), (cost, most_accuracy)], ACCENT, line="solid"),
        ChartSeries(None, [(least_cost, accuracy), (most_cost, accuracy)], ACCENT, line="solid"),
    ]


def _limits(verdict: ReportedVerdict, baseline: Point) -> tuple[float | None, float | None]:
    """Return the least accuracy and the most cost that the goal allows. It sets at most one."""
    cost, accuracy = baseline
    if verdict.max_drop is not None:
        return max(accuracy - verdict.max_drop, 0), None
    if verdict.goal:
        return None, cost * verdict.goal.limit
    return None, None


def _cost_axis(costs: Sequence[float], money: CostFormat) -> Axis:
    if min(costs) > 0 and max(costs) > _WIDE_RANGE * min(costs):
        return Axis.around(f"{money.heading} (log scale)", costs, money.tick, log=True)
    return Axis.around(money.heading, [*costs, 0], money.tick)


def _accuracy_axis(accuracies: Sequence[float], verdict: ReportedVerdict) -> Axis:
    axis = Axis.around(verdict.quality.heading, accuracies, share_tick, margin=0.1)
    return replace(axis, ticks=[(share, text) for share, text in axis.ticks if 0 <= share <= 1])


def _other_controllers(
    verdict: ReportedVerdict, curves: VerdictCurves | None, x: Axis, y: Axis
) -> list[Point]:
    """Place the alternatives that read signals, as far as they fall within the axes."""
    alternatives = curves.alternatives(verdict.weights) if curves else ()
    places = [
        _place(alternative.controller, verdict.money)
        for alternative in alternatives
        if alternative.chosen.level
    ]
    return [(cost, accuracy) for cost, accuracy in places if x.covers(cost) and y.covers(accuracy)]


def _best_mix(models: Sequence[Point], x: Axis) -> list[Point]:
    """Return the line of the best accuracy that a random mix of models reaches at each cost."""
    upside_down = lower_hull([(cost, -accuracy) for cost, accuracy in models])
    corners = [(cost, -negated) for cost, negated in upside_down]
    if len(corners) < 2:
        return []
    if not x.log:
        return corners
    least = corners[0][0]
    most = corners[-1][0]
    between = (least * (most / least) ** (piece / _PIECES) for piece in range(1, _PIECES))
    return sorted(corners + [(cost, height_at(corners, cost)) for cost in between])
