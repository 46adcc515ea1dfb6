"""Audits of answers whose true risk is known, to measure how often an interval covers it."""

from pathlib import Path

import numpy as np
import pandas as pd

from regime.arrays import Floats
from regime.audit import statistics
from regime.audit.sample import CONTROLLER, AnswerDesign, AnswerSample
from regime.certification import betting

ROWS, SIZES, DELTA = 2000, (50, 100, 200), 0.05


def population(risky: float, seed: int = 0) -> tuple[AnswerSample, Floats]:
    """A cascade that defers 30% of rows, and a judge that is right nine times in ten.

    The judge errs more on direct's answers than on defer's. Returns the true risk of each item too.
    """
    random = np.random.default_rng(seed)
    truth = random.random((ROWS, 2)) < risky
    judge = truth ^ (random.random((ROWS, 2)) < (0.13, 0.07))
    defers = random.random(ROWS) < 0.3
    answers = pd.DataFrame(
        {
            "key": [f"k{number:06d}" for number in range(2 * ROWS)],
            "action": ["direct", "defer"] * ROWS,
            "judge": judge.ravel() * 1.0,
            "scored": True,
            "taken": np.column_stack((~defers, defers)).ravel() * 1.0,
        }
    )
    design = AnswerDesign(
        seed=0,
        rows=ROWS,
        weights={"correct": 0, "risk": 1, "cost": 0},
        chosen="cascade",
        rivals=["direct"],
        losses=dict(zip(("direct", "defer"), judge.mean(axis=0), strict=True)),
        controller_loss=answers["judge"] @ answers["taken"] / ROWS,
    )
    return AnswerSample(design, answers), truth.ravel() * 1.0


def trial(
    judge: Floats, truth: Floats, stakes: Floats, sizes: Floats, labels: int, runs: int
) -> tuple[float, float]:
    """The coverage and mean width of 95% intervals for `stakes @ truth`."""
    draws = []
    for seed in range(runs):
        rank = statistics.ranks(sizes, seed)
        shifts = np.where(
            rank < np.partition(rank, labels)[labels], stakes * (truth - judge), np.nan
        )
        bounds = np.sort([-stakes * judge, stakes * (1 - judge)], axis=0)
        draws.append(statistics.corrected(stakes @ judge, shifts, bounds, sizes, rank, labels))
    intervals = betting.ranges(draws, [None] * runs, DELTA / 2)
    low, high = np.transpose([(ends.low, ends.high) for ends in intervals])
    return float(((low <= stakes @ truth) & (stakes @ truth <= high)).mean()), float(
        (high - low).mean()
    )


def plain_labels(truth: Floats, stakes: Floats, width: float) -> float:
    """Uniformly drawn labels, with no judge, at which the usual normal interval is this wide."""
    items = len(truth)
    # Each action's risk is estimated from its own labels, so only the variance within one counts.
    variance = items * sum(
        (stakes[stakes == s] ** 2).sum() * truth[stakes == s].var() for s in np.unique(stakes)
    )
    return float(1 / ((width / 2 / 1.96) ** 2 / variance + 1 / items))


def simulate(runs: int) -> pd.DataFrame:
    rows = []
    for risky in (0.3, 0.1):
        sample, truth = population(risky)
        judge, sizes = sample.answers["judge"].to_numpy(), sample.items["size"].to_numpy()
        figures = {"gain": sample.signs("direct") - sample.signs(CONTROLLER)}
        figures |= {f"loss of {action}": sample.signs(action) for action in ("direct", "defer")}
        for figure, signs in figures.items():
            for labels in SIZES:
                stakes = signs.to_numpy() / ROWS
                covered, width = trial(judge, truth, stakes, sizes, labels, runs)
                rows.append(
                    (risky, figure, labels, covered, width, plain_labels(truth, stakes, width))
                )
    return pd.DataFrame(
        rows, columns=["risky", "figure", "labels", "covered", "width", "plain labels"]
    )


def hide_real_labels(folder: Path, runs: int) -> pd.DataFrame:
    """For each real judge, estimate the share of pairs in which people preferred the second output."""
    rows = []
    for path in sorted(folder.glob("judges_*.csv")):
        table = pd.read_csv(path)
        truth, even = table["human_label"].to_numpy() - 1.0, np.ones(len(table))
        for name in table.filter(regex="__winner$"):
            judge = (table[name] - 1).fillna(0.5).to_numpy()  # an unparsed verdict is unscored
            for labels in (50, 100):
                rows.append(
                    (
                        path.stem,
                        name,
                        labels,
                        *trial(judge, truth, even / len(table), even, labels, runs),
                    )
                )
    return pd.DataFrame(rows, columns=["data", "judge", "labels", "covered", "width"])
