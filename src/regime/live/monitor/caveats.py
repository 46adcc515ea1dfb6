"""Finds what one controller's figures leave out or assume. `report.notes.monitor` puts it into words."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto

from regime.certification import missing_grades
from regime.live.grades import Grades
from regime.live.monitor.assessment import Assessment
from regime.live.monitor.measures import OUTSIZE, MeasuredFigure
from regime.live.monitor.measuring import Approximations
from regime.live.period import moment
from regime.live.sample import LoggedSample
from regime.live.traffic import Traffic


class Ungraded(Enum):
    """Why a sample has no grades. Each has one cause, so that the counts add up."""

    NO_BASELINE = auto()
    WAITING = auto()
    FEEDBACK_ALONE = auto()


class NoReference(Enum):
    """Why the controller's signals cannot be compared with its training table's."""

    PILOTED = auto()
    NO_VERDICT = auto()
    FIRST_RELEASE = auto()


class Unproven(Enum):
    """Why the controller came with no sound certificate."""

    NOT_CERTIFIED = auto()
    EARLIER_TEST = auto()


@dataclass(frozen=True)
class FileGaps:
    """What the figures lack because the gateways' files do."""

    absent_rivals: list[str]
    unpriced_grader: bool


@dataclass(frozen=True)
class Reweighted:
    """A figure that leaves its interval once each request that was served counts alike."""

    by_sample: float
    by_traffic: float


@dataclass(frozen=True)
class FigureCaveats:
    """The sampled requests on which a figure is not known, and those that weigh too much in it."""

    is_of_the_bill: bool  # so it rests on costs, and not on grades
    sampled: int
    known: int
    unanswered: int
    selective: bool  # whether a request is known depends on its answers
    partial: bool  # so few are known that it might
    known_until: datetime | None  # if later requests are still waiting
    outsize_request: datetime | None  # the time of one so dear that it slows the alarm
    reweighted: Reweighted | None

    @classmethod
    def of(cls, assessment: Assessment, figure: MeasuredFigure) -> "FigureCaveats":
        return cls(
            is_of_the_bill=figure.bill is not None,
            sampled=len(figure.known),
            known=int(figure.known.sum()),
            unanswered=int(assessment.rows.unanswered.sum()),
            selective=figure.selective,
            partial=bool(figure.known[figure.span].mean() < missing_grades.PARTIAL),
            known_until=moment(figure.series.time[-1]) if figure.waiting else None,
            outsize_request=_outsize_request(assessment, figure),
            reweighted=_reweighted(figure, assessment.delta),
        )


@dataclass(frozen=True)
class SectionCaveats:
    """What could make one controller's figures misleading, and what is not known of it."""

    ungraded: Counter[Ungraded]
    figure: FigureCaveats | None  # of the deciding figure, or else of the change in accuracy
    unlogged_samples: int  # drawn, but still running or lost
    unpriced_caches: list[str]  # the models that lack a price for cached input
    approximations: Approximations
    displaced_rival: str | None  # the table's best action, if the gain is worse over another
    file_gaps: FileGaps
    how_to_get_grades: str | None  # if nothing is graded, and the status's reason does not say
    no_reference: NoReference | None
    unproven: Unproven | None

    @classmethod
    def of(
        cls, assessment: Assessment, grades: Grades, unpriced_caches: list[str], file_gaps: FileGaps
    ) -> "SectionCaveats":
        figure = assessment.deciding_figure or assessment.measured.get("accuracy_change")
        samples = assessment.rows.samples
        ungraded = Counter(
            _why_ungraded(sample, assessment.baseline, grades)
            for sample, grade in zip(samples, assessment.grades, strict=True)
            if not grade
        )
        advice = assessment.how_to_get_grades
        needs_advice = samples and not any(assessment.grades) and assessment.reason != advice
        return cls(
            ungraded=ungraded,
            figure=FigureCaveats.of(assessment, figure) if figure else None,
            unlogged_samples=_unlogged_samples(assessment.traffic),
            unpriced_caches=unpriced_caches,
            approximations=assessment.approximations,
            displaced_rival=assessment.displaced_rival,
            file_gaps=file_gaps,
            how_to_get_grades=advice if needs_advice else None,
            no_reference=_no_reference(assessment),
            unproven=_unproven(assessment),
        )


def _why_ungraded(sample: LoggedSample, baseline: str, grades: Grades) -> Ungraded:
    if not sample.has(baseline):
        return Ungraded.NO_BASELINE
    if grades.feedback.on(sample.id, sample.action, sample.action) is None:
        return Ungraded.WAITING
    return Ungraded.FEEDBACK_ALONE


def _outsize_request(assessment: Assessment, figure: MeasuredFigure) -> datetime | None:
    # The test never forgets an outsize request. That would bring false alarms wherever rare, long
    # requests make the saving.
    if assessment.status != "fails" and figure.reach.max() > OUTSIZE * figure.reach.mean():
        return moment(assessment.rows.time[figure.reach.argmax()])
    return None


def _reweighted(figure: MeasuredFigure, delta: float) -> Reweighted | None:
    interval = figure.range(delta)
    by_traffic = figure.estimate_by_traffic()
    if figure.selective or interval.low <= by_traffic <= interval.high:
        return None
    return Reweighted(interval.estimate, by_traffic)


def _unlogged_samples(traffic: Traffic) -> int:
    unanswered = (request.id for request in traffic.unanswered)
    return len(traffic.drawn.difference(traffic.logged, unanswered))


def _is_vouched_for(assessment: Assessment) -> bool:
    controller = assessment.promise.controller
    return bool(assessment.traffic.piloted or (controller and controller.certificate))


def _no_reference(assessment: Assessment) -> NoReference | None:
    verdict = assessment.promise.verdict
    if not verdict:
        return NoReference.PILOTED if _is_vouched_for(assessment) else NoReference.NO_VERDICT
    return None if "reference" in verdict else NoReference.FIRST_RELEASE


def _unproven(assessment: Assessment) -> Unproven | None:
    promise = assessment.promise
    if promise.verdict and not promise.verdict["certified"]:
        return Unproven.NOT_CERTIFIED
    if promise.controller and not _is_vouched_for(assessment):
        return Unproven.EARLIER_TEST
    return None
