"""verdict.json under the default protocol, and evaluation.json, which shares much of it."""

from typing import TYPE_CHECKING, Self

from pydantic import Field

from regime.report.documents.base import Json, MeanFigures, Readable, ReportedRange
from regime.report.documents.earlier import upgraded
from regime.report.documents.paper import PaperVerdict
from regime.report.documents.theory import ControllerOutline, TheoryVerdict
from regime.report.units import CostFormat, Quality
from regime.runtime.certificate import Certificate
from regime.runtime.figures import Path
from regime.runtime.goal import Constraint, Segment
from regime.runtime.pricing import Weights

if TYPE_CHECKING:  # it loads scipy, which a report does not need
    from regime.selection.evaluation.new_table import EvaluationFile


class RoutedFigures(MeanFigures):
    paths: list[Path]
    id: str | None = None  # the first release gave a controller none


class ActionFigures(MeanFigures):
    gain: ReportedRange  # the controller's, over this action


class BaselineChanges(Readable):
    """A controller against always taking the baseline."""

    baseline: str
    accuracy_change: ReportedRange
    bill_share: ReportedRange | None  # None if the baseline is free


class ReportedGoal(BaselineChanges):
    kind: str  # max_drop or budget
    limit: float


class BestGuess(BaselineChanges):
    """A better controller that seems to meet the goal, but is not certified to."""

    chosen: ControllerOutline
    rows_needed: int | None
    delivered: bool


class GoalObstacle(Readable):
    """A constraint that keeps a goal of several from being met."""

    constraint: Constraint
    rows_needed: int | None  # None if it seems to be broken


class SegmentChanges(Readable):
    column: str
    level: str
    rows: int
    limit: float | None  # the most that it may lose, if it has a floor
    accuracy_change: ReportedRange
    bill_share: float | None  # None if the baseline is free there

    @property
    def segment(self) -> Segment:
        return Segment(column=self.column, level=self.level)


class Waits(Readable):
    """Percentiles of how long callers wait, in seconds."""

    p50: float
    p95: float


class ComparedWaits(Waits):
    baseline_p50: float
    baseline_p95: float


class FirstTokenWaits(ComparedWaits):
    complete: bool  # if not, it is only the wait before the answering call begins


class MeasuredController(Readable):
    """What a verdict and an evaluation both say of a controller on a table."""

    n: int
    weights: Weights
    cost_unit: float | None = None
    goal: ReportedGoal | None = None  # None if the weights decide
    certified: bool
    certificate: Certificate
    against: BaselineChanges
    fixed: dict[str, ActionFigures]
    by_labels: bool = False  # its accuracy is by an audit's labels, and not by the table's grades
    obstacles: tuple[GoalObstacle, ...] = ()
    segments: list[SegmentChanges] | None = None
    losing: tuple[Segment, ...] = ()  # proved to lose more than the goal allows
    probably_losing: tuple[Segment, ...] = ()
    kept_on_baseline: tuple[Segment, ...] = ()
    latency: ComparedWaits | None = None
    first_token: FirstTokenWaits | None = None
    fixed_latency: dict[str, Waits] = Field(default_factory=dict)
    notes: list[str]

    @property
    def baseline(self) -> str:
        return self.against.baseline

    @property
    def max_drop(self) -> float | None:
        """The accuracy that the goal allows it to lose. None under a budget, or without a goal."""
        return self.goal.limit if self.goal and self.goal.kind == "max_drop" else None

    @property
    def has_risk(self) -> bool:
        return any(figures.risk for figures in self.fixed.values())

    @property
    def quality(self) -> Quality:
        return Quality.stated_by(self.certificate)

    @property
    def money(self) -> CostFormat:
        return CostFormat(self.cost_unit)


class FallbackPremise(Readable):
    """Whether it pays to hand the least trusted answers to one other action."""

    action: str
    tail_precision: float
    break_even: float
    clears: bool
    gain_over_direct: float


class TheoryPremises(Readable):
    """The theory's premises as measured. Both ceilings are gains over the best fixed action."""

    partition_ceiling: float
    instance_ceiling: float | None
    fallbacks: list[FallbackPremise]


class ReportedVerdict(MeasuredController, TheoryVerdict):
    """A verdict of the default protocol."""

    controller: RoutedFigures
    delta: float
    groups: int | None
    learned_from: int | None = None  # rows; earlier releases recorded neither count
    measured_on: int | None = None
    columns: tuple[str, ...] = ()  # all the table's signals
    best_guess: BestGuess | None = None
    rows_needed: int | None
    withheld: str | None = None  # a controller that won on the table, and lost on held-out rows
    overturned: bool = False  # an audit has refuted the grades on which the search relied
    searched: ReportedRange  # the gain on the held-out rows of what was chosen without them
    fold_picks: dict[str, int]  # and its name
    premises: TheoryPremises
    disagreement: list[str]  # why the theory predicts another class than the chosen one

    @classmethod
    def read(cls, stored: Json) -> Self:
        """Read verdict.json of any release."""
        return cls.model_validate(upgraded(stored))

    @property
    def keeps_baseline(self) -> bool:
        """Whether the goal was to save, and the baseline itself is delivered."""
        return self.max_drop is not None and self.chosen.action == self.baseline


def read_verdict(stored: Json) -> ReportedVerdict | PaperVerdict:
    """Read verdict.json of either protocol."""
    if stored["protocol"] == "paper":
        return PaperVerdict.model_validate(stored)
    return ReportedVerdict.read(stored)


class DeployedChanges(Readable):
    """From another controller to the evaluated one, on the same rows."""

    controller: str  # the other's id
    same_action: float  # the share of the rows on which the two agree
    accuracy_change: ReportedRange
    bill_share: ReportedRange | None  # None if the other costs nothing
    gain: ReportedRange


class ReportedEvaluation(MeasuredController, RoutedFigures):
    """A stored controller on a new table. Its own figures are at the top level."""

    controller: str  # its id
    family: str
    deployed: DeployedChanges | None = None

    @classmethod
    def of(cls, evaluation: "EvaluationFile") -> Self:
        return cls.model_validate(evaluation, from_attributes=True)

    @property
    def is_baseline(self) -> bool:
        return self.family == "fixed" and self.shares[self.baseline] == 1
