"""Replies in OpenAI's Responses protocol: reading one, following its stream, and replaying it."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

from regime.models import wire
from regime.models.api import TOP_LOGPROBS, Assembly, Completion, Passage
from regime.models.conversation import EXTRA, Json, as_call, beside_the_text, is_call
from regime.models.errors import CallError, in_stream
from regime.models.events import named
from regime.runtime import replies

INCLUDE_LOGPROBS = "message.output_text.logprobs"  # in a request's `include`, it asks for them
_MAY_HOLD_LOGPROBS = ("response", "output", "item", "content", "part")
_HAS_LOGPROBS = re.compile(rb'logprobs":\s*(\[\s*\{|[1-9])')  # a list of them, or a number of them
_PING_EVENTS = ("keepalive", "ping", "response.in_progress")
_CLOSING_EVENTS = ("response.completed", "response.incomplete")

_Event = tuple[str, Json]  # its type, and its other fields


class _Streamed(NamedTuple):
    """How a stream fills one kind of item or part."""

    field: str
    event_name: str


_STREAMED = {
    "output_text": _Streamed("text", "output_text"),
    "refusal": _Streamed("refusal", "refusal"),
    "reasoning_text": _Streamed("text", "reasoning_text"),
    "summary_text": _Streamed("text", "reasoning_summary_text"),
    "function_call": _Streamed("arguments", "function_call_arguments"),
    "custom_tool_call": _Streamed("input", "custom_tool_call_input"),
}
# The lists of parts that an item may have, each with its events' name.
_PART_EVENT_NAMES = {"summary": "reasoning_summary_part", "content": "content_part"}


# A whole reply.


def as_completion(reply: Any) -> Completion:
    """Return a reply in the form of chat completions. Raises CallError if it is no answer."""
    if not (isinstance(reply, dict) and isinstance(reply.get("output"), list)):
        raise CallError(200, "its reply is unusable: it has no output")
    status = reply.get("status") or "completed"
    usage = _usage(reply)
    if status not in ("completed", "incomplete"):
        raise CallError(200, f"its reply is unusable: its status is {status}", usage=usage)

    texts = []
    refusals = []
    tokens: list[Json] = []
    calls = []
    for item in reply["output"]:
        if is_call(item):
            calls.append(as_call(item, whole=True))
        if item.get("type") != "message":
            continue
        for part in item.get("content") or ():
            texts.append(part.get("text") or "")
            refusals.append(part.get("refusal") or "")
            tokens += part.get("logprobs") or ()

    message: Json = {"role": "assistant", "content": "".join(texts) or None}
    if refusal := "".join(refusals):
        message["refusal"] = refusal
    if calls:
        message["tool_calls"] = calls
    if remainder := beside_the_text(reply["output"]):
        message[EXTRA] = remainder

    finish_reason = "tool_calls" if calls else "stop"
    if status == "incomplete":
        cause = (reply.get("incomplete_details") or {}).get("reason")
        finish_reason = "content_filter" if cause == "content_filter" else "length"
    logprobs = {"content": tokens} if tokens else None
    choice = {"message": message, "finish_reason": finish_reason, "logprobs": logprobs}
    return cast(Completion, {"model": reply.get("model"), "choices": [choice], "usage": usage})


def _usage(reply: Json) -> Json | None:
    """Return a reply's token counts, as chat completions have them."""
    usage = reply.get("usage")
    if not isinstance(usage, dict):
        return None
    return {
        "prompt_tokens": usage.get("input_tokens"),
        "completion_tokens": usage.get("output_tokens"),
        "total_tokens": usage.get("total_tokens"),
        "prompt_tokens_details": replies.cache_counts(usage.get("input_tokens_details")),
        "service_tier": reply.get("service_tier"),
    }


def with_callers_logprobs(document: Json, body: Json) -> Json:
    """Return a reply or an event with only the logprobs that the caller's `body` asked for."""
    alternatives = body.get("top_logprobs") or 0
    if alternatives >= TOP_LOGPROBS:  # so the gateway added nothing
        return document
    keeps_tokens = INCLUDE_LOGPROBS in (body.get("include") or ()) or bool(alternatives)
    return cast(Json, _trimmed(document, keeps_tokens, alternatives))


def _trimmed(node: Any, keeps_tokens: bool, alternatives: int) -> Any:
    """Cut down the logprobs in and below a node. One that needs no change is returned itself."""
    if isinstance(node, list):
        elements = [_trimmed(element, keeps_tokens, alternatives) for element in node]
        is_unchanged = all(old is new for old, new in zip(node, elements, strict=True))
        return node if is_unchanged else elements
    if not isinstance(node, dict):
        return node

    changes = {}
    for field in _MAY_HOLD_LOGPROBS:
        if field in node:
            child = _trimmed(node[field], keeps_tokens, alternatives)
            if child is not node[field]:
                changes[field] = child
    if node.get("logprobs"):
        tokens = node["logprobs"] if keeps_tokens else ()
        changes["logprobs"] = [
            token | {"top_logprobs": (token.get("top_logprobs") or [])[:alternatives]}
            for token in tokens
        ]
    if (node.get("top_logprobs") or 0) > alternatives:  # a reply repeats the request's settings
        changes["top_logprobs"] = alternatives
    return node | changes if changes else node


# Following a stream.


class ResponsesAssembly(Assembly):
    """Follows a stream of Responses, whose last event usually repeats the whole reply."""

    def __init__(self, body: Json, *, text: bool) -> None:
        super().__init__(body, text=text)
        self._response: Json = {}
        self._finished_items: list[Json] = []
        self._sequence_number = -1  # of the latest event that was passed on

    def add(self, data: bytes) -> Passage:
        event = wire.loads_reply(data, exact_fractions=False)
        kind = event.get("type") or "error"
        item = event.get("item") or {}
        if response := event.get("response"):
            self._response = response
            self.model = response.get("model")
            self.usage = _usage(response) or self.usage
        if kind in ("error", "response.failed"):
            raise in_stream({"error": (response or event).get("error") or _error_in(event)})
        if kind == "response.output_item.done":
            self._finished_items.append(item)

        # Only a sample asks for more logprobs than the caller did, and a sample keeps the text.
        if self._keeps_text and _HAS_LOGPROBS.search(data):
            trimmed = with_callers_logprobs(event, self._body)
            if trimmed is not event:
                data = wire.dumps(trimmed)
        sent = named(kind, data)

        if kind in _CLOSING_EVENTS:
            self.last = sent
            sent = b""
            has_output = any(map(_has_output, self.reply()["output"]))
        else:
            has_output = bool(event.get("delta")) or "_call" in kind or _has_output(item)
            self._sequence_number = event.get("sequence_number", self._sequence_number)
        self.has_output |= has_output
        return Passage(sent, has_output, kind in _PING_EVENTS)

    def reply(self) -> Json:
        # Some servers leave the output out of their last event.
        return self._response | {"output": self._response.get("output") or self._finished_items}

    def broken(self, error: Json) -> bytes:
        fields = error["error"]
        # The reference has the fields at the top, but OpenAI's client raises only if they are nested.
        event = fields | error | {"type": "error", "sequence_number": self._sequence_number + 1}
        # Codex reads an error's kind only from `response.failed`, so that follows, as at OpenAI.
        response = self.reply() | {"status": "failed", "error": fields}
        failed = {
            "type": "response.failed",
            "sequence_number": self._sequence_number + 2,
            "response": with_callers_logprobs(response, self._body),
        }
        return named("error", wire.dumps(event)) + named("response.failed", wire.dumps(failed))


def _error_in(event: Json) -> Json:
    """Return the error of an event that has its fields at the top."""
    return {name: event.get(name) for name in ("code", "message", "param")}


def _has_output(item: Json) -> bool:
    """Return whether an item is anything but a message that is still empty."""
    if item.get("type") != "message":
        return bool(item)
    return any(part.get("text") or part.get("refusal") for part in item.get("content") or ())


# Replaying a whole reply as a stream.


def replayed(reply: Json) -> bytes:
    """Return the stream that would have built a reply."""
    return b"".join(
        named(kind, wire.dumps({"type": kind, "sequence_number": number, **fields}))
        for number, (kind, fields) in enumerate(_reply_events(reply))
    )


def _reply_events(reply: Json) -> Iterator[_Event]:
    begun: Json = reply | {
        "status": "in_progress",
        "output": [],
        "usage": None,
        "incomplete_details": None,
    }
    yield "response.created", {"response": begun}
    yield "response.in_progress", {"response": begun}
    for index, item in enumerate(reply["output"]):
        yield from _item_events(item, index)
    if reply.get("status") == "incomplete":
        yield "response.incomplete", {"response": reply}
    else:
        yield "response.completed", {"response": reply}


def _item_events(item: Json, index: int) -> Iterator[_Event]:
    """Yield the events that would have streamed one item of a reply's output."""
    part_lists = [name for name in _PART_EVENT_NAMES if item.get(name)]
    empty_item: Json = _unfilled(item) | {name: [] for name in part_lists}
    item_address = {"output_index": index, "item_id": item.get("id")}
    yield "response.output_item.added", {"output_index": index, "item": empty_item}
    yield from _filling_events(item, item_address)
    for name in part_lists:
        event_name = _PART_EVENT_NAMES[name]
        for part_index, part in enumerate(item[name]):
            part_address = item_address | {f"{name}_index": part_index}
            yield f"response.{event_name}.added", part_address | {"part": _unfilled(part)}
            yield from _filling_events(part, part_address)
            yield f"response.{event_name}.done", part_address | {"part": part}
    yield "response.output_item.done", {"output_index": index, "item": item}


def _unfilled(piece: Json) -> Json:
    """Return an item or a part as it is before its first delta."""
    first_values: Json = {"status": "in_progress", "logprobs": [], "annotations": []}
    if piece.get("type") in _STREAMED:
        first_values[_STREAMED[piece["type"]].field] = ""
    return piece | {name: value for name, value in first_values.items() if name in piece}


def _filling_events(piece: Json, address: Json) -> Iterator[_Event]:
    """Yield the events that fill an item or a part, all in one delta."""
    if piece.get("type") not in _STREAMED:
        return
    field, event_name = _STREAMED[piece["type"]]
    common = dict(address)
    if event_name == "output_text":
        common["logprobs"] = piece.get("logprobs") or []
    yield f"response.{event_name}.delta", common | {"delta": piece[field]}
    for index, annotation in enumerate(piece.get("annotations") or ()):
        fields = address | {"annotation_index": index, "annotation": annotation}
        yield f"response.{event_name}.annotation.added", fields
    if "name" in piece:
        common["name"] = piece["name"]
    yield f"response.{event_name}.done", common | {field: piece[field]}
