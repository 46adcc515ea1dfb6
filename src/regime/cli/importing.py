"""The `regime import` commands, which turn evaluation logs into an outcome table."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from regime.cli.import_flags import (
    OUT,
    Choice,
    Costs,
    Dollars,
    Files,
    Group,
    Id,
    Inputs,
    Out,
    Partial,
    Prices,
    Scale,
    Text,
    Without,
    Writing,
    column,
    keep_safe,
    read_scale,
    reading,
    say_ignored,
)
from regime.errors import InputError

app = typer.Typer(help="Turn evaluation logs into an outcome table.", no_args_is_help=True)


@app.command("lm-eval")
def lm_eval(
    files: Files,
    metric: Choice = None,
    filter: Choice = None,
    cost: Costs = None,
    dollars: Dollars = None,
    without: Without = None,
    partial: Partial = False,
    out: Out = OUT,
) -> None:
    """From lm-evaluation-harness --log_samples files."""
    from regime.importers.lm_eval import read_all

    with reading(files, "lm-eval") as sources:
        logs = read_all(sources, metric, filter)
    Writing(out, cost, None, dollars, without, partial).write(logs)


@app.command()
def inspect(
    files: Files,
    scorer: Choice = None,
    cost: Costs = None,
    price: Prices = None,
    dollars: Dollars = None,
    without: Without = None,
    partial: Partial = False,
    out: Out = OUT,
) -> None:
    """From Inspect logs, .json or .eval."""
    from regime.importers.inspect import read_all

    with reading(files, "inspect") as sources:
        logs = read_all(sources, scorer)
    Writing(out, cost, price, dollars, without, partial).write(logs)


@app.command()
def promptfoo(
    files: Annotated[
        list[str],
        typer.Argument(metavar="[NAME=]FILE...", help="From promptfoo eval --output FILE.json."),
    ],
    metric: Annotated[
        str, typer.Option(help="pass; score, for the weighted one; or an assertion's metric.")
    ] = "pass",
    cost: Costs = None,
    price: Prices = None,
    dollars: Dollars = None,
    without: Without = None,
    partial: Partial = False,
    out: Out = OUT,
) -> None:
    """From promptfoo's results, .json or .jsonl."""
    from regime.importers.promptfoo import read_all

    with reading(files, "promptfoo") as sources:
        logs = read_all(sources, metric)
    Writing(out, cost, price, dollars, without, partial).write(logs)


@app.command()
def long(
    files: Annotated[
        list[str],
        typer.Argument(metavar="[NAME=]FILE...", help="One table of all models, or one for each."),
    ],
    id: Id = None,
    model: Annotated[str | None, column("The model's name, if a file has several.")] = None,
    correct: Annotated[str | None, column("The score.")] = None,
    answer: Annotated[str | None, column("The model's own answer.")] = None,
    text: Text = None,
    group: Group = None,
    signal: Annotated[list[str] | None, column("A signal known once that model has run.")] = None,
    inputs: Inputs = None,
    cost_column: Annotated[str | None, column("The cost of that call.")] = None,
    seconds: Annotated[str | None, column("How long it took; milliseconds if named …_ms.")] = None,
    tokens: Annotated[str | None, column("Token counts, for --price.", metavar="IN,OUT")] = None,
    scale: Scale = "1",
    average_repeats: Annotated[
        bool, typer.Option("--average-repeats", help="Rows of one id and model are tries at it.")
    ] = False,
    cost: Costs = None,
    price: Prices = None,
    dollars: Dollars = None,
    without: Without = None,
    partial: Partial = False,
    out: Out = OUT,
) -> None:
    """From any table of one row for each input and model: VLMEvalKit, lighteval, your own."""
    from regime.importers.long import TABLES, Layout, read_all
    from regime.importers.runs import find_files

    input_tokens, _, output_tokens = (tokens or "").partition(",")
    if tokens and not (input_tokens and output_tokens):
        raise InputError(f"--tokens {tokens}: name two columns, as in input_tokens,output_tokens")
    columns = {
        "id": ",".join(id or ()),
        "model": model,
        "correct": correct,
        "answer": answer,
        "input.text": text,
        "group": group,
        "cost": cost_column,
        "seconds": seconds,
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
    }
    layout = Layout(columns, signal or (), inputs or (), read_scale(scale), average_repeats)
    with reading(files, "long", deliberate=bool(correct)) as sources:
        keep_safe([file for path, _ in sources for file in find_files(path, TABLES)], out)
        logs, ignored = read_all(sources, layout)
    say_ignored(ignored, "--signal or --input")
    if price and not any("input_tokens" in log.records for log in logs):
        raise InputError(
            f"{files[0]}: --price needs token counts; name their columns with --tokens IN,OUT"
        )
    Writing(out, cost, price, dollars, without, partial).write(logs)


@app.command()
def wide(
    file: Annotated[Path, typer.Argument(help="A table with a column of scores for each model.")],
    more_models: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="COLUMN")] = None,
    model: Annotated[
        list[str] | None, column("Each model's scores.", metavar="[NAME=]COLUMN...")
    ] = None,
    id: Id = None,
    text: Text = None,
    group: Group = None,
    inputs: Inputs = None,
    scale: Scale = "1",
    cost: Costs = None,
    dollars: Dollars = None,
    without: Without = None,
    partial: Partial = False,
    out: Out = OUT,
) -> None:
    """From a table of one row an input and one column a model: RouteLLM, RouterBench."""
    from regime.importers.wide import read

    models = [*(model or ()), *(more_models or ())]  # `--model a b` leaves b as an argument
    columns = {"id": ",".join(id or ()), "input.text": text, "group": group}
    keep_safe([file], out)
    with reading([str(file)], "wide", deliberate=bool(models)):
        logs, ignored = read(file, models, columns, inputs or (), read_scale(scale))
    say_ignored(ignored, "--input")
    Writing(out, cost, None, dollars, without, partial).write(logs)
