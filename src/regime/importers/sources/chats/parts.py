"""The parts of a message and its calls of tools, from any dialect into what the adapters read."""

from typing import Any

from regime.importers.sources.chats import bedrock, gemini, vercel
from regime.importers.sources.row import decoded
from regime.models.conversation import REASONING, Json, as_call, cache_mark, is_call

# What a request may hold once it is rebuilt.
SENDABLE = frozenset(
    {"text", "refusal", "image_url", "input_audio", "file"}  # of chat completions
    | {"audio_url", "video_url"}  # of vLLM
    | {"image", "document", "search_result"}  # of Messages
)
_CONVERTED = frozenset(
    {"input_text", "output_text", "input_image", "input_file", "uri", "blob"}
    | {"tool_result", "tool_call_response"}
)


def block(part: Any) -> Any:
    """Translate one part of a message into what the adapters read.

    A part that no dialect knows comes back as it is, for the checks to refuse.
    """
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if not isinstance(part, dict):
        return part
    if vercel.is_part(part):
        return vercel.block(part)
    if part.get("type") == "text" and "text" in part:
        return {"type": "text", "text": part["text"], **cache_mark(part)}
    if bedrock.is_part(part):
        return bedrock.block(part)
    if gemini.is_part(part):
        return gemini.block(part)
    return part


def is_reasoning(part: Any) -> bool:
    """Whether a part is a model's reasoning.

    Frameworks have their own types for it, such as `TextReasoningContent`.
    """
    kind = str(part.get("type")).lower() if isinstance(part, dict) else ""
    return any(name in kind for name in REASONING)


def is_known(part: Any) -> bool:
    """Whether this says that it is a part of a message, as an application's data does not."""
    if not isinstance(part, dict):
        return False
    kind = str(part.get("type"))
    is_typed = kind in SENDABLE or kind in _CONVERTED or is_call(part) or is_reasoning(part)
    return (is_typed and len(part) > 1) or vercel.is_part(part) or bedrock.is_part(part)


def in_text(content: Any, role: Any) -> list[Json] | None:
    """Return the parts of a message, if a tracer wrote them as JSON in its text."""
    listed = decoded(content)
    if not (isinstance(listed, list) and listed):
        return None
    # What a tool gives back is data, unless each item says that it is a part.
    are_parts = (is_known(part) or (role != "tool" and bedrock.is_text(part)) for part in listed)
    return listed if all(are_parts) else None


def call(logged: Any) -> Json:
    """Return a call of a tool as chat completions have it."""
    logged = decoded(logged)
    if not isinstance(logged, dict):
        raise ValueError("a call of a tool must be a JSON object, with its name and arguments")
    if "custom" in logged:
        return logged
    if vercel.is_part(logged):
        logged = vercel.block(logged)
    function = logged.get("function") or logged
    if not function.get("name"):
        raise ValueError("a call of a tool has no name")
    if "function" in logged and isinstance(function.get("arguments"), str):
        return logged | {"type": "function"}
    return as_call({**function, "type": "function_call", "id": logged.get("id")})
