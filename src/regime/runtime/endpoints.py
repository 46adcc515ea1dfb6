"""One entry of `models:`, in params.yaml and in a gateway's file alike."""

import math
import os
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from regime.errors import InputError
from regime.runtime import price_list
from regime.runtime.rates import USUAL_TIERS, Dollars, LongContext, Rates, count_in

# Fields of a request that `options` may not set.
_OURS = ("model", "messages", "input", "stream", "n")


class ModelEntry(BaseModel):
    """A model behind an address. It holds a key's variable, never the key."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    # The model's name, as its server knows it.
    name: str = Field(min_length=1)
    # What comes before `/chat/completions`. An address with no path gets `/v1`. Without an address,
    # a study starts vLLM.
    base_url: str | None = None
    # The environment variable that holds the model's key.
    api_key_env: str | None = None
    # The protocol of the calls that Regime makes itself, for a study or a grader.
    api: Literal["chat", "responses", "messages"] = "chat"
    # Dollars a million tokens: input, output and, optionally, cache read and cache write. By
    # default it is the provider's list price.
    price: Annotated[tuple[Dollars, ...], Field(min_length=2, max_length=4)] | None = None
    # Higher prices for a call with a long input. By default, those of the provider's list.
    long_context: LongContext | None = None
    # What a reply's `service_tier` multiplies its cost by.
    tiers: dict[str, Dollars] = {}
    # Further fields of every request, such as `reasoning_effort` or `max_tokens`. `null` leaves a
    # field out.
    options: dict[str, Any] = {}
    # A Hugging Face revision. For a hosted model it is any text, which you change to ask the model
    # again.
    revision: str = "main"
    # The model's `--mm-processor-kwargs` in vLLM.
    image_options: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, entry: Any) -> Any:
        return {"name": entry} if isinstance(entry, str) else entry

    @field_validator("base_url")
    @classmethod
    def _address(cls, address: str | None) -> str | None:
        return None if address is None else base_url(address)

    @field_validator("api_key_env")
    @classmethod
    def _variable(cls, variable: str | None) -> str | None:
        if variable is not None and not variable.isidentifier():
            raise ValueError("must be the name of an environment variable, not the key itself")
        return variable

    @field_validator("price", mode="before")
    @classmethod
    def _in_and_out(cls, price: Any) -> Any:
        if price is None or (isinstance(price, list | tuple) and len(price) in (2, 3, 4)):
            return price
        raise ValueError(
            "must be [input, output] in dollars a million tokens, such as [2.5, 10]; "
            "a third number is for cached input, and a fourth for input that is written to the cache"
        )

    @field_validator("options")
    @classmethod
    def _not_ours(cls, options: dict[str, Any]) -> dict[str, Any]:
        if taken := [name for name in _OURS if name in options]:
            raise ValueError(f"cannot set {', '.join(taken)}")
        return options

    def model_post_init(self, _context: object) -> None:
        """Read the price list now, so that no request waits for it."""
        listing = self.listing
        if listing and listing.is_exact and "price" not in self.model_fields_set:
            self.__dict__["price"] = listing.rates.price  # the model is frozen

    @cached_property
    def listing(self) -> price_list.Listing | None:
        if self.base_url is None:  # it runs on the user's machine
            return None
        return price_list.look_up(self.name, self.base_url)

    @property
    def states_price(self) -> bool:
        """Whether the user gave its price."""
        return self.price is not None and "price" in self.model_fields_set

    @cached_property
    def rates(self) -> Rates | None:
        """The entry's own prices. What it leaves out is in proportion to the listing's."""
        if self.price is None:
            return None
        input_rate, output_rate = self.price[:2]
        cache_read, cache_write = (*self.price[2:], None, None)[:2]
        long_contexts: tuple[LongContext, ...] = ()
        tiers = dict(USUAL_TIERS)
        if self.listing:
            listed = self.listing.rates
            scale = input_rate / listed.input
            if cache_read is None and listed.cache_read is not None:
                cache_read = scale * listed.cache_read
            if cache_write is None and listed.cache_write is not None:
                cache_write = scale * listed.cache_write
            long_contexts = listed.long_contexts
            tiers.update(listed.tiers)
        if self.long_context:
            long_contexts = (self.long_context,)
        tiers.update(self.tiers)
        return Rates(
            self.name, input_rate, output_rate, cache_read, cache_write, long_contexts, tiers
        )

    @property
    def gives_logprobs(self) -> bool:
        return self.api != "messages" and bool(self.options.get("logprobs", True))

    def api_key(self) -> str | None:
        """Read the model's key from the environment. None for a model that needs none."""
        if self.api_key_env is None:
            return None
        if key := os.environ.get(self.api_key_env, "").strip():
            return key
        # Some keys would pass for a variable's name, so only what looks like one is repeated.
        variable = self.api_key_env if self.api_key_env.isupper() else "that api_key_env names"
        raise InputError(f"{self.name} needs a key, and the variable {variable} is not set")

    def with_options(self, body: Mapping[str, Any]) -> dict[str, Any]:
        """Return a request's body as this model is sent it. An option of None removes its field."""
        merged = {**body, "model": self.name, **self.options}
        return {
            name: value
            for name, value in merged.items()
            if value is not None or name not in self.options
        }

    def cost(self, usage: Mapping[str, Any] | None) -> float:
        """Return the dollars for a reply's `usage`: NaN, never 0, without a price or the token counts."""
        read, written = token_counts(usage)
        rates = self.rates
        if rates is None or usage is None or math.isnan(read + written):
            return math.nan
        details = usage.get("prompt_tokens_details")
        return rates.cost(read, written, details, usage.get("service_tier"))

    def tier_asked(self, body: Mapping[str, Any]) -> object:
        """Return the tier of service that a request asks of this model, as its reply will name it."""
        if self.options.get("speed", body.get("speed")) == "fast":
            return "fast"
        return self.options.get("service_tier", body.get("service_tier"))


def priced_alike(models: dict[str, ModelEntry]) -> dict[str, ModelEntry]:
    """Return the models, with no prices at all if the user gave none and the list lacks some.

    Such a file is measured without dollars, which cannot be done for only some of its models.
    """
    entries = models.values()
    if any(entry.states_price for entry in entries) or all(entry.price for entry in entries):
        return models
    return {
        key: ModelEntry.model_validate(entry.model_dump(exclude_unset=True) | {"price": None})
        for key, entry in models.items()
    }


def token_counts(usage: Mapping[str, Any] | None) -> tuple[float, float]:
    """Return the tokens read, and those written with the reasoning among them. NaN if not reported."""
    read = count_in(usage, "prompt_tokens")
    written = count_in(usage, "completion_tokens")
    # OpenAI counts reasoning in completion_tokens. Some servers count it only in the total.
    rest = count_in(usage, "total_tokens") - read
    return read, rest if rest > written else written


def base_url(address: str) -> str:
    """Check an address, and return what comes before /chat/completions. One with no path gets /v1."""
    parts = urlsplit(address.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("must start with http:// or https://, as https://api.openai.com/v1 does")
    if "/openai/deployments/" in parts.path:
        raise ValueError(
            f"for Azure, give https://{parts.hostname}/openai/v1, and the deployment as the `name`"
        )
    if parts.username or parts.password or parts.query or parts.fragment:
        raise ValueError("must hold no password and no query; name a key with api_key_env")
    path = re.sub("/(chat/completions|responses|messages)$", "", parts.path.rstrip("/"))
    return parts._replace(path=path or "/v1").geturl()
