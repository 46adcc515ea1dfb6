"""Messages and tools in the form of chat completions, from the forms of the other protocols.

What is in that form already comes back as it is. Some fields have no place in it, such as a
result's `is_error`. A server would refuse those, but a reader needs them: with `whole`, each
converted object keeps its own under `EXTRA`.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

Json = dict[str, Any]
EXTRA = "extra"
REASONING = ("thinking", "redacted_thinking", "reasoning")  # signed, so of use to one model only
_TEXTS = ("text", "input_text", "output_text")
_IMAGES = ("image", "input_image", "computer_screenshot", "uri", "blob")
_ATTACHED = (*_IMAGES, "input_file", "document")
_CALLS = ("tool_use", "tool_call", "function_call")
_RESULTS = ("tool_result", "tool_call_response", "tool_search_output")

# Fields that no model reads, and values that say no more than their absence.
_BOOKKEEPING = ("type", "id", "index", "call_id", "tool_use_id", "cache_control", "logprobs")
_EMPTY: tuple[object, ...] = (None, "", [], {})
_DEFAULTS = {
    "status": "completed",
    "detail": "auto",
    "is_error": False,
    "prefix": False,  # one host writes it on every reply, which would tell whose that is
    "caller": {"type": "direct"},
}
# Fields of a reply that tell which model or host wrote it, or that hold its reasoning.
_TELLTALES = (
    *("model", "provider", "provider_specific_fields", "extra_content", "id", "phase"),
    *("signature", "thought_signature", "encrypted_content", "encrypted_index"),
)


def as_chat(items: Iterable[Mapping[str, Any]], *, whole: bool = False) -> list[Json]:
    """Convert items to chat messages.

    Each item is a message or, as in Responses, a call or its result standing alone.
    """
    chat: list[Json] = []
    calls: list[Json] = []  # our own copy of the last message's, which may grow in place
    for item in items:
        if "role" in item:
            chat += _messages(item, whole)
        elif is_call(item) and chat and chat[-1]["role"] == "assistant":
            if chat[-1].get("tool_calls") is not calls:
                calls = list(chat[-1].get("tool_calls") or ())
                chat[-1] = chat[-1] | {"tool_calls": calls}
            calls.append(as_call(item, whole=whole))
        elif item.get("type") not in REASONING:
            role = "user" if _is_result(item) else "assistant"
            chat += _messages({"role": role, "content": [item]}, whole)
    return chat


def as_tool(tool: Mapping[str, Any], *, whole: bool = False) -> Json:
    """Convert a tool's definition. One that the provider runs has no such form, and stays as it is."""
    is_function = tool.get("type", "function") == "function" or "input_schema" in tool
    if "function" in tool or not is_function:
        return dict(tool)
    described_by = ("name", "description", "strict")
    function = {key: tool[key] for key in described_by if tool.get(key)}
    schema_field = "parameters" if tool.get("parameters") else "input_schema"
    if tool.get(schema_field):
        function["parameters"] = tool[schema_field]
    converted = {"type": "function", "function": function, **cache_mark(tool)}
    return converted | _extra(whole, tool, *described_by, schema_field)


def as_call(block: Mapping[str, Any], *, whole: bool = False) -> Json:
    """Convert a call of a tool, under any protocol's names, to a call of a function."""
    field = _first_set(block, "arguments", "input", "args", "action", "actions", "operation")
    function = {
        "name": block.get("name") or str(block.get("type")).removesuffix("_call"),
        "arguments": _text(block.get(field, {})),
    }
    call = {"id": _first(block, "call_id", "id"), "type": "function", "function": function}
    return call | _extra(whole, block, "name", field)


def cache_mark(block: Mapping[str, Any]) -> Json:
    """Return a block's `cache_control`, if it has one. It is kept, since it bears on the price."""
    return {"cache_control": block["cache_control"]} if block.get("cache_control") else {}


def is_call(block: Mapping[str, Any]) -> bool:
    """Return whether a block calls a tool that the caller runs."""
    if block.get("execution") == "server":
        return False
    kind = block.get("type")
    # Responses has a type for each kind of tool, such as `shell_call`.
    return kind in _CALLS or (str(kind).endswith("_call") and "call_id" in block)


def other_fields(block: Mapping[str, Any], *read: str) -> Json:
    """Return a block's fields, except those in `read`, bookkeeping, and default or empty ones."""
    return {
        name: value
        for name, value in block.items()
        if name not in (*read, *_BOOKKEEPING)
        and value not in _EMPTY
        and value != _DEFAULTS.get(name)
    }


def is_reasoning(field: str) -> bool:
    """Return whether a field holds reasoning, as `reasoning_content` and `thinking_blocks` do."""
    return field.startswith(REASONING)


def anonymous(value: Any) -> Any:
    """Return a piece of a reply without the fields that tell whose it is."""
    if isinstance(value, list):
        return [anonymous(element) for element in value]
    if not isinstance(value, Mapping):
        return value
    kept = {}
    for name, inner in value.items():
        if name in ("arguments", "input"):  # the model wrote these, whatever their keys are
            kept[name] = inner
        elif name not in _TELLTALES and not is_reasoning(name):
            kept[name] = anonymous(inner)
    return kept


def beside_the_text(blocks: Iterable[Any]) -> list[Json]:
    """Return what a reply's blocks hold besides text, refusals, calls and reasoning."""
    remainder = []
    for block in blocks:
        if not isinstance(block, Mapping) or is_call(block) or block.get("type") in REASONING:
            continue
        if block.get("type") not in (*_TEXTS, "refusal", "message"):
            remainder.append(anonymous(block))
            continue
        if fields := anonymous(other_fields(block, "text", "refusal", "role", "content", "status")):
            remainder.append(fields)
        remainder += beside_the_text(block.get("content") or ())
    return remainder


def _extra(whole: bool, block: Mapping[str, Any], *read: str) -> Json:
    """Return the `EXTRA` entry for a block's unread fields, if they are wanted and there are any."""
    fields = other_fields(block, *read) if whole else {}
    return {EXTRA: fields} if fields else {}


def _is_result(block: Mapping[str, Any]) -> bool:
    if block.get("execution") == "server":
        return False
    return block.get("type") in _RESULTS or str(block.get("type")).endswith("_call_output")


def _messages(message: Mapping[str, Any], whole: bool) -> Iterator[Json]:
    """Convert one message. Each tool's result in it becomes a message of its own."""
    blocks = message.get("content")
    if not isinstance(blocks, list):
        yield dict(message)
        return
    parts = []
    calls = []
    for block in blocks:
        kind = block.get("type") if isinstance(block, Mapping) else None
        if not kind:
            parts.append(block)
        elif _is_result(block):
            yield _result(block, whole)
        elif is_call(block):
            calls.append(as_call(block, whole=whole))
        elif kind not in REASONING:
            parts.append(_part(block, whole))
    if parts == blocks:
        yield dict(message)
    elif parts or calls or _extra(whole, message, "role", "content"):
        converted = {**message, "content": _content(parts, whole)}
        if calls and not message.get("tool_calls"):
            converted["tool_calls"] = calls
        yield converted


def _content(parts: list[Any], whole: bool) -> Any:
    """Return a message's content. A lone text needs no list, unless its part holds more."""
    if len(parts) != 1 or not isinstance(parts[0], Mapping) or parts[0].get("type") != "text":
        return parts or None
    if cache_mark(parts[0]) or _extra(whole, parts[0], "text"):
        return parts
    return parts[0]["text"]


def _part(block: Mapping[str, Any], whole: bool) -> Any:
    """Convert a block of text, a file or a picture to a chat part. Any other stays as it is."""
    kind = block["type"]
    if kind in _TEXTS and not (kind == "text" and "text" in block):
        field = _first_set(block, "text", "value", "content")
        return {"type": "text", "text": block.get(field) or ""} | _extra(whole, block, field)
    if kind == "input_file":
        file = {name: value for name, value in block.items() if name != "type"}
        return {"type": "file", "file": file}
    if kind == "document" and (block.get("source") or {}).get("type") == "base64":
        return _document(block, whole)
    if kind in _IMAGES and block.get("modality", "image") == "image":
        return _image(block, whole)
    return block


def _document(block: Mapping[str, Any], whole: bool) -> Json:
    source = block["source"]
    data_url = f"data:{source.get('media_type')};base64,{source.get('data')}"
    file = {"filename": block.get("title") or "document", "file_data": data_url}
    read = ("source", "title", "media_type", "data")
    return {"type": "file", "file": file} | _extra(whole, {**source, **block}, *read)


def _image(block: Mapping[str, Any], whole: bool) -> Any:
    source = block.get("source") or block
    addresses = ("url", "image_url", "uri", "value")
    encodings = ("data", "base64", "content")
    media_types = ("media_type", "mime_type")
    url = _first(source, *addresses)
    if data := _first(source, *encodings):
        url = f"data:{_first(source, *media_types)};base64,{data}"
    if not url:
        return block
    read = ("source", "modality", *addresses, *encodings, *media_types)
    image = {"type": "image_url", "image_url": {"url": url}}
    return image | _extra(whole, {**source, **block}, *read)


def _result(block: Mapping[str, Any], whole: bool) -> Json:
    """Convert a tool's result to a chat message with the role `tool`."""
    field = _first_set(block, "content", "output", "response", "result", "tools")
    message = {
        "role": "tool",
        "tool_call_id": _first(block, "tool_use_id", "call_id", "id"),
        "content": _result_content(block.get(field, ""), whole),
    }
    return message | _extra(whole, block, field)


def _result_content(output: Any, whole: bool) -> Any:
    """Return a tool's output as a text, or as parts if it has attachments or fields to keep."""
    blocks = output if isinstance(output, list) else [output]
    if not all(isinstance(block, Mapping) for block in blocks):
        return _text(output)
    if isinstance(output, list) and all("text" in block for block in blocks):
        if any(_extra(whole, block, "text") for block in blocks):
            return [_part({"type": "text", **block}, whole) for block in blocks]
        return "\n".join(block["text"] for block in blocks)
    kinds = [block.get("type") for block in blocks]
    if all(kinds) and any(kind in _ATTACHED for kind in kinds):
        return [_part(block, whole) for block in blocks]
    return _text(output)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _first_set(block: Mapping[str, Any], *names: str) -> str:
    """Return the first of these names whose value in the block is not None, or else ""."""
    return next((name for name in names if block.get(name) is not None), "")


def _first(block: Mapping[str, Any], *names: str) -> Any:
    return block.get(_first_set(block, *names))
