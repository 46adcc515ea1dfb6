"""Alarms: whether a constraint that used to hold is now broken.

The main one is Page's cumulative sum, of bets against the constraint. A bet starts afresh whenever
it has lost, so a long good past hides no fall. While the constraint holds, each stake rings falsely
less than once in exp(threshold) rows on average (Lorden, 1971).

A row's *shortfall* is how far it is on the wrong side of the limit, and is negative on the right
side. The bets win on shortfalls, and the alarm rings when their log wealth reaches a threshold.
"""

import math

import numpy as np
from pydantic import BaseModel

from regime.arrays import Bools, Floats, Ints
from regime.certification.constraints import Delivered, by_group, margin
from regime.runtime.goal import Constraint

# Large stakes find a steep fall soon, and small ones a slight one in the end.
STAKES = 0.9 / 2.0 ** np.arange(6)
# The log wealth at which an alarm rings: falsely once in so many rows, for each stake.
SAMPLES_THRESHOLD = math.log(20_000)
# Requests are thousands of times as many as samples, and their failures come in bursts.
REQUESTS_THRESHOLD = math.log(10**8)
_DEAREST_ROW = 2  # in budgets for the dearest request, so that one runaway call cannot ring it
_WINS_IN_FULL = 0.25  # of a conversation's most turns. Allowing for more wins would slow the alarm

_BILL_MEMORY = 10_000  # requests, over which a bill fades
_FEWEST_BILLED = 300  # requests
_BILL_TOLERANCE = 0.025  # of the allowed bill, since the baseline's is itself an estimate
_BILL_ERRORS = 4  # standard errors; many, since the bill is looked at again and again


def quiet(constraints: int) -> Floats:
    """(constraints, stakes): the log wealth of an alarm that has seen nothing."""
    return np.zeros((constraints, len(STAKES)))


def shortfall(
    constraint: Constraint, delivered: Delivered, inside: Bools | None = None, cap: float = 0
) -> Floats:
    """Return how far each row fell short of the limit, scaled so that no row is below −1.

    For a bill, `cap` is the most that a call to the baseline is expected to cost.
    """
    behind = -margin(constraint, delivered, inside)
    limit = constraint.limit
    if constraint.seconds:
        return behind / max(limit, 1 - limit)
    if constraint.figure == "bill_share":
        return (behind / max(limit * cap, 1e-30)).clip(-1, _DEAREST_ROW)
    return behind / (1 - limit)


def by_conversation(shortfalls: Floats, groups: Ints, most_turns: int) -> Floats:
    """(constraints, conversations): sum each one's shortfalls, scaled and cut off at −1."""
    scale = max(_WINS_IN_FULL * most_turns, 1)
    return (by_group(shortfalls, groups) / scale).clip(min=-1)


def advance(wealth: Floats, shortfalls: Floats) -> tuple[Floats, Floats]:
    """Bet on these (constraints, n) shortfalls, starting from the log `wealth`.

    Returns the log wealth afterwards, and each constraint's highest on the way, which tells whether
    it rang.
    """
    if not shortfalls.size:
        return wealth, wealth.max(axis=1)
    won = np.log1p(shortfalls[:, None] * STAKES[:, None]).cumsum(axis=-1)
    # Starting afresh after each loss is the same as counting from the lowest point so far.
    held = won - np.minimum(np.minimum.accumulate(won, axis=-1), -wealth[..., None])
    return held[..., -1], held.max(axis=(1, 2))


def halfway(wealth: Floats, threshold: float) -> bool:
    """Whether an alarm is halfway to ringing."""
    return bool(wealth.max(initial=0) >= threshold / 2)


class BillAccount(BaseModel):
    """The real bill of the latest requests against a limit, in dollars.

    A bet must cut off dear calls, so it misses a budget that rare runaway calls break. This account
    counts them in full, but for the single dearest.
    """

    requests: int = 0
    paid: float = 0
    baseline: float = 0
    overspent: float = 0
    variance: float = 0  # of `overspent`, were no call to run away
    forgiven: float = 0  # the largest overspend on one request so far

    def add(self, limit: Constraint, delivered: Delivered, cap: float) -> None:
        """Count these requests. `cap` is the most that a call to the baseline is expected to cost."""
        over = -margin(limit, delivered)
        largest = np.maximum.accumulate(np.append(self.forgiven, over))
        counted = over - np.diff(largest)
        ordinary = np.minimum(over, np.maximum(cap, delivered.baseline_cost))

        fade = math.exp(-1 / _BILL_MEMORY)
        weights = fade ** np.arange(len(over))[::-1]
        kept = fade ** len(over)
        self.requests += len(over)
        self.paid = kept * self.paid + float(weights @ delivered.cost)
        self.baseline = kept * self.baseline + float(weights @ delivered.baseline_cost)
        self.overspent = kept * self.overspent + float(weights @ counted)
        self.variance = kept**2 * self.variance + float(weights**2 @ ordinary**2)
        self.forgiven = float(largest[-1])

    @property
    def share(self) -> float | None:
        """The bill as a share of the baseline's, once there are enough requests to say."""
        if self.requests < _FEWEST_BILLED or not self.baseline:
            return None
        return self.paid / self.baseline

    def breaks(self, limit: Constraint) -> bool:
        """Whether the bill is over the limit by more than the tolerance, and than noise explains."""
        tolerated = _BILL_TOLERANCE * limit.limit * self.baseline
        noise = _BILL_ERRORS * math.sqrt(self.variance)
        return self.share is not None and self.overspent > max(tolerated, noise)
