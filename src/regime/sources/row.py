"""One record's fields by dotted path, with a note of those that nobody has asked for."""

import ast
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

Path = tuple[str, ...]
_DEEPEST = 3  # steps of a path that is listed


class Row:
    """Letter case and underscores do not matter, and JSON in a text is looked into."""

    def __init__(self, record: dict[str, Any]) -> None:
        self.record = record
        self._used: set[Path] = set()
        self._entered: set[Path] = set()  # the objects in which something was looked for

    def has(self, *paths: str) -> bool:
        """Whether it has all these fields, even if they are empty."""
        return all(_found(self.record, _steps(path)) for path in paths)

    def get(self, *paths: str) -> Any:
        """The first of these that is not empty, or None."""
        for steps in map(_steps, paths):
            self._entered.update(steps[:depth] for depth in range(1, len(steps)))
            for value in _found(self.record, steps):
                if not _empty(value):
                    self._used.add(steps)
                    return value
        return None

    def json(self, *paths: str) -> Any:
        return decoded(self.get(*paths))

    def text(self, *paths: str) -> str:
        return "".join(texts(self.get(*paths)))

    def number(self, *paths: str) -> float | None:
        with suppress(TypeError, ValueError):
            return float(self.get(*paths))
        return None

    def forget(self) -> None:
        """That anything has been read."""
        self._used.clear()

    def unused(self) -> Iterator[str]:
        """The fields that hold something, and were not read."""
        return self._unused(self.record, ())

    def names(self) -> list[str]:
        """Every field, with nested ones by their paths."""
        return list(_names(self.record, ""))

    def _unused(self, fields: dict[str, Any], above: Sequence[str]) -> Iterator[str]:
        for key, value in fields.items():
            steps = _steps(name := ".".join((*above, str(key))))
            if _empty(value) or any(steps[: len(used)] == used for used in self._used):
                continue
            if isinstance(inner := decoded(value), dict) and steps in self._entered:
                yield from self._unused(inner, [name])
            elif not any(used[: len(steps)] == steps for used in self._used):
                yield name


def decoded(value: Any) -> Any:
    """A text that is a list or an object, in JSON or as pandas writes one into a CSV file."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        for read in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return read(value.strip())
    return value


def texts(cell: Any) -> tuple[str, ...]:
    """A cell's text, or those of a list."""
    cells = cell if isinstance(cell, list | tuple) else [cell]
    cells = [json.dumps(item, default=list) if isinstance(item, dict) else item for item in cells]
    return tuple(str(item).strip() for item in cells if not _empty(item))


def _empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or value != value or (isinstance(value, list | dict | bytes) and not value)


@lru_cache(4096)
def _steps(path: str) -> Path:
    return tuple(re.sub(r"[\s_]", "", path).lower().split("."))


def _found(value: Any, steps: Path) -> list[Any]:
    """What stands at a path: one value, or none. A key may itself have dots."""
    if not steps:
        return [value]
    value = decoded(value)
    if isinstance(value, list) and re.fullmatch(r"-?\d+", steps[0]):
        return _found(value[int(steps[0]) :][0], steps[1:]) if value[int(steps[0]) :] else []
    flattened: dict[str, Any] = {}
    for key, inner in value.items() if isinstance(value, dict) else ():
        if (own := _steps(str(key)))[0] != steps[0]:
            continue
        if steps[: len(own)] == own and (found := _found(inner, steps[len(own) :])):
            if not _empty(found[0]):
                return found
            flattened.setdefault("", found[0])
        elif own[: len(steps)] == steps and not _empty(inner):
            flattened[key.split(".", len(steps))[-1]] = decoded(inner)
    blank = [flattened.pop("")] if "" in flattened else []
    return [flattened] if flattened else blank


def _names(fields: dict[str, Any], above: str) -> Iterator[str]:
    for key, value in fields.items():
        if value and isinstance(value, dict) and above.count(".") < _DEEPEST - 1:
            yield from _names(value, f"{above}{key}.")
        else:
            yield f"{above}{key}"
