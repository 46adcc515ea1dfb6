"""A controller in production, in the words of the verdict that delivered it."""

import math
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from regime.live.period import dated
from regime.monitor.assessment import FEW
from regime.monitor.document import Compared, MonitorFile, Section
from regime.monitor.measures import LATEST
from regime.report import units
from regime.report.certificate import Assurance, assurance, claim, segment_name
from regime.report.decision import Card, as_good
from regime.report.sentences import used
from regime.report.tables import Table
from regime.runtime.certificate import Check
from regime.runtime.goal import Figure

NAMES: dict[Figure, str] = {
    "accuracy_change": "accuracy change, in points",
    "bill_share": "share of the bill",
    "gain": "gain",
}
SPELL: dict[Figure, Callable[[float], str]] = {
    "accuracy_change": units.points,
    "bill_share": "{:.0%}".format,
    "gain": units.signed,
    "on_time": units.accuracy,
}


class Advice(NamedTuple):
    before: str
    command: str
    after: str


def headline(own: Section) -> str:
    subject = "gain" if own.watched and own.watched.kind == "gain" else "goal"
    if own.status != "unknown":
        return f"The {subject} of controller {own.controller} {own.status}."
    return f"The {subject} of controller {own.controller} is not yet settled."


def served(own: Section) -> str:
    if not (own.first and own.last):
        return "It has served no request in this period."
    return (
        f"It served {_count(own.requests, 'request')} from {dated(own.first)} to {dated(own.last)}."
    )


def figures(own: Section) -> list[Card]:
    money, spent = own.money, f"{units.dollars(own.spend)} spent"
    if money.saved is None or not money.baseline:
        known = own.spend or not money.unpriced_calls
        amount = units.dollars(own.spend) if known else "not known"
        found = [Card("Bill", amount, detail="any saving is not known" * bool(own.spend))]
    else:
        detail = f"{spent}, about {units.saving(money.saved)}"
        found = [Card("Bill", units.bill_change(own.spend / money.baseline), "", detail)]
        if money.net_saved is not None and (checking := _checking(own)):
            found.append(Card("Net", units.saving(money.net_saved), detail=f"after {checking}"))
    measures: list[Figure] = ["accuracy_change"]
    if own.watched and own.watched.measure not in measures:
        measures.append(own.watched.measure)
    return found + [_figure(own, measure) for measure in measures]


def how_sure(own: Section) -> Assurance:
    """The certificate's own words, and then what the log adds to them."""
    if not own.certificate:
        return Assurance("Not yet known", own.reason or "", "caution")
    said, fall = assurance(own.certificate), _fall(own)
    more = [fall] if own.status == "fails" else []
    if own.status == "unknown":
        more = [f"The latest requests look worse. {fall}"] * bool(fall) + [own.reason or ""]
        checks = own.certificate.checks
        if not fall and any(
            check.found and not check.allows(check.found.estimate) for check in checks
        ):
            more.append("So far the estimate is outside the limit.")
        if not (own.reason or own.graded_needed):
            sampled = "sampled" if own.certificate.checks[0].figure == "bill_share" else "graded"
            few = own.certificate.rows < FEW
            more.append(f"Too few requests are {sampled}." if few else "It is too near its limit.")
    return replace(said, sentence=" ".join(filter(None, (said.sentence, *more))))


def advice(own: Section, arguments: Sequence[str]) -> Advice | None:
    """`arguments` name the logs and how they are graded, as `regime monitor` was given them."""
    if not (own.fall and own.fall.alarm and own.serving):
        return None
    flags = ["--since", f"{own.fall.since:%FT%T}", "--out", "recent.parquet"]
    return Advice(
        "To refit, make a table of the traffic since then:",
        shlex.join(["regime", "import", "gateway", *arguments, *flags]),
        "If you mend the cause instead, monitor with --since set to the time of the repair.",
    )


def shares(own: Section) -> Table:
    promised = own.promised_shares or {}
    right, in_table = own.sampled.accuracy, own.table_accuracy
    columns = [
        ("traffic", _rounded(own.shares), units.percent),
        ("promised", _rounded(promised), units.percent),
        (f"{_quality(own).heading} if always called", right, units.accuracy),
        ("in the table", in_table if right else {}, units.accuracy),
    ]
    shown = [column for column in columns if column[1]]
    actions = [
        a for a in {**promised, **own.shares, **right} if any(c[1].get(a) for c in shown[:3])
    ]
    return [
        ["action", *(name for name, _, _ in shown)],
        *([a, *(spell(of[a]) if a in of else "–" for _, of, spell in shown)] for a in actions),
    ]


def constraints(own: Section) -> Table:
    """Each one's standing, for a goal that has floors for segments or a limit on latency."""
    checks = own.certificate.checks if own.certificate else ()
    if not any(check.segment or check.seconds for check in checks):
        return []

    def row(check: Check) -> list[str]:
        spell = SPELL[check.figure]
        found = units.interval(dict(check.found), spell) if check.found else "–"
        return [claim([check], _quality(own)), found, check.status]

    return [["promise", "so far", "status"], *map(row, checks)]


def remarks(own: Section) -> Iterator[str]:
    """What is counted apart."""
    if own.later_turns:
        yield (
            f"{own.later_turns:,} later turns stayed with their session's model. They are in the bill "
            "and the sample, and not in the shares."
        )
    if own.money.basis == "tokens" and own.money.saved is not None:
        yield (
            f"With too small a sample, {own.baseline}'s bill is worked out as if it had read and "
            "written as many tokens as the models that answered."
        )
    if (checking := _checking(own)) and (own.money.saved is None or not own.money.baseline):
        yield f"On top of the bill come {checking}."
    if said := own.volunteered:
        yield (
            f"Feedback on {said.requests:,} requests outside the sample calls {units.accuracy(said.accuracy)} "
            "correct. Callers chose which, so it is in no estimate."
        )
    failures = own.failures
    calls = {
        f"{a} {error}": n for a, errors in failures.calls.items() for error, n in errors.items()
    }
    for what, counts in (
        ("Requests with no whole answer", failures.unanswered),
        ("Fallbacks", failures.fallbacks),
        ("Failed calls", calls),
        ("Skipped samples", failures.skipped_samples),
    ):
        if counts:
            yield f"{what}: {', '.join(f'{name} ({count:,})' for name, count in counts.items())}."
    yield from own.notes


def about_the_log(found: MonitorFile) -> Iterator[str]:
    log = found.log
    if not math.isclose(log.grading_spend, found.money.grading, abs_tol=1e-9):
        yield f"For all controllers, {units.dollars(log.grading_spend)} was paid for grading in this period."
    if log.direct_requests:
        yield (
            f"{log.direct_requests:,} requests named a model themselves, and cost "
            f"{units.dollars(log.direct_spend)}. No controller is judged on them."
        )
    if log.unmatched_feedback:
        yield f"Feedback on {log.unmatched_feedback:,} ids matches no controller's request in this period."


def others(found: MonitorFile) -> Table:
    rows = [
        [
            own.controller,
            "still serving" if own.serving else dated(own.last) if own.last else "–",
            f"{own.requests:,}",
            units.dollars(own.spend),
            f"{own.graded:,}",
            own.status,
        ]
        for own in found.others
    ]
    return [["other controller", "until", "requests", "spent", "graded", "status"], *rows]


def bins(compared: Compared) -> Table:
    now = _rounded({str(at): own.share for at, own in enumerate(compared.bins)})
    then = _rounded({str(at): own.promised for at, own in enumerate(compared.bins)})
    rows = [
        [own.label, *map(units.percent, pair)]
        for own, *pair in zip(compared.bins, now.values(), then.values(), strict=True)
    ]
    return [[compared.name, f"latest {compared.requests:,} requests", "training table"], *rows]


def models(own: Section) -> Table:
    rows = [[f"{m.action}, as {m.model}", f"{m.calls:,}", dated(m.first)] for m in own.models]
    return [["model, and the name that its server gave", "calls", "from"], *rows]


def _figure(own: Section, measure: Figure) -> Card:
    quality = _quality(own)
    label = {"accuracy_change": quality.title, "bill_share": "Share of the bill", "gain": "Gain"}[
        measure
    ]
    spell, unit = SPELL[measure], " points" * (measure == "accuracy_change")
    found, promised = getattr(own, measure), own.promised.get(measure)
    expected = f"; the verdict said {spell(promised.estimate)}" if promised else ""
    if found is None:
        return Card(label, "not known", detail=expected.removeprefix("; "))
    on = "the sample" if measure == "bill_share" else _count(own.graded, "graded request")
    if measure != "bill_share" and own.sampled.sessions < own.graded:
        on += f" in {_count(own.sampled.sessions, 'session')}"
    if measure == "accuracy_change" and quality.is_share and quality.against == own.baseline:
        expected = f"; the verdict said {units.accuracy(1 + promised.estimate)}" if promised else ""
        return as_good(dict(found), quality, f"of {on}{expected}")
    ends = units.span(dict(found), spell)
    basis = f"on {on}"
    shares = own.certificate.better_and_worse if own.certificate else None
    if measure == "accuracy_change" and shares:
        basis = f"{units.better_and_worse(shares)} of {on}"
    return Card(label, spell(found.estimate) + unit, ends, basis + expected)


def _quality(own: Section) -> units.Quality:
    return units.Quality.stated_by(own.certificate) if own.certificate else units.Quality(None)


def _checking(own: Section) -> str:
    costs = {"sampling": own.money.sampling, "grading": own.money.grading}
    return " and ".join(f"{units.dollars(cost)} for {what}" for what, cost in costs.items() if cost)


def _rounded(shares: Mapping[str, float]) -> dict[str, float]:
    """As the verdict's report rounds them."""
    taken = dict(used(shares))
    wholes = units.in_whole_percents(list(taken.values())) if taken else []
    return {**shares, **dict(zip(taken, wholes, strict=True))}


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _fall(own: Section) -> str:
    if not (own.watched and (fall := own.fall)):
        return ""
    if fall.of and fall.of.seconds:
        return (
            f"Of the {fall.requests:,} requests since {dated(fall.since)}, {units.accuracy(fall.estimate)} "
            f"were answered within {units.seconds(fall.of.seconds)}."
        )
    measure = fall.of.figure if fall.of else own.watched.measure
    spell, unit = SPELL[measure], " points" * (measure == "accuracy_change")
    name = NAMES[measure].partition(",")[0]
    if measure == "accuracy_change" and _quality(own).against:
        name = f"change in the {_quality(own)}"
    whose = f" with {segment_name(fall.of.segment)}" if fall.of and fall.of.segment else ""
    stretch = f"On the {fall.requests:,} sampled requests{whose} since {dated(fall.since)}"
    lately = f", and on the latest {LATEST}, {spell(fall.latest)}" * (fall.requests > 2 * LATEST)
    return f"{stretch}, the {name} is about {spell(fall.estimate)}{unit}{lately}."
