"""Run the paper's protocol, beside the default one."""

from typing import Any

from regime import formats, storage
from regime.pipeline.project import Project


def run(project: Project, study: str) -> None:
    if project.params.paper.enabled:
        verdict = _evaluate(project, study)
    else:
        verdict = {
            "format": formats.VERDICT,
            "protocol": "paper",
            "skipped": "paper.enabled is false",
        }
    storage.write_json(project.reports(study) / "paper" / "verdict.json", verdict)


def _evaluate(project: Project, study: str) -> dict[str, Any]:
    # Imported here, so that switching the protocol off saves their start-up time too.
    from regime.memory import memory_in, remembering
    from regime.paper.protocol import evaluate
    from regime.parallel import on_cluster
    from regime.pipeline.families import added_families
    from regime.report.notes.paper import paper_verdict
    from regime.runtime.pricing import Weights
    from regime.table.loss import Losses
    from regime.table.outcomes import load_outcomes

    params = project.params
    added = added_families(project)
    outcomes = load_outcomes(project.table(study, "outcomes"), abstain=False)
    weights = Weights.parse(params.loss.model_dump().values())
    # A cluster's workers may not see this machine's folders.
    memory = None if params.cluster else memory_in(project.workspace / ".cache" / "paper")
    with on_cluster(params.cluster, "params.yaml: cluster"), remembering(memory):
        results = evaluate(
            outcomes,
            Losses.of(outcomes, weights),
            pool=project.about(study, "outcomes")["pool"],
            added=added,
            **params.paper.model_dump(exclude={"enabled", "families"}),
        )
    return paper_verdict(results)
