"""A certificate in words: the same ones for a verdict, an evaluation and the monitor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from regime.report import units
from regime.report.units import Quality
from regime.runtime.certificate import Certificate, GradedBy
from regime.runtime.goal import Constraint, Segment

Tone = Literal["good", "plain", "caution", "bad"]
_NAMED = 3  # segments
_SELECT_AGAIN = (
    "That tested a controller on the rows that chose it, and so certified too often: select again."
)


@dataclass(frozen=True)
class Assurance:
    """How sure it is."""

    label: str
    sentence: str
    tone: Tone


def assurance(found: Certificate, rows: int = 0) -> Assurance:
    """`rows` is the size of the table, if there is one."""
    sure, live = f"With {units.confidence(found.delta)} confidence", found.anytime
    quality = Quality.stated_by(found)
    claimed = claim(found.checks, quality)
    source = graded_by(found.graded_by, found.grader, found.labels, audited=found.audited)
    graders = f" That is{source}." if found.graded_by not in (None, "table") else ""
    if found.status == "holds" and not (live or found.rows or found.graded_by):
        return Assurance("Certified by an earlier release", _SELECT_AGAIN, "caution")
    if found.status == "holds":
        scope = "the traffic so far" if live else "new inputs like these"
        said = f"{sure} {claimed}, on {scope}.{_assumption(found)}"
        return Assurance(f"{'Holds' if live else 'Certified'}{source}", said, "good")
    if found.status == "fails":
        broken = claim([check for check in found.checks if check.status == "fails"], quality)
        said = f"{sure} it {'has not stayed' if live else 'is not'} true that {broken}."
        return Assurance("Fails", f"{said}{graders}", "bad")
    open_ = [check for check in found.checks if check.status != "holds"]
    if any(check.segment or check.seconds for check in found.checks) and open_:
        claimed = claim(open_, quality)
    said = f"It is not yet shown that {claimed}."
    if needed := found.rows_needed:
        counted = "sampled" if found.checks[0].figure == "bill_share" else "graded"
        more = f"About {needed:,} more {counted} requests would tell."
        said += f" {more if live else rows_to_certify(needed, rows)}"
    if found.largest_group > 1:
        said += f" A group of {found.largest_group:,} rows could go wrong at once, which makes the test stricter."
    return Assurance("Not yet known" if live else "Not certified", f"{said}{graders}", "caution")


def graded_by(source: GradedBy | None, grader: str | None, labels: int, *, audited: bool) -> str:
    """Whose grades a certificate takes as true, as words that follow "Certified"."""
    if source is None:  # an earlier release did not record that
        return ""
    if source == "labels":
        return " by people's labels"
    whose = {
        "table": "the table's grades",
        "grader": f"the grades of {grader or 'a model'}",
        "feedback": "callers' feedback",
    }[source]
    audit = "not audited"
    if labels:
        audit = f"{'audited with' if audited else 'audit undecided after'} {units.counted(labels, 'label')}"
    return f" by {whose} ({audit})"


def claim(constraints: Sequence[Constraint], quality: Quality) -> str:
    if len(constraints) > 1 and all(c.figure == "gain" for c in constraints):
        return "it beats every single model at your weights"
    alike: dict[object, list[Constraint]] = {}
    for own in constraints:
        alike.setdefault((own.segment.column, own.limit) if own.segment else own, []).append(own)
    claims = [_floor(own) if own[0].segment else _claim(own[0], quality) for own in alike.values()]
    return ", and ".join(claims)


def segment_name(segment: Segment) -> str:
    return f"{segment.column}={segment.level}" if segment.level else f"{segment.column} missing"


def _floor(floors: Sequence[Constraint]) -> str:
    """Of segments of one category, with one limit."""
    segments = [own.segment for own in floors if own.segment]
    size = units.limit("max_drop", abs(floors[0].limit))
    if len(segments) > _NAMED:
        return f"each of {len(segments)} levels of {segments[0].column} loses at most {size}"
    verb = "each lose" if len(segments) > 1 else "loses"
    return f"{' and '.join(map(segment_name, segments))} {verb} at most {size}"


def rows_to_certify(needed: int, rows: int) -> str:
    return f"About {needed:,} rows should certify it; the table has {rows:,}."


def _claim(constraint: Constraint, quality: Quality) -> str:
    if constraint.seconds:
        share = units.exact(100 * constraint.limit)
        return f"{share}% of requests are answered within {units.seconds(constraint.seconds)}"
    size, against = units.limit(constraint.kind, abs(constraint.limit)), constraint.against
    if constraint.figure == "accuracy_change" and against == quality.against:
        return f"its answers are {quality.floor(-constraint.limit)}"
    return {
        "accuracy_change": f"its {quality} is at most {size} below {against}'s",
        "bill_share": f"its bill is at most {size} of {against}'s",
        "gain": f"it beats always {against} at your weights",
    }[constraint.figure]


def _assumption(found: Certificate) -> str:
    """Accuracy is bounded, so only a promise about money needs one."""
    if not found.caps or all(
        check.figure in ("accuracy_change", "on_time") for check in found.checks
    ):
        return ""
    assumed = " It covers each call up to the cost of that model's dearest in the learning rows."
    over = f" {found.over_cap:,} of the {found.rows:,} tested rows went above that, and were charged in full."
    return assumed + over * bool(found.over_cap)
