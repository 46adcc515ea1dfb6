"""Experiments side by side, as rows of text for the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from regime.report import units
from regime.report.sentences import Document
from regime.report.sweeps import Sweep, Winner, table_7
from regime.report.tables import Table

# The column `asked` shows these already.
_ASKED = ("loss.", "select.max_drop", "select.budget", "select.protect", "select.max_latency")
_ABSENT = "–"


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
    metrics: Mapping[str, Document]  # by study; those of version 0.1 have fewer keys
    overturned: Sequence[str]  # the studies whose grades an audit has overturned
    paper: Mapping[str, PaperResult]  # by study, where the paper's protocol ran
    on_average: Sequence[str] = ()  # the studies in which a segment loses more than the goal


def _by_study(experiments: Sequence[Experiment]) -> Iterator[tuple[str, Experiment, Document]]:
    for study in dict.fromkeys(study for run in experiments for study in run.metrics):
        yield from ((study, run, run.metrics[study]) for run in experiments if study in run.metrics)


def winners(experiments: Sequence[Experiment]) -> Table:
    """Each run's class and loss by the default protocol, and by the paper's where that ran."""
    columns = ["class", "loss", "gain"]
    if any("paper_class" in metrics for _, _, metrics in _by_study(experiments)):
        columns += ["paper_class", "paper_loss", "paper_margin"]
    rows = [["study", "run", "asked", *(column.replace("_", "\n") for column in columns)]]
    for study, run, metrics in _by_study(experiments):
        figures = (_figure(column, metrics.get(column)) for column in columns)
        rows.append([study, run.name, metrics.get("asked", _ABSENT), *figures])
    return rows


def agreements(experiments: Sequence[Experiment]) -> Table:
    """Each run's judge and how often it agrees with the labels. No rows if no run has labels."""
    rows = [["study", "run", "judge", "labels", "agreement", "dollars for\n1,000 answers"]]
    for study, run, metrics in _by_study(experiments):
        for role in ("grader", "judge"):
            if f"{role}_agreement" not in metrics:
                continue
            ends = (metrics[f"{role}_agreement{end}"] for end in ("", "_low", "_high"))
            dollars = metrics.get(f"{role}_dollars")
            rows.append(
                [
                    study,
                    run.name,
                    metrics[role],
                    units.number(metrics[f"{role}_labels"]),
                    "{} ({} to {})".format(*map(units.accuracy, ends)),
                    _ABSENT if dollars is None else units.dollars(dollars),
                ]
            )
    return rows if len(rows) > 1 else []


def _figure(column: str, value: float | None) -> str:
    if value is None:
        return _ABSENT
    return f"Π{value}" if column.endswith("class") else units.number(value, 4)


def trade_offs(experiments: Sequence[Experiment]) -> Table:
    """Accuracy and the bill, study by study, and then any run that has no results."""
    rows = [_trade_off(*entry) for entry in _by_study(experiments)]
    rows += [_trade_off("", run, {}) for run in experiments if run.state != "success"]
    header = ["study", "run", "asked", "baseline", "accuracy", "bill", "certified"]
    if any(cells[-1] for cells in rows):
        return [[*header, "also changed"], *rows]
    return [header, *(cells[:-1] for cells in rows)]


def _trade_off(study: str, run: Experiment, metrics: Document) -> list[str]:
    change = metrics.get("accuracy_change")
    share = metrics.get("bill_share")
    certified = {True: "yes", False: "no"}.get(metrics.get("certified", ""), _ABSENT)
    if certified == "yes" and study in run.on_average:
        certified = "on average"
    if study in run.overturned:
        certified = "overturned"
    shown_already = ("run", *_ASKED) if "asked" in metrics else ()
    changes = (
        f"{name}={value}"
        for name, value in run.changed.items()
        if not name.startswith(shown_already)
    )
    return [
        study,
        run.name,
        metrics.get("asked", _ABSENT if metrics else run.state),
        metrics.get("baseline", _ABSENT),
        _ABSENT if change is None else units.points(change),
        _ABSENT if share is None else units.percent(share),
        certified,
        "\n".join(changes),
    ]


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
    """The paper's Table 7."""
    table = table_7(sweeps)
    return [list(table.headings), *([cell.text for cell in row.cells] for row in table.rows)]


def sweep_runs(sweep: Document) -> Table:
    """The settings of one sweep.json."""
    money = units.Money(sweep["runs"][0]["default"]["cost_unit"])
    header = ["correct, risk, cost", "controller", "class", money.heading, "accuracy", "gain"]
    header.append("certified")
    if "paper" in sweep["protocols"]:
        header += ["paper\nclass", "paper\nloss", "paper\nmargin"]
    rows = [header]
    for run in sweep["runs"]:
        default = run["default"]
        certified = "yes" if default["certified"] else "no"
        cells = [
            ", ".join(map(units.exact, run["weights"].values())),
            default["family"],
            _figure("class", default["class"]),
            money(default["cost"]),
            units.accuracy(default["accuracy"]),
            units.signed(default["gain"]),
            certified if default["class"] else _ABSENT,
        ]
        if run["paper"]:
            cells += [_figure(key, run["paper"][key]) for key in ("class", "loss", "margin")]
        rows.append(cells)
    return rows
