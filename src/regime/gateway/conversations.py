"""Which conversation each request belongs to, and what the gateways remember of each."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from cachetools import LRUCache, TTLCache

from regime.gateway.journal import Journal
from regime.gateway.records import TaskDraw
from regime.gateway.sessions import History

_PAUSES = (0.01, 0.04, 0.1)  # seconds between looks, while a replica may be about to write
_MARKS_EACH = 3  # that a request leaves, unless its provider stores it
_MOST_ALIKE = 1000  # conversations that may wait for their next turn under one mark


@dataclass(slots=True)
class Conversation:
    """It is shared with the other replicas, so each field must survive JSON."""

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


class Clues(NamedTuple):
    """What a request shows of its conversation."""

    session: str | None  # from its header
    stored: Sequence[str]  # marks of the stored things that it builds on
    history: History


class Turn(NamedTuple):
    conversation: Conversation
    number: int  # 0 for its opening


class _Marks:
    """By a mark, the conversations that left it: each one's session, and its turns by then.

    Every request leaves some, so they are kept in two plain generations, which is cheap.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._newer: dict[str, list[tuple[str, int]]] = {}
        self._older: dict[str, list[tuple[str, int]]] = {}

    def left_by(self, mark: str) -> list[tuple[str, int]]:
        return self._newer.get(mark) or self._older.get(mark) or []

    def add(self, marks: Sequence[str], conversation: Conversation) -> None:
        if len(self._newer) > self._most / 2:
            self._older = self._newer
            self._newer = {}
        standing = (conversation.session, conversation.turns)
        for mark in marks:
            self._newer[mark] = [*self.left_by(mark)[1 - _MOST_ALIKE :], standing]


class Conversations:
    def __init__(self, folder: Path, most: int, idle_seconds: float) -> None:
        self.journal = Journal(folder, idle_seconds)
        self._by_session: TTLCache[str, Conversation] = TTLCache(most, idle_seconds)
        self._marks = _Marks(_MARKS_EACH * most)
        self._never_left: LRUCache[str, None] = LRUCache(most)  # marks that were awaited in vain

    async def join(self, clues: Clues, request_id: str) -> Turn:
        """Count a request as its conversation's next turn, or open one with it."""
        conversation = await self._recognise(clues)
        if conversation is None:
            session = clues.session or request_id[:20]
            conversation = Conversation(session, request_id, round(time.time(), 3))
            self._by_session[session] = conversation
        conversation.turns += 1
        conversation.latest = clues.history.mark
        return Turn(conversation, conversation.turns - 1)

    def share(self, conversation: Conversation, marks: Sequence[str] = ()) -> None:
        """Keep a conversation as it now stands, with the marks by which its next turn is known."""
        self._remember(conversation, marks)
        self.journal.append(
            (replace(conversation), marks)
        )  # its next turn may come before the write

    def opened_alike(self, history: History) -> bool:
        """Whether several conversations began with the messages that this request follows."""
        return any(len(self._marks.left_by(mark)) > 1 for mark in history.follows[-1:])

    async def catch_up(self) -> None:
        """Take in what the other replicas have shared."""
        for fields, marks in await self.journal.news():
            self._remember(Conversation(**fields), marks)

    def _remember(self, conversation: Conversation, marks: Sequence[str]) -> None:
        known = self._by_session.get(conversation.session)
        if not known or (known.began, known.turns) <= (conversation.began, conversation.turns):
            self._by_session[conversation.session] = conversation
        self._marks.add(marks, conversation)

    async def _recognise(self, clues: Clues) -> Conversation | None:
        has_past = bool(clues.stored or clues.history.follows)
        if not (has_past or clues.session):
            return None
        await self.catch_up()  # even if it seems alone, since a replica may just have started
        if has_past and self.journal.shared:
            await self._wait_for_replicas(clues)
        if clues.session:
            return self._by_session.get(clues.session)
        return self._by_its_past(clues)

    async def _wait_for_replicas(self, clues: Clues) -> None:
        """Examples in a prompt look like a history, so each is waited for only once."""
        surest = [*clues.stored, *clues.history.follows][0]
        if surest in self._never_left and not self._marks.left_by(surest):
            return
        for pause in _PAUSES:
            if self._by_its_past(clues):
                return
            await asyncio.sleep(pause)
            await self.catch_up()
        self._never_left[surest] = None

    def _by_its_past(self, clues: Clues) -> Conversation | None:
        for mark in clues.stored:
            for session, _ in self._marks.left_by(mark):
                if conversation := self._by_session.get(session):
                    return conversation
        retried = None
        for mark in clues.history.follows:
            for session, turns in reversed(self._marks.left_by(mark)):
                if not (conversation := self._by_session.get(session)):
                    continue
                # An answer has one next turn, so requests that share their examples stay apart.
                if conversation.turns == turns:
                    return conversation
                if conversation.latest == clues.history.mark:
                    retried = conversation
        return retried
