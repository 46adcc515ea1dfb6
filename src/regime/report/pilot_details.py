"""What a pilot's page says below its figures: the controller, segments, latency, work and events."""

from collections.abc import Iterator
from dataclasses import dataclass

from regime.live.status import EventKind, RouteStatus, ServedLatency, ServedSegment
from regime.report import sentences, units
from regime.report.certificate import Tone
from regime.report.pilot_outlook import segment_label, serves_baseline
from regime.report.steps import describe
from regime.report.tables import Table
from regime.report.units import Quality, dollars
from regime.runtime.controller import Controller

MOST_EVENTS = 30  # on the page; pilot.json has the earlier ones


@dataclass(frozen=True)
class EventStyle:
    label: str
    tone: Tone


EVENT_STYLES: dict[EventKind, EventStyle] = {
    "start": EventStyle("Start", "plain"),
    "ladder": EventStyle("Learning", "plain"),
    "serve": EventStyle("Promotion", "good"),
    "alarm": EventStyle("Alarm", "bad"),
    "change": EventStyle("Change", "plain"),
    "pause": EventStyle("Pause", "caution"),
    "outage": EventStyle("Outage", "bad"),
    "lapse": EventStyle("Lapse", "bad"),
    "resume": EventStyle("Resumed", "good"),
    "pin": EventStyle("Pin", "caution"),
}


def about_controller(status: RouteStatus, controller: Controller) -> Iterator[str]:
    """Give paragraphs on the controller that serves, or that waits behind a lapse or a pin."""
    yield describe(controller.policy)
    if controller.id == status.resumes:
        until = "the pin is lifted" if status.stage == "pinned" else "watching resumes"
        yield f"This is controller {controller.id}. It waits until {until}."
        return
    facts = [f"This is controller {controller.id}."]
    if any(status.shares.values()):
        requests = (
            units.counted(status.latency.requests, "request") if status.latency else "requests"
        )
        facts.append(f"Of its {requests} so far, it has sent {sentences.traffic(status.shares)}.")
    if status.tested_change and status.tested_on:
        facts.append(
            f"On the {status.tested_on:,} samples of its test, it changed the "
            f"{Quality.stated_by(status)} by "
            f"{units.interval(status.tested_change, units.points)} points."
        )
    yield " ".join(facts)


def is_worth_describing(status: RouteStatus, controller: Controller) -> bool:
    """Whether the page has a part on this controller.

    The headline says all that there is to say of the baseline, and tasks have their own table.
    """
    if status.per == "task":
        return False
    return controller.id == status.resumes or not serves_baseline(status)


def segments(status: RouteStatus) -> Table:
    """Tabulate each protected segment's change and limit, those with least room left first."""
    heading = Quality.stated_by(status).heading
    header = ["segment", "samples", f"{heading}, change in points", "may lose"]
    if status.per == "task":
        header[1:3] = ["outcomes", "success, change in points"]
    return [header, *map(_segment_row, sorted(status.segments, key=_room_left))]


def _room_left(segment: ServedSegment) -> float:
    """Give how much more a segment may lose. It is negative beyond the limit."""
    if segment.change is None:
        return float("inf")
    return segment.change.estimate + segment.max_drop


def _segment_row(segment: ServedSegment) -> list[str]:
    name = segment_label(segment.column, segment.level)
    if _room_left(segment) < 0:
        name += " (beyond its limit)"
    change = "not yet graded"
    if segment.change:
        change = units.interval(segment.change, units.points)
    return [name, f"{segment.samples:,}", change, units.limit("max_drop", segment.max_drop)]


def waits(latency: ServedLatency) -> Table:
    """Make the table of how long callers waited."""
    percentiles = (latency.p50, latency.p95, latency.p99)
    cells = ["no answer" if wait is None else units.seconds(wait) for wait in percentiles]
    return [["p50", "p95", "p99"], cells]


def about_latency(latency: ServedLatency) -> Iterator[str]:
    for limit in latency.limits:
        yield (
            f"{limit.share:.1%} were answered within {units.seconds(limit.seconds)}; "
            f"the goal is {units.exact(100 * limit.promised)}%."
        )
    yield f"Of {units.counted(latency.requests, 'request')}, {latency.unanswered:,} got no answer."
    if latency.unanswered and latency.limits:
        yield "Those count as late."


def work(status: RouteStatus) -> Iterator[str]:
    """Say what the pilot is doing, and what it has spent on that."""
    if status.waiting_for:
        yield f"It is waiting for {status.waiting_for}."
    if status.sample_rate and status.sampled_models:
        yield (
            f"It samples {units.plain(100 * status.sample_rate, 2)}% of requests, "
            f"on {sentences.listed(status.sampled_models)}."
        )
    if status.ungraded and status.per == "answer":
        yield f"Samples that wait for grades: {status.ungraded:,}."
    yield (
        f"In 24 hours it has spent {dollars(status.spent_today)} "
        f"of the {dollars(status.max_spend)} that it may."
    )


def problems(status: RouteStatus) -> list[str]:
    """Return a sentence for each problem that the pilot has counted.

    A key of `status.counts` is the words that follow its count.
    """
    return [f"{count:,} {what}." for what, count in status.counts.items()]
