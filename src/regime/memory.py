"""Fits that are kept between runs, so that a new weight repeats only those that it changes."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from joblib import Memory

Result = TypeVar("Result")
_IN_USE: ContextVar[Memory | None] = ContextVar("memory", default=None)
_FITTING_PACKAGES = ("selection/learning", "paper", "theory")
_FITTING_LIBRARIES = ("numpy", "scipy", "scikit-learn")


def memory_in(folder: Path) -> Memory:
    """Return a store of fits in `folder`, for this version of the fitting code.

    Other code gets another subfolder: joblib sees a function's own source, and not what it calls.
    """
    from joblib import Memory

    code = hashlib.sha256(" ".join(map(version, _FITTING_LIBRARIES)).encode())
    for package in _FITTING_PACKAGES:
        for source in sorted((Path(__file__).parent / package).rglob("*.py")):
            code.update(source.read_bytes())
    return Memory(folder / code.hexdigest()[:12], verbose=0)


@contextmanager
def remembering(memory: Memory | None) -> Iterator[None]:
    """Have `remembered` use this memory, or none, inside the block."""
    token = _IN_USE.set(memory)
    try:
        yield
    finally:
        _IN_USE.reset(token)


def in_use() -> Memory | None:
    """Return the memory in use, for handing to a worker process."""
    return _IN_USE.get()


def remembered(fit: Callable[..., Result], *arguments: Any) -> Result:
    """Return `fit(*arguments)`, from the memory in use if that has it."""
    memory = in_use()
    if memory is None:
        return fit(*arguments)
    result: Result = memory.cache(fit)(*arguments)
    return result
