"""What a team asks for: one thing to minimise, and the constraints that must hold."""

from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from regime.runtime.stored import Stored, unless_empty

Figure = Literal["accuracy_change", "bill_share", "gain", "on_time"]
Kind = Literal["max_drop", "budget", "gain", "max_latency"]

_KINDS: dict[Figure, Kind] = {
    "accuracy_change": "max_drop",
    "bill_share": "budget",
    "gain": "gain",
    "on_time": "max_latency",
}


class Segment(Stored):
    """The inputs with one level of a category. The level is empty for those that have none."""

    column: str
    level: str


class Constraint(Stored):
    """A figure, measured against always taking one action, and its limit.

    A share of the bill must stay at or below its limit, a change of accuracy at or above it, and a
    gain above it. So must `on_time`, the share of requests that are answered within `seconds`.
    """

    figure: Figure
    against: str
    limit: float
    segment: Segment | None = unless_empty()  # for a change of accuracy on these inputs alone
    seconds: float | None = unless_empty()

    @property
    def kind(self) -> Kind:
        return _KINDS[self.figure]

    def allows(self, value: float) -> bool:
        if self.figure == "gain":
            return value > self.limit
        if self.figure == "bill_share":
            return value <= self.limit
        return value >= self.limit


class Goal(Stored):
    minimise: Literal["bill", "errors", "loss"]
    constraints: tuple[Constraint, ...] = Field(min_length=1)

    @classmethod
    def of(cls, kind: str, limit: float, baseline: str) -> "Goal":
        """Return the goal that `--max-drop` or `--budget` asks for."""
        if kind == "budget":
            bill = Constraint(figure="bill_share", against=baseline, limit=limit)
            return cls(minimise="errors", constraints=(bill,))
        floor = Constraint(figure="accuracy_change", against=baseline, limit=0.0 - limit)
        return cls(minimise="bill", constraints=(floor,))

    @classmethod
    def beating(cls, actions: Iterable[str]) -> "Goal":
        """Return the goal that weights ask for: less loss than each of these actions has."""
        gains = (Constraint(figure="gain", against=action, limit=0) for action in actions)
        return cls(minimise="loss", constraints=tuple(gains))

    def adding(self, constraints: Iterable[Constraint]) -> "Goal":
        return Goal(minimise=self.minimise, constraints=(*self.constraints, *constraints))

    @property
    def on_average(self) -> "Goal":
        """The goal without its floors and its limits on latency."""
        return Goal(minimise=self.minimise, constraints=self.constraints[:1])

    @property
    def beyond_the_average(self) -> tuple[Constraint, ...]:
        """Its floors and its limits on latency."""
        return tuple(
            constraint
            for constraint in self.constraints
            if constraint.segment or constraint.seconds
        )

    @property
    def protected(self) -> set[str]:
        """The columns of the segments that have a floor."""
        return {constraint.segment.column for constraint in self.constraints if constraint.segment}

    # The first constraint, as it was asked for.

    @property
    def kind(self) -> Kind:
        return self.constraints[0].kind

    @property
    def limit(self) -> float:
        return abs(self.constraints[0].limit)

    @property
    def baseline(self) -> str:
        return self.constraints[0].against
