"""The pilot over its whole life.

python benchmarks/pilot.py bills TABLE... | false [LIVES] | falls | newcomer
"""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from support.pilot_lives import BEFORE_THE_NEWCOMER, GOAL, fall, newcomer, world
from support.pilot_world import Pool, Simulation

from regime.live.pilot import pacing
from regime.parallel import run_jobs

SEEDS = range(10, 15)  # the pilot's constants were chosen on others
LEARNING_ROWS = 500


def looks(last: int) -> list[int]:
    """The requests after which the pilot looks: every 200 at first, and less often later."""
    return [
        *range(200, 3000, 200),
        *range(3000, min(last, 20_000), 500),
        *range(20_000, min(last, 100_000), 2000),
        *range(100_000, last, 20_000),
        last,
    ]


def bills(case: tuple[Path, int]) -> dict[str, object]:
    """One life on a table. It learns on 500 rows at most, and later traffic is drawn from the others."""
    path, seed = case
    table = pd.read_parquet(path)
    pool = Pool.of(table.iloc[np.random.default_rng(seed).permutation(len(table))])
    to_learn_from = pool.take(slice(LEARNING_ROWS))
    later = pool.take(slice(LEARNING_ROWS, None))
    baseline = pool.samples.models[pool.samples.correct.mean(axis=0).argmax()]

    simulation = Simulation(GOAL | {"baseline": baseline}, seed, once=True)
    ends = looks(10**6)
    stretches = []
    # If it learned again as traffic grew, it would learn the later rows by heart.
    with patch.object(pacing, "affordable_rows", return_value=0):
        for end in ends:
            stretches.append(
                simulation.run(to_learn_from if simulation.memory.wanted else later, end)
            )

    served = np.cumsum([stretch.requests * stretch.bill for stretch in stretches]) / ends
    checking = np.cumsum([stretch.requests * stretch.checking for stretch in stretches]) / ends
    early = ends.index(100_000)
    last = stretches[-1]
    return {
        "table": path.stem,
        "net, 100,000": served[early] + checking[early],
        "checking, 100,000": checking[early],
        "net, a million": served[-1] + checking[-1],
        "served at the end": last.bill,
        "change at the end": later.change(last.policy, baseline) if last.policy else 0,
        "alarms": simulation.memory.alarms,
    }


FALSE_WORLDS: dict[str, dict[str, Any]] = {
    "the cheap model loses 3.1 points, and never wins": {"loss": 0.031},
    "it loses 3.1 points, and wins on a tenth": {"loss": 0.031, "wins": 0.1},
    "it loses 6 points": {"loss": 0.06},
    "five models each lose 3.1 points": {"loss": 0.031, "models": 5},
}


def ever_false(name: str, seed: int) -> bool:
    """Whether a life of 100,000 requests ever serves a rung that breaks the goal.

    It is made to sample far more than it would choose to, so that the test has every chance to err.
    """
    pool = world(**FALSE_WORLDS[name])
    pool = Pool(pool.samples, pool.replies)  # so that this life's paths are not kept for ever
    simulation = Simulation(GOAL, seed, least_rate=0.1)
    served = set()
    for end in np.geomspace(1500, 100_000, 12).astype(int).tolist():
        simulation.run(pool, end)
        if controller := simulation.life.controller:
            served.add(controller.policy)
    return any(pool.change(policy, "large") < -GOAL["max_drop"] for policy in served)


NEWCOMER_LOSSES = (0, 0.01, 0.02)


def in_parallel(work: Callable[[Any], Any], cases: Iterable[Any]) -> list[Any]:
    return list(run_jobs(work, list(cases), jobs=-1, description="lives"))


def median_and_worst(values: np.ndarray) -> str:
    return f"{np.median(values):,.0f} ({values.max():,.0f} at worst)"


def report_bills(*tables: str) -> None:
    lives = pd.DataFrame(in_parallel(bills, product(map(Path, tables), SEEDS))).set_index("table")
    print(lives.groupby("table").mean().round(3).to_string())
    print(lives.mean().round(3).to_string())


def report_false(lives: str = "1000") -> None:
    seeds = range(int(lives) // len(FALSE_WORLDS))
    for name in FALSE_WORLDS:
        print(f"{name}: {sum(in_parallel(partial(ever_false, name), seeds))} of {len(seeds)}")


def report_falls() -> None:
    for at in (15_000, 500_000):
        halved, delays = np.array(in_parallel(partial(fall, at), range(20))).T
        print(f"under half by {median_and_worst(halved)} requests; ", end="")
        print(f"a fall at {at:,} is ended in {median_and_worst(delays)}")


def report_newcomer() -> None:
    for before, loss in product(BEFORE_THE_NEWCOMER, NEWCOMER_LOSSES):
        delays, spent = np.array(in_parallel(partial(newcomer, before, loss), range(10))).T
        print(f"{before}, and the new model loses {100 * loss:g} points: ", end="")
        print(f"half of the traffic in {median_and_worst(delays)} requests, ", end="")
        print(
            f"{(delays <= 10_000).sum()} of {len(delays)} within 10,000, for {np.median(spent):,.0f} calls"
        )


TASKS: dict[str, Callable[..., None]] = {
    "bills": report_bills,
    "false": report_false,
    "falls": report_falls,
    "newcomer": report_newcomer,
}

if __name__ == "__main__":
    import pilot  # by its name, so that workers can find what they are sent

    pilot.TASKS[sys.argv[1]](*sys.argv[2:])
