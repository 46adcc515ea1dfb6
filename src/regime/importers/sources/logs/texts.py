"""Tell what a person or a model wrote from an object that a tracer turned into a text."""

import re
from typing import Any

from regime.importers.sources.row import Row, decoded
from regime.models.conversation import Json
from regime.runtime import replies

_DUMP = re.compile(
    r"""(
        [\[{\s]+["'](role|messages|contents|choices|candidates|lc)["']\s*:  # JSON that was cut off
      | [\[{\s]+".*?"(choices|candidates|generations|messages|contents)"\s*:\s*\[[\[\s]*\{
      | [\[{\s]+".*?"role"\s*:\s*"(system|user|assistant)"
      | \{\s*"id"\s*:\s*"(chatcmpl|resp|msg)[-_]
      | \[?\w*(Completion|Message|Response|Result)\(\w+=  # Python's repr
      | content=['"].*\ additional_kwargs=
      | <[\w.<>\ ]+\ at\ 0x
      | <(\w*(Stream|[Gg]enerator)\w*|not\ serializable\ .*)>$
      | \[object\ Object\]
      | (event:\ [\w.]+\s+)?data:\ \{"  # a stream
    )""",
    re.VERBOSE | re.DOTALL,
)
# Fields that give away a reply's wrapping.
_WRAPPING = ("usage", "usage_metadata", "finish_reason", "stop_reason", "role", "model", "object")


def is_dump(text: str) -> bool:
    """Whether a text stands for an object that cannot be had back from it."""
    return bool(_DUMP.match(text.lstrip())) and isinstance(decoded(text), str)


def fits_schema(value: Any, settings: Json) -> bool:
    """Whether this object has just the fields that the request asked for."""
    fields = Row(settings).json("response_format.json_schema.schema.properties")
    return isinstance(value, dict) and isinstance(fields, dict) and value.keys() <= fields.keys()


def may_be_answer(value: Any, messages: list[Json], settings: Json) -> bool:
    """Whether JSON of no known shape is what the model wrote, since it was asked to write JSON."""
    objects = [
        item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)
    ]
    if not objects:
        return True
    if any(Row(item).has(name) for item in objects for name in _WRAPPING):
        return False
    return asks_for_json(messages, settings)


def asks_for_json(messages: list[Json], settings: Json) -> bool:
    """Whether a request asks for JSON, by its format or in its prompt."""
    if Row(settings).text("response_format.type").startswith("json"):
        return True
    instructions = (message for message in messages if message["role"] != "tool")
    return any("json" in replies.content(message).lower() for message in instructions)
