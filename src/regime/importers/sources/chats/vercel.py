"""The parts of Vercel's AI SDK."""

import json
from typing import Any

from regime.models.conversation import Json


def is_part(part: Json) -> bool:
    """Whether a value is one of the SDK's parts. Its telemetry leaves the `type` out of a call."""
    kind = part.get("type")
    is_attachment = (kind == "image" and "image" in part) or (kind == "file" and "data" in part)
    return "toolCallId" in part or is_attachment


def block(part: Json) -> Json:
    """Return a part as a block that the adapters read."""
    if part.get("type") == "tool-result":
        output = part.get("output", part.get("result"))
        return {
            "type": "tool_result",
            "tool_use_id": part["toolCallId"],
            "content": _result(output),
        }
    if "toolCallId" in part:
        return {
            "type": "tool_use",
            "id": part["toolCallId"],
            "name": part.get("toolName"),
            "input": part.get("input", part.get("args")),
        }
    return _attachment(part)


def _result(output: Any) -> Any:
    """Read a tool's result. Since version 5, it says of what type its value is."""
    if isinstance(output, dict) and output.keys() >= {"type", "value"}:
        if output["type"] == "content":
            return output["value"]
        output = output["value"]
    return output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)


def _attachment(part: Json) -> Json:
    data = part.get("image", part.get("data"))
    media_type = part.get("mediaType") or part.get("mimeType") or ""
    if not isinstance(data, str):
        return {"type": "bytes"}  # which no check lets through
    is_address = data.startswith(("http:", "https:", "data:"))
    url = data if is_address else f"data:{media_type or 'image/jpeg'};base64,{data}"
    if part["type"] == "image" or media_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"filename": part.get("filename", "file"), "file_data": url}}
