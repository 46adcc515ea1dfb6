"""Figures of how the verdict moves: with cost, with coverage, with rows and with the weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from regime.report.figures.style import CLASS_COLOURS, CLASS_MARKERS, INK, figure, svg
from regime.report.sentences import Document, class_name

Point = tuple[float, float]


def frontier_points(verdict: Document, curves: Document) -> list[dict[str, float]]:
    """For each cost weight: cost, and loss before cost, of the procedure and of its yardsticks."""
    plane = curves["plane"]
    row = plane["cells"][np.abs(np.subtract(plane["risk"], verdict["weights"]["risk"])).argmin()]
    mix = np.array(lower_hull([_placed(verdict, point) for point in verdict["fixed"].values()]))
    points = []
    for cell in row:
        (cost, quality), oracle = (
            _placed(verdict, cell["procedure"]),
            _placed(verdict, cell["oracle"]),
        )
        points.append(
            {
                "cost_weight": cell["weights"]["cost"],
                "class": cell["chosen"]["class"],
                "cost": cost,
                "quality_loss": quality,
                "static_mix": float(np.interp(cost, mix[:, 0], mix[:, 1])),
                "oracle_cost": oracle[0],
                "oracle_quality_loss": oracle[1],
            }
        )
    return points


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


def frontier(verdict: Document, curves: Document) -> str:
    """Twice, because on the oracle's scale the rest is often one line."""
    points = frontier_points(verdict, curves)
    fixed = {action: _placed(verdict, point) for action, point in verdict["fixed"].items()}
    procedure = np.array([(point["cost"], point["quality_loss"]) for point in points])
    oracle = np.array([(point["oracle_cost"], point["oracle_quality_loss"]) for point in points])
    corners = np.array(list(fixed.values()))
    mix, grey = np.array(lower_hull(list(fixed.values()))), CLASS_COLOURS[0]
    with figure(7.4, 4.0) as drawn:
        close, wide = drawn.subplots(1, 2, width_ratios=(5, 2))
        for axes in (close, wide):
            axes.plot(*mix.T, "--", color=grey, label="static random mix")
            axes.plot(*corners.T, CLASS_MARKERS[0], color=grey, markersize=8, label="fixed actions")
            axes.plot(
                *procedure.T, "-o", color=INK, markersize=3, label="the procedure, out of fold"
            )
            axes.margins(0.12)
        wide.plot(*oracle.T, ":x", color=INK, label="oracle")
        wide.set(xlabel="mean cost a row", ylabel="loss before cost")
        close.set(
            xlabel="mean cost a row, with every call paid for",
            ylabel="loss before cost (lower is better)",
        )
        for action, place in fixed.items():
            close.annotate(action, place, xytext=(7, 6), textcoords="offset points")
        _label_where_there_is_room(close, procedure, [f"{p['cost_weight']:g}" for p in points])
        drawn.legend(
            *wide.get_legend_handles_labels(), loc="outside upper center", ncols=4, fontsize=9
        )
        return svg(drawn)


def _label_where_there_is_room(axes: Axes, places: np.ndarray, labels: Sequence[str]) -> None:
    scale = np.ptp([axes.get_xlim(), axes.get_ylim()], axis=1)
    taken: list[np.ndarray] = []
    for at, label in zip(places, labels, strict=True):
        if all(np.hypot(*(at - other) / scale) > 0.09 for other in taken):
            taken.append(at)
            axes.annotate(
                label,
                tuple(at),
                xytext=(-4, -12),
                textcoords="offset points",
                ha="right",
                fontsize=8,
            )


def risk_coverage(verdict: Document, curves: Document) -> str:
    found, level = curves["risk_coverage"], verdict["chosen"]["class"]
    lines: dict[str, tuple[str, dict[str, Any]]] = {
        "controller": (
            "the controller's answers",
            {"color": CLASS_COLOURS[level], "linewidth": 2.4},
        ),
        "direct": (f"{verdict['direct']} alone", {"color": INK, "linestyle": "--"}),
        "oracle": (f"{verdict['direct']}, in the ideal order", {"color": INK, "linestyle": ":"}),
    }
    measures = {"error": "share wrong, of those answered"}
    if any(found["oracle"]["risk"]):
        measures["risk"] = "mean semantic risk"
    with figure(7.4, 3.4) as drawn:
        panels = drawn.subplots(1, len(measures), squeeze=False)[0]
        for axes, (measure, label) in zip(panels, measures.items(), strict=True):
            for key, (name, style) in lines.items():
                if found[key] and (key, measure) != ("oracle", "risk"):  # ideal for errors only
                    axes.plot(found["coverage"], found[key][measure], label=name, **style)
            axes.set(xlabel="coverage: share of rows answered", ylabel=label, xlim=(0, 1.04))
        if found["operating"]["error"] is not None:
            panels[0].plot(
                *found["operating"].values(), "*", color=INK, markersize=13, label="as deployed"
            )
        drawn.legend(
            *panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, fontsize=9
        )
        return svg(drawn)


def learning(verdict: Document, curves: Document) -> str:
    rows, gain, low, high = (
        [point[key] for point in curves["learning"]] for key in ("rows", "estimate", "low", "high")
    )
    level = verdict["chosen"]["class"]
    with figure(7.4, 3) as drawn:
        axes = drawn.subplots()
        axes.fill_between(rows, low, high, color=CLASS_COLOURS[level], alpha=0.2, linewidth=0)
        axes.plot(rows, gain, color=CLASS_COLOURS[level], marker=CLASS_MARKERS[level])
        axes.axhline(0, color=INK, linewidth=0.8, linestyle=":")
        axes.set(
            xlabel="training rows",
            ylabel=f"gain over always {verdict['best_fixed']}",
            xlim=(0, None),
        )
        return svg(drawn)


def weight_map(verdict: Document, curves: Document) -> str:
    plane, weights = curves["plane"], verdict["weights"]
    places: dict[tuple[int, bool], list[Point]] = {}
    for y, row in enumerate(plane["cells"]):
        for x, cell in enumerate(row):
            places.setdefault((cell["chosen"]["class"], cell["certified"]), []).append((x, y))
    with figure(7.4, 3.9) as drawn:
        axes = drawn.subplots()
        for (level, certified), where in sorted(places.items()):
            colour = CLASS_COLOURS[level]
            label = class_name(level) + (", certified" if certified else "")
            axes.scatter(
                [x for x, _ in where],
                [y for _, y in where],
                s=110,
                marker=CLASS_MARKERS[level],
                label=label,
                edgecolors=colour,
                facecolors=colour if certified else "none",
                linewidths=1.5,
            )
        now = (plane[name].index(weights[name]) for name in ("cost", "risk"))
        axes.plot(*now, "o", markersize=24, color=INK, fillstyle="none")
        axes.set_xticks(range(len(plane["cost"])), [f"{w:.2g}" for w in plane["cost"]], fontsize=8)
        axes.set_yticks(range(len(plane["risk"])), [f"{w:g}" for w in plane["risk"]])
        axes.set(xlabel="cost weight", ylabel="risk weight")
        axes.margins(0.06, 0.08)
        drawn.legend(loc="outside upper center", ncols=3, fontsize=9)
        return svg(drawn)


def _placed(verdict: Document, point: Mapping[str, float]) -> Point:
    weights = verdict["weights"]
    wrong = weights["correct"] * (1 - point["accuracy"])
    return point["cost"], wrong + weights["risk"] * point["risk"]
