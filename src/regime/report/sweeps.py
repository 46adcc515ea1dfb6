"""A study under several weights: the paper's Table 7, and a chart of the winner and its margin."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from regime.report.charts.colours import GREY
from regime.report.charts.plot import Axis, ChartSeries, Plot, of_class
from regime.report.paper.figures import PaperFigure
from regime.report.paper.runs import SetUp
from regime.report.paper.tables import stand_in_note
from regime.report.sentences import class_name, listed
from regime.report.table_files import PrintedCell, PrintedRow, PrintedTable, Value
from regime.report.units import ABSENT, exact, number
from regime.runtime.pricing import Weights

_AXIS_TITLES = {"correct": "correctness weight", "risk": "risk weight", "cost": "cost weight"}
_PANEL_HEIGHT = 140  # pixels; three studies still fit on a page
_LOG_SPAN = 20  # weights that differ by more times than this would crowd a plain axis
_TIE = 0.00005  # a margin that Table 7 prints as 0
_OUT_OF_DATE = " (out of date)"


class Winner(NamedTuple):
    """The class that wins at some weights, and its lead over the best family of any other class."""

    weights: Weights
    level: int
    margin: float | None  # None if no other class competed

    @property
    def is_a_tie(self) -> bool:
        return self.margin is not None and abs(self.margin) < _TIE


@dataclass(frozen=True)
class Sweep:
    study: str
    protocol: Literal["paper", "default"]
    winners: Sequence[Winner]
    benchmark: str | None = None  # the paper's name for the study
    departures: Sequence[str] = ()  # from the paper's set-up of that benchmark
    outdated_by: Sequence[str] = ()  # what has changed since it ran

    @property
    def set_up(self) -> SetUp:
        if not self.benchmark:
            return "own study"
        if self.departures or self.outdated_by:
            return "stand-in"
        return "the paper's"

    @property
    def label(self) -> str:
        if self.outdated_by:
            return self.study + _OUT_OF_DATE
        if self.departures:
            return f"{self.study} (stand-in)"
        return self.benchmark or self.study

    @property
    def warning(self) -> str:
        """Empty while the sweep is current."""
        if not self.outdated_by:
            return ""
        return (
            f"The sweep of {self.study} is out of date, as {listed(self.outdated_by)} changed. "
            f"Run regime sweep {self.study} again."
        )


def table_7(sweeps: Sequence[Sweep]) -> PrintedTable:
    caption = (
        "Sensitivity to the weights of the loss. The canonical class wins at the weights "
        "(1, 1, 0.05). A margin is the winner's lead over the best family of any other class."
    )
    headings = [
        "Benchmark",
        "canonical class",
        "winner counts",
        "min winner margin",
        "interpretation",
    ]
    rows = [_row(sweep) for sweep in sweeps]
    return PrintedTable("table-7", caption, headings, "lcccl", rows, list(_notes(sweeps)))


def _row(sweep: Sweep) -> PrintedRow:
    """Make a sweep's row of Table 7: how often each class wins, and the smallest margin."""
    counts = Counter(winner.level for winner in sweep.winners)
    canonical = {winner.weights: winner.level for winner in sweep.winners}.get(Weights())
    margins = [winner.margin for winner in sweep.winners if winner.margin is not None]
    least_margin = min(margins, default=None)
    classes = "/".join(f"Π{level}" for level in sorted(counts))
    interpretation = f"stable {classes}" if len(counts) == 1 else f"{classes} boundary"
    counted = ", ".join(f"Π{level}: {count}" for level, count in counts.most_common())
    ties = sum(winner.is_a_tie for winner in sweep.winners)
    if ties:
        counted += f" ({ties} tied)"
    texts = [
        sweep.label,
        ABSENT if canonical is None else f"Π{canonical}",
        counted,
        number(least_margin, 4),
        interpretation,
    ]
    record: dict[str, Value] = {
        "study": sweep.study,
        "benchmark": sweep.benchmark,
        "set_up": sweep.set_up,
        "departures": "; ".join(sweep.departures),
        "outdated_by": "; ".join(sweep.outdated_by),
        "protocol": sweep.protocol,
        "settings": len(sweep.winners),
        "canonical_class": canonical,
        **{f"pi{level}_wins": counts[level] for level in range(4)},
        "ties": ties,
        "min_margin": least_margin,
        "interpretation": interpretation,
    }
    return PrintedRow([PrintedCell(text) for text in texts], record)


def _notes(sweeps: Sequence[Sweep]) -> Iterator[str]:
    for sweep in sweeps:
        if sweep.warning:
            yield sweep.warning
        if sweep.protocol == "default":
            yield (
                f"{sweep.study} is by the default protocol, whose margin is negative where "
                "caution kept a simpler class."
            )
        elif sweep.departures:
            yield stand_in_note(sweep.study, sweep.benchmark, sweep.departures)


def weights_figure(sweeps: Sequence[Sweep]) -> PaperFigure:
    caption = (
        "The winning class, and its margin over the best family of any other class, against each "
        "weight. A line joins settings that differ in that weight alone."
    )
    levels = sorted({winner.level for sweep in sweeps for winner in sweep.winners})
    panels = [panel for sweep in sweeps for panel in _panels(sweep, levels)]
    return PaperFigure("figure-weights", caption, panels, notes=list(_notes(sweeps)))


def _panels(sweep: Sweep, levels: Sequence[int]) -> Iterator[Plot]:
    """Draw a panel for each weight that the sweep varies. They share their scale of margins."""
    margins = [winner.margin or 0.0 for winner in sweep.winners]
    margin_axis = Axis.around("winner's margin", [0.0, *margins], margin=0.1)
    for name in _varied(sweep.winners):
        lines = _lines(sweep.winners, name)
        shown = [winner for line in lines for winner in line]
        values = [getattr(winner.weights, name) for winner in shown]
        is_wide = min(values) > 0 and max(values) > _LOG_SPAN * min(values)
        weight_axis = Axis.around(_AXIS_TITLES[name], values, log=is_wide, margin=0.12)
        ticks = [(value, exact(value)) for value in sorted(set(values))]
        weight_axis = replace(weight_axis, ticks=ticks)

        series = [ChartSeries(None, weight_axis.across(0), line="dotted")]
        series += [ChartSeries(None, _points(line, name), GREY, line="solid") for line in lines]
        for level in levels:
            won = [winner for winner in shown if winner.level == level and not winner.is_a_tie]
            series.append(of_class(level, f"{class_name(level)} wins", _points(won, name)))
        if tied := [winner for winner in shown if winner.is_a_tie]:
            series.append(ChartSeries("a tie", _points(tied, name), GREY, marker="cross"))
        title = sweep.label
        if sweep.protocol == "default":
            title += " (default protocol)"
        yield Plot(weight_axis, margin_axis, series, _PANEL_HEIGHT, title=title)


def _varied(winners: Sequence[Winner]) -> list[str]:
    """Name the weights that take several values. A lone setting is drawn against all three."""
    varied = [
        name
        for name in Weights._fields
        if len({getattr(winner.weights, name) for winner in winners}) > 1
    ]
    return varied or list(Weights._fields)


def _lines(winners: Sequence[Winner], name: str) -> list[list[Winner]]:
    """Group the settings that differ in this weight alone, each group in the weight's order."""
    by_other_weights: dict[Weights, list[Winner]] = defaultdict(list)
    for winner in sorted(winners, key=lambda winner: getattr(winner.weights, name)):
        by_other_weights[winner.weights._replace(**{name: 0.0})].append(winner)
    groups = list(by_other_weights.values())
    return [group for group in groups if len(group) > 1] or groups


def _points(winners: Sequence[Winner], name: str) -> list[tuple[float, float]]:
    return [(getattr(winner.weights, name), winner.margin or 0.0) for winner in winners]
