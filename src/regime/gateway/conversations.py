"""Which conversation each request belongs to, and what the gateways remember of each.

An *opening* is a conversation's first request. A *mark* is a hash that a request or its answer
leaves, by which the next turn is recognised. `sessions.py` makes the marks.
"""

import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from regime.gateway.journal import ConversationJournal
from regime.gateway.records import TaskDraw
from regime.gateway.sessions import MessageHistory, Trace

_MARKS_EACH = 4  # that a request usually leaves, unless its provider stores it
_MOST_ALIKE = 1000  # conversations that may wait for their next turn under one mark

_Standing = tuple[str, int]  # a conversation's session, and its turns when it left a mark


@dataclass(slots=True)
class Conversation:
    """What is remembered of a conversation. Replicas share it, so each field must survive JSON."""

    session: str  # as the log has it
    opening: str  # the id of its first request
    began: float  # seconds since 1970
    turns: int = 0  # requests that have come
    model: str | None = None  # that it is on. A fallback moves no conversation
    input_tokens: float = 0  # of its latest answered request
    ticket: int | None = None  # in a random mix
    # Its draw, which is made at its opening: the chance, the outcome, and the models to run.
    sample_rate: float = 0
    sampled: bool = False
    sampled_models: list[str] = field(default_factory=list)
    answered: bool = False  # whether any of its requests has been
    task: TaskDraw | None = None  # where the promise is for whole tasks
    latest: str = ""  # the mark of its latest request's messages
    latest_time: float = 0
    named: bool = False  # by its caller


class Clues(NamedTuple):
    """What a request shows of its conversation."""

    session: str | None  # from its header
    stored: Sequence[str]  # marks of the stored things that it builds on
    history: MessageHistory


class ConversationTurn(NamedTuple):
    """A request's place in its conversation."""

    conversation: Conversation
    number: int  # 0 for its opening


class _Shelf:
    """The latest conversations of one kind, and the marks that they left.

    Every request leaves some marks, so they are kept in two plain generations, which is cheap.
    """

    def __init__(self, most: int) -> None:
        self.by_session: OrderedDict[str, Conversation] = OrderedDict()
        self._most = most
        self._newer: dict[str, list[_Standing]] = {}
        self._older: dict[str, list[_Standing]] = {}
        self._newer_marks = 0

    def add(self, conversation: Conversation) -> None:
        self.by_session[conversation.session] = conversation
        if len(self.by_session) > self._most:
            self.by_session.popitem(last=False)

    def add_marks(self, marks: Sequence[str], standing: _Standing) -> None:
        if self._newer_marks > _MARKS_EACH * self._most / 2:
            self._older = self._newer
            self._newer = {}
            self._newer_marks = 0
        self._newer_marks += len(marks)
        for mark in marks:
            alike = self._newer.setdefault(mark, [])
            alike.append(standing)
            if len(alike) > _MOST_ALIKE:
                del alike[0]

    def left_by(self, mark: str) -> Iterator[_Standing]:
        """Yield the conversations that left a mark, the latest first."""
        yield from reversed(self._newer.get(mark, ()))
        yield from reversed(self._older.get(mark, ()))


class Conversations:
    """The conversations that this gateway or a replica has served lately."""

    def __init__(self, folder: Path, most: int, idle_seconds: float) -> None:
        self.journal = ConversationJournal(folder, idle_seconds, self._take_entry)
        self._idle_seconds = idle_seconds
        # Most openings are single requests, which must not push out a conversation that goes on.
        self._carried_on = _Shelf(most)
        self._named_openings = _Shelf(most)
        self._other_openings = _Shelf(most)
        self._shelves = (self._carried_on, self._named_openings, self._other_openings)

    async def join(self, clues: Clues, request_id: str) -> ConversationTurn:
        """Count a request as its conversation's next turn, or open one with it."""
        conversation = None
        if clues.session or clues.stored or clues.history.follows:
            if self.journal.shared:
                await self.journal.catch_up()
            conversation = self._recognise(clues)
        now = round(time.time(), 3)
        if conversation is None:
            session = clues.session or request_id[:20]
            conversation = Conversation(session, request_id, now, named=bool(clues.session))
        conversation.turns += 1
        conversation.latest = clues.history.mark
        conversation.latest_time = now
        if conversation.named:  # its next request may be on its way already
            self._shelve(conversation, ())
        return ConversationTurn(conversation, conversation.turns - 1)

    def share(self, conversation: Conversation, marks: Sequence[str] = ()) -> None:
        """Remember a conversation and the marks for its next turn, and tell any replicas."""
        self._shelve(conversation, marks)
        self.journal.append((conversation, marks))
        if not marks:  # no answer is about to publish it
            self.journal.publish_soon()

    def opened_alike(self, history: MessageHistory) -> bool:
        """Whether several conversations began with the messages that this request follows."""
        if not history.follows:
            return False
        return len({session for session, _ in self._left_by(history.follows[-1].mark)}) > 1

    def _take_entry(self, entry: Any) -> None:
        """Remember a conversation that another gateway wrote to the journal."""
        fields, marks = entry
        self._shelve(Conversation(**fields), marks)

    def _shelve(self, conversation: Conversation, marks: Sequence[str]) -> None:
        """Remember a conversation and its marks.

        If its session is known already, the version that began later, or has more turns, is kept.
        """
        furthest = conversation
        for shelf in self._shelves:
            known = shelf.by_session.pop(conversation.session, None)
            if known and (known.began, known.turns) > (conversation.began, conversation.turns):
                furthest = known
        if furthest.turns > 1:
            shelf = self._carried_on
        elif furthest.named:
            shelf = self._named_openings
        else:
            shelf = self._other_openings
        shelf.add(furthest)
        shelf.add_marks(marks, (conversation.session, conversation.turns))

    def _recognise(self, clues: Clues) -> Conversation | None:
        """Find a request's conversation: by its header, by what it builds on, or by its words."""
        if clues.session:
            return self._live(clues.session)
        for mark in clues.stored:
            for session, _ in self._left_by(mark):
                if conversation := self._live(session):
                    return conversation
        for trace in clues.history.follows:
            if conversation := self._owner(trace, clues.history):
                return conversation
        return None

    def _owner(self, trace: Trace, history: MessageHistory) -> Conversation | None:
        """Return the conversation that a request carries on by this mark, or None.

        That is one which left the mark and has had no turn since. Failing that, it is one whose
        latest request this one repeats. An answer has only one next turn, so requests that merely
        share their example messages stay apart.
        """
        waiting = None
        retried = None
        for session, turns in self._left_by(trace.mark):
            conversation = self._live(session)
            if conversation is None or conversation is waiting:
                continue
            if conversation.turns != turns:
                if conversation.latest == history.mark:
                    retried = conversation
            elif not trace.needs_one_owner:
                return conversation
            elif waiting:
                return retried
            else:
                waiting = conversation
        return waiting or retried

    def _left_by(self, mark: str) -> Iterator[_Standing]:
        for shelf in self._shelves:
            yield from shelf.left_by(mark)

    def _live(self, session: str) -> Conversation | None:
        """Return a session's conversation, unless it has been idle for too long."""
        for shelf in self._shelves:
            conversation = shelf.by_session.get(session)
            if conversation and time.time() < conversation.latest_time + self._idle_seconds:
                return conversation
        return None
