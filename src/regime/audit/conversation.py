"""A chat request and its replies, laid out for a person: all that the model saw and said.

A field is shown unless it is known to be of no use to a reader, or to tell whose answer it is.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from regime.audit.content import content_parts
from regime.audit.parts import Part, as_text, pretty, prose, remaining, section, setting
from regime.models.apis import APIS
from regime.models.conversation import EXTRA, anonymous, beside_the_text, is_reasoning
from regime.runtime import replies
from regime.runtime.replies import Reply

REFERENCE = "Reference answer"
NO_ANSWER = Part("remark", "(no answer)")
_FORMAT = re.compile(r"(response|output)_format|structured_outputs|guided_\w+|stop")
_TOOL_LISTS = ("tools", "functions")
_TOOL_RULES = ("tool_choice", "function_call", "parallel_tool_calls")
_NOT_SHOWN = (
    # Who answers, and who asks.
    *("model", "models", "provider", "route", "user", "safety_identifier", "metadata"),
    # How the reply is delivered and billed.
    *("stream", "stream_options", "store", "include", "service_tier", "top_logprobs"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
    # How its tokens are drawn. A reply that meets the limit says so itself.
    *("temperature", "top_p", "top_k", "min_p", "seed", "n", "max_tokens", "max_completion_tokens"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty"),
    # These may hold the caller's keys.
    *(name for api in APIS.values() for name in api.acting),
)
_ENDINGS = {
    "length": "It was cut off here, at the token limit.",
    "content_filter": "The provider's filter stopped it here.",
}


class ItemLayout(NamedTuple):
    """An item as the page shows it."""

    asked: list[Part]
    answered: list[Part]
    beside: list[Part]  # the reference, format and tools, which would push the answer out of view


def of_item(item: Mapping[str, Any]) -> ItemLayout:
    """Lay out a row of `labels.as_items`."""
    answer = _whole_answer(item["answer"], item["replies"])
    request = item["request"]
    if not request:  # the question then holds any reference
        return ItemLayout([*prose(item["question"])], answer, [])
    asked = _or_as_json(turns, request["messages"])
    if item["context"]:
        asked.append(section("Context, given to some answers", *prose(item["context"])))
    if [part.text for part in asked] == ["User"]:  # a lone question needs no heading
        asked = [*asked[0].parts]
    beside = []
    if item["reference"]:
        reference = _whole_answer(item["reference"], item["reference_replies"])
        beside.append(section(REFERENCE, *reference))
    hidden = ("messages", *_NOT_SHOWN)
    settings = {name: value for name, value in request.items() if name not in hidden}
    return ItemLayout(asked, answer, beside + _or_as_json(terms, settings))


def terms(settings: Mapping[str, Any]) -> list[Part]:
    """Lay out what a request asks of its answer, beyond its messages."""
    formats = [name for name in settings if _FORMAT.fullmatch(name)]
    form = [setting(name, settings[name]) for name in formats if settings[name]]
    tools: list[Part] = []
    for name in _TOOL_LISTS:
        tools += map(_definition, settings.get(name) or ())
    rules = [
        setting(name, settings[name]) for name in _TOOL_RULES if settings.get(name) is not None
    ]
    sections = [
        section("Format asked for", *form),
        section("Tools offered", *tools, *rules),
        section("Other settings", *remaining(settings, *formats, *_TOOL_LISTS, *_TOOL_RULES)),
    ]
    return [part for part in sections if part.parts]


def turns(messages: Sequence[Reply]) -> list[Part]:
    """Lay out each message as a section. A tool's result is shown with its call."""
    sections = []
    waiting = list(messages)
    while waiting:
        message = waiting.pop(0)
        title = str(message.get("role")).capitalize()
        if message.get("name"):
            title += f" ({message['name']})"
        parts = [*_message(message, waiting)] or [Part("remark", "(empty)")]
        sections.append(section(title, *parts))
    return sections


def answered(answer: str, choices: Sequence[Reply]) -> list[Part]:
    """Lay out the replies that `answer` was read from. Several may have given the same one."""
    distinct: list[list[Part]] = []
    for parts in map(_reply, choices):
        if parts and parts not in distinct:
            distinct.append(parts)
    if not distinct:
        return [*prose(answer)] or [NO_ANSWER]
    distinct.sort(key=as_text)  # the order of the calls would tell which model was tried first
    shown = distinct[0]
    if len(distinct) > 1:
        numbered = enumerate(distinct, 1)
        shown = [section(f"Reply {number} with this answer", *parts) for number, parts in numbered]
    if any(replies.answer_or_refusal(choice).strip() != answer.strip() for choice in choices):
        return [*shown, section("Read as", *prose(answer))]
    return shown


def _whole_answer(answer: str, choices: Sequence[Reply] | None) -> list[Part]:
    """Lay out an answer with its replies. A malformed reply is shown as anonymous JSON."""
    return _or_as_json(partial(answered, answer), choices or (), blind=True)


def _or_as_json(
    lay_out: Callable[[Any], list[Part]], value: Any, *, blind: bool = False
) -> list[Part]:
    """Lay out the value, or show its JSON if it is malformed.

    A lenient server takes what the protocol does not allow, and that must not stop the page.
    With `blind`, the JSON leaves out whose answer it is.
    """
    try:
        return lay_out(value)
    except (AttributeError, LookupError, TypeError):
        shown = anonymous(value) if blind else value
        return [section("In no known form", Part("code", pretty(shown)))]


def _reply(choice: Reply) -> list[Part]:
    """Lay out one choice of a reply, without signs of its model, and say if it was stopped."""
    message = anonymous(choice["message"])
    blocks = message.pop(EXTRA, None) or []
    if isinstance(message.get("content"), list):
        blocks = blocks or beside_the_text(message["content"])
    message["content"] = replies.text(choice).strip()
    parts = [*_message(message, []), *content_parts(blocks)]
    if ending := _ENDINGS.get(choice.get("finish_reason") or ""):
        parts.append(Part("remark", ending))
    return parts


def _message(message: Reply, later: list[Reply]) -> Iterator[Part]:
    """Lay out a message with its calls, whose results are removed from `later`."""
    shown = ("role", "name", "content", "refusal", "tool_calls", "function_call", "tool_call_id")
    others = [*remaining(message, *shown, *filter(is_reasoning, message))]
    is_result = message.get("role") in ("tool", "function")
    if is_result:  # that it failed must not come after pages of its output
        yield from others
    yield from content_parts(message.get("content"))
    if refusal := message.get("refusal"):
        yield section("Refuses", *prose(str(refusal)))
    for call in message.get("tool_calls") or ():
        yield _call(call, later)
    if call := message.get("function_call"):
        yield _call(call, later)
    if not is_result:
        yield from others


def _call(call: Reply, later: list[Reply]) -> Part:
    """Lay out a tool call with its arguments and its result, which is removed from `later`."""
    called = _inner(call)
    field = "arguments" if "arguments" in called else "input"
    parts = [Part("code", _arguments(called.get(field, ""))), *remaining(called, "name", field)]
    parts += _wrapping(call)
    if result := _result(call, later):
        later.remove(result)
        parts.append(section("Result", *_message(result, [])))
    return section(f"Calls {_name(call)}", *parts)


def _result(call: Reply, later: Sequence[Reply]) -> Reply | None:
    """Find the message that answers a call.

    It must come before the model's next turn: some servers give every turn's calls the same ids.
    """
    for message in later:
        if message.get("role") == "assistant":
            break
        if message.get("role") == "tool" and message.get("tool_call_id") == call.get("id"):
            return message
        if message.get("role") == "function" and message.get("name") == _name(call):
            return message
    return None


def _definition(tool: Reply) -> Part:
    """Lay out a tool that the request offers: its name, its description and its other fields."""
    fields = {key: value for key, value in _inner(tool).items() if key != "name"}
    parts = [*prose(str(fields.pop("description", None) or ""))]
    if fields:
        parts.append(Part("code", pretty(fields)))
    return section(f"Tool {_name(tool)}", *parts, *_wrapping(tool))


def _inner(tool: Reply) -> Reply:
    """Return the function within a tool or a call. The older `functions` have no wrapping."""
    return tool.get("function") or tool.get("custom") or tool


def _wrapping(tool: Reply) -> list[Part]:
    """Lay out the fields around a tool's or a call's `_inner`."""
    return [] if _inner(tool) is tool else [*remaining(tool, "function", "custom")]


def _name(tool: Reply) -> str:
    return str(_inner(tool).get("name") or tool.get("type"))


def _arguments(written: Any) -> str:
    """Return a call's arguments as the model wrote them, since that is being judged.

    They are indented, if that changes nothing but white space.
    """
    if not isinstance(written, str):
        return pretty(written)
    try:
        indented = pretty(json.loads(written))
    except (ValueError, RecursionError):
        return written
    return indented if "".join(indented.split()) == "".join(written.split()) else written
