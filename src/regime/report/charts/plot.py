"""What every chart is made of: two axes, and series of points."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import product
from typing import Literal, Self

from regime.report.charts.colours import CLASS_COLOURS, INK
from regime.report.units import exact, number, plain

Point = tuple[float, float]
Marker = Literal["square", "triangle", "circle", "diamond", "star", "cross", "dot", "ring", "halo"]

# A class has a marker of its own too, for a reader who cannot tell the colours apart.
CLASS_MARKERS: tuple[Marker, ...] = ("square", "triangle", "circle", "diamond")

_MOST_TICKS = 5  # that fit across a phone
_LETTER = 3.4  # the percentage of the plot, on a phone 320 pixels wide, that one letter takes
_PRINTED_LETTER = 5.2  # pixels; the printed font is narrower than a screen's
_TICK_GAP = 0.8  # letters between two ticks, at the least
_MOST_TIME_TICKS = 4  # their labels are longer
_ROUNDING = 1e-9  # relative
_MINUTE = 60
_HOUR = 3600
_DAY = 86400
_TIME_STEPS = (
    *(1, 2, 5, 10, 15, 30),
    *(n * _MINUTE for n in (1, 2, 5, 10, 15, 30)),
    *(n * _HOUR for n in (1, 2, 3, 6, 12)),
    *(n * _DAY for n in (1, 2, 4, 7, 14, 28, 56, 91, 182, 364)),
)


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    log: bool = False

    @classmethod
    def around(
        cls,
        title: str,
        values: Iterable[float],
        spell: Callable[[float], str] = plain,
        *,
        log: bool = False,
        margin: float = 0.06,
    ) -> Self:
        """Make an axis that covers the values, with a `margin` of their range on each side."""
        scaled = [math.log10(value) if log else value for value in values]
        low = min(scaled)
        high = max(scaled)
        spread = high - low
        if spread <= _ROUNDING * abs(high):  # they are all the same
            spread = abs(high) or 1
        low -= margin * spread
        high += margin * spread
        if log:
            low = 10**low
            high = 10**high
        ticks = _decades(low, high) if log else _steps(low, high)
        return cls(title, low, high, [(tick, spell(tick)) for tick in ticks], log)

    @classmethod
    def of_decimals(cls, title: str, values: Iterable[float], margin: float = 0.06) -> Self:
        """Make an axis as `around` does, and give every tick as many decimals as the longest."""
        axis = cls.around(title, values, exact, margin=margin)
        decimals = max(len(text.partition(".")[2]) for _, text in axis.ticks)
        return replace(axis, ticks=[(tick, number(tick, decimals)) for tick, _ in axis.ticks])

    @classmethod
    def of_names(cls, title: str, names: Sequence[str]) -> Self:
        """Make an axis whose values are the names' positions."""
        return cls(title, -0.5, len(names) - 0.5, list(enumerate(names)))

    @classmethod
    def of_time(cls, start: float, end: float) -> Self:
        """Make an axis of seconds since 1970, with ticks at round times."""
        roomy = (step for step in _TIME_STEPS if (end - start) / step < _MOST_TIME_TICKS)
        step = next(roomy, _TIME_STEPS[-1])
        form = "%b %d"
        if step < _MINUTE:
            form = "%H:%M:%S"
        elif step < _DAY:
            form = "%H:%M"
        times = [n * step for n in range(math.ceil(start / step), math.floor(end / step) + 1)]
        ticks = [(time, f"{datetime.fromtimestamp(time, UTC):{form}}") for time in times]
        return cls(f"time in UTC, from {datetime.fromtimestamp(start, UTC):%F}", start, end, ticks)

    @property
    def ticks_across(self) -> list[tuple[float, str]]:
        """The ticks that have room side by side on a phone."""
        return self._spaced_ticks(_LETTER)

    def ticks_in_print(self, width: float) -> list[tuple[float, str]]:
        """Return the ticks that have room side by side in a printed plot of so many pixels."""
        return self._spaced_ticks(100 * _PRINTED_LETTER / width)

    def _spaced_ticks(self, letter: float) -> list[tuple[float, str]]:
        """Leave out the ticks that would touch, if a `letter` takes that percentage of the axis."""
        kept: list[tuple[float, str]] = []
        for value, text in self.ticks:
            if kept:
                last_value, last_text = kept[-1]
                room_needed = letter * (_TICK_GAP + len(text + last_text) / 2)
                if self.at(value) - self.at(last_value) < room_needed:
                    continue
            kept.append((value, text))
        return kept

    def covers(self, value: float) -> bool:
        return self.low <= value <= self.high

    def across(self, height: float) -> list[Point]:
        """Return the ends of a level line that spans this axis, the plot's x."""
        return [(self.low, height), (self.high, height)]

    def upright(self, position: float) -> list[Point]:
        """Return the ends of an upright line that spans this axis, the plot's y."""
        return [(position, self.low), (position, self.high)]

    def at(self, value: float) -> float:
        """Return where a value lies, as a percentage of the axis."""
        value = min(max(value, self.low), self.high)
        if self.log:
            return round(100 * math.log(value / self.low) / math.log(self.high / self.low), 1)
        return round(100 * (value - self.low) / (self.high - self.low), 1)


@dataclass(frozen=True)
class ChartSeries:
    name: str | None  # in the legend
    points: Sequence[Point]
    colour: str = INK
    marker: Marker | None = None
    line: Literal["solid", "dashed", "dotted", "area"] | None = None
    opacity: float = 0.18  # of an area


@dataclass(frozen=True)
class PointLabel:
    """A point's label, at an offset of `dx` and `dy` pixels.

    The text is anchored at its side nearest the point, so that it stays close in any font.
    """

    text: str
    point: Point
    dx: float = 0
    dy: float = 0
    far: bool = False  # so that a line must join them
    bold: bool = False

    @property
    def side(self) -> Point:
        """The signs of `dx` and `dy`."""
        return (self.dx > 0) - (self.dx < 0), (self.dy > 0) - (self.dy < 0)


@dataclass(frozen=True)
class Labelling:
    """The labels for one range of widths, and the names that had room only for a number."""

    labels: Sequence[PointLabel]
    key: Sequence[tuple[str, str]] = ()


@dataclass(frozen=True)
class Plot:
    x: Axis
    y: Axis
    series: Sequence[ChartSeries]
    height: int = 220
    labellings: dict[str, Labelling] = field(default_factory=dict)
    title: str = ""  # tells the panels of one figure apart
    has_grid: bool = True

    def place(self, point: Point) -> Point:
        """Return where a point lies, as percentages from the top left."""
        return self.x.at(point[0]), round(100 - self.y.at(point[1]), 1)

    def path(self, series: ChartSeries, size: Point) -> str:
        """Spell the series as SVG's list of points, in a plot of this width and height."""
        width, height = size
        places = map(self.place, series.points)
        return " ".join(f"{x * width / 100:g},{y * height / 100:g}" for x, y in places)

    @property
    def legend(self) -> list[ChartSeries]:
        return [series for series in self.series if series.name and series.points]


@dataclass(frozen=True)
class Diagram:
    """A drawing without axes. Its template holds SVG that stretches to any width."""

    template: str
    description: str
    height: int


def rectangle(left: float, right: float, bottom: float, top: float) -> list[Point]:
    return [(left, bottom), (left, top), (right, top), (right, bottom)]


def of_class(
    level: int, name: str | None, points: Sequence[Point], *, joined: bool = False
) -> ChartSeries:
    """Make a series in the colour and the marker that this class has throughout."""
    line: Literal["solid"] | None = "solid" if joined else None
    return ChartSeries(name, points, CLASS_COLOURS[level], CLASS_MARKERS[level], line)


def extent(series: Iterable[ChartSeries]) -> tuple[list[float], list[float]]:
    """Return every x and every y of these series."""
    points = [point for curve in series for point in curve.points]
    return [x for x, _ in points], [y for _, y in points]


def share_tick(share: float) -> str:
    return f"{plain(100 * share)}%"


def points_tick(change: float) -> str:
    return plain(100 * change).replace("-", "−")


def _steps(low: float, high: float) -> list[float]:
    """Return the multiples of the finest round step, such as 0.2 or 50, that gives few enough."""
    power = math.floor(math.log10((high - low) / _MOST_TICKS))
    while True:
        for digit in (1, 2, 5):
            step = digit * 10.0**power
            multiples = range(math.ceil(low / step), math.floor(high / step) + 1)
            if len(multiples) <= _MOST_TICKS:
                return [multiple * step for multiple in multiples]
        power += 1


def _decades(low: float, high: float) -> list[float]:
    """Return round ticks for a logarithmic axis, as many to a decade as there is room for."""
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for digits in ((1, 2, 5), (1, 3), (1,)):
        candidates = (digit * 10.0**power for power, digit in product(powers, digits))
        ticks = [tick for tick in candidates if low <= tick <= high]
        if len(ticks) <= _MOST_TICKS:
            return ticks
    return ticks[:: math.ceil(len(ticks) / _MOST_TICKS)]
