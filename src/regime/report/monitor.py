"""What `regime monitor` found, in the terminal and as monitor.html."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from regime import storage
from regime.gateway.orders import as_file_name
from regime.live.monitor.document import MonitorFile
from regime.report import monitor_words as words
from regime.report.charts import monitor as draw
from regime.report.decision import about_ranges
from regime.report.page import fill
from regime.report.terminal import say, say_paragraph, show_table

_STYLES = {"holds": "bold green", "unknown": "bold yellow", "fails": "bold red"}


def deliver(
    reports: Mapping[str, MonitorFile], folder: Path, arguments: Sequence[str], *, named: bool
) -> None:
    """Print each route's report, and write monitor.json and monitor.html.

    With several routes, each also gets a folder under routes/. The top-level files are those of the
    first route that fails, or else of the first route.

    `arguments` are the command's, for the advice to repeat. If `named`, the routes' names are
    shown.
    """

    def arguments_for(route: str) -> Sequence[str]:
        return [*arguments, f"--route={route}"] if named else arguments

    for route, report in reports.items():
        if named:
            say(f"\nRoute {route}", "bold underline")
        show(report, arguments_for(route))
        if len(reports) > 1:
            save(report, folder / "routes" / as_file_name(route), arguments_for(route))

    most_urgent = max(reports.values(), key=lambda report: report.status == "fails")
    statuses = {route: report.status for route, report in reports.items()} if named else {}
    top_level = most_urgent.model_copy(update={"routes": statuses})
    save(top_level, folder, arguments_for(most_urgent.route))


def save(report: MonitorFile, folder: Path, arguments: Sequence[str]) -> None:
    """Write monitor.json and monitor.html, both or neither."""
    page = fill(
        "monitor.html",
        title="Monitor",
        report=report,
        arguments=arguments,
        folder_of=as_file_name,
        words=words,
        draw=draw,
    )
    document = storage.json_text(report.model_dump(mode="json"))
    storage.write_together(folder, {"monitor.json": document, "monitor.html": page})


def show(report: MonitorFile, arguments: Sequence[str]) -> None:
    """Print one route's report."""
    say(words.headline(report), "bold")
    say(words.served(report))
    if report.requests:
        _show_figures(report)
    standing = words.how_sure(report)
    say(f"\n{standing.label}. {standing.sentence}", _STYLES[report.status])
    if advice := words.advice(report, arguments):
        say(f"{advice.before}\n  {advice.command}\n{advice.after}")
    if constraints := words.constraints(report):
        show_table(constraints)
    if report.shares:
        show_table(words.shares(report))
    if report.others:
        show_table(words.others(report))
    warnings = [f"Drift: {drift.message}" for drift in report.drift]
    warnings += [f"Warning: {warning}" for warning in (*report.warnings, *report.log.warnings)]
    say_paragraph(warnings, "yellow")
    say_paragraph([*words.remarks(report), *words.about_the_log(report)])


def _show_figures(report: MonitorFile) -> None:
    say(f"\nAgainst always {report.baseline}:")
    cards = words.figures(report)
    width = max(len(card.label) for card in cards)
    for card in cards:
        detail = f", {card.detail}" if card.detail else ""
        say(f"  {card.label:{width}}  {card.value_and_interval}{detail}")
    if any(card.interval for card in cards):
        say(about_ranges(report.delta), "dim")
