"""Π1 over several steps: a learned candidate redrawn as one threshold a step, for people to read."""

from typing import NamedTuple

import numpy as np

from regime.arrays import Bools, Floats, Ints
from regime.learning.partition import threshold
from regime.learning.training import Training
from regime.runtime.encodings import dense
from regime.runtime.rules import Condition
from regime.selection.candidates import Move, Plan, Reader
from regime.selection.crossfit import CrossFit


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
