"""JSON as it travels between callers, models and the log. No number changes on the way.

An id of twenty digits in a tool's arguments is another id once it has been a float.
"""

import json
from decimal import Decimal
from typing import Any

import msgspec

_SURE_DIGITS = 15  # that a float always keeps


class _LongFraction(float):
    """A number with more digits than a float keeps. It is written as it was read."""

    __slots__ = ("digits",)
    digits: str


def _fraction(digits: str) -> float:
    """Read a JSON number that is not whole, and keep its digits if a float would change them."""
    number = float(digits)
    if len(digits) <= _SURE_DIGITS and "e" not in digits.lower():
        return number
    if Decimal(repr(number)) == Decimal(digits):
        return number
    long_fraction = _LongFraction(number)
    long_fraction.digits = digits
    return long_fraction


def _as_read(value: object) -> msgspec.Raw:
    if isinstance(value, _LongFraction):
        return msgspec.Raw(value.digits)
    raise TypeError(f"JSON cannot hold {type(value).__name__}")


_EXACT = msgspec.json.Decoder(float_hook=_fraction)
_QUICK = msgspec.json.Decoder()
_ENCODER = msgspec.json.Encoder(enc_hook=_as_read)


def loads(raw: bytes | str, *, exact_fractions: bool = True) -> Any:
    """Parse strict JSON, or raise ValueError.

    Whole numbers are always exact. Exact fractions cost a call each, which is too much for logprobs.
    """
    decoder = _EXACT if exact_fractions else _QUICK
    try:
        return decoder.decode(raw)
    except (msgspec.DecodeError, RecursionError, ArithmeticError) as error:
        raise ValueError(str(error)) from error


def loads_reply(raw: bytes, *, exact_fractions: bool = True) -> Any:
    """Parse what a server sent, which may hold -Infinity, or half an emoji where it was cut off."""
    try:
        return loads(raw, exact_fractions=exact_fractions)
    except ValueError:
        try:
            mended = json.dumps(json.loads(raw), ensure_ascii=False).encode(errors="replace")
        except RecursionError as error:
            raise ValueError("it is nested too deeply") from error
        return json.loads(mended)


def dumps(value: object) -> bytes:
    """Write JSON, with each number as it was read."""
    try:
        return _ENCODER.encode(value)
    except (TypeError, UnicodeEncodeError):  # such as half an emoji in a study's prompt
        return json.dumps(value).encode()


def is_deeper_than(document: dict[str, Any], most_levels: int) -> bool:
    """Return whether a document's nesting passes a limit. It goes level by level, with no recursion."""
    level: list[Any] = [document]
    for _ in range(most_levels):
        contents = (outer.values() if type(outer) is dict else outer for outer in level)
        level = [inner for values in contents for inner in values if type(inner) in (dict, list)]
        if not level:
            return False
    return True
