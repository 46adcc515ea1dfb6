"""What a user is told of the models' prices, before any money is spent."""

import math
from collections.abc import Iterator, Mapping, Sequence

from regime.runtime.endpoints import ModelEntry
from regime.runtime.price_list import Listing

_ROUNDING = 0.01  # a price this near to the list's is the list's


def price_notes(models: Mapping[str, ModelEntry]) -> Iterator[str]:
    """Say which prices were filled in from a list, and which of the user's differ from it."""
    for key, entry in models.items():
        if not (entry.listing and entry.rates):
            continue
        in_use = f"{key} is priced at {_written(entry.rates.price)}"
        if not entry.states_price:
            yield f"{in_use}, from {_source(entry.listing)}."
        elif entry.rates.price != entry.price:
            yield f"{in_use}: its cache's prices are in proportion to {_source(entry.listing)}."
    yield from price_disagreements(models)


def price_disagreements(models: Mapping[str, ModelEntry]) -> Iterator[str]:
    """Yield a note for each model whose stated price differs from its provider's list."""
    for key, entry in models.items():
        listing = entry.listing
        if not (entry.price and listing and listing.is_exact):
            continue
        if not _agree(entry.price, listing.rates.price):
            yield (
                f"{key} has `price: {_written(entry.price)}`, but {_source(listing)} has "
                f"{_written(listing.rates.price)}. Yours is used; leave it out to use the list's."
            )


def _source(listing: Listing) -> str:
    return f"{listing.provider}'s list for {listing.rates.model}"


def _agree(stated: Sequence[float], listed: Sequence[float]) -> bool:
    pairs = zip(stated, listed, strict=False)
    return all(math.isclose(*pair, rel_tol=_ROUNDING) for pair in pairs)


def _written(price: Sequence[float]) -> str:
    return f"[{', '.join(f'{rate:g}' for rate in price)}]"
