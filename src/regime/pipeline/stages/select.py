"""Write the default protocol's verdict and controller, for the weights or the goal in force."""

from typing import Any

import numpy as np
import pandas as pd
import pandera.pandas as pa

from regime import storage
from regime.pipeline import choosing
from regime.pipeline.auditing import Audit
from regime.pipeline.project import Project
from regime.pipeline.settling import settle
from regime.runtime.pricing import spent
from regime.selection.choice import ControllerChoice
from regime.selection.curves import curves
from regime.selection.request import SelectionRequest, most_accurate
from regime.selection.verdict import VerdictFile, describe_controller

_DIGITS = 4  # of a metric, so that `dvc exp show` stays narrow


def run(project: Project, study: str) -> None:
    with choosing.fitting(project):
        searched = choosing.choice_for(project, study)
        measured = choosing.measurements_for(project, study, searched)
        _write_decisions(project, study, searched)
        settlement = settle(Audit.begun(project, study), searched)
        verdict, controller = settlement.conclude(measured)
        chart_data = curves(settlement.choice, measured.score)
    metrics = _metrics(verdict, settlement.choice)
    if settlement.by_labels:
        metrics["accuracy_change"] = round(verdict.against.accuracy_change.estimate, _DIGITS)
        chart_data["frontier"][0]["controller"] = verdict.controller.model_dump(
            exclude={"paths", "id"}
        )
    storage.write_json(project.document(study, "curves"), chart_data, indent=None)
    storage.write_together(
        project.reports(study),
        {
            "controller.json": controller.to_json(),
            "verdict.json": storage.json_text(verdict.to_dict()),
            # Under the study's name, or `dvc exp show` would head each with its file's path.
            "metrics.json": storage.json_text({study: metrics}),
        },
    )


def _write_decisions(project: Project, study: str, choice: ControllerChoice) -> None:
    """Store, for the audit, what the search chose and each row's decision.

    Each decision is by a fit that did not see the row. A random mix has two decisions a row.
    """
    parts = []
    for policy, rows in choice.out_of_sample():
        outcomes, batch = choice.table.subset(rows)
        for share, branch in policy.branches:
            action, stage = branch.route(batch)
            paid = spent(outcomes.source_cost, branch.paid(outcomes.sources)[stage], action)
            taken = np.array(outcomes.actions)[action]
            parts.append(
                pd.DataFrame({"id": outcomes.ids, "action": taken, "share": share, "spent": paid})
            )
    schema = pa.DataFrameSchema(
        {
            "action": pa.Column(checks=pa.Check.isin(choice.table.outcomes.actions)),
            "share": pa.Column(float, pa.Check.between(0, 1)),
            "spent": pa.Column(float, pa.Check.ge(0)),
        }
    )
    chosen = describe_controller(choice.pick.plan, choice.policy)
    searched = {
        "chosen": {"family": chosen.family, "action": chosen.action},
        "weights": choice.weights._asdict(),
        "goal": choice.goal.model_dump(mode="json") if choice.request.limit else None,
    }
    decisions = pd.concat(parts).sort_values("id", kind="stable")
    project.write(study, "decisions", decisions, schema, {"searched": searched})


def _metrics(verdict: VerdictFile, choice: ControllerChoice) -> dict[str, Any]:
    """Return the few figures that `dvc exp show` lists for a study.

    Accuracy and the bill are against the baseline that a goal would have. The best single action
    moves with the weights, so runs that were measured against it could not be compared. The change
    is on the same rows for both, as the verdict's own is.
    """
    outcomes = choice.table.outcomes
    baseline = choice.request.named_baseline(outcomes.actions) or most_accurate(outcomes)
    accuracy_change = choice.evidence.draws("accuracy_change", baseline).estimate
    return {
        "asked": _asked(choice.request),
        "baseline": baseline,
        "accuracy_change": round(accuracy_change, _DIGITS),
        "bill_share": _bill_share(verdict.controller.cost, verdict.fixed[baseline].cost),
        "certified": verdict.certified,
        "class": verdict.chosen.level,
        "loss": round(verdict.chosen.loss, _DIGITS),
        "gain": round(verdict.gain.estimate, _DIGITS),
    }


def _asked(request: SelectionRequest) -> str:
    """Spell the goal, or else the weights, for the field `asked` of metrics.json."""
    if not request.limit:
        return "weights {:g},{:g},{:g}".format(*request.weights)
    parts = ["{} {:g}".format(*request.limit)]
    for column, level, drop in request.floors:
        segment = column if level is None else f"{column}={level}"
        parts.append(f"{segment}:{drop:g}")
    parts += [f"p{100 * quantile:g}={seconds:g}s" for quantile, seconds in request.deadlines]
    return ", ".join(parts)


def _bill_share(cost: float, baseline_cost: float) -> float | None:
    if baseline_cost:
        return round(cost / baseline_cost, _DIGITS)
    # Two bills of nothing are the same bill. Any other is no share of nothing.
    return None if cost else 1.0
