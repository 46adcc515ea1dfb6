"""Reads long tables: one row for each input and model, in one file or in a file for each model.

A *role* is what a column is used as, such as the id or the score. The *gold* answer is the
reference answer, which must not be mistaken for a model's.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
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
_NUMBERS = ("correct", "risk", "cost", "seconds", *TOKENS)  # the roles that hold numbers
_MILLISECONDS = re.compile(r"(^|[\W_])ms$|Ms$|[Mm]illis")  # in a column's name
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
    """Return one file's logs, and the columns left out. `columns` names those of id, model and correct."""
    return read_all([(path, None)], Layout(columns, signals))


def read_all(
    sources: Iterable[tuple[Path, str | None]], layout: Layout
) -> tuple[list[Log], list[str]]:
    """Read files, folders or wildcards, each with its model's name or None.

    Returns a log for each model, and the columns that were left out.
    """
    named_files = [(file, name) for path, name in sources for file in find_files(path, TABLES)]
    numeric = [column for role in _NUMBERS for column in _columns_for(role, layout)]
    frames = []
    in_dollars = True
    files: dict[str, Fields] = {}
    scored_by: dict[str, Path] = {}  # each column of scores, and the first file that used it
    for path, name in named_files:
        fields = Fields(path, [*numeric, *layout.signals, *layout.inputs])
        files[str(path)] = fields
        chosen = _choose(fields, layout, named=bool(name) or len(named_files) > 1)
        _refuse_failures_only(fields, chosen, layout.scale)
        scored_by.setdefault(chosen["correct"], path)
        frames.append(_rows(fields, chosen, layout, name))
        in_dollars &= "cost" not in chosen or says_dollars(chosen["cost"])

    rows = pd.concat(frames, keys=[str(path) for path, _ in named_files])
    where = listed(list(files), most=1)
    if len(rows) and not (rows["correct"] > 0).any():
        raise InputError(f"{where}: {_ONLY_FAILURES}")
    if not layout.average_repeats:
        _refuse_repeats(rows, files)
    rows, about_gold = settle_answers(rows, chosen=bool(layout.columns.get("answer")))

    warnings = [f"{where}: {line}" for line in (*about_gold, *_different_texts(rows))]
    warnings += [line for fields in files.values() for line in fields.warnings]
    if len(scored_by) > 1:
        which = " and ".join(f"{column} in {path}" for column, path in scored_by.items())
        warnings.append(f"the scores are {which}. If they are not one measure, give --correct.")
    logs = _logs_by_model(rows, warnings, in_dollars)
    ignored = (name for fields in files.values() for name in fields.ignored())
    return logs, list(dict.fromkeys(ignored))


def _logs_by_model(rows: pd.DataFrame, warnings: list[str], in_dollars: bool) -> list[Log]:
    """Split rows, which are indexed by file and row number, into a log for each model."""
    logs = []
    for name, tries in rows.groupby("model", sort=False):
        records, notes = average_repeats(tries.drop(columns="model"))
        source = listed(tries.index.unique(0).tolist(), most=1)
        logs.append(Log(str(name), records, notes, warnings, in_dollars, source))
    return logs


def _columns_for(role: str, layout: Layout) -> Sequence[str]:
    """Return the column that the user named for a role, or else those that usually fill it."""
    named = layout.columns.get(role)
    return [named] if named else _ROLES[role][1:]


def _choose(fields: Fields, layout: Layout, named: bool) -> dict[str, str]:
    """Choose the column for each role. A flag wins over a column that has the role's own name.

    A file whose model is `named` needs no column for that.
    """
    chosen = {role: column for role, column in layout.columns.items() if column}
    taken = {match_key(column) for role, column in chosen.items() if role != "id"}
    for role, (_, *usual) in _ROLES.items():
        if role in chosen:
            continue
        if column := fields.first(*(name for name in usual if name not in taken)):
            chosen[role] = column
    needed = ("id", "correct") if named else ("id", "model", "correct")
    missing = [_ROLES[role][0] for role in needed if role not in chosen]
    if not missing:
        return chosen

    problems = []
    if "correct" not in chosen and _one_action_an_input(fields, chosen):
        problems.append(f"{fields.path}: {ONE_ACTION}")
    flags = ", ".join(missing)
    if "--model" in missing:
        flags += " (or give a file a model, as in small=FILE)"
    problems.append(f"{fields.path}: name a column for {flags}; {fields.listing()}")
    raise InputError(*problems, *advice(fields.path, "long", with_flags=True))


def _refuse_failures_only(fields: Fields, chosen: Mapping[str, str], scale: Scale) -> None:
    """Refuse a file that opens with a summary and then lists only what went wrong, as BFCL's do."""
    scores = fields.scores(chosen["correct"], "--correct", scale)
    if scores.count() and scores.iloc[:1].hasnans and "accuracy" in fields and not scores.any():
        raise InputError(f"{fields.path}: {_ONLY_FAILURES}")


def _one_action_an_input(fields: Fields, chosen: Mapping[str, str]) -> bool:
    """Whether the file is a production log: several models, and no id that two of them share."""
    if "model" not in chosen:
        return False
    models = fields.text(chosen["model"], "--model")
    if models.nunique() < 2:
        return False
    if "id" in chosen:
        return bool(_ids(fields, chosen["id"]).is_unique)
    columns = [fields.text(name, "--id") for name in fields.names()]
    could_be_a_shared_id = (
        column.notna().all()
        and not column.is_unique
        and not pd.DataFrame({"id": column, "model": models}).duplicated().any()
        for column in columns
    )
    return any(column.is_unique for column in columns) and not any(could_be_a_shared_id)


def _ids(fields: Fields, names: str) -> pd.Series:
    """Return each row's id. `names` is one column, or several with commas."""
    return fields.labels([names] if names in fields else names.split(","), "--id")


def _rows(
    fields: Fields, chosen: Mapping[str, str], layout: Layout, name: str | None
) -> pd.DataFrame:
    """Return a file's rows, with a column for each role and each signal."""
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
    if _MILLISECONDS.search(chosen.get("seconds", "")):
        rows["seconds"] = rows["seconds"] / 1000
    reply = None if layout.columns.get("answer") else fields.first(*REPLIES)
    if reply:
        rows[REPLY] = fields.text(reply, "--answer")
    declared = [column for column in fields.table if column.startswith("input.")]
    for column in declared:
        rows.setdefault(column, fields.column(column, "--input"))
    for column in layout.inputs:
        rows.setdefault(f"input.{signal_name(column)}", fields.column(column, "--input"))
    for column in layout.signals:
        values = fields.column(column, "--signal")
        signal = signal_name(column)
        if signal in TOKENS:  # under these names they are for prices, and do not reach the table
            signal = f"n_{signal}"
        if match_key(column) not in declared:
            rows.setdefault(signal, values)
    return pd.DataFrame(rows)


def _models(fields: Fields, column: str | None, name: str | None) -> pd.Series | str:
    """Return each row's model, or the one model of the whole file."""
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
    """Refuse two rows of one id and model, and say how the user might tell them apart."""
    repeated = rows.duplicated(["id", "model"])
    if not repeated.any():
        return
    path, row = repeated.idxmax()
    keys = rows[["id", "model"]]
    input_id, model = keys[repeated].iloc[0]
    about_files = ""
    example = ""
    if not keys.loc[path].duplicated().any():
        about_files = "If these files are different models, name them, as in small=FILE. "
    elif parting := _parting_columns(files[path], keys.loc[path]):
        example = f" ({listed(parting, most=5)} would do)"
    raise InputError(
        f"{path}, row {row}: repeats id {input_id!r} of {model} ({repeated.sum():,} rows do so). "
        f"{about_files}If they are different inputs, add a column to the id, as in --id A,B"
        f"{example}. If they are tries at one input, add --average-repeats"
    )


def _parting_columns(fields: Fields, keys: pd.DataFrame) -> list[str]:
    """Return the unused columns, each of which would make these keys unique."""
    return [
        column
        for column in fields.ignored()
        if not keys.assign(extra=fields.text(column, "--id")).duplicated().any()
    ]


def _different_texts(rows: pd.DataFrame) -> list[str]:
    """Return a warning if one id comes with different texts."""
    if TEXT not in rows:
        return []
    differ = rows.groupby("id")[TEXT].nunique() > 1
    if not differ.any():
        return []
    return [
        f"{differ.sum():,} ids, such as {differ.idxmax()!r}, have more than one text, and the first "
        "is kept. Check that --id names the same input in every row."
    ]


def settle_answers(rows: pd.DataFrame, chosen: bool) -> tuple[pd.DataFrame, list[str]]:
    """Make the column `answer` hold the models' own answers, and not the gold ones; or drop it.

    Returns the rows, and any warning. `rows` have id, model and correct. `chosen` says that the
    user named the column, which is then kept whatever it holds.
    """
    offered = [name for name in ("answer", REPLY) if name in rows]
    not_gold = [name for name in offered if not _seems_gold(rows, name, offered)]
    if chosen:
        return rows, [] if not_gold else [f"{_GOLD} Check --answer."]
    settled = rows.drop(columns=offered)
    warnings = []
    if not_gold:
        settled = settled.assign(answer=rows[not_gold[0]])
        if not_gold[0] != offered[0]:
            warnings.append(f"{_GOLD} The models' replies are kept instead.")
    elif offered:
        warnings.append(f"{_GOLD} They are left out; --answer names the models' own.")
    return settled, warnings


def _seems_gold(rows: pd.DataFrame, name: str, offered: list[str]) -> bool:
    """Whether a column has one answer an input, though the models' scores or replies differ."""
    differs = rows.dropna(subset=name).groupby("id")[["correct", *offered]].nunique().max() > 1
    return bool(not differs[name] and differs.any())
