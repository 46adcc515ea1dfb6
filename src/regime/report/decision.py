"""The one recommendation, in the words that the terminal, the report and the index all show."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from regime.report import breakdown, next_steps, sentences, units
from regime.report.certificate import Assurance
from regime.report.documents.audit import AuditBrief
from regime.report.documents.base import MeanFigures, ReportedRange
from regime.report.documents.verdict import ComparedWaits, MeasuredController, ReportedVerdict
from regime.report.instructions import instruction
from regime.report.standing import how_sure
from regime.report.units import Quality, Ranged


@dataclass(frozen=True)
class Card:
    """One headline figure, in words."""

    label: str
    value: str
    interval: str = ""
    detail: str = ""

    @property
    def value_and_interval(self) -> str:
        return units.with_brackets(self.value, self.interval)


@dataclass(frozen=True)
class Decision:
    """What a report opens on. A study's summary stores these fields."""

    headline: str
    asked: str
    against: str | None  # the action that the figures compare with, unless that is what is chosen
    figures: list[Card]
    basis: str  # where the figures come from
    standing: Assurance
    remarks: list[str]
    warnings: Sequence[str] = ()  # what the average hides
    by_a_grader: bool = False  # it is certified, and not by people's labels


def decide(verdict: ReportedVerdict) -> Decision:
    """Put a verdict into words."""
    if verdict.keeps_baseline:
        headline = f"Keep sending every request to {verdict.baseline}."
    else:
        headline = instruction(verdict.chosen, verdict.controller.paths)
    compared = verdict.chosen.action != verdict.baseline
    return Decision(
        headline=headline,
        asked=sentences.asked(verdict),
        against=verdict.baseline if compared else None,
        figures=cards(verdict.controller, verdict, compared=compared),
        basis=_basis(verdict),
        standing=breakdown.qualified(how_sure(verdict), verdict),
        remarks=[*breakdown.remarks(verdict), *next_steps.remarks(verdict)],
        warnings=list(breakdown.warnings(verdict)),
        by_a_grader=verdict.certified and verdict.certificate.graded_by != "labels",
    )


def audited(decision: Decision, audits: Sequence[AuditBrief]) -> Decision:
    """Turn a grader's certificate into a caution, if people's labels tell against it."""
    if not (decision.by_a_grader and any(audit.doubted for audit in audits)):
        return decision
    standing = decision.standing.followed_by("But by people's labels, it seems to lose more.")
    return replace(decision, standing=replace(standing, tone="caution"))


def about_ranges(delta: float) -> str:
    return f"Each end of a range in brackets holds with {units.confidence(delta)} confidence."


def _basis(verdict: ReportedVerdict) -> str:
    """Say which rows the figures come from, and what their ranges mean."""
    ranges = about_ranges(verdict.delta)
    if not verdict.measured_on:  # an earlier release did not record the rows
        return ranges
    certificate = verdict.certificate
    learned = f"Learned from {verdict.learned_from:,} rows"
    unseen = f"{verdict.measured_on:,} that it never saw"
    if verdict.by_labels:
        labels = units.counted(certificate.labels, "label")
        return (
            f"{learned}. Its bill is from {unseen}, and its {verdict.quality} from {labels} on "
            f"{certificate.rows:,} of those. {ranges}"
        )
    if not certificate.rows:
        return (
            "Each row is scored by the controller as fitted without it, so the ranges in brackets "
            "are approximate."
        )
    return f"{learned}, and measured on {unseen}. {ranges}"


def cards(figures: MeanFigures, measured: MeasuredController, *, compared: bool) -> list[Card]:
    """Show a controller's bill and accuracy, and its risk and latency if the table has them.

    If `compared`, each is set against the baseline's.
    """
    shown = [_bill_card(figures, measured, compared), _accuracy_card(figures, measured, compared)]
    if measured.has_risk:
        shown.append(_risk_card(figures, measured, compared))
    if measured.latency:
        shown.append(_latency_card(measured.latency, compared))
    return shown


def _bill_card(figures: MeanFigures, measured: MeasuredController, compared: bool) -> Card:
    money = measured.money
    label = "Bill" if money.cost_unit else "Cost"
    share = measured.against.bill_share
    if not (compared and share):
        return Card(label, money(figures.cost), detail=money.per)
    baseline_cost = measured.fixed[measured.baseline].cost
    detail = f"{money(figures.cost)} {money.per}, against {money(baseline_cost)}"
    return Card(label, units.bill_change(share.estimate), _bill_span(share), detail)


def _bill_span(share: ReportedRange) -> str:
    """Spell the range of a bill's change. A word that both ends share is said once."""
    if share.low is None or share.high is None or not units.span(share, units.bill_change):
        return ""
    cheapest = units.bill_change(share.low)
    dearest = units.bill_change(share.high)
    if share.high < 1:  # the smaller saving comes first
        return f"{dearest.removesuffix(' less')} to {cheapest}"
    if share.estimate >= units.MANY_TIMES:
        return f"{units.plain(share.low, 2)} to {units.plain(share.high, 2)} times"
    if share.high >= units.MANY_TIMES:  # keep to the estimate's terms
        dearest = f"{share.high - 1:.0%} more"
    last_words = dearest.partition(" ")[2]
    return f"{cheapest.removesuffix(' ' + last_words)} to {dearest}"


def _accuracy_card(figures: MeanFigures, measured: MeasuredController, compared: bool) -> Card:
    quality = measured.quality
    accuracy = units.accuracy(figures.accuracy)
    if not compared:
        return Card(quality.title, f"on {accuracy}" if quality.is_share else accuracy)
    change = measured.against.accuracy_change
    if quality.is_share and quality.against == measured.baseline:
        return as_good(change, quality)

    if measured.by_labels and not quality.against:
        detail = "by people's labels"
    elif shares := measured.certificate.better_and_worse:
        detail = f"{units.better_and_worse(shares)} of requests"
    else:
        baseline_accuracy = measured.fixed[measured.baseline].accuracy
        detail = f"{accuracy}, against {units.accuracy(baseline_accuracy)}"
    value = f"{units.points(change.estimate)} points"
    return Card(quality.title, value, units.span(change, units.points), detail)


def as_good(change: Ranged, quality: Quality, detail: str = "of requests") -> Card:
    """Make the card for the share of answers that are as good as the reference's.

    That share is 1 plus the `change` against the reference, and at most 1.
    """

    def as_share(against_reference: float) -> str:
        return units.accuracy(min(1 + against_reference, 1))

    value = f"on {as_share(change.estimate)}"
    return Card(quality.title, value, units.span(change, as_share), detail)


def _risk_card(figures: MeanFigures, measured: MeasuredController, compared: bool) -> Card:
    detail = "of an unsupported answer, from 0 to 1"
    if compared:
        detail = f"against {units.number(measured.fixed[measured.baseline].risk)}"
    return Card("Risk", units.number(figures.risk), detail=detail)


def _latency_card(waits: ComparedWaits, compared: bool) -> Card:
    def percentiles(p50: float, p95: float) -> str:
        return f"p50 {units.seconds(p50)}, p95 {units.seconds(p95)}"

    detail = f"against {percentiles(waits.baseline_p50, waits.baseline_p95)}" if compared else ""
    return Card("Latency", percentiles(waits.p50, waits.p95), detail=detail)
