"""OpenAI's Responses protocol."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, cast
from urllib.parse import quote

from regime.models import wire
from regime.models.api import TOP_LOGPROBS, Api, Assembly, Completion, Passage
from regime.models.conversation import EXTRA, Json, as_call, as_chat, beside_the_text, is_call
from regime.models.errors import CallError, in_stream
from regime.models.events import named
from regime.runtime import replies

_LOGPROBS = "message.output_text.logprobs"
_FEWEST_TOKENS = 16  # OpenAI refuses a lower limit
_HOLD_LOGPROBS = ("response", "output", "item", "content", "part")
_HAS_LOGPROBS = re.compile(rb'logprobs":\s*(\[\s*\{|[1-9])')  # a list of them, or a number of them
_PINGS = ("keepalive", "ping", "response.in_progress")
_ENDS = ("response.completed", "response.incomplete")
# Of each kind of item or part: the field that a stream fills, and its events' name.
_STREAMED = {
    "output_text": ("text", "output_text"),
    "refusal": ("refusal", "refusal"),
    "reasoning_text": ("text", "reasoning_text"),
    "summary_text": ("text", "reasoning_summary_text"),
    "function_call": ("arguments", "function_call_arguments"),
    "custom_tool_call": ("input", "custom_tool_call_input"),
}
_PARTS = {"summary": "reasoning_summary_part", "content": "content_part"}


class _Assembly(Assembly):
    def __init__(self, body: Json, *, text: bool) -> None:
        super().__init__(body, text=text)
        self._response: Json = {}
        self._items: list[Json] = []
        self._number = -1

    def add(self, data: bytes) -> Passage:
        event = wire.loads_reply(data, exact_fractions=False)
        kind = event.get("type") or "error"
        item = event.get("item") or {}
        if response := event.get("response"):
            self._response = response
            self.model = response.get("model")
            self.usage = _usage(response) or self.usage
        if kind in ("error", "response.failed"):
            raise in_stream({"error": (response or event).get("error") or _error_in(event)})
        if kind == "response.output_item.done":
            self._items.append(item)
        may_have_ours = self._text and _HAS_LOGPROBS.search(data)  # only a sample asks for more
        shown = _as_asked(event, self._body) if may_have_ours else event
        sent = named(kind, data if shown is event else wire.dumps(shown))
        if kind in _ENDS:
            self.last = sent
            sent = b""
            says = any(map(_says, self.reply()["output"]))
        else:
            says = bool(event.get("delta")) or "_call" in kind or _says(item)
            self._number = event.get("sequence_number", self._number)
        self.said |= says
        return Passage(sent, says, kind in _PINGS)

    def reply(self) -> Json:
        """Some servers leave the output out of their last event."""
        return self._response | {"output": self._response.get("output") or self._items}

    def broken(self, error: Json) -> bytes:
        """The reference has the fields at the top, and OpenAI's client raises only if they are nested.

        Codex reads an error's kind only from `response.failed`, so that follows, as it does at OpenAI.
        """
        fields = error["error"]
        event = fields | error | {"type": "error", "sequence_number": self._number + 1}
        response = self.reply() | {"status": "failed", "error": fields}
        failed = {
            "type": "response.failed",
            "sequence_number": self._number + 2,
            "response": _as_asked(response, self._body),
        }
        return named("error", wire.dumps(event)) + named("response.failed", wire.dumps(failed))


class Responses(Api):
    name, path, assembly = "responses", "/responses", _Assembly
    conversation = ("instructions", "input")
    renamed: ClassVar = {
        "max_completion_tokens": "max_output_tokens",
        "max_tokens": "max_output_tokens",
        "reasoning_effort": "reasoning.effort",
        "verbosity": "text.verbosity",
        "response_format": "text.format",
        "tool_choice": "tool_choice",
        **dict.fromkeys(("logprobs", "n", "seed", "stream_options"), ""),
    }
    callers_tools = ("function", "custom", "namespace", "computer", "local_shell", "apply_patch")

    def check(self, body: Json) -> None:
        super().check(body)
        given = body.get("input")
        listed = isinstance(given, list) and all(isinstance(item, dict) for item in given)
        if not (listed or isinstance(given, str) or (given is None and self.state(body))):
            raise ValueError("`input` must be a text, or a list of items.")
        if body.get("background"):
            raise ValueError(
                "`background` cannot be routed, since the gateway must read the answer; use `stream`."
            )

    def messages(self, body: Json, *, whole: bool = False) -> list[Json]:
        given = body.get("input") or []
        items = [{"role": "user", "content": given}] if isinstance(given, str) else given
        system = [{"role": "system", "content": told}] if (told := body.get("instructions")) else []
        if whole:
            return as_chat((*system, *map(self._with_logged_tools, items)), whole=True)
        # An item that only declares tools is no turn, unless it is the result of a search for them.
        turns = (item for item in items if "tools" not in item or item.get("call_id"))
        return as_chat((*system, *turns))

    def _with_logged_tools(self, item: Json) -> Json:
        """An item may declare more tools."""
        tools = item.get("tools")
        if not isinstance(tools, list):
            return item
        return item | {"tools": self._logged_tools([t for t in tools if isinstance(t, dict)])}

    def acts(self, body: Json) -> bool:
        """Items may declare more tools. To warm the cache, or to compact, gives no answer to read."""
        items = body["input"] if isinstance(body.get("input"), list) else []
        if (body.get("prompt_cache_options") or {}).get("prewarm"):
            return True
        if any(item.get("type") == "compaction_trigger" for item in items):
            return True
        declaring = (item for item in items if item.get("type") != "mcp_list_tools")
        return any(map(super().acts, (body, *declaring)))

    def state(self, body: Json) -> list[str]:
        items = body["input"] if isinstance(body.get("input"), list) else []
        names = [body.get("previous_response_id"), _id(body.get("conversation"))]
        for item in reversed(items):
            kind = item.get("type") or ("message" if "role" in item else "item_reference")
            if kind == "mcp_approval_response":
                names.append(item.get("approval_request_id"))
            elif kind in ("reasoning", "compaction", "item_reference"):
                names.append(item.get("encrypted_content"))
                names.append(item.get("id"))
        return [str(name) for name in (*names, _id(body.get("prompt"))) if name]

    def with_logprobs(self, body: Json) -> Json:
        include = list(dict.fromkeys((*map(str, body.get("include") or ()), _LOGPROBS)))
        top = max(body.get("top_logprobs") or 0, TOP_LOGPROBS)
        return body | {"include": include, "top_logprobs": top}

    def unstored(self, body: Json) -> Json:
        return {name: own for name, own in body.items() if name != "metadata"} | {"store": False}

    def _in_chat(self, name: str, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        rest = {key: own for key, own in value.items() if key != "type"}
        wrapped = value.get("type") in ("json_schema", "function", "custom")
        return {"type": value["type"], value["type"]: rest} if wrapped else value

    def _native(self, name: str, value: Any) -> Any:
        return max(value, _FEWEST_TOKENS) if name.startswith("max_") else _unwrapped(value)

    def request(self, chat: Mapping[str, Any]) -> Json:
        body = self.respelt(chat)
        body["input"] = [item for message in body.pop("messages") for item in _items(message)]
        if tools := body.get("tools"):
            # Unlike chat completions, it takes a function as strict unless it is told.
            loose = {"function": {"strict": False}}
            body["tools"] = [loose.get(own.get("type"), {}) | _unwrapped(own) for own in tools]
        return self.unstored(self.with_logprobs(body) if chat.get("logprobs") else body)

    def completion(self, reply: Any) -> Completion:
        if not (isinstance(reply, dict) and isinstance(reply.get("output"), list)):
            raise CallError(200, "its reply is unusable: it has no output")
        status, usage = reply.get("status") or "completed", _usage(reply)
        if status not in ("completed", "incomplete"):
            raise CallError(200, f"its reply is unusable: its status is {status}", usage=usage)
        texts, refusals, tokens, calls = [], [], list[Json](), []
        for item in reply["output"]:
            if is_call(item):
                calls.append(as_call(item, whole=True))
            for part in (item.get("content") or ()) if item.get("type") == "message" else ():
                texts.append(part.get("text") or "")
                refusals.append(part.get("refusal") or "")
                tokens += part.get("logprobs") or ()
        message: Json = {"role": "assistant", "content": "".join(texts) or None}
        message |= {k: v for k, v in (("refusal", "".join(refusals)), ("tool_calls", calls)) if v}
        if remainder := beside_the_text(reply["output"]):
            message[EXTRA] = remainder
        finish = "tool_calls" if calls else "stop"
        if status == "incomplete":
            filtered = (reply.get("incomplete_details") or {}).get("reason") == "content_filter"
            finish = "content_filter" if filtered else "length"
        logprobs = {"content": tokens} if tokens else None
        choice = {"message": message, "finish_reason": finish, "logprobs": logprobs}
        return cast(Completion, {"model": reply.get("model"), "choices": [choice], "usage": usage})

    def is_summary(self, reply: Json) -> bool:
        kinds = {item.get("type") for item in reply["output"]}
        return kinds - {"reasoning"} == {"compaction"}

    def made(self, reply: Json, body: Json) -> list[str]:
        stored = body.get("store") is not False
        names = [reply.get("id") if stored else None, _id(body.get("conversation"))]
        for item in reply["output"]:
            if stored or item.get("type") != "message":
                names += item.get("id"), item.get("encrypted_content")
        return [str(name) for name in names if name]

    def stored_at(self, reply: Json, body: Json) -> str | None:
        stored = reply.get("id") and False not in (body.get("store"), reply.get("store"))
        return f"{self.path}/{quote(str(reply['id']), safe='')}" if stored else None

    def as_asked(self, reply: Json, body: Json) -> Json:
        return _as_asked(reply, body)

    def replay(self, reply: Json, body: Json) -> bytes:
        return b"".join(
            named(kind, wire.dumps({"type": kind, "sequence_number": number, **fields}))
            for number, (kind, fields) in enumerate(_events(reply))
        )

    def abstention(self, said: str, body: Json, about: Json) -> Json:
        form = self.settings(body).get("response_format")
        part: Json = {"type": "output_text", "text": said, "annotations": [], "logprobs": []}
        if isinstance(form, dict) and form.get("type") != "text":
            part = {"type": "refusal", "refusal": said}
        message = {"id": f"msg_{about['id']}", "type": "message", "role": "assistant"}
        usage = {
            **dict.fromkeys(("input_tokens", "output_tokens", "total_tokens"), 0),
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
        return {
            "id": f"resp_{about['id']}",
            "object": "response",
            "created_at": int(about["time"]),
            "model": about["model"],
            "status": "completed",
            "store": False,
            "output": [message | {"status": "completed", "content": [part]}],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": usage,
        }

    def _callers(self, tool: Any) -> bool:
        if isinstance(tool, dict) and tool.get("type") == "shell":
            environment = tool.get("environment") or {}
            return isinstance(environment, dict) and environment.get("type", "local") == "local"
        return super()._callers(tool)


def _id(given: Any) -> Any:
    return given.get("id") if isinstance(given, dict) else given


def _error_in(event: Json) -> Json:
    """Return the error of an event that has its fields at the top."""
    return {name: event.get(name) for name in ("code", "message", "param")}


def _says(item: Json) -> bool:
    if item.get("type") != "message":
        return bool(item)
    return any(part.get("text") or part.get("refusal") for part in item.get("content") or ())


def _usage(reply: Json) -> Json | None:
    if not isinstance(given := reply.get("usage"), dict):
        return None
    return {
        "prompt_tokens": given.get("input_tokens"),
        "completion_tokens": given.get("output_tokens"),
        "total_tokens": given.get("total_tokens"),
        "prompt_tokens_details": replies.cache_counts(given.get("input_tokens_details")),
        "service_tier": reply.get("service_tier"),
    }


def _as_asked(whole: Json, body: Json) -> Json:
    """Of a reply or an event."""
    wanted, top = _LOGPROBS in (body.get("include") or ()), body.get("top_logprobs") or 0

    def shown(own: Any) -> Any:
        if isinstance(own, list):
            each = list(map(shown, own))
            return own if all(a is b for a, b in zip(own, each, strict=True)) else each
        if not isinstance(own, dict):
            return own
        changes = {
            k: new for k in _HOLD_LOGPROBS if k in own and (new := shown(own[k])) is not own[k]
        }
        if tokens := own.get("logprobs"):
            kept = tokens if wanted or top else ()
            changes["logprobs"] = [
                t | {"top_logprobs": (t.get("top_logprobs") or [])[:top]} for t in kept
            ]
        if (own.get("top_logprobs") or 0) > top:  # the reply repeats the request's settings
            changes["top_logprobs"] = top
        return own | changes if changes else own

    return whole if top >= TOP_LOGPROBS else cast(Json, shown(whole))


def _unwrapped(value: Any) -> Any:
    """Chat completions nest a tool's or a format's fields under its type."""
    if not (
        isinstance(value, dict) and isinstance(inner := value.get(str(value.get("type"))), dict)
    ):
        return value
    return {"type": value["type"], **inner}


def _items(message: Json) -> Iterator[Json]:
    role, content = message["role"], message.get("content")
    if role == "tool":
        said = list(map(_part, content)) if isinstance(content, list) else content or ""
        yield {
            "type": "function_call_output",
            "call_id": message.get("tool_call_id"),
            "output": said,
        }
    elif role == "assistant" or not isinstance(content, list):
        if said := replies.content(message):
            yield {"role": role, "content": said}
    else:
        yield {"role": role, "content": list(map(_part, content))}
    for call in message.get("tool_calls") or ():
        kind = "custom_tool_call" if "custom" in call else "function_call"
        yield _unwrapped({"type": "function"} | call) | {"type": kind, "call_id": call.get("id")}


def _part(part: Json) -> Json:
    if part.get("type") == "text":
        return {"type": "input_text", "text": part["text"]}
    if part.get("type") == "image_url":
        image = (
            part["image_url"] if isinstance(part["image_url"], dict) else {"url": part["image_url"]}
        )
        return {
            "type": "input_image",
            "image_url": image["url"],
            "detail": image.get("detail", "auto"),
        }
    return {"type": "input_file", **part["file"]} if part.get("type") == "file" else part


def _events(reply: Json) -> Iterator[tuple[str, Json]]:
    begun: Json = reply | {
        "status": "in_progress",
        "output": [],
        "usage": None,
        "incomplete_details": None,
    }
    yield "response.created", {"response": begun}
    yield "response.in_progress", {"response": begun}
    for index, item in enumerate(reply["output"]):
        place, lists = {"output_index": index}, [name for name in _PARTS if item.get(name)]
        within = place | {"item_id": item.get("id")}
        empty: Json = _blank(item) | {name: [] for name in lists}
        yield "response.output_item.added", place | {"item": empty}
        yield from _filling(item, within)
        for name in lists:
            for at, part in enumerate(item[name]):
                spot = within | {f"{name}_index": at}
                yield f"response.{_PARTS[name]}.added", spot | {"part": _blank(part)}
                yield from _filling(part, spot)
                yield f"response.{_PARTS[name]}.done", spot | {"part": part}
        yield "response.output_item.done", place | {"item": item}
    yield _ENDS[reply.get("status") == "incomplete"], {"response": reply}


def _blank(own: Json) -> Json:
    start: Json = {"status": "in_progress", "logprobs": [], "annotations": []}
    if own.get("type") in _STREAMED:
        start[_STREAMED[own["type"]][0]] = ""
    return own | {name: value for name, value in start.items() if name in own}


def _filling(own: Json, place: Json) -> Iterator[tuple[str, Json]]:
    if own.get("type") not in _STREAMED:
        return
    field, name = _STREAMED[own["type"]]
    more = {"logprobs": own.get("logprobs") or []} if name == "output_text" else {}
    yield f"response.{name}.delta", place | more | {"delta": own[field]}
    for at, note in enumerate(own.get("annotations") or ()):
        yield (
            f"response.{name}.annotation.added",
            place | {"annotation_index": at, "annotation": note},
        )
    called = {"name": own["name"]} if "name" in own else {}
    yield f"response.{name}.done", place | more | called | {field: own[field]}
