"""Production logs. docs/questions.md names the document that each reader follows."""

from contextlib import suppress
from datetime import datetime
from typing import Any

from regime.importers.log import as_text
from regime.models.conversation import Json
from regime.sources import chats
from regime.sources.row import Row, decoded
from regime.sources.shape import Entry, Shape, UnusableError

_CHAT_CALLS = ("completion", "responses", "anthropic_messages")
_THREADS = ("session_id", "thread_id", "conversation_id")


def batch(row: Row) -> Entry:
    if not row.json("body.model") and not row.json("body.messages"):
        raise UnusableError(
            "a batch's output holds no prompts, and no input file has their custom_id"
        )
    if not row.text("url").endswith(("chat/completions", "responses")) and row.has("url"):
        raise UnusableError("they are no chats")
    failed = row.get("error") or (row.number("response.status_code") or 200) != 200
    return Entry(
        conversation(row, "body"),
        chats.request(row, "body"),
        id=row.text("custom_id"),
        reply=None if failed else chats.completion(row.json("response.body")),
        model=row.text("body.model"),
    )


def anthropic_batch(row: Row) -> Entry:
    if not row.json("params.messages"):
        raise UnusableError(
            "a batch's results hold no prompts, and no file of requests has their custom_id"
        )
    return exchange(row, "params", "result.message")


def exchange(row: Row, request: str = "request", response: str = "response") -> Entry:
    """A request's body in any protocol, and its reply's if that is there."""
    return Entry(
        conversation(row, request),
        chats.request(row, request),
        id=row.text("custom_id", "id"),
        reply=chats.completion(row.json(response)),
        model=row.text(f"{request}.model".lstrip(".")),
    )


def _both_halves(halves: list[Json]) -> Json:
    if len(halves) > 2 or len({bool(Row(half).get("body", "params")) for half in halves}) < len(
        halves
    ):
        raise ValueError("its custom_id is used twice; give one batch's files at a time")
    return {key: value for half in halves for key, value in half.items() if value}


def stored(row: Row) -> Entry:
    if not (sent := row.get("messages")):
        raise UnusableError(
            "a stored completion holds no prompts; give the file of their /messages too"
        )
    if row.get("has_more"):
        raise UnusableError("only the first page of their messages was saved")
    reply = {"choices": row.json("choices"), "usage": row.json("usage")}
    return Entry(
        chats.messages(sent),
        chats.request(row, ""),
        id=row.text("id"),
        reply=chats.completion(reply),
        model=row.text("model"),
        remark="" if reply["choices"] else "lack their completion, so any tools are not known",
    )


def _completion_id(row: Row) -> str:
    """A stored message's id is its completion's, and a number."""
    return row.text("data.0.id").rpartition("-")[0] or row.text("id")


def _with_messages(records: list[Json]) -> Json:
    pages = [row for row in map(Row, records) if row.get("data")]
    whole = next((record for record in records if not Row(record).get("data")), {})
    sent = {message["id"]: message for page in pages for message in page.json("data") or ()}
    ordered = sorted(sent.values(), key=lambda message: int(message["id"].rpartition("-")[2]))
    more = all(page.text("has_more").lower() == "true" for page in pages)
    return whole | {
        "id": _completion_id(Row(records[0])),
        "messages": ordered,
        "has_more": more or None,
    }


def litellm(row: Row) -> Entry:
    failed = row.get("status") == "failure"
    counts = {name: row.get(name) for name in ("prompt_tokens", "completion_tokens")}
    cached = row.text("cache_hit").lower() == "true"
    return Entry(
        conversation(row, "", "proxy_server_request", "model_parameters"),
        chats.request(row, "model_parameters", "proxy_server_request"),
        id=row.text("id", "request_id"),
        group=row.text("session_id"),
        trace=row.text("trace_id"),
        reply=None if failed else chats.completion(row.json("response"), counts),
        model=row.text("model"),
        seconds=None if cached else _between(row.get("startTime"), row.get("endTime")),
    )


def langfuse(row: Row) -> Entry:
    settings, given = (
        chats.request(row, "input", "model_parameters"),
        decoded(Row(row.record).get("input")),
    )
    if isinstance(given, list):
        # Its LangChain integration lists the tools' definitions among the messages.
        defined = [m for m in row.json("input") if isinstance(m, dict) and _defines_tool(m)]
        settings |= {"tools": chats.tools([m["content"] for m in defined])} if defined else {}
        sent = chats.messages([message for message in given if message not in defined])
    else:
        sent = conversation(row, "input") if isinstance(given, dict) else _lone(row.get("input"))
    output = row.json("output")
    if not _is_message(output):  # an application's own JSON is the answer's text
        output = as_text(row.get("output"))
    failed = row.get("level") == "ERROR"
    return Entry(
        sent,
        settings,
        id=row.text("id"),
        group=row.text("session_id"),
        trace=row.text("trace_id"),
        reply=None if failed else chats.completion(output, row.get("usage_details", "usage")),
        model=row.text("provided_model_name", "model"),
        seconds=_between(row.get("start_time"), row.get("end_time")),
    )


def _defines_tool(message: Json) -> bool:
    given = message.get("content")
    named = isinstance(given, dict) and bool(given.keys() & {"function", "name"})
    return message.get("role") == "tool" and named and not message.get("tool_call_id")


def _is_message(output: Any) -> bool:
    first = output[0] if isinstance(output, list) and output else output
    return isinstance(first, dict) and bool(
        first.keys() & {"role", "choices", "tool_calls"}
        or first.get("type") in ("message", "reasoning", "function_call", "text", "tool_use")
    )


def langsmith(row: Row) -> Entry:
    """A run's own `session_id` is its project's. A conversation's is among its metadata."""
    counts = {name: row.get(name) for name in ("prompt_tokens", "completion_tokens")}
    return Entry(
        conversation(row, "inputs"),
        chats.request(row, "inputs", "extra.invocation_params"),
        id=row.text("id"),
        group=row.text(*(f"extra.metadata.{name}" for name in _THREADS)),
        trace=row.text("trace_id"),
        reply=None if row.get("error") else chats.completion(row.json("outputs"), counts),
        model=row.text("extra.metadata.ls_model_name", "inputs.model", "outputs.model"),
        seconds=_between(row.get("start_time"), row.get("end_time")),
    )


def opentelemetry(row: Row) -> Entry:
    if isinstance(listed := row.json("attributes"), list):
        row.record["attributes"] = {pair["key"]: _plain(pair.get("value")) for pair in listed}
    row.forget()
    ai = "attributes.gen_ai"
    if not (sent := row.json(f"{ai}.input.messages")):
        raise UnusableError(
            "their messages were not recorded, which OpenTelemetry does only if told"
        )
    settings = chats.request(row, f"{ai}.request")
    if tools := chats.tools(row.json(f"{ai}.tool.definitions")):
        settings["tools"] = tools
    said = row.json(f"{ai}.output.messages")
    failed = row.get("attributes.error.type") or row.text("status.code") in (
        "2",
        "STATUS_CODE_ERROR",
    )
    start, end = (row.number(f"{name}TimeUnixNano") for name in ("start", "end"))
    return Entry(
        chats.messages(sent, row.json(f"{ai}.system_instructions")),
        settings,
        id=row.text("spanId", "context.span_id"),
        group=row.text(f"{ai}.conversation.id"),
        trace=row.text("traceId", "context.trace_id"),
        reply=None if failed else chats.completion(said, row.get(f"{ai}.usage")),
        model=row.text(f"{ai}.request.model", f"{ai}.response.model"),
        seconds=round((end - start) / 1e9, 4) if start and end else None,
    )


def _is_model_call(span: Row) -> bool:
    """An agent's span repeats the messages of the calls within it."""
    given = span.json("attributes") or {}
    pairs = given.items() if isinstance(given, dict) else ((a["key"], a["value"]) for a in given)
    names = (_plain(value) for key, value in pairs if key == "gen_ai.operation.name")
    return next(names, None) in ("chat", "generate_content")


def _plain(value: Any) -> Any:
    """Out of OTLP's wrapping, which names each value's type."""
    if not isinstance(value, dict):
        return value
    if "arrayValue" in value:
        return [_plain(item) for item in value["arrayValue"].get("values", ())]
    if "kvlistValue" in value:
        return {own["key"]: _plain(own["value"]) for own in value["kvlistValue"].get("values", ())}
    return int(value["intValue"]) if "intValue" in value else next(iter(value.values()), None)


def conversation(row: Row, *places: str) -> list[Json]:
    """The messages of a request in any protocol, which stands at one of these paths."""

    def at(*names: str) -> list[str]:
        return [f"{place}.{name}".lstrip(".") for name in names for place in places]

    if row.get(
        *at("previous_response_id", "conversation", "thread.previous_message_id", "prompt.id")
    ):
        raise UnusableError("their earlier turns are kept by the provider")
    given = row.get(*at("messages", "input"))
    listed = isinstance(turns := decoded(given), list) and all(
        isinstance(t, dict | list) for t in turns
    )
    turns = turns if listed else _lone(given)
    if any(isinstance(own, dict) and own.get("type") == "item_reference" for own in turns):
        raise UnusableError("their earlier turns are kept by the provider")
    return chats.messages(turns, row.get(*at("system", "instructions")))


def _lone(prompt: Any) -> list[Json]:
    if not isinstance(prompt, str):
        raise UnusableError("they hold no messages")
    return [{"role": "user", "content": prompt}]


def _between(start: Any, end: Any) -> float | None:
    with suppress(TypeError, ValueError):
        return round(float(end) - float(start), 4)
    with suppress(TypeError, ValueError):
        began, ended = (datetime.fromisoformat(str(moment)) for moment in (start, end))
        return round((ended - began).total_seconds(), 4)
    return None


SHAPES = (
    Shape(
        "an OpenAI batch",
        lambda row: row.has("custom_id") and (row.has("body") or row.has("response.status_code")),
        batch,
        logged=True,
        key=lambda row: row.text("custom_id"),
        join=_both_halves,
    ),
    Shape(
        "an Anthropic batch",
        lambda row: row.has("custom_id") and (row.has("params.messages") or row.has("result.type")),
        anthropic_batch,
        logged=True,
        key=lambda row: row.text("custom_id"),
        join=_both_halves,
    ),
    Shape(
        "OpenAI's stored completions",
        lambda row: (
            row.has("object", "id", "choices", "usage") or row.has("object", "data", "has_more")
        ),
        stored,
        logged=True,
        key=_completion_id,
        join=_with_messages,
    ),
    Shape(
        "a LiteLLM log",
        lambda row: row.has("call_type", "startTime"),
        litellm,
        logged=True,
        is_request=lambda row: (
            (kind := row.text("call_type")).endswith(_CHAT_CALLS) and "text" not in kind
        ),
    ),
    Shape(
        "a Langfuse export",
        lambda row: row.has("trace_id", "type", "start_time"),
        langfuse,
        logged=True,
        is_request=lambda row: row.get("type") == "GENERATION",
    ),
    Shape(
        "a LangSmith export",
        lambda row: row.has("run_type", "inputs"),
        langsmith,
        logged=True,
        is_request=lambda row: row.get("run_type") == "llm",
    ),
    Shape(
        "OpenTelemetry spans",
        lambda row: row.has("attributes") and (row.has("spanId") or row.has("context.span_id")),
        opentelemetry,
        logged=True,
        is_request=_is_model_call,
    ),
    Shape(
        "a log of requests",
        lambda row: (
            row.has("request.model") and (row.has("request.messages") or row.has("request.input"))
        ),
        exchange,
        logged=True,
    ),
)
