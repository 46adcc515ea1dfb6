"""Training sets, and tables of questions. A gold turn is a reference, and is never sent."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal, get_args

from regime.errors import InputError
from regime.models.conversation import Json
from regime.runtime import replies
from regime.sources import chats, logs
from regime.sources.row import Row, decoded, texts
from regime.sources.shape import Entry, Shape

Role = Literal[
    "question", "messages", "request", "tools", "answer", "choices", "image", "context",
    "id", "group", "category", "reply", "model", "seconds", "system", "trajectory",
]  # fmt: skip
_OTHER_NAMES = {"question": ("prompt", "turns.0"), "answer": ("reference_answer",)}
ADDED = ("category", "group", "answer", "id", "context")
_NAMED_ONLY = ("request", "reply", "model", "seconds")
_SPEAKERS = ("system", "developer", "user", "human")


def table(row: Row, columns: Mapping[Role, str]) -> Entry:
    """A field that `columns` does not name is looked for under its role's own name."""

    def at(role: Role) -> tuple[str, ...]:
        if role in columns:
            return (columns[role],)
        return () if role in _NAMED_ONLY else (role, *_OTHER_NAMES.get(role, ()))

    entry = Entry(
        id=row.text(*at("id")),
        group=row.text(*at("group")),
        answers=texts(row.get(*at("answer"), *["completion"] * row.has("prompt"))),
        choices=texts(row.json(*at("choices"))),
        image=row.get(*at("image")),
        context=row.text(*at("context")),
        category=row.text(*at("category")),
        model=row.text(*at("model")),
        seconds=row.number(*at("seconds")),
    )
    if "request" in columns:
        return _with_logged_call(entry, row, columns)
    entry.reply = _reply(row.get(*at("reply")))
    if entry.reply and not entry.model:
        entry.model = str(entry.reply.get("model") or "")
    turns = row.json(*at("messages"))
    asked = None if turns else row.get(*at("question"))
    if isinstance(listed := decoded(asked), list) and any(_is_turn(own) for own in listed):
        turns = listed
    if turns:
        entry.request = chats.request(row, "")
        _converse(entry, row, turns, columns.get("system", "system"))
    else:
        if isinstance(asked, dict) and asked.keys() - {"role"} == {"content"}:
            asked = asked["content"]
        entry.question = "".join(texts(asked))
        if system := "system" in columns and row.get(columns["system"]):
            entry.messages = chats.messages([{"role": "user", "content": entry.question}], system)
        # Beside a mere question, a column called temperature or seed is more likely about it.
        entry.request = {name: own for name in chats.FORM if (own := row.json(name)) is not None}
        if row.has("turns.1"):
            entry.remark = "have later turns, which are not asked"
    if tools := chats.tools(row.json(*at("tools"))):
        entry.request["tools"] = tools
    return entry


def _with_logged_call(entry: Entry, row: Row, columns: Mapping[Role, str]) -> Entry:
    """A whole request and its reply are read as in any log."""
    call = logs.exchange(row, columns["request"], columns.get("reply"))
    return replace(
        entry,
        messages=call.messages,
        request=call.request,
        reply=call.reply,
        model=entry.model or call.model,
        notes=call.notes,
    )


def _is_turn(given: Any) -> bool:
    return isinstance(given, dict) and (given.get("role") or given.get("from")) in _SPEAKERS


def _reply(given: Any) -> Json | None:
    whole = decoded(given)
    return chats.completion(whole if chats.is_reply(whole) else "".join(texts(given)) or None)


def _converse(entry: Entry, row: Row, turns: Any, system: str = "system") -> None:
    """The assistant's last turn is the reference, unless the file marks it as no example to follow."""
    entry.messages = chats.messages(turns, row.get(system))
    if not entry.messages or entry.messages[-1]["role"] != "assistant":
        return
    gold = entry.messages[-1]
    while entry.messages and entry.messages[-1]["role"] == "assistant":
        entry.messages.pop()
    last = turns[-1] if isinstance(turns[-1], dict) else {}
    # A label of 0 may be a class, so only "false" marks a bad example.
    bad = (
        0 in (last.get("weight"), last.get("loss_weight"))
        or row.text("label", "kto_tag").lower() == "false"
    )
    entry.reply = entry.reply or chats.completion(gold)
    if bad:
        entry.remark = "are marked as bad examples, so their last turn is no reference"
    elif entry.answers:
        entry.remark = "end with a turn of the assistant's, which is not sent"
    else:
        entry.answers = texts(replies.answer({"message": gold}))


def sharegpt(row: Row) -> Entry:
    entry = Entry(request=chats.request(row, ""), id=row.text("id"), category=row.text("category"))
    _converse(entry, row, row.json("conversations", "conversation"))
    return entry


def alpaca(row: Row) -> Entry:
    asked = "\n\n".join(filter(None, (row.text("instruction"), row.text("input", "context"))))
    turns = [
        {"role": role, "content": said}
        for pair in row.json("history") or ()
        for role, said in zip(("user", "assistant"), pair, strict=True)
    ]
    turns.append({"role": "user", "content": asked})
    if gold := row.text("output", "response"):
        turns.append({"role": "assistant", "content": gold})
    entry = Entry(id=row.text("id"), category=row.text("category"))
    _converse(entry, row, turns if asked else [])
    return entry


def preferences(row: Row) -> Entry:
    entry = Entry(request=chats.request(row, "input"))
    _converse(entry, row, [*row.json("input.messages"), *row.json("preferred_output")])
    return entry


def also(entry: Entry, row: Row, columns: Mapping[Role, str]) -> None:
    """What `columns` adds to a shape that is known."""
    for role, path in columns.items():
        if role == "answer":
            entry.answers = texts(row.get(path))
        else:
            setattr(entry, role, row.text(path))


def columns_of(pairs: Iterable[str]) -> dict[Role, str]:
    """From texts such as question=prompt."""
    found: dict[Any, str] = dict(pair.partition("=")[::2] for pair in pairs)
    for role, path in found.items():
        if role not in get_args(Role) or not path:
            raise InputError(
                f"--column {role}: write ROLE=FIELD, with one of {', '.join(get_args(Role))}"
            )
    return found


def by_columns(columns: Mapping[Role, str]) -> Shape:
    return Shape(
        "a table, by the `columns` named",
        lambda row: True,
        partial(table, columns=columns),
        logged="request" in columns,
    )


_AS_NAMED = partial(table, columns={})
SHAPES = (
    Shape(
        "a file of chats", lambda row: row.has("messages"), _AS_NAMED, tabular=True, shuffled=False
    ),
    Shape(
        "a table of questions",
        lambda row: row.has("question"),
        _AS_NAMED,
        tabular=True,
        shuffled=False,
    ),
    Shape(
        "a ShareGPT file", lambda row: row.has("conversations") or row.has("conversation"), sharegpt
    ),
    Shape("an Alpaca file", lambda row: row.has("instruction"), alpaca),
    Shape(
        "an OpenAI preference file", lambda row: row.has("input", "preferred_output"), preferences
    ),
    Shape(
        "a table of prompts",
        lambda row: row.has("prompt") or row.has("turns"),
        _AS_NAMED,
        tabular=True,
    ),
    Shape(
        "a file of Responses' requests",
        lambda row: row.has("input", "model"),
        partial(logs.exchange, request=""),
        logged=True,
    ),
)
