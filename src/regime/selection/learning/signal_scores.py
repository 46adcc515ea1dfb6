"""Condenses a category or a text, which has many features, into a few scores for the logistic model.

A score is a ridge regression of the targets on the signal's features. In shapes, n is the number of rows,
m that of features, T that of targets, and F that of fits.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from regime.arrays import Bools, Floats
from regime.runtime.encodings import NumberEncoding, Sparse, encoded
from regime.selection.learning.training import CORRECTNESS, COST, Training

_LOG_ODDS = 4.0  # a probability near a half moves its log-odds this many times as far


class _Tuning(NamedTuple):
    penalty: float  # as that many rows that say nothing
    passes: int  # of conjugate gradients
    errors: float  # standard errors by which a score must follow the outcomes out of fold
    learns_cost: bool


_TUNINGS = {
    # A category's levels do not overlap, so one pass solves it.
    "category": _Tuning(penalty=20.0, passes=1, errors=1.5, learns_cost=True),
    # Words make a controller large, and let it recognise its own training rows, so they must earn
    # more. Leaving costs to the other signals halves the work on them.
    "text": _Tuning(penalty=5.0, passes=8, errors=2.5, learns_cost=False),
}


class SignalScore(NamedTuple):
    """What a signal says of each target, in log-odds."""

    unseen: Floats  # (n, T) on each training row, from a fit that did not see it
    coefficients: Floats  # (m, T) from all rows


def signal_scores(training: Training, name: str) -> list[SignalScore]:
    """Return what the signal says of all actions together, and what it says of each apart from that.

    The first is much the easier to learn, so each gets a weight of its own in the logistic model. A
    score that does not hold on unseen rows is left out.
    """
    return training.once(("scores", name), lambda: _fit_scores(training, name))


def _fit_scores(training: Training, name: str) -> list[SignalScore]:
    """Regress the targets on the signal, and return the scores that hold on unseen rows."""
    encoding = training.encoding(name)
    targets = training.targets
    folds = training.coarse_folds
    cells = encoded(training.batch, name, encoding)
    assert isinstance(cells, Sparse) and not isinstance(encoding, NumberEncoding)
    if not encoding.width or not folds.any():
        return []
    tuning = _TUNINGS[encoding.kind]
    features = sparse.csr_array(
        (cells.values, (cells.rows, cells.columns)), (len(training), encoding.width), np.float32
    )

    learned = np.flatnonzero((targets.field != COST) | tuning.learns_cost)
    seen = folds[:, None] != np.arange(folds.max() + 2)  # the last fit leaves no fold out
    fits = _ridge_fits(features, targets.values[:, learned], seen, tuning.penalty, tuning.passes)
    by_each_fit = (features @ fits.reshape(encoding.width, -1)).reshape(*seen.shape, len(learned))
    unseen = by_each_fit[np.arange(len(folds)), folds].astype(float)

    # Two (T, T) projections: on the actions' mean correctness, and on all that is left.
    is_correctness = targets.field == CORRECTNESS
    together = np.outer(is_correctness / max(is_correctness.sum(), 1), is_correctness)
    apart = np.eye(len(targets.field)) - together
    scores = []
    for projection in (together, apart):
        score = unseen @ projection[learned]
        truth = (targets.values - targets.values.mean(axis=0)) @ projection
        agreement = ((score - score.mean(axis=0)) * truth).sum(axis=1)
        standard_error = np.linalg.norm(np.bincount(training.groups, agreement))
        if agreement.sum() > tuning.errors * standard_error:
            coefficients = _LOG_ODDS * fits[:, -1] @ projection[learned]
            scores.append(SignalScore(_LOG_ODDS * score, coefficients))
    return scores


def _ridge_fits(
    features: sparse.csr_array, targets: Floats, seen: Bools, penalty: float, passes: int
) -> Floats:
    """(m, F, T): fit ridge regressions of the centred targets, on F sets of rows at once.

    `features` is (n, m), `targets` is (n, T), and `seen`, (n, F), marks each fit's rows. The method is
    conjugate gradients, preconditioned by the diagonal.
    """
    mask = seen[:, :, None].astype(np.float32)
    means = (seen.T @ targets) / seen.sum(axis=0)[:, None]
    centred = mask * (targets[:, None] - means)
    transposed = features.T.tocsr()

    diagonal = _times(transposed.power(2), mask) + penalty
    residual = _times(transposed, centred.astype(np.float32))
    solution = np.zeros_like(residual)
    direction = residual / diagonal
    size = _dot(residual, direction)
    for _ in range(passes):
        moved = _times(transposed, mask * _times(features, direction)) + penalty * direction
        step = size / _dot(direction, moved)
        solution += step * direction
        residual -= step * moved
        preconditioned = residual / diagonal
        new_size = _dot(residual, preconditioned)
        direction = preconditioned + new_size / size * direction
        size = new_size
    return solution


def _times(matrix: sparse.csr_array, block: Floats) -> Floats:
    """Multiply along the block's first axis."""
    return (matrix @ block.reshape(len(block), -1)).reshape(matrix.shape[0], *block.shape[1:])


def _dot(one: Floats, other: Floats) -> Floats:
    """(F, T): the inner product over features. It is never 0, so that it can divide."""
    return np.einsum("mft,mft->ft", one, other) + np.float32(1e-20)
