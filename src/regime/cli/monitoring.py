"""The commands that read a gateway's log: `regime monitor`, `label`, `explain` and `import gateway`."""

from __future__ import annotations

import getpass
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from regime.cli import importing
from regime.cli.audit import Annotator, Browser, Port
from regime.errors import InputError, printable

if TYPE_CHECKING:
    import pandas as pd

    from regime.audit.scale import Scale
    from regime.gateway.settings import Settings
    from regime.live.monitor.watch import Watch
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
    from regime.live.monitor.watch import routes_of
    from regime.report import monitor as report
    from regime.report.notes.monitor import monitor_file
    from regime.selection.request import SelectionRequest

    asked = SelectionRequest.parse(delta=delta, max_drop=max_drop, budget=budget, baseline=baseline)
    rubric_text = read_rubric(rubric)
    with _never_exit_1():
        routes = routes_of(gateways)
    names = [route] if route else list(routes)
    documents = {}
    grading_error = None
    for name in names:
        with _never_exit_1():
            watch = _open(gateways, log, since, until, name)
        if reason := _why_left_out(name, watch, is_the_only_route=len(names) == 1):
            typer.echo(printable(f"{reason}\n"))
            continue
        try:
            with _never_exit_1():
                warnings = watch.grade(rubric_text) if grade else []
        except (InputError, OSError) as error:  # the grades so far may already raise the alarm
            warnings = [f"Grading broke off: {' '.join(str(error).split())}"]
            grading_error = error
        with _never_exit_1():
            documents[name] = monitor_file(watch.assess(asked), warnings)
    if not documents:
        raise InputError("no route has served a request yet that the monitor can check")

    arguments = _log_arguments(gateways, log)
    if rubric:
        arguments.append(f"--rubric={rubric}")
    with _never_exit_1():
        report.deliver(documents, out, arguments, named=len(routes) > 1)
    written = f"Wrote monitor.json, monitor.html in {out}"
    if len(documents) > 1:
        written += ", and each route's in routes/"
    typer.echo(f"\n{written}")
    if any(document.status == "fails" for document in documents.values()):
        raise typer.Exit(1)
    if grading_error:
        raise grading_error


def _why_left_out(name: str, watch: Watch, *, is_the_only_route: bool) -> str | None:
    """Say why the monitor passes over a route, if it does. It is an error to pass over the only one."""
    settings = watch.gateways[0]
    if _promises_tasks(settings):
        # The monitor compares single answers, and would misstate both the loss and the saving.
        reason = f"The route {name} promises whole tasks. Its pilot watches it: see pilot.json."
        if is_the_only_route:
            raise InputError(reason)
        return reason
    if settings.pilot and not (watch.logs.traffic or is_the_only_route):
        return f"The route {name} has served no request yet."
    return None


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
    """Label the sample's answers yourself, on a local page, blind to the model."""
    from regime.audit import labels
    from regime.audit.page import create_app, serve
    from regime.audit.scale import AS_GOOD, TASK_DONE
    from regime.live.pilot.tasks.transcripts import task_rubric
    from regime.report.audits import agreement
    from regime.report.documents.audit import AnnotatorPair

    if new and reopen:
        raise InputError("give --new or --reopen, not both")
    name = labels.check_annotator(annotator or getpass.getuser())
    watch = _open(gateways, log, since, until, route)
    scale, guidance = _question(bool(watch.logs.grades.against), rubric)
    settings = watch.gateways[0]
    store = watch.logs.store
    arguments = _log_arguments(gateways, log)
    if route:
        arguments.append(f"--route={route}")
    reopening = shlex.join(["regime", "label", *arguments, f"--annotator={name}", "--reopen"])
    of_tasks = _promises_tasks(settings)
    if of_tasks:
        scale = TASK_DONE
        guidance = task_rubric(read_rubric(rubric))
        items, if_empty = _tasks_on_offer(settings, name, size, reopen=reopen)
    elif reopen:
        items, if_empty = _labels_to_reopen(watch, name, size)
    else:
        items, if_empty = _answers_on_offer(watch, name, size, reopening, new=new)
    if items.empty:
        typer.echo(printable(if_empty))
    else:
        next_command = shlex.join(["regime", "monitor", *map(str, gateways)])
        if settings.pilot:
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
    pairs = labels.agreement(labels.current(store.folders, AS_GOOD))
    for line in agreement([AnnotatorPair.model_validate(pair) for pair in pairs]):
        typer.echo(line)


class _Offer(NamedTuple):
    """What the labelling page will show."""

    items: pd.DataFrame
    if_empty: str  # what to say instead, if there are none


def _tasks_on_offer(
    settings: Settings, annotator: str, size: int | None, *, reopen: bool
) -> _Offer:
    from regime.live.pilot.tasks.outcomes import idle_seconds
    from regime.live.pilot.tasks.transcripts import tasks_to_label

    return _Offer(
        tasks_to_label(settings, annotator, size, reopen=reopen),
        f"No finished task is left to {'reopen' if reopen else 'label'}. A task is finished once "
        f"it has feedback, or has had no request for {idle_seconds(settings) / 60:.3g} minutes.",
    )


def _labels_to_reopen(watch: Watch, annotator: str, size: int | None) -> _Offer:
    from regime.live.labelling import items_to_reopen

    items, out_of_reach = items_to_reopen(watch.logs, annotator, size)
    if out_of_reach:
        typer.echo(
            f"Left out: {out_of_reach} of your labels. Their requests are of another route or "
            "period or have left the log, or `against` has changed.",
            err=True,
        )
    return _Offer(items, f"There is no label by {annotator} to reopen.")


def _answers_on_offer(
    watch: Watch, annotator: str, size: int | None, reopen_command: str, *, new: bool
) -> _Offer:
    from regime.live.labelling import items_to_label
    from regime.live.pilot.saved import awaited_by

    settings = watch.gateways[0]
    awaited = awaited_by(settings) if settings.pilot else None
    return _Offer(
        items_to_label(watch.logs, annotator, size, new=new, awaited=awaited),
        f"Every sampled answer has been labelled or skipped. To change one: {reopen_command}",
    )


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
    from regime.importers.assembly import WARNING, save
    from regime.live.table import conditions, sample_table

    rubric_text = read_rubric(rubric)
    watch = _open(gateways, log, since, until, route)
    if _promises_tasks(watch.gateways[0]) and not until:
        raise InputError(
            "this route promises whole tasks, and each task ran on one model, so the log cannot "
            "compare answers. For samples from before that promise, give --until"
        )
    if grade:
        for warning in watch.grade(rubric_text, piloted=True):
            typer.secho(printable(WARNING + warning), fg="yellow")
    table, remarks = sample_table(
        watch.logs, models=watch.models, without=without or (), partial=partial
    )
    served_under = conditions(watch.logs, watch.gateways[0], without or ())
    save(table, out, {"conditions": served_under.model_dump(mode="json")})
    if out.suffix.lower() == ".csv" and served_under.request:
        remarks.append(
            f"{WARNING}a CSV file cannot record the temperature that was served; use .parquet."
        )
    for line in remarks:
        typer.secho(printable(line), fg="yellow" if line.startswith(WARNING) else None)
    next_command = shlex.join(["regime", "select", str(out), *_goal_flags(watch.goal, list(table))])
    typer.echo(printable(f"Wrote {out}. Next: {next_command}"))


@contextmanager
def _never_exit_1() -> Iterator[None]:
    """Turn an unforeseen error into an InputError.

    Python would exit with 1, which here means that the goal fails.
    """
    try:
        yield
    except (InputError, OSError):
        raise
    except Exception as error:
        raise InputError(
            f"cannot make sense of the log, or of a controller or verdict kept in it ({error!r})"
        ) from error


def _goal_flags(goal: Goal | None, columns: list[str]) -> list[str]:
    """Spell the deployed controller's goal as flags of `regime select`; or without one, an example."""
    if not any(name.endswith(".cost") for name in columns):
        return []
    if not goal:
        return ["--max-drop", "1%"]
    flags = [f"--{goal.kind.replace('_', '-')}", f"{100 * goal.limit:g}%"]
    if f"{goal.baseline}.correct" in columns:
        flags += ["--baseline", goal.baseline]
    for constraint in goal.beyond_the_average:
        percent = 100 * abs(constraint.limit)
        if segment := constraint.segment:
            flags += ["--protect", f"{segment.column}={segment.level}:{percent:g}%"]
        else:
            flags += ["--max-latency", f"p{percent:g}={constraint.seconds:g}s"]
    return flags


def _log_arguments(gateways: list[Path], folders: list[Path] | None) -> list[str]:
    """Spell the arguments with which another command reads the same logs."""
    return [*map(str, gateways), *(f"--log={folder}" for folder in folders or ())]


def _promises_tasks(settings: Settings) -> bool:
    from regime.gateway.tasks import has_tasks

    return bool(settings.pilot) and has_tasks(settings)


def _open(
    gateways: list[Path],
    folders: list[Path] | None,
    since: str | None,
    until: str | None,
    route: str | None,
) -> Watch:
    from regime.live.monitor.watch import Watch
    from regime.live.period import Period

    return Watch.open(gateways, folders or (), Period.parse(since, until), route)


def read_rubric(path: Path | None) -> str:
    """Read a rubric's file, or without one return the default rubric."""
    from regime.generation.prompts import RUBRIC
    from regime.table.text import read_prose

    return read_prose(path).strip() if path else RUBRIC
