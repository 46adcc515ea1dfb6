"""The parts of controller.json: immutable, checked on loading, and plain JSON on disk."""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator


class Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def unless_empty(default: Any = None) -> Any:
    """Declare a field that is written only if it holds something, so that a file without it keeps its id."""
    return Field(default=default, exclude_if=lambda value: not value)


def _array_of(dtype: type, dimensions: int) -> Callable[[Any], np.ndarray]:
    def convert(numbers: Any) -> np.ndarray:
        array = np.asarray(numbers)
        if (
            array.ndim != dimensions
            or array.dtype.kind not in "iuf"
            or not np.isfinite(array).all()
        ):
            raise ValueError(f"must be a list of {'lists of ' * (dimensions - 1)}finite numbers")
        return array.astype(dtype)

    return convert


_AS_LISTS = PlainSerializer(lambda array: array.tolist())
Vector = Annotated[np.ndarray, PlainValidator(_array_of(float, 1)), _AS_LISTS]
Matrix = Annotated[np.ndarray, PlainValidator(_array_of(float, 2)), _AS_LISTS]
IntVector = Annotated[np.ndarray, PlainValidator(_array_of(int, 1)), _AS_LISTS]
IntMatrix = Annotated[np.ndarray, PlainValidator(_array_of(int, 2)), _AS_LISTS]


def compact(values: np.ndarray, digits: int = 6) -> np.ndarray:
    """Round fitted values, so that the file is short. Rounding on saving would change its decisions.

    It rounds to significant digits, because a cost of 1e-7 dollars matters as much as one of 1.
    """
    size = np.floor(np.log10(np.maximum(np.abs(values), 1e-200)))
    scale = 10.0 ** np.maximum(digits - 1 - size, 0)
    return np.round(values * scale) / scale
