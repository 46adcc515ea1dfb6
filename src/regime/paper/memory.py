"""Fits that are kept between runs, so that a new weight repeats only those that it changes."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from joblib import Memory

Result = TypeVar("Result")
_IN_USE: ContextVar[Memory | None] = ContextVar("memory", default=None)


def memory_in(folder: Path) -> Memory:
    """Other code gets another folder: joblib sees a function's own source, and not what it calls."""
    package = Path(__file__).parent.parent
    sources = sorted([*package.glob("paper/**/*.py"), *package.glob("theory/*.py")])
    libraries = " ".join(map(version, ("numpy", "scipy", "scikit-learn")))
    code = hashlib.sha256(b"".join([libraries.encode(), *map(Path.read_bytes, sources)]))
    return Memory(folder / code.hexdigest()[:12], verbose=0)


@contextmanager
def remembering(memory: Memory | None) -> Iterator[None]:
    token = _IN_USE.set(memory)
    try:
        yield
    finally:
        _IN_USE.reset(token)


def in_use() -> Memory | None:
    """For handing to a worker process."""
    return _IN_USE.get()


def remembered(fit: Callable[..., Result], *arguments: Any) -> Result:
    """`fit(*arguments)`, from the memory in use if that has it."""
    memory = in_use()
    return (memory.cache(fit) if memory else fit)(*arguments)
