"""The part of verdict.json that both protocols write: the choice, the families and the theory."""

from pydantic import Field

from regime.report.documents.base import Readable, ReportedRange
from regime.runtime.names import DIRECT
from regime.runtime.pricing import Weights
from regime.runtime.rules import Condition


class RandomShare(Readable):
    """The share of requests that a random draw sends to one action, before any call."""

    action: str
    share: float


class SingleCut(Readable):
    """One threshold, and the action on each side of it."""

    when: Condition
    then: str
    otherwise: str


class ControllerOutline(Readable):
    """What kind of controller it is, and what it reads."""

    level: int = Field(alias="class")  # the paper's class, from Π0 to Π3
    family: str
    needs: tuple[str, ...] = ()  # the models and probes whose replies it reads
    action: str | None = None  # if it always takes the same one
    drawn: RandomShare | None = None
    cut: SingleCut | None = None  # if one threshold decides all that is not drawn
    signals: tuple[str, ...] = ()
    rules: tuple[str, ...] = ()

    @property
    def is_fixed(self) -> bool:
        return self.action is not None

    @property
    def is_random_mix(self) -> bool:
        return self.level == 0 and not self.is_fixed


class ChosenController(ControllerOutline):
    loss: float


class FamilyLoss(Readable):
    level: int = Field(alias="class")
    loss: float
    sd: float
    by_seed: tuple[float, ...] = ()  # under the paper's protocol


class TheoryQuantities(Readable):
    """The quantities of the paper's Table 2. Those that need α are None if it is undefined."""

    residual_mass: float
    alpha: float | None
    beta: float | None
    n_min: int | None
    partition_ceiling: float
    instance_ceiling: float | None


class TheoryDiagnostics(TheoryQuantities):
    """All the quantities that a study's own report explains."""

    oracle_gain: float
    alpha_min: float | None
    tail_precision: float | None
    fallback: str  # the action to which the theory hands doubtful rows
    q: float  # the share of the rows that it hands over
    delta: float


class PartitionCell(Readable):
    """One KMeans cell, and what its best action gains over the best fixed one."""

    action: str
    share: float
    gap: float
    gain: float  # share × gap


class TheoryVerdict(Readable):
    """A verdict of either protocol."""

    n: int
    actions: tuple[str, ...]
    weights: Weights
    chosen: ChosenController
    best_fixed: str
    gain: ReportedRange  # over the best fixed action
    families: dict[str, FamilyLoss]
    direct: str | None = None  # the paper's protocol does not record it
    predicted_class: int
    regime: str
    diagnostics: TheoryDiagnostics
    anatomy: list[PartitionCell]
    notes: list[str]

    @property
    def direct_name(self) -> str:
        """What to call the action that the paper calls direct."""
        if self.direct:
            return self.direct
        return DIRECT if DIRECT in self.actions else "the cheapest action"
