"""Evaluates a stored controller on a table that it was not made from, for evaluation.json."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from regime import formats
from regime.arrays import Bools
from regime.certification import findings
from regime.certification.certifier import Evidence, WorstCase
from regime.certification.results import Results, Rows
from regime.errors import InputError
from regime.runtime.certificate import Certificate, Range
from regime.runtime.controller import Controller
from regime.runtime.figures import Against, Fixed, GoalFigures, Routed
from regime.runtime.goal import Goal
from regime.runtime.pricing import Weights, cheapest
from regime.selection.evaluation.alignment import aligned, unknown_actions
from regime.selection.evaluation.breakdown import Breakdown, breakdown
from regime.selection.evaluation.deployed import Deployed, compare_with_deployed, rows_for_deployed
from regime.selection.evaluation.fingerprints import seen_rows
from regime.table.outcomes import Outcomes


class EvaluationFigures(Breakdown, Routed):
    """All of evaluation.json but its notes."""

    format: int = formats.EVALUATION
    controller: str  # its id
    family: str
    n: int
    seen: int  # the table's rows that the controller was made from
    groups: int | None
    weights: dict[str, float]
    delta: float
    cost_unit: float | None
    best_fixed: str
    gain: Range
    against: Against
    goal: GoalFigures | None
    certified: bool
    certificate: Certificate
    rows_needed: int | None
    fixed: dict[str, Fixed]
    deployed: Deployed | None


class EvaluationFile(EvaluationFigures):
    """evaluation.json. `report.notes.evaluation` makes it from the figures and their caveats."""

    notes: list[str]


@dataclass(frozen=True)
class NewLevels:
    """The rows whose level of a protected category the controller has not seen."""

    column: str
    rows: int
    example: str  # one such level


@dataclass(frozen=True)
class EvaluationCaveats:
    """What an evaluation's figures leave out or assume."""

    table_rows: int
    seen_rows: int  # those that the controller was made from
    can_recognise_rows: bool  # if not, they are all taken to be new
    unknown_actions: list[str]  # the table's, which the controller does not know
    lacks_cost_unit: bool  # so the controller's cost weight could not be converted to this table
    rivals_cut_short: dict[str, int]
    new_levels: list[NewLevels]
    reading_notes: tuple[str, ...]  # `Outcomes.notes`


def evaluate_on(
    controller: Controller,
    table: Outcomes,
    frame: pd.DataFrame,
    delta: float,
    verdict: dict[str, Any],
    deployed: Controller | None = None,
) -> tuple[EvaluationFigures, EvaluationCaveats]:
    """Test the controller's goal on the rows of `table` that are new to it.

    `frame` holds the signals of `table`. `verdict` is what is known of the table that the controller
    was made from. `deployed` is another controller to compare it with.
    """
    protected = controller.goal.protected if controller.goal else ()
    whole = aligned(controller, table).as_categories(protected)
    seen = _seen(controller, whole, verdict)
    kept = whole.id_order
    if not seen.all():  # if they all were, they are still measured, but certify nothing
        kept = kept[~seen[kept]]
    rows = Rows(whole, controller.read(frame)).take(kept)
    outcomes = rows.outcomes

    # The controller's cost weight and caps are so much a dollar, in any table.
    trained_unit = controller.cost_unit or verdict.get("cost_unit")
    unit_ratio = outcomes.cost_unit / trained_unit if trained_unit and outcomes.cost_unit else 1.0
    weights = controller.weights._replace(cost=controller.weights.cost * unit_ratio)

    losses = weights.loss(outcomes.correct, outcomes.risk, outcomes.cost)
    best_fixed = outcomes.actions[cheapest(losses.mean(axis=0), weights)]
    goal = controller.goal or Goal.beating(outcomes.actions)
    baseline = controller.goal.baseline if controller.goal else best_fixed
    _refuse_untestable(controller, goal, outcomes)
    worst = _worst_case(controller, outcomes, unit_ratio)
    evidence = Evidence.of(controller.policy, rows, worst, weights)

    certificate, against, gains = findings.findings(evidence, goal, baseline, delta)
    details = breakdown(evidence, goal, baseline, certificate)
    rivals_cut_short = _rivals_cut_short(goal, table)
    if (seen.all() or rivals_cut_short) and controller.policy.reachable != {baseline}:
        certificate = certificate.untested()
    elif certificate.status == "unknown":
        needed = findings.rows_needed(evidence, goal, delta, len(outcomes))
        certificate = certificate.model_copy(update={"rows_needed": needed})

    comparison = None
    if deployed:
        deployed_rows = rows_for_deployed(deployed, table, frame).take(kept)
        comparison = compare_with_deployed(evidence, rows, deployed, deployed_rows, delta)
    caveats = EvaluationCaveats(
        table_rows=len(seen),
        seen_rows=int(seen.sum()),
        can_recognise_rows=bool(seen.any()) or _can_recognise_rows(controller, frame),
        unknown_actions=unknown_actions(controller, table),
        lacks_cost_unit=bool(table.cost_unit) and not (trained_unit or controller.goal),
        rivals_cut_short=rivals_cut_short,
        new_levels=list(_new_levels(controller, outcomes)),
        reading_notes=outcomes.notes,
    )
    figures = EvaluationFigures(
        **dict(evidence.results.routed(weights, outcomes.actions)),
        **dict(details),
        controller=controller.id,
        family=controller.family,
        n=len(outcomes),
        seen=seen.sum(),
        groups=len(np.unique(outcomes.groups)) if outcomes.grouped else None,
        weights=weights._asdict(),
        delta=delta,
        cost_unit=outcomes.cost_unit or trained_unit,
        best_fixed=best_fixed,
        gain=gains[best_fixed],
        against=against,
        goal=against.toward(controller.goal),
        certified=certificate.status == "holds",
        certificate=certificate,
        rows_needed=certificate.rows_needed,
        fixed=fixed_figures(outcomes, weights, gains),
        deployed=comparison,
    )
    return figures, caveats


def fixed_figures(
    outcomes: Outcomes, weights: Weights, gains: dict[str, Range]
) -> dict[str, Fixed]:
    """Return the figures of always taking each action, with the controller's gain over it."""
    figures = {}
    for action in outcomes.actions:
        point = Results.always(action, outcomes).point(weights, outcomes.actions)
        figures[action] = Fixed(**dict(point), gain=gains[action])
    return figures


def _seen(controller: Controller, outcomes: Outcomes, verdict: dict[str, Any]) -> Bools:
    """Mark the rows that the controller was made from."""
    fingerprints = controller.file.fingerprints
    seen = seen_rows(fingerprints, outcomes)
    if seen.any() or any(fingerprint.by != "id" for fingerprint in fingerprints):
        return seen
    # Where rows have nothing else to be told by, the whole table still has its size and its means.
    accuracy = dict(zip(outcomes.actions, outcomes.correct.mean(axis=0), strict=True))
    is_same_table = verdict.get("n") == len(outcomes) and all(
        math.isclose(fixed["accuracy"], accuracy.get(action, -1))
        for action, fixed in verdict["fixed"].items()
    )
    return np.full(len(outcomes), is_same_table)


def _refuse_untestable(controller: Controller, goal: Goal, outcomes: Outcomes) -> None:
    if goal.kind == "budget" and not Results.always(goal.baseline, outcomes).cost.any():
        raise InputError(
            f"{goal.baseline} costs nothing in this table, so no share of its bill can be checked"
        )
    if any(constraint.seconds for constraint in goal.constraints):
        outcomes.require_times(controller.policy.reachable)


def _worst_case(controller: Controller, outcomes: Outcomes, unit_ratio: float) -> WorstCase:
    """Cap each source at its dearest call, in this table or in the one that certified the controller."""
    worst = WorstCase.of(outcomes, priced=outcomes)
    stored_caps = controller.certificate.caps if controller.certificate else {}
    caps = {
        source: max(cap, stored_caps.get(source, 0) / unit_ratio)
        for source, cap in worst.caps.items()
    }
    return replace(worst, caps=caps)


def _rivals_cut_short(goal: Goal, table: Outcomes) -> dict[str, int]:
    """Count the answers that were cut short, of each action whose accuracy the goal compares with."""
    rivals = {
        constraint.against
        for constraint in goal.constraints
        if constraint.figure in ("accuracy_change", "gain")
    }
    counts = table.conditions.cut_short
    return {action: count for action, count in counts.items() if action in rivals}


def _can_recognise_rows(controller: Controller, frame: pd.DataFrame) -> bool:
    """Whether any of the controller's fingerprints can be looked for in this table."""
    fingerprints = controller.file.fingerprints
    return any(fingerprint.by != "id" or "id" in frame for fingerprint in fingerprints)


def _new_levels(controller: Controller, outcomes: Outcomes) -> Iterator[NewLevels]:
    guard = controller.policy.guard
    if guard is None:
        return
    constraints = controller.goal.constraints if controller.goal else ()
    protected = [constraint.segment for constraint in constraints if constraint.segment]
    for column, free in guard.free.items():
        known = {*free, *(segment.level for segment in protected if segment.column == column)}
        levels = outcomes.labels(column)
        new = levels[~levels.isin(known)]
        if len(new):
            yield NewLevels(column, rows=len(new), example=new.iloc[0])
