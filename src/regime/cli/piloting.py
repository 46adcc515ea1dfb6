"""`regime pilot`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from regime.cli.monitoring import Rubric, read_rubric
from regime.errors import InputError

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

    from regime.pilot import words
    from regime.pilot.running import looks

    # All is saved, so it may stop anywhere.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    told: dict[str, int] = {}
    warned: set[str] = set()
    with suppress(KeyboardInterrupt):
        for found, problems in looks(gateway, route or [], read_rubric(rubric), once=once):
            words.save(found, out)
            for name, own in found.routes.items():
                if name not in told:
                    words.show(name, own)
                for event in own.events[told.get(name, len(own.events)) :]:
                    words.show_event(name, event)
                told[name] = len(own.events)
            if once:
                typer.echo(f"Wrote pilot.json, pilot.html in {out}")
            if once and problems:
                raise InputError(*(line for error in problems for line in error.problems))
            for line in sorted({str(error) for error in problems} - warned):
                typer.echo(f"warning: {line}", err=True)
            warned = {str(error) for error in problems}
