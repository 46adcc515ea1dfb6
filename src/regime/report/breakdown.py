"""Segments, latency, and what stands in a goal's way, in words. For a verdict and an evaluation alike."""

from collections.abc import Iterator

from regime.report import units
from regime.report.certificate import Assurance, claim, rows_to_certify, segment_name
from regime.report.sentences import Document, listed
from regime.report.units import Quality, seconds
from regime.runtime.goal import Constraint, Segment

_NAMED = 6  # segments, in one sentence
_ADVERBS = {"losing": "clearly", "probably_losing": "probably"}


def segments(document: Document) -> list[list[str]]:
    """A table with its header, in which the largest loss of each category comes first. Or nothing."""
    if not (found := document.get("segments")):
        return []
    protected = any(own["limit"] is not None for own in found)
    kept = list(map(_name, document["kept_on_baseline"]))
    marks = {name: f" ({adverb} loses)" for adverb, names in _losers(document) for name in names}

    def row(own: Document) -> list[str]:
        name, share = _name(own), own["bill_share"]
        floor = "" if own["limit"] is None else units.limit("max_drop", own["limit"])
        floor += ", on the baseline" * (name in kept)
        change = units.interval(own["accuracy_change"], units.points)
        cells = [
            name + marks.get(name, ""),
            f"{own['rows']:,}",
            change if own["rows"] else "–",
        ]
        return [*cells, "–" if share is None else f"{share:.0%}", *[floor] * protected]

    header = ["segment", "rows", f"{Quality.of(document).heading}, change in points", "bill"]
    ordered = sorted(found, key=lambda own: (own["column"], own["accuracy_change"]["estimate"]))
    return [header + ["may lose"] * protected, *map(row, ordered)]


def qualified(standing: Assurance, document: Document) -> Assurance:
    """A certificate is not shown as all clear while a segment loses more than its goal allows."""
    losses = [f"{_some(names)} {_lose(names, adverb)}" for adverb, names in _losers(document)]
    if standing.tone != "good" or not losses:
        return standing
    sentence = f"{standing.sentence} But {' more, and '.join(losses)} more."
    return Assurance(f"{standing.label}, on average only", sentence, "caution")


def warnings(document: Document) -> Iterator[str]:
    if not (losing := [segment for key in _ADVERBS for segment in document.get(key) or ()]):
        return
    limit = document["goal"]["limit"]
    changes = {_name(row): row["accuracy_change"]["estimate"] for row in document["segments"]}
    losses = []
    for adverb, names in _losers(document):
        figures = [f"{name} ({units.points(changes[name])})" for name in names]
        losses.append(
            f"{_some(figures)} {_lose(names, adverb)} more than {units.limit('max_drop', limit)}."
        )
    if len(losing) == 1:
        whom = "it"
        protected = ["{column}={level}".format_map(losing[0])]
    else:
        whom = "each level"
        protected = list(dict.fromkeys(segment["column"] for segment in losing))
    flags = " ".join(f"--protect {name}:{units.exact(100 * limit)}%" for name in protected)
    yield f"{' '.join(losses)} The goal is about the average; to give {whom} a floor, add {flags}."


def _losers(document: Document) -> Iterator[tuple[str, list[str]]]:
    """How surely, and the names of the segments that so lose more than the goal allows."""
    for key, adverb in _ADVERBS.items():
        if losing := document.get(key):
            yield adverb, list(map(_name, losing))


def _lose(names: list[str], adverb: str) -> str:
    return f"{adverb} {'lose' if len(names) > 1 else 'loses'}"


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
