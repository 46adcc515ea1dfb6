"""Segments, latency, and what stands in a goal's way, in words. For a verdict and an evaluation alike."""

from collections.abc import Iterator

from regime.report import units
from regime.report.certificate import claim, rows_to_certify, segment_name
from regime.report.sentences import Document, listed
from regime.report.units import Quality, seconds
from regime.runtime.goal import Constraint, Segment

_NAMED = 6  # segments, in one sentence


def segments(document: Document) -> list[list[str]]:
    """A table with its header, in which the largest loss of each category comes first. Or nothing."""
    if not (found := document.get("segments")):
        return []
    protected = any(own["limit"] is not None for own in found)
    kept, losing = (list(map(_name, document[key])) for key in ("kept_on_baseline", "losing"))

    def row(own: Document) -> list[str]:
        name, share = _name(own), own["bill_share"]
        floor = "" if own["limit"] is None else units.limit("max_drop", own["limit"])
        floor += ", on the baseline" * (name in kept)
        change = units.interval(own["accuracy_change"], units.points)
        cells = [
            name + " (loses)" * (name in losing),
            f"{own['rows']:,}",
            change if own["rows"] else "–",
        ]
        return [*cells, "–" if share is None else f"{share:.0%}", *[floor] * protected]

    header = ["segment", "rows", f"{Quality.of(document).heading}, change in points", "bill"]
    ordered = sorted(found, key=lambda own: (own["column"], own["accuracy_change"]["estimate"]))
    return [header + ["may lose"] * protected, *map(row, ordered)]


def warnings(document: Document) -> Iterator[str]:
    if not (losing := document.get("losing")):
        return
    limit, first = document["goal"]["limit"], losing[0]
    changes = {_name(own): own["accuracy_change"]["estimate"] for own in document["segments"]}
    named = [f"{name} ({units.points(changes[name])})" for name in map(_name, losing)]
    what = first["column"] if len(losing) > 1 else f"{first['column']}={first['level']}"
    yield (
        f"{_some(named)} clearly {'lose' if len(losing) > 1 else 'loses'} more than "
        f"{units.limit('max_drop', limit)}. The goal is about the average; to give "
        f"{'each level' if len(losing) > 1 else 'it'} a floor, add --protect {what}:{units.exact(100 * limit)}%."
    )


def remarks(document: Document) -> Iterator[str]:
    baseline = document["against"]["baseline"]
    if kept := list(map(_name, document.get("kept_on_baseline") or ())):
        yield (
            f"Kept on {baseline}, as too fragile or too small to certify a saving: {_some(kept)}. "
            "So is any level that it has not learned from."
        )
    if first := document.get("first_token"):
        times = (
            f"{seconds(first['p50'])} for half of the callers, and {seconds(first['p95'])} for 95%"
        )
        if first["complete"]:
            theirs = f"{seconds(first['baseline_p50'])} and {seconds(first['baseline_p95'])}"
            yield f"The first token comes within {times}; with {baseline}, within {theirs}."
        elif first["p95"]:
            yield (
                f"No first token comes until the calls that the controller reads are over. That wait is at most "
                f"{times}, where {baseline} has none. The table lacks the models' own first_token_seconds."
            )
        else:
            yield "For 95% of callers or more, the first token comes as soon as the answering model gives it."
    yield from _obstacles(document)


def _obstacles(verdict: Document) -> Iterator[str]:
    if not (found := verdict.get("obstacles")):
        return
    constraints = [Constraint.model_validate(own["constraint"]) for own in found]
    needed = [own["rows_needed"] for own in found]
    said = f"What stands in the way: it cannot be shown that {claim(constraints, Quality.of(verdict))}."
    if all(needed):
        yield f"{said} {rows_to_certify(max(needed), verdict['n'])}"
    else:
        yield f"{said} That seems not to be so, and more rows would not help. It takes another limit, or another model."


def _name(own: Document) -> str:
    return segment_name(Segment(column=own["column"], level=own["level"]))


def _some(names: list[str]) -> str:
    more = [f"{len(names) - _NAMED} more"] * (len(names) > _NAMED)
    return listed([*names[:_NAMED], *more])
