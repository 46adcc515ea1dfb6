"""By weights: which candidate to trust, given how each did on rows that it was not fitted to."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from regime.arrays import Bools, Floats, Ints
from regime.learning.families import FAMILIES
from regime.learning.partition import threshold
from regime.learning.training import Training
from regime.runtime.encodings import dense
from regime.runtime.pricing import Weights, cheapest, tie
from regime.runtime.rules import Condition
from regime.selection.candidates import LearningRows, Move, Pick, Plan, Reader, steps_of
from regime.selection.crossfit import CrossFit, Shortlist, standard_error

# In standard errors of a candidate's gain.
_NOISE = 2.0  # how far the predicted gain may be from the measured one, and still be believed
CAUTION = 1.0  # how far ahead of the best fixed action it must be
_SIMPLICITY = 0.1  # how far behind the best candidate a simpler one may be, and still win

_REDRAWN = 3  # the best learned candidates that are also tried as thresholds


class Candidates(NamedTuple):
    """Those that compete at one weight vector."""

    effects: Floats  # (3, candidates, n)
    plans: list[Callable[[], Plan]]  # made on demand, as only the winner's is wanted
    complexity: list[tuple[int, ...]]


class Scored(NamedTuple):
    """Of each candidate's gain."""

    score: Floats  # a cautious estimate, which it is ranked by
    measured: Floats
    error: Floats


def pick(shortlist: Shortlist, weights: Weights, steps: int) -> Pick:
    fixed = best_fixed(shortlist.rows, weights)
    crossfit = CrossFit(shortlist, weights, fixed)
    effects, plans, complexity = candidates(crossfit, steps)
    score, measured, error = scored(crossfit, effects)
    if not (ahead := (score > 1e3 * tie(weights)) & (measured > 0)).any():
        return Pick(Plan.always(shortlist.rows.outcomes.actions[fixed]), weights)
    best = np.where(ahead, score, -np.inf).argmax()
    close = np.flatnonzero(ahead & (score >= score[best] - _SIMPLICITY * error[best]))
    winner = min(close, key=lambda index: (complexity[index], -score[index]))
    return Pick(plans[winner](), weights)


def best_fixed(rows: LearningRows, weights: Weights) -> int:
    correct, risk, cost = rows.training.constant.outcomes.reshape(3, -1)
    return int(cheapest(weights.loss(correct, risk, cost), weights))


def scored(crossfit: CrossFit, effects: Floats) -> Scored:
    """The predicted gain ranks candidates better than the measured one, until there are many rows."""
    weights, means = crossfit.weights, effects.mean(axis=2, dtype=float)
    measured, predicted = means[:2] - weights.cost * means[2]
    error = standard_error(effects[0] - weights.cost * effects[2], crossfit.outcomes)
    # An error of 0 means that nothing went wrong yet, not that nothing can.
    doubt = np.hypot(error, weights.correct / effects.shape[2])
    gain = np.clip(predicted, measured - _NOISE * error, measured + _NOISE * error)
    return Scored(gain - CAUTION * doubt, measured, error)


def candidates(crossfit: CrossFit, steps: int) -> Candidates:
    chains, order = crossfit.shortlist.chains, list(FAMILIES)
    allowed = [index for index, chain in enumerate(chains) if steps_of(chain) <= steps]
    effects = crossfit.effects[:, allowed]
    plans: list[Callable[[], Plan]] = [partial(crossfit.plan, index) for index in allowed]
    complexity: list[tuple[int, ...]] = [
        (FAMILIES[c[0].family].level, len(c), order.index(c[0].family))
        for c in (chains[index] for index in allowed)
    ]
    ranked = (allowed[at] for at in np.argsort(-scored(crossfit, effects).score, kind="stable"))
    learned = [index for index in ranked if chains[index][0].family == "logistic"][:_REDRAWN]
    for index in learned if tie(crossfit.weights) else ():
        if redrawn := as_thresholds(crossfit, index):
            effects = np.concatenate((effects, redrawn[1][:, None]), axis=1)
            plans.append(partial(Plan, *redrawn[0]))
            complexity.append((1, len(chains[index]), order.index("threshold")))
    return Candidates(effects, plans, complexity)


class _Numbers(NamedTuple):
    """The numeric signals that a reader has."""

    names: list[str]
    scores: Floats  # (names, n) their ranks, centred and of equal spread


def as_thresholds(crossfit: CrossFit, chain: int) -> tuple[Plan, Floats] | None:
    """The plan and its effect (3, n). None if some step has no threshold worth testing.

    From the last step backwards, each keeps the action that the learned chain gives most often
    there, and cuts the one signal that best tells when that beats what follows.
    """
    shortlist, actions = crossfit.shortlist, crossfit.outcomes.actions
    training, readers = shortlist.rows.training, shortlist.chains[chain]
    links, goes_on = (own[chain, -len(readers) :] for own in (shortlist.links, crossfit.goes_on))
    reaches = np.logical_and.accumulate([np.ones(len(training), bool), *goes_on[:-1]])
    moves: list[Move] = []
    for at in reversed(range(len(readers))):
        here, needs = links[at : at + 1], readers[at].needs
        given = np.bincount(
            crossfit.action[here[0], reaches[at] & ~goes_on[at]], minlength=len(actions)
        )
        likeliest = np.argsort(-given, kind="stable")[: 1 if moves else 2].tolist()
        if not given[likeliest[-1]]:
            return None
        # The dearer of the last two is the one to hand over to, also when the signal is missing.
        likeliest = sorted(likeliest, key=lambda action: actions[action] not in needs)
        stop, *last = (crossfit.effect(here, np.array([[action]]))[:, 0] for action in likeliest)
        if last:
            effect, moves = last[0], [Move(needs, None, actions[likeliest[1]])]
        condition = _best_cut(training, readers[at], crossfit.saving(stop - effect), reaches[at])
        if condition is None:
            return None
        effect = np.where(condition.holds(training.batch), stop, effect)
        moves.insert(0, Move(needs, condition, actions[likeliest[0]]))
    return Plan("threshold_chain" if len(readers) > 1 else "threshold", 1, tuple(moves)), effect


def _best_cut(training: Training, reader: Reader, saving: Floats, rows: Bools) -> Condition | None:
    """The threshold within which `saving` adds up to most, over the given rows."""
    names, scores = training.once(("numbers", reader), lambda: _numbers(training, reader))
    if not names or not rows.any():
        return None
    trend = scores @ ((saving - saving[rows].mean()) * rows)
    name = names[best := int(np.abs(trend).argmax())]
    order = training.once(("order", name), lambda: _rising(training.batch.columns[name]))
    order = order[rows[order]][:: -1 if trend[best] > 0 else 1]
    values, saved = training.batch.columns[name][order], saving[order].cumsum()
    cuts = np.flatnonzero(values[1:] != values[:-1])
    if not len(cuts):
        return None
    cut = cuts[saved[cuts].argmax()]
    if saved[cut] <= max(saved[-1], 0):
        return None
    return threshold(name, values[cut : cut + 1], values[cut + 1 : cut + 2])


def _numbers(training: Training, reader: Reader) -> _Numbers:
    names = [name for name in reader.signals if training.batch.kind(name) == "number"]
    scores = np.array([dense(training.batch, training.encodings([name]))[:, 0] for name in names])
    scores = scores.reshape(len(names), len(training))
    scores -= scores.mean(axis=1, keepdims=True)
    return _Numbers(names, (scores / (scores.std(axis=1, keepdims=True) + 1e-9)).astype(np.float32))


def _rising(values: Floats) -> Ints:
    return np.argsort(values, kind="stable")[: (~np.isnan(values)).sum()]
