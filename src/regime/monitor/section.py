"""One controller's part of monitor.json."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from statistics import fmean

import numpy as np
import pandas as pd

from regime.gateway.cache_costs import unpriced_caches
from regime.live.grades import Graded, Grades
from regime.live.period import moment
from regime.live.sample import Sample
from regime.live.traffic import Logs, Traffic
from regime.monitor import drift
from regime.monitor.assessment import Assessment, Watching
from regime.monitor.document import (
    Failures,
    History,
    Money,
    Sampled,
    Section,
    Span,
    Volunteered,
)
from regime.runtime.certificate import Certificate
from regime.runtime.endpoints import ModelEntry
from regime.runtime.pairwise import as_scores
from regime.runtime.rates import unpriced_cache

_MOST_SPANS = 60
_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_SPANS = (1, 5, 15, _MINUTE, 5 * _MINUTE, 15 * _MINUTE, _HOUR, 6 * _HOUR, _DAY, 7 * _DAY, 28 * _DAY)
_NOT_BY_A_GRADER = ("unanswered", "equal answers", "missing")


def section(
    controller: str,
    traffic: Traffic,
    assessed: Assessment,
    deciding: Watching,
    certificate: Certificate | None,
    logs: Logs,
    models: Mapping[str, ModelEntry],
    serving: bool,
) -> Section:
    """The figures are those of `assessed`, and the status that of the constraint that stands worst."""
    grades = logs.grades
    account = logs.ledger.account(controller)
    promise, measured, delta = assessed.promise, assessed.measured, assessed.delta
    compared, seen = drift.comparisons(traffic, promise), drift.models_seen(traffic)
    actions = promise.controller.actions if promise.controller else ()
    decided = traffic.decided.total()
    shares = {a: traffic.decided[a] / decided for a in (*actions, *traffic.decided) if decided}
    ranges = {name: own.range(delta) for name, own in measured.items()}
    drawn = {"accuracy_change", assessed.watched and assessed.watched.measure}
    unpriced = unpriced_caches(account.usage, assessed.baseline, models)
    if unpriced:
        ranges.pop("bill_share", None)
        drawn.discard("bill_share")
    seconds, spans = _spans(traffic)
    return Section(
        controller=controller,
        serving=serving,
        status=deciding.status,
        certificate=certificate,
        reason=deciding.reason,
        graded_needed=deciding.graded_needed,
        watched=assessed.watched,
        baseline=assessed.baseline,
        certified=promise.verdict.get("certified"),
        first=moment(min(traffic.times)) if traffic.times else None,
        last=moment(max(traffic.times)) if traffic.times else None,
        requests=len(traffic.times),
        later_turns=traffic.later_turns,
        shares=shares,
        promised_shares=promise.shares,
        spend=account.spend,
        money=_money(controller, traffic, logs, assessed.baseline, models),
        graded=sum(map(bool, assessed.grades)),
        sampled=_sampled(assessed),
        accuracy_change=ranges.get("accuracy_change"),
        bill_share=ranges.get("bill_share"),
        gain=ranges.get("gain"),
        promised=promise.figures(assessed.baseline),
        table_accuracy=promise.fixed("accuracy"),
        fall=deciding.fall,
        volunteered=_volunteered(traffic, grades),
        drift=list(drift.drift(traffic, compared, seen)),
        compared=compared,
        models=seen,
        failures=_failures(traffic),
        warnings=[
            *_left_out(assessed, grades),
            *assessed.warnings(),
            *_gaps(traffic, account.unpriced),
            *map(unpriced_cache, unpriced),
        ],
        notes=[*assessed.notes, *_unknowns(assessed)],
        history=History(
            seconds=seconds,
            traffic=spans,
            looks={name: own.looks(delta) for name, own in measured.items() if name in drawn},
        ),
    )


def _money(
    controller: str, traffic: Traffic, logs: Logs, baseline: str, models: Mapping[str, ModelEntry]
) -> Money:
    account = logs.ledger.account(controller)
    bill = logs.ledger.baseline_bill(account, baseline, models.get(baseline))
    if unpriced_caches(account.usage, baseline, models):
        bill = None
    grading = logs.spent_on(traffic.samples.values())
    # A stream may now and then come without its token counts, but a model without a price always does.
    priced = account.unpriced.total() <= 0.01 * account.answers.total()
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


def _sampled(assessed: Assessment) -> Sampled:
    accuracy, samples = assessed.measured.get("accuracy_change"), assessed.rows.samples
    graded = [(s, own) for s, own in zip(samples, assessed.grades, strict=True) if own]
    if assessed.better_offsets:
        graded = [(sample, _as_in_a_table(grade)) for sample, grade in graded]
    by_action = defaultdict(list)
    for own in (own for _, own in graded if own.source not in _NOT_BY_A_GRADER):
        for action, correct in own.correct.items():
            by_action[action].append(correct)
    served = [grade.correct[sample.action] for sample, grade in graded]
    assumed = any(grade.source == "equal answers" for _, grade in graded)  # to be right
    return Sampled(
        requests=len(samples),
        sessions=len(accuracy.series) if accuracy else 0,
        sources=Counter(own.source for _, own in graded),
        last_graded=moment(graded[-1][0].time) if graded else None,
        selective=any(own.selective for own in assessed.measured.values()),
        # An action that is graded only where it answered the caller was graded on its easy requests.
        accuracy={a: fmean(own) for a, own in by_action.items() if len(own) >= 0.9 * len(graded)},
        served_accuracy=fmean(served) if served and not assumed else None,
    )


def _as_in_a_table(grade: Graded) -> Graded:
    """With scores from 0 to 1, which can stand beside the training table's."""
    (scores,) = as_scores(np.array([list(grade.correct.values())]), better_offsets=True)
    return grade._replace(correct=dict(zip(grade.correct, scores.tolist(), strict=True)))


def _volunteered(traffic: Traffic, grades: Grades) -> Volunteered | None:
    about = grades.feedback.requests.intersection(traffic.unsampled)
    given = (grades.feedback.on(own, a, a) for own in about if (a := traffic.unsampled[own]))
    said = [own for own in given if own is not None]
    return Volunteered(requests=len(said), accuracy=fmean(said)) if said else None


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


def _left_out(assessed: Assessment, grades: Grades) -> Iterator[str]:
    """Each sampled request is counted once, so that the counts add up."""
    samples, baseline = assessed.rows.samples, assessed.baseline
    waiting, unseen = "with no grade", "with feedback on the caller's answer alone"

    def why(sample: Sample) -> str:
        if not sample.has(baseline):
            return f"with no answer from {baseline}"
        return (
            waiting
            if grades.feedback.on(sample.id, sample.action, sample.action) is None
            else unseen
        )

    if missing := sum(bool(grade and grade.source == "missing") for grade in assessed.grades):
        yield (
            f"On {missing:,} sampled requests, the grader's reply held no grade, or none ever came. "
            f"They count against the controller: its answer as wrong, or {baseline}'s as right."
        )
    left = Counter(why(s) for s, own in zip(samples, assessed.grades, strict=True) if not own)
    graded = len(samples) - left.total()
    if left and (graded or left.keys() - {waiting, unseen}):  # or else `ungraded` says it all
        causes = ", ".join(f"{count:,} {cause}" for cause, count in left.most_common())
        yield (
            f"Of {len(samples):,} sampled requests, {graded:,} are graded, and the others are in no "
            f"estimate of accuracy: {causes}."
        )


def _gaps(traffic: Traffic, unpriced: Counter[str]) -> Iterator[str]:
    unanswered = (own.id for own in traffic.unanswered)
    if missing := len(traffic.drawn.difference(traffic.logged, unanswered)):
        yield f"{missing:,} more requests were drawn, whose sample is still running or was lost."
    for action, count in unpriced.items():
        yield f"{count:,} calls to {action} have no price or no token counts, and are in no bill."


def _unknowns(assessed: Assessment) -> Iterator[str]:
    promise = assessed.promise
    if assessed.rows.samples and not any(assessed.grades) and assessed.reason != assessed.ungraded:
        yield assessed.ungraded
    drifts = "so only models' names and failures are checked for drift."
    certificate = promise.controller and promise.controller.certificate
    if (assessed.traffic.piloted or certificate) and not promise.verdict:
        yield f"A pilot's controller has no table to compare with, {drifts}"
    elif not promise.verdict:
        lacking = "the promised shares and the training table's signals are not known"
        yield f"Without its verdict.json, {lacking}, {drifts}"
    elif "reference" not in promise.verdict:
        yield f"Its verdict.json is of the first release, which kept no signals, {drifts}"
    if promise.verdict and not promise.verdict["certified"]:
        yield "It was not certified when it was selected."
    elif promise.controller and not (certificate or assessed.traffic.piloted):
        yield "An earlier release selected it, by a test that passed too often. Select again."


def _spans(traffic: Traffic) -> tuple[int, list[Span]]:
    """The requests in equal spans of time, quiet ones included."""
    if not len(times := np.array(traffic.times)):
        return 1, []
    least = np.ptp(times) / _MOST_SPANS
    seconds = next((own for own in _SPANS if own > least), math.ceil(least))
    first = times.min() // seconds
    at = (times // seconds - first).astype(int)
    requests, spend = np.bincount(at), np.bincount(at, np.array(traffic.costs))
    codes, actions = pd.factorize(np.array(traffic.actions, "O"))
    taken = {name: np.bincount(at, codes == code) for code, name in enumerate(actions)}
    return seconds, [
        Span(
            start=moment((first + i) * seconds),
            requests=count,
            spend=spend[i],
            shares={name: own[i] / count for name, own in taken.items() if count},
        )
        for i, count in enumerate(requests)
    ]
