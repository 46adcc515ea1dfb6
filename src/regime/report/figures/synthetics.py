"""The paper's Figures 5 to 7, from our own runs."""

from matplotlib.axes import Axes

from regime.report.figures.style import CLASS_COLOURS, CLASS_MARKERS, INK, figure, svg
from regime.report.sentences import Document, class_name


def bernstein(result: Document) -> str:
    with figure() as drawn:
        axes = drawn.subplots()
        # These lines are margins, not classes, so they keep clear of the classes' colours.
        for curve, colour, marker in zip(
            result["curves"], ("#000000", "#7b3294", "#b8860b"), "vPX", strict=True
        ):
            label = f"β = {curve['beta']:g}, n_min = {curve['n_min']:,.0f} (dashed)"
            axes.plot(result["rows"], curve["rates"], color=colour, marker=marker, label=label)
            axes.plot(
                [curve["n_min"]] * 2,
                [0.55, 1],
                "--",
                color=colour,
                marker=marker,
                linewidth=1,
                markevery=[0],
            )
        axes.axhline(0.95, color=INK, linestyle=":", label="95%")
        axes.set(xscale="log", xlabel="rows n", ylabel="share of runs with the right sign")
        axes.xaxis.set_major_formatter("{x:,.0f}")
        drawn.legend(loc="outside upper center", ncols=2)
        return svg(drawn)


def phases(result: Document) -> str:
    with figure(6.4) as drawn:
        _winners(drawn.subplots(), result, "strength of the smooth signal, bk")
        drawn.legend(loc="outside upper center", ncols=3)
        return svg(drawn)


def prior(result: Document) -> str:
    most = max(cell["rows"] for cell in result["cells"])
    largest = [cell for cell in result["cells"] if cell["rows"] == most]
    with figure(7.4) as drawn:
        left, right = drawn.subplots(1, 2)
        _winners(left, result, "strength of the prior, z")
        for level in (2, 3):
            losses = [cell["losses"][str(level)] for cell in largest]
            right.plot(
                [cell["strength"] for cell in largest],
                losses,
                color=CLASS_COLOURS[level],
                marker=CLASS_MARKERS[level],
            )
        right.set(xlabel="strength of the prior, z", ylabel=f"loss at n = {most:,}")
        drawn.legend(loc="outside upper center", ncols=3)
        return svg(drawn)


def _winners(axes: Axes, result: Document, label: str) -> None:
    rows, strengths = (
        sorted({cell[key] for cell in result["cells"]}) for key in ("rows", "strength")
    )
    for level in sorted({cell["winner"] for cell in result["cells"]}):
        won = [
            (rows.index(c["rows"]), strengths.index(c["strength"]))
            for c in result["cells"]
            if c["winner"] == level
        ]
        axes.scatter(
            [x for x, _ in won],
            [y for _, y in won],
            s=200,
            color=CLASS_COLOURS[level],
            marker=CLASS_MARKERS[level],
            label=f"{class_name(level)} wins",
        )
    axes.set_xticks(range(len(rows)), [f"{n:,}" for n in rows])
    axes.set_yticks(range(len(strengths)), [f"{strength:g}" for strength in strengths])
    axes.set(xlabel="rows n", ylabel=label)
    axes.margins(0.1)
