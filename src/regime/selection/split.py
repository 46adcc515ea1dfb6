"""Which rows are learned from, and which are held out. Groups stay whole."""

import numpy as np

from regime.arrays import Bools, Ints
from regime.errors import InputError
from regime.table.outcomes import Outcomes

LEARNING_SHARE = 0.4  # of the groups
FOLDS = 5
SEED = 42
_FEWEST_GROUPS = 10


def learning_side(outcomes: Outcomes) -> Bools:
    rank = outcomes.shuffled("split")
    if (count := rank.max() + 1) < _FEWEST_GROUPS:
        unit = "rows" if count == len(outcomes) else "groups"
        raise InputError(
            f"too few {unit}: the table has {count}, and at least {_FEWEST_GROUPS} are needed. "
            "A useful verdict usually takes some hundreds of rows."
        )
    return rank < LEARNING_SHARE * count


def folds(groups: Ints) -> Ints:
    return _shuffled(groups) % FOLDS


def whole_groups(groups: Ints, most: int) -> Ints:
    """All rows, or about `most` of them at random, in order. Groups stay whole unless they are huge."""
    if len(groups) <= most:
        return np.arange(len(groups))
    huge = np.bincount(groups).max() > most / 100  # then a few groups would be all that was seen
    rank = _shuffled(np.arange(len(groups)) if huge else groups)
    return np.sort(np.argsort(rank, kind="stable")[:most])


def _shuffled(groups: Ints) -> Ints:
    """The groups, numbered from 0 in a random order that is always the same.

    That is good enough for learning, on which no certificate rests.
    """
    distinct, group = np.unique(groups, return_inverse=True)
    return np.random.default_rng(SEED).permutation(len(distinct))[group]
