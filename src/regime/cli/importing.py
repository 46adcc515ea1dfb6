"""`regime import`."""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from regime.errors import InputError

if TYPE_CHECKING:
    from regime.importers.assembly import Log

app = typer.Typer(help="Turn evaluation logs into an outcome table.", no_args_is_help=True)

Files = Annotated[
    list[str], typer.Argument(metavar="[NAME=]FILE...", help="One log for each action.")
]
Out = Annotated[Path, typer.Option(help="The table to write: .parquet or .csv.")]
Costs = Annotated[
    list[str] | None, typer.Option(metavar="NAME=COST", help="An action's cost a call.")
]
Prices = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=IN,OUT", help="Its prices of input and output tokens."),
]
Choice = Annotated[str | None, typer.Option(help="Needed if a log has several.")]
Column = Annotated[str | None, typer.Option(help="The column, if it has another name.")]
_OUT = Path("outcomes.parquet")


@app.command("lm-eval")
def lm_eval(
    files: Files, metric: Choice = None, filter: Choice = None, cost: Costs = None, out: Out = _OUT
) -> None:
    """From lm-evaluation-harness --log_samples files."""
    from regime.importers.lm_eval import read

    _write([read(*_named(file), metric, filter) for file in files], cost, None, out)


@app.command()
def inspect(
    files: Files, scorer: Choice = None, cost: Costs = None, price: Prices = None, out: Out = _OUT
) -> None:
    """From Inspect logs, .json or .eval."""
    from regime.importers.inspect import read

    _write([read(*_named(file), scorer) for file in files], cost, price, out)


@app.command()
def long(
    file: Annotated[Path, typer.Argument(help="A table with the columns id, model and correct.")],
    id: Column = None,
    model: Column = None,
    correct: Column = None,
    signal: Annotated[
        list[str] | None, typer.Option(help="A column known once that model has run.")
    ] = None,
    cost: Costs = None,
    price: Prices = None,
    out: Out = _OUT,
) -> None:
    """From a table of one row for each input and model."""
    from regime.importers.long import read

    if out.resolve() == file.resolve():
        raise InputError(f"{out}: is the file being read; choose another --out")
    logs, ignored = read(file, {"id": id, "model": model, "correct": correct}, signal or ())
    if ignored:
        typer.echo(f"Ignored columns (--signal keeps one): {', '.join(ignored)}.")
    _write(logs, cost, price, out)


def _named(argument: str) -> tuple[Path, str | None]:
    name, _, path = argument.partition("=")
    return (Path(path), name) if path and not Path(argument).exists() else (Path(argument), None)


def _numbers(options: list[str] | None, flag: str, form: str) -> dict[str, list[float]]:
    found = {}
    for option in options or ():
        name, _, text = option.rpartition("=")
        try:
            found[name] = [float(number) for number in text.split(",")]
        except ValueError:
            found[name] = []
        if (
            not name
            or len(found[name]) != 1 + form.count(",")
            or not all(0 <= n < math.inf for n in found[name])
        ):
            raise InputError(f"{flag} {option}: write {form}, with numbers of 0 or more")
    return found


def _write(logs: list[Log], cost: list[str] | None, price: list[str] | None, out: Path) -> None:
    from regime.importers.assembly import assemble, save

    costs = {name: number for name, (number,) in _numbers(cost, "--cost", "NAME=COST").items()}
    prices = {
        name: (read, written)
        for name, (read, written) in _numbers(price, "--price", "NAME=IN,OUT").items()
    }
    table, said = assemble(logs, costs, prices)
    save(table, out)
    typer.echo("\n".join((*said, f"Wrote {out}. Next: regime select {out}")))
