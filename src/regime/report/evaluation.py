"""A stored controller on a new table, in the words of the decision that delivered it."""

from dataclasses import replace

from regime.report import breakdown, sentences, units
from regime.report.certificate import Assurance, assurance
from regime.report.decision import Decision, about_ranges, figures
from regime.report.sentences import Document
from regime.runtime.certificate import Certificate


def assess(evaluation: Document) -> Decision:
    """From evaluation.json."""
    baseline, goal = evaluation["against"]["baseline"], evaluation["goal"]
    found = Certificate.model_validate(evaluation["certificate"])
    is_baseline = evaluation["family"] == "fixed" and evaluation["shares"][baseline] == 1
    sure = assurance(found, evaluation["n"])
    if is_baseline and not goal:
        sentence = f"It is always {baseline}, so there is no gain over that to certify."
        does, sure = "is the best single action", Assurance("Nothing to certify", sentence, "plain")
    elif is_baseline and goal["kind"] == "max_drop" and found.status == "holds":
        sentence = f"It is always {baseline}, so it loses nothing and saves nothing."
        does, sure = "meets its goal", Assurance("The baseline", sentence, "plain")
    elif not found.rows:
        sentence = "Rows that it was made from cannot test it."
        does, sure = "cannot be judged", replace(sure, sentence=sentence)
    elif found.status == "holds":
        does = "meets its goal" if goal else "beats every single model"
    elif found.status == "fails":
        does = "misses its goal" if goal else f"loses to always {baseline}"
        sure = replace(sure, sentence=f"{sure.sentence} Select again.")
    elif goal:
        does = "seems to meet its goal" if _seems_to_hold(found) else "seems to miss its goal"
    else:
        does = f"seems {'to beat' if _seems_to_hold(found) else 'no better than'} always {baseline}"
    return Decision(
        f"On these {evaluation['n']:,} rows, controller {evaluation['controller']} {does}.",
        sentences.asked(evaluation),
        None if is_baseline else baseline,
        figures(evaluation, evaluation, compared=not is_baseline),
        about_ranges(found.delta) if found.rows else "On these rows the ranges promise nothing.",
        breakdown.qualified(sure, evaluation),
        list(breakdown.remarks(evaluation)),
        list(breakdown.warnings(evaluation)),
    )


def _seems_to_hold(found: Certificate) -> bool:
    return all(check.found and check.allows(check.found.estimate) for check in found.checks)


def versus_deployed(evaluation: Document) -> str:
    """From an evaluation.json that has `deployed`."""
    other = evaluation["deployed"]
    change, share = other["accuracy_change"], other["bill_share"]
    changes = [f"the accuracy change in points is {units.interval(change, units.points)}"]
    if share:
        changes.append(f"the bill is {units.interval(share, '{:.0%}'.format)} of that one's")
    if not evaluation["goal"]:
        changes.append(f"the gain at its weights is {units.interval(other['gain'])}")
    return (
        f"Against controller {other['controller']} on the same rows, {', and '.join(changes)}. The two "
        f"take the same action on {units.percent(other['same_action'])} of them."
    )
