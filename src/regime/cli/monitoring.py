"""`regime monitor`, `regime label`, `regime explain` and `regime import gateway`."""

from __future__ import annotations

import getpass
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from regime.cli import importing
from regime.cli.audit import Annotator, Browser, Port
from regime.errors import InputError, printable

if TYPE_CHECKING:
    from regime.audit.scale import Scale
    from regime.monitor.watch import Watch
    from regime.runtime.goal import Goal

app = typer.Typer()

_WHEN = "A date or time in UTC, or how long ago: 2026-03-01, 30d, 12h."
_GOAL = "Instead of the controller's own goal"
_TABLE = Path("outcomes.parquet")
Gateways = Annotated[
    list[Path], typer.Argument(metavar="GATEWAY.yaml...", help="The files that `regime serve` ran.")
]
Folders = Annotated[
    list[Path] | None,
    typer.Option("--log", metavar="DIR", help="A further folder of logs, such as a replica's."),
]
RouteName = Annotated[str | None, typer.Option(metavar="NAME", help="One of the file's routes.")]
Since = Annotated[str | None, typer.Option(metavar="WHEN", help=_WHEN)]
Until = Annotated[str | None, typer.Option(metavar="WHEN", help="Leave out requests from then on.")]
Grade = Annotated[bool, typer.Option(help="First have the file's `grader` grade what is new.")]
Rubric = Annotated[
    Path | None, typer.Option(metavar="FILE", help="What counts as a correct answer, in words.")
]


@app.command()
def monitor(
    gateways: Gateways,
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("regime-out"),
    log: Folders = None,
    route: RouteName = None,
    since: Since = None,
    until: Until = None,
    grade: Grade = True,
    rubric: Rubric = None,
    delta: Annotated[float, typer.Option(help="The chance of ever raising a false alarm.")] = 0.05,
    max_drop: Annotated[
        str | None,
        typer.Option(metavar="1%", help="The most accuracy to lose.", rich_help_panel=_GOAL),
    ] = None,
    budget: Annotated[
        str | None,
        typer.Option(metavar="40%", help="The most of the bill to pay.", rich_help_panel=_GOAL),
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="ACTION", help="What to compare with.", rich_help_panel=_GOAL),
    ] = None,
) -> None:
    """Say whether a deployed controller keeps its promise; exit 1 if it does not."""
    from regime.gateway.tasks import has_tasks
    from regime.monitor.watch import routes_of
    from regime.report import monitor as report
    from regime.selection.request import Request

    asked = Request.parse(delta=delta, max_drop=max_drop, budget=budget, baseline=baseline)
    told, found, broken = read_rubric(rubric), {}, None
    arguments = [*map(str, gateways), *(f"--log={folder}" for folder in log or ())]
    arguments += [f"--rubric={rubric}"] if rubric else []
    with _never_exit_1():
        routes = routes_of(gateways)
    for name in [route] if route else routes:
        with _never_exit_1():
            watch = _open(gateways, log, since, until, name)
        if watch.gateways[0].pilot and has_tasks(watch.gateways[0]):
            # The monitor compares single answers, and would misstate both the loss and the saving.
            left_out = (
                f"The route {name} promises whole tasks. Its pilot watches it: see pilot.json."
            )
            if route or len(routes) == 1:
                raise InputError(left_out)
            typer.echo(printable(f"{left_out}\n"))
            continue
        if not (watch.logs.traffic or route or len(routes) == 1) and watch.gateways[0].pilot:
            typer.echo(printable(f"The route {name} has served no request yet.\n"))
            continue
        try:
            with _never_exit_1():
                warnings = watch.grade(told) if grade else []
        except (InputError, OSError) as error:  # the grades so far may already raise the alarm
            warnings, broken = [f"Grading broke off: {' '.join(str(error).split())}"], error
        with _never_exit_1():
            found[name] = watch.report(asked, warnings)
    if not found:
        raise InputError("no route has served a request yet that the monitor can judge")
    with _never_exit_1():
        report.deliver(found, out, arguments, named=len(routes) > 1)
    typer.echo(
        f"\nWrote monitor.json, monitor.html in {out}"
        + ", and each route's in routes/" * (len(found) > 1)
    )
    if any(own.status == "fails" for own in found.values()):
        raise typer.Exit(1)
    if broken:
        raise broken


@app.command()
def label(
    gateways: Gateways,
    size: Annotated[
        int | None, typer.Option(min=1, help="How many requests; 100 in a new round.")
    ] = None,
    new: Annotated[
        bool, typer.Option("--new", help="Take other requests than your colleagues have.")
    ] = False,
    reopen: Annotated[
        bool, typer.Option("--reopen", help="List the labels that you gave, to change any of them.")
    ] = False,
    annotator: Annotator = None,
    log: Folders = None,
    route: RouteName = None,
    since: Since = None,
    until: Until = None,
    rubric: Rubric = None,
    port: Port = None,
    browser: Browser = True,
) -> None:
    """Grade the sample's answers yourself, on a local page, blind to the model."""
    from regime.audit import labels
    from regime.audit.page import create_app, serve
    from regime.audit.scale import AS_GOOD, TASK_DONE
    from regime.gateway.tasks import has_tasks
    from regime.live.labelling import items_to_label, items_to_reopen
    from regime.pilot.saved import awaited_by
    from regime.pilot.tasks.outcomes import idle_seconds
    from regime.pilot.tasks.transcripts import task_rubric, tasks_to_label
    from regime.report.tables import agreement

    if new and reopen:
        raise InputError("give --new or --reopen, not both")
    name = labels.check_annotator(annotator or getpass.getuser())
    watch = _open(gateways, log, since, until, route)
    scale, guidance = _question(bool(watch.logs.grades.against), rubric)
    first = watch.gateways[0]
    store = watch.logs.store
    source = [*map(str, gateways), *(f"--log={folder}" for folder in log or ())]
    if route:
        source.append(f"--route={route}")
    reopening = shlex.join(["regime", "label", *source, f"--annotator={name}", "--reopen"])
    of_tasks = bool(first.pilot) and has_tasks(first)
    if of_tasks:
        scale = TASK_DONE
        guidance = task_rubric(read_rubric(rubric))
        items = tasks_to_label(first, name, size, reopen=reopen)
        nothing = (
            f"No finished task is left to {'reopen' if reopen else 'label'}. A task is finished once "
            f"it has feedback, or has had no request for {idle_seconds(first) / 60:.3g} minutes."
        )
    elif reopen:
        items, out_of_reach = items_to_reopen(watch.logs, name, size)
        if out_of_reach:
            typer.echo(
                f"Left out: {out_of_reach} of your labels. Their requests are of another route or "
                "period or have left the log, or `against` has changed.",
                err=True,
            )
        nothing = f"There is no label by {name} to reopen."
    else:
        awaited = awaited_by(first) if first.pilot else None
        items = items_to_label(watch.logs, name, size, new=new, awaited=awaited)
        nothing = f"Every sampled answer has been labelled or skipped. To change one: {reopening}"
    if items.empty:
        typer.echo(printable(nothing))
    else:
        next_command = shlex.join(["regime", "monitor", *map(str, gateways)])
        if first.pilot:
            next_command = ""
            typer.echo(
                "The pilot uses your labels at its next look. It has more to label as traffic comes.",
                err=True,
            )
        page = create_app(
            items,
            store.folder,
            store.folder,
            guidance,
            name,
            "blind",
            scale,
            next_command,
            reopen_command="" if reopen else reopening,
            other_folders=store.folders,
            stored_scale=AS_GOOD,  # routes share the folder, and another may compare answers
        )
        what = "tasks" if of_tasks else f"answers to {items['id'].nunique()} requests"
        opening = f"Labelling {len(items)} {what} as {name} at"
        serve(page, port, lambda at: typer.echo(f"{opening} {at} (Ctrl+C stops)"), browser=browser)
    for line in agreement(labels.agreement(labels.current(store.folders, AS_GOOD))):
        typer.echo(line)


def _question(pairwise: bool, rubric: Path | None) -> tuple[Scale, str]:
    """Return the scale that the page asks on, and the guidance that it shows."""
    from regime.audit.scale import AS_GOOD, AS_GOOD_RUBRIC, CORRECT

    if not pairwise:
        return CORRECT, read_rubric(rubric)
    if not rubric:
        return AS_GOOD, AS_GOOD_RUBRIC
    return AS_GOOD, f"{AS_GOOD_RUBRIC}\n\nCompare the two by this rubric:\n\n{read_rubric(rubric)}"


@app.command()
def explain(
    gateway: Annotated[
        Path, typer.Argument(metavar="GATEWAY.yaml", help="The file that `regime serve` runs.")
    ],
    request_id: Annotated[str, typer.Argument(help="The reply's x-regime-id header.")],
    log: Folders = None,
) -> None:
    """Say why one request went where it did."""
    from regime.gateway.reading import Reader
    from regime.gateway.settings import Settings
    from regime.live.lookup import look_up
    from regime.report.explanation import explanation

    reader = Reader(Settings.load(gateway).log, *(log or ()))
    for line in explanation(look_up(reader, request_id.strip().lower())):
        typer.echo(printable(line))


@importing.app.command()
def gateway(
    gateways: Gateways,
    log: Folders = None,
    route: RouteName = None,
    since: Since = None,
    until: Until = None,
    grade: Grade = True,
    rubric: Rubric = None,
    without: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A model to leave out.")
    ] = None,
    partial: Annotated[
        bool, typer.Option("--partial", help="Go on even if the sample was graded selectively.")
    ] = False,
    out: Annotated[Path, typer.Option(help="The table to write: .parquet or .csv.")] = _TABLE,
) -> None:
    """From the graded sample in a gateway's log."""
    from regime.gateway.tasks import has_tasks
    from regime.importers.assembly import WARNING, save
    from regime.live.table import conditions, sample_table

    told = read_rubric(rubric)
    watch = _open(gateways, log, since, until, route)
    if watch.gateways[0].pilot and has_tasks(watch.gateways[0]) and not until:
        raise InputError(
            "this route promises whole tasks, and each task ran on one model, so the log cannot "
            "compare answers. For samples from before that promise, give --until"
        )
    for line in watch.grade(told, piloted=True) if grade else ():
        typer.secho(printable(WARNING + line), fg="yellow")
    table, said = sample_table(
        watch.logs, models=watch.models, without=without or (), partial=partial
    )
    made = conditions(watch.logs, watch.gateways[0], without or ())
    save(table, out, {"conditions": made.model_dump(mode="json")})
    if out.suffix.lower() == ".csv" and made.request:
        said.append(
            f"{WARNING}a CSV file cannot record the temperature that was served; use .parquet."
        )
    for line in said:
        typer.secho(printable(line), fg="yellow" if line.startswith(WARNING) else None)
    then = shlex.join(["regime", "select", str(out), *_goal_flags(watch.goal, list(table))])
    typer.echo(printable(f"Wrote {out}. Next: {then}"))


@contextmanager
def _never_exit_1() -> Iterator[None]:
    """Python would exit with 1, which here means that the goal fails."""
    try:
        yield
    except (InputError, OSError):
        raise
    except Exception as error:
        raise InputError(
            f"cannot make sense of the log, or of a controller or verdict kept in it ({error!r})"
        ) from error


def _goal_flags(goal: Goal | None, columns: list[str]) -> list[str]:
    """The deployed controller's goal again; without one, an example."""
    if not any(name.endswith(".cost") for name in columns):
        return []
    if not goal:
        return ["--max-drop", "1%"]
    against = ["--baseline", goal.baseline] if f"{goal.baseline}.correct" in columns else []
    more = []
    for own in goal.beyond_the_average:
        if own.segment:
            more += [
                "--protect",
                f"{own.segment.column}={own.segment.level}:{100 * abs(own.limit):g}%",
            ]
        else:
            more += ["--max-latency", f"p{100 * own.limit:g}={own.seconds:g}s"]
    return [f"--{goal.kind.replace('_', '-')}", f"{100 * goal.limit:g}%", *against, *more]


def _open(
    gateways: list[Path],
    folders: list[Path] | None,
    since: str | None,
    until: str | None,
    route: str | None,
) -> Watch:
    from regime.live.period import Period
    from regime.monitor.watch import Watch

    return Watch.open(gateways, folders or (), Period.parse(since, until), route)


def read_rubric(path: Path | None) -> str:
    from regime.llm.prompts import RUBRIC
    from regime.table.text import read_prose

    return read_prose(path).strip() if path else RUBRIC
