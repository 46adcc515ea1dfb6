"""Calling one model: the caller's body goes out, and a reply or a Failure comes back.

A model's *dialect* records which fields its server refuses, so that they are left out or renamed.
"""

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

_IDENTIFY_SECONDS = 2  # for a server to say what it is
_CONNECT_SECONDS = 10
_IDLE_SECONDS = 4  # uvicorn, and so vLLM, closes an idle connection after five; we let go first
_REFUSED_VALUES_KEPT = 64
_OF_A_STREAM = ("stream", "stream_options")  # the fields that a request for a whole reply lacks
_OF_OUR_ACCOUNT = (401, 402, 403, 404)  # a caller would take their kinds to be about its own
# What a server says of a field that it lacks, as against a caller's wrong value.
_UNSUPPORTED = re.compile("unsupported|not support|deprecated", re.I)
_say = logging.getLogger("regime")


def connections() -> aiohttp.ClientSession:
    """Open the pool of connections that all models share. Each call sets its own deadline."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


class Upstream:
    """One model of the gateway's file, with its health and what it has been seen to refuse."""

    def __init__(
        self, action: str, entry: ModelEntry, http: aiohttp.ClientSession, limits: Limits
    ) -> None:
        if entry.base_url is None:
            raise InputError(f"models.{action}: needs a base_url, since a gateway starts no model")
        self.action = action
        self.name = entry.name
        self._entry = entry
        self._limits = limits
        self._endpoint = Endpoint(http, entry.base_url, entry.api_key())
        self.account = (entry.base_url, entry.api_key_env)  # to which stored things belong
        # For each protocol, since a server may lack one, or be stricter in it.
        self.health = {api: Health() for api in APIS.values()}
        self._dialects = dict.fromkeys(APIS.values(), Dialect())
        self._entries = {api: _respelt(entry, api) for api in APIS.values()}
        # The values of sampling settings that it has refused, each with its protocol and field.
        self._refused_values: LRUCache[tuple[Api, str, str], bool] = LRUCache(_REFUSED_VALUES_KEPT)
        self.identified = False

    @property
    def resting(self) -> bool:
        """Whether it is passed over for failing, in any protocol in which it has ever answered.

        If it has never answered, every protocol counts.
        """
        spoken = [health for health in self.health.values() if health.has_answered]
        return any(health.resting for health in spoken or self.health.values())

    async def identify(self) -> None:
        """Find out whether the server is vLLM, which a study sends more fields."""
        with suppress(TimeoutError):  # one that is slow to say is asked again later
            async with asyncio.timeout(_IDENTIFY_SECONDS):
                owners = await self._endpoint.models(APIS[self._entry.api])
            if owner := owners.get(self.name):
                self.identified = True
                for api, dialect in self._dialects.items():
                    self._dialects[api] = replace(dialect, vllm=owner == "vllm")

    async def ask(self, asked: Asked, calls: list[Call], *, logprobs: bool) -> Answer:
        """Get a whole reply, even to a body that asks for a stream. The call is added to `calls`."""
        body = asked.body
        if body.get("stream"):
            unstreamed = {name: value for name, value in body.items() if name not in _OF_A_STREAM}
            asked = asked.but(unstreamed)
        with self._recorded(asked.api, calls) as call:
            async with asyncio.timeout(self._limits.timeout):
                response = await self._post(asked, logprobs)
                are_only_ours = logprobs and not body.get("logprobs")
                answer = await self._endpoint.read(asked.api, response, hide_logprobs=are_only_ours)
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
        """Yield the events for the caller as they come, without the one that closes the stream.

        Events with no output are held back until one has some, so until then another model may take
        over. The model's pings extend the timeout only after that, or if it is the `final` model to
        try. `limits.stream` counts from when the caller's stream `began`, by the monotonic clock.
        """
        limits = self._limits
        now = time.monotonic
        stream_deadline = (began or now()) + limits.stream
        progress_deadline = now() + limits.timeout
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
                    # A model that never pauses would never meet the watchdog.
                    if now() > stream_deadline:
                        raise TimeoutError
                    watchdog.watch_until(min(progress_deadline, stream_deadline))
                    arrival = await anext(arrivals, None)
                    watchdog.look_away()
                    if arrival is None:
                        break
                    has_progress = False
                    try:
                        for passage in _passages(arrival, assembly):
                            unsent.append(passage.sent)
                            is_alive = passage.is_ping and (final or assembly.has_output)
                            has_progress = has_progress or passage.has_output or is_alive
                    except Exception:
                        # Words that came with the error are still the caller's.
                        if assembly.has_output:
                            yield b"".join(unsent)
                        raise
                    seconds_left = limits.timeout if has_progress else progress_deadline - now()
                    if assembly.has_output:
                        yield b"".join(unsent)
                        unsent = []
                    # The time that a caller takes to read is not the model's.
                    progress_deadline = now() + seconds_left
            if not assembly.finished:
                raise CallError(200, "the stream is broken")
        if not assembly.has_output:
            yield b"".join(unsent)

    async def pass_on(
        self,
        api: Api,
        method: str,
        path: str,
        body: Json | None = None,
        headers: Mapping[str, str] = {},
    ) -> bytes:
        """Forward a request that asks for no answer, and return the reply's body. Raises Refusal.

        It is not logged as a call, and does not count towards the model's health.
        """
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
        """Return the path at which the provider keeps this reply, if it does."""
        return asked.api.stored_at(reply, asked.body | self._entries[asked.api].options)

    async def _open(self, asked: Asked, logprobs: bool) -> aiohttp.ClientResponse:
        """Open a stream with its token counts, unless the server refuses to be asked for them."""
        try:
            return await self._post(asked.but(asked.api.counted(asked.body)), logprobs)
        except CallError as error:
            blames_ours = not asked.body.get("stream_options") and "stream_options" in error.body
            if not (blames_ours and error.of_the_request):
                raise
        return await self._post(asked, logprobs)

    async def _post(
        self, asked: Asked, logprobs: bool, trial_dialect: Dialect | None = None
    ) -> aiohttp.ClientResponse:
        """Send a request. If the server refuses a field that can be spared, send it again without."""
        api = asked.api
        body = asked.body
        entry = self._entries[api]
        dialect = trial_dialect or self._dialect_for(api, body)
        adds_logprobs = logprobs and self._entry.gives_logprobs
        extended = api.with_logprobs(body) if adds_logprobs else body
        outgoing = _for_model(extended, entry, dialect, api)
        try:
            response = await self._endpoint.open(
                api, api.unstored(outgoing) if asked.copy else outgoing, asked.headers
            )
        except CallError as error:
            if not error.of_the_request:
                raise
            complaint = f"{error.field} {error.message}"
            if extended is not body and "logprobs" in complaint.lower():
                # It may be our addition that it refuses.
                return await self._post(asked, False, trial_dialect)
            mended = dialect.mended(outgoing, entry, complaint, SAMPLING)
            as_in_a_study = outgoing.get("temperature") == 0 and "temperature" in complaint
            if not (mended and (as_in_a_study or _UNSUPPORTED.search(complaint))):
                raise
            return await self._post(asked, logprobs, mended)
        if trial_dialect:
            self._adopt(trial_dialect, api, body)
        return response

    def _adopt(self, dialect: Dialect, api: Api, body: Json) -> None:
        """Keep a dialect in which the model has accepted this request."""
        # One caller's value may be all that it refuses, so others' values are still sent.
        for name in dialect.refused.intersection(SAMPLING):
            self._refused_values[api, name, str(body.get(name))] = True
        self._dialects[api] = replace(dialect, refused=dialect.refused.difference(SAMPLING))
        changes = ", ".join(dialect.changes()) or "no vLLM fields"
        _say.warning("%s is sent %s.", self.action, changes)

    def _dialect_for(self, api: Api, body: Json) -> Dialect:
        """Return the model's dialect for this body, which drops values that it refused before."""
        dialect = self._dialects[api]
        if not self._refused_values:
            return dialect
        refused = {
            name for name in SAMPLING if (api, name, str(body.get(name))) in self._refused_values
        }
        return replace(dialect, refused=dialect.refused | refused)

    def _note(self, call: Call, model: object, usage: replies.Reply | None) -> None:
        """Put into a call's record what its server reported, and what that costs."""
        if isinstance(model, str) and model:
            call["model"] = model
        if not usage:
            return
        input_tokens, output_tokens = token_counts(usage)
        cost = self._entry.cost(usage)
        call["input_tokens"] = None if math.isnan(input_tokens) else int(input_tokens)
        call["output_tokens"] = None if math.isnan(output_tokens) else int(output_tokens)
        call["cost"] = None if math.isnan(cost) else cost
        call["price"] = list(self._entry.rates.price) if self._entry.rates else None
        details = usage.get("prompt_tokens_details")
        if isinstance(details, dict):
            for kind in replies.CACHED:
                count = details.get(kind)
                if isinstance(count, int) and count > 0:
                    call.setdefault("cached", {})[kind] = count

    @contextmanager
    def _recorded(self, api: Api, calls: list[Call]) -> Iterator[Call]:
        """Add a call to `calls` and time it. An error in the block is recorded, and becomes a Failure."""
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
        health = self.health[api]
        start = time.perf_counter()
        try:
            yield call
            health.answered(time.perf_counter() - start)
        except (CallError, OSError, aiohttp.ClientError, *MISSHAPEN) as error:
            failure = self._failure(call, error)
            if failure.refusal:  # the request was at fault, and the model is well
                health.answered()
            else:
                health.failed()
            raise failure from error
        except (asyncio.CancelledError, GeneratorExit):
            call["error"] = "cancelled"
            if call["model"] is None:
                health.abandoned(time.perf_counter() - start)
            raise
        finally:
            call["seconds"] = round(time.perf_counter() - start, 5)

    def _failure(self, call: Call, error: Exception) -> Failure:
        """Record an error in its call, and return it as a Failure that quotes no key."""
        reason = _reason(error)
        call["error"] = reason
        failure = Failure(self.action, reason)
        failure.broke_off = "broke_off" in call
        failure.never_began = _never_began(error) and not failure.broke_off
        if not isinstance(error, CallError):
            return failure
        error.message = self._endpoint.without_key(error.message)
        error.body = self._endpoint.without_key(error.body)
        if error.status not in _OF_OUR_ACCOUNT:
            failure.kind = self._endpoint.without_key(error.kind)
        self._note(call, None, error.usage)
        if error.wait:
            failure.retry_after = str(math.ceil(error.wait))
        if error.of_the_request:
            failure.refusal = _passed_on(error)
        return failure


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
        """Suspend the deadline until the next `watch_until`."""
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
        if assembly.has_output:
            call["broke_off"] = True
        raise


def _respelt(entry: ModelEntry, api: Api) -> ModelEntry:
    """Return an entry with its options in a protocol's spelling, so that it answers as certified."""
    entry_api = APIS[entry.api]
    options = entry.options if api is entry_api else entry_api.settings(entry.options)
    return entry.model_copy(update={"options": api.respelt(options)})


def _for_model(body: Json, entry: ModelEntry, dialect: Dialect, api: Api) -> Json:
    """Return a body with the entry's name and options. Its token limit only ever lowers a caller's."""
    outgoing = dialect.spelt(NEUTRAL | body if dialect.vllm else body, entry)
    options = entry.options
    if not options:
        return outgoing

    entry_limit = token_limit(options)
    callers_limit = entry_limit and token_limit(body)
    if callers_limit:
        for name in TOKEN_LIMITS:
            if name not in options:
                outgoing.pop(name, None)
            elif (
                name in outgoing and isinstance(callers_limit, int) and callers_limit < entry_limit
            ):
                outgoing[name] = callers_limit

    # A group of settings is merged, so that `text.verbosity` leaves the caller's `text.format`.
    for name, option in options.items():
        is_group = any(place.startswith(f"{name}.") for place in api.renamed.values())
        if is_group and isinstance(option, dict) and isinstance(body.get(name), dict):
            outgoing[name] = body[name] | option

    if "top_logprobs" in options and not (outgoing.get("logprobs") or outgoing.get("include")):
        outgoing.pop("top_logprobs", None)  # servers refuse it alone
    return outgoing


def _passed_on(error: CallError) -> Refusal:
    """Return a server's error as the caller is to get it."""
    return Refusal(
        error.status, f"http_{error.status}", error.message, body=error.body, kind=error.kind
    )


def _never_began(error: Exception) -> bool:
    """Return whether the model surely did no work, so that it cannot have acted or been paid."""
    if isinstance(error, CallError):
        if error.was_accepted:
            return False
        return error.status in (503, 529) or (400 <= error.status < 499 and error.status != 408)
    return isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)


def _reason(error: Exception) -> str:
    """Name an error in a word for the log."""
    if isinstance(error, CallError) and error.status != 200:
        return f"http_{error.status}"
    if isinstance(error, TimeoutError):
        return "timeout"
    if isinstance(error, OSError | aiohttp.ClientConnectionError):
        return "unreachable"
    return "broken_reply"
