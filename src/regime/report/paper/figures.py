"""The paper's Figures 1 to 7: each one's panels, its caption, and what our results show in it."""

from collections.abc import Sequence
from dataclasses import dataclass

from regime.report.charts import studies, synthetics
from regime.report.charts.plot import Diagram, Plot
from regime.report.documents.paper import (
    BernsteinResult,
    ContestGrid,
    ControlledResults,
    PaperScores,
)
from regime.report.paper.runs import StudyRun
from regime.report.paper.tables import stand_in_notes
from regime.report.sentences import listed
from regime.report.units import number

_WEAK_SIGNAL = 0.5  # the paper counts the cells up to this strength apart from the others
_LATTICE = Diagram(
    "lattice.svg", "Four nested classes of controller, from Π0 within to Π3 outside", 204
)


@dataclass(frozen=True)
class PaperFigure:
    name: str  # of its files, such as figure-3
    caption: str
    panels: Sequence[Plot | Diagram]  # none, if nothing that it needs has run
    finding: str = ""  # ours, to set beside the paper's
    notes: Sequence[str] = ()
    changes_with_weights: bool = False


def figures_of(runs: Sequence[StudyRun], experiments: ControlledResults) -> list[PaperFigure]:
    """Draw every figure of the paper, from the studies and from its controlled experiments."""
    core = [run for run in runs if run.is_core]
    lattice = [_LATTICE] if runs or experiments.has_any else []
    return [
        PaperFigure(
            "figure-1", "The nested classes of controller. Each holds those within it.", lattice
        ),
        _viability([run for run in core if run.verdict.diagnostics.beta is not None]),
        class_winners(core),
        _anatomy([run for run in core if run.verdict.anatomy]),
        _bernstein(experiments.bernstein),
        _phases(experiments.phases),
        _prior(experiments.prior),
    ]


def _of_studies(
    name: str,
    caption: str,
    panels: Sequence[Plot],
    runs: Sequence[StudyRun],
    findings: Sequence[str],
) -> PaperFigure:
    """Make a figure that compares studies, with a line for each run's finding."""
    finding = "\n".join(f"{run.label}: {text}." for run, text in zip(runs, findings, strict=True))
    return PaperFigure(
        name, caption, panels, finding, list(stand_in_notes(runs)), changes_with_weights=True
    )


def _viability(runs: Sequence[StudyRun]) -> PaperFigure:
    caption = (
        "The rows that an instance-level model needs, against the margin β. The curve and the shading are at α = 0.75. "
        "A study's own α moves its threshold, which the cross above or below it marks."
    )
    findings = [_against_threshold(run.verdict) for run in runs]
    return _of_studies("figure-2", caption, studies.viability(runs), runs, findings)


def _against_threshold(verdict: PaperScores) -> str:
    needed = verdict.diagnostics.n_min
    if needed is None:
        return "no margin"
    return f"{verdict.n:,} rows, and n_min is {needed:,}"


def class_winners(runs: Sequence[StudyRun]) -> PaperFigure:
    caption = "The best loss of each class; lower is better. Bars are one standard deviation over five seeds."
    panels = [studies.class_losses(run) for run in runs]
    findings = [f"Π{run.verdict.chosen.level} wins" for run in runs]
    return _of_studies("figure-3", caption, panels, runs, findings)


def _anatomy(runs: Sequence[StudyRun]) -> PaperFigure:
    caption = (
        "What each of four KMeans cells gains over the best fixed action: its share of the rows, p, "
        "times its best action's lead, γ. The measured gain is that of the same router under cross-validation."
    )
    findings = []
    for run in runs:
        total, measured = studies.partition_gains(run)
        findings.append(
            f"the cells' gains add up to {number(total)}, and {number(measured)} is measured"
        )
    return _of_studies("figure-4", caption, studies.anatomy(runs), runs, findings)


def _bernstein(result: BernsteinResult | None) -> PaperFigure:
    caption = (
        "E.1. How often a simulated estimate of the gain has the right sign. "
        "It should stay above 95% once the rows pass n_min, which the upright dashes mark."
    )
    if not result:
        return PaperFigure("figure-5", caption, [])
    ratios = [curve.crossing / curve.n_min for curve in result.curves]
    crossings = listed(f"{curve.crossing:,}" for curve in result.curves)
    finding = f"The curves reach 95% at {min(ratios):.2f} to {max(ratios):.2f} of n_min: at {crossings} rows."
    return PaperFigure("figure-5", caption, synthetics.bernstein(result), finding)


def _phases(result: ContestGrid | None) -> PaperFigure:
    caption = (
        "E.2. The winning class, as a smooth signal grows beside a fixed structure of clusters."
    )
    if not result:
        return PaperFigure("figure-6", caption, [])
    return PaperFigure("figure-6", caption, synthetics.phases(result), _wins(result, "bk", 1, 2))


def _prior(result: ContestGrid | None) -> PaperFigure:
    caption = "E.3. The winning class, and the two best classes' losses, as a prior says more about correctness."
    if not result:
        return PaperFigure("figure-7", caption, [])
    return PaperFigure("figure-7", caption, synthetics.prior(result), _wins(result, "z", 2, 3))


def _wins(result: ContestGrid, knob: str, weak_level: int, strong_level: int) -> str:
    """Say how often each of two classes wins where the paper says that it does."""
    weak = [cell.winner for cell in result.cells if cell.strength <= _WEAK_SIGNAL]
    strong = [cell.winner for cell in result.cells if cell.strength > _WEAK_SIGNAL]
    return (
        f"With {knob} ≤ {_WEAK_SIGNAL}, Π{weak_level} wins {weak.count(weak_level)} of {len(weak)} cells. "
        f"With more, Π{strong_level} wins {strong.count(strong_level)} of {len(strong)}."
    )
