"""pilot.json. docs/pilot.md says what each key means. Money is in dollars."""

from regime import formats
from regime.pilot.memory import Event, Stage
from regime.runtime.certificate import Range
from regime.runtime.stored import Stored


class RouteStatus(Stored):
    format: int = formats.PILOT
    time: float
    stage: Stage
    controller: str  # its id, which may be the baseline's
    rules: list[str]
    baseline: str
    goal: str
    graded_against: str | None
    # Of what serves now, before samples and grades.
    shares: dict[str, float]  # of its requests, that each model answered
    bill_share: float
    accuracy_change: Range
    # Of the whole life.
    requests: int
    spend: float
    sampling: float
    grading: float
    baseline_bill: float
    net_saved: float
    net_bill_share: float | None
    untested_share: float
    history: list[tuple[int, float]]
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
