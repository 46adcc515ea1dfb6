"""Works out one controller's part of monitor.json, from its assessments and the ledger."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import pandas as pd

from regime.gateway.cache_costs import unpriced_caches
from regime.live.grades import Grades, SampleGrades
from regime.live.monitor import drift
from regime.live.monitor.assessment import AnyAssessment, Assessment
from regime.live.monitor.caveats import FileGaps, SectionCaveats
from regime.live.monitor.document import (
    Failures,
    Money,
    MonitorHistory,
    Sampled,
    SectionFigures,
    Span,
    Volunteered,
)
from regime.live.monitor.measures import MeasuredFigure
from regime.live.monitor.promise import Promise
from regime.live.period import moment
from regime.live.traffic import Logs, Traffic
from regime.runtime.certificate import Certificate
from regime.runtime.endpoints import ModelEntry
from regime.runtime.goal import Figure
from regime.runtime.pairwise import as_scores

_MOST_SPANS = 60  # bars in the chart of traffic
_MINUTE = 60
_HOUR = 60 * _MINUTE
_DAY = 24 * _HOUR
# The lengths that a span may have, in seconds. They are round, so that the chart's times are.
_SPAN_LENGTHS = (
    1,
    5,
    15,
    _MINUTE,
    5 * _MINUTE,
    15 * _MINUTE,
    _HOUR,
    6 * _HOUR,
    _DAY,
    7 * _DAY,
    28 * _DAY,
)
_NOT_BY_A_GRADER = ("unanswered", "equal answers", "missing")
# Unpriced calls for each answer, above which no saving is stated. A stream may now and then come
# without its token counts, but a model without a price is unpriced every time.
_MOST_UNPRICED = 0.01
# Of the graded samples, on which an action must be graded for its accuracy to be stated. One that
# is graded only where it answered the caller was graded on its easy requests.
_LEAST_GRADED = 0.9


@dataclass(frozen=True)
class SectionFindings:
    """One controller's part of monitor.json, before its caveats are put into words."""

    figures: SectionFigures
    caveats: SectionCaveats
    history: MonitorHistory


def section(
    controller: str,
    overall: Assessment,
    deciding: AnyAssessment,
    certificate: Certificate | None,
    logs: Logs,
    models: Mapping[str, ModelEntry],
    file_gaps: FileGaps,
    *,
    serving: bool,
) -> SectionFindings:
    """Write up a controller. The figures are those of `overall`, and the status is `deciding`'s."""
    traffic = overall.traffic
    promise = overall.promise
    account = logs.ledger.account(controller)
    compared = drift.comparisons(traffic, promise)
    models_seen = drift.models_seen(traffic)
    unpriced = unpriced_caches(account.usage, overall.baseline, models)
    figures = dict(overall.measured)
    if unpriced:
        figures.pop("bill_share", None)
    ranges = {name: figure.range(overall.delta) for name, figure in figures.items()}
    section_figures = SectionFigures(
        controller=controller,
        serving=serving,
        status=deciding.status,
        certificate=certificate,
        reason=deciding.reason,
        graded_needed=deciding.graded_needed,
        watched=overall.watched,
        baseline=overall.baseline,
        certified=promise.verdict.get("certified"),
        first=moment(min(traffic.times)) if traffic.times else None,
        last=moment(max(traffic.times)) if traffic.times else None,
        requests=len(traffic.times),
        later_turns=traffic.later_turns,
        shares=_shares(traffic, promise),
        promised_shares=promise.shares,
        spend=account.spend,
        money=_money(controller, traffic, logs, overall.baseline, models),
        graded=sum(map(bool, overall.grades)),
        sampled=_sampled(overall),
        accuracy_change=ranges.get("accuracy_change"),
        bill_share=ranges.get("bill_share"),
        gain=ranges.get("gain"),
        promised=promise.figures(overall.baseline),
        table_accuracy=promise.fixed("accuracy"),
        fall=deciding.fall,
        volunteered=_volunteered(traffic, logs.grades),
        drift=list(drift.drift(traffic, compared, models_seen)),
        compared=compared,
        models=models_seen,
        failures=_failures(traffic),
    )
    caveats = SectionCaveats.of(overall, logs.grades, unpriced, file_gaps)
    return SectionFindings(section_figures, caveats, _history(overall, figures))


def _shares(traffic: Traffic, promise: Promise) -> dict[str, float]:
    """Give each action's share of the requests that the controller decided, even if that is 0."""
    decided = traffic.decided.total()
    if not decided:
        return {}
    actions = promise.controller.actions if promise.controller else ()
    return {action: traffic.decided[action] / decided for action in (*actions, *traffic.decided)}


def _money(
    controller: str, traffic: Traffic, logs: Logs, baseline: str, models: Mapping[str, ModelEntry]
) -> Money:
    account = logs.ledger.account(controller)
    bill = logs.ledger.baseline_bill(account, baseline, models.get(baseline))
    if unpriced_caches(account.usage, baseline, models):
        bill = None
    grading = logs.spent_on(traffic.samples.values())
    priced = account.unpriced.total() <= _MOST_UNPRICED * account.answers.total()
    saved = bill - account.spend if bill is not None and priced else None
    return Money(
        sampling=account.sampling,
        grading=grading,
        baseline=bill,
        saved=saved,
        net_saved=None if saved is None else saved - account.sampling - grading,
        basis=None if bill is None else account.basis,
        unpriced_calls=account.unpriced,
    )


def _sampled(overall: Assessment) -> Sampled:
    samples = overall.rows.samples
    pairs = zip(samples, overall.grades, strict=True)
    graded = [(sample, grade) for sample, grade in pairs if grade]
    if overall.better_offsets:
        graded = [(sample, _as_in_a_table(grade)) for sample, grade in graded]
    grades = [grade for _, grade in graded]
    served = [grade.correct[sample.action] for sample, grade in graded]
    # Equal answers are only assumed to be right, which would flatter the accuracy.
    any_assumed = any(grade.source == "equal answers" for grade in grades)
    change = overall.measured.get("accuracy_change")
    return Sampled(
        requests=len(samples),
        sessions=len(change.series) if change else 0,
        sources=Counter(grade.source for grade in grades),
        last_graded=moment(graded[-1][0].time) if graded else None,
        selective=any(figure.selective for figure in overall.measured.values()),
        accuracy=_accuracy_by_action(grades),
        served_accuracy=fmean(served) if served and not any_assumed else None,
    )


def _accuracy_by_action(grades: list[SampleGrades]) -> dict[str, float]:
    by_action = defaultdict(list)
    for grade in grades:
        if grade.source not in _NOT_BY_A_GRADER:
            for action, correct in grade.correct.items():
                by_action[action].append(correct)
    enough = _LEAST_GRADED * len(grades)
    return {action: fmean(scores) for action, scores in by_action.items() if len(scores) >= enough}


def _as_in_a_table(grade: SampleGrades) -> SampleGrades:
    """Turn pairwise grades into scores from 0 to 1, which can stand beside the training table's."""
    (scores,) = as_scores(np.array([list(grade.correct.values())]), better_offsets=True)
    return grade._replace(correct=dict(zip(grade.correct, scores.tolist(), strict=True)))


def _volunteered(traffic: Traffic, grades: Grades) -> Volunteered | None:
    """Sum up the feedback on requests that were not sampled. Callers chose those, so it tests nothing."""
    scores = []
    for request in grades.feedback.requests.intersection(traffic.unsampled):
        action = traffic.unsampled[request]
        score = grades.feedback.on(request, action, action) if action else None
        if score is not None:
            scores.append(score)
    return Volunteered(requests=len(scores), accuracy=fmean(scores)) if scores else None


def _failures(traffic: Traffic) -> Failures:
    calls: dict[str, dict[str, int]] = defaultdict(dict)
    for (action, error), count in traffic.failed_calls.most_common():
        calls[action][error] = count
    return Failures(
        unanswered=traffic.errors,
        fallbacks=traffic.fallbacks,
        calls=calls,
        skipped_samples=traffic.skipped,
    )


def _history(overall: Assessment, figures: Mapping[Figure, MeasuredFigure]) -> MonitorHistory:
    """Gather what the charts show: the traffic, the change in accuracy and the watched figure."""
    charted = {"accuracy_change"}
    if overall.watched:
        charted.add(overall.watched.measure)
    looks = {
        name: figure.looks(overall.delta) for name, figure in figures.items() if name in charted
    }
    seconds, spans = _spans(overall.traffic)
    return MonitorHistory(seconds=seconds, traffic=spans, looks=looks)


def _spans(traffic: Traffic) -> tuple[int, list[Span]]:
    """Cut the traffic into equal spans of time, quiet ones included. Returns their length too."""
    times = np.array(traffic.times)
    if not len(times):
        return 1, []
    shortest = np.ptp(times) / _MOST_SPANS
    seconds = next((length for length in _SPAN_LENGTHS if length > shortest), math.ceil(shortest))
    first_span = times.min() // seconds
    span_of = (times // seconds - first_span).astype(int)
    spend = np.bincount(span_of, np.array(traffic.costs))
    codes, actions = pd.factorize(np.array(traffic.actions, "O"))
    answered = {action: np.bincount(span_of, codes == code) for code, action in enumerate(actions)}
    spans = []
    for span, requests in enumerate(np.bincount(span_of)):
        shares = {
            action: counts[span] / requests for action, counts in answered.items() if requests
        }
        start = moment((first_span + span) * seconds)
        spans.append(Span(start=start, requests=requests, spend=spend[span], shares=shares))
    return seconds, spans
