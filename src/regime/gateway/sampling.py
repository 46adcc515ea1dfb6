"""Running a sampled request's other actions once its caller has been answered."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

from regime.gateway.asking import Asked
from regime.gateway.deployment import Deployment
from regime.gateway.failures import MISSHAPEN, Failure
from regime.gateway.orders import fingerprint
from regime.gateway.records import Call, Request, Sample, bill
from regime.gateway.route import Draw
from regime.gateway.state import State
from regime.models.conversation import Json
from regime.runtime import replies
from regime.runtime.names import TEXT


def start(
    state: State,
    deployment: Deployment,
    draw: Draw,
    request: Request,
    asked: Asked,
    inputs: Mapping[str, Any],
    in_hand: dict[str, Json],
) -> None:
    """Every sampled request gets one record, which says why if its other actions did not run."""
    # A pilot must see a failure as its caller met it, so it gives that model no second try.
    reused = [call for call in request["calls"] if call["action"] in in_hand or draw.allowance]
    asked_already = {call["action"] for call in reused}
    calls: list[Call] = []
    copy = replace(asked, copy=True)

    async def ask(action: str) -> None:
        with suppress(Failure):  # the call's record has the error
            in_hand[action] = (await state.upstreams[action].ask(copy, calls, logprobs=True)).reply

    async def ask_the_others() -> None:
        await asyncio.gather(
            *(ask(action) for action in draw.models if action not in asked_already)
        )

    def write(skipped: str | None) -> None:
        every = [call | {"background": False} for call in reused]
        every += [call | {"background": True} for call in calls]
        sample = Sample(
            kind="sample",
            id=request["id"],
            time=request["time"],
            controller=request["controller"],
            session=request["session"],
            route=request["route"],
            sample_rate=request["sample_rate"],
            action=request["action"],
            fallback=request["fallback"],
            cost=request["cost"],
            background_cost=bill(calls),
            skipped=skipped,
            signals={**inputs, **_signals(deployment, in_hand, every)},
            calls=every,
        )
        if "api" in request:
            sample["api"] = request["api"]
        if "name" in request:
            sample["name"] = request["name"]
        if draw.allowance:
            draw.allowance.end(sample["background_cost"])
            sample["tied"] = bool(asked.answered_tool)
            sample["run"] = {
                key: fingerprint(deployment.settings.models[key]) for key in draw.models
            }
        if state.settings.keeps_text(sampled=True) and not skipped:
            sample["prompt"] = cast(Any, asked.api.as_chat(asked.body))
            sample["calls"] = [with_answer(call, in_hand) for call in every]
        else:
            sample["signals"].pop(TEXT, None)
        state.log.write(sample)
        state.metrics.calls(calls, "sample")
        whole = not any(call["error"] for call in every)
        state.metrics.count("samples_total", skipped or ("complete" if whole else "incomplete"))

    def done(task: asyncio.Task[None]) -> None:
        state.samples.discard(task)
        write("shutdown" if task.cancelled() else None)

    if request["error"]:
        write("unanswered")
    elif asked.unrepeatable:
        write(asked.unrepeatable)
    elif len(state.samples) >= state.settings.limits.samples:
        write("overloaded")
    else:
        task = asyncio.create_task(ask_the_others())
        state.samples.add(task)
        task.add_done_callback(done)


def with_answer(call: Call, in_hand: Mapping[str, Json]) -> Call:
    if call["error"] or call["action"] not in in_hand:
        return call
    choice = in_hand[call["action"]]["choices"][0]
    try:
        answer, text = replies.answer_or_refusal(choice), replies.text(choice)
        stopped = choice.get("finish_reason") in ("length", "content_filter")
        if answer == text and not stopped and not choice["message"].get("refusal"):
            return call | {"answer": answer}
        # The answer alone would hide from a labeller the text beside a call, a refusal, or a cut.
        message = {name: choice["message"].get(name) for name in ("tool_calls", "refusal")}
        whole = {
            "message": message | {"content": text},
            "finish_reason": choice.get("finish_reason"),
        }
        return call | {"answer": answer, "reply": whole}
    except MISSHAPEN:
        return call | {"error": "broken_reply"}


def _signals(deployment: Deployment, in_hand: Mapping[str, Json], calls: list[Call]) -> Json:
    """Of the replies that can be read. The others' calls are marked."""
    readable = {}
    for call in calls:
        if (action := call["action"]) in in_hand and action in deployment.models:
            try:
                deployment.signals({action: in_hand[action]})
                readable[action] = in_hand[action]
            except MISSHAPEN:
                call["error"] = "broken_reply"
    return deployment.signals(readable) if readable else {}
