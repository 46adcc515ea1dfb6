"""Whether what callers get has begun to break the goal: Page's cumulative sum, of bets against each constraint.

A bet starts afresh whenever it has lost, so a long good past hides no fall. While a constraint
holds, each stake rings falsely less than once in `_RARELY` samples on average.
"""

import math
from collections.abc import Sequence

import numpy as np

from regime.arrays import Floats
from regime.pilot.rows import Samples
from regime.runtime.goal import Constraint

_STAKES = 0.9 / 2.0 ** np.arange(6)
_RARELY = 20_000
RINGS = math.log(_RARELY)
SUSPICIOUS = RINGS / 2


def quiet(constraints: Sequence[Constraint]) -> Floats:
    return np.zeros((len(constraints), len(_STAKES)))


def watch(
    wealth: Floats, constraints: Sequence[Constraint], samples: Samples, dearest: float
) -> tuple[Floats, Constraint | None]:
    """The log of each bet's wealth after these samples, and a constraint that has been shown to be broken.

    `dearest` is the cap on a call to the baseline, or the dearest of these.
    """
    behind = np.nan_to_num([_behind(own, samples, dearest) for own in constraints])
    won = np.log1p(behind.clip(-1)[:, None] * _STAKES[:, None]).cumsum(axis=-1)
    held = won - np.minimum(np.minimum.accumulate(won, axis=-1), -wealth[..., None])
    highest = held.max(axis=(1, 2))
    return held[..., -1], constraints[highest.argmax()] if highest.max() >= RINGS else None


def _behind(wanted: Constraint, samples: Samples, dearest: float) -> Floats:
    """How far each request fell short of the limit, with −1 for the best that it could do. NaN without a grade."""
    baseline = samples.models.index(wanted.against)
    if wanted.seconds:
        return (wanted.limit - (samples.waited <= wanted.seconds)) / (1 - wanted.limit)
    if wanted.figure == "bill_share":
        # In units of a dear request, so that one of them cannot ring it.
        allowed = wanted.limit * samples.cost[:, baseline]
        return ((samples.paid - allowed) / max(wanted.limit * dearest, 1e-30)).clip(max=2)
    change = samples.correct[np.arange(len(samples)), samples.served] - samples.correct[:, baseline]
    inside = (
        samples.labels(wanted.segment.column) == wanted.segment.level if wanted.segment else True
    )
    return np.where(inside, wanted.limit - change, 0) / (1 - wanted.limit)
