"""From where a container keeps a call's pieces to the request and its answer."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from regime.importers.sources import chats, checks
from regime.importers.sources.chats import answers, numbered, parts
from regime.importers.sources.chats.settings import answers_asked_for, response_format
from regime.importers.sources.chats.turns import without_bookkeeping
from regime.importers.sources.logs import attributes, prompts, texts
from regime.importers.sources.logs.attributes import SpanAttributes
from regime.importers.sources.logs.call import LoggedCall, seconds_between
from regime.importers.sources.logs.prompts import LoggedPrompt
from regime.importers.sources.shape import (
    MALFORMED,
    Entry,
    EntryNote,
    FaultyError,
    UnusableError,
    excerpt,
)
from regime.models.conversation import Json
from regime.models.names import ModelName
from regime.runtime import replies

_UNTIMED = "have no duration, because their times are not in order, in ISO 8601 or since 1970"


def rebuilt(call: LoggedCall) -> Entry:
    """Rebuild a call's request and answer from where its container keeps them.

    Raise UnusableError if the request cannot be had. An unreadable answer is set aside.
    """
    span = SpanAttributes(call.row, call.attributes)
    entry = _request(call, span)
    entry.id = call.id
    entry.group = call.group or span.text("gen_ai.conversation.id", "session.id")
    entry.trace = call.trace
    _check_format_logged(span, entry)
    try:
        entry.seconds = seconds_between(call.start, call.end)
    except ValueError:
        detail = f"it runs from {excerpt(call.start)} to {excerpt(call.end)}"
        entry.notes.append(EntryNote(_UNTIMED, detail))
    try:
        entry.reply = None if call.failed else _reply(call, span, entry)
    except FaultyError as error:
        checks.set_answer_aside(entry, error.reason, error.detail)
    except MALFORMED as error:
        checks.set_answer_aside(entry, "it is malformed", str(error))
    answering = (entry.reply or {}).get("model") or span.model_answering()
    asked = call.model or span.model_asked()
    entry.model = _author(asked, str(answering))
    if entry.reply and asked and entry.model != asked:
        detail = f"it names {excerpt(asked)}, and its reply {excerpt(entry.model)}"
        entry.notes.append(EntryNote("name another model than their reply does", detail))
        if call.model_answered:
            entry.model = asked
    _drop_repeated_answer(entry)
    return entry


def _request(call: LoggedCall, span: SpanAttributes) -> Entry:
    """Rebuild the request. A span may have it in several spellings, and the first sound one is taken."""
    places = [*call.request, *span.paths(*attributes.REQUESTS)]
    faults: list[FaultyError] = []
    lone_texts: list[LoggedPrompt] = []
    for place in places:
        try:
            prompt = prompts.prompt_at(call.row, place)
            if prompt and prompt.is_text:
                lone_texts.append(prompt)
            elif prompt:
                entry = _with_settings(call, span, prompt, places)
                checks.check_turns(entry)
                return entry
        except FaultyError as fault:
            faults.append(fault)
    if faults:
        raise faults[0]
    if lone_texts:
        return _with_settings(call, span, lone_texts[0], places)
    raise prompts.no_prompt(call.row, places)


def _with_settings(
    call: LoggedCall, span: SpanAttributes, prompt: LoggedPrompt, request_places: list[str]
) -> Entry:
    row = call.row
    own_body = [] if prompt.body is None else [prompt.body]
    bodies = [*own_body, *(place for place in request_places if isinstance(row.peek(place), dict))]
    if set(bodies).isdisjoint(call.request) and not own_body:
        bodies += _echoes(call, span)
    bodies = list(dict.fromkeys(bodies))
    others = [path for path in call.settings if row.peek(path)] + span.paths(*attributes.SETTINGS)
    prompts.check_self_contained(row, bodies, others)

    turns = prompt.turns
    if span.has_json_in_texts:
        turns = list(map(numbered.from_openllmetry, turns))
    system = span.json("gen_ai.system_instructions") or prompts.system_prompt(row, own_body)
    messages = chats.messages(turns, system)
    has_system = any(message["role"] in ("system", "developer") for message in messages)
    if not has_system and (system := prompts.system_prompt(row, bodies, others)):
        messages = chats.messages(turns, system)
    if span.present:
        messages = without_bookkeeping(messages)

    elsewhere = _in_metadata(call) | span.settings()
    if prompt.definitions:
        elsewhere["tools"] = chats.tools(prompt.definitions)
    return Entry(messages, chats.request(row, *bodies, *others, otherwise=elsewhere))


def _check_format_logged(span: SpanAttributes, entry: Entry) -> None:
    """Refuse a call whose answer had a format that is not in the record.

    Vercel's SDK keeps the schema of `generateObject` on the span around the call.
    """
    if not span.paths("ai.response.object") or "tools" in entry.request:
        return
    if not texts.asks_for_json(entry.messages, entry.request):
        raise UnusableError("the schema of their answer was not logged with the call")


def _echoes(call: LoggedCall, span: SpanAttributes) -> Iterator[str]:
    """Yield the paths of the replies that repeat their request.

    A reply of Responses repeats its request's instructions, tools and settings.
    """
    for place in (*call.reply, *span.paths("output.value")):
        if call.row.peek(f"{place}.object") == "response":
            yield place


def _in_metadata(call: LoggedCall) -> Json:
    """Read the settings that are in a record's metadata.

    An application may use these names for its own ends, so what does not fit is passed over.
    """
    if not call.metadata:
        return {}
    settings: Json = {}
    for path in (f"{call.metadata}.tools", "tool_definitions"):
        with suppress(ValueError):
            if tools := chats.tools(call.row.peek(path)):
                call.row.get(path)
                settings.setdefault("tools", tools)
    form = response_format(call.row.json(f"{call.metadata}.response_format"))
    if isinstance(form, dict) and form.get("type") in ("json_object", "json_schema"):
        settings["response_format"] = form
    return settings


def _reply(call: LoggedCall, span: SpanAttributes, entry: Entry) -> Json | None:
    places = (*call.request, *call.settings, *span.paths(*attributes.SETTINGS))
    if (count := answers_asked_for(call.row, *places)) > 1:
        raise FaultyError("it is one of several, which were billed together", f"n is {count}")
    logged = _logged_reply(call, span, entry)
    calls = span.json("ai.response.toolCalls")  # Vercel's stand apart from the text
    if logged is None and calls:
        logged = ""
    reply = chats.completion(logged, call.usage or span.usage(), span.stop())
    if reply and calls:
        message = reply["choices"][0]["message"]
        message["tool_calls"] = message.get("tool_calls") or list(map(parts.call, calls))
    return reply


def _logged_reply(call: LoggedCall, span: SpanAttributes, entry: Entry) -> Any:
    """Return a reply in a known dialect if there is one, or else a text."""
    row = call.row
    places = [*call.reply, *span.paths(*attributes.REPLIES)]
    for place in places:
        value = row.peek(place)
        if numbered.is_numbered(value) and place not in call.reply:
            value = _numbered_turns(row.verbatim(place))
        if isinstance(value, list) and span.has_json_in_texts and chats.is_reply(value):
            value = list(map(numbered.from_openllmetry, value))
        if chats.is_reply(value) and not texts.fits_schema(value, entry.request):
            row.get(place)
            return value
    return _plain_answer(row.get(*places), row.json(*places), entry)


def _numbered_turns(logged: Json) -> list[Json]:
    turns = (turn for turn in numbered.in_order(logged) if turn.get("role") != "thinking")
    defaults = {"role": "assistant", "content": None}
    return [turn if numbered.is_openinference(turn) else defaults | turn for turn in turns]


def _plain_answer(verbatim: Any, parsed: Any, entry: Entry) -> str | None:
    if verbatim is None or (isinstance(parsed, dict) and parsed.get("error")):
        return None
    if isinstance(parsed, str):
        is_answer = not texts.is_dump(parsed)
    else:
        is_asked_for = texts.fits_schema(parsed, entry.request)
        is_answer = is_asked_for or texts.may_be_answer(parsed, entry.messages, entry.request)
    if not is_answer:
        raise FaultyError(answers.UNKNOWN, excerpt(parsed))
    return verbatim if isinstance(verbatim, str) else json.dumps(verbatim, ensure_ascii=False)


def _author(asked: str, answering: str) -> str:
    """Return the model that answered. If it is a snapshot of the one asked, that name is kept."""
    if not (asked and answering):
        return asked or answering
    request = ModelName.of(asked)
    reply = ModelName.of(answering)
    return asked if request.covers(reply) or reply.covers(request) else answering


def _drop_repeated_answer(entry: Entry) -> None:
    """Drop a last turn that is the answer itself.

    An application may add the answer to its list of turns before the tracer has copied it.
    """
    if not (entry.reply and entry.messages and entry.messages[-1]["role"] == "assistant"):
        return
    if replies.answer({"message": entry.messages[-1]}) == replies.answer(entry.reply["choices"][0]):
        entry.messages.pop()
