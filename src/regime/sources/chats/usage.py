"""A call's token counts as a live reply gives them, so that both are priced by one rule."""

import math
from typing import Any

from regime.models.apis import MESSAGES
from regime.models.conversation import Json
from regime.runtime import replies
from regime.sources.row import Row, decoded

_READ = ("prompt_tokens", "input_tokens", "input", "prompt", "prompt_token_count")
_WRITTEN = ("completion_tokens", "output_tokens", "output", "completion", "candidates_token_count")
_TOTAL = ("total_tokens", "total", "tokens", "total_token_count")
_DETAILS = (
    *("prompt_tokens_details", "input_tokens_details"),  # OpenAI
    *("input_token_details", "prompt_token_details"),  # LangChain, LangSmith and Vercel
    "prompt_details",  # OpenInference
)


def _in_details(*names: str) -> tuple[str, ...]:
    return tuple(f"{details}.{name}" for details in _DETAILS for name in names)


# These are counted among the tokens read.
_HITS = (
    *_in_details("cached_tokens", "cache_read", "cache_read_tokens"),
    *("cache_read.input_tokens", "cached_content_token_count"),
    *("cached_input_tokens", "prompt_cached_tokens"),
)
_WRITES = (
    *_in_details("cache_write_tokens", "cache_creation", "cache_write"),
    *("cache_creation.input_tokens", "cache_write.input_tokens", "prompt_cache_creation_tokens"),
)
# These may be counted apart from them, as Anthropic and Langfuse do.
_HITS_APART = ("cache_read_input_tokens", "input_cached_tokens", "input_cache_read")
_WRITES_APART = ("cache_creation_input_tokens", "input_cache_creation", "cache_write_input_tokens")
_SHORT_WRITES = (
    *_in_details("ephemeral_5m_input_tokens"),
    *("prompt_cache_creation_5m_tokens", "input_cache_creation_5m"),
)
_HOUR_WRITES = (
    *_in_details("ephemeral_1h_input_tokens"),
    *("prompt_cache_creation_1h_tokens", "input_cache_creation_1h"),
    "prompt_tokens_details.cache_creation_token_details.ephemeral_1h_input_tokens",  # LiteLLM
    "cache_creation.ephemeral_1h_input_tokens",
)


def usage(logged: Any) -> Json:
    """Return nothing if the counts are missing, or are the zeros that stand for missing ones."""
    counts = decoded(logged)
    if not isinstance(counts, dict):
        return {}
    if _is_anthropics(counts):
        converted = MESSAGES.completion({"content": [], "usage": counts})["usage"] or {}
    else:
        converted = _from_any_names(Row(counts))
    return converted if converted.get("prompt_tokens") else {}


def _is_anthropics(counts: Json) -> bool:
    has_own_fields = counts.keys() & {"cache_read_input_tokens", "cache_creation_input_tokens"}
    is_whole = isinstance(counts.get("input_tokens"), int) and "output_tokens" in counts
    return bool(has_own_fields) and is_whole and "total_tokens" not in counts


def _from_any_names(counts: Row) -> Json:
    def count(names: tuple[str, ...]) -> int:
        number = counts.number(*names) or 0
        return int(number) if 0 < number < math.inf else 0

    logged_written = counts.number(*_WRITTEN)
    if logged_written is None or not 0 <= logged_written < math.inf:
        return {}
    read = count(_READ)
    if not read and counts.number(*_READ) != 0:  # the cached tokens alone would be too few
        return {}
    written = count(_WRITTEN) + count(("thoughts_token_count",))
    total = count(_TOTAL)
    hour_writes = count(_HOUR_WRITES)
    hits = count(_HITS) or count(_HITS_APART)
    writes = count(_WRITES) or count(_WRITES_APART) or count(_SHORT_WRITES) + hour_writes

    may_be_apart = counts.get(*_HITS_APART, *_WRITES_APART) is not None
    # Without a total, only its name says whether the count of tokens read includes them.
    seems_apart = not counts.has("prompt_tokens")
    if total:
        seems_apart = total >= read + hits + writes + written
    if hits + writes > read or (may_be_apart and seems_apart):
        read += hits + writes
    details = replies.cache_counts(counts.json("prompt_tokens_details", "input_tokens_details"))
    details = details if isinstance(details, dict) else {}
    cached = {
        "cached_tokens": hits,
        "cache_write_tokens": writes,
        "cache_write_1h_tokens": hour_writes,
    }
    return {
        "prompt_tokens": read,
        "completion_tokens": written,
        "total_tokens": max(total, read + written),
        "prompt_tokens_details": details
        | {name: tokens for name, tokens in cached.items() if tokens},
    }
