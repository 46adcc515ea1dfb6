"""Pairwise grades: 0 if an answer is worse than the reference, 1 if it is as good, and 2 if it is better.

So an answer's change against the reference is its grade less 1. A mean of labels may lie between.
"""

from typing import Self

import numpy as np

from regime.runtime.stored import Stored

SAME_GRADE = 1.0
BETTER_GRADE = 2.0


class BetterAndWorse(Stored):
    """The shares of requests whose answers were better than the reference's, and worse."""

    better: float
    worse: float

    @classmethod
    def of(cls, changes: np.ndarray) -> Self:
        """Work the shares out from `changes`: each request's grade less the reference's."""
        gains = np.maximum(changes, 0)
        losses = gains - changes
        return cls(better=float(gains.mean()), worse=float(losses.mean()))


def as_scores(grades: np.ndarray, *, better_offsets: bool) -> np.ndarray:
    """Turn (rows, models) of grades, the reference's among them, into a table's scores from 0 to 1.

    Where an answer is better and none is worse, the whole row moves down to make room for it. On
    any other row a better answer counts as equal. So no change against the reference is overstated.
    """
    if not better_offsets:
        return np.minimum(grades, 1)
    room_needed = (np.fmax.reduce(grades, axis=1, keepdims=True) - SAME_GRADE).clip(min=0)
    room_below = np.fmin.reduce(grades, axis=1, keepdims=True)
    return np.minimum(grades - np.minimum(room_needed, room_below), 1)


def as_grades(scores: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the grades that a table's scores stand for, given the reference's scores on the same rows."""
    return np.asarray(scores - reference + SAME_GRADE)
