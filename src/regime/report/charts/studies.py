"""The paper's Figures 2 to 4, which compare studies."""

from collections.abc import Sequence

from regime.report.charts import colours
from regime.report.charts.colours import CLASS_COLOURS, GREY
from regime.report.charts.diagnostics import viability_regions
from regime.report.charts.plot import Axis, ChartSeries, Marker, Plot, extent, of_class, rectangle
from regime.report.paper.runs import StudyRun

# The paper draws its threshold at these.
_ALPHA = 0.75
_COVERAGE = 0.3
_DELTA = 0.05
# Each shape is used once in a panel, so that it can be read in grey.
_STYLES: tuple[tuple[str, Marker], ...] = (
    (colours.BLUE, "circle"),
    (colours.VERMILION, "square"),
    (colours.GREEN, "triangle"),
    (colours.PURPLE, "diamond"),
    (colours.INK, "star"),
    (colours.GOLD, "ring"),
)
_HALF_BAR = 0.3  # of the distance between two bars
_HALF_CAP = 0.06  # the same, for the ends of an error bar
_LEAST_GAIN_SHOWN = 0.01  # so that a gain of nearly nothing looks like it
_LEAST_LOSS_RANGE = 0.0004  # the tables' fourth decimal is then enough for every tick


def viability(runs: Sequence[StudyRun]) -> list[Plot]:
    """Draw Figure 2: each study's rows against its margin β, beside the rows that Π2 needs.

    Every run must have a β. When the markers run out, a new panel begins.
    """
    starts = range(0, len(runs), len(_STYLES))
    return [_viability_panel(runs[start : start + len(_STYLES)]) for start in starts]


def _viability_panel(runs: Sequence[StudyRun]) -> Plot:
    studies = []
    thresholds = []
    joins = []
    for run, (colour, marker) in zip(runs, _STYLES, strict=False):
        diagnostics = run.verdict.diagnostics
        assert diagnostics.beta is not None
        place = (diagnostics.beta, run.verdict.n)
        studies.append(ChartSeries(run.label, [place], colour, marker))
        if diagnostics.n_min:
            threshold = (diagnostics.beta, diagnostics.n_min)
            thresholds.append(threshold)
            joins.append(ChartSeries(None, [place, threshold], colour, line="dotted"))
    crosses = ChartSeries("the study's own n_min", thresholds, marker="cross")

    margins, rows = extent([*studies, crosses])
    x = Axis.of_decimals("margin β", [-0.05, 0.5, *margins])
    y = Axis.around("rows", [10, 10_000, *rows], log=True)
    regions = viability_regions(x, y, _ALPHA, _COVERAGE, _DELTA, f"n_min at α = {_ALPHA}")
    return Plot(x, y, [*regions, *joins, crosses, *studies])


def class_losses(run: StudyRun) -> Plot:
    """Draw one panel of Figure 3: the best loss of each class."""
    series = []
    for level in run.levels:
        score = run.best_of_class(level)
        series.append(_error_bar(level, score.loss - score.sd, score.loss + score.sd))
        series.append(of_class(level, None, [(level, score.loss)]))
    chosen = run.verdict.chosen
    series.append(ChartSeries("the winner", [(chosen.level, chosen.loss)], marker="halo"))

    losses = [*extent(series)[1], chosen.loss + _LEAST_LOSS_RANGE]
    x = Axis.of_names("class", [f"Π{level}" for level in run.levels])
    y = Axis.of_decimals("loss ± sd", losses, margin=0.15)
    return Plot(x, y, series, height=150, title=run.label)


def _error_bar(level: int, low: float, high: float) -> ChartSeries:
    left = level - _HALF_CAP
    right = level + _HALF_CAP
    path = [(left, low), (right, low), (level, low), (level, high), (left, high), (right, high)]
    return ChartSeries(None, path, CLASS_COLOURS[level], line="solid")


def partition_gains(run: StudyRun) -> tuple[float, float]:
    """Return the sum of the four cells' gains, and what that router gains under cross-validation."""
    total = sum(cell.gain for cell in run.verdict.anatomy)
    return total, run.best_of_class(0).loss - run.score("kmeans_4").loss


def anatomy(runs: Sequence[StudyRun]) -> list[Plot]:
    """Draw Figure 4: what each KMeans cell gains, in one panel for each study.

    An action has one style in every panel, if there are styles enough for all.
    """
    actions = _best_actions(runs)
    if len(actions) <= len(_STYLES):
        return [_anatomy_panel(run, actions) for run in runs]
    return [_anatomy_panel(run, _best_actions([run])) for run in runs]


def _best_actions(runs: Sequence[StudyRun]) -> list[str]:
    return sorted({cell.action for run in runs for cell in run.verdict.anatomy})


def _anatomy_panel(run: StudyRun, actions: Sequence[str]) -> Plot:
    cells = run.verdict.anatomy
    x = Axis.of_names("cell, by its share p", [f"{cell.share:.0%}" for cell in cells])
    total, measured = partition_gains(run)

    series = []
    for position, cell in enumerate(cells):
        bar = rectangle(position - _HALF_BAR, position + _HALF_BAR, 0, cell.gain)
        series.append(ChartSeries(None, bar, GREY, line="area"))
    series.append(ChartSeries("sum of the cells", x.across(total), line="dashed"))
    series.append(ChartSeries("measured", x.across(measured), line="dotted"))
    for action, (colour, marker) in zip(actions, _STYLES, strict=False):
        tops = [(at, cell.gain) for at, cell in enumerate(cells) if cell.action == action]
        series.append(ChartSeries(f"{action} is best", tops, colour, marker))

    y = Axis.of_decimals("gain p × γ", [0, _LEAST_GAIN_SHOWN, total, measured])
    return Plot(x, y, series, height=150, title=run.label)
