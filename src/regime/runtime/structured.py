"""Answers that are JSON, or calls of tools: reading them exactly, and spelling them one way."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple, NoReturn

Value = dict[str, "Value"] | list["Value"] | Decimal | str | bool | None
FieldPath = tuple[str | int, ...]

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_CALL = re.compile(r"([\w.-]+)\((\s*\{.*)\)", re.DOTALL)  # as `replies.tool_calls` writes one
_MOST_ZEROS = 30  # that a number is written out with


class Structured(NamedTuple):
    text: str  # the same for all that are equal as JSON
    value: Value

    def fields(self) -> dict[FieldPath, str]:
        """Return each innermost value's text, by the keys and positions that lead to it."""
        return dict(_fields(self.value, ()))


def unfenced(text: str) -> str:
    """Strip a text, and remove a code fence that encloses all of it."""
    text = text.strip()
    fenced = _FENCED.fullmatch(text)
    return fenced[1].strip() if fenced else text


def read(answer: str) -> Structured | None:
    """Read an answer that is wholly one object, one array, or calls of tools. None for any other.

    A bare number or string is not read, since "3.10" may be a version.
    """
    text = unfenced(answer)
    try:
        if text.startswith(("{", "[")):
            value = _load(text)
            return Structured(_spell(value), value)
        return _read_calls(text) if _CALL.fullmatch(text) else None
    except (ValueError, ArithmeticError, RecursionError):
        return None


def _read_calls(text: str) -> Structured:
    """Read calls of tools that are written as `name({...})`: one a line, or a single one."""
    lines = text.split("\n")
    one_a_line = all(map(_CALL.fullmatch, lines))
    spelt = []
    calls: list[Value] = []
    for written in lines if one_a_line else [text]:
        name, _, rest = written.partition("(")
        arguments = _load(rest.removesuffix(")"))
        spelt.append(f"{name}({_spell(arguments)})")
        calls.append({name: arguments})
    return Structured("\n".join(spelt), calls)


def _load(text: str) -> Value:
    """Parse JSON with exact numbers, so that two long ones never round to the same."""
    return json.loads(
        text,
        parse_int=Decimal,
        parse_float=Decimal,
        parse_constant=_refuse,
        object_pairs_hook=_object,
    )


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def _object(pairs: list[tuple[str, Value]]) -> Value:
    """Build a JSON object from its pairs. Raises ValueError if a key is repeated."""
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("parsers differ on which of a repeated key's values stands")
    return members


def _spell(value: Value) -> str:
    """Write a value as JSON in one fixed way, with sorted keys and no trailing zeros."""
    if isinstance(value, dict):
        members = [f"{_spell(key)}: {_spell(value[key])}" for key in sorted(value)]
        return "{" + ", ".join(members) + "}"
    if isinstance(value, list):
        return "[" + ", ".join([_spell(member) for member in value]) + "]"
    if isinstance(value, Decimal):
        return _spell_number(value)
    # Half of an emoji stays escaped, since no file can hold it.
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()


def _spell_number(number: Decimal) -> str:
    """Write a number without trailing zeros. `Decimal.normalize` would round to 28 digits."""
    if not number:
        return "0"
    sign, digits, exponent = number.as_tuple()
    significant = len("".join(map(str, digits)).rstrip("0"))
    power = int(exponent) + len(digits) - significant
    shortest = Decimal((sign, digits[:significant], power))
    return format(shortest, "f" if abs(power) <= _MOST_ZEROS else "e")


def _fields(value: Value, path: FieldPath) -> Iterator[tuple[FieldPath, str]]:
    if isinstance(value, dict) and value:
        for key, member in value.items():
            yield from _fields(member, (*path, key))
    elif isinstance(value, list) and value:
        for position, member in enumerate(value):
            yield from _fields(member, (*path, position))
    else:
        yield path, _spell(value)
