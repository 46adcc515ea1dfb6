"""Finds rows that are equal in some columns, and weighs the evidence that this is no coincidence.

The rows that are equal in those columns form a *class*, which is *tied* if it has two rows or more.
"""

from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np
import pandas as pd

from regime.arrays import Bools, Floats, Ints
from regime.table.distinct import Distinct

_FINE = 100  # values; a column with more, or with one for most classes, measures something
_REDUNDANT = 0.9  # a rank correlation past which a column only repeats another
_CLASSES_CORRELATED = 5000  # about so many are read to find such columns, for speed
_SETTLED = 1.25  # with fewer times the classes than one column has values, it settles the others
_MOST_RERUNS = 32  # of one input; larger classes are a category's
_NEARLY_ALL = 0.8  # of the classes must have one size, for the rows to come equally often
_COARSE = 10  # classes a value; a column with more cannot say which classes are neighbours
# Likeness is 0 unless outcomes had room to differ, and it stands well clear of chance.
_FEWEST_DISAGREEMENTS = 6
_STANDARD_ERRORS = 3.5
_LEAST_LIKENESS = 0.1


def fingerprint(columns: Iterable[np.ndarray]) -> np.ndarray:
    """Return a 64-bit hash of each row of these columns."""
    total = np.zeros(1, dtype=np.uint64)
    for cells in columns:
        # Adding 0.0 gives -0.0 the bits of 0.0, and a missing cell's bits vary too.
        bits = np.where(np.isnan(cells), np.inf, cells + 0.0).view(np.uint64)
        bits ^= bits >> np.uint64(32)
        bits ^= total
        bits *= np.uint64(0x9E3779B97F4A7C15)
        total = bits ^ (bits >> np.uint64(29))
    return total


class Ties:
    """The classes of rows that are equal in all of `columns`. Nothing depends on row order."""

    def __init__(self, columns: Mapping[str, Distinct], outcomes: Floats) -> None:
        self.columns = columns
        self._outcomes = outcomes
        hashes = fingerprint(column.cells for column in columns.values())
        self.classes: Ints = pd.factorize(hashes)[0]  # each row's
        self.sizes = np.bincount(self.classes)
        self.tied: Bools = self.sizes > 1  # for each class
        self.member = np.empty(len(self.sizes), dtype=int)  # one row of each class
        self.member[self.classes] = np.arange(len(self.classes))

    def among(self, chosen: Bools) -> Ints:
        """Return each row's class if that is a chosen one, and otherwise -1."""
        return np.where(chosen[self.classes], self.classes, -1)

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def fine(self) -> list[str]:
        """The numeric columns with many values."""
        least = min(len(self) / 2, _FINE)
        return [
            name
            for name, column in self.columns.items()
            if column.numeric and column.known >= least
        ]

    def chance(self, names: list[str]) -> tuple[Floats, int]:
        """Return for each class the chance that an unrelated row has its values in these columns.

        Also returns how many columns count: costs and token counts, say, are one piece of evidence.
        """
        chance = np.ones(len(self))
        ranks = [self.columns[name].codes[self.member] for name in names]
        counted = _unrelated(ranks)
        for index in counted:
            rank = ranks[index]
            # Missing values and extremes pile up, as a probability does at 1.
            ordinary = (rank > 0) & (rank < rank.max())
            chance *= np.where(ordinary, np.bincount(rank + 1)[rank + 1] / len(self), 1)
        return chance, len(counted)

    @cached_property
    def excess(self) -> float:
        """How many times more pairs of rows tie than if the columns were unrelated."""
        if len(self) < _SETTLED * max(column.known for column in self.columns.values()):
            return 1.0  # one column settles the others, as a subject does its field
        column_rates = [
            _tie_rate(np.bincount(column.codes + 1)) for column in self.columns.values()
        ]
        return _tie_rate(self.sizes) / max(float(np.prod(column_rates)), 1e-300)

    @cached_property
    def even(self) -> bool:
        """Whether most rows come equally often, as when each input was run five times."""
        classes_by_size = np.bincount(self.sizes)
        usual_size = int(classes_by_size.argmax())
        is_usual = classes_by_size[usual_size] >= _NEARLY_ALL * len(self)
        return 2 <= usual_size <= _MOST_RERUNS and is_usual

    @cached_property
    def _spreads(self) -> tuple[Floats, Floats]:
        """For each tied class, how much its rows' outcomes differ within it, and from its neighbours'.

        A real signal makes neighbours alike too; copying does not.
        """
        sizes = self.sizes[:, None]
        mean = np.column_stack([np.bincount(self.classes, y) for y in self._outcomes.T]) / sizes
        squares = np.column_stack([np.bincount(self.classes, y * y) for y in self._outcomes.T])
        variance = np.maximum(squares / sizes - mean**2, 0).sum(axis=1)
        within = 2 * (variance * self.sizes)[self.tied] / (self.sizes[self.tied] - 1)

        finest = max(self.columns.values(), key=lambda column: (column.numeric, column.known))
        if not finest.numeric or _COARSE * finest.known < len(self):
            # No class has neighbours, so each is compared with the whole table.
            table_mean = self._outcomes.mean(axis=0)
            table_variance = self._outcomes.var(axis=0).sum()
            apart = ((mean - table_mean) ** 2).sum(axis=1) + variance + table_variance
            return within, apart[self.tied]
        # Classes with one value are put in an order that owes nothing to the rows' order.
        order = np.lexsort((fingerprint([self.sizes, *mean.T]), finest.cells[self.member]))
        steps = (np.diff(mean[order], axis=0) ** 2).sum(axis=1)
        steps += variance[order][1:] + variance[order][:-1]
        apart = np.empty(len(self))
        apart[order] = (np.append(steps[0], steps) + np.append(steps, steps[-1])) / 2
        return within, apart[self.tied]

    @cached_property
    def likeness(self) -> float:
        """How much more alike the outcomes of tied rows are than those of other rows, from 0 to 1.

        It is 1 if tied rows always share their outcomes. It is 0 if they are no more alike, or if
        that is unsure.
        """
        if len(self) < 2 or not self.tied.any():
            return 0.0
        within, apart = self._spreads
        if np.minimum(apart, 1).sum() < _FEWEST_DISAGREEMENTS:
            return 0.0
        likeness = 1 - within.sum() / apart.sum()
        degrees_of_freedom = len(within) ** 2 / (1 / (self.sizes[self.tied] - 1)).sum()
        disagreement = min(apart.mean(), 0.5)
        error = np.sqrt((1 - disagreement) / disagreement / degrees_of_freedom)
        is_sure = likeness > max(_STANDARD_ERRORS * error, _LEAST_LIKENESS)
        return float(likeness) if is_sure else 0.0


def _tie_rate(counts: Ints) -> float:
    """Return the chance that two rows drawn at random have the same value."""
    rows = float(counts.sum())
    return float((counts * (counts - 1.0)).sum() / (rows * (rows - 1)))


def _unrelated(ranks: list[Ints]) -> list[int]:
    """Return the positions of the columns that do not just rise and fall with an earlier one."""
    if len(ranks) < 2:
        return list(range(len(ranks)))
    # A fixed share of the classes, chosen by their values.
    sampled = fingerprint(ranks[:2]) % np.uint64(len(ranks[0]) // _CLASSES_CORRELATED + 1) == 0
    if sampled.sum() < 3:
        return [0]
    with np.errstate(invalid="ignore", divide="ignore"):
        related = ~(np.abs(np.corrcoef([rank[sampled] for rank in ranks])) < _REDUNDANT)
    kept: list[int] = []
    for index in range(len(ranks)):
        if not related[index, kept].any():
            kept.append(index)
    return kept
