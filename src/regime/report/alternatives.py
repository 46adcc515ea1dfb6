"""What other weights, or another goal, would have delivered."""

import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any

from regime.report import sentences, units
from regime.report.decision import has_risk
from regime.report.sentences import Document, controller_name
from regime.report.tables import CHOSEN
from regime.report.units import Money, exact

Point = tuple[float, float]


@dataclass(frozen=True)
class Kind:
    """One controller on the map of weights."""

    mark: str
    name: str
    level: int


def offered(verdict: Document, curves: Document) -> list[Document]:
    """Each cost weight's or each rung's `chosen`, `controller` and `certified`."""
    if not (plane := curves["plane"]):
        return curves["frontier"]
    return plane["cells"][plane["risk"].index(verdict["weights"]["risk"])]


def table(verdict: Document, curves: Document) -> list[list[str]]:
    money, risky = Money(verdict["cost_unit"]), has_risk(verdict)

    def cells(offer: Document) -> list[str]:
        point, fixed = offer["controller"], offer["chosen"]["action"] is not None
        sure = "yes" if offer["certified"] else "–" if fixed and not verdict["goal"] else "no"
        figures = [money(point["cost"]), units.accuracy(point["accuracy"])]
        delivered = offer.get("delivered") or offer.get("weights") == verdict["weights"]
        return [
            controller_name(offer["chosen"]) + CHOSEN * delivered,
            *figures,
            *[units.number(point["risk"])] * risky,
            sure,
        ]

    header = [
        "controller",
        money.heading,
        units.Quality.of(verdict).heading,
        *["risk"] * risky,
        "certified",
    ]
    runs = [(row, list(same)) for row, same in groupby(offered(verdict, curves), cells)]
    if verdict["goal"]:
        return [header, *map(list, dict.fromkeys(tuple(row) for row, _ in runs))]

    def weights(same: list[Document]) -> str:
        return " to ".join(dict.fromkeys(exact(same[end]["weights"]["cost"]) for end in (0, -1)))

    return [[*header, "cost weight"], *([*row, weights(same)] for row, same in runs)]


def stability(verdict: Document, curves: Document) -> Iterator[str]:
    """How far each weight can move before the controller changes."""
    # The first release compared families, and not their traffic.
    stays = "much the same" if curves["format"] > 1 else "of the same family"
    for name, walks in curves["stability"].items():
        if name == "risk" and not has_risk(verdict):
            continue
        low, high = walks["down"]["holds_to"], walks["up"]["holds_to"]
        span = f"the controller stays {stays} from {exact(low)} to {exact(high)}"
        if low == high:
            span = "the nearest other values change the controller"
        changes = [_change(walk, verdict) for walk in (walks["down"], walks["up"]) if walk["to"]]
        yield (
            f"The {'correctness' if name == 'correct' else name} weight is "
            f"{exact(verdict['weights'][name])}, and {span}. "
            + (" ".join(changes) or "Nothing beyond that was tried.")
        )


def _change(walk: Document, verdict: Document) -> str:
    at, to, name = exact(walk["changes_at"]), walk["to"], controller_name(walk["to"]["chosen"])
    if to["chosen"]["action"] is not None:
        return f"At {at} it is {name}."
    facts = ["certified" if to["certified"] else "not certified"]
    if point := to.get("controller"):
        rate = Money(verdict["cost_unit"]).rate(point["cost"])
        quality = units.Quality.of(verdict)
        right = quality.heading if quality.against else "accurate"
        facts[:0] = [rate, f"{units.accuracy(point['accuracy'])} {right}"]
    other = "another of its kind" if name == controller_name(verdict["chosen"]) else name
    return f"At {at} it is {other} ({', '.join(facts)})."


def weight_map(verdict: Document, curves: Document) -> dict[str, Any]:
    """The words for every precomputed pair of weights, so that the page's script only looks them up."""
    plane, now, money = curves["plane"], verdict["weights"], Money(verdict["cost_unit"])
    risky = has_risk(verdict)
    rows = plane["cells"] if risky else [offered(verdict, curves)]
    kinds: dict[str, Kind] = {}

    def told(cell: Document) -> dict[str, Any]:
        chosen, point, name = cell["chosen"], cell["controller"], controller_name(cell["chosen"])
        kind = kinds.setdefault(name, Kind(_mark(len(kinds)), name, chosen["class"]))
        sure = "certified" if cell["certified"] else "not certified"
        gain = f"Gain over always {cell['best_fixed']}: {units.interval(cell['gain'])}, {sure}."
        risk = f", risk {units.number(point['risk'])}" if risky else ""
        weights = cell["weights"]
        worth = weights["cost"] and money.rate(0.01 * weights["correct"] / weights["cost"])
        return {
            "worth": f"One point of {units.Quality.of(verdict)} is worth {worth}."
            if worth
            else "Cost is ignored.",
            "mark": kind.mark,
            "level": kind.level,
            "certified": cell["certified"],
            "choice": name[0].upper() + name[1:],
            "point": f"{units.Quality.of(verdict)(point['accuracy'])}{risk}, at {money.rate(point['cost'])}.",
            "traffic": f"It sends {sentences.traffic(point['shares'])}.",
            "gain": gain if chosen["class"] else "No controller is reliably ahead of it.",
        }

    risks = plane["risk"] if risky else [now["risk"]]
    return {
        "cells": [[told(cell) for cell in row] for row in rows],
        "kinds": list(kinds.values()),
        "risk": [exact(weight) for weight in risks],
        "cost": [exact(weight) for weight in plane["cost"]],
        "now": {"risk": risks.index(now["risk"]), "cost": plane["cost"].index(now["cost"])},
    }


def _mark(index: int) -> str:
    """A to Z, and then A1 and so on."""
    lap, letter = divmod(index, len(string.ascii_uppercase))
    return string.ascii_uppercase[letter] + (str(lap) if lap else "")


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
