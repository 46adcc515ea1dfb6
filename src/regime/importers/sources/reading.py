"""From a file to its entries: recognise its shape, draw a sample, and account for all the rest."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

from regime.errors import InputError
from regime.importers.fields import listed
from regime.importers.sources import checks, datasets, logs
from regime.importers.sources.datasets import Role
from regime.importers.sources.drawing import DrawnRequest, RequestDraw, draw
from regime.importers.sources.grouping import group
from regime.importers.sources.recognition import KNOWN, shape_of
from regime.importers.sources.records import Damaged, Record, records
from regime.importers.sources.row import Row
from regime.importers.sources.shape import (
    MALFORMED,
    Entry,
    FaultyError,
    Nesting,
    Shape,
    UnusableError,
    excerpt,
)
from regime.models.conversation import Json

_PEEK = 200  # records, by which a shape is recognised
_MOST_PROBLEMS = 20
_MOST_FIELDS = 60
# What is left of a file no longer stands for it once over this share is left out, for any reason.
_MOST_LEFT_OUT = 0.5
# Or once over this share is faulty or damaged. A few records say little about a share.
_MOST_FAULTY = 0.25
_FEW = 4
_DAMAGED = "damaged lines were skipped"


@dataclass
class Reading:
    """The entries that were drawn from a file, and an account of everything else in it."""

    shape: Shape
    shuffled: bool
    file_notes: list[str] = field(default_factory=list)  # on how its bytes were read
    entries: list[Entry] = field(default_factory=list)
    requests: int = 0  # in the file
    drawn: int = 0
    left_out: int = 0  # of those drawn, apart from repeats
    faulty: int = 0  # of those left out
    counts: Counter[str] = field(default_factory=Counter)  # each follows its number in a sentence
    examples: dict[str, str] = field(default_factory=dict)  # one for each of those, with its cause
    unused: list[str] = field(default_factory=list)  # fields

    @property
    def notes(self) -> list[str]:
        """What was understood of the file, in sentences."""
        notes = [self._summary, *self.file_notes, *self._counted]
        if self.unused:
            notes.append(f"Fields not used: {listed(self.unused, _MOST_FIELDS)}.")
        # An id or a field's name may hold half of an emoji, which cannot be printed.
        return [note.encode(errors="replace").decode() for note in notes]

    def count(self, description: str, example: str = "") -> None:
        self.counts[description] += 1
        if example:
            self.examples.setdefault(description, example)

    def check_stands_for(self, source: Path) -> None:
        """Refuse to propose a study if much of the file could not be used."""
        damaged = self.counts[_DAMAGED]
        intact = self.requests / (self.requests + damaged)
        usable = intact * (1 - self.left_out / self.drawn)
        sound = intact * (1 - self.faulty / self.drawn)
        often_faulty = sound < 1 - _MOST_FAULTY and self.faulty + damaged > _FEW
        if often_faulty or usable < 1 - _MOST_LEFT_OUT:
            raise InputError(
                f"{source}: only {usable:.0%} of its requests can be asked again, so a study would "
                f"not stand for this traffic. {self._summary}",
                *self._counted,
                "Export whole calls, with their messages and tools. Or give a file of just the "
                "traffic that you mean to route.",
            )

    @property
    def _summary(self) -> str:
        requests = "1 request" if self.requests == 1 else f"{self.requests:,} requests"
        if self.drawn == self.requests:
            return f"Read as {self.shape.name}: {requests}."
        sample = f"{self.drawn:,} drawn at random" if self.shuffled else f"the first {self.drawn:,}"
        return f"Read as {self.shape.name}: {requests}, of which the study takes {sample}."

    @property
    def _counted(self) -> list[str]:
        sentences = []
        for description, count in self.counts.items():
            sentence = f"{count:,} {description}."
            if example := self.examples.get(description):
                sentence += f" For example, {example}."
            sentences.append(sentence)
        return sentences


def read(
    source: Path,
    columns: Mapping[Role, str] | None = None,
    limit: int | None = None,
    shuffle: bool | None = None,
) -> Reading:
    """Read up to `limit` requests from a file or a folder. By default its shape decides `shuffle`."""
    columns = columns or {}
    try:
        reading, drawn = _sample(source, columns, limit, shuffle)
    except InputError:
        raise
    except MALFORMED as error:
        raise InputError(
            f"{source}: a record is not in the shape of those before it ({error!r})"
        ) from error
    _read_entries(reading, drawn, columns)
    if not reading.entries:
        raise InputError(f"{source}: holds no questions. {' '.join(reading.notes)}")
    if reading.shape.shuffled:
        _make_ids_unique(reading)
    group(reading.entries)
    return reading


def _records(source: Path, notes: list[str] | None = None) -> Iterator[Record | Damaged]:
    def is_export(header: Record) -> bool:
        return any(shape.recognises(Row(header)) for shape in logs.SHAPES)

    return logs.unwrapped(records(source, is_export, notes))


def _sample(
    source: Path, columns: Mapping[Role, str], limit: int | None, shuffle: bool | None
) -> tuple[Reading, list[DrawnRequest]]:
    """Recognise the source's shape, and draw the requests that will be read."""
    file_notes: list[str] = []
    stream = _records(source, file_notes)
    head = list(islice(stream, _PEEK))
    shape = shape_of(source, head, columns)
    reading = Reading(shape, shape.shuffled if shuffle is None else shuffle, file_notes)
    parents: set[int] = set()
    rows = _requests(chain(head, stream), reading, parents)
    sample = draw(rows, limit, shuffled=reading.shuffled, key=shape.key)

    # A call may come long before or after the span around it, so such a file is read twice.
    if shape.nesting and (is_wrapper := _wrapper_test(shape.nesting, parents, sample)):
        reading.counts.clear()
        rows = _requests(_records(source), reading, set())
        sample = draw(rows, limit, shuffled=reading.shuffled, pass_over=is_wrapper)
        reading.counts["spans around a call of a model were skipped"] = sample.passed_over
    reading.requests = sample.out_of
    reading.drawn = len(sample.requests)
    return reading, sample.requests


def _requests(
    stream: Iterable[Record | Damaged], reading: Reading, parents: set[int]
) -> Iterator[Row]:
    """Yield the rows that are requests, and add to `parents` the spans that they lie within."""
    shape = reading.shape
    intact = _intact(stream, reading)
    for record in shape.split(intact) if shape.split else intact:
        row = Row(record)
        try:
            is_request = not shape.is_request or shape.is_request(row)
            if is_request and shape.nesting and (parent := shape.nesting.parent(record)):
                parents.add(hash(str(parent)))  # a number takes less memory than an id
        except MALFORMED:
            reading.count(_DAMAGED, f"a record is not as in {shape.name}: {excerpt(record)}")
            continue
        if is_request:
            yield row
        else:
            reading.count("records of other kinds were skipped")


def _intact(stream: Iterable[Record | Damaged], reading: Reading) -> Iterator[Record]:
    """Yield the sound records. A damaged one is counted in a log, and refused in any other file."""
    for record in stream:
        if not isinstance(record, Damaged):
            yield record
        elif reading.shape.logged:
            reading.count(_DAMAGED, record.problem)
        else:
            raise InputError(record.problem)


def _wrapper_test(
    nesting: Nesting, parents: set[int], sample: RequestDraw
) -> Callable[[Row], bool] | None:
    """Return what tells a span around a call from a call; None if the sample has no such span."""
    rows = [Row(request.records[0]) for request in sample.requests]
    calls_are_marked = not all(map(nesting.is_bare, rows))

    def is_wrapper(row: Row) -> bool:
        return hash(str(nesting.id(row.record))) in parents or (
            calls_are_marked and nesting.is_bare(row)
        )

    return is_wrapper if any(map(is_wrapper, rows)) else None


def _read_entries(reading: Reading, drawn: list[DrawnRequest], columns: Mapping[Role, str]) -> None:
    """Turn the drawn requests into `reading.entries`, and count each that is left out, by its reason."""
    shape = reading.shape
    problems: list[str] = []
    unused: dict[str, None] = {}
    for request in drawn:
        try:
            row = Row(shape.join(request.records) if shape.join else request.records[0])
            entry = _entry(row, shape, columns)
        except UnusableError as error:
            reading.left_out += 1
            reading.faulty += isinstance(error, FaultyError)
            reading.count(f"were left out, because {error.reason}", _example(request, error.detail))
        except MALFORMED as error:
            cause = f"it is not as in {shape.name} ({error!r})"
            if type(error) is ValueError:  # the readers raise these, with words for the user
                cause = str(error)
            problems.append(f"question {_name(request)}: {cause}")
            reading.left_out += 1
            reading.faulty += 1
            reading.count("were left out as malformed", _example(request, cause))
        else:
            entry.id = entry.id or str(request.number)
            reading.entries.append(entry)
            if entry.remark:
                reading.count(entry.remark)
            for note in entry.notes:
                reading.count(note.description, _example(request, note.detail))
            unused |= dict.fromkeys(row.unused())
    # A log cannot be mended by hand, so its odd records are left out.
    if problems and not shape.logged:
        raise InputError(*problems[:_MOST_PROBLEMS])
    if len(problems) > len(reading.entries):
        raise InputError(f"{len(problems):,} of {len(drawn):,} requests are malformed", problems[0])
    reading.unused = list(unused)


def _entry(row: Row, shape: Shape, columns: Mapping[Role, str]) -> Entry:
    """Read and check one request."""
    entry = shape.read(row)
    if shape in KNOWN or shape.split:
        datasets.add_columns(entry, row, columns)
    if not (entry.messages or entry.question):
        if shape.shuffled:
            raise UnusableError("they ask nothing")
        raise ValueError("has no `question` and no `messages`")
    if shape.logged:
        checks.check_logged(entry)
    checks.check_order(entry.messages)
    if shape.is_request:
        shape.is_request(row)  # so that the field which it reads counts as used
    return entry


def _name(request: DrawnRequest) -> str:
    record: Json = request.records[0]
    return Row(record).text("custom_id", "id", "span_id") or str(request.number)


def _example(request: DrawnRequest, detail: str) -> str:
    return f"request {_name(request)}: {detail}" if detail else f"request {_name(request)}"


def _make_ids_unique(reading: Reading) -> None:
    """Drop exact repeats, and rename other entries that share an id.

    Exports overlap, and some servers reuse their ids.
    """
    by_id: dict[str, Entry] = {}
    for number, entry in enumerate(reading.entries):
        if by_id.get(entry.id) == entry:
            reading.count("were left out, because they are in the file twice")
            continue
        if entry.id in by_id:
            entry.id += f"#{number}"
        by_id[entry.id] = entry
    reading.entries = list(by_id.values())
