"""Makes a route's part of pilot.json, from what its pilot has saved."""

import json
import time
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from regime.certification.trend import Series
from regime.gateway.orders import Orders
from regime.live.pilot.books import Lately
from regime.live.pilot.folder import Folder
from regime.live.pilot.funds import Funds
from regime.live.pilot.lease import Lease
from regime.live.pilot.pairing import SERVED
from regime.live.pilot.saved import Accuracy
from regime.live.pilot.watch import ServingRecord
from regime.live.status import AccuracySpan, LabelCounts, RouteStatus, ServedSegment
from regime.runtime.certificate import Range
from regime.runtime.conditions import Conditions
from regime.runtime.controller import Controller
from regime.runtime.pairwise import BetterAndWorse
from regime.runtime.wording import spell_out, without_levels

_BILLED = 300  # requests, from which a bill is what callers paid, and not what the test foresaw
_GRADED = 100  # samples, from which its accuracy is likewise what callers got
_SPANS = 16  # of the accuracy's chart, at most
_SHORTEST_SPAN = 60  # samples
_NO_CHANGE = Range(estimate=0, low=0, high=0)


class Now(NamedTuple):
    """How things stand at the end of a look."""

    served: Controller  # what callers get
    conditions: Conditions
    pin: str | None
    lease: Lease
    orders: Orders
    funds: Funds
    waiting_for: str


class _StatedChange(NamedTuple):
    change: Range | None
    source: Literal["callers", "test", "labels"]


def accuracy_of(folder: Folder, served: Controller, conditions: Conditions) -> Accuracy:
    """Work out the accuracy that callers have got, unless the saved figures are still good."""
    stored = folder.saved.accuracy
    if stored.controller == served.id and not stored.outdated:
        return stored
    delta = folder.route.asked.delta
    changes = folder.index.callers_changes()
    latest = changes[changes["controller"] == served.id]
    losses_alone = bool(conditions.against) and not conditions.better_offsets
    shares = None
    if conditions.better_offsets and len(latest):
        shares = _better_and_worse(latest)
    return Accuracy(
        outdated=False,
        controller=served.id,
        graded=len(latest),
        change=_change(latest, delta, losses_alone),
        better_and_worse=shares,
        segments=list(_segments(latest, served, delta, losses_alone)),
        spans=list(_accuracies(changes, delta, losses_alone)),
    )


def public_rules(controller: Controller) -> list[str]:
    """Give `controller.rules` with the levels of categories numbered, since callers sent those."""
    return spell_out(without_levels(controller.policy))


def status(folder: Folder, now: Now, baseline: Controller) -> RouteStatus:
    """Make a route's status. Its `goal` is left for `Fleet` to spell."""
    route = folder.route
    asked = route.asked
    saved = folder.saved
    books = saved.books
    totals = books.totals(route)
    kind, limit = asked.limit
    served = now.served.id
    lately = books.lately.get(served, Lately())
    serving = saved.memory.serving
    tested = serving if serving and serving.controller == served else None

    accuracy = saved.accuracy
    if served == baseline.id:
        change, accuracy_from = _StatedChange(_NO_CHANGE, "callers")
        bill_share = 1.0
    else:
        change, accuracy_from = _stated_change(folder, tested)
        bill_share = _bill_share(lately, tested)

    unpriced = sum(account.unpriced.total() for account in books.ledger.accounts.values())
    counts = saved.counts + Counter({"calls have no token counts, and are in no bill": unpriced})
    orders = now.orders
    certificate = now.served.certificate
    grading = certificate if certificate and certificate.graded_by else now.conditions
    return RouteStatus(
        time=round(time.time(), 3),
        stage=saved.memory.stage,
        watching=orders.watching,
        not_watching="an operator has pinned the route" if now.pin else now.lease.not_watching,
        watched_until=now.lease.watched_until,
        lease=route.lease_seconds,
        lease_until=orders.lease_until,
        pinned=now.pin,
        baseline=asked.baseline,
        max_drop=limit if kind == "max_drop" else None,
        budget=limit if kind == "budget" else None,
        graded_against=now.conditions.against,
        better_offsets=now.conditions.better_offsets,
        controller=served,
        resumes=orders.controller if orders.controller != served else None,
        rules=public_rules(now.served),
        shares={
            name: count / lately.answers.total() for name, count in (+lately.answers).most_common()
        },
        bill_share=bill_share,
        accuracy_change=change,
        accuracy_from=accuracy_from,
        grader_change=_by_grader(folder, tested) if accuracy_from == "labels" else None,
        graded_by=grading.graded_by,
        grader=grading.grader,
        labels=_label_counts(folder),
        graded=accuracy.graded,
        better_and_worse=accuracy.better_and_worse,
        tested_change=tested.accuracy_change if tested and tested.tested_on else None,
        tested_on=tested.tested_on if tested else 0,
        segments=accuracy.segments if tested else [],
        latency=lately.latency(route),
        requests=totals.requests,
        spend=totals.spend,
        sampling=totals.sampling,
        grading=totals.grading,
        baseline_bill=totals.baseline,
        net_saved=totals.net_saved,
        net_bill_share=1 - totals.net_saved / totals.baseline if totals.baseline else None,
        unpriced_caches=books.unpriced_caches(route),
        untested_share=books.followed / max(totals.requests, 1),
        history=books.history,
        bills=books.bills(),
        accuracies=accuracy.spans,
        spent_today=now.funds.spent,
        max_spend=asked.max_spend,
        sample_rate=_sample_rate(now),
        sampled_models=orders.run,
        waiting_for=now.waiting_for,
        ungraded=len(saved.waiting),
        counts=dict(counts),
        events=saved.memory.events,
    )


def _stated_change(folder: Folder, tested: ServingRecord | None) -> _StatedChange:
    """Choose the best estimate of what callers get. `tested` is None unless the pilot chose what serves."""
    accuracy = folder.saved.accuracy
    labels = folder.saved.memory.labels
    if not tested:
        return _StatedChange(accuracy.change, "callers")
    if tested.percent:
        return _StatedChange(tested.accuracy_change, "labels")
    if accuracy.change and labels.grader_error and not _tests_a_candidate(folder):
        corrected = _corrected(accuracy.change, labels.grader_error, labels.unlabelled_share)
        return _StatedChange(corrected, "labels")
    if _test_tells_more(tested, accuracy):
        return _StatedChange(tested.accuracy_change, "test")
    return _StatedChange(accuracy.change, "callers")


def _bill_share(lately: Lately, tested: ServingRecord | None) -> float:
    """Give what callers have lately paid, as a share of the baseline's bill.

    Until there are enough requests, it is the figure of the controller's test.
    """
    if tested and lately.billed < _BILLED:
        return tested.bill_share
    return lately.paid / lately.baseline if lately.baseline else 1.0


def _corrected(by_grader: Range, error: Range, unlabelled_share: float) -> Range:
    """Correct the grader's change in accuracy by the error that labels have shown in it.

    Its mean error on the labelled pairs is applied to the share of samples that still lack labels.
    """
    ends = {end: value + unlabelled_share * getattr(error, end) for end, value in by_grader}
    return Range(**{end: min(max(value, -1), 1) for end, value in ends.items()})


def _by_grader(folder: Folder, tested: ServingRecord | None) -> float | None:
    """Give the change in accuracy of what serves by the grader's grades alone, with no label in their place."""
    memory = folder.saved.memory
    if not tested or memory.labels.by_grader is None:
        return None
    if not tested.percent:
        return memory.labels.by_grader
    is_the_candidate = tested.ladder == memory.ladders and _tests_a_candidate(folder)
    return memory.labels.by_grader * tested.percent / 100 if is_the_candidate else None


def _tests_a_candidate(folder: Folder) -> bool:
    """Whether a candidate is under test. The labels' figures are then of that, not of what callers got."""
    return any(subject.ladder != SERVED for subject in folder.saved.subjects)


def _label_counts(folder: Folder) -> LabelCounts | None:
    """Summarise people's labels for the status. None if there are none, and none are needed."""
    labels = folder.saved.memory.labels
    certifying = _tests_a_candidate(folder)
    if not (certifying or labels.labels):
        return None
    kind, limit = folder.route.asked.limit
    kept = kind == "max_drop" and labels.change and labels.change.low >= -limit
    return LabelCounts(
        given=labels.labels,
        confirm=bool(kept and not certifying),
        pairs_ready=labels.unlabelled,
        certified_share=labels.percent / 100 if certifying else None,
        wanted=labels.wanted,
    )


def _test_tells_more(serving: ServingRecord, accuracy: Accuracy) -> bool:
    """Whether to report the accuracy from the controller's test, and not from what callers got.

    The test is used until callers' samples are many, or contradict it. A test from before the pilot
    is used only until callers have any.
    """
    if not serving.tested_on:
        return False
    callers = accuracy.change
    if not callers:
        return True
    on_this_traffic = bool(serving.ladder)
    agrees = callers.low <= serving.accuracy_change.estimate <= callers.high
    return on_this_traffic and agrees and accuracy.graded < _GRADED


def _sample_rate(now: Now) -> float:
    """Give the rate at which the gateways draw, which is less than was ordered when money is short."""
    if now.pin or now.funds.left < now.funds.a_sample:
        return 0
    return now.orders.rate if now.orders.quota and now.funds.can_learn else now.orders.after


def _by_session(changes: pd.DataFrame, values: pd.Series) -> Series:
    """Make a series of the samples' `values`, with one entry for each conversation."""
    sessions = pd.factorize(changes["session"].fillna(changes["id"]))[0]
    return Series.of(changes["time"].to_numpy(), sessions, values.to_numpy(float), 1.0)


def _better_and_worse(changes: pd.DataFrame) -> BetterAndWorse:
    """Average the gains over the baseline's answers, and separately the losses."""
    gains = changes["change"].clip(lower=0)
    losses = gains - changes["change"]
    return BetterAndWorse(
        better=_by_session(changes, gains).mean,
        worse=_by_session(changes, losses).mean,
    )


def _change(changes: pd.DataFrame, delta: float, losses_alone: bool) -> Range | None:
    """Estimate the mean change in accuracy, with its interval, as the monitor does."""
    if changes.empty:
        return None
    series = _by_session(changes, changes["change"])
    estimate, low, high = (float(end[0]) for end in series.band(delta))
    if losses_alone:  # no answer counts as better than the reference
        high = max(min(high, 0), estimate)
    return Range(estimate=estimate, low=low, high=high)


def _accuracies(changes: pd.DataFrame, delta: float, losses_alone: bool) -> Iterator[AccuracySpan]:
    """Give the change in accuracy in successive spans of the samples, for the chart.

    The last span is short, so that a good past cannot hide a recent fall.
    """
    if changes.empty:
        return
    last_start = len(changes) - _SHORTEST_SPAN if len(changes) >= 2 * _SHORTEST_SPAN else 0
    earlier_spans = min(last_start // _SHORTEST_SPAN, _SPANS - 1)
    starts = np.linspace(0, last_start, earlier_spans + 1).round().astype(int)
    edges = [*starts.tolist(), len(changes)]
    for start, end in pairwise(edges):
        span = changes.iloc[start:end]
        change = _change(span, delta, losses_alone)
        assert change
        times = span["time"]
        yield AccuracySpan(start=times.min(), end=times.max(), samples=len(span), change=change)


def _segments(
    changes: pd.DataFrame, served: Controller, delta: float, losses_alone: bool
) -> Iterator[ServedSegment]:
    """Give the change in accuracy on each segment for which the controller has a floor."""
    levels = [json.loads(stored) for stored in changes["levels"]]
    constraints = served.goal.constraints if served.goal else ()
    for constraint in constraints:
        segment = constraint.segment
        if not segment:
            continue
        inside = [by_column.get(segment.column) == segment.level for by_column in levels]
        within = changes[np.array(inside, bool)]
        yield ServedSegment(
            column=segment.column,
            level=segment.level,
            max_drop=-constraint.limit,
            samples=len(within),
            change=_change(within, delta, losses_alone),
        )
