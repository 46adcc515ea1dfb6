"""A sampled request, as every reader of the log sees it. It holds none of the request's text."""

import hashlib
import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from regime.gateway.reading import Place
from regime.importers.log import as_text
from regime.runtime.cells import to_label
from regime.runtime.endpoints import ModelEntry
from regime.runtime.goal import Segment
from regime.runtime.names import ABSTAIN, CHANNELS, TEXT, match_key, sources_of, split
from regime.runtime.scoring import canonical
from regime.runtime.signals import PAIR_SIGNALS

Record = Mapping[str, Any]  # a line of the log
UNANSWERED = ""  # in place of the action, where the caller got no whole answer
# Why a request can be tried on no other model. It depends on the request alone, so it favours no answer.
UNREPEATABLE = ("state", "side_effects")

_CALLERS_SIGNALS = ("input.", "prior.")
_ROUNDING = 0.001  # the share by which a logged cost may be off


class ModelCall(NamedTuple):
    """One call to one model, for the caller or for the sample."""

    model: str  # its key in the gateway's file
    background: bool = False  # made for the sample, and not for the caller
    error: str | None = None
    broke_off: bool = False  # after its first words, when no other model could take over
    cost: float = math.nan  # dollars, as logged
    seconds: float = 0
    input_tokens: float | None = None
    output_tokens: float | None = None
    cached_tokens: float = 0  # of the input, read from the provider's cache
    price: Sequence[float] | None = None  # at the time
    mark: str | None = None  # of its answer's canonical form, if the log keeps the text
    written_mark: str | None = None  # of the answer as it was written

    @classmethod
    def of(cls, call: Record) -> "ModelCall":
        answer = call.get("answer")
        return cls(
            model=sys.intern(call["action"]),
            background=call.get("background", False),
            error=call["error"],
            broke_off=call.get("broke_off", False),
            cost=math.nan if call["cost"] is None else float(call["cost"]),
            seconds=float(call["seconds"]),
            input_tokens=call["input_tokens"],
            output_tokens=call["output_tokens"],
            cached_tokens=call.get("cached", {}).get("cached_tokens", 0),
            price=call.get("price"),
            mark=None if answer is None else mark(canonical(answer)),
            written_mark=None if answer is None else mark(answer),
        )

    def cost_today(self, entry: ModelEntry | None) -> float:
        """Price the call in dollars, at the price that the model has now."""
        read = self.input_tokens
        written = self.output_tokens
        if not (entry and entry.price) or read is None or written is None:
            return self.cost
        if self.price and self.cost > 0:  # in proportion, which keeps a cache's discount
            before = read * self.price[0] + written * self.price[1]
            now = read * entry.price[0] + written * entry.price[1]
            return self.cost * now / before if before and before != now else self.cost
        # An earlier release logged no price, nor what was cached. Any cost that today's price allows stands.
        usage = {"prompt_tokens": read, "completion_tokens": written}
        most = entry.cost(usage)
        least = entry.cost(usage | {"prompt_tokens_details": {"cached_tokens": read}})
        allowed = least * (1 - _ROUNDING) <= self.cost <= most * (1 + _ROUNDING)
        return self.cost if allowed else most

    def rewarming(self, still_cached: float) -> float:
        """Give the share by which the call would have cost more with a colder prompt cache.

        `still_cached` is the number of its input tokens that the cache would have held.
        """
        lost = self.cached_tokens - still_cached
        if lost <= 0 or not self.price or not self.input_tokens:
            return 0.0
        fresh, output, *of_the_cache = self.price
        # Without a price of its own, reading or writing the cache costs what fresh input does.
        read, write = (*of_the_cache, fresh, fresh)[:2]
        uncached = self.input_tokens - self.cached_tokens
        warm = self.cached_tokens * read + uncached * write + (self.output_tokens or 0) * output
        return lost * (write - read) / warm if warm else 0.0


class LoggedSample(NamedTuple):
    """A request that was drawn at random. Samples sort by time."""

    time: float
    id: str
    session: str | None = None
    rate: float = 1  # the chance with which it was drawn
    action: str = UNANSWERED  # that answered the caller
    calls: tuple[ModelCall, ...] = ()  # the caller's own come first
    error: str | None = None  # why the caller got no whole answer
    waited: float = 0  # seconds, by the caller
    had_words: bool = False  # whether any had reached the caller
    controller: str = ""
    skipped: str | None = None  # why the other models did not run
    agreements: tuple[str, ...] = ()  # each `a+b` whose answers agree, by the gateway's scorer
    inputs: Mapping[str, Any] = {}  # the caller's signals, which name its segments
    ordered: Mapping[str, str] = {}  # the models that a pilot asked for, each with its fingerprint
    tied: bool = False  # it brings a tool's result
    place: Place | None = None
    opening: str | None = None  # the id of its conversation's first request, unless it is that
    turn: int = 0
    age: float = 0  # seconds since its conversation opened
    moved: bool = False  # another model answered the turn before

    @classmethod
    def of(cls, record: Record, place: Place | None = None) -> "LoggedSample":
        """Read a `sample` record, or the `request` record of one that went unanswered."""
        calls = tuple(map(ModelCall.of, record["calls"]))
        for_the_caller = sum(call.seconds for call in calls if not call.background)
        signals = record["signals"]
        agreements = (name for name, agree in signals.items() if agree and name.endswith(".agree"))
        return cls(
            time=float(record["time"]),
            id=sys.intern(record["id"]),
            session=record["session"],
            rate=float(record["sample_rate"]),
            action=UNANSWERED if record.get("error") else sys.intern(record["action"] or ""),
            calls=calls,
            error=record.get("error"),
            waited=float(record.get("seconds", for_the_caller)),
            had_words=bool(record["action"]),
            controller=sys.intern(record["controller"]),
            skipped=record.get("skipped"),
            agreements=tuple(sys.intern(name.removesuffix(".agree")) for name in agreements),
            inputs=callers_signals(signals),
            ordered=record.get("run", {}),
            tied=bool(record.get("tied")),
            place=place,
            opening=record.get("opening"),
            # An earlier release marked a later turn, and did not count it.
            turn=record.get("turn", int(record["route"] == "session")),
            age=record.get("age", 0),
            moved=record.get("moved", False),
        )

    @property
    def conversation(self) -> str:
        """The id of its conversation's first request."""
        return self.opening or self.id

    @property
    def path(self) -> tuple[ModelCall, ...]:
        """The calls that were made for the caller."""
        return tuple(call for call in self.calls if not call.background)

    @property
    def cost(self) -> float:
        """The dollars of the caller's path. NaN if a call that was answered has no price."""
        return sum(call.cost for call in self.path if not (call.error and math.isnan(call.cost)))

    @property
    def answers(self) -> dict[str, ModelCall]:
        """By model, the calls that were answered."""
        return {call.model: call for call in self.calls if not call.error}

    @property
    def marks(self) -> dict[str, str]:
        """By model, the mark of each answer whose text is in the log. Equal answers share it."""
        return {call.model: call.mark for call in self.calls if call.mark is not None}

    def unsampled(self, costs: Sequence[float], dearer_by: Mapping[str, float]) -> list[float]:
        """Raise the `costs` of the caller's path to what they would have been without sampling.

        A background call warms the cache of a model that the conversation may later move to.
        `dearer_by` is as `rewarming` gives it.
        """
        cold = {self.action: dearer_by.get(self.action, 0)} if self.moved else {}
        calls = zip(self.path, costs, strict=True)
        return [cost * (1 + cold.get(call.model, 0)) for call, cost in calls]

    def spellings(self, model: str) -> list[str]:
        """List the marks of a model's answer as it was written, before it was made canonical.

        The model's own wording comes first, and then that of each other model with an equal answer.
        """
        wanted = self.marks[model]
        equal = [call for call in self.calls if call.mark == wanted]
        equal.sort(key=lambda call: call.model != model)
        return list(dict.fromkeys(call.written_mark or wanted for call in equal))

    def call_to(self, model: str) -> ModelCall | None:
        """Find the latest call to a model. One that the caller cancelled is made again in the background."""
        return next((call for call in reversed(self.calls) if call.model == model), None)

    def has(self, action: str) -> bool:
        """Whether that action's answer is at hand. Abstaining needs no call."""
        return action == ABSTAIN or action in self.answers

    def agree(self, one: str, other: str) -> bool:
        """Whether two models' answers agree by the gateway's scorer, which may look at only a part of each."""
        return f"{one}+{other}" in self.agreements or f"{other}+{one}" in self.agreements

    def equal(self, one: str, other: str) -> bool:
        """Whether two models' answers are equal; or, where the log keeps none, agree."""
        if marks := self.marks:
            return one in marks and marks[one] == marks.get(other)
        return one == other or self.agree(one, other)

    def level(self, column: str) -> str:
        """Return the value of one of the caller's signals, as the label that names a segment."""
        return to_label(self.inputs.get(column))

    def is_in(self, segment: Segment) -> bool:
        return self.level(segment.column) == segment.level


def rewarming(samples: Sequence[LoggedSample]) -> list[dict[str, float]]:
    """Give, by sample and model, the share by which the call would cost more with a cold cache.

    A sample runs its models on every turn, so their prompt caches hold the conversation. A model
    that had missed the turns before would hold only what it held at the first, such as a system
    prompt.
    """
    openings = {sample.id: sample.answers for sample in samples if not sample.turn}
    shares = []
    for sample in samples:
        at_first = openings.get(sample.conversation, {})
        still_cached = {model: call.cached_tokens for model, call in at_first.items()}
        calls = sample.answers.items()
        shares.append({model: call.rewarming(still_cached.get(model, 0)) for model, call in calls})
    return shares


def mark(answer: str) -> str:
    """Make a short digest of an answer. That of an empty answer is empty."""
    text = answer.strip().encode(errors="replace")
    return hashlib.blake2b(text, digest_size=4).hexdigest() if text else ""


def callers_signals(signals: Record) -> dict[str, Any]:
    """Pick the caller's own signals, but not the request's text, under one spelling of each name."""
    return {
        match_key(name): value
        for name, value in signals.items()
        if name != TEXT and name.lower().startswith(_CALLERS_SIGNALS)
    }


def signal_columns(record: Record, models: Sequence[str]) -> dict[str, Any]:
    """Name a sample's signals as a table of these models does, its text included."""
    columns = {}
    for name, value in record["signals"].items():
        if split(match_key(name))[0] in CHANNELS:
            columns[match_key(name)] = as_text(value) if name == TEXT else value
            continue
        sources = sources_of(name, models)
        if not set(sources) <= set(models):
            continue
        owner, field = split(name)
        if field in PAIR_SIGNALS:  # one controller may have logged `a+b`, and the next `b+a`
            owner = "+".join(sorted(sources, key=models.index))
        columns[f"{owner}.{field}"] = value
    return columns
