"""What a notebook shows of a verdict or an evaluation: a fragment of HTML, with its own styles."""

from collections.abc import Sequence

from regime.report import tables, theory
from regime.report.charts.plot import Plot
from regime.report.charts.tradeoff import tradeoff
from regime.report.decision import Decision, decide
from regime.report.documents.curves import VerdictCurves
from regime.report.documents.paper import PaperVerdict
from regime.report.documents.verdict import ReportedEvaluation, ReportedVerdict
from regime.report.evaluation import assess
from regime.report.page import fill


def verdict_html(verdict: ReportedVerdict | PaperVerdict, curves: VerdictCurves | None) -> str:
    if isinstance(verdict, ReportedVerdict):
        return _decision_html(decide(verdict), verdict.notes, tradeoff(verdict, curves))
    return fill(
        "notebook_paper.html",
        headline=theory.paper_headline(verdict),
        explanation=list(theory.paper_explanation(verdict)),
        classes=tables.classes(verdict),
        seeds=tables.losses_by_seed(verdict),
        notes=verdict.notes,
    )


def evaluation_html(evaluation: ReportedEvaluation) -> str:
    return _decision_html(assess(evaluation), evaluation.notes)


def _decision_html(decision: Decision, notes: Sequence[str], chart: Plot | None = None) -> str:
    return fill("notebook.html", decision=decision, notes=[*decision.warnings, *notes], plot=chart)
