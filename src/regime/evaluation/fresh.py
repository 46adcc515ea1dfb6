"""A stored controller on a table that it was not made from: evaluation.json."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from regime import formats
from regime.arrays import Bools
from regime.certification import findings
from regime.certification.certifier import Evidence, WorstCase
from regime.certification.results import Results, Rows
from regime.errors import InputError
from regime.evaluation.breakdown import Breakdown, breakdown
from regime.evaluation.fingerprints import seen
from regime.runtime.certificate import Certificate, Range
from regime.runtime.conditions import cut_short
from regime.runtime.controller import Controller
from regime.runtime.figures import Against, Fixed, GoalFigures, Point, Routed
from regime.runtime.goal import Goal
from regime.runtime.names import ABSTAIN, match_key
from regime.runtime.policy import Policy
from regime.runtime.pricing import Weights, cheapest
from regime.table.outcomes import Outcomes

_OWN_TABLE = (
    "These are the rows that the controller was made from, so they certify nothing, and its "
    "accuracy on them may be too high. Evaluate it on other rows."
)
_LEFT_OUT = "{:,} of the table's {:,} rows were left out, as the controller was, or may have been, made from them."
_UNRECOGNISABLE = "The rows that the controller was made from cannot be told from others, so these are taken to be new."


class Deployed(Point):
    """Another controller on the same rows. The changes are from it to the one evaluated."""

    controller: str  # its id
    same_action: float  # the share of the rows on which the two take the same action
    accuracy_change: Range
    bill_share: Range | None  # None if it costs nothing
    gain: Range


class EvaluationFile(Breakdown, Routed):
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
    notes: list[str]


def evaluate_on(
    controller: Controller,
    table: Outcomes,
    frame: pd.DataFrame,
    delta: float,
    verdict: dict[str, Any],
    deployed: Controller | None = None,
) -> EvaluationFile:
    """`frame` holds the signals of `table`. `verdict` is what is known of the controller's own."""
    outcomes, notes = aligned(controller, table)
    protected = controller.goal.protected if controller.goal else ()
    outcomes = outcomes.as_categories(protected)
    rows, weights = Rows(outcomes, controller.read(frame)), controller.weights
    trained_unit = controller.cost_unit or verdict.get("cost_unit")
    # Our cost weight and caps are so much a dollar, in any table.
    rate = outcomes.cost_unit / trained_unit if trained_unit and outcomes.cost_unit else 1.0
    weights = weights._replace(cost=weights.cost * rate)
    if outcomes.cost_unit and not (trained_unit or controller.goal):
        notes.append(
            "The controller's own cost unit is not known, so its cost weight is applied to this "
            "table's costs as they stand."
        )
    known = _seen(controller, outcomes, verdict)
    if known.any():
        notes.insert(0, _OWN_TABLE if known.all() else _LEFT_OUT.format(known.sum(), len(known)))
    elif not any(own.by != "id" or "id" in frame for own in controller.file.fingerprints):
        notes.append(_UNRECOGNISABLE)
    kept = outcomes.id_order if known.all() else outcomes.id_order[~known[outcomes.id_order]]
    rows = rows.take(kept)
    outcomes, actions = rows.outcomes, outcomes.actions

    losses = weights.loss(outcomes.correct, outcomes.risk, outcomes.cost)
    best = actions[cheapest(losses.mean(axis=0), weights)]
    goal = controller.goal or Goal.beating(actions)
    baseline = controller.goal.baseline if controller.goal else best
    if goal.kind == "budget" and not Results.always(baseline, outcomes).cost.any():
        raise InputError(
            f"{baseline} costs nothing in this table, so no share of its bill can be checked"
        )
    if any(own.seconds for own in goal.constraints):
        outcomes.require_times(controller.policy.reachable)
    worst = WorstCase.of(outcomes, priced=outcomes)
    stored = controller.certificate.caps if controller.certificate else {}
    caps = {source: max(cap, stored.get(source, 0) / rate) for source, cap in worst.caps.items()}
    evidence = Evidence.of(controller.policy, rows, replace(worst, caps=caps), weights)

    certificate, against, gains = findings.findings(evidence, goal, baseline, delta)
    detail = breakdown(evidence, goal, baseline, certificate)
    rivals = {own.against for own in goal.constraints if own.figure in ("accuracy_change", "gain")}
    unfair = [cut_short(a, count) for a, count in table.conditions.cut_short.items() if a in rivals]
    notes += [*unfair, *_unseen_levels(controller, outcomes)]
    if (known.all() or unfair) and controller.policy.reachable != {baseline}:
        certificate = certificate.untested()
    elif certificate.status == "unknown":
        needed = findings.rows_needed(evidence, goal, delta, len(outcomes))
        certificate = certificate.model_copy(update={"rows_needed": needed})
    versus = None
    if deployed:
        its_rows = _rows_of(deployed, table, frame).take(kept)
        versus = _versus(evidence, rows, deployed, its_rows, delta)
    return EvaluationFile(
        **dict(evidence.results.routed(weights, actions)),
        **dict(detail),
        controller=controller.id,
        family=controller.family,
        n=len(outcomes),
        seen=known.sum(),
        groups=len(np.unique(outcomes.groups)) if outcomes.grouped else None,
        weights=weights._asdict(),
        delta=delta,
        cost_unit=outcomes.cost_unit or trained_unit,
        best_fixed=best,
        gain=gains[best],
        against=against,
        goal=against.toward(controller.goal),
        certified=certificate.status == "holds",
        certificate=certificate,
        rows_needed=certificate.rows_needed,
        fixed=fixed_figures(outcomes, weights, gains),
        deployed=versus,
        notes=[*notes, *outcomes.notes],
    )


def _unseen_levels(controller: Controller, outcomes: Outcomes) -> Iterator[str]:
    guard, floors = (
        controller.policy.guard,
        controller.goal.beyond_the_average if controller.goal else (),
    )
    for column, free in guard.free.items() if guard else ():
        known = {
            *free,
            *(own.segment.level for own in floors if own.segment and own.segment.column == column),
        }
        if len(new := outcomes.labels(column)[lambda labels, known=known: ~labels.isin(known)]):
            yield (
                f"{len(new):,} rows have a level of {column} that the controller has not seen, such as "
                f"{new.iloc[0]!r}. They went to the baseline."
            )


def _seen(controller: Controller, outcomes: Outcomes, verdict: dict[str, Any]) -> Bools:
    stored = controller.file.fingerprints
    if (found := seen(stored, outcomes)).any() or any(own.by != "id" for own in stored):
        return found
    # Where rows have nothing else to be told by, the whole table still has its size and its means.
    means = dict(zip(outcomes.actions, outcomes.correct.mean(axis=0), strict=True))
    same = verdict.get("n") == len(outcomes) and all(
        math.isclose(fixed["accuracy"], means.get(action, -1))
        for action, fixed in verdict["fixed"].items()
    )
    return np.full(len(outcomes), same)


def _rows_of(deployed: Controller, table: Outcomes, frame: pd.DataFrame) -> Rows:
    never_taken = set(deployed.actions) - deployed.policy.reachable  # a gateway may not sample them
    try:
        return Rows(aligned(deployed, table, never_taken)[0], deployed.read(frame))
    except InputError as error:
        raise InputError(
            *(f"the controller to compare with: {p}" for p in error.problems)
        ) from error


def _versus(
    ours: Evidence, rows: Rows, deployed: Controller, its_rows: Rows, delta: float
) -> Deployed:
    """Taken as one more fixed action, the other controller gets the ranges that those do."""
    theirs, outcomes, name = Results.of(deployed.policy, its_rows), ours.outcomes, deployed.id
    outcomes = replace(
        outcomes,
        actions=(name, *outcomes.actions),
        correct=np.column_stack((theirs.correct, outcomes.correct)),
        risk=np.column_stack((theirs.risk, outcomes.risk)),
        source_cost=np.column_stack((theirs.cost, outcomes.source_cost)),
        seconds=None,
        first_token=None,
    )
    worst = replace(ours.worst, caps={**ours.worst.caps, name: float(theirs.cost.max())})
    evidence = replace(ours, outcomes=outcomes, worst=worst)

    def taken(policy: Policy, rows: Rows) -> list[tuple[float, np.ndarray]]:
        names = np.array([*map(match_key, policy.actions)])
        return [(share, names[own.route(rows.batch).action]) for share, own in policy.branches]

    same = sum(
        share * its_share * (action == its_action).mean()
        for share, action in taken(ours.policy, rows)
        for its_share, its_action in taken(deployed.policy, its_rows)
    )
    return Deployed(
        **dict(theirs.point(ours.weights, deployed.actions)),
        controller=name,
        same_action=same,
        **findings.against(evidence, name, delta).model_dump(exclude={"baseline"}),
        gain=findings.gain(evidence, name, delta),
    )


def fixed_figures(
    outcomes: Outcomes, weights: Weights, gains: dict[str, Range]
) -> dict[str, Fixed]:
    points = (
        Results.always(a, outcomes).point(weights, outcomes.actions) for a in outcomes.actions
    )
    return {
        a: Fixed(**dict(p), gain=gains[a]) for a, p in zip(outcomes.actions, points, strict=True)
    }


def aligned(
    controller: Controller, outcomes: Outcomes, unread: Collection[str] = ()
) -> tuple[Outcomes, list[str]]:
    """The table with the controller's actions first, in its order and spelling; and what was left out.

    The table may lack the actions in `unread`, whose columns are then mere filler.
    """
    place = {match_key(source): at for at, source in enumerate(outcomes.sources)}
    have = {match_key(action) for action in (*outcomes.actions, *unread)}
    probes = tuple(source for source in controller.sources if source not in controller.actions)
    missing = [f"{a}.correct" for a in controller.actions if match_key(a) not in have]
    missing += [f"{probe}.*" for probe in probes if match_key(probe) not in place]
    if missing:
        raise InputError(
            *(
                f"column {name}: missing; evaluating needs the outcomes of every action and source "
                "that the controller has"
                for name in missing
            )
        )
    actions = [place.get(match_key(action), 0) for action in controller.actions]
    others = [a for at, a in enumerate(outcomes.actions) if at not in actions and a != ABSTAIN]
    sources = actions + [place[match_key(probe)] for probe in probes]
    kept = replace(
        outcomes,
        actions=controller.actions,
        probes=probes,
        direct=0,
        correct=outcomes.correct[:, actions],
        risk=outcomes.risk[:, actions],
        source_cost=outcomes.source_cost[:, sources],
        seconds=None if outcomes.seconds is None else outcomes.seconds[:, sources],
        first_token=None if outcomes.first_token is None else outcomes.first_token[:, sources],
    )
    note = (
        f"Left out of every comparison, as the controller does not know them: {', '.join(others)}. "
        "To weigh them, select again."
    )
    return kept, [note] if others else []
