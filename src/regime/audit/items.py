"""What gets labelled: one exact answer to one exact question, whichever actions gave it."""

import numpy as np
import pandas as pd

from regime.audit.scale import CORRECT, Scale
from regime.llm.requests import digest

# A judge is another one once this share of its judgements differ. Fewer are a table's small edits.
ANOTHER_JUDGE = 0.02


def on_scale(judgements: pd.DataFrame, scale: Scale) -> pd.DataFrame:
    """The risks or the grades. A reference is read below its question.

    A question that lacks a grade is in no table, so it is not `sampleable`; it can be reviewed.
    """
    ungraded = judgements[(judgements["kind"] == CORRECT.name) & judgements["value"].isna()]
    own = judgements[judgements["kind"] == scale.name]
    reference = ("\n\nReference answer: " + own["reference"]).where(own["reference"] != "", "")
    return own.assign(
        question=own["question"] + reference,
        loss=scale.loss(own["value"]),
        sampleable=~own["id"].isin(ungraded["id"]),
    )


def with_keys(judgements: pd.DataFrame) -> pd.DataFrame:
    """A regenerated answer gets another key, which is what makes its old label stale."""
    # Answers that are not on record cannot be known to be equal.
    apart = judgements["action"].where(judgements["answer"] == "", "")
    parts = zip(
        *(judgements[name] for name in ("id", "question", "image", "answer")), apart, strict=True
    )
    # The letter keeps a spreadsheet from taking a key such as 12e4 for a number.
    return judgements.assign(key=pd.array([f"k{digest(part)[:15]}" for part in parts], dtype=str))


def share_changed(frozen: pd.Series, today: pd.Series) -> float:
    """The share of these judgements that differ. One that is missing equals only another such."""
    same = np.isclose(frozen, today, equal_nan=True)
    return float((~same).sum() / max(len(same), 1))


def suspicion(judged: pd.DataFrame) -> pd.Series:
    """For each key, most suspicious first: unscored, at odds with the gold answer, or unsure."""
    at_odds = (judged["loss"] - (1 - judged["correct"])).abs()
    # With no gold to go by, a grade is suspect where the question's other answers got the other.
    apart = (judged["loss"] - judged.groupby("id")["loss"].transform("mean")).abs()
    at_odds = at_odds.fillna(apart).fillna(2)
    unsure = 1 - judged.filter(like="p_").max(axis=1).fillna(1)
    return (
        (at_odds + unsure / 2)
        .groupby(judged["key"])
        .max()
        .sort_values(ascending=False, kind="stable")
    )
