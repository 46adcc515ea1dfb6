"""The sentences that a verdict stores: its notes, and why the theory and the choice differ."""

from collections.abc import Iterator

from regime.report.notes.costs import cost_warning
from regime.runtime.conditions import cut_short
from regime.selection.diagnostics import Premises
from regime.selection.verdict import Conclusion, TableCaveats, VerdictFigures, VerdictFile
from regime.theory import lattice
from regime.theory.diagnostics import Diagnostics


def verdict_file(conclusion: Conclusion) -> VerdictFile:
    """Return verdict.json: the conclusion's figures, with their sentences."""
    figures = conclusion.figures
    return VerdictFile(
        **dict(figures),
        disagreement=_disagreement(figures, conclusion.diagnostics, conclusion.premises),
        notes=list(dict.fromkeys(_notes(conclusion.caveats))),
    )


def _notes(caveats: TableCaveats) -> Iterator[str]:
    yield from caveats.reading_notes
    if caveats.cost_imbalance:
        yield cost_warning(caveats.cost_imbalance)
    for action, count in caveats.cut_short.items():
        yield cut_short(action, count)
    if not caveats.has_signals:
        yield "The table has no signals, so only fixed actions were compared."
    if caveats.oracles:
        yield f"Derived from the answer, so never read: {', '.join(caveats.oracles)}."


def _disagreement(
    figures: VerdictFigures, diagnostics: Diagnostics, premises: Premises
) -> list[str]:
    """Say why the class that the theory predicts is not the one chosen. Says nothing if it is."""
    predicted = figures.predicted_class
    chosen = figures.chosen.level
    if predicted == chosen:
        return []
    if chosen == lattice.PRIOR_GATED:
        return ["The theory's prediction does not look at prior.* columns, and a prior won."]
    if predicted == lattice.PARTITION:
        reasons = list(_doubts_of_a_partition(diagnostics, premises))
    elif predicted == lattice.INSTANCE_LEVEL:
        reasons = list(_doubts_of_an_instance_level_model(figures, diagnostics, premises))
    else:
        reasons = []

    if predicted < chosen:
        reasons.append(
            "The theory does not weigh such a controller: it may use every action and every "
            "signal, over several steps."
        )
    else:
        reasons += _reasons_for_a_lower_class(figures, premises)
    return reasons or ["No candidate of the predicted class can be built from these signals."]


def _doubts_of_a_partition(diagnostics: Diagnostics, premises: Premises) -> Iterator[str]:
    if premises.partition_ceiling < diagnostics.partition_ceiling / 2:
        yield (
            f"The partition ceiling of {diagnostics.partition_ceiling:.3f} is measured on the "
            f"rows that chose it. On other rows it is {premises.partition_ceiling:.3f}."
        )


def _doubts_of_an_instance_level_model(
    figures: VerdictFigures, diagnostics: Diagnostics, premises: Premises
) -> Iterator[str]:
    # The theory predicts this class only where it could measure all of these.
    assert diagnostics.alpha is not None and diagnostics.tail_precision is not None
    assert diagnostics.instance_ceiling is not None and premises.instance_ceiling is not None
    direct = figures.direct
    if diagnostics.tail_precision < diagnostics.alpha:
        yield (
            f"The theory takes {diagnostics.alpha:.0%} of {direct}'s least trusted answers "
            f"to be wrong. Measured, {diagnostics.tail_precision:.0%} are."
        )
    if premises.instance_ceiling < diagnostics.instance_ceiling:
        yield (
            f"The instance-level ceiling of {diagnostics.instance_ceiling:.3f} is a gain over "
            f"always {direct}. Over always {figures.best_fixed} it is {premises.instance_ceiling:.3f}."
        )


def _reasons_for_a_lower_class(figures: VerdictFigures, premises: Premises) -> Iterator[str]:
    unaffordable = [point for point in premises.points if point.oracle_gain <= 0 and point.needs]
    if unaffordable:
        yield (
            "The theory reads every signal free of charge. Running "
            f"{' and '.join(unaffordable[0].needs)} first costs more than even an oracle would gain."
        )
    families = figures.families
    predicted = figures.predicted_class
    rival_losses = [family.loss for family in families.values() if family.level == predicted]
    if figures.goal:
        yield "The theory looks for the least loss, and the choice answers to your goal."
    elif rival_losses:
        yield (
            "The best candidate of the predicted class had a loss of "
            f"{min(rival_losses):.3f} on held-out rows, which is no reliable lead over the chosen "
            f"{families[figures.chosen.family].loss:.3f}."
        )
