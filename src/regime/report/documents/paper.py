"""verdict.json under the paper's protocol, and the results of its controlled experiments."""

from typing import Self

from pydantic import Field

from regime.report.documents.base import Json, Readable
from regime.report.documents.theory import (
    ChosenController,
    FamilyLoss,
    PartitionCell,
    TheoryDiagnostics,
    TheoryQuantities,
    TheoryVerdict,
)
from regime.runtime.pricing import Weights


class FoldPicks(Readable):
    """What comes of picking a family within each training set."""

    loss: float
    sd: float
    classes: dict[int, int]  # how many training sets picked each
    families: dict[str, int] = Field(default_factory=dict)


class AutoPick(Readable):
    """Appendix F.3."""

    unrestricted: FoldPicks
    restricted: FoldPicks  # without Π2, where the training rows do not support it
    folds_restricted: int | None = None

    @property
    def by_kind(self) -> dict[str, FoldPicks]:
        return {"unrestricted": self.unrestricted, "restricted": self.restricted}


class BestFamily(FamilyLoss):
    family: str


class RationaleOracle(Readable):
    """Table 4."""

    rows: dict[str, BestFamily]  # by what it reads of the gold rationales
    fires: float | None = None  # the share of the rows on which the gate does


class PaperScores(Readable):
    """What the tables across studies read. The first release kept little more in a summary."""

    n: int
    weights: Weights | None = None
    chosen: ChosenController
    classes: dict[int, str]  # the best family of each
    families: dict[str, FamilyLoss]
    predicted_class: int
    regime: str
    diagnostics: TheoryQuantities
    anatomy: list[PartitionCell] = Field(default_factory=list)
    ablations: tuple[str, ...] = ()  # families that are reported, but cannot be chosen
    coverages: dict[str, int] | None = None  # the predicted class, by the share handed over
    auto_pick: AutoPick | None = None
    oracle: RationaleOracle | None = None


class PaperVerdict(TheoryVerdict, PaperScores):
    """A whole verdict of the paper's protocol."""

    weights: Weights
    diagnostics: TheoryDiagnostics
    margin: float  # the winner's lead over the best family of any other class
    seeds: tuple[int, ...] = ()
    added: tuple[str, ...] = ()  # the user's own families

    @classmethod
    def unless_skipped(cls, stored: Json) -> Self | None:
        """Read a project's paper/verdict.json, which is a stub if the protocol is switched off."""
        return None if "skipped" in stored else cls.model_validate(stored)


class SignCurve(Readable):
    """How often a simulated estimate has the right sign, at one margin."""

    beta: float
    n_min: float
    crossing: int  # the rows from which the rate stays at the target or above
    rates: list[float]  # one for each of the experiment's `rows`


class BernsteinResult(Readable):
    """Appendix E.1."""

    rows: list[int]
    curves: list[SignCurve]


class ContestCell(Readable):
    rows: int
    strength: float  # of the signal that the experiment varies
    losses: dict[int, float]  # by class
    winner: int


class ContestGrid(Readable):
    """Appendix E.2 or E.3: the classes compete at each size and strength."""

    cells: list[ContestCell]


class ControlledResults(Readable):
    """The files of reports/synthetics/, by name. One that has not run is None."""

    bernstein: BernsteinResult | None = None
    phases: ContestGrid | None = None
    prior: ContestGrid | None = None

    @property
    def has_any(self) -> bool:
        return bool(self.bernstein or self.phases or self.prior)
