"""The HTML pages. Each is one file that opens offline, and reads without scripts."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from typing import Any

import jinja2

from regime.audit.scoreboard import Scoreboard
from regime.report import (
    alternatives,
    breakdown,
    decision,
    deploying,
    judges,
    sentences,
    tables,
    theory,
    units,
)
from regime.report.charts import diagnostics, plot, tradeoff
from regime.report.decision import Decision
from regime.report.earlier import verdict_of_today
from regime.report.paper import comparison, published
from regime.report.paper.figures import Figure, class_winners
from regime.report.paper.runs import Run, runs_of
from regime.report.paper.tables import tables_of
from regime.report.sentences import Document, flow
from regime.report.table_files import Table

_TABLES_OF_LOSSES = ("table-1", "table-3")


@dataclass(frozen=True)
class Results:
    """All that is known of one table. Only the verdict is always there."""

    title: str
    verdict: Document
    curves: Document | None = None
    paper: Document | None = None  # the paper's verdict, beside the default one
    audit: Document | None = None
    judges: Scoreboard | None = None
    quality: Document | None = None
    about: Document | None = None  # models, counts and warnings, from the outcome table's footer
    command: str | None = None  # what made it
    in_project: bool = False
    date: str = field(default_factory=lambda: datetime.now(UTC).date().isoformat())

    @property
    def audits(self) -> list[Document]:
        return list(map(decision.in_brief, decision.audits_of(self.audit)))

    @property
    def decision(self) -> Decision:
        """Under the default protocol."""
        return decision.audited(decision.decide(verdict_of_today(self.verdict)), self.audits)

    @property
    def warnings(self) -> list[str]:
        notes = [*verdict_of_today(self.verdict)["notes"], *(self.about or {}).get("warnings", ())]

        def said(finding: Document) -> bool:
            """The table's own notes name most constant signals already."""
            signal, _, check = finding["check"].rpartition(" ")
            named = re.compile(rf"(?i)constant.* {re.escape(signal)}(,|\.$|\. )")
            return check in ("varies", "present") and any(map(named.search, notes))

        findings = self.quality["findings"] if self.quality else ()
        failed = [own["message"] for own in findings if not own["passed"] and not said(own)]
        return list(dict.fromkeys(notes + failed))


def render(results: Results) -> str:
    results = replace(results, verdict=verdict_of_today(results.verdict))
    return fill(
        "report.html",
        **vars(results),
        results=results,
        warnings=results.warnings,
        alternatives=alternatives,
        decisions=decision,
        segments=breakdown.segments(results.verdict),
        deploying=deploying,
        of_judges=judges,
        theory=theory,
        draw=diagnostics,
        tradeoff=tradeoff.tradeoff,
    )


def render_box(said: Decision, notes: Sequence[str], chart: plot.Plot | None = None) -> str:
    """For a notebook: a fragment, with its own styles."""
    return fill("notebook.html", decision=said, notes=[*said.warnings, *notes], plot=chart)


def render_index(summaries: Sequence[Document], files: Collection[str]) -> str:
    """`files` holds the names of the tables and figures in reports/paper."""
    runs = runs_of(summaries)
    losses = [table for table in tables_of(runs) if table.name in _TABLES_OF_LOSSES and table.rows]
    return fill(
        "index.html",
        title="All studies",
        command="regime report",
        summaries=summaries,
        date=max((summary.get("date", "") for summary in summaries), default=""),
        losses=losses,
        winners=class_winners([run for run in runs if run.is_core]),
        files=files,
        comparison=comparison,
    )


def render_comparison(
    runs: Sequence[Run],
    paper_tables: Sequence[Table],
    paper_figures: Sequence[Figure],
    files: Collection[str],
) -> str:
    """The page of our results beside the published ones. It links to `files`, in its own folder."""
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
    """Templates extend base.html, which wants a `title`; parts.html and plots.html have their macros."""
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
        say=sentences, tables=tables, units=units, flow=flow, version=version("regime-select")
    )
    templates.filters.update(number=units.number, percent=units.percent, exact=units.exact)
    return templates
