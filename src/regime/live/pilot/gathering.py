"""Gathering samples to learn from: which to keep, which models to drop, and when to give up."""

import time
from collections.abc import Sequence

import numpy as np

from regime.gateway.settings import Settings
from regime.live.pilot.memory import Gathering, SampleCosts, Stuck
from regime.live.pilot.rows import Samples

SIFT_EVERY = 50  # samples, between two checks for models to drop
HOUR = 3600
DAY = 24 * HOUR
_FEW_USABLE = 0.1  # of the samples, below which gathering stops for a while
_BAD_START = 200  # samples that may be unusable before that is asked


def contenders(gathering: Gathering, route: Settings) -> list[str]:
    """List the baseline, and the models that the next ladder may use."""
    tried = set(gathering.newcomers or route.candidates) - set(gathering.outclassed)
    return [name for name in route.candidates if name in tried or name == route.asked.baseline]


def room(gathering: Gathering) -> int:
    """Count the samples until the next check for models to drop, or until there are enough."""
    count = len(gathering.ids)
    return max(min(gathering.wanted - count, SIFT_EVERY - count % SIFT_EVERY), 1)


def keep(gathering: Gathering, samples: Samples) -> int:
    """Add the usable samples to the gathering, and return how many those are.

    A sample is usable if it has every contender's grade, and more than the baseline answered. If
    very few have been usable, this marks the gathering as stuck, which pauses it.
    """
    ran = samples.run.all(axis=1) & ~samples.void
    answered = (~samples.failed).sum(axis=1) > 1  # by more than the baseline
    usable = ran & answered & ~np.isnan(samples.correct).any(axis=1)
    gathering.ids += samples.ids[usable].tolist()

    few_usable = len(gathering.ids) < _FEW_USABLE * (gathering.costs.samples - _BAD_START)
    if few_usable and ran.any() and not gathering.stuck:
        if answered[ran].any():
            gathering.stuck = Stuck(time.time() + DAY, "few samples get their grades")
        else:
            gathering.stuck = Stuck(time.time() + HOUR, "the models that it tries keep failing")
    return int(usable.sum())


def count_costs(
    costs: SampleCosts, samples: Samples, models: Sequence[str], baseline: str, spent: float
) -> None:
    """Add these samples to the running totals in `costs`.

    `spent` is the dollars that they cost with their grades, and `models` are the contenders.
    """
    columns = samples.columns(models)
    baseline_cost = np.nan_to_num(samples.cost[:, samples.models.index(baseline)]) * ~samples.void
    ran = samples.cover(models) & ~samples.void
    answered = ran & ~samples.failed[:, columns].any(axis=1)
    costs.samples += int(ran.sum())
    costs.spent += spent
    costs.baseline += float(baseline_cost.sum())
    costs.compared += int(answered.sum())
    costs.full += float(baseline_cost[answered].sum())
    costs.cheapest += float(samples.cost[answered][:, columns].min(axis=1).sum())
