"""`regime audit`: draw a sample of answers, label it, and see what the labels show."""

from __future__ import annotations

import getpass
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from regime.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from regime.audit.labels import Mode
    from regime.audit.pair_sample import PairSample
    from regime.audit.sample import AnswerSample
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


def open_audit(study: str, risk: bool, grades: bool) -> Audit:
    """Open the audit that the flags name, or else the study's first."""
    from regime.pipeline.auditing import Audit
    from regime.pipeline.project import Project

    if risk and grades:
        raise InputError("give --risk or --grades, not both")
    project = Project.here()
    if risk:
        return Audit(project, study, "risk")
    return Audit(project, study, "correct" if grades else None)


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
    from regime.pipeline.audit_rounds import draw

    audit = open_audit(study, risk, grades)
    drawn = draw(audit, size, restart=restart)
    _warn_of_sample(audit)
    sampled = len(drawn.keys())
    labelled = len(set(drawn.keys()) & set(audit.current_labels["key"]))
    sentence = _about_sample(drawn)
    if labelled:
        sentence += f", and {labelled} of them are labelled already"
    typer.echo(f"{sentence}.")

    if not sampled:  # no answer differs from the baseline's, so none needs a label
        next_command = "certify"
    elif labelled == sampled:
        next_command = "report"
    else:
        next_command = "label"
    typer.echo(f"Next: regime audit {next_command} {study}{audit.option}")


def _warn_of_sample(audit: Audit) -> None:
    """Warn if the sample cannot be labelled, or will soon be out of date."""
    blank = int((audit.sampled_items()["answer"] == "").sum())
    if blank:
        typer.echo(
            f"warning: {blank} sampled items have no answer to read. In a table of your own, "
            "add <action>.answer columns, and sample again with --restart.",
            err=True,
        )
    settings = audit.project.params.block(audit.study)
    if settings.get("kind", audit.study) == "gateway" and not settings.get("until"):
        typer.echo(
            f"warning: give {audit.study} an `until`, or new requests will outdate this audit",
            err=True,
        )


def _about_sample(drawn: AnswerSample | PairSample) -> str:
    """Say which round this is, and how much of what could be sampled it holds."""
    from regime.audit.pair_sample import PairSample

    rounds = len(drawn.design.rounds)
    if isinstance(drawn, PairSample):
        rounds += drawn.design.looks_before
        available = len(drawn.needed | set(drawn.keys()))
        baseline = drawn.design.goal.baseline
        population = f"{available} answers, where a controller's differs from {baseline}'s"
    else:
        population = f"{len(drawn.items)} distinct answers"
    return f"Round {rounds}: the sample now holds {len(drawn.keys())} of {population}"


@app.command()
def label(
    study: Study,
    annotator: Annotator = None,
    review: Annotated[
        bool,
        typer.Option(
            "--review", help="See the judge's or grader's score on the most suspicious answers."
        ),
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
    """Label the sample on a local page, blind to the judge or grader and to the action."""
    from regime.audit.page import create_app, serve

    audit = open_audit(study, risk, grades)
    name = annotator or getpass.getuser()
    mode: Mode = "review" if review else "blind"
    if reopen:
        items = _items_to_reopen(audit, name, mode)
        if items.empty:
            typer.echo(f"There is no {mode} label by {name} to reopen.")
            return
    elif review:
        items = audit.suspicious_items(size)
    else:
        items = audit.sampled_items()

    target = f"{study}{audit.option}"
    reopen_command = f"regime audit label {target} --annotator {shlex.quote(name)} --reopen"
    next_command = f"regime audit report {target}"
    if review:
        reopen_command += " --review"
        next_command = "dvc repro"
    page = create_app(
        items,
        audit.project.raw(study),
        audit.folder,
        audit.rubric,
        name,
        mode,
        audit.asked,
        next_command,
        stored_scale=audit.readable,
        reopen_command="" if reopen else reopen_command,
    )

    def announce(address: str) -> None:
        typer.echo(
            f"Labelling {len(items)} answers as {name} at {address} (Ctrl+C stops)\n{_COMMIT}"
        )

    serve(page, port, announce, browser=browser)


def _items_to_reopen(audit: Audit, annotator: str, mode: Mode) -> pd.DataFrame:
    items, stale = audit.labelled_items(annotator, mode)
    if stale:
        typer.echo(f"Left out: {stale} of your labels, whose answers have changed.", err=True)
    return items


@app.command()
def export(study: Study, file: File, risk: Risk = False, grades: Grades = False) -> None:
    """Write the sample for a spreadsheet or for Label Studio."""
    from regime.audit import exchange

    audit = open_audit(study, risk, grades)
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
    from regime.report import audits

    audit = open_audit(study, risk, grades)
    user_names = {}
    for pair in user or ():
        number, _, name = pair.partition("=")
        user_names[number] = name
    lines, blank = exchange.read_labels(
        file,
        audit.sampled_items(),
        annotator,
        audit.asked,
        users=user_names,
        taken=set(labels.history(audit.folder, audit.readable)["annotator"]),
    )
    labelled = [line for line in lines if line.label]
    notes_alone = [line for line in lines if not line.label]
    added = audit.add(labelled, overwrite=overwrite)
    audit.add(notes_alone, overwrite=overwrite)
    typer.echo(f"{added} labels added, {len(labelled) - added} already known, {blank} left blank.")
    imported = exchange.count_imported(lines, labels.history(audit.folder, audit.readable))
    typer.echo("\n".join([*audits.about_import(imported), _COMMIT]))


@app.command()
def report(study: Study, risk: Risk = False, grades: Grades = False) -> None:
    """Say whether the verdict survives the labels, and write audit.json."""
    from regime.pipeline.audit_reports import write_report
    from regime.report.documents.audit import ReportedAudit
    from regime.report.terminal import show_audit

    written = write_report(open_audit(study, risk, grades))
    show_audit(ReportedAudit.model_validate(written))


@app.command()
def certify(
    study: Study,
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("regime-out"),
) -> None:
    """Write a controller that your labels certify, whatever the grader says."""
    from regime import storage
    from regime.pipeline import choosing, settling
    from regime.pipeline.audit_reports import what_labels_certify
    from regime.report import audits, terminal
    from regime.report.documents.audit import LabelsOffer
    from regime.report.documents.verdict import ReportedVerdict

    audit = open_audit(study, risk=False, grades=True)
    with choosing.fitting(audit.project):
        choice = choosing.choice_for(audit.project, study)
        settlement = settling.by_labels(audit, choice)
        measured = choosing.measurements_for(audit.project, study, choice)
        verdict, controller = settlement.conclude(measured)
    document = verdict.to_dict()
    files = {"controller.json": controller.to_json(), "verdict.json": storage.json_text(document)}
    storage.write_together(out, files)
    terminal.show(ReportedVerdict.read(document))
    if offer := what_labels_certify(audit, choice):
        terminal.say(f"\n{audits.offer(LabelsOffer.model_validate(offer))}", "bold")
    terminal.say(f"Wrote controller.json, verdict.json in {out}")
