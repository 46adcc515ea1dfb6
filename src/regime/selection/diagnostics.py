"""The paper's diagnostics beside a choice: their premises, measured, and why the two may differ."""

from typing import Any

import numpy as np

from regime.arrays import Floats, Ints
from regime.parallel import one_thread
from regime.runtime.pricing import unpaid
from regime.selection import split
from regime.selection.choice import Choice
from regime.table.outcomes import Outcomes
from regime.theory.diagnostics import Measurements, least_trusted

_CELL_ROWS = 3  # as in the paper's routers, a smaller cell takes the best fixed action


def measure_signals(outcomes: Outcomes) -> Measurements:
    """The slow part, which knows no weights."""
    from regime.theory.measurements import feature_block, measure

    groups = outcomes.groups if outcomes.grouped else None
    with one_thread():  # here, since those imports bring thread pools of their own
        return measure(
            feature_block(outcomes.signals), outcomes.correct[:, outcomes.direct], groups
        )


def premises(choice: Choice, measured: Measurements, diagnostics: dict[str, Any]) -> dict[str, Any]:
    losses, outcomes = choice.losses, choice.table.outcomes
    means, folds = losses.mean(axis=0), split.folds(outcomes.groups)
    over_direct = diagnostics["instance_ceiling"]
    head_start = float(means[outcomes.direct] - means.min())
    cross_fitted = [cross_fitted_gain(losses, cells, folds) for cells in measured.cells.values()]
    return {
        "fallbacks": _fallbacks(choice, measured.score, diagnostics),
        # Both ceilings as gains over the best fixed action; the paper's Π2 one is over direct.
        "partition_ceiling": max([0.0, *cross_fitted]),
        "instance_ceiling": None if over_direct is None else max(over_direct - head_start, 0.0),
        "points": [
            {"needs": list(needs), "oracle_gain": _oracle_gain(choice, needs)}
            for needs in dict.fromkeys(reader.needs for reader in choice.shortlist.readers)
        ],
    }


def _oracle_gain(choice: Choice, needs: tuple[str, ...]) -> float:
    """What knowing every outcome would gain over the best fixed action, after paying to read `needs`."""
    outcomes, weights = choice.table.outcomes, choice.weights
    ran = np.isin(outcomes.sources, needs)
    cost = unpaid(outcomes.cost, ran[: len(outcomes.actions)])
    further = weights.loss(outcomes.correct, outcomes.risk, cost)
    least = further.min(axis=1) + weights.cost * (outcomes.source_cost @ ran)
    return float(choice.losses.mean(axis=0).min() - least.mean())


def cross_fitted_gain(losses: Floats, cells: Ints, folds: Ints) -> float:
    """A partition's gain over the best fixed action, with each cell's action chosen out of fold."""
    realised = np.empty(len(losses))
    for fold in range(split.FOLDS):
        train, test = folds != fold, np.flatnonzero(folds == fold)
        size = int(cells.max()) + 1
        totals = np.column_stack(
            [np.bincount(cells[train], column, size) for column in losses[train].T]
        )
        enough = np.bincount(cells[train], minlength=size) >= _CELL_ROWS
        action = np.where(enough, totals.argmin(axis=1), totals.sum(axis=0).argmin())
        realised[test] = losses[test, action[cells[test]]]
    return float(losses.mean(axis=0).min() - realised.mean())


def _fallbacks(
    choice: Choice, score: Floats | None, diagnostics: dict[str, Any]
) -> list[dict[str, Any]]:
    """For each other action, whether the least trusted direct answers are wrong often enough."""
    right, wrong = diagnostics["loss_right"], diagnostics["loss_wrong"]
    if score is None or right is None or wrong is None or wrong <= right:
        return []
    outcomes, losses = choice.table.outcomes, choice.losses
    tail = least_trusted(score, diagnostics["q"])
    precision = diagnostics["tail_precision"]
    found = []
    for index, action in enumerate(outcomes.actions):
        if index != outcomes.direct:
            break_even = float((losses[:, index].mean() - right) / (wrong - right))
            saved = (losses[tail, outcomes.direct] - losses[tail, index]).sum() / len(losses)
            found.append(
                {
                    "action": action,
                    "break_even": break_even,
                    "tail_precision": precision,
                    "clears": precision > break_even,
                    "gain_over_direct": float(saved),
                }
            )
    return found


def disagreement(verdict: dict[str, Any]) -> list[str]:
    """Sentences on why the class that the theory predicts is not the one chosen; none if it is."""
    predicted, chosen = verdict["predicted_class"], verdict["chosen"]["class"]
    diagnostics, checked = verdict["diagnostics"], verdict["premises"]
    direct = verdict["direct"]
    if predicted == chosen:
        return []
    if chosen == 3:
        return ["The theory's prediction does not look at prior.* columns, and a prior won."]

    reasons = []
    if predicted == 1 and checked["partition_ceiling"] < diagnostics["partition_ceiling"] / 2:
        reasons.append(
            f"The partition ceiling of {diagnostics['partition_ceiling']:.3f} is measured on the "
            f"rows that chose it. On other rows it is {checked['partition_ceiling']:.3f}."
        )
    if predicted == 2:
        if diagnostics["tail_precision"] < diagnostics["alpha"]:
            reasons.append(
                f"The theory takes {diagnostics['alpha']:.0%} of {direct}'s least trusted answers "
                f"to be wrong. Measured, {diagnostics['tail_precision']:.0%} are."
            )
        if checked["instance_ceiling"] < diagnostics["instance_ceiling"]:
            reasons.append(
                f"The instance-level ceiling of {diagnostics['instance_ceiling']:.3f} is a gain over "
                f"always {direct}. Over always {verdict['best_fixed']} it is {checked['instance_ceiling']:.3f}."
            )
    unaffordable = [
        point for point in checked["points"] if point["oracle_gain"] <= 0 and point["needs"]
    ]
    if predicted > chosen and unaffordable:
        reasons.append(
            "The theory reads every signal free of charge. Running "
            f"{' and '.join(unaffordable[0]['needs'])} first costs more than even an oracle would gain."
        )
    if predicted < chosen:
        reasons.append(
            "The theory does not weigh such a controller: it may use every action and every "
            "signal, over several steps."
        )
    elif verdict["goal"]:
        reasons.append("The theory looks for the least loss, and the choice answers to your goal.")
    else:
        rivals = [f["loss"] for f in verdict["families"].values() if f["class"] == predicted]
        if rivals:
            reasons.append(
                "The best candidate of the predicted class had a loss of "
                f"{min(rivals):.3f} on held-out rows, which is no reliable lead over the chosen "
                f"{verdict['families'][verdict['chosen']['family']]['loss']:.3f}."
            )
    return reasons or ["No candidate of the predicted class can be built from these signals."]
