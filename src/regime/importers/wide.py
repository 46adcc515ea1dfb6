"""Wide tables: one row an input and a column of scores a model, as RouteLLM and RouterBench publish."""

import ast
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from regime.errors import InputError
from regime.importers.fields import Fields, Scale, listed, says_dollars, signal_name
from regime.importers.log import Log, as_text
from regime.importers.recognition import advice
from regime.runtime.names import TEXT, match_key
from regime.table.cells import to_numbers

# What follows a model's column in the names of its others. RouterBench's costs are dollars.
_ROUTERBENCH = "|total_cost"
_COSTS = (_ROUTERBENCH, "_cost", ".cost", " cost", "_cost_usd", ".cost_usd")
_SECONDS = ("_seconds", ".seconds", " seconds")
_ANSWERS = ("|model_response", "_response", "_answer", ".answer", " answer")


def read(
    path: Path,
    models: Sequence[str],
    columns: Mapping[str, str | None],
    inputs: Sequence[str] = (),
    scale: Scale = (0, 1),
) -> tuple[list[Log], list[str]]:
    """The logs, and the columns left out.

    Each model is a column, or NAME=COLUMN. `columns` may name those of id, group and input.text.
    """
    typed = [column for model in models for column in (model, model.partition("=")[2])]
    fields = Fields(
        path, [*inputs, *(column + end for column in typed for end in ("", *_COSTS, *_SECONDS))]
    )
    if not models:
        raise InputError(
            f"{path}: give --model for each column of scores; {_score_like(fields)}",
            *advice(path, "wide", with_flags=True),
        )
    about = _about(fields, columns, inputs)
    logs = []
    for model in models:
        name, column = (
            (model, model) if model in fields or "=" not in model else model.split("=", 1)
        )
        records = about.assign(correct=fields.scores(column, "--model", scale))
        if cost := fields.first(*(column + end for end in _COSTS)):
            records["cost"] = fields.numbers(cost, "--cost")
        if seconds := fields.first(*(column + end for end in _SECONDS)):
            records["seconds"] = to_numbers(fields.column(seconds, "--model"))[0]
        if answer := fields.first(*(column + end for end in _ANSWERS)):
            records["answer"] = _unwrapped(fields.text(answer, "--model"))
        dollars = cost is not None and (cost.endswith(_ROUTERBENCH) or says_dollars(cost))
        said = [f"read from {', '.join(filter(None, (column, cost, seconds, answer)))}."]
        logs.append(Log(name, records.set_index("id"), said, fields.warnings, dollars, str(path)))
    return logs, fields.ignored()


def _about(
    fields: Fields, columns: Mapping[str, str | None], inputs: Sequence[str]
) -> pd.DataFrame:
    about = pd.DataFrame({"id": fields.table.index.astype(str)}, fields.table.index)
    if ident := columns.get("id") or fields.first("id", "sample_id"):
        about["id"] = fields.labels([ident] if ident in fields else ident.split(","), "--id")
    if (repeated := about["id"].duplicated()).any():
        raise InputError(
            f"{fields.path}, row {repeated.idxmax()}: repeats id {about['id'][repeated].iloc[0]!r}; "
            "name columns that tell the rows apart, as in --id A,B"
        )
    if group := columns.get("group") or fields.first("group"):
        about["group"] = fields.labels([group], "--group")
    if text := columns.get(TEXT) or fields.first(TEXT, "question", "text", "prompt"):
        about[TEXT] = _unwrapped(fields.text(text, "--text"))
    for column in (*(name for name in fields.table if name.startswith("input.")), *inputs):
        if (name := f"input.{signal_name(column)}") not in about:
            about[name] = fields.column(column, "--input")
    return about


def _unwrapped(texts: pd.Series) -> pd.Series:
    """RouterBench writes each text as a Python list of turns. A live one has no such brackets."""
    try:
        turns = [
            ast.literal_eval(t) if t.startswith(("['", '["')) else None for t in texts.dropna()
        ]
        joined = [as_text("\n".join(own)) for own in turns]  # type: ignore[arg-type]
    except (ValueError, SyntaxError, TypeError):
        return texts
    return pd.Series(joined, texts.dropna().index, "string").reindex(texts.index)


def _score_like(fields: Fields) -> str:
    names = []
    for name, column in fields.table.items():
        values, unread = to_numbers(column)
        scores = unread.empty and values.notna().any() and values.dropna().between(0, 1).all()
        if scores and not match_key(name).endswith(_COSTS + _SECONDS):
            names.append(str(name))
    return f"these hold values from 0 to 1: {listed(names)}" if names else fields.listing()
