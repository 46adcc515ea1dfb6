"""Requests as the pilot reasons about them: the samples as an outcome table, and all the others."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from regime.arrays import Bools, Floats, Ints
from regime.certification.results import Rows
from regime.runtime.batch import Batch, Kind
from regime.runtime.names import TEXT, sources_of
from regime.runtime.pairwise import as_scores
from regime.table.cells import to_labels, to_numbers
from regime.table.outcomes import Outcomes

_BY_MODEL = ("run", "failed", "correct", "cost", "rewarming", "seconds")
_FEWEST_GROUPS = 0.1  # of the rows. With fewer conversations than that, folds could not be made


@dataclass(frozen=True)
class Requests:
    """Every request that the serving controller served, sampled or not, in order."""

    paid: Floats  # dollars
    baseline: Floats  # the dollars that the baseline is estimated to cost on each
    seconds: Floats  # infinite without a whole answer
    lost: Bools  # it got no whole answer, and the baseline is not to blame
    labels: Mapping[str, np.ndarray] = field(default_factory=dict)  # of each protected column

    def __len__(self) -> int:
        return len(self.paid)


@dataclass(frozen=True)
class Samples:
    """Sampled requests, each conversation's in order. Each matrix is (n, models), and NaN where a model did not run."""

    models: tuple[str, ...]
    ids: np.ndarray
    rate: Floats  # at which each was drawn
    conversation: np.ndarray  # the id of its opening
    turn: Ints  # 0 for an opening
    age: Floats  # seconds since the opening
    tied: Bools  # it brings a tool's result, and so goes to the model that called the tool
    run: Bools  # the models that were ordered before it was drawn, whatever the caller's path was
    failed: Bools  # then the baseline answers too, and the figures are of both calls
    correct: Floats  # NaN without a grade, 0 where a stream broke off, and 2 for a better answer
    cost: Floats  # dollars
    rewarming: Floats  # the dollars more, had that model not been called on the turn before
    seconds: Floats
    signals: pd.DataFrame
    # What its caller got.
    served: Ints  # the model; -1 without an answer
    paid: Floats
    waited: Floats
    watched: Bools  # a controller of the pilot's chose that
    change: Floats  # less what the baseline gave, with every loss counted; NaN unless watched
    void: Bools  # the gateway could not run it

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: Ints | Bools | slice) -> Self:
        arrays = {
            name: array[rows] for name, array in vars(self).items() if isinstance(array, np.ndarray)
        }
        return type(self)(models=self.models, signals=self.signals.iloc[rows], **arrays)

    def only(self, models: Sequence[str]) -> Self:
        """Keep only these models' columns, to learn from. `served` still counts among all the models."""
        columns = self.columns(models)
        matrices = {name: getattr(self, name)[:, columns] for name in _BY_MODEL}
        kept = [name for name in self.signals if set(sources_of(name, self.models)) <= set(models)]
        return replace(self, models=tuple(models), signals=self.signals[kept], **matrices)

    def columns(self, models: Collection[str]) -> list[int]:
        return [self.models.index(name) for name in models]

    def cover(self, models: Collection[str]) -> Bools:
        """Mark the rows for which all of these models were ordered."""
        if not set(models) <= set(self.models):
            return np.zeros(len(self), bool)
        return np.asarray(self.run[:, self.columns(models)].all(axis=1))

    @property
    def groups(self) -> Ints:
        """Each row's conversation, numbered in the order in which they first appear."""
        return np.asarray(pd.factorize(self.conversation)[0])

    @property
    def opened_here(self) -> Bools:
        """The rows whose conversation has its opening among these samples."""
        groups = self.groups
        return np.isin(groups, groups[self.turn == 0])

    def later_turns(self) -> list[tuple[Ints, Ints]]:
        """List the rows that come second in their conversations, then third, and so on.

        Each set of rows comes with the rows just before them.
        """
        if not self.turn.any():
            return []
        by_conversation = pd.Series(np.arange(len(self))).groupby(self.groups)
        place = by_conversation.cumcount().to_numpy()
        before = by_conversation.shift(fill_value=0).to_numpy()
        steps = (np.flatnonzero(place == step) for step in range(1, place.max() + 1))
        return [(rows, before[rows]) for rows in steps]

    def by_action(self, values: Floats | Bools, actions: Sequence[str]) -> Floats:
        """Rearrange a matrix to have these columns. A model that the samples do not have gets NaN."""
        columns = dict(zip(self.models, values.T, strict=True))
        absent = np.full(len(self), np.nan)
        return np.column_stack([columns.get(name, absent) for name in actions])

    def labels(self, column: str) -> pd.Series:
        """Give each row's level of a signal, which is empty where that is missing."""
        return to_labels(self.signals.get(column, pd.Series("", self.signals.index)))

    def rows(
        self, models: Sequence[str], kinds: Mapping[str, Kind], protected: Collection[str]
    ) -> Rows:
        """Convert the samples to the certifier's `Rows`, with these models and these signals.

        `kinds` gives each signal's kind, and `protected` names those that define segments. A value
        that cannot be read is missing, as it would be in a gateway.
        """
        empty = pd.DataFrame(index=range(len(self)))
        segments = empty
        if protected:
            segments = pd.DataFrame({name: self.labels(name).to_numpy() for name in protected})
        outcomes = Outcomes(
            ids=self.ids,
            groups=np.arange(len(self)),
            grouped=False,
            actions=tuple(models),
            probes=(),
            direct=0,
            correct=self.by_action(self.correct, models),
            risk=np.zeros((len(self), len(models))),
            source_cost=np.nan_to_num(self.by_action(self.cost, models)),
            signals=segments,
            priors=empty,
            oracles=empty,
            seconds=self.by_action(self.seconds, models),
        )
        signals = {name: self._signal(name, kind) for name, kind in kinds.items()}
        return Rows(outcomes, Batch(signals, len(self)))

    def _signal(self, name: str, kind: Kind) -> np.ndarray:
        """Return a signal's column, as numbers with NaN where unreadable, or else as labels."""
        if kind != "number":
            return self.labels(name).to_numpy(object)
        if name not in self.signals:
            return np.full(len(self), np.nan)
        numbers, _ = to_numbers(self.signals[name])
        return np.where(np.isfinite(numbers), numbers, np.nan)

    def table(self, protected: Collection[str]) -> pd.DataFrame:
        """Make an outcome table to learn from.

        A log cannot be corrected, so a word among numbers makes a signal a category.
        """
        signals = self.signals.dropna(axis="columns", how="all").reset_index(drop=True)
        worded = [name for name in signals if name != TEXT and len(to_numbers(signals[name])[1])]
        columns = dict(signals.items())
        for name in (*worded, *protected):
            columns[name] = pd.Categorical(self.labels(name))
        scores = as_scores(self.correct, better_offsets=True)  # which alters no grade up to 1
        figures = {"correct": scores, "cost": self.cost, "seconds": self.seconds}
        for figure, matrix in figures.items():
            for model, values in zip(self.models, matrix.T, strict=True):
                columns[f"{model}.{figure}"] = values
        columns["id"] = self.ids
        if len(set(self.conversation)) >= _FEWEST_GROUPS * len(self):
            columns["group"] = self.conversation
        return pd.DataFrame(columns)
