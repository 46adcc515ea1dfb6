"""Finds the grade that an answer has, from people's labels, callers' feedback and the grader's batches."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Literal, NamedTuple

from regime.live.sample import LoggedSample, Record
from regime.live.store import GradeBatch
from regime.runtime.certificate import GradedBy
from regime.runtime.names import ABSTAIN
from regime.runtime.pairwise import BETTER_GRADE, SAME_GRADE

Source = Literal["people", "feedback", "grader", "equal answers", "unanswered", "missing"]


class SampleGrades(NamedTuple):
    """The grades of one sample's answers, all from one source."""

    source: Source
    correct: dict[str, float]  # by action. Up to 2 where a better answer offsets a worse one


class ToGrade(NamedTuple):
    key: str
    answer: str
    reference: str  # the answer that it must be as good as; empty unless grades are `against` one


class LatestFeedback:
    """The latest feedback on each answer, by the time at which a gateway heard it."""

    def __init__(self) -> None:
        # By action (None for the one that answered) and request: the time, and the grade.
        self._latest: dict[str | None, dict[str, tuple[float, float]]] = defaultdict(dict)

    @property
    def requests(self) -> set[str]:
        return set().union(*self._latest.values())

    def add(self, request: str, action: str | None, time: float, correct: float) -> None:
        earlier = self._latest[action].get(request)
        if earlier is None or time >= earlier[0]:
            self._latest[action][request] = (time, correct)

    def on(self, request: str, action: str, served: str | None) -> float | None:
        """Return the latest feedback on an action's answer, where `served` is the action that answered."""
        names = (action, None) if action == served else (action,)
        entries = [self._latest[name][request] for name in names if request in self._latest[name]]
        if not entries:
            return None
        _, correct = max(entries)
        return correct


@dataclass
class Grades:
    """All the grades so far, by each answer's key.

    A key is the request's id and the answer's mark, so equal answers share a grade.
    """

    against: str | None = None  # then a grade says whether an answer is as good as this model's
    labelled: Mapping[str, float] = field(default_factory=dict)
    feedback: LatestFeedback = field(default_factory=LatestFeedback)
    by_grader: dict[str, float] = field(default_factory=dict)
    unusable: dict[str, str] = field(default_factory=dict)  # and the grader that gave it no grade
    # Without it, an answer that is better than `against`'s counts as equal.
    better_offsets: bool = False
    graders: set[str] = field(default_factory=set)  # the models that have given grades

    def add(self, batch: GradeBatch) -> None:
        """Take in a batch. An answer keeps the first grade that a grader gave it."""
        for key, correct in batch.grades.items():
            if correct is None:
                self.unusable[key] = batch.grader
            else:
                self.by_grader.setdefault(key, correct)
                self.graders.add(batch.grader)

    def origin(self, graded: Iterable[SampleGrades | None]) -> tuple[GradedBy, str | None]:
        """Return the least trusted source of these grades, and the names of any graders among them."""
        sources = {grade.source for grade in graded if grade}
        if "grader" in sources and self.graders:
            return "grader", " and ".join(sorted(self.graders))
        if "feedback" in sources:
            return "feedback", None
        return "labels" if "people" in sources else "table", None

    def of(
        self, sample: LoggedSample, actions: Collection[str], *, feedback: bool = True
    ) -> SampleGrades | None:
        """Return a sample's grades from the most trusted source that covers all these actions.

        Returns None if no source does. A pilot's sample needs none if the answers are all equal:
        they then count as right. With `feedback` false, callers' feedback is ignored.

        Sources are never mixed within a request: a complaint about the answer that was served, set
        against a grader's view of the others, would count against the controller alone.
        """
        abstains = ABSTAIN in actions and ABSTAIN not in sample.answers
        # Abstaining needs no grade: it is never right.
        abstention = {ABSTAIN: 0.0} if abstains else {}
        needed = [action for action in actions if action not in abstention]
        for graded in self.sources(sample):
            if graded.source == "feedback" and not feedback:
                continue
            if graded.correct and all(action in graded.correct for action in needed):
                return SampleGrades(graded.source, graded.correct | abstention)
        if sample.ordered and _all_equal(sample, needed):  # a pilot buys no grade for those
            return SampleGrades("equal answers", dict.fromkeys(needed, 1.0) | abstention)
        return None

    def sources(self, sample: LoggedSample) -> Iterator[SampleGrades]:
        """Give each source's grades of a sample's answers, the most trusted source first."""
        marks = sample.marks
        keys = self._possible_keys(sample)
        reference = marks.get(self.against or "")
        # An empty answer is wrong, and the reference is as good as itself.
        self_evident = {
            model: float(bool(mark)) for model, mark in marks.items() if mark in ("", reference)
        }

        def looked_up(by_key: Mapping[str, float]) -> dict[str, float]:
            correct = {}
            for model, possible in keys.items():
                if stored := [by_key[key] for key in possible if key in by_key]:
                    correct[model] = min(stored[0], self.highest)
            # The self-evident grades count only once this source has looked at the others.
            return correct | self_evident if correct else {}

        yield SampleGrades("people", looked_up(self.labelled))
        yield SampleGrades("feedback", self._from_feedback(sample))
        nothing_to_ask = reference and not keys
        yield SampleGrades("grader", self_evident if nothing_to_ask else looked_up(self.by_grader))

    def stumped(self, sample: LoggedSample, actions: Collection[str]) -> bool:
        """Whether the grader was asked about one of these actions' answers, and gave no grade."""
        keys = (key for action, key in self.keys(sample).items() if action in actions)
        return any(key in self.unusable and key not in self.by_grader for key in keys)

    def keys(self, sample: LoggedSample) -> dict[str, str]:
        """Map each action whose answer needs a grade to that answer's key.

        If a label or a grade is already stored under an older form of the key, that form is used.
        """
        keys = {}
        for model, possible in self._possible_keys(sample).items():
            stores = (self.labelled, self.by_grader, self.unusable)
            in_use = (key for store in stores for key in sorted(possible) if key in store)
            keys[model] = next(in_use, possible[-1])
        return keys

    def paid_keys(self, sample: LoggedSample) -> set[str]:
        """Return every key under which a grade of this sample may have been bought."""
        possible = self._possible_keys(sample, even_if_equal=True)
        return {key for keys in possible.values() for key in keys}

    def without_head_start(
        self, samples: Sequence[LoggedSample], graded: Sequence[SampleGrades | None]
    ) -> list[SampleGrades | None]:
        """Return `graded`, less the automatic grades of samples that grading has not yet reached.

        The samples must be in order of time. Under `against`, a request whose answers all equal the
        reference has its grades at once. If all such requests counted beside only a part of the
        rest, they would hide the losses. So each counts only if the next request that needs a grade
        has one. Those after the last such request count if that one has.
        """
        if not self.against:
            return list(graded)
        needs_grades = [bool(self._possible_keys(sample)) for sample in samples]
        reached = [bool(grade) for grade, needs in zip(graded, needs_grades, strict=True) if needs]
        reached.append(reached[-1] if reached else True)
        fair = []
        passed = 0  # requests that need a grade
        for sample, grade, needs in zip(samples, graded, needs_grades, strict=True):
            is_free = bool(sample.marks) and not needs
            fair.append(None if is_free and not reached[passed] else grade)
            passed += needs
        return fair

    def to_grade(self, record: Record) -> list[ToGrade]:
        """List a sample's answers that need a grade, in an order that does not tell whose they are."""
        texts = {call["action"]: call["answer"] for call in record["calls"] if "answer" in call}
        reference = texts.get(self.against or "", "")
        by_key = {key: texts[model] for model, key in self.keys(LoggedSample.of(record)).items()}
        return [ToGrade(key, by_key[key], reference) for key in sorted(by_key)]

    @property
    def highest(self) -> float:
        """The best grade that counts."""
        return BETTER_GRADE if self.against and self.better_offsets else SAME_GRADE

    def _possible_keys(
        self, sample: LoggedSample, *, even_if_equal: bool = False
    ) -> dict[str, list[str]]:
        """List, by action, the keys that its grade may be stored under. The last is that of a new grade.

        Earlier releases keyed a grade by the answer as it was written.
        """
        marks = {model: mark for model, mark in sample.marks.items() if mark}
        endings = [""]
        if self.against:
            reference = marks.get(self.against)
            if not reference:
                return {}
            endings = [f"-vs-{mark}" for mark in (*sample.spellings(self.against), reference)]
            if not even_if_equal:
                marks = {model: mark for model, mark in marks.items() if mark != reference}
        keys = {}
        for model, mark in marks.items():
            spellings = (*sample.spellings(model), mark)
            keys[model] = [
                f"{sample.id}-{spelling}{ending}"
                for spelling, ending in product(spellings, endings)
            ]
        return keys

    def _from_feedback(self, sample: LoggedSample) -> dict[str, float]:
        """Turn callers' feedback on a sample into grades, by model.

        Under `against`, a grade says whether the feedback is worse than that model's, equal or
        better.
        """
        scores = {}
        for model in sample.answers:
            score = self.feedback.on(sample.id, model, sample.action)
            if score is not None:
                scores[model] = score
        # Feedback on one answer holds for any that equals it.
        marks = sample.marks
        by_mark = {marks[model]: score for model, score in scores.items() if model in marks}
        shared = {model: by_mark[mark] for model, mark in marks.items() if mark in by_mark}
        scores = shared | scores
        if not self.against:
            return scores
        reference = scores.get(self.against)
        if reference is None:
            return {}
        signs = {
            model: (score > reference) - (score < reference) for model, score in scores.items()
        }
        return {model: min(SAME_GRADE + sign, self.highest) for model, sign in signs.items()}


def _all_equal(sample: LoggedSample, actions: list[str]) -> bool:
    if not set(actions) <= set(sample.answers):
        return False
    return all(sample.equal(actions[0], action) for action in actions[1:])
