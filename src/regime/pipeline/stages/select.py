"""The default protocol's verdict and controller, for the weights or the goal in force."""

from typing import Any

import numpy as np
import pandas as pd
import pandera.pandas as pa

from regime import storage
from regime.pipeline import choosing
from regime.pipeline.auditing import Audit
from regime.pipeline.certifying import settle
from regime.pipeline.project import Project
from regime.runtime.pricing import spent
from regime.selection.choice import Choice
from regime.selection.curves import curves
from regime.selection.request import most_accurate
from regime.selection.verdict import named


def run(project: Project, study: str) -> None:
    with choosing.fitting(project):
        searched = choosing.choice_for(project, study)
        measured = choosing.measurements_for(project, study, searched)
        _write_decisions(project, study, searched)
        settlement = settle(Audit.begun(project, study), searched)
        verdict, controller = settlement.conclude(measured)
        drawn = curves(settlement.choice, measured.score)
    document = verdict.to_dict()
    metrics = _metrics(document, settlement.choice)
    if settlement.by_labels:
        metrics["accuracy_change"] = round(verdict.against.accuracy_change.estimate, 4)
        drawn["frontier"][0]["controller"] = verdict.controller.model_dump(exclude={"paths", "id"})
    storage.write_json(project.document(study, "curves"), drawn, indent=None)
    storage.write_together(
        project.reports(study),
        {
            "controller.json": controller.to_json(),
            "verdict.json": storage.json_text(document),
            "metrics.json": storage.json_text({study: metrics}),
        },
    )


def _write_decisions(project: Project, study: str, choice: Choice) -> None:
    """For the audit: what the search chose, and each row's decision by a fit that did not see it.

    A random mix has two decisions a row.
    """
    parts = []
    for policy, at in choice.out_of_sample():
        outcomes, batch = choice.table.subset(at)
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
    chosen = named(choice.pick.plan, choice.policy)
    searched = {
        "chosen": {"family": chosen.family, "action": chosen.action},
        "weights": choice.weights._asdict(),
        "goal": choice.goal.model_dump(mode="json") if choice.request.limit else None,
    }
    decisions = pd.concat(parts).sort_values("id", kind="stable")
    project.write(study, "decisions", decisions, schema, {"searched": searched})


def _metrics(verdict: dict[str, Any], choice: Choice) -> dict[str, Any]:
    """Few, and under the study's name, or `dvc exp show` would head each with its file's path.

    Accuracy and the bill are against the baseline that a goal would have. The best single action
    moves with the weights, so runs that were measured against it could not be compared. The change
    is on the same rows for both, as the verdict's own is.
    """
    request, outcomes, ours = choice.request, choice.table.outcomes, verdict["controller"]
    baseline = request.named_baseline(outcomes.actions) or most_accurate(outcomes)
    theirs, asked = verdict["fixed"][baseline], "weights {:g},{:g},{:g}".format(*request.weights)
    floors = (f"{c}{'' if v is None else f'={v}'}:{drop:g}" for c, v, drop in request.floors)
    more = [*floors, *(f"p{100 * part:g}={seconds:g}s" for part, seconds in request.deadlines)]
    free = 1.0 if not ours["cost"] else None  # the same bill, or no share of a bill of nothing
    return {
        "asked": ", ".join(["{} {:g}".format(*request.limit), *more]) if request.limit else asked,
        "baseline": baseline,
        "accuracy_change": round(choice.evidence.draws("accuracy_change", baseline).estimate, 4),
        "bill_share": round(ours["cost"] / theirs["cost"], 4) if theirs["cost"] else free,
        "certified": verdict["certified"],
        "class": verdict["chosen"]["class"],
        "loss": round(verdict["chosen"]["loss"], 4),
        "gain": round(verdict["gain"]["estimate"], 4),
    }
