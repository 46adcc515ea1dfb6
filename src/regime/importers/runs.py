"""Finds the files of runs, and joins each model's runs into its log. A run is one model on one task."""

import glob
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from regime.errors import InputError
from regime.importers.log import Log

_ROUNDING = 5e-4  # tools state a mean score to three decimals or more
_MOST_WARNINGS = 5  # for one model; a suite of tasks often has the same one for each


@dataclass(frozen=True)
class Run:
    """One model's records on one task, as a tool logged them."""

    name: str
    task: str
    path: Path
    records: pd.DataFrame  # as in Log
    how: str  # which score was read
    stated: float | None = None  # the mean score, by the tool's own account
    why: str = ""  # a known reason for ours to differ
    notes: list[str] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)  # each follows its number in a sentence
    warnings: list[str] = field(default_factory=list)
    dollars: bool = False
    cost_gap: str = ""


def find_files(path: Path, patterns: Iterable[str]) -> list[Path]:
    """Return the file at a path, the files of a folder that match `patterns`, or a wildcard's.

    A shell does not expand a wildcard that follows NAME=.
    """
    if path.is_dir():
        files = sorted({file for pattern in patterns for file in path.rglob(pattern)})
        if not files:
            raise InputError(f"{path}: holds no {' or '.join(patterns)}; name the files themselves")
        return files
    if path.exists():
        return [path]
    matches = sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207 (it may be absolute)
    if not matches:
        raise InputError(f"{path}: No such file or directory")
    return [file for match in matches for file in find_files(match, patterns)]


def one_of(options: Collection[str], requested: str | None, flag: str, path: Path) -> str:
    """Return the option that the user asked for, or the only one there is, or raise InputError.

    Tasks may differ in what they offer, so of a list with commas the first on offer is taken.
    """
    if requested is not None:
        for choice in (requested, *requested.split(",")):
            if choice in options:
                return choice
    elif len(options) == 1:
        return next(iter(options))
    raise InputError(f"{path}: choose {flag} from: {', '.join(sorted(options)) or '(it has none)'}")


def join(runs: Sequence[Run]) -> list[Log]:
    """Return one log for each name. With several tasks, the task is part of the id, and a signal."""
    by_name: dict[str, dict[str, Run]] = defaultdict(dict)
    for run in runs:
        if other := by_name[run.name].get(run.task):
            raise InputError(
                f"{other.path} and {run.path} are both {run.name} on {run.task}. Give only one of "
                "them; or, if they are different models, name them, as in small=FILE"
            )
        by_name[run.name][run.task] = run
    has_several_tasks = any(len(by_task) > 1 for by_task in by_name.values())
    return [_log(list(by_task.values()), has_several_tasks) for by_task in by_name.values()]


def _log(runs: list[Run], has_several_tasks: bool) -> Log:
    """Join one model's runs."""
    first = runs[0]
    records = first.records
    if has_several_tasks:
        records = pd.concat(
            run.records.assign(**{"input.task": run.task}).add_prefix(f"{run.task}/", axis="index")
            for run in runs
        )
    source = str(first.path)
    if len(runs) > 1:
        source += f" and {len(runs) - 1} more"

    notes = _notes(runs)
    checked = [run for run in runs if run.stated is not None]
    differences = list(filter(None, map(_difference, checked)))
    if agreeing := len(checked) - len(differences):
        which = f", in {agreeing} of {len(runs)} tasks" if len(runs) > 1 else ""
        notes.append(f"the mean score is the one that the log states{which}.")
    warnings = differences + [f"{run.path}: {line}" for run in runs for line in run.warnings]
    if len(warnings) > _MOST_WARNINGS:
        shown = _MOST_WARNINGS - 1
        warnings[shown:] = [f"{first.name} has {len(warnings) - shown} more warnings like these."]
    dollars = all(run.dollars for run in runs)
    return Log(first.name, records, notes, warnings, dollars, source, first.cost_gap)


def _notes(runs: list[Run]) -> list[str]:
    """Say how one model's runs were read, with each note once and each count summed."""
    hows = "; ".join(dict.fromkeys(run.how for run in runs))
    origin = runs[0].path.name if len(runs) == 1 else f"{len(runs)} tasks"
    notes = [f"{hows}, from {origin}."]
    for note, count in Counter(note for run in runs for note in run.notes).items():
        notes.append(f"{note}." if count == len(runs) else f"in {count} of its tasks, {note}.")
    counts = sum((Counter(run.counts) for run in runs), Counter())
    return notes + [f"{count:,} {what}." for what, count in counts.items()]


def _difference(run: Run) -> str | None:
    """Return a warning if our mean score is not the one that the tool states."""
    ours = run.records["correct"].mean()
    if run.stated is None or abs(ours - run.stated) <= _ROUNDING:
        return None
    why = run.why or "Check that the log is whole, and that its score is a plain mean."
    return (
        f"{run.path}: {run.name}'s mean score of {ours:.3f} differs from the "
        f"{run.stated:.3f} that the log states. {why}"
    )
