"""Which controller should sit in front of your model, and can you trust that it helps?

The names below are the public interface. They load on first use, so that `regime --help` is quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from regime.controllers.controller import Controller
    from regime.errors import InputError
    from regime.llm.signals import signals
    from regime.selection.protocols import select
    from regime.selection.verdict import Verdict

__all__ = ["Controller", "InputError", "Verdict", "select", "signals"]

_HOMES = {
    "Controller": "regime.controllers.controller",
    "InputError": "regime.errors",
    "Verdict": "regime.selection.verdict",
    "select": "regime.selection.protocols",
    "signals": "regime.llm.signals",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'regime' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
