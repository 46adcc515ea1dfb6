"""pilot.json. docs/reference/pilot.md says what each key means.

Money is in dollars, and times are seconds since 1970.
"""

from typing import Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, field_serializer

from regime import formats
from regime.runtime.certificate import GradedBy, Range
from regime.runtime.pairwise import BetterAndWorse
from regime.runtime.stored import Stored, unless_empty

Stage = Literal["learning", "testing", "serving", "rolled_back", "lapsed", "pinned"]
Per = Literal["answer", "task"]  # what the promise is for
EventKind = Literal[
    "start", "ladder", "serve", "alarm", "change", "pause", "outage", "lapse", "resume", "pin"
]
# These are null in the file while cached input has no price.
_SAVINGS = ("bill_share", "baseline_bill", "net_saved", "net_bill_share")


class Event(Stored):
    time: float
    requests: int  # that had been read by then
    kind: EventKind
    message: str


class BillSpan(Stored):
    """The requests since the span before, and what they cost as a share of the baseline's bill."""

    time: float  # of its last request
    requests: int  # of the whole life, at its end
    served: float  # callers' requests alone
    net: float  # with samples and grades


class AccuracySpan(Stored):
    """What callers got, less what the baseline would have given them, in one run of samples."""

    start: float
    end: float
    samples: int
    change: Range


class ServedSegment(Stored):
    """One level of a protected signal, under the controller that serves."""

    column: str
    level: str
    max_drop: float
    samples: int
    change: Range | None  # None until one of its samples is graded


class OnTime(Stored):
    seconds: float
    promised: float  # the share of requests that must be answered within them
    share: float


class ServedLatency(Stored):
    """Of all the requests under the controller that serves. One without an answer is late."""

    requests: int
    unanswered: int
    # In seconds. None where more requests than that went unanswered.
    p50: float | None
    p95: float | None
    p99: float | None
    limits: list[OnTime]


class LabelCounts(Stored):
    """People's labels of the pairs that count now."""

    given: int
    confirm: bool  # they alone show that callers' loss is within max_drop
    pairs_ready: int  # that `regime label` can offer
    certified_share: float | None  # of the requests; None unless labels must certify them
    wanted: int  # about so many more would certify a larger share


class TaskArm(Stored):
    """The latest tasks of one segment on one model."""

    with_tools: bool  # their first request offers tools
    levels: dict[str, str]  # by protected signal
    model: str
    share: float  # of the segment's new tasks, as ordered
    tasks: int
    with_outcome: int
    success: float | None  # the mean of those outcomes
    cost: float | None  # of a task
    most_lost: float | None  # the bound on what it loses a task; None if it is not being tested


class TaskCounts(Stored):
    latest: int = 0  # the tasks that the pilot still holds one by one
    # Of those that were drawn to count.
    with_outcome: int = 0
    pending: int = 0
    missing: int = 0
    labelled: int = 0  # by people
    overruled: int = 0  # of those, where the label differs from the grade or the feedback
    undrawable_share: float = 0  # of all tasks, that open on state and so stay on the baseline
    doubted: list[str] = Field(default_factory=list)  # candidates whose share is cut after a slump
    saving_error: float = 0  # the standard error of `net_saved`
    arms: list[TaskArm]


class RouteStatus(Stored):
    format: int = formats.PILOT
    time: float  # of the look that wrote this
    stage: Stage
    per: Per = "answer"
    tasks: TaskCounts | None = unless_empty()

    watching: bool
    not_watching: str | None = None  # why not, as a clause: "the grader fails (401)"
    watched_until: float | None = None  # all that came before this has been read and graded
    lease: float  # seconds
    lease_until: float | None = None  # None if nothing that serves needs a lease
    pinned: str | None = None  # the model, or the controller's id

    baseline: str
    goal: str = ""  # in words, which `report` supplies
    max_drop: float | None = None
    budget: float | None = None
    graded_against: str | None
    graded_by: GradedBy | None = None  # of what serves; or else of what is being tested
    grader: str | None = None
    labels: LabelCounts | None = None
    better_offsets: bool = unless_empty(False)

    # Of what callers get now, before samples and grades.
    controller: str  # its id, which may be the baseline's
    resumes: str | None = None  # the id of the controller that waits behind a lapse or a pin
    rules: list[str]
    shares: dict[str, float]  # of its requests, that each model answered
    bill_share: float
    accuracy_change: Range | None  # None if nothing has measured it
    accuracy_from: Literal["callers", "test", "labels"] = "callers"
    graded: int = 0  # samples of what callers got under it
    better_and_worse: BetterAndWorse | None = unless_empty()  # of those samples
    grader_change: float | None = None  # by the grader alone, where labels have corrected that
    tested_change: Range | None = None  # on all the samples of its test, earlier ones included
    tested_on: int = 0
    segments: list[ServedSegment] = Field(default_factory=list)
    latency: ServedLatency | None = None

    # Of the whole life.
    requests: int
    spend: float
    sampling: float
    grading: float
    baseline_bill: float
    net_saved: float
    net_bill_share: float | None
    unpriced_caches: list[str] = unless_empty([])  # models; with any, no saving is stated
    untested_share: float
    history: list[tuple[int, float]]  # requests, and the net saving by then
    bills: list[BillSpan] = Field(default_factory=list)
    accuracies: list[AccuracySpan] = Field(default_factory=list)

    spent_today: float
    max_spend: float
    sample_rate: float
    sampled_models: tuple[str, ...]
    waiting_for: str
    ungraded: int
    counts: dict[str, int]
    events: list[Event]


class PilotFile(Stored):
    format: int = formats.PILOT
    routes: dict[str, RouteStatus]

    @field_serializer("routes", mode="wrap")
    def _without_wrong_savings(
        self, routes: dict[str, RouteStatus], serialise: SerializerFunctionWrapHandler
    ) -> Any:
        documents = serialise(routes)
        for name, status in routes.items():
            if status.unpriced_caches:
                documents[name] |= dict.fromkeys(_SAVINGS)
        return documents
