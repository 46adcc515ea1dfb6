"""Simulated worlds that just break a segment's floor or a limit on latency.

They measure how often such a goal is certified falsely.
"""

from typing import Any

import numpy as np
import pandas as pd

from regime.certification.results import Results, Rows
from regime.runtime.goal import Goal
from regime.runtime.policy import Policy
from regime.selection import choice
from regime.selection.candidates import readable_signals
from regime.selection.request import SelectionRequest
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


def chosen(table: pd.DataFrame, **asked: Any) -> choice.ControllerChoice:
    outcomes, request = SelectionRequest.parse(**asked).on(
        load_outcomes(table, abstain=False, compare_answers=None)
    )
    return choice.choose(choice.SplitTable(outcomes), request)


def breaks(policy: Policy, goal: Goal, truth: Rows) -> bool:
    ours, outcomes = Results.of(policy, truth), truth.outcomes
    change = ours.correct - Results.always(goal.baseline, outcomes).correct
    for constraint in goal.constraints:
        if constraint.seconds:
            value = ours.shares @ (ours.seconds <= constraint.seconds).mean(axis=1)
        else:
            value = change[
                outcomes.inside(constraint.segment) if constraint.segment else ...
            ].mean()
        if not constraint.allows(value):
            return True
    return False


def false_certificates(
    name: str, seeds: range, sizes: tuple[int, ...] = (500, 1500, 4000)
) -> tuple[float, float]:
    """The shares of the tables that are certified, and that are certified falsely."""
    asked, shape = WORLDS[name]
    outcomes = load_outcomes(world(20_000, 10**6, **shape, drawn=False), abstain=False)
    truth = Rows(outcomes, readable_signals(outcomes))
    selections = [chosen(world(sizes[seed % len(sizes)], seed, **shape), **asked) for seed in seeds]
    false = [
        selection.certified and breaks(selection.policy, selection.goal, truth)
        for selection in selections
    ]
    return float(np.mean([selection.certified for selection in selections])), float(np.mean(false))
