"""Which two answers of a sample people should label, and what their labels come to."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from regime.live.grades import Grades
from regime.live.outcomes import SampleComparison
from regime.runtime.pairwise import SAME_GRADE

SERVED = 0  # in place of a ladder's number: the pair is of what the caller got
_REFERENCE = ""  # in place of a key: the answer that all are compared with, which needs no label


class SamplePair(NamedTuple):
    """The two answers of a sample that people should label: ours and the baseline's.

    Where the change in accuracy is known without labels, it holds only that, as `at_most`.
    """

    # The key of our answer, if it differs. An earlier release stored several; the worst counts.
    ours: list[str]
    theirs: str  # the key of the baseline's answer
    at_most: float  # 0 if one of the answers is the baseline's, and −1 if one is missing

    @classmethod
    def of(cls, comparison: SampleComparison, action: str, grades: Grades) -> "SamplePair":
        """Pair an action's answer with the baseline's."""
        sample = comparison.sample
        baseline = comparison.baseline
        keys = grades.keys(sample)

        def key_of(model: str) -> str | None:
            is_reference = bool(grades.against) and sample.equal(model, str(grades.against))
            return keys.get(model, _REFERENCE if is_reference else None)

        if comparison.hands_over(action) or sample.equal(action, baseline):
            return cls.fixed(0)
        ours = key_of(action)
        theirs = key_of(baseline)
        if ours is None or theirs is None or not comparison.answered(action):
            return cls.fixed(-1)
        return cls([ours], theirs, 1.0)

    @classmethod
    def fixed(cls, change: float) -> "SamplePair":
        """Make a pair whose change is known, so that it needs no label."""
        return cls([], _REFERENCE, change)

    @property
    def keys(self) -> set[str]:
        """The keys of the answers to label."""
        return {*self.ours, self.theirs} - {_REFERENCE}

    def change(
        self, grades: Mapping[str, float], highest: float, *, hopeful: bool = False
    ) -> float:
        """Give our grade less the baseline's.

        A missing grade counts against ours, or with `hopeful` for it.
        """

        def grade(key: str, missing: float) -> float:
            return SAME_GRADE if key == _REFERENCE else min(grades.get(key, missing), highest)

        if not self.ours:
            return self.at_most
        ours = min(grade(key, highest if hopeful else 0) for key in self.ours)
        theirs = grade(self.theirs, 0 if hopeful else highest)
        return max(min(ours - theirs, self.at_most), -1)

    def by_grader(self, grades: Grades) -> float:
        """Give the change by the grader's grades. NaN unless it has graded all the pair's answers."""
        graded = self.keys <= grades.by_grader.keys()
        return self.change(grades.by_grader, grades.highest) if graded else math.nan


class Subject(NamedTuple):
    """What people compare with the baseline's answers: a candidate's, or those that callers got."""

    era: int
    ladder: int  # the number of the one whose candidate's they are, or SERVED


class PairedSample(NamedTuple):
    """A sample as the pilot's index keeps it for people's labels."""

    id: str
    time: float
    session: str | None  # its conversation
    controller: str  # that served it
    levels: Mapping[str, str]  # of the protected signals
    pairing: SamplePair
    by_grader: float  # its change; NaN without the grades
