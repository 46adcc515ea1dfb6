"""What a reader of one shape of file is, and what it makes of a record."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from regime.models.conversation import Json
from regime.sources.row import Row


class UnusableError(Exception):
    """The record is sound, but cannot be asked. The reason follows "left out, because"."""


@dataclass
class Entry:
    """It has `messages`, which are sent as they are, or else a `question` for a prompt."""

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


@dataclass(frozen=True)
class Shape:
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
