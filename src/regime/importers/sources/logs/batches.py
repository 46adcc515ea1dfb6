"""Providers' own files, in which a request and its reply are separate records."""

from regime.importers.sources.logs.call import LoggedCall
from regime.importers.sources.logs.plain import exchange
from regime.importers.sources.logs.rebuilding import rebuilt
from regime.importers.sources.row import Row
from regime.importers.sources.shape import Entry, Shape, UnusableError
from regime.models.conversation import Json

_OK = 200
_OF_THE_REPLY = (
    "choices",
    "usage",
    "service_tier",
)  # a stored completion's other fields are settings


def _openai_batch(row: Row) -> Entry:
    if not row.get("body.model", "body.messages"):
        raise UnusableError(
            "a batch's output holds no prompts, and no input file has their custom_id"
        )
    if row.has("url") and not row.text("url").endswith(("chat/completions", "responses")):
        raise UnusableError("they are no chats")
    call = LoggedCall(
        row,
        request=("body",),
        reply=("response.body",),
        model=row.text("body.model"),
        failed=bool(row.get("error")) or (row.number("response.status_code") or _OK) != _OK,
        id=row.text("custom_id"),
    )
    return rebuilt(call)


def _anthropic_batch(row: Row) -> Entry:
    if not row.peek("params.messages"):
        raise UnusableError(
            "a batch's results hold no prompts, and no file of requests has their custom_id"
        )
    return exchange(row, "params", "result.message")


def _custom_id(row: Row) -> str:
    return row.text("custom_id")


def _both_halves(halves: list[Json]) -> Json:
    sides = {bool(Row(half).get("body", "params")) for half in halves}
    if len(sides) < len(halves):
        raise ValueError("its custom_id is used twice; give one batch's files at a time")
    return {key: value for half in halves for key, value in half.items() if value}


def _stored(row: Row) -> Entry:
    if not row.peek("messages"):
        raise UnusableError(
            "a stored completion holds no prompts; give the file of their /messages too"
        )
    if row.get("has_more"):
        raise UnusableError("only the first page of their messages was saved")
    call = LoggedCall(
        row, request=("",), reply=("reply",), model=row.text("model"), id=row.text("id")
    )
    entry = rebuilt(call)
    if not row.peek("reply"):
        entry.remark = "lack their completion, so any tools are not known"
    return entry


def _completion_id(row: Row) -> str:
    """Return the id of a stored message's completion. The message's id is that, and a number."""
    if row.record.get("choices"):
        return row.text("id")
    return row.text("data.0.id").rpartition("-")[0] or row.text("id")


def _with_messages(records: list[Json]) -> Json:
    rows = list(map(Row, records))
    pages = [row for row in rows if row.get("data")]
    completion = next((row for row in rows if not row.get("data")), Row({}))
    by_id = {message["id"]: message for page in pages for message in page.json("data")}
    reply = {name: completion.json(name) for name in _OF_THE_REPLY}
    settings = {k: v for k, v in completion.record.items() if not k.startswith(_OF_THE_REPLY)}
    return settings | {
        "id": _completion_id(rows[0]),
        "messages": sorted(
            by_id.values(), key=lambda message: int(message["id"].rpartition("-")[2])
        ),
        "has_more": all(page.text("has_more").lower() == "true" for page in pages) or None,
        "reply": reply if reply["choices"] else None,
    }


SHAPES = (
    Shape(
        "an OpenAI batch",
        lambda row: row.has("custom_id") and (row.has("body") or row.has("response.status_code")),
        _openai_batch,
        logged=True,
        key=_custom_id,
        join=_both_halves,
    ),
    Shape(
        "an Anthropic batch",
        lambda row: row.has("custom_id") and (row.has("params.messages") or row.has("result.type")),
        _anthropic_batch,
        logged=True,
        key=_custom_id,
        join=_both_halves,
    ),
    Shape(
        "OpenAI's stored completions",
        lambda row: (
            row.has("object", "id", "choices", "usage") or row.has("object", "data", "has_more")
        ),
        _stored,
        logged=True,
        key=_completion_id,
        join=_with_messages,
    ),
)
