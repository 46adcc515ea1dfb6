"""Taking samples from the queue to the pilot, in order and with their grades; and again if those change."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, compress

import numpy as np
import pandas as pd

from regime.audit.scale import CORRECT
from regime.errors import InputError
from regime.gateway.cache_costs import with_cache_priced
from regime.gateway.orders import fingerprint
from regime.gateway.purse import Purse
from regime.gateway.reading import Place, Reader
from regime.gateway.sessions import digest
from regime.judging.judge import Answered
from regime.live.grader import items_of
from regime.live.grades import Grades
from regime.live.labelling import stored_rounds
from regime.live.outcomes import CANCELLED, Progress, settle
from regime.live.store import GradeStore, mean_labels
from regime.pilot.buying import Buyer
from regime.pilot.folder import Folder
from regime.pilot.hearing import LabelHearing
from regime.pilot.index import Taken, request_of
from regime.pilot.labelled import LabelledSamples
from regime.pilot.life import Life
from regime.pilot.pairing import SERVED, PairedSample, SamplePair
from regime.pilot.rows import Samples
from regime.pilot.sampled import SampleRow, as_samples, with_grades
from regime.pilot.trial import Receipt

BACKLOG = 3000  # samples without grades, at which no more are drawn
_ENOUGH_EQUAL = 100  # samples, to make up for some that were never graded
_COSTS_FADE = 1000  # samples, after which earlier ones count half in what grades cost

_DELETED = "samples were deleted before they were used"
_IN_AN_OUTAGE = "samples are from a time when no grades came, and are left out"
_MISSING = "samples never got their grades, and count against the cheaper model"
_NOT_CORRECTED = "samples got new grades after their log was deleted, and keep the old ones"
_LATE = "it came after its conversation had been counted"
_CORRECTED = "samples were counted again, with corrected grades"


class Taker:
    def __init__(self, folder: Folder, reader: Reader, purse: Purse, rubric: str) -> None:
        self._route = route = folder.route
        self._saved = folder.saved
        self._index = folder.index
        self._reader = reader
        self._purse = purse
        self._store = GradeStore([route.log])
        self._fingerprints = {key: fingerprint(route.models[key]) for key in route.candidates}
        self._drawn: dict[str, SampleRow] = {}  # the waiting samples that have been read
        self.life = Life(
            route,
            folder.saved.memory,
            self._recall,
            folder.ladder,
            folder.controller,
            folder.saved.books.conversations,
        )
        self._hearing = LabelHearing(self.life)
        against = self.life.conditions.against
        self.buyer = Buyer(folder, rubric, against, self._store, purse) if route.grader else None
        self.warnings: set[str] = set()
        self._labels_are_damaged = False

    def correct(self, commented: Collection[str]) -> None:
        """Count again each sample whose grades have changed, by feedback, labels or another's grading."""
        changed = {*commented, *self._read_batches()}
        stamps = (f"{path} {path.stat().st_mtime_ns}" for path in self._store.label_files())
        labels_read = digest(*stamps)
        if labels_read != self._saved.labels_read:
            self.hear_labels()  # first, so that a smaller share can answer what they show
            changed.update(map(request_of, self._labelled))
        counted = self._index.taken(changed)
        grades = self._grades(counted)
        if self._labels_are_damaged:  # what people said must not be undone by a bad line
            counted = {request: counted[request] for request in counted if request in commented}
        by_receipt: dict[str | None, list[tuple[SampleRow, Taken, Taken]]] = defaultdict(list)
        for conversation in self._whole_conversations(counted):
            regraded = []
            for before in conversation:
                if row := self._read(before.place):
                    stands = row.flaw or before.id not in counted
                    after = before if stands else self._regraded(before, row, grades)
                    regraded.append((row, before, after))
            if len(regraded) < len(conversation):
                self._saved.counts[_NOT_CORRECTED] += sum(t.id in commented for t in conversation)
            elif differing := sum(_differs(before, after) for _, before, after in regraded):
                self._saved.counts[_CORRECTED] += differing
                by_receipt[conversation[0].receipt] += regraded
        was_serving = self.life.controller is not None
        for receipt, corrections in by_receipt.items():
            rows, befores, afters = zip(*corrections, strict=True)
            self._index.put(afters)
            self._saved.accuracy.outdated = True
            if receipt:
                self.life.correct(
                    self._graded(rows, befores),
                    self._graded(rows, afters),
                    Receipt.model_validate_json(receipt),
                )
        if was_serving and not self.life.controller and self._any_labelled(by_receipt.values()):
            self._hearing.distrust_the_grader()
        self._saved.labels_read = labels_read

    def _whole_conversations(self, counted: dict[str, Taken]) -> Iterator[list[Taken]]:
        """These samples, each with the others that were counted as one with it."""
        oldest_first = sorted(counted.values(), key=lambda taken: taken.time)
        conversations = dict.fromkeys(tuple(taken.turns or [taken.id]) for taken in oldest_first)
        every = self._index.taken({request for turns in conversations for request in turns})
        for turns in conversations:
            if every.keys() >= set(turns):
                yield [every[request] for request in turns]

    def _any_labelled(self, corrections: Iterable[list[tuple[SampleRow, Taken, Taken]]]) -> bool:
        labelled = set(map(request_of, self._labelled))
        return any(row.sample.id in labelled for row, _, _ in chain.from_iterable(corrections))

    def take_some(self) -> bool:
        """Buy some grades, or take some samples. Returns whether it got any further."""
        self.follow_the_era()
        queued = len(self._saved.waiting)
        rows = self._head(self.life.room)
        if not rows:
            return len(self._saved.waiting) < queued
        wanted, grades, progress = self._standing(rows)
        if not self.buyer and Progress.WAITING in progress:
            # Feedback and labels come when they like, so only later ones show that a grade never will.
            rows = self._head(BACKLOG)
            wanted, grades, progress = self._standing(rows)
        times = [row.sample.time for row in rows]
        counts = settle(progress, times, self._route.lease_seconds)
        if self.buyer and Progress.WAITING in progress:
            waiting = [at for at, step in enumerate(progress) if step is Progress.WAITING]
            if self._buy([rows[at] for at in waiting], [wanted[at] for at in waiting], grades):
                return True
            counts = counts[: waiting[0]]  # the grader may yet come back

        end = _whole_conversations_end(rows, counts, self.life.room)
        ready = [at for at in range(end) if counts[at]]
        self._dismiss([rows[at].sample.id for at in range(end) if not counts[at]], _IN_AN_OUTAGE)
        if ready:
            self._take([rows[at] for at in ready], [wanted[at] for at in ready], grades)
            self._catch_up([progress[at] for at in ready if not rows[at].flaw])
        return len(self._saved.waiting) < queued

    def follow_the_era(self) -> None:
        """Drop the samples that tell the pilot nothing more, and note which controller it has ordered."""
        saved = self._saved
        if saved.era != saved.memory.era or saved.starts_afresh:
            self._give_up(list(saved.waiting))
            self._dismiss({*saved.expected, *saved.books.conversations.held})
            saved.books.conversations.open = {}
            saved.expected = {}
            saved.served = []
            saved.era = saved.memory.era
        if (controller := self.life.controller) and controller.id not in saved.served:
            saved.served.append(controller.id)
        if not controller:
            saved.unseen_since = None

    def make_room(self) -> None:
        """After a lapse with no grader, only new samples can show that grades have come back."""
        oldest = list(self._saved.waiting)[: max(len(self._saved.waiting) - BACKLOG // 2, 0)]
        self._give_up(oldest, _IN_AN_OUTAGE)

    def _head(self, most: int) -> list[SampleRow]:
        """The oldest samples that are of use, to the end of a conversation. The others leave the queue."""
        rows: list[SampleRow] = []
        useless: dict[str | None, list[str]] = defaultdict(list)
        for request, queued in self._saved.waiting.items():
            if request not in self._drawn and (row := self._read(queued.place)):
                self._drawn[request] = self._void_if_late(row)
                self._note_use(row)
            if not (row := self._drawn.get(request)):
                useless[_DELETED].append(request)
            elif len(rows) >= most and row.sample.conversation != rows[-1].sample.conversation:
                break
            elif not row.sample.ordered and (self.life.trial or not self._saved.memory.wanted):
                # One from before the pilot may be of other models, so it may teach but not test.
                useless[None].append(request)
            elif row.flaw and not row.is_void(self._route):
                useless[row.flaw].append(request)
            else:
                rows.append(row)
        self._give_up(useless.pop(_DELETED, []), _DELETED)
        for cause, requests in useless.items():
            self._dismiss(requests, cause)
        return rows

    def _void_if_late(self, row: SampleRow) -> SampleRow:
        """A turn that its conversation was tested without counts as a loss."""
        sample = row.sample
        trial = self.life.trial
        if not (trial and sample.opening) or row.flaw:
            return row
        if not trial.ladder.scope.covers(sample.turn, sample.age):
            return row
        opening = self._index.taken([sample.opening]).get(sample.opening)
        if not (opening and opening.receipt):
            return row
        if Receipt.model_validate_json(opening.receipt).ladder != trial.ladder.number:
            return row
        late = replace(row.comparison, sample=sample._replace(skipped=_LATE))
        return replace(row, comparison=late)

    def _note_use(self, row: SampleRow) -> None:
        if not row.flaw:
            self._saved.useless_in_a_row = 0
        elif not row.comparison.outside_the_promise:
            self._saved.useless_in_a_row += 1

    def _standing(
        self, rows: Sequence[SampleRow]
    ) -> tuple[list[list[str]], Grades, list[Progress]]:
        """For each row, the models whose grades are needed; the grades so far; and each row's progress."""
        wanted = self._wanted(rows)
        grades = self._grades([row.sample.id for row in rows])
        progress = [self._progress(*pair, grades) for pair in zip(rows, wanted, strict=True)]
        return wanted, grades, progress

    def _wanted(self, rows: Sequence[SampleRow]) -> list[list[str]]:
        """For each row, the models whose grades are needed."""
        models = self._route.candidates
        watched = [self._is_watched(row) for row in rows]
        samples = replace(self._samples(rows), watched=np.array(watched, bool))
        wanted = []
        for row, flags, is_watched in zip(rows, self.life.wanted(samples), watched, strict=True):
            needed = {model for model, flag in zip(models, flags, strict=True) if flag}
            if is_watched:  # which may be a fallback, and no candidate
                needed.add(row.sample.action)
            wanted.append(sorted(needed))
        return wanted

    def _is_watched(self, row: SampleRow) -> bool:
        return row.sample.controller in self._saved.served and not row.flaw

    def _progress(self, row: SampleRow, wanted: list[str], grades: Grades) -> Progress:
        progress = Progress.NEEDS_NONE if row.flaw else row.comparison.progress(wanted, grades)
        if progress is Progress.WAITING and self.buyer and not _unasked(row, wanted, grades):
            return Progress.UNGRADABLE
        return progress

    def _buy(self, rows: Sequence[SampleRow], wanted: Sequence[list[str]], grades: Grades) -> bool:
        """Returns whether the queue must be looked at again."""
        assert self.buyer

        def answers() -> Iterator[tuple[str, Answered]]:
            for row, models in zip(rows, wanted, strict=True):
                assert row.sample.place
                if record := self._reader.at(row.sample.place):
                    yield from items_of(record, grades, _unasked(row, models, grades)).items()
                else:  # so that the others of that file go too, and not only those that differ
                    self._drawn.clear()

        asked = self.buyer.buy(answers())
        graded = self._read_batches()
        if asked and not graded and not self.buyer.failure:
            self.buyer.out_of_money = True
        return bool(graded) or not self._drawn

    def _take(self, rows: Sequence[SampleRow], wanted: Sequence[list[str]], grades: Grades) -> None:
        saved = self._saved
        turns = defaultdict(list)
        for row in rows:
            turns[row.sample.conversation].append(row.sample.id)
        counted = []
        for row, models in zip(rows, wanted, strict=True):
            sample = row.sample
            assert sample.place
            together = turns[sample.conversation]
            taken = Taken(
                id=sample.id,
                place=sample.place,
                wanted=models,
                time=sample.time,
                session=sample.conversation,
                turns=together if len(together) > 1 else [],
                controller=sample.controller,
                change=0 if self._is_watched(row) else None,
                levels={f.column: sample.level(f.column) for f in self._route.asked.floors},
            )
            counted.append(taken if row.flaw else self._regraded(taken, row, grades))
            saved.counts.update(_troubles(row, models, grades))
            if not (row.flaw or self.buyer or saved.memory.heard_feedback):
                source = row.comparison.correct(models, grades).source
                saved.memory.heard_feedback = source == "feedback"

        samples = self._graded(rows, counted)
        background = (call.cost for row in rows for call in row.sample.calls if call.background)
        spent = float(np.nansum(list(background))) + self._assign_grading(samples)
        self._index.put(counted)  # it may learn from them at once
        self._pair(rows, counted, samples, grades)
        receipt = self.life.take(samples, spent).model_dump_json()
        self._index.put(taken.model_copy(update={"receipt": receipt}) for taken in counted)
        self._dismiss([taken.id for taken in counted])
        saved.accuracy.outdated |= any(taken.change is not None for taken in counted)

    def _pair(
        self, rows: Sequence[SampleRow], counted: Sequence[Taken], samples: Samples, grades: Grades
    ) -> None:
        """Note which of each sample's answers people should label. This comes before it is learned from."""
        trial = self.life.trial
        for subject in self._hearing.subjects:
            if trial and subject.ladder != SERVED:
                answers = trial.candidates_answers(samples)
                actions = (list(compress(samples.models, flags)) for flags in answers)
                pairings = [_as_tested(*pair, grades) for pair in zip(rows, actions, strict=True)]
            else:
                pairings = [_as_served(*pair, grades) for pair in zip(rows, counted, strict=True)]
            paired = (
                _paired_sample(row, taken, pairing, grades)
                for row, taken, pairing in zip(rows, counted, pairings, strict=True)
                if pairing
            )
            self._index.put_paired(subject, paired)

    def hear_labels(self) -> None:
        """Tell the pilot what people's labels show of its pairs."""
        for subject in self._hearing.subjects:
            if subject.ladder == SERVED and not self._store.label_files():
                continue
            highest = self._grades(()).highest
            if self._labels_are_damaged:
                break
            try:
                rounds = [round_.requests for round_ in stored_rounds(self._store)]
            except InputError as error:
                self.warnings.add(
                    f"new labels do not count until this is mended: {error.problems[0]}"
                )
                break
            samples = self._index.paired(subject)
            self._hearing.hear(subject, LabelledSamples(samples, self._labels, rounds, highest))
        self._saved.subjects = self._hearing.subjects

    def _regraded(self, taken: Taken, row: SampleRow, grades: Grades) -> Taken:
        correct = row.comparison.correct(taken.wanted, grades).correct
        change = None if taken.change is None else row.comparison.change(grades)
        return taken.model_copy(update={"correct": correct, "change": change})

    def _assign_grading(self, samples: Samples) -> float:
        """What grades have cost since the last samples were taken."""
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

    def _give_up(self, requests: Collection[str], cause: str | None = None) -> None:
        """Dismiss samples that nobody has looked at. That must not pass for having watched them."""
        saved = self._saved
        if requests:
            times = (saved.waiting[request].time for request in requests)
            saved.unseen_since = min([saved.unseen_since or math.inf, *times])
            saved.equal_since_then = 0
        self._dismiss(requests, cause)

    def _catch_up(self, progress: Sequence[Progress]) -> None:
        """Equal answers come without any grader, so a few of them do not show that grades are back."""
        saved = self._saved
        saved.equal_since_then += progress.count(Progress.NEEDS_NONE)
        if Progress.GRADED in progress or saved.equal_since_then >= _ENOUGH_EQUAL:
            saved.unseen_since = None

    def _dismiss(self, requests: Collection[str], cause: str | None = None) -> None:
        """Take them off the queue, and free the money that was held for their grades."""
        if not requests:
            return
        self._purse.release_grades(requests)
        for request in requests:
            self._saved.waiting.pop(request, None)
            self._drawn.pop(request, None)
        if cause:
            self._saved.counts[cause] += len(requests)

    def _recall(self, requests: Sequence[str]) -> Samples:
        """Those that are still in the log, with their grades, at today's prices."""
        counted = self._index.taken(requests)
        rows = []
        kept = []
        for taken in (counted[request] for request in requests if request in counted):
            if row := self._read(taken.place):
                rows.append(row)
                kept.append(taken)
        return self._graded(rows, kept)

    def _read(self, place: Place) -> SampleRow | None:
        record = self._reader.at(place)
        if not record or record["kind"] not in ("sample", "request"):
            return None
        priced = with_cache_priced(record, self._route.models)
        return SampleRow.of(priced, place, self._route, self._fingerprints)

    def _samples(self, rows: Sequence[SampleRow]) -> Samples:
        route = self._route
        books = self._saved.books
        baseline = route.asked.baseline
        warmth = books.ledger.warmth(baseline, route.models[baseline])
        return as_samples(rows, route, books.usual_cost(route), warmth)

    def _graded(self, rows: Sequence[SampleRow], counted: Sequence[Taken]) -> Samples:
        """What an earlier era's controller served says nothing of the one that serves now."""
        served = self._saved.served
        changes = [taken.change if taken.controller in served else None for taken in counted]
        return with_grades(self._samples(rows), [taken.correct for taken in counted], changes)

    def _grades(self, requests: Collection[str]) -> Grades:
        conditions = self.life.conditions
        grades = Grades(
            conditions.against, self._labelled, better_offsets=conditions.better_offsets
        )
        self._index.fill(grades, requests)
        return grades

    @cached_property
    def _labelled(self) -> dict[str, float]:
        return mean_labels(self._labels) if self._store.label_files() else {}

    @cached_property
    def _labels(self) -> pd.DataFrame:
        try:
            return self._store.labels()
        except InputError as error:
            self._labels_are_damaged = True
            self.warnings.add(f"no label counts until this is mended: {error.problems[0]}")
            return pd.DataFrame(columns=["key", CORRECT.name])

    def _read_batches(self) -> set[str]:
        """Index the grader's new batches. Returns the requests that they graded."""
        route = self._route.name
        graded: set[str] = set()
        for batch in self._store.batches(but=self._index.batch_names()):
            ours = batch.route == route or batch.paid_by_pilot_of(route)
            self._index.add_batch(batch, batch.spent if ours else 0)
            graded.update(map(request_of, batch.grades))
        self._saved.books.grading = self._index.grading_spend()
        self.warnings.update(map(str, self._store.damaged))
        return graded


def _whole_conversations_end(rows: Sequence[SampleRow], counts: Sequence[bool], room: int) -> int:
    """How many rows to deal with now: whole conversations that are settled, until `room` of them count."""
    end = 0
    counted = 0
    for at, row_counts in enumerate(counts):
        counted += row_counts
        is_last = at + 1 == len(rows)
        if is_last or rows[at + 1].sample.conversation != rows[at].sample.conversation:
            end = at + 1
            if counted >= room:
                break
    return end


def _paired_sample(
    row: SampleRow, taken: Taken, pairing: SamplePair, grades: Grades
) -> PairedSample:
    """It has the time of its opening, so that people are offered a conversation's pairs together."""
    return PairedSample(
        id=taken.id,
        time=round(taken.time - row.sample.age, 3),
        session=taken.session,
        controller=taken.controller,
        levels=taken.levels,
        pairing=pairing,
        by_grader=pairing.by_grader(grades),
    )


def _as_served(row: SampleRow, taken: Taken, grades: Grades) -> SamplePair | None:
    """None unless the pilot's controller served it."""
    if taken.change is None:
        return None
    action = row.sample.action
    if not row.comparison.answered(action):
        return SamplePair.fixed(taken.change)
    return SamplePair.of(row.comparison, action, grades)


def _as_tested(row: SampleRow, actions: list[str], grades: Grades) -> SamplePair | None:
    """None unless the candidate's models were ordered, in which case `actions` holds the one that answers."""
    if not actions:
        return None
    return SamplePair.fixed(-1) if row.flaw else SamplePair.of(row.comparison, actions[0], grades)


def _unasked(row: SampleRow, wanted: list[str], grades: Grades) -> set[str]:
    """The keys of the answers that the grader should be asked about."""
    if not row.has_prompt:
        return set()
    needed = row.comparison.to_grade(wanted)
    keys = {key for model, key in grades.keys(row.sample).items() if model in needed}
    return keys - grades.by_grader.keys() - grades.unusable.keys()


def _troubles(row: SampleRow, wanted: list[str], grades: Grades) -> Counter[str]:
    """What went wrong with a sample, in words that follow a count."""
    if row.flaw:
        return Counter([f"{row.flaw}, and count against what is tested"])
    failed = (call for call in row.sample.calls if call.error not in (None, CANCELLED))
    troubles = Counter(f"sampled calls to {call.model} failed ({call.error})" for call in failed)
    troubles[_MISSING] = row.comparison.correct(wanted, grades).source == "missing"
    return +troubles


def _differs(before: Taken, after: Taken) -> bool:
    """In anything that the pilot has used. A first grade for a model that it did not want is no news."""
    used = {*before.wanted, *before.correct}
    regraded = any(before.correct.get(model) != after.correct.get(model) for model in used)
    return regraded or before.change != after.change
