"""Compares the controller that is evaluated with another, such as the deployed one, on the same rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from regime.certification import findings
from regime.certification.certifier import Evidence
from regime.certification.results import Results, Rows
from regime.errors import InputError
from regime.runtime.certificate import Range
from regime.runtime.controller import Controller
from regime.runtime.figures import Point
from regime.runtime.names import match_key
from regime.runtime.policy import Policy
from regime.selection.evaluation.alignment import aligned
from regime.table.outcomes import Outcomes


class Deployed(Point):
    """The other controller's figures. The changes are from it to the one evaluated."""

    controller: str  # its id
    same_action: float  # the share of the rows on which the two take the same action
    accuracy_change: Range
    bill_share: Range | None  # None if it costs nothing
    gain: Range


def rows_for_deployed(deployed: Controller, table: Outcomes, frame: pd.DataFrame) -> Rows:
    """Return the table as the other controller reads it."""
    never_taken = set(deployed.actions) - deployed.policy.reachable  # a gateway may not sample them
    try:
        return Rows(aligned(deployed, table, never_taken), deployed.read(frame))
    except InputError as error:
        problems = (f"the controller to compare with: {problem}" for problem in error.problems)
        raise InputError(*problems) from error


def compare_with_deployed(
    evidence: Evidence, rows: Rows, deployed: Controller, deployed_rows: Rows, delta: float
) -> Deployed:
    """Return the deployed controller's figures, and how the evaluated one differs from it.

    `evidence` is from `rows`. `deployed_rows` are the same rows, as the deployed controller reads
    them.
    """
    results = Results.of(deployed.policy, deployed_rows)
    with_deployed = _as_fixed_action(evidence, deployed.id, results)
    against = findings.against(with_deployed, deployed.id, delta)

    ours = _actions_taken(evidence.policy, rows)
    theirs = _actions_taken(deployed.policy, deployed_rows)
    same_action = sum(
        our_share * their_share * (our_action == their_action).mean()
        for our_share, our_action in ours
        for their_share, their_action in theirs
    )
    return Deployed(
        **dict(results.point(evidence.weights, deployed.actions)),
        controller=deployed.id,
        same_action=same_action,
        accuracy_change=against.accuracy_change,
        bill_share=against.bill_share,
        gain=findings.gain(with_deployed, deployed.id, delta),
    )


def _as_fixed_action(evidence: Evidence, name: str, results: Results) -> Evidence:
    """Add a controller's results as one more fixed action, so that it gets the ranges that those do."""
    outcomes = evidence.outcomes
    outcomes = replace(
        outcomes,
        actions=(name, *outcomes.actions),
        correct=np.column_stack((results.correct, outcomes.correct)),
        risk=np.column_stack((results.risk, outcomes.risk)),
        source_cost=np.column_stack((results.cost, outcomes.source_cost)),
        seconds=None,
        first_token=None,
    )
    caps = {**evidence.worst.caps, name: float(results.cost.max())}
    return replace(evidence, outcomes=outcomes, worst=replace(evidence.worst, caps=caps))


def _actions_taken(policy: Policy, rows: Rows) -> list[tuple[float, np.ndarray]]:
    """For each branch of a random mix: its share, and the name of each row's action."""
    names = np.array([match_key(action) for action in policy.actions])
    return [(share, names[branch.route(rows.batch).action]) for share, branch in policy.branches]
