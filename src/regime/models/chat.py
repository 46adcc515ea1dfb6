"""The protocol of chat completions, as the servers that speak it really do."""

from collections.abc import Iterator, Mapping
from typing import Any

import orjson

from regime.models.api import TOP_LOGPROBS, Api, Assembly, Completion
from regime.models.conversation import EXTRA, Json, beside_the_text, is_reasoning
from regime.models.errors import CallError
from regime.models.events import event
from regime.runtime import replies

_DONE = event(b"[DONE]")


class _Assembly(Assembly):
    """Of the first choice."""

    def __init__(self, body: Json, *, text: bool) -> None:
        super().__init__(body, text=text)
        self._counts = (body.get("stream_options") or {}).get("include_usage")  # for the caller
        self._pieces: dict[str, list[str]] = {}
        self._structured: Json = {}  # fields that come as lists or objects, such as `annotations`
        self._tokens: list[Json] = []
        self._tools: list[Json] = []
        self._latest: dict[int, Json] = {}  # the call that each index now stands for
        self._finish: str | None = None
        self._begun = False

    @property
    def finished(self) -> bool:
        """Some servers do not say that they are done, and some give no reason."""
        return self._finish not in (None, "abort", "error")

    def add(self, data: bytes) -> tuple[bytes, bool]:
        if data == b"[DONE]":
            self.last, self._finish = _DONE, self._finish or ("stop" if self._begun else None)
            return b"", False
        chunk = orjson.loads(data)
        if chunk.get("error"):
            raise CallError(200, "the stream is broken")
        chunk["choices"] = chunk.get("choices") or []
        self.model, self.usage = (
            chunk.get("model") or self.model,
            replies.billed(chunk) or self.usage,
        )
        says, shown = self._take(chunk), _as_asked(chunk, self._body)
        if chunk.get("usage") and not self._counts:
            if not chunk["choices"]:
                return b"", False
            shown = shown | {"usage": None}
        return event(data if shown is chunk else orjson.dumps(shown)), says

    def closing(self) -> bytes:
        return _DONE

    def broken(self, error: Json) -> bytes:
        return event(orjson.dumps(error))

    def _take(self, chunk: Json) -> bool:
        """Returns whether the chunk says something, in any choice."""
        says = False
        for choice in chunk["choices"]:
            delta = choice.get("delta") or {}
            says |= any(value for key, value in delta.items() if key != "role")
            if choice.get("index"):
                continue
            self._begun, self._finish = True, choice.get("finish_reason") or self._finish
            for part in delta.get("tool_calls") or ():
                self._add_tool(part)
            if self._text:
                self._tokens += (choice.get("logprobs") or {}).get("content") or ()
                self._keep(delta)
        self.said |= says
        return says

    def _keep(self, delta: Json) -> None:
        fields = delta | {"content": replies.content(delta)}
        if isinstance(delta.get("content"), list):
            fields[EXTRA] = beside_the_text(delta["content"])
        for name, piece in fields.items():
            if not piece or name in ("role", "tool_calls"):
                continue
            if isinstance(piece, str):
                self._pieces.setdefault(name, []).append(piece)
            elif not is_reasoning(name):
                self._structured[name] = _grown(self._structured.get(name), piece)

    def _add_tool(self, part: Json) -> None:
        """Some servers give no index, or 0 to every call, or the id and the name in every piece."""
        index, ident = part.get("index") or 0, part.get("id")
        kind, field = ("custom", "input") if "custom" in part else ("function", "arguments")
        tool = self._latest.get(index)
        if tool is None or (ident and tool["id"] and ident != tool["id"]):
            tool = self._latest[index] = {"id": None, "type": kind, kind: {"name": "", field: ""}}
            self._tools.append(tool)
        tool["id"], given, called = ident or tool["id"], part.get(kind) or {}, tool.get(kind, {})
        if (name := given.get("name")) and name != called["name"]:
            called["name"] += name
        if piece := given.get(field):
            called[field] += piece if isinstance(piece, str) else orjson.dumps(piece).decode()

    def reply(self) -> Json:
        message: Json = {"role": "assistant", "content": None} | self._structured
        message |= {key: "".join(pieces) for key, pieces in self._pieces.items()}
        if self._tools:
            message["tool_calls"] = self._tools
        logprobs = {"content": self._tokens} if self._tokens else None
        choice = {"message": message, "logprobs": logprobs, "finish_reason": self._finish}
        return {"choices": [choice], "usage": self.usage}


class Chat(Api):
    name, path, assembly = "chat", "/chat/completions", _Assembly
    acting = ("web_search_options", "search_parameters", "plugins", "mcp_servers", "data_sources")

    def check(self, body: Json) -> None:
        given = body.get("messages")
        if not (isinstance(given, list) and given and all(isinstance(m, dict) for m in given)):
            raise ValueError("`messages` must be a list of chat messages.")
        super().check(body)

    def messages(self, body: Json, *, whole: bool = False) -> list[Json]:
        given: list[Json] = body["messages"]
        return given

    def as_chat(self, body: Json) -> Json:
        return body

    def with_logprobs(self, body: Json) -> Json:
        return body | {
            "logprobs": True,
            "top_logprobs": max(body.get("top_logprobs") or 0, TOP_LOGPROBS),
        }

    def counted(self, body: Json) -> Json:
        return body | {
            "stream_options": (body.get("stream_options") or {}) | {"include_usage": True}
        }

    def unstored(self, body: Json) -> Json:
        return {name: own for name, own in body.items() if name not in ("store", "metadata")}

    def request(self, chat: Mapping[str, Any]) -> Json:
        return dict(chat)

    def completion(self, reply: Any) -> Completion:
        choices = reply.get("choices") if isinstance(reply, dict) else None
        for choice in choices if isinstance(choices, list) else ():
            # Gemini gives "content_filter: WHY", and no message.
            if isinstance(choice, dict) and str(choice.get("finish_reason")).startswith(
                "content_filter"
            ):
                choice["finish_reason"] = "content_filter"
                choice["message"] = choice.get("message") or {"role": "assistant", "content": None}
        if fault := replies.fault(reply):
            usage = replies.billed(reply) if isinstance(reply, dict) else None
            raise CallError(200, f"its reply is unusable: {fault}", usage=usage)
        checked: Completion = reply
        return checked

    def as_asked(self, reply: Json, body: Json) -> Json:
        return _as_asked(reply, body)

    def replay(self, reply: Json, body: Json) -> bytes:
        """With any fields of the server's own."""
        head = {key: value for key, value in reply.items() if key not in ("choices", "usage")}
        head["object"] = "chat.completion.chunk"
        chunks = [
            head | {"choices": [part]}
            for index, choice in enumerate(reply["choices"])
            for part in _parts({"index": index} | choice)
        ]
        if (body.get("stream_options") or {}).get("include_usage"):
            chunks.append(head | {"choices": [], "usage": reply.get("usage")})
        return b"".join(event(orjson.dumps(chunk)) for chunk in chunks) + _DONE

    def abstention(self, said: str, body: Json, about: Json) -> Json:
        wanted = body.get("response_format")
        structured = isinstance(wanted, dict) and wanted.get("type") != "text"
        message = {"content": None, "refusal": said} if structured else {"content": said}
        choice = {"message": {"role": "assistant", **message}, "finish_reason": "stop"}
        return {
            "id": f"chatcmpl-{about['id']}",
            "object": "chat.completion",
            "created": int(about["time"]),
            "model": about["model"],
            "choices": [{"index": 0, "logprobs": None, **choice}],
            "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
        }


def _grown(so_far: Any, piece: Any) -> Any:
    """Return a streamed field with its next piece: texts and lists go on, and objects merge."""
    if isinstance(so_far, dict) and isinstance(piece, dict):
        return so_far | {name: _grown(so_far.get(name), inner) for name, inner in piece.items()}
    if any(isinstance(so_far, kind) and isinstance(piece, kind) for kind in (str, list)):
        return so_far + piece
    return so_far if piece is None else piece


def _as_asked(reply: Json, body: Json) -> Json:
    """Of a reply or a chunk."""
    if not any(choice.get("logprobs") for choice in reply["choices"]):
        return reply
    if not body.get("logprobs"):
        return reply | {"choices": [choice | {"logprobs": None} for choice in reply["choices"]]}
    if (top := body.get("top_logprobs") or 0) >= TOP_LOGPROBS:
        return reply
    shown = orjson.loads(orjson.dumps(reply))
    for choice in shown["choices"]:
        for tokens in (choice.get("logprobs") or {}).values():
            for token in tokens if isinstance(tokens, list) else ():
                token["top_logprobs"] = (token.get("top_logprobs") or [])[:top]
    return shown


def _parts(choice: Json) -> Iterator[Json]:
    delta = dict(choice.pop("message"))
    if calls := delta.pop("tool_calls", None):
        delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(calls)]
    blank = {"index": choice["index"], "logprobs": None, "finish_reason": None}
    # The role comes alone, as from OpenAI, whose client counts a first chunk's logprobs twice.
    yield blank | {"delta": {"role": delta.pop("role", "assistant")}}
    yield blank | {"delta": delta, "logprobs": choice.get("logprobs")}
    yield choice | {"delta": {}, "logprobs": None}
