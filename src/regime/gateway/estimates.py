"""What a sample's calls may cost, before they are made. Money is in dollars."""

from collections.abc import Iterable

from regime.gateway.asking import Asked
from regime.gateway.records import Call
from regime.models.dialect import token_limit
from regime.runtime.endpoints import ModelEntry

_CHARACTERS_A_TOKEN = 3  # English has about four, and code fewer
_TOKENS_A_PICTURE = 3000  # providers scale one down, however many bytes it has
_OTHER_TOKENIZER = 1.5  # times the input tokens that one model counted
_LONGER = 2  # times the longest answer that a model has lately written
_LONGER_IF_UNSEEN = 4  # times any other model's
_BLIND_TOKENS = 1000  # for an answer, before any has been seen
# A request's own limit counts in full up to this. Agents send 32,000 as a matter of course, and
# holding so much for each call would stop all sampling.
_LIKELY_LIMIT = 4096
_FADES = 0.99  # with each answer, so that one runaway does not count for ever


class Estimator:
    """Estimates a call's cost, and learns from each call how long a model's answers get."""

    def __init__(self) -> None:
        self._longest: dict[str, float] = {}  # output tokens; 0 for a model that has only failed

    def learn(self, calls: Iterable[Call]) -> None:
        """Update the longest recent answer of each of these calls' models."""
        for call in calls:
            faded = _FADES * self._longest.get(call["action"], 0)
            self._longest[call["action"]] = max(faded, call["output_tokens"] or 0)

    def has_tried(self, models: Iterable[str]) -> bool:
        return all(model in self._longest for model in models)

    def at_most(self, model: str, entry: ModelEntry, size: "Size") -> float:
        """Return a careful upper estimate of one call."""
        output_tokens = _LONGER * max(self._longest.get(model, 0), size.output_tokens)
        if not self._longest.get(model):
            others = max((*self._longest.values(), size.output_tokens))
            output_tokens = _LONGER_IF_UNSEEN * others or _BLIND_TOKENS
        if limits := _counts(size.limit, token_limit(entry.options)):
            output_tokens = min(*limits, max(output_tokens, _LIKELY_LIMIT))
        usage = {
            "prompt_tokens": _OTHER_TOKENIZER * size.input_tokens,
            "completion_tokens": size.answers * output_tokens,
            "service_tier": entry.tier_asked(size.tier_fields),
        }
        return entry.cost(usage)


class Size:
    """How large a request is: by the calls that it has made, or else by its text."""

    def __init__(self, asked: Asked, calls: Iterable[Call] = ()) -> None:
        counted = [call for call in calls if call["input_tokens"]]
        self.input_tokens = max((call["input_tokens"] or 0 for call in counted), default=0)
        self.output_tokens = max((call["output_tokens"] or 0 for call in counted), default=0)
        if not counted:
            self.input_tokens = _tokens_in(asked.body)
        self.limit = token_limit(asked.body)
        self.answers = max(_counts(asked.body.get("n")), default=1)
        self.tier_fields = {name: asked.body.get(name) for name in ("service_tier", "speed")}

    def cost_at(self, entry: ModelEntry) -> float:
        return entry.cost(
            {"prompt_tokens": self.input_tokens, "completion_tokens": self.output_tokens}
        )


def _counts(*values: object) -> list[int]:
    """Return those that are positive whole numbers, since a caller may send anything."""
    return [value for value in values if isinstance(value, int) and value > 0]


def _tokens_in(body: object) -> float:
    """Estimate a request's input tokens from its texts and pictures."""
    tokens = 0.0
    parts = [body]
    while parts:
        part = parts.pop()
        if isinstance(part, dict):
            if part.get("type") == "base64":
                tokens += _TOKENS_A_PICTURE
            else:
                tokens += len(part)
                parts.extend(part.values())
        elif isinstance(part, list):
            parts.extend(part)
        elif isinstance(part, str):
            tokens += _tokens_in_text(part)
    return tokens


def _tokens_in_text(text: str) -> float:
    if text.startswith("data:") and ";base64," in text[:100]:
        return _TOKENS_A_PICTURE
    if text.isascii():
        return len(text) / _CHARACTERS_A_TOKEN
    return len(text.encode(errors="replace")) / _CHARACTERS_A_TOKEN
