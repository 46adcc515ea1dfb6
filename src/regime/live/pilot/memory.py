"""What a pilot knows between two looks."""

from typing import NamedTuple

from pydantic import BaseModel

from regime.certification.climbing import ladder_share
from regime.gateway.orders import LEARNING_ROWS
from regime.live.pilot import stages
from regime.live.pilot.labelled import LabelStanding
from regime.live.pilot.trial import Tally
from regime.live.pilot.watch import ServingRecord
from regime.live.status import Event, Stage
from regime.runtime.conditions import Measured
from regime.runtime.stored import unless_empty


class SampleCosts(BaseModel):
    """Running totals, in dollars, by which the pilot judges what a sample is worth."""

    samples: int = 0  # that ran every contender
    spent: float = 0  # on all samples and their grades
    baseline: float = 0  # the baseline's calls among them
    # Where every contender answered: how many samples, and what the baseline and the cheapest cost.
    compared: int = 0
    full: float = 0
    cheapest: float = 0

    @property
    def each(self) -> float:
        """What a sample has cost, in calls to the baseline."""
        return self.spent / self.baseline if self.baseline else 0.0


class Stuck(NamedTuple):
    """Why gathering has stopped, and until when."""

    until: float
    reason: str


class Gathering(BaseModel):
    """The samples that the next ladder is learned from, or that the last one was."""

    wanted: int = LEARNING_ROWS  # 0 once it has been learned
    ids: list[str] = []
    newcomers: list[str] = []  # if any, only these are tried, and only in plain mixes
    outclassed: list[str] = []  # models that these samples have shown to be of no use
    costs: SampleCosts = SampleCosts()
    stuck: Stuck | None = None  # while samples teach it nothing


class Ladders(BaseModel):
    """The ladders of the whole life, and what the latest has cost to test."""

    count: int = 0
    unspent: float = 1  # the share of delta that is left for later ones
    learned_at: int = 0  # requests
    failures: int = 0  # attempts in a row to learn one that ended in an error
    costs: SampleCosts = SampleCosts()

    @classmethod
    def after(cls, count: int) -> "Ladders":
        """Begin a history in which so many ladders have already had their shares of delta."""
        unspent = 1.0
        for number in range(1, count + 1):
            unspent -= ladder_share(number, unspent)
        return cls(count=count, unspent=unspent)


class Pause(BaseModel):
    """Why the pilot is not learning, if it is not."""

    announced: bool = False
    # After all requests have shown a fault that samples did not, the next try waits for traffic.
    setbacks: int = 0
    until_requests: int = 0


class Memory(BaseModel):
    """All that a pilot knows, but for its ladder and controllers, which have files of their own."""

    stage: Stage = "learning"
    pinned: str | None = None
    era: int = 0  # rises whenever the samples drawn so far can tell it nothing more
    alarms: int = 0
    # How this era counts pairwise grades. One that an earlier release began counts losses alone.
    better_offsets: bool = unless_empty(False)

    # The gateway's file, as it was last seen.
    terms: str = ""
    models: dict[str, Measured] = {}
    # The traffic.
    requests: int = 0
    daily: float | None = None

    gathering: Gathering = Gathering()
    history: Ladders = Ladders()
    pause: Pause = Pause()
    tally: Tally | None = None
    serving: ServingRecord | None = None
    labels: LabelStanding = LabelStanding()
    heard_feedback: bool = False  # whether any sample has been graded by its caller

    events: list[Event] = []  # the latest

    def turn(self, turn: stages.Turn) -> None:
        """Move to the stage that this turn of events leads to. Nothing else changes the stage."""
        self.stage = stages.after(self.stage, turn)

    @property
    def ladders(self) -> int:
        """How many ladders have gone on test, which is also the number of the latest."""
        return self.history.count

    @property
    def wanted(self) -> int:
        """The samples that it wants to learn from. 0 unless it is gathering."""
        return self.gathering.wanted

    @property
    def gathered(self) -> list[str]:
        """The ids of the samples that it has kept to learn from."""
        return self.gathering.ids

    @property
    def held_off(self) -> int:
        """The requests until it may learn again, after a setback."""
        return max(self.pause.until_requests - self.requests, 0)

    @property
    def bill_share(self) -> float:
        """The cost of the controller that serves, as a share of the baseline's. 1 if none does."""
        return self.serving.bill_share if self.serving else 1.0
