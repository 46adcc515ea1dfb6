"""Gemini's parts, tools and settings. Its REST API writes keys in camel case, and its SDKs do not."""

import json
from typing import Any

from regime.importers.sources.row import Row
from regime.models.conversation import Json

_PARTS = ("text", "function_call", "function_response", "inline_data", "file_data")
_MODES = {"AUTO": "auto", "ANY": "required", "NONE": "none"}
_SUBSCHEMAS = ("items", "anyOf", "any_of")


def is_part(part: Json) -> bool:
    """Whether a value is one of Gemini's parts. They have no `type`, so the field that is set tells."""
    return "type" not in part and any(map(Row(part).has, (*_PARTS, "thought_signature")))


def block(part: Json) -> Json:
    """Return a part as a block that the adapters read. Calls and results often have no ids."""
    row = Row(part)
    if row.get("thought"):
        return {"type": "reasoning"}
    if row.get("function_call"):
        return {
            "type": "tool_use",
            "id": row.get("function_call.id"),
            "name": row.get("function_call.name"),
            "input": row.get("function_call.args") or {},
        }
    if row.get("function_response"):
        response = row.verbatim("function_response.response")
        return {
            "type": "tool_result",
            "tool_use_id": row.get("function_response.id", "function_response.name"),
            "content": json.dumps(response, ensure_ascii=False),
        }
    if media_type := row.text("inline_data.mime_type", "file_data.mime_type"):
        return _attachment(row, media_type)
    if isinstance(part.get("text"), str):
        return {"type": "text", "text": part["text"]}
    return {"type": "reasoning"} if row.get("thought_signature") else part


def _attachment(part: Row, media_type: str) -> Json:
    if data := part.get("inline_data.data"):
        # Python's SDK writes bytes in the alphabet for addresses.
        standard = data.replace("-", "+").replace("_", "/")
        source = {"type": "base64", "media_type": media_type, "data": standard}
    else:
        source = {"type": "url", "url": part.get("file_data.file_uri")}
    if media_type.startswith("image/"):
        return {"type": "image", "source": source}
    return {"type": "document", "source": source} if data else part.record


def declarations(tool: Json) -> list[Json] | None:
    """Return the functions that a tool declares, and the provider's own tools beside them."""
    if tool.keys() & {"type", "name", "function"}:
        return None
    declared: list[Json] = []
    for key, value in tool.items():
        if key in ("function_declarations", "functionDeclarations"):
            declared += map(_function, value or ())
        elif isinstance(value, dict):
            declared.append({"type": key})  # such as google_search
    return declared or None


def _function(declaration: Json) -> Json:
    if parameters := declaration.get("parameters"):
        return declaration | {"parameters": json_schema(parameters)}
    return declaration


def json_schema(schema: Any) -> Any:
    """Turn a schema of Gemini's into JSON Schema.

    Gemini's own schemas have types in capitals, and its SDKs fill them with nulls.
    """
    if isinstance(schema, list):
        return [json_schema(option) for option in schema]
    if not isinstance(schema, dict):
        return schema
    converted: Json = {}
    for key, value in schema.items():
        if key in ("type", "type_") and isinstance(value, str):
            converted["type"] = value.lower()
        elif key == "properties" and value:
            converted[key] = {name: json_schema(field) for name, field in value.items()}
        elif key in _SUBSCHEMAS and value:
            converted[key.replace("any_of", "anyOf")] = json_schema(value)
        elif value is not None:
            converted[key] = value
    return converted


def tool_choice(calling_config: Json) -> Any:
    row = Row(calling_config)
    choice = _MODES.get(row.text("mode").upper())
    allowed = row.json("allowed_function_names") or []
    if choice == "required" and len(allowed) == 1:
        return {"type": "function", "function": {"name": allowed[0]}}
    return choice
