"""Running a sampled request's other actions once its caller has been answered."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Any, cast

from regime.gateway.answering import answer_of
from regime.gateway.asking import Asked
from regime.gateway.deployment import Deployment
from regime.gateway.drawing import Draw
from regime.gateway.failures import MISSHAPEN, Failure
from regime.gateway.orders import fingerprint
from regime.gateway.records import Call, Request, Sample, bill
from regime.gateway.state import State
from regime.models.api import Assembly
from regime.models.conversation import EXTRA, Json, anonymous, beside_the_text, other_fields
from regime.models.errors import CallError
from regime.runtime import replies
from regime.runtime.names import TEXT

# The optional fields that a sample's record repeats from its request's.
_REPEATED = ("api", "name", "opening", "turn", "age", "history_tokens", "moved")

_say = logging.getLogger("regime")


class Sampling:
    """One sampled request. It gets one record, which says why if its other actions did not run."""

    def __init__(
        self,
        state: State,
        deployment: Deployment,
        request: Request,
        asked: Asked,
        inputs: Mapping[str, Any],
        in_hand: dict[str, Json],
    ) -> None:
        self._state = state
        self._deployment = deployment
        self._request = request
        self._copy = replace(asked, copy=True)
        self._inputs = inputs
        self._in_hand = in_hand
        self._draw: Draw | None = None
        self._reused: list[Call] = []  # of the request's own calls
        self._background: list[Call] = []
        self._estimates: dict[str, float] = {}  # dollars, for each model whose call may be billed
        self._skipped: str | None = None

    def start(self, draw: Draw | None) -> None:
        """Run the other models in the background. A pilot's `draw` says which, and holds their room."""
        self._draw = draw
        calls = self._request["calls"]
        if draw:
            # A pilot must see a failure as its caller met it, so that model gets no second try.
            self._reused = calls
            models = draw.offer.models
        else:
            self._reused = [call for call in calls if call["action"] in self._in_hand]
            models = self._deployment.models
        tried = {call["action"] for call in self._reused if call["error"] != "cancelled"}
        self._skipped = self._reason_to_skip()
        if self._skipped:
            self._finish()
            return
        task = asyncio.create_task(self._run([model for model in models if model not in tried]))
        self._state.room.enter(task, self._copy.size)
        task.add_done_callback(self._done)

    def _reason_to_skip(self) -> str | None:
        """Return why the other models are not to be run, in a word for the log, or None."""
        error = self._request["error"]
        # No model would have been sent a request that the gateway itself could not read.
        if error == "invalid_request" or (error and not self._draw):
            return "unanswered"
        if self._copy.unrepeatable or self._draw:
            return self._copy.unrepeatable
        return self._state.room.refusal(self._copy.size)

    async def _run(self, models: list[str]) -> None:
        """Call these models at once. Under a pilot, skip them unless the money can be booked."""
        if draw := self._draw:
            estimates = await draw.drawer.reserve(draw, models, self._copy, self._reused)
            if estimates is None:
                self._skipped = "no_room"
                return
            self._estimates = estimates
        async with asyncio.TaskGroup() as calls:
            for model in models:
                calls.create_task(self._ask(model))

    async def _ask(self, model: str) -> None:
        """Call one model and keep its reply. If it fails unbilled, drop its estimated cost."""
        try:
            if self._draw and self._request["stream"]:
                self._in_hand[model] = await self._stream(model)
            else:
                upstream = self._state.upstreams[model]
                answer = await upstream.ask(self._copy, self._background, logprobs=True)
                self._in_hand[model] = answer.reply
        except Failure as failure:  # the call's record has the error
            was_refused = failure.reason.startswith("http_") and not failure.broke_off
            if failure.never_began or was_refused:
                self._estimates.pop(model, None)

    async def _stream(self, model: str) -> Json:
        """Stream as the caller did, so that the model meets the same faults."""
        api = self._copy.api
        assembly = api.assembly(self._copy.body, text=True)
        upstream = self._state.upstreams[model]
        events = upstream.stream(self._copy, self._background, assembly, logprobs=True)
        async with aclosing(events):
            async for _ in events:
                pass
        call = next(call for call in self._background if call["action"] == model)
        try:
            reply = answer_of(api, assembly.reply()).reply
            mark_if_blank(call, assembly, reply)
        except (CallError, *MISSHAPEN) as error:
            mark_broken(call, assembly)
            raise Failure(model, "broken_reply") from error
        return reply

    def _done(self, task: asyncio.Task[None]) -> None:
        self._skipped = self._state.room.leave(task) or self._skipped
        if not task.cancelled() and (error := task.exception()):
            _say.error("A sample failed.", exc_info=error)
        self._finish()

    def _finish(self) -> None:
        """Settle the sample's money, and log and count it."""
        if draw := self._draw:
            dollars = sum(map(self._charge, self._background))
            draw.drawer.end(draw, self._background, dollars, gradable=not self._skipped)
        sample = self._record()
        self._state.log.write(sample)
        self._state.metrics.calls(self._background, "sample")
        is_whole = not any(call["error"] for call in sample["calls"])
        result = "complete" if is_whole else "incomplete"
        self._state.metrics.count("samples_total", self._skipped or result)

    def _charge(self, call: Call) -> float:
        """Return what a call counts towards max_spend. A provider bills for one that was cut off, too."""
        if call["cost"] is not None and not call["error"]:
            return call["cost"]
        return max(call["cost"] or 0, self._estimates.get(call["action"], 0))

    def _record(self) -> Sample:
        """Build the sample's line for the log, with the request's calls and its own."""
        request = self._request
        calls = [call | {"background": False} for call in self._reused]
        calls += [call | {"background": True} for call in self._background]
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
            background_cost=bill(self._background),
            skipped=self._skipped,
            signals={**self._inputs, **_signals(self._deployment, self._in_hand, calls)},
            calls=calls,
        )
        repeated = {name: value for name, value in request.items() if name in _REPEATED}
        sample.update(cast(Any, repeated))
        if self._draw:
            entries = self._draw.plan.route.models
            sample["run"] = {key: fingerprint(entries[key]) for key in self._draw.offer.models}
            sample["tied"] = bool(self._copy.answered_tool)
            sample["error"] = request["error"]
            sample["seconds"] = request["seconds"]
        if self._state.settings.keeps_text(sampled=True) and not self._skipped:
            sample["prompt"] = cast(Any, self._copy.api.as_chat(self._copy.body))
            sample["calls"] = [with_answer(call, self._in_hand) for call in calls]
        else:
            sample["signals"].pop(TEXT, None)
        return sample


def mark_broken(call: Call, assembly: Assembly) -> None:
    """Mark a stream that came to its end, and whose pieces make no reply."""
    call["error"] = "broken_reply"
    if assembly.has_output:
        call["broke_off"] = True


def mark_if_blank(call: Call, assembly: Assembly, reply: Json) -> None:
    """Mark a call as `broke_off` if its stream sent output, but only reasoning or spaces.

    Once output has been sent, no other model can take over.
    """
    if assembly.has_output and not replies.answer_or_refusal(reply["choices"][0]).strip():
        call["broke_off"] = True


def with_answer(call: Call, in_hand: Mapping[str, Json]) -> Call:
    """Return a call's record with its answer, for a log that keeps text."""
    if call["error"] or call["action"] not in in_hand:
        return call
    choice = in_hand[call["action"]]["choices"][0]
    try:
        logged = call | {"answer": replies.answer_or_refusal(choice)}
        message = _spoken(choice)
    except MISSHAPEN:
        return call | {"error": "broken_reply"}
    # The answer alone would hide from a labeller the text beside a call, a refusal, or a cut.
    stopped = choice.get("finish_reason") in ("length", "content_filter")
    if stopped or any(value for name, value in message.items() if name != "content"):
        logged["reply"] = {"message": message, "finish_reason": choice.get("finish_reason")}
    return logged


def _spoken(choice: Json) -> Json:
    """Return a choice's message without its reasoning, or any field that tells who wrote it."""
    message = choice["message"]
    spoken: Json = anonymous(other_fields(message, "role", "content"))
    if isinstance(message.get("content"), list):
        spoken[EXTRA] = beside_the_text(message["content"])
    spoken |= {name: message.get(name) for name in ("tool_calls", "refusal")}
    return spoken | replies.without_reasoning(choice)


def _signals(deployment: Deployment, in_hand: Mapping[str, Json], calls: list[Call]) -> Json:
    """Compute the signals of the replies that can be read, and mark the others' calls as broken."""
    readable = {}
    for call in calls:
        action = call["action"]
        if action in in_hand and action in deployment.models and not call["error"]:
            try:
                deployment.signals({action: in_hand[action]})
                readable[action] = in_hand[action]
            except MISSHAPEN:
                call["error"] = "broken_reply"
    return deployment.signals(readable) if readable else {}
