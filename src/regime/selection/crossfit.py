"""How each candidate does on learning rows that it was not fitted to."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from regime.arrays import Bools, Floats, Ints
from regime.learning.families import FAMILIES
from regime.runtime.policy import Forecast
from regime.runtime.pricing import Weights, unpaid
from regime.runtime.stored import compact
from regime.selection.candidates import Chain, LearningRows, Move, Plan, Reader
from regime.table.outcomes import Outcomes

# Predictions count as this many rows against what really happened.
_PREDICTIONS_WORTH = 1200
_RIDGE = 1e-3
_NEXT_TO_NOTHING = 0.0005  # wrong answers a row


def standard_error(values: Floats, outcomes: Outcomes) -> Floats:
    """Of the mean along the last axis, clustered by group."""
    centred = values - values.mean(axis=-1, keepdims=True)
    if outcomes.grouped:
        order = np.argsort(outcomes.groups, kind="stable")
        starts = np.flatnonzero(np.diff(outcomes.groups[order], prepend=-1))
        centred = np.add.reduceat(centred.take(order, axis=-1), starts, axis=-1)
    groups, squares = centred.shape[-1], np.einsum("...i,...i", centred, centred)
    return np.sqrt(squares * groups / max(groups - 1, 1)) / len(outcomes)


def predict_unseen(rows: LearningRows, reader: Reader) -> Floats:
    """(3, A, n): each row's correctness, risk and cost, as predicted without its inner fold."""

    def predict() -> Floats:
        unseen = FAMILIES[reader.family].unseen(rows.training, reader.signals)
        return unseen.T.reshape(3, -1, len(rows)).astype(np.float32)

    return rows.training.once(("unseen", reader), predict)


def logistic_for(rows: LearningRows, reader: Reader) -> Reader:
    """The logistic model that reads all that `reader` does. It predicts what `reader` will gain."""
    found = rows.reader(
        "logistic_prior" if FAMILIES[reader.family].level == 3 else "logistic", reader.needs
    )
    assert found
    return found


@dataclass(frozen=True)
class Shortlist:
    """Candidates, with each learning row's outcomes as predicted without it. It knows no weights."""

    rows: LearningRows
    chains: tuple[Chain, ...]  # the candidates; one of a single reader takes one step
    readers: tuple[Reader, ...]  # theirs, and their logistic models
    unseen: Floats  # (readers, 3, A, n)

    @classmethod
    def of(cls, rows: LearningRows, chains: Iterable[Chain]) -> "Shortlist":
        chains = tuple(dict.fromkeys(chains))
        own = dict.fromkeys(reader for chain in chains for reader in chain)
        readers = tuple(own | dict.fromkeys(logistic_for(rows, reader) for reader in own))
        unseen = np.array([predict_unseen(rows, reader) for reader in readers], np.float32)
        return cls(
            rows, chains, readers, unseen.reshape(-1, 3, len(rows.outcomes.actions), len(rows))
        )

    @cached_property
    def links(self) -> Ints:
        """(chains, longest): each chain's readers by number, to the right of a padding of -1."""
        number = {reader: index for index, reader in enumerate(self.readers)}
        longest = max(map(len, self.chains), default=1)
        links = [[-1] * (longest - len(c)) + [number[r] for r in c] for c in self.chains]
        return np.array(links, dtype=int).reshape(-1, longest)

    @cached_property
    def logistics(self) -> Ints:
        return np.array([self.readers.index(logistic_for(self.rows, r)) for r in self.readers], int)

    @cached_property
    def ran(self) -> Bools:
        """(readers, sources)"""
        sources = self.rows.outcomes.sources
        flags = [source in reader.needs for reader in self.readers for source in sources]
        return np.array(flags, bool).reshape(-1, len(sources))

    @cached_property
    def cost_of_reading(self) -> Floats:
        """(readers, n)"""
        return (self.ran @ self.rows.outcomes.source_cost.T).astype(np.float32)

    @cached_property
    def entering(self) -> Ints:
        """(chains, longest): an action that each reader has run and the one before it had not.

        Where there is none, as for a probe, the cheapest action stands in.
        """
        outcomes = self.rows.outcomes
        ran = self.ran[self.links, : len(outcomes.actions)] & (self.links >= 0)[..., None]
        new = np.diff(ran, axis=1, prepend=False)
        last = new.shape[2] - 1 - new[..., ::-1].argmax(axis=2)
        return np.where(new.any(axis=2), last, outcomes.direct)


class CrossFit:
    """A shortlist at one weight vector: where each chain stops, and its effect on each row.

    An effect, (3, ..., n), is against always taking the reference action. It holds the loss before
    cost that was saved, which is unbiased but noisy; the same as the logistic model predicts it,
    which is steady but biased; and the extra cost. If it is `traced`, a fourth part numbers the path
    that the row took, for `along`.
    """

    def __init__(
        self, shortlist: Shortlist, weights: Weights, reference: int, *, traced: bool = False
    ) -> None:
        self._traced = traced
        self.shortlist, self.weights, self.reference = shortlist, weights, reference
        self.outcomes = outcomes = shortlist.rows.outcomes
        rows = len(outcomes)
        self._measured = rows / (rows + _PREDICTIONS_WORTH)

        correct, risk, cost = shortlist.unseen.swapaxes(0, 1)  # (readers, A, n) each
        self._expected = weights.risk * risk - weights.correct * correct
        paid = shortlist.ran[:, : len(outcomes.actions), None]
        self._losses = self._expected + weights.cost * unpaid(cost, paid)
        self._least, self.action = self._losses.min(axis=1), self._losses.argmin(axis=1)
        real = (weights.risk * outcomes.risk - weights.correct * outcomes.correct).T
        self._saved = np.ascontiguousarray(real[reference] - real, np.float32)
        self._cost = np.ascontiguousarray(outcomes.cost.T, np.float32)

        links = shortlist.links
        own = self.effect(np.arange(len(shortlist.readers)), self.action)
        self.effects = own[:, links[:, -1]]  # (3, chains, n)
        self.goes_on = np.zeros((*links.shape, rows), bool)
        self._forecasts = np.zeros((*links.shape, 5))
        for at in reversed(range(links.shape[1] - 1)):  # backward induction
            chains = np.flatnonzero(links[:, at] >= 0)
            stop, go_on = own[:, links[chains, at]], self.effects[:, chains]
            slopes, onward = _regress(self._features(chains, at), self.saving(go_on - stop))
            self._forecasts[chains, at], self.goes_on[chains, at] = slopes, onward
            self.effects[:, chains] = np.where(onward, go_on, stop)

    def effect(self, readers: Ints, action: Ints) -> Floats:
        """(3, readers, n): of taking each row's `action` (readers, n) where each reader stands."""
        (actions, rows), logistics = self._saved.shape, self.shortlist.logistics[readers]
        cell = action * rows + np.arange(rows)
        expected = self._expected.take(cell + (logistics * actions * rows)[:, None])
        ran = self.shortlist.ran[:, :actions].take(action + (readers * actions)[:, None])
        cost = self.shortlist.cost_of_reading[readers] + unpaid(self._cost.take(cell), ran)
        predicted = self._expected[logistics, self.reference] - expected
        parts = [self._saved.take(cell), predicted, cost - self._cost[self.reference]]
        if self._traced:
            parts.append(np.broadcast_to(action + (readers * actions)[:, None], cost.shape))
        return np.array(parts, cost.dtype)

    def along(self, effects: Floats, each: Floats) -> Floats:
        """(candidates, n): the sum over each row's path of something that `each` (n, sources) call takes."""
        reader, action = np.divmod(effects[3].astype(int), len(self._saved))
        ran, rows = self.shortlist.ran, np.arange(len(each))
        return (ran @ each.T)[reader, rows] + unpaid(each[rows, action], ran[reader, action])

    def blend(self, effect: Floats) -> Floats:
        """The loss before cost that an effect saves on each row. More rows trust predictions less."""
        return self._measured * effect[0] + (1 - self._measured) * effect[1]

    def saving(self, effect: Floats) -> Floats:
        return self.blend(effect) - self.weights.cost * effect[2]

    def plan(self, chain: int) -> Plan:
        readers = self.shortlist.chains[chain]
        family, last = readers[0].family, self.shortlist.links.shape[1] - 1
        level, moves, reached = FAMILIES[family].level, [], np.ones(len(self.outcomes), bool)
        for at, reader in enumerate(readers, last + 1 - len(readers)):
            among = self._worth_having(
                self.shortlist.links[chain, at], reached & ~self.goes_on[chain, at]
            )
            stop_if = self._forecast(chain, at) if at < last else None
            moves.append(Move(reader.needs, stop_if, reader, among if level == 2 else None))
            reached &= self.goes_on[chain, at]
        return Plan(family + "_chain" * (len(moves) > 1), level, tuple(moves))

    def _worth_having(self, reader: int, rows: Bools) -> tuple[str, ...]:
        """The actions that the given rows need. Nobody wants to run a model that adds next to nothing."""
        losses, actions = self._losses[reader][:, rows], self.outcomes.actions
        given = np.bincount(self.action[reader, rows], minlength=len(actions))
        enough = _NEXT_TO_NOTHING * max(self.weights[:2]) * len(rows)
        first, *others = np.argsort(-given, kind="stable")[: max((given > 0).sum(), 1)]
        kept, least = [first], losses[first]
        for action in others:
            if (least - (lower := np.minimum(least, losses[action]))).sum() > enough:
                kept, least = [*kept, action], lower
        return tuple(actions[action] for action in sorted(kept)) if rows.any() else actions

    def _features(self, chains: Ints, at: int) -> Floats:
        """(chains, 4, n): a few of the losses expected so far, which say whether to read on."""
        here, entering = self.shortlist.links[chains, at], self.shortlist.entering[chains]
        own, following = (self._losses[here, entering[:, place]] for place in (at, at + 1))
        return np.stack((self._least[here], own, following, self._mean_losses[here]), axis=1)

    def _forecast(self, chain: int, at: int) -> Forecast:
        offset, least, own, following, mean = self._forecasts[chain, at]
        slopes = np.full(len(self._saved), mean / len(self._saved))
        np.add.at(slopes, self.shortlist.entering[chain, at : at + 2], (own, following))
        offset, least = compact(np.array([offset, least]), 4).tolist()
        return Forecast(offset=offset, slopes=compact(slopes, 4), on_least=least)

    @cached_property
    def _mean_losses(self) -> Floats:
        return self._losses.mean(axis=1)


def _regress(features: Floats, saving: Floats) -> tuple[Floats, Bools]:
    """Ridge fits of K savings (K, n) on features (K, d, n): intercept and slopes; where it is positive."""
    features, saving = features.astype(float), saving.astype(float)
    centre, mean = features.mean(axis=2, keepdims=True), saving.mean(axis=1, keepdims=True)
    centred = features - centre
    gram = centred @ centred.mT
    # Relative to the features' size too, so that no slope is fitted to rounding noise.
    penalty = _RIDGE * np.trace(gram, axis1=1, axis2=2) / 4 + 1e-6 * (centre**2).sum(axis=(1, 2))
    gram += (penalty + 1e-30)[:, None, None] * np.eye(4)
    slopes = np.linalg.solve(gram, centred @ (saving - mean)[..., None]).mT
    onward = mean + (slopes @ centred)[:, 0] > 0
    return np.hstack((mean - (slopes @ centre)[:, 0], slopes[:, 0])), onward
