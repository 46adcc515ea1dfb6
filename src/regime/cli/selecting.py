"""`regime select`, `regime evaluate` and `regime decide`."""

import csv
import gc
import shlex
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()

# At Python's default, a tenth of `select` goes to walking the libraries' objects for garbage.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000


class SelectionProtocol(StrEnum):
    default = "default"
    paper = "paper"


_Table = Annotated[Path, typer.Argument(help="An outcome table: parquet, CSV, TSV, JSONL or xlsx.")]
_Controller = Annotated[Path, typer.Argument(help="A controller.json from `regime select`.")]
_Out = Annotated[Path, typer.Option(help="The folder for the results.")]
_Delta = Annotated[float, typer.Option(help="Certify with confidence 1 − delta.")]
_CostUnit = Annotated[
    float | None,
    typer.Option(metavar="DOLLARS", help="What a cost of 1 stands for: 1 if costs are in dollars."),
]
Protect = Annotated[
    list[str] | None,
    typer.Option(
        metavar="input.topic=law:1%",
        help="With a goal: the most that a segment may lose. input.topic:1% protects each level.",
    ),
]
MaxLatency = Annotated[
    list[str] | None,
    typer.Option(
        metavar="4s", help="With a goal: 95% of requests finish by then. Or p50=1.5s, p99=10s."
    ),
]
_RequireCertified = Annotated[
    bool,
    typer.Option("--require-certified", help="Exit 1 unless the goal or the gain is certified."),
]


@app.command()
def select(
    table: _Table,
    max_drop: Annotated[
        str | None,
        typer.Option(metavar="1%", help="Goal: the least bill, losing at most this much accuracy."),
    ] = None,
    budget: Annotated[
        str | None,
        typer.Option(metavar="40%", help="Goal: the most accuracy, within this share of the bill."),
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="ACTION", help="What a goal compares with; by default, the most accurate."
        ),
    ] = None,
    protect: Protect = None,
    max_latency: MaxLatency = None,
    best_guess: Annotated[
        bool,
        typer.Option("--best-guess", help="Deliver a goal's best guess, though not certified."),
    ] = False,
    cost_unit: _CostUnit = None,
    steps: Annotated[
        int, typer.Option(help="The most decisions for one request, from 1 to 3.")
    ] = 3,
    compare_answers: Annotated[
        bool | None,
        typer.Option(help="Use agreement between models' answers as signals.", show_default="on"),
    ] = None,
    trust: Annotated[
        list[str] | None,
        typer.Option(metavar="SIGNAL", help="Use this signal, though it looks like a leak."),
    ] = None,
    out: _Out = Path("regime-out"),
    weights: Annotated[
        str | None,
        typer.Option(
            help="Without a goal: of correctness, risk and cost.", show_default="1,1,0.05"
        ),
    ] = None,
    protocol: Annotated[
        SelectionProtocol, typer.Option(help="`paper` reproduces the paper; act on `default`.")
    ] = SelectionProtocol.default,
    auto_pick: Annotated[
        bool, typer.Option("--auto-pick", help="Add the paper's nested selection (slow).")
    ] = False,
    abstain: Annotated[
        bool, typer.Option(help="Without a goal: add abstaining as an action.")
    ] = True,
    delta: _Delta = 0.05,
    require_certified: _RequireCertified = False,
    jobs: Annotated[
        int, typer.Option(help="Processes for the paper's protocol; -1 is every core.")
    ] = -1,
    cluster: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Run the paper's folds on this Dask scheduler."),
    ] = None,
) -> None:
    """Say which controller a table supports; write verdict.json, report.html, controller.json."""
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    from regime import api
    from regime.errors import InputError
    from regime.parallel import on_cluster
    from regime.report.documents.verdict import read_verdict
    from regime.report.terminal import show

    if require_certified and protocol is SelectionProtocol.paper:
        raise InputError(
            "--require-certified: the paper's protocol has no interval to certify with"
        )
    with on_cluster(cluster):
        verdict = api.select(
            table,
            weights,
            max_drop=max_drop,
            budget=budget,
            baseline=baseline,
            protect=protect,
            max_latency=max_latency,
            best_guess=best_guess,
            steps=steps,
            cost_unit=cost_unit,
            compare_answers=compare_answers,
            trust=trust or (),
            protocol=protocol,
            auto_pick=auto_pick,
            abstain=abstain,
            delta=delta,
            jobs=jobs,
        )
    written = verdict.save(out, command=shlex.join(["regime", *sys.argv[1:]]))
    show(read_verdict(verdict.to_dict()))
    typer.echo(f"\nWrote {', '.join(written)} in {out}")
    if require_certified and not verdict.certified:
        raise typer.Exit(1)


@app.command()
def evaluate(
    controller: _Controller,
    table: _Table,
    out: _Out = Path("regime-out"),
    cost_unit: _CostUnit = None,
    delta: _Delta = 0.05,
    require_certified: _RequireCertified = False,
    against: Annotated[
        Path | None,
        typer.Option(
            metavar="DEPLOYED.json", help="Another controller, to compare on the same rows."
        ),
    ] = None,
) -> None:
    """Check a stored controller on a new table; write evaluation.json."""
    from regime import api
    from regime.report.documents.verdict import ReportedEvaluation
    from regime.report.terminal import show_evaluation

    evaluation = api.evaluate(controller, table, delta=delta, cost_unit=cost_unit, against=against)
    evaluation.save(out)
    show_evaluation(ReportedEvaluation.of(evaluation.figures))
    typer.echo(f"\nWrote evaluation.json in {out}")
    if require_certified and not evaluation.certified:
        raise typer.Exit(1)


@app.command()
def decide(
    controller: _Controller,
    table: Annotated[Path, typer.Argument(help="A table with the signals that it reads.")],
) -> None:
    """Print each row's action, as CSV of id,action. Without an id column, rows count from 1."""
    from regime.runtime.controller import Controller
    from regime.runtime.names import match_key
    from regime.table.reading import read_table

    loaded = Controller.load(controller)
    frame = read_table(table)
    actions = loaded.decide(frame)
    id_columns = frame.loc[:, [match_key(header) == "id" for header in frame.columns]]
    ids = range(1, len(frame) + 1)
    if id_columns.size:
        ids = id_columns.iloc[:, 0].astype("string").fillna("")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(("id", "action"))
    writer.writerows(zip(ids, actions, strict=True))
