"""How large a share of the requests people's labels let the candidate answer.

The mixes of the candidate with the baseline are a ladder, tested in order as any other is.
docs/certificate.md gives the argument.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from regime.arrays import Bools
from regime.audit import statistics
from regime.audit.pair_sample import PairSample, Side
from regime.certification import betting
from regime.certification.certifier import Evidence
from regime.certification.constraints import floor
from regime.certification.labelled import LabelledChanges
from regime.certification.results import Results, Rows
from regime.runtime.goal import Constraint, Goal
from regime.selection.choice import SplitTable
from regime.selection.dilution import PERCENTS, Candidate, Rehearsal, floors_to_test

_IMAGINED_ROUNDS = 15  # over which a forecast is averaged
_GRADERS_WORD = 3  # in a forecast, the grader's own grades count as so many labelled rows


class LabelRound(NamedTuple):
    changes: LabelledChanges
    delta: float  # that this round may spend


class Passed(NamedTuple):
    percent: int  # of the requests, that the candidate may answer; 0 if no mix has passed
    by: LabelRound


def label_rounds(
    sample: PairSample, side: Side, truth: pd.Series, pending: Collection[str]
) -> list[LabelRound]:
    """The evidence as each round left it, the first one first."""
    design = sample.design
    scores = sample.scores(side, truth)
    group = sample.rows["group"].to_numpy()
    graded = sample.rows["lean"].to_numpy() if side == "candidate" else np.zeros(len(group))
    waiting = set(pending)
    rounds = []
    for number, reach in enumerate(sample.looks(side) or [1], design.looks_before + 1):
        pairs = [pair for pair in sample.pairs[side] if pair.group < reach]
        last_done = max((pair.group for pair in pairs if waiting.isdisjoint(pair.keys)), default=-1)
        labelled = next((pair.group for pair in pairs if pair.group > last_done), reach)
        if pairs and last_done < 0:
            labelled = 0
        changes = LabelledChanges(group, *scores, graded, reach, labelled)
        rounds.append(LabelRound(changes, statistics.round_delta(design.delta, number)))
    return rounds


@dataclass(frozen=True)
class LabelTest:
    """Of a frozen candidate, against today's goal, which must have the sample's baseline."""

    sample: PairSample
    candidate: Candidate
    goal: Goal
    table: SplitTable

    @cached_property
    def rows(self) -> Rows:
        return self.sample.rows_in(self.table.rows)

    def passed(self, truth: pd.Series, pending: Collection[str]) -> Passed:
        return self._passed(self.sample, truth, pending)

    def bill_share(self, percent: float) -> float:
        """Of the mix that gives the candidate this percent of the requests."""
        return 1 - percent / 100 * self._full_saving

    def forecast(self, truth: pd.Series, pending: Collection[str], more: int) -> float | None:
        """The percent that so many more labels would probably certify. None if all are given."""
        sample = self.sample
        if len(pending) < more and not sample.needed <= set(sample.keys()):
            sample = sample.extended(more - len(pending))
        drawn = self.sample.keys()
        waiting = [key for key in drawn if key in pending] + sample.keys()[len(drawn) :]
        if not waiting:
            return None
        generator = np.random.default_rng(0)
        percents = []
        for _ in range(_IMAGINED_ROUNDS):
            imagined = _imagined(sample.rows, truth, generator).reindex(waiting[:more]).dropna()
            percents.append(self._passed(sample, truth.combine_first(imagined), waiting[more:]))
        return float(np.mean([passed.percent for passed in percents]))

    def inside(self, limit: Constraint) -> Bools | None:
        return self.rows.outcomes.inside(limit.segment) if limit.segment else None

    def _passed(self, sample: PairSample, truth: pd.Series, pending: Collection[str]) -> Passed:
        """Each round has its own share of delta, so the best of them stands."""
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
        for limit in self._floors if len(self._ladder) else ():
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
        """The percents to test. Where the baseline is too slow, they start at a faster mix."""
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
        for at, share in enumerate(self._ladder / 100):
            results = evidence.results._replace(shares=np.array([1 - share, share]))
            rung = replace(evidence, results=results)
            slack = [rung.of_constraint(limit).slack(floor(limit)) for limit in deadlines]
            timely[at] = betting.passes(np.array(slack), self.sample.design.delta).all()
        return timely

    @cached_property
    def _full_saving(self) -> float:
        held_out = self.table.held_out
        ours = Results.of(self.candidate.policy, held_out).cost.sum()
        return float(1 - ours / Results.always(self.goal.baseline, held_out.outcomes).cost.sum())


def _imagined(rows: pd.DataFrame, truth: pd.Series, generator: np.random.Generator) -> pd.Series:
    """Labels by key for the candidate's pairs: each copies a labelled pair with the same grades."""
    keys = rows[["baseline_key", "candidate_key"]]
    grades = rows[["baseline_grade", "candidate_grade"]].to_numpy()
    labels = keys.apply(lambda column: column.map(truth)).to_numpy(float)
    labels = np.where(keys == "", grades, labels)
    is_pair = (keys["baseline_key"] != keys["candidate_key"]).to_numpy()
    labelled = is_pair & ~np.isnan(labels).any(axis=1)
    imagined = np.empty(grades.shape)
    for graded in np.unique(grades, axis=0):
        alike = (grades == graded).all(axis=1)
        examples = np.vstack([labels[alike & labelled], np.tile(graded, (_GRADERS_WORD, 1))])
        imagined[alike] = generator.choice(examples, alike.sum())
    by_key = pd.Series(imagined.ravel(), keys.to_numpy().ravel())
    return by_key[~by_key.index.duplicated()]
