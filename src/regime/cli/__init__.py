"""The `regime` command. Modules here import nothing heavy until a command runs."""

import atexit
import gc
import io
import sys

import typer

from regime.cli import (
    audit,
    importing,
    judges,  # noqa: F401  it adds `compare` to the audit's commands
    monitoring,
    piloting,
    pinning,
    project,
    reproducing,
    selecting,
    serving,
    stage,
)
from regime.errors import InputError, printable

app = typer.Typer(
    help="Which controller should sit in front of your model, and can you trust that it helps?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(selecting.app)
app.add_typer(serving.app)
app.add_typer(piloting.app)
app.add_typer(pinning.app)
app.add_typer(monitoring.app)
app.add_typer(project.app)
app.add_typer(reproducing.app)
app.add_typer(stage.app)
app.add_typer(importing.app, name="import")
app.add_typer(audit.app, name="audit")


def main() -> None:
    """Run the command. Bad input ends in a line for each problem and status 2, not in a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every console has a Π
    atexit.register(gc.freeze)  # or exiting walks every object that the libraries made
    try:
        app()
    except InputError as error:
        problems = error.problems
    except OSError as error:
        problems = (f"{error.filename}: {error.strerror}" if error.filename else str(error),)
    for problem in problems:
        typer.echo(f"error: {printable(problem)}", err=True)
    sys.exit(2)
