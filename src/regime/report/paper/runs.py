"""One study's result under the paper's protocol, and whether it was set up as the paper's was.

A run of one of the paper's benchmarks is *faithful* if it was. Otherwise it is a *stand-in*, and
each difference is a *departure*.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from regime.report.documents.paper import PaperScores
from regime.report.documents.study import StudySummary
from regime.report.paper import published
from regime.report.sentences import listed
from regime.report.units import exact
from regime.runtime.pricing import Weights

SetUp = Literal["the paper's", "stand-in", "own study"]


@dataclass(frozen=True)
class SeedScore:
    """A family's mean loss, and its standard deviation over the seeds."""

    family: str
    loss: float
    sd: float

    def __str__(self) -> str:
        return f"{self.loss:.4f} ± {self.sd:.4f}"

    def sds_above(self, other: "SeedScore") -> float | None:
        """Return the difference in joint standard deviations, or None if neither score varies."""
        joint_sd = math.hypot(self.sd, other.sd)
        if not joint_sd:
            return None
        return (self.loss - other.loss) / joint_sd


@dataclass(frozen=True)
class StudyRun:
    """One study under the paper's protocol."""

    study: str
    label: str  # its name in tables and figures
    benchmark: str | None  # the paper's name for it
    departures: Sequence[str]  # from the paper's set-up of that benchmark
    is_core: bool  # whether it belongs in Tables 1 and 2, as TextVQA does not
    verdict: PaperScores

    @property
    def set_up(self) -> SetUp:
        if not self.benchmark:
            return "own study"
        if self.departures:
            return "stand-in"
        return "the paper's"

    @property
    def levels(self) -> list[int]:
        return list(self.verdict.classes)

    def score(self, family: str) -> SeedScore:
        scores = self.verdict.families[family]
        return SeedScore(family, scores.loss, scores.sd)

    def best_of_class(self, level: int) -> SeedScore:
        return self.score(self.verdict.classes[level])

    def best_of_kind(self, kind: str) -> SeedScore:
        """Return the best of the families kind_3, kind_4 and so on."""
        names = (name for name in self.verdict.families if name.startswith(f"{kind}_"))
        scores = (self.score(name) for name in names if name in published.FAMILIES)
        return min(scores, key=lambda score: score.loss)

    def has_ablation(self, kind: str) -> bool:
        return any(name.startswith(f"{kind}_") for name in self.verdict.ablations)


def runs_of(summaries: Sequence[StudySummary]) -> list[StudyRun]:
    """Return the studies that the protocol ran on: the paper's in its order, and then the others."""
    runs = [_run(summary, summary.paper) for summary in summaries if summary.paper]
    order = [*published.BENCHMARKS, None]
    runs.sort(key=lambda run: order.index(run.benchmark))

    # Only a benchmark's one faithful run takes the benchmark's name.
    faithful_runs = Counter(run.benchmark for run in runs if run.set_up == "the paper's")
    for position, run in enumerate(runs):
        if run.set_up == "stand-in":
            runs[position] = replace(run, label=f"{run.study} (stand-in)")
        elif run.benchmark and faithful_runs[run.benchmark] == 1:
            runs[position] = replace(run, label=run.benchmark)
    return runs


def weights_in_words(weights: Weights) -> str:
    return f"({', '.join(map(exact, weights))})"


def _run(summary: StudySummary, verdict: PaperScores) -> StudyRun:
    about = summary.about
    departures = []
    if about.paper_name:
        departures = list(_departures(summary, verdict, published.BENCHMARKS[about.paper_name]))
    return StudyRun(
        study=summary.study,
        label=summary.study,
        benchmark=about.paper_name,
        departures=departures,
        is_core=about.pool != "textvqa",
        verdict=verdict,
    )


def _departures(
    summary: StudySummary, verdict: PaperScores, benchmark: published.Benchmark
) -> Iterator[str]:
    """Yield each way in which a run differs from the paper's, in words that follow "it has"."""
    if not summary.about.paper_models:
        yield "other models"
    yield from summary.about.departures
    if not benchmark.rows <= verdict.n <= benchmark.rows + benchmark.dropped_rows:
        yield f"{verdict.n:,} rows where the paper has {benchmark.rows:,}"
    if added := [name for name in verdict.families if name not in published.FAMILIES]:
        noun = "family" if len(added) == 1 else "families"
        yield f"the added {noun} {listed(added)}"
    if summary.settings is None or verdict.weights is None:
        yield "settings that an earlier release did not record"
        return
    if verdict.weights != published.WEIGHTS:
        yield f"the weights {weights_in_words(verdict.weights)}"
    if summary.settings:
        yield f"its own {listed(summary.settings)}"
    if summary.relabelled:
        yield "an audit's labels in place of some of the judge's"
