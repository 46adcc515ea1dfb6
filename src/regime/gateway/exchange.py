"""One request: walk the controller, fall back if need be, reply, and log it."""

import asyncio
import logging
import math
import time
from collections.abc import Sequence
from contextlib import aclosing
from typing import Any, cast

from aiohttp import web

from regime.errors import InputError
from regime.gateway import asking, references, tasks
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
from regime.gateway.sessions import History, digest, session_of
from regime.gateway.settings import ROUTED
from regime.gateway.state import State
from regime.models import wire
from regime.models.apis import CHAT
from regime.models.client import Answer
from regime.models.conversation import Json
from regime.models.dialect import token_limit
from regime.models.errors import CallError
from regime.runtime import replies
from regime.runtime.cells import to_label
from regime.runtime.controller import Step
from regime.runtime.endpoints import token_counts
from regime.runtime.goal import Goal
from regime.runtime.names import ABSTAIN, TEXT, split
from regime.runtime.policy import ticket_of
from regime.runtime.scope import Habit
from regime.runtime.signals import message_signals

_UNKNOWN_ITEM = ("http_400", "http_404")
_UNROUTED = ("unknown_state", "side_effects", "no_logprobs")

_say = logging.getLogger("regime")


class Exchange:
    def __init__(self, state: State, request: web.Request, asked: Asked) -> None:
        self._state, self._request, self._asked, self._api = state, request, asked, asked.api
        route = state.routes.get(asked.body["model"])
        self._deployment, held = (route or state.first).serving()
        self._pinned = held == "pinned"
        self._steering = route.steering if route else None
        self._settings = self._deployment.settings
        self._start = time.perf_counter()
        self._answers: dict[str, Answer] = {}
        self._unusable: set[str] = set()  # of those answers
        self._unseen: dict[str, Json] = {}  # streams that ended before their first words
        self._inputs: dict[str, Any] = {}
        self._signals: dict[str, Any] = {}

        if route and (usual := self._deployment.controller.file.conditions.request):
            self._asked = asked.but(asked.api.with_defaults(asked.body, usual))
        self._body = self._asked.body
        self._asked_route = route
        self._route_name = route.name if route else ROUTED
        self._record = state.record(
            route, self._deployment, held, stream=bool(asked.body.get("stream"))
        )
        if name := request.headers.get(asking.SESSION):
            self._record["session"] = session_of(name, self._route_name)
        if asked.state:
            self._record["state"] = True
        if asked.api is not CHAT:
            self._record["api"] = asked.api.name
        self._draw: Draw | None = None
        self._outlet: Outlet | None = None
        if self._record["stream"]:
            limits = state.settings.limits
            self._outlet = Outlet(request, asked.api, limits, first_headers(self._record))
        # Both are set by `_join`, unless the request names a model itself.
        self._conversation: Conversation
        self._history: History

    async def run(self) -> web.StreamResponse:
        record = self._record
        try:
            return await self._answer_or_refuse()
        except (asyncio.CancelledError, ConnectionError):
            record["status"], record["error"] = HUNG_UP, "cancelled"
            raise asyncio.CancelledError from None
        finally:
            try:
                self._finish()
            finally:
                self._sample()  # in any case, since a draw holds room until its record is written

    async def _answer_or_refuse(self) -> web.StreamResponse:
        record = self._record
        outlet = self._outlet
        try:
            if not outlet:
                return await self._route()
            async with outlet.kept_alive():
                return await self._route()
        except (Failure, Refusal) as error:
            refusal = explained([error]) if isinstance(error, Failure) else error
        record["action"] = None
        record["status"] = refusal.status
        record["error"] = refusal.code
        if outlet and outlet.is_open:
            assembly = self._api.assembly(self._body, text=False)
            return await outlet.close(assembly.broken(refusal.document(self._api)))
        return refusal.response(self._api, receipt(record))

    async def _route(self) -> web.StreamResponse:
        state, record, asked = self._state, self._record, self._asked
        if record["route"] == "direct":
            return await self._reply(state.action_named(self._body["model"]))

        await self._join()
        self._inputs = asking.input_signals(asked, self._request.headers, self._deployment)
        tool = not asked.state and asked.answered_tool
        calling = await state.holder([self._tool_name(*tool)]) if tool else None
        task_model = self._task_model(calling)
        if asked.state and (holder := await state.holder(asked.state)):
            asked = self._freed(holder)
            if asked.state:
                record["route"] = "session"
                return await self._reply_as_holder(holder)
        kept = self._conversation.model
        if calling or kept:
            record["route"] = "session"
        if self._pinned:
            kept = None
        try:
            if asked.state:
                raise Failure(CONTROLLER, "unknown_state")
            action = task_model or self._bound_to((calling or kept) if tool else None, kept)
            action = action or await self._choose(kept)
            if action not in self._answers and action in state.upstreams:
                self._skip_if_resting(action)
            return await self._reply(action, final=asked.has_one_try)
        except Failure as failure:
            if asked.has_one_try and not failure.never_began:
                raise
            if self._asked.state and not asked.state and failure.reason in _UNKNOWN_ITEM:
                state.without_references.add(failure.source)
            record["fallback"] = failure.reason
            return await self._fall_back(failure, kept)

    async def _reply_as_holder(self, holder: str) -> web.StreamResponse:
        """Answer with the model that has the request's state. Only signed reasoning can do without it."""
        asked = self._asked
        if not self._api.may_leave_state(self._body):
            return await self._reply(holder)
        try:
            self._skip_if_resting(holder)
            return await self._reply(holder, final=asked.has_one_try)
        except Failure as failure:
            if asked.has_one_try and not failure.never_began:
                raise
            self._record["fallback"] = failure.reason
            return await self._fall_back(failure, None)

    async def _join(self) -> None:
        """Find the request's conversation, and with it whether the request is sampled."""
        state = self._state
        record = self._record
        route_name = self._route_name
        try:
            self._history = History(route_name, self._asked.messages)
        except MISSHAPEN as error:
            raise asking.bad("One of its messages, or a part of one, is malformed.") from error
        stored = [digest(route_name, name) for name in self._asked.state]
        clues = Clues(record["session"], stored, self._history)
        conversation, turn = await state.conversations.join(clues, record["id"])
        self._conversation = conversation
        record["session"] = conversation.session
        if turn:
            record["opening"] = conversation.opening
            record["turn"] = turn
            record["age"] = max(round(record["time"] - conversation.began, 3), 0)
            record["history_tokens"] = conversation.input_tokens
        self._draw_sample(turn)
        if turn or clues.session:  # its next request may not wait for this one's answer
            state.conversations.share(conversation)

    def _draw_sample(self, turn: int) -> None:
        """A conversation is drawn at its opening, so all its turns are sampled or none."""
        record = self._record
        conversation = self._conversation
        assert self._asked_route
        if self._steering:
            orders = self._steering.standing.orders
            self._steering.tasks.notice(self._asked, record, orders)
            # A task cannot be tested in the background. Its opening can only screen the candidates.
            may_screen = orders.tasks and not turn and tasks.offers_tools(self._asked)
            if self._steering.tasks.active and not may_screen:
                return
        if turn:
            offer = self._asked_route.offer_to_go_on(conversation, turn)
        else:
            offer = self._asked_route.offer()
            conversation.sample_rate = offer.rate
            conversation.sampled = self._state.random.random() < offer.rate
            conversation.sampled_models = list(offer.models)
        record["sample_rate"] = offer.rate
        record["sampled"] = conversation.sampled and offer.rate > 0
        if self._steering and record["sampled"]:
            self._draw = self._steering.drawer.draw(
                record["id"], offer, self._asked, self._deployment.only_model
            )

    def _task_model(self, calling: str | None) -> str | None:
        """Return the model of the request's task, where the promise is for whole tasks."""
        if not (self._steering and self._steering.tasks.active):
            return None
        drawer = self._steering.tasks
        orders = self._steering.standing.orders.tasks
        drawer.join(self._conversation, self._record, self._asked, self._inputs, orders)
        if asking.SESSION in self._request.headers and "turn" not in self._record:
            self._state.conversations.share(self._conversation)  # again, now with its draw
        return drawer.model_for(self._conversation, self._record, calling, orders)

    def _freed(self, holder: str) -> Asked:
        """Let a controller route a request whose stored items all its models can read.

        A pilot has tested nothing on such a request, and keeps its task on one model.
        """
        models = self._settings.models
        refused = self._state.without_references.intersection(self._deployment.models) - {holder}
        if self._settings.pilot or refused or holder not in models:
            return self._asked
        reachable = (models[name] for name in self._deployment.models)
        return references.freed(self._asked, models[holder], reachable)

    def _ticket(self) -> int | None:
        """Draw once for a conversation. A lone request gets the ticket that `step` would give it."""
        conversation = self._conversation
        lottery = self._deployment.controller.policy.lottery
        if not lottery:
            return None
        named = conversation.named
        if lottery.key and not named and self._record.get("turn") == 1:
            # Conversations that all open with "hello" have the same text, and so draw again.
            if self._state.conversations.opened_alike(self._history):
                conversation.ticket = ticket_of(conversation.session)
        elif conversation.ticket is None:
            text = lottery.key and to_label(message_signals(self._asked.messages)[TEXT])
            if named:
                conversation.ticket = ticket_of(conversation.session)
            elif text:
                conversation.ticket = ticket_of(text)
            else:
                conversation.ticket = next(self._state.tickets)
        return conversation.ticket

    def _bound_to(self, caller: str | None, kept: str | None) -> str | None:
        """Return the model that this turn must go to, if the controller may not choose.

        `caller` called the tool whose result it brings. A pilot tests this in `Replay._bound_to`.
        """
        pilot = self._settings.pilot
        if not pilot or self._pinned:
            return self._carries_on(caller)
        controller = self._deployment.controller
        goal = controller.goal or Goal.of(*pilot.limit, pilot.baseline)
        habit = Habit.of(goal, controller.file.conditions.scope)
        record = self._record
        if habit.limit and not habit.limit.covers(record.get("turn", 0), record.get("age", 0)):
            if self._deployment.only_model != pilot.baseline:
                record["beyond_scope"] = True
            return pilot.baseline
        if caller and not self._deployment.keeps_on_baseline(self._inputs):
            return self._carries_on(caller)
        if habit.stays and kept == pilot.baseline:
            return pilot.baseline
        return None

    def _carries_on(self, caller: str | None) -> str | None:
        """Return the model for a tool's result: the one that called the tool, if it may still serve.

        Any model can read a result that builds on no stored state, so a lapse, an alarm or a pin
        moves a loop at once.
        """
        pilot = self._settings.pilot
        if not caller or caller in self._deployment.controller.policy.reachable:
            return caller
        if self._pinned:
            return None
        return pilot.baseline if pilot else caller

    async def _choose(self, kept: str | None) -> str:
        """A conversation keeps its model, and so its prompt cache, unless a stronger one is called for."""
        ranked = self._deployment.ranked
        if self._pinned and self._deployment.only_model:
            return self._deployment.only_model
        if self._settings.pilot:
            if self._asked.acts:  # nothing has been tested on its like
                raise Failure(CONTROLLER, "side_effects")
            return await self._decide()
        if kept not in ranked or self._deployment.keeps_on_baseline(self._inputs):
            return await self._decide()
        assert kept
        if [kept] == self._deployment.top:
            return kept
        action = await self._decide()
        return kept if action in ranked[: ranked.index(kept)] else action

    async def _decide(self) -> str:
        deployment = self._deployment
        if deployment.live.contradiction and not deployment.has_budget:
            raise Failure(CONTROLLER, "signal_contradicted")
        ticket = self._ticket()
        ran: list[str] = []
        while source := (step := self._step(ran, ticket)).run:
            ran.append(source)
            if source in deployment.unread and self._step(ran, ticket).answer == source:
                return source  # it may stream
            if self._asked.acts:  # a second call would do it again
                raise Failure(CONTROLLER, "side_effects")
            lacks = source in deployment.needs_logprobs and not self._api.gives_logprobs
            if lacks and not deployment.tested_live:
                raise Failure(CONTROLLER, "no_logprobs")
            self._skip_if_resting(source)
            answer = await self._ask(source, source in deployment.needs_logprobs)
            if self._api.is_summary(answer.native):  # every model would stop there too
                return source
            try:
                self._signals = deployment.signals_read({s: self._answers[s].reply for s in ran})
                flaw = self._flaw(source, answer.reply)
            except MISSHAPEN as error:
                self._unseen[source] = self._answers.pop(source).native
                self._record["calls"][-1]["error"] = "broken_reply"
                raise Failure(source, "broken_reply") from error
            if flaw:
                self._unusable.add(source)
                raise Failure(source, flaw)
        return str(step.answer)

    def _flaw(self, source: str, reply: Json) -> str | None:
        """Why a reply's signals cannot be taken for confidence, if they cannot."""
        choice, deployment = reply["choices"][0], self._deployment
        if not replies.answer(choice).strip():
            return "empty_reply"
        if deployment.tested_live:
            return None
        limit, written = token_limit(self._body), token_counts(reply.get("usage"))[1]
        wanted = isinstance(limit, int) and not written < limit  # any model would stop there
        if choice.get("finish_reason") == "content_filter" or (
            choice.get("finish_reason") == "length" and not wanted
        ):
            return "cut_off"
        for name in deployment.reads:
            if split(name)[0] != source or not math.isnan(self._signals[name]):
                continue
            # Some servers give no logprobs with a call of a tool, in a study too.
            if not (choice["message"].get("tool_calls") and deployment.may_lack(name)):
                return "no_logprobs" if source in deployment.needs_logprobs else "no_signal"
        return None

    def _step(self, ran: list[str], ticket: int | None) -> Step:
        try:
            signals = self._inputs | self._signals
            return self._deployment.controller.step(signals, ran, ticket=ticket)
        except Exception as error:
            callers = asking.SIGNALS in self._request.headers and not self._settings.pilot
            if isinstance(error, InputError) and callers:
                raise asking.bad(f"{asking.SIGNALS}: {error}") from error
            if not isinstance(error, InputError):
                _say.exception("The controller could not decide.")
            raise Failure(CONTROLLER, "controller_error") from error

    def _skip_if_resting(self, action: str) -> None:
        if self._state.upstreams[action].health[self._api].resting:
            self._state.probe(action, self._asked)
            raise Failure(action, "resting")

    async def _fall_back(self, failure: Failure, kept: str | None) -> web.StreamResponse:
        """The conversation's model, the fallbacks, the baseline, a reply in hand, and any other model.

        Last come a reply that was unusable, and then the models that are resting.
        """
        state, deployment, failures = self._state, self._deployment, [failure]
        state.report(failure)
        failed = {call["action"] for call in self._record["calls"] if call["error"]}
        unrouted = failure.source == CONTROLLER and failure.reason in _UNROUTED
        # A pilot's test has it so; and what cannot be routed is not for a fallback to take.
        first = deployment.baseline if self._settings.pilot or unrouted else kept
        if self._pinned and deployment.only_model:
            first = deployment.only_model
        wanted = (first, *self._settings.fallback, deployment.baseline, *reversed(self._answers))
        others = deployment.ranked
        if self._settings.pilot or self._pinned:
            others = [model for model in others if model in deployment.controller.policy.reachable]
        left = [
            action
            for action in dict.fromkeys((*wanted, *reversed(others)))
            if action in state.upstreams and action not in failed and action != ABSTAIN
        ]

        def doubt(action: str) -> int:
            if action in self._answers:
                return action in self._unusable
            return 2 * state.upstreams[action].health[self._api].resting

        for action in left:
            state.probe(action, self._asked)
        while left:
            left.remove(action := min(left, key=doubt))
            final = action in self._unusable or self._asked.has_one_try
            try:
                return await self._reply(action, final=final)
            except Failure as another:
                if self._asked.has_one_try and not another.never_began:
                    raise
                state.report(another)
                failures.append(another)
                left += [action] if action in self._unusable and not final else []
        raise explained(failures)

    async def _ask(self, action: str, logprobs: bool) -> Answer:
        record, upstream = self._record, self._state.upstreams[action]
        answer = await upstream.ask(
            self._asked, record["calls"], logprobs=logprobs or record["sampled"]
        )
        self._answers[action] = answer
        return answer

    async def _reply(self, action: str, *, final: bool = True) -> web.StreamResponse:
        """Unless it is `final`, an empty reply is a Failure."""
        record, body = self._record, self._body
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
            has_logprobs = any(choice.get("logprobs") for choice in answer.reply["choices"])
            shown = self._api.as_asked(answer.native, body) if has_logprobs else answer.native
            if record["stream"]:
                data, kind = self._api.replay(shown, body), EVENTS
            else:
                is_as_it_came = answer.raw and shown is answer.native
                data = answer.raw if is_as_it_came else wire.dumps(shown)
                kind = {"content-type": JSON}
            self._answered(action, answer)
        except MISSHAPEN as error:
            raise Failure(action, "broken_reply") from error
        await self._publish()
        if self._outlet and self._outlet.is_open:
            self._outlet.answer_begins({})
            return await self._outlet.close(data)
        return web.Response(body=data, headers=receipt(record) | kind)

    def _is_empty(self, answer: Answer) -> bool:
        words = replies.answer_or_refusal(answer.reply["choices"][0])
        is_blank = not words or words.isspace()
        return is_blank and not self._api.is_summary(answer.native)

    async def _relay(self, outlet: Outlet, action: str, final: bool) -> web.StreamResponse:
        """Only pings are sent before the model's first words, so until then another may take over."""
        record = self._record
        api = self._api
        # A conversation's next turn is known by this answer's words.
        needs_text = record["route"] != "direct" or self._state.settings.keep_text == "all"
        assembly = api.assembly(self._body, text=needs_text)
        events = self._state.upstreams[action].stream(
            self._asked,
            record["calls"],
            assembly,
            logprobs=record["sampled"],
            final=final,
            began=outlet.began,
        )

        def whole() -> Answer:
            try:
                answer = answer_of(api, assembly.reply())
                if record["sampled"]:
                    mark_if_blank(record["calls"][-1], assembly, answer.reply)
                self._answers[action] = answer
            except (CallError, *MISSHAPEN) as error:
                mark_broken(record["calls"][-1], assembly)
                raise Failure(action, "broken_reply") from error
            return self._answers[action]

        async with aclosing(events):
            try:
                first = await anext(events)
            except BaseException:
                self._unseen[action] = assembly.reply()
                raise
            if not (assembly.said or final):
                whole()
                self._unusable.add(action)
                raise Failure(action, "empty_reply")
            record["action"] = action
            outlet.answer_begins(receipt(record, streaming=True))
            # Its caller learns the reply's id now, and may use it even if the stream breaks off.
            names = api.made(assembly.reply(), self._body)
            self._state.holders.add(map(digest, names), action)
            if names:
                if record["route"] != "direct":
                    self._leave_marks(names)
                await self._publish()
            try:
                await outlet.write(first)
                async for event in events:
                    await outlet.write(event)
                answer = whole()
            except Failure as failure:
                record["status"] = 502
                record["error"] = failure.reason
                return await outlet.close(assembly.broken(broken_off(failure).document(api)))
        self._answered(action, answer)
        await self._publish()
        return await outlet.close(assembly.closing())

    def _answered(self, action: str, answer: Answer) -> None:
        record, state = self._record, self._state
        names = self._api.made(answer.native, self._body)
        if record["route"] != "direct":
            self._note_turn(action, answer, names)
            names += self._tool_names(answer)
        if names and action in state.upstreams:
            state.holders.add(map(digest, names), action)
        record["action"], record["status"], record["error"] = action, 200, None

    def _note_turn(self, action: str, answer: Answer, names: Sequence[str]) -> None:
        conversation = self._conversation
        if task := self._record.get("task"):
            self._record["step"] = tasks.step_of(
                task, self._asked, answer.reply, opens=not conversation.answered
            )
        conversation.answered = True
        if conversation.model not in (None, action):
            self._record["moved"] = True
        if action != ABSTAIN and not self._record["fallback"]:
            conversation.model = action
        for call in self._record["calls"]:
            if call["action"] == action and call["input_tokens"] is not None:
                conversation.input_tokens = call["input_tokens"]
        self._leave_marks(names, self._history.leaves(answer.reply["choices"][0]["message"]))

    def _leave_marks(self, names: Sequence[str], of_history: Sequence[str] = ()) -> None:
        """`names` are those of what its provider has stored."""
        stored = [digest(self._route_name, name) for name in names]
        self._state.conversations.share(self._conversation, [*stored, *of_history])

    async def _publish(self) -> None:
        """Its caller may take the next turn to another replica at once."""
        await self._state.publish(conversations=self._record["route"] != "direct")

    def _tool_names(self, answer: Answer) -> list[str]:
        calls: list[Json] = []
        for choice in answer.reply["choices"]:
            calls += choice["message"].get("tool_calls") or ()
        if not calls:
            return []
        question = message_signals(self._asked.messages)[TEXT]
        return [self._tool_name(str(call.get("id")), question) for call in calls]

    def _tool_name(self, call_id: str, question: str) -> str:
        """With the question, since some servers number every reply's calls from nought."""
        return "\0".join((call_id, question, self._route_name))

    def _discard(self) -> None:
        state = self._state
        unused = list(self._unseen.items())
        for action, answer in self._answers.items():
            if action != self._record["action"]:
                unused.append((action, answer.native))
        for action, reply in unused:
            if path := state.upstreams[action].stored_at(self._asked, reply):
                state.discard(action, self._api, path)

    def _finish(self) -> None:
        state, record = self._state, self._record
        record["cost"] = bill(record["calls"])
        record["seconds"] = round(time.perf_counter() - self._start, 5)
        record["signals"] = self._inputs.copy()
        for name in self._deployment.reads:
            if name in self._signals:
                record["signals"][name] = self._signals[name]
        if contradiction := self._deployment.live.add(self._signals):
            _say.error("The controller's signal is not the table's: %s.", contradiction)
        for name in self._deployment.controller.signals:
            if (value := record["signals"].get(name, 0)) is None or value != value:
                state.metrics.count("missing_signals_total", name)
        if state.settings.keep_text == "all":
            in_hand = self._in_hand()
            record["prompt"] = cast(Any, self._api.as_chat(self._body))
            record["calls"] = [with_answer(call, in_hand) for call in record["calls"]]
        else:
            record["signals"].pop(TEXT, None)
        self._discard()
        state.log.write(record)
        state.metrics.request(record)
        if self._steering:
            self._steering.observe(record)

    def _sample(self) -> None:
        record = self._record
        if record["sampled"]:
            sampling = Sampling(
                self._state, self._deployment, record, self._asked, self._inputs, self._in_hand()
            )
            sampling.start(self._draw)
        elif self._steering:
            self._steering.drawer.notice(self._asked, record["calls"])

    def _in_hand(self) -> dict[str, Json]:
        return {action: answer.reply for action, answer in self._answers.items()}
