"""What a way of deciding comes to, in the user's terms."""

from typing import Any

import numpy as np

from regime.selection.choice import Choice, Decisions


def operating_point(choice: Choice, decisions: Decisions) -> dict[str, Any]:
    """Mean loss, accuracy, risk and cost, and the share of traffic that each action gets."""
    outcomes, taken = choice.outcomes, (np.arange(len(decisions.action)), decisions.action)
    shares = np.bincount(decisions.action, minlength=len(outcomes.actions)) / len(outcomes)
    return {
        "loss": float(decisions.loss.mean()),
        "accuracy": float(outcomes.correct[taken].mean()),
        "risk": float(outcomes.risk[taken].mean()),
        "cost": float(decisions.spent.mean()),
        "shares": dict(zip(outcomes.actions, shares.tolist(), strict=True)),
    }


def gain_of(choice: Choice, action: int) -> dict[str, float]:
    gain = choice.gains[action]
    return {"estimate": gain.estimate, "low": gain.low, "high": gain.high}


def chosen(choice: Choice) -> dict[str, Any]:
    pick = choice.deployed
    if pick.candidate is None:
        action = choice.outcomes.actions[pick.best_fixed]
        return {"class": 0, "family": fixed_name(action), "needs": [], "action": action}
    candidate = choice.crossfit.candidates[pick.candidate]
    return {
        "class": candidate.level,
        "family": candidate.name,
        "needs": list(candidate.needs),
        "action": None,
    }


def fixed_name(action: str) -> str:
    return f"always@{action}"
