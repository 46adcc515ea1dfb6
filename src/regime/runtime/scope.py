"""How a pilot's controller serves a conversation. Gateways follow this, and the pilot tests it."""

from typing import Any, NamedTuple, Self

from pydantic import Field

from regime.runtime.goal import Goal
from regime.runtime.stored import Stored

MOST_TURNS = 50  # of a conversation, that a pilot samples


class Scope(Stored):
    """The part of a conversation that a controller has been tested on."""

    turns: int = Field(default=1, ge=1)
    seconds: float = Field(default=0, ge=0)  # after its opening

    def covers(self, turn: Any, age: Any) -> Any:
        """Whether a request, or each of arrays of them, is in scope. An opening is turn 0."""
        return (turn < self.turns) & (age <= self.seconds)

    def joined(self, other: "Scope") -> "Scope":
        """Return the smallest scope that covers both this one and the other."""
        return Scope(turns=max(self.turns, other.turns), seconds=max(self.seconds, other.seconds))


class Habit(NamedTuple):
    """When a later turn goes to the baseline, whatever the controller would say."""

    baseline: str
    stays: bool  # a conversation that has reached the baseline stays there
    limit: Scope | None  # turns beyond it go there

    @classmethod
    def of(cls, goal: Goal, scope: Scope | None) -> Self:
        """Return the rules for later turns that suit a goal, given the scope that was tested.

        The baseline loses no accuracy, so it is a safe place for later turns under `max_drop`. It
        may break a budget or a limit on latency, so under those a conversation need not stay there.
        """
        limits_loss = goal.kind == "max_drop"
        limits_time = any(constraint.seconds for constraint in goal.constraints)
        return cls(
            baseline=goal.baseline,
            stays=limits_loss and not limits_time,
            limit=scope if limits_loss or goal.protected else None,
        )
