"""The paper's Figure 3: each class's best loss in every study."""

from collections.abc import Sequence

from regime.report.figures.style import CLASS_COLOURS, CLASS_MARKERS, INK, figure, svg
from regime.report.published import PUBLISHED
from regime.report.sentences import Document

_ACROSS = 3


def class_winners(summaries: Sequence[Document]) -> str:
    across, down = min(len(summaries), _ACROSS), -(-len(summaries) // _ACROSS)
    with figure(7.4, 0.4 + 2.5 * down) as drawn:
        legend = {}
        for place, summary in enumerate(summaries, start=1):
            axes, paper = drawn.add_subplot(down, across, place), summary["paper"]
            for level, score in (
                (int(c), paper["families"][name]) for c, name in paper["classes"].items()
            ):
                axes.errorbar(
                    level,
                    score["loss"],
                    score["sd"],
                    color=CLASS_COLOURS[level],
                    marker=CLASS_MARKERS[level],
                    markersize=8,
                )
            winner = paper["chosen"]["class"], paper["chosen"]["loss"]
            (legend["our winner"],) = axes.plot(
                *winner, "o", markersize=20, color=INK, fillstyle="none"
            )
            if published := PUBLISHED.get(summary["about"]["paper_name"]):
                (legend["the paper's value"],) = axes.plot(
                    [loss for loss, _ in published["losses"]], "x", color=INK
                )
            axes.set_xticks(list(map(int, paper["classes"])), [f"Π{c}" for c in paper["classes"]])
            axes.set(title=summary["study"], xlabel="class", ylabel="loss")
            axes.margins(0.18)
        drawn.legend(legend.values(), legend, loc="outside upper center", ncols=2, markerscale=0.7)
        return svg(drawn)
