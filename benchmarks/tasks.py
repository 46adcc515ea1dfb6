"""Whole tasks, through the pilot's own deciding code: what they cost, and how often the goal breaks.

python benchmarks/tasks.py bills SWEBENCH.parquet [--seeds 20]
python benchmarks/tasks.py lives [--lives 1000] [--flaw none|drops_silent|no_margin]
python benchmarks/tasks.py falls [--seeds 20]
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from support.task_world import (
    FLAWS,
    LINEUPS,
    MAX_DROP,
    Ran,
    World,
    bills,
    life,
    simulated_life,
    slipping,
)

from regime.parallel import run_jobs

FALL_AT = 5000  # tasks
FALLS = {"10 points": 0.022, "26 points": 0.045, "64 points": 0.15}  # the candidate's later slips


def until_the_cut(case: tuple[str, int]) -> dict[str, float]:
    """Count the tasks from the fall of a candidate that was as good as the baseline, to its share's cut."""
    fall, seed = case
    before = slipping((0.01, 0.01))
    after = slipping((0.01, FALLS[fall]))
    ran = 0

    def run(random: np.random.Generator, arms: np.ndarray) -> Ran:
        nonlocal ran
        world = before if ran < FALL_AT else after
        ran += len(arms)
        return world.run(random, arms)

    stretches = life(World(before.success, before.cost, run), 4 * FALL_AT, seed, growth=0)
    began = 0
    for stretch in stretches:
        if stretch.alarms or (began >= FALL_AT and stretch.shares[1] <= MAX_DROP + 1e-9):
            return {"tasks": began - FALL_AT}
        began = stretch.tasks
    return {"tasks": np.inf}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("bills", "lives", "falls"))
    parser.add_argument("table", type=Path, nargs="?")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--lives", type=int, default=1000)
    parser.add_argument(
        "--flaw", choices=FLAWS, default="none", help="to show that lives can break"
    )
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    if options.what == "falls":
        falls = [(fall, seed) for fall in FALLS for seed in range(options.seeds)]
        done = run_jobs(until_the_cut, falls, jobs=options.jobs, description="Falls")
        waits = pd.DataFrame(done, index=[fall for fall, _ in falls])["tasks"]
        print(waits.groupby(level=0).agg(["min", "median", "max"]).to_string())
        return
    if options.what == "bills":
        cases = [(lineup, seed) for lineup in LINEUPS for seed in range(options.seeds)]
        job = partial(bills, path=options.table)
        done = run_jobs(job, cases, jobs=options.jobs, description="Bills")
        figures = pd.DataFrame(done, index=[lineup[0] for lineup, _ in cases])
    else:
        seeds = list(range(options.lives))
        job = partial(simulated_life, flaw=options.flaw)
        done = run_jobs(job, seeds, jobs=options.jobs, description="Lives")
        figures = pd.DataFrame(done).set_index("outcomes")
    figures = figures.astype(float)
    means = figures.groupby(level=0, sort=False).mean()
    means.loc["mean"] = figures.mean()
    print(means.round(3).to_string())
    print(f"broke the goal: {figures['broke'].sum():.0f} of {len(figures)}")


if __name__ == "__main__":
    main()
