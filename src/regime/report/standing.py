"""How sure a verdict is: its certificate's words, fitted to what was asked and what is delivered."""

from dataclasses import replace

from regime.report import units
from regime.report.certificate import Assurance, assurance
from regime.report.documents.verdict import ReportedGoal, ReportedVerdict

_NO_SAVING = "No saving is certified"
_BEST_ACTION = "Best single action"


def how_sure(verdict: ReportedVerdict) -> Assurance:
    """Say whether a verdict is certified, and if not, what it amounts to."""
    goal = verdict.goal
    if verdict.overturned and not verdict.certified:
        return _overturned(verdict)
    if goal and verdict.keeps_baseline:
        return _no_saving(verdict, goal)
    if not goal and verdict.chosen.is_fixed:
        sentence = (
            "At your weights, no controller does reliably better once its calls are paid for."
        )
        return Assurance(_BEST_ACTION, sentence, "plain")

    standing = assurance(verdict.certificate, verdict.n)
    if not verdict.certified:
        return _uncertified(verdict, standing)
    if verdict.overturned:
        return standing.followed_by(
            "It takes the place of the grader's own choice, which the audit has overturned."
        )
    if goal and goal.kind == "budget":
        return standing.followed_by(
            f"Its {verdict.quality} is an estimate; --max-drop certifies that instead."
        )
    return standing


def _uncertified(verdict: ReportedVerdict, standing: Assurance) -> Assurance:
    """Say why a controller is delivered though it has no certificate."""
    if not verdict.goal:
        if verdict.gain.estimate <= 0:
            return standing
        return replace(standing, label="Likely better, not certified")
    if verdict.best_guess and verdict.best_guess.delivered:
        return replace(standing, label="Best guess, not certified")
    if len(verdict.certificate.checks) > 1:
        return standing.preceded_by("This comes nearest to the goal.")
    return standing.preceded_by("This is the cheapest action.")


def _no_saving(verdict: ReportedVerdict, goal: ReportedGoal) -> Assurance:
    """Say why the baseline stays."""
    certificate = verdict.certificate
    opening = f"On these {verdict.n:,} rows, nothing cheaper surely"
    if len(certificate.checks) > 1:
        sentence = f"{opening} meets the whole goal."
        if certificate.status != "fails":
            return Assurance(_NO_SAVING, sentence, "plain")
        sentence += f" Nor does {goal.baseline}. {assurance(certificate).sentence}"
        return Assurance(_NO_SAVING, sentence, "bad")

    quality = verdict.quality
    if quality.against == goal.baseline:
        good_enough = quality.floor(goal.limit)
    else:
        good_enough = f"within {units.limit(goal.kind, goal.limit)} of its {quality}"
    return Assurance(_NO_SAVING, f"{opening} stays {good_enough}.", "plain")


def _overturned(verdict: ReportedVerdict) -> Assurance:
    """Describe a verdict whose grades an audit has overturned, and that no labels certify."""
    opening = "People's labels have overturned the grades"
    if verdict.keeps_baseline:
        return Assurance(_NO_SAVING, f"{opening}, and certify nothing cheaper yet.", "plain")
    if verdict.chosen.is_fixed:
        sentence = f"{opening}. This is delivered until a controller survives an audit."
        return Assurance(_BEST_ACTION, sentence, "plain")
    sentence = f"{opening} by which this was chosen. Audit it, or change the judge."
    return Assurance("Not certified", sentence, "bad")
