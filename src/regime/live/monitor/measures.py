"""The three figures that can be watched, request by request: accuracy, the bill, and the gain.

The *gain* is how much lower the controller's weighted loss is than the baseline's. A *session* is a
group of related requests, which counts as one piece of evidence.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from regime.arrays import Bools, Floats, Ints
from regime.certification import missing_grades
from regime.certification.trend import Series, Trend
from regime.live.grades import SampleGrades
from regime.live.monitor.document import Look
from regime.live.period import moment
from regime.live.sample import UNANSWERED, LoggedSample, rewarming
from regime.runtime.certificate import Range
from regime.runtime.names import ABSTAIN
from regime.runtime.pricing import Weights

LATEST_SESSIONS = 200  # sessions in a figure's "latest" value: few enough to show a recovery
_LOOKS = 150  # points in a figure's chart
OUTSIZE = 50  # times the average request's cost, above which one request drowns the others
_ONE_OFFS = 2  # outsize requests that are taken for accidents
_LEAST_BILL = 1e-30  # so that a free baseline causes no division by zero


class RequestCosts(NamedTuple):
    """What each sampled request cost. NaN where that is not known."""

    served: Floats  # the caller's path
    baseline: Floats
    most: Floats  # calling every model

    @classmethod
    def in_dollars(cls, samples: Sequence[LoggedSample], baseline: str) -> "RequestCosts":
        """Take the costs from the log, without the discount of caches that only sampling kept warm."""
        without_a_call = 0.0 if baseline == ABSTAIN else math.nan
        rows = []
        for sample, dearer_by in zip(samples, rewarming(samples), strict=True):
            costs = {model: call.cost for model, call in sample.answers.items()}
            of_every_model = sum(cost for cost in costs.values() if cost > 0)
            warm = [call.cost if call.cost > 0 else 0 for call in sample.path]
            paid = sample.cost + sum(sample.unsampled(warm, dearer_by)) - sum(warm)
            rows.append((paid, costs.get(baseline, without_a_call), of_every_model))
        served, of_baseline, of_all = np.array(rows, float).reshape(-1, 3).T
        return cls(served, of_baseline, np.fmax(of_all, served))

    @classmethod
    def as_in_table(
        cls, samples: Sequence[LoggedSample], baseline: str, mean_costs: Mapping[str, float]
    ) -> "RequestCosts":
        """Count each call at its action's mean cost in the training table."""

        def cost_of_path(sample: LoggedSample) -> float:
            return sum(mean_costs.get(call.model, math.nan) for call in sample.path)

        return cls(
            served=np.array([cost_of_path(sample) for sample in samples]),
            baseline=np.full(len(samples), mean_costs.get(baseline, math.nan)),
            most=np.full(len(samples), sum(mean_costs.values())),
        )

    def zeroed(self, rows: Bools) -> "RequestCosts":
        """Return the costs with 0 in these rows."""
        return RequestCosts(*(np.where(rows, 0, column) for column in self))

    def in_units_of(self, dollars: float) -> "RequestCosts":
        return RequestCosts(*(column / dollars for column in self))

    def exceed(self, budget: float) -> bool:
        """Whether the known costs come to more than this share of the baseline's."""
        return bool(self.served[self.known].sum() > budget * self.baseline[self.known].sum())

    @property
    def known(self) -> Bools:
        return ~np.isnan(self.served + self.baseline)

    def without_one_offs(self) -> tuple["RequestCosts", int]:
        """Scale the dearest two requests down to the third, if they dwarf the average.

        Returns the costs, and how many were scaled. A test must allow for more of whatever it has
        seen, so one huge request would blind it. A third shows that they recur, and then all count
        in full.
        """
        most = np.nan_to_num(self.most)
        usual = np.sort(most)[:-_ONE_OFFS]
        if len(usual) < OUTSIZE or usual[-1] > OUTSIZE * usual.mean():
            return self, 0
        outsize = most > OUTSIZE * usual.mean()
        scale = np.divide(usual[-1], most, out=np.ones(len(most)), where=outsize)
        return RequestCosts(*(column * scale for column in self)), int(outsize.sum())


class SampledRows:
    """A controller's sampled requests in order of time, against one baseline."""

    def __init__(self, samples: Sequence[LoggedSample], baseline: str) -> None:
        self.samples = samples
        self.baseline = baseline
        self.time = np.array([sample.time for sample in samples])
        # How many served requests each stands for.
        self.weight = 1 / np.array([sample.rate or 1 for sample in samples])
        self.unanswered = np.array([sample.action == UNANSWERED for sample in samples], bool)
        sessions = [sample.session or sample.id for sample in samples]
        self.session = pd.factorize(np.array(sessions, "O"))[0]
        # If some kinds of request get grades more often than others, the grading is selective.
        kinds = [(sample.action, sample.agree(sample.action, baseline)) for sample in samples]
        self.kind = pd.factorize(pd.Series(kinds, dtype="O"))[0]


@dataclass(frozen=True)
class MeasuredFigure:
    """One figure, with a value for each sampled request. Higher is better, and NaN is not known.

    The figure is the mean value plus `offset`. A share of the bill is a ratio, so it differs: each
    value is `offset` times the baseline's cost, less what was paid, and the figure is `offset`
    less the mean value over the mean `bill`.
    """

    rows: SampledRows
    value: Floats
    # The least and the most that each value could be, where it is not known.
    least: Floats
    most: Floats
    reach: Floats  # how far each value could be from 0, which the test must allow for
    offset: float = 0.0
    bill: Floats | None = None  # the baseline's costs, for a share of the bill
    one_sided: bool = False  # the answers that got grades were all right, or all wrong
    negligible: float = (
        missing_grades.NEGLIGIBLE
    )  # the share of unknown values that can bias nothing

    @cached_property
    def known(self) -> Bools:
        return ~np.isnan(self.value)

    @cached_property
    def span(self) -> slice:
        """The rows from the first known value to the last."""
        return missing_grades.span(self.known)

    @property
    def waiting(self) -> int:
        """The number of rows after the last known value."""
        return len(self.known) - self.span.stop

    @cached_property
    def selective(self) -> bool:
        """Whether the answers affect which values are known, so that those may be biased."""
        rows = self.rows
        return self.one_sided or missing_grades.depends(
            self.known, rows.kind, rows.session, self.negligible
        )

    @cached_property
    def series(self) -> Series:
        """The known values, with one entry for each session."""
        return self._series(self.value, self.known)

    def trend(self, limit: float, delta: float, among: int = 1) -> Trend:
        """Test the figure against a limit, as one `among` so many tests that share delta."""
        floor = 0.0 if self.bill is not None else limit - self.offset
        return Trend(*self._best_and_worst, floor, delta, among)

    def mean_by_traffic(self) -> float:
        """Average the known values, each weighted by the requests that its sample stands for."""
        return self._weighted_by_traffic(self.value)

    def estimate_by_traffic(self) -> float:
        """Estimate the figure, with each sample weighted by the requests that it stands for."""
        bill = None if self.bill is None else self._weighted_by_traffic(self.bill)
        return float(self._as_figure(self.mean_by_traffic(), bill))

    def estimate(self, since: float = -math.inf) -> float:
        """Estimate the figure from a time on, with each sampled request counting alike."""
        kept = self.series.time >= min(since, self.series.time[-1])
        requests = self.series.requests[kept]

        def mean(values: Floats) -> float:
            return float(np.average(values[kept], weights=requests))

        bill = None if self._bills is None else mean(self._bills)
        return float(self._as_figure(mean(self.series.value), bill))

    def range(self, delta: float) -> Range:
        """Return the figure as it stands, with its interval."""
        now = self.looks(delta)[-1]
        return Range(estimate=now.estimate, low=now.low, high=now.high)

    def looks(self, delta: float) -> list[Look]:
        """Return the figure's estimate and interval over time, ending now, for its chart."""
        series = self.series
        best, worst = self._best_and_worst
        positions = np.unique(np.linspace(len(series) - 1, 0, _LOOKS).round().astype(int))
        times = series.time[positions]

        def positions_in(other: Series) -> Ints:
            if other is series:
                return positions
            return np.maximum(np.searchsorted(other.time, times, "right") - 1, 0)

        mean, bill = self._running_means(positions, window=len(series))
        lowest = self._as_figure(worst.band(delta, positions_in(worst)).low, bill)
        highest = self._as_figure(best.band(delta, positions_in(best)).high, bill)
        low, high = np.sort([lowest, highest], axis=0)  # a share of the bill falls as values rise
        estimate = np.clip(self._as_figure(mean, bill), low, high)
        latest = self._as_figure(*self._running_means(positions, window=LATEST_SESSIONS))
        requests = series.requests.cumsum()[positions]
        return [
            Look(
                time=moment(time),
                requests=requests[look],
                estimate=estimate[look],
                low=low[look],
                high=high[look],
                latest=latest[look],
            )
            for look, time in enumerate(times)
        ]

    def _running_means(self, positions: Ints, window: int) -> tuple[Floats, Floats | None]:
        """Average the value, and any bill, over the `window` sessions that end at each position."""
        weights = self.series.requests
        stop = positions + 1
        start = np.maximum(stop - window, 0)
        requests = np.append(0, weights.cumsum())

        def mean(values: Floats) -> Floats:
            total = np.append(0, (values * weights).cumsum())
            return (total[stop] - total[start]) / (requests[stop] - requests[start])

        return mean(self.series.value), None if self._bills is None else mean(self._bills)

    def _weighted_by_traffic(self, values: Floats) -> float:
        return float(np.average(values[self.known], weights=self.rows.weight[self.known]))

    def _as_figure(self, mean: Floats | float, bill: Floats | float | None) -> Floats:
        """Turn a mean value into the figure that users see."""
        if bill is None:
            return np.add(mean, self.offset)
        return np.maximum(self.offset - mean / np.maximum(bill, _LEAST_BILL), 0)

    @cached_property
    def _bills(self) -> Floats | None:
        """The baseline's cost in each entry of `series`."""
        return None if self.bill is None else self._series(self.bill, self.known).value

    @cached_property
    def _best_and_worst(self) -> tuple[Series, Series]:
        """The series with each unknown value at its best, and at its worst, if they may be biased."""
        if not self.selective:
            return self.series, self.series
        best = np.where(self.known, self.value, self.most)
        worst = np.where(self.known, self.value, self.least)
        return self._series(best, self.span), self._series(worst, self.span)

    def _series(self, values: Floats, kept: Bools | slice) -> Series:
        rows = self.rows
        return Series.of(rows.time[kept], rows.session[kept], values[kept], self.reach[kept])


def accuracy_change(rows: SampledRows, grades: Sequence[SampleGrades | None]) -> MeasuredFigure:
    """Measure the grade of each answer that was served, less the baseline's.

    Where the baseline itself answered the change is 0, but it counts only once it is graded.
    Otherwise those requests would all be in, and the others only in part.
    """
    served = np.full(len(grades), math.nan)
    of_baseline = np.full(len(grades), math.nan)
    for row, (sample, grade) in enumerate(zip(rows.samples, grades, strict=True)):
        if grade:
            served[row] = grade.correct[sample.action]
            of_baseline[row] = grade.correct[rows.baseline]
    differs = np.array([sample.action != rows.baseline for sample in rows.samples], float)
    by_feedback = np.array([bool(grade and grade.source == "feedback") for grade in grades])
    return MeasuredFigure(
        rows,
        # Two pairwise grades can differ by more than 1, if neither is the reference's.
        value=np.clip(served - of_baseline, -1, 1),
        least=-differs,
        most=differs,
        reach=np.ones(len(differs)),
        one_sided=missing_grades.one_sided(served, by_feedback),
    )


def bill_share(
    rows: SampledRows, costs: RequestCosts, limit: float | None = None
) -> MeasuredFigure:
    """Measure what was paid, as a share of the baseline's bill.

    The interval is exact at `limit`, and close elsewhere. By default the limit is the estimate.
    """
    known = costs.known
    share = limit
    if share is None:
        share = costs.served[known].sum() / costs.baseline[known].sum()
    dearest = np.where(known, costs.most, costs.most[known].max())
    return MeasuredFigure(
        rows,
        value=share * costs.baseline - costs.served,
        least=-dearest,
        most=share * dearest,
        reach=dearest * max(share, 1),
        offset=float(share),
        bill=costs.baseline,
    )


def gain(
    accuracy: MeasuredFigure, costs: RequestCosts, weights: Weights, from_risk: float
) -> MeasuredFigure:
    """Measure how much lower the weighted loss is than the baseline's.

    `costs` are in the table's unit. Risk is not graded, so its part is the constant `from_risk`.
    """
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
