"""What a reader of one shape of file is, and what it makes of a record."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from regime.importers.sources.row import Row
from regime.models.conversation import Json

# What reading a record raises if it is not as its shape has it.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError)
_SHOWN = 120  # characters


class UnusableError(Exception):
    """The record is sound, but cannot be asked.

    The reason follows "left out, because", and is the same for all records of the kind.
    The detail is about this record.
    """

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.detail = detail


class FaultyError(UnusableError):
    """What was rebuilt from the record cannot be what a model was sent, or what it answered."""


@dataclass(frozen=True)
class EntryNote:
    """What a user must be told of an entry that is asked all the same."""

    description: str  # follows a count of records
    detail: str = ""


@dataclass
class Entry:
    """One request, as it was read from a file.

    It has `messages`, which are sent as they are, or else a `question` for a prompt.
    """

    messages: list[Json] = field(default_factory=list)
    request: Json = field(default_factory=dict)  # its tools and settings
    id: str = ""
    group: str = ""  # a conversation's own id
    trace: str = ""  # shared by the calls of one turn
    answers: tuple[str, ...] = ()  # the references
    reply: Json | None = None  # as it was logged
    model: str = ""  # that gave it
    seconds: float | None = None
    question: str = ""
    choices: tuple[str, ...] = ()
    image: Any = None
    context: str = ""
    category: str = ""
    remark: str = ""  # that follows a count of records, such as "are labelled as bad examples"
    notes: list[EntryNote] = field(default_factory=list)


@dataclass(frozen=True)
class Nesting:
    """How a tracer's record tells that it lies within another. Every record is asked, so be quick."""

    id: Callable[[Json], Any]
    parent: Callable[[Json], Any]  # None for a call without messages, whose parent may have them
    is_bare: Callable[[Row], bool] = lambda row: False  # it has neither a model nor tokens


@dataclass(frozen=True)
class Shape:
    """One kind of file: how to recognise it, and how to read its records."""

    name: str  # in a sentence
    recognises: Callable[[Row], bool]
    read: Callable[[Row], Entry]
    logged: bool = False  # its requests were really sent, with all the settings that they have
    tabular: bool = False  # `columns` may rename any of its fields
    shuffled: bool = True  # by default, `limit` draws at random
    is_request: Callable[[Row], bool] | None = None  # where the file has other records too
    # For a request that is spread over several records: what they share, and their union.
    key: Callable[[Row], str] | None = None
    join: Callable[[list[Json]], Json] | None = None
    # For a record that holds several requests: from all the records, one for each request.
    split: Callable[[Iterable[Json]], Iterator[Json]] | None = None
    nesting: Nesting | None = None  # where a span around a call may pass for a call itself


def excerpt(value: Any) -> str:
    """Return the start of a value, on one line, for a message."""
    text = json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace").decode()
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}…"
