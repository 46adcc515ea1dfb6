"""Verdicts of earlier releases, with the keys that they lack filled in from what they hold."""

from regime.report.sentences import Document, used
from regime.runtime.certificate import Certificate, Check
from regime.runtime.goal import Goal


def verdict_of_today(verdict: Document) -> Document:
    if "certificate" in verdict:
        return verdict
    added = dict.fromkeys(("cost_unit", "goal", "best_guess", "withheld"))
    if verdict["protocol"] == "paper":
        return {**added, **verdict}
    if "against" not in verdict:
        verdict = _of_the_first_release({**verdict, **added})
    asked = verdict["goal"]
    goal = Goal.beating(verdict["actions"])
    if asked:
        goal = Goal.of(asked["kind"], asked["limit"], asked["baseline"])
    certificate = Certificate(
        status="holds" if verdict["certified"] else "unknown",
        delta=verdict["delta"],
        checks=tuple(Check(**dict(c), status="unknown", found=None) for c in goal.constraints),
        rows=0,
        rows_needed=verdict["rows_needed"],
    )
    return {**verdict, "certificate": certificate.model_dump(mode="json"), "measured_on": None}


def _of_the_first_release(verdict: Document) -> Document:
    point, baseline = verdict["controller"], verdict["fixed"][verdict["best_fixed"]]
    if (action := verdict["chosen"]["action"]) is not None:
        point = verdict["fixed"][action]  # the stored figures blend the folds' picks

    def alone(estimate: float) -> Document:
        return {"estimate": estimate, "low": None, "high": None}

    ran = verdict["chosen"]["needs"]
    paths = [{"ran": ran, "action": a, "share": share} for a, share in used(point["shares"])]
    blend = "Its traffic, cost and accuracy blend the picks of five folds, and may differ from controller.json's."
    return {
        **verdict,
        "controller": {**point, "id": None, "paths": paths},
        "against": {
            "baseline": verdict["best_fixed"],
            "accuracy_change": alone(point["accuracy"] - baseline["accuracy"]),
            "bill_share": alone(point["cost"] / baseline["cost"]) if baseline["cost"] else None,
        },
        "searched": verdict["gain"],
        "notes": verdict["notes"] + [blend] * (action is None),
    }
