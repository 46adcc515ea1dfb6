"""The parts and tools of Amazon Bedrock's Converse. A part's only key says what it is."""

import json
from typing import Any

from regime.models.conversation import Json

_KINDS = frozenset({"toolUse", "toolResult", "image", "reasoningContent", "cachePoint"})


def is_part(part: Any) -> bool:
    """Whether a value is one of Converse's parts.

    A text does not count, since an application's data may look just like one.
    """
    if not (isinstance(part, dict) and len(part) == 1):
        return False
    ((kind, fields),) = part.items()
    return kind in _KINDS and isinstance(fields, dict)


def is_text(part: Any) -> bool:
    return isinstance(part, dict) and part.keys() == {"text"} and isinstance(part["text"], str)


def is_cache_point(part: Any) -> bool:
    return is_part(part) and "cachePoint" in part


def block(part: Json) -> Json:
    """Return a part as a block that the adapters read. An unknown one comes back as it is."""
    if is_text(part):
        return {"type": "text", "text": part["text"]}
    if "json" in part:  # within a result
        return {"type": "text", "text": json.dumps(part["json"], ensure_ascii=False)}
    if "reasoningContent" in part:
        return {"type": "reasoning"}
    if use := part.get("toolUse"):
        return {
            "type": "tool_use",
            "id": use.get("toolUseId"),
            "name": use.get("name"),
            "input": use.get("input") or {},
        }
    if result := part.get("toolResult"):
        return {
            "type": "tool_result",
            "tool_use_id": result.get("toolUseId"),
            "content": list(map(block, result["content"])),
        }
    image = part.get("image") or {}
    if isinstance(data := image.get("source", {}).get("bytes"), str):
        source = {"type": "base64", "media_type": f"image/{image['format']}", "data": data}
        return {"type": "image", "source": source}
    return part


def definition(tool_spec: Json) -> Json:
    """Return a tool as Messages has it."""
    about = {key: tool_spec[key] for key in ("name", "description") if key in tool_spec}
    return about | {"input_schema": tool_spec["inputSchema"]["json"]}


def tool_choice(choice: Json) -> Json:
    """Return it as Messages has it."""
    ((kind, fields),) = choice.items()
    return {"type": kind, **fields}
