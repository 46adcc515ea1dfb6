"""The three figures that can be watched, request by request: accuracy, the bill, and the gain."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from regime.arrays import Bools, Floats, Ints
from regime.certification import selective
from regime.certification.trend import Series, Trend
from regime.live.grades import Graded
from regime.live.period import moment
from regime.live.sample import Sample, rewarming
from regime.monitor.document import Look
from regime.runtime.certificate import Range
from regime.runtime.names import ABSTAIN
from regime.runtime.pricing import Weights

LATEST = 200  # sessions
_LOOKS = 150
OUTSIZE = 50  # times the average request
_ONE_OFFS = 2


class Costs(NamedTuple):
    """Of each sampled request; NaN where one is not known."""

    served: Floats
    baseline: Floats
    most: Floats  # of calling every model

    @classmethod
    def in_dollars(cls, samples: Sequence[Sample], baseline: str) -> "Costs":
        absent = 0.0 if baseline == ABSTAIN else math.nan
        rows = []
        for sample, dearer_by in zip(samples, rewarming(samples), strict=True):
            costs = {model: call.cost for model, call in sample.answers.items()}
            of_every_model = sum(cost for cost in costs.values() if cost > 0)
            warm = [call.cost if call.cost > 0 else 0 for call in sample.path]
            paid = sample.cost + sum(sample.unsampled(warm, dearer_by)) - sum(warm)
            rows.append((paid, costs.get(baseline, absent), of_every_model))
        served, fixed, every = np.array(rows, float).reshape(-1, 3).T
        return cls(served, fixed, np.fmax(every, served))

    @classmethod
    def as_in_table(
        cls, samples: Sequence[Sample], baseline: str, mean: Mapping[str, float]
    ) -> "Costs":
        """Each call at its action's mean cost there."""
        paths = (sample.path for sample in samples)
        served = np.array([sum(mean.get(call.model, math.nan) for call in path) for path in paths])
        fixed, most = mean.get(baseline, math.nan), sum(mean.values())
        return cls(served, np.full(len(served), fixed), np.full(len(served), most))

    @property
    def known(self) -> Bools:
        return ~np.isnan(self.served + self.baseline)

    def without_one_offs(self) -> tuple["Costs", int]:
        """With the dearest two scaled down to the next, if they are outsize; and how many were.

        A test must allow for more of whatever it has seen, so one huge request would blind it. A
        third shows that they recur, and then they all count in full.
        """
        most = np.nan_to_num(self.most)
        usual = np.sort(most)[:-_ONE_OFFS]
        if len(usual) < OUTSIZE or usual[-1] > OUTSIZE * usual.mean():
            return self, 0
        outsize = most > OUTSIZE * usual.mean()
        scale = np.divide(usual[-1], most, out=np.ones(len(most)), where=outsize)
        return Costs(*(own * scale for own in self)), int(outsize.sum())


class Rows:
    """A controller's sampled requests in order of time, against one baseline."""

    def __init__(self, samples: Sequence[Sample], baseline: str) -> None:
        self.samples, self.baseline = samples, baseline
        self.time = np.array([own.time for own in samples])
        self.weight = 1 / np.array([own.rate or 1 for own in samples])
        self.session = pd.factorize(np.array([own.session or own.id for own in samples], "O"))[0]
        kinds = pd.Series([(s.action, s.agree(s.action, baseline)) for s in samples], dtype="O")
        self.kind = pd.factorize(kinds)[0]


@dataclass(frozen=True)
class Measured:
    """A value for each of the rows. Higher is better, and NaN is not known."""

    rows: Rows
    value: Floats
    least: Floats  # that it could be, where it is not known
    most: Floats
    reach: Floats
    offset: float = 0.0
    # For a share of the bill: the values are what was left of `offset` times these costs.
    bill: Floats | None = None
    one_sided: bool = False  # the answers that got grades were all right, or all wrong
    negligible: float = selective.NEGLIGIBLE

    @cached_property
    def known(self) -> Bools:
        return ~np.isnan(self.value)

    @cached_property
    def span(self) -> slice:
        return selective.span(self.known)

    @cached_property
    def selective(self) -> bool:
        kind, session = self.rows.kind, self.rows.session
        return self.one_sided or selective.depends(self.known, kind, session, self.negligible)

    @cached_property
    def series(self) -> Series:
        return self._series(self.value, self.known)

    def trend(self, limit: float, delta: float, among: int = 1) -> Trend:
        floor = 0.0 if self.bill is not None else limit - self.offset
        return Trend(*self._extremes, floor, delta, among)

    def by_traffic(self) -> float:
        """The mean in which each request that was served counts alike."""
        return float(np.average(self.value[self.known], weights=self.rows.weight[self.known]))

    def figure(self, since: float = -math.inf, *, by_traffic: bool = False) -> float:
        """The plain estimate, from a time on."""
        if by_traffic:
            kept, weights = self.known, self.rows.weight[self.known]
            bill = (
                None if self.bill is None else float(np.average(self.bill[kept], weights=weights))
            )
            return float(self._shown(self.by_traffic(), bill))
        kept = self.series.time >= min(since, self.series.time[-1])
        requests = self.series.requests[kept]

        def mean(values: Floats) -> float:
            return float(np.average(values[kept], weights=requests))

        bill = None if self._bills is None else mean(self._bills)
        return float(self._shown(mean(self.series.value), bill))

    def range(self, delta: float) -> Range:
        return Range(**self.looks(delta)[-1].model_dump(include={"estimate", "low", "high"}))

    def looks(self, delta: float) -> list[Look]:
        """The figure as it stood at times along the way, and last as it stands."""
        series, (best, worst) = self.series, self._extremes
        at = np.unique(np.linspace(len(series) - 1, 0, _LOOKS).round().astype(int))
        times, count = series.time[at], at + 1

        def until(other: Series) -> Ints:
            if other is series:
                return at
            return np.maximum(np.searchsorted(other.time, times, "right") - 1, 0)

        def mean(values: Floats, last: int) -> Floats:
            start = np.maximum(count - last, 0)
            total = np.append(0, (values * series.requests).cumsum())
            requests = np.append(0, series.requests.cumsum())
            return (total[count] - total[start]) / (requests[count] - requests[start])

        bill, bill_lately = (
            None if self._bills is None else mean(self._bills, last)
            for last in (len(series), LATEST)
        )
        ends = worst.band(delta, until(worst)).low, best.band(delta, until(best)).high
        low, high = np.sort([self._shown(end, bill) for end in ends], axis=0)
        estimate = np.clip(self._shown(mean(series.value, len(series)), bill), low, high)
        latest = self._shown(mean(series.value, LATEST), bill_lately)
        columns = (times, series.requests.cumsum()[at], estimate, low, high, latest)
        return [
            Look(time=moment(when), requests=n, estimate=mid, low=below, high=above, latest=now)
            for when, n, mid, below, above, now in zip(*columns, strict=True)
        ]

    def _shown(self, mean: Floats | float, bill: Floats | float | None) -> Floats:
        if bill is None:
            return np.add(mean, self.offset)
        return np.maximum(self.offset - mean / np.maximum(bill, 1e-30), 0)

    @cached_property
    def _bills(self) -> Floats | None:
        return None if self.bill is None else self._series(self.bill, self.known).value

    @cached_property
    def _extremes(self) -> tuple[Series, Series]:
        if not self.selective:
            return self.series, self.series
        best, worst = (np.where(self.known, self.value, end) for end in (self.most, self.least))
        return self._series(best, self.span), self._series(worst, self.span)

    def _series(self, values: Floats, kept: Bools | slice) -> Series:
        rows = self.rows
        return Series.of(rows.time[kept], rows.session[kept], values[kept], self.reach[kept])


def accuracy_change(rows: Rows, grades: Sequence[Graded | None]) -> Measured:
    """Where the baseline itself answered the change is 0, but it counts only once it is graded.

    Otherwise those requests would all be in, and the others only in part.
    """
    pairs = [
        (own.correct[sample.action], own.correct[rows.baseline]) if own else (math.nan, math.nan)
        for sample, own in zip(rows.samples, grades, strict=True)
    ]
    served, fixed = np.array(pairs, float).reshape(-1, 2).T
    differs = np.array([sample.action != rows.baseline for sample in rows.samples], float)
    offered = np.array([bool(own and own.source == "feedback") for own in grades])
    return Measured(
        rows,
        np.clip(
            served - fixed, -1, 1
        ),  # two pairwise grades differ by more if neither is the reference's
        -differs,
        differs,
        np.ones(len(differs)),
        one_sided=selective.one_sided(served, offered),
    )


def bill_share(rows: Rows, costs: Costs, limit: float | None = None) -> Measured:
    """The interval is exact at `limit`, and close elsewhere. By default that is the estimate."""
    known = costs.known
    share = costs.served[known].sum() / costs.baseline[known].sum() if limit is None else limit
    most = np.where(known, costs.most, costs.most[known].max())
    reach = most * max(share, 1)
    left = share * costs.baseline - costs.served
    return Measured(rows, left, -most, share * most, reach, float(share), costs.baseline)


def gain(accuracy: Measured, costs: Costs, weights: Weights, from_risk: float) -> Measured:
    """`costs` are in the table's unit. Risk is not graded, so its part is given as a constant."""
    most = weights.cost * np.where(costs.known, costs.most, costs.most.max())
    saved = weights.cost * (costs.baseline - costs.served)
    return replace(
        accuracy,
        value=weights.correct * accuracy.value + saved,
        least=weights.correct * accuracy.least + np.where(costs.known, saved, -most),
        most=weights.correct * accuracy.most + np.where(costs.known, saved, most),
        reach=weights.correct + most,
        offset=from_risk,
    )
