"""A policy is a list of stages. Each runs some sources, and then answers or goes on to the next.

A *guard* is a first stage that keeps protected segments on the baseline. A *lottery* is the stage
that makes a random mix. It draws by an input's *ticket*: a hash of its text, or else its *turn*,
which is its place in the order of inputs.
"""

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
        """Return what going on is expected to save, for one row's losses or for many rows'."""
        return self.offset + losses @ self.slopes + self.on_least * least


class Lottery(Stored):
    """Stop for a share of the inputs, before any call: by a hash of the text in `key`, or else by their order."""

    share: float = Field(gt=0, lt=1)
    key: str | None = None

    @property
    def reads(self) -> Reads:
        return {(self.key, "text")} if self.key else set()

    def draws(self, ticket: Any) -> Any:
        """Whether a ticket, or each of an array, is among the share that stops."""
        return (0.5 + ticket * _GOLDEN) % 1 < self.share

    def tickets(self, batch: Batch, turn: int) -> Ints:
        """Return each row's ticket: a hash of its text, or else its turn, counted from `turn`."""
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
        """Whether all of a segment's inputs stop here."""
        return segment.level not in self.free.get(segment.column, (segment.level,))

    def holds(self, batch: Batch) -> Bools:
        """Say for each row whether it stops here."""

        def outside(column: str) -> Bools:
            levels = set(self.free[column])
            return np.array([level not in levels for level in batch.columns[column]], bool)

        stops = batch.once(self, lambda: np.any(list(map(outside, self.free)), axis=0))
        return np.asarray(stops)

    def holds_for(self, row: Row) -> bool:
        return any(row[column] not in levels for column, levels in self.free.items())


def ticket_of(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


def _ticket(text: str, turn: int | None) -> int | None:
    return ticket_of(text) if text else turn


class Stage(Stored):
    """Runs some sources. Then, if `stop_if` holds, it gives its answer; if not, the next stage follows."""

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
    """Where a policy sent each row."""

    action: Ints  # (rows,)
    stage: Ints  # (rows,) where each row stopped


class Policy:
    """Follows stages to an action: `route` for many rows, and `answer` for one."""

    def __init__(self, stages: Sequence[Stage], actions: Sequence[str], weights: Weights) -> None:
        self.stages = tuple(stages)
        self.actions = tuple(actions)
        self.weights = weights
        # For each stage, the sources that have run by its end.
        self.ran = [
            tuple(source for stage in stages[: last + 1] for source in stage.run)
            for last in range(len(stages))
        ]

    @property
    def steps(self) -> int:
        """The most decisions that it takes for one input, and at least 1.

        A guard, a random draw and a last stage with a fixed action do not count.
        """
        _, past_the_draw = self.unguarded.branches[-1]
        decisions = sum(
            bool(stage.stop_if) or not isinstance(stage.answer, str)
            for stage in past_the_draw.stages
        )
        return max(decisions, 1)

    @property
    def signals(self) -> dict[str, Kind]:
        return dict(sorted(pair for stage in self.stages for pair in stage.reads))

    @property
    def guard(self) -> Guard | None:
        """Its guard, if it has one. That comes first, and then any random draw."""
        first = self.stages[0].stop_if
        return first if isinstance(first, Guard) else None

    @property
    def unguarded(self) -> "Policy":
        return Policy(self.stages[1:], self.actions, self.weights) if self.guard else self

    @property
    def lottery(self) -> Lottery | None:
        draw = self.stages[1 if self.guard else 0].stop_if
        return draw if isinstance(draw, Lottery) else None

    @cached_property
    def branches(self) -> list[tuple[float, "Policy"]]:
        """The policies that a random mix draws between, each with its share. Or else itself."""
        if not self.lottery:
            return [(1.0, self)]
        guard = self.stages[:1] if self.guard else ()
        draw, *rest = self.unguarded.stages
        drawn = [*guard, Stage(answer=draw.answer)]
        others = [*guard, *rest]
        return [
            (self.lottery.share, Policy(drawn, self.actions, self.weights)),
            (1 - self.lottery.share, Policy(others, self.actions, self.weights)),
        ]

    @property
    def reachable(self) -> set[str]:
        """Every source that it may run, and every action that it may take."""
        return set().union(*self._paths)

    def dearest(self, cost: Mapping[str, float]) -> float:
        """Return the most that one input can cost, on average over a random draw."""
        return sum(
            share * max(sum(cost[source] for source in sorted(path)) for path in branch._paths)
            for share, branch in self.branches
        )

    @cached_property
    def _paths(self) -> list[set[str]]:
        """What is called, on each way through."""
        return [{*ran, action} for at, ran in enumerate(self.ran) for action in self._answers(at)]

    def _answers(self, at: int) -> Sequence[str]:
        """Return the actions that stage `at` may take."""
        stage = self.stages[at]
        if isinstance(stage.answer, str):
            return [stage.answer]
        return stage.among or self._picks(at, stage.answer)

    def _picks(self, at: int, predictor: Predictor) -> Sequence[str]:
        """Return the actions that a predictor may pick at stage `at`."""
        if isinstance(predictor, Rules):
            ruled = (self.action_for(at, rule.outcomes) for rule in predictor.rules)
            return [*ruled, *self._picks(at, predictor.otherwise)]
        if isinstance(predictor, Constant):
            return [self.action_for(at, predictor.outcomes)]
        return self.actions

    def paid(self, sources: Sequence[str]) -> Bools:
        """Say what has run by the time that a row stops at each stage: (stages, sources)."""
        return np.array([[source in ran for source in sources] for ran in self.ran])

    def losses(self, at: int, batch: Batch) -> Floats:
        """Return what the predictor of stage `at` expects each action to lose from there on: (rows, A)."""
        predictor = self.stages[at].answer
        assert not isinstance(predictor, str)
        return batch.once(predictor, lambda: predictor.predict(batch)) @ self._coefficients[at]

    def route(self, batch: Batch, turn: int = 0) -> Routes:
        """Decide all rows at once. `turn` is the first row's, for a random draw.

        The stages are taken from the last, so that the first at which a row stops has the last word.
        """
        action, stopped = np.zeros((2, batch.rows), dtype=int)
        for at, stage in reversed(list(enumerate(self.stages))):
            if isinstance(stage.answer, str):
                stage_action = np.array(self.actions.index(stage.answer))
            else:
                losses = self.losses(at, batch)
                stage_action = cheapest(losses + self._barred[at], self.weights)
            match stage.stop_if:
                case None:
                    stops = np.array(True)
                case (Condition() | Guard()) as condition:
                    stops = condition.holds(batch)
                case Forecast() as forecast:
                    stops = forecast.saving(losses, losses.min(axis=1)) <= 0
                case Lottery() as lottery:
                    stops = lottery.draws(lottery.tickets(batch, turn))
            action = np.where(stops, stage_action, action)
            stopped = np.where(stops, at, stopped)
        return Routes(action, stopped)

    def answer(self, at: int, row: Row, turn: int | None) -> str | None:
        """Return the action of stage `at` for one input, or None to go on.

        `turn` counts the inputs so far. It is None once an input is under way, and so past its draw.
        """
        stage = self.stages[at]
        stop = stage.stop_if
        action = stage.answer
        # Every request comes through here, so it uses exact types and lists, which are quicker.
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
        """Return the action of least loss at stage `at`, given these predicted outcomes."""
        return self.actions[cheapest(outcomes @ self._coefficients[at], self.weights)]

    @cached_property
    def _barred(self) -> list[Floats]:
        """For each stage, what is added to the actions' losses: infinity for one it may not pick."""
        penalties = []
        for stage in self.stages:
            allowed = stage.among or self.actions
            penalties.append(np.array([0 if name in allowed else np.inf for name in self.actions]))
        return penalties

    @cached_property
    def _coefficients(self) -> list[Floats]:
        return [loss_coefficients(self.weights, ran) for ran in self.paid(self.actions)]
