"""Works out what became of each request, beside what the baseline would have done.

Whatever is missing, an answer or a grade, counts against the controller and never for it. A request
is *lost* if it got no whole answer, where the baseline would have given one.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import zip_longest
from typing import NamedTuple

from regime.live.grades import Grades, SampleGrades
from regime.live.sample import UNANSWERED, UNREPEATABLE, LoggedSample, Record
from regime.runtime.endpoints import ModelEntry

CANCELLED = "cancelled"  # the error of a request, or of a call, whose caller hung up
BAD_REQUEST = "invalid_request"  # that of a request which the gateway could not read

# A grade will never come once this many later samples have theirs; or nearly all, if there are few.
_ENOUGH_LATER = 100
_MOST_OF_THE_LATER = 0.8
_FEWEST_LATER = 3
# People stop long answers, on which the baseline would have been slow too. So a caller who left a
# stream counts as lost only after this many times the baseline's mean.
_STREAM_PATIENCE = 3
_FEWEST_IN_AN_OUTAGE = 10  # ungraded samples in a row


def seconds_to_answer(request: Record) -> float:
    """Return how long a caller waited for a whole answer.

    It is infinite if none came, even if the caller left early; and NaN if the request was not
    valid.
    """
    if request["error"] == BAD_REQUEST:
        return math.nan
    return math.inf if request["error"] else float(request["seconds"])


def is_lost(unanswered: LoggedSample, baseline: str, baseline_seconds: float) -> bool:
    """Whether a caller who got no whole answer would have had one from the baseline.

    `baseline_seconds` is how long that takes. A caller who left sooner would have left in any case.
    """
    path = unanswered.path
    if not any(call.model != baseline for call in path):
        return False
    if unanswered.error == CANCELLED:
        return unanswered.waited >= baseline_seconds
    return not any(call.model == baseline and call.error for call in path)


def is_probably_lost(unanswered: LoggedSample, baseline: str, mean_seconds: float) -> bool:
    """Guess what `is_lost` would say, where only the baseline's mean time is known."""
    patience = _STREAM_PATIENCE if unanswered.had_words else 1
    return is_lost(unanswered, baseline, patience * mean_seconds)


class Progress(Enum):
    """How far the grading of one sample has come."""

    NEEDS_NONE = auto()
    GRADED = auto()
    UNGRADABLE = auto()
    WAITING = auto()


class Effort(NamedTuple):
    dollars: float
    seconds: float


@dataclass(frozen=True)
class SampleComparison:
    """Compares each model's answer on a sample with the baseline's, as a gateway would serve it.

    A model that fails before its first words hands the request to the baseline. One whose stream
    breaks off later leaves its caller with no answer.
    """

    sample: LoggedSample
    baseline: str

    @property
    def outside_the_promise(self) -> bool:
        """Whether the request could be tried on no other model, so that no promise covers it."""
        return self.sample.skipped in UNREPEATABLE

    @property
    def comparable(self) -> bool:
        """Whether the baseline gave an answer to compare with."""
        return not self.sample.skipped and self.answered(self.baseline)

    def answered(self, model: str) -> bool:
        """Whether a model ran and gave a whole answer that is not known to be empty."""
        call = self.sample.call_to(model)
        return bool(call and not call.error and call.mark != "")

    def broke_off(self, model: str) -> bool:
        call = self.sample.call_to(model)
        return bool(call and call.broke_off)

    def hands_over(self, model: str) -> bool:
        """Whether a model ran and gave no words, so that a gateway would have asked the baseline instead."""
        ran = self.sample.call_to(model) is not None
        return ran and not self.answered(model) and not self.broke_off(model)

    def effort(self, model: str, entries: Mapping[str, ModelEntry]) -> Effort:
        """Give the cost and time of asking a model first, at today's prices. NaN if it did not run.

        If the model failed before its first words, the call to the baseline is included.
        """
        call = self.sample.call_to(model)
        fallback = self.sample.call_to(self.baseline)
        if not (call and fallback):
            return Effort(math.nan, math.nan)
        dollars = call.cost_today(entries.get(model))
        fallback_dollars = fallback.cost_today(entries.get(self.baseline))
        if self.hands_over(model):
            wasted = 0 if math.isnan(dollars) else dollars
            return Effort(wasted + fallback_dollars, call.seconds + fallback.seconds)
        # Without token counts, it is taken to save nothing.
        return Effort(fallback_dollars if math.isnan(dollars) else dollars, call.seconds)

    def to_grade(self, models: Collection[str]) -> list[str]:
        """List the models whose answers differ from the baseline's, and then the baseline; or none."""
        differing = [
            model
            for model in models
            if self.answered(model) and not self.sample.equal(model, self.baseline)
        ]
        return [*differing, self.baseline] if differing else []

    def progress(self, models: Collection[str], grades: Grades) -> Progress:
        """Say how far the grading of these models' answers has come."""
        needed = self.to_grade(models) if self.comparable else []
        if not needed:
            return Progress.NEEDS_NONE
        if grades.of(self.sample, needed):
            return Progress.GRADED
        # The rest of its grades are still worth waiting for.
        gradable = [model for model in needed if not grades.stumped(self.sample, [model])]
        if len(gradable) < len(needed) and (not gradable or grades.of(self.sample, gradable)):
            return Progress.UNGRADABLE
        return Progress.WAITING

    def correct(self, models: Collection[str], grades: Grades) -> SampleGrades:
        """Give the grade of every model that ran, where known.

        The grades come from the source that best covers `models`. The baseline counts as right
        unless it is graded. Only changes matter, so that is exact where all answers are equal, and
        otherwise counts against the others.
        """
        needed = self.to_grade(models)
        graded = grades.of(self.sample, needed) if needed else SampleGrades("equal answers", {})
        if graded is None:
            by_source = (source.correct for source in grades.sources(self.sample))
            fullest = max(by_source, key=lambda correct: len(correct.keys() & set(needed)))
            graded = SampleGrades("missing", fullest)
        of_baseline = graded.correct.get(self.baseline, 1.0)
        correct = {}
        for model in {call.model for call in self.sample.calls}:
            if self.broke_off(model):
                correct[model] = 0.0
            elif self.hands_over(model) or self.sample.equal(model, self.baseline):
                correct[model] = of_baseline
            elif model in graded.correct:
                correct[model] = graded.correct[model]
        return SampleGrades(graded.source, correct)

    def served(self, grades: Grades) -> SampleGrades:
        """Give the grades of the caller's answer and the baseline's.

        Call it once no more grades will come: without one, the caller's answer counts as wrong.
        """
        sample = self.sample
        if sample.action == self.baseline:
            return SampleGrades("equal answers", {self.baseline: 1.0})
        if sample.action == UNANSWERED:
            fallback = sample.call_to(self.baseline)
            lost = is_lost(sample, self.baseline, fallback.seconds if fallback else 0)
            return SampleGrades("unanswered", {UNANSWERED: 0.0, self.baseline: float(lost)})
        if not self.answered(sample.action):  # it abstained, or said nothing
            return SampleGrades("unanswered", {sample.action: 0.0, self.baseline: 1.0})
        source, correct = self.correct([sample.action], grades)
        pair = {model: correct.get(model, 0.0) for model in (sample.action, self.baseline)}
        return SampleGrades(source, pair)

    def change(self, grades: Grades) -> float:
        """Give the grade of what the caller got, less that of the baseline's answer."""
        correct = self.served(grades).correct
        return correct[self.sample.action] - correct[self.baseline]


def settle(progress: Sequence[Progress], times: Sequence[float], lease: float) -> list[bool]:
    """Say which samples at the head of a queue need wait no more for grades, and which count.

    The queue has the oldest first. The result has a flag for each sample before the first whose
    grade may yet come. The flag is false for a sample from an outage of grading.

    Equal answers need no grade, so going past a waiting sample would favour those that lost
    nothing.
    """
    set_aside = _outages(progress, times, lease)
    end = len(progress)
    later_graded = 0
    later_asked = 0
    for position in reversed(range(len(progress))):
        if position in set_aside:
            continue
        enough = min(_ENOUGH_LATER, max(_MOST_OF_THE_LATER * later_asked, _FEWEST_LATER))
        may_yet_come = later_graded < enough
        if progress[position] is Progress.WAITING and may_yet_come:
            end = position
        later_asked += progress[position] is not Progress.NEEDS_NONE
        later_graded += progress[position] is Progress.GRADED
    return [position not in set_aside for position in range(end)]


def _outages(progress: Sequence[Progress], times: Sequence[float], lease: float) -> set[int]:
    """Find the positions of the samples in each outage of grading that has ended.

    An outage is a stretch of `lease` seconds or more in which many samples waited and none was
    graded. Callers had the baseline by its end. It is chosen by time and not by outcome, so it can
    be left out whole.
    """
    set_aside: set[int] = set()
    ungraded: list[int] = []  # since the last that was graded
    for position, step in enumerate(progress):
        if step is Progress.WAITING:
            ungraded.append(position)
        elif step is Progress.GRADED:
            many = len(ungraded) >= _FEWEST_IN_AN_OUTAGE
            if many and times[position] - times[ungraded[0]] >= lease:
                set_aside.update(range(ungraded[0], position))
            ungraded = []
    return set_aside


def served_grades(
    samples: Sequence[LoggedSample], baseline: str, grades: Grades, lease: float
) -> list[SampleGrades | None]:
    """Give the monitor the grades of each served answer and the baseline's, as a pilot counts them.

    The samples must be oldest first. The entry is None for a sample that the pilot does not count.
    """
    comparisons = [SampleComparison(sample, baseline) for sample in samples]
    progress = [
        comparison.progress([comparison.sample.action], grades) for comparison in comparisons
    ]
    counts = settle(progress, [sample.time for sample in samples], lease)
    return [
        comparison.served(grades) if counted and comparison.comparable else None
        for comparison, counted in zip_longest(comparisons, counts)
    ]
