"""Measures how each candidate does on learning rows that it was not fitted to.

A `Shortlist` holds the predictions, which are slow to make and depend on no weight. A `CrossFit` prices
them at one set of weights, which is quick. In shapes, A is the number of actions and n that of rows.

An *effect* is what a candidate changes on each row, against always taking a reference action. A
*forecast* decides whether a chain stops or calls its next source. candidates.py defines readers and
chains.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from regime.arrays import Bools, Floats, Ints
from regime.runtime.policy import Forecast
from regime.runtime.pricing import Weights, unpaid
from regime.runtime.stored import compact
from regime.selection.candidates import Chain, LearningRows, Move, Plan, SignalReader
from regime.selection.learning.families import FAMILIES, logistic_family
from regime.table.outcomes import Outcomes
from regime.theory import lattice

# An *effect* is what a candidate changes on each row, against always taking a reference action. It is
# an array (parts, ..., n) with these parts.
MEASURED = 0  # the loss before cost that was saved: unbiased, but noisy
PREDICTED = 1  # the same as a logistic model predicts it: steady, but biased
EXTRA_COST = 2
_PATH = 3  # if it is traced: the reader at which the row stopped, times A, plus the action

_PREDICTIONS_WORTH = 1200  # predictions count as this many rows, against what really happened
_WORTH_AN_ACTION = 0.0005  # wrong answers a row. Nobody wants to run a model that saves fewer

# A forecast is a ridge regression of what reading on saves, on a few of the losses expected so far.
_FORECAST_FEATURES = 4
_FORECAST_DIGITS = 4  # more would only lengthen the controller's file
_RIDGE_OF_VARIANCE = 1e-3
_RIDGE_OF_SIZE = 1e-6  # so that no slope is fitted to the rounding noise of a constant feature


def standard_error(values: Floats, outcomes: Outcomes) -> Floats:
    """Return the standard error of the mean along the last axis, clustered by group."""
    centred = values - values.mean(axis=-1, keepdims=True)
    if outcomes.grouped:
        order = np.argsort(outcomes.groups, kind="stable")
        starts = np.flatnonzero(np.diff(outcomes.groups[order], prepend=-1))
        centred = np.add.reduceat(centred.take(order, axis=-1), starts, axis=-1)
    groups = centred.shape[-1]
    squares = np.einsum("...i,...i", centred, centred)
    return np.sqrt(squares * groups / max(groups - 1, 1)) / len(outcomes)


def _predict_unseen(rows: LearningRows, reader: SignalReader) -> Floats:
    """(3, A, n): each row's correctness, risk and cost, as predicted without its inner fold."""

    def predict() -> Floats:
        unseen = FAMILIES[reader.family].unseen(rows.training, reader.signals)
        return unseen.T.reshape(3, -1, len(rows)).astype(np.float32)

    return rows.training.once(("unseen", reader), predict)


def _logistic_for(rows: LearningRows, reader: SignalReader) -> SignalReader:
    """Return the logistic model that reads all that `reader` does. It predicts what `reader` gains."""
    logistic = rows.reader(logistic_family(FAMILIES[reader.family].level), reader.needs)
    assert logistic
    return logistic


@dataclass(frozen=True)
class Shortlist:
    """Candidates, with each learning row's outcomes as they are predicted without that row."""

    rows: LearningRows
    chains: tuple[Chain, ...]  # the candidates. A chain of one reader takes one step
    readers: tuple[SignalReader, ...]  # those of the chains, and then their logistic models
    unseen: Floats  # (readers, 3, A, n): the predicted correctness, risk and cost

    @classmethod
    def of(cls, rows: LearningRows, chains: Iterable[Chain]) -> "Shortlist":
        """Predict every row out of fold, by each of the chains' readers and its logistic model."""
        chains = tuple(dict.fromkeys(chains))
        in_chains = dict.fromkeys(reader for chain in chains for reader in chain)
        logistics = dict.fromkeys(_logistic_for(rows, reader) for reader in in_chains)
        readers = tuple(in_chains | logistics)
        unseen = np.array([_predict_unseen(rows, reader) for reader in readers], np.float32)
        unseen = unseen.reshape(-1, 3, len(rows.outcomes.actions), len(rows))  # even if it is empty
        return cls(rows, chains, readers, unseen)

    @cached_property
    def links(self) -> Ints:
        """(chains, places): each chain's readers by number.

        Shorter chains are padded with −1 on the left, so that every chain ends at the last place.
        """
        number = {reader: index for index, reader in enumerate(self.readers)}
        longest = max(map(len, self.chains), default=1)
        links = np.full((len(self.chains), longest), -1)
        for row, chain in zip(links, self.chains, strict=True):
            row[-len(chain) :] = [number[reader] for reader in chain]
        return links

    @cached_property
    def logistics(self) -> Ints:
        """(readers,): the number of each reader's logistic model."""
        logistics = (_logistic_for(self.rows, reader) for reader in self.readers)
        return np.array([self.readers.index(logistic) for logistic in logistics], int)

    @cached_property
    def ran(self) -> Bools:
        """(readers, sources): which sources have run by the time that each reader decides."""
        sources = self.rows.outcomes.sources
        flags = [source in reader.needs for reader in self.readers for source in sources]
        return np.array(flags, bool).reshape(-1, len(sources))

    @cached_property
    def cost_of_reading(self) -> Floats:
        """(readers, n): what those sources cost."""
        return (self.ran @ self.rows.outcomes.source_cost.T).astype(np.float32)

    @cached_property
    def newest_action(self) -> Ints:
        """(chains, places): an action that each reader has run, and the one before it had not.

        Where there is none, as for a probe, the cheapest action stands in.
        """
        outcomes = self.rows.outcomes
        ran = self.ran[self.links, : len(outcomes.actions)] & (self.links >= 0)[..., None]
        is_new = np.diff(ran, axis=1, prepend=False)
        last_new = is_new.shape[2] - 1 - is_new[..., ::-1].argmax(axis=2)
        return np.where(is_new.any(axis=2), last_new, outcomes.direct)


class CrossFit:
    """A shortlist at one set of weights: where each chain stops, and its effect on each row.

    Effects are against always taking the action numbered `reference`. If they are `traced`, they also
    record each row's path, for `along`.
    """

    def __init__(
        self, shortlist: Shortlist, weights: Weights, reference: int, *, traced: bool = False
    ) -> None:
        outcomes = shortlist.rows.outcomes
        rows = len(outcomes)
        self.shortlist = shortlist
        self.weights = weights
        self.reference = reference
        self.outcomes = outcomes
        self._traced = traced
        self._action_count = len(outcomes.actions)
        self._trust_in_measured = rows / (rows + _PREDICTIONS_WORTH)

        # What each reader expects of each action, (readers, A, n), and so which it takes, (readers, n).
        correct, risk, cost = shortlist.unseen.swapaxes(0, 1)
        paid = shortlist.ran[:, : self._action_count, None]
        self._expected_before_cost = weights.risk * risk - weights.correct * correct
        self._expected_loss = self._expected_before_cost + weights.cost * unpaid(cost, paid)
        self._least_loss = self._expected_loss.min(axis=1)
        self.action = self._expected_loss.argmin(axis=1)

        # What each action really did, (A, n).
        real_before_cost = (weights.risk * outcomes.risk - weights.correct * outcomes.correct).T
        saved = real_before_cost[reference] - real_before_cost
        self._saved = np.ascontiguousarray(saved, np.float32)
        self._cost = np.ascontiguousarray(outcomes.cost.T, np.float32)

        links = shortlist.links
        self.goes_on = np.zeros((*links.shape, rows), bool)  # (chains, places, n)
        self._forecasts = np.zeros((*links.shape, 1 + _FORECAST_FEATURES))
        self.effects = self._fit_stops()  # (parts, chains, n)

    def effect(self, readers: Ints, action: Ints) -> Floats:
        """(parts, readers, n): the effect of stopping at each reader, and taking each row's `action`."""
        shortlist = self.shortlist
        actions, rows = self._saved.shape
        logistics = shortlist.logistics[readers]
        # This is the search's inner loop, and flat indices are much faster than several axes.
        cell = action * rows + np.arange(rows)  # into (A, n)
        path = action + (readers * actions)[:, None]  # into (readers, A)

        expected = self._expected_before_cost.take(cell + (logistics * actions * rows)[:, None])
        predicted = self._expected_before_cost[logistics, self.reference] - expected
        has_run = shortlist.ran[:, :actions].take(path)
        cost = shortlist.cost_of_reading[readers] + unpaid(self._cost.take(cell), has_run)
        parts = [self._saved.take(cell), predicted, cost - self._cost[self.reference]]
        if self._traced:
            parts.append(np.broadcast_to(path, cost.shape))
        return np.array(parts, cost.dtype)

    def along(self, effects: Floats, per_call: Floats) -> Floats:
        """(candidates, n): total the cost or the time of each candidate's calls on each row.

        `per_call` is (n, sources). The effects must be `traced`.
        """
        reader, action = np.divmod(effects[_PATH].astype(int), self._action_count)
        ran = self.shortlist.ran
        rows = np.arange(len(per_call))
        for_reading = (ran @ per_call.T)[reader, rows]
        return for_reading + unpaid(per_call[rows, action], ran[reader, action])

    def blend(self, effect: Floats) -> Floats:
        """Estimate the loss before cost that an effect saves.

        It is a weighted mean of the measured and the predicted saving. With more rows, the measured
        one counts for more.
        """
        trust = self._trust_in_measured
        return trust * effect[MEASURED] + (1 - trust) * effect[PREDICTED]

    def saving(self, effect: Floats) -> Floats:
        """Estimate the loss that an effect saves, cost included."""
        return self.blend(effect) - self.weights.cost * effect[EXTRA_COST]

    def measured_saving(self, effect: Floats) -> Floats:
        """Return the loss that an effect really saved, cost included."""
        return effect[MEASURED] - self.weights.cost * effect[EXTRA_COST]

    def plan(self, chain: int) -> Plan:
        """Return the plan of the chain with this number, with a forecast at each step but the last."""
        readers = self.shortlist.chains[chain]
        family = readers[0].family
        level = FAMILIES[family].level
        places = self.shortlist.links.shape[1]
        moves = []
        reached = np.ones(len(self.outcomes), bool)
        for place, reader in enumerate(readers, places - len(readers)):
            goes_on = self.goes_on[chain, place]
            stop_if = self._forecast(chain, place) if place < places - 1 else None
            among = None
            if level == lattice.INSTANCE_LEVEL:
                among = self._actions_needed(self.shortlist.links[chain, place], reached & ~goes_on)
            moves.append(Move(reader.needs, stop_if, reader, among))
            reached &= goes_on
        if len(moves) > 1:
            family += "_chain"
        return Plan(family, level, tuple(moves))

    def _fit_stops(self) -> Floats:
        """Learn where each chain stops, from its last step backwards, and return their effects.

        It fills in `goes_on` and the forecasts.
        """
        links = self.shortlist.links
        of_stopping = self.effect(np.arange(len(self.shortlist.readers)), self.action)
        effects = of_stopping[:, links[:, -1]]
        for place in reversed(range(links.shape[1] - 1)):
            chains = np.flatnonzero(links[:, place] >= 0)
            stop = of_stopping[:, links[chains, place]]
            go_on = effects[:, chains]
            forecasts, goes_on = _regress(self._features(chains, place), self.saving(go_on - stop))
            self._forecasts[chains, place] = forecasts
            self.goes_on[chains, place] = goes_on
            effects[:, chains] = np.where(goes_on, go_on, stop)
        return effects

    def _actions_needed(self, reader: int, stops_here: Bools) -> tuple[str, ...]:
        """Return the actions that this reader should choose among, on the rows that stop at it.

        The commonest is kept. Each other is kept only if it lowers the expected loss enough.
        """
        actions = self.outcomes.actions
        if not stops_here.any():
            return actions
        losses = self._expected_loss[reader][:, stops_here]
        times_taken = np.bincount(self.action[reader, stops_here], minlength=len(actions))
        wrong_answer = max(self.weights.correct, self.weights.risk)
        enough = _WORTH_AN_ACTION * wrong_answer * len(stops_here)

        by_use = np.argsort(-times_taken, kind="stable")
        commonest, *others = by_use[: np.count_nonzero(times_taken)]
        kept = [commonest]
        least = losses[commonest]
        for action in others:
            least_with_it = np.minimum(least, losses[action])
            if (least - least_with_it).sum() > enough:
                kept.append(action)
                least = least_with_it
        return tuple(actions[action] for action in sorted(kept))

    def _features(self, chains: Ints, place: int) -> Floats:
        """(chains, 4, n): the losses, as they are expected at this place, that say whether to read on.

        They are the least, that of the action just run, that of the next to run, and the mean.
        """
        readers = self.shortlist.links[chains, place]
        newest = self.shortlist.newest_action[chains]
        just_run = self._expected_loss[readers, newest[:, place]]
        next_to_run = self._expected_loss[readers, newest[:, place + 1]]
        features = (self._least_loss[readers], just_run, next_to_run, self._mean_loss[readers])
        return np.stack(features, axis=1)

    def _forecast(self, chain: int, place: int) -> Forecast:
        """Restate the regression on `_features` as one on every action's expected loss."""
        offset, on_least, on_just_run, on_next, on_mean = self._forecasts[chain, place]
        slopes = np.full(self._action_count, on_mean / self._action_count)
        just_run_and_next = self.shortlist.newest_action[chain, place : place + 2]
        np.add.at(slopes, just_run_and_next, (on_just_run, on_next))
        offset, on_least = compact(np.array([offset, on_least]), _FORECAST_DIGITS).tolist()
        return Forecast(offset=offset, slopes=compact(slopes, _FORECAST_DIGITS), on_least=on_least)

    @cached_property
    def _mean_loss(self) -> Floats:
        return self._expected_loss.mean(axis=1)


def _regress(features: Floats, saving: Floats) -> tuple[Floats, Bools]:
    """Fit each chain's `saving` (chains, n) to its `features` (chains, d, n), by ridge regression.

    Returns the intercept and the slopes, (chains, 1 + d), and the rows where the fit is positive.
    """
    features = features.astype(float)
    saving = saving.astype(float)
    centre = features.mean(axis=2, keepdims=True)
    mean_saving = saving.mean(axis=1, keepdims=True)
    centred = features - centre

    gram = centred @ centred.mT
    penalty = _RIDGE_OF_VARIANCE * np.trace(gram, axis1=1, axis2=2) / _FORECAST_FEATURES
    penalty += _RIDGE_OF_SIZE * (centre**2).sum(axis=(1, 2))
    penalty += 1e-30  # solvable even if every feature is 0
    gram += penalty[:, None, None] * np.eye(_FORECAST_FEATURES)
    slopes = np.linalg.solve(gram, centred @ (saving - mean_saving)[..., None]).mT

    intercept = mean_saving - (slopes @ centre)[:, 0]
    is_positive = mean_saving + (slopes @ centred)[:, 0] > 0
    return np.hstack((intercept, slopes[:, 0])), is_positive
