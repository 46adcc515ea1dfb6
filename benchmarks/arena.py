"""The stored controller's gain on unseen rows of real outcome tables, with every call paid for.

python benchmarks/arena.py FOLDER [--seeds 0 1 2] [--paper]
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import paper_loop
from support import harness

from regime.parallel import run_jobs
from regime.runtime.names import sources_of
from regime.runtime.pricing import Weights, spent
from regime.selection.verdict import controller_of
from regime.table.loss import Losses
from regime.table.outcomes import load_outcomes

TRAINING_ROWS = (200, 700)


class Case(NamedTuple):
    path: Path
    rows: int
    seed: int


def split(case: Case) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The first rows in a seeded order of groups, to the end of the last group; and the rest."""
    table = pd.read_parquet(case.path)
    group = pd.factorize(table["group"])[0] if "group" in table else np.arange(len(table))
    rank = np.random.default_rng(case.seed).permutation(group.max() + 1)[group]
    order = np.argsort(rank, kind="stable")
    end = int((rank <= rank[order[case.rows - 1]]).sum())
    return table.iloc[order[:end]], table.iloc[order[end:]]


def by_default_protocol(case: Case) -> dict[str, float]:
    train, test = split(case)
    choice = harness.choose(harness.fit(train))
    walked = harness.walk(controller_of(choice), test)
    cost, stated = walked["cost"].mean(), harness.point(choice)
    return {
        "gain": harness.mean_loss(harness.always(choice.baseline, test))
        - harness.mean_loss(walked),
        "stated gain": harness.gain(choice),
        "cost within 10%": abs(stated.cost - cost) <= 0.1 * cost,
        "accuracy overstated by": stated.accuracy - walked["correct"].mean(),
        "certified": choice.certified,
        "withheld": choice.withheld is not None,
    }


def by_paper_auto_pick(case: Case) -> dict[str, float]:
    """The paper's pool at its best: reading only the input and the direct call, and knowing its price."""
    train, test = split(case)
    both = load_outcomes(pd.concat([train, test]))
    names = [s for s in both.signals if set(sources_of(s)) <= {"direct"} and s != "input.text"]
    features = pd.get_dummies(both.signals[names]).fillna(0).to_numpy(float)
    n, actions = len(train), np.array(both.actions)
    losses, correct = Losses.of(both, Weights()).matrix[:n], both.correct[:n]
    needs = ("direct",) if any(map(sources_of, names)) else ()
    toll = Weights().cost * both.cost[:n, [both.direct]] * (actions != "direct") if needs else 0

    family = paper_loop.auto_pick(features[:n], losses, correct, seed=43, toll=toll)
    if family in paper_loop.FIXED:
        needs, toll = (), 0
    picked = family(features[:n], losses + toll, correct, features[n:])
    unseen = both.take(np.arange(n, len(both)))
    test_losses, taken = Losses.of(unseen, Weights()).matrix, (np.arange(len(test)), picked)
    cost = spent(unseen.source_cost, np.isin(both.sources, needs), picked)
    loss = Weights().loss(unseen.correct[taken], unseen.risk[taken], cost)
    return {"gain": float((test_losses[:, losses.mean(axis=0).argmin()] - loss).mean())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--paper", action="store_true", help="score the paper's auto-pick instead")
    options = parser.parse_args()
    paths = sorted(options.folder.glob("*.parquet"))
    cases = [Case(p, rows, seed) for p in paths for rows in TRAINING_ROWS for seed in options.seeds]
    score = by_paper_auto_pick if options.paper else by_default_protocol
    found = pd.DataFrame(run_jobs(score, cases, jobs=-1, description="Arena"))
    by_case = [[case.path.stem for case in cases], [case.rows for case in cases]]
    print(found["gain"].groupby(by_case).mean().unstack().round(4))
    print(found.mean().round(4).to_string())
    print(harness.summary(found["gain"]))


if __name__ == "__main__":
    main()
