"""What a rebuilt request and its answer must satisfy before a study may use them."""

import json
import re

from regime.importers.sources.chats.pairing import ROLES
from regime.importers.sources.chats.parts import SENDABLE
from regime.importers.sources.shape import Entry, EntryNote, FaultyError, UnusableError, excerpt
from regime.models.apis import CHAT
from regime.models.conversation import Json
from regime.runtime import replies

# What loggers write in place of a prompt, or of a part of one.
_WITHHELD = (
    *("redacted-by-litellm", "litellm_truncated", "__REDACTED__", "[Scrubbed due to '"),
    *("@@@langfuseMedia:", "<truncated due to size exceeding limit>", "<fully masked due to"),
    '"braintrust_attachment"',
)
# These count only in place of a whole text. Within one, the application may have sent them.
_MASK = re.compile(r"\s*[<\[*]+(redacted|masked|hidden|elided|filtered)[>\]*]+\s*", re.IGNORECASE)
_RANGES = {
    "temperature": (0, 2),
    "top_p": (0, 1),
    "presence_penalty": (-2, 2),
    "frequency_penalty": (-2, 2),
    "max_tokens": (1, float("inf")),
    "max_completion_tokens": (1, float("inf")),
}
_TYPES: dict[str, tuple[type, ...]] = {
    "max_tokens": (int,),
    "max_completion_tokens": (int,),
    "seed": (int,),
    "stop": (str, list),
    "response_format": (dict,),
    "tool_choice": (str, dict),
    "parallel_tool_calls": (bool,),
    "reasoning_effort": (str,),
    "logit_bias": (dict,),
    "thinking": (dict,),
}
_TOOLS_MISSING = EntryNote(
    "called tools in earlier turns, but have none logged, so candidates are offered none"
)


def check_order(messages: list[Json]) -> None:
    """Refuse an unknown role, and a call of a tool whose result does not come straight after it."""
    waiting: list[str] = []
    for number, message in enumerate(messages, start=1):
        role = message["role"]
        if role not in ROLES:
            raise FaultyError("a turn has an unknown role", f"turn {number} is by {excerpt(role)}")
        if role == "tool":
            if message.get("tool_call_id") not in waiting:
                detail = f"turn {number} answers {excerpt(message.get('tool_call_id'))}"
                raise FaultyError("a tool's result does not follow its call", detail)
            waiting.remove(message["tool_call_id"])
        elif waiting:
            break
        else:
            waiting = [call["id"] for call in message.get("tool_calls") or ()]
    if waiting:
        raise FaultyError(
            "a call of a tool lacks its result", f"none follows {excerpt(waiting[0])}"
        )


def _check_contents(messages: list[Json]) -> None:
    """Refuse a turn that has no content, or a part that a model cannot be sent."""
    for number, message in enumerate(messages, start=1):
        content = message.get("content")
        only_calls = content is None and message["role"] == "assistant"
        if not (only_calls or isinstance(content, str | list)):
            raise FaultyError("a turn has no content", f"turn {number} is {excerpt(message)}")
        for part in content if isinstance(content, list) else ():
            if not _is_sendable(part):
                detail = f"turn {number} has {excerpt(part)}"
                raise FaultyError("a turn has a part of an unknown kind", detail)


def _is_sendable(part: Json) -> bool:
    if part.get("type") == "text":
        return isinstance(part.get("text"), str)
    return part.get("type") in SENDABLE


def check_turns(entry: Entry) -> None:
    """Refuse logged turns that cannot be sent again."""
    if CHAT.acts(entry.request):
        raise UnusableError("the provider would run their tools again")
    _check_contents(entry.messages)
    # A last turn by the assistant may be the answer itself, whose calls have no results yet.
    answered = entry.messages[-1:] and entry.messages[-1]["role"] == "assistant"
    check_order(entry.messages[:-1] if answered else entry.messages)


def check_logged(entry: Entry) -> None:
    """Refuse a logged call that cannot be made again. An answer that cannot stand is taken away."""
    check_turns(entry)
    prompt_texts = [replies.content(turn) for turn in entry.messages if turn["role"] != "tool"]
    if any(map(_is_withheld, (json.dumps(entry.messages, default=str), *prompt_texts))):
        raise UnusableError("the log withholds some of their prompt")
    _check_settings(entry.request)
    has_called = any(message.get("tool_calls") for message in entry.messages)
    if has_called and not entry.request.get("tools"):
        entry.notes.append(_TOOLS_MISSING)
    if not entry.reply:
        return
    choice = entry.reply["choices"][0]
    if (calls := replies.tool_calls(choice)) and not entry.request.get("tools"):
        # No candidate could give such an answer, so the comparison would mean nothing.
        raise FaultyError("their tools were not logged", f"its answer calls {excerpt(calls[0])}")
    if problem := _answer_problem(choice):
        set_answer_aside(entry, problem)


def set_answer_aside(entry: Entry, reason: str, detail: str = "") -> None:
    """Drop an entry's logged answer, and note why. Its request is still sent, to today's model too."""
    entry.reply = None
    entry.notes.append(EntryNote(f"have an answer that is not used, because {reason}", detail))


def _check_settings(settings: Json) -> None:
    for name, value in settings.items():
        fits = isinstance(value, _TYPES.get(name, object))
        if name in _RANGES:
            lowest, highest = _RANGES[name]
            fits = fits and lowest <= value <= highest
        if not fits:
            raise FaultyError("a setting is out of range", f"{name} is {excerpt(value)}")


def _answer_problem(choice: Json) -> str | None:
    answer = replies.answer_or_refusal(choice)
    if _is_withheld(answer):
        return "the log withholds it"
    if choice["finish_reason"] == "tool_calls" and not replies.tool_calls(choice):
        return "its calls of tools were not logged"
    if choice["finish_reason"] == "stop" and not answer.strip():
        return "it is empty"
    return None


def _is_withheld(text: str) -> bool:
    return any(mark in text for mark in _WITHHELD) or bool(_MASK.fullmatch(text))
