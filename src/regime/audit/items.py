"""What gets labelled: one exact answer to one exact question, whichever actions gave it."""

import numpy as np
import pandas as pd

from regime.audit.scale import CORRECT, Scale
from regime.generation.requests import digest

# A judge is another one once this share of its judgements differ. Fewer are a table's small edits.
ANOTHER_JUDGE = 0.02
_KEY_DIGITS = 15  # stored labels are found by their keys, so this must never change
# The parts of an answer's suspicion. Being at odds with the gold answer counts for 1 at most.
_UNSCORED = 2
_WEIGHT_OF_DOUBT = 0.5


def on_scale(judgements: pd.DataFrame, scale: Scale) -> pd.DataFrame:
    """Return the judgements on one scale (risks or grades), ready for an audit.

    Each gains its `loss`, and any reference is written below its question. A question that lacks a
    grade is in no outcome table, so it is not `sampleable`, though it can be reviewed.
    """
    ungraded = judgements[(judgements["kind"] == CORRECT.name) & judgements["value"].isna()]
    judged = judgements[judgements["kind"] == scale.name]
    reference = "\n\nReference answer: " + judged["reference"]
    return judged.assign(
        question=judged["question"] + reference.where(judged["reference"] != "", ""),
        loss=scale.loss(judged["value"]),
        sampleable=~judged["id"].isin(ungraded["id"]),
    )


def with_keys(judgements: pd.DataFrame) -> pd.DataFrame:
    """Add each answer's `key`, a hash of it and its question, by which labels are stored.

    A regenerated answer gets another key, which is what makes its old label stale.
    """
    # Answers that are not on record cannot be known to be equal, so the action sets them apart.
    action_if_unrecorded = judgements["action"].where(judgements["answer"] == "", "")
    columns = [judgements[name] for name in ("id", "question", "image", "answer")]
    identities = zip(*columns, action_if_unrecorded, strict=True)
    # The letter keeps a spreadsheet from taking a key such as 12e4 for a number.
    keys = [f"k{digest(identity)[:_KEY_DIGITS]}" for identity in identities]
    return judgements.assign(key=pd.array(keys, dtype=str))


def share_changed(frozen: pd.Series, today: pd.Series) -> float:
    """Return the share of these judgements that differ. A missing one equals only another such."""
    same = np.isclose(frozen, today, equal_nan=True)
    return float((~same).sum() / max(len(same), 1))


def suspicion(judged: pd.DataFrame) -> pd.Series:
    """Score each key by how likely its judgement is to be wrong, the most suspicious first.

    A judgement is suspect if it is missing, at odds with the gold answer, or unsure.
    """
    from_gold = (judged["loss"] - (1 - judged["correct"])).abs()
    # With no gold to go by, a grade is suspect where the question's other answers got the other.
    from_others = (judged["loss"] - judged.groupby("id")["loss"].transform("mean")).abs()
    at_odds = from_gold.fillna(from_others).fillna(_UNSCORED)
    doubt = 1 - judged.filter(like="p_").max(axis=1).fillna(1)
    scores = at_odds + _WEIGHT_OF_DOUBT * doubt
    return scores.groupby(judged["key"]).max().sort_values(ascending=False, kind="stable")
