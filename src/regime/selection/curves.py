"""The figures behind a report's charts: how the verdict moves with the bill, coverage and rows.

sensitivity.py has how it moves with the weights.

*Coverage* is the share of the rows that are answered. *Direct* is the cheapest action that answers,
unless the table names one `direct`.
"""

from typing import Any

import numpy as np

from regime import formats
from regime.arrays import Bools, Floats, Ints
from regime.certification import betting
from regime.runtime.names import ABSTAIN
from regime.runtime.pricing import Weights, cheapest
from regime.selection.candidates import Chain, LearningRows, Move, Pick, Plan, SignalReader
from regime.selection.choice import ControllerChoice
from regime.selection.crossfit import Shortlist
from regime.selection.learning.families import logistic_family
from regime.selection.picking import pick
from regime.selection.sensitivity import Sensitivity
from regime.selection.split import whole_groups
from regime.selection.verdict import describe_controller, reported_figures
from regime.table.outcomes import Outcomes
from regime.theory import lattice
from regime.theory.diagnostics import lowest_first

_COVERAGES = np.arange(1, 21) / 20
_LEARNING_SHARES = (1 / 8, 1 / 4, 1 / 2, 1)
_RUNGS_SHOWN = 25  # each takes a pass over the held-out rows, and more would not show


def curves(choice: ControllerChoice, direct_score: Floats | None) -> dict[str, Any]:
    """Return the curves as they are stored.

    `direct_score` is each row's out-of-fold probability that direct is right.
    """
    shared = {
        "format": formats.CURVES,
        "risk_coverage": _risk_coverage(choice, direct_score),
        "learning": _learning_curve(choice),
    }
    if choice.request.limit:
        return {**shared, "frontier": _some_rungs(choice), "plane": None, "stability": None}
    sensitivity = Sensitivity(choice)
    return {
        **shared,
        "frontier": sensitivity.frontier(),
        "plane": sensitivity.plane(),
        "stability": {name: sensitivity.stability(name) for name in Weights._fields},
    }


def _some_rungs(choice: ControllerChoice) -> list[dict[str, Any]]:
    """Return the figures of evenly spaced rungs and of the delivered one, from the least bill up."""
    ladder = choice.ladder
    if not any(rung is choice.pick for rung in ladder):
        # No rung passed, so the baseline is delivered. It comes before them all.
        ladder = [choice.pick, *ladder]
    shown = set(np.linspace(0, len(ladder) - 1, _RUNGS_SHOWN).astype(int).tolist())
    shown |= {number for number, rung in enumerate(ladder) if rung is choice.pick}

    points = []
    for number in sorted(shown, reverse=choice.goal.minimise == "bill"):
        rung = ladder[number]
        policy = choice.shortlist.rows.policy(rung)
        figures = reported_figures(choice, choice.on_held_out(policy))
        points.append(
            {
                "chosen": describe_controller(rung.plan, policy).model_dump(by_alias=True),
                "controller": figures.model_dump(exclude={"paths"}),
                "certified": number < choice.passed,
                "delivered": rung is choice.pick,
            }
        )
    return points


def _risk_coverage(choice: ControllerChoice, direct_score: Floats | None) -> dict[str, Any]:
    """Return the error and the risk among the rows answered, when the surest are answered first."""
    outcomes = choice.table.outcomes
    direct = outcomes.direct
    answers = np.array([action != ABSTAIN for action in outcomes.actions])
    return {
        "coverage": _COVERAGES.tolist(),
        "controller": _controller_by_coverage(choice, answers),
        "direct": None if direct_score is None else _by_coverage(outcomes, direct, -direct_score),
        "oracle": _by_coverage(outcomes, direct, -outcomes.correct[:, direct]),
        "operating": _operating_point(choice, answers),
    }


def _by_coverage(outcomes: Outcomes, action: Ints | int, doubt: Floats) -> dict[str, list[float]]:
    """Return the error and the risk at each coverage, if rows take `action` in order of least `doubt`."""
    rows = len(outcomes)
    taken = np.arange(rows), action
    order = lowest_first(doubt)
    answered = np.ceil(_COVERAGES * rows).astype(int).clip(1, rows)

    def means(values: Floats) -> list[float]:
        return list((values[taken][order].cumsum()[answered - 1] / answered).tolist())

    return {"error": means(1 - outcomes.correct), "risk": means(outcomes.risk)}


def _controller_by_coverage(
    choice: ControllerChoice, answers: Bools
) -> dict[str, list[float]] | None:
    """Return the controller's error and risk at each coverage, or None if it reads no signal.

    Rules give no order of confidence. So a logistic model of the same sources ranks and answers the
    held-out rows.
    """
    plan, weights = choice.pick
    if plan.is_fixed:
        return None
    learning = _learning_rows(choice)
    reader = learning.reader(logistic_family(plan.level), plan.moves[-1].needs)
    if reader is None:
        return None
    one_step = Plan(reader.family, lattice.INSTANCE_LEVEL, (Move(reader.needs, None, reader),))
    ranking = learning.policy(Pick(one_step, weights))
    held_out = choice.table.held_out
    expected = np.where(answers, ranking.losses(0, held_out.batch), np.inf)
    return _by_coverage(held_out.outcomes, cheapest(expected, weights), expected.min(axis=1))


def _operating_point(choice: ControllerChoice, answers: Bools) -> dict[str, float | None]:
    """Return the share of the rows that the controller answers, and its error on those."""
    outcomes = choice.table.outcomes
    figures = reported_figures(choice, choice.evidence)
    abstained = figures.shares.get(ABSTAIN, 0.0)
    error = None
    if abstained < 1:
        # A table may score abstaining above 0, and that part of the accuracy is from no answer.
        from_abstaining = abstained * float(outcomes.correct[:, ~answers].sum()) / len(outcomes)
        error = 1 - (figures.accuracy - from_abstaining) / (1 - abstained)
    return {"coverage": 1 - abstained, "error": error}


def _learning_curve(choice: ControllerChoice) -> list[dict[str, float]]:
    """Return the held-out gain when the controller's kind is learned from shares of the learning rows."""
    learning = _learning_rows(choice)
    sizes = []
    draws = []
    for share in _LEARNING_SHARES:
        rows = learning
        if share < 1:
            size = max(round(share * len(learning)), 2)
            rows = LearningRows(learning.outcomes, whole_groups(learning.outcomes.groups, size))
        policy = rows.policy(_picked_again(choice, rows))
        sizes.append(len(rows))
        draws.append(choice.on_held_out(policy).draws("gain", choice.best_fixed))
    gains = betting.ranges(draws, [None] * len(draws), choice.request.delta)
    return [{"rows": size, **dict(gain)} for size, gain in zip(sizes, gains, strict=True)]


def _learning_rows(choice: ControllerChoice) -> LearningRows:
    """Return rows that exclude the held-out ones, even if the controller learned from every row."""
    if choice.tested:
        return choice.shortlist.rows
    return choice.table.shortlist().rows


def _picked_again(choice: ControllerChoice, rows: LearningRows) -> Pick:
    """Pick from these rows, with only the candidate that the choice came from."""
    plan, weights = choice.pick
    chain = () if plan.is_fixed else _chain_behind(plan, rows)
    if not chain:
        return choice.pick
    return pick(Shortlist.of(rows, [chain]), weights, choice.request.steps)


def _chain_behind(plan: Plan, rows: LearningRows) -> Chain:
    """Return the candidate that a plan came from. Thresholds were redrawn from logistic models."""
    readers = []
    for move in plan.moves:
        if move.is_draw_or_guard:
            continue
        if isinstance(move.answer, SignalReader):
            readers.append(move.answer)
        elif logistic := rows.reader("logistic", move.needs):
            readers.append(logistic)
    return tuple(dict.fromkeys(readers))
