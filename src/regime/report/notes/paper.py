"""The notes that a verdict stores under the paper's protocol."""

from collections.abc import Iterator
from typing import Any

from regime.paper.protocol import PaperResults
from regime.report.notes.costs import cost_warning
from regime.runtime.names import TEXT


def paper_verdict(results: PaperResults) -> dict[str, Any]:
    """Return the paper's verdict.json: the protocol's figures, with their notes."""
    return results.figures | {"notes": list(_notes(results))}


def _notes(results: PaperResults) -> Iterator[str]:
    yield from results.reading_notes
    if results.cost_imbalance:
        yield cost_warning(results.cost_imbalance)
    if results.ignored_text:
        yield f"The paper's protocol ignores free text: {TEXT} was not used."
    if results.ignored_groups:
        yield "The paper's protocol ignores groups, so related rows can fall in different folds."
    if not results.has_signals:
        yield "The table has no signals, so every family is a fixed action."
