"""Floors for segments and limits on latency: are they kept, and what do they cost?

python benchmarks/promises.py false [TABLES] | fragile | time | price TABLE...
"""

import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from support import harness
from support.promise_worlds import FLOOR, WORLDS, chosen, false_certificates, world

import regime
from regime.parallel import run_jobs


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
