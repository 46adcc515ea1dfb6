"""Takes samples from the queue to the pilot, in order, and first buys the grades that they need."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from regime.audit.judging.judge import Answered
from regime.live.grader import items_of
from regime.live.grades import Grades
from regime.live.outcomes import CANCELLED, Progress, settle
from regime.live.pilot.buying import Buyer
from regime.live.pilot.folder import Folder
from regime.live.pilot.gradebook import Gradebook
from regime.live.pilot.index import Taken
from regime.live.pilot.label_desk import LabelDesk
from regime.live.pilot.life import Life
from regime.live.pilot.rows import Samples
from regime.live.pilot.sample_queue import IN_AN_OUTAGE, SampleQueue
from regime.live.pilot.sample_reader import SampleReader
from regime.live.pilot.sampled import SampleRow

BACKLOG = 3000  # samples without grades, at which no more are drawn
_COSTS_FADE = 1000  # samples, after which earlier ones count half in what grades cost
# This is stored, as a key of `Saved.counts`, so its words must stay.
_MISSING = "samples never got their grades, and count against the cheaper model"


class _Pending(NamedTuple):
    """A sample at the head of the queue."""

    row: SampleRow
    wanted: list[str]  # the models whose grades are needed
    progress: Progress


class Taker:
    """Moves samples from the queue to the pilot once they have their grades, buying any it can."""

    def __init__(
        self,
        folder: Folder,
        life: Life,
        queue: SampleQueue,
        reader: SampleReader,
        gradebook: Gradebook,
        desk: LabelDesk,
        buyer: Buyer | None,
    ) -> None:
        """There is a `buyer` if the route has a grader."""
        self._route = folder.route
        self._saved = folder.saved
        self._index = folder.index
        self._life = life
        self._queue = queue
        self._reader = reader
        self._gradebook = gradebook
        self._desk = desk
        self._buyer = buyer

    def take_some(self) -> bool:
        """Buy some grades, or take some samples. Returns whether it got any further."""
        queue = self._queue
        queue.follow_the_era()
        queued = len(queue)
        rows = queue.head(self._life.room)
        if not rows:
            return len(queue) < queued
        head, grades = self._look_up_grades(rows)
        if not self._buyer and _waiting(head):
            # Feedback and labels come when they like, so only later ones show that a grade never will.
            head, grades = self._look_up_grades(queue.head(BACKLOG))

        progress = [pending.progress for pending in head]
        times = [pending.row.sample.time for pending in head]
        counts = settle(progress, times, self._route.lease_seconds)
        if self._buyer and (waiting := _waiting(head)):
            if self._buy(self._buyer, waiting, grades):
                return True
            counts = counts[: progress.index(Progress.WAITING)]  # the grader may yet come back

        end = _whole_conversations_end(head, counts, self._life.room)
        ready = [head[at] for at in range(end) if counts[at]]
        queue.dismiss([head[at].row.sample.id for at in range(end) if not counts[at]], IN_AN_OUTAGE)
        if ready:
            self._take(ready, grades)
            queue.note_progress([pending.progress for pending in ready if not pending.row.flaw])
        return len(queue) < queued

    def _look_up_grades(self, rows: Sequence[SampleRow]) -> tuple[list[_Pending], Grades]:
        """Work out which grades each row needs and how far it has them. Returns the grades so far, too."""
        wanted = self._wanted(rows)
        grades = self._gradebook.grades([row.sample.id for row in rows], self._life.conditions)
        head = [
            _Pending(row, models, self._progress(row, models, grades))
            for row, models in zip(rows, wanted, strict=True)
        ]
        return head, grades

    def _wanted(self, rows: Sequence[SampleRow]) -> list[list[str]]:
        """List, for each row, the models whose grades are needed."""
        watched = [self._is_watched(row) for row in rows]
        samples = replace(self._reader.ungraded(rows), watched=np.array(watched, bool))
        wanted = []
        for row, flags, is_watched in zip(rows, self._life.wanted(samples), watched, strict=True):
            needed = set(compress(samples.models, flags))
            if is_watched:  # its answer may be a fallback's, which is no candidate
                needed.add(row.sample.action)
            wanted.append(sorted(needed))
        return wanted

    def _is_watched(self, row: SampleRow) -> bool:
        """Whether the sample shows what a controller of this era gave its caller."""
        return row.sample.controller in self._saved.served and not row.flaw

    def _progress(self, row: SampleRow, wanted: list[str], grades: Grades) -> Progress:
        """Say how far a sample's grading has come.

        With a grader, a sample that lacks grades is ungradable once there is nothing left to ask.
        """
        progress = Progress.NEEDS_NONE if row.flaw else row.comparison.progress(wanted, grades)
        if progress is Progress.WAITING and self._buyer and not _unasked(row, wanted, grades):
            return Progress.UNGRADABLE
        return progress

    def _buy(self, buyer: Buyer, waiting: Sequence[_Pending], grades: Grades) -> bool:
        """Buy one batch of grades. Returns whether the queue must be looked at again."""

        def answers() -> Iterator[tuple[str, Answered]]:
            for row, wanted, _ in waiting:
                assert row.sample.place
                if record := self._reader.log.at(row.sample.place):
                    yield from items_of(record, grades, _unasked(row, wanted, grades)).items()
                else:
                    # Its file has been deleted. Read all the samples again, so that the others of
                    # that file go too, and not only those whose answers differ.
                    self._queue.rows_read.clear()

        asked = buyer.buy(answers())
        graded = self._gradebook.read_batches()
        if asked and not graded and not buyer.failure:
            buyer.out_of_money = True
        return bool(graded) or not self._queue.rows_read

    def _take(self, ready: Sequence[_Pending], grades: Grades) -> None:
        """Hand samples to the pilot, note in the index how they were counted, and take them off the queue."""
        rows = [pending.row for pending in ready]
        turns = defaultdict(list)
        for row in rows:
            turns[row.sample.conversation].append(row.sample.id)
        counted = []
        for row, wanted, _ in ready:
            counted.append(self._as_taken(row, wanted, turns[row.sample.conversation], grades))
            self._saved.counts.update(_troubles(row, wanted, grades))
            self._note_feedback(row, wanted, grades)

        samples = self._reader.graded(rows, counted)
        background = [call.cost for row in rows for call in row.sample.calls if call.background]
        spent = float(np.nansum(background)) + self._assign_grading(samples)
        self._index.put(counted)  # the pilot may learn from them at once
        self._desk.note_pairs(rows, counted, samples, grades)
        receipt = self._life.take(samples, spent).model_dump_json()
        self._index.put(taken.model_copy(update={"receipt": receipt}) for taken in counted)
        self._queue.dismiss([taken.id for taken in counted])
        self._saved.accuracy.outdated |= any(taken.change is not None for taken in counted)

    def _as_taken(
        self, row: SampleRow, wanted: list[str], turns: list[str], grades: Grades
    ) -> Taken:
        """Make a sample's entry in the index. `turns` are the ids of its conversation's samples."""
        sample = row.sample
        assert sample.place
        taken = Taken(
            id=sample.id,
            place=sample.place,
            wanted=wanted,
            time=sample.time,
            session=sample.conversation,
            turns=turns if len(turns) > 1 else [],
            controller=sample.controller,
            change=0 if self._is_watched(row) else None,
            levels={floor.column: sample.level(floor.column) for floor in self._route.asked.floors},
        )
        return taken if row.flaw else taken.with_grades(row.comparison, grades)

    def _note_feedback(self, row: SampleRow, wanted: list[str], grades: Grades) -> None:
        """Without a grader, remember once a caller has graded a sample. Certificates say who graded."""
        memory = self._saved.memory
        if not (row.flaw or self._buyer or memory.heard_feedback):
            memory.heard_feedback = row.comparison.correct(wanted, grades).source == "feedback"

    def _assign_grading(self, samples: Samples) -> float:
        """Charge to these samples what grades have cost since the last were taken, and return that."""
        costs = self._saved.grading_costs
        books = self._saved.books
        dollars = books.opening.grading + books.grading - costs.assigned
        if costs.samples > _COSTS_FADE:
            costs.samples /= 2
            costs.baseline /= 2
            costs.grades /= 2
        baseline = samples.models.index(self._route.asked.baseline)
        costs.samples += len(samples)
        costs.baseline += float(np.nansum(samples.cost[:, baseline]))
        costs.grades += dollars
        costs.assigned += dollars
        return dollars


def _waiting(head: Sequence[_Pending]) -> list[_Pending]:
    return [pending for pending in head if pending.progress is Progress.WAITING]


def _whole_conversations_end(head: Sequence[_Pending], counts: Sequence[bool], room: int) -> int:
    """Say how many samples at the head of the queue to deal with now.

    `counts` says, for each that need wait no more, whether it counts. The cut is at the end of a
    conversation: the first by which `room` samples count, or else the last that is wholly settled.
    """
    conversations = [pending.row.sample.conversation for pending in head]
    end = 0
    counted = 0
    for at, does_count in enumerate(counts):
        counted += does_count
        is_last = at + 1 == len(head)
        if is_last or conversations[at + 1] != conversations[at]:
            end = at + 1
            if counted >= room:
                break
    return end


def _unasked(row: SampleRow, wanted: list[str], grades: Grades) -> set[str]:
    """Return the keys of the answers that the grader should be asked about."""
    if not row.has_prompt:
        return set()
    needed = row.comparison.to_grade(wanted)
    keys = {key for model, key in grades.keys(row.sample).items() if model in needed}
    return keys - grades.by_grader.keys() - grades.unusable.keys()


def _troubles(row: SampleRow, wanted: list[str], grades: Grades) -> Counter[str]:
    """Count what went wrong with a sample, under the keys of `Saved.counts`."""
    if row.flaw:
        return Counter([f"{row.flaw}, and count against what is tested"])
    failed = (call for call in row.sample.calls if call.error not in (None, CANCELLED))
    troubles = Counter(f"sampled calls to {call.model} failed ({call.error})" for call in failed)
    if row.comparison.correct(wanted, grades).source == "missing":
        troubles[_MISSING] = 1
    return troubles
