"""A column's different values, found once for all the checks on a table."""

from functools import cached_property

import numpy as np
import pandas as pd

from regime.arrays import Ints

_FEWEST_CONTINUOUS = 10  # different values; fewer are a rating or a category
_ONE_STEP = 2.5  # a gap under this many times the smallest is a step of a scale, or skips one


class Distinct:
    """A column's different values, and how often each comes.

    `values` leaves out missing cells. Numbers rise; labels come in no set order. `cells` has each
    row's number, or the position of its label.
    """

    values: np.ndarray
    counts: Ints  # the rows that hold each value

    def __init__(self, column: pd.Series | np.ndarray) -> None:
        self.numeric = column.dtype.kind == "f"
        if self.numeric:
            self.cells = np.asarray(column)
            self.values, self.counts = np.unique(
                self.cells[~np.isnan(self.cells)], return_counts=True
            )
        else:
            codes, labels = pd.factorize(column)
            self.values = np.asarray(labels, dtype=object)
            for empty in np.flatnonzero(self.values == ""):
                codes = np.where(codes == empty, -1, codes - (codes > empty))
                self.values = np.delete(self.values, empty)
            self.cells = codes
            self.counts = np.bincount(codes + 1, minlength=1)[1:]

    @property
    def known(self) -> int:
        """The number of different values."""
        return len(self.values)

    @cached_property
    def repeats(self) -> int:
        """The number of rows whose value an earlier row has too."""
        return int(self.counts.sum()) - self.known

    @cached_property
    def whole(self) -> bool:
        """Whether all values are whole numbers."""
        return self.numeric and bool((self.values == np.floor(self.values)).all())

    @cached_property
    def on_a_grid(self) -> bool:
        """Whether the numbers fill most steps of a scale, so that rows share them by chance."""
        if not self.numeric or self.known < 2:
            return False
        gaps = np.diff(self.values)
        return bool((gaps / _ONE_STEP < gaps.min()).mean() > 0.5)

    @property
    def continuous(self) -> bool:
        """Whether it measures something so finely that different rows seldom share a value."""
        has_many_numbers = self.numeric and self.known >= _FEWEST_CONTINUOUS
        return has_many_numbers and not self.whole and not self.on_a_grid

    @cached_property
    def codes(self) -> Ints:
        """Each row's position in `values`, or -1."""
        if not self.numeric:
            return self.cells
        codes, unordered = pd.factorize(self.cells)
        return np.append(np.argsort(np.argsort(unordered)), -1)[codes]

    @property
    def constant(self) -> bool:
        """Whether all rows have one value, or none has any."""
        return self.known == 0 or self.counts[0] == len(self.cells)
