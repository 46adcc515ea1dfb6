"""Logs that keep a request's body and its reply's: an application's own, and LiteLLM's."""

from regime.importers.sources.logs.call import LoggedCall
from regime.importers.sources.logs.rebuilding import rebuilt
from regime.importers.sources.row import Row, joined
from regime.importers.sources.shape import Entry, Shape

_CHAT_CALLS = ("completion", "responses", "anthropic_messages", "generate_content")


def exchange(row: Row, request: str = "request", response: str | None = "response") -> Entry:
    """Read a request's body in any dialect, and its reply's if that is there."""
    call = LoggedCall(
        row,
        request=(request,),
        reply=(response,) if response else (),
        model=row.text(joined(request, "model"), joined(request, "model_id")),
        id=row.text("custom_id", "id"),
    )
    return rebuilt(call)


def _is_exchange(row: Row) -> bool:
    """Whether a record holds a request's body. Gemini's names no model: that is in the address."""
    has_turns = row.has("request.messages") or row.has("request.input")
    has_model = row.has("request.model") or row.has("request.model_id")
    return (has_turns and has_model) or row.has("request.contents")


def _litellm(row: Row) -> Entry:
    was_cached = row.text("cache_hit").lower() == "true"
    call = LoggedCall(
        row,
        request=("messages", "model_parameters", "proxy_server_request"),
        reply=("response",),
        usage={name: row.get(name) for name in ("prompt_tokens", "completion_tokens")},
        model=row.text("model"),
        model_answered=True,  # after any fallback, while a reply may carry the caller's alias
        failed=row.text("status").lower() == "failure",
        id=row.text("id", "request_id"),
        group=row.text("session_id"),
        trace=row.text("trace_id"),
        start=None if was_cached else row.get("startTime"),
        end=row.get("endTime"),
    )
    return rebuilt(call)


def _is_litellm_chat(row: Row) -> bool:
    kind = row.text("call_type").lower()
    return kind.endswith(_CHAT_CALLS) and "text" not in kind


REQUESTS = Shape("a log of requests", _is_exchange, exchange, logged=True)
LITELLM = Shape(
    "a LiteLLM log",
    lambda row: row.has("call_type", "startTime"),
    _litellm,
    logged=True,
    is_request=_is_litellm_chat,
)
