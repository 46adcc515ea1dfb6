"""One record's fields by dotted path, with a note of those that nobody has asked for."""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

Path = tuple[str, ...]
_Index = dict[str, list[tuple[Path, str, Any]]]  # an object's fields, by their keys' first steps
_DEEPEST = 3  # steps of a path that is listed
_ABSENT = object()


class _Dotted(dict[str, Any]):
    """The fields whose keys go on after a path, by the rest of each key."""


class Row:
    """A record whose fields are looked up by dotted path.

    Letter case and underscores do not matter, and JSON in a text is looked into. A key may itself
    have dots, as in a flattened table or among a span's attributes.
    """

    def __init__(self, record: dict[str, Any]) -> None:
        self.record = record
        self._used: set[str] = set()
        self._sought: set[str] = set()
        # Both are by `id`, so that each text is parsed once and each object is indexed once.
        self._parsed: dict[int, Any] = {}
        self._indexes: dict[int, _Index] = {}

    def has(self, *paths: str) -> bool:
        """Whether it has all these fields, even if they are empty."""
        return all(self._find(self.record, _steps(path)) is not _ABSENT for path in paths)

    def get(self, *paths: str) -> Any:
        """Return the first of these fields that is not empty, or None. That field counts as used."""
        for path in paths:
            value = self.record.get(path)  # most fields are spelt as they are asked for
            if _empty(value):
                value = self._value(path)
            if not _empty(value):
                self._used.add(path)
                return value
        return None

    def peek(self, path: str) -> Any:
        """Return what `json` would, without counting the field as used."""
        value = self._value(path)
        return None if _empty(value) else self._parse(value)

    def verbatim(self, path: str) -> Any:
        """Return a field with its texts as they are: none is parsed, and a blank one is kept."""
        value = self._find(self.record, _steps(path))
        if value is _ABSENT:
            return None
        self._used.add(path)
        return nested(value) if isinstance(value, _Dotted) else value

    def json(self, *paths: str) -> Any:
        """Return what `get` would, parsed if it is JSON in a text."""
        return self._parse(self.get(*paths))

    def text(self, *paths: str) -> str:
        value = self.get(*paths)
        return value.strip() if isinstance(value, str) else "".join(texts(value))

    def number(self, *paths: str) -> float | None:
        value = self.get(*paths)
        if value is not None:
            with suppress(TypeError, ValueError):
                return float(value)
        return None

    def unused(self) -> Iterator[str]:
        """Yield the fields that hold something, and were not read."""
        used = set(map(_steps, self._used))
        partly_used = {above for path in self._used for above in _above(path)}
        entered = {above for path in self._sought for above in _above(path)}

        def within(fields: dict[str, Any], prefix: str) -> Iterator[str]:
            for key, value in fields.items():
                name = f"{prefix}{key}"
                steps = _steps(name)
                if _empty(value) or steps in used or not used.isdisjoint(_above(name)):
                    continue
                if steps in entered and isinstance(inner := self._parse(value), dict):
                    yield from within(inner, f"{name}.")
                elif steps not in partly_used:
                    yield name

        return within(self.record, "")

    def names(self) -> list[str]:
        """Return every field's name, with nested ones by their paths."""
        return list(_names(self.record, ""))

    def _value(self, path: str) -> Any:
        self._sought.add(path)
        value = self._find(self.record, _steps(path))
        if isinstance(value, _Dotted):
            return nested({key: self._parse(v) for key, v in value.items() if not _empty(v)})
        return None if value is _ABSENT else value

    def _parse(self, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if id(value) not in self._parsed:
            self._parsed[id(value)] = decoded(value)
        return self._parsed[id(value)]

    def _index(self, fields: dict[str, Any]) -> _Index:
        index = self._indexes.get(id(fields))
        if index is None:
            index = self._indexes[id(fields)] = {}
            for key, value in fields.items():
                steps = _steps(str(key))
                index.setdefault(steps[0], []).append((steps, key, value))
        return index

    def _find(self, value: Any, steps: Path) -> Any:
        """Follow a path's steps into a value, and return what is there, or `_ABSENT`."""
        if not steps:
            return value
        value = self._parse(value)
        if isinstance(value, list) and steps[0].removeprefix("-").isdecimal():
            rest = value[int(steps[0]) :]
            return self._find(rest[0], steps[1:]) if rest else _ABSENT
        if not isinstance(value, dict):
            return _ABSENT
        fields = self._index(value).get(steps[0])
        if not fields:
            return _ABSENT
        blank = _ABSENT
        dotted = _Dotted()
        for key_steps, key, inner in fields:
            if steps[: len(key_steps)] == key_steps:
                match = self._find(inner, steps[len(key_steps) :])
                if match is not _ABSENT and not _empty(match):
                    return match
                if blank is _ABSENT:
                    blank = match
            elif key_steps[: len(steps)] == steps and inner is not None:
                dotted[key.split(".", len(steps))[-1]] = inner
        return dotted or blank


def joined(place: str, name: str) -> str:
    """Return the path of a field at a place. The place "" is the record itself."""
    return f"{place}.{name}" if place else name


def nested(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Turn keys with dots into objects within objects."""
    tree: dict[str, Any] = {}
    branches: dict[str, dict[str, Any]] = {}
    for key, value in fields.items():
        first, dot, rest = key.partition(".")
        if dot and first not in fields:
            branches.setdefault(first, {})[rest] = value
        else:
            tree[key] = value
    return tree | {key: nested(branch) for key, branch in branches.items()}


def decoded(value: Any) -> Any:
    """Parse a text that is a list or an object, in JSON or as pandas writes one into a CSV file.

    Anything else comes back as it is.
    """
    if not isinstance(value, str):
        return value
    text = value.strip()
    if text.startswith(('"[', '"{')):  # Langfuse encodes some fields twice
        with suppress(ValueError):
            inner = decoded(json.loads(text))
            return value if isinstance(inner, str) else inner
    if text.startswith(("[", "{")):
        for read in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return read(text)
    return value


def texts(cell: Any) -> tuple[str, ...]:
    """Return a cell's text, or each of its texts if it is a list."""
    cells = cell if isinstance(cell, list | tuple) else [cell]
    cells = [json.dumps(item, default=list) if isinstance(item, dict) else item for item in cells]
    return tuple(str(item).strip() for item in cells if not _empty(item))


def _empty(value: Any) -> bool:
    if value is None:
        return True
    if isinstance(value, str):
        return not value or value.isspace()
    return value != value or (isinstance(value, list | dict | bytes) and not value)


@lru_cache(4096)
def _steps(path: str) -> Path:
    return tuple(re.sub(r"[\s_]", "", path).lower().split("."))


@lru_cache(4096)
def _above(path: str) -> tuple[Path, ...]:
    """Return the paths of the objects that hold a field."""
    steps = _steps(path)
    return tuple(steps[:depth] for depth in range(1, len(steps)))


def _names(fields: dict[str, Any], above: str) -> Iterator[str]:
    for key, value in fields.items():
        if value and isinstance(value, dict) and above.count(".") < _DEEPEST - 1:
            yield from _names(value, f"{above}{key}.")
        else:
            yield f"{above}{key}"
