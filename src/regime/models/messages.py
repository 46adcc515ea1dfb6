"""Anthropic's Messages protocol."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import groupby
from typing import Any, ClassVar, cast

from regime.models import wire
from regime.models.api import Api, Assembly, Completion, Passage
from regime.models.conversation import (
    EXTRA,
    REASONING,
    Json,
    as_call,
    as_chat,
    beside_the_text,
    cache_mark,
    other_fields,
)
from regime.models.errors import CallError, in_stream
from regime.models.events import named

_VERSION = "2023-06-01"
_MOST_TOKENS = 4096  # for a call of ours that has no limit, since one is required
_DATA = re.compile(r"data:([^;,]+);base64,(.*)", re.S)
# Any other reason leaves an answer unfinished: `max_tokens`, `server_timeout`, or one that is yet to come.
_STOPS = {
    **dict.fromkeys(("", "end_turn", "stop_sequence", "compaction", "stop"), "stop"),
    **dict.fromkeys(("tool_use", "tool_calls"), "tool_calls"),
    "refusal": "content_filter",
}
# Anthropic says to discard such a reply, and not to run its calls.
_OFF_SCHEMA = "schema_enforcement_failed"
_ERRORS = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_ENDING = ("stop_reason", "stop_sequence", "stop_details", "container")
_GROWING = ("text", "thinking", "signature")  # the fields of a block that deltas fill


class _Assembly(Assembly):
    def __init__(self, body: Json, *, text: bool) -> None:
        super().__init__(body, text=text)
        self._message: Json = {}
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = defaultdict(list)
        self._citations: dict[int, list[Json]] = defaultdict(list)

    def add(self, data: bytes) -> Passage:
        event = wire.loads_reply(data)
        kind = event.get("type") or "error"
        delta = event.get("delta") or {}
        says = False
        if kind == "error":
            raise in_stream({"type": "error", "error": event.get("error") or event})
        if kind == "message_start":
            self._message = event["message"]
            self.model, self.usage = self._message.get("model"), _usage(self._message)
        elif kind == "content_block_start":
            self._blocks[event["index"]] = block = event["content_block"]
            says = block.get("type") != "text" or bool(block.get("text"))
        elif kind == "content_block_delta":
            says = any(own for field, own in delta.items() if field != "type")
            for field in delta.keys() & (
                {*_GROWING, "partial_json"} if self._text else {"signature"}
            ):
                self._pieces[event["index"], field].append(delta[field])
            if self._text and (citation := delta.get("citation")):
                self._citations[event["index"]].append(citation)
        elif kind == "message_delta":  # whose counts are running totals
            counts = {k: v for k, v in (event.get("usage") or {}).items() if v is not None}
            self._message |= delta | {"usage": (self._message.get("usage") or {}) | counts}
            self.usage, says = _usage(self._message), delta.get("stop_reason") == "refusal"
        self.said |= says
        if kind == "message_stop":
            self.last = named(kind, data)
            return Passage(b"", False)
        return Passage(named(kind, data), says, kind == "ping")

    def reply(self) -> Json:
        blocks = {index: dict(block) for index, block in self._blocks.items()}
        for (index, field), pieces in self._pieces.items():
            if field != "partial_json":
                blocks[index][field] = (blocks[index].get(field) or "") + "".join(pieces)
            elif arguments := "".join(pieces):
                blocks[index]["input"] = _parsed(arguments)
        for index, citations in self._citations.items():
            blocks[index]["citations"] = [*(blocks[index].get("citations") or ()), *citations]
        return self._message | {"content": list(blocks.values())}

    def broken(self, error: Json) -> bytes:
        return named("error", wire.dumps(error))


class Messages(Api):
    name, path, assembly = "messages", "/messages", _Assembly
    conversation = ("system", "messages")
    passed_on = ("anthropic-version", "anthropic-beta")
    renamed: ClassVar = {
        "max_completion_tokens": "max_tokens",
        "max_tokens": "max_tokens",
        "stop": "stop_sequences",
        "reasoning_effort": "output_config.effort",
        "response_format": "output_config.format",
        "tool_choice": "tool_choice",
        **dict.fromkeys(("logprobs", "top_logprobs", "n", "seed", "parallel_tool_calls"), ""),
        **dict.fromkeys(("stream_options", "store", "verbosity"), ""),
    }
    callers_tools = ("custom", "bash_", "text_editor_", "computer_", "browser_", "memory_", "wait_")
    acting = ("mcp_servers", "thread")  # a thread keeps each turn, and none can be deleted
    gives_logprobs = False
    fixed_headers: ClassVar = {"anthropic-version": _VERSION}
    key_header = "x-api-key"
    ping = named("ping", b'{"type": "ping"}')

    def check(self, body: Json) -> None:
        super().check(body)
        given = body.get("messages")
        if not (
            isinstance(given, list)
            and given
            and all(isinstance(m, dict) and "role" in m for m in given)
        ):
            raise ValueError("`messages` must be a list of messages, each with a role.")

    def messages(self, body: Json, *, whole: bool = False) -> list[Json]:
        system = [{"role": "system", "content": told}] if (told := body.get("system")) else []
        return as_chat((*system, *body["messages"]), whole=whole)

    def _unread(self, body: Json) -> Json:
        unread = super()._unread(body)
        if isinstance(choice := body.get("tool_choice"), dict):
            unread["tool_choice"] = other_fields(choice, "name")
        config = body.get("output_config")
        if isinstance(config, dict) and isinstance(form := config.get("format"), dict):
            unread["output_config.format"] = other_fields(form, "schema")
        return unread

    def acts(self, body: Json) -> bool:
        """A request that only warms the cache, or compacts the conversation, has no answer to read."""
        if body.get("max_tokens") == 0 or body.get("compaction") is not None:
            return True
        return super().acts(body)

    def state(self, body: Json) -> list[str]:
        return [
            *map(str, filter(None, [(body.get("thread") or {}).get("previous_message_id")])),
            *_container(body),
            *(name for own in reversed(body["messages"]) for name in _signatures(own)),
        ]

    def may_leave_state(self, body: Json) -> bool:
        """Claude reads another model's signed reasoning, or else drops it without an error."""
        if body.get("thread") or body.get("container"):
            return False
        signed = (block for message in body["messages"] for block in _signed_blocks(message))
        return all(block.get("type") in REASONING for block in signed)

    def with_defaults(self, body: Json, defaults: Mapping[str, Any]) -> Json:
        """A model that is told to think refuses a temperature."""
        thinks = isinstance(told := body.get("thinking"), dict) and told.get("type") != "disabled"
        return body if thinks else super().with_defaults(body, defaults)

    def respelt(self, settings: Mapping[str, Any]) -> Json:
        if settings.get("reasoning_effort") == "none":
            return {"thinking": {"type": "disabled"}} | self.respelt(
                {**settings, "reasoning_effort": None}
            )
        return super().respelt(settings)

    def _in_chat(self, name: str, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if name == "response_format":
            return {
                "type": "json_schema",
                "json_schema": {"name": "answer", "schema": value.get("schema")},
            }
        if "name" in value:
            return {"type": "function", "function": {"name": value["name"]}}
        return "required" if value.get("type") == "any" else value.get("type")

    def _native(self, name: str, value: Any) -> Any:
        if name == "stop":
            return [value] if isinstance(value, str) else value
        if name == "response_format":  # it has no form of JSON but a schema's
            schema = (value.get("json_schema") or {}).get("schema")
            return schema and {"type": "json_schema", "schema": schema}
        if name == "tool_choice" and isinstance(value, str):
            return {"type": "any" if value == "required" else value}
        if name == "tool_choice" and "function" in value:
            return {"type": "tool", "name": value["function"]["name"]}
        return value

    def request(self, chat: Mapping[str, Any]) -> Json:
        body = self.respelt(chat)
        body["messages"] = [
            {"role": role, "content": [block for message in run for block in _blocks(message)]}
            for role, run in groupby(chat["messages"], _role)
        ]
        # Only an opening system turn is the system prompt. A later one holds from where it stands.
        if body["messages"] and body["messages"][0]["role"] == "system":
            body["system"] = body["messages"].pop(0)["content"]
        if tools := body.get("tools"):
            body["tools"] = list(map(_tool, tools))
            if chat.get("parallel_tool_calls") is False and chat.get("tool_choice") != "none":
                body["tool_choice"] = {
                    "type": "auto",
                    "disable_parallel_tool_use": True,
                } | body.get("tool_choice", {})
        return body | {"max_tokens": body.get("max_tokens") or _MOST_TOKENS}

    def completion(self, reply: Any) -> Completion:
        if not (isinstance(reply, dict) and isinstance(blocks := reply.get("content"), list)):
            raise CallError(200, "its reply is unusable: it has no content")
        finish = _STOPS.get(reply.get("stop_reason") or "", "length")
        if reply.get("stop_reason") == _OFF_SCHEMA:
            finish = _OFF_SCHEMA
            blocks = []
        text = "".join(block["text"] for block in blocks if block.get("type") == "text")
        message: Json = {"role": "assistant", "content": text or None}
        uses = (block for block in blocks if block.get("type") == "tool_use")
        if calls := [as_call(block, whole=True) for block in uses]:
            message["tool_calls"] = calls
        if remainder := beside_the_text(blocks):
            message[EXTRA] = remainder
        if reply.get("stop_reason") == "refusal":
            message["refusal"] = (reply.get("stop_details") or {}).get(
                "explanation"
            ) or "It refused."
        choice = {"message": message, "finish_reason": finish, "logprobs": None}
        return cast(
            Completion, {"model": reply.get("model"), "choices": [choice], "usage": _usage(reply)}
        )

    def is_summary(self, reply: Json) -> bool:
        return reply.get("stop_reason") == "compaction"

    def made(self, reply: Json, body: Json) -> list[str]:
        threaded = [str(reply.get("id"))] if body.get("thread") else []
        return [*threaded, *_container(reply), *_signatures(reply)]

    def replay(self, reply: Json, body: Json) -> bytes:
        return b"".join(
            named(kind, wire.dumps({"type": kind, **fields})) for kind, fields in _events(reply)
        )

    def abstention(self, said: str, body: Json, about: Json) -> Json:
        answer: Json = {"content": [{"type": "text", "text": said}], "stop_reason": "end_turn"}
        if self.settings(body).get("response_format"):
            details = {"type": "refusal", "category": None, "explanation": said}
            answer = {"content": [], "stop_reason": "refusal", "stop_details": details}
        head = {
            "id": f"msg_{about['id']}",
            "type": "message",
            "role": "assistant",
            "model": about["model"],
        }
        return (
            head
            | answer
            | {"stop_sequence": None, "usage": {"input_tokens": 0, "output_tokens": 0}}
        )

    def error(self, status: int, code: str, message: str) -> Json:
        kind = _ERRORS.get(status, "invalid_request_error" if status < 500 else "api_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def is_error(self, body: str) -> bool:
        return isinstance(given := _parsed(body), dict) and given.get("type") == "error"


def _usage(reply: Json) -> Json | None:
    """Its `input_tokens` leave out those that were read from the cache, or written to it."""
    given = reply.get("usage")
    if not (isinstance(given, dict) and isinstance(given.get("input_tokens"), int)):
        return None
    # The totals leave out what it took to compact the conversation.
    parts = [
        given,
        *(own for own in given.get("iterations") or () if own.get("type") == "compaction"),
    ]
    fresh, read, written, output = (
        sum(own.get(f"{kind}_tokens") or 0 for own in parts)
        for kind in ("input", "cache_read_input", "cache_creation_input", "output")
    )
    for_an_hour = (given.get("cache_creation") or {}).get("ephemeral_1h_input_tokens")
    return {
        "prompt_tokens": fresh + read + written,
        "completion_tokens": output,
        "prompt_tokens_details": {
            "cached_tokens": read,
            "cache_write_tokens": written,
            "cache_write_1h_tokens": for_an_hour,
        },
        **({"service_tier": "fast"} if given.get("speed") == "fast" else {}),
    }


def _container(own: Json) -> list[str]:
    given = own.get("container")
    return [str(name)] if (name := given.get("id") if isinstance(given, dict) else given) else []


def _signed_blocks(message: Json) -> list[Json]:
    content = message.get("content")
    return [block for block in content if _signature(block)] if isinstance(content, list) else []


def _signature(block: Json) -> object:
    return block.get("data" if block.get("type") == "redacted_thinking" else "signature")


def _signatures(message: Json) -> list[str]:
    return [str(_signature(block)) for block in _signed_blocks(message)]


def _parsed(text: str) -> Any:
    """A model may be cut off in the middle of its JSON."""
    with suppress(ValueError):
        return wire.loads(text)
    return text


def _tool(tool: Json) -> Json:
    if not (function := tool.get("function")):
        return tool
    kept = {key: function[key] for key in ("name", "description", "strict") if function.get(key)}
    return (
        kept | cache_mark(tool) | {"input_schema": function.get("parameters") or {"type": "object"}}
    )


def _role(message: Json) -> str:
    if message["role"] in ("system", "developer"):
        return "system"
    return "assistant" if message["role"] == "assistant" else "user"


def _blocks(message: Json) -> Iterator[Json]:
    content = message.get("content")
    if message["role"] == "tool":
        yield {
            "type": "tool_result",
            "tool_use_id": message.get("tool_call_id"),
            "content": [*_blocks({"role": "user", "content": content})]
            if isinstance(content, list)
            else content or "",
        }
        return
    parts: list[Json] = (
        content if isinstance(content, list) else [{"type": "text", "text": content}]
    )
    for part in parts:
        if part.get("type") == "image_url":
            image = part["image_url"]
            yield {
                "type": "image",
                "source": _source(image["url"] if isinstance(image, dict) else image),
            }
        elif part.get("type") == "file" and "file_data" in part["file"]:
            yield {"type": "document", "source": _source(part["file"]["file_data"])}
        elif part.get("type") != "text" or part["text"]:  # it refuses an empty text
            yield part
    for call in message.get("tool_calls") or ():
        function = call.get("function") or {}
        arguments = _parsed(function.get("arguments") or "{}")
        yield {
            "type": "tool_use",
            "id": call.get("id"),
            "name": function.get("name"),
            "input": arguments,
        }


def _source(url: str) -> Json:
    if held := _DATA.fullmatch(url):
        return {"type": "base64", "media_type": held[1], "data": held[2]}
    return {"type": "url", "url": url}


def _events(reply: Json) -> Iterator[tuple[str, Json]]:
    usage = reply.get("usage") or {}
    unfinished: Json = {
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": usage | {"output_tokens": 0},
    }
    yield "message_start", {"message": reply | unfinished}
    for index, block in enumerate(reply["content"]):
        filled = [field for field in _GROWING if block.get(field)]
        blank: Json = dict.fromkeys(filled, "")
        deltas = [{"type": f"{field}_delta", field: block[field]} for field in filled]
        if "input" in block:
            blank["input"] = {}
            arguments = wire.dumps(block["input"]).decode()
            deltas.append({"type": "input_json_delta", "partial_json": arguments})
        if citations := block.get("citations"):
            blank["citations"] = []
            deltas += [{"type": "citations_delta", "citation": own} for own in citations]
        yield "content_block_start", {"index": index, "content_block": block | blank}
        yield from (("content_block_delta", {"index": index, "delta": own}) for own in deltas)
        yield "content_block_stop", {"index": index}
    ending = {"stop_sequence": None} | {key: reply[key] for key in _ENDING if key in reply}
    yield "message_delta", {"delta": ending, "usage": usage}
    yield "message_stop", {}
