"""The first things said of a pilot's route: whether it is watching, what callers get, and how sure that is.

A dead pilot writes nothing. So the page also holds what will be true later, if no newer status comes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from regime.live.status import Event, EventKind, RouteStatus
from regime.report import pilot_tasks, units
from regime.report.certificate import Assurance, Tone, graded_by, segment_name
from regime.report.decision import Card, as_good
from regime.report.sentences import listed
from regime.report.units import Quality, counted, dollars, timestamp
from regime.runtime.certificate import Range
from regime.runtime.goal import Segment
from regime.runtime.rates import unpriced_cache

# A running pilot reports every few seconds. After this many, the banner is no longer green.
_QUIET_SECONDS = 120
# Under cron it may report only a few times a lease. After this share of one, it counts as stopped.
_SILENT_SHARE = 0.5
_LEAST_SILENT_SECONDS = 30  # the page itself is up to ten seconds old
_ALARM_NEWS_SECONDS = 86_400  # so that an alarm in the night is still on top in the morning
_NOTABLE_SHARE = 0.005  # of the requests; less would be printed as 0%
_NAMED_SEGMENTS = 3  # more are only counted, so that the banner stays short
_URGENCY: tuple[Tone, ...] = ("bad", "caution", "plain", "good")


@dataclass(frozen=True)
class Banner:
    tone: Tone
    label: str
    sentences: list[str]

    @property
    def rank(self) -> int:
        """The most urgent banner has the lowest."""
        return _URGENCY.index(self.tone)


@dataclass(frozen=True)
class Outlook:
    """What is true of a route from `start` on."""

    start: float
    banner: Banner
    headline: str
    figures: list[Card]
    standing: Assurance


def outlooks(status: RouteStatus) -> list[Outlook]:
    """Return the route's outlook now, and at each later time at which it would change.

    The later ones suppose that the pilot writes no newer status. So a page can show by itself that
    its pilot has stopped.
    """
    changes = {
        status.time + _QUIET_SECONDS,
        _silent_from(status),
        status.lease_until or status.time,
    }
    later = sorted(time for time in changes if time > status.time)
    return [outlook(status, now) for now in (status.time, *later)]


def outlook(status: RouteStatus, now: float) -> Outlook:
    """Give what is true of a route at `now`, if its pilot has written nothing since this status."""
    status = _aged(status, now)
    banner = _banner(status)
    standing = _standing(status)
    if status.watching and now >= status.time + _QUIET_SECONDS:
        banner = _quiet(banner)
        standing = replace(standing, tone=_without_green(standing.tone))
    return Outlook(now, banner, _headline(status), _figures(status), standing)


def serves_baseline(status: RouteStatus) -> bool:
    if status.stage == "pinned":
        return status.pinned == status.baseline
    return status.stage != "serving"


def segment_label(column: str, level: str) -> str:
    return segment_name(Segment(column=column, level=level))


def _silent_from(status: RouteStatus) -> float:
    """Give the time at which a pilot that has written nothing more counts as stopped."""
    silent_from = status.time + max(_SILENT_SHARE * status.lease, _LEAST_SILENT_SECONDS)
    if status.watching and status.lease_until and status.lease_until > status.time:
        return min(silent_from, status.lease_until)  # a running pilot would have renewed it
    return silent_from


def _aged(status: RouteStatus, now: float) -> RouteStatus:
    """Give the status as it stands at `now`, if the pilot has written nothing since."""
    if now >= _silent_from(status):
        reason = f"the pilot has not reported since {timestamp(status.time)}"
        if status.not_watching:
            reason += f". Its last report said: {status.not_watching}"
        status = status.model_copy(update={"watching": False, "not_watching": reason})
    if status.stage == "serving" and status.lease_until is not None and now >= status.lease_until:
        status = status.model_copy(update={"stage": "lapsed", "resumes": status.controller})
    return status


def _banner(status: RouteStatus) -> Banner:
    """Choose the banner. The cases are in order of urgency."""
    alarm = _recent_alarm(status)
    news = _doubts(status)
    if alarm:
        news.insert(0, f"The alarm rang at {timestamp(alarm.time)}: {alarm.message}")
    if not status.watching:
        reason = (status.not_watching or "the pilot gives no reason").removesuffix(".")
        return Banner("bad", f"Not watching: {reason}.", [_what_callers_get(status), *news])
    if status.stage == "lapsed":
        return Banner("bad", "Watching, but the lease has lapsed.", [_lapse(status), *news])
    if alarm:
        return Banner("bad", "Watching, after an alarm.", news)
    if status.stage == "pinned":
        return Banner("caution", "Watching, but pinned.", [_what_callers_get(status), *news])
    if news:
        return Banner("caution", "Watching, and the goal is in doubt.", news)
    if status.stage == "rolled_back":
        return Banner("caution", "Watching, after a roll-back.", [_what_callers_get(status)])
    return Banner("good", "Watching.", [])


def _quiet(banner: Banner) -> Banner:
    """Weaken a banner, for a pilot that has not reported for a while."""
    return Banner(
        _without_green(banner.tone),
        banner.label.replace("Watching", "Was watching at its last report", 1),
        [*banner.sentences, "A pause this long is usual only for a pilot that runs under cron."],
    )


def _without_green(tone: Tone) -> Tone:
    return "plain" if tone == "good" else tone


def _what_callers_get(status: RouteStatus) -> str:
    if status.stage == "pinned":
        return f"Callers get {status.pinned} until an operator runs regime unpin."
    if status.stage == "lapsed":
        return _lapse(status)
    if status.stage != "serving":
        return f"Callers get the baseline, {status.baseline}."
    if status.lease_until is None:
        return "Serving goes on: under a budget, the gateways watch the bill themselves."
    return (
        f"Unless watching resumes, callers get {status.baseline} "
        f"from {timestamp(status.lease_until)}, when the lease lapses."
    )


def _lapse(status: RouteStatus) -> str:
    """Say that the lease has lapsed and callers get the baseline, and since when, if known."""
    lapsed_at = status.lease_until
    if lapsed_at is None and (event := _latest(status, "lapse")):
        lapsed_at = event.time
    if lapsed_at is None:
        return f"The lease has lapsed, so callers get {status.baseline}."
    return f"The lease has lapsed: callers have had {status.baseline} since {timestamp(lapsed_at)}."


def _latest(status: RouteStatus, *kinds: EventKind) -> Event | None:
    return next((event for event in reversed(status.events) if event.kind in kinds), None)


def _recent_alarm(status: RouteStatus) -> Event | None:
    """Find the last alarm, unless a controller has passed since, or it is old news."""
    event = _latest(status, "alarm", "serve")
    if event is None or event.kind != "alarm":
        return None
    if status.stage == "rolled_back" or status.time - event.time < _ALARM_NEWS_SECONDS:
        return event
    return None


def _doubts(status: RouteStatus) -> list[str]:
    """Give a sentence for each estimate of what callers got that is beyond its limit."""
    if serves_baseline(status):
        return []
    return [
        *pilot_tasks.doubts(status),
        *_doubts_on_average(status),
        *_doubts_on_segments(status),
        *_doubts_on_latency(status),
    ]


def _doubts_on_average(status: RouteStatus) -> Iterator[str]:
    change = status.accuracy_change
    if status.max_drop is not None and change and change.estimate < -status.max_drop:
        yield (
            f"The {Quality.stated_by(status)} has changed by an estimated "
            f"{units.points(change.estimate)} points, which is beyond the limit of "
            f"{units.limit('max_drop', status.max_drop)}."
        )
    if status.budget is not None and status.bill_share > status.budget:
        yield (
            f"The bill is {status.bill_share:.1%} of {status.baseline}'s, which is beyond the "
            f"budget of {units.limit('budget', status.budget)}."
        )


def _doubts_on_segments(status: RouteStatus) -> Iterator[str]:
    names = [
        segment_label(segment.column, segment.level)
        for segment in status.segments
        if segment.change and segment.change.estimate < -segment.max_drop
    ]
    if len(names) > _NAMED_SEGMENTS:
        yield f"The estimated loss is beyond the limit for {len(names)} protected segments."
    elif names:
        yield f"The estimated loss is beyond the limit for {listed(names)}."


def _doubts_on_latency(status: RouteStatus) -> Iterator[str]:
    if not status.latency or not status.latency.requests:
        return
    for limit in status.latency.limits:
        if limit.share < limit.promised:
            yield (
                f"Only {limit.share:.1%} of requests were answered within "
                f"{units.seconds(limit.seconds)}; the goal is {units.exact(100 * limit.promised)}%."
            )


def _headline(status: RouteStatus) -> str:
    baseline = status.baseline
    if status.stage == "serving" and status.unpriced_caches:
        return "Serving. The saving is not known, since cached input has no price."
    if status.per == "task" and status.stage == "serving":
        return pilot_tasks.headline(status)
    if status.per == "task" and status.stage == "learning":
        return f"No other model can save anything now. Tasks run on {baseline}."
    if status.per == "task" and status.stage == "rolled_back":
        return f"New tasks run on {baseline}, while the other models rest."
    return {
        "learning": f"Learning. Callers get {baseline}.",
        "testing": f"Testing cheaper controllers. Callers get {baseline}.",
        "serving": f"Serving at {status.bill_share:.0%} of {baseline}'s bill.",
        "rolled_back": f"Back on {baseline}, and learning again.",
        "lapsed": f"Back on {baseline} until watching resumes.",
        "pinned": f"Pinned to {status.pinned}.",
    }[status.stage]


def _standing(status: RouteStatus) -> Assurance:
    """Say how far what callers get can be relied on."""
    if serves_baseline(status):
        return _standing_of_the_baseline(status)
    if status.stage == "pinned":
        sentence = "An operator chose it, so the pilot's promise does not cover it."
        return Assurance("Not certified", sentence, "caution")
    return _standing_of_what_passed(status)


def _standing_of_the_baseline(status: RouteStatus) -> Assurance:
    """Say what must happen before anything other than the baseline is served."""
    if status.stage == "lapsed":
        returning = "The controller that passed serves again"
        if status.per == "task":
            returning = "The shares come back"
        sentence = f"{returning} when watching resumes, with nothing to relearn."
        return Assurance("The baseline", sentence, "caution")
    if status.stage == "pinned":
        sentence = "Nothing else is served until the pin is lifted."
    elif status.per == "task" and status.stage in ("learning", "rolled_back"):
        sentence = "No other model gets a task for now."
    else:
        sentence = f"Nothing else is served until it is shown that {status.goal}."
    return Assurance("The baseline", sentence, "plain")


def _standing_of_what_passed(status: RouteStatus) -> Assurance:
    """Say how sure the goal is under a controller that passed, or under the shares of tasks.

    It is called certified only while the pilot watches, and no estimate or alarm casts doubt on it.
    """
    passed = f"It passed the test that {status.goal}."
    if status.per == "task":
        passed = pilot_tasks.assurance(status)
    if not status.watching:
        return Assurance("Unwatched", f"{passed} The pilot would not notice a fall now.", "bad")
    if _doubts(status):
        sentence = f"{passed} But what callers have got under it seems to be beyond that."
        return Assurance("In doubt", sentence, "caution")
    if _recent_alarm(status):
        return Assurance("In doubt", f"{passed} But the alarm has rung since.", "caution")
    if status.per == "task" and status.budget is not None:
        return Assurance("Estimated", passed, "plain")
    if status.per == "task" and not status.graded:
        return Assurance("Safe without evidence", passed, "plain")
    if status.per == "answer" and status.untested_share >= _NOTABLE_SHARE:
        passed += (
            f" That leaves out about {status.untested_share:.0%} of the requests, which build on "
            "what one model has stored or signed, and can be tried on no other."
        )
    labels = status.labels.given if status.labels else 0
    if status.tasks:
        labels = status.tasks.labelled
    audited = bool(status.labels and status.labels.confirm)
    source = graded_by(status.graded_by, status.grader, labels, audited=audited)
    return Assurance(f"Certified{source}", passed, "good")


def _figures(status: RouteStatus) -> list[Card]:
    """Make the cards: the net saving; and unless the baseline serves, the bill and the quality."""
    net = Card("Net, so far", "No requests yet")
    if status.requests:
        net = Card(
            net.label,
            units.saving(status.net_saved),
            pilot_tasks.saving_range(status),
            detail=f"on {counted(status.requests, 'request')}, "
            f"after {dollars(status.sampling)} for samples "
            f"and {dollars(status.grading)} for grades",
        )
    if status.unpriced_caches:
        remedy = " ".join(map(unpriced_cache, status.unpriced_caches))
        net = Card(net.label, "Not known", detail=remedy)
    if serves_baseline(status):
        return [net]
    if status.unpriced_caches:
        return [net, _quality(status)]
    if status.per == "task":
        return [net, pilot_tasks.bill_card(status), _quality(status)]
    bill = Card(
        "Bill",
        f"{status.bill_share:.0%}",
        detail=f"of {status.baseline}'s, before samples and grades",
    )
    return [net, bill, _quality(status)]


def _quality(status: RouteStatus) -> Card:
    """Make the card for the change in quality, which says what its estimate rests on."""
    if status.per == "task":
        return pilot_tasks.success_card(status)
    if not status.accuracy_change:
        title = Quality.stated_by(status).title
        return Card(title, "Unknown", detail="nothing that callers got is graded yet")
    basis = f"on {counted(status.graded, 'sample')} of what callers got"
    if status.accuracy_from == "test":
        basis = f"on the {counted(status.tested_on, 'sample')} of its test"
    if shares := status.better_and_worse:
        of_callers = "them"
        if status.accuracy_from == "test":
            of_callers = f"{counted(status.graded, 'sample')} of what callers got"
        basis += f"; {units.better_and_worse(shares)} of {of_callers}"
    elif status.accuracy_from == "labels" and status.labels:
        basis = f"by {counted(status.labels.given, 'label')} from people"
        if status.grader_change is not None:
            basis += f"; the grader says {units.points(status.grader_change)}"
    return _change_card(status, status.accuracy_change, basis)


def _change_card(status: RouteStatus, change: Range, basis: str) -> Card:
    quality = Quality.stated_by(status)
    if quality.is_share and quality.against == status.baseline:
        return as_good(change, quality, f"of requests, {basis}")
    ends = units.span(change, units.points)
    return Card(quality.title, f"{units.points(change.estimate)} points", ends, basis)
