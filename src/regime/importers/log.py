"""What every importer hands to `assemble`: one action's records."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

TOKENS = ["input_tokens", "output_tokens"]
CACHE_TOKENS = ["cache_read_tokens", "cache_write_tokens"]  # parts of input_tokens


@dataclass(frozen=True)
class Log:
    """One action's records, by input id.

    Columns: `correct` (NaN if unscored); `group` and `input.*`, which describe the input;
    `fingerprint`, which must agree between logs; TOKENS and CACHE_TOKENS, for a price; and any
    other field of the action, such as `cost`, `answer` or a signal.
    """

    name: str
    records: pd.DataFrame
    notes: list[str] = field(default_factory=list)  # how it was read
    warnings: list[str] = field(default_factory=list)
    dollars: bool = False  # its `cost` is known to be in dollars
    source: str = ""  # the file, for messages
    cost_gap: str = ""  # a sentence on why costs or tokens are missing, if that is known

    def __str__(self) -> str:
        return f"{self.name} ({self.source})" if self.source else self.name


def counted_once(
    read: float, written: float, cached: Sequence[float], reasoning: float, total: float | None
) -> dict[str, float]:
    """Return a call's token counts, with cached tokens in its input and reasoning in its output.

    `read` and `written` are the provider's input and output counts, and `cached` its cache reads
    and writes. Providers differ on whether the first two include the rest; the `total` tells.
    """
    if total not in (read + written, read + written + reasoning) or read < sum(cached):
        read += sum(cached)
    if total == read + written + reasoning or written < reasoning:
        written += reasoning
    return dict(zip((*TOKENS, *CACHE_TOKENS), (read, written, *cached), strict=True))


def as_text(value: Any) -> str | None:
    """Return any JSON value as text that a table can hold. A reply cut short may end in half a character."""
    if value is None or value is pd.NA or (isinstance(value, float) and value != value):
        return None
    if hasattr(value, "tolist"):  # parquet's lists
        value = value.tolist()
    if isinstance(value, dict | list):
        value = json.dumps(value, ensure_ascii=False, default=str)
    return str(value).encode(errors="replace").decode().replace("\0", "?")


def message_text(content: Any) -> str:
    """Return the words of a chat message, which is text or a list of parts."""
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content or ""


def last_question(prompt: str) -> str:
    """Return the user's last message if the prompt is a conversation in JSON, and else the prompt."""
    if not prompt.startswith("["):
        return prompt
    try:
        asked = [message["content"] for message in json.loads(prompt) if message["role"] == "user"]
        return str(message_text(asked[-1]))
    except (ValueError, LookupError, TypeError, AttributeError):
        return prompt
