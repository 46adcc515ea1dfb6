"""One controller's part of monitor.json."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from statistics import fmean

import numpy as np
import pandas as pd

from regime.arrays import Bools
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
    moment,
)
from regime.monitor.grades import Grades
from regime.monitor.traffic import Sample, Traffic
from regime.runtime.certificate import Certificate
from regime.runtime.endpoints import ModelEntry

_MOST_SPANS = 60
_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_SPANS = (1, 5, 15, _MINUTE, 5 * _MINUTE, 15 * _MINUTE, _HOUR, 6 * _HOUR, _DAY, 7 * _DAY, 28 * _DAY)
_ENOUGH = 30  # sampled requests, to scale a bill up from
_NEARLY_ALL = 0.9


def section(
    controller: str,
    traffic: Traffic,
    assessed: Assessment,
    deciding: Watching,
    certificate: Certificate | None,
    grades: Grades,
    models: Mapping[str, ModelEntry],
    serving: bool,
) -> Section:
    """The figures are those of `assessed`, and the status that of the constraint that stands worst."""
    promise, measured, delta = assessed.promise, assessed.measured, assessed.delta
    compared, seen = drift.comparisons(traffic, promise), drift.models_seen(traffic)
    actions = promise.controller.actions if promise.controller else ()
    decided = traffic.decided.total()
    shares = {a: traffic.decided[a] / decided for a in (*actions, *traffic.decided) if decided}
    ranges = {name: own.range(delta) for name, own in measured.items()}
    drawn = {"accuracy_change", assessed.watched and assessed.watched.measure}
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
        spend=math.fsum(traffic.costs),
        money=_money(traffic, assessed, grades, models.get(assessed.baseline)),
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
        warnings=[*_left_out(assessed, grades), *assessed.warnings(), *_gaps(traffic)],
        notes=[*assessed.notes, *_unknowns(assessed)],
        history=History(
            seconds=seconds,
            traffic=spans,
            looks={name: own.looks(delta) for name, own in measured.items() if name in drawn},
        ),
    )


def _money(
    traffic: Traffic, assessed: Assessment, grades: Grades, baseline: ModelEntry | None
) -> Money:
    """What was spent is known. What the baseline would have cost is scaled up from a part."""
    answered, costs = len(traffic.times) - traffic.errors.total(), assessed.dollars.baseline
    known, each, basis = ~np.isnan(costs), math.nan, None
    plain = math.nan
    if baseline and baseline.price and traffic.tokens:
        mean = {k: n / traffic.tokens["calls"] for k, n in traffic.tokens.items()}
        plain = baseline.cost(mean)
        each, basis = baseline.cost(mean | {"prompt_tokens_details": mean}), "tokens"
    if known.any() and known.sum() >= min(_ENOUGH, answered):
        each, basis = _from_the_sample(assessed, known, baseline, plain), "sample"
    bill = each * answered if basis else None
    # A stream may now and then come without its token counts, but a model without a price always does.
    whole = traffic.unpriced.total() <= 0.01 * answered
    saved = bill - math.fsum(traffic.costs) if bill is not None and whole else None
    sampling = math.fsum(traffic.sample_spend.values())
    grading = grades.spent_on(assessed.rows.samples)
    return Money(
        sampling=sampling,
        grading=grading,
        baseline=bill,
        saved=saved,
        net_saved=None if saved is None else saved - sampling - grading,
        basis=basis,  # type: ignore[arg-type]
        unpriced_calls=traffic.unpriced,
    )


def _from_the_sample(
    assessed: Assessment, known: Bools, baseline: ModelEntry | None, by_tokens: float
) -> float:
    """The baseline's mean cost: what all the answers' tokens would have cost it, as the sample corrects that.

    The sample's own mean is the last resort, since it turns on how many long requests were drawn.
    """
    costs, weight = assessed.dollars.baseline, assessed.rows.weight
    if baseline and by_tokens > 0:
        guessed = np.array([baseline.cost(own.usage) for own in assessed.rows.samples])
        if (both := known & (guessed > 0)).sum() >= _NEARLY_ALL * known.sum():
            return by_tokens * float(costs[both] @ weight[both] / (guessed[both] @ weight[both]))
    return float(np.average(costs[known], weights=weight[known]))


def _sampled(assessed: Assessment) -> Sampled:
    accuracy, samples = assessed.measured.get("accuracy_change"), assessed.rows.samples
    graded = [(s, own) for s, own in zip(samples, assessed.grades, strict=True) if own]
    by_action = defaultdict(list)
    for own in (own for _, own in graded if own.source not in ("unanswered", "equal answers")):
        for action, correct in own.correct.items():
            by_action[action].append(correct)
    return Sampled(
        requests=len(samples),
        sessions=len(accuracy.series) if accuracy else 0,
        sources=Counter(own.source for _, own in graded),
        last_graded=moment(graded[-1][0].time) if graded else None,
        selective=any(own.selective for own in assessed.measured.values()),
        # An action that is graded only where it answered the caller was graded on its easy requests.
        accuracy={a: fmean(own) for a, own in by_action.items() if len(own) >= 0.9 * len(graded)},
        served_accuracy=fmean(own.correct[s.action] for s, own in graded) if graded else None,
    )


def _volunteered(traffic: Traffic, grades: Grades) -> Volunteered | None:
    about = grades.commented.intersection(traffic.unsampled)
    given = (grades.said(own, a, a) for own in about if (a := traffic.unsampled[own]))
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
        if grades.stumped(sample):
            return "where the grader's reply held no grade"
        return waiting if grades.said(sample.id, sample.action, sample.action) is None else unseen

    left = Counter(why(s) for s, own in zip(samples, assessed.grades, strict=True) if not own)
    graded = len(samples) - left.total()
    if left and (graded or left.keys() - {waiting, unseen}):  # or else `ungraded` says it all
        causes = ", ".join(f"{count:,} {cause}" for cause, count in left.most_common())
        yield (
            f"Of {len(samples):,} sampled requests, {graded:,} are graded, and the others are in no "
            f"estimate of accuracy: {causes}."
        )


def _gaps(traffic: Traffic) -> Iterator[str]:
    unanswered = (own.id for own in traffic.unanswered)
    if missing := len(traffic.drawn.difference(traffic.sample_spend, unanswered)):
        yield f"{missing:,} more requests were drawn, whose sample is still running or was lost."
    for action, count in traffic.unpriced.items():
        yield f"{count:,} calls to {action} have no price or no token counts, and are in no bill."


def _unknowns(assessed: Assessment) -> Iterator[str]:
    promise = assessed.promise
    if assessed.rows.samples and not any(assessed.grades) and assessed.reason != assessed.ungraded:
        yield assessed.ungraded
    drifts = "so only models' names and failures are checked for drift."
    if promise.controller and promise.controller.certificate and not promise.verdict:
        yield f"A pilot's controller has no table to compare with, {drifts}"
    elif not promise.verdict:
        lacking = "the promised shares and the training table's signals are not known"
        yield f"Without its verdict.json, {lacking}, {drifts}"
    elif "reference" not in promise.verdict:
        yield f"Its verdict.json is of the first release, which kept no signals, {drifts}"
    if promise.verdict and not promise.verdict["certified"]:
        yield "It was not certified when it was selected."
    elif promise.controller and not promise.controller.certificate:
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
