"""Calling one model: the caller's body goes out, and a reply or a Failure comes back."""

import asyncio
import logging
import math
import re
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple, cast

import aiohttp
import orjson
from cachetools import LRUCache

from regime.errors import InputError
from regime.gateway.asking import token_limit
from regime.gateway.failures import JSON, MISSHAPEN, Failure, Refusal
from regime.gateway.health import Health
from regime.gateway.records import Call
from regime.gateway.settings import Limits
from regime.gateway.streams import Assembly, Json, data_of, event
from regime.models.chat import CallError
from regime.models.client import Endpoint
from regime.models.dialect import NEUTRAL, SAMPLING, TOKEN_LIMITS, Dialect
from regime.runtime import replies
from regime.runtime.endpoints import ModelEntry, token_counts

# A margin needs the two likeliest tokens, behind the sampled one. Some hosts give at most five.
TOP_LOGPROBS = 5
_IDENTIFY_SECONDS = 2
_UNSUPPORTED = re.compile("unsupported|not support", re.I)  # as against a caller's wrong value
_say = logging.getLogger("regime")


class Answer(NamedTuple):
    reply: Json  # with any logprobs that we asked for
    raw: bytes


def connections() -> aiohttp.ClientSession:
    # uvicorn, and so vLLM, closes an idle connection after five seconds; we let go first.
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


def as_asked(reply: Json, body: Json) -> Json:
    """A reply or a chunk with only the logprobs that the caller asked for; itself if it has no more."""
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


class Upstream:
    def __init__(
        self, action: str, entry: ModelEntry, http: aiohttp.ClientSession, limits: Limits
    ) -> None:
        if entry.base_url is None:
            raise InputError(f"models.{action}: needs a base_url, since a gateway starts no model")
        self.action, self._entry, self._limits = action, entry, limits
        self._endpoint = Endpoint(http, entry.base_url, entry.api_key())
        self.health, self._dialect = Health(), Dialect()
        self._spurned: LRUCache[tuple[str, str], bool] = LRUCache(64)  # fields, with their values
        self.identified = False

    async def identify(self) -> None:
        """Whether it is vLLM, which a study sends more fields. One that is slow to say is not waited for."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_IDENTIFY_SECONDS):
                if owner := (await self._endpoint.models()).get(self._entry.name):
                    self.identified = True
                    self._dialect = replace(self._dialect, vllm=owner == "vllm")

    async def ask(self, body: Json, calls: list[Call], *, logprobs: bool) -> Answer:
        """A whole reply, even to a body that asks for a stream. The call is added to `calls`."""
        if body.get("stream"):
            body = {k: v for k, v in body.items() if k not in ("stream", "stream_options")}
        with self._recorded(calls) as call:
            async with asyncio.timeout(self._limits.timeout):
                reply, raw = await self._endpoint.read(await self._post(body, logprobs))
            self._note(call, reply)
            return Answer(cast(Json, reply), raw)

    async def stream(
        self, body: Json, calls: list[Call], assembly: Assembly, *, logprobs: bool
    ) -> AsyncGenerator[bytes]:
        """The events for the caller, as they come and without the last, [DONE].

        Those that say nothing wait for the first that does, so until then another model may take
        over. Only one that says something puts off the timeout.
        """
        options, limits, now = body.get("stream_options") or {}, self._limits, time.monotonic
        end, deadline = now() + limits.stream, now() + limits.timeout
        held: list[bytes] | None = []
        with self._recorded(calls) as call:
            async with asyncio.timeout(limits.timeout):
                response = await self._open(body, logprobs)
            async with response, aclosing(data_of(response.content)) as events:
                while True:
                    async with asyncio.timeout(min(deadline, end) - now()):
                        data = await anext(events, None)
                    if data in (None, b"[DONE]"):
                        break
                    chunk = orjson.loads(data)
                    if chunk.get("error"):
                        raise CallError(200, "the stream is broken")
                    chunk["choices"] = chunk.get("choices") or []
                    self._note(call, chunk)
                    says = assembly.add(chunk)
                    shown = as_asked(chunk, body)
                    if chunk.get("usage") and not options.get("include_usage"):
                        if not chunk["choices"]:
                            continue
                        shown = shown | {"usage": None}
                    sent = event(data if shown is chunk else orjson.dumps(shown))
                    if held is not None and not says:
                        held.append(sent)
                        continue
                    paused = now()
                    yield b"".join((*(held or ()), sent))
                    # The time that a caller takes to read is not the model's.
                    held, deadline = None, now() + (limits.timeout if says else deadline - paused)
            if data:
                assembly.end()
            if not assembly.finished:
                raise CallError(200, "the stream is broken")
        if held is not None:
            yield b"".join(held)

    async def _open(self, body: Json, logprobs: bool) -> aiohttp.ClientResponse:
        """A stream with its token counts, unless the server refuses to be asked for them."""
        options = body.get("stream_options") or {}
        counted = body | {"stream_options": options | {"include_usage": True}}
        try:
            return await self._post(counted, logprobs)
        except CallError as error:
            if options or not error.of_the_request or "stream_options" not in error.body:
                raise
        return await self._post(body, logprobs)

    async def _post(
        self, body: Json, logprobs: bool, trying: Dialect | None = None
    ) -> aiohttp.ClientResponse:
        sent, spurned = body, {k for k in SAMPLING if (k, str(body.get(k))) in self._spurned}
        dialect = trying or replace(self._dialect, refused=self._dialect.refused | spurned)
        if logprobs and self._entry.options.get("logprobs", True):
            top = max(body.get("top_logprobs") or 0, TOP_LOGPROBS)
            sent = body | {"logprobs": True, "top_logprobs": top}
        whole = _for_model(sent, self._entry, dialect)
        try:
            response = await self._endpoint.open(whole)
        except CallError as error:
            if not error.of_the_request:
                raise
            complaint = f"{error.field} {error.message}"
            if sent is not body and "logprobs" in complaint.lower():
                # It may be our addition that it refuses.
                return await self._post(body, False, trying)
            mended = dialect.mended(whole, self._entry, complaint, SAMPLING)
            as_in_a_study = whole.get("temperature") == 0 and "temperature" in complaint
            if not (mended and (as_in_a_study or _UNSUPPORTED.search(complaint))):
                raise
            return await self._post(body, logprobs, mended)
        if trying:
            # One caller's value may be all that it refuses, so others' values are still sent.
            self._spurned.update(
                {(k, str(body.get(k))): True for k in trying.refused & {*SAMPLING}}
            )
            self._dialect = replace(trying, refused=trying.refused - {*SAMPLING})
            _say.warning(
                "%s is sent %s.", self.action, ", ".join(trying.changes()) or "no vLLM fields"
            )
        return response

    def _note(self, call: Call, reply: replies.Reply) -> None:
        if isinstance(model := reply.get("model"), str) and model:
            call["model"] = model
        if usage := replies.billed(reply):
            read, written = (None if math.isnan(n) else int(n) for n in token_counts(usage))
            cost = self._entry.cost(usage)
            call["input_tokens"], call["output_tokens"] = read, written
            call["cost"] = None if math.isnan(cost) else cost
            call["price"] = list(self._entry.price[:2]) if self._entry.price else None

    @contextmanager
    def _recorded(self, calls: list[Call]) -> Iterator[Call]:
        """Time a call, and give every way in which it can go wrong a name."""
        call = Call(
            action=self.action,
            model=None,
            input_tokens=None,
            output_tokens=None,
            cost=None,
            seconds=0.0,
            error=None,
        )
        calls.append(call)
        start = time.perf_counter()
        try:
            yield call
            self.health.answered(time.perf_counter() - start)
        except (CallError, OSError, aiohttp.ClientError, *MISSHAPEN) as error:
            call["error"] = reason = _reason(error)
            failure = Failure(self.action, reason)
            if isinstance(error, CallError):
                self._note(call, {"usage": error.usage})
                failure.retry_after = str(math.ceil(error.wait)) if error.wait else None
                failure.refusal = _passed_on(error) if error.of_the_request else None
            (self.health.answered if failure.refusal else self.health.failed)()
            raise failure from error
        except (asyncio.CancelledError, GeneratorExit):
            call["error"] = "cancelled"
            if call["model"] is None:
                self.health.abandoned(time.perf_counter() - start)
            raise
        finally:
            call["seconds"] = round(time.perf_counter() - start, 5)


def _for_model(body: Json, entry: ModelEntry, dialect: Dialect) -> Json:
    """With the entry's options, of which a token limit only ever lowers a caller's."""
    whole = dialect.spelt(NEUTRAL | body if dialect.vllm else body, entry)
    if (cap := token_limit(entry.options)) and (wanted := token_limit(body)):
        whole = {k: v for k, v in whole.items() if k not in TOKEN_LIMITS or k in entry.options}
        if isinstance(wanted, int) and wanted < cap:
            whole |= {name: wanted for name in TOKEN_LIMITS if name in whole}
    if not whole.get("logprobs") and "top_logprobs" in entry.options:
        whole.pop("top_logprobs", None)  # servers refuse it alone
    return whole


def _passed_on(error: CallError) -> Refusal:
    code = f"http_{error.status}"
    if not error.body.startswith("{"):  # OpenAI's clients read only an object
        return Refusal.of(error.status, code, error.message)
    return Refusal(error.status, code, error.body.encode(), {"content-type": JSON})


def _reason(error: Exception) -> str:
    if isinstance(error, CallError) and error.status != 200:
        return f"http_{error.status}"
    if isinstance(error, TimeoutError):
        return "timeout"
    if isinstance(error, OSError | aiohttp.ClientConnectionError):
        return "unreachable"
    return "broken_reply"
