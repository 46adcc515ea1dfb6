"""Rows that are equal in some columns, and the evidence that this is no coincidence."""

from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np
import pandas as pd

from regime.arrays import Bools, Floats, Ints
from regime.table.distinct import Distinct

_FINE = 100  # values; a column with more, or with one for most classes, measures something
_REDUNDANT = 0.9  # a rank correlation past which a column only repeats another


def fingerprint(columns: Iterable[np.ndarray]) -> np.ndarray:
    """One 64-bit hash a row."""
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
        self.columns, self._outcomes = columns, outcomes
        self.classes: Ints = pd.factorize(fingerprint(c.cells for c in columns.values()))[0]
        self.sizes = np.bincount(self.classes)
        self.tied: Bools = self.sizes > 1
        self.member = np.empty(len(self.sizes), dtype=int)  # one row of each class
        self.member[self.classes] = np.arange(len(self.classes))

    def among(self, chosen: Bools) -> Ints:
        """Each row's class if that is a chosen one, and otherwise -1."""
        return np.where(chosen[self.classes], self.classes, -1)

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def fine(self) -> list[str]:
        """The numeric columns with many values."""
        least = min(len(self) / 2, _FINE)
        return [name for name, c in self.columns.items() if c.numeric and c.known >= least]

    def chance(self, names: list[str]) -> tuple[Floats, int]:
        """For each class, the chance that an unrelated row has its values in these columns.

        Also how many columns count: costs and token counts, say, are one piece of evidence.
        """
        chance = np.ones(len(self))
        ranks = [self.columns[name].codes[self.member] for name in names]
        counted = _unrelated(ranks)
        for index in counted:
            own = ranks[index]
            # Missing values and extremes pile up, as a probability does at 1.
            ordinary = (own > 0) & (own < own.max())
            chance *= np.where(ordinary, np.bincount(own + 1)[own + 1] / len(self), 1)
        return chance, len(counted)

    @cached_property
    def excess(self) -> float:
        """How many times more pairs of rows tie than if the columns were unrelated."""
        if len(self) < 1.25 * max(column.known for column in self.columns.values()):
            return 1.0  # one column settles the others, as a subject does its field
        each = [_tie_rate(np.bincount(column.codes + 1)) for column in self.columns.values()]
        return _tie_rate(self.sizes) / max(float(np.prod(each)), 1e-300)

    @cached_property
    def even(self) -> bool:
        """Whether most rows come equally often, as when each input was run five times."""
        classes = np.bincount(self.sizes)
        usual = int(classes.argmax())
        return 2 <= usual <= 32 and classes[usual] >= 0.8 * len(self)

    @cached_property
    def _spreads(self) -> tuple[Floats, Floats]:
        """For each tied class, how often its rows' outcomes differ: from one another's, and from
        those of the classes beside it. A real signal makes neighbours alike too; copying does not.
        """
        sizes = self.sizes[:, None]
        mean = np.column_stack([np.bincount(self.classes, y) for y in self._outcomes.T]) / sizes
        squares = np.column_stack([np.bincount(self.classes, y * y) for y in self._outcomes.T])
        variance = np.maximum(squares / sizes - mean**2, 0).sum(axis=1)
        within = 2 * (variance * self.sizes)[self.tied] / (self.sizes[self.tied] - 1)

        finest = max(self.columns.values(), key=lambda column: (column.numeric, column.known))
        if not finest.numeric or 10 * finest.known < len(self):
            everywhere = self._outcomes.mean(axis=0), self._outcomes.var(axis=0).sum()
            apart = ((mean - everywhere[0]) ** 2).sum(axis=1) + variance + everywhere[1]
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
        """1 if tied rows always share their outcomes; 0 if no more than others, or if unsure."""
        if len(self) < 2 or not self.tied.any():
            return 0.0
        within, apart = self._spreads
        if np.minimum(apart, 1).sum() < 6:  # too few disagreements were to be expected
            return 0.0
        likeness = 1 - within.sum() / apart.sum()
        freedom = len(within) ** 2 / (1 / (self.sizes[self.tied] - 1)).sum()
        differ = min(apart.mean(), 0.5)
        error = np.sqrt((1 - differ) / differ / freedom)
        return float(likeness) if likeness > max(3.5 * error, 0.1) else 0.0


def _tie_rate(counts: Ints) -> float:
    rows = float(counts.sum())
    return float((counts * (counts - 1.0)).sum() / (rows * (rows - 1)))


def _unrelated(ranks: list[Ints]) -> list[int]:
    """The columns that do not just rise and fall with an earlier one."""
    if len(ranks) < 2:
        return list(range(len(ranks)))
    # A fixed share of the classes, chosen by their values.
    rows = fingerprint(ranks[:2]) % np.uint64(len(ranks[0]) // 5000 + 1) == 0
    if rows.sum() < 3:
        return [0]
    with np.errstate(invalid="ignore", divide="ignore"):
        related = ~(np.abs(np.corrcoef([own[rows] for own in ranks])) < _REDUNDANT)
    kept: list[int] = []
    for index in range(len(ranks)):
        if not related[index, kept].any():
            kept.append(index)
    return kept
