"""The notes that evaluation.json stores."""

from collections.abc import Iterator

from regime.runtime.conditions import cut_short
from regime.selection.evaluation.new_table import (
    EvaluationCaveats,
    EvaluationFigures,
    EvaluationFile,
)


def evaluation_file(figures: EvaluationFigures, caveats: EvaluationCaveats) -> EvaluationFile:
    """Return evaluation.json: the figures, with their caveats in words."""
    return EvaluationFile(**dict(figures), notes=list(_notes(caveats)))


def _notes(caveats: EvaluationCaveats) -> Iterator[str]:
    if caveats.seen_rows == caveats.table_rows:
        yield (
            "These are the rows that the controller was made from, so they certify nothing, and its "
            "accuracy on them may be too high. Evaluate it on other rows."
        )
    elif caveats.seen_rows:
        yield (
            f"{caveats.seen_rows:,} of the table's {caveats.table_rows:,} rows were left out, as the "
            "controller was, or may have been, made from them."
        )
    if caveats.unknown_actions:
        yield (
            "Left out of every comparison, as the controller does not know them: "
            f"{', '.join(caveats.unknown_actions)}. To weigh them, select again."
        )
    if caveats.lacks_cost_unit:
        yield (
            "The controller's own cost unit is not known, so its cost weight is applied to this "
            "table's costs as they stand."
        )
    if not caveats.can_recognise_rows:
        yield (
            "The rows that the controller was made from cannot be told from others, so these are "
            "taken to be new."
        )
    for action, count in caveats.rivals_cut_short.items():
        yield cut_short(action, count)
    for new in caveats.new_levels:
        yield (
            f"{new.rows:,} rows have a level of {new.column} that the controller has not seen, such as "
            f"{new.example!r}. They went to the baseline."
        )
    yield from caveats.reading_notes
