"""Which candidate to trust, given how each did in cross-validation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regime.arrays import Floats, Ints

# In standard errors of a candidate's gain.
_CAUTION = 1.0  # how far ahead of the best fixed action it must be
_SIMPLICITY = 0.25  # how far behind the best candidate a lower class may be, and still win
_SWAY = 2.0  # how far its promise may move the estimate

_ROUNDING = 1e-12


class Trial(NamedTuple):
    """Each candidate's mean gain over one fixed action, on rows that it was not trained on."""

    realised: Floats  # unbiased but noisy
    promised: Floats  # what predictions expect of the same decisions: steady but biased
    error: Floats  # the standard error of `realised`


def repeated(first: Trial, repeats: Sequence[Trial]) -> Trial:
    """Averaging over other training sets removes the luck of one fit, but adds no rows."""
    realised, promised, _ = np.mean([first, *repeats], axis=0)
    return Trial(realised, promised, first.error)


def pick_candidate(trial: Trial, levels: Ints) -> int | None:
    """None if no candidate is reliably ahead.

    Meeting halfway between the realised and the promised gain ranks candidates better than either,
    and limiting the move to the noise lets the realised gain decide as rows grow.
    """
    realised, promised, error = trial
    move = np.clip((promised - realised) / 2, -_SWAY * error, _SWAY * error)
    score = np.where(realised > _ROUNDING, realised + move - _CAUTION * error, -np.inf)
    if not (score > 0).any():
        return None
    best = score.argmax()
    close = np.flatnonzero((score > 0) & (score >= score[best] - _SIMPLICITY * error[best]))
    return int(min(close, key=lambda candidate: (levels[candidate], -score[candidate])))
