"""Chooses again at other weights, to show how the verdict moves with them."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regime.certification.results import Results
from regime.runtime.figures import Point, Routed
from regime.runtime.pricing import Weights, cheapest
from regime.selection.choice import ControllerChoice, choose
from regime.selection.verdict import ControllerDescription, describe_controller, reported_figures

# As multiples of the weight in force.
_RISK_STEPS = (0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 3)
_STEPS_DOWN = (0.9, 0.75, 0.5, 0.25, 0.125, 0)
_STEPS_UP = (1.1, 1.25, 1.5, 2, 3, 4, 8, 16)

_COST_WEIGHTS = 11  # in the plane, besides 0
_NEGLIGIBLE = 0.005  # of a wrong answer: a call that costs this hardly counts
_SAME_TRAFFIC = 0.1  # a controller that sends less than this share elsewhere is much the same one


@dataclass(frozen=True)
class _BriefVerdict:
    """What is chosen at one set of weights."""

    chosen: ControllerDescription
    best_fixed: str
    certified: bool
    gain: float
    controller: Routed
    oracle: Point  # of always taking each row's best action

    @classmethod
    def of(cls, choice: ControllerChoice) -> "_BriefVerdict":
        outcomes = choice.table.outcomes
        best = np.arange(len(outcomes)), cheapest(choice.losses, choice.weights)
        oracle = Results(
            outcomes.correct[best], outcomes.risk[best], outcomes.cost[best], Counter()
        )
        return cls(
            chosen=describe_controller(choice.pick.plan, choice.policy),
            best_fixed=choice.best_fixed,
            certified=choice.certified,
            gain=choice.evidence.draws("gain", choice.best_fixed).estimate,
            controller=reported_figures(choice, choice.evidence),
            oracle=oracle.point(choice.weights, ()),
        )

    def differs_from(self, other: "_BriefVerdict") -> bool:
        """Whether the two differ in family, in being certified, or in much of their routing."""
        if self.chosen.family != other.chosen.family or self.certified != other.certified:
            return True
        shares = list(self.controller.shares.values())
        other_shares = list(other.controller.shares.values())
        sent_elsewhere = np.abs(np.subtract(shares, other_shares)).sum() / 2
        return bool(sent_elsewhere > _SAME_TRAFFIC)

    def to_dict(self, *keys: str) -> dict[str, Any]:
        """Return it as it is stored: all of it, or only these keys."""
        stored = {
            "chosen": self.chosen.model_dump(by_alias=True),
            "best_fixed": self.best_fixed,
            "certified": self.certified,
            "gain": {"estimate": self.gain, "low": None, "high": None},
            "controller": self.controller.model_dump(exclude={"paths"}),
            "oracle": self.oracle.model_dump(),
        }
        return {key: stored[key] for key in keys or stored}


class Sensitivity:
    """The curves of a choice by weights. Each set of weights is chosen for only once."""

    def __init__(self, choice: ControllerChoice) -> None:
        self._choice = choice
        self._weights = choice.request.weights
        self._has_risk = choice.table.outcomes.risk.any()
        self._verdicts = {self._weights: _BriefVerdict.of(choice)}

    def frontier(self) -> list[dict[str, Any]]:
        """Return what is chosen at each cost weight, with the other weights as they are."""
        verdicts = (self._at(self._weights._replace(cost=cost)) for cost in self._cost_weights())
        return [verdict.to_dict("chosen", "controller", "certified") for verdict in verdicts]

    def plane(self) -> dict[str, Any]:
        """Return the verdicts over risk and cost weights: `cells[i][j]` is at `risk[i]` and `cost[j]`."""
        risks = self._multiples("risk", _RISK_STEPS)
        costs = self._cost_weights()
        cells = []
        for risk in risks:
            row = [Weights(self._weights.correct, risk, cost) for cost in costs]
            cells.append([self._cell(weights) for weights in row])
        return {"risk": risks, "cost": costs, "cells": cells}

    def stability(self, name: str) -> dict[str, Any]:
        """Return how far the weight of this name moves, each way, before the verdict differs."""
        if getattr(self._weights, name):
            down = self._multiples(name, _STEPS_DOWN)
            up = self._multiples(name, _STEPS_UP)
        else:
            down = []
            up = [] if name == "cost" else self._multiples(name, _RISK_STEPS[1:])
        if name == "cost":
            # Multiples may never reach the weights that matter in this table's unit of cost.
            reached = max(up, default=0)
            up += [cost for cost in self._cost_weights() if cost > reached]
        return {"down": self._first_change(name, down), "up": self._first_change(name, up)}

    def _cell(self, weights: Weights) -> dict[str, Any]:
        return {**self._at(weights).to_dict(), "weights": weights._asdict()}

    def _first_change(self, name: str, values: list[float]) -> dict[str, Any]:
        """Try these values of a weight in order, and report the first that changes the verdict."""
        present = self._at(self._weights)
        holds_to = getattr(self._weights, name)
        for value in values:
            verdict = self._at(self._weights._replace(**{name: value}))
            if present.differs_from(verdict):
                change = verdict.to_dict("chosen", "certified", "controller")
                return {"holds_to": holds_to, "changes_at": value, "to": change}
            holds_to = value
        return {"holds_to": holds_to, "changes_at": None, "to": None}

    def _at(self, weights: Weights) -> _BriefVerdict:
        """Return the verdict at these weights, and run the selection only if they are new."""
        if not self._has_risk:  # then the weight on it changes nothing
            weights = weights._replace(risk=self._weights.risk)
        if weights not in self._verdicts:
            request = replace(self._choice.request, weights=weights)
            self._verdicts[weights] = _BriefVerdict.of(choose(self._choice.table, request))
        return self._verdicts[weights]

    def _multiples(self, name: str, steps: tuple[float, ...]) -> list[float]:
        """Return rounded multiples of the weight of this name.

        If it is 0, use the largest weight instead.
        """
        present = getattr(self._weights, name)
        base = present or max(self._weights)
        multiples = []
        for step in steps:
            is_in_force = present and step == 1  # and so must not be rounded
            multiples.append(present if is_in_force else float(f"{base * step:.4g}"))
        return multiples

    def _cost_weights(self) -> list[float]:
        """Return the cost weights that matter in this table, with 0 and the one in force.

        They run from where the dearest call hardly counts, to where the cheapest is as bad as an error.
        """
        weights = self._weights
        costs = self._choice.table.outcomes.cost.mean(axis=0)
        if not costs.any():
            return [weights.cost]
        wrong_answer = max(weights.correct, weights.risk) or 1
        lowest = _NEGLIGIBLE * wrong_answer / costs.max()
        highest = wrong_answer / costs[costs > 0].min()
        steps = [float(f"{step:.2g}") for step in np.geomspace(lowest, highest, _COST_WEIGHTS)]
        if weights.cost:  # it takes the place of the nearest
            steps.remove(min(steps, key=lambda step: abs(np.log(step / weights.cost))))
        return sorted({0.0, weights.cost, *steps})
