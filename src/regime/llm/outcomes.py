"""A language-model study's outcome table, and the counts of what went wrong on the way."""

import pandas as pd

from regime.llm.generation import kept
from regime.llm.settings import Plan

_RISK_WHEN_WRONG = 0.5  # the paper's rule for FOLIO


def outcome_table(generations: pd.DataFrame, features: pd.DataFrame, plan: Plan) -> pd.DataFrame:
    """Judged risk is left for the caller to fill in."""
    table = features.set_index("id")
    columns = {}
    for action in plan.actions:
        own = generations[generations["source"] == action].set_index("id").loc[table.index]
        columns[f"{action}.correct"] = own["correct"]
        columns[f"{action}.answer"] = own["answer"]
        if plan.risk == "rule":
            columns[f"{action}.risk"] = _RISK_WHEN_WRONG * (1 - own["correct"])
    return pd.DataFrame(columns).join(table).reset_index()


def counts(generations: pd.DataFrame, plan: Plan) -> dict[str, int]:
    usable = kept(generations)
    unparsed = usable[usable["answer"].isna()]["source"].value_counts()
    return {
        "questions dropped because the server rejected a request": int(
            generations["id"].nunique() - usable["id"].nunique()
        ),
        **{
            f"answers of {action} that could not be parsed, and count as wrong": int(
                unparsed.get(action, 0)
            )
            for action in plan.actions
        },
    }
