"""state.json: all that a pilot carries from one look to the next, in one file that is replaced whole."""

import sqlite3
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from regime import formats, storage
from regime.errors import InputError
from regime.gateway.orders import folder_of
from regime.gateway.reading import Cursor, Place
from regime.gateway.settings import Settings
from regime.live.pilot import index
from regime.live.pilot.books import Books
from regime.live.pilot.memory import Memory
from regime.live.pilot.pairing import Subject
from regime.live.status import AccuracySpan, ServedSegment
from regime.runtime.certificate import Range
from regime.runtime.pairwise import BetterAndWorse
from regime.runtime.stored import unless_empty


class Queued(NamedTuple):
    time: float  # of its request
    place: Place  # of its record; or of its request's, if that is all there is


class GradingCosts(BaseModel):
    """Of the latest samples, in dollars."""

    samples: float = 0
    baseline: float = 0  # its calls on them
    grades: float = 0
    assigned: float = 0  # of all that grades have ever cost, to samples that have been taken


class GraderFailure(NamedTuple):
    cause: str
    in_a_row: int
    time: float


class Accuracy(BaseModel):
    """What callers have got. It takes a second to work out from a full index, so it is kept."""

    outdated: bool = True
    controller: str = ""  # which the next four are about
    graded: int = 0
    change: Range | None = None
    better_and_worse: BetterAndWorse | None = unless_empty()
    segments: list[ServedSegment] = []
    spans: list[AccuracySpan] = []


class Saved(BaseModel):
    format: int = formats.PILOT
    saves: int = 0
    memory: Memory = Memory()
    books: Books = Books()
    cursor: Cursor = {}
    # After a memory was set aside, the log so far is read for its money alone.
    starts_afresh: bool = False

    era: int = 0  # of the memory, in which the samples below were drawn
    served: list[str] = []  # the ids of the controllers that it has ordered in this era
    waiting: dict[str, Queued] = {}  # samples that have not been taken, the oldest first
    expected: dict[str, Queued] = {}  # requests that were drawn, whose sample has not come
    subjects: list[Subject] = []  # of the pairs that people's labels count for
    labels_read: str = ""  # a digest of the files of labels
    grading_costs: GradingCosts = GradingCosts()

    watched_until: float | None = None
    # The time of the oldest sample that left the queue ungraded, until later ones make up for it.
    unseen_since: float | None = None
    equal_since_then: int = 0  # samples that needed no grade
    not_watching: str | None = None  # why, at the last look
    useless_in_a_row: int = 0  # of the latest samples
    grader_failure: GraderFailure | None = None
    accuracy: Accuracy = Accuracy()
    counts: Counter[str] = Counter()


def state_path(route: Settings) -> Path:
    return folder_of(route) / "state.json"


def awaited_by(route: Settings) -> dict[str, set[str] | None]:
    """Tell `regime label` which samples a route's pilot would like labelled, in order.

    Each request's id maps to the keys of the answers to label, or to None for all of them. First
    come the samples that wait for grades. Then come the pilot's pairs, the newest first.
    """
    awaited: dict[str, set[str] | None] = {}
    # After an error, the pilot has either not run yet or will set these files aside.
    with suppress(InputError, KeyError, sqlite3.Error):
        stored = storage.read_json(state_path(route), formats.PILOT)
        awaited |= dict.fromkeys(stored["waiting"])
        for subject in stored.get("subjects", ()):
            samples = index.read_paired(folder_of(route) / index.NAME, Subject(*subject))
            pairs = [sample for sample in samples if sample.pairing.keys]
            # The very first counts as a loss until it has its labels.
            for pair in (*pairs[:1], *pairs[::-1]):
                awaited[pair.id] = pair.pairing.keys | (awaited.get(pair.id) or set())
    return awaited
