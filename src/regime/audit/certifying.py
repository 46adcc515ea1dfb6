"""How large a share of the requests people's labels let the candidate answer.

The *candidate* is a controller that was frozen when the sample was drawn. Its random mixes with the
baseline are a ladder, tested in order as any other is. `pair_sample` defines the sample's terms,
and docs/why/certificate.md gives the argument.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from regime.arrays import Bools
from regime.audit import statistics
from regime.audit.pair_sample import AnswerPair, PairSample, Side
from regime.certification import betting
from regime.certification.certifier import Evidence
from regime.certification.constraints import lower_limit
from regime.certification.labelled import LabelledChanges
from regime.certification.results import Results, Rows
from regime.runtime.goal import Constraint, Goal
from regime.selection.choice import SplitTable
from regime.selection.dilution import PERCENTS, Candidate, Rehearsal, floors_to_test

_IMAGINED_ROUNDS = 15  # over which a forecast is averaged
_GRADES_AS_ROWS = 3  # in a forecast, the grader's own grades count as so many labelled rows


class LabelRound(NamedTuple):
    """The labels as one round of the audit left them."""

    changes: LabelledChanges
    delta: float  # that this round may spend


class Passed(NamedTuple):
    """The largest mix that the labels certify, and the round that certifies it."""

    percent: int  # of the requests, that the candidate may answer; 0 if no mix has passed
    by: LabelRound


def label_rounds(
    sample: PairSample, side: Side, truth: pd.Series, pending: Collection[str]
) -> list[LabelRound]:
    """Return the evidence as each round left it, the first round first.

    `truth` is the labels' grade of each answer, by key. `pending` is the keys that await a label.
    """
    design = sample.design
    scores = sample.scores(side, truth)
    group = sample.rows["group"].to_numpy()
    graded = sample.rows["lean"].to_numpy() if side == "candidate" else np.zeros(len(group))
    waiting = set(pending)
    rounds = []
    for number, reach in enumerate(sample.looks(side) or [1], design.looks_before + 1):
        labelled = _groups_labelled(sample.pairs[side], reach, waiting)
        changes = LabelledChanges(group, *scores, graded, reach, labelled)
        rounds.append(LabelRound(changes, statistics.round_delta(design.delta, number)))
    return rounds


def _groups_labelled(pairs: list[AnswerPair], reach: int, waiting: set[str]) -> int:
    """Count the groups that the labelling has got through, of the first `reach`.

    The count stops at the first pair after the last fully labelled one. An unlabelled pair before
    that is included, and counts as the worst case.
    """
    drawn = [pair for pair in pairs if pair.group < reach]
    done = [pair.group for pair in drawn if waiting.isdisjoint(pair.keys)]
    if drawn and not done:
        return 0
    last_done = max(done, default=-1)
    return next((pair.group for pair in drawn if pair.group > last_done), reach)


@dataclass(frozen=True)
class LabelTest:
    """Tests mixes of a frozen candidate with the baseline against today's goal, by labels.

    The goal must have the same baseline as the sample.
    """

    sample: PairSample
    candidate: Candidate
    goal: Goal
    table: SplitTable

    @cached_property
    def rows(self) -> Rows:
        return self.sample.rows_in(self.table.rows)

    def passed(self, truth: pd.Series, pending: Collection[str]) -> Passed:
        """Return the largest mix that these labels certify."""
        return self._passed(self.sample, truth, pending)

    def bill_share(self, percent: float) -> float:
        """Return a mix's share of the baseline's bill, if the candidate answers `percent`."""
        return 1 - percent / 100 * self._full_saving

    def forecast(self, truth: pd.Series, pending: Collection[str], more: int) -> float | None:
        """Estimate the percent of requests that the candidate could answer after `more` labels.

        It averages the test's result over made-up labels. Return None if nothing is left to label.
        """
        sample = self.sample
        drawn = sample.keys()
        if len(pending) < more and not sample.needed <= set(drawn):
            sample = sample.extended(more - len(pending))
        newly_drawn = sample.keys()[len(drawn) :]
        waiting = [key for key in drawn if key in pending] + newly_drawn
        if not waiting:
            return None
        generator = np.random.default_rng(0)
        percents = []
        for _ in range(_IMAGINED_ROUNDS):
            imagined = _imagined_labels(sample.rows, truth, generator)
            imagined = imagined.reindex(waiting[:more]).dropna()
            passed = self._passed(sample, truth.combine_first(imagined), waiting[more:])
            percents.append(passed.percent)
        return float(np.mean(percents))

    def inside(self, limit: Constraint) -> Bools | None:
        """Return which rows are in the limit's segment, or None if it covers every row."""
        return self.rows.outcomes.inside(limit.segment) if limit.segment else None

    def _passed(self, sample: PairSample, truth: pd.Series, pending: Collection[str]) -> Passed:
        """Return the largest mix that the labels of any round certify.

        Each round has its own share of delta, so it is fair to take the best of them.
        """
        rounds = label_rounds(sample, "candidate", truth, pending)
        latest = max(rounds, key=lambda round_: round_.changes.labelled)
        # An early round that was lucky must not outweigh what all the labels suggest.
        plausible = self._timely.copy()
        for limit in self._floors:
            estimate = latest.changes.draws(self.inside(limit)).estimate
            plausible &= self._ladder / 100 * estimate >= limit.limit
        best = Passed(0, latest)
        for round_ in rounds:
            passing = plausible & self._accurate(round_)
            climbed = int(np.logical_and.accumulate(passing).sum())
            if climbed and self._ladder[climbed - 1] >= best.percent:
                best = Passed(int(self._ladder[climbed - 1]), round_)
        return best

    def _accurate(self, round_: LabelRound) -> Bools:
        """For each rung, whether the round's labels show every limit on accuracy."""
        accurate = np.ones(len(self._ladder), bool)
        if not len(self._ladder):
            return accurate
        for limit in self._floors:
            draws = round_.changes.draws(self.inside(limit))
            undiluted = limit.limit * 100 / self._ladder
            slack = np.array([draws.slack(max(least, -1)) for least in undiluted])
            shown = betting.passes(slack, round_.delta, draws.width) & draws.weight.any()
            accurate &= shown | (undiluted <= -1)  # a mix cannot lose more than its share
        return accurate

    @cached_property
    def _floors(self) -> list[Constraint]:
        return floors_to_test(self.goal, self.candidate.policy)

    @cached_property
    def _ladder(self) -> np.ndarray:
        """The candidate's percents to test. A baseline that is too slow rules out the lowest."""
        policy = self.candidate.policy
        if policy.reachable == {self.goal.baseline}:
            return PERCENTS[:0]
        learning = self.table.subset(self.table.learning)
        least = Rehearsal.of(policy, learning, self.goal.baseline).least_percent(self.goal)
        return PERCENTS[least <= PERCENTS]

    @cached_property
    def _timely(self) -> Bools:
        """For each rung, whether it passes the limits on latency. That takes no label."""
        timely = np.ones(len(self._ladder), bool)
        deadlines = [limit for limit in self.goal.constraints if limit.seconds]
        if not deadlines:
            return timely
        _, even_mix = self.candidate.mixed(50, self.goal.baseline, None)
        evidence = Evidence.of(even_mix, self.rows, self.table.worst)
        for place, share in enumerate(self._ladder / 100):
            results = evidence.results._replace(shares=np.array([1 - share, share]))
            rung = replace(evidence, results=results)
            slack = [rung.of_constraint(limit).slack(lower_limit(limit)) for limit in deadlines]
            timely[place] = betting.passes(np.array(slack), self.sample.design.delta).all()
        return timely

    @cached_property
    def _full_saving(self) -> float:
        """The share of the baseline's bill that the candidate saves if it answers everything."""
        held_out = self.table.held_out
        candidate_bill = Results.of(self.candidate.policy, held_out).cost.sum()
        baseline_bill = Results.always(self.goal.baseline, held_out.outcomes).cost.sum()
        return float(1 - candidate_bill / baseline_bill)


def _imagined_labels(
    rows: pd.DataFrame, truth: pd.Series, generator: np.random.Generator
) -> pd.Series:
    """Make up labels for the candidate's pairs, by key.

    Each pair copies the labels of a random labelled pair that has the same grades.
    """
    keys = rows[["baseline_key", "candidate_key"]]
    grades = rows[["baseline_grade", "candidate_grade"]].to_numpy()
    labels = keys.apply(lambda column: column.map(truth)).to_numpy(float)
    labels = np.where(keys == "", grades, labels)
    is_pair = (keys["baseline_key"] != keys["candidate_key"]).to_numpy()
    labelled = is_pair & ~np.isnan(labels).any(axis=1)
    imagined = np.empty(grades.shape)
    for graded in np.unique(grades, axis=0):
        alike = (grades == graded).all(axis=1)
        examples = np.vstack([labels[alike & labelled], np.tile(graded, (_GRADES_AS_ROWS, 1))])
        imagined[alike] = generator.choice(examples, alike.sum())
    by_key = pd.Series(imagined.ravel(), keys.to_numpy().ravel())
    return by_key[~by_key.index.duplicated()]
