"""Find a request's turns in a record: in a body of any dialect, in a bare list, or in a text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from regime.importers.sources import chats
from regime.importers.sources.chats import gemini, numbered, parts
from regime.importers.sources.chats.definitions import is_definition
from regime.importers.sources.chats.settings import UNSET_WORDS
from regime.importers.sources.chats.turns import is_turn
from regime.importers.sources.logs.texts import is_dump
from regime.importers.sources.row import Row, joined
from regime.importers.sources.shape import FaultyError, UnusableError, excerpt
from regime.models.conversation import Json

_TURNS = ("messages", "input", "contents", "prompt", "prompts")  # a body's field that holds them
_INSTRUCTIONS = ("instructions", "system_instruction", "config.system_instruction")
_KEPT_BY_PROVIDER = (
    "previous_response_id",
    "conversation",
    "thread.previous_message_id",
    "prompt.id",
)
_EARLIER_TURNS = "their earlier turns are kept by the provider"
_SPEAKER = re.compile(r"^(system|developer|user|assistant|tool): ", re.MULTILINE)


@dataclass(frozen=True)
class LoggedPrompt:
    turns: list[Any]  # in their own dialect
    body: str | None = None  # the path of the object that holds them, if one does
    is_text: bool = False  # a tracer gave only a text, which may not be all that was sent
    definitions: list[Json] = field(default_factory=list)  # of tools that stood among the turns


def conversation(row: Row, place: str) -> list[Json]:
    """Return the messages of the request at this path, in whatever dialect it is."""
    check_self_contained(row, [place])
    prompt = prompt_at(row, place)
    if prompt is None:
        raise no_prompt(row, [place])
    return chats.messages(prompt.turns, system_prompt(row, [place]))


def prompt_at(row: Row, place: str) -> LoggedPrompt | None:
    value = row.peek(place) if place else row.record
    if numbered.is_numbered(value):
        turns = row.verbatim(place)
        numbered.check_complete(turns)
        return _listed(numbered.in_order(turns))
    if isinstance(value, str):
        return None if is_dump(value) else _from_text(row.get(place))
    if isinstance(value, dict) and not (place and is_turn(value)):
        return _in_body(row, place)
    if turns := _as_turns(value, texts_allowed=place.endswith("prompts")):
        row.get(place)
        return _listed(turns)
    return None


def no_prompt(row: Row, places: Sequence[str]) -> UnusableError:
    """Return the reason why none of these places holds turns."""
    if unknown := row.get(*filter(None, places)):
        return FaultyError("their input is in no dialect that Regime knows", excerpt(unknown))
    return UnusableError("their messages were not recorded, which some tracers do only if told")


def system_prompt(row: Row, bodies: Sequence[str], others: Sequence[str] = ()) -> Any:
    """Return a request's system prompt.

    Outside a body, a field called `system` may name the provider.
    """
    paths = [joined(body, "system") for body in bodies]
    paths += [joined(place, name) for place in (*bodies, *others) for name in _INSTRUCTIONS]
    for path in paths:
        parsed = row.peek(path)
        if parsed is not None and parsed not in UNSET_WORDS:
            verbatim = row.get(path)
            return parsed if _is_in_parts(parsed) else verbatim
    return None


def check_self_contained(row: Row, bodies: Sequence[str], others: Sequence[str] = ()) -> None:
    """Refuse a request that builds on something which the provider stores.

    Outside a body, a `prompt` or a `conversation` is the application's own.
    """
    paths = [joined(body, name) for body in bodies for name in _KEPT_BY_PROVIDER]
    paths += [joined(place, "previous_response_id") for place in others]
    if any(row.get(path) not in (None, *UNSET_WORDS) for path in paths):
        raise UnusableError(_EARLIER_TURNS)


def _is_in_parts(system: Any) -> bool:
    """Whether a system prompt is made of parts, and is not a text that happens to be JSON."""
    if isinstance(system, dict):
        return "parts" in system
    return bool(parts.in_text(system, "system"))


def _in_body(row: Row, body: str) -> LoggedPrompt | None:
    for name in _TURNS:
        path = joined(body, name)
        value = row.peek(path)
        if value is None:
            continue
        if turns := _as_turns(value, texts_allowed=name in ("contents", "prompts")):
            row.get(path)
            return _listed(turns, body)
        text = row.get(path)
        if isinstance(text, str) and not is_dump(text):
            return LoggedPrompt([{"role": "user", "content": text}], body)
    arguments = joined(body, "kwargs")  # of a function that a decorator traced
    return _in_body(row, arguments) if isinstance(row.peek(arguments), dict) else None


def _as_turns(value: Any, *, texts_allowed: bool) -> list[Any]:
    if is_turn(value):
        return [value]
    if not isinstance(value, list) or not value:
        return []
    if any(is_turn(item) or _is_pair(item) or _is_reference(item) for item in value):
        return value
    if len(value) == 1 and isinstance(value[0], list):
        return _as_turns(value[0], texts_allowed=False)
    if texts_allowed and all(isinstance(part, str) or gemini.is_part(part) for part in value):
        return [{"role": "user", "parts": value}]
    return []


def _is_pair(item: Any) -> bool:
    return isinstance(item, list) and len(item) == 2 and isinstance(item[0], str)


def _is_reference(item: Any) -> bool:
    return isinstance(item, dict) and item.get("type") == "item_reference"


def _listed(items: list[Any], body: str | None = None) -> LoggedPrompt:
    """Read a list of turns, which may have tools among them.

    Langfuse's callback for LangChain lists each tool as a turn, and Responses has such an item.
    """
    if any(map(_is_reference, items)):
        raise UnusableError(_EARLIER_TURNS)
    turns = []
    definitions = []
    for item in items:
        fields = item if isinstance(item, dict) else {}
        is_result = "tool_call_id" in fields or "call_id" in fields
        if fields.get("role") == "tool" and not is_result and is_definition(fields.get("content")):
            definitions.append(fields["content"])
        elif fields.get("type") == "additional_tools":
            definitions += fields["tools"]
        else:
            turns.append(item)
    return LoggedPrompt(turns, body, definitions=definitions)


def _from_text(text: str) -> LoggedPrompt:
    """Read turns from a text. OpenLIT writes a conversation so, with each turn after its role."""
    before, *pieces = _SPEAKER.split(text)
    if before or "user" not in pieces[::2]:
        return LoggedPrompt([{"role": "user", "content": text}], is_text=True)
    turns = [
        {"role": role, "content": content.removesuffix("\n")}
        for role, content in zip(pieces[::2], pieces[1::2], strict=True)
    ]
    return LoggedPrompt(turns, is_text=True)
