"""A controller in production over time: its intervals, its spend and its shares."""

from collections.abc import Sequence
from itertools import accumulate, cycle, pairwise
from typing import NamedTuple

from regime.live.monitor.document import Section, Span
from regime.live.monitor.measures import LATEST_SESSIONS
from regime.report.charts import colours
from regime.report.charts.colours import ACCENT, GREY, LIMIT
from regime.report.charts.plot import Axis, ChartSeries, Plot, extent, points_tick, share_tick
from regime.report.monitor_words import FIGURE_WORDS
from regime.report.units import dollars, plain
from regime.runtime.goal import Figure

POOLED = 100  # the fewest requests in a step of the shares; a few alone would look like a collapse
_UNSETTLED = 0.3  # the share of the history in which the interval is too wide to set the scale
_TICKS = {"accuracy_change": points_tick, "bill_share": share_tick, "gain": plain}
_ACTION_COLOURS = (
    colours.BLUE,
    colours.VERMILION,
    colours.GREEN,
    colours.PINK,
    colours.AMBER,
    colours.SKY,
    colours.INK,
)


def interval(section: Section, measure: Figure) -> Plot:
    """Draw a figure's estimate and interval over time, with its limit and any alarm."""
    history = section.history.looks[measure]
    estimates = [(entry.time.timestamp(), entry.estimate) for entry in history]
    lows = [(entry.time.timestamp(), entry.low) for entry in history]
    highs = [(entry.time.timestamp(), entry.high) for entry in history]
    latest = [
        (entry.time.timestamp(), entry.latest)
        for entry in history
        if entry.requests > LATEST_SESSIONS
    ]

    x = _time_axis(section)
    limit = []
    alarm = None
    if section.watched and section.watched.measure == measure:
        limit = x.across(section.watched.limit)
        alarm = section.fall.alarm if section.fall else None

    settled = int(_UNSETTLED * len(history))
    heights = [height for _, height in (*lows[settled:], *highs[settled:], *latest, *limit)]
    title = f"{FIGURE_WORDS[measure].heading}, against always {section.baseline}"
    y = Axis.around(title, heights, _TICKS[measure])

    is_one_moment = len({time for time, _ in estimates}) == 1  # then a line would not show
    series = [
        ChartSeries("interval", [*lows, *reversed(highs)], ACCENT, line="area"),
        ChartSeries("all so far", estimates, ACCENT, "dot" if is_one_moment else None, "solid"),
        ChartSeries(f"latest {LATEST_SESSIONS}", latest, GREY, line="solid"),
        ChartSeries("limit", limit, LIMIT, line="dashed"),
        ChartSeries("alarm", y.upright(alarm.timestamp()) if alarm else [], LIMIT, line="solid"),
    ]
    return Plot(x, y, series, height=260)


def spend(section: Section) -> Plot:
    """Draw the dollars spent so far, beside what the baseline would have cost."""
    spans = section.history.traffic
    edges = _edges(section)
    spent = accumulate((span.spend for span in spans), initial=0.0)
    series = [ChartSeries("spent", list(zip(edges, spent, strict=True)), ACCENT, line="solid")]
    if section.money.baseline and section.money.saved is not None:
        mean_cost = section.money.baseline / section.requests
        bill = accumulate((span.requests * mean_cost for span in spans), initial=0.0)
        name = f"always {section.baseline}, at its mean cost"
        series.append(ChartSeries(name, list(zip(edges, bill, strict=True)), GREY, line="dashed"))
    _, amounts = extent(series)
    y = Axis.around("dollars so far", amounts, lambda amount: dollars(amount).removesuffix(".00"))
    return Plot(_time_axis(section), y, series)


class _Step(NamedTuple):
    """Neighbouring spans of the traffic, pooled."""

    start: float
    end: float
    spans: Sequence[Span]

    def share_of(self, action: str) -> float:
        answered = sum(span.requests * span.shares.get(action, 0) for span in self.spans)
        return answered / sum(span.requests for span in self.spans)


def shares(section: Section) -> Plot:
    """Draw each action's share of the requests over time, beside the share that was promised."""
    x = _time_axis(section)
    steps = _steps(section)
    promised = section.promised_shares or {}
    taken = [action for span in section.history.traffic for action in span.shares]
    in_order = dict.fromkeys([*promised, *section.shares, *taken])
    actions = [action for action in in_order if action in taken or promised.get(action)]

    series = []
    for action, colour in zip(actions, cycle(_ACTION_COLOURS)):
        points = []
        for step in steps:
            share = step.share_of(action)
            points += [(step.start, share), (step.end, share)]
        series.append(ChartSeries(action, points, colour, line="solid"))
        if action in promised:
            series.append(ChartSeries(None, x.across(promised[action]), colour, line="dotted"))
    y = Axis.around("share of requests answered", (0, 1), share_tick, margin=0.02)
    return Plot(x, y, series)


def _steps(section: Section) -> list[_Step]:
    """Pool the traffic's spans into steps of at least `POOLED` requests, or else into one step."""
    spans = section.history.traffic
    edges = _edges(section)
    requests_before = list(accumulate((span.requests for span in spans), initial=0))
    total = requests_before[-1]
    cuts = [0]
    for position, before in enumerate(requests_before):
        since_last_cut = before - requests_before[cuts[-1]]
        if min(since_last_cut, total - before) >= POOLED:
            cuts.append(position)
    cuts.append(len(spans))
    return [_Step(edges[start], edges[end], spans[start:end]) for start, end in pairwise(cuts)]


def _edges(section: Section) -> list[float]:
    """Return when each span of the traffic starts, and when the last one ends."""
    starts = [span.start.timestamp() for span in section.history.traffic]
    return [*starts, starts[-1] + section.history.seconds]


def _time_axis(section: Section) -> Axis:
    edges = _edges(section)
    return Axis.of_time(edges[0], edges[-1])
