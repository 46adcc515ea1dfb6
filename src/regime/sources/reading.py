"""From a file to its entries: recognise its shape, draw a sample, and account for all the rest."""

import hashlib
import heapq
import json
import random
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

from regime.errors import InputError
from regime.importers.fields import listed
from regime.models.apis import CHAT
from regime.models.conversation import Json
from regime.runtime import replies
from regime.sources import datasets, logs
from regime.sources.datasets import Role
from regime.sources.records import Damaged, Record, records
from regime.sources.row import Row
from regime.sources.shape import Entry, Shape, UnusableError

_PEEK = 200  # records, by which a shape is recognised
_SEED = 0
# What loggers write in place of a prompt, or of a part of one.
_WITHHELD = ("redacted-by-litellm", "litellm_truncated", "@@@langfuseMedia:")
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError)


@dataclass
class Reading:
    shape: Shape
    shuffled: bool
    entries: list[Entry] = field(default_factory=list)
    requests: int = 0  # in the file
    drawn: int = 0
    counts: Counter[str] = field(default_factory=Counter)  # each follows its number in a sentence
    unused: list[str] = field(default_factory=list)  # fields

    @property
    def notes(self) -> list[str]:
        """What was understood of the file, in sentences."""
        some = f"{self.drawn:,} drawn at random" if self.shuffled else f"the first {self.drawn:,}"
        taken = f", of which the study takes {some}" * (self.drawn < self.requests)
        said = [
            f"Read as {self.shape.name}: {self.requests:,} request{'s' * (self.requests != 1)}{taken}."
        ]
        said += [f"{count:,} {what}." for what, count in self.counts.items()]
        return said + [f"Fields not used: {listed(self.unused, 60)}."] * bool(self.unused)


def read(
    source: Path,
    columns: Mapping[Role, str] | None = None,
    limit: int | None = None,
    shuffle: bool | None = None,
) -> Reading:
    found = records(source, lambda header: any(s.recognises(Row(header)) for s in logs.SHAPES))
    head = list(islice(found, _PEEK))
    shape = _shape(source, head, columns or {})
    reading = Reading(shape, shape.shuffled if shuffle is None else shuffle)
    try:
        drawn = _draw(_requests(chain(head, found), reading), limit, reading)
    except InputError:
        raise
    except _MALFORMED as error:
        raise InputError(
            f"{source}: begins as {shape.name}, but a record is not one ({error!r})"
        ) from error
    reading.drawn = len(drawn)
    problems: list[str] = []
    unused: dict[str, None] = {}
    for number, parts in drawn:
        try:
            entry = shape.read(row := Row(shape.join(parts) if shape.join else parts[0]))
            if shape in (*logs.SHAPES, *datasets.SHAPES):
                datasets.also(entry, row, columns or {})
            _check(entry, shape)
            if shape.is_request:
                shape.is_request(row)  # which uses a field too
        except UnusableError as reason:
            reading.counts[f"were left out, because {reason}"] += 1
        except _MALFORMED as error:
            why = (
                error if type(error) is ValueError else f"it is not as in {shape.name} ({error!r})"
            )
            problems.append(f"question {Row(parts[0]).text('custom_id', 'id') or number}: {why}")
        else:
            entry.id = entry.id or str(number)
            reading.entries.append(entry)
            reading.counts.update(filter(None, [entry.remark]))
            unused |= dict.fromkeys(row.unused())
    # A log cannot be mended by hand, so a few odd records are left out.
    if problems and (not shape.logged or len(problems) > len(reading.entries)):
        raise InputError(*problems[:20])
    if problems:
        reading.counts[f"were left out as malformed, such as {problems[0]}"] = len(problems)
    if not reading.entries:
        raise InputError(f"{source}: holds no questions. {' '.join(reading.notes)}")
    reading.unused = list(unused)
    if shape.shuffled:
        _tell_apart(reading)
    _group(reading.entries)
    return reading


def _shape(source: Path, head: list[Record | Damaged], columns: Mapping[Role, str]) -> Shape:
    rows = [Row(record) for record in head if isinstance(record, dict)]
    if not rows:
        damaged = [own.problem for own in head if isinstance(own, Damaged)]
        raise InputError(damaged[0] if damaged else f"{source}: holds no questions")
    names = list(dict.fromkeys(name for row in rows for name in row.names()))
    has = f"Its fields are {listed(names, 60)}."
    if absent := [path for path in columns.values() if not any(row.has(path) for row in rows)]:
        raise InputError(f"{source}: has no field {absent[0]}, which `columns` names. {has}")
    named = columns.keys() & {"question", "messages", "request"}
    shapes = () if named else (*logs.SHAPES, *datasets.SHAPES)
    known = next((shape for shape in shapes if any(map(shape.recognises, rows))), None)
    if named or (columns and known and known.tabular):
        return datasets.by_columns(columns)
    if known and columns.keys() - {*datasets.ADDED}:
        raise InputError(
            f"{source}: is {known.name}, so `columns` may add only its {', '.join(datasets.ADDED)}. "
            "To read it your own way, name its question, messages or request there too"
        )
    if known:
        return known
    longest = max(names, key=lambda name: sum(len(row.text(name)) for row in rows), default="FIELD")
    raise InputError(
        f"{source}: is in no shape that Regime knows, and has no `question` or `messages`. {has}",
        f"Name the field that holds the prompt: `columns: {{question: {longest}}}` in the study, or "
        f"`--column {shlex.quote(f'question={longest}')}` for `regime init`. Add `answer` if there is a reference. "
        "A chat is named as `messages`, a whole request as `request`, and a logged reply as `reply`.",
    )


def _requests(found: Iterable[Record | Damaged], reading: Reading) -> Iterator[Row]:
    shape = reading.shape
    for record in found:
        if isinstance(record, Damaged):
            if not shape.logged:
                raise InputError(record.problem)
            reading.counts["damaged lines were skipped"] += 1
        elif shape.is_request and not shape.is_request(Row(record)):
            reading.counts["records of other kinds were skipped"] += 1
        else:
            yield Row(record)


def _draw(rows: Iterable[Row], limit: int | None, reading: Reading) -> list[tuple[int, list[Json]]]:
    """The requests with the lowest tickets, each with its number and its records, in the file's order.

    So a larger limit keeps the rows of a smaller one, whose replies have been paid for.
    """
    key, chance = reading.shape.key, random.Random(_SEED)
    kept: dict[int | bytes, tuple[int, list[Json]]] = {}
    highest: list[tuple[float, int, int | bytes]] = []
    seen: set[int | bytes] = set()
    for row in rows:
        name: int | bytes = reading.requests
        if key:
            name = hashlib.blake2b(key(row).encode(errors="replace"), digest_size=8).digest()
            if name in seen:
                if name in kept:
                    kept[name][1].append(row.record)
                continue
            seen.add(name)
        number = reading.requests = reading.requests + 1
        ticket = int.from_bytes(name) if isinstance(name, bytes) else chance.random()
        place = -(ticket if reading.shuffled else number), number, name
        if len(highest) != limit:
            heapq.heappush(highest, place)
        elif place > highest[0]:
            del kept[heapq.heapreplace(highest, place)[2]]
        else:
            continue
        kept[name] = number, [row.record]
    return list(kept.values())


def _check(entry: Entry, shape: Shape) -> None:
    if not (entry.messages or entry.question):
        if shape.shuffled:
            raise UnusableError("they ask nothing")
        raise ValueError("has no `question` and no `messages`")
    if shape.logged and any(map(json.dumps(entry.messages, default=str).__contains__, _WITHHELD)):
        raise UnusableError("the log withholds some of their prompt")
    if shape.logged and CHAT.acts(entry.request):
        raise UnusableError("the provider would run their tools again")
    if entry.reply and any(mark in replies.answer(entry.reply["choices"][0]) for mark in _WITHHELD):
        entry.reply = None


def _tell_apart(reading: Reading) -> None:
    """Exports overlap, and some servers reuse their ids."""
    found: dict[str, Entry] = {}
    for number, entry in enumerate(reading.entries):
        if found.get(entry.id) == entry:
            reading.counts["were left out, because they are in the file twice"] += 1
            continue
        entry.id += f"#{number}" * (entry.id in found)
        found[entry.id] = entry
    reading.entries = list(found.values())


def _group(entries: list[Entry]) -> None:
    """A request joins the group of the one that it continues.

    Many conversations may open alike, so a request is continued once for each time it was asked, and
    one that has a conversation's id needs no guess.
    """
    above: dict[str, str] = {}

    def root(name: str) -> str:
        while name in above:
            name = above[name]
        return name

    entries = [entry for entry in entries if not entry.group]
    names = {id(entry): entry.trace or f"id:{entry.id}" for entry in entries}
    open_ended: dict[bytes, list[Entry]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: len(entry.messages)):
        so_far, openings = hashlib.sha256(), []
        for message in entry.messages:
            so_far.update(json.dumps([message["role"], message.get("content")]).encode())
            openings.append(so_far.digest())
        if earlier := next(filter(None, map(open_ended.get, reversed(openings[:-1]))), None):
            own, other = root(names[id(entry)]), root(names[id(earlier.pop())])
            if own != other:
                above[own] = other
        if openings:
            open_ended[openings[-1]].append(entry)
    joined = {*above, *above.values()}
    for entry in entries:
        entry.group = root(name) if (name := names[id(entry)]) in joined else entry.trace
