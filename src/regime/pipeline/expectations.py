"""What healthy generations, judge labels and outcomes look like. pandera enforces contracts;
these watch distributions, and a failure is a finding in the report, never a stop."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from regime.audit.scale import CORRECT, RISK
from regime.runtime.names import ABSTAIN
from regime.table.columns import Columns


class Check(NamedTuple):
    """The mean of `values` should be from `low` to `high`."""

    suite: str
    name: str
    values: pd.Series
    low: float
    high: float
    failure: str  # a sentence, with {} for the mean


def of_generations(generations: pd.DataFrame) -> Iterator[Check]:
    if "rejected" not in generations or "source" not in generations:
        return  # a study with no language model
    accepted = generations["rejected"].isna()
    yield Check(
        "generations",
        "accepted",
        accepted,
        0.99,
        1,
        "The server accepted only {:.1%} of the requests.",
    )
    answered = generations["correct"].notna() | generations["answer"].notna()
    for action, own in generations[answered].groupby("source"):
        failure = f"Only {{:.1%}} of the answers of {action} could be parsed."
        yield Check("generations", f"{action} parsed", own["answer"].notna(), 0.95, 1, failure)
        if own["answer"].notna().any():
            commonest = own["answer"] == own["answer"].mode().iloc[0]
            failure = f"In {{:.0%}} of the rows, {action} gives one and the same answer."
            yield Check("generations", f"{action} varies", commonest, 0, 0.9, failure)


def of_judgements(judgements: pd.DataFrame, against: str | None = None) -> Iterator[Check]:
    yield from _of_grades(judgements[judgements["kind"] == CORRECT.name], against)
    yield from _of_risks(judgements[judgements["kind"] == RISK.name])


def _of_grades(grades: pd.DataFrame, against: str | None) -> Iterator[Check]:
    if len(grades):
        failure = "Only {:.1%} of the grades are usable, and the other questions are left out."
        yield Check("grader", "graded", grades["value"].notna(), 0.95, 1, failure)
    # Against today's, only answers that differ are graded, and all of those may well be worse.
    if not against and len(given := CORRECT.loss(grades["value"].dropna())):
        failure = "The grader calls {:.0%} of the answers incorrect. Audit it."
        yield Check("grader", "balance", given, 0.02, 0.98, failure)


def _of_risks(judgements: pd.DataFrame) -> Iterator[Check]:
    if judgements.empty:
        return
    scored = judgements.dropna(subset="value")
    yield Check(
        "judge",
        "scored",
        judgements["value"].notna(),
        0.95,
        1,
        "The judge scored only {:.1%} of the answers.",
    )
    if scored.empty:
        return
    commonest = scored["value"] == scored["value"].mode().iloc[0]
    yield Check(
        "judge",
        "balance",
        commonest,
        0,
        0.95,
        "The judge gives {:.0%} of the answers one and the same label.",
    )
    wrong = scored["correct"] < 0.5
    if 0 < wrong.mean() < 1:
        # Scaled so that the mean is the mean risk of wrong answers less that of right ones.
        gap = scored["value"] * (wrong / wrong.mean() - ~wrong / (1 - wrong.mean()))
        failure = (
            "The judge barely separates right from wrong: mean risk differs by {:+.2f}. Audit it."
        )
        yield Check("judge", "separation", gap, 0.2, 1.001, failure)


def of_outcomes(outcomes: pd.DataFrame, against: str | None = None) -> Iterator[Check]:
    """Answers were graded `against` one action's, if any, which is then always right."""
    columns = Columns.parse(outcomes.columns)
    for action in columns.actions:
        if action not in (ABSTAIN, against):
            failure = _literal(action) + " is right on {:.1%} of the rows; check its scoring."
            yield Check(
                "outcomes",
                f"{action} accuracy",
                outcomes[f"{action}.correct"],
                0.02,
                0.998,
                failure,
            )
    for name in columns.signals + columns.priors:
        values = outcomes[name]
        known = values.notna() & (values != "")
        failure = "The signal " + _literal(name) + " is there in only {:.0%} of the rows."
        yield Check("outcomes", f"{name} present", known, 0.5, 1, failure)
        if known.any():
            varies = values[known] != values[known].iloc[0]
            failure = f"The signal {_literal(name)} is constant."
            yield Check("outcomes", f"{name} varies", varies, 1 / len(values) / 2, 1, failure)


def _literal(name: str) -> str:
    return name.replace("{", "{{").replace("}", "}}")
