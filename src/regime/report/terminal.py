"""Results in the terminal: the decision, its traffic, then a compact table."""

from collections.abc import Collection, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from regime.errors import printable
from regime.report import audits, breakdown, tables, theory, units
from regime.report.decision import Decision, audited, decide
from regime.report.documents.audit import ReportedAudit
from regime.report.documents.paper import PaperVerdict
from regime.report.documents.study import StudySummary
from regime.report.documents.verdict import MeasuredController, ReportedEvaluation, ReportedVerdict
from regime.report.evaluation import assess, versus_deployed
from regime.report.flow import flow
from regime.runtime.figures import Path

STYLES = {"good": "bold green", "plain": "bold", "caution": "bold yellow", "bad": "bold red"}
_WIDEST = 200  # columns, where there is no terminal's edge to wrap at
# A learned controller's rules only name its models, as its traffic does already.
_CLASSES_WITH_RULES = (1, 3)


def show(verdict: ReportedVerdict | PaperVerdict) -> None:
    """Print a verdict of either protocol."""
    if isinstance(verdict, PaperVerdict):
        _show_paper_verdict(verdict)
    else:
        _show_default_verdict(verdict)
    _show_notes(verdict.notes)


def _show_paper_verdict(verdict: PaperVerdict) -> None:
    say(theory.paper_headline(verdict), "bold")
    for sentence in theory.paper_explanation(verdict):
        say(sentence)
    show_table(tables.classes(verdict))


def _show_default_verdict(verdict: ReportedVerdict) -> None:
    decision = decide(verdict)
    chosen = verdict.chosen
    _show_decision(decision)
    if not chosen.is_fixed:
        _show_flow(verdict.controller.paths)
    if chosen.level in _CLASSES_WITH_RULES and chosen.rules:
        say("\nRules, from the top:")
        _show_grid([[rule] for rule in chosen.rules])
    say_paragraph(decision.remarks)
    show_table(tables.comparison(verdict, verdict.controller, losses=not verdict.goal))
    if decision.against and verdict.measured_on not in (None, verdict.n):
        say("The models' means are of every row; all other figures, of the held-out ones.", "dim")
    _show_segments(verdict)


def show_evaluation(evaluation: ReportedEvaluation) -> None:
    decision = assess(evaluation)
    _show_decision(decision)
    for remark in decision.remarks:
        say(remark)
    _show_notes(evaluation.notes)  # early, since they may qualify the certificate
    _show_flow(evaluation.paths)
    show_table(tables.comparison(evaluation, evaluation, losses=not evaluation.goal))
    _show_segments(evaluation)
    if evaluation.deployed:
        say(f"\n{versus_deployed(evaluation, evaluation.deployed)}")


def show_study(verdict: ReportedVerdict, summary: StudySummary) -> None:
    """Print the decision of one of a project's studies, with what its audits say of it."""
    say(f"\n{summary.study}:", "dim")
    _show_decision(audited(decide(verdict), summary.audits))
    for remark in breakdown.remarks(verdict):
        say(remark)
    for audit in summary.audits:
        say(audit.sentence, STYLES["bad"] if audit.overturned else None)
    _show_notes(summary.warnings)


def show_audit(audit: ReportedAudit) -> None:
    say(audit.sentence, "bold")
    if audit.labels_certify:
        say(f"{audits.offer(audit.labels_certify)} `regime audit certify` writes that controller.")
    if audit.judged:
        say(audits.progress(audit))
        for sentence in audits.agreement(audit.agreement):
            say(sentence)
    if estimates := audit.estimates:
        show_table(audits.losses(estimates, audit.role))
        show_table(audits.confusion(estimates, audit.role))
        say(
            f"Kappa {units.number(estimates.kappa, 2)}. Intervals hold with "
            f"{estimates.confidence:.1%} confidence in round {estimates.round}."
        )


def _show_decision(decision: Decision) -> None:
    say(decision.headline, "bold")
    say(f"Asked for: {decision.asked}.")
    say(f"\nAgainst always {decision.against}:" if decision.against else "")
    _show_grid([[card.label, card.value_and_interval, card.detail] for card in decision.figures])
    if any(card.interval for card in decision.figures):
        say(decision.basis, "dim")
    standing = decision.standing
    say(f"\n{standing.label}. {standing.sentence}", STYLES[standing.tone])
    for warning in decision.warnings:
        say(warning, STYLES["caution"])


def _show_segments(measured: MeasuredController) -> None:
    if rows := breakdown.segments(measured):
        show_table(rows)


def _show_flow(paths: Sequence[Path]) -> None:
    say("\nTraffic:")
    steps = flow(paths)
    has_calls = any(step.action is None for step in steps)
    indent = "    " if has_calls else "  "  # the exits stand under their call
    width = max(len(units.percent(step.share)) for step in steps if step.action)
    for step in steps:
        share = units.percent(step.share)
        if step.action:
            say(f"{indent}{share:>{width}} {step.verb} {step.name}")
        elif step is steps[0]:
            say(f"  {step.verb} {step.name}")
        else:
            say(f"  {step.verb} {step.name} for {share}")


def _show_notes(notes: Sequence[str]) -> None:
    for note in notes:
        say(f"Note: {note}", "yellow")


def show_table(rows: tables.Table, *, width: int = _WIDEST, words: Collection[int] = (0,)) -> None:
    """Print a table, at most `width` wide. The columns in `words` are set from the left."""
    header, *body = rows
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for position, heading in enumerate(header):
        is_words = position in words
        table.add_column(
            _console_safe(heading), justify="left" if is_words else "right", overflow="fold"
        )
    for row in body:
        table.add_row(*map(_console_safe, row))
    _console().print("", table, width=width)


def say(text: str, style: str | None = None) -> None:
    """Print text. The terminal does the wrapping, so that a sentence is one line in a log."""
    _console().print(_console_safe(text), style=style, soft_wrap=True)


def say_paragraph(lines: Sequence[str], style: str | None = None) -> None:
    """Print lines after a blank one, or nothing if there are none."""
    if lines:
        say("\n".join(["", *lines]), style)


def _show_grid(rows: Sequence[Sequence[str]]) -> None:
    """Print indented rows in columns, with no header and no rules."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        say("  " + "  ".join(cells).rstrip())


def _console_safe(text: str) -> str:
    """Escape any control codes from a user's file, and use the minus that ASCII has."""
    return printable(text).replace("−", "-")


def _console() -> Console:
    """Open a console with no markup, so that brackets and colons in a user's names stay text."""
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _WIDEST
    return console
