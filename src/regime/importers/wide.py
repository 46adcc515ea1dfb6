"""Reads wide tables, as RouteLLM and RouterBench publish them.

They have a row for each input, and a column of scores for each model.
"""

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
    """Return a log for each model, and the columns left out.

    Each model is a column, or NAME=COLUMN. `columns` may name those of id, group and input.text.
    """
    typed = [column for model in models for column in (model, model.partition("=")[2])]
    numeric = [column + end for column in typed for end in ("", *_COSTS, *_SECONDS)]
    fields = Fields(path, [*inputs, *numeric])
    if not models:
        raise InputError(
            f"{path}: give --model for each column of scores; {_score_like(fields)}",
            *advice(path, "wide", with_flags=True),
        )
    about = _about(fields, columns, inputs)
    logs = []
    for model in models:
        name = column = model
        if "=" in model and model not in fields:
            name, column = model.split("=", 1)
        records = about.assign(correct=fields.scores(column, "--model", scale))
        if cost := fields.first(*(column + end for end in _COSTS)):
            records["cost"] = fields.numbers(cost, "--cost")
        if seconds := fields.first(*(column + end for end in _SECONDS)):
            records["seconds"] = to_numbers(fields.column(seconds, "--model"))[0]
        if answer := fields.first(*(column + end for end in _ANSWERS)):
            records["answer"] = _unwrapped(fields.text(answer, "--model"))
        dollars = cost is not None and (cost.endswith(_ROUTERBENCH) or says_dollars(cost))
        notes = [f"read from {', '.join(filter(None, (column, cost, seconds, answer)))}."]
        logs.append(Log(name, records.set_index("id"), notes, fields.warnings, dollars, str(path)))
    return logs, fields.ignored()


def _about(
    fields: Fields, columns: Mapping[str, str | None], inputs: Sequence[str]
) -> pd.DataFrame:
    """Return the columns that describe each input: its id, group, text and signals."""
    about = pd.DataFrame({"id": fields.table.index.astype(str)}, fields.table.index)
    if id_names := columns.get("id") or fields.first("id", "sample_id"):
        about["id"] = fields.labels(
            [id_names] if id_names in fields else id_names.split(","), "--id"
        )
    repeated = about["id"].duplicated()
    if repeated.any():
        raise InputError(
            f"{fields.path}, row {repeated.idxmax()}: repeats id {about['id'][repeated].iloc[0]!r}; "
            "name columns that tell the rows apart, as in --id A,B"
        )
    if group := columns.get("group") or fields.first("group"):
        about["group"] = fields.labels([group], "--group")
    if text := columns.get(TEXT) or fields.first(TEXT, "question", "text", "prompt"):
        about[TEXT] = _unwrapped(fields.text(text, "--text"))
    for column in (*(name for name in fields.table if name.startswith("input.")), *inputs):
        name = f"input.{signal_name(column)}"
        if name not in about:
            about[name] = fields.column(column, "--input")
    return about


def _unwrapped(texts: pd.Series) -> pd.Series:
    """Join the turns of texts that RouterBench wrote as Python lists. A live text has no brackets."""
    present = texts.dropna()
    if not all(text.startswith(("['", '["')) for text in present):
        return texts
    try:
        joined = [as_text("\n".join(ast.literal_eval(text))) for text in present]
    except (ValueError, SyntaxError, TypeError):
        return texts
    return pd.Series(joined, present.index, "string").reindex(texts.index)


def _score_like(fields: Fields) -> str:
    """Say which columns could hold scores, or else list them all."""
    names = []
    for name, column in fields.table.items():
        values, unread = to_numbers(column)
        is_score = unread.empty and values.notna().any() and values.dropna().between(0, 1).all()
        if is_score and not match_key(name).endswith(_COSTS + _SECONDS):
            names.append(str(name))
    if not names:
        return fields.listing()
    return f"these hold values from 0 to 1: {listed(names)}"
