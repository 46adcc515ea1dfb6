"""Selecting a controller without the report, and checking its bill from outside."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from regime import Controller
from regime.runtime.figures import Routed
from regime.runtime.names import sources_of
from regime.selection import choice
from regime.selection.request import SelectionRequest
from regime.selection.verdict import reported_figures
from regime.table.agreement import with_agreements
from regime.table.outcomes import load_outcomes

HARM = -0.005


def fit(table: pd.DataFrame, *, abstain: bool = True) -> choice.SplitTable:
    outcomes = load_outcomes(table, abstain=abstain, compare_answers=None)
    return choice.SplitTable(outcomes.without_leaks().by_id())


def choose(
    table: choice.SplitTable, weights: Sequence[float] | None = None, **options: Any
) -> choice.ControllerChoice:
    """`regime.select`, less the diagnostics, which have no say in the controller or its certificate."""
    return choice.choose(table, SelectionRequest.parse(weights, **options))


def point(chosen: choice.ControllerChoice) -> Routed:
    return reported_figures(chosen, chosen.evidence)


def gain(chosen: choice.ControllerChoice) -> float:
    return chosen.evidence.draws("gain", chosen.best_fixed).estimate


def shuffled(path: Path, seed: int, rows: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """So many rows at random, and the rest."""
    table = pd.read_parquet(path)
    order = np.random.default_rng(seed).permutation(len(table))
    return table.iloc[order[:rows]], table.iloc[order[rows:]]


def walk(controller: Controller, table: pd.DataFrame) -> pd.DataFrame:
    """Each row through `step`, which sees a source's signals only once it has paid for that source."""
    needs = {name: set(sources_of(name, controller.actions)) for name in controller.signals}
    walked = []
    for row in with_agreements(table).to_dict("records"):
        ran: list[str] = []
        while (
            step := controller.step({n: row[n] for n in needs if needs[n] <= set(ran)}, ran)
        ).run:
            ran.append(step.run)
        walked.append(
            {
                "action": step.answer,
                "ran": tuple(ran),
                "correct": row.get(f"{step.answer}.correct", 0.0),
                "risk": row.get(f"{step.answer}.risk", 0.0),
                "cost": sum(row.get(f"{source}.cost", 0.0) for source in {*ran, step.answer}),
            }
        )
    return pd.DataFrame(walked)


def always(action: str, table: pd.DataFrame) -> pd.DataFrame:
    fields = ["correct", "risk", "cost"]
    return table.reindex(columns=[f"{action}.{f}" for f in fields], fill_value=0.0).set_axis(
        fields, axis=1
    )


def mean_loss(walked: pd.DataFrame, weights: Sequence[float] = (1, 1, 0.05)) -> float:
    return float(
        np.dot(
            weights, (1 - walked["correct"].mean(), walked["risk"].mean(), walked["cost"].mean())
        )
    )


def summary(gains: pd.Series) -> str:
    harmed = int((gains < HARM).sum())
    return (
        f"mean gain {gains.mean():.4f}; harmed {harmed} of {len(gains)} ({harmed / len(gains):.1%})"
    )
