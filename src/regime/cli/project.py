"""`regime report`, `regime compare`, `regime sweep` and `regime init`."""

from pathlib import Path
from typing import Annotated

import typer

from regime.errors import InputError

app = typer.Typer()

Values = Annotated[str | None, typer.Option(metavar="A,B,…", help="Values of this weight to try.")]


@app.command()
def report(
    watch: Annotated[
        bool, typer.Option("--watch", help="Again on each change to parameters, labels or prompts.")
    ] = False,
) -> None:
    """Bring reports/ up to date with params.yaml, and say what reran and why."""
    from regime.pipeline.project import Project
    from regime.pipeline.refresh import Disturbed, changes, refresh

    root = Project.here().root
    for _ in changes(root):
        try:
            reran = refresh(root, lambda stage: typer.echo(f"Running {stage}", err=True))
        except Disturbed:
            typer.echo("A file changed while the stages ran; going again.", err=True)
            continue
        except InputError as error:
            if not watch:
                raise
            typer.echo("\n".join(f"error: {problem}" for problem in error.problems), err=True)
        else:
            lines = [f"Reran {line}" for line in reran] or ["Nothing needed to rerun."]
            typer.echo("\n".join((*lines, "reports/index.html is up to date.")))
            _show_decisions(root)
        if not watch:
            return
        typer.echo("Watching; Ctrl+C stops.")


def _show_decisions(root: Path) -> None:
    from regime import formats, storage
    from regime.pipeline.project import Project
    from regime.report.decision import audited, decide
    from regime.report.earlier import verdict_of_today
    from regime.report.terminal import say, show_decision, show_notes

    project = Project(root)
    for study in project.params.run:
        verdict = storage.read_json(project.reports(study) / "verdict.json", formats.VERDICT)
        summary = storage.read_json(project.summaries / f"{study}.json", formats.SUMMARY)
        audits = summary.get("audits", ())
        say(f"\n{study}:", "dim")
        show_decision(audited(decide(verdict_of_today(verdict)), audits))
        for audit in audits:
            if not audit["doubted"]:
                say(audit["sentence"], "bold red" if audit["overturned"] else None)
        show_notes(summary.get("warnings", ()))


@app.command()
def compare(
    all_commits: Annotated[
        bool, typer.Option("--all-commits", help="Earlier commits and their experiments too.")
    ] = False,
) -> None:
    """Show the runs of `dvc exp run` side by side."""
    from regime.pipeline.experiments import runs
    from regime.pipeline.project import Project
    from regime.report import tables
    from regime.report.terminal import show_table

    found = list(runs(Project.here().root, all_commits=all_commits))
    if not any(run["studies"] or run["state"] != "success" for run in found):
        raise InputError("there are no results yet; run `dvc repro` or `dvc exp run` first")
    show_table(tables.experiments(found), width=120, words=(0, 1, 2, 3, 7))
    typer.echo(
        "\nAccuracy is in points against the baseline's, and the bill is a share of its bill.\n"
        "Weights are of correctness, risk and cost. `dvc exp apply RUN` brings a run back."
    )
    if any(run["state"] == "failed" for run in found):
        typer.echo("`dvc queue logs RUN` says why one failed.")


@app.command()
def sweep(
    study: Annotated[str, typer.Argument(help="A study in `run`.")],
    correct: Values = None,
    risk: Values = None,
    cost: Values = None,
) -> None:
    """Try the paper's seven weight settings, or your own grid, as DVC experiments."""
    from regime.pipeline import sweeping
    from regime.pipeline.project import Project
    from regime.pipeline.sweeping import settings
    from regime.report import tables
    from regime.report.terminal import show_table
    from regime.runtime.pricing import Weights

    project = Project.here()
    grid = {"correct": correct, "risk": risk, "cost": cost}
    summary = sweeping.sweep(
        project, study, settings(grid, Weights(**project.params.loss.model_dump()))
    )
    show_table(tables.sweep_runs(summary))
    show_table(tables.sweep(summary))
    typer.echo(f"\nWrote reports/{study}/sweep.json; `regime compare` lists the experiments.")


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    table: Annotated[Path | None, typer.Option(help="Your outcome table.")] = None,
    questions: Annotated[
        Path | None, typer.Option(help="Your questions: JSONL or parquet.")
    ] = None,
    name: Annotated[str, typer.Option(help="The study's name.")] = "mine",
) -> None:
    """Make a DVC project around your own table or questions, or around a synthetic example."""
    from regime.pipeline.scaffold import create

    committed = create(folder, name, table, questions)
    typer.echo(f"Made a project in {folder}. There, see params.yaml and run `regime report`.")
    if questions:
        typer.echo(
            "First name your models under `models`, and list them as the study's `candidates`. "
            "As it stands, the study starts Qwen models with vLLM, which needs a GPU."
        )
    if not committed:
        typer.echo(
            "git could not commit. Set your user.name and user.email, and commit before `dvc exp run`."
        )
