"""Works out what one controller is held to: its baseline, and the constraints against that.

The command's flags come first, then the controller's own goal. A controller that was selected by
weights has no goal, and must beat each single action that its certificate says it beats.
"""

from collections.abc import Mapping
from typing import NamedTuple

from regime.errors import InputError
from regime.gateway.settings import Pilot
from regime.live.monitor.promise import Promise
from regime.live.traffic import Traffic
from regime.runtime.endpoints import ModelEntry
from regime.runtime.goal import Constraint, Goal
from regime.runtime.names import ABSTAIN, match_key
from regime.selection.request import SelectionRequest


class WatchedTerms(NamedTuple):
    baseline: str
    on_average: list[Constraint]  # over all the requests; under weights, one for each rival
    beyond_the_average: list[Constraint]  # the floors of segments, and limits on latency
    absent_rivals: list[str]  # actions that it should beat, but that the gateway cannot run


def watched_terms(
    promise: Promise,
    traffic: Traffic,
    asked: SelectionRequest,
    models: Mapping[str, ModelEntry],
    pilot: Pilot | None,
    *,
    serving: bool,
) -> WatchedTerms:
    """Work out the baseline and the constraints that the monitor holds a controller to.

    `asked` holds the command's flags. If it names a baseline that the controller lacks, that is an
    error for the one that is `serving`, and is ignored for an earlier one.
    """
    # A gateway needs no model for an action that the controller never takes.
    at_hand = {ABSTAIN, *models}.union(*(sample.answers for sample in traffic.samples.values()))
    baseline = _baseline(promise, asked, models, at_hand, serving=serving)
    goal = _goal(promise, asked, baseline, pilot if traffic.piloted else None)

    rivals = []
    if not (goal or asked.baseline):
        rivals = [action for action in (promise.baseline, *promise.other_rivals) if action]
    if not goal:
        others = [action for action in rivals if action in at_hand and action != baseline]
        goal = Goal.beating([baseline, *others])

    beyond = list(promise.goal.beyond_the_average) if promise.goal else []
    return WatchedTerms(
        baseline=baseline,
        on_average=[constraint for constraint in goal.constraints if constraint not in beyond],
        beyond_the_average=beyond,
        absent_rivals=[action for action in rivals if action not in at_hand],
    )


def _baseline(
    promise: Promise,
    asked: SelectionRequest,
    models: Mapping[str, ModelEntry],
    at_hand: set[str],
    *,
    serving: bool,
) -> str:
    """Choose the action that was asked for; or else the promised one; or else the dearest."""
    actions = list(promise.controller.actions if promise.controller else models)
    if asked.baseline:
        for action in actions:
            if match_key(action) == match_key(asked.baseline):
                return action
        if serving:
            raise InputError(f"baseline {asked.baseline!r}: the actions are {', '.join(actions)}")
    if promise.baseline and (promise.goal or promise.baseline in at_hand):
        return promise.baseline

    def input_and_output_price(action: str) -> float:
        return sum((models[action].price or ())[:2])

    last_first = (action for action in reversed(actions) if action in models)
    return max(last_first, key=input_and_output_price, default=actions[-1])


def _goal(
    promise: Promise, asked: SelectionRequest, baseline: str, pilot: Pilot | None
) -> Goal | None:
    """Choose the goal, against `baseline`. None if there are only weights."""
    if asked.limit:
        return Goal.of(*asked.limit, baseline)
    goal = promise.goal
    if pilot and pilot.budget is None and promise.always_takes(baseline):
        # The goal in the baseline's own controller is to lose nothing, which is not the pilot's.
        goal = Goal.of(*pilot.limit, pilot.baseline)
    if goal and goal.baseline != baseline:
        return Goal.of(goal.kind, goal.limit, baseline)
    return goal
