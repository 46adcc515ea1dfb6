"""A stored controller on a new table, in the words of the decision that delivered it."""

from dataclasses import replace

from regime.report import breakdown, sentences, units
from regime.report.certificate import Assurance, assurance
from regime.report.decision import Decision, about_ranges, cards
from regime.report.documents.verdict import DeployedChanges, ReportedEvaluation


def assess(evaluation: ReportedEvaluation) -> Decision:
    """Put an evaluation into words."""
    outcome, standing = _outcome(evaluation)
    compared = not evaluation.is_baseline
    basis = "On these rows the ranges promise nothing."
    if evaluation.certificate.rows:
        basis = about_ranges(evaluation.certificate.delta)
    return Decision(
        headline=f"On these {evaluation.n:,} rows, controller {evaluation.controller} {outcome}.",
        asked=sentences.asked(evaluation),
        against=evaluation.baseline if compared else None,
        figures=cards(evaluation, evaluation, compared=compared),
        basis=basis,
        standing=breakdown.qualified(standing, evaluation),
        remarks=list(breakdown.remarks(evaluation)),
        warnings=list(breakdown.warnings(evaluation)),
    )


def _outcome(evaluation: ReportedEvaluation) -> tuple[str, Assurance]:
    """Return the words that end the headline, and how sure they are."""
    certificate = evaluation.certificate
    goal = evaluation.goal
    always = f"always {evaluation.baseline}"
    if evaluation.is_baseline and not goal:
        sentence = f"It is {always}, so there is no gain over that to certify."
        return "is the best single action", Assurance("Nothing to certify", sentence, "plain")
    if evaluation.is_baseline and evaluation.max_drop is not None and certificate.status == "holds":
        sentence = f"It is {always}, so it loses nothing and saves nothing."
        return "meets its goal", Assurance("The baseline", sentence, "plain")

    standing = assurance(certificate, evaluation.n)
    if not certificate.rows:
        sentence = "Rows that it was made from cannot test it."
        return "cannot be judged", replace(standing, sentence=sentence)
    if certificate.status == "holds":
        outcome = "meets its goal" if goal else "beats every single model"
    elif certificate.status == "fails":
        outcome = "misses its goal" if goal else f"loses to {always}"
        standing = standing.followed_by("Select again.")
    elif all(check.found and check.allows(check.found.estimate) for check in certificate.checks):
        outcome = "seems to meet its goal" if goal else f"seems to beat {always}"
    else:
        outcome = "seems to miss its goal" if goal else f"seems no better than {always}"
    return outcome, standing


def versus_deployed(evaluation: ReportedEvaluation, deployed: DeployedChanges) -> str:
    """Compare the evaluated controller with the deployed one."""
    accuracy_change = units.interval(deployed.accuracy_change, units.points)
    changes = [f"the accuracy change in points is {accuracy_change}"]
    if deployed.bill_share:
        bill_share = units.interval(deployed.bill_share, "{:.0%}".format)
        changes.append(f"the bill is {bill_share} of that one's")
    if not evaluation.goal:
        changes.append(f"the gain at its weights is {units.interval(deployed.gain)}")
    return (
        f"Against controller {deployed.controller} on the same rows, {', and '.join(changes)}. "
        f"The two take the same action on {units.percent(deployed.same_action)} of them."
    )
