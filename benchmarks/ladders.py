"""Eight or nine real models: the stored controller on unseen rows, by weights.

python benchmarks/ladders.py FOLDER [--seeds 0 1 2] [--rivals]
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import rivals
from support import harness

from regime.parallel import run_jobs
from regime.selection.verdict import controller_of

TRAINING_ROWS = 500
PRICES = (0.03, 0.1, 0.3)  # of a call to the most accurate model, in wrong answers

Record = dict[str, Any]


def models_of(table: pd.DataFrame) -> list[str]:
    return [name.removesuffix(".correct") for name in table if name.endswith(".correct")]


def cost_weight(train: pd.DataFrame, price: float) -> float:
    best = max(models_of(train), key=lambda model: train[f"{model}.correct"].mean())
    return price / train[f"{best}.cost"].mean()


def gain(train: pd.DataFrame, test: pd.DataFrame, weights: tuple[float, ...], loss: float) -> float:
    fixed = min(
        models_of(train), key=lambda m: harness.mean_loss(harness.always(m, train), weights)
    )
    return harness.mean_loss(harness.always(fixed, test), weights) - loss


def by_regime(case: tuple[Path, int]) -> list[Record]:
    train, test = harness.shuffled(*case, TRAINING_ROWS)
    table, records = harness.fit(train, abstain=False), []
    for price in PRICES:
        weights = (1, 1, cost_weight(train, price))
        for steps in (1, 2, 3):
            choice = harness.choose(table, weights, steps=steps)
            loss = harness.mean_loss(harness.walk(controller_of(choice), test), weights)
            found = {"gain": gain(train, test, weights, loss), "stated": harness.gain(choice)}
            about = {"table": case[0].stem, "selector": f"Regime, {steps} steps"}
            records.append(about | found | {"certified": choice.certified})
    return records


def by_rivals(path: Path, seeds: list[int]) -> list[Record]:
    from regime.runtime.embeddings import embed

    texts = pd.read_parquet(path)["input.text"]
    vectors = {text: embed(text) for text in set(texts)}
    records = []
    for seed in seeds:
        train, test = harness.shuffled(path, seed, TRAINING_ROWS)
        seen, unseen = (
            np.array([vectors[text] for text in own["input.text"]]) for own in (train, test)
        )
        for price in PRICES:
            weight = cost_weight(train, price)
            tables = [rivals.Table.of(own, models_of(train), weight) for own in (train, test)]
            losses = {
                "threshold search": rivals.threshold_search(*tables),
                "nearest prompts": rivals.nearest_prompts(*tables, unseen @ seen.T),
            }
            records += [
                {
                    "table": path.stem,
                    "selector": name,
                    "gain": gain(train, test, (1, 1, weight), loss),
                }
                for name, loss in losses.items()
            ]
    return records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--rivals", action="store_true", help="score the rivals instead")
    options = parser.parse_args()
    paths = sorted(options.folder.glob("*.parquet"))
    if options.rivals:
        done = run_jobs(
            partial(by_rivals, seeds=options.seeds), paths, jobs=-1, description="Rivals"
        )
    else:
        cases = [(path, seed) for path in paths for seed in options.seeds]
        done = run_jobs(by_regime, cases, jobs=-1, description="Ladders")
    found = pd.DataFrame(record for records in done for record in records)
    print(found.pivot_table("gain", "table", "selector").round(4).to_string())
    for name, rows in found.groupby("selector"):
        others = rows.filter(["stated", "certified"]).astype(float).mean().round(4).to_dict()
        print(f"{name}: {harness.summary(rows['gain'])}", others or "")


if __name__ == "__main__":
    main()
