"""One pass over the logs, which keeps a few numbers of each request and none of its text."""

import hashlib
import heapq
import math
import re
import sys
import time
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from typing import Any, NamedTuple

from regime.errors import InputError
from regime.gateway.reading import Reader
from regime.gateway.records import HUNG_UP
from regime.gateway.settings import ROUTED
from regime.models.errors import OF_THE_REQUEST
from regime.runtime.cells import to_label
from regime.runtime.goal import Segment
from regime.runtime.names import ABSTAIN, TEXT, match_key

Record = Mapping[str, Any]
UNANSWERED = ""  # in place of an action
RECENT = 2000  # the requests that drift is judged on, so that a long past hides none
_REFUSALS = tuple(f"http_{status}" for status in OF_THE_REQUEST)
_GIVEN = ("input.", "prior.")
_AGO = re.compile(r"(\d+(?:\.\d+)?)([hd])")


class Period(NamedTuple):
    """Seconds since 1970, from `since` up to but without `until`."""

    since: float = -math.inf
    until: float = math.inf
    slides: bool = False  # `since` was given as how long ago

    @classmethod
    def parse(cls, since: object = None, until: object = None) -> "Period":
        period = cls(_moment("since", since, -math.inf), _moment("until", until, math.inf))
        period = period._replace(slides=bool(_AGO.fullmatch(str(since).strip())))
        if period.since >= period.until:
            raise InputError(f"since {since} is not before until {until}")
        return period


ALWAYS = Period()


class Sample(NamedTuple):
    """A request that was drawn at random."""

    time: float
    id: str
    session: str | None
    rate: float
    action: str
    cost: float  # of what the caller was served; NaN if a call had no price
    called: tuple[str, ...]  # for the caller
    # The others that gave the caller's answer; or, if it got none, that refused.
    agreeing: tuple[str, ...]
    answered: tuple[str, ...]
    costs: tuple[float, ...]  # of those that answered
    marks: tuple[str, ...]  # of their answers, if the text is kept
    usage: dict[str, float] | None = None  # the tokens of the call that answered the caller
    inputs: Mapping[str, Any] = {}  # the caller's signals, which name its segments
    ordered: tuple[str, ...] = ()  # the models that a pilot asked for

    def is_in(self, segment: Segment) -> bool:
        return to_label(self.inputs.get(segment.column)) == segment.level

    def has(self, action: str) -> bool:
        """Whether that action's answer is at hand. Abstaining needs no call."""
        return action in self.answered or action == ABSTAIN


class Seen(NamedTuple):
    """A recent request, as far as drift goes."""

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
    seconds: array = field(default_factory=lambda: array("d"))  # infinite if a model failed it
    left: array = field(default_factory=lambda: array("b"))  # whether the caller was at fault
    actions: list[str | None] = field(default_factory=list)  # None if there was no whole answer
    decided: Counter[str] = field(default_factory=Counter)  # where the controller chose, by action
    later_turns: int = 0
    errors: Counter[str] = field(default_factory=Counter)
    fallbacks: Counter[str] = field(default_factory=Counter)
    failed_calls: Counter[tuple[str, str]] = field(default_factory=Counter)
    unpriced: Counter[str] = field(default_factory=Counter)
    tokens: Counter[str] = field(default_factory=Counter)  # of the calls that answered
    models: dict[tuple[str, str], list[float]] = field(default_factory=dict)  # first, last, calls
    recent: list[Seen] = field(default_factory=list)
    unsampled: dict[str, str | None] = field(default_factory=dict)  # each id's action
    drawn: set[str] = field(default_factory=set)
    samples: dict[str, Sample] = field(default_factory=dict)
    unanswered: list[Sample] = field(default_factory=list)  # sampled or not; `rate` is 0 if not
    gave_up: int = 0  # callers that hung up before a word
    undrawable: array = field(default_factory=lambda: array("d"))  # when `sample` was 0
    sample_spend: dict[str, float] = field(default_factory=dict)
    skipped: Counter[str] = field(default_factory=Counter)

    def add_request(self, record: Record) -> None:
        about, when, cost = sys.intern(record["id"]), float(record["time"]), float(record["cost"])
        if about in self.unsampled or about in self.drawn:
            return
        action = None if record["error"] else sys.intern(record["action"])
        self._add_calls(record["calls"], when, action)
        chosen = record["route"] == "controller" and not record["fallback"] and action is not None
        if len(self.recent) < RECENT or when >= self.recent[0].time:
            # A caller's hanging up, and its own bad request, say nothing about the models.
            troubled = bool(record["fallback"]) or (not action and record["status"] >= 500)
            signals = {name: value for name, value in record["signals"].items() if name != TEXT}
            seen = Seen(when, about, chosen, troubled, _names(record["calls"]), action, signals)
            (heapq.heappush if len(self.recent) < RECENT else heapq.heappushpop)(self.recent, seen)
        self.times.append(when)
        self.costs.append(cost)
        self.actions.append(action)
        left = record["status"] == HUNG_UP or record["error"] == "invalid_request"
        self.left.append(left)
        self.seconds.append(record["seconds"] if action or left else math.inf)
        self.later_turns += record["route"] == "session"
        if action is None:
            self.errors[record["error"]] += 1
        elif chosen:
            self.decided[action] += 1
        if not record["sample_rate"]:
            self.undrawable.append(when)
        self.gave_up += record["status"] == HUNG_UP and not record["action"]
        if action is None and not left:
            refused = _names([call for call in record["calls"] if call["error"] in _REFUSALS])
            drawn = about, record["session"], record["sample_rate"] * record["sampled"]
            lost = Sample(when, *drawn, UNANSWERED, cost, (), refused, (), (), ())
            self.unanswered.append(lost._replace(inputs=_inputs(record["signals"])))
        if record["fallback"]:
            self.fallbacks[record["fallback"]] += 1
        if record["sampled"]:
            self.drawn.add(about)
        else:
            self.unsampled[about] = action

    def add_sample(self, record: Record) -> None:
        about, when = sys.intern(record["id"]), float(record["time"])
        if about in self.sample_spend:
            return
        self._add_calls([call for call in record["calls"] if call["background"]], when, None)
        self.sample_spend[about] = float(record["background_cost"])
        if record["skipped"]:
            self.skipped[record["skipped"]] += 1
        # What cannot be repeated is so by the request alone, and leaving it out favours no answer.
        if record["skipped"] not in ("unanswered", "state", "side_effects"):
            self.samples[about] = sample_of(record)

    def _add_calls(self, calls: list[Record], when: float, answering: str | None) -> None:
        for call in calls:
            action = call["action"]
            if call["error"]:
                self.failed_calls[action, call["error"]] += 1
                continue
            if call["cost"] is None:
                self.unpriced[action] += 1
            if action == answering and call["input_tokens"] is not None:
                self.tokens["calls"] += 1
                self.tokens["prompt_tokens"] += call["input_tokens"]
                self.tokens["completion_tokens"] += call["output_tokens"] or 0
                self.tokens.update(call.get("cached", {}))
            if call["model"]:
                span = self.models.setdefault((action, call["model"]), [when, when, 0])
                span[:] = min(span[0], when), max(span[1], when), span[2] + 1


class Logs:
    """Every controller's traffic on one route within a period, and the feedback on it whenever that came."""

    def __init__(self, reader: Reader, period: Period = ALWAYS, route: str = ROUTED) -> None:
        self.reader, self.lost, self.direct, self.direct_spend = reader, 0, 0, 0.0
        # By action (None for the one that answered) and id: the time, and the grade.
        self.feedback: dict[str | None, dict[str, tuple[float, float]]] = defaultdict(dict)
        traffic: dict[str, Traffic] = defaultdict(Traffic)
        self.elsewhere: set[str] = set()  # the requests of other routes
        misshapen = 0
        for record in reader:
            try:
                if record["kind"] == "feedback":
                    self._add_feedback(record)
                elif not period.since <= record["time"] < period.until:
                    continue
                elif record["kind"] == "lost":
                    self.lost += record["records"]
                elif record["route"] != "direct" and record.get("name", ROUTED) != route:
                    self.elsewhere.add(record["id"])
                elif record["kind"] == "sample":
                    traffic[record["controller"]].add_sample(record)
                elif record["route"] == "direct":
                    self.direct_spend += record["cost"]
                    self.direct += 1
                else:
                    traffic[record["controller"]].add_request(record)
            except (TypeError, LookupError):  # fields at odds, such as no action and no error
                misshapen += 1
        self.damaged = reader.damaged + misshapen
        served = (name for name, own in traffic.items() if own.times)
        newest_first = sorted(served, key=lambda name: max(traffic[name].times), reverse=True)
        self.traffic = {name: traffic[name] for name in newest_first}

    @property
    def samples(self) -> list[Sample]:
        """Of all the controllers, the oldest first."""
        return sorted(sample for own in self.traffic.values() for sample in own.samples.values())

    def records(self, ids: Collection[str]) -> Iterator[Record]:
        """These samples' whole records, text and all, from a second pass."""
        wanted = set(ids)
        for record in self.reader if wanted else ():
            if record["kind"] == "sample" and record["id"] in wanted:
                wanted.remove(record["id"])
                yield record

    def _add_feedback(self, record: Record) -> None:
        given, about = self.feedback[record["action"]], sys.intern(record["id"])
        said = float(record["time"]), float(record["correct"])
        if said[0] >= given.get(about, said)[0]:
            given[about] = said


def sample_of(record: Record) -> Sample:
    action, signals = record["action"], record["signals"]
    own = [call for call in record["calls"] if not call["background"]]
    whole = [call for call in record["calls"] if not call["error"]]
    answered = _names(whole)
    agreeing = (
        other
        for other in answered
        if signals.get(f"{action}+{other}.agree") or signals.get(f"{other}+{action}.agree")
    )
    return Sample(
        float(record["time"]),
        sys.intern(record["id"]),
        record["session"],
        float(record["sample_rate"]),
        sys.intern(action),
        math.nan if any(call["cost"] is None for call in own) else float(record["cost"]),
        _names(own),
        _shared(tuple(agreeing)),
        answered,
        tuple(math.nan if call["cost"] is None else float(call["cost"]) for call in whole),
        tuple(mark(call["answer"]) for call in whole) if "prompt" in record else (),
        next((_usage(call) for call in own if call["action"] == action), None),
        _inputs(signals),
        _shared(tuple(record.get("run", ()))),
    )


def mark(answer: str) -> str:
    """Equal answers to a request have one mark, and an empty one has none."""
    text = answer.strip().encode(errors="replace")
    return hashlib.blake2b(text, digest_size=4).hexdigest() if text else ""


def _inputs(signals: Record) -> dict[str, Any]:
    return {
        match_key(k): v for k, v in signals.items() if k != TEXT and k.lower().startswith(_GIVEN)
    }


def _usage(call: Record) -> dict[str, float]:
    return {"prompt_tokens": call["input_tokens"], "completion_tokens": call["output_tokens"]}


def _names(calls: list[Record]) -> tuple[str, ...]:
    return _shared(tuple([call["action"] for call in calls]))


@cache
def _shared(names: tuple[str, ...]) -> tuple[str, ...]:
    """One copy of each, for a million requests."""
    return names


def _moment(name: str, given: object, default: float) -> float:
    if given is None:
        return default
    if ago := _AGO.fullmatch(text := str(given).strip()):
        return time.time() - float(ago[1]) * {"h": 3600, "d": 86400}[ago[2]]
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(
            f"{name} {given}: give a date or a time in UTC (2026-03-01, 2026-03-01T14:30), "
            "or how long ago (30d, 12h)"
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
