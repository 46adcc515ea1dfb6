"""Asks a model many things at once, and only what the cache does not know."""

import asyncio
import json
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from regime.generation import spending
from regime.generation.batch import RequestBatch
from regime.generation.cache import Cache, is_rejection
from regime.generation.requests import ModelRequest, digest
from regime.generation.server import addresses, endpoints
from regime.generation.settings import Model, Serving
from regime.generation.spending import Budget, money
from regime.models.dialect import Dialect
from regime.runtime import replies
from regime.runtime.replies import Reply

_CHECK_SECONDS = 0.5  # between looks at whether the cache is due to be written


class Trial(NamedTuple):
    """How a batch's trial request went."""

    request: ModelRequest
    reply: Reply
    left: int  # the requests that are still to be sent
    estimate: float  # dollars for those; 0 without a price


class Client:
    """Gets models' replies from the cache, and asks their servers for those that are missing.

    It keeps at most one server of its own running, and starts it only when a reply is missing.
    Unless `expects_answers` is false, a model whose trials all run out of tokens while it is still
    reasoning is asked no more. A `quiet` client prints no progress.
    """

    def __init__(
        self,
        cache: Cache,
        serving: Serving,
        logs: Path,
        budget: Budget | None = None,
        *,
        expects_answers: bool = True,
        quiet: bool = False,
    ) -> None:
        self.budget = budget or Budget()
        self._cache = cache
        self._serving = serving
        self._logs = logs
        self._expects_answers = expects_answers
        self._quiet = quiet
        self._running = ExitStack()
        self._served: tuple[Model, list[str]] | None = None
        self._rejected: dict[str, Reply] = {}
        self._counted: set[str] = set()  # the keys of the replies that the budget has paid for
        self._dialects: dict[tuple[str, str], Dialect] = {}  # of the batches that had their trial

    @contextmanager
    def session(self) -> Iterator["Client"]:
        """Open a block in which to ask. At its end, any server is stopped and the cache is written.

        Rejections are cached only if the block ends well: too many mean a server to mend.
        """
        try:
            with self._running:
                yield self
            self._cache.put_rejected(self._rejected)
        finally:
            self._served = None
            self._cache.close()

    def ask(self, requests: Sequence[ModelRequest], description: str) -> list[Reply]:
        """Return a reply for each request, all to one model. Equal requests are sent once."""
        return [json.loads(reply) for reply in self.ask_json(requests, description)]

    def ask_json(self, requests: Sequence[ModelRequest], description: str) -> list[str]:
        """Return what `ask` does, but as text, which takes a fraction of the memory."""
        known = self._known(requests)
        self._run(requests, known, description, whole=True)
        return [known[self._key(request)] for request in requests]

    def trial(self, requests: Sequence[ModelRequest], description: str) -> Trial | None:
        """Send one missing request ahead, or a few if it is refused or cut off, and store the
        reply.

        Raises InputError if the rest seem sure to fail, before other batches are paid for. Returns
        None if nothing is missing, or if the model would have to be started.
        """
        known = self._known(requests)
        if not requests or not self.can_try(requests[0].model):
            return None
        return self._run(requests, known, description, whole=False)

    def can_try(self, model: Model) -> bool:
        """Whether the model has a server that is running already."""
        return bool(addresses(model, self._serving))

    def cached(self, requests: Sequence[ModelRequest]) -> list[str | None]:
        """Return the replies that it has already, as `ask_json` gives them; None for the others."""
        known = self._known(requests)
        return [known.get(self._key(request)) for request in requests]

    def _key(self, request: ModelRequest) -> str:
        """Return the request's key, with whatever else its server does that changes the reply."""
        key = request.key
        is_started_here = not addresses(request.model, self._serving)
        if is_started_here and request.pixel_limit:
            key = digest([key, request.pixel_limit])
        if shaping := self._serving.shaping(request.model):
            key = digest([key, shaping])
        return key

    def _known(self, requests: Sequence[ModelRequest]) -> dict[str, str]:
        """Return the cached replies and this session's rejections by key, and charge the budget."""
        by_key = {self._key(request): request for request in requests}
        known = self._cache.get_json(by_key)
        if self.budget.counts_cached:
            for key in known.keys() - self._counted:
                if by_key[key].model.price:
                    self.budget.charge(by_key[key], spending.usage(json.loads(known[key])))
                    self._counted.add(key)
        rejected = {
            key: json.dumps(reply) for key, reply in self._rejected.items() if key in by_key
        }
        return known | rejected

    def _run(
        self,
        requests: Sequence[ModelRequest],
        known: dict[str, str],
        description: str,
        *,
        whole: bool,
    ) -> Trial | None:
        """Ask for the replies that `known` lacks, and add them to it and to the cache.

        A batch begins with one trial request, whose result is returned; None if it had its trial
        earlier. The rest are sent only if `whole`.
        """
        by_key = {self._key(request): request for request in requests}
        missing = [request for key, request in by_key.items() if key not in known]
        if not missing:
            return None
        model = requests[0].model
        bar = tqdm(disable=True)  # a trial shows none

        def keep(request: ModelRequest, reply: Reply) -> None:
            key = self._key(request)
            if replies.rejection(reply):
                self._rejected[key] = reply
                known[key] = json.dumps(reply)
                bar.update()
                return
            every_position = "structured_outputs" in request.sampling
            known[key] = self._cache.put(key, replies.trimmed(reply, every_position=every_position))
            if model.price:
                self._counted.add(key)
                bar.set_postfix_str(f"spent {self.budget}", refresh=False)
            bar.update()

        async def run() -> Trial | None:
            nonlocal bar
            tried = None
            batch_name = (model.model_dump_json(), description)
            async with batch.connect(urls):
                if batch_name not in self._dialects:
                    proven = any(not is_rejection(reply) for reply in known.values())
                    tried = await self._try(batch, description, proven)
                batch.dialect = self._dialects.setdefault(batch_name, batch.dialect)
                if whole and batch.todo:
                    total = len(known) + len(batch.todo)
                    with tqdm(
                        desc=description,
                        total=total,
                        initial=len(known),
                        unit="call",
                        disable=self._quiet,
                    ) as bar:
                        await self._saving(asyncio.create_task(batch.send()))
            return tried

        batch = RequestBatch(missing, self._serving, self.budget, keep)
        urls = self._reach(model)
        try:
            return asyncio.run(run())
        finally:
            self._cache.flush()

    async def _try(self, batch: RequestBatch, description: str, proven: bool) -> Trial | None:
        """Run a batch's trial, and tell the user what it showed and what the rest may cost."""
        await batch.identify()
        tried = await batch.trial(proven=proven, expects_answers=self._expects_answers)
        self._cache.flush()  # if it cannot be stored, nor could the rest
        if tried is None:
            return None
        request, reply = tried
        name = request.model.name
        served = str(reply.get("model") or name)
        notes = [f"{name} answers" if served == name else f"{name} answers as {served}"]
        if changes := batch.dialect.changes():
            notes.append(f"it wants {', '.join(changes)}")
        likely = 0.0
        if request.model.price and batch.todo:
            likely, most = spending.estimate(request, reply, batch.todo)
            ceiling = f", or {money(most)} if all run to their limit" if most < math.inf else ""
            count = f"{len(batch.todo):,} more requests"
            notes.append(f"the estimate for {count} is {money(likely)}{ceiling}")
        if not self._quiet:
            print(f"{description}: {'; '.join(notes)}.", file=sys.stderr)
        return Trial(request, reply, len(batch.todo), likely)

    async def _saving(self, sending: asyncio.Task[None]) -> None:
        """Store replies while others are awaited. If they cannot be stored, the sending stops."""
        try:
            while not (await asyncio.wait([sending], timeout=_CHECK_SECONDS))[0]:
                self._cache.flush(only_if_due=True)
            sending.result()
        finally:
            sending.cancel()

    def _reach(self, model: Model) -> list[str]:
        """Return the model's addresses, starting a server for it if it has none.

        A server that was started for another model is stopped first.
        """
        if self._served is None or self._served[0] != model:
            self._running.close()
            urls = self._running.enter_context(endpoints(model, self._serving, self._logs))
            self._served = model, urls
        return self._served[1]
