"""How the verdict moves with the weights, the bill, the coverage and the number of rows."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from regime import formats
from regime.arrays import Floats, Ints
from regime.certification import betting
from regime.certification.results import Results
from regime.runtime.names import ABSTAIN
from regime.runtime.policy import Guard, Lottery
from regime.runtime.pricing import Weights, cheapest
from regime.selection.candidates import LearningRows, Move, Pick, Plan, Reader
from regime.selection.choice import Choice, choose
from regime.selection.crossfit import Shortlist
from regime.selection.picking import pick
from regime.selection.split import whole_groups
from regime.selection.verdict import named, stated
from regime.table.outcomes import Outcomes
from regime.theory.diagnostics import lowest_first

# As multiples of the weight in force.
_RISK_STEPS = (0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 3)
_DOWN, _UP = (0.9, 0.75, 0.5, 0.25, 0.125, 0), (1.1, 1.25, 1.5, 2, 3, 4, 8, 16)
_COST_WEIGHTS, _NEGLIGIBLE = 11, 0.005  # of a wrong answer
_COVERAGES = np.arange(1, 21) / 20
_LEARNING_SHARES = (1 / 8, 1 / 4, 1 / 2, 1)
_RUNGS_SHOWN = 25
_SAME_TRAFFIC = 0.1  # a controller that sends less than this share elsewhere is much the same one

_Summarise = Callable[[Weights], dict[str, Any]]


def curves(choice: Choice, direct_score: Floats | None) -> dict[str, Any]:
    """`direct_score` is each row's out-of-fold probability that direct is right."""
    shared = {
        "format": formats.CURVES,
        "risk_coverage": _risk_coverage(choice, direct_score),
        "learning": _learning(choice),
    }
    if choice.request.limit:
        return {**shared, "frontier": _rungs(choice), "plane": None, "stability": None}

    request, has_risk = choice.request, choice.table.outcomes.risk.any()

    @cache
    def summary(weights: Weights) -> dict[str, Any]:
        if weights == request.weights:
            return _summary(choice)
        return _summary(choose(choice.table, replace(request, weights=weights)))

    def summarise(weights: Weights) -> dict[str, Any]:
        same = weights if has_risk else weights._replace(risk=request.weights.risk)
        return {**summary(same), "weights": weights._asdict()}

    plane = _plane(choice, summarise)
    row = plane["cells"][plane["risk"].index(request.weights.risk)]
    return {
        **shared,
        "frontier": [
            {key: cell[key] for key in ("chosen", "controller", "certified")} for cell in row
        ],
        "plane": plane,
        "stability": {name: _stability(choice, summarise, name) for name in Weights._fields},
    }


def _rungs(choice: Choice) -> list[dict[str, Any]]:
    """Some of the ladder, from the least bill up. The delivered rung is always among them."""
    # Where no rung passed, the baseline is delivered, and it comes before them all.
    beside = [] if any(rung is choice.pick for rung in choice.ladder) else [choice.pick]
    ladder = beside + choice.ladder
    shown = {*np.linspace(0, len(ladder) - 1, _RUNGS_SHOWN).astype(int).tolist()}
    shown |= {at for at, rung in enumerate(ladder) if rung is choice.pick}
    found = []
    for at in sorted(shown, reverse=choice.goal.minimise == "bill"):
        policy = choice.shortlist.rows.policy(ladder[at])
        point = stated(choice, choice.on_held_out(policy))
        found.append(
            {
                "chosen": named(ladder[at].plan, policy).model_dump(by_alias=True),
                "controller": point.model_dump(exclude={"paths"}),
                "certified": at < choice.passed,
                "delivered": ladder[at] is choice.pick,
            }
        )
    return found


def _summary(choice: Choice) -> dict[str, Any]:
    outcomes, weights = choice.table.outcomes, choice.weights
    ideal = np.arange(len(outcomes)), cheapest(choice.losses, weights)
    oracle = Results(outcomes.correct[ideal], outcomes.risk[ideal], outcomes.cost[ideal], Counter())
    gain = choice.evidence.draws("gain", choice.best_fixed).estimate
    return {
        "chosen": named(choice.pick.plan, choice.policy).model_dump(by_alias=True),
        "best_fixed": choice.best_fixed,
        "certified": choice.certified,
        "gain": {"estimate": gain, "low": None, "high": None},
        "controller": stated(choice, choice.evidence).model_dump(exclude={"paths"}),
        "oracle": oracle.point(weights, ()).model_dump(),
    }


def _scaled(choice: Choice, name: str, steps: tuple[float, ...]) -> list[float]:
    """Multiples of a weight. One that is 0 has none, so those of the largest stand in."""
    weights = choice.request.weights
    now = getattr(weights, name)
    base = now or max(weights)
    return [now if now and step == 1 else float(f"{base * step:.4g}") for step in steps]


def _cost_weights(choice: Choice) -> list[float]:
    """The weight in force, among those that matter in this table, whatever its unit of cost.

    They run from where the dearest call hardly counts, to where the cheapest is as bad as an error.
    """
    weights, costs = choice.request.weights, choice.table.outcomes.cost.mean(axis=0)
    if not costs.any():
        return [weights.cost]
    error = max(weights.correct, weights.risk) or 1
    ends = _NEGLIGIBLE * error / costs.max(), error / costs[costs > 0].min()
    steps = [float(f"{step:.2g}") for step in np.geomspace(*ends, _COST_WEIGHTS)]
    if weights.cost:
        steps.remove(min(steps, key=lambda step: abs(np.log(step / weights.cost))))
    return sorted({0.0, weights.cost, *steps})


def _plane(choice: Choice, summarise: _Summarise) -> dict[str, Any]:
    """The verdict over risk and cost weights: `cells[i][j]` is at `risk[i]` and `cost[j]`."""
    risks, costs = _scaled(choice, "risk", _RISK_STEPS), _cost_weights(choice)
    correct = choice.request.weights.correct
    cells = [[summarise(Weights(correct, risk, cost)) for cost in costs] for risk in risks]
    return {"risk": risks, "cost": costs, "cells": cells}


def _stability(choice: Choice, summarise: _Summarise, name: str) -> dict[str, Any]:
    """How far one weight moves before the controller, its traffic or its certificate changes."""
    weights = choice.request.weights
    now = summarise(weights)

    def differs(other: dict[str, Any]) -> bool:
        ours, theirs = (list(own["controller"]["shares"].values()) for own in (now, other))
        return bool(
            (other["chosen"]["family"], other["certified"])
            != (now["chosen"]["family"], now["certified"])
            or np.abs(np.subtract(ours, theirs)).sum() / 2 > _SAME_TRAFFIC
        )

    def walk(values: list[float]) -> dict[str, Any]:
        holds = getattr(weights, name)
        for value in values:
            if differs(summary := summarise(weights._replace(**{name: value}))):
                change = {key: summary[key] for key in ("chosen", "certified", "controller")}
                return {"holds_to": holds, "changes_at": value, "to": change}
            holds = value
        return {"holds_to": holds, "changes_at": None, "to": None}

    value = getattr(weights, name)
    up = _scaled(choice, name, _UP if value else _RISK_STEPS[1:])
    if name == "cost":
        up = up if value else []
        up += [price for price in _cost_weights(choice) if price > max(up, default=0)]
    return {"down": walk(_scaled(choice, name, _DOWN) if value else []), "up": walk(up)}


def _risk_coverage(choice: Choice, direct_score: Floats | None) -> dict[str, Any]:
    """Error and semantic risk among the rows answered, when the surest are answered first."""
    outcomes, (plan, weights) = choice.table.outcomes, choice.pick
    answers = np.array([action != ABSTAIN for action in outcomes.actions])

    def curve(rows: Outcomes, action: Ints | int, doubt: Floats) -> dict[str, list[float]]:
        taken, order = (np.arange(len(rows)), action), lowest_first(doubt)
        answered = np.ceil(_COVERAGES * len(rows)).astype(int).clip(1, len(rows))
        return {
            name: (values[taken][order].cumsum()[answered - 1] / answered).tolist()
            for name, values in (("error", 1 - rows.correct), ("risk", rows.risk))
        }

    controller, learning, held_out = None, _learning_rows(choice), choice.table.held_out
    family = "logistic_prior" if plan.level == 3 else "logistic"
    # By a logistic model of all that it may read, since rules rank nothing.
    if plan.level and (reader := learning.reader(family, plan.moves[-1].needs)):
        ranking = learning.policy(
            Pick(Plan(family, 2, (Move(reader.needs, None, reader),)), weights)
        )
        expected = np.where(answers, ranking.losses(0, held_out.batch), np.inf)
        controller = curve(held_out.outcomes, cheapest(expected, weights), expected.min(axis=1))

    point, direct = stated(choice, choice.evidence), outcomes.direct
    abstained = point.shares.get(ABSTAIN, 0.0)
    credited = abstained * float(outcomes.correct[:, ~answers].sum()) / len(outcomes)
    return {
        "coverage": _COVERAGES.tolist(),
        "controller": controller,
        "direct": None if direct_score is None else curve(outcomes, direct, -direct_score),
        "oracle": curve(outcomes, direct, -outcomes.correct[:, direct]),
        "operating": {
            "coverage": 1 - abstained,
            "error": 1 - (point.accuracy - credited) / (1 - abstained) if abstained < 1 else None,
        },
    }


def _learning(choice: Choice) -> list[dict[str, float]]:
    """The held-out gain when the controller's kind is learned from a share of the learning rows."""
    learning, sizes, draws = _learning_rows(choice), [], []
    for share in _LEARNING_SHARES:
        some = whole_groups(learning.outcomes.groups, max(round(share * len(learning)), 2))
        rows, again = LearningRows(learning.outcomes, some) if share < 1 else learning, choice.pick
        if choice.pick.plan.level and (chain := _chain(choice.pick.plan, rows)):
            again = pick(Shortlist.of(rows, [chain]), choice.pick.weights, choice.request.steps)
        sizes.append(len(rows))
        draws.append(choice.on_held_out(rows.policy(again)).draws("gain", choice.best_fixed))
    gains = betting.ranges(draws, [None] * len(draws), choice.request.delta)
    return [{"rows": size, **dict(gain)} for size, gain in zip(sizes, gains, strict=True)]


def _learning_rows(choice: Choice) -> LearningRows:
    return (choice.shortlist if choice.tested else choice.table.shortlist()).rows


def _chain(plan: Plan, rows: LearningRows) -> tuple[Reader, ...]:
    """The candidate that a plan came from. Thresholds are redrawn from logistic models."""
    readers = (
        move.answer if isinstance(move.answer, Reader) else rows.reader("logistic", move.needs)
        for move in plan.moves
        if not isinstance(move.stop_if, Lottery | Guard)
    )
    return tuple(dict.fromkeys(filter(None, readers)))
