"""Counts a sample again when its grades change, by feedback, by labels or by another run of the grader."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import chain
from typing import NamedTuple

from regime.live.grades import Grades
from regime.live.pilot.folder import Folder
from regime.live.pilot.gradebook import Gradebook
from regime.live.pilot.index import Taken
from regime.live.pilot.label_desk import LabelDesk
from regime.live.pilot.life import Life
from regime.live.pilot.sample_reader import SampleReader
from regime.live.pilot.sampled import SampleRow
from regime.live.pilot.trial import Receipt

# These are stored, as keys of `Saved.counts`, so their words must stay.
_CORRECTED = "samples were counted again, with corrected grades"
_NOT_CORRECTED = "samples got new grades after their log was deleted, and keep the old ones"


class _Correction(NamedTuple):
    row: SampleRow
    before: Taken
    after: Taken

    @property
    def matters(self) -> bool:
        """Whether anything that the pilot has used differs. A first grade that it never wanted is no news."""
        old = self.before.correct
        new = self.after.correct
        used = {*self.before.wanted, *old}
        regraded = any(old.get(model) != new.get(model) for model in used)
        return regraded or self.before.change != self.after.change


class Corrector:
    """Finds the counted samples whose grades have changed, and has the pilot count them again."""

    def __init__(
        self,
        folder: Folder,
        life: Life,
        reader: SampleReader,
        gradebook: Gradebook,
        desk: LabelDesk,
    ) -> None:
        self._saved = folder.saved
        self._index = folder.index
        self._life = life
        self._reader = reader
        self._gradebook = gradebook
        self._desk = desk

    def correct(self, commented: Collection[str]) -> None:
        """Read new grades and labels, and count again each sample whose grades have changed.

        `commented` are the ids with new feedback. If the corrections withdraw the controller and
        some came from labels, the grader is no longer trusted.
        """
        gradebook = self._gradebook
        changed = {*commented, *gradebook.read_batches()}
        labels_digest = gradebook.labels_digest()
        if labels_digest != self._saved.labels_read:
            self._desk.hear_labels()  # first, so that a smaller share can answer what they show
            changed |= gradebook.labelled_requests()
        by_receipt = self._corrections(changed, commented)

        was_serving = self._life.controller is not None
        for receipt, corrections in by_receipt.items():
            self._apply(corrections, receipt)
        if was_serving and not self._life.controller:
            corrected = (correction.row.sample.id for correction in chain(*by_receipt.values()))
            if gradebook.labelled_requests().intersection(corrected):
                self._desk.hearing.distrust_the_grader()
        self._saved.labels_read = labels_digest

    def _corrections(
        self, changed: Collection[str], commented: Collection[str]
    ) -> dict[str | None, list[_Correction]]:
        """Regrade whole conversations. Returns those that differ, by the receipt that they were taken with."""
        counted = self._index.taken(changed)
        grades = self._gradebook.grades(counted, self._life.conditions)
        if self._gradebook.labels_are_damaged:  # what people said must not be undone by a bad line
            counted = {request: counted[request] for request in counted if request in commented}
        by_receipt: dict[str | None, list[_Correction]] = defaultdict(list)
        for conversation in self._whole_conversations(counted):
            corrections = list(self._regrade(conversation, counted, grades))
            if len(corrections) < len(conversation):
                lost = sum(taken.id in commented for taken in conversation)
                self._saved.counts[_NOT_CORRECTED] += lost
            elif differing := sum(correction.matters for correction in corrections):
                self._saved.counts[_CORRECTED] += differing
                by_receipt[conversation[0].receipt] += corrections
        return by_receipt

    def _whole_conversations(self, counted: dict[str, Taken]) -> Iterator[list[Taken]]:
        """Give each of these samples together with the others that were counted as one with it."""
        oldest_first = sorted(counted.values(), key=lambda taken: taken.time)
        conversations = dict.fromkeys(tuple(taken.turns or [taken.id]) for taken in oldest_first)
        every_turn = self._index.taken(set(chain(*conversations)))
        for turns in conversations:
            if every_turn.keys() >= set(turns):
                yield [every_turn[request] for request in turns]

    def _regrade(
        self, conversation: list[Taken], changed: Collection[str], grades: Grades
    ) -> Iterator[_Correction]:
        """Pair each turn's old entry with one from today's grades, if the turn is still in the log.

        A turn that is not among the `changed` keeps its entry.
        """
        for before in conversation:
            row = self._reader.read(before.place)
            if not row:
                continue
            stands = row.flaw or before.id not in changed
            after = before if stands else before.with_grades(row.comparison, grades)
            yield _Correction(row, before, after)

    def _apply(self, corrections: list[_Correction], receipt: str | None) -> None:
        """Store the corrected entries, and have the pilot count them in place of the old ones."""
        rows, before, after = zip(*corrections, strict=True)
        self._index.put(after)
        self._saved.accuracy.outdated = True
        if receipt:
            self._life.correct(
                self._reader.graded(rows, before),
                self._reader.graded(rows, after),
                Receipt.model_validate_json(receipt),
            )
