"""Eight or nine real models: what a goal's controller does on rows that `select` was not given.

python benchmarks/goals.py TABLE... [--seeds 0 1 2] [--rows 500] [--max-drop 0.03 | --budget 0.4]
"""

import argparse
from functools import partial
from pathlib import Path

import pandas as pd
from support import harness

from regime.parallel import run_jobs
from regime.selection.verdict import controller_of


def trial(case: tuple[Path, int], rows: int, goal: dict[str, float]) -> dict[str, object]:
    table, rest = harness.shuffled(*case, rows)
    choice = harness.choose(harness.fit(table, abstain=False), **goal)
    controller = controller_of(choice)
    ours = harness.walk(controller, rest)[["correct", "cost"]].mean()
    baseline, stated = harness.always(choice.baseline, rest).mean(), controller.file.table.against
    found = {
        "bill_share": ours["cost"] / baseline["cost"],
        "accuracy_change": ours["correct"] - baseline["correct"],
    }
    (constraint,) = choice.goal.constraints
    return found | {
        "stated bill": stated.bill_share.estimate,
        "stated change": stated.accuracy_change.estimate,
        "certified": choice.certified,
        "beyond": not constraint.allows(found[constraint.figure]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--rows", type=int, default=500, help="that `select` is given")
    parser.add_argument("--max-drop", type=float, default=0.03)
    parser.add_argument("--budget", type=float)
    options = parser.parse_args()
    goal = {"budget": options.budget} if options.budget else {"max_drop": options.max_drop}
    cases = [(path, seed) for path in options.tables for seed in options.seeds]
    done = run_jobs(
        partial(trial, rows=options.rows, goal=goal), cases, jobs=-1, description="Goals"
    )
    found = pd.DataFrame(done, index=[path.stem for path, _ in cases]).astype(float)
    print(found.groupby(level=0).mean().round(3).to_string())
    print(
        found.mean().round(4).to_string(), f"\nbeyond: {found['beyond'].sum():.0f} of {len(found)}"
    )


if __name__ == "__main__":
    main()
