"""LangChain's messages: serialised, dumped, or as a tracer's callback rewrites them."""

from regime.models.conversation import Json

_ROLES = {
    "human": "user",
    "ai": "assistant",
    "system": "system",
    "tool": "tool",
    "function": "tool",
}


def is_message(turn: Json) -> bool:
    is_serialised = "kwargs" in turn and isinstance(turn.get("id"), list)
    is_dumped = _role(turn.get("type")) is not None and bool(turn.keys() & {"content", "data"})
    return is_serialised or is_dumped or "additional_kwargs" in turn


def message(turn: Json) -> Json:
    """Return only what a model is sent. Calls may stand only among the provider's own fields."""
    fields = turn.get("kwargs") or turn.get("data") or turn
    providers_fields = fields.get("additional_kwargs") or {}
    kind = turn["id"][-1] if "kwargs" in turn else turn.get("type")
    calls = [*(fields.get("tool_calls") or ()), *(fields.get("invalid_tool_calls") or ())]
    optional = {
        "tool_calls": calls or providers_fields.get("tool_calls"),
        "function_call": None if calls else providers_fields.get("function_call"),
        "tool_call_id": fields.get("tool_call_id") or providers_fields.get("tool_call_id"),
        "refusal": providers_fields.get("refusal"),
    }
    sent = {"role": fields.get("role") or _role(kind), "content": fields.get("content")}
    return sent | {name: value for name, value in optional.items() if value}


def _role(kind: object) -> str | None:
    """Return the role that a type or a class stands for, such as `ai` or `AIMessageChunk`."""
    return _ROLES.get(str(kind).lower().removesuffix("chunk").removesuffix("message"))
