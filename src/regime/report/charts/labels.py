"""Places names beside a chart's points, so that none covers another name or a point.

A page's chart stretches, but its text does not. So the names are laid out once for each of three
ranges of widths, and page.css shows the layout that suits.
"""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, product
from typing import NamedTuple

from regime.report.charts.plot import Labelling, Plot, Point, PointLabel

# All lengths are in pixels. These are the widths of the plotting area that each layout must suit.
_WIDTHS = {"tiny": (220, 250, 280), "narrow": (280, 380, 490), "wide": (490, 600, 700)}
_LETTER_WIDTH = 7.2  # in a broad 12 px font
_BOLD_FACTOR = 1.05
_LINE_HEIGHT = 15
_OVERHANG = 8  # by which a label may pass the top or the right edge, where the page has a margin

# From a point to its label. A label beyond the first gap is joined to its point by a line.
_NAME_GAPS = (9, 22, 36)  # a long name far from its point would be a puzzle
_ALL_GAPS = (*_NAME_GAPS, 52, 70)
_DIRECTIONS = ((1, 0), (-1, 0), (0, -1), (0, 1), (1, 1), (-1, -1), (-1, 1), (1, -1))  # best first
_UPRIGHT_FACTOR = 0.7  # a label above or below its point looks further away
_STAR_ALLOWANCE = 4  # a bold label's point has a larger marker

# Around every other point, so that a label is clearly nearest to its own.
_NUMBER_CLEARANCE = 5
_NAME_CLEARANCE = 11
_SIDEWAYS_CLEARANCE = 4  # on top of those


class _Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def around(cls, centre: Point, half_width: float, half_height: float) -> "_Box":
        x, y = centre
        return cls(x - half_width, y - half_height, x + half_width, y + half_height)

    def overlaps(self, other: "_Box") -> bool:
        across = self.left < other.right and other.left < self.right
        return across and self.top < other.bottom and other.top < self.bottom

    def is_crossed(self, start: Point, end: Point) -> bool:
        """Whether a line reaches the box, and has corners of it on both of its sides."""
        x0, y0 = start
        x1, y1 = end
        if not self.overlaps(_Box(min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1))):
            return False
        corners = product((self.left, self.right), (self.top, self.bottom))
        sides = {(x1 - x0) * (y - y0) > (y1 - y0) * (x - x0) for x, y in corners}
        return len(sides) == 2


class _Canvas:
    """A plot at one width, and the labels that are on it so far."""

    def __init__(self, plot: Plot, width: int) -> None:
        self._plot = plot
        self._width = width
        self._taken: list[_Box] = []
        self._markers: dict[Point, Point] = {}  # each marked point's place in pixels
        self._lines: list[tuple[Point, Point]] = []
        for series in plot.series:
            if series.marker not in (None, "dot"):  # a dot may be covered
                self._markers |= {point: self._pixels(point) for point in series.points}
            if series.line:
                self._lines += pairwise(map(self._pixels, series.points))

    def has_room_for(self, label: PointLabel) -> bool:
        box = self._box(label)
        fits_across = box.left >= 0 and box.right <= self._width + _OVERHANG
        fits_down = -_OVERHANG <= box.top <= self._plot.height - _LINE_HEIGHT
        if not (fits_across and fits_down):
            return False
        return not any(map(box.overlaps, (*self._taken, *self._around_other_points(label))))

    def is_off_the_lines(self, label: PointLabel) -> bool:
        box = self._box(label)
        return not any(box.is_crossed(start, end) for start, end in self._lines)

    def add(self, label: PointLabel) -> None:
        self._taken.append(self._box(label))

    def _pixels(self, point: Point) -> Point:
        x_percent, y_percent = self._plot.place(point)
        return x_percent * self._width / 100, y_percent * self._plot.height / 100

    def _box(self, label: PointLabel) -> _Box:
        half_width = _half_width(label)
        half_height = _LINE_HEIGHT / 2
        x, y = self._pixels(label.point)
        x_side, y_side = label.side
        x += label.dx + x_side * half_width
        y += label.dy + y_side * half_height
        return _Box.around((x, y), half_width, half_height)

    def _around_other_points(self, label: PointLabel) -> Iterator[_Box]:
        clearance = _NUMBER_CLEARANCE if label.text.isdigit() else _NAME_CLEARANCE
        for point, pixels in self._markers.items():
            if point != label.point:
                yield _Box.around(pixels, clearance + _SIDEWAYS_CLEARANCE, clearance)


def labelled(plot: Plot, names: Mapping[str, Point], bold_names: Mapping[str, Point]) -> Plot:
    """Return the plot with names beside its points.

    One of `names` that has no room gets a number, and a line in the key.
    """
    layouts = {size: _layout(plot, names, bold_names, widths) for size, widths in _WIDTHS.items()}
    return replace(plot, labellings=layouts)


def _layout(
    plot: Plot, names: Mapping[str, Point], bold_names: Mapping[str, Point], widths: Sequence[int]
) -> Labelling:
    """Turn the names that find no room into numbers and start again, until all the rest fit."""
    numbered: set[str] = set()
    while True:
        in_key = [name for name in names if name in numbered]
        key = [(str(number), name) for number, name in enumerate(in_key, start=1)]
        spelt_out = [name for name in names if name not in numbered]

        wanted = [PointLabel(text, point, bold=True) for text, point in bold_names.items()]
        wanted += [PointLabel(number, names[name]) for number, name in key]
        # From the right, where the good models bunch together.
        wanted += [PointLabel(name, names[name]) for name in reversed(spelt_out)]
        labels = _placed(wanted, [_Canvas(plot, width) for width in widths])

        left_out = set(spelt_out) - {label.text for label in labels}
        if not left_out:
            return Labelling(labels, key)
        numbered |= left_out


def _placed(wanted: Sequence[PointLabel], canvases: Sequence[_Canvas]) -> list[PointLabel]:
    """Place the labels in turn. One that has no room on every canvas is left out."""
    placed = []
    for label in wanted:
        if spot := _best_spot(label, canvases):
            placed.append(spot)
            for canvas in canvases:
                canvas.add(spot)
    return placed


def _best_spot(label: PointLabel, canvases: Sequence[_Canvas]) -> PointLabel | None:
    """Return a near spot that is off the lines, or else the nearest free one."""
    nearest = None
    for spot in _spots(label):
        if not all(canvas.has_room_for(spot) for canvas in canvases):
            continue
        is_near = max(abs(spot.dx), abs(spot.dy)) < _NAME_GAPS[-1]
        if is_near and all(canvas.is_off_the_lines(spot) for canvas in canvases):
            return spot
        nearest = nearest or spot
    return nearest


def _spots(label: PointLabel) -> Iterator[PointLabel]:
    """Yield the label at each place that it may take, the nearest first."""
    gaps = _ALL_GAPS if label.bold or label.text.isdigit() else _NAME_GAPS
    for gap, (across, down) in product(gaps, _DIRECTIONS):
        reach = gap * _UPRIGHT_FACTOR if down else gap
        if label.bold:
            reach += _STAR_ALLOWANCE
        yield replace(label, dx=round(across * reach), dy=round(down * reach), far=gap > gaps[0])


def _half_width(label: PointLabel) -> float:
    wide_letters = sum(unicodedata.east_asian_width(letter) in "WF" for letter in label.text)
    width = (len(label.text) + wide_letters) * _LETTER_WIDTH
    if label.bold:
        width *= _BOLD_FACTOR
    return width / 2 + 1
