"""What the average hides: each segment's figures, and how long callers wait. No certificate rests on them."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress

import numpy as np
from scipy.special import ndtr

from regime.arrays import Floats
from regime.certification import betting
from regime.certification.betting import Draws
from regime.certification.certifier import Evidence
from regime.certification.constraints import TIE
from regime.certification.results import Results
from regime.runtime.certificate import Certificate, Range
from regime.runtime.goal import Goal, Segment
from regime.runtime.names import TEXT, split
from regime.runtime.stored import Stored, unless_empty
from regime.table.outcomes import Outcomes

_MOST_LEVELS = 50  # of a category that nobody asked about
_PROBABLE = 0.8


class SegmentFigures(Segment):
    rows: int  # behind its figures
    limit: float | None  # the most that it may lose, if it is protected
    accuracy_change: Range
    bill_share: float | None  # None if the baseline is free there


class Percentiles(Stored):
    """Seconds."""

    p50: float
    p95: float


class Latency(Percentiles):
    baseline_p50: float
    baseline_p95: float


class FirstToken(Latency):
    """Without times for the models' own first tokens, it is the wait before the answering call begins."""

    complete: bool


class Breakdown(Stored):
    segments: list[SegmentFigures] | None
    losing: list[Segment]  # those that are proved to lose more than the goal allows
    probably_losing: list[Segment] = unless_empty([])  # and others that probably do
    kept_on_baseline: list[Segment]
    latency: Latency | None
    first_token: FirstToken | None
    fixed_latency: dict[str, Percentiles] = unless_empty({})  # of each timed action


def breakdown(evidence: Evidence, goal: Goal, baseline: str, found: Certificate) -> Breakdown:
    ours, theirs = evidence.results, Results.always(baseline, evidence.outcomes)
    checks = {check.segment: check for check in found.checks if check.segment}
    shown = list(dict.fromkeys([*checks, *_levels(evidence.outcomes)]))
    others = [segment for segment in shown if segment not in checks]
    draws = _alike([evidence.draws("accuracy_change", baseline, own) for own in others])
    ranges = betting.ranges(draws, [None] * len(draws), found.delta) if draws else []
    changes = dict(zip(others, ranges, strict=True)) | {s: c.found for s, c in checks.items()}

    def figures(segment: Segment) -> SegmentFigures:
        inside = evidence.outcomes.inside(segment)
        full = theirs.cost[inside].sum()
        return SegmentFigures(
            **dict(segment),
            rows=inside.sum(),
            limit=abs(checks[segment].limit) if segment in checks else None,
            accuracy_change=changes[segment] or Range(estimate=0, low=-1, high=1),
            bill_share=ours.cost[inside].sum() / full if full else None,
        )

    losing: list[Segment] = []
    probably_losing: list[Segment] = []
    if goal.kind == "max_drop" and draws:
        losing, probably_losing = losers(
            dict(zip(others, draws, strict=True)), ranges, goal.limit, found.delta
        )
    guard, timed = evidence.policy.guard, any(own.seconds for own in goal.constraints)
    return Breakdown(
        segments=[figures(own) for own in sorted(shown, key=lambda s: (s.column, s.level))] or None,
        losing=losing,
        probably_losing=probably_losing,
        kept_on_baseline=[own for own in checks if guard and guard.keeps(own)],
        latency=_latency(ours.shares, ours.seconds, theirs.seconds),
        first_token=_first_token(ours, theirs) if timed else None,
        fixed_latency=dict(_fixed_latency(evidence.outcomes)),
    )


def losers(
    changes: Mapping[Segment, Draws], ranges: Sequence[Range], limit: float, delta: float
) -> tuple[list[Segment], list[Segment]]:
    """The segments that are proved to lose more than the limit, and the others that probably do."""
    beyond = np.array([change.negated().slack(limit + TIE) for change in changes.values()])
    width = next(iter(changes.values())).width
    # They share delta, so that of many small segments none is named by chance.
    proved = betting.passes(beyond, delta / len(changes), width)
    losing = list(compress(changes, proved))
    chances = _chances_of_losing(changes, limit)
    probably_losing = [
        segment
        for segment, ends in zip(changes, ranges, strict=True)
        if segment not in losing and (chances[segment] >= _PROBABLE or ends.high < -limit)
    ]
    return losing, probably_losing


def _chances_of_losing(changes: Mapping[Segment, Draws], limit: float) -> dict[Segment, float]:
    """Each segment's chance of losing more than the limit, by empirical Bayes.

    A level is drawn towards its category's mean as far as the levels differ by noise alone. So of
    many small and sound levels, the unluckiest is seldom given a high chance.
    """
    chances: dict[Segment, float] = {}
    for column in dict.fromkeys(segment.column for segment in changes):
        levels = [segment for segment in changes if segment.column == column]
        estimates = np.array([changes[level].estimate for level in levels])
        noise = np.array([_squared_error(changes[level]) for level in levels])
        between = _variance_between(estimates, noise)
        mean = np.average(estimates, weights=1 / (noise + between))
        trust = between / (between + noise)
        expected = mean + trust * (estimates - mean)
        doubt = trust * noise + (1 - trust) ** 2 / (1 / (noise + between)).sum()
        chances.update(zip(levels, ndtr((-limit - expected) / np.sqrt(doubt)), strict=True))
    return chances


def _squared_error(change: Draws) -> float:
    """Of its estimate, as if one more row had been lost."""
    residuals = change.value - change.estimate * change.weight
    return float((residuals @ residuals + 1) / change.weight.sum() ** 2)


def _variance_between(estimates: Floats, noise: Floats) -> float:
    """Of the true values behind these estimates, by DerSimonian and Laird's method."""
    if len(estimates) < 2:
        return 0.0
    weights = 1 / noise
    scatter = weights @ (estimates - np.average(estimates, weights=weights)) ** 2
    excess = max(scatter - (len(estimates) - 1), 0)
    return float(excess / (weights.sum() - weights @ weights / weights.sum()))


def _fixed_latency(outcomes: Outcomes) -> Iterator[tuple[str, Percentiles]]:
    for action in outcomes.actions:
        always = Results.always(action, outcomes)
        if latency := _latency(always.shares, always.seconds, always.seconds):
            yield action, Percentiles(p50=latency.p50, p95=latency.p95)


def _levels(outcomes: Outcomes) -> Iterator[Segment]:
    for column in (*outcomes.signals, *outcomes.priors):
        values = outcomes.column(column)
        if split(column)[0] in ("input", "prior") and column != TEXT and values.dtype != float:
            levels = values.unique()
            if 1 < len(levels) <= _MOST_LEVELS:
                yield from (Segment(column=column, level=level) for level in sorted(levels))


def _alike(draws: list[Draws]) -> list[Draws]:
    """Of one length, to be tested together: each segment's own groups, spread evenly over the longest's."""
    longest = max((np.count_nonzero(own.weight) for own in draws), default=0)

    def spread(own: Draws) -> Draws:
        inside, both = np.flatnonzero(own.weight), np.zeros((2, longest))
        both[:, np.arange(len(inside)) * longest // len(inside)] = (
            own.value[inside],
            own.weight[inside],
        )
        return own._replace(value=both[0], weight=both[1])

    return list(map(spread, draws))


def _latency(shares: Floats, ours: Floats | None, theirs: Floats | None) -> Latency | None:
    """On the rows that have both times, if most do."""
    if ours is None or theirs is None:
        return None
    known = ~np.isnan(ours.sum(axis=0) + theirs[0])
    if known.mean() < 0.5:
        return None
    weights = np.repeat(shares, known.sum())
    p50, p95 = np.quantile(
        ours[:, known].ravel(), (0.5, 0.95), method="inverted_cdf", weights=weights
    )
    then = np.quantile(theirs[0, known], (0.5, 0.95), method="inverted_cdf")
    return Latency(p50=p50, p95=p95, baseline_p50=then[0], baseline_p95=then[1])


def _first_token(ours: Results, theirs: Results) -> FirstToken | None:
    """An answer that the controller reads is made whole before any of it is sent."""
    if whole := _latency(ours.shares, ours.first_token, theirs.first_token):
        return FirstToken(**dict(whole), complete=True)
    waits = _latency(ours.shares, ours.wait, theirs.wait)
    return FirstToken(**dict(waits), complete=False) if waits else None
