"""By weights: which candidate to trust, given how each did on rows that it was not fitted to."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from regime.arrays import Floats
from regime.learning.families import FAMILIES
from regime.runtime.pricing import cheapest, tie
from regime.runtime.weights import Weights
from regime.selection.candidates import LearningRows, Pick, Plan, steps_of
from regime.selection.crossfit import CrossFit, Shortlist, standard_error
from regime.selection.thresholds import as_thresholds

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
