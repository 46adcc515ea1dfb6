"""Redraws a learned chain as one threshold a step, which a person can read and check.

candidates.py defines chains and plans, and crossfit.py defines an effect.
"""

from typing import NamedTuple

import numpy as np

from regime.arrays import Bools, Floats, Ints
from regime.runtime.encodings import dense
from regime.runtime.rules import Condition
from regime.selection.candidates import Move, Plan, SignalReader
from regime.selection.crossfit import CrossFit
from regime.selection.learning.partition import threshold
from regime.selection.learning.training import Training
from regime.theory import lattice


class _NumericSignals(NamedTuple):
    names: list[str]
    scores: Floats  # (names, n): their ranks, centred and of equal spread


def as_thresholds(crossfit: CrossFit, chain: int) -> tuple[Plan, Floats] | None:
    """Return the redrawn plan and its effect, or None if some step has no threshold worth testing.

    From the last step backwards, each step keeps the action that the learned chain takes most often
    there. It cuts the one signal that best tells when that action beats what follows.
    """
    actions = crossfit.outcomes.actions
    training = crossfit.shortlist.rows.training
    readers = crossfit.shortlist.chains[chain]
    links = crossfit.shortlist.links[chain, -len(readers) :]
    goes_on = crossfit.goes_on[chain, -len(readers) :]
    reaches = np.logical_and.accumulate([np.ones(len(training), bool), *goes_on[:-1]])

    def effect_of(action: int, step: int) -> Floats:
        return crossfit.effect(links[step : step + 1], np.array([[action]]))[:, 0]

    moves: list[Move] = []
    for step in reversed(range(len(readers))):
        needs = readers[step].needs
        is_last = step == len(readers) - 1
        taken = crossfit.action[links[step], reaches[step] & ~goes_on[step]]
        times_taken = np.bincount(taken, minlength=len(actions))
        # The last step has nothing to go on to, so it keeps a second action to hand over to.
        kept = np.argsort(-times_taken, kind="stable")[: 2 if is_last else 1].tolist()
        if not times_taken[kept[-1]]:
            return None
        if is_last:
            # It hands over to an action that has yet to run, also when the signal is missing.
            kept.sort(key=lambda action: actions[action] not in needs)
            onward = effect_of(kept[1], step)
            moves.append(Move(needs, None, actions[kept[1]]))

        stop = effect_of(kept[0], step)
        saving = crossfit.saving(stop - onward)
        condition = _best_cut(training, readers[step], saving, reaches[step])
        if condition is None:
            return None
        onward = np.where(condition.holds(training.batch), stop, onward)
        moves.insert(0, Move(needs, condition, actions[kept[0]]))

    family = "threshold_chain" if len(readers) > 1 else "threshold"
    return Plan(family, lattice.PARTITION, tuple(moves)), onward


def _best_cut(
    training: Training, reader: SignalReader, saving: Floats, reached: Bools
) -> Condition | None:
    """Return the threshold within which the `saving` of the `reached` rows adds up to most.

    It is on the signal that follows the saving most closely. It is None if no threshold does better
    than stopping always or never.
    """
    names, scores = training.once(("numbers", reader), lambda: _numeric_signals(training, reader))
    if not names or not reached.any():
        return None
    trend = scores @ ((saving - saving[reached].mean()) * reached)
    strongest = int(np.abs(trend).argmax())
    name = names[strongest]
    column = training.batch.columns[name]

    # Order the rows so that those on which stopping saves most tend to come first.
    order = training.once(("order", name), lambda: _known_in_order(column))
    order = order[reached[order]]
    if trend[strongest] > 0:
        order = order[::-1]
    values = column[order]
    saved_so_far = saving[order].cumsum()

    cuts = np.flatnonzero(values[1:] != values[:-1])
    if not len(cuts):
        return None
    cut = cuts[saved_so_far[cuts].argmax()]
    if saved_so_far[cut] <= max(saved_so_far[-1], 0):
        return None
    return threshold(name, values[cut : cut + 1], values[cut + 1 : cut + 2])


def _numeric_signals(training: Training, reader: SignalReader) -> _NumericSignals:
    names = [name for name in reader.signals if training.batch.kind(name) == "number"]
    scores = np.array([dense(training.batch, training.encodings([name]))[:, 0] for name in names])
    scores = scores.reshape(len(names), len(training))
    scores -= scores.mean(axis=1, keepdims=True)
    scores /= scores.std(axis=1, keepdims=True) + 1e-9
    return _NumericSignals(names, scores.astype(np.float32))


def _known_in_order(values: Floats) -> Ints:
    """Return the rows that have a value, from the lowest value up."""
    return np.argsort(values, kind="stable")[: (~np.isnan(values)).sum()]
