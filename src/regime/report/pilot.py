"""Writes a pilot's status as pilot.json and pilot.html, and prints it in the terminal.

Anyone may read all three, so none holds a word of a prompt.
"""

from collections.abc import Mapping
from pathlib import Path

from regime import storage
from regime.gateway.settings import Pilot
from regime.live.status import Event, Per, PilotFile, RouteStatus
from regime.report import pilot_details, pilot_tasks, units
from regime.report.charts import pilot as charts
from regime.report.page import fill
from regime.report.pilot_outlook import outlook, outlooks
from regime.report.terminal import STYLES, say
from regime.report.units import Quality, timestamp
from regime.runtime.controller import Controller


def goal(pilot_settings: Pilot, quality: Quality, per: Per = "answer") -> str:
    """Spell the goal as a claim about a controller."""
    kind, limit = pilot_settings.limit
    baseline = pilot_settings.baseline
    if kind == "budget":
        whose = "the" if per == "task" else "its"
        claims = [f"{whose} bill is at most {units.limit(kind, limit)} of {baseline}'s"]
    elif per == "task":
        claims = [
            f"whole tasks succeed at most {units.limit(kind, limit)} less often than on {baseline}"
        ]
    elif quality.against == baseline:
        claims = [f"its answers are {quality.floor(limit)}"]
    else:
        claims = [f"its {quality} is at most {units.limit(kind, limit)} below {baseline}'s"]
    for column, level, drop in pilot_settings.floors:
        segment = f"each level of {column}" if level is None else f"{column}={level}"
        claims.append(f"{segment} loses at most {units.limit('max_drop', drop)}")
    for share, seconds in pilot_settings.deadlines:
        claims.append(
            f"{units.exact(100 * share)}% of requests are answered within {units.seconds(seconds)}"
        )
    return ", and ".join(claims)


def goal_of_route(pilot_settings: Pilot, status: RouteStatus) -> str:
    """Spell a route's goal, in the words that suit how its answers are graded."""
    return goal(pilot_settings, Quality.stated_by(status), status.per)


def save(document: PilotFile, controllers: Mapping[str, Controller], folder: Path) -> None:
    """Write pilot.json and pilot.html.

    `controllers` has, by route, the one that serves, or that waits behind a lapse or a pin.
    """
    route_outlooks = {name: outlooks(status) for name, status in document.routes.items()}
    most_urgent_first = sorted(route_outlooks, key=lambda name: route_outlooks[name][0].banner.rank)
    page = fill(
        "pilot.html",
        title="Pilot",
        names=most_urgent_first,
        routes=document.routes,
        outlooks=route_outlooks,
        controllers=controllers,
        details=pilot_details,
        task_words=pilot_tasks,
        draw=charts,
    )
    json_text = storage.json_text(document.model_dump(mode="json"))
    storage.write_together(folder, {"pilot.json": json_text, "pilot.html": page})


def show(name: str, status: RouteStatus) -> None:
    """Print a route's status."""
    present = outlook(status, status.time)
    banner = present.banner
    first_line = [f"{name}, as of {timestamp(status.time)}: {banner.label}", *banner.sentences]
    say(" ".join(first_line), STYLES[banner.tone])
    say(f"  {present.headline}", "bold")
    say(f"  {pilot_tasks.promise(status)}")
    for card in present.figures:
        interval = f"({card.interval})" if card.interval else ""
        say(f"  {card.label}: " + " ".join(filter(None, (card.value, interval, card.detail))))
    say(f"  {present.standing.label}. {present.standing.sentence}")
    say("  " + " ".join(pilot_details.work(status)))
    for problem in pilot_details.problems(status):
        say(f"  {problem}")


def show_event(name: str, event: Event) -> None:
    """Print one event, on one line."""
    style = pilot_details.EVENT_STYLES[event.kind]
    prefix = f"{timestamp(event.time)} {name}:"
    if style.tone == "bad":  # in words too, since a log has no colour
        say(f"{prefix} {style.label.upper()}. {event.message}", STYLES["bad"])
    elif style.tone == "caution":
        say(f"{prefix} {event.message}", STYLES["caution"])
    else:
        say(f"{prefix} {event.message}")
