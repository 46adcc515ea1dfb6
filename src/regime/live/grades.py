"""Which grade an answer has, from people's labels, callers' feedback and the grader's batches."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from regime.live.sample import Record, Sample
from regime.live.store import Batch
from regime.runtime.certificate import GradedBy
from regime.runtime.names import ABSTAIN
from regime.runtime.pairwise import BETTER_GRADE, SAME_GRADE

Source = Literal["people", "feedback", "grader", "equal answers", "unanswered", "missing"]


class Graded(NamedTuple):
    source: Source
    correct: dict[str, float]  # by action. Up to 2 where a better answer offsets a worse one


class ToGrade(NamedTuple):
    key: str
    answer: str
    reference: str  # the answer that it must be as good as; empty unless grades are `against` one


class LatestFeedback:
    """The latest word on each answer, by the time at which a gateway heard it."""

    def __init__(self) -> None:
        # By action (None for the one that answered) and request: the time, and the grade.
        self._words: dict[str | None, dict[str, tuple[float, float]]] = defaultdict(dict)

    @property
    def requests(self) -> set[str]:
        return set().union(*self._words.values())

    def add(self, request: str, action: str | None, time: float, correct: float) -> None:
        earlier = self._words[action].get(request)
        if earlier is None or time >= earlier[0]:
            self._words[action][request] = (time, correct)

    def on(self, request: str, action: str, served: str | None) -> float | None:
        names = (action, None) if action == served else (action,)
        words = [self._words[name][request] for name in names if request in self._words[name]]
        return max(words)[1] if words else None


@dataclass
class Grades:
    """An answer's key is its request's id and its mark, so equal answers share a grade."""

    against: str | None = None  # then a grade says whether an answer is as good as this model's
    labelled: Mapping[str, float] = field(default_factory=dict)
    feedback: LatestFeedback = field(default_factory=LatestFeedback)
    by_grader: dict[str, float] = field(default_factory=dict)
    unusable: dict[str, str] = field(default_factory=dict)  # and the grader that gave it no grade
    # Without it, an answer that is better than `against`'s counts as equal.
    better_offsets: bool = False
    graders: set[str] = field(default_factory=set)  # the models that have given grades

    def add(self, batch: Batch) -> None:
        """An answer keeps the first grade that a grader gave it."""
        for key, correct in batch.grades.items():
            if correct is None:
                self.unusable[key] = batch.grader
            else:
                self.by_grader.setdefault(key, correct)
                self.graders.add(batch.grader)

    def origin(self, graded: Iterable[Graded | None]) -> tuple[GradedBy, str | None]:
        """The least trusted source of these grades, and the names of any models among them."""
        sources = {grade.source for grade in graded if grade}
        if "grader" in sources and self.graders:
            return "grader", " and ".join(sorted(self.graders))
        if "feedback" in sources:
            return "feedback", None
        return "labels" if "people" in sources else "table", None

    def of(
        self, sample: Sample, actions: Collection[str], *, feedback: bool = True
    ) -> Graded | None:
        """From the first source that has graded all of these actions' answers.

        Sources are never mixed within a request: a complaint about the answer that was served,
        set against a grader's view of the others, would count against the controller alone.
        """
        abstains = ABSTAIN in actions and ABSTAIN not in sample.answers
        silent = {ABSTAIN: 0.0} if abstains else {}
        needed = [action for action in actions if action not in silent]
        for graded in self.sources(sample):
            if graded.source == "feedback" and not feedback:
                continue
            if graded.correct and all(action in graded.correct for action in needed):
                return Graded(graded.source, graded.correct | silent)
        if sample.ordered and _all_equal(sample, needed):  # a pilot buys no grade for those
            return Graded("equal answers", dict.fromkeys(needed, 1.0) | silent)
        return None

    def sources(self, sample: Sample) -> Iterator[Graded]:
        """What each source has said of a sample's answers, the most trusted first."""
        marks = sample.marks
        keys = self._possible_keys(sample)
        reference = marks.get(self.against or "")
        # An empty answer is wrong, and the reference is as good as itself.
        plain = {
            model: float(bool(mark)) for model, mark in marks.items() if mark in ("", reference)
        }

        def looked_up(known: Mapping[str, float]) -> dict[str, float]:
            """The plain ones count only once the others have been looked at."""
            correct = {}
            for model, possible in keys.items():
                if stored := [known[key] for key in possible if key in known]:
                    correct[model] = min(stored[0], self.highest)
            return correct and correct | plain

        yield Graded("people", looked_up(self.labelled))
        yield Graded("feedback", self._heard(sample))
        yield Graded("grader", plain if reference and not keys else looked_up(self.by_grader))

    def stumped(self, sample: Sample, actions: Collection[str]) -> bool:
        """Whether the grader was asked about one of these actions' answers, and gave no grade."""
        keys = (key for action, key in self.keys(sample).items() if action in actions)
        return any(key in self.unusable and key not in self.by_grader for key in keys)

    def keys(self, sample: Sample) -> dict[str, str]:
        """By action, for each answer that needs a grade. One that is in use already is kept."""
        keys = {}
        for model, possible in self._possible_keys(sample).items():
            stores = (self.labelled, self.by_grader, self.unusable)
            in_use = (key for store in stores for key in sorted(possible) if key in store)
            keys[model] = next(in_use, possible[-1])
        return keys

    def paid_keys(self, sample: Sample) -> set[str]:
        """Every key under which a grade of this sample may have been bought."""
        possible = self._possible_keys(sample, even_if_equal=True)
        return {key for keys in possible.values() for key in keys}

    def without_head_start(
        self, samples: Sequence[Sample], graded: Sequence[Graded | None]
    ) -> list[Graded | None]:
        """Of samples in order of time, withhold the grades that came free where others' have not come.

        Under `against`, a request whose answers equal the reference has its grades at once. If all of
        those counted beside a part of the rest, they would hide the losses. So each counts only if
        the next request that needs a grade has one; after the last such request, if that has.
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
        """A sample's answers that need a grade, in an order that does not tell whose they are."""
        texts = {call["action"]: call["answer"] for call in record["calls"] if "answer" in call}
        reference = texts.get(self.against or "", "")
        by_key = {key: texts[model] for model, key in self.keys(Sample.of(record)).items()}
        return [ToGrade(key, by_key[key], reference) for key in sorted(by_key)]

    @property
    def highest(self) -> float:
        return BETTER_GRADE if self.against and self.better_offsets else SAME_GRADE

    def _possible_keys(
        self, sample: Sample, *, even_if_equal: bool = False
    ) -> dict[str, list[str]]:
        """By action, the keys that its grade may be stored under. The last is that of a new grade.

        Earlier releases keyed a grade by the answer as it was written.
        """
        marks = {model: mark for model, mark in sample.marks.items() if mark}
        endings = [""]
        if self.against:
            if not (reference := marks.get(self.against)):
                return {}
            endings = [f"-vs-{mark}" for mark in (*sample.spellings(self.against), reference)]
            if not even_if_equal:
                marks = {model: mark for model, mark in marks.items() if mark != reference}
        return {
            model: [
                f"{sample.id}-{spelling}{ending}"
                for spelling in (*sample.spellings(model), mark)
                for ending in endings
            ]
            for model, mark in marks.items()
        }

    def _heard(self, sample: Sample) -> dict[str, float]:
        heard = {}
        for model in sample.answers:
            if (correct := self.feedback.on(sample.id, model, sample.action)) is not None:
                heard[model] = correct
        marks = sample.marks
        by_mark = {marks[model]: correct for model, correct in heard.items() if model in marks}
        heard = {model: by_mark[mark] for model, mark in marks.items() if mark in by_mark} | heard
        if not self.against:
            return heard
        if (bar := heard.get(self.against)) is None:
            return {}
        signs = {model: (correct > bar) - (correct < bar) for model, correct in heard.items()}
        return {model: min(SAME_GRADE + sign, self.highest) for model, sign in signs.items()}


def _all_equal(sample: Sample, actions: list[str]) -> bool:
    if not set(actions) <= set(sample.answers):
        return False
    return all(sample.equal(actions[0], action) for action in actions[1:])
