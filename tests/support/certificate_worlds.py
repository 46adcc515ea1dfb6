"""The simulated worlds that are worst for a certificate, and a check of whether one is false.

It calls only what every release has, so that the benchmark can measure an earlier one.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from regime.runtime.batch import Batch
from regime.runtime.goal import Goal
from regime.runtime.policy import Policy
from regime.runtime.pricing import spent
from support import simulated

MAX_DROP, BUDGET = {"max_drop": 0.02, "baseline": "large"}, {"budget": 0.4, "baseline": "large"}


class World(NamedTuple):
    asked: dict[str, object]  # nothing, for weights: then no controller has any gain to find
    table: Callable[..., pd.DataFrame]


WORLDS = {
    **{
        f"{count} models just miss the floor": World(
            MAX_DROP, partial(simulated.close, models=count)
        )
        for count in (2, 8, 20)
    },
    "a cheap model that is never the better": World(MAX_DROP, partial(simulated.close, models=1)),
    "the same, far behind": World(MAX_DROP, partial(simulated.close, models=1, behind=0.1)),
    "a signal that is noise": World(MAX_DROP, partial(simulated.priced, gap=0.0205, telling=0)),
    "a telling signal": World(MAX_DROP, partial(simulated.priced, gap=0.15, telling=0.9)),
    "too weak on one topic": World(MAX_DROP, partial(simulated.topical, gap=0.0205)),
    "groups, of which the large are hard": World(MAX_DROP, simulated.grouped),
    "reworded questions": World(MAX_DROP, simulated.reworded),
    "four tied baselines, none named": World({"max_drop": 0.02}, simulated.tied_baselines),
    "eight, each lucky with a cheap twin": World({"max_drop": 0.02}, simulated.twins),
    "eight, each dearer when it is right": World({"budget": 0.4}, simulated.dear_when_right),
    **{
        f"{count} models just miss the budget": World(BUDGET, partial(simulated.dear, models=count))
        for count in (2, 8, 20)
    },
    **{
        f"log-normal costs, sigma {sigma}": World(
            BUDGET, partial(simulated.long_tailed, sigma=sigma)
        )
        for sigma in (0.5, 1, 2)
    },
    "costs shared by a group": World(BUDGET, partial(simulated.long_tailed, sigma=0.5, group=4)),
    "a signal that just pays its price": World({}, simulated.break_even),
    "the same, with log-normal costs": World({}, partial(simulated.break_even, sigma=1)),
    "signals that are noise": World({}, simulated.noise),
    "2 tied models": World({}, simulated.tied),
    "20 tied models": World({}, partial(simulated.many_tied, models=20)),
    "copies of rows": World({}, simulated.copied),
}


@cache
def population(name: str) -> pd.DataFrame:
    """Many rows that hold each model's true chance of being right."""
    return WORLDS[name].table(200_000, 10**6, drawn=False)


def breaks(
    policy: Policy, goal: Goal, table: pd.DataFrame, caps: dict[str, float] | None = None
) -> bool:
    reads = set().union(*(stage.reads for stage in policy.stages))
    signals = {
        name: table[name].to_numpy(float if kind == "number" else object) for name, kind in reads
    }
    action, stage = policy.route(Batch(signals, len(table)))
    correct, cost = (
        table[[f"{a}.{f}" for a in policy.actions]].to_numpy(float) for f in ("correct", "cost")
    )
    baseline = policy.actions.index(goal.baseline)
    if goal.kind == "max_drop":
        return (correct[np.arange(len(table)), action] - correct[:, baseline]).mean() < -goal.limit
    ours = np.minimum(cost, [caps[name] for name in policy.actions]) if caps else cost
    bill = spent(ours, policy.paid(policy.actions)[stage], action).mean()
    return bill > goal.limit * cost[:, baseline].mean()
