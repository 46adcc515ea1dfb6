"""Loads an outcome table as the arrays that all the statistics read, with notes on how it was read."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd

from regime import formats, storage
from regime.arrays import Bools, Floats, Ints
from regime.errors import InputError
from regime.runtime.conditions import Conditions
from regime.runtime.goal import Segment
from regime.runtime.names import ABSTAIN, COST_UNIT, DIRECT, TEXT, match_key, sources_of, split
from regime.runtime.pricing import Weights
from regime.table.agreement import agreements, answering, comparison
from regime.table.cells import to_labels, to_numbers
from regime.table.clocks import find_clocks
from regime.table.columns import TIMES, Columns, parent_of, splits_a_number
from regime.table.copies import group_copies
from regime.table.distinct import Distinct
from regime.table.leaks import find_leaks, from_a_reply
from regime.table.reading import read_table, take_notes
from regime.table.schema import clean
from regime.table.shuffling import Hashes, Purpose, content_hashes, shuffled_groups

_SPELLINGS_COMPARED = 1000  # of each category, for speed
_FEW_LEVELS = 10  # a category with no more than this is never too fine to learn from
# What a call may lose, as a share of what a wrong answer loses, before the weights look mistaken.
_IRRELEVANT_COST = 0.001
_DOMINANT_COST = 1.0


@dataclass(frozen=True)
class Outcomes:
    """What happened to n inputs under each action.

    Signals are floats (NaN where missing) or labels (empty where missing).
    """

    ids: np.ndarray  # (n,) text
    groups: Ints  # (n,) numbered in order of first appearance; copies of a row share one
    grouped: bool  # by a `group` column, or because some rows are copies
    actions: tuple[str, ...]
    probes: tuple[str, ...]
    direct: int  # the action that the diagnostics call direct
    correct: Floats  # (n, actions)
    risk: Floats  # (n, actions)
    source_cost: Floats  # (n, sources)
    signals: pd.DataFrame
    priors: pd.DataFrame
    oracles: pd.DataFrame
    notes: tuple[str, ...] = ()  # what the reader should know about how the table was taken
    cost_unit: float | None = None  # the dollars that a cost of 1 stands for
    leaks: Mapping[str, str] = field(default_factory=dict)  # each likely one, and its note
    conditions: Conditions = field(default_factory=Conditions)
    seconds: Floats | None = None  # (n, sources) that each call took; NaN where it is not known
    first_token: Floats | None = None  # (n, sources) seconds until it began to answer
    content: Hashes | None = None  # (n,) of what tells a row apart, other than its grades

    def __len__(self) -> int:
        return len(self.correct)

    @property
    def sources(self) -> tuple[str, ...]:
        return self.actions + self.probes

    @property
    def cost(self) -> Floats:
        """What each action costs on each row: (n, actions)."""
        return self.source_cost[:, : len(self.actions)]

    def take(self, rows: Ints) -> Outcomes:
        """Return the table of these rows alone."""
        return replace(
            self,
            ids=self.ids[rows],
            groups=self.groups[rows],
            correct=self.correct[rows],
            risk=self.risk[rows],
            source_cost=self.source_cost[rows],
            signals=self.signals.iloc[rows],
            priors=self.priors.iloc[rows],
            oracles=self.oracles.iloc[rows],
            seconds=None if self.seconds is None else self.seconds[rows],
            first_token=None if self.first_token is None else self.first_token[rows],
            content=None if self.content is None else self.content[rows],
        )

    def shuffled(self, purpose: Purpose) -> Ints:
        """Return each row's group, numbered from 0 in an order that no sorting of the table can bias."""
        content = np.ones(len(self), np.uint64) if self.content is None else self.content
        grades = np.hstack((self.correct, self.risk))
        return shuffled_groups(self.groups, content, grades, purpose)

    @cached_property
    def betting_order(self) -> Ints:
        """Each row's group, numbered in the shuffled order in which the test bets on the groups."""
        return self.shuffled("bets")

    def require_times(self, sources: Collection[str]) -> None:
        """Refuse a table that has no time at all for one of these sources."""
        timed = []
        if self.seconds is not None:
            timed_calls = np.isfinite(self.seconds).sum(axis=0)
            timed = list(compress(self.sources, timed_calls))
        untimed = [source for source in sorted(sources) if source not in (*timed, ABSTAIN)]
        if not untimed:
            return
        lacking = ", ".join(f"{source}.seconds" for source in untimed)
        has = f"It has times for {', '.join(timed)} alone" if timed else "It has no times at all"
        raise InputError(
            f"max-latency needs each call's time, and the table lacks {lacking}. {has}"
        )

    def column(self, name: str) -> pd.Series:
        """Return the signal or prior of that name."""
        for frame in (self.signals, self.priors):
            if name in frame:
                return frame[name]
        raise InputError(f"column {name}: missing, and the goal protects its segments")

    def labels(self, column: str) -> pd.Series:
        """Return a signal or a prior as labels, even if it holds numbers."""
        values = self.column(column)
        return to_labels(values) if values.dtype == float else values

    def inside(self, segment: Segment) -> Bools:
        """Say for each row whether it is in the segment."""
        if segment not in self._inside:
            self._inside[segment] = (self.labels(segment.column) == segment.level).to_numpy(bool)
        return self._inside[segment]

    @cached_property
    def _inside(self) -> dict[Segment, Bools]:
        """The cache of `inside`, since every rung of a ladder asks again."""
        return {}

    def as_categories(self, columns: Collection[str]) -> Outcomes:
        """Return the table with these columns read as labels, even if they are numbers."""
        signals, priors = (
            frame.assign(**{name: self.labels(name) for name in columns if name in frame})
            for frame in (self.signals, self.priors)
        )
        return replace(self, signals=signals, priors=priors)

    @property
    def id_order(self) -> Ints:
        """The rows in the order of their ids, shorter first so that numbers count up."""
        ids = pd.Series(self.ids, dtype="string")
        ranked = ids.argsort().to_numpy()
        return ranked[ids.str.len().to_numpy(int)[ranked].argsort(kind="stable")]

    def by_id(self) -> Outcomes:
        """Return the table in the order of its ids, so that shuffling its rows changes nothing."""
        ordered = self.take(self.id_order)
        return replace(ordered, groups=pd.factorize(ordered.groups)[0])

    def without_leaks(self, trust: Collection[str] = ()) -> Outcomes:
        """Drop the signals that look like leaks, unless they are trusted or computed from a reply."""
        names = {match_key(name): name for name in (*self.signals, *self.priors)}
        if unknown := [name for name in trust if match_key(name) not in names]:
            hint = "none looks like a leak"
            if self.leaks:
                hint = f"those that look like leaks are {', '.join(self.leaks)}"
            raise InputError(f"trust {unknown[0]}: the table has no such signal; {hint}")
        trusted = {names[match_key(name)] for name in trust}
        left_out = []
        fates = {}  # what to add to each leak's note
        for name, note in self.leaks.items():
            if name in trusted:
                fates[note] = " It is used, because you trust it."
            elif from_a_reply(name, self.actions):
                fates[note] = " It is used, because a gateway computes it from a reply."
            else:
                left_out.append(name)
                fates[note] = f" It was left out. If it is known in time, pass --trust {name}."
        return replace(
            self,
            signals=self.signals.drop(columns=left_out, errors="ignore"),
            priors=self.priors.drop(columns=left_out, errors="ignore"),
            notes=tuple(note + fates.get(note, "") for note in self.notes),
        )


def load_outcomes(
    table: pd.DataFrame | Path | str, *, abstain: bool = True, compare_answers: bool | None = False
) -> Outcomes:
    """Validate a frame or a file, and return its outcomes.

    `abstain` adds that action unless the table has it. `compare_answers` adds the signal `a+b.agree`
    for each pair of actions with answers. None does so too, but does not insist that there are any.
    """
    frame = table if isinstance(table, pd.DataFrame) else read_table(Path(table))
    about_file = take_notes(frame)
    frame, conditions, about_answers = _compared(clean(frame), compare_answers)
    columns = Columns.parse(frame.columns)
    declared_categories = [name for name, dtype in frame.dtypes.items() if dtype == "category"]
    if declared_categories:
        frame = frame.astype(dict.fromkeys(declared_categories, str))

    actions = _actions(columns, abstain)
    probes = tuple(probe for probe in columns.probes if probe not in actions)
    sources = actions + probes
    parents = _parents(frame, columns)
    source_cost = _matrix(frame, [parents.get(source, source) for source in sources], "cost")
    correct = _matrix(frame, actions, "correct")
    ids = _ids(frame)

    signals = {name: Distinct(frame[name]) for name in columns.signals + columns.priors}
    content = content_hashes(frame, signals)
    clocks = find_clocks(signals, declared_categories)
    signals = {name: signal for name, signal in signals.items() if name not in clocks.left_out}
    costs = {
        f"{source}.cost": Distinct(cost)
        for source, cost in zip(sources, source_cost.T, strict=True)
        if cost.min() < cost.max()
    }
    user_groups = pd.factorize(frame["group"])[0] if "group" in frame else None
    grouping = group_copies(signals | costs, correct, user_groups, ids)
    leaks = dict(find_leaks(signals, actions, correct))
    seconds, first_token = (_times(frame, sources, kind) for kind in TIMES)
    notes = (
        *about_file,
        *_notes(frame, columns, parents),
        *_untimed(seconds, sources),
        *about_answers,
        *clocks.notes,
        *signal_warnings(signals),
        *grouping.notes,
        *leaks.values(),
    )
    return Outcomes(
        ids=ids,
        groups=grouping.groups,
        grouped=grouping.grouped,
        actions=actions,
        probes=probes,
        direct=_direct_action(actions, source_cost.mean(axis=0)),
        correct=correct,
        risk=_matrix(frame, actions, "risk"),
        source_cost=source_cost,
        signals=frame[[name for name in columns.signals if name in signals]],
        priors=frame[[name for name in columns.priors if name in signals]],
        oracles=frame[list(columns.oracles)],
        notes=notes,
        cost_unit=float(frame[COST_UNIT].min()) if COST_UNIT in frame else None,
        leaks=leaks,
        conditions=recorded(table) or conditions,
        seconds=seconds,
        first_token=first_token,
        content=content,
    )


def _actions(columns: Columns, abstain: bool) -> tuple[str, ...]:
    """Return the table's actions, with abstaining if that is asked for. There must be two."""
    actions = columns.actions
    if abstain and ABSTAIN not in actions:
        actions += (ABSTAIN,)
    if len(actions) < 2:
        raise InputError(f"{actions[0]} is the only action, so there is nothing to choose between")
    return actions


def _ids(frame: pd.DataFrame) -> np.ndarray:
    """Return the rows' ids, or else their numbers from 1, as text."""
    if "id" in frame:
        return frame["id"].to_numpy(object)
    return np.arange(1, len(frame) + 1).astype(str)


def _matrix(frame: pd.DataFrame, owners: Iterable[str], part: str) -> Floats:
    """Return the columns `<owner>.<part>` as (n, owners). One that is absent is all zeros."""
    zeros = np.zeros(len(frame))
    names = (f"{owner}.{part}" for owner in owners)
    return np.array([frame[name].to_numpy() if name in frame else zeros for name in names]).T


def _times(frame: pd.DataFrame, sources: tuple[str, ...], kind: str) -> Floats | None:
    """Return each call's seconds as (n, sources), or None if the table has no such column."""
    names = [f"{source}.{kind}" for source in sources]
    if not any(name in frame for name in names):
        return None
    seconds = np.full((len(frame), len(names)), np.nan)
    for position, name in enumerate(names):
        if name in frame:
            seconds[:, position] = to_numbers(frame[name])[0]
        elif sources[position] == ABSTAIN:
            seconds[:, position] = 0
    # Failed calls often have a word or a negative number, which is no time.
    return np.where(np.isfinite(seconds) & (seconds >= 0), seconds, np.nan)


def _untimed(seconds: Floats | None, sources: tuple[str, ...]) -> Iterator[str]:
    """Yield a note on the calls that have no time, in a table that has times."""
    if seconds is None:
        return
    counts = zip(sources, np.isnan(seconds).sum(axis=0), strict=True)
    lacking = [f"{source} ({count:,})" for source, count in counts if count]
    if lacking:
        yield (
            f"Some calls have no number of seconds: {', '.join(lacking)}. They are in no percentile, "
            "and under a limit on latency they count as late."
        )


def recorded(table: pd.DataFrame | Path | str) -> Conditions | None:
    """Return the conditions that a study left in the footer of its table, if any."""
    if isinstance(table, pd.DataFrame) or Path(table).suffix != ".parquet":
        return None
    with suppress(InputError):  # another program wrote it
        if conditions := storage.read_meta(Path(table), formats.OUTCOMES).get("conditions"):
            return Conditions.model_validate(conditions)
    return None


def _compared(
    frame: pd.DataFrame, compare_answers: bool | None
) -> tuple[pd.DataFrame, Conditions, list[str]]:
    """Add the `a+b.agree` signals, if `compare_answers` asks for them (see `load_outcomes`).

    Returns the frame, how its answers were compared, and notes for the user.
    """
    if compare_answers is False:
        return frame, Conditions(), []
    if compare_answers and len(answering(frame, Columns.parse(frame.columns))) < 2:
        raise InputError(
            "--compare-answers needs an <action>.answer column for two actions or more"
        )
    added, shortfall = agreements(frame)
    frame = pd.concat([frame, added], axis="columns")
    notes = [shortfall] if shortfall else []
    names = list(added.columns)
    if not names:
        return frame, Conditions(), notes
    which = names[0]
    if len(names) > 1:
        which += f" and {len(names) - 1:,} more like it"
    notes.insert(0, f"Added {which}: 1 where both models gave the same answer, else 0.")
    return frame, comparison(frame), notes


def _direct_action(actions: tuple[str, ...], mean_cost: Floats) -> int:
    """Return the position of the action named direct, or else of the cheapest that answers."""
    if DIRECT in actions:
        return actions.index(DIRECT)
    answering = [index for index, action in enumerate(actions) if action != ABSTAIN]
    return min(answering, key=lambda index: mean_cost[index])


def _parents(frame: pd.DataFrame, columns: Columns) -> dict[str, str]:
    """Map each probe that has no cost of its own to the source in its name, whose cost it takes."""
    priced = [source for source in columns.actions + columns.probes if f"{source}.cost" in frame]
    parents = {probe: parent_of(probe, priced) for probe in columns.probes if probe not in priced}
    return {probe: parent for probe, parent in parents.items() if parent}


def _notes(frame: pd.DataFrame, columns: Columns, parents: dict[str, str]) -> Iterator[str]:
    """Yield notes on the columns that may have been read otherwise than the user meant."""
    unpriced = [name for name in columns.actions + columns.probes if f"{name}.cost" not in frame]
    free = [source for source in unpriced if source != ABSTAIN and source not in parents]
    if free:
        yield f"No cost column, so taken to be free: {', '.join(free)}."
    for probe, parent in parents.items():
        name = next(name for name in columns.signals if probe in sources_of(name, columns.actions))
        inner = probe[len(parent) + 1 :].replace(".", "_")
        yield (
            f"{name} is read as the signal of a separate call, {probe}, charged at {parent}'s cost. "
            f"If it comes with {parent}'s reply, name it {parent}.{inner}_{split(name)[1]}, so that "
            f"the call is paid for once. If not, add {probe}.cost."
        )
    if columns.models:
        yield (
            f"Ignored, as named like a model and not like a signal: {', '.join(columns.models)}. "
            f"If it holds a model's scores, name it {columns.models[0]}.correct. If it is a "
            "signal, start the part after its last dot with a letter."
        )
    for name in filter(splits_a_number, columns.signals):
        owner, part = split(name)
        yield (
            f"{name} is read as the signal {part} of {owner}. If it holds another model's scores, "
            f"name it {name}.correct: no deployed controller could read them."
        )
    if ignored := [name for name in columns.ignored if name not in columns.models]:
        yield f"Ignored columns: {', '.join(ignored)}."


def signal_warnings(signals: Mapping[str, Distinct]) -> Iterator[str]:
    """Yield warnings about signals that are constant, too fine, or spelt in two ways."""
    if blank := [name for name, signal in signals.items() if signal.constant]:
        yield f"Constant or always missing, so of no use as signals: {', '.join(blank)}."
    categories = {
        name: signal for name, signal in signals.items() if not signal.numeric and name != TEXT
    }
    too_fine = [
        name
        for name, signal in categories.items()
        if signal.known > max(len(signal.cells) / 2, _FEW_LEVELS)
    ]
    if too_fine:
        yield (
            f"Read as categories, but with too many different values to learn from: {', '.join(too_fine)}. "
            f"Numbers should have no units, and prose belongs in {TEXT}."
        )
    for name, signal in categories.items():
        if name in too_fine:
            continue
        if spellings := _spelt_two_ways(signal.values[:_SPELLINGS_COMPARED]):
            yield (
                f"{name} has both {spellings[0]!a} and {spellings[1]!a}, which are read as two "
                "categories. If they are one, spell it one way."
            )


def _spelt_two_ways(labels: Iterable[str]) -> tuple[str, str] | None:
    """Find two labels that differ only in letter case, in how accents are stored, or in a full stop."""
    first_spellings: dict[str, str] = {}
    for label in labels:
        key = unicodedata.normalize("NFKC", label).casefold().removesuffix(".")
        if first_spellings.setdefault(key, label) != label:
            return first_spellings[key], label
    return None


class CostImbalance(Enum):
    """A way in which the weights leave no trade-off between cost and errors."""

    IRRELEVANT = auto()
    DOMINANT = auto()


def cost_imbalance(outcomes: Outcomes, weights: Weights) -> CostImbalance | None:
    """Find whether the weights make cost count for nothing, or for everything."""
    answering = np.array([action != ABSTAIN for action in outcomes.actions])
    costs = outcomes.cost.mean(axis=0)[answering]
    loss_if_wrong = weights.correct + weights.risk * outcomes.risk.any()
    if not costs.any() or not weights.cost or not loss_if_wrong:
        return None
    if weights.cost * costs.max() < _IRRELEVANT_COST * loss_if_wrong:
        return CostImbalance.IRRELEVANT
    if weights.cost * costs[costs > 0].min() > _DOMINANT_COST * loss_if_wrong:
        return CostImbalance.DOMINANT
    return None
