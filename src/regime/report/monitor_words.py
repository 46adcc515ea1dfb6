"""What the monitor found, in sentences, cards and tables, for the terminal and the page alike.

A `Section` is one controller on its own traffic. A `MonitorFile` is the section of the controller
that serves, with those of the others and the figures of the whole log. A *fall* is a recent stretch
of requests that has raised the alarm, or looks as if it will.
"""

import math
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from regime.live.monitor.assessment import FEW_SESSIONS
from regime.live.monitor.document import Compared, Failures, MonitorFile, Section
from regime.live.monitor.measures import LATEST_SESSIONS
from regime.live.period import dated
from regime.report import units
from regime.report.certificate import Assurance, assurance, claim, evidence_word, segment_name
from regime.report.decision import Card, as_good
from regime.report.sentences import rounded_shares
from regime.report.tables import Table
from regime.report.units import ABSENT, Quality, counted, dollars
from regime.runtime.certificate import Certificate, Range
from regime.runtime.goal import Figure

_DOLLARS_OF_ROUNDING = 1e-9


class FigureWords(NamedTuple):
    """How a figure that the monitor watches is named and spelt."""

    name: str
    spell: Callable[[float], str]
    unit: str = ""  # if the spelling has none

    def with_unit(self, value: float) -> str:
        return f"{self.spell(value)} {self.unit}" if self.unit else self.spell(value)

    @property
    def heading(self) -> str:
        return f"{self.name}, in {self.unit}" if self.unit else self.name


FIGURE_WORDS: dict[Figure, FigureWords] = {
    "accuracy_change": FigureWords("accuracy change", units.points, "points"),
    "bill_share": FigureWords("share of the bill", "{:.0%}".format),
    "gain": FigureWords("gain", units.signed),
    "on_time": FigureWords("share on time", units.accuracy),
}


class Advice(NamedTuple):
    """A command to run, between two sentences."""

    before: str
    command: str
    after: str


def headline(section: Section) -> str:
    subject = "gain" if section.watched and section.watched.kind == "gain" else "goal"
    outcome = "is not yet settled" if section.status == "unknown" else section.status
    return f"The {subject} of controller {section.controller} {outcome}."


def served(section: Section) -> str:
    """Say how many requests the controller served, and when."""
    if not (section.first and section.last):
        return "It has served no request in this period."
    requests = counted(section.requests, "request")
    return f"It served {requests} from {dated(section.first)} to {dated(section.last)}."


def _quality(section: Section) -> Quality:
    return Quality.stated_by(section.certificate) if section.certificate else Quality(None)


# The cards at the top.


def figures(section: Section) -> list[Card]:
    """Show the bill, the accuracy, and the figure that decides the status if that is another."""
    cards = [*_bill_cards(section), _measured_card(section, "accuracy_change")]
    if section.watched and section.watched.measure != "accuracy_change":
        cards.append(_measured_card(section, section.watched.measure))
    return cards


def _bill_cards(section: Section) -> list[Card]:
    """Make the card for the bill, and one for the net saving if sampling or grading cost money."""
    money = section.money
    if money.saved is None or not money.baseline:
        return [_bill_without_saving(section)]
    change = units.bill_change(section.spend / money.baseline)
    detail = f"{dollars(section.spend)} spent, about {units.saving(money.saved)}"
    cards = [Card("Bill", change, detail=detail)]
    overheads = _overheads(section)
    if money.net_saved is not None and overheads:
        cards.append(Card("Net", units.saving(money.net_saved), detail=f"after {overheads}"))
    return cards


def _bill_without_saving(section: Section) -> Card:
    if section.spend:
        return Card("Bill", dollars(section.spend), detail="any saving is not known")
    if section.money.unpriced_calls:
        return Card("Bill", "not known")
    return Card("Bill", dollars(0))


def _overheads(section: Section) -> str:
    """Say what sampling and grading cost. Empty if both were free."""
    costs = {"sampling": section.money.sampling, "grading": section.money.grading}
    return " and ".join(f"{dollars(cost)} for {purpose}" for purpose, cost in costs.items() if cost)


def _measured_card(section: Section, measure: Figure) -> Card:
    """Show a figure as the sample measures it, beside what the verdict said of it."""
    words = FIGURE_WORDS[measure]
    quality = _quality(section)
    is_accuracy = measure == "accuracy_change"
    label = quality.title if is_accuracy else units.capitalised(words.name)
    measured: Range | None = getattr(section, measure)
    promised = section.promised.get(measure)
    expectation = f"the verdict said {words.spell(promised.estimate)}" if promised else ""
    if measured is None:
        return Card(label, "not known", detail=expectation)

    evidence = _evidence(section, measure)
    if is_accuracy and quality.is_share and quality.against == section.baseline:
        if promised:
            expectation = f"the verdict said {units.accuracy(1 + promised.estimate)}"
        return as_good(measured, quality, _clauses(f"of {evidence}", expectation))

    basis = f"on {evidence}"
    if is_accuracy and section.certificate and section.certificate.better_and_worse:
        basis = f"{units.better_and_worse(section.certificate.better_and_worse)} of {evidence}"
    ends = units.span(measured, words.spell)
    return Card(label, words.with_unit(measured.estimate), ends, _clauses(basis, expectation))


def _evidence(section: Section, measure: Figure) -> str:
    """Name the requests on which a figure was measured."""
    if measure == "bill_share":  # which needs no grades
        return "the sample"
    requests = counted(section.graded, "graded request")
    if section.sampled.sessions < section.graded:
        return f"{requests} in {counted(section.sampled.sessions, 'conversation')}"
    return requests


def _clauses(first: str, second: str) -> str:
    return f"{first}; {second}" if second else first


# How sure it is, and what to do.


def how_sure(section: Section) -> Assurance:
    """Give the certificate's own words, and then what the log adds to them."""
    if not section.certificate:
        return Assurance("Not yet known", section.reason or "", "caution")
    standing = assurance(section.certificate)
    if section.status == "fails":
        return standing.followed_by(_about_fall(section))
    if section.status == "unknown":
        return standing.followed_by(*_why_unknown(section, section.certificate))
    return standing


def _why_unknown(section: Section, certificate: Certificate) -> Iterator[str]:
    """Say why the goal is neither shown to hold nor shown to fail."""
    fall = _about_fall(section)
    if fall:
        yield f"The latest requests look worse. {fall}"
    if section.reason:
        yield section.reason
    seems_broken = any(
        check.found and not check.allows(check.found.estimate) for check in certificate.checks
    )
    if seems_broken and not fall:
        yield "So far the estimate is outside the limit."
    if section.reason or section.graded_needed:  # either says why already
        return
    if certificate.rows < FEW_SESSIONS:
        yield f"Too few requests are {evidence_word(certificate)}."
    else:
        yield "It is too near its limit."


def _about_fall(section: Section) -> str:
    """Describe the recent requests that raised the alarm, or look as if they will. Empty if none."""
    fall = section.fall
    if not (fall and section.watched):
        return ""
    constraint = fall.of  # None if the fall is of the watched figure, on all requests
    since = dated(fall.since)
    if constraint and constraint.seconds:
        return (
            f"Of the {fall.requests:,} requests since {since}, {units.accuracy(fall.estimate)} "
            f"were answered within {units.seconds(constraint.seconds)}."
        )

    measure = constraint.figure if constraint else section.watched.measure
    words = FIGURE_WORDS[measure]
    name = words.name
    quality = _quality(section)
    if measure == "accuracy_change" and quality.against:
        name = f"change in the {quality}"
    requests = f"{fall.requests:,} sampled requests"
    if constraint and constraint.segment:
        requests += f" with {segment_name(constraint.segment)}"
    sentence = (
        f"On the {requests} since {since}, the {name} is about {words.with_unit(fall.estimate)}"
    )
    if fall.requests > 2 * LATEST_SESSIONS:  # of a long stretch, the end may show a recovery
        sentence += f", and on the latest {LATEST_SESSIONS}, {words.spell(fall.latest)}"
    return f"{sentence}."


def advice(section: Section, arguments: Sequence[str]) -> Advice | None:
    """Say how to refit a serving controller that has raised an alarm.

    `arguments` name the logs and how they are graded, as `regime monitor` was given them.
    """
    if not (section.serving and section.fall and section.fall.alarm):
        return None
    flags = ["--since", f"{section.fall.since:%FT%T}", "--out", "recent.parquet"]
    return Advice(
        "To refit, make a table of the traffic since then:",
        shlex.join(["regime", "import", "gateway", *arguments, *flags]),
        "If you mend the cause instead, monitor with --since set to the time of the repair.",
    )


# Remarks.


def remarks(section: Section) -> Iterator[str]:
    """Say what the figures count apart, or leave out."""
    money = section.money
    if section.later_turns:
        yield (
            f"{section.later_turns:,} later turns stayed with their conversation's model. They are "
            "in the bill and the sample, and not in the shares."
        )
    if money.basis == "tokens" and money.saved is not None:
        yield (
            f"With too small a sample, {section.baseline}'s bill is worked out as if it had read and "
            "written as many tokens as the models that answered."
        )
    overheads = _overheads(section)
    if overheads and (money.saved is None or not money.baseline):  # or a card has them
        yield f"On top of the bill come {overheads}."
    if feedback := section.volunteered:
        yield (
            f"Feedback on {feedback.requests:,} requests outside the sample calls "
            f"{units.accuracy(feedback.accuracy)} correct. Callers chose which, so it is in no estimate."
        )
    yield from _about_failures(section.failures)
    yield from section.notes


def _about_failures(failures: Failures) -> Iterator[str]:
    failed_calls = {}
    for action, errors in failures.calls.items():
        for error, count in errors.items():
            failed_calls[f"{action} {error}"] = count
    for title, counts in (
        ("Requests with no whole answer", failures.unanswered),
        ("Fallbacks", failures.fallbacks),
        ("Failed calls", failed_calls),
        ("Skipped samples", failures.skipped_samples),
    ):
        if counts:
            causes = ", ".join(f"{cause} ({count:,})" for cause, count in counts.items())
            yield f"{title}: {causes}."


def about_the_log(report: MonitorFile) -> Iterator[str]:
    """Say what the log holds that belongs to no one controller."""
    log = report.log
    if not math.isclose(log.grading_spend, report.money.grading, abs_tol=_DOLLARS_OF_ROUNDING):
        yield (
            f"For all controllers, {dollars(log.grading_spend)} was paid for grading in this period."
        )
    if log.direct_requests:
        yield (
            f"{log.direct_requests:,} requests named a model themselves, and cost "
            f"{dollars(log.direct_spend)}. No controller is measured on them."
        )
    if log.unmatched_feedback:
        yield (
            f"Feedback on {log.unmatched_feedback:,} ids matches no controller's request in this "
            "period."
        )


# Tables.


def shares(section: Section) -> Table:
    """Tabulate each action's traffic and accuracy, now and in the training table."""
    promised_shares = section.promised_shares or {}
    accuracies = section.sampled.accuracy
    columns: dict[str, dict[str, str]] = {}  # by heading, and then by action
    if section.shares:
        columns["traffic"] = _in_percents(section.shares)
    if promised_shares:
        columns["promised"] = _in_percents(promised_shares)
    if accuracies:
        columns[f"{_quality(section).heading} if always called"] = _as_accuracies(accuracies)
    if accuracies and section.table_accuracy:
        columns["in the table"] = _as_accuracies(section.table_accuracy)

    rows = [["action", *columns]]
    for action in dict.fromkeys([*promised_shares, *section.shares, *accuracies]):
        if section.shares.get(action) or promised_shares.get(action) or accuracies.get(action):
            rows.append([action, *(column.get(action, ABSENT) for column in columns.values())])
    return rows


def _in_percents(shares_by_name: Mapping[str, float]) -> dict[str, str]:
    """Spell every share, in the same order, rounded as the verdict's report rounds them."""
    rounded = rounded_shares(shares_by_name)
    return {name: units.percent(rounded.get(name, 0)) for name in shares_by_name}


def _as_accuracies(by_action: Mapping[str, float]) -> dict[str, str]:
    return {action: units.accuracy(accuracy) for action, accuracy in by_action.items()}


def constraints(section: Section) -> Table:
    """Tabulate each constraint's standing. Empty unless the goal has floors or a limit on latency."""
    checks = section.certificate.checks if section.certificate else ()
    if not any(check.segment or check.seconds for check in checks):
        return []
    rows = [["constraint", "so far", "status"]]
    for check in checks:
        spell = FIGURE_WORDS[check.figure].spell
        so_far = units.interval(check.found, spell) if check.found else ABSENT
        rows.append([claim([check], _quality(section)), so_far, check.status])
    return rows


def others(report: MonitorFile) -> Table:
    """Tabulate the other controllers that have served in this period."""
    rows = [["other controller", "until", "requests", "spent", "graded", "status"]]
    for section in report.others:
        rows.append(
            [
                section.controller,
                _served_until(section),
                f"{section.requests:,}",
                dollars(section.spend),
                f"{section.graded:,}",
                section.status,
            ]
        )
    return rows


def _served_until(section: Section) -> str:
    if section.serving:
        return "still serving"
    return dated(section.last) if section.last else ABSENT


def bins(compared: Compared) -> Table:
    """Tabulate one comparison for drift: the latest requests beside the training table.

    It is of a signal or of the controller's paths. Each row gives the share of requests in one bin
    of the signal's values, or on one path.
    """
    # By position, since two bins may have one label.
    by_position = {str(position): bin_ for position, bin_ in enumerate(compared.bins)}
    latest = _in_percents({position: bin_.share for position, bin_ in by_position.items()})
    trained = _in_percents({position: bin_.promised for position, bin_ in by_position.items()})
    rows = [[compared.name, f"latest {compared.requests:,} requests", "training table"]]
    for position, bin_ in by_position.items():
        rows.append([bin_.label, latest[position], trained[position]])
    return rows


def models(section: Section) -> Table:
    """Tabulate the names that servers gave their models, since a new one may mean a new model."""
    rows = [["model, and the name that its server gave", "calls", "from"]]
    for seen in section.models:
        rows.append([f"{seen.action}, as {seen.model}", f"{seen.calls:,}", dated(seen.first)])
    return rows
