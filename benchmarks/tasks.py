"""Whole tasks, through the pilot's own deciding code: what they cost, and how often the goal breaks.

python benchmarks/tasks.py bills SWEBENCH.parquet [--seeds 20]
python benchmarks/tasks.py lives [--lives 1000] [--flaw none|drops_silent|no_margin]
python benchmarks/tasks.py falls [--seeds 20]
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from regime.certification.allowance import CONTROL
from regime.certification.slump import Slump
from regime.certification.tasks import DrawnTasks, centres_after, part_of_delta
from regime.parallel import run_jobs
from regime.pilot.tasks.trial import FIRST_PART, WITH_TOOLS_PART, SegmentTasks, TaskGoal, TaskTrial

MAX_DROP = 0.03
DELTA = 0.05 * WITH_TOOLS_PART  # the tasks are an agent's
LINEUPS = (
    ("opus-4", "sonnet-4", "gpt-5.1", "o4-mini", "gpt-oss"),
    ("codex", "gpt-5.1", "devstral", "qwen3-coder"),
    ("sonnet-4", "devstral", "o4-mini", "gpt-oss"),
)
MARKS = (2_000, 20_000, 100_000)
UNKNOWN_PRICE = 0.5  # of the baseline's, for every candidate: the table has no prices
_IDLE = 1 / 12  # of the wait for an outcome, as under the lease of a day
FLAWS = ("none", "drops_silent", "no_margin")


class Ran(NamedTuple):
    outcome: np.ndarray
    cost: np.ndarray
    delay: np.ndarray  # tasks that begin before its outcome comes; infinite if it never does


@dataclass(frozen=True)
class World:
    success: np.ndarray  # each arm's true rate, with the baseline first
    cost: np.ndarray  # each arm's mean
    run: Callable[[np.random.Generator, np.ndarray], Ran]
    wait: int = 0  # tasks, after which an outcome that has not come is missing


class Stretch(NamedTuple):
    tasks: int  # by its end
    shares: np.ndarray
    paid: float
    alarms: int


def life(
    world: World,
    length: int,
    seed: int,
    *,
    goal: TaskGoal = TaskGoal(MAX_DROP),  # noqa: B008
    growth: float = 0.04,
    flaw: str = "none",
) -> Iterator[Stretch]:
    """The pilot looks whenever the tasks have grown by `growth`, and sees only what has come by then."""
    random = np.random.default_rng(seed)
    models = [str(arm) for arm in range(len(world.success))]
    prices = dict.fromkeys(models[1:], UNKNOWN_PRICE)
    trial = TaskTrial()
    openings = 1
    trial.open(models[1:], DELTA * part_of_delta(openings, FIRST_PART), after=-1)
    arm = np.zeros(length, int)
    chances = np.zeros((length, len(models)))
    centres = np.zeros((length, 2))
    outcome, cost, arrives = np.zeros((3, length))
    now = 0
    while now < length:
        number = np.arange(now)
        known = np.where(arrives[:now] <= now, outcome[:now], np.nan)
        pending = np.isnan(known) & (number + world.wait > now)
        counted = ~np.isnan(known) | (flaw != "drops_silent")
        drawn = DrawnTasks(arm[:now], chances[:now], known, pending, centres[:now])
        ended = np.ones(now, bool)
        idle = number + world.wait * _IDLE <= now
        tasks = SegmentTasks(drawn, number, counted, cost[:now], ended, idle, known)[trial.sealed :]
        if due := trial.sealable(tasks):
            trial.seal(tasks[:due], models)
            tasks = tasks[due:]
        allotted = trial.allot(tasks, models, goal, prices)
        if fallen := [
            model for model, allotment in allotted.items() if allotment.slump == Slump.CERTAIN
        ]:
            openings += 1
            trial.open(fallen, DELTA * part_of_delta(openings, FIRST_PART), after=now - 1)
            allotted = trial.allot(tasks, models, goal, prices)
        shares = np.array([allotment.share for allotment in allotted.values()])
        if flaw == "no_margin":
            at_stake = sum(part.share * max(part.loss, 0) for part in allotted.values())
            shares *= min(MAX_DROP / max(at_stake, 1e-9), (1 - CONTROL) / max(shares.sum(), 1e-9))
        shares = np.append(1 - shares.sum(), shares)

        next_mark = min(mark for mark in (*MARKS, length) if mark > now)
        batch = slice(now, min(now + max(int(growth * now), 50), next_mark))
        arm[batch] = random.choice(len(models), batch.stop - now, p=shares)
        chances[batch] = shares
        centres[batch] = centres_after(known[~pending])
        outcome[batch], cost[batch], delay = world.run(random, arm[batch])
        arrives[batch] = np.arange(now, batch.stop) + delay
        now = batch.stop
        yield Stretch(now, shares, float(cost[batch].sum()), len(fallen))


def ever_breaks(world: World, stretches: list[Stretch]) -> bool:
    """Whether the shares at any moment truly lost more than the goal allows."""
    losses = world.success[0] - world.success
    return any(stretch.shares @ losses > MAX_DROP + 1e-9 for stretch in stretches)


def from_table(table: pd.DataFrame, lineup: tuple[str, ...]) -> World:
    correct = table[[f"{model}.correct" for model in lineup]].to_numpy(float)
    costs = table[[f"{model}.cost" for model in lineup]].to_numpy(float)

    def run(random: np.random.Generator, arms: np.ndarray) -> Ran:
        rows = random.integers(len(table), size=len(arms))
        return Ran(correct[rows, arms], costs[rows, arms], np.zeros(len(arms)))

    return World(correct.mean(axis=0), costs.mean(axis=0), run)


def bills(case: tuple[tuple[str, ...], int], path: Path) -> dict[object, float]:
    lineup, seed = case
    world = from_table(pd.read_parquet(path), lineup)
    stretches = list(life(world, MARKS[-1], seed))
    paid = np.cumsum([stretch.paid for stretch in stretches])
    figures: dict[object, float] = {
        stretch.tasks: total / (stretch.tasks * world.cost[0])
        for stretch, total in zip(stretches, paid, strict=True)
        if stretch.tasks in MARKS
    }
    figures["broke"] = ever_breaks(world, stretches)
    figures["alarms"] = sum(stretch.alarms for stretch in stretches)
    return figures


def slipping(slips: tuple[float, ...], reporting: str = "prompt") -> World:
    """Tasks of 2 to 18 steps, which must all be right. Each arm slips on its own share of steps."""
    lengths = np.arange(2, 19)
    slip = np.array(slips)
    step_cost = np.append(1, np.linspace(0.3, 0.1, len(slips) - 1))

    def run(random: np.random.Generator, arms: np.ndarray) -> Ran:
        steps = random.choice(lengths, len(arms))
        succeeded = random.random(len(arms)) < (1 - slip[arms]) ** steps
        luck = random.random(len(arms))
        flatters = succeeded == (arms == 0)  # to hide such an outcome helps the candidate
        delay = {
            "prompt": np.zeros(len(arms)),
            "late where it flatters": np.where(flatters, 400 * luck, 0),
            "failures late, some beyond the wait": np.where(succeeded, 0, 2000 * luck),
            "candidates' failures never": np.where(~succeeded & (arms > 0), np.inf, 0),
            "the baseline's successes often never": np.where(
                succeeded & (arms == 0) & (luck < 0.2), np.inf, 0
            ),
            "six in ten never": np.where(luck < 0.6, np.inf, 0),
        }[reporting]
        return Ran(succeeded.astype(float), steps * step_cost[arms], delay)

    success = ((1 - slip[:, None]) ** lengths).mean(axis=1)
    return World(success, lengths.mean() * step_cost, run, wait=400)


REPORTING = (
    "prompt",
    "late where it flatters",
    "failures late, some beyond the wait",
    "candidates' failures never",
    "the baseline's successes often never",
    "six in ten never",
)
# Candidates that lose about 4, 6 and 13 points a task, and three that lose 4 or 5 each.
SLIPS = ((0.01, 0.0145), (0.01, 0.017), (0.002, 0.017), (0.02, 0.025, 0.026, 0.027))


def simulated(seed: int, flaw: str = "none", length: int = 20_000) -> dict[str, object]:
    reporting = REPORTING[seed % len(REPORTING)]
    world = slipping(SLIPS[seed // len(REPORTING) % len(SLIPS)], reporting)
    stretches = list(life(world, length, seed, growth=0.1, flaw=flaw))
    return {
        "outcomes": reporting,
        "broke": ever_breaks(world, stretches),
        "last share": 1 - stretches[-1].shares[0],
        "alarms": sum(stretch.alarms for stretch in stretches),
    }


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
        job = partial(simulated, flaw=options.flaw)
        done = run_jobs(job, seeds, jobs=options.jobs, description="Lives")
        figures = pd.DataFrame(done).set_index("outcomes")
    figures = figures.astype(float)
    means = figures.groupby(level=0, sort=False).mean()
    means.loc["mean"] = figures.mean()
    print(means.round(3).to_string())
    print(f"broke the goal: {figures['broke'].sum():.0f} of {len(figures)}")


if __name__ == "__main__":
    main()
