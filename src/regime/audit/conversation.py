"""A chat request and its replies, laid out for a person: all that the model saw and said.

It leaves out what would tell whose answer it is, such as the model's name and its calls' ids.
"""

import base64
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal
from urllib.parse import unquote_to_bytes

from regime.runtime import replies
from regime.runtime.replies import Reply

_FORMAT = re.compile(r"response_format|structured_outputs|guided_\w+|stop")
_TOOL_RULES = ("tool_choice", "function_call", "parallel_tool_calls")
_TERMS = re.compile("|".join([_FORMAT.pattern, *_TOOL_RULES, "tools", "functions"]))
_FENCE = re.compile(r"^( *(```+|~~~+).*?(?:^ *\2 *$|\Z))\n?", re.M | re.S)
# JSON, XML, an indented line that is no list item, or a line that ends as code does.
_CODE = re.compile(
    r"\A\s*[{\[<].*[}\]>]\s*\Z|^(?: {2,}|\t+)(?![-*•] |\d+[.)] )\S|(?:[{}]|\);)$", re.M | re.S
)
_DATA = re.compile(r"data:([^;,]*)(;[^,]*|),(.*)", re.S)


@dataclass(frozen=True)
class Part:
    """A `section` has a title and parts. A `file` has a name, and its media type and bytes."""

    kind: Literal["section", "text", "code", "remark", "link", "file"]
    text: str
    parts: Sequence["Part"] = ()
    media: str = ""
    data: bytes = b""


def of_item(item: Mapping[str, Any]) -> tuple[list[Part], list[Part], list[Part]]:
    """What was asked, what was answered, and what to judge it by; see `labels.as_items`.

    That last is the reference, the format and the tools, which would push the answer off the screen.
    """
    answer = _or_as_json(partial(answered, item["answer"]), item["replies"] or ())
    if not item["request"]:  # the question then holds any reference
        return [*prose(item["question"])], answer, []
    parts = _or_as_json(turns, item["request"]["messages"])
    if item["context"]:
        parts.append(_section("Context, given to some answers", *prose(item["context"])))
    beside = [_section("Reference answer", *prose(item["reference"]))] if item["reference"] else []
    beside += _or_as_json(terms, {k: v for k, v in item["request"].items() if _TERMS.fullmatch(k)})
    lone = [part.text for part in parts] == ["User"]
    return [*parts[0].parts] if lone else parts, answer, beside


def terms(request: Mapping[str, Any]) -> list[Part]:
    tools = [*(request.get("tools") or ()), *(request.get("functions") or ())]
    offered = [_section(f"Tool {_name(tool)}", *_definition(tool)) for tool in tools]
    offered += [
        _setting(name, request[name]) for name in _TOOL_RULES if request.get(name) is not None
    ]
    form = [_setting(k, v) for k, v in request.items() if _FORMAT.fullmatch(k) and v]
    sections = [_section("Format asked for", *form), _section("Tools offered", *offered)]
    return [section for section in sections if section.parts]


def turns(messages: Sequence[Reply]) -> list[Part]:
    """A tool's result stands with its call."""
    sections, waiting = [], list(messages)
    while waiting:
        message = waiting.pop(0)
        name = f" ({message['name']})" if message.get("name") else ""
        parts = [*_said(message, waiting)] or [Part("remark", "(empty)")]
        sections.append(_section(f"{str(message.get('role')).capitalize()}{name}", *parts))
    return sections


def answered(answer: str, choices: Sequence[Reply]) -> list[Part]:
    """The replies that `answer` was read from. Several may have given the same one."""
    distinct: list[list[Part]] = []
    for choice in choices:
        parts = [*_said({**choice["message"], "content": replies.text(choice).strip()}, [])]
        if choice.get("finish_reason") == "length":
            parts.append(Part("remark", "It was cut off here, at the token limit."))
        if choice.get("finish_reason") == "content_filter":
            parts.append(Part("remark", "The provider's filter stopped it here."))
        if parts and parts not in distinct:
            distinct.append(parts)
    if not distinct:
        return [*prose(answer)] or [Part("remark", "(no answer)")]
    shown = distinct[0]
    if len(distinct) > 1:
        shown = [_section(f"Reply {n} with this answer", *own) for n, own in enumerate(distinct, 1)]
    if any(replies.answer_or_refusal(choice).strip() != answer.strip() for choice in choices):
        return [*shown, _section("Read as", *prose(answer))]
    return shown


def prose(text: str) -> Iterator[Part]:
    """Every character as it is, with code set apart."""
    pieces = _FENCE.split(text)
    for at, piece in enumerate(pieces):
        if at % 3 < 2 and piece.strip():  # the third of each is the fence's mark
            yield Part("code" if at % 3 or _CODE.search(piece) else "text", piece.strip("\n"))


def as_text(parts: Sequence[Part]) -> str:
    """For a spreadsheet."""

    def line(part: Part) -> str:
        if part.kind == "section":
            return f"[{part.text}]\n{as_text(part.parts)}"
        return f"({part.text}, {part.media}: not shown here)" if part.kind == "file" else part.text

    return "\n".join(map(line, parts))


def _or_as_json(lay_out: Callable[[Any], list[Part]], given: Any) -> list[Part]:
    """A lenient server takes what the protocol does not allow, and that must not stop the page."""
    try:
        return lay_out(given)
    except (AttributeError, LookupError, TypeError):
        return [_section("In no known form", Part("code", _pretty(given)))]


def _said(message: Reply, later: list[Reply]) -> Iterator[Part]:
    """Takes the results of the message's calls out of `later`."""
    yield from _content(message.get("content"))
    if refusal := message.get("refusal"):
        yield _section("Refuses", *prose(str(refusal)))
    calls = message.get("tool_calls") or ()
    for call in (*calls, *filter(None, [message.get("function_call")])):
        given = _inner(call).get("arguments", _inner(call).get("input", ""))
        parts = [Part("code", _arguments(given))]
        if result := _result(call, later):
            later.remove(result)
            parts.append(_section("Result", *_content(result.get("content"))))
        yield _section(f"Calls {_name(call)}", *parts)


def _result(call: Reply, later: Sequence[Reply]) -> Reply | None:
    """Before the model's next turn, since some servers give every turn's calls the same ids."""
    for message in later:
        if message.get("role") == "assistant":
            break
        if message.get("role") == "tool" and message.get("tool_call_id") == call.get("id"):
            return message
        if message.get("role") == "function" and message.get("name") == _name(call):
            return message
    return None


def _content(content: Any) -> Iterator[Part]:
    for part in content if isinstance(content, list) else filter(None, [content]):
        if not isinstance(part, Mapping):
            yield from prose(str(part))
        elif part.get("type") == "refusal":
            yield _section("Refuses", *prose(str(part.get("refusal"))))
        elif "type" not in part and "text" not in part:
            yield Part("code", _pretty(part))
        elif isinstance(part.get("text"), str):
            yield from prose(part["text"])
        else:
            yield _attachment(part)


def _attachment(part: Reply) -> Part:
    """One that the request holds is shown. One elsewhere is never fetched for the reader."""
    kind = str(part.get("type"))
    given = part.get(kind) if isinstance(part.get(kind), Mapping) else {"url": part.get(kind)}
    assert isinstance(given, Mapping)
    name = str(given.get("filename") or kind.removesuffix("_url").removeprefix("input_"))
    address = str(given.get("url") or given.get("file_data") or "")
    if given.get("data"):
        address = f"data:audio/{given.get('format')};base64,{given['data']}"
    elif given.get("file_data") and not address.startswith(("data:", "http")):
        address = f"data:application/octet-stream;base64,{address}"
    if re.match("https?://", address, re.I):
        return _section(f"Attached {name}, kept elsewhere", Part("link", address))
    if not (held := _DATA.fullmatch(address)):
        return _section(
            f"Attached {name}, which the request only names", Part("code", _pretty(part))
        )
    try:
        data = base64.b64decode(held[3]) if "base64" in held[2] else unquote_to_bytes(held[3])
    except ValueError:
        return Part("remark", f"Attached {name}, which is damaged.")
    if held[1].startswith("text/") or held[1] == "application/json":
        return _section(f"Attached {name}", Part("code", data.decode(errors="replace")))
    return Part("file", name, media=held[1].lower(), data=data)


def _definition(tool: Reply) -> Iterator[Part]:
    rest = {key: value for key, value in _inner(tool).items() if key != "name"}
    yield from prose(str(rest.pop("description", None) or ""))
    if rest:
        yield Part("code", _pretty(rest))


def _inner(tool: Reply) -> Reply:
    """Of a tool or of a call to one. The older `functions` have no wrapping."""
    return tool.get("function") or tool.get("custom") or tool


def _name(tool: Reply) -> str:
    return str(_inner(tool).get("name") or tool.get("type"))


def _setting(name: str, value: Any) -> Part:
    return Part("code", f"{name}: {_pretty(value)}")


def _arguments(given: Any) -> str:
    """As the model wrote them, since that is being judged. Indented, if that changes nothing else."""
    if not isinstance(given, str):
        return _pretty(given)
    try:
        indented = _pretty(json.loads(given))
    except (ValueError, RecursionError):
        return given
    return indented if "".join(indented.split()) == "".join(given.split()) else given


def _pretty(value: Any) -> str:
    short = json.dumps(value, ensure_ascii=False)
    return short if len(short) <= 80 else json.dumps(value, ensure_ascii=False, indent=2)


def _section(title: str, *parts: Part) -> Part:
    return Part("section", title, parts)
