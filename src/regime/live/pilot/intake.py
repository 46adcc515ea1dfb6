"""Reading what is new in a route's log into a pilot's books and its queue of samples."""

import math
import time
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from regime.gateway.cache_costs import with_cache_priced
from regime.gateway.reading import Place, Reader
from regime.gateway.records import usage_of
from regime.live.ledger import Usage, answering_call
from regime.live.outcomes import CANCELLED, is_probably_lost, seconds_to_answer
from regime.live.pilot.folder import Folder
from regime.live.pilot.rows import Requests
from regime.live.pilot.saved import Queued
from regime.live.sample import LoggedSample, Record, callers_signals
from regime.live.traffic import route_of
from regime.runtime.cells import to_label
from regime.runtime.scope import Scope

# Seconds beyond a gateway's limits, after which a sample that was drawn will never come.
_GRACE = 60
# These are stored, as keys of `Saved.counts`, so their words must stay.
_LOST_RECORDS = "records were lost by a gateway"
_DAMAGED_LINES = "lines of the log are damaged"
_CUT_SHORT = "requests were cut short before their cost was known, and are in no bill"


@dataclass
class Served:
    """The new requests of one controller, in the order in which they were read."""

    times: array = field(default_factory=lambda: array("d"))
    paid: array = field(default_factory=lambda: array("d"))
    by_tokens: array = field(default_factory=lambda: array("d"))  # at the baseline's price
    seconds: array = field(default_factory=lambda: array("d"))
    lost: array = field(default_factory=lambda: array("b"))
    actions: list[str | None] = field(default_factory=list)  # None without a whole answer
    levels: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    @property
    def answers(self) -> Counter[str]:
        return Counter(filter(None, self.actions))

    def requests(self, corrections: Mapping[str, float]) -> Requests:
        """Put the requests in order of time, with the baseline's cost on each corrected by the ledger."""
        factors = [corrections.get(action or "", 1) for action in self.actions]
        corrected = np.multiply(self.by_tokens, factors)
        order = np.argsort(self.times, kind="stable")
        return Requests(
            paid=np.asarray(self.paid)[order],
            baseline=corrected[order],
            seconds=np.asarray(self.seconds)[order],
            lost=np.asarray(self.lost, bool)[order],
            labels={name: np.array(levels, object)[order] for name, levels in self.levels.items()},
        )


class Intake:
    """Reads the records that a route's log has gained since the last look."""

    def __init__(self, folder: Folder, reader: Reader, controllers: Collection[str]) -> None:
        """Prepare to read. The requests of these `controllers` are kept one by one, in `served`."""
        self.served = {controller: Served() for controller in controllers}
        self.commented: set[str] = set()  # samples with new feedback, and any other such request
        self._route = folder.route
        self._saved = folder.saved
        self._index = folder.index
        self._reader = reader
        self._baseline = self._route.asked.baseline
        self._baseline_entry = self._route.models[self._baseline]
        self._times = array("d")  # of the new requests
        self._protected = {floor.column for floor in self._route.asked.floors}
        self._conversations = folder.saved.books.conversations
        self._folder = folder
        self._usual_call = Usage()

    def read(self) -> None:
        """Book new requests and samples, index new feedback, and queue the ready samples."""
        saved = self._saved
        route = self._route.name
        for place, record in self._reader.since(saved.cursor):
            kind = record["kind"]
            if kind == "feedback":
                self._index.add_feedback(record)
                self.commented.add(record["id"])
            elif kind == "lost":
                saved.counts[_LOST_RECORDS] += record["records"]
            elif record["route"] == "direct" or route_of(record) != route:
                continue
            elif kind == "sample":
                self._add_sample(record, place)
            elif record.get("piloted"):
                self._add_request(record, place)
        saved.counts[_DAMAGED_LINES] += self._reader.damaged
        saved.books.add_times(np.asarray(self._times))
        self._queue()

    def _add_sample(self, record: Record, place: Place) -> None:
        """Book a sample's cost, and hold it until its conversation has ended."""
        record = with_cache_priced(record, self._route.models)
        if "run" in record:  # or else it is from before the pilot
            self._saved.books.ledger.add_sample(record)
        self._index.add_drawn(record["id"])
        self._conversations.hold(record, place)

    def _add_request(self, record: Record, place: Place) -> None:
        """Book a request, expect its sample if it was drawn, and add it to `served`."""
        record = with_cache_priced(record, self._route.models)
        self._saved.books.add_request(record)
        self._times.append(record["time"])
        if record["error"] and any(map(_is_cut_short, record["calls"])):
            self._saved.counts[_CUT_SHORT] += 1
        if record["sampled"]:
            self._index.add_drawn(record["id"])
            self._saved.expected[record["id"]] = Queued(record["time"], place)
            self._conversations.expect(record)
        served = self.served.get(record["controller"])
        seconds = seconds_to_answer(record)
        if served is None or math.isnan(seconds):
            return
        served.times.append(record["time"])
        served.paid.append(record["cost"])
        served.by_tokens.append(self._by_tokens(record))
        served.seconds.append(seconds)
        served.lost.append(bool(record["error"]) and self._is_lost(record))
        served.actions.append(None if record["error"] else record["action"])
        if self._protected:
            inputs = callers_signals(record["signals"])
            for column in self._protected:
                served.levels[column].append(to_label(inputs.get(column)))

    def _by_tokens(self, record: Record) -> float:
        """Price a request's answer as if the baseline had used the same tokens."""
        call = answering_call(record)
        if not call:
            return 0.0
        if record.get("moved"):
            ledger = self._saved.books.ledger
            return ledger.unmoved_cost(call, record.get("history_tokens", 0), self._baseline_entry)
        if call["action"] == self._baseline:
            return float(call["cost"] or 0)
        return self._baseline_entry.cost(usage_of(call))

    def _is_lost(self, record: Record) -> bool:
        """Whether the baseline would probably have answered a request that got no whole answer."""
        if not self._usual_call.calls:
            self._usual_call = self._saved.books.ledger.usual_call(self._baseline)
        usual_seconds = self._usual_call.seconds / max(self._usual_call.calls, 1)
        return is_probably_lost(LoggedSample.of(record), self._baseline, usual_seconds)

    def _queue(self) -> None:
        """Queue the samples of the conversations that have ended.

        Where a drawn request's sample is overdue, the request's own record takes its place.
        """
        saved = self._saved
        limits = self._route.limits
        now = time.time()
        overdue = now - 2 * (limits.timeout + limits.stream) - _GRACE
        arrived = self._conversations.held | saved.waiting.keys()
        arrived |= self._index.taken(saved.expected).keys()
        for request, drawn in list(saved.expected.items()):
            if request in arrived:
                del saved.expected[request]
            elif drawn.time <= overdue:
                del saved.expected[request]
                if record := self._reader.at(drawn.place):
                    self._conversations.hold(record, drawn.place)
                else:
                    saved.waiting[request] = drawn
        ended = self._conversations.release(self._scope(), set(saved.expected), now)
        # A line that is read again, from a copy of its file, must not test a rung twice.
        for request in self._index.taken(ended):
            del ended[request]
        saved.waiting |= {request: Queued(held.time, held.place) for request, held in ended.items()}

    def _scope(self) -> Scope:
        """Say how much of a conversation to wait for: all that the ladder tests, or that the next may."""
        ladder = self._folder.ladder
        if not ladder:
            return self._conversations.scope
        if self._saved.memory.wanted:
            return ladder.scope.joined(self._conversations.scope)
        return ladder.scope


def _is_cut_short(call: Record) -> bool:
    """Whether a call ended before it reported its tokens. A provider may charge for it all the same."""
    return call["cost"] is None and (call["error"] in (CANCELLED, "timeout") or "broke_off" in call)
