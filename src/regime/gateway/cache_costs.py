"""What logged calls would have cost with their cache warm, or with a price for it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

from regime.runtime.endpoints import ModelEntry
from regime.runtime.rates import Rates

READ = "cached_tokens"  # the kind of cached tokens that were read
_NEGLIGIBLE = 0.01  # of the input tokens


class InputCounts(Protocol):
    input_tokens: float
    cached: dict[str, float]


def kept_warm(
    cached: Mapping[str, float], input_tokens: float, would_find: float
) -> dict[str, float]:
    """Return the counts of cached tokens, had the calls read `would_find` tokens from the cache.

    It undoes the cold cache that a change of model causes.
    """
    read = cached.get(READ, 0)
    lost = max(min(would_find, input_tokens) - read, 0)
    # What they had to write to the cache again, they would have read.
    written = {kind: max(tokens - lost, 0) for kind, tokens in cached.items()}
    return written | {READ: read + lost}


def with_cache_priced(
    record: Mapping[str, Any], models: Mapping[str, ModelEntry]
) -> Mapping[str, Any]:
    """Return a logged request or sample, with its costs corrected for the price of caching.

    Only a cache price that was unknown when the call was logged, and is known now, changes a cost.
    """
    if not any(call.get("cached") for call in record["calls"]):
        return record
    corrected = {**record, "calls": [dict(call) for call in record["calls"]]}
    for call in corrected["calls"]:
        entry = models.get(call["action"])
        if not (call.get("cached") and call["cost"] and entry and entry.rates):
            continue
        change = call["cost"] * (_correction(call, entry.rates) - 1)
        call["cost"] += change
        is_background = call.get("background") and record["kind"] == "sample"
        corrected["background_cost" if is_background else "cost"] += change
    return corrected


def _correction(call: Mapping[str, Any], today: Rates) -> float:
    """Return the factor that corrects a call's cost. A factor keeps what its tier of service added."""
    logged = call.get("price") or ()
    if not logged or len(logged) >= len(today.price) or not (logged[0] and today.input):
        return 1
    # Only what the logged price lacks is added, in today's proportion to the input's price.
    added = [rate * logged[0] / today.input for rate in today.price[len(logged) :]]
    tokens = (call["input_tokens"] or 0, call["output_tokens"] or 0)
    hits = {"cached_tokens": call["cached"].get("cached_tokens", 0)}  # writes were as any input
    charged = _at_price(today, logged).cost(*tokens, hits)
    due = _at_price(today, [*logged, *added]).cost(*tokens, call["cached"])
    return due / charged if charged else 1


def _at_price(rates: Rates, price: Sequence[float]) -> Rates:
    """Return rates at another price. A cache's rate that the price lacks is the input's."""
    input_rate, output_rate, cache_read, cache_write = (*price, price[0], price[0])[:4]
    return replace(
        rates, input=input_rate, output=output_rate, cache_read=cache_read, cache_write=cache_write
    )


def charged_in_full(call: Mapping[str, Any]) -> float:
    """Return how many of a logged call's cached tokens had no price of their own."""
    if not call.get("price"):
        return 0
    return Rates(call["action"], *call["price"]).charged_in_full(call.get("cached"))


def unpriced_caches(
    answers: Mapping[str, InputCounts], baseline: str, models: Mapping[str, ModelEntry]
) -> list[str]:
    """Return the models that lack a cache's price which a saving on these answers depends on.

    The baseline's bill is worked out from every model's tokens, so it needs a price for them all.
    """
    input_tokens = sum(counts.input_tokens for counts in answers.values())
    lacking = []
    for key, entry in models.items():
        if not entry.rates:
            continue
        charged = [counts for action, counts in answers.items() if key in (action, baseline)]
        in_full = sum(entry.rates.charged_in_full(counts.cached) for counts in charged)
        if in_full > _NEGLIGIBLE * input_tokens:
            lacking.append(key)
    return lacking
