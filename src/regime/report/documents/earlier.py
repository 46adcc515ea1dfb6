"""Fills in the keys that an earlier release's verdict.json lacks, from those that it has."""

from regime.report.documents.base import Json
from regime.runtime.certificate import Certificate, Check
from regime.runtime.goal import Goal

_BLENDED = (
    "Its traffic, cost and accuracy blend the picks of five folds, and may differ from "
    "controller.json's."
)


def upgraded(verdict: Json) -> Json:
    """Return a verdict of the default protocol with `against`, `paths` and a certificate."""
    if "against" not in verdict:
        verdict = _upgraded_from_first_release(verdict)
    if "certificate" not in verdict:
        verdict = {**verdict, "certificate": _certificate(verdict)}
    return verdict


def _certificate(verdict: Json) -> Certificate:
    """Restate `certified` as a certificate that no rows have tested."""
    if asked := verdict.get("goal"):
        goal = Goal.of(asked["kind"], asked["limit"], asked["baseline"])
    else:
        goal = Goal.beating(verdict["actions"])
    checks = (
        Check(**dict(constraint), status="unknown", found=None) for constraint in goal.constraints
    )
    return Certificate(
        status="holds" if verdict["certified"] else "unknown",
        delta=verdict["delta"],
        checks=tuple(checks),
        rows=0,
        rows_needed=verdict["rows_needed"],
    )


def _upgraded_from_first_release(verdict: Json) -> Json:
    """Compare the controller with the best fixed action, since that release had no goals."""
    chosen = verdict["chosen"]
    if chosen["action"] is None:
        figures = verdict["controller"]
        notes = [*verdict["notes"], _BLENDED]
    else:  # the action's own figures are exact, where the controller's blend the folds' picks
        figures = verdict["fixed"][chosen["action"]]
        notes = verdict["notes"]

    busiest_first = sorted(figures["shares"].items(), key=lambda entry: -entry[1])
    paths = [
        {"ran": chosen["needs"], "action": action, "share": share}
        for action, share in busiest_first
        if share
    ]
    baseline = verdict["fixed"][verdict["best_fixed"]]
    bill_share = None
    if baseline["cost"]:
        bill_share = {"estimate": figures["cost"] / baseline["cost"]}
    against = {
        "baseline": verdict["best_fixed"],
        "accuracy_change": {"estimate": figures["accuracy"] - baseline["accuracy"]},
        "bill_share": bill_share,
    }
    return {
        **verdict,
        "controller": {**figures, "paths": paths},
        "against": against,
        "searched": verdict["gain"],
        "notes": notes,
    }
