"""The protocol of chat completions, as the servers that speak it really do."""

from collections.abc import Iterator, Mapping
from typing import Any

from regime.models import wire
from regime.models.api import TOP_LOGPROBS, Api, Assembly, Completion, Passage
from regime.models.conversation import EXTRA, Json, beside_the_text, is_reasoning
from regime.models.errors import CallError, in_stream
from regime.models.events import event
from regime.runtime import replies

_DONE = event(b"[DONE]")
_UNFINISHED = (None, "abort", "error")


class _StreamedCall:
    """A call of a tool, while its pieces arrive."""

    def __init__(self, kind: str) -> None:
        self.id: str | None = None
        self._kind = kind
        self._field = "input" if kind == "custom" else "arguments"
        self._name = ""
        self._pieces: list[str] = []

    def add(self, part: Json) -> None:
        self.id = part.get("id") or self.id
        called = part.get(self._kind) or {}
        if (name := called.get("name")) and name != self._name:
            self._name += name
        if piece := called.get(self._field):
            self._pieces.append(piece if isinstance(piece, str) else wire.dumps(piece).decode())

    def whole(self) -> Json:
        called = {"name": self._name, self._field: "".join(self._pieces)}
        return {"id": self.id, "type": self._kind, self._kind: called}


class _Assembly(Assembly):
    """It keeps the first choice, and how each one ended."""

    def __init__(self, body: Json, *, text: bool) -> None:
        super().__init__(body, text=text)
        self._counts = (body.get("stream_options") or {}).get("include_usage")  # for the caller
        self._pieces: dict[str, list[str]] = {}
        # The pieces of fields that come as lists or objects, such as `annotations`.
        self._structured: dict[str, list[Any]] = {}
        self._tokens: list[Json] = []
        self._tools: list[_StreamedCall] = []
        self._latest: dict[int, _StreamedCall] = {}  # the call that each index now stands for
        self._finishes: dict[int, str | None] = {}  # by a choice's index

    @property
    def finished(self) -> bool:
        """Some servers do not say that they are done, and some give fewer choices than were asked."""
        finishes = self._finishes.values()
        if 0 not in self._finishes or any(finish in _UNFINISHED for finish in finishes):
            return False
        wanted = self._body.get("n")
        return bool(self.last) or not isinstance(wanted, int) or len(finishes) >= wanted

    def add(self, data: bytes) -> Passage:
        if data == b"[DONE]":
            self.last = _DONE
            # Some servers give no reason.
            self._finishes = {index: why or "stop" for index, why in self._finishes.items()}
            return Passage(b"", False)
        chunk = wire.loads_reply(data, exact_fractions=False)
        if error := chunk.get("error"):
            raise in_stream({"error": error})
        chunk["choices"] = chunk.get("choices") or []
        self.model = chunk.get("model") or self.model
        says = self._take(chunk)
        shown = _as_asked(chunk, self._body)
        if chunk.get("usage"):
            self.usage = replies.billed(chunk)
            if not self._counts:
                if not chunk["choices"]:
                    return Passage(b"", False)
                shown = shown | {"usage": None}
        return Passage(event(data if shown is chunk else wire.dumps(shown)), says)

    def closing(self) -> bytes:
        return _DONE

    def broken(self, error: Json) -> bytes:
        return event(wire.dumps(error))

    def _take(self, chunk: Json) -> bool:
        """Returns whether the chunk says something, in any choice."""
        says = False
        for choice in chunk["choices"]:
            if error := choice.get("error"):  # as OpenRouter may place it
                raise in_stream({"error": error})
            delta = choice.get("delta") or {}
            says = says or any(value for key, value in delta.items() if key != "role")
            index = choice.get("index") or 0
            self._finishes[index] = choice.get("finish_reason") or self._finishes.get(index)
            if index:
                continue
            for part in delta.get("tool_calls") or ():
                self._add_tool(part)
            if self._text:
                self._tokens += (choice.get("logprobs") or {}).get("content") or ()
                self._keep(delta)
        self.said |= says
        return says

    def _keep(self, delta: Json) -> None:
        if isinstance(parts := delta.get("content"), list):
            delta = delta | {"content": replies.content(delta), EXTRA: beside_the_text(parts)}
        for name, piece in delta.items():
            if not piece or name in ("role", "tool_calls"):
                continue
            if isinstance(piece, str):
                self._pieces.setdefault(name, []).append(piece)
            elif not is_reasoning(name):
                self._structured.setdefault(name, []).append(piece)

    def _add_tool(self, part: Json) -> None:
        """Some servers give no index, or 0 to every call, or the id and the name in every piece."""
        index = part.get("index") or 0
        call_id = part.get("id")
        call = self._latest.get(index)
        if call is None or (call_id and call.id and call_id != call.id):
            call = _StreamedCall("custom" if "custom" in part else "function")
            self._latest[index] = call
            self._tools.append(call)
        call.add(part)

    def reply(self) -> Json:
        message: Json = {"role": "assistant", "content": None}
        message |= {name: _joined(pieces) for name, pieces in self._structured.items()}
        message |= {name: "".join(pieces) for name, pieces in self._pieces.items()}
        if self._tools:
            message["tool_calls"] = [call.whole() for call in self._tools]
        logprobs = {"content": self._tokens} if self._tokens else None
        choice = {"message": message, "logprobs": logprobs, "finish_reason": self._finishes.get(0)}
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
        return b"".join(event(wire.dumps(chunk)) for chunk in chunks) + _DONE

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


def _joined(pieces: list[Any]) -> Any:
    """Return a streamed field from its pieces: texts and lists go on, and objects merge."""
    pieces = [piece for piece in pieces if piece is not None]
    if not pieces:
        return None
    if all(isinstance(piece, dict) for piece in pieces):
        names = dict.fromkeys(name for piece in pieces for name in piece)
        return {name: _joined([piece.get(name) for piece in pieces]) for name in names}
    if all(isinstance(piece, str) for piece in pieces):
        return "".join(pieces)
    if all(isinstance(piece, list) for piece in pieces):
        return [element for piece in pieces for element in piece]
    return pieces[-1]


def _as_asked(reply: Json, body: Json) -> Json:
    """Of a reply or a chunk."""
    if not any(choice.get("logprobs") for choice in reply["choices"]):
        return reply
    if not body.get("logprobs"):
        return reply | {"choices": [choice | {"logprobs": None} for choice in reply["choices"]]}
    if (top := body.get("top_logprobs") or 0) >= TOP_LOGPROBS:
        return reply
    shown = wire.loads(wire.dumps(reply), exact_fractions=False)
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
