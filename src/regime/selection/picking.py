"""Picks the candidate to trust by weights, from how each did on rows that it was not fitted to."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from regime.arrays import Floats
from regime.runtime.pricing import Weights, cheapest, tie
from regime.selection.candidates import LearningRows, Pick, Plan, steps_of
from regime.selection.crossfit import EXTRA_COST, PREDICTED, CrossFit, Shortlist, standard_error
from regime.selection.learning.families import FAMILIES
from regime.selection.thresholds import as_thresholds

# In standard errors of a candidate's gain.
_NOISE = 2.0  # how far the predicted gain may be from the measured one, and still be believed
CAUTION = 1.0  # how far ahead of the best fixed action it must be
_SIMPLICITY = 0.1  # how far behind the best candidate a simpler one may be, and still win

_CLEAR_OF_A_TIE = 1e3  # effects are in single precision, so a lead must be this many ties wide
_REDRAWN = 3  # how many of the best logistic chains are also tried as thresholds


class Complexity(NamedTuple):
    """Of two candidates that do about as well, the one that sorts first here wins."""

    level: int
    steps: int
    place_in_families: int

    @classmethod
    def of(cls, family: str, steps: int) -> "Complexity":
        return cls(FAMILIES[family].level, steps, list(FAMILIES).index(family))


class Candidates(NamedTuple):
    """The candidates that compete at one set of weights."""

    effects: Floats  # (parts, candidates, n)
    plans: list[Callable[[], Plan]]  # made on demand, as often only the winner's is wanted
    complexity: list[Complexity]


class Gains(NamedTuple):
    """Each candidate's gain over the reference action."""

    cautious: Floats  # the estimate that candidates are ranked by
    measured: Floats
    error: Floats  # the standard error of the measured gain


def pick(shortlist: Shortlist, weights: Weights, steps: int) -> Pick:
    """Pick the simplest candidate among the best, or the best fixed action if none is ahead of it."""
    fixed = best_fixed(shortlist.rows, weights)
    crossfit = CrossFit(shortlist, weights, fixed)
    effects, plans, complexity = candidates(crossfit, steps)
    cautious, measured, error = gains_of(crossfit, effects)
    ahead = (cautious > _CLEAR_OF_A_TIE * tie(weights)) & (measured > 0)
    if not ahead.any():
        return Pick(Plan.always(shortlist.rows.outcomes.actions[fixed]), weights)
    best = np.where(ahead, cautious, -np.inf).argmax()
    close = np.flatnonzero(ahead & (cautious >= cautious[best] - _SIMPLICITY * error[best]))
    winner = min(close, key=lambda index: (complexity[index], -cautious[index]))
    return Pick(plans[winner](), weights)


def best_fixed(rows: LearningRows, weights: Weights) -> int:
    """Return the number of the action that has the least mean loss."""
    correct, risk, cost = rows.training.constant.outcomes.reshape(3, -1)
    return int(cheapest(weights.loss(correct, risk, cost), weights))


def gains_of(crossfit: CrossFit, effects: Floats) -> Gains:
    """Estimate each candidate's gain over the reference action: cautiously, and as measured.

    Until there are many rows, the predicted gain ranks candidates better than the measured one. So
    the cautious gain is the predicted one, held within the measured one's noise, less a standard
    error.
    """
    weights = crossfit.weights
    means = effects.mean(axis=2, dtype=float)
    measured = crossfit.measured_saving(means)
    predicted = means[PREDICTED] - weights.cost * means[EXTRA_COST]
    error = standard_error(crossfit.measured_saving(effects), crossfit.outcomes)
    believed = np.clip(predicted, measured - _NOISE * error, measured + _NOISE * error)
    # An error of 0 means that nothing went wrong yet, not that nothing can.
    doubt = np.hypot(error, weights.correct / effects.shape[2])
    return Gains(believed - CAUTION * doubt, measured, error)


def candidates(crossfit: CrossFit, steps: int) -> Candidates:
    """Return the chains that `steps` allows, and then the best of them redrawn as thresholds."""
    chains = crossfit.shortlist.chains
    allowed = [index for index, chain in enumerate(chains) if steps_of(chain) <= steps]
    effects = crossfit.effects[:, allowed]
    plans: list[Callable[[], Plan]] = [partial(crossfit.plan, index) for index in allowed]
    complexity = [Complexity.of(chains[index][0].family, len(chains[index])) for index in allowed]
    if not tie(crossfit.weights):  # the weights give a threshold nothing to gain
        return Candidates(effects, plans, complexity)

    best_first = np.argsort(-gains_of(crossfit, effects).cautious, kind="stable")
    ranked = [allowed[place] for place in best_first]
    logistic = [index for index in ranked if chains[index][0].family == "logistic"]
    for index in logistic[:_REDRAWN]:
        if redrawn := as_thresholds(crossfit, index):
            plan, effect = redrawn
            effects = np.concatenate((effects, effect[:, None]), axis=1)
            plans.append(partial(Plan, *plan))
            complexity.append(Complexity.of("threshold", len(chains[index])))
    return Candidates(effects, plans, complexity)
