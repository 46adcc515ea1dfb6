"""The adapter for OpenAI's Responses protocol. `responses_replies.py` reads its replies."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar
from urllib.parse import quote

from regime.models import responses_replies
from regime.models.api import TOP_LOGPROBS, Api, Completion
from regime.models.conversation import Json, as_chat
from regime.models.responses_replies import INCLUDE_LOGPROBS, ResponsesAssembly
from regime.runtime import replies

_FEWEST_TOKENS = 16  # OpenAI refuses a lower limit


class Responses(Api):
    name = "responses"
    path = "/responses"
    assembly = ResponsesAssembly
    conversation = ("instructions", "input")
    renamed: ClassVar = {
        "max_completion_tokens": "max_output_tokens",
        "max_tokens": "max_output_tokens",
        "reasoning_effort": "reasoning.effort",
        "verbosity": "text.verbosity",
        "response_format": "text.format",
        "tool_choice": "tool_choice",
        **dict.fromkeys(("logprobs", "n", "seed", "stream_options"), ""),
    }
    callers_tools = ("function", "custom", "namespace", "computer", "local_shell", "apply_patch")

    # A caller's request.

    def check(self, body: Json) -> None:
        super().check(body)
        items = body.get("input")
        if items is None:
            is_valid = bool(self.state(body))
        elif isinstance(items, list):
            is_valid = all(isinstance(item, dict) for item in items)
        else:
            is_valid = isinstance(items, str)
        if not is_valid:
            raise ValueError("`input` must be a text, or a list of items.")
        if body.get("background"):
            raise ValueError(
                "`background` cannot be routed, since the gateway must read the answer; use `stream`."
            )

    def messages(self, body: Json, *, whole: bool = False) -> list[Json]:
        items = body.get("input") or []
        if isinstance(items, str):
            items = [{"role": "user", "content": items}]
        instructions = body.get("instructions")
        system = [{"role": "system", "content": instructions}] if instructions else []
        if whole:
            return as_chat((*system, *map(self._with_logged_tools, items)), whole=True)
        # An item that only declares tools is no turn, unless it is the result of a search for them.
        turns = (item for item in items if "tools" not in item or item.get("call_id"))
        return as_chat((*system, *turns))

    def _with_logged_tools(self, item: Json) -> Json:
        """Return an item with any tools that it declares, as the log may keep them."""
        if not isinstance(item.get("tools"), list):
            return item
        tools = [tool for tool in item["tools"] if isinstance(tool, dict)]
        return item | {"tools": self._logged_tools(tools)}

    def acts(self, body: Json) -> bool:
        items = body["input"] if isinstance(body.get("input"), list) else []
        # To warm the cache, or to compact, gives no answer to read.
        if (body.get("prompt_cache_options") or {}).get("prewarm"):
            return True
        if any(item.get("type") == "compaction_trigger" for item in items):
            return True
        # Items may declare more tools.
        declaring = (item for item in items if item.get("type") != "mcp_list_tools")
        return any(map(super().acts, (body, *declaring)))

    def _is_run_by_caller(self, tool: Any) -> bool:
        if isinstance(tool, dict) and tool.get("type") == "shell":
            environment = tool.get("environment") or {}
            return isinstance(environment, dict) and environment.get("type", "local") == "local"
        return super()._is_run_by_caller(tool)

    def state(self, body: Json) -> list[str]:
        items = body["input"] if isinstance(body.get("input"), list) else []
        names = [body.get("previous_response_id"), _id_of(body.get("conversation"))]
        for item in reversed(items):
            kind = item.get("type") or ("message" if "role" in item else "item_reference")
            if kind == "mcp_approval_response":
                names.append(item.get("approval_request_id"))
            elif kind in ("reasoning", "compaction", "item_reference"):
                names.append(item.get("encrypted_content"))
                names.append(item.get("id"))
        names.append(_id_of(body.get("prompt")))
        return [str(name) for name in names if name]

    def with_logprobs(self, body: Json) -> Json:
        included = map(str, body.get("include") or ())
        return body | {
            "include": list(dict.fromkeys((*included, INCLUDE_LOGPROBS))),
            "top_logprobs": max(body.get("top_logprobs") or 0, TOP_LOGPROBS),
        }

    def unstored(self, body: Json) -> Json:
        kept = {name: value for name, value in body.items() if name != "metadata"}
        return kept | {"store": False}

    # Settings, and Regime's own calls.

    def _in_chat(self, name: str, value: Any) -> Any:
        if isinstance(value, dict) and value.get("type") in ("json_schema", "function", "custom"):
            return _nested(value)
        return value

    def _native(self, name: str, value: Any) -> Any:
        if name.startswith("max_"):
            return max(value, _FEWEST_TOKENS)
        return _flattened(value)

    def request(self, chat: Mapping[str, Any]) -> Json:
        body = self.respelt(chat)
        body["input"] = [item for message in body.pop("messages") for item in _as_items(message)]
        if tools := body.get("tools"):
            body["tools"] = [_as_tool(tool) for tool in tools]
        if chat.get("logprobs"):
            body = self.with_logprobs(body)
        return self.unstored(body)

    # A reply.

    def completion(self, reply: Any) -> Completion:
        return responses_replies.as_completion(reply)

    def is_summary(self, reply: Json) -> bool:
        kinds = {item.get("type") for item in reply["output"]}
        return kinds - {"reasoning"} == {"compaction"}

    def made(self, reply: Json, body: Json) -> list[str]:
        is_stored = body.get("store") is not False
        names = [reply.get("id")] if is_stored else []
        names.append(_id_of(body.get("conversation")))
        for item in reply["output"]:
            if is_stored or item.get("type") != "message":
                names.append(item.get("id"))
                names.append(item.get("encrypted_content"))
        return [str(name) for name in names if name]

    def stored_at(self, reply: Json, body: Json) -> str | None:
        if not reply.get("id") or False in (body.get("store"), reply.get("store")):
            return None
        return f"{self.path}/{quote(str(reply['id']), safe='')}"

    def as_asked(self, reply: Json, body: Json) -> Json:
        return responses_replies.with_callers_logprobs(reply, body)

    def replay(self, reply: Json, body: Json) -> bytes:
        return responses_replies.replayed(reply)

    def abstention(self, words: str, body: Json, about: Json) -> Json:
        answer_format = self.settings(body).get("response_format")
        part: Json
        if isinstance(answer_format, dict) and answer_format.get("type") != "text":
            part = {"type": "refusal", "refusal": words}
        else:
            part = {"type": "output_text", "text": words, "annotations": [], "logprobs": []}
        message = {
            "id": f"msg_{about['id']}",
            "type": "message",
            "role": "assistant",
            "status": "completed",
            "content": [part],
        }
        usage = {
            **dict.fromkeys(("input_tokens", "output_tokens", "total_tokens"), 0),
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
        return {
            "id": f"resp_{about['id']}",
            "object": "response",
            "created_at": int(about["time"]),
            "model": about["model"],
            "status": "completed",
            "store": False,
            "output": [message],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": usage,
        }


def _id_of(reference: Any) -> Any:
    """Return the id in a field that holds either the id itself or an object with it."""
    return reference.get("id") if isinstance(reference, dict) else reference


def _nested(flat: Json) -> Json:
    """Move a tool's or a format's fields under its type, where chat completions have them."""
    fields = {name: value for name, value in flat.items() if name != "type"}
    return {"type": flat["type"], flat["type"]: fields}


def _flattened(value: Any) -> Any:
    """Undo `_nested`. Any other value is returned as it is."""
    if not isinstance(value, dict):
        return value
    fields = value.get(str(value.get("type")))
    if not isinstance(fields, dict):
        return value
    return {"type": value["type"], **fields}


def _as_tool(chat_tool: Json) -> Any:
    if chat_tool.get("type") == "function":
        # Unlike chat completions, Responses takes a function as strict unless it is told.
        return {"strict": False} | _flattened(chat_tool)
    return _flattened(chat_tool)


def _as_items(message: Json) -> Iterator[Json]:
    """Yield a chat message as items: what it says, and then each of its calls of tools."""
    role = message["role"]
    content = message.get("content")
    if role == "tool":
        output = list(map(_as_part, content)) if isinstance(content, list) else content or ""
        call_id = message.get("tool_call_id")
        yield {"type": "function_call_output", "call_id": call_id, "output": output}
    elif role != "assistant" and isinstance(content, list):
        yield {"role": role, "content": list(map(_as_part, content))}
    elif text := replies.content(message):
        yield {"role": role, "content": text}
    for call in message.get("tool_calls") or ():
        kind = "custom_tool_call" if "custom" in call else "function_call"
        yield _flattened({"type": "function"} | call) | {"type": kind, "call_id": call.get("id")}


def _as_part(chat_part: Json) -> Json:
    kind = chat_part.get("type")
    if kind == "text":
        return {"type": "input_text", "text": chat_part["text"]}
    if kind == "image_url":
        image = chat_part["image_url"]
        if not isinstance(image, dict):
            image = {"url": image}
        detail = image.get("detail", "auto")
        return {"type": "input_image", "image_url": image["url"], "detail": detail}
    if kind == "file":
        return {"type": "input_file", **chat_part["file"]}
    return chat_part
