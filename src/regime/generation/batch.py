"""Sends one model its missing requests: one as a trial, then many at once."""

import asyncio
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import aiohttp
from tqdm import tqdm

from regime.errors import InputError
from regime.generation.connection import Connection, RefusedError, ServerError
from regime.generation.requests import ModelRequest
from regime.generation.settings import Serving
from regime.generation.spending import Budget, SpendingLimitError
from regime.models.dialect import SAMPLING, Dialect
from regime.runtime import replies
from regime.runtime.replies import Reply

_TRIALS = 3  # inputs to try, since one that fails may be at fault itself
# A refusal with one of these words may be about that input alone.
_OF_ONE_INPUT = re.compile("context|length|too l|image|content|policy|moderation|prompt", re.I)
# The fields that may be dropped or respelt for a server that refuses them.
_SPARE = (*SAMPLING, "n", "logprobs", "response_format", "thinking", "cache_control")
_COUNTS = ("prompt_tokens", "completion_tokens", "total_tokens")


class RequestBatch:
    """The requests that one model has yet to answer.

    `keep` gets each reply as it comes, or {"rejected": reason}.
    """

    def __init__(
        self,
        requests: Iterable[ModelRequest],
        serving: Serving,
        budget: Budget,
        keep: Callable[[ModelRequest, Reply], None],
    ) -> None:
        self.todo = deque(requests)
        self.dialect = Dialect()
        self._model = self.todo[0].model
        self._serving = serving
        self._budget = budget
        self._keep = keep
        self._servers: list[Connection] = []

    def connect(self, urls: list[str]) -> aiohttp.ClientSession:
        """Connect to the model's servers. The batch can be sent while the returned session is open."""
        self._model.api_key()  # a missing one must not leave a session open
        http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=self._serving.timeout),
        )
        self._servers = [Connection(http, url, self._model, self._serving.retries) for url in urls]
        return http

    async def identify(self) -> None:
        """Check that the servers have the model, and find out whether they are vLLM's.

        Hosts and proxies answer to names that they do not list; a vLLM server does not.
        """
        name = self._model.name
        hosted = bool(self._model.base_url)
        owners = set()
        for server in self._servers:
            served = await server.endpoint.models(server.api)
            if served and name not in served and not hosted:
                raise InputError(
                    f"the server at {server.url} serves {', '.join(served)}, not {name}"
                )
            owners.add(served.get(name))
        vllm = owners == {"vllm"} or (not hosted and owners <= {"vllm", None})
        self.dialect = Dialect(vllm=vllm and self._model.api == "chat")  # its own fields are chat's

    async def trial(
        self, *, proven: bool, expects_answers: bool
    ) -> tuple[ModelRequest, Reply] | None:
        """Send one request of middling size first, to find faults and the server's dialect.

        If it is refused, or cut off before it answers, a few others are tried. Returns the first
        that works with its reply, or None. Raises InputError if the rest seem sure to fail too.

        A `proven` model has answered before, so a refusal is blamed on the request and stops
        nothing.
        """
        cause = None
        ordered = sorted(self.todo, key=lambda request: request.size)
        middle = (len(ordered) - 1) // 2
        for place in dict.fromkeys((middle, middle // 2, 0, len(ordered) - 1, 1)):
            if len(ordered) - len(self.todo) == _TRIALS or not self.todo:
                break
            request = ordered[place]
            self.todo.remove(request)
            self.todo.appendleft(request)
            reply = None
            while reply is None:
                reply = await self._next(self._reachable()[0], learning=True)
            if reason := replies.rejection(reply):
                if not proven:
                    cause = f"it was refused: {reason}"
                if cause and not _OF_ONE_INPUT.search(reason):
                    raise self._stopped(cause)
            elif expects_answers and _cut_off_unanswered(reply["choices"][0]):
                cause = (
                    "it ran out of tokens before it began to answer, as thinking models do. "
                    "Give it more, with `options: {max_tokens: 16000}` in its entry"
                )
            else:
                return request, reply
        if cause and self.todo:
            raise self._stopped(cause)
        return None

    async def send(self) -> None:
        """Send all that are left. Each replica takes work as it has room, and covers for one that fails."""

        async def work(server: Connection) -> None:
            while self.todo and not server.fault and self._budget.allows(self.todo[0]):
                await self._next(server)

        while self.todo:
            slots = range(self._serving.concurrency)
            servers = self._reachable()
            await asyncio.gather(*(work(server) for _ in slots for server in servers))
        for line in self._faults():
            tqdm.write(f"warning: {line} The other replicas did its work.", file=sys.stderr)

    def _reachable(self) -> list[Connection]:
        """Return the servers that the next request may go to. Raises if it may not go at all."""
        left = f"{len(self.todo):,} requests are left for {self._model.name}"
        if not self._budget.allows(self.todo[0]):
            raise SpendingLimitError(
                f"stopped at max_spend, having spent {self._budget}; {left}. Every reply so far "
                "is kept: raise max_spend, and a rerun asks only for the rest."
            )
        if servers := [server for server in self._servers if not server.fault]:
            return servers
        raise InputError(*self._faults(), f"{left}; a rerun asks only for those")

    def _faults(self) -> list[str]:
        failed = (server for server in self._servers if server.fault)
        return [f"the server at {server.url} failed: {server.fault}" for server in failed]

    def _stopped(self, cause: str) -> InputError:
        return InputError(f"{self._model.name} is asked no more, after a trial request: {cause}")

    async def _next(self, server: Connection, *, learning: bool = False) -> Reply | None:
        """Send the first waiting request, and pass its reply or its rejection to `keep`.

        Returns that too. If the server fails, it is marked as faulty, the request goes back in the
        queue, and the result is None.
        """
        request = self.todo.popleft()
        try:
            with self._budget.holding(request):
                reply = await self._complete(server, request, learning)
        except ServerError as error:
            self.todo.appendleft(request)  # another replica may yet answer it
            server.fault = str(error)
            return None
        except RefusedError as refusal:
            reply = {"rejected": str(refusal)}
        self._keep(request, reply)
        return reply

    async def _complete(self, server: Connection, request: ModelRequest, learning: bool) -> Reply:
        """Get a request's whole reply, with as many choices as it asks for.

        If the server refuses a field that can be dropped or renamed, the request is sent again so.
        That change is kept for the batch only while `learning`, in a trial: a later refusal may be
        of its input alone.
        """
        dialect = self.dialect
        bill = partial(self._budget.charge, request)
        while True:
            body = request.sent(dialect)
            try:
                reply = await server.complete(body, bill)
                break
            except RefusedError as refusal:
                mended = dialect.mended(body, self._model, f"{refusal.field} {refusal}", _SPARE)
                if mended is None:
                    raise
                dialect = mended
        if learning:
            self.dialect = dialect
        # Some servers refuse `n`, and some ignore it.
        while (have := len(reply["choices"])) < request.sampling.get("n", 1):
            body.pop("n", None)
            seed = {"seed": body["seed"] + have} if "seed" in body else {}
            reply = _joined(reply, await server.complete(body | seed, bill))
        return reply


def _cut_off_unanswered(choice: Reply) -> bool:
    return choice.get("finish_reason") == "length" and not replies.answer(choice)


def _joined(reply: Reply, more: Reply) -> Reply:
    """Return one reply with the choices, tokens and seconds of both."""
    usages: list[Mapping[str, Any]] = [replies.billed(part) or {} for part in (reply, more)]
    counted = [name for name in _COUNTS if all(usage.get(name) is not None for usage in usages)]
    usage: dict[str, Any] = {name: sum(usage[name] for usage in usages) for name in counted}
    details = [part.get("prompt_tokens_details") or {} for part in usages]
    usage["prompt_tokens_details"] = {
        name: sum(detail.get(name) or 0 for detail in details) for name in replies.CACHED
    }
    choices = [*reply["choices"], *more["choices"]]
    seconds = reply["seconds"] + more["seconds"]
    return {**reply, "choices": choices, "usage": usage, "seconds": seconds}
