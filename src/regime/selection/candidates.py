"""What there is to choose from: a family at a decision point, or several such in a chain."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from regime.arrays import Bools, Ints
from regime.learning.families import FAMILIES
from regime.learning.training import Training
from regime.runtime.batch import Batch
from regime.runtime.names import sources_of
from regime.runtime.policy import Forecast, Guard, Lottery, Policy, Stage
from regime.runtime.pricing import Weights
from regime.runtime.rules import Condition, Predictor
from regime.selection import split
from regime.table.outcomes import Outcomes

MOST_STEPS = 3
_LATE = 2  # calls to the dearest source


class Reader(NamedTuple):
    """A family at a decision point: the sources that have run by then."""

    family: str
    needs: tuple[str, ...]
    signals: tuple[str, ...]


Chain = tuple[Reader, ...]  # each has run all that the one before it has, and more


def steps_of(chain: Chain) -> int:
    """The least `steps` that allows it. One decision may read any number of sources."""
    return max(len(chain), len(chain[-1].needs)) if len(chain) > 1 else 1


class Move(NamedTuple):
    """A stage of a policy, before any predictor is fitted for it."""

    needs: tuple[str, ...]
    stop_if: Condition | Forecast | Lottery | Guard | None
    answer: str | Reader
    among: tuple[str, ...] | None = None


class Plan(NamedTuple):
    family: str
    level: int  # its class in the lattice
    moves: tuple[Move, ...]

    @classmethod
    def always(cls, action: str) -> "Plan":
        return cls("fixed", 0, (Move((), None, action),))

    def mixed(self, action: str, draw: Lottery) -> "Plan":
        """This plan, for the inputs that the draw does not send to `action`."""
        moves = (Move((), draw, action), *self.moves)
        return Plan(self.family if self.level else "mix", self.level, moves)

    def guarded(self, baseline: str, guard: Guard) -> "Plan":
        """This plan, for the segments that the guard does not keep on the baseline."""
        moves = (Move((), guard, baseline), *self.moves)
        return Plan(self.family if self.level else "segments", max(self.level, 1), moves)

    @property
    def runs(self) -> list[tuple[str, ...]]:
        """The sources that each move adds."""
        before = [(), *(move.needs for move in self.moves)]
        return [
            tuple(source for source in move.needs if source not in ran)
            for move, ran in zip(self.moves, before, strict=False)
        ]

    @property
    def name(self) -> str:
        if self.level == 0:
            actions = "+".join(str(move.answer) for move in self.moves)
            return f"{'always' if self.family == 'fixed' else self.family}@{actions}"
        before = sum(isinstance(move.stop_if, Lottery | Guard) for move in self.moves)
        first, *later = ("+".join(run) for run in self.runs[before:])
        return f"{self.family}@{'>'.join([first or 'input', *filter(None, later)])}"


class Pick(NamedTuple):
    """A plan, and the weights by which its models choose among actions."""

    plan: Plan
    weights: Weights


class LearningRows:
    """Rows to learn from, and the predictors fitted to them so far."""

    def __init__(self, outcomes: Outcomes, at: Ints) -> None:
        self.outcomes, self.at = outcomes.take(at), at

    @classmethod
    def of(
        cls, outcomes: Outcomes, at: Ints, floor: str | None = None, deadline: float | None = None
    ) -> "LearningRows":
        """Under a floor, risk gives way to how far each score is from that of its baseline, `floor`.

        A call that misses the `deadline` seems dearer than any other, so that models learn to avoid it.
        """
        rows = cls(outcomes, at)
        if floor:
            correct = rows.outcomes.correct
            differs = np.abs(correct - correct[:, [outcomes.actions.index(floor)]])
            rows.outcomes = replace(rows.outcomes, risk=differs)
        if deadline and (seconds := rows.outcomes.seconds) is not None:
            cost = rows.outcomes.source_cost
            fine = _LATE * cost.mean(axis=0).max() * ~(seconds <= deadline)
            rows.outcomes = replace(rows.outcomes, source_cost=cost + fine)
        return rows

    def __len__(self) -> int:
        return len(self.outcomes)

    @cached_property
    def training(self) -> Training:
        outcomes = self.outcomes
        vectors = np.hstack((outcomes.correct, outcomes.risk, outcomes.cost))
        return Training(readable(outcomes), vectors, outcomes.actions, outcomes.groups)

    def reader(self, family: str, ran: Collection[str]) -> Reader | None:
        """The family once these sources have run, paying for none whose signals it cannot use."""
        batch, ran = self.training.batch, set(ran)
        available = {name: batch.kind(name) for name, own in self._sources.items() if own <= ran}
        names = FAMILIES[family].usable(available)
        read = set().union(*(self._sources[name] for name in names))
        needs = tuple(source for source in self.outcomes.sources if source in read)
        return Reader(family, needs, names) if names else None

    def predictor(self, reader: Reader) -> Predictor:
        family = FAMILIES[reader.family]
        return self.training.once(reader, lambda: family.fit(self.training, reader.signals))

    def policy(self, pick: Pick) -> Policy:
        """The plan with its predictors fitted to these rows."""
        stages = (
            Stage(
                run=run,
                stop_if=move.stop_if,
                among=move.among,
                answer=move.answer if isinstance(move.answer, str) else self.predictor(move.answer),
            )
            for move, run in zip(pick.plan.moves, pick.plan.runs, strict=True)
        )
        return Policy(tuple(stages), self.outcomes.actions, pick.weights)

    @cached_property
    def folds(self) -> list[tuple["LearningRows", Bools]]:
        """For each fold: the other rows, and which are its own."""
        fold = split.folds(self.outcomes.groups)
        return [
            (LearningRows(self.outcomes, np.flatnonzero(fold != k)), fold == k)
            for k in np.unique(fold)
        ]

    @cached_property
    def points(self) -> set[frozenset[str]]:
        """The sets of sources that some signal needs."""
        return set(self._sources.values())

    @cached_property
    def _sources(self) -> dict[str, frozenset[str]]:
        names, actions = self.training.batch.columns, self.outcomes.actions
        return {name: frozenset(sources_of(name, actions)) for name in names}


def readable(outcomes: Outcomes) -> Batch:
    """All that a deployed controller may read: never an `oracle.*` column."""
    frames = outcomes.signals, outcomes.priors
    return Batch({name: own.to_numpy() for f in frames for name, own in f.items()}, len(outcomes))
