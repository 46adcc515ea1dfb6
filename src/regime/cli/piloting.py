"""`regime pilot`: runs each route's pilot, and writes and prints its status."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from regime.cli.monitoring import Rubric, read_rubric
from regime.errors import InputError, printable

if TYPE_CHECKING:
    from regime.live.status import Event, PilotFile

app = typer.Typer()


@app.command()
def pilot(
    gateway: Annotated[
        Path, typer.Argument(metavar="GATEWAY.yaml", help="The file that `regime serve` runs.")
    ],
    once: Annotated[
        bool, typer.Option("--once", help="Do all that the log allows, and exit.")
    ] = False,
    out: Annotated[Path, typer.Option(help="The folder for pilot.json and pilot.html.")] = Path(
        "regime-out"
    ),
    route: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this route.")
    ] = None,
    rubric: Rubric = None,
) -> None:
    """Learn a cheaper controller from live traffic, test it, serve it and watch it."""
    import signal

    from regime.live.pilot.running import Fleet
    from regime.report import pilot as page

    # All is saved, so it may stop anywhere.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    last_told: dict[str, Event | None] = {}  # by route
    warned: set[str] = set()
    with suppress(KeyboardInterrupt):
        fleet = Fleet(gateway, route or [], read_rubric(rubric), page.goal_of_route)
        reports = [fleet.once()] if once else fleet.for_ever()
        for report in reports:
            problems = list(report.problems)
            try:
                page.save(report.document, report.controllers, out)
            except OSError as error:
                problems.append(f"cannot write in {out}: {error.strerror}")
            with suppress(OSError):  # its own output may be on the disk that is full
                _tell(report.document, last_told)
                if once and len(problems) == len(report.problems):
                    typer.echo(f"Wrote pilot.json, pilot.html in {out}")
                if not once:  # a single look raises them instead
                    for problem in sorted(set(problems) - warned):
                        typer.echo(printable(f"warning: {problem}"), err=True)
            warned = set(problems)
            if once and problems:
                raise InputError(*problems)


def _tell(document: PilotFile, last_told: dict[str, Event | None]) -> None:
    """Print a route's status the first time, and after that its new events."""
    from regime.report import pilot as page

    for name, status in document.routes.items():
        events = status.events
        if name not in last_told:
            page.show(name, status)
        else:
            for event in _events_after(last_told[name], events):
                page.show_event(name, event)
        last_told[name] = events[-1] if events else None


def _events_after(last: Event | None, events: list[Event]) -> list[Event]:
    """Return the events that follow `last`; or all of them, if it is no longer among them."""
    if last is None or last not in events:
        return events
    return events[events.index(last) + 1 :]
