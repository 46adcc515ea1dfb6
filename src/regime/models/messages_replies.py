"""Replies in Anthropic's Messages protocol: reading one, following its stream, and replaying it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, cast

from regime.models import wire
from regime.models.api import Assembly, Completion, Passage
from regime.models.conversation import EXTRA, Json, as_call, beside_the_text
from regime.models.errors import CallError, in_stream
from regime.models.events import named

# By `stop_reason`. Any other leaves an answer unfinished: `max_tokens`, `server_timeout`, or a new one.
_FINISH_REASONS = {
    **dict.fromkeys(("", "end_turn", "stop_sequence", "compaction", "stop"), "stop"),
    **dict.fromkeys(("tool_use", "tool_calls"), "tool_calls"),
    "refusal": "content_filter",
}
# Anthropic says to discard such a reply, and not to run its calls.
_OFF_SCHEMA = "schema_enforcement_failed"
_ENDING_FIELDS = ("stop_reason", "stop_sequence", "stop_details", "container")
_TEXT_FIELDS = ("text", "thinking", "signature")  # of a block, which deltas fill
_ALL_DELTA_FIELDS = frozenset((*_TEXT_FIELDS, "partial_json"))
_SIGNATURE_ONLY = frozenset(("signature",))

_Event = tuple[str, Json]  # its type, and its other fields


# A whole reply.


def as_completion(reply: Any) -> Completion:
    """Return a reply in the form of chat completions. Raises CallError if it is no answer."""
    if not (isinstance(reply, dict) and isinstance(reply.get("content"), list)):
        raise CallError(200, "its reply is unusable: it has no content")
    blocks = reply["content"]
    stop_reason = reply.get("stop_reason") or ""
    finish_reason = _FINISH_REASONS.get(stop_reason, "length")
    if stop_reason == _OFF_SCHEMA:
        finish_reason = _OFF_SCHEMA
        blocks = []

    text = "".join(block["text"] for block in blocks if block.get("type") == "text")
    message: Json = {"role": "assistant", "content": text or None}
    calls = [as_call(block, whole=True) for block in blocks if block.get("type") == "tool_use"]
    if calls:
        message["tool_calls"] = calls
    if remainder := beside_the_text(blocks):
        message[EXTRA] = remainder
    if stop_reason == "refusal":
        details = reply.get("stop_details") or {}
        message["refusal"] = details.get("explanation") or "It refused."

    choice = {"message": message, "finish_reason": finish_reason, "logprobs": None}
    completion = {"model": reply.get("model"), "choices": [choice], "usage": _usage(reply)}
    return cast(Completion, completion)


def _usage(reply: Json) -> Json | None:
    """Return a reply's token counts, as chat completions have them."""
    totals = reply.get("usage")
    if not (isinstance(totals, dict) and isinstance(totals.get("input_tokens"), int)):
        return None
    # The totals leave out what it took to compact the conversation.
    iterations = totals.get("iterations") or ()
    compactions = (counts for counts in iterations if counts.get("type") == "compaction")
    uncached = cache_read = cache_written = output = 0
    for counts in (totals, *compactions):
        uncached += counts.get("input_tokens") or 0
        cache_read += counts.get("cache_read_input_tokens") or 0
        cache_written += counts.get("cache_creation_input_tokens") or 0
        output += counts.get("output_tokens") or 0
    written_for_an_hour = (totals.get("cache_creation") or {}).get("ephemeral_1h_input_tokens")
    usage: Json = {
        "prompt_tokens": uncached + cache_read + cache_written,
        "completion_tokens": output,
        "prompt_tokens_details": {
            "cached_tokens": cache_read,
            "cache_write_tokens": cache_written,
            "cache_write_1h_tokens": written_for_an_hour,
        },
    }
    if totals.get("speed") == "fast":
        usage["service_tier"] = "fast"
    return usage


def parsed_if_json(text: str) -> Any:
    """Parse a text, or else return it as it is: a model may be cut off in the middle of its JSON."""
    try:
        return wire.loads(text)
    except ValueError:
        return text


# Following a stream.


class MessagesAssembly(Assembly):
    """Follows a stream of Messages, and puts each block together from its deltas."""

    def __init__(self, body: Json, *, text: bool) -> None:
        super().__init__(body, text=text)
        self._kept_fields = _ALL_DELTA_FIELDS if text else _SIGNATURE_ONLY
        self._message: Json = {}
        # These are by a block's index.
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = defaultdict(list)  # and by its field
        self._citations: dict[int, list[Json]] = defaultdict(list)

    def add(self, data: bytes) -> Passage:
        event = wire.loads_reply(data)
        kind = event.get("type") or "error"
        delta = event.get("delta") or {}
        has_output = False
        if kind == "content_block_delta":
            has_output = any(value for field, value in delta.items() if field != "type")
            for field in delta.keys() & self._kept_fields:
                self._pieces[event["index"], field].append(delta[field])
            if self._keeps_text and delta.get("citation"):
                self._citations[event["index"]].append(delta["citation"])
        elif kind == "content_block_start":
            block = event["content_block"]
            self._blocks[event["index"]] = block
            has_output = block.get("type") != "text" or bool(block.get("text"))
        elif kind == "message_start":
            self._message = event["message"]
            self.model = self._message.get("model")
            self.usage = _usage(self._message)
        elif kind == "message_delta":
            self._update_message(delta, event.get("usage") or {})
            has_output = delta.get("stop_reason") == "refusal"
        elif kind == "message_stop":
            self.last = named(kind, data)
            return Passage(b"", False)
        elif kind == "error":
            raise in_stream({"type": "error", "error": event.get("error") or event})
        self.has_output |= has_output
        return Passage(named(kind, data), has_output, kind == "ping")

    def _update_message(self, delta: Json, running_totals: Json) -> None:
        counts = {name: count for name, count in running_totals.items() if count is not None}
        earlier_counts = self._message.get("usage") or {}
        self._message |= delta | {"usage": earlier_counts | counts}
        self.usage = _usage(self._message)

    def reply(self) -> Json:
        blocks = {index: dict(block) for index, block in self._blocks.items()}
        for (index, field), pieces in self._pieces.items():
            joined = "".join(pieces)
            if field != "partial_json":
                blocks[index][field] = (blocks[index].get(field) or "") + joined
            elif joined:
                blocks[index]["input"] = parsed_if_json(joined)
        for index, citations in self._citations.items():
            blocks[index]["citations"] = [*(blocks[index].get("citations") or ()), *citations]
        return self._message | {"content": list(blocks.values())}

    def broken(self, error: Json) -> bytes:
        return named("error", wire.dumps(error))


# Replaying a whole reply as a stream.


def replayed(reply: Json) -> bytes:
    """Return the stream that would have built a reply."""
    return b"".join(
        named(kind, wire.dumps({"type": kind, **fields})) for kind, fields in _reply_events(reply)
    )


def _reply_events(reply: Json) -> Iterator[_Event]:
    usage = reply.get("usage") or {}
    begun: Json = reply | {
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": usage | {"output_tokens": 0},
    }
    yield "message_start", {"message": begun}
    for index, block in enumerate(reply["content"]):
        yield from _block_events(block, index)
    ending = {field: reply[field] for field in _ENDING_FIELDS if field in reply}
    yield "message_delta", {"delta": {"stop_sequence": None} | ending, "usage": usage}
    yield "message_stop", {}


def _block_events(block: Json, index: int) -> Iterator[_Event]:
    unfilled = dict(block)
    deltas = []
    for field in _TEXT_FIELDS:
        if block.get(field):
            unfilled[field] = ""
            deltas.append({"type": f"{field}_delta", field: block[field]})
    if "input" in block:
        unfilled["input"] = {}
        arguments = wire.dumps(block["input"]).decode()
        deltas.append({"type": "input_json_delta", "partial_json": arguments})
    if citations := block.get("citations"):
        unfilled["citations"] = []
        deltas += [{"type": "citations_delta", "citation": citation} for citation in citations]

    yield "content_block_start", {"index": index, "content_block": unfilled}
    for delta in deltas:
        yield "content_block_delta", {"index": index, "delta": delta}
    yield "content_block_stop", {"index": index}
