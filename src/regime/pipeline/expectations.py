"""What healthy generations, judgements and outcomes look like.

pandera enforces contracts. These watch distributions, and a failure is a finding in the report,
never a stop.
"""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from regime.audit.scale import CORRECT, RISK
from regime.runtime.names import ABSTAIN
from regime.table.columns import Columns

# The ranges in which a mean is healthy. They are wide, so that only a broken set-up falls outside.
_ACCEPTED = (0.99, 1)  # the share of requests that a server accepts
_USABLE = (0.95, 1)  # the share of replies in which an answer or a label can be read
_COMMONEST_ANSWER = (0, 0.9)  # the share of one answer among an action's
_COMMONEST_RISK = (0, 0.95)  # the share of one label among the judge's
_INCORRECT = (0.02, 0.98)  # the share of answers that the grader fails
_SEPARATION = (0.2, 1.001)  # wrong answers' mean risk less right ones'; rounding may pass 1
_ACCURACY = (0.02, 0.998)  # an action that is never or always right is probably scored wrongly
_PRESENT = (0.5, 1)  # the share of rows that have a signal


class Expectation(NamedTuple):
    """The mean of `values` should be from `low` to `high`."""

    suite: str
    name: str
    values: pd.Series
    low: float
    high: float
    failure: str  # a sentence, with {} for the mean


def of_generations(generations: pd.DataFrame) -> Iterator[Expectation]:
    """Expect requests to be accepted, and each action's answers to be readable and to vary."""
    if "rejected" not in generations or "source" not in generations:
        return  # a study with no language model
    accepted = generations["rejected"].isna()
    failure = "The server accepted only {:.1%} of the requests."
    yield Expectation("generations", "accepted", accepted, *_ACCEPTED, failure)
    answered = generations["correct"].notna() | generations["answer"].notna()
    for action, answers in generations[answered].groupby("source")["answer"]:
        parsed = answers.notna()
        failure = f"Only {{:.1%}} of the answers of {action} could be parsed."
        yield Expectation("generations", f"{action} parsed", parsed, *_USABLE, failure)
        if parsed.any():
            commonest = answers == answers.mode().iloc[0]
            failure = f"In {{:.0%}} of the rows, {action} gives one and the same answer."
            yield Expectation(
                "generations", f"{action} varies", commonest, *_COMMONEST_ANSWER, failure
            )


def of_judgements(judgements: pd.DataFrame, against: str | None = None) -> Iterator[Expectation]:
    """Expect the grader and the judge to give usable labels that tell answers apart."""
    yield from _of_grades(judgements[judgements["kind"] == CORRECT.name], against)
    yield from _of_risks(judgements[judgements["kind"] == RISK.name])


def _of_grades(grades: pd.DataFrame, against: str | None) -> Iterator[Expectation]:
    if len(grades):
        failure = "Only {:.1%} of the grades are usable, and the other questions are left out."
        yield Expectation("grader", "graded", grades["value"].notna(), *_USABLE, failure)
    incorrect = CORRECT.loss(grades["value"].dropna())
    # Against today's, only answers that differ are graded, and all of those may well be worse.
    if len(incorrect) and not against:
        failure = "The grader calls {:.0%} of the answers incorrect. Audit it."
        yield Expectation("grader", "balance", incorrect, *_INCORRECT, failure)


def _of_risks(judgements: pd.DataFrame) -> Iterator[Expectation]:
    if judgements.empty:
        return
    failure = "The judge scored only {:.1%} of the answers."
    yield Expectation("judge", "scored", judgements["value"].notna(), *_USABLE, failure)
    scored = judgements.dropna(subset="value")
    if scored.empty:
        return
    commonest = scored["value"] == scored["value"].mode().iloc[0]
    failure = "The judge gives {:.0%} of the answers one and the same label."
    yield Expectation("judge", "balance", commonest, *_COMMONEST_RISK, failure)
    wrong = scored["correct"] < 0.5
    if 0 < wrong.mean() < 1:
        # Scaled so that the mean is the mean risk of wrong answers less that of right ones.
        gap = scored["value"] * (wrong / wrong.mean() - ~wrong / (1 - wrong.mean()))
        failure = (
            "The judge barely separates right from wrong: mean risk differs by {:+.2f}. Audit it."
        )
        yield Expectation("judge", "separation", gap, *_SEPARATION, failure)


def of_outcomes(outcomes: pd.DataFrame, against: str | None = None) -> Iterator[Expectation]:
    """Expect each action to be sometimes right and sometimes wrong, and each signal to vary.

    `against` is the action with whose answers the others' were compared. It is always right.
    """
    columns = Columns.parse(outcomes.columns)
    for action in columns.actions:
        if action not in (ABSTAIN, against):
            correct = outcomes[f"{action}.correct"]
            failure = _literal(action) + " is right on {:.1%} of the rows; check its scoring."
            yield Expectation("outcomes", f"{action} accuracy", correct, *_ACCURACY, failure)
    for name in columns.signals + columns.priors:
        values = outcomes[name]
        known = values.notna() & (values != "")
        failure = "The signal " + _literal(name) + " is there in only {:.0%} of the rows."
        yield Expectation("outcomes", f"{name} present", known, *_PRESENT, failure)
        if known.any():
            varies = values[known] != values[known].iloc[0]
            half_a_row = 1 / len(values) / 2  # so that one row which differs is enough
            failure = f"The signal {_literal(name)} is constant."
            yield Expectation("outcomes", f"{name} varies", varies, half_a_row, 1, failure)


def _literal(name: str) -> str:
    """Escape a name for use in a format string."""
    return name.replace("{", "{{").replace("}", "}}")
