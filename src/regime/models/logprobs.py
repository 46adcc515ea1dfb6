"""Taking the logprobs that only a controller asked for out of a chat completion.

They are nearly all of its bytes, and only one token's alternatives are ever read. So the rest are
not parsed, and the caller gets the server's own bytes with a `null` in their place.
"""

from typing import Any, NamedTuple

import msgspec

from regime.models import wire
from regime.models.conversation import Json

_NULL = msgspec.Raw(b"null")
_SOUGHT_BYTES = 16  # to search for a long text costs more than to parse it


class _LazyToken(msgspec.Struct, gc=False):
    """A token whose alternatives are parsed only when asked for. It is read like a dictionary."""

    token: str
    logprob: float | None
    top_logprobs: msgspec.Raw = _NULL

    def __getitem__(self, field: str) -> Any:
        if field == "top_logprobs":
            return wire.loads_reply(bytes(self.top_logprobs), exact_fractions=False)
        return getattr(self, field)

    def get(self, field: str) -> Any:
        return self[field]


class _Tokens(msgspec.Struct):
    content: list[_LazyToken]


class _ChoiceOutline(msgspec.Struct):
    logprobs: msgspec.Raw


class _ReplyOutline(msgspec.Struct):
    choices: tuple[_ChoiceOutline]


_OUTLINE = msgspec.json.Decoder(_ReplyOutline)
_TOKENS = msgspec.json.Decoder(_Tokens)


class Separated(NamedTuple):
    raw: bytes  # without the logprobs
    reply: Json  # the same, parsed
    logprobs: Json


def separated(raw: bytes) -> Separated | None:
    """Split a reply from its logprobs. Returns None unless it has one choice, in the usual form."""
    try:
        section = bytes(_OUTLINE.decode(raw).choices[0].logprobs)
        tokens = _TOKENS.decode(section).content
        start = raw.find(section[:_SOUGHT_BYTES])
        if not raw.startswith(section, start):
            return None
        rest = raw[:start] + b"null" + raw[start + len(section) :]
        reply = wire.loads(rest, exact_fractions=False)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
    if reply["choices"][0]["logprobs"] is not None:  # another field had the same bytes
        return None
    return Separated(rest, reply, {"content": tokens})
