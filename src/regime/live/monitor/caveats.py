"""The warnings and notes in one controller's part of monitor.json: what its figures leave out or assume."""

from collections import Counter
from collections.abc import Iterator
from enum import Enum

from regime.certification import missing_grades
from regime.live.grades import Grades
from regime.live.monitor.assessment import Assessment
from regime.live.monitor.measures import OUTSIZE, MeasuredFigure
from regime.live.period import dated, moment
from regime.live.sample import LoggedSample
from regime.live.traffic import Traffic


class _Ungraded(Enum):
    """Why a sample has no grades. Each value follows a count in a warning."""

    NO_BASELINE = "with no answer from {baseline}"
    WAITING = "with no grade"
    FEEDBACK_ALONE = "with feedback on the caller's answer alone"


def warnings(assessment: Assessment, grades: Grades, unpriced_calls: Counter[str]) -> Iterator[str]:
    """Warn of whatever could make the figures misleading."""
    yield from _about_missing_grades(assessment, grades)
    figure = assessment.deciding_figure or assessment.measured.get("accuracy_change")
    if figure:
        yield from _about_coverage(assessment, figure)
        yield from _about_weights(assessment, figure)
    yield from _about_gaps_in_the_log(assessment.traffic, unpriced_calls)


def notes(assessment: Assessment) -> Iterator[str]:
    """Say how the figures were measured, and what is not known of the controller."""
    yield from assessment.notes
    none_graded = assessment.rows.samples and not any(assessment.grades)
    if none_graded and assessment.reason != assessment.how_to_get_grades:
        yield assessment.how_to_get_grades

    verdict = assessment.promise.verdict
    controller = assessment.promise.controller
    is_vouched_for = assessment.traffic.piloted or (controller and controller.certificate)
    consequence = "so only models' names and failures are checked for drift."
    if is_vouched_for and not verdict:
        yield f"A pilot's controller has no table to compare with, {consequence}"
    elif not verdict:
        lacking = "the promised shares and the training table's signals are not known"
        yield f"Without its verdict.json, {lacking}, {consequence}"
    elif "reference" not in verdict:
        yield f"Its verdict.json is of the first release, which kept no signals, {consequence}"

    if verdict and not verdict["certified"]:
        yield "It was not certified when it was selected."
    elif controller and not is_vouched_for:
        yield "An earlier release selected it, by a test that passed too often. Select again."


def _about_missing_grades(assessment: Assessment, grades: Grades) -> Iterator[str]:
    """Count the samples without grades. Each has one cause, so that the counts add up."""
    samples = assessment.rows.samples
    baseline = assessment.baseline
    missing = sum(grade.source == "missing" for grade in assessment.grades if grade)
    if missing:
        yield (
            f"On {missing:,} sampled requests, the grader's reply held no grade, or none ever came. "
            f"They count against the controller: its answer as wrong, or {baseline}'s as right."
        )
    causes = Counter(
        _why_ungraded(sample, baseline, grades)
        for sample, grade in zip(samples, assessment.grades, strict=True)
        if not grade
    )
    graded = len(samples) - causes.total()
    # If nothing is graded, and only for want of a grader, `how_to_get_grades` says it all.
    if causes and (graded or _Ungraded.NO_BASELINE in causes):
        counts = ", ".join(
            f"{count:,} {cause.value.format(baseline=baseline)}"
            for cause, count in causes.most_common()
        )
        yield (
            f"Of {len(samples):,} sampled requests, {graded:,} are graded, and the others are in no "
            f"estimate of accuracy: {counts}."
        )


def _why_ungraded(sample: LoggedSample, baseline: str, grades: Grades) -> _Ungraded:
    if not sample.has(baseline):
        return _Ungraded.NO_BASELINE
    if grades.feedback.on(sample.id, sample.action, sample.action) is None:
        return _Ungraded.WAITING
    return _Ungraded.FEEDBACK_ALONE


def _about_coverage(assessment: Assessment, figure: MeasuredFigure) -> Iterator[str]:
    """Warn of sampled requests on which the figure is not known."""
    if unanswered := assessment.rows.unanswered.sum():
        yield (
            f"{unanswered:,} of the sampled requests got no answer, and count as wrong. If a model was "
            "down, a refit will not help: set --since to when it came back."
        )
    evidence = "grades" if figure.bill is None else "costs"
    if figure.bill is not None and not figure.known.all():
        yield (
            f"Of {len(figure.known):,} sampled requests, {figure.known.sum():,} have costs, and "
            "the others are in no estimate of the bill."
        )
    if figure.selective:
        yield (
            f"The sample is graded selectively: which requests have {evidence} depends on their "
            "answers. The interval allows for the best and the worst that the others could be."
        )
    elif figure.known[figure.span].mean() < missing_grades.PARTIAL:
        yield f"The figures hold only if the answers had no say in which requests have {evidence}."
    if figure.waiting:
        last_known = dated(moment(figure.series.time[-1]))
        yield f"No request since {last_known} has {evidence} yet."


def _about_weights(assessment: Assessment, figure: MeasuredFigure) -> Iterator[str]:
    """Warn of requests that weigh more, or less, in the interval than they do in the traffic."""
    # The test never forgets an outsize request. That would bring false alarms wherever rare, long
    # requests make the saving.
    if assessment.status != "fails" and figure.reach.max() > OUTSIZE * figure.reach.mean():
        when = dated(moment(assessment.rows.time[figure.reach.argmax()]))
        yield (
            f"A sampled request at {when} was far dearer than the rest, and allowing for more "
            "like it slows the alarm. If such requests are over, give --since a later time."
        )
    interval = figure.range(assessment.delta)
    by_traffic = figure.estimate_by_traffic()
    if not (figure.selective or interval.low <= by_traffic <= interval.high):
        yield (
            f"The interval counts each sampled request once, and gives {interval.estimate:.3f}. With "
            f"each request that was served counting alike, the figure is {by_traffic:.3f}: "
            "traffic that is sampled less often fares differently."
        )


def _about_gaps_in_the_log(traffic: Traffic, unpriced_calls: Counter[str]) -> Iterator[str]:
    unanswered = (request.id for request in traffic.unanswered)
    if missing := len(traffic.drawn.difference(traffic.logged, unanswered)):
        yield f"{missing:,} more requests were drawn, whose sample is still running or was lost."
    for action, count in unpriced_calls.items():
        yield f"{count:,} calls to {action} have no price or no token counts, and are in no bill."
