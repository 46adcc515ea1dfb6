"""How much to sample. Money here is in calls to the baseline, so that 1 is what a request costs today."""

from typing import NamedTuple

from regime.gateway.orders import FAST

YEAR = 365  # days, within which sampling must repay itself
_WATCHING = 0.004, 0.02  # the least and the most that is sampled only to watch
_YOUNG = 500  # samples' worth: over so many, the rate of watching falls to its least
_LOOK_AHEAD = 50_000  # requests, or as many as there have been


class Pace(NamedTuple):
    rate: float
    quota: int  # the samples wanted at that rate
    waiting: str  # for what, in words

    @classmethod
    def fast(cls, rows: float, waiting: str) -> "Pace":
        return cls(FAST, int(rows) + 1, waiting)


def watching(requests: int) -> float:
    """A fall is likeliest while the controller is new, and so is its traffic."""
    return min(max(_YOUNG / max(requests, 1), _WATCHING[0]), _WATCHING[1])


def pays(
    saving: float, rows: float, cost: float, requests: int, daily: float, anyway: float
) -> bool:
    """Whether to buy `rows` samples now, at `cost` each, for a `saving` on each later request.

    They would come at the rate `anyway` in the end, so only the time until then is gained.
    """
    ahead = min(max(_LOOK_AHEAD, requests), YEAR * daily, rows / anyway if anyway else float("inf"))
    return saving * ahead > rows * cost
