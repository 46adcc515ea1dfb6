"""An agent's trajectories, as τ-bench's. Each turn that the agent answered is one request."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from regime.models.conversation import Json
from regime.sources import chats
from regime.sources.chats.turns import is_turn, without_bookkeeping
from regime.sources.row import Row, decoded
from regime.sources.shape import MALFORMED, Entry, EntryNote, Shape, UnusableError

FIELDS = ("traj", "trajectory")
# Agents that keep the turns in another field: by a field that gives the agent away, that other one.
_AGENTS_FIELDS = {"trajectory": "history", "trajectory_format": "messages"}  # SWE-agent, its mini
_MODEL = ("model", "model_name", "info.config.model.model_name", "replay_config.agent.model.name")
_TURN = "_turn"  # the key under which an episode's record is told which turn it stands for
_JSON_TYPES = {str: "string", bool: "boolean", int: "number", float: "number"}
_TOOLS_FROM_CALLS = EntryNote(
    "lack their tools' definitions, so each tool that the file calls is offered by its name and "
    "its arguments' types; add `tools` to each record to send the real ones"
)


@dataclass(frozen=True)
class _AgentTurn:
    episode: int
    messages: list[Json]  # of the whole episode
    start: int  # where the agent's answer begins among them
    called: dict[str, Json]  # the arguments of each tool that the whole file calls


def holds_turns(row: Row, field: str) -> bool:
    turns = row.peek(field)
    return isinstance(turns, list) and any(map(is_turn, turns))


def agents_field(row: Row) -> str | None:
    """Return the field with the turns, if this is the record of an agent that has its own."""
    for mark, field in _AGENTS_FIELDS.items():
        if row.has(mark) and not holds_turns(row, mark) and holds_turns(row, field):
            return field
    return None


def shape(field: str) -> Shape:
    """Return the shape of trajectories that stand in this field."""
    return Shape(
        "an agent's trajectories",
        partial(holds_turns, field=field),
        partial(_entry, field=field),
        logged=True,
        split=partial(_turns, field=field),
    )


def _turns(episodes: Iterable[Json], field: str) -> Iterator[Json]:
    called: dict[str, Json] = {}  # it is whole by the time that any turn is read
    for number, episode in enumerate(episodes, start=1):
        try:
            messages = _messages(Row(episode), field)
            _note_calls(messages, called)
        except MALFORMED:
            yield episode  # reading it fails too, and that is counted
            continue
        starts = list(_answer_starts(messages))
        if not starts:
            yield episode  # so that it is counted
        for start in starts:
            yield episode | {_TURN: _AgentTurn(number, messages, start, called)}


def _answer_starts(messages: list[Json]) -> Iterator[int]:
    was_asked = False
    for position, message in enumerate(messages):
        if message["role"] == "assistant" and was_asked:
            yield position
        if message["role"] not in ("system", "developer"):
            was_asked = message["role"] != "assistant"


def _messages(episode: Row, field: str) -> list[Json]:
    return without_bookkeeping(chats.messages(episode.json(field), episode.get("system")))


def _note_calls(messages: list[Json], called: dict[str, Json]) -> None:
    for message in messages:
        for call in message.get("tool_calls", ()):
            function = call.get("function") or call["custom"]
            arguments = decoded(function.get("arguments"))
            properties = called.setdefault(function["name"], {})
            if isinstance(arguments, dict):
                for name, value in arguments.items():
                    properties[name] = properties.get(name) or _schema(value)


def _schema(value: Any) -> Json:
    if isinstance(value, list):
        return {"type": "array", "items": _schema(value[0]) if value else {}}
    if isinstance(value, dict):
        return {"type": "object", "properties": {key: _schema(v) for key, v in value.items()}}
    return {"type": _JSON_TYPES[type(value)]} if type(value) in _JSON_TYPES else {}


def _entry(row: Row, field: str) -> Entry:
    turn: _AgentTurn | None = row.get(_TURN)
    if turn is None:
        _note_calls(_messages(row, field), {})  # which raises the cause, if it is malformed
        raise UnusableError("the agent answered no turn of their episode")
    row.get(field, "system")
    later_roles = [message["role"] == "assistant" for message in turn.messages[turn.start :]]
    end = turn.start + [*later_roles, False].index(False)
    task = row.text("task_id", "instance_id")
    entry = Entry(
        turn.messages[: turn.start],
        chats.request(row, "", otherwise={"tools": _offered(turn.called)}),
        id=f"{turn.episode}.{turn.start}",
        # Trials of one task are as alike as the turns of one trial.
        group=f"task:{task}" if task else f"episode:{turn.episode}",
        reply=chats.completion(turn.messages[turn.start : end]),
        model=row.text(*_MODEL),
    )
    if turn.called and not row.get("tools", "functions"):
        entry.notes.append(_TOOLS_FROM_CALLS)
    return entry


def _offered(called: dict[str, Json]) -> list[Json]:
    definitions = [
        {"name": name, "parameters": {"type": "object", "properties": properties}}
        for name, properties in sorted(called.items())
    ]
    return chats.tools(definitions)
