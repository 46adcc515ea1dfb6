"""Connects a pilot with `regime label`: notes the pairs of answers to label, and reads their labels back."""

from collections.abc import Sequence
from itertools import compress

from regime.errors import InputError
from regime.live.grades import Grades
from regime.live.labelling import stored_rounds
from regime.live.pilot.folder import Folder
from regime.live.pilot.gradebook import Gradebook
from regime.live.pilot.hearing import LabelHearing
from regime.live.pilot.index import Taken
from regime.live.pilot.labelled import LabelledSamples
from regime.live.pilot.life_state import LifeState
from regime.live.pilot.pairing import SERVED, PairedSample, SamplePair
from regime.live.pilot.rows import Samples
from regime.live.pilot.sampled import SampleRow


class LabelDesk:
    """Stores pairs of answers for people to label, and passes their labels to `LabelHearing`."""

    def __init__(self, folder: Folder, life: LifeState, gradebook: Gradebook) -> None:
        self.hearing = LabelHearing(life)
        self._folder = folder
        self._life = life
        self._gradebook = gradebook

    def note_pairs(
        self, rows: Sequence[SampleRow], counted: Sequence[Taken], samples: Samples, grades: Grades
    ) -> None:
        """Store which of each sample's answers people should label.

        Call it before `Life.take`, which may change the ladder or the era that they are stored
        under.
        """
        trial = self._life.trial
        for subject in self.hearing.subjects:
            if trial and subject.ladder != SERVED:
                answers = trial.candidates_answers(samples)
                actions = (list(compress(samples.models, flags)) for flags in answers)
                pairs = [
                    _as_tested(row, names, grades) for row, names in zip(rows, actions, strict=True)
                ]
            else:
                pairs = [
                    _as_served(row, taken, grades) for row, taken in zip(rows, counted, strict=True)
                ]
            paired = (
                _paired_sample(row, taken, pair, grades)
                for row, taken, pair in zip(rows, counted, pairs, strict=True)
                if pair
            )
            self._folder.index.put_paired(subject, paired)

    def hear_labels(self) -> None:
        """Tell the pilot what people's labels show of its pairs."""
        gradebook = self._gradebook
        for subject in self.hearing.subjects:
            if subject.ladder == SERVED and not gradebook.store.label_files():
                continue
            highest = gradebook.grades((), self._life.conditions).highest
            if gradebook.labels_are_damaged:
                break
            try:
                rounds = [round_.requests for round_ in stored_rounds(gradebook.store)]
            except InputError as error:
                problem = error.problems[0]
                gradebook.warnings.add(f"new labels do not count until this is mended: {problem}")
                break
            samples = self._folder.index.paired(subject)
            self.hearing.hear(subject, LabelledSamples(samples, gradebook.labels, rounds, highest))
        self._folder.saved.subjects = self.hearing.subjects


def _paired_sample(row: SampleRow, taken: Taken, pair: SamplePair, grades: Grades) -> PairedSample:
    return PairedSample(
        id=taken.id,
        # That of its opening, so that people are offered a conversation's pairs together.
        time=round(taken.time - row.sample.age, 3),
        session=taken.session,
        controller=taken.controller,
        levels=taken.levels,
        pairing=pair,
        by_grader=pair.by_grader(grades),
    )


def _as_served(row: SampleRow, taken: Taken, grades: Grades) -> SamplePair | None:
    """Pair the caller's answer with the baseline's. None unless the pilot's controller served it."""
    if taken.change is None:
        return None
    action = row.sample.action
    if not row.comparison.answered(action):
        return SamplePair.fixed(taken.change)
    return SamplePair.of(row.comparison, action, grades)


def _as_tested(row: SampleRow, actions: list[str], grades: Grades) -> SamplePair | None:
    """Pair the candidate's answer with the baseline's.

    `actions` holds the model that would answer, or nothing if the sample does not test the candidate.
    """
    if not actions:
        return None
    if row.flaw:
        return SamplePair.fixed(-1)
    return SamplePair.of(row.comparison, actions[0], grades)
