"""What a pilot has saved, net, as its requests mount up."""

from collections.abc import Sequence

from regime.report.charts.plot import ACCENT, GREY, Axis, Plot, Series
from regime.report.units import dollars


def saving(history: Sequence[tuple[int, float]]) -> Plot:
    points = [(0, 0.0), *history]
    x = Axis.around("requests", (requests for requests, _ in points), "{:,.0f}".format, margin=0)
    y = Axis.around("saved, net", (net for _, net in points), _signed)
    even = Series(None, [(x.low, 0), (x.high, 0)], GREY, line="dashed")
    return Plot(x, y, [even, Series(None, points, ACCENT, line="solid")])


def _signed(amount: float) -> str:
    return "−" * (amount < 0) + dollars(abs(amount)).removesuffix(".00")
