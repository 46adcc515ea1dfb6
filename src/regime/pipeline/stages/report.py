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
from regime.report.alternatives import frontier_points
from regime.report.decision import audits_of
from regime.report.earlier import verdict_of_today
from regime.report.page import Results, render

_OF_DEFAULT = ("n", "chosen", "gain", "certified")
# Where a study's data and models come from, and what it may spend. Its result shows the rest,
# and the outcome table's footer says whether the models are set up as the paper's.
_NO_DEPARTURE = {"kind", "source", "models", "limit", "max_spend", "max_unparsed", "max_rejected"}


def run(project: Project, study: str) -> None:
    reports = project.reports(study)
    verdict = verdict_of_today(storage.read_json(reports / "verdict.json", formats.VERDICT))
    paper = storage.read_json(reports / "paper" / "verdict.json", formats.VERDICT)
    curves = storage.read_json(project.document(study, "curves"), formats.CURVES)
    results = Results(
        title=study,
        verdict=verdict,
        curves=curves,
        paper=None if "skipped" in paper else paper,
        audit=storage.read_json(reports / "audit.json", formats.AUDIT),
        judges=_scoreboard(project, study),
        quality=storage.read_json(project.document(study, "quality"), formats.QUALITY),
        about=project.about(study, "outcomes"),
        command="regime report",
        in_project=True,
    )
    storage.write_text(reports / "report.html", render(results))
    _write_csv(reports / "plots" / "frontier.csv", frontier_points(verdict, curves))
    _write_csv(reports / "plots" / "learning.csv", curves["learning"])
    summary = {
        "format": formats.SUMMARY,
        "study": study,
        "about": results.about,
        "date": results.date,
        # In words, so that the index says what the page says.
        "decision": asdict(results.decision),
        "audits": results.audits,
        "warnings": results.warnings,
        "default": {key: verdict[key] for key in _OF_DEFAULT},
        "paper": results.paper,
        # Either of these makes a run of one of the paper's benchmarks a stand-in.
        "settings": sorted(project.params.block(study).keys() - _NO_DEPARTURE),
        "relabelled": any(audit["labelled"] for audit in audits_of(results.audit)),
    }
    storage.write_json(project.summaries / f"{study}.json", summary)


def _scoreboard(project: Project, study: str) -> Scoreboard:
    if project.runs_step("compare_judges"):
        return Scoreboard.load(project.scoreboard(study))
    from regime.pipeline.checking import check_tried_judge
    from regime.pipeline.comparing import write_scoreboard

    check_tried_judge(project)  # the first releases have no stage `check` either
    return write_scoreboard(project, study)


def _write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    # Significant digits, since a cost in dollars may have six zeros before its first.
    writer.writerows({key: f"{round(value, 12):.6g}" for key, value in row.items()} for row in rows)
    storage.write_text(path, text.getvalue())
