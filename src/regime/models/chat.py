"""The adapter for chat completions, which allows for the ways in which real servers differ."""

from collections.abc import Iterator, Mapping
from typing import Any

from regime.models import wire
from regime.models.api import TOP_LOGPROBS, Api, Assembly, Completion, Passage
from regime.models.conversation import EXTRA, Json, beside_the_text, is_reasoning
from regime.models.errors import CallError, in_stream
from regime.models.events import event
from regime.runtime import replies

_DONE = event(b"[DONE]")
_UNFINISHED = (None, "abort", "error")  # as a `finish_reason`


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
        name = called.get("name")
        if name and name != self._name:  # some servers repeat the name in every piece
            self._name += name
        if piece := called.get(self._field):
            self._pieces.append(piece if isinstance(piece, str) else wire.dumps(piece).decode())

    def whole(self) -> Json:
        called = {"name": self._name, self._field: "".join(self._pieces)}
        return {"id": self.id, "type": self._kind, self._kind: called}


class _ChatAssembly(Assembly):
    """Follows a stream of chunks. It keeps the first choice, and how each choice ended."""

    def __init__(self, body: Json, *, text: bool) -> None:
        super().__init__(body, text=text)
        self._caller_wants_usage = (body.get("stream_options") or {}).get("include_usage")
        self._pieces: dict[str, list[str]] = {}
        # The pieces of fields that come as lists or objects, such as `annotations`.
        self._structured: dict[str, list[Any]] = {}
        self._tokens: list[Json] = []
        self._tools: list[_StreamedCall] = []
        self._latest: dict[int, _StreamedCall] = {}  # the call that each index now stands for
        self._finishes: dict[int, str | None] = {}  # by a choice's index

    @property
    def finished(self) -> bool:
        finishes = self._finishes.values()
        if 0 not in self._finishes or any(finish in _UNFINISHED for finish in finishes):
            return False
        if self.last:  # some servers give fewer choices than were asked for
            return True
        # Others never say that they are done.
        choices_asked = self._body.get("n")
        return not isinstance(choices_asked, int) or len(finishes) >= choices_asked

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
        has_output = self._take_choices(chunk)
        shown = _as_asked(chunk, self._body)
        if chunk.get("usage"):
            self.usage = replies.billed(chunk)
            if not self._caller_wants_usage:
                if not chunk["choices"]:
                    return Passage(b"", False)
                shown = shown | {"usage": None}
        if shown is not chunk:
            data = wire.dumps(shown)
        return Passage(event(data), has_output)

    def closing(self) -> bytes:
        return _DONE

    def broken(self, error: Json) -> bytes:
        return event(wire.dumps(error))

    def _take_choices(self, chunk: Json) -> bool:
        """Take in a chunk's choices, and return whether any of them has output."""
        has_output = False
        for choice in chunk["choices"]:
            if error := choice.get("error"):  # as OpenRouter may place it
                raise in_stream({"error": error})
            delta = choice.get("delta") or {}
            has_output = has_output or any(value for key, value in delta.items() if key != "role")
            index = choice.get("index") or 0
            self._finishes[index] = choice.get("finish_reason") or self._finishes.get(index)
            if index:
                continue
            for part in delta.get("tool_calls") or ():
                self._add_tool(part)
            if self._keeps_text:
                self._tokens += (choice.get("logprobs") or {}).get("content") or ()
                self._keep_pieces(delta)
        self.has_output |= has_output
        return has_output

    def _keep_pieces(self, delta: Json) -> None:
        """Store the pieces in a delta by their fields, apart from the role and calls of tools."""
        parts = delta.get("content")
        if isinstance(parts, list):
            delta = delta | {"content": replies.content(delta), EXTRA: beside_the_text(parts)}
        for name, piece in delta.items():
            if not piece or name in ("role", "tool_calls"):
                continue
            if isinstance(piece, str):
                self._pieces.setdefault(name, []).append(piece)
            elif not is_reasoning(name):
                self._structured.setdefault(name, []).append(piece)

    def _add_tool(self, part: Json) -> None:
        """Add a piece of a call of a tool to the call that it belongs to."""
        # Some servers give no index, or 0 to every call, so a new id also begins a new call.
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
    name = "chat"
    path = "/chat/completions"
    assembly = _ChatAssembly
    acting = ("web_search_options", "search_parameters", "plugins", "mcp_servers", "data_sources")

    def check(self, body: Json) -> None:
        messages = body.get("messages")
        is_valid = (
            isinstance(messages, list)
            and messages
            and all(isinstance(message, dict) for message in messages)
        )
        if not is_valid:
            raise ValueError("`messages` must be a list of chat messages.")
        super().check(body)

    def messages(self, body: Json, *, whole: bool = False) -> list[Json]:
        messages: list[Json] = body["messages"]
        return messages

    def as_chat(self, body: Json) -> Json:
        return body

    def with_logprobs(self, body: Json) -> Json:
        return body | {
            "logprobs": True,
            "top_logprobs": max(body.get("top_logprobs") or 0, TOP_LOGPROBS),
        }

    def counted(self, body: Json) -> Json:
        options = body.get("stream_options") or {}
        return body | {"stream_options": options | {"include_usage": True}}

    def unstored(self, body: Json) -> Json:
        return {name: value for name, value in body.items() if name not in ("store", "metadata")}

    def request(self, chat: Mapping[str, Any]) -> Json:
        return dict(chat)

    def completion(self, reply: Any) -> Completion:
        choices = reply.get("choices") if isinstance(reply, dict) else None
        for choice in choices if isinstance(choices, list) else ():
            if not isinstance(choice, dict):
                continue
            # Gemini gives "content_filter: WHY", and no message.
            if str(choice.get("finish_reason")).startswith("content_filter"):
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
        # Each chunk repeats the reply's other fields, the server's own among them.
        head = {key: value for key, value in reply.items() if key not in ("choices", "usage")}
        head["object"] = "chat.completion.chunk"
        chunks = [
            head | {"choices": [piece]}
            for index, choice in enumerate(reply["choices"])
            for piece in _as_streamed({"index": index} | choice)
        ]
        if (body.get("stream_options") or {}).get("include_usage"):
            chunks.append(head | {"choices": [], "usage": reply.get("usage")})
        return b"".join(event(wire.dumps(chunk)) for chunk in chunks) + _DONE

    def abstention(self, words: str, body: Json, about: Json) -> Json:
        answer_format = body.get("response_format")
        is_structured = isinstance(answer_format, dict) and answer_format.get("type") != "text"
        message = {"content": None, "refusal": words} if is_structured else {"content": words}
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
    """Return a reply or a chunk with only the logprobs that the caller's `body` asked for."""
    if not any(choice.get("logprobs") for choice in reply["choices"]):
        return reply
    if not body.get("logprobs"):
        return reply | {"choices": [choice | {"logprobs": None} for choice in reply["choices"]]}
    alternatives = body.get("top_logprobs") or 0
    if alternatives >= TOP_LOGPROBS:  # so the gateway added nothing
        return reply
    shown = wire.loads(wire.dumps(reply), exact_fractions=False)  # a quick deep copy
    for choice in shown["choices"]:
        for tokens in (choice.get("logprobs") or {}).values():
            for token in tokens if isinstance(tokens, list) else ():
                token["top_logprobs"] = (token.get("top_logprobs") or [])[:alternatives]
    return shown


def _as_streamed(choice: Json) -> Iterator[Json]:
    """Yield a whole choice in three pieces: its role, its content and its ending."""
    delta = dict(choice.pop("message"))
    if calls := delta.pop("tool_calls", None):
        delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(calls)]
    blank = {"index": choice["index"], "logprobs": None, "finish_reason": None}
    # The role comes alone, as from OpenAI, whose client counts a first chunk's logprobs twice.
    yield blank | {"delta": {"role": delta.pop("role", "assistant")}}
    yield blank | {"delta": delta, "logprobs": choice.get("logprobs")}
    yield choice | {"delta": {}, "logprobs": None}
