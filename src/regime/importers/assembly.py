"""Joins the logs of several actions into one outcome table, and saves it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from regime import formats, storage
from regime.errors import InputError
from regime.importers.costs import Price, ScaledCosts, work_out_costs
from regime.importers.coverage import check_coverage
from regime.importers.log import CACHE_TOKENS, TOKENS, Log
from regime.importers.runs import one_of
from regime.runtime.names import CHANNELS, COST_UNIT, TEXT
from regime.spreadsheets import inert
from regime.table.agreement import agreements
from regime.table.schema import clean, outcome_schema

__all__ = ["ONE_ACTION", "TOKENS", "WARNING", "Log", "assemble", "one_of", "save"]

WARNING = "Warning: "
ONE_ACTION = (
    "each input has only one action's outcome. Such a log cannot rank actions, because it "
    "never shows what the others would have done: run every action on the same inputs."
)


def assemble(
    logs: Sequence[Log],
    costs: Mapping[str, float],
    prices: Mapping[str, Price],
    *,
    dollars: bool | None = None,
    without: Collection[str] = (),
    partial: bool = False,
) -> tuple[pd.DataFrame, list[str]]:
    """Return the table of the inputs that every action has a score for, and lines for the user.

    The lines say what was matched and dropped. Warnings come last, each after WARNING.

    `dollars` says whether costs are dollars, `without` names actions to leave out, and `partial`
    accepts a table whose inputs are unlike those dropped.
    """
    _check_names(logs, {*costs, *prices, *without})
    logs = [log for log in logs if log.name not in without]
    scores = _scores(logs)
    _check_same_inputs(logs)
    warnings = list(dict.fromkeys(line for log in logs for line in log.warnings))
    warnings += check_coverage(scores, {log.name: str(log) for log in logs}, partial)
    shared = scores.dropna().index
    matched = [replace(log, records=log.records.loc[shared]) for log in logs]
    bill = work_out_costs(matched, costs, prices, dollars)
    table = _side_by_side(matched, shared, bill)
    agree, shortfall = agreements(table)

    warnings += filter(None, (*bill.warnings, shortfall))
    lines = _match_notes(logs, scores, shared) + bill.notes
    lines += [WARNING + warning for warning in warnings]
    return pd.concat([table, agree], axis="columns"), lines


def _side_by_side(logs: Sequence[Log], ids: pd.Index, bill: ScaledCosts) -> pd.DataFrame:
    """Return a clean table with what describes each input, and then each action's columns."""
    about = pd.concat(log.records.filter(regex=r"^(group$|input\.)") for log in logs)
    not_of_the_action = [*about, "fingerprint", *TOKENS, *CACHE_TOKENS]
    parts = [about.groupby(level=0).first().reindex(ids)]
    for log in logs:
        records = log.records.assign(cost=bill.scaled.get(log.name))
        records = records.drop(columns=not_of_the_action, errors="ignore")
        parts.append(records.dropna(axis="columns", how="all").add_prefix(f"{log.name}."))
    table = pd.concat(parts, axis="columns").rename_axis("id").reset_index()
    if bill.unit:
        table[COST_UNIT] = bill.unit
    return clean(table.set_axis(range(1, len(table) + 1)))


def _match_notes(logs: Sequence[Log], scores: pd.DataFrame, shared: pd.Index) -> list[str]:
    """Say how each log was read, how many of its inputs were dropped, and what it scores."""
    notes = [f"Matched {len(shared):,} inputs across {', '.join(scores)}."]
    for log in logs:
        scored = scores[log.name].count()
        notes += [f"{log.name}: {line}" for line in log.notes]
        notes.append(
            f"{log.name}: {len(log.records):,} inputs; dropped {len(log.records) - scored:,} with "
            f"no score and {scored - len(shared):,} that another action lacks."
        )
    means = scores.loc[shared].mean()
    notes.append(f"Mean scores: {', '.join(f'{name} {mean:.3f}' for name, mean in means.items())}.")
    return notes


def save(table: pd.DataFrame, path: Path, about: Mapping[str, object] | None = None) -> None:
    """Write a table as parquet or CSV, by the path's ending. `about` goes in a parquet file's footer."""
    if path.suffix.lower() == ".parquet":
        storage.write_parquet(path, table, outcome_schema(table), about, version=formats.OUTCOMES)
    elif path.suffix.lower() == ".csv":
        prose = [name for name in table if name == TEXT or name.endswith(".answer")]
        shown = table.assign(
            **{name: table[name].astype("string").map(inert, na_action="ignore") for name in prose}
        )
        text = shown.to_csv(index=False, lineterminator="\n")
        if "\r" in text.replace("\r\n", ""):  # a lone one is quoted only if lines end in one too
            text = shown.to_csv(index=False, lineterminator="\r\n")
        storage.write_text(path, text)
    else:
        raise InputError(f"{path}: must end in .parquet or .csv")


def _check_names(logs: Sequence[Log], mentioned: set[str]) -> None:
    """Refuse actions' names that clash, that are reserved, or that a flag mentions and no log has."""
    names = [log.name for log in logs]
    keys = [name.lower() for name in names]
    if alike := [str(log) for log in logs if keys.count(log.name.lower()) > 1]:
        raise InputError(
            f"two logs have one name, letter case aside: {', '.join(alike)}. If they are one model, "
            "spell it one way; if not, name them, as in small=FILE"
        )
    if unknown := mentioned - set(names):
        raise InputError(
            f"no action is named {', '.join(sorted(unknown))}; they are {', '.join(names)}"
        )
    for log in logs:
        if log.name.lower().partition(".")[0] in CHANNELS:
            raise InputError(f"{log}: tables keep that name for signals; give the action another")


def _scores(logs: Sequence[Log]) -> pd.DataFrame:
    """Return the scores as inputs by actions, NaN where there is none. Refuse logs that rank nothing."""
    if len(logs) < 2:
        problem = f"{logs[0]} is the only action" if logs else "there is no action"
        raise InputError(
            f"{problem}. One action's log cannot rank actions: add another's, on the same inputs."
        )
    scored = {log.name: log.records["correct"].dropna().astype(float) for log in logs}
    if empty := [log for log in logs if scored[log.name].empty]:
        raise InputError(
            *(
                f"{log}: no input has a score; score it, or add --without {log.name}"
                for log in empty
            )
        )
    scores = pd.concat(scored, axis="columns", sort=False)
    if scores.count(axis="columns").max() == 1:
        if len({log.source for log in logs}) == 1:
            raise InputError(": ".join(filter(None, (logs[0].source, ONE_ACTION))))
        examples = " and ".join(f"{log} has {log.records.index[0]!r}" for log in logs[:2])
        raise InputError(ONE_ACTION, f"If they did run on the same, their ids differ: {examples}.")
    return scores


def _check_same_inputs(logs: Sequence[Log]) -> None:
    """Refuse logs in which one id stands for different inputs."""
    marked = [log for log in logs if "fingerprint" in log.records]
    if not marked:
        return
    fingerprints = pd.concat([log.records["fingerprint"] for log in marked], axis="columns")
    for position, log in enumerate(marked):
        for earlier, other in enumerate(marked[:position]):
            pair = fingerprints.iloc[:, [earlier, position]].dropna()
            differ = pair.iloc[:, 0] != pair.iloc[:, 1]
            if differ.any():
                raise InputError(
                    f"{differ.sum():,} ids, such as {differ.idxmax()!r}, are different inputs in "
                    f"{other} and {log}; give logs of the same task and data"
                )
