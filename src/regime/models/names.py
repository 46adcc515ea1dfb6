"""A model's name as logs write it, between a provider's prefix and a snapshot's suffix."""

import re
from typing import NamedTuple

_NAME = re.compile(
    r"(?:.*/)?(?:[a-z]+\.(?=[a-z]))*(?P<family>.*?)"
    r"(?:[-@](?P<snapshot>\d{4}-?\d\d-?\d\d|\d{3,4})|-latest)?(?:-v\d+:\d+)?",
    re.DOTALL,
)


class ModelName(NamedTuple):
    family: str
    snapshot: str | None

    @classmethod
    def of(cls, name: str) -> "ModelName":
        match = _NAME.fullmatch(name.lower())
        assert match  # the pattern fits any text
        return cls(match["family"], match["snapshot"])

    def covers(self, other: "ModelName") -> bool:
        """Whether the other is this model, or a snapshot of it."""
        return self.family == other.family and self.snapshot in (None, other.snapshot)
