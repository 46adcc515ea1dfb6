"""What other weights, or another goal, would have delivered."""

import string
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from regime.report import sentences, units
from regime.report.charts.plot import Point
from regime.report.documents.base import MeanFigures
from regime.report.documents.curves import (
    Alternative,
    NextController,
    VerdictCurves,
    WeightsAlternative,
    WeightsPlane,
)
from regime.report.documents.verdict import ReportedVerdict
from regime.report.sentences import controller_name
from regime.report.tables import CHOSEN, Table
from regime.report.units import ABSENT, exact
from regime.runtime.pricing import Weights


def table(verdict: ReportedVerdict, curves: VerdictCurves) -> Table:
    """Tabulate the controller of each cost weight or, under a goal, of each bill."""
    header = ["controller", verdict.money.heading, verdict.quality.heading]
    if verdict.has_risk:
        header.append("risk")
    header.append("certified")
    if not curves.plane:
        distinct = dict.fromkeys(_row(alternative, verdict) for alternative in curves.frontier)
        return [header, *map(list, distinct)]

    # Neighbouring weights that give the same row share it.
    rows = [[*header, "cost weight"]]
    by_cost_weight = curves.plane.row_at(verdict.weights.risk)
    for cells, alike in groupby(by_cost_weight, lambda alternative: _row(alternative, verdict)):
        weights = [exact(alternative.weights.cost) for alternative in alike]
        span = weights[0] if weights[0] == weights[-1] else f"{weights[0]} to {weights[-1]}"
        rows.append([*cells, span])
    return rows


def _row(alternative: Alternative, verdict: ReportedVerdict) -> tuple[str, ...]:
    name = controller_name(alternative.chosen)
    is_in_force = (
        isinstance(alternative, WeightsAlternative) and alternative.weights == verdict.weights
    )
    if alternative.delivered or is_in_force:
        name += CHOSEN
    figures = alternative.controller
    cells = [name, verdict.money(figures.cost), units.accuracy(figures.accuracy)]
    if verdict.has_risk:
        cells.append(units.number(figures.risk))
    if alternative.certified:
        cells.append("yes")
    elif alternative.chosen.is_fixed and not verdict.goal:  # it has no gain to certify
        cells.append(ABSENT)
    else:
        cells.append("no")
    return tuple(cells)


def stability(verdict: ReportedVerdict, curves: VerdictCurves) -> Iterator[str]:
    """Say how far each weight can move before the controller changes."""
    # The first release compared families, and not their traffic.
    unchanged = "much the same" if curves.format > 1 else "of the same family"
    for name, walks in (curves.stability or {}).items():
        if name == "risk" and not verdict.has_risk:
            continue
        low = walks.down.holds_to
        high = walks.up.holds_to
        reach = f"the controller stays {unchanged} from {exact(low)} to {exact(high)}"
        if low == high:
            reach = "the nearest other values change the controller"
        changes = [
            f"At {exact(walk.changes_at)} it is {_next_controller(walk.to, verdict)}."
            for walk in (walks.down, walks.up)
            if walk.to and walk.changes_at is not None
        ]
        beyond = " ".join(changes) or "Nothing beyond that was tried."
        title = "correctness" if name == "correct" else name
        yield f"The {title} weight is {exact(getattr(verdict.weights, name))}, and {reach}. {beyond}"


def _next_controller(other: NextController, verdict: ReportedVerdict) -> str:
    """Name the controller that a changed weight would deliver, with its figures in brackets."""
    name = controller_name(other.chosen)
    if other.chosen.is_fixed:
        return name
    if name == controller_name(verdict.chosen):
        name = "another of its kind"
    facts = []
    if figures := other.controller:
        accurate = verdict.quality.heading if verdict.quality.against else "accurate"
        facts.append(verdict.money.rate(figures.cost))
        facts.append(f"{units.accuracy(figures.accuracy)} {accurate}")
    facts.append("certified" if other.certified else "not certified")
    return f"{name} ({', '.join(facts)})"


@dataclass(frozen=True)
class MapKey:
    """One kind of controller on the map of weights."""

    mark: str  # a letter
    name: str
    level: int


@dataclass(frozen=True)
class MapCell:
    """What one pair of weights would deliver. The page's script shows the sentences by name."""

    mark: str
    level: int
    certified: bool
    choice: str
    worth: str
    point: str
    traffic: str
    gain: str


@dataclass(frozen=True)
class MapAxis:
    weights: list[str]
    in_force: int  # the position of the verdict's own weight


@dataclass(frozen=True)
class WeightMap:
    cells: list[list[MapCell]]  # by risk weight, and then by cost weight
    keys: list[MapKey]
    risk: MapAxis
    cost: MapAxis

    @property
    def for_script(self) -> dict[str, Any]:
        return asdict(self)


def weight_map(verdict: ReportedVerdict, plane: WeightsPlane) -> WeightMap:
    """Word every pair of weights in advance, so that the page's script only looks them up."""
    risk_weights = plane.risk
    rows = plane.cells
    if not verdict.has_risk:  # then every row is the same
        risk_weights = [verdict.weights.risk]
        rows = [plane.row_at(verdict.weights.risk)]

    keys: dict[str, MapKey] = {}

    def key_of(alternative: WeightsAlternative) -> MapKey:
        name = controller_name(alternative.chosen)
        return keys.setdefault(name, MapKey(_mark(len(keys)), name, alternative.chosen.level))

    cells = []
    for row in rows:
        cells.append([_map_cell(alternative, key_of(alternative), verdict) for alternative in row])
    return WeightMap(
        cells,
        list(keys.values()),
        risk=MapAxis(list(map(exact, risk_weights)), risk_weights.index(verdict.weights.risk)),
        cost=MapAxis(list(map(exact, plane.cost)), plane.cost.index(verdict.weights.cost)),
    )


def _map_cell(alternative: WeightsAlternative, key: MapKey, verdict: ReportedVerdict) -> MapCell:
    """Word what one pair of weights would deliver: the controller, its figures and its gain."""
    worth = "Cost is ignored."
    if alternative.weights.cost:
        price = sentences.worth_of_a_point(alternative.weights, verdict.money)
        worth = f"One point of {verdict.quality} is worth {price}."

    gain = "No controller is reliably ahead of it."
    if alternative.chosen.level:
        standing = "certified" if alternative.certified else "not certified"
        size = units.interval(alternative.gain)
        gain = f"Gain over always {alternative.best_fixed}: {size}, {standing}."

    figures = alternative.controller
    risk = f", risk {units.number(figures.risk)}" if verdict.has_risk else ""
    return MapCell(
        mark=key.mark,
        level=key.level,
        certified=alternative.certified,
        choice=units.capitalised(key.name),
        worth=worth,
        point=f"{verdict.quality(figures.accuracy)}{risk}, at {verdict.money.rate(figures.cost)}.",
        traffic=f"It sends {sentences.traffic(figures.shares)}.",
        gain=gain,
    )


def _mark(position: int) -> str:
    """Return A to Z, and then A1 and so on."""
    lap, place = divmod(position, len(string.ascii_uppercase))
    letter = string.ascii_uppercase[place]
    return f"{letter}{lap}" if lap else letter


class FrontierPoint(NamedTuple):
    """One alternative by its cost and its loss before cost, beside what else that cost buys."""

    level: int
    cost: float
    quality_loss: float
    static_mix: float  # the loss before cost of the best random mix, at the same cost
    cost_weight: float | None = None  # these two are None under a goal
    oracle: Point | None = None  # its cost, and its loss before cost


def frontier_points(verdict: ReportedVerdict, curves: VerdictCurves) -> list[FrontierPoint]:
    """Return one point for each cost weight or, under a goal, for each bill."""
    weights = verdict.weights
    best_mixes = lower_hull([cost_and_loss(figures, weights) for figures in verdict.fixed.values()])
    points = []
    for alternative in curves.alternatives(weights):
        cost, loss = cost_and_loss(alternative.procedure or alternative.controller, weights)
        point = FrontierPoint(alternative.chosen.level, cost, loss, height_at(best_mixes, cost))
        if isinstance(alternative, WeightsAlternative):
            oracle = cost_and_loss(alternative.oracle, weights)
            point = point._replace(cost_weight=alternative.weights.cost, oracle=oracle)
        points.append(point)
    return points


def cost_and_loss(figures: MeanFigures, weights: Weights) -> Point:
    """Return the cost, and the part of the loss that comes from errors and risk."""
    from_errors = weights.correct * (1 - figures.accuracy)
    return figures.cost, from_errors + weights.risk * figures.risk


def lower_hull(points: Sequence[Point]) -> list[Point]:
    """Return the corners of the best random mix of (cost, loss) points within each budget."""
    hull: list[Point] = []
    for cost, loss in sorted(points):
        if hull and loss >= hull[-1][1]:  # it costs more, and is no better
            continue
        while len(hull) > 1 and not _is_below_chord(hull[-1], hull[-2], (cost, loss)):
            hull.pop()
        hull.append((cost, loss))
    return hull


def _is_below_chord(point: Point, start: Point, end: Point) -> bool:
    x, y = point
    start_x, start_y = start
    end_x, end_y = end
    return (y - start_y) * (end_x - start_x) < (end_y - start_y) * (x - start_x)


def height_at(corners: Sequence[Point], x: float) -> float:
    """Return the height of the line through `corners`, which is level beyond both its ends."""
    for (left_x, left_y), (right_x, right_y) in pairwise(corners):
        if x < right_x:
            return left_y + (right_y - left_y) * max(x - left_x, 0) / (right_x - left_x)
    return corners[-1][1]
