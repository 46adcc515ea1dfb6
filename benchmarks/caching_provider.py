"""A simulated provider that keeps a prefix cache for each model, and its own ledger.

It speaks chat completions, Responses and Messages, without streams. It shares no code with Regime,
so its bill is an independent check. A token is four characters. A cache expires by `time.time`,
which a simulation may move.
"""

import hashlib
import itertools
import json
import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from aiohttp import web

Message = dict[str, Any]  # a `role` and a text as `content`
Behaviour = Callable[[str, list[Message]], str]  # from a model and its messages, to its answer
OUTPUT_TOKENS = 100
EXPIRY = 300  # seconds after its last use, as at Anthropic
_CHARACTERS_A_TOKEN = 4


class Price(NamedTuple):
    """Dollars for a million tokens."""

    input: float
    output: float
    read: float
    write: float


class Tokens(NamedTuple):
    read: int  # from the cache
    written: int  # to it, which is all the rest of the input


class Meter:
    """The caches and the bill. Another one, given only one model's calls, gives that model's bill."""

    def __init__(self, prices: Mapping[str, Price], expiry: float = EXPIRY) -> None:
        self.prices = prices
        self._expiry = expiry
        self.dollars: Counter[str] = Counter()  # by model
        self._used_at: dict[bytes, float] = {}  # by the hash of a model and a prefix

    @property
    def total(self) -> float:
        return sum(self.dollars.values())

    def charge(self, model: str, messages: Sequence[Message]) -> Tokens:
        """The longest run of leading messages that this model has seen lately is read from its cache."""
        prefix = hashlib.sha256(model.encode())
        now = time.time()
        tokens = 0
        read = 0
        for message in messages:
            prefix.update(json.dumps([message["role"], message["content"]]).encode())
            tokens += len(message["content"]) // _CHARACTERS_A_TOKEN + 1
            if now - self._used_at.get(prefix.digest(), -math.inf) < self._expiry:
                read = tokens
            self._used_at[prefix.digest()] = now
        price = self.prices[model]
        cost = read * price.read + (tokens - read) * price.write + OUTPUT_TOKENS * price.output
        self.dollars[model] += cost / 1e6
        return Tokens(read, tokens - read)


class CachingProvider:
    def __init__(self, prices: Mapping[str, Price], behaviour: Behaviour) -> None:
        self.meter = Meter(prices)
        self._behaviour = behaviour
        self._numbers = itertools.count()
        self._stored: dict[str, list[Message]] = {}  # each response's messages, with its answer

    def app(self) -> web.Application:
        app = web.Application()
        app.router.add_post("/v1/chat/completions", self._chat)
        app.router.add_post("/v1/responses", self._responses)
        app.router.add_post("/v1/messages", self._messages)
        return app

    def _answer(self, model: str, messages: list[Message]) -> tuple[str, Tokens]:
        return self._behaviour(model, messages), self.meter.charge(model, messages)

    async def _chat(self, request: web.Request) -> web.Response:
        body = await request.json()
        text, tokens = self._answer(body["model"], _as_texts(body["messages"]))
        message = {"role": "assistant", "content": text}
        usage = {
            "prompt_tokens": sum(tokens),
            "completion_tokens": OUTPUT_TOKENS,
            "prompt_tokens_details": _details(tokens),
        }
        choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
        return self._reply("chatcmpl", body, object="chat.completion", choices=choices, usage=usage)

    async def _responses(self, request: web.Request) -> web.Response:
        body = await request.json()
        items = body["input"]
        if isinstance(items, str):
            items = [{"role": "user", "content": items}]
        earlier = self._stored.get(body.get("previous_response_id"), [])
        messages = [*_system(body.get("instructions")), *earlier, *_as_texts(items)]
        text, tokens = self._answer(body["model"], messages)
        name = f"resp_{next(self._numbers)}"
        self._stored[name] = [*earlier, *_as_texts(items), {"role": "assistant", "content": text}]
        part = {"type": "output_text", "text": text, "annotations": []}
        output = [{"id": f"msg_{name}", "type": "message", "role": "assistant", "content": [part]}]
        usage = {
            "input_tokens": sum(tokens),
            "output_tokens": OUTPUT_TOKENS,
            "input_tokens_details": _details(tokens),
        }
        return self._reply(
            "resp", body, id=name, object="response", status="completed", output=output, usage=usage
        )

    async def _messages(self, request: web.Request) -> web.Response:
        body = await request.json()
        messages = [*_system(body.get("system")), *_as_texts(body["messages"])]
        text, tokens = self._answer(body["model"], messages)
        usage = {
            "input_tokens": 0,
            "output_tokens": OUTPUT_TOKENS,
            "cache_read_input_tokens": tokens.read,
            "cache_creation_input_tokens": tokens.written,
        }
        answer = {"role": "assistant", "content": [{"type": "text", "text": text}]}
        return self._reply(
            "msg", body, type="message", stop_reason="end_turn", usage=usage, **answer
        )

    def _reply(self, prefix: str, body: Mapping[str, Any], **fields: Any) -> web.Response:
        head = {"id": f"{prefix}_{next(self._numbers)}", "model": body["model"]}
        return web.json_response(head | fields)


def _details(tokens: Tokens) -> dict[str, int]:
    return {"cached_tokens": tokens.read, "cache_write_tokens": tokens.written}


def _system(content: Any) -> list[Message]:
    return _as_texts([{"role": "system", "content": content}]) if content else []


def _as_texts(messages: Sequence[Mapping[str, Any]]) -> list[Message]:
    def text(content: Any) -> str:
        if isinstance(content, list):
            return "".join(part.get("text") or json.dumps(part) for part in content)
        return content or ""

    return [
        {"role": message.get("role", "tool"), "content": text(message.get("content"))}
        for message in messages
    ]
