"""The segments of a route's tasks. Each has its own evidence and its own shares."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from regime.gateway.settings import Settings
from regime.runtime.cells import to_label
from regime.runtime.names import match_key


class TaskSegment(NamedTuple):
    # Its first request offers tools. Or many easy lone requests would hide what the loops lose.
    with_tools: bool
    levels: dict[str, str]  # by protected signal

    @classmethod
    def of(cls, route: Settings, signals: Mapping[str, Any], *, with_tools: bool) -> Self:
        """Return the segment of a task whose first request has these signals."""
        spelt_alike = {match_key(name): value for name, value in signals.items()}
        levels = {}
        for floor in route.asked.floors:
            level = to_label(spelt_alike.get(match_key(floor.column)))
            if floor.level in (None, level):
                levels[floor.column] = level
        return cls(with_tools, levels)

    @classmethod
    def named(cls, name: str) -> Self:
        """Return the segment that has this `name`."""
        return cls(**json.loads(name))

    @property
    def kind(self) -> str:
        """A description for messages. It leaves out the levels, which are callers' data."""
        return "tasks with tools" if self.with_tools else "tasks without tools"

    @property
    def name(self) -> str:
        """The segment as JSON, which is its key in the log and in the orders."""
        return json.dumps(self._asdict(), sort_keys=True)
