"""The betting test in the form that stays valid however often it is looked at. Time is the last axis.

With no last row to aim at, wealth is spread over bettors who each keep to one stake. Their total is
one more wealth that cannot grow on average, so Ville's inequality holds for it as it does for one.

A *slack* is how far inside the limit a row is. Here the bets are against the limit, so they win
where it is negative.
"""

import math

import numpy as np
from scipy.special import logsumexp

from regime.arrays import Floats, Ints

# Large stakes find a steep change soon, and small ones a slight one in the end. Any would be valid.
_ORDER = np.arange(1, 21)
_STAKES = 2.0 ** (-_ORDER / 2)
_SHARES = 1 / (_ORDER * (_ORDER + 1))  # of the wealth, for each stake. They add up to less than 1
_NEWTON_STEPS = 8  # each step's radius is valid, and later ones hardly narrow it
_HORIZON = np.geomspace(10, 1e6, 241)  # the numbers of further rows that a forecast tries
_LARGEST_LOG = 100  # far beyond any threshold, and its exponential is still finite


def wealth(slack: Floats, starts: Floats) -> Floats:
    """(stakes, ..., n): the log of what those who bet against the limit hold after each row.

    `slack` is at most 1. `starts` is the share of the wealth that joins at each row, 1 in all at
    most. Those who join after a long good past have lost nothing on it, so it hides no fall.
    """
    steps = _steps(slack)
    won = steps.cumsum(axis=-1)
    return won + np.logaddexp.accumulate(np.log(starts) - (won - steps), axis=-1)


def first_alarm(held: Floats, delta: float) -> Ints:
    """Return the row at which `held`, the result of `wealth`, first shows the limit broken, or -1."""
    total = np.tensordot(_SHARES, np.exp(np.minimum(held, _LARGEST_LOG)), axes=1)
    reached = total >= 1 / delta
    return np.where(reached.any(axis=-1), reached.argmax(axis=-1), -1)


def worst_stretch(slack: Floats) -> tuple[int, float]:
    """Return where the latest rows that look worst begin, and the log of what a bet on them won."""
    won = _steps(slack)[:, ::-1].cumsum(axis=-1).max(axis=0)
    return len(slack) - 1 - int(won.argmax()), float(won.max())


def radius(squares: Floats, delta: float) -> Floats:
    """Return how far a sum of values within ±1 may be from the sum of their means.

    `squares` is the sum of their squares. Each side holds at all times at once with chance 1 −
    delta, even if the means change.

    A stake b on values x wins at least exp(b Σx − ψ(b) Σx²), with ψ(b) = −log(1 − b) − b (Howard et
    al., arXiv 1810.08240). The radius is the excess of Σx at which all stakes together reach
    1/delta.
    """
    penalty = np.multiply.outer(squares, -np.log1p(-_STAKES) - _STAKES)
    short = penalty - np.log(delta * _SHARES)
    reach = (short / _STAKES).min(axis=-1)  # one stake's bound; Newton's steps come down from it
    for _ in range(_NEWTON_STEPS):
        parts = np.exp(np.multiply.outer(reach, _STAKES) - short)
        total = parts.sum(axis=-1)
        reach = reach - total * np.log(total) / (parts @ _STAKES)
    return reach


def more_to_hold(slack: float, square: float, seen: int, delta: float) -> float | None:
    """Estimate how many more values, of this mean slack and mean square, would clear the limit."""
    rows = seen + _HORIZON
    return _soonest(radius(square * rows, delta) <= slack * rows)


def more_to_fail(held: Floats, like: Floats, delta: float) -> float | None:
    """Estimate how many more slacks `like` these would raise the alarm. `held` is each stake's log wealth."""
    later = held + np.multiply.outer(_HORIZON, _steps(like).mean(axis=-1))
    return _soonest(logsumexp(later, axis=-1, b=_SHARES) >= -math.log(delta))


def _steps(slack: Floats) -> Floats:
    """(stakes, ..., n): the log of what each row multiplies each bettor's wealth by."""
    return np.log1p(-np.multiply.outer(_STAKES, slack))


def _soonest(enough: np.ndarray) -> float | None:
    """Return the fewest further rows in `_HORIZON` that are `enough`, or None if none is."""
    return float(_HORIZON[enough.argmax()]) if enough.any() else None
