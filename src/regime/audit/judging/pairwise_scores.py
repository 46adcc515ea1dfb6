"""Pairwise grades in an outcome table, whose `correct` columns hold scores from 0 to 1."""

from collections.abc import Iterator

import pandas as pd

from regime.runtime.names import ABSTAIN
from regime.runtime.pairwise import SAME_GRADE, BetterAndWorse, as_grades, as_scores
from regime.table.columns import Columns


def with_scores(graded: pd.DataFrame, *, better_offsets: bool) -> pd.DataFrame:
    """Return a table whose `correct` columns held pairwise grades, with scores in their place."""
    # An abstention is a worse answer, and must stay below the reference like any other.
    columns = [f"{action}.correct" for action in Columns.parse(graded.columns).actions]
    scored = graded.copy()
    scored[columns] = as_scores(graded[columns].to_numpy(float), better_offsets=better_offsets)
    return scored


def with_grades(scored: pd.DataFrame, against: str) -> pd.DataFrame:
    """Undo `with_scores`. A better answer that earned nothing there comes back as an equal one."""
    columns = _grade_columns(scored)
    graded = scored.copy()
    if against in columns:
        reference = scored[[columns[against]]].to_numpy(float)
        names = list(columns.values())
        graded[names] = as_grades(scored[names].to_numpy(float), reference)
    return graded


def shares_in_words(graded: pd.DataFrame, against: str) -> Iterator[str]:
    """Say how often each model's answer is better than the reference's, and worse."""
    for model, column in _grade_columns(graded).items():
        if model != against:
            shares = BetterAndWorse.of(graded[column].to_numpy(float) - SAME_GRADE)
            yield (
                f"{model}'s answer is better than {against}'s on {shares.better:.1%} of the rows, "
                f"and worse on {shares.worse:.1%}."
            )


def lost_credit(graded: pd.DataFrame) -> Iterator[str]:
    """Warn of rows where a better answer earns no credit, because another model's is worse.

    The warning names the model that is most often the worse one.
    """
    columns = _grade_columns(graded)
    grades = graded[list(columns.values())].set_axis(list(columns), axis="columns")
    has_better = (grades > SAME_GRADE).any(axis="columns")
    worse = (grades < SAME_GRADE)[has_better]
    if rows := int(worse.any(axis="columns").sum()):
        model = worse.sum().idxmax()
        yield (
            f"On {rows:,} rows a better answer offsets nothing, because another model's is worse. On "
            f"{worse[model].sum():,} of them that is {model}, so leaving it out may certify a larger saving."
        )


def _grade_columns(table: pd.DataFrame) -> dict[str, str]:
    """Return each model's column of grades. Abstaining is never graded."""
    actions = Columns.parse(table.columns).actions
    return {action: f"{action}.correct" for action in actions if action != ABSTAIN}
