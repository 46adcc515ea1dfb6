"""What a model's tokens cost, and the cost of one reply."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]

# What OpenAI and Anthropic charge for most models, as a multiple of the standard price.
USUAL_TIERS = {"flex": 0.5, "priority": 2.0, "fast": 2.0}
_STANDARD_TIERS = ("auto", "default", "standard", "scale", "on_demand")
# Times the input's price, to keep it for an hour at Anthropic, or for 12 hours at OpenAI.
_LONG_WRITE = 2
_MILLION = 1e6
# Every call's price goes through these, and a test for `dict` is far quicker than one for `Mapping`.
_MAPPINGS = (dict, Mapping)
_NUMBERS = (int, float)

_logger = logging.getLogger("regime")


class LongContext(BaseModel):
    """What a whole call's prices are multiplied by, past so many input tokens.

    The defaults are OpenAI's and Google's.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    # The number of input tokens past which the whole call costs more.
    above: int = Field(gt=0)
    # What the price of input is then multiplied by.
    input: Dollars = 2
    # What the price of output is then multiplied by.
    output: Dollars = 1.5


@dataclass(frozen=True, slots=True)
class Rates:
    """One model's prices, in dollars a million tokens."""

    model: str
    input: float
    output: float
    cache_read: float | None = None  # None if it is not known
    cache_write: float | None = None
    long_contexts: tuple[LongContext, ...] = ()  # the highest threshold first
    tiers: Mapping[str, float] = field(default_factory=dict)

    @property
    def price(self) -> tuple[float, ...]:
        """The known rates, as an entry's `price` lists them."""
        if self.cache_read is None:
            return self.input, self.output
        if self.cache_write is None:
            return self.input, self.output, self.cache_read
        return self.input, self.output, self.cache_read, self.cache_write

    def cost(
        self, input_tokens: float, output_tokens: float, details: object = None, tier: object = None
    ) -> float:
        """Return the dollars for one call. `details` counts its input by the names in `replies.CACHED`."""
        reading = input_tokens * self.input
        if details:
            reading = self._reading_with_cache(input_tokens, details)
        writing = output_tokens * self.output
        for long_context in self.long_contexts:
            if input_tokens > long_context.above:
                reading *= long_context.input
                writing *= long_context.output
                break
        if tier:
            return (reading + writing) * self._multiplier(str(tier)) / _MILLION
        return (reading + writing) / _MILLION

    def charged_in_full(self, details: object) -> float:
        """Return how many of these cached tokens are charged as any input, for lack of a price."""
        tokens = 0.0
        if self.input and self.cache_read is None:
            tokens += count_in(details, "cached_tokens", 0)
        if self.input and self.cache_write is None:
            tokens += count_in(details, "cache_write_tokens", 0)
        return tokens

    def _reading_with_cache(self, input_tokens: float, details: object) -> float:
        """Return the input's cost, in millionths of a dollar, with a cache's reads and writes at their rates."""
        hits = min(count_in(details, "cached_tokens", 0), input_tokens)
        writes = min(count_in(details, "cache_write_tokens", 0), input_tokens - hits)
        reading = (input_tokens - hits - writes) * self.input
        if self.cache_write is None and self.charged_in_full(details):
            _warn_once(unpriced_cache(self.model))
        reading += hits * (self.input if self.cache_read is None else self.cache_read)
        if self.cache_write is None or not writes:
            return reading + writes * self.input
        for_an_hour = count_in(details, "cache_write_1h_tokens", 0)
        for_12_hours = count_in(details, "cache_write_12h_tokens", 0)
        long_writes = min(for_an_hour + for_12_hours, writes)
        reading += (writes - long_writes) * self.cache_write
        return reading + long_writes * _LONG_WRITE * self.input

    def _multiplier(self, tier: str) -> float:
        """Return a tier of service's factor on the cost. An unknown tier gives 1, and a warning."""
        if tier in self.tiers:
            return self.tiers[tier]
        if tier not in _STANDARD_TIERS:
            _warn_once(
                f"{self.model} has no price for the service tier {tier!r}, so it is charged as "
                "standard. Give its multiplier under `tiers`."
            )
        return 1


def unpriced_cache(model: str) -> str:
    """Word the warning that a model has no price for cached input."""
    return (
        f"{model} has no price for cached input, so it is charged as any input. "
        "Give its price four numbers: input, output, cache read and cache write."
    )


def count_in(counts: object, name: str, absent: float = math.nan) -> float:
    """Return one count of a reply's usage, or `absent` if that is missing or no count."""
    count = counts.get(name) if isinstance(counts, _MAPPINGS) else None
    return count if isinstance(count, _NUMBERS) and count >= 0 else absent


@lru_cache(maxsize=256)  # bounded, since a caller may name any tier
def _warn_once(warning: str) -> None:
    _logger.warning("%s", warning)
