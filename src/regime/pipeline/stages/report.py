"""A study's page, its data for `dvc plots`, and its summary for the index."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from regime import formats, storage
from regime.audit.scoreboard import Scoreboard
from regime.pipeline.project import Project
from regime.report.alternatives import FrontierPoint, frontier_points
from regime.report.documents.audit import ReportedAudit
from regime.report.documents.curves import VerdictCurves
from regime.report.documents.paper import PaperVerdict
from regime.report.documents.study import AboutStudy, DataQuality
from regime.report.documents.verdict import ReportedVerdict
from regime.report.page import ReportContents, render

_SUMMARY_KEYS = ("n", "chosen", "gain", "certified")  # of the default protocol's verdict
# Where a study's data and models come from, and what it may spend. Its result shows the rest,
# and the outcome table's footer says whether the models are set up as the paper's.
_NO_DEPARTURE = {"kind", "source", "models", "limit", "max_spend", "max_unparsed", "max_rejected"}


def run(project: Project, study: str) -> None:
    reports = project.reports(study)
    # The summary copies from these three as they are stored, with the keys that no report reads.
    stored_verdict = storage.read_json(reports / "verdict.json", formats.VERDICT)
    stored_paper = storage.read_json(reports / "paper" / "verdict.json", formats.VERDICT)
    stored_about = project.about(study, "outcomes")

    verdict = ReportedVerdict.read(stored_verdict)
    curves = VerdictCurves.model_validate(
        storage.read_json(project.document(study, "curves"), formats.CURVES)
    )
    results = ReportContents(
        title=study,
        verdict=verdict,
        curves=curves,
        paper=PaperVerdict.unless_skipped(stored_paper),
        audit=ReportedAudit.model_validate(
            storage.read_json(reports / "audit.json", formats.AUDIT)
        ),
        judges=_scoreboard(project, study),
        quality=DataQuality.model_validate(
            storage.read_json(project.document(study, "quality"), formats.QUALITY)
        ),
        about=AboutStudy.model_validate(stored_about),
        command="regime report",
        in_project=True,
    )
    storage.write_text(reports / "report.html", render(results))
    _write_plots(reports / "plots", verdict, curves)

    summary = {
        "format": formats.SUMMARY,
        "study": study,
        "about": stored_about,
        "date": results.date,
        # In words, so that the index says what the page says.
        "decision": asdict(results.decision),
        "audits": [brief.model_dump() for brief in results.audit_briefs],
        "warnings": results.warnings,
        "default": {key: stored_verdict[key] for key in _SUMMARY_KEYS},
        "paper": stored_paper if results.paper else None,
        # Either of these makes a run of one of the paper's benchmarks a stand-in.
        "settings": sorted(project.params.block(study).keys() - _NO_DEPARTURE),
        "relabelled": any(audit.labelled for audit in results.audits),
    }
    storage.write_json(project.summaries / f"{study}.json", summary)


def _scoreboard(project: Project, study: str) -> Scoreboard:
    """Read judges.json, or write it if the project's dvc.yaml is too old to have that step."""
    if project.runs_step("compare_judges"):
        return Scoreboard.load(project.scoreboard(study))
    from regime.pipeline.checking import check_tried_judge
    from regime.pipeline.comparing import write_scoreboard

    check_tried_judge(project)  # the first releases have no stage `check` either
    return write_scoreboard(project, study)


def _write_plots(folder: Path, verdict: ReportedVerdict, curves: VerdictCurves) -> None:
    frontier = [_frontier_row(point) for point in frontier_points(verdict, curves)]
    _write_csv(folder / "frontier.csv", frontier)
    _write_csv(folder / "learning.csv", [point.model_dump() for point in curves.learning])


def _frontier_row(point: FrontierPoint) -> dict[str, float]:
    row = {
        "class": point.level,
        "cost": point.cost,
        "quality_loss": point.quality_loss,
        "static_mix": point.static_mix,
    }
    if point.cost_weight is None or point.oracle is None:  # under a goal
        return row
    oracle_cost, oracle_loss = point.oracle
    return {
        "cost_weight": point.cost_weight,
        **row,
        "oracle_cost": oracle_cost,
        "oracle_quality_loss": oracle_loss,
    }


def _write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    # Significant digits, since a cost in dollars may have six zeros before its first.
    for row in rows:
        writer.writerow({column: f"{round(value, 12):.6g}" for column, value in row.items()})
    storage.write_text(path, text.getvalue())
