"""Figures of one verdict: loss by family, the viability map and the cluster anatomy."""

import numpy as np

from regime.report.figures.style import CLASS_COLOURS, CLASS_MARKERS, INK, figure, svg
from regime.report.sentences import Document, class_name
from regime.theory.bounds import viability_threshold

_EACH_CLASS = 6  # the page lists the others


def families(verdict: Document) -> str:
    ranked = sorted(verdict["families"].items(), key=lambda pair: pair[1]["loss"])
    chosen, shown = verdict["chosen"]["family"], []
    for level in range(4):
        own = [pair for pair in ranked if pair[1]["class"] == level]
        shown += [
            pair for place, pair in enumerate(own) if place < _EACH_CLASS or pair[0] == chosen
        ]
    with figure(7.4, 1.3 + 0.23 * len(shown)) as drawn:
        axes = drawn.subplots()
        for level in sorted({score["class"] for _, score in shown}):
            rows, losses, errors = zip(
                *((i, s["loss"], s["sd"]) for i, (_, s) in enumerate(shown) if s["class"] == level),
                strict=True,
            )
            colour, marker = CLASS_COLOURS[level], CLASS_MARKERS[level]
            axes.errorbar(
                losses, rows, xerr=errors, fmt=marker, color=colour, label=class_name(level)
            )
        axes.axvline(shown[0][1]["loss"], color=INK, linewidth=0.8, linestyle=":")
        names = [
            (name if len(name) < 40 else name[:38] + "…") + (" ★" if name == chosen else "")
            for name, _ in shown
        ]
        axes.set_yticks(range(len(shown)), names)
        axes.set(
            xlabel="out-of-fold loss (lower is better)",
            ylabel="family",
            ylim=(len(shown) - 0.4, -0.6),
        )
        drawn.legend(
            loc="outside upper center", ncols=4, fontsize=9, columnspacing=1, handletextpad=0.3
        )
        return svg(drawn)


def viability(verdict: Document) -> str:
    """The paper's Figure 2, at this table's own α."""
    found, rows = verdict["diagnostics"], verdict["n"]
    # At α = 1 the threshold is 0, which a logarithmic axis cannot show.
    alpha, beta = min(max(found["alpha"], 0.001), 0.999), found["beta"]
    left, right, top = min(beta, 0) - 0.06, max(beta + 0.1, 0.5), max(30_000, 5 * rows)
    margins = np.geomspace(0.001, right, 120)
    needed = np.array([viability_threshold(alpha, b, found["q"], found["delta"]) for b in margins])
    with figure() as drawn:
        axes = drawn.subplots()
        axes.fill_between(
            margins,
            needed.clip(max=top),
            top,
            color=CLASS_COLOURS[2],
            alpha=0.13,
            label="enough rows for Π2",
        )
        axes.fill_between(
            margins,
            5,
            needed.clip(5, top),
            facecolor="none",
            edgecolor=CLASS_COLOURS[1],
            hatch="//",
            linewidth=0,
            label="too few rows for Π2",
        )
        axes.axvspan(left, 0, color=CLASS_COLOURS[0], alpha=0.3, linewidth=0, label="no margin")
        axes.plot(margins, needed, color=INK, label="n_min")
        axes.plot(
            beta, rows, "*", color=INK, markersize=16, markeredgecolor="white", label="this table"
        )
        axes.set(
            yscale="log", xlim=(left, right), ylim=(5, top), xlabel="margin β", ylabel="rows n"
        )
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.minorticks_off()
        drawn.legend(loc="outside right upper")
        return svg(drawn)


def anatomy(verdict: Document) -> str:
    """The paper's Figure 4."""
    cells = verdict["anatomy"]
    names = [f"cell {number}: {cell['action']}" for number, cell in enumerate(cells, start=1)]
    measures = {"share": "share of rows p", "gap": "lead in the cell γ", "gain": "gain p × γ"}
    with figure(7.4, 2.1) as drawn:
        panels = drawn.subplots(1, len(measures), sharey=True)
        for axes, (key, label) in zip(panels, measures.items(), strict=True):
            values = [cell[key] for cell in cells]
            axes.bar_label(axes.barh(names, values, color=CLASS_COLOURS[1]), fmt="%.3f", padding=3)
            axes.set(xlabel=label, xlim=(0, 1.4 * max(*values, 0.01)))
        panels[0].set(ylabel="cell: its best action")
        panels[0].invert_yaxis()
        return svg(drawn)
