"""Calling one model: the caller's body goes out, and a reply or a Failure comes back."""

import asyncio
import logging
import math
import re
import time
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import ExitStack, aclosing, contextmanager, suppress
from dataclasses import replace

import aiohttp
from cachetools import LRUCache

from regime.errors import InputError
from regime.gateway.asking import Asked
from regime.gateway.failures import MISSHAPEN, Failure, Refusal, explained
from regime.gateway.health import Health
from regime.gateway.records import Call
from regime.gateway.settings import Limits
from regime.models.api import Api, Assembly, Passage
from regime.models.apis import APIS
from regime.models.client import Answer, Endpoint
from regime.models.conversation import Json
from regime.models.dialect import NEUTRAL, SAMPLING, TOKEN_LIMITS, Dialect, token_limit
from regime.models.errors import CallError
from regime.models.events import COMMENT, data_of
from regime.runtime import replies
from regime.runtime.endpoints import ModelEntry, token_counts

_IDENTIFY_SECONDS = 2
_OF_OUR_ACCOUNT = (401, 402, 403, 404)  # a caller would take their kinds to be about its own
# What a server says of a field that it lacks, as against a caller's wrong value.
_UNSUPPORTED = re.compile("unsupported|not support|deprecated", re.I)
_say = logging.getLogger("regime")


def connections() -> aiohttp.ClientSession:
    # uvicorn, and so vLLM, closes an idle connection after five seconds; we let go first.
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


class Upstream:
    def __init__(
        self, action: str, entry: ModelEntry, http: aiohttp.ClientSession, limits: Limits
    ) -> None:
        if entry.base_url is None:
            raise InputError(f"models.{action}: needs a base_url, since a gateway starts no model")
        self.action, self.name, self._entry, self._limits = action, entry.name, entry, limits
        self._endpoint = Endpoint(http, entry.base_url, entry.api_key())
        self.account = (entry.base_url, entry.api_key_env)  # to which stored things belong
        # For each protocol, since a server may lack one, or be stricter in it.
        self.health = {api: Health() for api in APIS.values()}
        self._dialects = dict.fromkeys(APIS.values(), Dialect())
        self._entries = {api: _respelt(entry, api) for api in APIS.values()}
        self._spurned: LRUCache[tuple[Api, str, str], bool] = LRUCache(64)  # fields and values
        self.identified = False

    @property
    def resting(self) -> bool:
        """A protocol that it has never spoken does not count, if it speaks another."""
        spoken = [own for own in self.health.values() if own.has_answered] or self.health.values()
        return any(own.resting for own in spoken)

    async def identify(self) -> None:
        """Whether it is vLLM, which a study sends more fields. One that is slow to say is not waited for."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_IDENTIFY_SECONDS):
                if owner := (await self._endpoint.models(APIS[self._entry.api])).get(self.name):
                    self.identified = True
                    for api, own in self._dialects.items():
                        self._dialects[api] = replace(own, vllm=owner == "vllm")

    async def ask(self, asked: Asked, calls: list[Call], *, logprobs: bool) -> Answer:
        """A whole reply, even to a body that asks for a stream. The call is added to `calls`."""
        if (body := asked.body).get("stream"):
            asked = asked.but(
                {k: v for k, v in body.items() if k not in ("stream", "stream_options")}
            )
        with self._recorded(asked.api, calls) as call:
            async with asyncio.timeout(self._limits.timeout):
                response = await self._post(asked, logprobs)
                only_ours = logprobs and not body.get("logprobs")
                answer = await self._endpoint.read(asked.api, response, hide_logprobs=only_ours)
            self._note(call, answer.reply.get("model"), replies.billed(answer.reply))
            return answer

    async def stream(
        self,
        asked: Asked,
        calls: list[Call],
        assembly: Assembly,
        *,
        logprobs: bool,
        final: bool = False,
        began: float | None = None,
    ) -> AsyncGenerator[bytes]:
        """The events for the caller, as they come and without the one that closes it.

        Those that say nothing wait for the first that does, so until then another model may take
        over. Pings put off the timeout only when none can: after those words, or if it is `final`.
        `limits.stream` counts from when the caller's stream `began`, by the monotonic clock.
        """
        limits = self._limits
        now = time.monotonic
        end = (began or now()) + limits.stream
        deadline = now() + limits.timeout
        unsent: list[bytes] = []
        with self._recorded(asked.api, calls) as call, ExitStack() as ending:
            ending.callback(lambda: self._note(call, assembly.model, assembly.usage))
            ending.enter_context(_noting_a_break(call, assembly))
            async with asyncio.timeout(limits.timeout):
                response = await self._open(asked, logprobs)
            watchdog = _Watchdog(response.content)
            ending.callback(watchdog.stop)
            async with response, aclosing(data_of(response.content)) as arrivals:
                while not assembly.last:
                    if now() > end:  # a model that never pauses would never meet the watchdog
                        raise TimeoutError
                    watchdog.watch_until(min(deadline, end))
                    arrival = await anext(arrivals, None)
                    watchdog.look_away()
                    if arrival is None:
                        break
                    has_progress = False
                    try:
                        for passage in _passages(arrival, assembly):
                            unsent.append(passage.sent)
                            is_alive = passage.is_ping and (final or assembly.said)
                            has_progress = has_progress or passage.says or is_alive
                    except Exception:
                        if assembly.said:  # words that came with the error are still the caller's
                            yield b"".join(unsent)
                        raise
                    seconds_left = limits.timeout if has_progress else deadline - now()
                    if assembly.said:
                        yield b"".join(unsent)
                        unsent = []
                    # The time that a caller takes to read is not the model's.
                    deadline = now() + seconds_left
            if not assembly.finished:
                raise CallError(200, "the stream is broken")
        if not assembly.said:
            yield b"".join(unsent)

    async def pass_on(
        self,
        api: Api,
        method: str,
        path: str,
        body: Json | None = None,
        headers: Mapping[str, str] = {},
    ) -> bytes:
        """A request that is no call to the model, and so says nothing of its health."""
        try:
            async with asyncio.timeout(self._limits.timeout):
                async with await self._endpoint.send(api, method, path, body, headers) as response:
                    return await response.read()
        except (CallError, OSError, aiohttp.ClientError) as error:
            if isinstance(error, CallError) and (
                error.of_the_request or error.status in (404, 405)
            ):
                raise _passed_on(error) from error
            raise explained([Failure(self.action, _reason(error))]) from error

    def stored_at(self, asked: Asked, reply: Json) -> str | None:
        return asked.api.stored_at(reply, asked.body | self._entries[asked.api].options)

    async def _open(self, asked: Asked, logprobs: bool) -> aiohttp.ClientResponse:
        """A stream with its token counts, unless the server refuses to be asked for them."""
        try:
            return await self._post(asked.but(asked.api.counted(asked.body)), logprobs)
        except CallError as error:
            ours = not asked.body.get("stream_options") and "stream_options" in error.body
            if not (ours and error.of_the_request):
                raise
        return await self._post(asked, logprobs)

    async def _post(
        self, asked: Asked, logprobs: bool, trying: Dialect | None = None
    ) -> aiohttp.ClientResponse:
        api, body = asked.api, asked.body
        entry = self._entries[api]
        dialect = trying or self._dialect_for(api, body)
        sent = api.with_logprobs(body) if logprobs and self._entry.gives_logprobs else body
        whole = _for_model(sent, entry, dialect, api)
        try:
            response = await self._endpoint.open(
                api, api.unstored(whole) if asked.copy else whole, asked.headers
            )
        except CallError as error:
            if not error.of_the_request:
                raise
            complaint = f"{error.field} {error.message}"
            if sent is not body and "logprobs" in complaint.lower():
                # It may be our addition that it refuses.
                return await self._post(asked, False, trying)
            mended = dialect.mended(whole, entry, complaint, SAMPLING)
            as_in_a_study = whole.get("temperature") == 0 and "temperature" in complaint
            if not (mended and (as_in_a_study or _UNSUPPORTED.search(complaint))):
                raise
            return await self._post(asked, logprobs, mended)
        if trying:
            # One caller's value may be all that it refuses, so others' values are still sent.
            self._spurned.update(
                {(api, k, str(body.get(k))): True for k in trying.refused & {*SAMPLING}}
            )
            self._dialects[api] = replace(trying, refused=trying.refused - {*SAMPLING})
            _say.warning(
                "%s is sent %s.", self.action, ", ".join(trying.changes()) or "no vLLM fields"
            )
        return response

    def _dialect_for(self, api: Api, body: Json) -> Dialect:
        """Return what the model has taught, less the settings whose very values it has refused."""
        known = self._dialects[api]
        if not self._spurned:
            return known
        spurned = {name for name in SAMPLING if (api, name, str(body.get(name))) in self._spurned}
        return replace(known, refused=known.refused | spurned)

    def _note(self, call: Call, model: object, usage: replies.Reply | None) -> None:
        if isinstance(model, str) and model:
            call["model"] = model
        if usage:
            read, written = token_counts(usage)
            cost = self._entry.cost(usage)
            call["input_tokens"] = None if math.isnan(read) else int(read)
            call["output_tokens"] = None if math.isnan(written) else int(written)
            call["cost"] = None if math.isnan(cost) else cost
            call["price"] = list(self._entry.rates.price) if self._entry.rates else None
            if isinstance(details := usage.get("prompt_tokens_details"), dict):
                counts = {
                    k: n for k in replies.CACHED if isinstance(n := details.get(k), int) and n > 0
                }
                if counts:
                    call["cached"] = counts

    @contextmanager
    def _recorded(self, api: Api, calls: list[Call]) -> Iterator[Call]:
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
        start, health = time.perf_counter(), self.health[api]
        try:
            yield call
            health.answered(time.perf_counter() - start)
        except (CallError, OSError, aiohttp.ClientError, *MISSHAPEN) as error:
            call["error"] = reason = _reason(error)
            failure = Failure(self.action, reason)
            failure.broke_off = "broke_off" in call
            failure.never_began = _never_began(error) and not failure.broke_off
            if isinstance(error, CallError):
                error.message = self._endpoint.without_key(error.message)
                error.body = self._endpoint.without_key(error.body)
                if error.status not in _OF_OUR_ACCOUNT:
                    failure.kind = self._endpoint.without_key(error.kind)
                self._note(call, None, error.usage)
                failure.retry_after = str(math.ceil(error.wait)) if error.wait else None
                failure.refusal = _passed_on(error) if error.of_the_request else None
            (health.answered if failure.refusal else health.failed)()
            raise failure from error
        except (asyncio.CancelledError, GeneratorExit):
            call["error"] = "cancelled"
            if call["model"] is None:
                health.abandoned(time.perf_counter() - start)
            raise
        finally:
            call["seconds"] = round(time.perf_counter() - start, 5)


class _Watchdog:
    """Fails a read with TimeoutError at a deadline that only ever moves later.

    It keeps one timer for a stream, where `asyncio.timeout` would set one for each event.
    """

    def __init__(self, content: aiohttp.StreamReader) -> None:
        self._content = content
        self._deadline: float | None = None  # by the monotonic clock
        self._timer: asyncio.TimerHandle | None = None

    def watch_until(self, deadline: float) -> None:
        self._deadline = deadline
        if not self._timer:
            seconds = deadline - time.monotonic()
            self._timer = asyncio.get_running_loop().call_later(seconds, self._check)

    def look_away(self) -> None:
        self._deadline = None

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _check(self) -> None:
        self._timer = None
        if self._deadline is None:
            return
        if time.monotonic() < self._deadline:
            self.watch_until(self._deadline)
        else:
            self._content.set_exception(TimeoutError())


def _passages(arrival: list[bytes], assembly: Assembly) -> Iterator[Passage]:
    """Take in events that arrived together, up to the one that closes the stream."""
    for data in arrival:
        if assembly.last:
            return
        yield Passage(b"", False, is_ping=True) if data == COMMENT else assembly.add(data)


@contextmanager
def _noting_a_break(call: Call, assembly: Assembly) -> Iterator[None]:
    """Mark a stream that fails after its first words, when no other model can take over."""
    try:
        yield
    except Exception:
        if assembly.said:
            call["broke_off"] = True
        raise


def _respelt(entry: ModelEntry, api: Api) -> ModelEntry:
    """With its options in this protocol's spelling, so that the model answers as it was certified."""
    own = APIS[entry.api]
    options = api.respelt(entry.options if api is own else own.settings(entry.options))
    return entry.model_copy(update={"options": options})


def _for_model(body: Json, entry: ModelEntry, dialect: Dialect, api: Api) -> Json:
    """With the entry's options, of which a token limit only ever lowers a caller's."""
    whole = dialect.spelt(NEUTRAL | body if dialect.vllm else body, entry)
    if entry.options and (cap := token_limit(entry.options)) and (wanted := token_limit(body)):
        whole = {k: v for k, v in whole.items() if k not in TOKEN_LIMITS or k in entry.options}
        if isinstance(wanted, int) and wanted < cap:
            whole |= {name: wanted for name in TOKEN_LIMITS if name in whole}
    for name, own in entry.options.items():  # so `text.verbosity` leaves the caller's `text.format`
        grouped = any(place.startswith(f"{name}.") for place in api.renamed.values())
        if grouped and isinstance(own, dict) and isinstance(body.get(name), dict):
            whole[name] = body[name] | own
    if not (whole.get("logprobs") or whole.get("include")) and "top_logprobs" in entry.options:
        whole.pop("top_logprobs", None)  # servers refuse it alone
    return whole


def _passed_on(error: CallError) -> Refusal:
    return Refusal(
        error.status, f"http_{error.status}", error.message, body=error.body, kind=error.kind
    )


def _never_began(error: Exception) -> bool:
    if isinstance(error, CallError):
        if error.was_accepted:
            return False
        return error.status in (503, 529) or (400 <= error.status < 499 and error.status != 408)
    return isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)


def _reason(error: Exception) -> str:
    if isinstance(error, CallError) and error.status != 200:
        return f"http_{error.status}"
    if isinstance(error, TimeoutError):
        return "timeout"
    if isinstance(error, OSError | aiohttp.ClientConnectionError):
        return "unreachable"
    return "broken_reply"
