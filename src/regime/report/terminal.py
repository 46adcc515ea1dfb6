"""Results in the terminal: the decision, its traffic, then a compact table."""

from collections.abc import Collection, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table

from regime.errors import printable
from regime.report import breakdown, by_labels, tables, theory, units
from regime.report.decision import Decision, decide
from regime.report.earlier import verdict_of_today
from regime.report.evaluation import assess
from regime.report.sentences import Document, flow

STYLES = {"good": "bold green", "plain": "bold", "caution": "bold yellow", "bad": "bold red"}


def show(verdict: Document) -> None:
    verdict = verdict_of_today(verdict)
    if verdict["protocol"] == "paper":
        say(theory.paper_headline(verdict), "bold")
        for sentence in theory.paper_explanation(verdict):
            say(sentence)
        show_table(tables.classes(verdict))
    else:
        decision, chosen = decide(verdict), verdict["chosen"]
        show_decision(decision)
        if chosen["action"] is None:
            show_flow(verdict["controller"]["paths"])
        # A learned chain's rules only name its models, as the traffic has just done.
        if chosen["class"] in (1, 3) and chosen["rules"]:
            say("\nRules, from the top:")
            _show_grid([[rule] for rule in chosen["rules"]])
        if decision.remarks:
            say("\n".join(["", *decision.remarks]))
        show_table(tables.comparison(verdict, verdict["controller"], losses=not verdict["goal"]))
        if decision.against and verdict["measured_on"] not in (None, verdict["n"]):
            say(
                "The models' means are of every row; all other figures, of the held-out ones.",
                "dim",
            )
        show_segments(verdict)
    show_notes(verdict["notes"])


def show_evaluation(evaluation: Document) -> None:
    show_decision(decision := assess(evaluation))
    for remark in decision.remarks:
        say(remark)
    show_notes(evaluation["notes"])  # they may qualify the certificate
    show_flow(evaluation["paths"])
    show_table(tables.comparison(evaluation, evaluation, losses=not evaluation["goal"]))
    show_segments(evaluation)


def show_decision(decision: Decision) -> None:
    say(decision.headline, "bold")
    say(f"Asked for: {decision.asked}.")
    say(f"\nAgainst always {decision.against}:" if decision.against else "")
    _show_grid(
        [
            [
                figure.label,
                figure.value + f" ({figure.interval})" * bool(figure.interval),
                figure.detail,
            ]
            for figure in decision.figures
        ]
    )
    if any(figure.interval for figure in decision.figures):
        say(decision.basis, "dim")
    say(
        f"\n{decision.standing.label}. {decision.standing.sentence}",
        STYLES[decision.standing.tone],
    )
    for warning in decision.warnings:
        say(warning, "bold yellow")


def show_segments(document: Document) -> None:
    if rows := breakdown.segments(document):
        show_table(rows)


def show_flow(paths: Sequence[Document]) -> None:
    say("\nTraffic:")
    turns = flow(paths)
    indent = "  " * any(turn.action is None for turn in turns)
    width = max(len(units.percent(turn.share)) for turn in turns if turn.action)
    for turn in turns:
        share = units.percent(turn.share)
        if turn.action:
            say(f"  {indent}{share:>{width}} {turn.verb} {turn.name}")
        else:
            say(f"  {turn.verb} {turn.name}" + f" for {share}" * (turn is not turns[0]))


def show_notes(notes: Sequence[str]) -> None:
    for note in notes:
        say(f"Note: {note}", "yellow")


def show_audit(audit: Document) -> None:
    say(audit["sentence"], "bold")
    if offer := audit.get("labels_certify"):
        say(f"{by_labels.offer(offer)} `regime audit certify` writes that controller.")
    if audit["judged"]:
        for line in (tables.audit_counts(audit), *tables.agreement(audit["agreement"])):
            say(line)
    if estimates := audit["estimates"]:
        show_table(tables.audit_losses(audit))
        show_table(tables.audit_confusion(audit))
        say(
            f"Kappa {units.number(estimates['kappa'], 2)}. Intervals hold with "
            f"{estimates['confidence']:.1%} confidence in round {estimates['round']}."
        )


def show_table(rows: tables.Table, *, width: int = 200, words: Collection[int] = (0,)) -> None:
    """At most `width` wide. The columns of `words` are set from the left."""
    header, *body = rows
    columns = (
        Column(_spelt(name), justify="left" if i in words else "right", overflow="fold")
        for i, name in enumerate(header)
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in body:
        table.add_row(*map(_spelt, row))
    _console().print("", table, width=width)


def say(text: str, style: str | None = None) -> None:
    """The terminal does the wrapping, so that a sentence is one line in a log."""
    _console().print(_spelt(text), style=style, soft_wrap=True)


def _show_grid(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  " + "  ".join(map(str.ljust, row, widths)).rstrip())


def _spelt(text: str) -> str:
    """Safe for any console: no control codes from a user's file, and a minus that ASCII has."""
    return printable(text).replace("−", "-")


def _console() -> Console:
    """With no markup: brackets and colons in a user's names are just text."""
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200  # a pipe or a log has no edge to wrap at
    return console
