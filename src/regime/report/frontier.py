"""Cost against loss before cost: the controllers, the best random mix, and the oracle."""

from collections.abc import Sequence
from itertools import pairwise

from regime.report.alternatives import offered
from regime.report.sentences import Document

Point = tuple[float, float]


def frontier_points(verdict: Document, curves: Document) -> list[dict[str, float]]:
    """One row for each cost weight or, under a goal, for each rung that is shown."""
    mix = lower_hull([placed(verdict, point) for point in verdict["fixed"].values()])
    rows = []
    for offer in offered(verdict, curves):
        cost, quality = placed(verdict, offer.get("procedure", offer["controller"]))
        row = {"class": offer["chosen"]["class"], "cost": cost, "quality_loss": quality}
        row["static_mix"] = along(mix, cost)
        if not verdict["goal"]:
            row = {"cost_weight": offer["weights"]["cost"], **row}
            row["oracle_cost"], row["oracle_quality_loss"] = placed(verdict, offer["oracle"])
        rows.append(row)
    return rows


def placed(verdict: Document, point: Document) -> Point:
    weights = verdict["weights"]
    wrong = weights["correct"] * (1 - point["accuracy"])
    return point["cost"], wrong + weights["risk"] * point["risk"]


def lower_hull(points: Sequence[Point]) -> list[Point]:
    """The corners of the best random mix of fixed actions within each budget."""
    hull: list[Point] = []
    for x, y in sorted(points):
        if hull and y >= hull[-1][1]:
            continue
        while len(hull) > 1 and (
            (hull[-1][1] - hull[-2][1]) * (x - hull[-2][0])
            >= (y - hull[-2][1]) * (hull[-1][0] - hull[-2][0])
        ):
            hull.pop()
        hull.append((x, y))
    return hull


def along(corners: Sequence[Point], x: float) -> float:
    """The height of a line through `corners`, which is level beyond them."""
    for (left, low), (right, high) in pairwise(corners):
        if x < right:
            return low + (high - low) * max(x - left, 0) / (right - left)
    return corners[-1][1]
