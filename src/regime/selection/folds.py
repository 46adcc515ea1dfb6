"""Folds that keep groups whole, and that depend on no outcome."""

import numpy as np

from regime.arrays import Ints
from regime.errors import InputError

FOLDS = 5
_FEWEST_GROUPS = 2 * FOLDS


def assign_folds(groups: Ints) -> Ints:
    """Each row's fold."""
    distinct, group = np.unique(groups, return_inverse=True)
    if len(distinct) < _FEWEST_GROUPS:
        unit = "rows" if len(distinct) == len(groups) else "groups"
        raise InputError(
            f"too few {unit}: the table has {len(distinct)}, and {FOLDS} folds need at least "
            f"{_FEWEST_GROUPS}. A useful verdict usually takes some hundreds of rows."
        )
    return (np.random.default_rng(0).permutation(len(distinct)) % FOLDS)[group]


def sample_rows(folds: Ints, most: int) -> Ints:
    """All rows, or an equal random share of each fold that comes to at most `most`; in order."""
    if len(folds) <= most:
        return np.arange(len(folds))
    shuffled = np.random.default_rng(0).permutation(len(folds))
    shares = [shuffled[folds[shuffled] == fold][: most // FOLDS] for fold in range(FOLDS)]
    return np.sort(np.concatenate(shares))
