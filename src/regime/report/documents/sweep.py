"""sweep.json: a study's winner at each of several settings of the weights."""

from typing import Annotated

from pydantic import Field, PlainSerializer

from regime.report.documents.base import Readable
from regime.runtime.pricing import Weights


class SweptOutcome(Readable):
    """One protocol's winner at one setting."""

    level: int = Field(validation_alias="class", serialization_alias="class")
    family: str
    loss: float
    margin: float | None  # over the best family of any other class, if one competed
    gain: float
    certified: bool | None


class SweptController(SweptOutcome):
    """The default protocol's winner, which is delivered and so has figures of its own."""

    accuracy: float
    cost: float
    cost_unit: float | None = None


class SweptSetting(Readable):
    experiment: str
    weights: Annotated[Weights, PlainSerializer(Weights._asdict)]
    default: SweptController
    paper: SweptOutcome | None


class WinnerTally(Readable):
    winners: dict[str, int]  # how many settings each class won
    smallest_margin: float | None


class SweepFile(Readable):
    format: int
    study: str
    benchmark: str | None = None  # the paper's name for the study
    departures: tuple[str, ...] = ()  # from the paper's set-up of that benchmark
    made_from: dict[str, str] | None = None  # hashes; an earlier release recorded none
    protocols: dict[str, WinnerTally]
    runs: list[SweptSetting]

    @property
    def has_paper_protocol(self) -> bool:
        return "paper" in self.protocols
