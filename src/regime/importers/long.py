"""Long tables: one row for each input and model, in one file or in a file a model."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from regime.errors import InputError
from regime.importers.assembly import ONE_ACTION
from regime.importers.fields import Fields, Scale, listed, says_dollars, signal_name
from regime.importers.log import TOKENS, Log
from regime.importers.recognition import advice
from regime.importers.repeats import average_repeats
from regime.importers.runs import find_files
from regime.runtime.names import TEXT, match_key
from regime.table.cells import to_numbers

TABLES = ("*.csv", "*.tsv", "*.json", "*.jsonl", "*.parquet", "*.xlsx")
# Each role's flag, and the columns that fill it without one.
_ROLES = {
    "id": ("--id", "id"),
    "model": ("--model", "model", "action"),
    "correct": ("--correct", "correct", "score"),
    TEXT: ("--text", TEXT, "question", "text", "prompt"),
    "answer": ("--answer", "answer"),
    "group": ("--group", "group"),
    "risk": ("risk", "risk"),
    "cost": ("--cost-column", "cost"),
    "seconds": ("--seconds", "seconds", "latency_s", "latency_seconds", "latency_ms"),
    "input_tokens": ("--tokens", "input_tokens"),
    "output_tokens": ("--tokens", "output_tokens"),
}
_NUMBERS = ("correct", "risk", "cost", "seconds", *TOKENS)
REPLIES = ("prediction", "generated_answer", "response", "completion", "output")
REPLY = "reply.text"  # one of those, until it is known whose `answer` is; no signal has this name

_ONLY_FAILURES = (
    "lists only failures: no row has a score above 0. The inputs that were answered rightly are "
    "missing, so every model would score 0. Give a file with a row for every input"
)
_GOLD = "its answers are the same for every model, so they seem to be the gold ones."


@dataclass(frozen=True)
class Layout:
    """Where a file keeps things. Any column not named may be the gold answer, so none is a signal."""

    columns: Mapping[str, str | None]  # by role; `id` may list several, with commas
    signals: Sequence[str] = ()  # known once the row's model has run
    inputs: Sequence[str] = ()  # known before any call
    scale: Scale = (0, 1)
    average_repeats: bool = False


def read(
    path: Path, columns: Mapping[str, str | None], signals: Sequence[str]
) -> tuple[list[Log], list[str]]:
    """One file's logs, and the columns left out. `columns` names those of id, model and correct."""
    return read_all([(path, None)], Layout(columns, signals))


def read_all(
    sources: Iterable[tuple[Path, str | None]], layout: Layout
) -> tuple[list[Log], list[str]]:
    """Files, folders or wildcards, each with its model's name or None."""
    found = [(file, name) for path, name in sources for file in find_files(path, TABLES)]
    numeric = [c for role in _NUMBERS for c in _candidates(role, layout)]
    frames, dollars = [], True
    files: dict[str, Fields] = {}
    scored_by: dict[str, Path] = {}  # each column of scores, and the first file that used it
    for path, name in found:
        fields = files[str(path)] = Fields(path, [*numeric, *layout.signals, *layout.inputs])
        chosen = _choose(fields, layout, named=bool(name) or len(found) > 1)
        _refuse_failures_only(fields, chosen, layout.scale)
        scored_by.setdefault(chosen["correct"], path)
        frames.append(_rows(fields, chosen, layout, name))
        dollars &= "cost" not in chosen or says_dollars(chosen["cost"])
    rows = pd.concat(frames, keys=[str(path) for path, _ in found])
    if len(rows) and not (rows["correct"] > 0).any():
        raise InputError(f"{listed(list(files), 1)}: {_ONLY_FAILURES}")
    if not layout.average_repeats:
        _refuse_repeats(rows, files)
    rows, gold = settle_answers(rows, chosen=bool(layout.columns.get("answer")))

    logs = []
    for name, own in rows.groupby("model", sort=False):
        records, said = average_repeats(own.drop(columns="model"))
        source = listed(own.index.unique(0).tolist(), 1)
        logs.append(Log(str(name), records, said, dollars=dollars, source=source))
    warnings = [f"{listed(list(files), 1)}: {line}" for line in (*gold, *_different_texts(rows))]
    warnings += [line for fields in files.values() for line in fields.warnings]
    if len(scored_by) > 1:
        which = " and ".join(f"{column} in {path}" for column, path in scored_by.items())
        warnings.append(f"the scores are {which}. If they are not one measure, give --correct.")
    logs = [replace(log, warnings=warnings) for log in logs]
    return logs, list(dict.fromkeys(name for own in files.values() for name in own.ignored()))


def _candidates(role: str, layout: Layout) -> Sequence[str]:
    given = layout.columns.get(role)
    return [given] if given else _ROLES[role][1:]


def _choose(fields: Fields, layout: Layout, named: bool) -> dict[str, str]:
    """The column for each role. A flag wins over a column that has the role's own name."""
    chosen = {role: column for role, column in layout.columns.items() if column}
    taken = {match_key(column) for role, column in chosen.items() if role != "id"}
    for role, (_, *usual) in _ROLES.items():
        if role not in chosen and (column := fields.first(*(c for c in usual if c not in taken))):
            chosen[role] = column
    needed = ("id", "correct") if named else ("id", "model", "correct")
    if missing := [_ROLES[role][0] for role in needed if role not in chosen]:
        futile = "correct" not in chosen and _one_action_an_input(fields, chosen)
        by_file = " (or give a file a model, as in small=FILE)" * ("--model" in missing)
        raise InputError(
            *[f"{fields.path}: {ONE_ACTION}"] * futile,
            f"{fields.path}: name a column for {', '.join(missing)}{by_file}; {fields.listing()}",
            *advice(fields.path, "long", with_flags=True),
        )
    return chosen


def _refuse_failures_only(fields: Fields, chosen: Mapping[str, str], scale: Scale) -> None:
    """BFCL's files open with a summary, which has no score, and list only what went wrong."""
    scores = fields.scores(chosen["correct"], "--correct", scale)
    if scores.count() and scores.iloc[:1].hasnans and "accuracy" in fields and not scores.any():
        raise InputError(f"{fields.path}: {_ONLY_FAILURES}")


def _one_action_an_input(fields: Fields, chosen: Mapping[str, str]) -> bool:
    """Whether the file is a production log: several models, and no id that two of them share."""
    if "model" not in chosen or (models := fields.text(chosen["model"], "--model")).nunique() < 2:
        return False
    if "id" in chosen:
        return bool(_ids(fields, chosen["id"]).is_unique)
    columns = [fields.text(name, "--id") for name in fields.names()]
    shared = (
        column.notna().all()
        and not column.is_unique
        and not pd.DataFrame({"id": column, "model": models}).duplicated().any()
        for column in columns
    )
    return any(column.is_unique for column in columns) and not any(shared)


def _ids(fields: Fields, given: str) -> pd.Series:
    return fields.labels([given] if given in fields else given.split(","), "--id")


def _rows(
    fields: Fields, chosen: Mapping[str, str], layout: Layout, name: str | None
) -> pd.DataFrame:
    rows = {"id": _ids(fields, chosen["id"]), "model": _models(fields, chosen.get("model"), name)}
    rows["correct"] = fields.scores(chosen["correct"], "--correct", layout.scale)
    # A cost that is no number matters only if it is used: --cost may stand in for it.
    readers = dict.fromkeys(_NUMBERS, fields.numbers)
    readers["seconds"] = lambda name, flag: to_numbers(fields.column(name, flag))[0]
    if not layout.average_repeats:
        readers["cost"] = fields.column
    for role, column in chosen.items():
        if role not in rows:
            rows[role] = readers.get(role, fields.text)(column, _ROLES[role][0])
    if re.search(r"(^|[\W_])ms$|Ms$|[Mm]illis", chosen.get("seconds", "")):
        rows["seconds"] = rows["seconds"] / 1000
    if not layout.columns.get("answer") and (reply := fields.first(*REPLIES)):
        rows[REPLY] = fields.text(reply, "--answer")
    declared = [column for column in fields.table if column.startswith("input.")]
    for column in declared:
        rows.setdefault(column, fields.column(column, "--input"))
    for column in layout.inputs:
        rows.setdefault(f"input.{signal_name(column)}", fields.column(column, "--input"))
    for column in layout.signals:
        values, own = fields.column(column, "--signal"), signal_name(column)
        if match_key(column) not in declared:
            # Token counts under their own names are for prices, and do not reach the table.
            rows.setdefault(f"n_{own}" if own in TOKENS else own, values)
    return pd.DataFrame(rows)


def _models(fields: Fields, column: str | None, name: str | None) -> pd.Series | str:
    if not column:
        return name or fields.path.stem
    if not name:
        return fields.labels([column], "--model")
    models = fields.text(column, "--model").dropna().unique().tolist()
    if len(models) > 1:
        raise InputError(
            f"{fields.path}: its column {column} has several models ({listed(models)}), so they "
            f"cannot all be {name}; leave out {name}="
        )
    return name


def _refuse_repeats(rows: pd.DataFrame, files: Mapping[str, Fields]) -> None:
    repeated = rows.duplicated(["id", "model"])
    if not repeated.any():
        return
    (path, row), keys = repeated.idxmax(), rows[["id", "model"]]
    fields, own = files[path], keys.loc[path]
    spare = fields.ignored() if own.duplicated().any() else []
    parting = [c for c in spare if not own.assign(c=fields.text(c, "--id")).duplicated().any()]
    such = f" ({listed(parting, 5)} would do)" if parting else ""
    ident, model = keys[repeated].iloc[0]
    apart = "If these files are different models, name them, as in small=FILE. "
    raise InputError(
        f"{path}, row {row}: repeats id {ident!r} of {model} ({repeated.sum():,} rows do so). "
        f"{'' if own.duplicated().any() else apart}If "
        f"they are different inputs, add a column to the id, as in --id A,B{such}. If they are "
        "tries at one input, add --average-repeats"
    )


def _different_texts(rows: pd.DataFrame) -> list[str]:
    if TEXT not in rows or not (differ := rows.groupby("id")[TEXT].nunique() > 1).any():
        return []
    return [
        f"{differ.sum():,} ids, such as {differ.idxmax()!r}, have more than one text, and the first "
        "is kept. Check that --id names the same input in every row."
    ]


def settle_answers(rows: pd.DataFrame, chosen: bool) -> tuple[pd.DataFrame, list[str]]:
    """Rows of id, model and correct, with `answer` the models' own or absent; and any warning.

    `chosen` says that the user named the column, which is then kept whatever it holds.
    """
    offered = [name for name in ("answer", REPLY) if name in rows]
    own = [name for name in offered if not _seems_gold(rows, name, offered)]
    if chosen:
        return rows, [] if own else [f"{_GOLD} Check --answer."]
    settled = rows.drop(columns=offered)
    if not own:
        return settled, [f"{_GOLD} They are left out; --answer names the models' own."] * bool(
            offered
        )
    replaced = [f"{_GOLD} The models' replies are kept instead."] * (own[0] != offered[0])
    return settled.assign(answer=rows[own[0]]), replaced


def _seems_gold(rows: pd.DataFrame, name: str, offered: list[str]) -> bool:
    """One answer an input, though the models were scored otherwise, or replied otherwise."""
    differs = rows.dropna(subset=name).groupby("id")[["correct", *offered]].nunique().max() > 1
    return bool(not differs[name] and differs.any())
