"""What `regime monitor` found, in the terminal and as monitor.html."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from regime import storage
from regime.gateway.orders import as_file_name
from regime.monitor.document import MonitorFile
from regime.report import monitor_words as words
from regime.report.charts import monitor as draw
from regime.report.decision import about_ranges
from regime.report.page import fill
from regime.report.terminal import say, show_table

_STYLES = {"holds": "bold green", "unknown": "bold yellow", "fails": "bold red"}


def deliver(
    found: Mapping[str, MonitorFile], folder: Path, arguments: Sequence[str], *, named: bool
) -> None:
    """Of several routes, each gets a folder, and the top level is one that fails, or else the first."""
    for name, own in found.items():
        flags = [*arguments, *[f"--route={name}"] * named]
        if named:
            say(f"\nRoute {name}", "bold underline")
        show(own, flags)
        if len(found) > 1:
            save(own, folder / "routes" / as_file_name(name), flags)
    lead = max(found.values(), key=lambda own: own.status == "fails")
    statuses = {name: own.status for name, own in found.items() if named}
    save(
        lead.model_copy(update={"routes": statuses}),
        folder,
        [*arguments, *[f"--route={lead.route}"] * named],
    )


def save(found: MonitorFile, folder: Path, arguments: Sequence[str]) -> None:
    page = fill(
        "monitor.html",
        title="Monitor",
        found=found,
        arguments=arguments,
        folder_of=as_file_name,
        words=words,
        draw=draw,
    )
    texts = {"monitor.json": storage.json_text(found.model_dump(mode="json")), "monitor.html": page}
    storage.write_together(folder, texts)


def show(found: MonitorFile, arguments: Sequence[str]) -> None:
    say(words.headline(found), "bold")
    say(words.served(found))
    if found.requests:
        say(f"\nAgainst always {found.baseline}:")
        figures = words.figures(found)
        width = max(len(figure.label) for figure in figures)
        for own in figures:
            value = own.value + f" ({own.interval})" * bool(own.interval)
            say(f"  {own.label:{width}}  {', '.join(filter(None, (value, own.detail)))}")
        if any(own.interval for own in figures):
            say(about_ranges(found.delta), "dim")
    sure = words.how_sure(found)
    say(f"\n{sure.label}. {sure.sentence}", _STYLES[found.status])
    if advice := words.advice(found, arguments):
        say(f"{advice.before}\n  {advice.command}\n{advice.after}")
    if constraints := words.constraints(found):
        show_table(constraints)
    if found.shares:
        show_table(words.shares(found))
    if found.others:
        show_table(words.others(found))
    remarks = [*words.remarks(found), *words.about_the_log(found)]
    warnings = [f"Drift: {own.message}" for own in found.drift]
    warnings += [f"Warning: {line}" for line in (*found.warnings, *found.log.warnings)]
    for lines, style in ((warnings, "yellow"), (remarks, None)):
        if lines:
            say("\n".join(["", *lines]), style)
