"""Worlds with an exact loss, and what a simulated pilot does when a model falls or is added."""

from functools import cache

import numpy as np
import pandas as pd

from support.pilot_world import Pool, Simulation

GOAL = {"baseline": "large", "max_drop": 0.03}
WORLD_ROWS = 20_000
GIVE_UP = 50_000  # requests, after which a delay is counted as this


def world_table(loss: float, hard: float = 0, wins: float = 0, models: int = 1) -> pd.DataFrame:
    """Cheap models lose `loss` on the easy rows, which a signal marks, and all of the `hard` ones.

    On a share `wins` of the rows they are right and the baseline is wrong, and they lose that again.
    """
    random = np.random.default_rng(0)
    easy = np.arange(WORLD_ROWS) >= hard * WORLD_ROWS
    spread = np.arange(WORLD_ROWS) * 0.618034 % 1  # evenly, so that each share is exact
    baseline_right = spread >= wins
    place = (spread - wins) / (1 - wins)
    table = {"large.correct": baseline_right, "large.cost": 10.0}
    for model in range(models):
        lost = baseline_right & ((place + model / models) % 1 < (loss + wins) / (1 - wins))
        table[f"m{model}.correct"] = easy & ~lost
        table[f"m{model}.cost"] = 1.0
        table[f"m{model}.margin"] = easy + random.random(WORLD_ROWS) / 2
    return pd.DataFrame(table).astype(float)


@cache
def world(loss: float, hard: float = 0, wins: float = 0, models: int = 1) -> Pool:
    """The same table, in which all right replies are alike, and so are all wrong ones."""
    samples = Pool.of(world_table(loss, hard, wins, models)).samples
    return Pool(samples, samples.correct.astype(int))


def fall(at: int, seed: int) -> tuple[int, int]:
    """The requests until the bill is under half; and from a fall at `at` until callers have the baseline."""
    simulation = Simulation(GOAL, seed)
    halved = 0
    for end in [*range(500, 15_000, 500), *range(15_000, at, 25_000), at]:
        stretch = simulation.run(world(0, hard=0.3), end)
        if not halved and stretch.bill < 0.5:
            halved = end
    for delay in range(250, GIVE_UP, 250):
        simulation.run(world(0.5, hard=0.3), at + delay)
        if not simulation.life.controller:
            return halved, delay
    return halved, GIVE_UP


# What there is before the new model: the share of rows that the old cheap model fails, and its price.
BEFORE_THE_NEWCOMER = {"a cascade serves": (0.3, 1.0), "only the baseline serves": (1.0, 9.9)}


def newcomer(before: str, loss: float, seed: int, added_at: int = 20_000) -> tuple[int, float]:
    """The requests until a new model at a tenth of the price has half of the traffic.

    Also what was spent meanwhile on samples and grades, in calls to the baseline. The new model is
    right on 5% of the rows where the baseline is wrong, and no two replies are alike.
    """
    hard, old_price = BEFORE_THE_NEWCOMER[before]
    table = world_table(0, hard, wins=0.05).assign(**{"m0.cost": old_price})
    new = world_table(loss, wins=0.05)
    with_new = Pool.of(table.assign(**{"new.correct": new["m0.correct"], "new.cost": 1.0}))
    without = Pool.of(table)

    simulation = Simulation(GOAL, seed)
    for end in range(1000, added_at + 1, 1000):
        simulation.run(without, end)
    assert bool(simulation.life.controller) == (before == "a cascade serves")
    spent = 0.0
    for delay in range(0, GIVE_UP, 250):
        stretch = simulation.run(with_new, added_at + delay + 250)
        if stretch.shares["new"] >= 0.5:
            return delay, spent
        spent += stretch.requests * stretch.checking
    return GIVE_UP, spent
