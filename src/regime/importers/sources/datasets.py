"""Reading training sets and tables of questions.

A training set's last answer, its *gold* turn, is the reference, and is never sent.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal, get_args

from regime.errors import InputError
from regime.importers.sources import chats, logs
from regime.importers.sources.row import Row, decoded, texts
from regime.importers.sources.shape import Entry, Shape
from regime.models.conversation import Json
from regime.runtime import replies

Role = Literal[
    "question", "messages", "request", "tools", "answer", "choices", "image", "context",
    "id", "group", "category", "reply", "model", "seconds", "system", "trajectory",
]  # fmt: skip
# The roles that `columns` may add to a file whose shape is known.
ADDED = ("category", "group", "answer", "id", "context")
_OTHER_NAMES = {"question": ("prompt", "turns.0"), "answer": ("reference_answer",)}
_NAMED_ONLY = ("request", "reply", "model", "seconds")  # never read unless `columns` names them
_PROMPTING_SPEAKERS = ("system", "developer", "user", "human")


def _paths(columns: Mapping[Role, str], role: Role) -> tuple[str, ...]:
    """Return where to look for a role: where `columns` says, or else under its usual names."""
    if role in columns:
        return (columns[role],)
    if role in _NAMED_ONLY:
        return ()
    return (role, *_OTHER_NAMES.get(role, ()))


def _table_entry(row: Row, columns: Mapping[Role, str]) -> Entry:
    """Read a table's row, which holds a whole request, a conversation or a plain question."""
    paths = partial(_paths, columns)
    answer_paths = paths("answer")
    if row.has("prompt"):
        answer_paths += ("completion",)
    entry = Entry(
        id=row.text(*paths("id")),
        group=row.text(*paths("group")),
        answers=texts(row.get(*answer_paths)),
        choices=texts(row.json(*paths("choices"))),
        image=row.get(*paths("image")),
        context=row.text(*paths("context")),
        category=row.text(*paths("category")),
        model=row.text(*paths("model")),
        seconds=row.number(*paths("seconds")),
    )
    if "request" in columns:
        return _with_logged_call(entry, row, columns)
    entry.reply = _reply(row.get(*paths("reply")))
    if entry.reply and not entry.model:
        entry.model = str(entry.reply.get("model") or "")

    turns = row.json(*paths("messages"))
    question = None if turns else row.get(*paths("question"))
    if turns := turns or _turns_in(question):
        entry.request = chats.request(row, "")
        _set_conversation(entry, row, turns, columns.get("system", "system"))
    else:
        _set_question(entry, row, question, columns.get("system"))
    if tools := chats.tools(row.json(*paths("tools"))):
        entry.request["tools"] = tools
    return entry


def _set_question(entry: Entry, row: Row, question: Any, system_path: str | None) -> None:
    """Give the entry a plain question. With a system prompt, it becomes a conversation of one turn."""
    if isinstance(question, dict) and question.keys() - {"role"} == {"content"}:
        question = question["content"]
    entry.question = "".join(texts(question))
    if system_path is not None and (system := row.get(system_path)):
        entry.messages = chats.messages([{"role": "user", "content": entry.question}], system)
    # Only the answer's form is read. Here a column called temperature or seed is likely to be data.
    form = {name: row.json(name) for name in chats.FORM}
    entry.request = {name: value for name, value in form.items() if value is not None}
    if row.has("turns.1"):
        entry.remark = "have later turns, which are not asked"


def _with_logged_call(entry: Entry, row: Row, columns: Mapping[Role, str]) -> Entry:
    """Return the entry with the row's whole request and reply, which are read as in any log."""
    call = logs.exchange(row, columns["request"], columns.get("reply"))
    return replace(
        entry,
        messages=call.messages,
        request=call.request,
        reply=call.reply,
        model=entry.model or call.model,
        notes=call.notes,
    )


def _turns_in(question: Any) -> list[Any] | None:
    """Return the turns in a question's cell, if it holds a conversation."""
    items = decoded(question)
    if isinstance(items, list) and any(map(_is_prompting_turn, items)):
        return items
    return None


def _is_prompting_turn(item: Any) -> bool:
    return isinstance(item, dict) and (item.get("role") or item.get("from")) in _PROMPTING_SPEAKERS


def _reply(cell: Any) -> Json | None:
    """Return a cell as a chat completion. It holds a whole reply, or just the answer's text."""
    body = decoded(cell)
    if chats.is_reply(body):
        return chats.completion(body)
    return chats.completion("".join(texts(cell)) or None)


def _set_conversation(entry: Entry, row: Row, turns: Any, system_path: str = "system") -> None:
    """Give the entry its messages, without the assistant's turns at the end.

    The last of those is the reference, unless the file has another or marks it as a bad example.
    """
    entry.messages = chats.messages(turns, row.get(system_path))
    if not entry.messages or entry.messages[-1]["role"] != "assistant":
        return
    gold = entry.messages[-1]
    while entry.messages and entry.messages[-1]["role"] == "assistant":
        entry.messages.pop()
    is_bad = _is_bad_example(row, turns[-1])
    entry.reply = entry.reply or chats.completion(gold)
    if is_bad:
        entry.remark = "are marked as bad examples, so their last turn is no reference"
    elif entry.answers:
        entry.remark = "end with a turn of the assistant's, which is not sent"
    else:
        entry.answers = texts(replies.answer({"message": gold}))


def _is_bad_example(row: Row, last_turn: Any) -> bool:
    """Whether a training set says not to imitate the last turn."""
    if isinstance(last_turn, dict) and 0 in (last_turn.get("weight"), last_turn.get("loss_weight")):
        return True
    # A label of 0 may be a class, so only "false" marks a bad example.
    return row.text("label", "kto_tag").lower() == "false"


def _sharegpt_entry(row: Row) -> Entry:
    entry = Entry(request=chats.request(row, ""), id=row.text("id"), category=row.text("category"))
    _set_conversation(entry, row, row.json("conversations", "conversation"))
    return entry


def _alpaca_entry(row: Row) -> Entry:
    parts = (row.text("instruction"), row.text("input", "context"))
    prompt = "\n\n".join(part for part in parts if part)
    turns = []
    for exchange in row.json("history") or ():
        for role, content in zip(("user", "assistant"), exchange, strict=True):
            turns.append({"role": role, "content": content})
    turns.append({"role": "user", "content": prompt})
    if gold := row.text("output", "response"):
        turns.append({"role": "assistant", "content": gold})
    entry = Entry(id=row.text("id"), category=row.text("category"))
    _set_conversation(entry, row, turns if prompt else [])
    return entry


def _preference_entry(row: Row) -> Entry:
    entry = Entry(request=chats.request(row, "input"))
    _set_conversation(entry, row, [*row.json("input.messages"), *row.json("preferred_output")])
    return entry


def add_columns(entry: Entry, row: Row, columns: Mapping[Role, str]) -> None:
    """Fill in the roles of `ADDED` that `columns` names, in an entry that a known shape has read."""
    for role, path in columns.items():
        if role == "answer":
            entry.answers = texts(row.get(path))
        elif role in ADDED:
            setattr(entry, role, row.text(path))


def columns_of(pairs: Iterable[str]) -> dict[Role, str]:
    """Parse the values of `--column`, such as question=prompt. A role's last value counts."""
    columns: dict[Any, str] = {}
    for pair in pairs:
        role, _, path = pair.partition("=")
        columns[role] = path
    for role, path in columns.items():
        if role not in get_args(Role) or not path:
            raise InputError(
                f"--column {role}: write ROLE=FIELD, with one of {', '.join(get_args(Role))}"
            )
    return columns


def by_columns(columns: Mapping[Role, str]) -> Shape:
    """Return the shape of a table whose fields the user has named."""
    return Shape(
        "a table, by the `columns` named",
        lambda row: True,
        partial(_table_entry, columns=columns),
        logged="request" in columns,
    )


_BY_USUAL_NAMES = partial(_table_entry, columns={})
# A file has the first of these that recognises it.
SHAPES = (
    Shape(
        "a file of chats",
        lambda row: row.has("messages"),
        _BY_USUAL_NAMES,
        tabular=True,
        shuffled=False,
    ),
    Shape(
        "a table of questions",
        lambda row: row.has("question"),
        _BY_USUAL_NAMES,
        tabular=True,
        shuffled=False,
    ),
    Shape(
        "a ShareGPT file",
        lambda row: row.has("conversations") or row.has("conversation"),
        _sharegpt_entry,
    ),
    Shape("an Alpaca file", lambda row: row.has("instruction"), _alpaca_entry),
    Shape(
        "an OpenAI preference file",
        lambda row: row.has("input", "preferred_output"),
        _preference_entry,
    ),
    Shape(
        "a table of prompts",
        lambda row: row.has("prompt") or row.has("turns"),
        _BY_USUAL_NAMES,
        tabular=True,
    ),
    Shape(
        "a file of Responses' requests",
        lambda row: row.has("input", "model"),
        partial(logs.exchange, request=""),
        logged=True,
    ),
)
