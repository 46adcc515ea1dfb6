"""A study's page, its data for `dvc plots`, and its summary for the index."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from regime import formats, storage
from regime.pipeline.project import Project
from regime.report.alternatives import frontier_points
from regime.report.earlier import verdict_of_today
from regime.report.page import Results, render

_OF_DEFAULT = ("n", "chosen", "gain", "certified")
_OF_PAPER = ("n", "chosen", "classes", "families", "predicted_class", "regime", "diagnostics")


def run(project: Project, study: str) -> None:
    reports = project.reports(study)
    verdict, paper, audit = (
        storage.read_json(reports / "verdict.json", formats.VERDICT),
        storage.read_json(reports / "paper" / "verdict.json", formats.VERDICT),
        storage.read_json(reports / "audit.json", formats.AUDIT),
    )
    curves = storage.read_json(project.document(study, "curves"), formats.CURVES)
    quality = storage.read_json(project.document(study, "quality"), formats.QUALITY)
    about, ran = project.about(study, "outcomes"), "skipped" not in paper

    verdict, beside = dict(verdict_of_today(verdict)), paper if ran else None
    results = Results(study, verdict, curves, beside, audit, quality, about, "regime report", True)
    storage.write_text(reports / "report.html", render(results))
    _write_csv(reports / "plots" / "frontier.csv", frontier_points(verdict, curves))
    _write_csv(reports / "plots" / "learning.csv", curves["learning"])
    summary = {
        "format": formats.SUMMARY,
        "study": study,
        "about": about,
        "date": results.date,
        # In words, so that the index says what the page says.
        "decision": asdict(results.decision),
        "audits": results.audits,
        "warnings": results.warnings,
        "default": {key: verdict[key] for key in _OF_DEFAULT},
        "paper": {key: paper[key] for key in _OF_PAPER} if ran else None,
    }
    storage.write_json(project.summaries / f"{study}.json", summary)


def _write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    # Significant digits, since a cost in dollars may have six zeros before its first.
    writer.writerows({key: f"{round(value, 12):.6g}" for key, value in row.items()} for row in rows)
    storage.write_text(path, text.getvalue())
