"""`regime report`, `regime compare`, `regime sweep` and `regime init`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from regime.cli.selecting import MaxLatency, Protect
from regime.errors import InputError, printable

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
    """Print each study's decision, with its remarks, audits and warnings."""
    from regime import formats, storage
    from regime.pipeline.project import Project
    from regime.report.documents.study import StudySummary
    from regime.report.documents.verdict import ReportedVerdict
    from regime.report.terminal import show_study

    project = Project(root)
    for study in project.params.run:
        verdict = storage.read_json(project.reports(study) / "verdict.json", formats.VERDICT)
        summary = storage.read_json(project.summaries / f"{study}.json", formats.SUMMARY)
        show_study(ReportedVerdict.read(verdict), StudySummary.model_validate(summary))


@app.command()
def compare(
    all_commits: Annotated[
        bool, typer.Option("--all-commits", help="Earlier commits and their experiments too.")
    ] = False,
) -> None:
    """Show the runs of `dvc exp run` side by side."""
    from regime.pipeline.experiments import runs
    from regime.pipeline.project import Project
    from regime.report import experiments
    from regime.report.terminal import say, show_table

    tried = list(runs(Project.here().root, all_commits=all_commits))
    if not any(run.metrics or run.state != "success" for run in tried):
        raise InputError("there are no results yet; run `dvc repro` or `dvc exp run` first")
    show_table(experiments.winners(tried), width=120, words=(0, 1, 2))
    show_table(experiments.trade_offs(tried), width=120, words=(0, 1, 2, 3, 7))
    if agreements := experiments.agreements(tried):
        show_table(agreements, width=120, words=(0, 1, 2))
    # Other commits may have other data, so their runs are no study of the weights.
    if not all_commits:
        sweeps, notes = experiments.sweeps_among(tried)
        if sweeps:
            say("\nTable 7, of the runs that differ from the latest only in the weights:")
            show_table(experiments.winner_counts(sweeps))
        for note in notes:
            say(note)
    typer.echo(
        "\nAccuracy is in points against the baseline's, and the bill is a share of its bill.\n"
        "The paper's protocol reads signals free, so its loss is not comparable with the default one's.\n"
        "Weights are of correctness, risk and cost. `dvc exp apply RUN` brings a run back.\n"
        "Each certificate is for a goal chosen beforehand. If you tried until one passed, check it on new rows."
    )
    if any(run.state == "failed" for run in tried):
        typer.echo("`dvc queue logs RUN` says why one failed.")


@app.command()
def sweep(
    studies: Annotated[
        list[str] | None,
        typer.Argument(metavar="[STUDY]...", help="Studies in `run`; by default, all of them."),
    ] = None,
    correct: Values = None,
    risk: Values = None,
    cost: Values = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Experiments at once.", show_default="one a core")
    ] = None,
) -> None:
    """Try the paper's seven weight settings, or your own grid: its Table 7, and a chart."""
    from regime.pipeline import sweep_results, sweeping
    from regime.pipeline.project import Project
    from regime.report import experiments
    from regime.report.terminal import say, show_table
    from regime.runtime.pricing import Weights

    project = Project.here()
    grid = {"correct": correct, "risk": risk, "cost": cost}
    tried = sweeping.settings(grid, Weights(**project.params.loss.model_dump()))
    for document in sweeping.sweep(project, studies or (), tried, jobs):
        say(f"\n{document.study}, in reports/{document.study}/sweep.json:", "bold")
        show_table(experiments.sweep_runs(document), words=(0, 1))
    sweeps = sweep_results.load(project)
    say("\nTable 7:", "bold")
    show_table(experiments.winner_counts(sweeps))
    if by_default := [sweep.study for sweep in sweeps if sweep.protocol == "default"]:
        say(f"By the default protocol, as paper.enabled was false: {', '.join(by_default)}.")
    typer.echo(
        "\nWrote table-7.csv and .tex, and figure-weights.png and .pdf, in reports/paper/.\n"
        "`regime compare` lists the experiments."
    )


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    table: Annotated[Path | None, typer.Option(help="Your outcome table.")] = None,
    questions: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="A production log, a training set or a table of questions: JSON, JSONL, CSV, "
            "parquet or xlsx; or a folder of them. Repeat it for a batch's input and output.",
        ),
    ] = None,
    models: Annotated[
        Path | None,
        typer.Option(metavar="models.yaml", help="Your models, the grader and the baseline."),
    ] = None,
    max_drop: Annotated[
        str | None,
        typer.Option(metavar="2%", help="Goal: the least bill, losing at most this much accuracy."),
    ] = None,
    budget: Annotated[
        str | None,
        typer.Option(metavar="40%", help="Goal: the most accuracy, within this share of the bill."),
    ] = None,
    protect: Protect = None,
    max_latency: MaxLatency = None,
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ROLE=FIELD", help="For a file of another shape, as in question=prompt."
        ),
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="Requests to draw at random.", show_default="2000")
    ] = None,
    name: Annotated[str, typer.Option(help="The study's name.")] = "mine",
) -> None:
    """Make a DVC project around your log, questions or table, or around a synthetic example."""
    from regime.importers.sources.datasets import columns_of
    from regime.pipeline.planning.proposal import Proposal
    from regime.pipeline.scaffold import around_questions, around_table
    from regime.selection.request import SelectionRequest

    if table and questions:
        raise InputError("give --table or --questions, not both")
    if not questions and (models or column or limit):
        raise InputError("--models, --column and --limit go with --questions")
    further_limits = {"protect": protect or None, "max_latency": max_latency or None}
    asked = SelectionRequest.parse(
        max_drop=max_drop, budget=budget, protect=protect, max_latency=max_latency
    )
    overall = dict([asked.limit]) if asked.limit else {}
    goal = overall | further_limits
    if questions:
        propose = partial(Proposal.of, models=models, columns=columns_of(column or ()), limit=limit)
        notes, committed = around_questions(folder, name, questions, propose, goal)
    else:
        notes, committed = around_table(folder, name, table, goal)
    typer.echo(printable("\n".join([*notes, ""])), nl=bool(notes))
    typer.echo(
        f"Made a project in {folder}. There, run `dvc repro`, and open reports/{name}/report.html."
    )
    if models:
        typer.echo("Then `regime serve gateway.yaml` serves the controller.")
    elif questions:
        typer.echo(
            "First name your models under `models` in params.yaml, or start again with --models. "
            "As it stands, the study starts Qwen models with vLLM, which needs a GPU."
        )
    if not committed:
        typer.echo(
            "git could not commit. Set your user.name and user.email, and commit before `dvc exp run`."
        )
