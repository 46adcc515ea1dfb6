"""What a pilot of tasks carries from one look to the next, beside the tasks themselves."""

import time
from collections import Counter

from pydantic import BaseModel

from regime.gateway.reading import Cursor
from regime.live.ledger import Usage
from regime.live.pilot.saved import GraderFailure
from regime.live.pilot.tasks.outcome_flow import OutcomeFlow
from regime.live.pilot.tasks.screening import Screening
from regime.live.pilot.tasks.trial import TaskTrial
from regime.live.status import Event, EventKind, Stage

_EVENTS_KEPT = 300


class TaskBooks(BaseModel):
    """What the route has served, spent and saved over the pilot's whole life. Money is in dollars."""

    requests: int = 0
    outside: int = 0  # requests that belong to no drawn task
    drawn: int = 0  # tasks
    undrawable: int = 0  # tasks that opened on state which only the baseline is known to have
    spend: float = 0  # on callers' requests
    sampling: float = 0
    grading: float = 0
    saved: float = 0  # on the sealed tasks, and while the promise was for each answer
    saved_variance: float = 0
    answers: dict[str, Usage] = {}  # by model
    history: list[tuple[int, float]] = []  # requests, and the net saving by then

    @property
    def drawn_share(self) -> float:
        """The share of the tasks whose model could be drawn at random."""
        return 1 - self.undrawable / max(self.drawn + self.undrawable, 1)


class DeltaSpent(BaseModel):
    """How much of delta has been spent on one kind of task: those with tools, or those without."""

    openings: int = 0  # of tests, each of which has had its part of delta
    first_part: float = 0  # for the first of them


class TaskMemory(BaseModel):
    """The pilot's state, which the store saves as one document."""

    cursor: Cursor = {}
    books: TaskBooks = TaskBooks()

    terms: str = ""  # a digest of the settings that all the tests depend on
    fingerprints: dict[str, str] = {}  # of the candidates
    since: float = 0  # when the terms or the fingerprints last changed
    trials: dict[str, TaskTrial] = {}  # by segment
    with_tools: DeltaSpent = DeltaSpent()
    without_tools: DeltaSpent = DeltaSpent()
    screenings: dict[str, Screening] = {}  # by candidate
    prices: dict[str, list[float]] = {}  # by model, at the last look
    centres: dict[str, list[float]] = {}  # by segment, for the tasks that are read next
    sealed_until: dict[str, float] = {}  # by segment, when its latest sealed task began
    resting: dict[str, float] = {}  # until when each candidate gets no task
    too_slow: list[str] = []
    announced_share: float = 0  # of the tasks on candidates, as the latest event gave it
    goes_by_feedback: bool = False  # where there is no grader
    flow: OutcomeFlow = OutcomeFlow()
    segment_flows: dict[str, OutcomeFlow] = {}
    unwatched: list[str] = []  # segments, that have had no outcome for a lease
    doubted: list[str] = []  # candidates, whose slump is suspected
    has_outcomes: bool = False
    # The grader or the feedback, as `grading_of` names it, that labels have shown to flatter.
    refuted: str | None = None

    stage: Stage = "learning"
    pinned: str | None = None
    watched_until: float | None = None
    not_watching: str | None = None
    grader_failure: GraderFailure | None = None
    alarms: int = 0
    counts: Counter[str] = Counter()
    events: list[Event] = []

    def say(self, kind: EventKind, message: str) -> None:
        """Record an event. Events are shown to everyone, so `message` must hold no caller's words."""
        now = round(time.time(), 3)
        event = Event(time=now, requests=self.books.requests, kind=kind, message=message)
        self.events = [*self.events, event][-_EVENTS_KEPT:]
