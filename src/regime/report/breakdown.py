"""What the average hides, in words: segments, latency, and what stands in a goal's way."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from regime.report import units
from regime.report.certificate import Assurance, claim, rows_to_certify, segment_name
from regime.report.documents.verdict import FirstTokenWaits, MeasuredController, SegmentChanges
from regime.report.sentences import listed
from regime.report.units import ABSENT, seconds
from regime.runtime.goal import Segment

_MOST_NAMED = 6  # segments in one sentence; more are counted


class _Losers(NamedTuple):
    """Segments that lose more than the goal allows."""

    adverb: str  # how sure that is
    segments: Sequence[Segment]

    @property
    def verb(self) -> str:
        return f"{self.adverb} lose" if len(self.segments) > 1 else f"{self.adverb} loses"


def segments(measured: MeasuredController) -> list[list[str]]:
    """Tabulate the segments, each category's largest loss first. Empty if there are none."""
    if not measured.segments:
        return []
    has_floors = any(changes.limit is not None for changes in measured.segments)
    header = ["segment", "rows", f"{measured.quality.heading}, change in points", "bill"]
    if has_floors:
        header.append("may lose")
    rows = [header]
    for changes in sorted(measured.segments, key=_by_category_and_loss):
        row = _segment_row(changes, measured)
        if has_floors:
            row.append(_floor_cell(changes, measured))
        rows.append(row)
    return rows


def _by_category_and_loss(changes: SegmentChanges) -> tuple[str, float]:
    return changes.column, changes.accuracy_change.estimate


def _segment_row(changes: SegmentChanges, measured: MeasuredController) -> list[str]:
    name = segment_name(changes.segment)
    for losers in _losers(measured):
        if changes.segment in losers.segments:
            name += f" ({losers.adverb} loses)"
    change = units.interval(changes.accuracy_change, units.points) if changes.rows else ABSENT
    bill = ABSENT if changes.bill_share is None else f"{changes.bill_share:.0%}"
    return [name, f"{changes.rows:,}", change, bill]


def _floor_cell(changes: SegmentChanges, measured: MeasuredController) -> str:
    floor = "" if changes.limit is None else units.limit("max_drop", changes.limit)
    if changes.segment in measured.kept_on_baseline:
        return f"{floor}, on the baseline"
    return floor


def qualified(standing: Assurance, measured: MeasuredController) -> Assurance:
    """Turn an all-clear into a caution, if a segment loses more than the goal allows."""
    clauses = [
        f"{_some_of(list(map(segment_name, losers.segments)))} {losers.verb} more"
        for losers in _losers(measured)
    ]
    if standing.tone != "good" or not clauses:
        return standing
    sentence = f"{standing.sentence} But {', and '.join(clauses)}."
    return Assurance(f"{standing.label}, on average only", sentence, "caution")


def warnings(measured: MeasuredController) -> Iterator[str]:
    """Warn of the segments that lose more than the goal allows, and say how to protect them."""
    losing = [*measured.losing, *measured.probably_losing]
    if not losing:
        return
    assert measured.goal and measured.segments
    limit = measured.goal.limit
    change_of = {changes.segment: changes.accuracy_change.estimate for changes in measured.segments}
    sentences = []
    for losers in _losers(measured):
        names = [
            f"{segment_name(segment)} ({units.points(change_of[segment])})"
            for segment in losers.segments
        ]
        allowed = units.limit("max_drop", limit)
        sentences.append(f"{_some_of(names)} {losers.verb} more than {allowed}.")
    yield " ".join([*sentences, _how_to_protect(losing, limit)])


def _how_to_protect(losing: Sequence[Segment], limit: float) -> str:
    if len(losing) == 1:
        whom = "it"
        targets = [f"{losing[0].column}={losing[0].level}"]
    else:
        whom = "each level"
        targets = list(dict.fromkeys(segment.column for segment in losing))
    flags = " ".join(f"--protect {target}:{units.exact(100 * limit)}%" for target in targets)
    return f"The goal is about the average; to give {whom} a floor, add {flags}."


def _losers(measured: MeasuredController) -> Iterator[_Losers]:
    if measured.losing:
        yield _Losers("clearly", measured.losing)
    if measured.probably_losing:
        yield _Losers("probably", measured.probably_losing)


def remarks(measured: MeasuredController) -> Iterator[str]:
    """Say which segments stay on the baseline, when tokens start, and what blocks the goal."""
    if measured.kept_on_baseline:
        kept = _some_of(list(map(segment_name, measured.kept_on_baseline)))
        yield (
            f"Kept on {measured.baseline}, as too fragile or too small to certify a saving: {kept}. "
            "So is any level that it has not learned from."
        )
    if measured.first_token:
        yield _about_first_token(measured.first_token, measured.baseline)
    if measured.obstacles:
        yield _about_obstacles(measured)


def _about_first_token(waits: FirstTokenWaits, baseline: str) -> str:
    times = f"{seconds(waits.p50)} for half of the callers, and {seconds(waits.p95)} for 95%"
    if waits.complete:
        baseline_times = f"{seconds(waits.baseline_p50)} and {seconds(waits.baseline_p95)}"
        return f"The first token comes within {times}; with {baseline}, within {baseline_times}."
    if waits.p95:
        return (
            "No first token comes until the calls that the controller reads are over. "
            f"That wait is at most {times}, where {baseline} has none. "
            "The table lacks the models' own first_token_seconds."
        )
    return (
        "For 95% of callers or more, the first token comes as soon as the answering model gives it."
    )


def _about_obstacles(measured: MeasuredController) -> str:
    """Say which constraints cannot be certified, and whether more rows would help."""
    claimed = claim([obstacle.constraint for obstacle in measured.obstacles], measured.quality)
    opening = f"What stands in the way: it cannot be shown that {claimed}."
    rows_needed = [obstacle.rows_needed or 0 for obstacle in measured.obstacles]
    if all(rows_needed):
        return f"{opening} {rows_to_certify(max(rows_needed), measured.n)}"
    return (
        f"{opening} That seems not to be so, and more rows would not help. "
        "It takes another limit, or another model."
    )


def _some_of(names: Sequence[str]) -> str:
    if len(names) <= _MOST_NAMED:
        return listed(names)
    return listed([*names[:_MOST_NAMED], f"{len(names) - _MOST_NAMED} more"])
