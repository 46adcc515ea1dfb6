"""Decides whether one controller keeps one constraint; and if that is not known, says why not."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from regime.certification.betting import roughly
from regime.certification.sequential import more_to_hold
from regime.certification.trend import Trend
from regime.live.grades import Grades
from regime.live.monitor.counted import counted_samples
from regime.live.monitor.document import Fall, Watched
from regime.live.monitor.latency import Timeliness
from regime.live.monitor.measures import MeasuredFigure, SampledRows
from regime.live.monitor.measuring import SampleFigures
from regime.live.monitor.promise import Promise
from regime.live.period import dated, moment
from regime.live.traffic import Traffic
from regime.runtime.certificate import Certificate, Check, Status, worst
from regime.runtime.goal import Constraint
from regime.runtime.pairwise import BetterAndWorse

_STALE = 500  # ungraded requests since the last grade: enough to hide a fall
_MOST_UNSEEN = 0.05  # of the requests, that "holds" may leave out
FEW_SESSIONS = 50  # sessions, below which the verdict foretells the next better than they do
_NORMAL_WIDTH = 3.5  # standard errors in one of the verdict's intervals, near enough


class Assessment:
    """One constraint on accuracy, the bill or the gain, tested on one controller's sample."""

    def __init__(
        self,
        traffic: Traffic,
        grades: Grades,
        promise: Promise,
        constraint: Constraint,
        delta: float,
        alarms: int,
        lease: float,
        *,
        knows_prices: bool = True,
    ) -> None:
        """`alarms` is the number of tests that share `delta`, and `lease` is a pilot's, in seconds."""
        self.traffic = traffic
        self.promise = promise
        self.constraint = constraint
        self.baseline = constraint.against
        self.delta = delta
        self._alarms = alarms
        # A bill at a wrong price may still ring the alarm, but is neither stated nor said to hold.
        self._mispriced = constraint.figure == "bill_share" and not knows_prices

        self._counted = counted_samples(traffic, grades, constraint, lease)
        self.rows = SampledRows(self._counted.samples, self.baseline)
        self.grades = self._counted.grades
        self.graded_by, self.grader = grades.origin(self.grades)
        self.graded_against = grades.against
        self.better_offsets = grades.better_offsets

        figures = SampleFigures(self.rows, self.grades, promise, constraint)
        self.measured = figures.by_name
        self.approximations = figures.approximations
        self.displaced_rival: str | None = None  # `weakest` sets it
        self._dollars = figures.dollars

    @cached_property
    def watched(self) -> Watched | None:
        """The figure and its limit. None for a gain, if the verdict that it needs is missing."""
        constraint = self.constraint
        if constraint.figure == "gain" and not self.promise.verdict:
            return None
        return Watched(kind=constraint.kind, measure=constraint.figure, limit=constraint.limit)

    @cached_property
    def deciding_figure(self) -> MeasuredFigure | None:
        """The figure that the constraint limits, if the sample shows it."""
        return self.measured.get(self.watched.measure) if self.watched else None

    @cached_property
    def _trend(self) -> Trend | None:
        if not (self.watched and self.deciding_figure):
            return None
        return self.deciding_figure.trend(self.watched.limit, self.delta, self._alarms)

    @property
    def status(self) -> Status:
        """What the test shows, except that "holds" becomes "unknown" while there is a `reason`."""
        status = self._trend.status if self._trend else "unknown"
        if status == "unknown" and self._segment_stays_on_the_baseline:
            return "holds"
        if status == "holds" and self.reason:
            return "unknown"
        return status

    @property
    def _segment_stays_on_the_baseline(self) -> bool:
        """Such a segment needs no test. It loses only if the baseline fails, which raises the alarm."""
        segment = self.constraint.segment
        controller = self.promise.controller
        if not (segment and controller):
            return False
        guard = controller.policy.guard
        stays = guard.keeps(segment) if guard else self.promise.always_takes(self.baseline)
        return stays and self.fall is None

    @property
    def check(self) -> Check:
        """The constraint's entry in the certificate."""
        interval = None
        if self.deciding_figure and not self._mispriced:
            interval = self.deciding_figure.range(self.delta)
        return Check(**dict(self.constraint), status=self.status, found=interval)

    @property
    def better_and_worse(self) -> BetterAndWorse | None:
        """The change in accuracy, split into gains and losses, where the one offsets the other."""
        change = self.measured.get("accuracy_change")
        if not (change and self.better_offsets and self.graded_against == self.baseline):
            return None
        gains = replace(change, value=np.maximum(change.value, 0))
        losses = replace(change, value=gains.value - change.value)
        return BetterAndWorse(better=gains.estimate(), worse=losses.estimate())

    @property
    def tested(self) -> int:
        """The number of sampled requests behind the deciding figure."""
        return int(self.deciding_figure.known.sum()) if self.deciding_figure else 0

    @property
    def fall(self) -> Fall | None:
        """The stretch that raised the alarm, or that looks as if it will."""
        trend = self._trend
        figure = self.deciding_figure
        if not (trend and figure) or trend.fall is None:
            return None
        since = trend.best.time[trend.fall]
        return Fall(
            since=moment(since),
            alarm=None if trend.alarm is None else moment(trend.best.time[trend.alarm]),
            requests=int(figure.series.requests[figure.series.time >= since].sum()),
            estimate=figure.estimate(since),
            latest=figure.looks(self.delta)[-1].latest,
            of=self.constraint if self.constraint.segment else None,
        )

    @property
    def graded_needed(self) -> int | None:
        """About how many more graded samples would settle the status. None if more would not."""
        trend = self._trend
        if self.status != "unknown" or (trend and self.reason):
            return None
        if trend and (len(trend.best) >= FEW_SESSIONS or trend.fall is not None):
            return trend.more_needed()
        return self._needed_by_the_verdict(len(trend.best) if trend else 0)

    def _needed_by_the_verdict(self, sessions_seen: int) -> int | None:
        """Forecast `graded_needed` from the spread behind the verdict's own interval."""
        watched = self.watched
        promised = self.promise.figures(self.baseline)
        if self.constraint.segment or not (watched and watched.measure in promised):
            return None
        interval = promised[watched.measure]
        lead = interval.estimate - watched.limit
        if watched.kind == "budget":  # where lower is better
            lead = -lead
        standard_error = (interval.high - interval.low) / _NORMAL_WIDTH
        variance = self.promise.measured_rows * standard_error**2
        return roughly(more_to_hold(lead, variance + lead**2, sessions_seen, self.delta))

    # Why the status is not known.

    @cached_property
    def reason(self) -> str | None:
        """What keeps the status from "holds", other than the number of grades."""
        if self._trend and self._trend.alarm is not None:
            return None
        if nothing_to_test := self._why_nothing_is_tested():
            return nothing_to_test
        figure = self.deciding_figure
        trend = self._trend
        if not (figure and trend):
            return self._why_nothing_is_measured()
        if self._mispriced:
            return "Cached input has no price, so the bill is not known."
        if figure.selective and trend.status == "unknown":
            return "The sample is graded selectively. Grade all of it, or a part drawn at random."
        if trend.status == "holds" and not self.constraint.segment:
            return self._unsampled_traffic(figure) or self._hidden_loss(figure, trend)
        return None

    @property
    def how_to_get_grades(self) -> str:
        """What a sample without grades lacks, and how to get it."""
        samples = self.rows.samples
        if any(sample.marks for sample in samples):
            advice = "Name a `grader` in the gateway's file, or run `regime label`."
        else:
            advice = (
                "The log kept no text to grade, so restart the gateway with a `grader` in its file, "
                "or with `keep_text: sampled` for `regime label`."
            )
        return (
            f"The sample, of {len(samples):,}, has no grades that compare the answers served with "
            f"{self.baseline}'s. Callers see only their own answer, so their feedback cannot. {advice}"
        )

    def _why_nothing_is_tested(self) -> str | None:
        if not self.watched:
            lack = "Its controller.json is gone, so what it promised is not known."
            if self.promise.controller:
                lack = (
                    "It was selected by weights, and its gain cannot be worked out without its "
                    "verdict.json, which belongs beside it."
                )
            return f"{lack} Give --max-drop or --budget to watch a goal."
        is_the_baseline = self.promise.always_takes(self.baseline)
        if is_the_baseline and (self.watched.limit == 0 or self.traffic.piloted):
            return f"It always calls {self.baseline}, so there is no difference to watch."
        if self.rows.samples:
            return None
        if self.constraint.segment and self.traffic.samples:
            return "No request of that segment has been sampled yet."
        return "No request has been sampled yet; `sample` in the gateway's file sets the share."

    def _why_nothing_is_measured(self) -> str:
        if self.constraint.kind != "budget":
            return self.how_to_get_grades
        return (
            f"No sampled request has the costs of its path and of {self.baseline}: give each "
            "model a `price`."
        )

    def _unsampled_traffic(self, figure: MeasuredFigure) -> str | None:
        """Say whether too much was served at times for which the graded sample cannot speak."""
        first, last = figure.series.time[[0, -1]]
        times = np.asarray(self.traffic.times)
        undrawable = np.asarray(self.traffic.undrawable)
        samples_due = (times > last).sum() / self.rows.weight[figure.span.stop - 1]
        if max(figure.waiting, samples_due, (undrawable > last).sum()) >= _STALE:
            return f"It held until {dated(moment(last))}, when the grades stop."
        unseen = (undrawable > first).sum() / (times >= first).sum()
        if unseen > _MOST_UNSEEN:
            return f"It holds where `sample` is set, and {unseen:.0%} of the requests were served with none."
        return None

    def _hidden_loss(self, figure: MeasuredFigure, trend: Trend) -> str | None:
        """Say whether all the requests together fared worse than the sample shows."""
        requests = len(self.traffic.times)
        lost = self._counted.lost / requests
        if figure.bill is None:
            lost_beyond_the_sample = lost - np.mean(self.rows.unanswered)
            if trend.worst.band(self.delta).low[0] - lost_beyond_the_sample < trend.floor:
                return f"It holds for the sample, but {lost:.1%} of all the requests got no answer."
        unserved = lost + self._counted.left_early / requests
        if unserved > _MOST_UNSEEN:
            return f"It holds for what was answered, but {unserved:.0%} of the callers got no answer or gave up."
        if figure.mean_by_traffic() < trend.floor:
            return (
                "It holds for the sample, but seems not to for traffic that is sampled less often."
            )
        if self.constraint.figure == "bill_share" and self._dollars.exceed(self.constraint.limit):
            return "It holds but for the dearest requests, which take the bill over the budget."
        return None


AnyAssessment = Assessment | Timeliness


def weakest(assessments: Sequence[Assessment]) -> Assessment:
    """Return the first assessment that has the worst status, and record if its rival is unexpected."""
    status = worst(assessment.status for assessment in assessments)
    chosen = next(assessment for assessment in assessments if assessment.status == status)
    if chosen is not assessments[0] and chosen.baseline != chosen.promise.baseline:
        chosen.displaced_rival = chosen.promise.baseline
    return chosen


def most_pressing(assessments: Sequence[AnyAssessment]) -> AnyAssessment:
    """Return an assessment that has the worst status: one that shows a fall, if any does."""
    status = worst(assessment.status for assessment in assessments)
    alike = [assessment for assessment in assessments if assessment.status == status]
    return next((assessment for assessment in alike if assessment.fall), alike[0])


def certificate(
    assessments: Sequence[AnyAssessment], overall: Assessment, deciding: AnyAssessment
) -> Certificate | None:
    """Make the certificate. Its rows and grades are those of `overall`, and its status is `deciding`'s."""
    if not overall.watched:
        return None
    return Certificate(
        status=deciding.status,
        delta=overall.delta,
        checks=tuple(assessment.check for assessment in assessments),
        rows=overall.tested,
        rows_needed=deciding.graded_needed,
        anytime=True,
        graded_against=overall.graded_against,
        graded_by=overall.graded_by,
        grader=overall.grader,
        better_offsets=overall.better_offsets,
        better_and_worse=overall.better_and_worse,
    )
