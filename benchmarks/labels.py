"""What people's labels certify, where a grader that errs chose the controller.

python benchmarks/labels.py NQ.parquet [--labels 100 200 400 1000] [--draws 40] [--seeds 0 1 2]

The table has each system's answers with the grades `.human`, `.strict` and `.lenient`. The
controller is selected on a random 60% by an automatic grade, and `.human` stands in for the labels.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from support import harness

from regime.audit.certifying import LabelTest
from regime.audit.pair_rows import GradedRows, departing_share, pair_rows
from regime.audit.pair_sample import PairDesign, PairSample
from regime.certification.results import Results
from regime.parallel import run_jobs
from regime.selection.choice import ControllerChoice
from regime.selection.dilution import Candidate, best_candidate

BASELINE = "gpt4"
MAX_DROP = 0.03
GRADES = ("human", "strict", "lenient")


def graded_by(answers: pd.DataFrame, grade: str) -> pd.DataFrame:
    """`misleading` passes every cheaper answer, and fails the baseline wherever people pass only it."""
    systems = [name.removesuffix(".human") for name in answers if name.endswith(".human")]
    table = answers.drop(columns=["reference", *(f"{s}.{g}" for s in systems for g in GRADES)])
    if grade != "misleading":
        return table.assign(**{f"{s}.correct": answers[f"{s}.{grade}"] for s in systems})
    cheapest = min(systems, key=lambda system: answers[f"{system}.cost"].mean())
    flattered = answers[f"{BASELINE}.human"] <= answers[f"{cheapest}.human"]
    table = table.assign(**{f"{system}.correct": 1.0 for system in systems})
    return table.assign(**{f"{BASELINE}.correct": flattered.astype(float)})


def judgements(table: pd.DataFrame, actions: tuple[str, ...], salt: int) -> pd.DataFrame:
    """As an audit reads them. Another `salt` gives the answers other keys, and so another order."""
    parts = (
        pd.DataFrame(
            {
                "id": table["id"],
                "action": action,
                "key": table["id"] + f"/{action}/{salt}",
                "answer": table[f"{action}.answer"],
                "value": table[f"{action}.correct"],
            }
        )
        for action in actions
    )
    return pd.concat(parts, ignore_index=True)


def label_test(
    choice: ControllerChoice, candidate: Candidate, judged: pd.DataFrame, labels: int
) -> LabelTest:
    """With one round of so many answers, as `regime audit sample` draws it."""
    held_out = choice.table.held_out
    goal = choice.goal
    graded = GradedRows(held_out, judged, standing=())
    rows = pair_rows(graded, goal, candidate.policy, choice.policy, leans=True)
    design = PairDesign(
        number=0,
        goal=goal,
        delta=choice.delta,
        held_out=len(held_out.outcomes),
        chosen=choice.pick.plan.name,
        departs=departing_share(choice.policy, goal.baseline),
        compared=False,
    )
    return LabelTest(
        PairSample(design, rows).extended(labels, counting_drawn=True),
        candidate,
        goal,
        choice.table,
    )


def trial(case: tuple[str, int], path: Path, sizes: list[int], draws: int) -> pd.DataFrame:
    grade, seed = case
    answers = pd.read_parquet(path)
    order = np.random.default_rng(seed).permutation(len(answers))
    given, rest = np.split(order, [int(0.6 * len(answers))])
    table = graded_by(answers, grade).iloc[given]
    choice = harness.choose(harness.fit(table, abstain=False), max_drop=MAX_DROP, baseline=BASELINE)
    actions = choice.table.outcomes.actions
    candidate = best_candidate(
        choice.table, choice.shortlist.rows, choice.ladder, choice.goal, actions
    )

    by_people = graded_by(answers, "human")
    everything = harness.fit(by_people, abstain=False).rows
    ids = everything.outcomes.ids
    scored_on = {
        "the rest": np.isin(ids, answers["id"].iloc[rest]),
        "all unlearned": ~np.isin(ids, choice.table.outcomes.ids[choice.table.learning]),
    }
    ours = Results.of(candidate.policy, everything)
    theirs = Results.always(BASELINE, everything.outcomes)
    rest_rows = scored_on["the rest"]
    saving = 1 - ours.cost[rest_rows].sum() / theirs.cost[rest_rows].sum()
    losses = {
        name: (theirs.correct - ours.correct)[rows].mean() for name, rows in scored_on.items()
    }

    results = []
    for salt in range(draws):
        judged = judgements(table, actions, salt)
        truth = judgements(by_people, actions, salt).set_index("key")["value"]
        for size in sizes:
            test = label_test(choice, candidate, judged, size)
            share = test.passed(truth[test.sample.keys()], ()).percent / 100
            false = {f"false on {name}": share * loss > MAX_DROP for name, loss in losses.items()}
            results.append({"grade": grade, "labels": size, "bill": 1 - share * saving, **false})
    return pd.DataFrame(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--labels", type=int, nargs="+", default=[100, 200, 400, 1000])
    parser.add_argument("--draws", type=int, default=40, help="of the labelled rows, in each case")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--grades", nargs="+", default=["strict", "lenient", "misleading"])
    options = parser.parse_args()
    cases = [(grade, seed) for grade in options.grades for seed in options.seeds]
    run = partial(trial, path=options.table, sizes=options.labels, draws=options.draws)
    results = pd.concat(run_jobs(run, cases, jobs=-1, description="Labels"))
    real = results[results["grade"] != "misleading"].assign(grade="both real graders")
    print(pd.concat([results, real]).groupby(["grade", "labels"]).mean().round(3).to_string())


if __name__ == "__main__":
    main()
