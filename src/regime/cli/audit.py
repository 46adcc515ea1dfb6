"""`regime audit`."""

from __future__ import annotations

import getpass
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from regime.errors import InputError

if TYPE_CHECKING:
    from regime.audit.labels import Mode
    from regime.pipeline.auditing import Audit

app = typer.Typer(
    help="Check the judge or the grader against your own labels.", no_args_is_help=True
)

Study = Annotated[str, typer.Argument(help="A study of params.yaml.")]
File = Annotated[Path, typer.Argument(help=".csv for a spreadsheet, .json for Label Studio.")]
Risk = Annotated[
    bool, typer.Option("--risk", help="In a study that has grades too, audit the risks.")
]
Grades = Annotated[
    bool, typer.Option("--grades", help="In a table that has risks too, audit the grades.")
]
Annotator = Annotated[str | None, typer.Option(help="Who labels; by default your login.")]
Port = Annotated[
    int | None, typer.Option(min=0, max=65535, help="By default 8765, if it is free; 0 takes any.")
]
Browser = Annotated[bool, typer.Option(help="Open the page.")]
_COMMIT = "Commit labeling/: `dvc exp run --temp` and `--queue` leave untracked files out."


def _open(study: str, risk: bool, grades: bool) -> Audit:
    from regime.pipeline.auditing import Audit
    from regime.pipeline.project import Project

    if risk and grades:
        raise InputError("give --risk or --grades, not both")
    return Audit(Project.here(), study, "risk" if risk else "correct" if grades else None)


@app.command()
def sample(
    study: Study,
    size: Annotated[int, typer.Option(min=1, help="How many answers to add.")] = 100,
    restart: Annotated[
        bool,
        typer.Option("--restart", help="Audit today's verdict with a new sample; labels are kept."),
    ] = False,
    risk: Risk = False,
    grades: Grades = False,
) -> None:
    """Draw answers to label: under a goal, in pairs where the controller differs from the baseline."""
    from regime.audit.pair_sample import PairSample
    from regime.pipeline.audit_rounds import draw

    audit = _open(study, risk, grades)
    drawn = draw(audit, size, restart=restart)
    if blank := int((audit.sampled_items()["answer"] == "").sum()):
        typer.echo(
            f"warning: {blank} sampled items have no answer to read. In a table of your own, "
            "add <action>.answer columns, and sample again with --restart.",
            err=True,
        )
    block = audit.project.params.block(study)
    if block.get("kind", study) == "gateway" and not block.get("until"):
        typer.echo(
            f"warning: give {study} an `until`, or new requests will outdate this audit", err=True
        )
    count = len(drawn.keys())
    rounds = len(drawn.design.rounds)
    if isinstance(drawn, PairSample):
        rounds += drawn.design.looks_before
        baseline = drawn.design.goal.baseline
        available = len(drawn.needed | set(drawn.keys()))
        holds = f"{count} of {available} answers, where a controller's differs from {baseline}'s"
    else:
        holds = f"{count} of {len(drawn.items)} distinct answers"
    if known := len(set(drawn.keys()) & set(audit.given["key"])):
        holds += f", and {known} of them are labelled already"
    typer.echo(f"Round {rounds}: the sample now holds {holds}.")
    step = "label"
    if known == count:
        step = "report" if count else "certify"  # where no answer differs, none needs a label
    typer.echo(f"Next: regime audit {step} {study}{audit.option}")


@app.command()
def label(
    study: Study,
    annotator: Annotator = None,
    review: Annotated[
        bool, typer.Option("--review", help="See the judge's label on the most suspicious answers.")
    ] = False,
    size: Annotated[int, typer.Option(min=1, help="How many to review.")] = 50,
    reopen: Annotated[
        bool, typer.Option("--reopen", help="List the labels that you gave, to change any of them.")
    ] = False,
    port: Port = None,
    browser: Browser = True,
    risk: Risk = False,
    grades: Grades = False,
) -> None:
    """Label the sample on a local page, blind to the judge and to the action."""
    from regime.audit.page import create_app, serve

    audit = _open(study, risk, grades)
    name, raw = annotator or getpass.getuser(), audit.project.raw(study)
    mode: Mode = "review" if review else "blind"
    if reopen:
        items, stale = audit.labelled_items(name, mode)
        if stale:
            typer.echo(f"Left out: {stale} of your labels, whose answers have changed.", err=True)
        if items.empty:
            typer.echo(f"There is no {mode} label by {name} to reopen.")
            return
    else:
        items = audit.suspicious_items(size) if review else audit.sampled_items()
    reopening = f"regime audit label {study}{audit.option} --annotator {shlex.quote(name)} --reopen"
    if review:
        reopening += " --review"
    then = "dvc repro" if review else f"regime audit report {study}{audit.option}"
    page = create_app(
        items,
        raw,
        audit.folder,
        audit.rubric,
        name,
        mode,
        audit.asked,
        then,
        stored_scale=audit.readable,
        reopen_command="" if reopen else reopening,
    )
    said = f"Labelling {len(items)} answers as {name} at"
    serve(
        page, port, lambda at: typer.echo(f"{said} {at} (Ctrl+C stops)\n{_COMMIT}"), browser=browser
    )


@app.command()
def export(study: Study, file: File, risk: Risk = False, grades: Grades = False) -> None:
    """Write the sample for a spreadsheet or for Label Studio."""
    from regime.audit import exchange

    audit = _open(study, risk, grades)
    items = audit.sampled_items()
    written = exchange.export(items, audit.project.raw(study), audit.rubric, file, audit.asked)
    typer.echo(f"Wrote {len(items)} answers: {', '.join(map(str, written))}")


@app.command("import")
def import_labels(
    study: Study,
    file: File,
    annotator: Annotated[str, typer.Option(help="Who gave the labels.")] = "",
    user: Annotated[
        list[str] | None,
        typer.Option(metavar="NUMBER=NAME", help="Who a Label Studio user is; once for each."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Take the file's labels over later corrections.")
    ] = False,
    risk: Risk = False,
    grades: Grades = False,
) -> None:
    """Read a filled-in export. One bad row, and nothing changes."""
    from regime.audit import exchange, labels

    audit = _open(study, risk, grades)
    read, blank = exchange.read_labels(
        file,
        audit.sampled_items(),
        annotator,
        audit.asked,
        users={number: name for number, _, name in (pair.partition("=") for pair in user or ())},
        taken=set(labels.history(audit.folder, audit.readable)["annotator"]),
    )
    labelled = [line for line in read if line.label]
    added = audit.add(labelled, overwrite=overwrite)
    audit.add([line for line in read if not line.label], overwrite=overwrite)  # notes alone
    typer.echo(f"{added} labels added, {len(labelled) - added} already known, {blank} left blank.")
    typer.echo(
        "\n".join([*exchange.remarks(read, labels.history(audit.folder, audit.readable)), _COMMIT])
    )


@app.command()
def report(study: Study, risk: Risk = False, grades: Grades = False) -> None:
    """Say whether the verdict survives the labels, and write audit.json."""
    from regime.pipeline.audit_reports import write_report
    from regime.report.terminal import show_audit

    show_audit(write_report(_open(study, risk, grades)))


@app.command()
def certify(
    study: Study,
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("regime-out"),
) -> None:
    """Write a controller that your labels certify, whatever the grader says."""
    from regime import storage
    from regime.pipeline import certifying, choosing
    from regime.pipeline.audit_reports import what_labels_certify
    from regime.report import by_labels, terminal

    audit = _open(study, risk=False, grades=True)
    with choosing.fitting(audit.project):
        choice = choosing.choice_for(audit.project, study)
        settlement = certifying.by_labels(audit, choice)
        measured = choosing.measurements_for(audit.project, study, choice)
        verdict, controller = settlement.conclude(measured)
    document = verdict.to_dict()
    files = {"controller.json": controller.to_json(), "verdict.json": storage.json_text(document)}
    storage.write_together(out, files)
    terminal.show(document)
    if offer := what_labels_certify(audit, choice):
        terminal.say(f"\n{by_labels.offer(offer)}", "bold")
    terminal.say(f"Wrote controller.json, verdict.json in {out}")
