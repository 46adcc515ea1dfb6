"""A route's part of pilot.json, from what its pilot has saved."""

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
from regime.live.status import AccuracySpan, LabelCounts, RouteStatus, ServedSegment
from regime.pilot.books import Lately
from regime.pilot.folder import Folder
from regime.pilot.funds import Funds
from regime.pilot.lease import Lease
from regime.pilot.pairing import SERVED
from regime.pilot.saved import Accuracy
from regime.pilot.watch import Serving
from regime.report.pilot import goal, public_rules
from regime.report.units import Quality
from regime.runtime.certificate import Range
from regime.runtime.conditions import Conditions
from regime.runtime.controller import Controller
from regime.runtime.pairwise import BetterAndWorse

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


def accuracy_of(folder: Folder, served: Controller, conditions: Conditions) -> Accuracy:
    """As it was saved, unless that is outdated."""
    known = folder.saved.accuracy
    if known.controller == served.id and not known.outdated:
        return known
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


def status(folder: Folder, now: Now, baseline: Controller) -> RouteStatus:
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
    change = accuracy.change
    labels = saved.memory.labels
    accuracy_from: Literal["callers", "test", "labels"] = "callers"
    bill_share = lately.paid / lately.baseline if lately.baseline else 1.0
    if served == baseline.id:
        change = _NO_CHANGE
        bill_share = 1.0
    elif tested:
        if tested.percent:
            accuracy_from = "labels"
            change = tested.accuracy_change
        elif change and labels.grader_error and not _tests_a_candidate(folder):
            accuracy_from = "labels"
            change = _corrected(change, labels.grader_error, labels.unlabelled_share)
        elif _test_tells_more(tested, accuracy):
            accuracy_from = "test"
            change = tested.accuracy_change
        if lately.billed < _BILLED:
            bill_share = tested.bill_share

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
        goal=goal(asked, Quality(now.conditions.against, now.conditions.better_offsets)),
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


def _corrected(by_grader: Range, error: Range, unlabelled_share: float) -> Range:
    """Add the grader's mean error on the labelled pairs to each pair that has no label."""
    ends = {end: value + unlabelled_share * getattr(error, end) for end, value in by_grader}
    return Range(**{end: min(max(value, -1), 1) for end, value in ends.items()})


def _by_grader(folder: Folder, tested: Serving | None) -> float | None:
    """What serves, by the grader's grades alone: no label has replaced any of them."""
    memory = folder.saved.memory
    if not tested or memory.labels.by_grader is None:
        return None
    if not tested.percent:
        return memory.labels.by_grader
    is_the_candidate = tested.ladder == memory.ladders and _tests_a_candidate(folder)
    return memory.labels.by_grader * tested.percent / 100 if is_the_candidate else None


def _tests_a_candidate(folder: Folder) -> bool:
    """Then the figures that it keeps of the labels are of that, and not of what callers got."""
    return any(subject.ladder != SERVED for subject in folder.saved.subjects)


def _label_counts(folder: Folder) -> LabelCounts | None:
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


def _test_tells_more(serving: Serving, accuracy: Accuracy) -> bool:
    """Than the samples of what callers got: until those are many, or contradict it."""
    if not serving.tested_on:
        return False
    if not (callers := accuracy.change):
        return True
    on_this_traffic = bool(serving.ladder)
    agrees = callers.low <= serving.accuracy_change.estimate <= callers.high
    return on_this_traffic and agrees and accuracy.graded < _GRADED


def _sample_rate(now: Now) -> float:
    """As the gateways draw, which is less than was ordered when money is short."""
    if now.pin or now.funds.left < now.funds.a_sample:
        return 0
    return now.orders.rate if now.orders.quota and now.funds.can_learn else now.orders.after


def _by_session(changes: pd.DataFrame, values: pd.Series) -> Series:
    sessions = pd.factorize(changes["session"].fillna(changes["id"]))[0]
    return Series.of(changes["time"].to_numpy(), sessions, values.to_numpy(float), 1.0)


def _better_and_worse(changes: pd.DataFrame) -> BetterAndWorse:
    gains = changes["change"].clip(lower=0)
    losses = gains - changes["change"]
    return BetterAndWorse(
        better=_by_session(changes, gains).mean,
        worse=_by_session(changes, losses).mean,
    )


def _change(changes: pd.DataFrame, delta: float, losses_alone: bool) -> Range | None:
    """As the monitor works it out."""
    if changes.empty:
        return None
    series = _by_session(changes, changes["change"])
    estimate, low, high = (float(end[0]) for end in series.band(delta))
    if losses_alone:  # no answer counts as better than the reference
        high = max(min(high, 0), estimate)
    return Range(estimate=estimate, low=low, high=high)


def _accuracies(changes: pd.DataFrame, delta: float, losses_alone: bool) -> Iterator[AccuracySpan]:
    """Spans of equally many samples. The last is short, so that a fall does not drown in a good past."""
    if changes.empty:
        return
    last = max(len(changes) - _SHORTEST_SPAN, 0) if len(changes) >= 2 * _SHORTEST_SPAN else 0
    earlier = min(last // _SHORTEST_SPAN, _SPANS - 1)
    edges = [*np.linspace(0, last, earlier + 1).round().astype(int).tolist(), len(changes)]
    for start, end in pairwise(edges):
        span = changes.iloc[start:end]
        change = _change(span, delta, losses_alone)
        assert change
        times = span["time"]
        yield AccuracySpan(start=times.min(), end=times.max(), samples=len(span), change=change)


def _segments(
    changes: pd.DataFrame, served: Controller, delta: float, losses_alone: bool
) -> Iterator[ServedSegment]:
    """Those for which the controller has a floor."""
    levels = [json.loads(stored) for stored in changes["levels"]]
    for constraint in served.goal.constraints if served.goal else ():
        if not (segment := constraint.segment):
            continue
        inside = [known.get(segment.column) == segment.level for known in levels]
        within = changes[np.array(inside, bool)]
        yield ServedSegment(
            column=segment.column,
            level=segment.level,
            max_drop=-constraint.limit,
            samples=len(within),
            change=_change(within, delta, losses_alone),
        )
