"""A pilot's bill, accuracy and saving as they have gone, with marks for what happened."""

from collections.abc import Callable, Iterator
from statistics import median

from regime.live.status import Event, EventKind, RouteStatus
from regime.report.charts.colours import ACCENT, AMBER, GREEN, GREY, INK, LIMIT, RED
from regime.report.charts.plot import (
    Axis,
    ChartSeries,
    Marker,
    Plot,
    Point,
    extent,
    points_tick,
    share_tick,
)
from regime.report.units import Quality, dollars

_MARKS: dict[EventKind, tuple[str, str, Marker]] = {
    "serve": ("promotion", GREEN, "triangle"),
    "lapse": ("lapse", AMBER, "square"),
    "alarm": ("alarm", RED, "diamond"),
}
_HEADROOM = 0.1  # of the axis, so that the marks along the top cover no line
_NARROWEST_BOX = 0.005  # of the axis, so that a short run of samples still shows its range
_LEAST_CHANGE = 0.01  # that the axis shows to each side of 0
_LEAST_SECONDS = 1  # that the axis of time covers


def bill(status: RouteStatus) -> Plot:
    """Draw the bill as a share of the baseline's, with and without what the pilot itself spends."""
    x = _time(status)
    served: list[Point] = []
    net: list[Point] = []
    start = x.low
    for span in status.bills:
        served += [(start, span.served), (span.time, span.served)]
        net += [(start, span.net), (span.time, span.net)]
        start = span.time
    series = [
        _level(None, x, 1, GREY),
        ChartSeries("with samples and grades", net, INK, line="dotted"),
        ChartSeries("callers' requests", served, ACCENT, line="solid"),
    ]
    if status.budget is not None:
        series.append(_level("budget", x, status.budget, LIMIT))
    title = f"bill, as a share of {status.baseline}'s"
    top = max(extent(series)[1])
    y = Axis.around(title, (0, (1 + _HEADROOM) * top), share_tick, margin=0)
    return Plot(x, y, [*series, *_marks(status, y, lambda event: event.time)])


def accuracy(status: RouteStatus) -> Plot:
    """Draw the change of accuracy against the baseline over time, with its range and its limit.

    Each run of samples has a box of its own, so that a time without grades stays empty.
    """
    x = _time(status)
    y = _change_axis(status)
    series = [_level(None, x, 0, GREY)]
    narrowest = _NARROWEST_BOX * (x.high - x.low)
    for span in status.accuracies:
        change = span.change
        start = min(span.start, span.end - narrowest)
        end = max(span.end, span.start + narrowest)
        box = [(start, change.low), (end, change.low), (end, change.high), (start, change.high)]
        level = [(span.start, change.estimate), (span.end, change.estimate)]
        is_first = span is status.accuracies[0]
        series.append(ChartSeries("range" if is_first else None, box, ACCENT, line="area"))
        series.append(ChartSeries(None, level, ACCENT, line="solid"))
    middles = [((span.start + span.end) / 2, span.change.estimate) for span in status.accuracies]
    series.append(ChartSeries("estimate", middles, ACCENT, "dot"))
    if status.max_drop is not None:
        series.append(_level("limit", x, -status.max_drop, LIMIT))
    return Plot(x, y, [*series, *_marks(status, y, lambda event: event.time)])


def cuts_off_a_range(status: RouteStatus) -> bool:
    """Whether a range in the chart of `accuracy` goes on beyond its edge."""
    y = _change_axis(status)
    return any(span.change.low < y.low or span.change.high > y.high for span in status.accuracies)


def saving(status: RouteStatus) -> Plot:
    """Draw the dollars saved so far, net of samples and grades, against the requests served."""
    points = [(0, 0.0), *status.history]
    x = Axis.around("requests", (0, max(points[-1][0], status.requests)), _count, margin=0)
    y = Axis.around("saved, net", (net for _, net in points), _signed, margin=_HEADROOM)
    series = [_level(None, x, 0, GREY), ChartSeries(None, points, ACCENT, line="solid")]
    return Plot(x, y, [*series, *_marks(status, y, lambda event: event.requests)], height=160)


def _time(status: RouteStatus) -> Axis:
    """Make the one axis of time that a route's charts share."""
    times = [status.time]
    times += [event.time for event in status.events]
    times += [span.time for span in status.bills]
    times += [end for span in status.accuracies for end in (span.start, span.end)]
    return Axis.of_time(min(min(times), max(times) - _LEAST_SECONDS), max(times))


def _change_axis(status: RouteStatus) -> Axis:
    """Make the axis for the change of accuracy, which covers every estimate and the limit.

    An unusually wide range, as from a run of few samples, is cut off, or it would flatten the rest.
    """
    changes = [span.change for span in status.accuracies]
    reach = 2 * median(change.high - change.low for change in changes)
    values = [-_LEAST_CHANGE, _LEAST_CHANGE, -(status.max_drop or 0)]
    values += [max(change.low, change.estimate - reach) for change in changes]
    values += [min(change.high, change.estimate + reach) for change in changes]
    heading = Quality.stated_by(status).heading
    title = f"{heading}, in points against always {status.baseline}"
    return Axis.around(title, values, points_tick, margin=_HEADROOM)


def _level(name: str | None, x: Axis, value: float, colour: str) -> ChartSeries:
    return ChartSeries(name, x.across(value), colour, line="dashed")


def _marks(
    status: RouteStatus, y: Axis, position: Callable[[Event], float]
) -> Iterator[ChartSeries]:
    """Put a marker on the top edge for each event, and a line below each that is bad news."""
    for kind, (name, colour, marker) in _MARKS.items():
        places = [position(event) for event in status.events if event.kind == kind]
        yield ChartSeries(name, [(place, y.high) for place in places], colour, marker)
        if kind != "serve":  # a ladder may have 30 promotions
            for place in places:
                yield ChartSeries(None, y.upright(place), colour, line="solid")


def _count(requests: float) -> str:
    """Spell a number of requests for an axis. A tick between two whole numbers has no label."""
    return f"{requests:,.0f}" if requests == round(requests) else ""


def _signed(amount: float) -> str:
    sign = "−" if amount < 0 else ""
    return sign + dollars(abs(amount)).removesuffix(".00")
