"""The paper's Figures 5 to 7, from our own runs."""

from regime.report.charts.colours import CLASS_COLOURS, GOLD, INK, PURPLE
from regime.report.charts.plot import (
    Axis,
    ChartSeries,
    Marker,
    Plot,
    extent,
    of_class,
    rectangle,
    share_tick,
)
from regime.report.documents.paper import BernsteinResult, ContestGrid, ControlledResults
from regime.report.sentences import class_name

# These lines are margins, not classes, so they keep clear of the classes' colours.
_MARGINS: tuple[tuple[str, Marker], ...] = (
    (INK, "dot"),
    (PURPLE, "cross"),
    (GOLD, "triangle"),
)
_TARGET = 0.95  # the rate that the paper's threshold promises
_HALF_TILE = 0.47  # of the distance between two tiles, which leaves a gap
_TILE_OPACITIES = (0.4, 0.14, 0.4, 0.14)  # by class, so that neighbours differ in grey too


def bernstein(result: BernsteinResult) -> list[Plot]:
    """Draw Figure 5: how often the gain has the right sign, against the rows."""
    lowest_rate = min(min(curve.rates) for curve in result.curves)
    series = []
    for curve, (colour, marker) in zip(result.curves, _MARGINS, strict=True):
        name = f"β = {curve.beta:g}, n_min = {curve.n_min:,.0f}"
        rates = list(zip(result.rows, curve.rates, strict=True))
        threshold = [(curve.n_min, lowest_rate), (curve.n_min, 1)]
        series.append(ChartSeries(name, rates, colour, marker, "solid"))
        series.append(ChartSeries(None, threshold, colour, line="dashed"))
        # The marker at its foot says whose threshold it is, where colour cannot.
        series.append(ChartSeries(None, threshold[:1], colour, marker))
    x = Axis.around("rows", extent(series)[0], log=True)
    y = Axis.around("share of runs with the right sign", (lowest_rate, 1), share_tick)
    target = ChartSeries(f"the target, {_TARGET:.0%}", x.across(_TARGET), line="dotted")
    return [Plot(x, y, [*series, target])]


def phases(result: ContestGrid) -> list[Plot]:
    """Draw Figure 6: where Π1 wins, and where Π2 does."""
    return [_winners(result, "strength of the smooth signal, bk")]


def prior(result: ContestGrid) -> list[Plot]:
    """Draw Figure 7: where Π3 wins, and its loss beside that of Π2."""
    title = "strength of the prior, z"
    most_rows = max(cell.rows for cell in result.cells)
    largest = [cell for cell in result.cells if cell.rows == most_rows]
    series = []
    for level in (2, 3):
        points = [(cell.strength, cell.losses[level]) for cell in largest]
        series.append(of_class(level, class_name(level), points, joined=True))
    strengths, losses = extent(series)
    x = Axis.around(title, strengths)
    y = Axis.of_decimals(f"loss at {most_rows:,} rows", losses)
    return [_winners(result, title), Plot(x, y, series)]


def _winners(result: ContestGrid, title: str) -> Plot:
    """Draw a tile for each cell, in the colour of the class that wins it."""
    cells = result.cells
    rows = sorted({cell.rows for cell in cells})
    strengths = sorted({cell.strength for cell in cells})
    series = []
    for level, colour in enumerate(CLASS_COLOURS):
        wins = [cell for cell in cells if cell.winner == level]
        places = [(rows.index(cell.rows), strengths.index(cell.strength)) for cell in wins]
        for across, up in places:
            tile = rectangle(
                across - _HALF_TILE, across + _HALF_TILE, up - _HALF_TILE, up + _HALF_TILE
            )
            series.append(
                ChartSeries(None, tile, colour, line="area", opacity=_TILE_OPACITIES[level])
            )
        series.append(of_class(level, f"Π{level} wins", places))
    x = Axis.of_names("rows", [str(count) for count in rows])
    y = Axis.of_names(title, [f"{strength:g}" for strength in strengths])
    return Plot(x, y, series, has_grid=False)


def panels_of(results: ControlledResults) -> list[Plot]:
    """Draw whichever of the experiments have run."""
    panels = []
    if results.bernstein:
        panels += bernstein(results.bernstein)
    if results.phases:
        panels += phases(results.phases)
    if results.prior:
        panels += prior(results.prior)
    return panels
