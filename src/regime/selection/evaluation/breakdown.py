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
from regime.runtime.certificate import Certificate, Check, Range
from regime.runtime.goal import Goal, Segment
from regime.runtime.names import TEXT, split
from regime.runtime.stored import Stored, unless_empty
from regime.selection.evaluation.latency import (
    FirstToken,
    Latency,
    Percentiles,
    first_token_of,
    fixed_latencies,
    latency_of,
)
from regime.table.outcomes import Outcomes

_MOST_LEVELS = 50  # of a category that nobody asked about
_PROBABLE = 0.8  # a segment with this chance of losing too much is worth a warning


class SegmentFigures(Segment):
    rows: int  # behind its figures
    limit: float | None  # the most that it may lose, if it is protected
    accuracy_change: Range
    bill_share: float | None  # None if the baseline is free there


class Breakdown(Stored):
    """The part that verdict.json and evaluation.json share."""

    segments: list[SegmentFigures] | None
    losing: list[Segment]  # those that are proved to lose more than the goal allows
    probably_losing: list[Segment] = unless_empty([])  # and others that probably do
    kept_on_baseline: list[Segment]
    latency: Latency | None
    first_token: FirstToken | None
    fixed_latency: dict[str, Percentiles] = unless_empty({})  # of each timed action


def breakdown(evidence: Evidence, goal: Goal, baseline: str, certificate: Certificate) -> Breakdown:
    """Break the evidence down by the protected segments, and by the levels of every small category."""
    delta = certificate.delta
    checks = {check.segment: check for check in certificate.checks if check.segment}
    unprotected = [segment for segment in _segments(evidence.outcomes) if segment not in checks]
    draws = [evidence.draws("accuracy_change", baseline, segment) for segment in unprotected]
    draws = _of_one_length(draws)
    ranges = betting.ranges(draws, [None] * len(draws), delta) if draws else []

    losing: list[Segment] = []
    probably_losing: list[Segment] = []
    if goal.kind == "max_drop" and draws:
        draws_by_segment = dict(zip(unprotected, draws, strict=True))
        losing, probably_losing = losers(draws_by_segment, ranges, goal.limit, delta)

    always_baseline = Results.always(baseline, evidence.outcomes)
    changes: dict[Segment, Range | None] = dict(zip(unprotected, ranges, strict=True))
    changes |= {segment: check.found for segment, check in checks.items()}
    segments = [
        _segment_figures(segment, changes[segment], checks.get(segment), evidence, always_baseline)
        for segment in sorted(changes, key=lambda segment: (segment.column, segment.level))
    ]
    guard = evidence.policy.guard
    has_deadline = any(constraint.seconds for constraint in goal.constraints)
    return Breakdown(
        segments=segments or None,
        losing=losing,
        probably_losing=probably_losing,
        kept_on_baseline=[segment for segment in checks if guard and guard.keeps(segment)],
        latency=latency_of(evidence.results, always_baseline),
        first_token=first_token_of(evidence.results, always_baseline) if has_deadline else None,
        fixed_latency=fixed_latencies(evidence.outcomes),
    )


def _segment_figures(
    segment: Segment,
    change: Range | None,
    check: Check | None,
    evidence: Evidence,
    always_baseline: Results,
) -> SegmentFigures:
    inside = evidence.outcomes.inside(segment)
    bill = evidence.results.cost[inside].sum()
    baseline_bill = always_baseline.cost[inside].sum()
    return SegmentFigures(
        **dict(segment),
        rows=inside.sum(),
        limit=abs(check.limit) if check else None,
        accuracy_change=change or Range(estimate=0, low=-1, high=1),
        bill_share=bill / baseline_bill if baseline_bill else None,
    )


def losers(
    changes: Mapping[Segment, Draws], ranges: Sequence[Range], limit: float, delta: float
) -> tuple[list[Segment], list[Segment]]:
    """Return the segments that are proved to lose more than the limit, and the others that probably do."""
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
    """Estimate each segment's chance of losing more than the limit, by empirical Bayes.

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
    """Return the squared standard error of its estimate, as if one more row had been lost."""
    residuals = change.value - change.estimate * change.weight
    return float((residuals @ residuals + 1) / change.weight.sum() ** 2)


def _variance_between(estimates: Floats, noise: Floats) -> float:
    """Estimate the variance of the true values behind these estimates, by DerSimonian and Laird's method."""
    if len(estimates) < 2:
        return 0.0
    weights = 1 / noise
    scatter = weights @ (estimates - np.average(estimates, weights=weights)) ** 2
    excess = max(scatter - (len(estimates) - 1), 0)
    return float(excess / (weights.sum() - weights @ weights / weights.sum()))


def _segments(outcomes: Outcomes) -> Iterator[Segment]:
    """Yield the levels of each category that is known before any call, unless it has too many."""
    for column in (*outcomes.signals, *outcomes.priors):
        values = outcomes.column(column)
        if split(column)[0] not in ("input", "prior") or column == TEXT or values.dtype == float:
            continue
        levels = values.unique()
        if 1 < len(levels) <= _MOST_LEVELS:
            yield from (Segment(column=column, level=level) for level in sorted(levels))


def _of_one_length(draws: list[Draws]) -> list[Draws]:
    """Pad each segment's draws with zeros to one length, so that all can be tested in one array.

    A segment's groups keep their order, and are spaced evenly.
    """
    longest = max((np.count_nonzero(segment.weight) for segment in draws), default=0)

    def spread(segment: Draws) -> Draws:
        inside = np.flatnonzero(segment.weight)
        places = np.arange(len(inside)) * longest // len(inside)
        value, weight = np.zeros((2, longest))
        value[places] = segment.value[inside]
        weight[places] = segment.weight[inside]
        return segment._replace(value=value, weight=weight)

    return [spread(segment) for segment in draws]
