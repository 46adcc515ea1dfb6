"""Whether one controller keeps one constraint, and if that is not known, why not."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from regime.certification.betting import roughly
from regime.certification.sequential import more_to_hold
from regime.monitor import measures, selective
from regime.monitor.document import Fall, Watched, dated, moment
from regime.monitor.grades import Grades
from regime.monitor.judging import Trial
from regime.monitor.measures import Costs, Measured, Rows
from regime.monitor.promise import Promise
from regime.monitor.traffic import Sample
from regime.runtime.certificate import Certificate, Check, Status, worst
from regime.runtime.goal import Constraint, Figure

_STALE = 500  # ungraded requests since the last grade: enough to hide a fall
FEW = 50  # sessions, below which the verdict foretells the next better than they do
_OUTSIZE = 50  # times the average request
_NORMAL_WIDTH = 3.5  # standard errors in one of the verdict's intervals, near enough


class Assessment:
    def __init__(
        self,
        samples: Sequence[Sample],
        grades: Grades,
        promise: Promise,
        constraint: Constraint,
        delta: float,
        among: int = 1,
    ) -> None:
        """`among` counts the goal's constraints, any of which may raise the alarm."""
        self.promise, self.constraint, self.delta, self.among = promise, constraint, delta, among
        self.baseline = baseline = constraint.against
        self.rows = Rows(samples, baseline)
        self.grades = grades.against(samples, baseline)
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
        found = self._deciding.range(self.delta) if self._deciding else None
        return Check(**dict(self.constraint), status=self.status, found=found)

    @property
    def tested(self) -> int:
        """The sampled requests behind its figure."""
        return int(self._deciding.known.sum()) if self._deciding else 0

    @property
    def status(self) -> Status:
        status = self._trial.status if self._trial else "unknown"
        return "unknown" if status == "holds" and self.reason else status

    @cached_property
    def reason(self) -> str | None:
        """What stands in the way, other than the number of grades."""
        if self._trial and self._trial.alarm is not None:
            return None
        return next(self._obstacles(), None)

    @property
    def fall(self) -> Fall | None:
        trial, figure = self._trial, self._deciding
        if not (trial and figure) or trial.fall is None:
            return None
        since = trial.best.time[trial.fall]
        return Fall(
            since=moment(since),
            alarm=None if trial.alarm is None else moment(trial.best.time[trial.alarm]),
            requests=int(figure.series.requests[figure.series.time >= since].sum()),
            estimate=figure.figure(since),
            latest=figure.looks(self.delta)[-1].latest,
        )

    @property
    def graded_needed(self) -> int | None:
        trial = self._trial
        if self.status != "unknown" or (trial and self.reason):
            return None
        if trial and (len(trial.best) >= FEW or trial.fall is not None):
            return trial.more_needed()
        return self._as_promised(len(trial.best) if trial else 0)

    @property
    def ungraded(self) -> str:
        """What a sample without grades lacks, and how to get it."""
        samples = self.rows.samples
        way = (
            "Name a `grader` in the gateway's file, or run `regime label`."
            if any(own.marks for own in samples)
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
        if self.status != "fails" and figure.reach.max() > _OUTSIZE * figure.reach.mean():
            when = dated(moment(self.rows.time[figure.reach.argmax()]))
            yield (
                f"A sampled request at {when} was far dearer than the rest, and allowing for more "
                "like it slows the alarm. If it was a one-off, give --since a later time."
            )
        found, overall = figure.range(self.delta), figure.figure(by_traffic=True)
        if not (figure.selective or found.low <= overall <= found.high):
            yield (
                f"The interval counts each sampled session once, and gives {found.estimate:.3f}. With "
                f"each request that was served counting alike, the figure is {overall:.3f}: long "
                "sessions, or traffic that is sampled less often, fare differently."
            )

    def _obstacles(self) -> Iterator[str]:
        watched, figure, trial = self.watched, self._deciding, self._trial
        if not watched:
            lacks = (
                "It was selected by weights, and its gain cannot be worked out without its "
                "verdict.json, which belongs beside it."
                if self.promise.controller
                else "Its controller.json is gone, so what it promised is not known."
            )
            yield f"{lacks} Give --max-drop or --budget to watch a goal."
        elif watched.limit == 0 and self.promise.always_takes(self.baseline):
            yield f"It always calls {self.baseline}, so there is no difference to watch."
        elif not self.rows.samples:
            yield "No request has been sampled yet; `sample` in the gateway's file sets the share."
        elif not (figure and trial):
            yield (
                f"No sampled request has the costs of its path and of {self.baseline}: give each "
                "model a `price`."
                if watched.kind == "budget"
                else self.ungraded
            )
        elif figure.selective and trial.status == "unknown":
            yield "The sample is graded selectively. Grade all of it, or a part drawn at random."
        elif trial.status == "holds" and self._waiting(figure) >= _STALE:
            yield f"It held until {dated(moment(figure.series.time[-1]))}, when the grades stop."
        elif trial.status == "holds" and figure.by_traffic() < trial.floor:
            yield "It holds for the average session, but seems not to for the average request."

    def _measure(self) -> dict[Figure, Measured]:
        rows, promise, wanted = self.rows, self.promise, self.constraint
        accuracy = measures.accuracy_change(rows, self.grades)
        if wanted.figure == "accuracy_change":  # each missing grade could hide a whole loss
            accuracy = replace(accuracy, negligible=min(accuracy.negligible, -wanted.limit / 2))
        found: dict[Figure, Measured] = {"accuracy_change": accuracy}
        priced = bool(self.dollars.known.any())
        by_table = Costs.as_in_table(rows.samples, self.baseline, promise.fixed("cost"))
        costs = self.dollars if priced else by_table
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
        if not (watched and watched.measure in promised):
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
    def _trial(self) -> Trial | None:
        watched, figure = self.watched, self._deciding
        return figure.trial(watched.limit, self.delta, self.among) if watched and figure else None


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


def certificate(assessments: Sequence[Assessment], deciding: Assessment) -> Certificate | None:
    if not deciding.watched:
        return None
    return Certificate(
        status=deciding.status,
        delta=deciding.delta,
        checks=tuple(own.check for own in assessments),
        rows=deciding.tested,
        rows_needed=deciding.graded_needed,
        anytime=True,
    )
