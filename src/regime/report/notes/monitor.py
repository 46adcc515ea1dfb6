"""The warnings and notes that monitor.json stores: what its figures leave out or assume."""

from collections import Counter
from collections.abc import Iterator, Sequence

from regime.live.monitor.caveats import (
    FigureCaveats,
    NoReference,
    SectionCaveats,
    Ungraded,
    Unproven,
)
from regime.live.monitor.document import LogFigures, MonitorFile, Section, SectionFigures
from regime.live.monitor.measuring import Approximations
from regime.live.monitor.section import SectionFindings
from regime.live.monitor.watch import RouteFindings
from regime.live.period import dated
from regime.runtime.rates import unpriced_cache

_UNGRADED = {
    Ungraded.NO_BASELINE: "with no answer from {baseline}",
    Ungraded.WAITING: "with no grade",
    Ungraded.FEEDBACK_ALONE: "with feedback on the caller's answer alone",
}
_NO_REFERENCE = {
    NoReference.PILOTED: "A pilot's controller has no table to compare with",
    NoReference.NO_VERDICT: (
        "Without its verdict.json, the promised shares and the training table's signals are not known"
    ),
    NoReference.FIRST_RELEASE: "Its verdict.json is of the first release, which kept no signals",
}
_UNPROVEN = {
    Unproven.NOT_CERTIFIED: "It was not certified when it was selected.",
    Unproven.EARLIER_TEST: (
        "An earlier release selected it, by a test that passed too often. Select again."
    ),
}


def monitor_file(findings: RouteFindings, grading_warnings: Sequence[str] = ()) -> MonitorFile:
    """Return monitor.json: the figures, with their caveats in words."""
    log_warnings = [*grading_warnings, *_about_the_log(findings)]
    return MonitorFile(
        **dict(_section(findings.lead)),
        route=findings.route,
        delta=findings.delta,
        others=[_section(other) for other in findings.others],
        log=LogFigures(**dict(findings.log), warnings=log_warnings),
    )


def _section(findings: SectionFindings) -> Section:
    return Section(
        **dict(findings.figures),
        warnings=list(_warnings(findings.figures, findings.caveats)),
        notes=list(_notes(findings.figures, findings.caveats)),
        history=findings.history,
    )


def _about_the_log(findings: RouteFindings) -> Iterator[str]:
    """Warn of controllers, requests and records that are in no figure."""
    for name, path in findings.idle_controllers.items():
        yield f"{path} holds the controller {name}, which has served no request yet."
    yield from findings.log_gaps


def _warnings(figures: SectionFigures, caveats: SectionCaveats) -> Iterator[str]:
    """Warn of whatever could make the figures misleading."""
    yield from _about_missing_grades(figures, caveats.ungraded)
    if caveats.figure:
        yield from _about_coverage(caveats.figure)
        yield from _about_weights(caveats.figure)
    if count := caveats.unlogged_samples:
        yield f"{count:,} more requests were drawn, whose sample is still running or was lost."
    for action, count in figures.money.unpriced_calls.items():
        yield f"{count:,} calls to {action} have no price or no token counts, and are in no bill."
    yield from map(unpriced_cache, caveats.unpriced_caches)


def _about_missing_grades(figures: SectionFigures, ungraded: Counter[Ungraded]) -> Iterator[str]:
    baseline = figures.baseline
    if missing := figures.sampled.sources.get("missing"):
        yield (
            f"On {missing:,} sampled requests, the grader's reply held no grade, or none ever came. "
            f"They count against the controller: its answer as wrong, or {baseline}'s as right."
        )
    # If nothing is graded, and only for want of a grader, `how_to_get_grades` says it all.
    if ungraded and (figures.graded or Ungraded.NO_BASELINE in ungraded):
        counts = ", ".join(
            f"{count:,} {_UNGRADED[cause].format(baseline=baseline)}"
            for cause, count in ungraded.most_common()
        )
        yield (
            f"Of {figures.sampled.requests:,} sampled requests, {figures.graded:,} are graded, and "
            f"the others are in no estimate of accuracy: {counts}."
        )


def _about_coverage(figure: FigureCaveats) -> Iterator[str]:
    """Warn of sampled requests on which the figure is not known."""
    if figure.unanswered:
        yield (
            f"{figure.unanswered:,} of the sampled requests got no answer, and count as wrong. If a "
            "model was down, a refit will not help: set --since to when it came back."
        )
    evidence = "costs" if figure.is_of_the_bill else "grades"
    if figure.is_of_the_bill and figure.known < figure.sampled:
        yield (
            f"Of {figure.sampled:,} sampled requests, {figure.known:,} have costs, and "
            "the others are in no estimate of the bill."
        )
    if figure.selective:
        yield (
            f"The sample is graded selectively: which requests have {evidence} depends on their "
            "answers. The interval allows for the best and the worst that the others could be."
        )
    elif figure.partial:
        yield f"The figures hold only if the answers had no say in which requests have {evidence}."
    if figure.known_until:
        yield f"No request since {dated(figure.known_until)} has {evidence} yet."


def _about_weights(figure: FigureCaveats) -> Iterator[str]:
    """Warn of requests that weigh more, or less, in the interval than they do in the traffic."""
    if figure.outsize_request:
        when = dated(figure.outsize_request)
        yield (
            f"A sampled request at {when} was far dearer than the rest, and allowing for more "
            "like it slows the alarm. If such requests are over, give --since a later time."
        )
    if reweighted := figure.reweighted:
        yield (
            f"The interval counts each sampled request once, and gives {reweighted.by_sample:.3f}. With "
            f"each request that was served counting alike, the figure is {reweighted.by_traffic:.3f}: "
            "traffic that is sampled less often fares differently."
        )


def _notes(figures: SectionFigures, caveats: SectionCaveats) -> Iterator[str]:
    """Say how the figures were measured, and what is not known of the controller."""
    yield from _about_approximations(caveats.approximations)
    if caveats.displaced_rival:
        yield (
            f"It must beat every single action. In the table the best was {caveats.displaced_rival}; "
            f"here it is held against {figures.baseline}, where it stands worst."
        )
    if caveats.file_gaps.absent_rivals:
        rivals = ", ".join(caveats.file_gaps.absent_rivals)
        yield f"Its gain over {rivals} is not watched, for want of an entry in `models`."
    if caveats.file_gaps.unpriced_grader:
        yield "The grader has no price, so its cost is in no figure."
    if caveats.how_to_get_grades:
        yield caveats.how_to_get_grades
    if caveats.no_reference:
        cause = _NO_REFERENCE[caveats.no_reference]
        yield f"{cause}, so only models' names and failures are checked for drift."
    if caveats.unproven:
        yield _UNPROVEN[caveats.unproven]


def _about_approximations(approximations: Approximations) -> Iterator[str]:
    if count := approximations.scaled_requests:
        yield (
            f"The {count} dearest of the sampled requests would drown the others, so in the "
            "intervals each counts as the next dearest does. The dollars are in full."
        )
    if approximations.table_costs_in_bill:
        yield "Without prices, each call counts as its mean cost in the table."
    if approximations.table_costs_in_gain:
        yield (
            "The table's costs were not dollars, so in the gain each call counts as its "
            "mean cost there."
        )
    if from_risk := approximations.gain_from_risk:
        yield f"Risk is not graded here, so its part in the gain ({from_risk:+.3f}) is the table's."
