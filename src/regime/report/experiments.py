"""Experiments side by side, as rows of text for the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from regime.report import units
from regime.report.documents.study import StudyMetrics
from regime.report.documents.sweep import SweepFile
from regime.report.sweeps import Sweep, Winner, table_7
from regime.report.tables import Table
from regime.report.units import ABSENT

# The parameters that the column `asked` shows already, and the list of studies.
_SHOWN_ELSEWHERE = (
    "run",
    "loss.",
    "select.max_drop",
    "select.budget",
    "select.protect",
    "select.max_latency",
)
_PAPER_HEADINGS = ("paper\nclass", "paper\nloss", "paper\nmargin")


@dataclass(frozen=True)
class PaperResult:
    """What the paper's protocol found for one study in one run."""

    winner: Winner
    made_from: str  # equal in two runs if the stage's data, code and other parameters were


@dataclass(frozen=True)
class Experiment:
    """A DVC experiment, a commit or the workspace."""

    name: str
    state: str  # DVC's word for it, such as success or queued
    changed: Mapping[str, str]  # parameters that differ from its commit's, by dotted name
    metrics: Mapping[str, StudyMetrics]  # by study
    overturned: Sequence[str]  # the studies whose grades an audit has overturned
    paper: Mapping[str, PaperResult]  # by study, where the paper's protocol ran
    on_average: Sequence[str] = ()  # the studies in which a segment loses more than the goal


def _by_study(experiments: Sequence[Experiment]) -> Iterator[tuple[str, Experiment, StudyMetrics]]:
    """Yield every result, with those of one study together."""
    for study in dict.fromkeys(study for run in experiments for study in run.metrics):
        for run in experiments:
            if study in run.metrics:
                yield study, run, run.metrics[study]


def winners(experiments: Sequence[Experiment]) -> Table:
    """Tabulate class, loss and gain, in one row for each study of each run, grouped by study.

    The paper's protocol is added if any run used it.
    """
    results = list(_by_study(experiments))
    has_paper = any(metrics.paper_class is not None for _, _, metrics in results)
    header = ["study", "run", "asked", "class", "loss", "gain"]
    if has_paper:
        header += _PAPER_HEADINGS
    rows = [header]
    for study, run, metrics in results:
        row = [study, run.name, metrics.asked or ABSENT]
        row += _winner_cells(metrics.level, metrics.loss, metrics.gain)
        if has_paper:
            row += _winner_cells(metrics.paper_class, metrics.paper_loss, metrics.paper_margin)
        rows.append(row)
    return rows


def _winner_cells(level: int | None, loss: float | None, lead: float | None) -> list[str]:
    class_name = ABSENT if level is None else f"Π{level}"
    return [class_name, units.number(loss, 4), units.number(lead, 4)]


def agreements(experiments: Sequence[Experiment]) -> Table:
    """Tabulate each run's judge, and how often it agrees with the labels. Empty without labels."""
    rows = []
    for study, run, metrics in _by_study(experiments):
        for judge in metrics.scored_by:
            ends = (
                f"{units.accuracy(judge.agreement_low)} to {units.accuracy(judge.agreement_high)}"
            )
            rows.append(
                [
                    study,
                    run.name,
                    judge.name,
                    units.number(judge.labels),
                    f"{units.accuracy(judge.agreement)} ({ends})",
                    ABSENT if judge.dollars is None else units.dollars(judge.dollars),
                ]
            )
    if not rows:
        return []
    return [["study", "run", "judge", "labels", "agreement", "dollars for\n1,000 answers"], *rows]


def trade_offs(experiments: Sequence[Experiment]) -> Table:
    """Tabulate accuracy and the bill, study by study, and then any run that has no results."""
    rows = [_trade_off(study, run, metrics) for study, run, metrics in _by_study(experiments)]
    rows += [_unfinished(run) for run in experiments if run.state != "success"]
    header = ["study", "run", "asked", "baseline", "accuracy", "bill", "certified", "also changed"]
    if any(row[-1] for row in rows):
        return [header, *rows]
    return [row[:-1] for row in (header, *rows)]


def _trade_off(study: str, run: Experiment, metrics: StudyMetrics) -> list[str]:
    return [
        study,
        run.name,
        metrics.asked or ABSENT,
        metrics.baseline or ABSENT,
        ABSENT if metrics.accuracy_change is None else units.points(metrics.accuracy_change),
        ABSENT if metrics.bill_share is None else units.percent(metrics.bill_share),
        _certified(study, run, metrics),
        _changes(run, leave_out=_SHOWN_ELSEWHERE if metrics.asked else ()),
    ]


def _unfinished(run: Experiment) -> list[str]:
    return ["", run.name, run.state, ABSENT, ABSENT, ABSENT, ABSENT, _changes(run)]


def _certified(study: str, run: Experiment, metrics: StudyMetrics) -> str:
    """Return the cell under `certified`. It says "on average" if a segment loses too much."""
    if study in run.overturned:
        return "overturned"
    if metrics.certified is None:
        return ABSENT
    if not metrics.certified:
        return "no"
    return "on average" if study in run.on_average else "yes"


def _changes(run: Experiment, leave_out: tuple[str, ...] = ()) -> str:
    """List the run's changed parameters, one a line. `leave_out` has prefixes of names to omit."""
    return "\n".join(
        f"{name}={value}" for name, value in run.changed.items() if not name.startswith(leave_out)
    )


def sweeps_among(experiments: Sequence[Experiment]) -> tuple[list[Sweep], list[str]]:
    """Return each study's sweep, and a note for each study that has runs left out of it.

    A sweep is of the runs that differ from the study's last one only in the weights. Of two runs
    with the same weights, the later counts.
    """
    sweeps = []
    notes = []
    for study in dict.fromkeys(study for run in experiments for study in run.paper):
        results = [(run.name, run.paper[study]) for run in experiments if study in run.paper]
        last_name, last = results[-1]
        alike = [result.winner for _, result in results if result.made_from == last.made_from]
        by_weights = {winner.weights: winner for winner in alike}
        if len(by_weights) > 1:
            sweeps.append(Sweep(study, "paper", list(by_weights.values())))
        left_out = [name for name, result in results if result.made_from != last.made_from]
        tried_weights = {result.winner.weights for _, result in results}
        if left_out and len(tried_weights) > 1:
            notes.append(
                f"{study}: Table 7 leaves out the runs whose data, code or settings differ from "
                f"those of {last_name}: {', '.join(left_out)}."
            )
    return sweeps, notes


def winner_counts(sweeps: Sequence[Sweep]) -> Table:
    """Return the paper's Table 7 as text."""
    table = table_7(sweeps)
    rows = [list(table.headings)]
    for row in table.rows:
        rows.append([cell.text for cell in row.cells])
    return rows


def sweep_runs(sweep: SweepFile) -> Table:
    """Tabulate the winners at each setting of one study's sweep."""
    money = units.CostFormat(sweep.runs[0].default.cost_unit)
    header = ["correct, risk, cost", "controller", "class", money.heading, "accuracy", "gain"]
    header.append("certified")
    if sweep.has_paper_protocol:
        header += _PAPER_HEADINGS
    rows = [header]
    for setting in sweep.runs:
        default = setting.default
        certified = "yes" if default.certified else "no"
        row = [
            ", ".join(map(units.exact, setting.weights)),
            default.family,
            f"Π{default.level}",
            money(default.cost),
            units.accuracy(default.accuracy),
            units.signed(default.gain),
            certified if default.level else ABSENT,  # a fixed action has no gain to certify
        ]
        if paper := setting.paper:
            row += _winner_cells(paper.level, paper.loss, paper.margin)
        rows.append(row)
    return rows
