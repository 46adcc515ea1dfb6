"""The signals of many rows at once."""

import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Literal, TypeVar

import numpy as np

from regime.runtime.names import TEXT

Kind = Literal["number", "category", "text"]
Row = Mapping[str, Any]  # one input's signals, typed as in a batch
Result = TypeVar("Result")

# Chinese and Japanese put no spaces between words, so there each character is one.
_WORD = r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+"
_ASCII_WORD = r"(?a)\w+"  # the same on ASCII text, and twice as fast


def words(text: str) -> set[str]:
    """Return a text's different words, in lower case."""
    pattern = _ASCII_WORD if text.isascii() else _WORD
    return set(re.findall(pattern, text.lower()))


class Batch:
    """Columns of floats with NaN for missing, or of labels with "" for missing."""

    def __init__(self, columns: Mapping[str, np.ndarray], rows: int) -> None:
        self.columns = columns
        self.rows = rows
        self._made: dict[int, tuple[object, Any]] = {}

    def take(self, rows: np.ndarray) -> "Batch":
        return Batch({name: values[rows] for name, values in self.columns.items()}, len(rows))

    def kind(self, name: str) -> Kind:
        if name == TEXT:
            return "text"
        return "number" if self.columns[name].dtype.kind == "f" else "category"

    @cached_property
    def words(self) -> list[set[str]]:
        return list(map(words, self.columns[TEXT]))

    def once(self, part: object, make: Callable[[], Result]) -> Result:
        """Return what a part of a controller makes of these rows, calling `make` only the first time.

        Many controllers share their parts.
        """
        if id(part) not in self._made:
            self._made[id(part)] = part, make()  # holding the part keeps its id its own
        made: Result = self._made[id(part)][1]
        return made
