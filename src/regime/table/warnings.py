"""Things about a valid table that would make its verdict misleading."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from regime.runtime.names import ABSTAIN, TEXT
from regime.runtime.weights import Weights
from regime.table.distinct import Distinct

if TYPE_CHECKING:
    from regime.table.outcomes import Outcomes

_IRRELEVANT, _DOMINANT = 0.001, 1.0  # as shares of what a wrong answer loses


def signal_warnings(signals: Mapping[str, Distinct]) -> Iterator[str]:
    if blank := [name for name, own in signals.items() if own.constant]:
        yield f"Constant or always missing, so of no use as signals: {', '.join(blank)}."
    if fine := [
        name
        for name, own in signals.items()
        if not own.numeric and name != TEXT and own.known > max(len(own.cells) / 2, 10)
    ]:
        yield (
            f"Read as categories, but with too many different values to learn from: {', '.join(fine)}. "
            f"Numbers should have no units, and prose belongs in {TEXT}."
        )


def cost_warnings(outcomes: Outcomes, weights: Weights) -> list[str]:
    answering = np.array([action != ABSTAIN for action in outcomes.actions])
    costs, stake = (
        outcomes.cost.mean(axis=0)[answering],
        weights.correct + weights.risk * outcomes.risk.any(),
    )
    if not costs.any() or not weights.cost or not stake:
        return []
    advice = (
        "Ask with --max-drop or --budget instead, scale costs so that the cheapest action averages "
        "1, or change the cost weight."
    )
    if weights.cost * costs.max() < _IRRELEVANT * stake:
        return [
            "Cost is all but irrelevant: no call loses a thousandth of what a wrong answer does. "
            + advice
        ]
    if weights.cost * costs[costs > 0].min() > _DOMINANT * stake:
        return [f"Cost is all that matters: a call loses more than a wrong answer does. {advice}"]
    return []
