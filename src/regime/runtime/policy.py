"""A policy is a list of stages. Each runs some sources, and then answers or goes on to the next."""

import zlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from regime.arrays import Bools, Floats, Ints
from regime.runtime.batch import Batch, Kind, Row
from regime.runtime.goal import Segment
from regime.runtime.predictors import Constant, Reads
from regime.runtime.pricing import Weights, cheapest, loss_coefficients, tie
from regime.runtime.rules import Condition, Predictor, Rules
from regime.runtime.stored import Stored, Vector

_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly, and follow no period of the traffic


class Forecast(Stored):
    """Stop unless going on is expected to save something, by a linear model of the present losses."""

    offset: float
    slopes: Vector  # (A,) on each action's expected loss
    on_least: float  # on the least of those

    @property
    def reads(self) -> Reads:
        return set()

    def saving(self, losses: Floats, least: Any) -> Any:
        return self.offset + losses @ self.slopes + self.on_least * least


class Lottery(Stored):
    """Stop for a share of the inputs, before any call: by a hash of the text in `key`, or else by their order."""

    share: float = Field(gt=0, lt=1)
    key: str | None = None

    @property
    def reads(self) -> Reads:
        return {(self.key, "text")} if self.key else set()

    def draws(self, ticket: Any) -> Any:
        """Of one ticket, or of an array."""
        return (0.5 + ticket * _GOLDEN) % 1 < self.share

    def tickets(self, batch: Batch, turn: int) -> Ints:
        if self.key is None or self.key not in batch.columns:
            return np.arange(turn, turn + batch.rows)
        turns = range(turn, turn + batch.rows)
        return np.array(list(map(_ticket, batch.columns[self.key], turns)))


class Guard(Stored):
    """Stop before any call, unless each of these categories has a level that is free to save."""

    free: dict[str, tuple[str, ...]]

    @property
    def reads(self) -> Reads:
        return {(column, "category") for column in self.free}

    def keeps(self, segment: Segment) -> bool:
        return segment.level not in self.free.get(segment.column, (segment.level,))

    def holds(self, batch: Batch) -> Bools:
        def outside(column: str) -> Bools:
            levels = set(self.free[column])
            return np.array([level not in levels for level in batch.columns[column]], bool)

        found = batch.once(self, lambda: np.any(list(map(outside, self.free)), axis=0))
        return np.asarray(found)

    def holds_for(self, row: Row) -> bool:
        return any(row[column] not in levels for column, levels in self.free.items())


def ticket_of(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


def _ticket(text: str, turn: int | None) -> int | None:
    return ticket_of(text) if text else turn


class Stage(Stored):
    run: tuple[str, ...] = ()
    stop_if: Condition | Forecast | Lottery | Guard | None = None  # the last always stops
    # An action, or a predictor whose action of least expected loss is taken.
    answer: Annotated[str | Predictor, Field(union_mode="left_to_right")]
    among: tuple[str, ...] | None = Field(default=None, min_length=1)  # what a predictor may pick

    @cached_property
    def reads(self) -> Reads:
        parts = (part for part in (self.stop_if, self.answer) if not isinstance(part, str | None))
        return set().union(*(part.reads for part in parts))


class Routes(NamedTuple):
    action: Ints  # (rows,)
    stage: Ints  # (rows,) where each row stopped


class Policy:
    def __init__(self, stages: Sequence[Stage], actions: Sequence[str], weights: Weights) -> None:
        self.stages, self.actions, self.weights = tuple(stages), tuple(actions), weights
        self.ran = [
            tuple(source for stage in stages[: last + 1] for source in stage.run)
            for last in range(len(stages))
        ]

    @property
    def steps(self) -> int:
        """The decisions that it may take. A guard or a draw is none, nor is handing over to one action."""
        stages = self.unguarded.branches[-1][1].stages
        return max(sum(bool(s.stop_if) or not isinstance(s.answer, str) for s in stages), 1)

    @property
    def signals(self) -> dict[str, Kind]:
        return dict(sorted(pair for stage in self.stages for pair in stage.reads))

    @property
    def guard(self) -> Guard | None:
        """It comes first, and then any random draw."""
        first = self.stages[0].stop_if
        return first if isinstance(first, Guard) else None

    @property
    def unguarded(self) -> "Policy":
        return Policy(self.stages[1:], self.actions, self.weights) if self.guard else self

    @property
    def lottery(self) -> Lottery | None:
        draw = self.stages[bool(self.guard)].stop_if
        return draw if isinstance(draw, Lottery) else None

    @cached_property
    def branches(self) -> list[tuple[float, "Policy"]]:
        """The policies that a random mix draws between, each with its share. Or else itself."""
        if not self.lottery:
            return [(1.0, self)]
        guard, (draw, *rest) = self.stages[: bool(self.guard)], self.unguarded.stages
        drawn, others = [*guard, Stage(answer=draw.answer)], [*guard, *rest]
        return [
            (self.lottery.share, Policy(drawn, self.actions, self.weights)),
            (1 - self.lottery.share, Policy(others, self.actions, self.weights)),
        ]

    @property
    def reachable(self) -> set[str]:
        """Every source that it may run, and every action that it may take."""
        return set().union(*self._paths)

    def dearest(self, cost: Mapping[str, float]) -> float:
        """The most that one input can cost, on average over a random draw."""
        return sum(
            share * max(sum(cost[source] for source in sorted(path)) for path in branch._paths)
            for share, branch in self.branches
        )

    @cached_property
    def _paths(self) -> list[set[str]]:
        """What is called, on each way through."""
        return [{*ran, action} for at, ran in enumerate(self.ran) for action in self._answers(at)]

    def _answers(self, at: int) -> Sequence[str]:
        answer, among = self.stages[at].answer, self.stages[at].among
        return [answer] if isinstance(answer, str) else among or self._picks(at, answer)

    def _picks(self, at: int, predictor: Predictor) -> Sequence[str]:
        if isinstance(predictor, Rules):
            ruled = (self.action_for(at, rule.outcomes) for rule in predictor.rules)
            return [*ruled, *self._picks(at, predictor.otherwise)]
        if isinstance(predictor, Constant):
            return [self.action_for(at, predictor.outcomes)]
        return self.actions

    def paid(self, sources: Sequence[str]) -> Bools:
        """(stages, sources): what has run by the time that a row stops at each stage."""
        return np.array([[source in ran for source in sources] for ran in self.ran])

    def losses(self, at: int, batch: Batch) -> Floats:
        """(rows, A): what a stage's predictor expects each action to lose from there on."""
        predictor = self.stages[at].answer
        assert not isinstance(predictor, str)
        return batch.once(predictor, lambda: predictor.predict(batch)) @ self._coefficients[at]

    def route(self, batch: Batch, turn: int = 0) -> Routes:
        action, stopped = np.zeros((2, batch.rows), dtype=int)
        for at, stage in reversed(list(enumerate(self.stages))):
            if isinstance(stage.answer, str):
                own = np.array(self.actions.index(stage.answer))
            else:
                losses = self.losses(at, batch)
                own = cheapest(losses + self._barred[at], self.weights)
            match stage.stop_if:
                case None:
                    stops = np.array(True)
                case (Condition() | Guard()) as condition:
                    stops = condition.holds(batch)
                case Forecast() as forecast:
                    stops = forecast.saving(losses, losses.min(axis=1)) <= 0
                case Lottery() as lottery:
                    stops = lottery.draws(lottery.tickets(batch, turn))
            action, stopped = np.where(stops, own, action), np.where(stops, at, stopped)
        return Routes(action, stopped)

    def answer(self, at: int, row: Row, turn: int | None) -> str | None:
        """One stage's action for one input, or None to go on.

        `turn` counts the inputs so far. It is None once an input is under way, and so past its draw.
        """
        stage = self.stages[at]
        stop, action = stage.stop_if, stage.answer
        if type(stop) is Condition and not stop.holds_for(row[stop.signal]):
            return None
        if type(stop) is Guard and not stop.holds_for(row):
            return None
        if type(stop) is Lottery:
            ticket = _ticket(row.get(stop.key or "", ""), turn)
            if ticket is None or not stop.draws(ticket):
                return None
        if isinstance(action, str):
            return action
        losses = action.predict_one(row) @ self._coefficients[at]
        if type(stop) is Forecast and stop.saving(losses, min(losses.tolist())) > 0:
            return None
        listed = (losses + self._barred[at]).tolist()
        limit = min(listed) + tie(self.weights)
        return next(name for name, loss in zip(self.actions, listed, strict=True) if loss <= limit)

    def action_for(self, at: int, outcomes: Floats) -> str:
        return self.actions[cheapest(outcomes @ self._coefficients[at], self.weights)]

    @cached_property
    def _barred(self) -> list[Floats]:
        allowed = (stage.among or self.actions for stage in self.stages)
        return [np.array([0 if a in among else np.inf for a in self.actions]) for among in allowed]

    @cached_property
    def _coefficients(self) -> list[Floats]:
        return [loss_coefficients(self.weights, ran) for ran in self.paid(self.actions)]
