"""What a pilot knows between two looks."""

from typing import Literal

from pydantic import BaseModel

from regime.gateway.orders import LEARNING_ROWS
from regime.pilot import alarm
from regime.pilot.trial import Tally
from regime.runtime.certificate import Range
from regime.runtime.conditions import Measured
from regime.runtime.stored import Matrix

Stage = Literal["learning", "testing", "serving", "rolled_back"]


class Event(BaseModel):
    time: float
    requests: int
    kind: Literal["start", "ladder", "serve", "alarm", "change", "pause"]
    message: str


class Serving(BaseModel):
    controller: str
    ladder: int  # 0 for the controller that it began from
    rung: int
    bill_share: float
    accuracy_change: Range
    alarm: Matrix
    dearest: float = 0  # of the baseline's calls
    floor: float | None = None  # under a budget, the change in accuracy below which it learns again


class Costs(BaseModel):
    """Running totals, in dollars, by which it judges what a sample is worth."""

    samples: int = 0
    spent: float = 0  # on them and their grades
    baseline: float = 0  # its calls among them
    # Where every model answered: how many, and what the baseline and the cheapest cost.
    compared: int = 0
    full: float = 0
    cheapest: float = 0

    @property
    def each(self) -> float:
        return self.spent / self.baseline if self.baseline else 0.0


class Memory(BaseModel):
    """All that a pilot knows, but for its ladder and controllers, which have files of their own."""

    terms: str = ""
    models: dict[str, Measured] = {}
    ladders: int = 0  # ever, since each spends a share of delta
    requests: int = 0
    daily: float | None = None  # requests, of late
    since: float = 0  # samples from before this time tell nothing
    rolled_back: bool = False
    wanted: int = LEARNING_ROWS  # 0 unless it is gathering rows to learn from
    gathered: list[str] = []
    outclassed: list[str] = []  # models that those rows have shown to be of no use
    learned_at: int = 0  # requests
    learning: Costs = Costs()
    testing: Costs = Costs()
    tally: Tally | None = None
    serving: Serving | None = None
    paused: bool = False
    stuck: tuple[float, str] | None = None  # until when, and why, samples teach it nothing
    events: list[Event] = []

    @property
    def bill_share(self) -> float:
        return self.serving.bill_share if self.serving else 1.0

    @property
    def suspicious(self) -> bool:
        return bool(self.serving and self.serving.alarm.max() >= alarm.SUSPICIOUS)
