"""The HTML pages. Each is one file that opens offline, and reads without scripts."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from typing import Any

import jinja2

from regime.audit.scoreboard import Scoreboard
from regime.report import (
    alternatives,
    audits,
    breakdown,
    deploying,
    judges,
    sentences,
    tables,
    theory,
    units,
)
from regime.report.charts import colours, diagnostics
from regime.report.charts.tradeoff import tradeoff
from regime.report.decision import Decision, audited, decide
from regime.report.documents.audit import AuditBrief, ReportedAudit
from regime.report.documents.curves import VerdictCurves
from regime.report.documents.paper import PaperVerdict
from regime.report.documents.study import AboutStudy, DataQuality, QualityFinding, StudySummary
from regime.report.documents.verdict import ReportedVerdict
from regime.report.flow import flow
from regime.report.paper import comparison, published
from regime.report.paper.figures import PaperFigure, class_winners
from regime.report.paper.runs import StudyRun, runs_of
from regime.report.paper.tables import tables_of
from regime.report.table_files import PrintedTable

_TABLES_OF_LOSSES = ("table-1", "table-3")  # which the index shows itself


@dataclass(frozen=True)
class ReportContents:
    """All that is known of one outcome table. Only the verdict is always there."""

    title: str
    verdict: ReportedVerdict | PaperVerdict
    curves: VerdictCurves | None = None
    paper: PaperVerdict | None = None  # beside a verdict of the default protocol
    audit: ReportedAudit | None = None
    judges: Scoreboard | None = None
    quality: DataQuality | None = None
    about: AboutStudy | None = None
    command: str | None = None  # what made it
    in_project: bool = False
    date: str = field(default_factory=lambda: datetime.now(UTC).date().isoformat())

    @property
    def audits(self) -> list[ReportedAudit]:
        return self.audit.parts if self.audit else []

    @property
    def audit_briefs(self) -> list[AuditBrief]:
        return [audits.in_brief(audit) for audit in self.audits]

    @property
    def decision(self) -> Decision:
        assert isinstance(self.verdict, ReportedVerdict), "the paper's protocol delivers nothing"
        return audited(decide(self.verdict), self.audit_briefs)

    @property
    def warnings(self) -> list[str]:
        """The verdict's notes, the table's warnings and the failed quality checks, each once."""
        notes = list(self.verdict.notes)
        if self.about:
            notes += self.about.warnings
        findings = self.quality.findings if self.quality else []
        failures = [
            finding.message
            for finding in findings
            if finding.message and not finding.passed and not _is_noted(finding, notes)
        ]
        return list(dict.fromkeys(notes + failures))


def _is_noted(finding: QualityFinding, notes: Sequence[str]) -> bool:
    """Whether the finding is of a constant or empty signal that a note names already."""
    signal, _, expectation = finding.check.rpartition(" ")
    if expectation not in ("varies", "present"):
        return False
    names_signal = re.compile(rf"(?i)constant.* {re.escape(signal)}(,|\.$|\. )")
    return any(names_signal.search(note) for note in notes)


def render(results: ReportContents) -> str:
    """Write report.html: the decision first, and all that lies behind it folded away."""
    verdict = results.verdict
    is_default = isinstance(verdict, ReportedVerdict)
    segments = breakdown.segments(verdict) if isinstance(verdict, ReportedVerdict) else []
    return fill(
        "report.html",
        title=results.title,
        date=results.date,
        command=results.command,
        results=results,
        verdict=verdict,
        curves=results.curves,
        is_default=is_default,
        paper=results.paper if is_default else verdict,
        segments=segments,
        # The modules that word and draw its parts.
        alternatives=alternatives,
        audits=audits,
        deploying=deploying,
        judges=judges,
        theory=theory,
        draw=diagnostics,
        tradeoff=tradeoff,
    )


def render_index(summaries: Sequence[StudySummary], files: Collection[str]) -> str:
    """Write a project's index. `files` names the tables and figures in reports/paper."""
    runs = runs_of(summaries)
    losses = [table for table in tables_of(runs) if table.name in _TABLES_OF_LOSSES and table.rows]
    return fill(
        "index.html",
        title="All studies",
        command="regime report",
        summaries=summaries,
        date=max((summary.date for summary in summaries), default=""),
        losses=losses,
        winners=class_winners([run for run in runs if run.is_core]),
        files=files,
        comparison=comparison,
    )


def render_comparison(
    runs: Sequence[StudyRun],
    paper_tables: Sequence[PrintedTable],
    paper_figures: Sequence[PaperFigure],
    files: Collection[str],
) -> str:
    """Write the page of our results beside the published ones. It links to `files`, in its folder."""
    return fill(
        "comparison.html",
        title="Beside the paper",
        command="regime report",
        runs=runs,
        paper_tables=paper_tables,
        paper_figures=paper_figures,
        files=files,
        comparison=comparison,
        published=published,
    )


def fill(template: str, **values: Any) -> str:
    """Fill a template with these values.

    A page extends base.html, which wants a `title`. parts.html and plots.html have its macros.
    """
    return _templates().get_template(template).render(values) + "\n"


@cache
def _templates() -> jinja2.Environment:
    loaders = [jinja2.PackageLoader("regime.report", name) for name in ("templates", "drawing")]
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(
        say=sentences,
        tables=tables,
        units=units,
        flow=flow,
        dark_colours=colours.IN_THE_DARK,
        version=version("regime-select"),
    )
    templates.filters.update(number=units.number, percent=units.percent, exact=units.exact)
    return templates
