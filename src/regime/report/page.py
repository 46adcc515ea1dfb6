"""The HTML pages. Each is one file that opens offline, and reads without scripts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from typing import Any

import jinja2

from regime.report import alternatives, decision, deploying, sentences, tables, theory, units
from regime.report.charts import diagnostics, plot, studies, synthetics, tradeoff
from regime.report.earlier import verdict_of_today
from regime.report.published import PUBLISHED
from regime.report.sentences import Document, flow


@dataclass(frozen=True)
class Results:
    """All that is known of one table. Only the verdict is always there."""

    title: str
    verdict: Document
    curves: Document | None = None
    paper: Document | None = None  # the paper's verdict, beside the default one
    audit: Document | None = None
    quality: Document | None = None
    about: Document | None = None  # models, counts and warnings, from the outcome table's footer
    command: str | None = None  # what made it
    index: str | None = None  # the address of the page that lists every study


def render(results: Results) -> str:
    results = replace(results, verdict=verdict_of_today(results.verdict))
    return fill(
        "report.html",
        **vars(results),
        warnings=_warnings(results),
        alternatives=alternatives,
        decisions=decision,
        deploying=deploying,
        theory=theory,
        draw=diagnostics,
        tradeoff=tradeoff.tradeoff,
    )


def render_index(summaries: Sequence[Document], experiments: Mapping[str, Document]) -> str:
    """`experiments` holds the result of each of the paper's controlled ones."""
    return fill(
        "index.html",
        title="All studies",
        command="regime report",
        summaries=summaries,
        experiments={name: synthetics.PLOTS[name](own) for name, own in experiments.items()},
        published=PUBLISHED,
        draw=studies,
    )


def render_svg(plots: Sequence[plot.Plot]) -> str:
    """Plots as a file of their own, one under another."""
    return fill("plots.svg", plots=plots)


def fill(template: str, **values: Any) -> str:
    """Templates extend base.html, which wants a `title`; parts.html and plots.html have their macros."""
    return _templates().get_template(template).render(values) + "\n"


def _warnings(results: Results) -> list[str]:
    notes = [*results.verdict["notes"], *(results.about or {}).get("warnings", ())]

    def said(finding: Document) -> bool:
        """The table's own notes name most constant signals already."""
        signal, _, check = finding["check"].rpartition(" ")
        named = re.compile(rf"(?i)constant.* {re.escape(signal)}(,|\.$|\. )")
        return check in ("varies", "present") and any(map(named.search, notes))

    findings = results.quality["findings"] if results.quality else ()
    failed = [own["message"] for own in findings if not own["passed"] and not said(own)]
    return list(dict.fromkeys(notes + failed))


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("regime.report"),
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
