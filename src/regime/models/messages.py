"""The adapter for Anthropic's Messages protocol. `messages_replies.py` reads its replies."""

import re
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any, ClassVar

from regime.models import messages_replies
from regime.models.api import Api, Completion
from regime.models.conversation import REASONING, Json, as_chat, cache_mark, other_fields
from regime.models.events import named
from regime.models.messages_replies import MessagesAssembly, parsed_if_json

_VERSION = "2023-06-01"
_DEFAULT_MAX_TOKENS = 4096  # for a call of ours that has no limit, since one is required
_DATA_URL = re.compile(r"data:(?P<media_type>[^;,]+);base64,(?P<data>.*)", re.S)
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class Messages(Api):
    name = "messages"
    path = "/messages"
    assembly = MessagesAssembly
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

    # A caller's request.

    def check(self, body: Json) -> None:
        super().check(body)
        messages = body.get("messages")
        is_valid = (
            isinstance(messages, list)
            and messages
            and all(isinstance(message, dict) and "role" in message for message in messages)
        )
        if not is_valid:
            raise ValueError("`messages` must be a list of messages, each with a role.")

    def messages(self, body: Json, *, whole: bool = False) -> list[Json]:
        instructions = body.get("system")
        system = [{"role": "system", "content": instructions}] if instructions else []
        return as_chat((*system, *body["messages"]), whole=whole)

    def _unread_settings(self, body: Json) -> Json:
        unread = super()._unread_settings(body)
        tool_choice = body.get("tool_choice")
        if isinstance(tool_choice, dict):
            unread["tool_choice"] = other_fields(tool_choice, "name")
        config = body.get("output_config")
        if isinstance(config, dict) and isinstance(config.get("format"), dict):
            unread["output_config.format"] = other_fields(config["format"], "schema")
        return unread

    def acts(self, body: Json) -> bool:
        # To warm the cache, or to compact, gives no answer to read.
        if body.get("max_tokens") == 0 or body.get("compaction") is not None:
            return True
        return super().acts(body)

    def state(self, body: Json) -> list[str]:
        names = []
        if previous_id := (body.get("thread") or {}).get("previous_message_id"):
            names.append(str(previous_id))
        names += _container_ids(body)
        for message in reversed(body["messages"]):
            names += _signatures(message)
        return names

    def may_leave_state(self, body: Json) -> bool:
        if body.get("thread") or body.get("container"):
            return False
        # Claude reads another model's signed reasoning, or else drops it without an error.
        signed = (block for message in body["messages"] for block in _signed_blocks(message))
        return all(block.get("type") in REASONING for block in signed)

    def with_defaults(self, body: Json, defaults: Mapping[str, Any]) -> Json:
        thinking = body.get("thinking")
        if isinstance(thinking, dict) and thinking.get("type") != "disabled":
            return body  # a model that is told to think refuses a temperature
        return super().with_defaults(body, defaults)

    # Settings, and Regime's own calls.

    def respelt(self, settings: Mapping[str, Any]) -> Json:
        if settings.get("reasoning_effort") != "none":
            return super().respelt(settings)
        without_effort = super().respelt({**settings, "reasoning_effort": None})
        return {"thinking": {"type": "disabled"}} | without_effort

    def _in_chat(self, name: str, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if name == "response_format":
            schema = {"name": "answer", "schema": value.get("schema")}
            return {"type": "json_schema", "json_schema": schema}
        # What is left is a `tool_choice`.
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
        turns = _as_turns(chat["messages"])
        body["messages"] = turns
        # Only an opening system turn is the system prompt. A later one holds from where it stands.
        if turns and turns[0]["role"] == "system":
            body["system"] = turns.pop(0)["content"]
        if tools := body.get("tools"):
            body["tools"] = list(map(_as_tool, tools))
            if chat.get("parallel_tool_calls") is False and chat.get("tool_choice") != "none":
                one_at_a_time = {"type": "auto", "disable_parallel_tool_use": True}
                body["tool_choice"] = one_at_a_time | body.get("tool_choice", {})
        return body | {"max_tokens": body.get("max_tokens") or _DEFAULT_MAX_TOKENS}

    # A reply.

    def completion(self, reply: Any) -> Completion:
        return messages_replies.as_completion(reply)

    def is_summary(self, reply: Json) -> bool:
        return reply.get("stop_reason") == "compaction"

    def made(self, reply: Json, body: Json) -> list[str]:
        id_in_thread = [str(reply.get("id"))] if body.get("thread") else []
        return [*id_in_thread, *_container_ids(reply), *_signatures(reply)]

    def replay(self, reply: Json, body: Json) -> bytes:
        return messages_replies.replayed(reply)

    def abstention(self, words: str, body: Json, about: Json) -> Json:
        answer: Json
        if self.settings(body).get("response_format"):
            details = {"type": "refusal", "category": None, "explanation": words}
            answer = {"content": [], "stop_reason": "refusal", "stop_details": details}
        else:
            answer = {"content": [{"type": "text", "text": words}], "stop_reason": "end_turn"}
        return {
            "id": f"msg_{about['id']}",
            "type": "message",
            "role": "assistant",
            "model": about["model"],
            **answer,
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }

    def error(self, status: int, code: str, message: str) -> Json:
        general_type = "invalid_request_error" if status < 500 else "api_error"
        error_type = _ERROR_TYPES.get(status, general_type)
        return {"type": "error", "error": {"type": error_type, "message": message}}

    def is_error(self, body: str) -> bool:
        document = parsed_if_json(body)
        return isinstance(document, dict) and document.get("type") == "error"


# What only one model has.


def _container_ids(request_or_reply: Json) -> list[str]:
    """Return the id of its container, if it has one. That field is the id, or an object with it."""
    container = request_or_reply.get("container")
    container_id = container.get("id") if isinstance(container, dict) else container
    return [str(container_id)] if container_id else []


def _signatures(message: Json) -> list[str]:
    return [str(_signature(block)) for block in _signed_blocks(message)]


def _signed_blocks(message: Json) -> list[Json]:
    content = message.get("content")
    if not isinstance(content, list):
        return []
    return [block for block in content if _signature(block)]


def _signature(block: Json) -> object:
    field = "data" if block.get("type") == "redacted_thinking" else "signature"
    return block.get(field)


# From the form of chat completions.


def _as_tool(chat_tool: Json) -> Json:
    function = chat_tool.get("function")
    if not function:
        return chat_tool
    tool = {key: function[key] for key in ("name", "description", "strict") if function.get(key)}
    schema = function.get("parameters") or {"type": "object"}
    return tool | cache_mark(chat_tool) | {"input_schema": schema}


def _as_turns(chat_messages: list[Json]) -> list[Json]:
    """Make one turn of each run of messages that have the same role here."""
    turns = []
    for role, messages in groupby(chat_messages, _role):
        blocks = [block for message in messages for block in _as_blocks(message)]
        turns.append({"role": role, "content": blocks})
    return turns


def _role(message: Json) -> str:
    """Return a chat message's role in this protocol, where a tool's result is the user's."""
    if message["role"] in ("system", "developer"):
        return "system"
    return "assistant" if message["role"] == "assistant" else "user"


def _as_blocks(message: Json) -> Iterator[Json]:
    """Yield a chat message as blocks of Messages: a tool's result, or content and then calls."""
    content = message.get("content")
    if message["role"] == "tool":
        result = list(_content_blocks(content)) if isinstance(content, list) else content or ""
        yield {"type": "tool_result", "tool_use_id": message.get("tool_call_id"), "content": result}
        return
    if not isinstance(content, list):
        content = [{"type": "text", "text": content}]
    yield from _content_blocks(content)
    for call in message.get("tool_calls") or ():
        function = call.get("function") or {}
        yield {
            "type": "tool_use",
            "id": call.get("id"),
            "name": function.get("name"),
            "input": parsed_if_json(function.get("arguments") or "{}"),
        }


def _content_blocks(parts: list[Json]) -> Iterator[Json]:
    for part in parts:
        kind = part.get("type")
        if kind == "image_url":
            image = part["image_url"]
            url = image["url"] if isinstance(image, dict) else image
            yield {"type": "image", "source": _as_source(url)}
        elif kind == "file" and "file_data" in part["file"]:
            yield {"type": "document", "source": _as_source(part["file"]["file_data"])}
        elif kind != "text" or part["text"]:  # Anthropic refuses an empty text
            yield part


def _as_source(url: str) -> Json:
    if inline := _DATA_URL.fullmatch(url):
        return {"type": "base64", "media_type": inline["media_type"], "data": inline["data"]}
    return {"type": "url", "url": url}
