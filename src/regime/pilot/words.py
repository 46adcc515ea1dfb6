"""A pilot's status, in the terminal and as pilot.html."""

from collections.abc import Iterator
from pathlib import Path

from regime import storage
from regime.gateway.settings import Pilot
from regime.monitor.document import dated, moment
from regime.pilot.memory import Event
from regime.pilot.status import PilotFile, RouteStatus
from regime.report import units
from regime.report.certificate import Assurance, Tone
from regime.report.charts.pilot import saving
from regime.report.decision import Card, as_good
from regime.report.page import fill
from regime.report.terminal import say
from regime.report.units import Quality, dollars


def goal(asked: Pilot, against: str | None) -> str:
    (kind, limit), quality = asked.limit, Quality(against)
    said = f"its bill is at most {units.limit(kind, limit)} of {asked.baseline}'s"
    if kind == "max_drop":
        below = f"its accuracy is at most {units.limit(kind, limit)} below {asked.baseline}'s"
        said = f"its answers are {quality.floor(limit)}" if against else below
    floors = (
        (f"each level of {column}" if level is None else f"{column}={level}")
        + f" loses at most {units.limit('max_drop', drop)}"
        for column, level, drop in asked.floors
    )
    times = (
        f"{units.exact(100 * share)}% of requests are answered within {units.seconds(limit)}"
        for share, limit in asked.deadlines
    )
    return ", and ".join([said, *floors, *times])


def headline(own: RouteStatus) -> str:
    return {
        "learning": f"Learning. Callers get {own.baseline}.",
        "testing": f"Testing cheaper controllers. Callers get {own.baseline}.",
        "serving": f"Serving at {own.bill_share:.0%} of {own.baseline}'s bill.",
        "rolled_back": f"Back on {own.baseline}, and learning again.",
    }[own.stage]


def figures(own: RouteStatus) -> list[Card]:
    net = units.saving(own.net_saved)
    checking = f"{dollars(own.sampling)} for samples and {dollars(own.grading)} for grades"
    found = [Card("Net, so far", net, detail=f"on {own.requests:,} requests, after {checking}")]
    if own.stage != "serving":
        return found
    change, quality = dict(own.accuracy_change), Quality(own.graded_against)
    right = Card(
        quality.title,
        f"{units.points(change['estimate'])} points",
        units.span(change, units.points),
    )
    rate = (
        f"of {own.baseline}'s, before the cost of sampling {100 * own.sample_rate:.2g}% of requests"
    )
    return [
        *found,
        Card("Bill now", f"{own.bill_share:.0%}", detail=rate),
        as_good(change, quality) if quality.against else right,
    ]


def standing(own: RouteStatus) -> Assurance:
    if own.stage == "serving":
        said = f"It has passed the test that {own.goal}, and is being watched."
        if own.untested_share >= 0.005:
            said += (
                f" That leaves out about {own.untested_share:.0%} of the requests, which build on "
                "what one model has stored or signed, and can be tried on no other."
            )
        return Assurance("Certified", said, "good")
    tone: Tone = "caution" if own.stage == "rolled_back" else "plain"
    return Assurance(
        "The baseline", f"Nothing else is served until it is shown that {own.goal}.", tone
    )


def remarks(own: RouteStatus) -> Iterator[str]:
    yield f"It is waiting for {own.waiting_for}."
    if own.shares:
        answered = ", ".join(f"{name} {share:.0%}" for name, share in own.shares.items())
        yield f"Under controller {own.controller}, the answers have come from {answered}."
    changes = [event for event in own.events if event.kind in ("serve", "alarm", "change", "start")]
    yield f"Last change, {dated(moment(changes[-1].time))}: {changes[-1].message}"
    if own.sample_rate:
        spent = f"{dollars(own.spent_today)} of {dollars(own.max_spend)}"
        yield f"Samples run {', '.join(own.sampled_models)}. In 24 hours it has spent {spent}."
    yield from (f"{count:,} {what}." for what, count in own.counts.items())


def events(own: RouteStatus) -> list[list[str]]:
    return [
        ["when", "requests", "what"],
        *([dated(moment(e.time)), f"{e.requests:,}", e.message] for e in own.events[::-1]),
    ]


def save(found: PilotFile, folder: Path) -> None:
    said = {
        "headline": headline,
        "figures": figures,
        "standing": standing,
        "remarks": remarks,
        "events": events,
    }
    page = fill("pilot.html", title="Pilot", found=found, saving=saving, **said)
    storage.write_together(
        folder, {"pilot.json": storage.json_text(found.model_dump(mode="json")), "pilot.html": page}
    )


def show(name: str, own: RouteStatus) -> None:
    say(f"{name}: {headline(own)}", "bold")
    for card in figures(own):
        say(
            f"  {card.label}: {card.value}{f' ({card.interval})' * bool(card.interval)} {card.detail}".rstrip()
        )
    for remark in remarks(own):
        say(f"  {remark}")


def show_event(name: str, event: Event) -> None:
    say(
        f"{dated(moment(event.time))} {name}: {event.message}",
        "yellow" if event.kind == "alarm" else None,
    )
