"""Add the paper's result and the judges' agreement to the metrics that `select` has just written.

It is a step of its own, because in an earlier dvc.yaml the paper's protocol runs after `select`.
"""

import json
from typing import Any

from regime import formats, storage
from regime.audit.scoreboard import Scoreboard
from regime.pipeline.project import Project


def run(project: Project, study: str) -> None:
    path = project.reports(study) / "metrics.json"
    metrics = json.loads(path.read_bytes())
    metrics[study] |= _paper_metrics(project, study)
    if project.runs_step("compare_judges"):
        for board in Scoreboard.load(project.scoreboard(study)).with_labels:
            metrics[study] |= _judge_metrics(board)
    storage.write_json(path, metrics)


def _paper_metrics(project: Project, study: str) -> dict[str, Any]:
    paper = storage.read_json(project.reports(study) / "paper" / "verdict.json", formats.VERDICT)
    if "skipped" in paper:
        return {}
    return {
        "paper_class": paper["chosen"]["class"],
        "paper_loss": round(paper["chosen"]["loss"], 4),
        "paper_margin": round(paper["margin"], 4),
    }


def _judge_metrics(board: Scoreboard) -> dict[str, Any]:
    """Return how well the judge in use agrees with the labels, under flat keys that DVC can show."""
    judge = board.in_use
    if judge.agreement is None:
        return {}
    role = board.role
    metrics = {
        role: judge.name,
        f"{role}_agreement": round(judge.agreement.estimate, 4),
        f"{role}_agreement_low": round(judge.agreement.low, 4),
        f"{role}_agreement_high": round(judge.agreement.high, 4),
        f"{role}_labels": judge.scored,
    }
    if judge.dollars_a_thousand is not None:
        metrics[f"{role}_dollars"] = round(judge.dollars_a_thousand, 6)
    return metrics
