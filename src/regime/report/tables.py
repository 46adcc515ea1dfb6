"""A verdict's tables for the terminal and the pages, as rows of text under a header row."""

import math

from regime.report import units
from regime.report.documents.base import MeanFigures
from regime.report.documents.paper import FoldPicks, PaperVerdict
from regime.report.documents.theory import FamilyLoss
from regime.report.documents.verdict import MeasuredController, RoutedFigures, Waits
from regime.report.sentences import busiest_first, class_name
from regime.report.units import ABSENT

Table = list[list[str]]
CHOSEN = " (chosen)"  # ends the first cell of the row that is delivered


def spread(score: FamilyLoss | FoldPicks) -> str:
    return f"{score.loss:.4f} ± {score.sd:.4f}"


def comparison(
    measured: MeasuredController, controller: RoutedFigures, *, losses: bool = False
) -> Table:
    """Set the controller beside each fixed action, from the dearest down.

    `losses` adds each one's loss, and the controller's gain over it.
    """
    same_action = _same_as_action(controller, measured)
    rows: dict[str, dict[str, str]] = {}  # each row's cells by their headings
    if not same_action:
        rows["this controller"] = _cells(controller, measured.latency, measured, losses)
    for action, figures in sorted(measured.fixed.items(), key=lambda entry: -entry[1].cost):
        cells = _cells(figures, measured.fixed_latency.get(action), measured, losses)
        if losses and not same_action:
            cells["gain over it"] = units.interval(figures.gain)
        mark = CHOSEN if action == same_action else ""
        rows[f"always {action}{mark}"] = cells

    *_, last_row = rows.values()  # an action's, which has every column
    headings = list(last_row)
    table = [["", *headings]]
    for name, cells in rows.items():
        table.append([name, *(cells.get(heading, "") for heading in headings)])
    return table


def _cells(
    figures: MeanFigures, waits: Waits | None, measured: MeasuredController, losses: bool
) -> dict[str, str]:
    cells = {measured.money.heading: measured.money(figures.cost)}
    # Labels measure only the change against the baseline. The grader's figures would contradict it.
    if not measured.by_labels:
        cells[measured.quality.heading] = units.accuracy(figures.accuracy)
    if measured.has_risk:
        cells["risk"] = units.number(figures.risk)
    if measured.fixed_latency:
        cells["latency p50"] = units.seconds(waits.p50) if waits else ABSENT
        cells["latency p95"] = units.seconds(waits.p95) if waits else ABSENT
    if losses:
        cells["loss"] = units.number(figures.loss)
    return cells


def _same_as_action(controller: RoutedFigures, measured: MeasuredController) -> str | None:
    """Return the fixed action whose row can stand for the controller, if there is one."""
    action, *others = busiest_first(controller.shares)
    if others or controller.paths[0].ran:
        return None
    # Its figures may be from the held-out rows, where the action's are from all.
    if not math.isclose(controller.accuracy, measured.fixed[action].accuracy):
        return None
    return action


def classes(verdict: PaperVerdict) -> Table:
    """Tabulate each class's best family under the paper's protocol, and any automatic pick."""
    rows = [["class", "best family", "loss ± sd over seeds"]]
    for level, family in verdict.classes.items():
        rows.append([class_name(level), family, spread(verdict.families[family])])
    if verdict.auto_pick:
        for kind, picks in verdict.auto_pick.by_kind.items():
            counts = ", ".join(f"Π{level} × {count}" for level, count in picks.classes.items())
            rows.append([f"auto-pick, {kind}", counts, spread(picks)])
    return rows


def losses_by_seed(verdict: PaperVerdict) -> Table:
    """Tabulate each seed's loss, for the best family of each class and for every added one."""
    rows = [["loss by seed", *map(str, verdict.seeds)]]
    for family in dict.fromkeys([*verdict.classes.values(), *verdict.added]):
        rows.append([family, *(f"{loss:.4f}" for loss in verdict.families[family].by_seed)])
    return rows
