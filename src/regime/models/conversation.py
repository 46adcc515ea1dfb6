"""Messages and tools in the form of chat completions, from the forms of the other protocols.

What is in that form already comes back as it is.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

Json = dict[str, Any]
_TEXTS = ("text", "input_text", "output_text")
_IMAGES = ("image", "input_image", "computer_screenshot", "uri", "blob")
_ATTACHED = (*_IMAGES, "input_file", "document")
_CALLS = ("tool_use", "tool_call", "function_call")
_RESULTS = ("tool_result", "tool_call_response")
_REASONING = ("thinking", "redacted_thinking", "reasoning")  # signed, so of use to one model only


def as_chat(items: Iterable[Mapping[str, Any]]) -> list[Json]:
    """Each item is a message or, as in Responses, a call or its result standing alone."""
    chat: list[Json] = []
    for item in items:
        if "role" in item:
            chat += _messages(item)
        elif is_call(item) and chat and chat[-1]["role"] == "assistant":
            chat[-1] = chat[-1] | {"tool_calls": [*chat[-1].get("tool_calls", ()), as_call(item)]}
        elif item.get("type") not in _REASONING:
            role = "user" if _is_result(item) else "assistant"
            chat += _messages({"role": role, "content": [item]})
    return chat


def as_tool(tool: Mapping[str, Any]) -> Json:
    """One that the provider runs itself has no such form, and stays as it is."""
    if "function" in tool or not (
        tool.get("type", "function") == "function" or "input_schema" in tool
    ):
        return dict(tool)
    function = {key: tool[key] for key in ("name", "description", "strict") if tool.get(key)}
    schema = tool.get("parameters") or tool.get("input_schema")
    whole = function | ({"parameters": schema} if schema else {})
    return {"type": "function", "function": whole, **cache_mark(tool)}


def cache_mark(own: Mapping[str, Any]) -> Json:
    """Anthropic's, that what comes up to here is to be cached. It bears on the price."""
    return {"cache_control": own["cache_control"]} if own.get("cache_control") else {}


def is_call(block: Mapping[str, Any]) -> bool:
    """Of a tool that the caller runs. Responses has a type for each kind, such as `shell_call`."""
    return block.get("type") in _CALLS or (
        str(block.get("type")).endswith("_call") and "call_id" in block
    )


def _is_result(block: Mapping[str, Any]) -> bool:
    return block.get("type") in _RESULTS or str(block.get("type")).endswith("_call_output")


def _messages(message: Mapping[str, Any]) -> Iterator[Json]:
    """Chat completions give each tool's result a message of its own."""
    blocks = message.get("content")
    if not isinstance(blocks, list):
        yield dict(message)
        return
    parts, calls = [], []
    for block in blocks:
        kind = block.get("type") if isinstance(block, Mapping) else None
        if kind and _is_result(block):
            yield _result(block)
        elif kind and is_call(block):
            calls.append(as_call(block))
        elif kind not in _REASONING:
            parts.append(_part(block) if kind else block)
    if parts == blocks:
        yield dict(message)
    elif parts or calls:
        lone = len(parts) == 1 and isinstance(parts[0], Mapping) and parts[0].get("type") == "text"
        lone = lone and not cache_mark(parts[0])
        called = {"tool_calls": calls} if calls and not message.get("tool_calls") else {}
        yield {**message, "content": parts[0]["text"] if lone else parts or None, **called}


def _part(block: Mapping[str, Any]) -> Any:
    if block["type"] in _TEXTS and not (block["type"] == "text" and "text" in block):
        return {"type": "text", "text": _first(block, "text", "value", "content") or ""}
    if block["type"] == "input_file":
        return {"type": "file", "file": {k: v for k, v in block.items() if k != "type"}}
    if (
        block["type"] == "document"
        and (source := block.get("source") or {}).get("type") == "base64"
    ):
        held = f"data:{source.get('media_type')};base64,{source.get('data')}"
        return {
            "type": "file",
            "file": {"filename": block.get("title") or "document", "file_data": held},
        }
    if block["type"] not in _IMAGES or block.get("modality", "image") != "image":
        return block
    source = block.get("source") or block
    url = _first(source, "url", "image_url", "uri", "value")
    if data := _first(source, "data", "base64", "content"):
        url = f"data:{_first(source, 'media_type', 'mime_type')};base64,{data}"
    return {"type": "image_url", "image_url": {"url": url}} if url else block


def as_call(block: Mapping[str, Any]) -> Json:
    arguments = _first(block, "arguments", "input", "args", "action", "actions", "operation")
    function = {
        "name": block.get("name") or str(block.get("type")).removesuffix("_call"),
        "arguments": _text({} if arguments is None else arguments),
    }
    return {"id": _first(block, "call_id", "id"), "type": "function", "function": function}


def _result(block: Mapping[str, Any]) -> Json:
    given = _first(block, "content", "output", "response", "result")
    if isinstance(given, list) and all(isinstance(b, Mapping) and "text" in b for b in given):
        given = "\n".join(b["text"] for b in given)
    about = {"role": "tool", "tool_call_id": _first(block, "tool_use_id", "call_id", "id")}
    parts = given if isinstance(given, list) else [given]
    if all(isinstance(own, Mapping) and "type" in own for own in parts) and any(
        own["type"] in _ATTACHED for own in parts
    ):
        return about | {"content": list(map(_part, parts))}
    return about | {"content": _text("" if given is None else given)}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _first(block: Mapping[str, Any], *names: str) -> Any:
    return next((block[name] for name in names if block.get(name) is not None), None)
