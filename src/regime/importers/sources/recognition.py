"""Which shape a file is in, by its first records; and what to tell a user if it is in none."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from regime.errors import InputError
from regime.importers.fields import listed
from regime.importers.sources import datasets, logs
from regime.importers.sources.logs import prompts, trajectories
from regime.importers.sources.records import Damaged, Record
from regime.importers.sources.row import Row
from regime.importers.sources.shape import MALFORMED, Shape, UnusableError

KNOWN = (*logs.SHAPES, *map(trajectories.shape, trajectories.FIELDS), *datasets.SHAPES)
_MOST_NAMES = 60
_PROMPT_WORDS = frozenset({"prompt", "question", "query", "input", "request", "instruction"})
_ANSWER_WORDS = frozenset(
    {"answer", "output", "response", "reply", "completion", "result", "target", "solution"}
    | {"reference", "label", "chosen", "rejected", "explanation", "error", "comment"}
)
# Fields of a tracer's record. Its input is the application's, and not what a model was sent.
_TRACED = ("trace_id", "span_id", "observations", "spans", "html_path")


def shape_of(source: Path, head: list[Record | Damaged], columns: Mapping[Any, str]) -> Shape:
    """Return the shape of a file that begins with `head`, or raise InputError with advice."""
    rows = [Row(record) for record in head if isinstance(record, dict)]
    if not rows:
        problems = [record.problem for record in head if isinstance(record, Damaged)]
        raise InputError(problems[0] if problems else f"{source}: holds no questions")
    names = list(dict.fromkeys(name for row in rows for name in row.names()))
    its_fields = f"Its fields are {listed(names, _MOST_NAMES)}."
    if absent := [path for path in columns.values() if not any(row.has(path) for row in rows)]:
        raise InputError(f"{source}: has no field {absent[0]}, which `columns` names. {its_fields}")
    if field := _trajectories_field(rows, columns):
        return trajectories.shape(field)
    if columns.keys() & {"question", "messages", "request"}:
        return datasets.by_columns(columns)
    known = next((shape for shape in KNOWN if any(map(shape.recognises, rows))), None)
    if known is None:
        raise InputError(
            f"{source}: is in no shape that Regime knows, and has no `question` or `messages`. {its_fields}",
            _advice(rows, names),
        )
    if columns and known.tabular:
        return datasets.by_columns(columns)
    if columns.keys() - {*datasets.ADDED}:
        raise InputError(
            f"{source}: is {known.name}, so `columns` may add only its {', '.join(datasets.ADDED)}. "
            "To read it your own way, name its question, messages or request there too"
        )
    return known


def _trajectories_field(rows: list[Row], columns: Mapping[Any, str]) -> str | None:
    """Return the field that holds agents' whole episodes, if one does.

    An episode is many requests, even where `columns` names it as one.
    """
    if "trajectory" in columns:
        return columns["trajectory"]
    field = columns.get("messages") or columns.get("question")
    if field in trajectories.FIELDS and any(trajectories.holds_turns(row, field) for row in rows):
        return field
    if field or "request" in columns:
        return None
    return trajectories.agents_field(rows[0])


def _advice(rows: list[Row], names: list[str]) -> str:
    """Tell the user how to have a file of no known shape read.

    It names a field only if that holds what a model could be asked.
    """
    if field := next((name for name in rows[0].record if _roles(rows[0], name)), None):
        return _advice_on_turns(rows, field)
    if any(row.has(name) for row in rows for name in _TRACED):
        return (
            "These look like traces or spans, without the calls of models in them. Export the calls "
            "themselves: in Langfuse the observations, in LangSmith the runs of type llm."
        )
    others = (
        "Add `answer` if there is a reference. A chat is named as `messages`, a whole request as "
        "`request`, and a logged reply as `reply`."
    )
    if field := _likeliest_prompt(rows, names):
        return f"Name the field that holds the prompt: {_naming('question', field)}. {others}"
    return f"No field looks like a prompt. If one is, name it: {_naming('question', 'FIELD')}. {others}"


def _advice_on_turns(rows: list[Row], field: str) -> str:
    if isinstance(rows[0].peek(field), dict):
        return f"`{field}` holds whole requests: {_naming('request', field)}. Name a logged reply as `reply`."
    conversations = [_roles(row, field) for row in rows]
    if not any("assistant" in roles[:-1] for roles in conversations):
        return f"`{field}` holds chats: {_naming('messages', field)}."
    return (
        f"`{field}` holds conversations. If each is a finished episode, ask every turn that was answered: "
        f"{_naming('trajectory', field)}. Name it as `messages` only if each ends where a model is to "
        "answer, or with the reference."
    )


def _roles(row: Row, field: str) -> list[str]:
    """Return the roles of the turns in a field, if it holds a list of turns or a body with one."""
    value = row.peek(field)
    is_body = isinstance(value, dict) and value.keys() & {"messages", "contents", "model"}
    try:
        if (is_body or isinstance(value, list)) and prompts.prompt_at(row, field):
            return [message["role"] for message in logs.conversation(row, field)]
    except (UnusableError, *MALFORMED):
        pass
    return []


def _likeliest_prompt(rows: list[Row], names: list[str]) -> str | None:
    """Guess the prompt's field, among those whose prose differs from row to row.

    One that is named like a prompt wins, and then the longest.
    """
    ranks = {}
    for name in names:
        words = set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))
        texts = {value for row in rows if isinstance(value := row.peek(name), str)}
        is_prose = any(" " in text.strip() or not text.isascii() for text in texts)
        varies = len(texts) > len(rows) / 2
        if is_prose and varies and words.isdisjoint(_ANSWER_WORDS):
            ranks[name] = (not words.isdisjoint(_PROMPT_WORDS), sum(map(len, texts)))
    return max(ranks, key=lambda name: ranks[name], default=None)


def _naming(role: str, field: str) -> str:
    flag = shlex.quote(f"{role}={field}")
    return f"`columns: {{{role}: {field}}}` in the study, or `--column {flag}` for `regime init`"
