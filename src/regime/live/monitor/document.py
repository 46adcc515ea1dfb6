"""monitor.json. docs/reference/monitor.md says what each key means. Money is in dollars."""

from datetime import datetime
from typing import Literal

from regime import formats
from regime.runtime.certificate import Certificate, Range, Status
from regime.runtime.goal import Constraint, Figure, Kind
from regime.runtime.stored import Stored, unless_empty


class Watched(Stored):
    """The figure that decides the status, and the limit that it must keep to."""

    kind: Kind
    measure: Figure
    limit: float


class Fall(Stored):
    """The stretch that raised the alarm, or that looks as if it will, up to now."""

    since: datetime
    alarm: datetime | None
    requests: int
    estimate: float  # of the watched figure
    latest: float  # the same over the last few sessions, which shows a recovery
    of: Constraint | None = unless_empty()  # if it is of a segment, or of the latency


class Money(Stored):
    sampling: float
    grading: float  # of this controller's sample
    baseline: float | None  # what always calling it would have cost
    saved: float | None  # before sampling and grading
    net_saved: float | None  # after them
    basis: Literal["sample", "tokens"] | None
    unpriced_calls: dict[str, int]


class Sampled(Stored):
    requests: int  # drawn at random, and answered
    sessions: int  # of the graded ones; a request with no session is one
    sources: dict[str, int]
    last_graded: datetime | None
    selective: bool
    accuracy: dict[str, float]  # of each action, where it was graded
    served_accuracy: float | None


class Volunteered(Stored):
    requests: int
    accuracy: float


class Drift(Stored):
    kind: Literal["signal", "paths", "model", "failures"]
    name: str
    message: str


class Bin(Stored):
    label: str
    share: float
    promised: float


class Compared(Stored):
    """A signal, or the paths, on the latest requests and in the training table."""

    name: str
    requests: int
    distance: float  # the share of the requests that would have to move for the two to match
    drifted: bool
    bins: list[Bin]


class ModelSeen(Stored):
    action: str
    model: str
    calls: int
    first: datetime
    last: datetime


class Failures(Stored):
    unanswered: dict[str, int]
    fallbacks: dict[str, int]
    calls: dict[str, dict[str, int]]
    skipped_samples: dict[str, int]


class Span(Stored):
    start: datetime
    requests: int
    spend: float
    shares: dict[str, float]


class Look(Range):
    time: datetime
    requests: int
    latest: float


class MonitorHistory(Stored):
    seconds: int  # in each of `traffic`
    traffic: list[Span]
    looks: dict[Figure, list[Look]]


class SectionFigures(Stored):
    """One controller's status and figures, on its own traffic."""

    controller: str
    serving: bool
    status: Status
    certificate: Certificate | None  # None if what it promised is not known
    reason: str | None  # why it is unknown, if more grades alone would not tell
    graded_needed: int | None
    watched: Watched | None
    baseline: str | None
    certified: bool | None
    first: datetime | None
    last: datetime | None
    requests: int
    later_turns: int
    shares: dict[str, float]
    promised_shares: dict[str, float] | None
    spend: float
    money: Money
    graded: int
    sampled: Sampled
    accuracy_change: Range | None
    bill_share: Range | None
    gain: Range | None
    promised: dict[Figure, Range]
    table_accuracy: dict[str, float]
    fall: Fall | None
    volunteered: Volunteered | None
    drift: list[Drift]
    compared: list[Compared]
    models: list[ModelSeen]
    failures: Failures


class Section(SectionFigures):
    """Those figures, with their caveats in words, and the series that the charts show."""

    warnings: list[str]
    notes: list[str]
    history: MonitorHistory


class LogTotals(Stored):
    """Of all the controllers together."""

    files: int
    requests: int
    spend: float
    direct_requests: int
    direct_spend: float
    grading_spend: float
    unmatched_feedback: int
    lost_records: int
    damaged_lines: int


class LogFigures(LogTotals):
    warnings: list[str]


class MonitorFile(Section):
    """The top level is the controller that serves; of several, one that fails."""

    format: int = formats.MONITOR
    route: str
    routes: dict[str, Status] = unless_empty({})  # of a gateway that has several
    delta: float
    others: list[Section]
    log: LogFigures
