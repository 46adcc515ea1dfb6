"""Whether one controller keeps one constraint, and if that is not known, why not."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from regime.certification import selective
from regime.certification.betting import roughly
from regime.certification.sequential import more_to_hold
from regime.certification.trend import Trend
from regime.live.grades import Grades
from regime.live.period import dated, moment
from regime.live.sample import UNANSWERED
from regime.live.traffic import Traffic
from regime.monitor import measures
from regime.monitor.counted import counted
from regime.monitor.document import Fall, Watched
from regime.monitor.latency import Timeliness
from regime.monitor.measures import OUTSIZE, Costs, Measured, Rows
from regime.monitor.promise import Promise
from regime.runtime.certificate import Certificate, Check, Status, worst
from regime.runtime.goal import Constraint, Figure
from regime.runtime.pairwise import BetterAndWorse

_STALE = 500  # ungraded requests since the last grade: enough to hide a fall
_UNSEEN = 0.05  # of the requests, that "holds" may leave out
FEW = 50  # sessions, below which the verdict foretells the next better than they do
_NORMAL_WIDTH = 3.5  # standard errors in one of the verdict's intervals, near enough


class Assessment:
    def __init__(
        self,
        traffic: Traffic,
        grades: Grades,
        promise: Promise,
        constraint: Constraint,
        delta: float,
        among: int,
        lease: float,
        *,
        knows_prices: bool = True,
    ) -> None:
        """`among` counts the tests that may raise the alarm, such as the goal's constraints."""
        self.promise, self.constraint, self.delta, self.among = promise, constraint, delta, among
        self.baseline = baseline = constraint.against
        # A bill at a wrong price may still ring the alarm, but is neither stated nor said to hold.
        self._mispriced = constraint.figure == "bill_share" and not knows_prices
        self._counted = counted(traffic, grades, constraint, lease)
        samples = self._counted.samples
        self.grades = self._counted.grades
        self.graded_by, self.grader = grades.origin(self.grades)
        self.graded_against = grades.against
        self.better_offsets = grades.better_offsets
        self.traffic, self.rows = traffic, Rows(samples, baseline)
        self.dollars = Costs.in_dollars(samples, baseline)
        self.notes: list[str] = []
        self.measured = self._measure()

    @cached_property
    def watched(self) -> Watched | None:
        wanted = self.constraint
        if wanted.figure == "gain" and not self.promise.verdict:
            return None
        return Watched(kind=wanted.kind, measure=wanted.figure, limit=wanted.limit)

    @property
    def check(self) -> Check:
        interval = None
        if self._deciding and not self._mispriced:
            interval = self._deciding.range(self.delta)
        return Check(**dict(self.constraint), status=self.status, found=interval)

    @property
    def better_and_worse(self) -> BetterAndWorse | None:
        """The two parts of the change."""
        change = self.measured.get("accuracy_change")
        if not (change and self.better_offsets and self.graded_against == self.baseline):
            return None
        gains = replace(change, value=np.maximum(change.value, 0))
        losses = replace(change, value=gains.value - change.value)
        return BetterAndWorse(better=gains.figure(), worse=losses.figure())

    @property
    def tested(self) -> int:
        """The sampled requests behind its figure."""
        return int(self._deciding.known.sum()) if self._deciding else 0

    @property
    def status(self) -> Status:
        status = self._trend.status if self._trend else "unknown"
        if status == "unknown" and self._on_the_baseline:
            return "holds"
        return "unknown" if status == "holds" and self.reason else status

    @property
    def _on_the_baseline(self) -> bool:
        """Such a segment loses only if the baseline fails it, which would raise the alarm."""
        segment, controller = self.constraint.segment, self.promise.controller
        if not (segment and controller):
            return False
        guard = controller.policy.guard
        kept = guard.keeps(segment) if guard else self.promise.always_takes(self.baseline)
        return kept and self.fall is None

    @cached_property
    def reason(self) -> str | None:
        """What stands in the way, other than the number of grades."""
        if self._trend and self._trend.alarm is not None:
            return None
        return next(self._obstacles(), None)

    @property
    def fall(self) -> Fall | None:
        trend, figure = self._trend, self._deciding
        if not (trend and figure) or trend.fall is None:
            return None
        since = trend.best.time[trend.fall]
        return Fall(
            since=moment(since),
            alarm=None if trend.alarm is None else moment(trend.best.time[trend.alarm]),
            requests=int(figure.series.requests[figure.series.time >= since].sum()),
            estimate=figure.figure(since),
            latest=figure.looks(self.delta)[-1].latest,
            of=self.constraint if self.constraint.segment else None,
        )

    @property
    def graded_needed(self) -> int | None:
        trend = self._trend
        if self.status != "unknown" or (trend and self.reason):
            return None
        if trend and (len(trend.best) >= FEW or trend.fall is not None):
            return trend.more_needed()
        return self._as_promised(len(trend.best) if trend else 0)

    @property
    def ungraded(self) -> str:
        """What a sample without grades lacks, and how to get it."""
        samples = self.rows.samples
        way = (
            "Name a `grader` in the gateway's file, or run `regime label`."
            if any(sample.marks for sample in samples)
            else "The log kept no text to grade, so restart the gateway with a `grader` in its file, "
            "or with `keep_text: sampled` for `regime label`."
        )
        return (
            f"The sample, of {len(samples):,}, has no grades that compare the answers served with "
            f"{self.baseline}'s. Callers see only their own answer, so their feedback cannot. {way}"
        )

    def warnings(self) -> Iterator[str]:
        figure = self._deciding or self.measured.get("accuracy_change")
        if not figure:
            return
        if lost := self._unanswered.sum():
            yield (
                f"{lost:,} of the sampled requests got no answer, and count as wrong. If a model was "
                "down, a refit will not help: set --since to when it came back."
            )
        what = "grades" if figure.bill is None else "costs"
        if figure.bill is not None and not figure.known.all():
            yield (
                f"Of {len(figure.known):,} sampled requests, {figure.known.sum():,} have costs, and "
                "the others are in no estimate of the bill."
            )
        if figure.selective:
            yield (
                f"The sample is graded selectively: which requests have {what} depends on their "
                "answers. The interval allows for the best and the worst that the others could be."
            )
        elif figure.known[figure.span].mean() < selective.PARTIAL:
            yield f"The figures hold only if the answers had no say in which requests have {what}."
        if self._waiting(figure):
            last = dated(moment(figure.series.time[-1]))
            yield f"No request since {last} has {what} yet."
        # Forgetting it in time would bring false alarms wherever rare, long requests make the saving.
        if self.status != "fails" and figure.reach.max() > OUTSIZE * figure.reach.mean():
            when = dated(moment(self.rows.time[figure.reach.argmax()]))
            yield (
                f"A sampled request at {when} was far dearer than the rest, and allowing for more "
                "like it slows the alarm. If such requests are over, give --since a later time."
            )
        found, overall = figure.range(self.delta), figure.figure(by_traffic=True)
        if not (figure.selective or found.low <= overall <= found.high):
            yield (
                f"The interval counts each sampled request once, and gives {found.estimate:.3f}. With "
                f"each request that was served counting alike, the figure is {overall:.3f}: "
                "traffic that is sampled less often fares differently."
            )

    def _obstacles(self) -> Iterator[str]:
        watched, figure, trend = self.watched, self._deciding, self._trend
        if not watched:
            lacks = (
                "It was selected by weights, and its gain cannot be worked out without its "
                "verdict.json, which belongs beside it."
                if self.promise.controller
                else "Its controller.json is gone, so what it promised is not known."
            )
            yield f"{lacks} Give --max-drop or --budget to watch a goal."
        elif (watched.limit == 0 or self.traffic.piloted) and self.promise.always_takes(
            self.baseline
        ):
            yield f"It always calls {self.baseline}, so there is no difference to watch."
        elif not self.rows.samples and self.constraint.segment and self.traffic.samples:
            yield "No request of that segment has been sampled yet."
        elif not self.rows.samples:
            yield "No request has been sampled yet; `sample` in the gateway's file sets the share."
        elif not (figure and trend):
            yield (
                f"No sampled request has the costs of its path and of {self.baseline}: give each "
                "model a `price`."
                if watched.kind == "budget"
                else self.ungraded
            )
        elif self._mispriced:
            yield "Cached input has no price, so the bill is not known."
        elif figure.selective and trend.status == "unknown":
            yield "The sample is graded selectively. Grade all of it, or a part drawn at random."
        elif trend.status == "holds" and not self.constraint.segment:
            yield from self._beyond_the_sample(figure, trend)

    def _beyond_the_sample(self, figure: Measured, trend: Trend) -> Iterator[str]:
        """Why what holds for the sample may not hold for all that callers got."""
        traffic, (first, last) = self.traffic, figure.series.time[[0, -1]]
        times, undrawable = np.asarray(traffic.times), np.asarray(traffic.undrawable)
        expected = (times > last).sum() / self.rows.weight[figure.span.stop - 1]
        if max(self._waiting(figure), expected, (undrawable > last).sum()) >= _STALE:
            yield f"It held until {dated(moment(last))}, when the grades stop."
        elif (unseen := (undrawable > first).sum() / (times >= first).sum()) > _UNSEEN:
            yield f"It holds where `sample` is set, and {unseen:.0%} of the requests were served with none."
        lost = self._counted.lost / len(times)
        sampled = np.mean(self._unanswered)
        if (
            figure.bill is None
            and trend.worst.band(self.delta).low[0] - (lost - sampled) < trend.floor
        ):
            yield f"It holds for the sample, but {lost:.1%} of all the requests got no answer."
        if (without := lost + self._counted.left_early / len(times)) > _UNSEEN:
            yield f"It holds for what was answered, but {without:.0%} of the callers got no answer or gave up."
        if figure.by_traffic() < trend.floor:
            yield "It holds for the sample, but seems not to for traffic that is sampled less often."
        costs, wanted = self.dollars, self.constraint
        if wanted.figure == "bill_share" and costs.known.any():
            served, baseline = (own[costs.known].sum() for own in (costs.served, costs.baseline))
            if served > wanted.limit * baseline:
                yield "It holds but for the dearest requests, which take the bill over the budget."

    @cached_property
    def _unanswered(self) -> np.ndarray:
        return np.array([sample.action == UNANSWERED for sample in self.rows.samples], bool)

    def _measure(self) -> dict[Figure, Measured]:
        rows, promise, wanted = self.rows, self.promise, self.constraint
        accuracy = measures.accuracy_change(rows, self.grades)
        if wanted.figure == "accuracy_change":  # each missing grade could hide a whole loss
            accuracy = replace(accuracy, negligible=min(accuracy.negligible, -wanted.limit / 2))
        found: dict[Figure, Measured] = {"accuracy_change": accuracy}
        priced = bool(self.dollars.known.any())
        by_table = Costs.as_in_table(rows.samples, self.baseline, promise.fixed("cost"))
        # An unanswered request is a wrong answer, and no saving.
        dollars, by_table = (
            Costs(*np.where(self._unanswered, 0, own)) for own in (self.dollars, by_table)
        )
        dollars, outsize = dollars.without_one_offs()
        if outsize and priced:
            self.notes.append(
                f"The {outsize} dearest of the sampled requests would drown the others, so in the "
                "intervals each counts as the next dearest does. The dollars are in full."
            )
        costs = dollars if priced else by_table
        if costs.baseline[costs.known].any():
            limit = wanted.limit if wanted.figure == "bill_share" else None
            found["bill_share"] = measures.bill_share(rows, costs, limit)
            if not priced:
                self.notes.append("Without prices, each call counts as its mean cost in the table.")
        if rows.samples and wanted.figure == "gain" and promise.controller and promise.verdict:
            weights, unit = promise.controller.weights, promise.cost_unit
            costs = Costs(*(own / unit for own in costs)) if priced and unit else by_table
            if priced and not unit and weights.cost:
                self.notes.append(
                    "The table's costs were not dollars, so in the gain each call counts as its "
                    "mean cost there."
                )
            avoided = promise.fixed("risk")[self.baseline] - promise.verdict["controller"]["risk"]
            if from_risk := weights.risk * avoided:
                self.notes.append(
                    f"Risk is not graded here, so its part in the gain ({from_risk:+.3f}) is the table's."
                )
            found["gain"] = measures.gain(accuracy, costs, weights, from_risk)
        return {name: own for name, own in found.items() if own.known.any()}

    def _as_promised(self, seen: int) -> int | None:
        """From the spread behind the verdict's own interval."""
        watched, promised = self.watched, self.promise.figures(self.baseline)
        if self.constraint.segment or not (watched and watched.measure in promised):
            return None
        found, verdict = promised[watched.measure], self.promise.verdict
        rows = verdict.get("measured_on", verdict["n"])
        lead = (found.estimate - watched.limit) * (-1 if watched.kind == "budget" else 1)
        variance = rows * ((found.high - found.low) / _NORMAL_WIDTH) ** 2
        return roughly(more_to_hold(lead, variance + lead**2, seen, self.delta))

    def _waiting(self, figure: Measured) -> int:
        return len(figure.known) - figure.span.stop

    @cached_property
    def _deciding(self) -> Measured | None:
        return self.measured.get(self.watched.measure) if self.watched else None

    @cached_property
    def _trend(self) -> Trend | None:
        watched, figure = self.watched, self._deciding
        return figure.trend(watched.limit, self.delta, self.among) if watched and figure else None


Watching = Assessment | Timeliness


def weakest(assessments: Sequence[Assessment]) -> Assessment:
    """Of a goal's constraints, the first that has the worst status."""
    status = worst(own.status for own in assessments)
    found = next(own for own in assessments if own.status == status)
    if found is not assessments[0] and found.baseline != found.promise.baseline:
        found.notes.append(
            f"It must beat every single action. In the table the best was {found.promise.baseline}; "
            f"here it is held against {found.baseline}, where it stands worst."
        )
    return found


def certificate(
    watching: Sequence[Watching], lead: Assessment, deciding: Watching
) -> Certificate | None:
    """`lead` is of all the traffic, and `deciding` has the worst status."""
    if not lead.watched:
        return None
    return Certificate(
        status=deciding.status,
        delta=lead.delta,
        checks=tuple(own.check for own in watching),
        rows=lead.tested,
        rows_needed=deciding.graded_needed,
        anytime=True,
        graded_against=lead.graded_against,
        graded_by=lead.graded_by,
        grader=lead.grader,
        better_offsets=lead.better_offsets,
        better_and_worse=lead.better_and_worse,
    )
