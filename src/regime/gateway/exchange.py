"""One request, from its arrival to its line in the log.

An exchange joins the request to its conversation (`turns.py`), chooses an action (`routing.py` and
the controller), and replies with it. It falls back if that fails, and then logs and perhaps samples
the request.

A request's *state* is what it builds on that only one model has, such as a stored response. That
model is its *holder*. A reply is *in hand* once it has been received whole. A model is *resting*
while it is passed over for failing repeatedly.
"""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import aclosing
from typing import Any, cast

from aiohttp import web

from regime.errors import InputError
from regime.gateway import asking, references, routing, turns
from regime.gateway.answering import EVENTS, abstention, answer_of, first_headers, receipt
from regime.gateway.asking import Asked
from regime.gateway.conversations import Clues, Conversation
from regime.gateway.drawing import Draw
from regime.gateway.failures import (
    CONTROLLER,
    JSON,
    MISSHAPEN,
    Failure,
    Refusal,
    broken_off,
    explained,
)
from regime.gateway.outlet import Outlet
from regime.gateway.records import HUNG_UP, bill
from regime.gateway.sampling import Sampling, mark_broken, mark_if_blank, with_answer
from regime.gateway.sessions import MessageHistory, digest, session_of
from regime.gateway.settings import ROUTED
from regime.gateway.state import State
from regime.models import wire
from regime.models.api import Assembly
from regime.models.apis import CHAT
from regime.models.client import Answer
from regime.models.conversation import Json
from regime.models.errors import CallError
from regime.runtime import replies
from regime.runtime.controller import Step
from regime.runtime.names import ABSTAIN, TEXT

_UNKNOWN_ITEM = ("http_400", "http_404")  # how a model refuses another's stored item
# The ranks of fallbacks. The lowest is tried first.
_USABLE = 0
_UNUSABLE = 1
_RESTING = 2

_say = logging.getLogger("regime")


class Exchange:
    """Answers one request.

    A method that calls a model raises `Failure` if the call fails, so that another may take over.
    """

    def __init__(self, state: State, request: web.Request, asked: Asked) -> None:
        route = state.routes.get(asked.body["model"])  # None if the request names a model itself
        deployment, held = (route or state.first).serving()
        self._start = time.perf_counter()
        self._state = state
        self._request = request
        self._route = route
        self._route_name = route.name if route else ROUTED
        self._steering = route.steering if route else None
        self._deployment = deployment
        self._settings = deployment.settings
        self._pinned = held == "pinned"

        record = state.record(route, deployment, held, stream=bool(asked.body.get("stream")))
        if session_name := request.headers.get(asking.SESSION):
            record["session"] = session_of(session_name, self._route_name)
        if asked.state:
            record["state"] = True
        if asked.api is not CHAT:
            record["api"] = asked.api.name
        self._record = record

        certified_settings = route and deployment.controller.file.conditions.request
        if certified_settings:
            asked = asked.but(asked.api.with_defaults(asked.body, certified_settings))
        self._asked = asked
        self._api = asked.api
        self._body = asked.body

        self._input_signals: dict[str, Any] = {}
        self._reply_signals: dict[str, Any] = {}
        # These three are by action.
        self._answers: dict[str, Answer] = {}
        self._unusable: set[str] = set()  # those of the answers that have a flaw
        self._broken_replies: dict[str, Json] = {}  # a provider may have stored them all the same
        self._draw: Draw | None = None
        self._outlet: Outlet | None = None  # for a stream
        if record["stream"]:
            self._outlet = Outlet(request, asked.api, state.settings.limits, first_headers(record))
        # Both are set by `_join_conversation`, unless the request names a model itself.
        self._conversation: Conversation
        self._history: MessageHistory

    async def run(self) -> web.StreamResponse:
        """Answer the request, and log it however it ends."""
        try:
            return await self._answer_or_refuse()
        except (asyncio.CancelledError, ConnectionError):
            self._record["status"] = HUNG_UP
            self._record["error"] = "cancelled"
            raise asyncio.CancelledError from None
        finally:
            try:
                self._finish()
            finally:
                self._sample()  # in any case, since a draw holds room until its record is written

    async def _answer_or_refuse(self) -> web.StreamResponse:
        """Return the answer, or else record the error and return that in the caller's protocol."""
        record = self._record
        outlet = self._outlet
        try:
            if not outlet:
                return await self._answer()
            async with outlet.kept_alive():
                return await self._answer()
        except Failure as failure:
            refusal = explained([failure])
        except Refusal as error:
            refusal = error
        record["action"] = None
        record["status"] = refusal.status
        record["error"] = refusal.code
        if outlet and outlet.is_open:  # a ping has sent status 200, so the error is an event
            assembly = self._api.assembly(self._body, text=False)
            return await outlet.close(assembly.broken(refusal.document(self._api)))
        return refusal.response(self._api, receipt(record))

    async def _answer(self) -> web.StreamResponse:
        """Find the request's action, and reply with it or with a fallback."""
        state = self._state
        record = self._record
        asked = self._asked
        if not self._route:
            return await self._reply(state.action_named(self._body["model"]))

        await self._join_conversation()
        self._input_signals = asking.input_signals(asked, self._request.headers, self._deployment)
        tool_result = None if asked.state else asked.answered_tool
        tool_caller = None
        if tool_result:
            tool_caller = await state.holder([turns.tool_call_name(*tool_result, self._route_name)])
        task_model = self._task_model(tool_caller)

        holder = await state.holder(asked.state) if asked.state else None
        if holder:
            asked = self._freed_of_references(holder)
            if asked.state:
                record["route"] = "session"
                return await self._reply_as_holder(holder)

        kept = self._conversation.model
        if tool_caller or kept:
            record["route"] = "session"
        if self._pinned:
            kept = None
        if tool_result and not tool_caller:
            tool_caller = kept
        try:
            if asked.state:
                raise Failure(CONTROLLER, "unknown_state")
            action = task_model or routing.bound_model(
                self._deployment,
                record,
                self._input_signals,
                tool_caller=tool_caller,
                kept=kept,
                pinned=self._pinned,
            )
            action = action or await self._choose(kept)
            if action not in self._answers and action in state.upstreams:
                self._skip_if_resting(action)
            return await self._reply(action, final=asked.has_one_try)
        except Failure as failure:
            if asked.has_one_try and not failure.never_began:
                raise
            was_freed = self._asked.state and not asked.state
            if was_freed and failure.reason in _UNKNOWN_ITEM:
                state.without_references.add(failure.source)
            return await self._fall_back(failure, kept)

    # The request's conversation, and what it builds on.

    async def _join_conversation(self) -> None:
        """Find the request's conversation, and with it whether the request is sampled."""
        state = self._state
        record = self._record
        assert self._route
        try:
            self._history = MessageHistory(self._route_name, self._asked.messages)
        except MISSHAPEN as error:
            raise asking.bad("One of its messages, or a part of one, is malformed.") from error
        stored = [digest(self._route_name, name) for name in self._asked.state]
        clues = Clues(record["session"], stored, self._history)
        conversation, turn = await state.conversations.join(clues, record["id"])
        self._conversation = conversation
        record["session"] = conversation.session
        if turn:
            record["opening"] = conversation.opening
            record["turn"] = turn
            record["age"] = max(round(record["time"] - conversation.began, 3), 0)
            record["history_tokens"] = conversation.input_tokens
        self._draw = turns.draw_sample(
            state, self._route, self._deployment, conversation, self._asked, record
        )
        if turn or clues.session:  # its next request may not wait for this one's answer
            state.conversations.share(conversation)

    def _task_model(self, tool_caller: str | None) -> str | None:
        """Join the request to its task, and return the model that must answer it.

        Returns None if the route is pinned, or if its pilot does not certify whole tasks.
        """
        if not (self._steering and self._steering.tasks.active):
            return None
        drawer = self._steering.tasks
        orders = self._steering.standing.orders.tasks
        drawer.join(self._conversation, self._record, self._asked, self._input_signals, orders)
        if asking.SESSION in self._request.headers and "turn" not in self._record:
            self._state.conversations.share(self._conversation)  # again, now with its draw
        return drawer.model_for(self._conversation, self._record, tool_caller, orders)

    def _freed_of_references(self, holder: str) -> Asked:
        """Return the request with its `state` cleared, if every model can read what it refers to.

        The controller may then route it. Under a pilot it is left as it is, since a pilot has
        tested nothing on such a request, and keeps a task on one model.
        """
        entries = self._settings.models
        models = self._deployment.models
        refusing_models = self._state.without_references.intersection(models) - {holder}
        if self._settings.pilot or refusing_models or holder not in entries:
            return self._asked
        return references.freed(self._asked, entries[holder], (entries[name] for name in models))

    async def _reply_as_holder(self, holder: str) -> web.StreamResponse:
        """Reply with the model that has the request's state.

        Another model may take over from it only if that state is just signed reasoning.
        """
        if not self._api.may_leave_state(self._body):
            return await self._reply(holder)
        has_one_try = self._asked.has_one_try
        try:
            self._skip_if_resting(holder)
            return await self._reply(holder, final=has_one_try)
        except Failure as failure:
            if has_one_try and not failure.never_began:
                raise
            return await self._fall_back(failure, None)

    # The controller.

    async def _choose(self, kept: str | None) -> str:
        """Return the controller's action, unless the conversation is on a stronger model, `kept`.

        A conversation that keeps its model keeps its prompt cache. `kept` is ignored under a pilot,
        and for a segment that must stay on the baseline.
        """
        deployment = self._deployment
        ranked = deployment.ranked
        if self._pinned and deployment.only_model:
            return deployment.only_model
        if self._settings.pilot:
            if self._asked.acts:  # nothing has been tested on its like
                raise Failure(CONTROLLER, "side_effects")
            return await self._walk_controller()
        if kept not in ranked or deployment.keeps_on_baseline(self._input_signals):
            return await self._walk_controller()
        assert kept
        if [kept] == deployment.top:
            return kept
        action = await self._walk_controller()
        is_weaker = action in ranked[: ranked.index(kept)]
        return kept if is_weaker else action

    async def _walk_controller(self) -> str:
        """Call each model whose reply the controller wants to read, and return its final action."""
        deployment = self._deployment
        if deployment.live.contradiction and not deployment.has_budget:
            raise Failure(CONTROLLER, "signal_contradicted")
        ticket = turns.ticket_in_mix(
            self._state, deployment, self._conversation, self._history, self._asked, self._record
        )
        called: list[str] = []
        while True:
            step = self._step(called, ticket)
            model = step.run
            if not model:
                return str(step.answer)
            called.append(model)
            if model in deployment.unread and self._step(called, ticket).answer == model:
                return model  # its reply need not be read, so it may stream
            if self._asked.acts:  # a second call would act again
                raise Failure(CONTROLLER, "side_effects")
            needs_logprobs = model in deployment.needs_logprobs
            if needs_logprobs and not self._api.gives_logprobs and not deployment.tested_live:
                raise Failure(CONTROLLER, "no_logprobs")
            self._skip_if_resting(model)
            answer = await self._ask(model, logprobs=needs_logprobs)
            if self._api.is_summary(answer.native):  # every model would stop there too
                return model
            self._read_signals(model, called)

    def _read_signals(self, model: str, called: list[str]) -> None:
        """Compute the signals, now that a model has replied. Raises Failure if its reply has a flaw."""
        deployment = self._deployment
        try:
            in_hand = {name: self._answers[name].reply for name in called}
            self._reply_signals = deployment.signals_read(in_hand)
            flaw = routing.flaw_in(
                in_hand[model], model, self._body, deployment, self._reply_signals
            )
        except MISSHAPEN as error:
            self._broken_replies[model] = self._answers.pop(model).native
            self._record["calls"][-1]["error"] = "broken_reply"
            raise Failure(model, "broken_reply") from error
        if flaw:
            self._unusable.add(model)
            raise Failure(model, flaw)

    def _step(self, called: list[str], ticket: int | None) -> Step:
        """Ask the controller what to do next. An error in the caller's own signals is a 400."""
        try:
            signals = self._input_signals | self._reply_signals
            return self._deployment.controller.step(signals, called, ticket=ticket)
        except InputError as error:
            if asking.SIGNALS in self._request.headers and not self._settings.pilot:
                raise asking.bad(f"{asking.SIGNALS}: {error}") from error
            raise Failure(CONTROLLER, "controller_error") from error
        except Exception as error:
            _say.exception("The controller could not decide.")
            raise Failure(CONTROLLER, "controller_error") from error

    # Falling back.

    def _skip_if_resting(self, action: str) -> None:
        """Raise Failure if the model is resting, and test it in the background if that is due."""
        if self._state.upstreams[action].health[self._api].resting:
            self._state.probe(action, self._asked)
            raise Failure(action, "resting")

    async def _fall_back(self, first_failure: Failure, kept: str | None) -> web.StreamResponse:
        """Reply with the first other model that can. Raises Refusal if none can."""
        state = self._state
        self._record["fallback"] = first_failure.reason
        state.report(first_failure)
        failures = [first_failure]
        failed = {call["action"] for call in self._record["calls"] if call["error"]}
        order = routing.fallback_order(
            self._deployment, first_failure, list(self._answers), kept=kept, pinned=self._pinned
        )
        remaining = [
            action
            for action in order
            if action in state.upstreams and action not in failed and action != ABSTAIN
        ]
        for action in remaining:
            state.probe(action, self._asked)
        while remaining:
            action = min(remaining, key=self._fallback_rank)
            remaining.remove(action)
            final = action in self._unusable or self._asked.has_one_try
            try:
                return await self._reply(action, final=final)
            except Failure as failure:
                if self._asked.has_one_try and not failure.never_began:
                    raise
                state.report(failure)
                failures.append(failure)
                if action in self._unusable and not final:  # its empty reply is a last resort
                    remaining.append(action)
        raise explained(failures)

    def _fallback_rank(self, action: str) -> int:
        """Rank a fallback: usable models, then flawed replies in hand, then resting models."""
        if action in self._answers:
            return _UNUSABLE if action in self._unusable else _USABLE
        is_resting = self._state.upstreams[action].health[self._api].resting
        return _RESTING if is_resting else _USABLE

    # Replying.

    async def _ask(self, action: str, *, logprobs: bool) -> Answer:
        """Get a model's whole reply, and keep it in hand."""
        record = self._record
        answer = await self._state.upstreams[action].ask(
            self._asked, record["calls"], logprobs=logprobs or record["sampled"]
        )
        self._answers[action] = answer
        return answer

    async def _reply(self, action: str, *, final: bool = True) -> web.StreamResponse:
        """Send the caller an action's answer, and call its model unless that is in hand.

        `final` means that no other model could take over, so even an empty answer is sent.
        """
        record = self._record
        body = self._body
        if action == ABSTAIN and action not in self._state.upstreams:
            answer = abstention(record, self._asked, self._settings.abstain)
        elif action in self._answers:
            answer = self._answers[action]
        elif self._outlet:
            return await self._relay(self._outlet, action, final)
        else:
            answer = await self._ask(action, logprobs=False)

        try:
            if not final and self._is_empty(answer):
                self._unusable.add(action)
                raise Failure(action, "empty_reply")
            shown = answer.native
            if any(choice.get("logprobs") for choice in answer.reply["choices"]):
                shown = self._api.as_asked(shown, body)
            if record["stream"]:
                data = self._api.replay(shown, body)
            elif answer.raw and shown is answer.native:
                data = answer.raw
            else:
                data = wire.dumps(shown)
            self._note_served(action, answer)
        except MISSHAPEN as error:
            raise Failure(action, "broken_reply") from error
        await self._publish()
        if self._outlet and self._outlet.is_open:
            self._outlet.answer_begins({})
            return await self._outlet.close(data)
        content_headers = EVENTS if record["stream"] else {"content-type": JSON}
        return web.Response(body=data, headers=receipt(record) | content_headers)

    def _is_empty(self, answer: Answer) -> bool:
        words = replies.answer_or_refusal(answer.reply["choices"][0])
        is_blank = not words or words.isspace()
        return is_blank and not self._api.is_summary(answer.native)

    async def _relay(self, outlet: Outlet, action: str, final: bool) -> web.StreamResponse:
        """Pass a model's stream on as it comes.

        Only pings are sent before the model's first words, so until then another may take over.
        """
        record = self._record
        api = self._api
        # A conversation's next turn is known by this answer's words.
        needs_text = bool(self._route) or self._state.settings.keep_text == "all"
        assembly = api.assembly(self._body, text=needs_text)
        events = self._state.upstreams[action].stream(
            self._asked,
            record["calls"],
            assembly,
            logprobs=record["sampled"],
            final=final,
            began=outlet.began,
        )
        async with aclosing(events):
            try:
                first_events = await anext(events)
            except BaseException:
                self._broken_replies[action] = assembly.reply()
                raise
            if not (assembly.has_output or final):
                self._keep_streamed(action, assembly)
                self._unusable.add(action)
                raise Failure(action, "empty_reply")

            record["action"] = action
            outlet.answer_begins(receipt(record, streaming=True))
            # Its caller learns the reply's id now, and may use it even if the stream breaks off.
            state_names = api.made(assembly.reply(), self._body)
            if state_names:
                self._state.holders.add(map(digest, state_names), action)
                if self._route:
                    self._leave_marks(state_names)
                await self._publish()

            try:
                await outlet.write(first_events)
                async for more_events in events:
                    await outlet.write(more_events)
                answer = self._keep_streamed(action, assembly)
            except Failure as failure:
                record["status"] = 502
                record["error"] = failure.reason
                return await outlet.close(assembly.broken(broken_off(failure).document(api)))
        self._note_served(action, answer)
        await self._publish()
        return await outlet.close(assembly.closing())

    def _keep_streamed(self, action: str, assembly: Assembly) -> Answer:
        """Put an ended stream's reply in hand. Raises Failure if its pieces make none."""
        call = self._record["calls"][-1]
        try:
            answer = answer_of(self._api, assembly.reply())
            if self._record["sampled"]:
                mark_if_blank(call, assembly, answer.reply)
        except (CallError, *MISSHAPEN) as error:
            mark_broken(call, assembly)
            raise Failure(action, "broken_reply") from error
        self._answers[action] = answer
        return answer

    # What an answer leaves behind.

    def _note_served(self, action: str, answer: Answer) -> None:
        """Remember whose answer the caller gets, for the log and for the next turn."""
        record = self._record
        state_names = self._api.made(answer.native, self._body)
        if self._route:
            turns.note_answer(self._conversation, self._asked, record, action, answer.reply)
            message = answer.reply["choices"][0]["message"]
            self._leave_marks(state_names, self._history.leaves(message))
            state_names += turns.tool_call_names(self._asked, answer.reply, self._route_name)
        if state_names and action in self._state.upstreams:
            self._state.holders.add(map(digest, state_names), action)
        record["action"] = action
        record["status"] = 200
        record["error"] = None

    def _leave_marks(self, state_names: Sequence[str], history_marks: Sequence[str] = ()) -> None:
        """Record the hashes by which the conversation's next turn will be recognised.

        They come from the names of what its provider has stored, and from its messages.
        """
        stored = [digest(self._route_name, name) for name in state_names]
        self._state.conversations.share(self._conversation, [*stored, *history_marks])

    async def _publish(self) -> None:
        """Wait until replicas know of this turn, since the next may go to one of them at once."""
        await self._state.publish(conversations=bool(self._route))

    def _finish(self) -> None:
        """Complete the request's record, and log and count it."""
        state = self._state
        record = self._record
        deployment = self._deployment
        record["cost"] = bill(record["calls"])
        record["seconds"] = round(time.perf_counter() - self._start, 5)

        signals = self._input_signals.copy()
        record["signals"] = signals
        for name in deployment.reads:
            if name in self._reply_signals:
                signals[name] = self._reply_signals[name]
        if contradiction := deployment.live.add(self._reply_signals):
            _say.error("The controller's signal is not the table's: %s.", contradiction)
        for name in deployment.controller.signals:
            value = signals.get(name, 0)
            if value is None or value != value:  # only NaN differs from itself
                state.metrics.count("missing_signals_total", name)

        if state.settings.keep_text == "all":
            in_hand = self._in_hand()
            record["prompt"] = cast(Any, self._api.as_chat(self._body))
            record["calls"] = [with_answer(call, in_hand) for call in record["calls"]]
        else:
            signals.pop(TEXT, None)
        self._discard_unused()
        state.log.write(record)
        state.metrics.request(record)
        if self._steering:
            self._steering.observe(record)

    def _discard_unused(self) -> None:
        """Delete the replies that a provider has stored, and that the caller did not get."""
        state = self._state
        unused = list(self._broken_replies.items())
        for action, answer in self._answers.items():
            if action != self._record["action"]:
                unused.append((action, answer.native))
        for action, reply in unused:
            if path := state.upstreams[action].stored_at(self._asked, reply):
                state.discard(action, self._api, path)

    def _sample(self) -> None:
        """Start the request's sample, or else let the pilot's drawer learn from its size."""
        record = self._record
        if record["sampled"]:
            sampling = Sampling(
                self._state,
                self._deployment,
                record,
                self._asked,
                self._input_signals,
                self._in_hand(),
            )
            sampling.start(self._draw)
        elif self._steering:
            self._steering.drawer.notice(self._asked, record["calls"])

    def _in_hand(self) -> dict[str, Json]:
        return {action: answer.reply for action, answer in self._answers.items()}
