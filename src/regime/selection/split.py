"""Which rows are learned from, and which are held out. Groups stay whole."""

import numpy as np

from regime.arrays import Bools, Ints
from regime.errors import InputError
from regime.table.outcomes import Outcomes

LEARNING_SHARE = 0.4  # of the groups. The test needs more rows than the learning does
FOLDS = 5
SEED = 42
_FEWEST_GROUPS = 10
# A sample should hold at least this many groups. If it could not, it is drawn row by row.
_GROUPS_IN_A_SAMPLE = 100


def learning_side(outcomes: Outcomes) -> Bools:
    """Mark the rows to learn from. Refuses a table that is too small to split."""
    rank = outcomes.shuffled("split")
    groups = rank.max() + 1
    if groups < _FEWEST_GROUPS:
        unit = "rows" if groups == len(outcomes) else "groups"
        raise InputError(
            f"too few {unit}: the table has {groups}, and at least {_FEWEST_GROUPS} are needed. "
            "A useful verdict usually takes some hundreds of rows."
        )
    return rank < LEARNING_SHARE * groups


def folds(groups: Ints) -> Ints:
    """Return each row's fold."""
    return _shuffled(groups) % FOLDS


def whole_groups(groups: Ints, most: int) -> Ints:
    """Return the places of a random sample of at most `most` rows, in rising order.

    It takes whole groups, except that the last may be cut. If any group is huge, it takes single
    rows.
    """
    every_row = np.arange(len(groups))
    if len(groups) <= most:
        return every_row
    has_huge_group = np.bincount(groups).max() > most / _GROUPS_IN_A_SAMPLE
    rank = _shuffled(every_row if has_huge_group else groups)
    return np.sort(np.argsort(rank, kind="stable")[:most])


def _shuffled(groups: Ints) -> Ints:
    """Renumber the groups from 0, in a random order that is always the same.

    That is good enough for learning, on which no certificate rests.
    """
    distinct, group = np.unique(groups, return_inverse=True)
    return np.random.default_rng(SEED).permutation(len(distinct))[group]
