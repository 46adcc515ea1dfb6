"""Floors for segments and limits on latency: are they kept, and what do they cost?

python benchmarks/promises.py false [TABLES] | fragile | time | price TABLE...
"""

import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import harness
import numpy as np
import pandas as pd

import regime
from regime.certification.results import Results, Rows
from regime.parallel import run_jobs
from regime.runtime.goal import Goal
from regime.runtime.policy import Policy
from regime.selection import choice
from regime.selection.candidates import readable
from regime.selection.request import Request
from regime.table.outcomes import load_outcomes

FLOOR = {"max_drop": 0.05, "baseline": "large", "protect": {"input.topic=law": 0.03}}
LIMIT = {"max_drop": 0.05, "baseline": "large", "max_latency": 4.0}


def world(
    rows: int,
    seed: int,
    *,
    share: float = 0.08,
    loss: float = 0.0,
    late: float = 0.0,
    levels: int = 2,
    drawn: bool = True,
) -> pd.DataFrame:
    """Small equals large, but that it loses `loss` on a `share` of the rows, and is late on some.

    It is never the better, which is the worst case for a test. Unless `drawn`, rows hold true chances.
    """
    random = np.random.default_rng(seed)
    law = random.random(rows) < share
    topic = np.where(law, "law", np.char.add("t", random.integers(1, levels, rows).astype(str)))
    slow = random.random(rows) < late if drawn else np.arange(rows) < late * rows
    lost = random.random(rows) < loss * law if drawn else loss * law
    large = {"large.correct": 1.0, "large.cost": 10.0, "large.seconds": 2.0}
    small = {"small.correct": 1.0 - lost, "small.cost": 1.0, "small.seconds": 1 + 8.0 * slow}
    return pd.DataFrame(
        {"input.topic": topic, "small.noise": random.random(rows), **small, **large}
    )


WORLDS = {
    **{
        f"a segment of {s:.0%} loses 3.1 points": (FLOOR, {"share": s, "loss": 0.031})
        for s in (0.02, 0.08, 0.2)
    },
    **{
        f"a segment of {s:.0%} loses 6 points": (FLOOR, {"share": s, "loss": 0.06})
        for s in (0.08, 0.2)
    },
    **{f"small is late on {late:.1%}": (LIMIT, {"late": late}) for late in (0.051, 0.1)},
    "both at once": (FLOOR | LIMIT, {"share": 0.2, "loss": 0.031, "late": 0.051}),
}


def chosen(table: pd.DataFrame, **asked: Any) -> choice.Choice:
    outcomes, request = Request.parse(**asked).on(
        load_outcomes(table, abstain=False, compare_answers=None)
    )
    return choice.choose(choice.SplitTable(outcomes), request)


def breaks(policy: Policy, goal: Goal, truth: Rows) -> bool:
    ours, outcomes = Results.of(policy, truth), truth.outcomes
    change = ours.correct - Results.always(goal.baseline, outcomes).correct
    for own in goal.constraints:
        if own.seconds:
            value = ours.shares @ (ours.seconds <= own.seconds).mean(axis=1)
        else:
            value = change[outcomes.inside(own.segment) if own.segment else ...].mean()
        if not own.allows(value):
            return True
    return False


def false_certificates(
    name: str, seeds: range, sizes: tuple[int, ...] = (500, 1500, 4000)
) -> tuple[float, float]:
    """The shares of the tables that are certified, and that are certified falsely."""
    asked, shape = WORLDS[name]
    outcomes = load_outcomes(world(20_000, 10**6, **shape, drawn=False), abstain=False)
    truth = Rows(outcomes, readable(outcomes))
    found = [chosen(world(sizes[seed % len(sizes)], seed, **shape), **asked) for seed in seeds]
    false = [own.certified and breaks(own.policy, own.goal, truth) for own in found]
    return float(np.mean([own.certified for own in found])), float(np.mean(false))


def saving_kept(rows: int, seed: int) -> float:
    """Of that to be had on the other rows, where small fails half of a segment of 8%."""
    found = chosen(
        world(rows, seed, loss=0.5),
        **FLOOR | {"max_drop": 0.03, "protect": {"input.topic=law": 0.01}},
    )
    return (1 - harness.point(found).cost / 10) / (0.92 * 0.9)


def price(case: tuple[Path, int, str, dict[str, Any]]) -> dict[str, Any]:
    """On the third of the rows that `select` is not given."""
    path, seed, name, more = case
    table, rest = harness.shuffled(path, seed, len(pd.read_parquet(path)) * 2 // 3)
    verdict = regime.select(table, max_drop=0.03, **more)
    found = regime.evaluate(verdict.controller, rest).to_dict()
    worst = min(
        (own["accuracy_change"]["estimate"] for own in found["segments"] or ()), default=np.nan
    )
    figures = {"bill": found["against"]["bill_share"]["estimate"], "worst segment": worst}
    return {
        "table": path.stem,
        "promise": name,
        "certified": verdict.certified,
        **figures,
        "p95": (found["latency"] or {}).get("p95"),
    }


def promises_for(path: Path) -> dict[str, dict[str, Any]]:
    """Its largest segment; each level of that category; and the baseline's 95th percentile, with a fifth to spare."""
    plain = regime.select(path, max_drop=0.03).to_dict()
    found: dict[str, dict[str, Any]] = {"the average alone": {}}
    if plain["segments"]:
        most = max(plain["segments"], key=lambda own: own["rows"])
        found["largest segment, 3%"] = {"protect": {f"{most['column']}={most['level']}": 0.03}}
        found |= {
            f"each level, {drop:.0%}": {"protect": {most["column"]: drop}} for drop in (0.05, 0.1)
        }
    if plain["latency"]:
        limit = float(f"{1.2 * plain['latency']['baseline_p95']:.2g}")
        found[f"p95 within {limit:g} s"] = {"max_latency": limit}
    return found


def main(task: str, *more: str) -> None:
    if task == "false":
        count = partial(false_certificates, seeds=range(int([*more, "300"][0])))
        for name, found in zip(
            WORLDS, run_jobs(count, list(WORLDS), jobs=-1, description=task), strict=True
        ):
            print("{}: certified {:.1%}, false {:.1%}".format(name, *found))
    elif task == "fragile":
        for rows in (500, 2000, 10_000):
            kept = [saving_kept(rows, seed) for seed in range(10)]
            print(
                f"{rows:,} rows keep {np.mean(kept):.0%} of the saving, and {min(kept):.0%} at worst"
            )
    elif task == "time":
        table = world(20_000, 0, share=0.05, loss=0.05, levels=20)
        for asked in ({}, {}, {"protect": {"input.topic": 0.05}}):  # the first is a warm-up
            start = time.perf_counter()
            regime.select(table, max_drop=0.03, **asked)
            print(f"{asked}: {time.perf_counter() - start:.2f} s")
    else:
        cases = [
            (path, seed, *own)
            for path in map(Path, more)
            for own in promises_for(path).items()
            for seed in range(3)
        ]
        found = pd.DataFrame(run_jobs(price, cases, jobs=-1, description=task))
        print(found.groupby(["table", "promise"], sort=False).mean().round(3).to_string())


if __name__ == "__main__":
    import promises  # by its name, so that workers can find what they are sent

    promises.main(*sys.argv[1:])
