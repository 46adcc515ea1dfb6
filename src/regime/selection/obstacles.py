"""Finds the constraints that keep a goal of several from being met."""

import numpy as np

from regime.certification import betting, findings
from regime.certification.certifier import rungs_passed
from regime.runtime.goal import Constraint
from regime.runtime.policy import Policy
from regime.runtime.stored import Stored
from regime.selection.choice import ControllerChoice


class Obstacle(Stored):
    """A constraint that keeps a goal of several from being met."""

    constraint: Constraint
    rows_needed: int | None  # None if it seems to be broken


def obstacles(choice: ControllerChoice) -> list[Obstacle]:
    """Return the constraints that the nearest miss did not pass. A goal that is met has none.

    The nearest miss is the first policy that more rows would certify: the rung that failed, or else one
    of those that the goal's average alone allows.
    """
    if choice.certified or not choice.goal.beyond_the_average:
        return []
    failed_rungs = choice.ladder[choice.passed : choice.passed + 1]
    failed = [choice.shortlist.rows.policy(rung) for rung in failed_rungs]
    misses = []
    for policy in (*failed, *_allowed_on_average(choice)):
        unmet = _unmet(choice, policy)
        if unmet and all(obstacle.rows_needed for obstacle in unmet):
            return unmet
        misses.append(unmet)

    # Rows cannot help. Name what seems to be broken, first in what the average alone would deliver.
    for unmet in (*misses[len(failed) :], *misses[: len(failed)]):
        broken = [obstacle for obstacle in unmet if obstacle.rows_needed is None]
        if broken:
            return broken
    return []


def _allowed_on_average(choice: ControllerChoice) -> list[Policy]:
    """Return the rungs that pass without the floors and deadlines, the furthest first.

    If none passes, the first rung stands in.
    """
    table = choice.table
    goal = choice.goal.on_average
    rungs = table.ladder(choice.shortlist, goal, choice.request.steps, choice.delta)
    policies = [choice.shortlist.rows.policy(rung) for rung in rungs]
    passed = rungs_passed(policies, goal, table.held_out, table.worst, choice.delta)
    return policies[: max(passed, 1)][::-1]


def _unmet(choice: ControllerChoice, policy: Policy) -> list[Obstacle]:
    """Return the constraints that the policy does not pass, with the rows that each would need."""
    slack = choice.on_held_out(policy).slack(choice.goal)
    rows = len(choice.table.outcomes)
    return [
        Obstacle(
            constraint=choice.goal.constraints[index],
            rows_needed=findings.rows_for(slack[index], choice.delta, rows),
        )
        for index in np.flatnonzero(~betting.passes(slack, choice.delta))
    ]
