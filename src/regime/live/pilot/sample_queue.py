"""The queue of samples that a pilot has yet to take, the oldest first; and how useless ones leave it."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from regime.gateway.purse import Purse
from regime.live.outcomes import Progress
from regime.live.pilot.folder import Folder
from regime.live.pilot.life_state import LifeState
from regime.live.pilot.sample_reader import SampleReader
from regime.live.pilot.sampled import SampleRow
from regime.live.pilot.trial import Receipt

_ENOUGH_EQUAL = 100  # samples, to make up for some that were never graded

# These are stored, as keys of `Saved.counts` or parts of them, so their words must stay.
IN_AN_OUTAGE = "samples are from a time when no grades came, and are left out"
_DELETED = "samples were deleted before they were used"
_LATE = "it came after its conversation had been counted"


class SampleQueue:
    """Reads samples from the head of the queue, and removes those that are used or useless.

    The queue itself is `Saved.waiting`, which `Intake` adds to.
    """

    def __init__(self, folder: Folder, life: LifeState, reader: SampleReader, purse: Purse) -> None:
        self._route = folder.route
        self._saved = folder.saved
        self._index = folder.index
        self._life = life
        self._reader = reader
        self._purse = purse
        self.rows_read: dict[str, SampleRow] = {}  # a cache, by the request's id

    def __len__(self) -> int:
        return len(self._saved.waiting)

    def head(self, most: int) -> list[SampleRow]:
        """Return the oldest `most` samples that are of use, and the rest of the last one's conversation.

        The useless ones among them leave the queue.
        """
        rows: list[SampleRow] = []
        deleted = []
        useless: dict[str | None, list[str]] = defaultdict(list)  # by the cause, if it is counted
        only_learning = self._saved.memory.wanted and not self._life.trial
        for request in self._saved.waiting:
            row = self._row(request)
            if not row:
                deleted.append(request)
            elif len(rows) >= most and row.sample.conversation != rows[-1].sample.conversation:
                break
            elif not (row.sample.ordered or only_learning):
                # One from before the pilot may be of other models, so it may teach but not test.
                useless[None].append(request)
            elif row.flaw and not row.is_void(self._route):
                useless[row.flaw].append(request)
            else:
                rows.append(row)
        self._give_up(deleted, _DELETED)
        for cause, requests in useless.items():
            self.dismiss(requests, cause)
        return rows

    def dismiss(self, requests: Collection[str], cause: str | None = None) -> None:
        """Take samples off the queue, free the money held for their grades, and count any `cause`."""
        if not requests:
            return
        self._purse.release_grades(requests)
        for request in requests:
            self._saved.waiting.pop(request, None)
            self.rows_read.pop(request, None)
        if cause:
            self._saved.counts[cause] += len(requests)

    def follow_the_era(self) -> None:
        """Drop all the waiting and expected samples if a new era has begun.

        It also adds the ordered controller to those that have served in this era.
        """
        saved = self._saved
        if saved.era != saved.memory.era or saved.starts_afresh:
            self._give_up(list(saved.waiting))
            self.dismiss({*saved.expected, *saved.books.conversations.held})
            saved.books.conversations.open = {}
            saved.expected = {}
            saved.served = []
            saved.era = saved.memory.era
        controller = self._life.controller
        if not controller:
            saved.unseen_since = None
        elif controller.id not in saved.served:
            saved.served.append(controller.id)

    def keep_newest(self, count: int) -> None:
        """Give up on all the samples but the newest `count`."""
        oldest = list(self._saved.waiting)[: max(len(self) - count, 0)]
        self._give_up(oldest, IN_AN_OUTAGE)

    def note_progress(self, taken: Sequence[Progress]) -> None:
        """Let the lease advance past abandoned samples, once new ones show that grading works.

        One graded sample shows that. Equal answers need no grader, so it takes many of those.
        """
        saved = self._saved
        saved.equal_since_then += taken.count(Progress.NEEDS_NONE)
        if Progress.GRADED in taken or saved.equal_since_then >= _ENOUGH_EQUAL:
            saved.unseen_since = None

    def _give_up(self, requests: Collection[str], cause: str | None = None) -> None:
        """Dismiss samples that were never checked, and note the time of the oldest.

        The lease does not advance past that time until `note_progress` lets it.
        """
        saved = self._saved
        if requests:
            times = (saved.waiting[request].time for request in requests)
            saved.unseen_since = min([saved.unseen_since or math.inf, *times])
            saved.equal_since_then = 0
        self.dismiss(requests, cause)

    def _row(self, request: str) -> SampleRow | None:
        """Read a waiting sample, at most once in a look. None if it has been deleted.

        It also counts the useless samples in a row. A turn that comes after its conversation was
        counted is marked as skipped.
        """
        if request in self.rows_read:
            return self.rows_read[request]
        row = self._reader.read(self._saved.waiting[request].place)
        if not row:
            return None
        if not row.flaw:
            self._saved.useless_in_a_row = 0
        elif not row.comparison.outside_the_promise:
            self._saved.useless_in_a_row += 1
        if self._is_late(row):  # which counts as a loss
            late = replace(row.comparison, sample=row.sample._replace(skipped=_LATE))
            row = replace(row, comparison=late)
        self.rows_read[request] = row
        return row

    def _is_late(self, row: SampleRow) -> bool:
        """Whether this is a turn of a conversation that the ladder has already been tested on."""
        sample = row.sample
        trial = self._life.trial
        if not (trial and sample.opening) or row.flaw:
            return False
        if not trial.ladder.scope.covers(sample.turn, sample.age):
            return False
        opening = self._index.taken([sample.opening]).get(sample.opening)
        if not (opening and opening.receipt):
            return False
        return Receipt.model_validate_json(opening.receipt).ladder == trial.ladder.number
