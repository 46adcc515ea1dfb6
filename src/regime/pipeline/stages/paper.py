"""The paper's protocol, beside the default one."""

from typing import Any

from regime import formats, storage
from regime.pipeline.project import Project


def run(project: Project, study: str) -> None:
    skipped = {"format": formats.VERDICT, "protocol": "paper", "skipped": "paper.enabled is false"}
    verdict = _evaluate(project, study) if project.params.paper.enabled else skipped
    storage.write_json(project.reports(study) / "paper" / "verdict.json", verdict)


def _evaluate(project: Project, study: str) -> dict[str, Any]:
    # Imported here, so that switching the protocol off saves their start-up time too.
    from regime.paper.memory import memory_in, remembering
    from regime.paper.protocol import evaluate
    from regime.table.loss import Losses
    from regime.table.outcomes import load_outcomes

    with remembering(memory_in(project.workspace / ".cache" / "paper")):
        return evaluate(
            load_outcomes(project.table(study, "outcomes"), abstain=False),
            Losses.load(project.table(study, "losses")),
            pool=project.about(study, "outcomes")["pool"],
            **project.params.paper.model_dump(exclude={"enabled"}),
        )
