"""What there is to choose from, and the rows to which the choice is fitted.

A *reader* is a family at a decision point, and a *chain* is several readers in turn. A *plan* is the
shape of a policy before any predictor is fitted. `LearningRows.policy` turns a plan into a policy.

A *decision point* is a set of sources that have run. A *guard* keeps some segments on the baseline,
and a *draw* sends a random share of the requests to one action. Both act before any call.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from regime.arrays import Bools, Ints
from regime.runtime.batch import Batch
from regime.runtime.names import sources_of
from regime.runtime.policy import Forecast, Guard, Lottery, Policy, Stage
from regime.runtime.pricing import Weights
from regime.runtime.rules import Condition, Predictor
from regime.selection import split
from regime.selection.learning.families import FAMILIES
from regime.selection.learning.training import Training
from regime.table.outcomes import Outcomes
from regime.theory import lattice

MOST_STEPS = 3
# The fine for a late call, in calls to the dearest source. Above 1, so that any timely call is better.
_LATE_FINE = 2


class SignalReader(NamedTuple):
    """A family at a decision point."""

    family: str
    needs: tuple[str, ...]  # the sources that have run by then
    signals: tuple[str, ...]  # what it reads of them


Chain = tuple[SignalReader, ...]  # each has run all that the one before it has, and more


def steps_of(chain: Chain) -> int:
    """Return the least `steps` that allows this chain. One decision may read any number of sources."""
    if len(chain) == 1:
        return 1
    return max(len(chain), len(chain[-1].needs))


class Move(NamedTuple):
    """A stage of a policy, before any predictor is fitted for it."""

    needs: tuple[str, ...]
    stop_if: Condition | Forecast | Lottery | Guard | None
    answer: str | SignalReader
    among: tuple[str, ...] | None = None

    @property
    def is_draw_or_guard(self) -> bool:
        """Whether it only diverts requests before any call, and is no step of the candidate."""
        return isinstance(self.stop_if, Lottery | Guard)


class Plan(NamedTuple):
    """A policy's moves, with the family that they came from."""

    family: str
    level: int  # its class in the lattice
    moves: tuple[Move, ...]

    @classmethod
    def always(cls, action: str) -> "Plan":
        return cls("fixed", lattice.FIXED, (Move((), None, action),))

    @property
    def is_fixed(self) -> bool:
        """Whether it reads no signal: it is one action, or a random mix of two."""
        return self.level == lattice.FIXED

    def mixed(self, action: str, draw: Lottery) -> "Plan":
        """Put a random draw in front, which sends some requests to `action`."""
        family = "mix" if self.is_fixed else self.family
        return Plan(family, self.level, (Move((), draw, action), *self.moves))

    def guarded(self, baseline: str, guard: Guard) -> "Plan":
        """Put a guard in front, which keeps some segments on the baseline."""
        family = "segments" if self.is_fixed else self.family
        level = max(self.level, lattice.PARTITION)
        return Plan(family, level, (Move((), guard, baseline), *self.moves))

    @property
    def runs(self) -> list[tuple[str, ...]]:
        """The sources that each move adds."""
        runs = []
        already_run: tuple[str, ...] = ()
        for move in self.moves:
            runs.append(tuple(source for source in move.needs if source not in already_run))
            already_run = move.needs
        return runs

    @property
    def name(self) -> str:
        """Such as `always@large`, `mix@small+large` or `logistic_chain@small>medium`."""
        if self.is_fixed:
            family = "always" if self.family == "fixed" else self.family
            actions = "+".join(str(move.answer) for move in self.moves)
            return f"{family}@{actions}"
        diversions = sum(move.is_draw_or_guard for move in self.moves)
        first, *later = ("+".join(run) for run in self.runs[diversions:])
        steps = [first or "input", *filter(None, later)]
        return f"{self.family}@{'>'.join(steps)}"


class Pick(NamedTuple):
    """A plan, and the weights by which its predictors choose among actions."""

    plan: Plan
    weights: Weights

    @classmethod
    def always(cls, action: str) -> "Pick":
        """Return the pick that always takes this action.

        It has no predictor, so its weights decide nothing.
        """
        return cls(Plan.always(action), Weights(correct=1, risk=0, cost=0))


class LearningRows:
    """Rows to learn from, and the predictors fitted to them so far."""

    def __init__(self, outcomes: Outcomes, at: Ints) -> None:
        self.outcomes = outcomes.take(at)
        self.at = at  # their places in the table that they were taken from

    @classmethod
    def of(
        cls, outcomes: Outcomes, at: Ints, floor: str | None = None, deadline: float | None = None
    ) -> "LearningRows":
        """Take the rows, and adjust their outcomes so that predictors learn what the goal cares about.

        `floor` is the baseline of a floor on accuracy. An answer's risk then becomes how far its score
        is from the baseline's. A call that takes longer than `deadline` seconds is fined.
        """
        rows = cls(outcomes, at)
        if floor:
            correct = rows.outcomes.correct
            baseline_correct = correct[:, [outcomes.actions.index(floor)]]
            rows.outcomes = replace(rows.outcomes, risk=np.abs(correct - baseline_correct))
        seconds = rows.outcomes.seconds
        if deadline and seconds is not None:
            cost = rows.outcomes.source_cost
            late = ~(seconds <= deadline)  # a call that has no time is late too
            fine = _LATE_FINE * cost.mean(axis=0).max() * late
            rows.outcomes = replace(rows.outcomes, source_cost=cost + fine)
        return rows

    def __len__(self) -> int:
        return len(self.outcomes)

    @cached_property
    def training(self) -> Training:
        outcomes = self.outcomes
        vectors = np.hstack((outcomes.correct, outcomes.risk, outcomes.cost))
        return Training(readable_signals(outcomes), vectors, outcomes.actions, outcomes.groups)

    def reader(self, family: str, ran: Collection[str]) -> SignalReader | None:
        """Return the family's reader once the sources in `ran` have run, or None if it can read nothing.

        The reader needs only the sources whose signals it uses, so that it pays for no other.
        """
        batch = self.training.batch
        ran = set(ran)
        available = {
            signal: batch.kind(signal)
            for signal, sources in self._sources_by_signal.items()
            if sources <= ran
        }
        signals = FAMILIES[family].usable(available)
        if not signals:
            return None
        used = set().union(*(self._sources_by_signal[signal] for signal in signals))
        needs = tuple(source for source in self.outcomes.sources if source in used)
        return SignalReader(family, needs, signals)

    def predictor(self, reader: SignalReader) -> Predictor:
        """Return the reader's predictor, which is fitted to these rows on first use."""
        family = FAMILIES[reader.family]
        return self.training.once(reader, lambda: family.fit(self.training, reader.signals))

    def policy(self, pick: Pick) -> Policy:
        """Fit the plan's predictors to these rows."""
        stages = []
        for move, run in zip(pick.plan.moves, pick.plan.runs, strict=True):
            answer = move.answer if isinstance(move.answer, str) else self.predictor(move.answer)
            stages.append(Stage(run=run, stop_if=move.stop_if, among=move.among, answer=answer))
        return Policy(stages, self.outcomes.actions, pick.weights)

    @cached_property
    def folds(self) -> list[tuple["LearningRows", Bools]]:
        """For each fold: the rows outside it, and a mask of those inside."""
        fold_of_row = split.folds(self.outcomes.groups)
        masks = [fold_of_row == fold for fold in np.unique(fold_of_row)]
        return [(LearningRows(self.outcomes, np.flatnonzero(~mask)), mask) for mask in masks]

    def out_of_fold(self, pick: Pick) -> list[tuple[Policy, Ints]]:
        """For each fold: the policy as it is fitted without that fold, and the fold's places in the table."""
        return [(others.policy(pick), self.at[inside]) for others, inside in self.folds]

    @cached_property
    def points(self) -> set[frozenset[str]]:
        """The sets of sources that some signal needs."""
        return set(self._sources_by_signal.values())

    @cached_property
    def _sources_by_signal(self) -> dict[str, frozenset[str]]:
        return {
            signal: frozenset(sources_of(signal, self.outcomes.actions))
            for signal in self.training.batch.columns
        }


def readable_signals(outcomes: Outcomes) -> Batch:
    """Return all that a deployed controller may read, which is never an `oracle.*` column."""
    columns = [*outcomes.signals.items(), *outcomes.priors.items()]
    return Batch({name: column.to_numpy() for name, column in columns}, len(outcomes))
