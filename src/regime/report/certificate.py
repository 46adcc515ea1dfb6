"""A certificate in words: the same ones for a verdict, an evaluation and the monitor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from regime.report import units
from regime.report.units import Quality
from regime.runtime.certificate import Certificate, GradedBy
from regime.runtime.goal import Constraint, Segment

Tone = Literal["good", "plain", "caution", "bad"]
_MOST_NAMED = 3  # segments in one claim; more are counted
_SELECT_AGAIN = (
    "That tested a controller on the rows that chose it, and so certified too often: select again."
)


@dataclass(frozen=True)
class Assurance:
    """How sure a result is: a short label, its explanation, and the tone in which to show both."""

    label: str
    sentence: str
    tone: Tone

    def preceded_by(self, sentence: str) -> "Assurance":
        return replace(self, sentence=f"{sentence} {self.sentence}")

    def followed_by(self, *sentences: str) -> "Assurance":
        """Add those of the sentences that are not empty."""
        return replace(self, sentence=" ".join(filter(None, (self.sentence, *sentences))))


def assurance(certificate: Certificate, rows: int = 0) -> Assurance:
    """Say what a certificate shows. `rows` is the size of the table, if there is one."""
    if certificate.status == "holds":
        return _holds(certificate)
    standing = _fails(certificate) if certificate.status == "fails" else _unknown(certificate, rows)
    if certificate.graded_by in (None, "table"):
        return standing
    return standing.followed_by(f"That is{_whose_grades(certificate)}.")


def _holds(certificate: Certificate) -> Assurance:
    """Word a certificate that holds. One from an earlier release's weaker test gets a caution."""
    is_live = certificate.anytime
    if not (is_live or certificate.rows or certificate.graded_by):
        return Assurance("Certified by an earlier release", _SELECT_AGAIN, "caution")
    label = "Holds" if is_live else "Certified"
    scope = "the traffic so far" if is_live else "new inputs like these"
    claimed = claim(certificate.checks, Quality.stated_by(certificate))
    sentence = f"With {units.confidence(certificate.delta)} confidence {claimed}, on {scope}."
    standing = Assurance(label + _whose_grades(certificate), sentence, "good")
    return standing.followed_by(*_about_caps(certificate))


def _fails(certificate: Certificate) -> Assurance:
    broken = [check for check in certificate.checks if check.status == "fails"]
    claimed = claim(broken, Quality.stated_by(certificate))
    is_not = "has not stayed" if certificate.anytime else "is not"
    sentence = (
        f"With {units.confidence(certificate.delta)} confidence it {is_not} true that {claimed}."
    )
    return Assurance("Fails", sentence, "bad")


def _unknown(certificate: Certificate, rows: int) -> Assurance:
    """Word an undecided certificate: what is not yet shown, and how much more data it needs."""
    checks = certificate.checks
    if any(check.segment or check.seconds for check in checks):
        # Of a goal with several constraints, name only those that are still open.
        checks = tuple(check for check in checks if check.status != "holds") or checks
    sentences = [f"It is not yet shown that {claim(checks, Quality.stated_by(certificate))}."]
    needed = certificate.rows_needed
    if needed and certificate.anytime:
        sentences.append(f"About {needed:,} more {evidence_word(certificate)} requests would tell.")
    elif needed:
        sentences.append(rows_to_certify(needed, rows))
    if certificate.largest_group > 1:
        sentences.append(
            f"A group of {certificate.largest_group:,} rows could go wrong at once, which makes "
            "the test stricter."
        )
    label = "Not yet known" if certificate.anytime else "Not certified"
    return Assurance(label, " ".join(sentences), "caution")


def _about_caps(certificate: Certificate) -> list[str]:
    """Say that a claim about money covers each call only up to a cap on its cost.

    A model's cap is its dearest call in the learning rows. A claim about accuracy needs none.
    """
    is_about_money = any(check.figure in ("bill_share", "gain") for check in certificate.checks)
    if not (certificate.caps and is_about_money):
        return []
    sentences = ["It covers each call up to the cost of that model's dearest in the learning rows."]
    if certificate.over_cap:
        sentences.append(
            f"{certificate.over_cap:,} of the {certificate.rows:,} tested rows went above that, "
            "and were charged in full."
        )
    return sentences


def evidence_word(certificate: Certificate) -> str:
    """Return "sampled" or "graded": what a live request must be to count for the certificate.

    A limit on the bill needs no grades, so any sampled request counts.
    """
    return "sampled" if certificate.checks[0].figure == "bill_share" else "graded"


def rows_to_certify(needed: int, rows: int) -> str:
    return f"About {needed:,} rows should certify it; the table has {rows:,}."


def _whose_grades(certificate: Certificate) -> str:
    return graded_by(
        certificate.graded_by, certificate.grader, certificate.labels, audited=certificate.audited
    )


def graded_by(source: GradedBy | None, grader: str | None, labels: int, *, audited: bool) -> str:
    """Say whose grades a certificate takes as true, in words that follow "Certified"."""
    if source is None:  # an earlier release did not record that
        return ""
    if source == "labels":
        return " by people's labels"
    whose = {
        "table": "the table's grades",
        "grader": f"the grades of {grader or 'a model'}",
        "feedback": "callers' feedback",
    }[source]
    if not labels:
        return f" by {whose} (not audited)"
    audit = "audited with" if audited else "audit undecided after"
    return f" by {whose} ({audit} {units.counted(labels, 'label')})"


def claim(constraints: Sequence[Constraint], quality: Quality) -> str:
    """State the constraints in one clause, such as "its bill is at most 40% of large's"."""
    if len(constraints) > 1 and all(constraint.figure == "gain" for constraint in constraints):
        return "it beats every single model at your weights"
    clauses = []
    for group in _stated_together(constraints):
        if group[0].segment:
            clauses.append(_claim_of_floors(group))
        else:
            clauses.append(_claim_of_one(group[0], quality))
    return ", and ".join(clauses)


def segment_name(segment: Segment) -> str:
    if not segment.level:
        return f"{segment.column} missing"
    return f"{segment.column}={segment.level}"


def _stated_together(constraints: Sequence[Constraint]) -> list[list[Constraint]]:
    """Group the floors that share a category and a limit. Any other constraint stands alone."""
    groups: dict[object, list[Constraint]] = {}
    for constraint in constraints:
        key: object = constraint
        if constraint.segment:
            key = (constraint.segment.column, constraint.limit)
        groups.setdefault(key, []).append(constraint)
    return list(groups.values())


def _claim_of_floors(floors: Sequence[Constraint]) -> str:
    segments = [floor.segment for floor in floors if floor.segment]
    limit = units.limit("max_drop", abs(floors[0].limit))
    if len(segments) > _MOST_NAMED:
        return f"each of {len(segments)} levels of {segments[0].column} loses at most {limit}"
    verb = "each lose" if len(segments) > 1 else "loses"
    return f"{' and '.join(map(segment_name, segments))} {verb} at most {limit}"


def _claim_of_one(constraint: Constraint, quality: Quality) -> str:
    if constraint.seconds:
        share = units.exact(100 * constraint.limit)
        return f"{share}% of requests are answered within {units.seconds(constraint.seconds)}"
    baseline = constraint.against
    if constraint.figure == "gain":
        return f"it beats always {baseline} at your weights"
    limit = units.limit(constraint.kind, abs(constraint.limit))
    if constraint.figure == "bill_share":
        return f"its bill is at most {limit} of {baseline}'s"
    if baseline == quality.against:
        return f"its answers are {quality.floor(-constraint.limit)}"
    return f"its {quality} is at most {limit} below {baseline}'s"
