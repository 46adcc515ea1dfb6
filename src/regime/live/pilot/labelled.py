"""What people's labels show of a pilot's samples, whatever its grader says.

A sample has a *pair* if our answer differs from the baseline's, so that it needs labels. A *floor*
here is any lower limit on the change in accuracy, overall or on one segment.

`regime label` offers the samples that have a pair, by their time alone. A conversation with
labelled pairs counts together with those just before it that need no label. So what counts is still
a random sample.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel

from regime.arrays import Bools, Floats, Ints
from regime.certification import betting, climbing
from regime.certification.constraints import by_group
from regime.certification.trend import Series, Trend
from regime.gateway.orders import fingerprint
from regime.gateway.settings import Settings
from regime.live.pilot.pairing import PairedSample
from regime.live.store import mean_labels
from regime.runtime.certificate import Range
from regime.runtime.goal import Constraint

# A grader is likeliest to be wrong from the start, so the alarm bets this much on that.
_FROM_THE_FIRST = 0.5
_FEWEST_TO_FORECAST = 30  # samples; with fewer labelled, the grader's figures stand in
_NEXT_STEP = 1.25  # times the share that is certified, which is worth asking labels for
_LEAST_STEP = 5  # percent of the requests
# A forecast may be used up without a pass. It then asks for one part in so many of it again.
_LEAST_PART = 10
_FEWEST_WANTED = 10  # labels
_IN_SIGHT = 20_000  # labels, beyond which it asks for none


class LabelStanding(BaseModel):
    """What the pilot keeps of the labels between two looks."""

    # The fingerprint of a grader that labels have overturned. While it grades, labels certify.
    distrusts: str | None = None
    labels: int = 0  # of the pairs that count now
    pairs: int = 0
    unlabelled: int = 0  # pairs
    unlabelled_share: float = 0  # of the serving controller's samples, those with such a pair
    percent: int = 0  # of the requests, that they certify for the candidate under test
    next_percent: int = 0
    wanted: int = 0  # about so many more labels would certify that; 0 if none would
    change: Range | None = None  # by the labels alone: the candidate's, or what callers got
    by_grader: float | None = None  # the same by the grader alone, on all the samples
    grader_error: Range | None = None  # on a pair: the labels' change, less the grader's

    def must_certify(self, route: Settings) -> bool:
        """Whether only people's labels may certify: by the file, or since they overturned this grader."""
        overturned = self.distrusts is not None and self.distrusts == grader_fingerprint(route)
        return route.asked.graded_by == "labels" or (overturned and route.asked.budget is None)


def grader_fingerprint(route: Settings) -> str | None:
    return fingerprint(route.models[route.grader]) if route.grader else None


class _Counted(NamedTuple):
    """A sample that counts, with the least and the most that its change in accuracy could be.

    The two differ only where a label is missing.
    """

    sample: PairedSample
    least: float
    most: float


@dataclass(frozen=True)
class LabelledSamples:
    """A subject's samples, with people's labels of their pairs."""

    samples: Sequence[PairedSample]  # the oldest first
    labels: pd.DataFrame  # each annotator's latest word on each answer
    rounds: Sequence[Sequence[str]]  # of `regime label`: the requests of each, as they are shown
    highest: float  # the best grade that counts

    @cached_property
    def counted(self) -> list[_Counted]:
        """The samples that count, in the order of the rounds, which no label or correction can change.

        A round counts up to its last conversation whose pairs are all labelled, so a pair that was
        passed over counts as missing. The very first conversation with a pair always counts. So
        models that nearly always agree need hardly any label.
        """
        truth = mean_labels(self.labels)
        first, *later = self._runs()
        run_of: dict[str, int] = {}
        for at, run in enumerate(later):
            run_of |= {sample.id: at for sample in run if sample.pairing.keys}
        waiting = dict(enumerate(later))
        runs = [first]
        for requests in self.rounds:
            places = (run_of.get(request, -1) for request in requests)
            offered = [waiting.pop(at) for at in places if at in waiting]
            while offered and not all(map(self._is_settled, offered[-1])):
                offered.pop()
            runs += offered
        counted = []
        for sample in chain(*runs):
            least = sample.pairing.change(truth, self.highest)
            most = sample.pairing.change(truth, self.highest, hopeful=True)
            counted.append(_Counted(sample, least, most))
        return counted

    def standing(
        self, before: LabelStanding, controller: str | None, delta: float
    ) -> LabelStanding:
        """Summarise the labels: their number, the change that they show, and the grader's error.

        The certified percent is left at 0, for the caller to fill in. `controller` is the id of the
        one whose answers these are; None if they are a candidate's.
        """
        pairs = [
            row for row in self.counted if row.sample.pairing.keys and self._is_settled(row.sample)
        ]
        errors = [row.least - row.sample.by_grader for row in pairs if row.least == row.most]
        known_errors = np.array([error for error in errors if not math.isnan(error)]).clip(-1, 1)
        current = [sample for sample in self.samples if controller in (None, sample.controller)]
        unlabelled = sum(not self._is_settled(sample) for sample in current)
        graded = [sample.by_grader for sample in current if not math.isnan(sample.by_grader)]
        change = None
        if self.counted:
            change = _mean(self._series(self.counted, hopeful=False), delta)
        return LabelStanding(
            distrusts=before.distrusts,
            labels=sum(len(row.sample.pairing.keys) for row in pairs),
            pairs=len(pairs),
            unlabelled=sum(bool(sample.pairing.keys) for sample in self.samples) - len(pairs),
            unlabelled_share=unlabelled / max(len(current), 1),
            change=change,
            by_grader=fmean(graded) if graded else None,
            grader_error=_mean(_unrelated(known_errors), delta) if len(known_errors) else None,
        )

    def broken(self, floors: Sequence[Constraint], share: float, delta: float) -> Constraint | None:
        """Find the first floor that the labels show to be broken, if any.

        `share` is the part of the requests that get the labelled answers; the rest get the
        baseline's.
        """
        for floor in floors:
            inside = [row for row in self.counted if _covers(floor, row.sample)]
            if not inside or share <= -floor.limit:
                continue
            best = self._series(inside, hopeful=True)
            trend = Trend(best, best, floor.limit / share, delta, len(floors), _FROM_THE_FIRST)
            if trend.alarm is not None:
                return floor
        return None

    def certified(
        self, floors: Sequence[Constraint], percents: Sequence[int], level: float, most_turns: int
    ) -> int:
        """Find the largest percent of the requests that the labels certify for the candidate, or 0.

        That percent and every smaller one must be shown to keep all the floors. `level` is the
        chance of error allowed. As in the test on grades, a conversation is one bet, and has
        `most_turns` at most.
        """
        if not self.counted:
            return 0
        least = np.array([row.least for row in self.counted])
        groups = _conversations(self.counted)
        insides = [
            np.array([_covers(floor, row.sample) for row in self.counted]) for floor in floors
        ]
        certified = 0
        for percent in percents:
            for floor, inside in zip(floors, insides, strict=True):
                limit = floor.limit * 100 / percent
                if not _shows(least, inside, groups, most_turns, limit, level):
                    return certified
            certified = percent
        return certified

    def wanted(
        self,
        floors: Sequence[Constraint],
        percents: Sequence[int],
        certified: int,
        level: float,
        most_turns: int,
    ) -> tuple[int, int]:
        """Choose the next percent to certify, and estimate how many more labels that needs.

        Returns both. The number is 0 if there is no larger percent, or no feasible number would do.
        """
        worthwhile = min(max(_NEXT_STEP * certified, certified + _LEAST_STEP), 100)
        target = next((percent for percent in percents if percent >= worthwhile), 0)
        samples, changes = self._foreseen()
        if target <= certified or not any(sample.pairing.keys for sample in samples):
            return target, 0
        rows = 1.0
        for floor in floors:
            limit = floor.limit * 100 / target
            if limit > -1:
                inside = np.array([_covers(floor, sample) for sample in samples])
                slack = _slack(changes, inside, limit) / most_turns
                each_stake = level / len(climbing.STAKES)
                rows = max(rows, float(betting.rows_to_pass(slack.mean(), slack.std(), each_stake)))
        labels_a_row = np.mean([len(sample.pairing.keys) for sample in samples])
        labels = max(rows - len(self.counted), rows / _LEAST_PART) * labels_a_row
        if labels >= _IN_SIGHT:
            return target, 0
        return target, betting.roughly(max(labels, _FEWEST_WANTED)) or 0

    def _foreseen(self) -> tuple[list[PairedSample], Floats]:
        """Return samples like those that people will label next, and their changes."""
        graded = [sample for sample in self.samples if not math.isnan(sample.by_grader)]
        if graded and len(self.counted) < _FEWEST_TO_FORECAST:
            return graded, np.array([sample.by_grader for sample in graded])
        return [row.sample for row in self.counted], np.array([row.least for row in self.counted])

    @cached_property
    def _settled(self) -> set[str]:
        """The keys of the answers that have been labelled or skipped."""
        return set(self.labels["key"])

    def _is_settled(self, sample: PairedSample) -> bool:
        """Whether a sample has no answer left for people to label or skip."""
        return sample.pairing.keys <= self._settled

    def _runs(self) -> Iterator[list[PairedSample]]:
        """Cut the samples into runs, each of which ends with its only conversation that has pairs.

        The last run holds what is left, and has no pairs.
        """
        conversations: dict[str, list[PairedSample]] = {}
        for sample in self.samples:
            conversations.setdefault(sample.session or sample.id, []).append(sample)
        run: list[PairedSample] = []
        for turns in conversations.values():
            run += turns
            if any(sample.pairing.keys for sample in turns):
                yield run
                run = []
        yield run

    def _series(self, rows: Sequence[_Counted], *, hopeful: bool) -> Series:
        """Make a series of the changes by conversation: their least, or if `hopeful` their most."""
        changes = np.array([row.most if hopeful else row.least for row in rows])
        return Series.of(np.arange(len(rows), dtype=float), _conversations(rows), changes, 1.0)


def _conversations(rows: Sequence[_Counted]) -> Ints:
    """Number each row's conversation, in order of first appearance."""
    names = pd.Series([row.sample.session or row.sample.id for row in rows])
    return np.asarray(pd.factorize(names)[0])


def _covers(floor: Constraint, sample: PairedSample) -> bool:
    segment = floor.segment
    return segment is None or sample.levels.get(segment.column) == segment.level


def _slack(changes: Floats, inside: Bools, limit: float) -> Floats:
    """Give each change's lead over the limit, scaled so that the worst is −1; and 0 outside the segment."""
    return np.asarray((changes - limit) / (1 + limit) * inside)


def _shows(
    changes: Floats, inside: Bools, groups: Ints, most_turns: int, limit: float, level: float
) -> bool:
    """Whether the betting test shows that the mean change of the rows `inside` is above the limit.

    `level` is the chance of error allowed, and `groups` numbers each row's conversation.
    """
    if limit <= -1:  # a mix cannot lose more than its share
        return True
    slack = (by_group(_slack(changes, inside, limit), groups) / most_turns).clip(min=-1)
    wealth = climbing.pooled(climbing.bets(slack).cumsum(axis=-1), axis=0)
    return bool(wealth.max() >= -math.log(level) and slack.sum() >= 0)


def _unrelated(values: Floats) -> Series:
    """Make a series in which each value is a session of its own."""
    places = np.arange(len(values))
    return Series.of(places.astype(float), places, values, 1.0)


def _mean(series: Series, delta: float) -> Range:
    """Estimate a series' mean, with its interval."""
    estimate, low, high = (float(end[0]) for end in series.band(delta))
    return Range(estimate=estimate, low=low, high=high)
