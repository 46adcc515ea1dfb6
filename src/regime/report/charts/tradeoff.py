"""Accuracy against the bill: every model, the best random mix of them, and the choice."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from regime.report.alternatives import along, lower_hull, offered
from regime.report.charts.plot import (
    ACCENT,
    GREY,
    INK,
    LIMIT,
    Axis,
    Label,
    Labelling,
    Plot,
    Point,
    Series,
    extent,
    share_tick,
)
from regime.report.sentences import Document
from regime.report.units import Money, Quality
from regime.runtime.names import ABSTAIN

_WIDE_RANGE = 15  # of costs, beyond which the cheap models would crowd into a corner
_SEGMENTS = 48  # a straight line bends on a logarithmic axis
_Box = tuple[float, float, float, float]  # left, top, right, bottom, in pixels

# The widths of the plotting area that each labelling must suit; page.css switches between them.
_WIDTHS = {"tiny": (220, 250, 280), "narrow": (280, 380, 490), "wide": (490, 600, 700)}
_LETTER, _LINE, _MARKER = 7.2, 15, 5  # pixels, for a broad 12 px font
_GAPS = (9, 22, 36, 52, 70)
_DIRECTIONS = ((1, 0), (-1, 0), (0, -1), (0, 1), (1, 1), (-1, -1), (-1, 1), (1, -1))


def tradeoff(verdict: Document, curves: Document | None) -> Plot:
    money, fixed, action = (
        Money(verdict["cost_unit"]),
        verdict["fixed"],
        verdict["chosen"]["action"],
    )

    def place(point: Document) -> Point:
        return money.amount(point["cost"]), point["accuracy"]

    # Never right and free, abstaining would only squash the rest.
    models = {
        name: place(point)
        for name, point in sorted(fixed.items(), key=lambda pair: pair[1]["cost"])
        if name != ABSTAIN or point["accuracy"] or action == ABSTAIN
    }
    choice, base = place(verdict["controller"]), place(fixed[verdict["against"]["baseline"]])
    guess = verdict["best_guess"]
    guessed = (
        [_from(base, guess, "estimate", "estimate")] if guess and not guess["delivered"] else []
    )
    marks = [
        *_whiskers(verdict["against"], base, choice),
        Series("one model", list(models.values()), INK, "circle"),
        Series("best guess", guessed, ACCENT, "ring"),
        Series("the choice", [choice], ACCENT, "star"),
    ]
    costs, accuracies = extent(marks)
    if (goal := verdict["goal"]) and goal["kind"] == "max_drop":
        accuracies.append(max(base[1] - goal["limit"], 0))
    elif goal:
        costs.append(base[0] * goal["limit"])
    log = min(costs) > 0 and max(costs) > _WIDE_RANGE * min(costs)
    x = Axis.around(
        money.heading + " (log scale)" * log, costs + [0] * (not log), money.tick, log=log
    )
    y = Axis.around(Quality.of(verdict).heading, accuracies, share_tick, margin=0.1)
    y = Axis(y.title, y.low, y.high, [tick for tick in y.ticks if 0 <= tick[0] <= 1])

    others = [
        place(offer["controller"])
        for offer in (offered(verdict, curves) if curves else ())
        if offer["chosen"]["class"]
    ]
    behind = [
        Series("random mix of models", _mix(list(models.values()), log), GREY, line="dashed"),
        Series(
            "other controllers",
            [(a, b) for a, b in others if x.low <= a <= x.high and y.low <= b <= y.high],
            "#8fc1e0",
            "dot",
        ),
    ]
    if goal and goal["kind"] == "max_drop":
        behind.append(_limit("your floor", (x.low, accuracies[-1]), (x.high, accuracies[-1])))
    elif goal:
        behind.append(_limit("your budget", (costs[-1], y.low), (costs[-1], y.high)))
    own = {} if action is not None else {"This controller": choice}
    return labelled(Plot(x, y, behind + marks, height=300), models, own)


def _limit(name: str, *ends: Point) -> Series:
    return Series(name, ends, LIMIT, line="dotted")


def _from(base: Point, against: Document, bill: str, accuracy: str) -> Point:
    right = base[1] + against["accuracy_change"][accuracy]
    return base[0] * against["bill_share"][bill], min(max(right, 0), 1)


def _whiskers(against: Document, base: Point, choice: Point) -> Iterator[Series]:
    """The intervals of the differences, drawn from where the baseline is."""
    if against["bill_share"] and against["bill_share"]["low"] is not None:
        low, high = (_from(base, against, end, end) for end in ("low", "high"))
        yield Series(None, [(choice[0], low[1]), (choice[0], high[1])], ACCENT, line="solid")
        yield Series(None, [(low[0], choice[1]), (high[0], choice[1])], ACCENT, line="solid")


def _mix(models: list[Point], log: bool) -> list[Point]:
    corners = [(cost, -wrong) for cost, wrong in lower_hull([(a, -b) for a, b in models])]
    if len(corners) < 2:
        return []
    if not log:
        return corners
    low, high = corners[0][0], corners[-1][0]
    between = (low * (high / low) ** (step / _SEGMENTS) for step in range(1, _SEGMENTS))
    return sorted(corners + [(cost, along(corners, cost)) for cost in between])


def labelled(plot: Plot, names: Mapping[str, Point], own: Mapping[str, Point]) -> Plot:
    """`own` are set in bold. Those of `names` that have no room get a number, and a line in the key."""
    marked = (series for series in plot.series if series.marker not in (None, "dot"))
    points = [point for series in marked for point in series.points]

    def labelling(widths: Sequence[int], crowded: frozenset[str] = frozenset()) -> Labelling:
        key = {str(n): name for n, name in enumerate(filter(crowded.__contains__, names), start=1)}
        wanted = [Label(text, point, bold=True) for text, point in own.items()]
        wanted += [Label(number, names[name]) for number, name in key.items()]
        # From the right, where the good models bunch together.
        wanted += [Label(name, names[name]) for name in reversed([*names]) if name not in crowded]
        labels = _placed(plot, wanted, points, widths)
        if left_out := names.keys() - crowded - {label.text for label in labels}:
            return labelling(widths, crowded | left_out)
        return Labelling(labels, list(key.items()))

    return replace(plot, labellings={size: labelling(widths) for size, widths in _WIDTHS.items()})


def _placed(
    plot: Plot, wanted: Sequence[Label], points: Sequence[Point], widths: Sequence[int]
) -> list[Label]:
    """Each at the nearest free spot, off the lines if it can be. One that has none is left out."""

    def box(point: Point, width: int, dx: float, dy: float, across: float, down: float) -> _Box:
        x, y = plot.place(point)
        x, y = x * width / 100 + dx, y * plot.height / 100 + dy
        return x - across, y - down, x + across, y + down

    def boxes(label: Label) -> list[_Box]:
        across, down = _half_width(label), _LINE / 2
        dx, dy = label.dx + label.side[0] * across, label.dy + label.side[1] * down
        return [box(label.point, width, dx, dy, across, down) for width in widths]

    def strangers(label: Label, width: int) -> Iterator[_Box]:
        """It must be clearly nearer to its own point than to these."""
        room = _MARKER if label.text.isdigit() else _GAPS[0] + 2
        return (box(other, width, 0, 0, room + 4, room) for other in points if other != label.point)

    def free(label: Label) -> bool:
        return all(
            own[0] >= 0
            and own[2] <= width + 8
            and -8 <= own[1] <= plot.height - _LINE
            and not any(_overlap(own, other) for other in (*others, *strangers(label, width)))
            for own, width, others in zip(boxes(label), widths, taken, strict=True)
        )

    def clear_of_lines(label: Label) -> bool:
        return not any(
            _crosses(own, box(start, width, 0, 0, 0, 0)[:2], box(end, width, 0, 0, 0, 0)[:2])
            for own, width in zip(boxes(label), widths, strict=True)
            for start, end in segments
        )

    segments = [pair for own in plot.series if own.line for pair in pairwise(own.points)]
    taken: list[list[_Box]] = [[] for _ in widths]
    labels = []
    for spots in map(_spots, wanted):
        possible = list(filter(free, spots))
        near = (spot for spot in possible if max(abs(spot.dx), abs(spot.dy)) < _GAPS[2])
        if label := next(filter(clear_of_lines, near), next(iter(possible), None)):
            labels.append(label)
            for others, own in zip(taken, boxes(label), strict=True):
                others.append(own)
    return labels


def _spots(label: Label) -> Iterator[Label]:
    """A long name far from its point would be a puzzle, and a number would not."""
    for gap in _GAPS if label.bold or label.text.isdigit() else _GAPS[:3]:
        for x, y in _DIRECTIONS:
            reach = gap * (0.7 if y else 1) + 4 * label.bold
            yield replace(label, dx=round(x * reach), dy=round(y * reach), far=gap > _GAPS[0])


def _half_width(label: Label) -> float:
    letters = sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in label.text)
    return letters * _LETTER * (1.05 if label.bold else 1) / 2 + 1


def _crosses(box: _Box, start: Point, end: Point) -> bool:
    """Whether a segment enters the box: it reaches it, and has corners on both of its sides."""
    (x, y), (to_x, to_y) = start, end
    if not _overlap(box, (min(x, to_x), min(y, to_y), max(x, to_x), max(y, to_y))):
        return False
    sides = {(to_x - x) * (b - y) > (to_y - y) * (a - x) for a in box[::2] for b in box[1::2]}
    return len(sides) == 2


def _overlap(one: _Box, other: _Box) -> bool:
    return one[0] < other[2] and other[0] < one[2] and one[1] < other[3] and other[1] < one[3]
