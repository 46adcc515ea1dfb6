"""One pass over a route's logs, which keeps a few numbers of each request and none of its text."""

import heapq
import math
import sys
import time
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from regime.errors import InputError
from regime.gateway.cache_costs import with_cache_priced
from regime.gateway.reading import Place, Reader
from regime.gateway.settings import ROUTED
from regime.live.grades import Grades, LatestFeedback
from regime.live.ledger import Ledger
from regime.live.outcomes import BAD_REQUEST, seconds_to_answer
from regime.live.period import ALWAYS, Period
from regime.live.sample import UNREPEATABLE, LoggedSample, Record
from regime.live.store import GradeBatch, GradeStore, mean_labels
from regime.runtime.controller import Controller
from regime.runtime.endpoints import ModelEntry
from regime.runtime.names import TEXT

RECENT = 2000  # the requests that drift is judged on, so that a long past hides none
_DAY = 86400


class RecentRequest(NamedTuple):
    """What the check for drift needs to know of a recent request."""

    time: float
    id: str
    decided: bool  # by the controller, and with no fallback
    troubled: bool
    called: tuple[str, ...]
    action: str | None
    signals: dict[str, Any]


@dataclass
class Traffic:
    """What one controller served. The arrays have an entry for each request, in no order."""

    times: array = field(default_factory=lambda: array("d"))
    costs: array = field(default_factory=lambda: array("d"))
    seconds: array = field(default_factory=lambda: array("d"))  # as `seconds_to_answer` has them
    actions: list[str | None] = field(default_factory=list)  # None if there was no whole answer
    decided: Counter[str] = field(default_factory=Counter)  # where the controller chose, by action
    later_turns: int = 0
    piloted: bool = False
    errors: Counter[str] = field(default_factory=Counter)
    fallbacks: Counter[str] = field(default_factory=Counter)
    failed_calls: Counter[tuple[str, str]] = field(default_factory=Counter)
    # By action and the name that its provider answered under: the first time, the last, and the calls.
    models: dict[tuple[str, str], list[float]] = field(default_factory=dict)
    recent: list[RecentRequest] = field(default_factory=list)  # a heap, with the oldest on top
    unsampled: dict[str, str | None] = field(default_factory=dict)  # each id's action
    drawn: set[str] = field(default_factory=set)
    logged: set[str] = field(default_factory=set)  # those of them that have a `sample` record
    samples: dict[str, LoggedSample] = field(default_factory=dict)
    unanswered: list[LoggedSample] = field(default_factory=list)  # sampled or not
    undrawable: array = field(default_factory=lambda: array("d"))  # when `sample` was 0
    skipped: Counter[str] = field(default_factory=Counter)

    def has_request(self, request: str) -> bool:
        return request in self.unsampled or request in self.drawn

    def add_request(self, record: Record) -> None:
        request = sys.intern(record["id"])
        when = float(record["time"])
        action = None if record["error"] else sys.intern(record["action"])
        decided = bool(record["route"] == "controller" and action and not record["fallback"])
        self._add_calls(record["calls"], when)
        self._add_recent(record, action, decided)
        self.times.append(when)
        self.costs.append(record["cost"])
        self.actions.append(action)
        self.seconds.append(seconds_to_answer(record))
        self.later_turns += record["route"] == "session"
        self.piloted |= "piloted" in record
        if action is None:
            self.errors[record["error"]] += 1
            if record["error"] != BAD_REQUEST:
                self.unanswered.append(LoggedSample.of(record))
        elif decided:
            self.decided[action] += 1
        if not record["sample_rate"]:
            self.undrawable.append(when)
        if record["fallback"]:
            self.fallbacks[record["fallback"]] += 1
        if record["sampled"]:
            self.drawn.add(request)
        else:
            self.unsampled[request] = action

    def add_sample(self, record: Record, place: Place) -> None:
        """Count a sample, and keep it unless it was skipped as unanswered or unrepeatable."""
        sample = LoggedSample.of(record, place)
        self.logged.add(sample.id)
        self._add_calls([call for call in record["calls"] if call["background"]], sample.time)
        if sample.skipped:
            self.skipped[sample.skipped] += 1
        if sample.skipped not in ("unanswered", *UNREPEATABLE):
            self.samples[sample.id] = sample

    def _add_recent(self, record: Record, action: str | None, decided: bool) -> None:
        """Keep a request for the check for drift, if it is among the latest `RECENT`."""
        full = len(self.recent) == RECENT
        if full and record["time"] < self.recent[0].time:
            return
        # A caller's hanging up, and its own bad request, say nothing about the models.
        troubled = bool(record["fallback"]) or (not action and record["status"] >= 500)
        signals = {name: value for name, value in record["signals"].items() if name != TEXT}
        called = _shared(tuple([call["action"] for call in record["calls"]]))
        seen = RecentRequest(
            record["time"], record["id"], decided, troubled, called, action, signals
        )
        if full:
            heapq.heappushpop(self.recent, seen)
        else:
            heapq.heappush(self.recent, seen)

    def _add_calls(self, calls: list[Record], when: float) -> None:
        """Count the failed calls, and note the model's name that each of the others reported."""
        for call in calls:
            if call["error"]:
                self.failed_calls[call["action"], call["error"]] += 1
            elif call["model"]:
                seen = self.models.setdefault((call["action"], call["model"]), [when, when, 0])
                first, last, count = seen
                seen[:] = [min(first, when), max(last, when), count + 1]


class Logs:
    """Every controller's traffic on one route within a period, and its grades whenever they came."""

    def __init__(
        self,
        reader: Reader,
        period: Period = ALWAYS,
        route: str = ROUTED,
        against: str | None = None,
        better_offsets: bool | None = None,
        models: Mapping[str, ModelEntry] | None = None,
    ) -> None:
        """Read the whole log. By default, grades are of the kind that the newest controller's table had."""
        self.reader = reader
        self.route = route
        self._models = models or {}
        self.ledger = Ledger()
        self.lost = 0  # records that a gateway could not write
        self.direct = 0  # requests that named a model themselves
        self.direct_spend = 0.0
        self.elsewhere: set[str] = set()  # the requests of other routes
        self._feedback = LatestFeedback()
        self.traffic = self._read(period)
        self.damaged = reader.damaged

        self.store = GradeStore(reader.folders)
        self.labels = self.store.labels()
        if not against:
            against = next(
                (controller.file.conditions.against for controller in self.controllers()), None
            )
        if better_offsets is None:
            newest = next(
                filter(None, (controller.certificate for controller in self.controllers())), None
            )
            better_offsets = not (newest and newest.counts_losses_alone)
        labelled = mean_labels(self.labels)
        self.grades = Grades(
            against, labelled, self._feedback, better_offsets=bool(against and better_offsets)
        )
        self.batches: dict[str, GradeBatch] = {}
        self.read_grades()

    @property
    def samples(self) -> list[LoggedSample]:
        """The samples of all the controllers, the oldest first."""
        every = (sample for served in self.traffic.values() for sample in served.samples.values())
        return sorted(every, key=lambda sample: (sample.time, sample.id))

    def controllers(self) -> Iterator[Controller]:
        """Load the controllers that served and whose files are in the log, the newest first."""
        return filter(None, map(self.controller, self.traffic))

    def controller(self, name: str) -> Controller | None:
        folder = self.reader.controller_folder(name)
        return readable_controller(folder / "controller.json") if folder else None

    def records(self, ids: Collection[str]) -> Iterator[Record]:
        """Read these samples' whole records, text and all, one at a time."""
        wanted = set(ids)
        places = (sample.place for sample in self.samples if sample.id in wanted)
        return filter(None, (self.reader.at(place) for place in places if place))

    def read_grades(self) -> None:
        """Take in the grader's batches that have not been read yet. Raises if one is damaged."""
        for batch in self.store.batches(but=self.batches):
            self.batches[batch.name] = batch
            self.grades.add(batch)
        if self.store.damaged:
            raise self.store.damaged[0]

    def grading_spend(self, period: Period) -> float:
        batches = self.batches.values()
        return math.fsum(
            batch.spent for batch in batches if period.since <= batch.time < period.until
        )

    def spent_today_without_pilots(self) -> float:
        """Add up the dollars spent on grades in the last 24 hours, except by pilots."""
        recent = (batch for batch in self.batches.values() if batch.time >= time.time() - _DAY)
        return math.fsum(batch.spent for batch in recent if not batch.paid_by_a_pilot)

    def spent_on(self, samples: Iterable[LoggedSample]) -> float:
        """Add up what grading these samples has cost. A batch's bill is shared evenly among its answers."""
        keys = {key for sample in samples for key in self.grades.paid_keys(sample)}
        spent = 0.0
        owed = 0.0  # by runs that broke off before their first grade
        for batch in self.batches.values():
            if batch.route not in (None, self.route):
                continue
            owed += batch.spent
            if batch.grades:
                spent += owed * len(keys.intersection(batch.grades)) / len(batch.grades)
                owed = 0.0
        return spent

    def gaps(self) -> Iterator[str]:
        """Warn of requests and records that are in no figure."""
        skipped = sum((served.skipped for served in self.traffic.values()), Counter[str]())
        if count := sum(skipped[cause] for cause in UNREPEATABLE):
            yield (
                f"{count:,} sampled requests could be tried on no other model, since they build on one's "
                "state or have a provider act. No figure of accuracy speaks for their like."
            )
        if self.lost:
            yield f"A gateway could not write {self.lost:,} records, which are in no figure."
        if self.damaged:
            yield f"{self.damaged:,} lines of the log are damaged, and were skipped."

    def _read(self, period: Period) -> dict[str, Traffic]:
        """Read each controller's traffic, the one that served last coming first."""
        traffic: dict[str, Traffic] = defaultdict(Traffic)
        for place, record in self.reader.everything():
            kind = record["kind"]
            if kind == "feedback":
                self._feedback.add(
                    sys.intern(record["id"]), record["action"], record["time"], record["correct"]
                )
            elif not period.since <= record["time"] < period.until:
                continue
            elif kind == "lost":
                self.lost += record["records"]
            elif record["route"] == "direct":
                self.direct_spend += record["cost"]
                self.direct += 1
            elif route_of(record) != self.route:
                self.elsewhere.add(record["id"])
            else:
                self._add(traffic[record["controller"]], record, place)
        served = (name for name in traffic if traffic[name].times)
        newest_first = sorted(served, key=lambda name: max(traffic[name].times), reverse=True)
        return {name: traffic[name] for name in newest_first}

    def _add(self, traffic: Traffic, record: Record, place: Place) -> None:
        """Add a request or a sample once, however often its line was copied."""
        record = with_cache_priced(record, self._models)
        if record["kind"] == "request" and not traffic.has_request(record["id"]):
            traffic.add_request(record)
            self.ledger.add_request(record)
        elif record["kind"] == "sample" and record["id"] not in traffic.logged:
            traffic.add_sample(record, place)
            self.ledger.add_sample(record)


def route_of(record: Record) -> str:
    return str(record.get("name", ROUTED))


def readable_controller(path: Path) -> Controller | None:
    """Load a controller, or return None if its file is bad.

    A gateway serves on when its file is replaced by a bad one, and so do the log's readers.
    """
    try:
        return Controller.load(path)
    except InputError:
        return None


@cache
def _shared(names: tuple[str, ...]) -> tuple[str, ...]:
    """Return one shared copy of equal tuples, which saves memory over a million requests."""
    return names
