"""Measures how long a route's conversations are, and holds their samples until they end.

A conversation counts as one piece of evidence, so its samples must reach the pilot together. A
*scope* is how many of its turns are tested, and within how many seconds of the first.
"""

import math
from collections import Counter
from typing import NamedTuple

from pydantic import BaseModel

from regime.gateway.reading import Place
from regime.live.sample import Record
from regime.runtime.scope import MOST_TURNS, Scope

# Each further turn in a scope slows the test, so it must bring this share of the requests.
_WORTH_A_TURN = 0.01
_FEWEST_AT_A_TURN = 3  # requests
_IN_TIME = 0.99  # of the later turns. A scope lasts twice as long as these need
_SHORTEST_SCOPE = 4  # seconds
_LONGEST_SCOPE = 1800  # seconds, since the alarm hears a conversation only once its scope has ended
_LATELY = 100_000  # requests, after which earlier ones count half
_OUTGROWN = 0.15  # of the requests, that a new scope would add
_LOGGED_WITHIN = 1  # second


class HeldSample(NamedTuple):
    turn: int
    time: float
    place: Place


class OpenConversation(BaseModel):
    """A conversation that was drawn for the sample, and may not have ended."""

    began: float
    arrived: dict[str, HeldSample] = {}  # by the request's id
    awaited: set[str] = set()  # requests whose samples have not come

    def is_full(self, scope: Scope) -> bool:
        """Whether a sample has come for every turn that the scope covers."""
        return {sample.turn for sample in self.arrived.values()} >= set(range(scope.turns))

    @property
    def has_opening(self) -> bool:
        return any(sample.turn == 0 for sample in self.arrived.values())


class ConversationBook(BaseModel):
    reached: Counter[int] = Counter()  # requests, by their turn
    ages: Counter[int] = Counter()  # later turns, by the power of two that their seconds are within
    open: dict[str, OpenConversation] = {}  # by the id of the opening

    def count(self, request: Record) -> None:
        """Count a request by its turn, and by the time since its conversation opened."""
        turn = min(request.get("turn", 0), MOST_TURNS)
        self.reached[turn] += 1
        if 0 < turn < MOST_TURNS:
            self.ages[math.ceil(math.log2(max(request.get("age", 0), 1)))] += 1
        if self.reached[turn] > _LATELY:
            self.reached = _halved(self.reached)
            self.ages = _halved(self.ages)

    @property
    def scope(self) -> Scope:
        """The scope that suits the traffic so far: how many turns to test, and within how many seconds."""
        enough = max(_WORTH_A_TURN * self.reached.total(), _FEWEST_AT_A_TURN)
        last = max((turn for turn in range(MOST_TURNS) if self.reached[turn] >= enough), default=0)
        if not last:
            return Scope()
        power = 0
        while self._later_turns_within(2**power) < _IN_TIME:
            power += 1
        return Scope(
            turns=last + 1, seconds=min(max(2 * 2**power, _SHORTEST_SCOPE), _LONGEST_SCOPE)
        )

    def has_outgrown(self, scope: Scope) -> bool:
        """Whether today's scope would cover many more of the requests than this one does."""
        return self._share_covered(self.scope) - self._share_covered(scope) > _OUTGROWN

    @property
    def held(self) -> set[str]:
        """The ids of the samples that wait for their conversation to end."""
        return {request for waiting in self.open.values() for request in waiting.arrived}

    def expect(self, record: Record) -> None:
        """Note a request that was drawn, whose sample has yet to come."""
        self._conversation_of(record).awaited.add(record["id"])

    def hold(self, record: Record, place: Place) -> None:
        """Keep a sample until its conversation has ended."""
        sample = HeldSample(record.get("turn", 0), record["time"], place)
        self._conversation_of(record).arrived[record["id"]] = sample

    def release(self, scope: Scope, expected: set[str], now: float) -> dict[str, HeldSample]:
        """Remove the conversations that have ended, and return their samples, each one's together.

        A conversation has ended once all the scope's turns have come, or its seconds have passed.
        `expected` holds the requests whose samples may still come, which it then waits for.

        Conversations leave in the order in which they opened, or short and long ones would not be a
        fair draw. Each sample's time becomes that from which it could have been taken.
        """
        released = {}
        for opening, conversation in sorted(self.open.items(), key=lambda item: item[1].began):
            conversation.awaited &= expected
            ended = 0.0
            if not conversation.is_full(scope):
                ended = conversation.began + scope.seconds
                may_go_on = now < ended + _LOGGED_WITHIN
                if may_go_on and conversation.has_opening:
                    break
                if may_go_on or conversation.awaited:
                    continue
            del self.open[opening]
            for request, sample in sorted(conversation.arrived.items(), key=lambda item: item[1]):
                released[request] = sample._replace(time=max(sample.time, ended))
        return released

    def _conversation_of(self, record: Record) -> OpenConversation:
        """Return a record's open conversation, adding it if it is new."""
        opening = record.get("opening", record["id"])
        if opening not in self.open:
            self.open[opening] = OpenConversation(began=record["time"] - record.get("age", 0))
        return self.open[opening]

    def _later_turns_within(self, seconds: float) -> float:
        """Give the share of later turns that came within so many seconds of their opening."""
        late = sum(count for power, count in self.ages.items() if 2**power > seconds)
        return 1 - late / max(self.ages.total(), 1)

    def _share_covered(self, scope: Scope) -> float:
        """Estimate the share of all requests that fall within a scope."""
        later = sum(self.reached[turn] for turn in range(1, scope.turns))
        covered = self.reached[0] + later * self._later_turns_within(scope.seconds)
        return covered / max(self.reached.total(), 1)


def _halved(counts: Counter[int]) -> Counter[int]:
    return Counter({key: count // 2 for key, count in counts.items()})
