"""The flags that the `regime import` commands share, and what is done with them."""

from __future__ import annotations

import math
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from regime.errors import InputError, printable

if TYPE_CHECKING:
    from regime.importers.log import Log


# The panels of the help.
COSTS = "Costs"
COLUMNS = "Columns, by name or dotted path"
Files = Annotated[
    list[str],
    typer.Argument(metavar="[NAME=]FILE...", help="Each model's file, folder or wildcard."),
]
Out = Annotated[Path, typer.Option(help="The table to write: .parquet or .csv.")]
Costs = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=COST", help="A model's cost a call.", rich_help_panel=COSTS),
]
Prices = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=IN,OUT",
        help="Its dollars a million input and output tokens; then, if you like, cache reads and writes.",
        rich_help_panel=COSTS,
    ),
]
Dollars = Annotated[
    bool | None,
    typer.Option(
        "--dollars/--no-dollars",
        help="Whether costs are dollars. The output says what was taken.",
        rich_help_panel=COSTS,
    ),
]
Without = Annotated[list[str] | None, typer.Option(metavar="NAME", help="A model to leave out.")]
Partial = Annotated[
    bool, typer.Option("--partial", help="Go on even if the dropped inputs are unlike the rest.")
]
Choice = Annotated[str | None, typer.Option(help="Needed if a log has several.")]
Scale = Annotated[
    str, typer.Option(metavar="[WORST,]BEST", help="The range of the scores, such as 10 or 1,5.")
]


def column(meaning: str, *flags: str, metavar: str = "COLUMN") -> object:
    """Declare an option that names a column."""
    return typer.Option(*flags, metavar=metavar, help=meaning, rich_help_panel=COLUMNS)


Id = Annotated[list[str] | None, column("What names an input; several, with commas.")]
Text = Annotated[str | None, column("The input's text.")]
Group = Annotated[str | None, column("What related inputs share, such as an image or a user.")]
Inputs = Annotated[list[str] | None, column("A signal known before any call.", "--input")]
OUT = Path("outcomes.parquet")


@dataclass(frozen=True)
class Writing:
    """The flags that every import shares."""

    out: Path
    cost: list[str] | None = None
    price: list[str] | None = None
    dollars: bool | None = None
    without: list[str] | None = None
    partial: bool = False

    def write(self, logs: Sequence[Log]) -> None:
        """Assemble the logs, write the table, and tell the user what was done and what comes next."""
        from regime.importers.assembly import WARNING, assemble, save

        costs = _numbers(self.cost, "--cost", "NAME=COST", most=1)
        table, lines = assemble(
            logs,
            {name: number for name, (number,) in costs.items()},
            _numbers(self.price, "--price", "NAME=IN,OUT", most=4),
            dollars=self.dollars,
            without=self.without or (),
            partial=self.partial,
        )
        save(table, self.out)
        for line in lines:
            typer.secho(printable(line), fg="yellow" if line.startswith(WARNING) else None)
        goal = " --max-drop 1%" if any(f"{log.name}.cost" in table for log in logs) else ""
        command = f"regime select {shlex.quote(str(self.out))}{goal}"
        typer.echo(printable(f"Wrote {self.out}. Next: {command}"))


@contextmanager
def reading(
    files: list[str], command: str, deliberate: bool = False
) -> Iterator[list[tuple[Path, str | None]]]:
    """Yield each path with its model's name, for a block that reads them.

    If that fails on another tool's file, the error says which command reads it. The first error is
    kept too if the flags show that the choice of command was `deliberate`.
    """
    from regime.importers.recognition import advice

    sources = list(map(_named, files))
    try:
        yield sources
    except InputError as error:
        if lines := [line for path, _ in sources for line in advice(path, command)]:
            raise InputError(*lines, *(error.problems if deliberate else ())) from error
        raise


def keep_safe(files: list[Path], out: Path) -> None:
    """Refuse to write over a file that is being read."""
    if out.resolve() in map(Path.resolve, files):
        raise InputError(f"{out}: is among the files being read; choose another --out")


def _named(argument: str) -> tuple[Path, str | None]:
    """Split NAME=FILE into the path and the name. A file whose own name has a = is taken whole."""
    name, _, path = argument.partition("=")
    if not path or Path(argument).exists():
        return Path(argument), None
    return Path(path).expanduser(), name.strip()  # not every shell expands a ~ after NAME=


def say_ignored(columns: list[str], flags: str) -> None:
    from regime.importers.fields import listed

    if columns:
        typer.echo(printable(f"Ignored columns ({flags} keeps one): {listed(columns)}."))


def _floats(text: str) -> list[float]:
    """Read numbers with commas between them. Empty unless every part is a finite number."""
    try:
        numbers = [float(number) for number in text.split(",")]
    except ValueError:
        return []
    return numbers if all(map(math.isfinite, numbers)) else []


def read_scale(text: str) -> tuple[float, float]:
    """Read --scale as the worst score and the best."""
    numbers = _floats(text)
    ends = [0.0, *numbers] if len(numbers) == 1 else numbers
    if len(ends) != 2 or ends[0] == ends[1]:
        raise InputError(f"--scale {text}: write the best score, or the worst and best, as in 1,5")
    return ends[0], ends[1]


def _numbers(options: list[str] | None, flag: str, form: str, most: int) -> dict[str, list[float]]:
    """Read options such as NAME=1,2 by name. Each needs as many numbers as `form` shows, up to `most`."""
    fewest = form.count(",") + 1
    by_name = {}
    for option in options or ():
        name, _, text = option.rpartition("=")
        numbers = _floats(text)
        if not name or not fewest <= len(numbers) <= most or min(numbers) < 0:
            raise InputError(f"{flag} {option}: write {form}, with numbers of 0 or more")
        by_name[name] = numbers
    return by_name
