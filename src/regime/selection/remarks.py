"""The sentences that a verdict stores: its notes, and why the theory and the choice differ."""

from collections.abc import Iterator, Mapping

from regime.runtime.conditions import cut_short
from regime.selection.choice import ControllerChoice
from regime.selection.diagnostics import Premises
from regime.selection.family_figures import FamilyFigures
from regime.table.outcomes import cost_warnings
from regime.theory import lattice
from regime.theory.diagnostics import Diagnosis, Diagnostics


def notes(choice: ControllerChoice) -> Iterator[str]:
    """Yield what the reader should know about the table."""
    outcomes = choice.table.outcomes
    yield from outcomes.notes
    if not choice.request.limit:
        yield from cost_warnings(outcomes, choice.request.weights)
        for action, count in outcomes.conditions.cut_short.items():
            yield cut_short(action, count)
    if not choice.table.rows.batch.columns:
        yield "The table has no signals, so only fixed actions were compared."
    if oracles := list(outcomes.oracles):
        yield f"Derived from the answer, so never read: {', '.join(oracles)}."


def disagreement(
    choice: ControllerChoice,
    theory: Diagnosis,
    premises: Premises,
    families: Mapping[str, FamilyFigures],
) -> list[str]:
    """Say why the class that the theory predicts is not the one chosen. Says nothing if it is."""
    predicted = theory.predicted_class
    chosen = choice.pick.plan.level
    if predicted == chosen:
        return []
    if chosen == lattice.PRIOR_GATED:
        return ["The theory's prediction does not look at prior.* columns, and a prior won."]
    if predicted == lattice.PARTITION:
        reasons = list(_doubts_of_a_partition(theory.diagnostics, premises))
    elif predicted == lattice.INSTANCE_LEVEL:
        reasons = list(_doubts_of_an_instance_level_model(choice, theory.diagnostics, premises))
    else:
        reasons = []

    if predicted < chosen:
        reasons.append(
            "The theory does not weigh such a controller: it may use every action and every "
            "signal, over several steps."
        )
    else:
        reasons += _reasons_for_a_lower_class(choice, predicted, premises, families)
    return reasons or ["No candidate of the predicted class can be built from these signals."]


def _doubts_of_a_partition(diagnostics: Diagnostics, premises: Premises) -> Iterator[str]:
    if premises.partition_ceiling < diagnostics.partition_ceiling / 2:
        yield (
            f"The partition ceiling of {diagnostics.partition_ceiling:.3f} is measured on the "
            f"rows that chose it. On other rows it is {premises.partition_ceiling:.3f}."
        )


def _doubts_of_an_instance_level_model(
    choice: ControllerChoice, diagnostics: Diagnostics, premises: Premises
) -> Iterator[str]:
    # The theory predicts this class only where it could measure all of these.
    assert diagnostics.alpha is not None and diagnostics.tail_precision is not None
    assert diagnostics.instance_ceiling is not None and premises.instance_ceiling is not None
    outcomes = choice.table.outcomes
    direct = outcomes.actions[outcomes.direct]
    if diagnostics.tail_precision < diagnostics.alpha:
        yield (
            f"The theory takes {diagnostics.alpha:.0%} of {direct}'s least trusted answers "
            f"to be wrong. Measured, {diagnostics.tail_precision:.0%} are."
        )
    if premises.instance_ceiling < diagnostics.instance_ceiling:
        yield (
            f"The instance-level ceiling of {diagnostics.instance_ceiling:.3f} is a gain over "
            f"always {direct}. Over always {choice.best_fixed} it is {premises.instance_ceiling:.3f}."
        )


def _reasons_for_a_lower_class(
    choice: ControllerChoice,
    predicted: int,
    premises: Premises,
    families: Mapping[str, FamilyFigures],
) -> Iterator[str]:
    unaffordable = [point for point in premises.points if point.oracle_gain <= 0 and point.needs]
    if unaffordable:
        yield (
            "The theory reads every signal free of charge. Running "
            f"{' and '.join(unaffordable[0].needs)} first costs more than even an oracle would gain."
        )
    rival_losses = [family.loss for family in families.values() if family.level == predicted]
    if choice.request.limit:
        yield "The theory looks for the least loss, and the choice answers to your goal."
    elif rival_losses:
        yield (
            "The best candidate of the predicted class had a loss of "
            f"{min(rival_losses):.3f} on held-out rows, which is no reliable lead over the chosen "
            f"{families[choice.pick.plan.name].loss:.3f}."
        )
