"""Between a whole chat completion and the server-sent events of a streamed one."""

import re
from collections.abc import AsyncGenerator, Iterator
from typing import Any

import aiohttp
import orjson

from regime.runtime import replies

Json = dict[str, Any]
_LINE_END = re.compile(rb"\r\n|\r|\n")
DONE = b"data: [DONE]\n\n"


def event(data: bytes) -> bytes:
    return b"data: " + data + b"\n\n"


async def data_of(stream: aiohttp.StreamReader) -> AsyncGenerator[bytes]:
    """Each event's data. It may span lines, and some servers leave out the blank one that ends it."""
    rest, data = b"", b""
    while True:
        arrived = await stream.readany()
        *lines, rest = _LINE_END.split(rest + (arrived or b"\n\n"))
        for line in lines:
            if line.startswith(b"data:"):
                more = line[5:].strip()
                if data.endswith(b"}") and more.startswith((b"{", b"[DONE]")):
                    yield data
                    data = b""
                data += more
            elif data and not line and data.endswith((b"}", b"]")):
                yield data
                data = b""
        if not arrived:
            if data:
                yield data
            return


def replay(reply: Json, with_usage: bool) -> bytes:
    """The events that would have built this reply, with any fields of the server's own."""
    head = {key: value for key, value in reply.items() if key not in ("choices", "usage")}
    head["object"] = "chat.completion.chunk"
    chunks = [
        head | {"choices": [part]}
        for index, choice in enumerate(reply["choices"])
        for part in _parts({"index": index} | choice)
    ]
    if with_usage:
        chunks.append(head | {"choices": [], "usage": reply.get("usage")})
    return b"".join(event(orjson.dumps(chunk)) for chunk in chunks) + DONE


def _parts(choice: Json) -> Iterator[Json]:
    delta = dict(choice.pop("message"))
    if calls := delta.pop("tool_calls", None):
        delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(calls)]
    blank = {"index": choice["index"], "logprobs": None, "finish_reason": None}
    # The role comes alone, as from OpenAI, whose client counts a first chunk's logprobs twice.
    yield blank | {"delta": {"role": delta.pop("role", "assistant")}}
    yield blank | {"delta": delta, "logprobs": choice.get("logprobs")}
    yield choice | {"delta": {}, "logprobs": None}


class Assembly:
    """A stream's first choice, put back together. Without `text`, it keeps only calls of tools."""

    def __init__(self, *, text: bool) -> None:
        self._text = text
        self._pieces: dict[str, list[str]] = {}
        self._tokens: list[Json] = []
        self._tools: list[Json] = []
        self._latest: dict[int, Json] = {}  # the call that each index now stands for
        self._finish: str | None = None
        self._usage: Json | None = None
        self._begun = self.said = False

    @property
    def finished(self) -> bool:
        return self._finish not in (None, "abort", "error")

    def end(self) -> None:
        """The server said that it was done, which some do without giving a reason."""
        if self._begun:
            self._finish = self._finish or "stop"

    def add(self, chunk: Json) -> bool:
        """Returns whether the chunk says something, in any choice."""
        self._usage, says = chunk.get("usage") or self._usage, False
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
                for key, piece in (delta | {"content": replies.content(delta)}).items():
                    if piece and isinstance(piece, str) and key != "role":
                        self._pieces.setdefault(key, []).append(piece)
        self.said |= says
        return says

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
        message: Json = {"role": "assistant", "content": None}
        message |= {key: "".join(pieces) for key, pieces in self._pieces.items()}
        if self._tools:
            message["tool_calls"] = self._tools
        logprobs = {"content": self._tokens} if self._tokens else None
        choice = {"message": message, "logprobs": logprobs, "finish_reason": self._finish}
        return {"choices": [choice], "usage": self._usage}
