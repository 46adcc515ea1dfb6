"""Providers' list prices, from the data that is bundled with genai-prices. Nothing is fetched."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING

from regime.runtime.rates import LongContext, Rates

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo, ModelPrice, Provider, TieredPrices

_TIER_FIELDS = ("service_tier", "speed")  # OpenAI's and Anthropic's
_RENTS_MACHINES = ("modal",)  # its addresses are also those of its customers' own servers


@dataclass(frozen=True, slots=True)
class Listing:
    provider: str
    rates: Rates
    # Whether these are the very rates that the entry pays. If not, only their proportions are used.
    is_exact: bool


def look_up(name: str, base_url: str) -> Listing | None:
    """Return today's listing of a model at that address, or else at its maker's."""
    snapshot = _bundled_snapshot()
    with suppress(LookupError):
        provider, model = snapshot.find_provider_model(name, None, None, base_url)
        return _listing(provider, model, is_at_provider=provider.id not in _RENTS_MACHINES)
    # A proxy may put the maker before the name, as in openai/gpt-6-sol.
    bare_name = name.rpartition("/")[2]
    with suppress(LookupError):
        provider, model = snapshot.find_provider_model(bare_name, None, None, None)
        return _listing(provider, model, is_at_provider=False)
    return None


@cache
def _bundled_snapshot() -> DataSnapshot:
    """Return our own snapshot of the list. Other code may have the library's shared one download."""
    from genai_prices.data import providers
    from genai_prices.data_snapshot import DataSnapshot

    return DataSnapshot(providers=providers, from_auto_update=False)


def _listing(provider: Provider, model: ModelInfo, *, is_at_provider: bool) -> Listing | None:
    """Return a model's rates today, or None if the list has none for it."""
    now = datetime.now(UTC)
    prices = model.get_prices(now)
    input_rate = _rate(prices.input_mtok)
    output_rate = _rate(prices.output_mtok)
    if not input_rate or not output_rate:
        return None  # the list does not tell a free model from one whose price it lacks
    cache_read = _rate(prices.cache_read_mtok)
    cache_write = _rate(prices.cache_write_mtok)
    if cache_read is not None and cache_write is None:
        cache_write = input_rate  # the provider adds nothing for a write
    rates = Rates(
        model=model.id,
        input=input_rate,
        output=output_rate,
        cache_read=cache_read,
        cache_write=cache_write,
        long_contexts=_long_contexts(prices, input_rate, output_rate),
        tiers=_tiers(model, now, input_rate),
    )
    is_exact = is_at_provider and _depends_on_tokens_alone(model, prices)
    return Listing(provider.name, rates, is_exact)


def _rate(price: Decimal | TieredPrices | None, input_tokens: int = 0) -> float | None:
    """Return the rate that a call with so many input tokens pays."""
    if price is None:
        return None
    if isinstance(price, Decimal):
        return float(price)
    passed = [tier.price for tier in price.tiers if input_tokens > tier.start]
    return float(passed[-1] if passed else price.base)


def _long_contexts(
    prices: ModelPrice, input_rate: float, output_rate: float
) -> tuple[LongContext, ...]:
    """Return the list's prices for long inputs, as multiples, the highest threshold first."""
    steps = [*getattr(prices.input_mtok, "tiers", ()), *getattr(prices.output_mtok, "tiers", ())]
    thresholds = sorted({step.start for step in steps if step.start}, reverse=True)
    return tuple(
        LongContext(
            above=threshold,
            input=(_rate(prices.input_mtok, threshold + 1) or 0) / input_rate,
            output=(_rate(prices.output_mtok, threshold + 1) or 0) / output_rate,
        )
        for threshold in thresholds
    )


def _tiers(model: ModelInfo, now: datetime, input_rate: float) -> dict[str, float]:
    """Return what each tier of service multiplies the model's price by."""
    multipliers = {}
    for variant in model.price_variants or ():
        for field in _TIER_FIELDS:
            if tier := variant.when.get(field):
                tier_rate = _rate(model.get_prices(now, {field: tier}).input_mtok)
                multipliers[tier] = (tier_rate or input_rate) / input_rate
    return multipliers


def _depends_on_tokens_alone(model: ModelInfo, prices: ModelPrice) -> bool:
    """Whether a price has no rate by the hour, fee for a request, or rate for reasoning.

    A price that has one is no default for the model. Only its proportions are used.
    """
    from genai_prices.types import TimeOfDateConstraint

    periods = model.prices if isinstance(model.prices, list) else []
    if any(isinstance(period.constraint, TimeOfDateConstraint) for period in periods):
        return False
    return not (prices.requests_kcount or prices.output_reasoning_mtok)
