"""Chooses the samples that one constraint is judged on, with the grades of each answer and the baseline's."""

from collections import deque
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from regime.live.grades import Grades, SampleGrades
from regime.live.outcomes import CANCELLED, SampleComparison, is_probably_lost, served_grades
from regime.live.sample import UNANSWERED, LoggedSample
from regime.live.traffic import Traffic
from regime.models.errors import OF_THE_REQUEST
from regime.runtime.goal import Constraint

_LATELY = 50  # answered samples, which show what share is being graded
_REFUSALS = tuple(f"http_{status}" for status in OF_THE_REQUEST)


class CountedSamples(NamedTuple):
    samples: list[LoggedSample]  # in order of time
    grades: list[SampleGrades | None]
    # Of all the requests, those that got no answer where the baseline would have given one; and
    # those whose callers left too soon to tell.
    lost: int
    left_early: int


def counted_samples(
    traffic: Traffic, grades: Grades, constraint: Constraint, lease: float
) -> CountedSamples:
    """Choose the samples that count for a constraint, with the drawn requests that got no answer."""
    baseline = constraint.against
    segment = constraint.segment
    samples = sorted(traffic.samples.values(), key=_when)
    baseline_calls = (sample.answers.get(baseline) for sample in samples)
    seconds = [call.seconds for call in baseline_calls if call]
    usual_seconds = fmean(seconds) if seconds else 0.0
    lost = {
        request.id
        for request in traffic.unanswered
        if _is_lost(request, baseline, usual_seconds, piloted=traffic.piloted)
    }
    if traffic.piloted:
        graded = served_grades(samples, baseline, grades, lease)
    else:
        graded = grades.without_head_start(samples, _beside_the_baseline(samples, baseline, grades))
    rows = list(zip(samples, graded, strict=True))
    # Without a pilot, the other models do not run on a request that went unanswered.
    drawn = traffic.drawn.difference(traffic.samples)
    unanswered = [request for request in traffic.unanswered if request.id in drawn]
    if segment:
        rows = [(sample, grade) for sample, grade in rows if sample.is_in(segment)]
        unanswered = [request for request in unanswered if request.is_in(segment)]
    rows = _with_unanswered(rows, unanswered, lost, baseline)
    hung_up = {request.id for request in traffic.unanswered if request.error == CANCELLED}
    return CountedSamples(
        samples=[sample for sample, _ in rows],
        grades=[grade for _, grade in rows],
        lost=len(lost),
        left_early=len(hung_up - lost),
    )


def _is_lost(request: LoggedSample, baseline: str, usual_seconds: float, *, piloted: bool) -> bool:
    """Whether a request that got no answer counts against the controller.

    Without a pilot, it does even where the baseline was down, but not where the baseline refused
    it.
    """
    if piloted or request.error == CANCELLED:
        return is_probably_lost(request, baseline, usual_seconds)
    return not any(call.model == baseline and call.error in _REFUSALS for call in request.calls)


def _beside_the_baseline(
    samples: Sequence[LoggedSample], baseline: str, grades: Grades
) -> list[SampleGrades | None]:
    """Find the grades of each served answer and the baseline's, on a route without a pilot.

    An answer that the grader could not grade is a loss. One that nobody has looked at has no grade.

    A caller sees one answer, so its feedback usually covers both only where the baseline served.
    That would compare the baseline with itself. So feedback is ignored, unless it also covers a
    sample that another action served.
    """

    def graded(sample: LoggedSample, feedback: bool) -> SampleGrades | None:
        pair = {sample.action, baseline}
        whole = grades.of(sample, pair, feedback=feedback)
        comparison = SampleComparison(sample, baseline)
        if whole is None and grades.stumped(sample, comparison.to_grade([sample.action])):
            return comparison.served(grades)
        return whole

    with_feedback = [graded(sample, feedback=True) for sample in samples]
    of_others = [
        grade
        for sample, grade in zip(samples, with_feedback, strict=True)
        if sample.action != baseline
    ]
    if not of_others or any(grade and grade.source == "feedback" for grade in of_others):
        return with_feedback
    return [graded(sample, feedback=False) for sample in samples]


def _with_unanswered(
    rows: list[tuple[LoggedSample, SampleGrades | None]],
    unanswered: list[LoggedSample],
    lost: set[str],
    baseline: str,
) -> list[tuple[LoggedSample, SampleGrades | None]]:
    """Merge the drawn requests that got no answer into the rows, in order of time.

    They need no grade, so all of them would count beside only a part of the answered ones. They are
    therefore thinned to the rate at which the latest answered ones are graded.
    """
    lately = deque((grade is not None for _, grade in rows[:_LATELY]), maxlen=_LATELY)
    grades = {sample.id: grade for sample, grade in rows}
    merged: list[tuple[LoggedSample, SampleGrades | None]] = []
    credit = 0.5  # so that the number which count is rounded to the nearest
    for sample in sorted([*(sample for sample, _ in rows), *unanswered], key=_when):
        if sample.id in grades:
            lately.append(grades[sample.id] is not None)
            merged.append((sample, grades[sample.id]))
            continue
        credit += fmean(lately) if lately else 1
        if credit >= 1:
            credit -= 1
            correct = {UNANSWERED: 0.0, baseline: float(sample.id in lost)}
            merged.append((sample, SampleGrades("unanswered", correct)))
    return merged


def _when(sample: LoggedSample) -> tuple[float, str]:
    return sample.time, sample.id
