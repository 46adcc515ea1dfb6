"""The rules that decide, beside the controller, which model a request goes to.

Throughout, `kept` is the model that the request's conversation is on, and `tool_caller` is the
model that called the tool whose result the request brings.
"""

import math
from collections.abc import Mapping
from typing import Any

from regime.gateway.deployment import Deployment
from regime.gateway.failures import CONTROLLER, Failure
from regime.gateway.records import Request
from regime.models.conversation import Json
from regime.models.dialect import token_limit
from regime.runtime import replies
from regime.runtime.endpoints import token_counts
from regime.runtime.goal import Goal
from regime.runtime.names import split
from regime.runtime.scope import Habit

_CANNOT_BE_ROUTED = ("unknown_state", "side_effects", "no_logprobs")  # as a failure's reason


def bound_model(
    deployment: Deployment,
    record: Request,
    inputs: Mapping[str, Any],
    *,
    tool_caller: str | None,
    kept: str | None,
    pinned: bool,
) -> str | None:
    """Return the model that this turn must go to, or None if the controller may choose.

    A tool's result goes back to the model that called the tool. Under a pilot, a turn may also be
    bound to the baseline (see `Habit`), and one beyond the tested scope is marked so in its record.
    A pilot replays these rules in its test.
    """
    pilot = deployment.settings.pilot
    if not pilot or pinned:
        return _model_for_tool_result(deployment, tool_caller, pinned)
    controller = deployment.controller
    goal = controller.goal or Goal.of(*pilot.limit, pilot.baseline)
    habit = Habit.of(goal, controller.file.conditions.scope)
    if habit.limit and not habit.limit.covers(record.get("turn", 0), record.get("age", 0)):
        if deployment.only_model != pilot.baseline:
            record["beyond_scope"] = True
        return pilot.baseline
    if tool_caller and not deployment.keeps_on_baseline(inputs):
        return _model_for_tool_result(deployment, tool_caller, pinned)
    if habit.stays and kept == pilot.baseline:
        return pilot.baseline
    return None


def _model_for_tool_result(
    deployment: Deployment, tool_caller: str | None, pinned: bool
) -> str | None:
    """Return the model for a request that brings a tool's result, or None to leave that open.

    It is the model that called the tool, unless the controller no longer uses that one. Then a
    pilot's baseline or a pin takes over at once, since any model can read such a result. With
    neither, the model that called the tool still answers.
    """
    if not tool_caller or tool_caller in deployment.controller.policy.reachable:
        return tool_caller
    if pinned:
        return None
    pilot = deployment.settings.pilot
    return pilot.baseline if pilot else tool_caller


def flaw_in(
    reply: Json, model: str, body: Json, deployment: Deployment, signals: Mapping[str, Any]
) -> str | None:
    """Return why a reply's signals cannot be taken for confidence, in a word for the log, or None."""
    choice = reply["choices"][0]
    if not replies.answer(choice).strip():
        return "empty_reply"
    if deployment.tested_live:
        return None

    limit = token_limit(body)
    _, output_tokens = token_counts(reply.get("usage"))
    # Any model would stop at the caller's own limit. An unknown count, NaN, is taken to reach it.
    met_callers_limit = isinstance(limit, int) and not output_tokens < limit
    finish_reason = choice.get("finish_reason")
    if finish_reason == "content_filter" or (finish_reason == "length" and not met_callers_limit):
        return "cut_off"

    for name in deployment.reads:
        if split(name)[0] != model or not math.isnan(signals[name]):
            continue
        # Some servers give no logprobs with a call of a tool, in a study too.
        if not (choice["message"].get("tool_calls") and deployment.may_lack(name)):
            return "no_logprobs" if model in deployment.needs_logprobs else "no_signal"
    return None


def fallback_order(
    deployment: Deployment, failure: Failure, answered: list[str], *, kept: str | None, pinned: bool
) -> list[str]:
    """Return the actions to try after a failure, in order.

    First is the pinned model, or else the conversation's. Under a pilot, or for a request that
    cannot be routed, the baseline replaces the conversation's model.

    Next come each `fallback`, the baseline, and the models that have `answered`, the latest first.
    Last are the controller's other models, the strongest first.
    """
    settings = deployment.settings
    cannot_be_routed = failure.source == CONTROLLER and failure.reason in _CANNOT_BE_ROUTED
    if pinned and deployment.only_model:
        first: str | None = deployment.only_model
    elif settings.pilot or cannot_be_routed:
        # A pilot's test assumes this, and what cannot be routed is not for a `fallback` to take.
        first = deployment.baseline
    else:
        first = kept

    others = deployment.ranked
    if settings.pilot or pinned:
        others = [model for model in others if model in deployment.controller.policy.reachable]
    order = (first, *settings.fallback, deployment.baseline, *reversed(answered), *reversed(others))
    return [action for action in dict.fromkeys(order) if action is not None]
