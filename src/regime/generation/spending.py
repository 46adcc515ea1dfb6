"""Counts what replies cost, and holds that to a limit."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from regime.errors import InputError
from regime.generation.requests import BYTES_A_TOKEN, ModelRequest
from regime.runtime import replies
from regime.runtime.endpoints import token_counts
from regime.runtime.replies import Reply

_ROUNDING = 1e-12
_UNLIMITED = 2**17  # tokens: the most that hosted models write when they are given no limit


class SpendingLimitError(InputError):
    """The budget allows no more requests. All that was paid for is in the cache."""


class Budget:
    """Dollars spent, against a limit. A model without a price counts as free.

    Replies from the cache count too, unless `counts_cached` is false: the limit is then on this
    run alone, and otherwise on the whole job however often it is resumed.
    """

    def __init__(
        self, limit: float | None = None, spent: float = 0.0, *, counts_cached: bool = True
    ) -> None:
        self.limit = limit
        self.spent = spent
        self.counts_cached = counts_cached
        self._held: list[float] = []  # the most that each request in flight may cost
        self._dearest: dict[str, float] = {}  # by model

    def __str__(self) -> str:
        if self.limit is None:
            return money(self.spent)
        return f"{money(self.spent)} of {money(self.limit)}"

    def charge(self, request: ModelRequest, usage: Mapping[str, Any] | None) -> None:
        cost = request.model.cost(usage)
        if cost > 0:  # an unknown one is NaN
            self.spent += cost
            self._dearest[request.model.name] = max(self._dearest.get(request.model.name, 0), cost)

    def allows(self, request: ModelRequest) -> bool:
        """Whether a request may be sent now, within the limit.

        Beside others in flight, it may go only if all could run to their longest replies. Alone, it
        may go if a reply as dear as the dearest so far would fit. So spending passes the limit by
        part of one reply at most.
        """
        if self.limit is None or not any(request.model.price or ()):
            return True
        dearest_so_far = self._dearest.get(request.model.name, 0)
        need = self._ceiling(request) if self._held else dearest_so_far
        room = self.limit - self.spent - sum(self._held)
        return room > 0 and need <= room + _ROUNDING

    @contextmanager
    def holding(self, request: ModelRequest) -> Iterator[None]:
        """Set aside the most that a request may cost, while it is in flight."""
        most = 0 if self.limit is None else self._ceiling(request)
        self._held.append(most)
        try:
            yield
        finally:
            self._held.remove(most)

    def _ceiling(self, request: ModelRequest) -> float:
        """Estimate the most dollars that a request can cost, if its reply runs to its limit."""
        if not request.model.price:
            return 0
        # The dearest reply so far stands for what cannot be counted here: images and templates.
        unseen = self._dearest.get(request.model.name, 0)
        longest = request.longest if request.longest < math.inf else _UNLIMITED
        return unseen + _cost(request, request.size, longest)


def estimate(
    tried: ModelRequest, reply: Reply, rest: Sequence[ModelRequest]
) -> tuple[float, float]:
    """Return the dollars that `rest` would cost if like the one tried, and if all ran to their longest."""
    read, written = token_counts(reply["usage"])
    likely = 0.0
    most = 0.0
    for request in rest:
        input_tokens = max(read + (request.size - tried.size) / BYTES_A_TOKEN, 1)
        likely += _cost(request, input_tokens, written)
        most += _cost(request, input_tokens, request.longest)
    return likely, most


def _cost(request: ModelRequest, input_tokens: float, output_tokens: float) -> float:
    model = request.model
    assert model.price
    if not model.price[1]:
        output_tokens = 0  # free output costs nothing, even with no limit on it
    return model.cost(
        {
            "prompt_tokens": input_tokens,
            "completion_tokens": output_tokens,
            "service_tier": model.tier_asked({}),
        }
    )


def usage(reply: Reply) -> Mapping[str, Any]:
    """Return a reply's token counts, completed if it has only their total.

    The first release kept only that; vLLM's logprobs list every token that it wrote.
    """
    counts = reply.get("usage") or {}
    if "prompt_tokens" in counts or "total_tokens" not in counts:
        return counts
    written = sum(len(replies.tokens(choice)) for choice in reply["choices"])
    return {
        **counts,
        "prompt_tokens": counts["total_tokens"] - written,
        "completion_tokens": written,
    }


def money(dollars: float) -> str:
    """Write dollars to the cent, or to two digits where that would show less."""
    digits = 2
    if 0 < dollars < 0.1:
        digits = 1 - math.floor(math.log10(dollars))
    return f"${dollars:,.{digits}f}"
