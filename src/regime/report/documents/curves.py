"""curves.json: how a verdict moves with the weights, the bill, the coverage and the rows."""

from collections.abc import Sequence

from regime.report.documents.base import MeanFigures, Readable, ReportedRange
from regime.report.documents.theory import ControllerOutline
from regime.runtime.pricing import Weights


class Alternative(Readable):
    """A controller that another bill, or other weights, would deliver."""

    chosen: ControllerOutline
    controller: MeanFigures
    certified: bool
    delivered: bool = False  # recorded only under a goal
    procedure: MeanFigures | None = None  # earlier releases' figures from cross-validation


class WeightsAlternative(Alternative):
    weights: Weights
    best_fixed: str
    gain: ReportedRange  # over the best fixed action
    oracle: MeanFigures


class WeightsPlane(Readable):
    risk: list[float]
    cost: list[float]
    cells: list[list[WeightsAlternative]]  # by risk weight, and then by cost weight

    def row_at(self, risk_weight: float) -> list[WeightsAlternative]:
        return self.cells[self.risk.index(risk_weight)]


class NextController(Readable):
    chosen: ControllerOutline
    certified: bool
    controller: MeanFigures | None = None  # the first release did not record it


class WeightWalk(Readable):
    """How far a weight moves one way before the controller changes, if it ever does."""

    holds_to: float
    changes_at: float | None
    to: NextController | None


class WeightStability(Readable):
    down: WeightWalk
    up: WeightWalk


class CoverageCurve(Readable):
    """Among the rows answered, at each coverage."""

    error: list[float]
    risk: list[float]


class OperatingPoint(Readable):
    coverage: float
    error: float | None  # None if it abstains on every row


class RiskCoverage(Readable):
    coverage: list[float]
    controller: CoverageCurve | None
    direct: CoverageCurve | None
    oracle: CoverageCurve
    operating: OperatingPoint


class LearningPoint(Readable):
    """The gain on held-out rows, after learning from so many."""

    rows: int
    estimate: float
    low: float
    high: float


class VerdictCurves(Readable):
    format: int
    risk_coverage: RiskCoverage
    learning: list[LearningPoint]
    frontier: tuple[Alternative, ...] = ()
    plane: WeightsPlane | None  # None under a goal
    stability: dict[str, WeightStability] | None  # by the weight's name

    def alternatives(self, weights: Weights) -> Sequence[Alternative]:
        """Return the controller of each cost weight or, under a goal, of each bill."""
        return self.plane.row_at(weights.risk) if self.plane else self.frontier
