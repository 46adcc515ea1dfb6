"""What a project stores of a study beside its verdicts: its data, its summary and its metrics."""

from typing import Any

from pydantic import Field, model_validator

from regime.report.certificate import Assurance
from regime.report.decision import Card
from regime.report.documents.audit import AuditBrief
from regime.report.documents.base import Json, Readable, ReportedRange
from regime.report.documents.paper import PaperScores
from regime.report.documents.theory import ControllerOutline


class AboutStudy(Readable):
    """The footer of a study's outcome table."""

    models: dict[str, str] = Field(default_factory=dict)
    counts: dict[str, int] = Field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    pool: str | None = None  # of families, under the paper's protocol
    paper_name: str | None = None  # if it is one of the paper's benchmarks
    paper_models: bool = False  # its models are the paper's
    departures: tuple[str, ...] = ()  # from the paper's set-up


class QualityFinding(Readable):
    check: str  # such as "input.topic varies"
    passed: bool
    message: str | None  # if it failed


class DataQuality(Readable):
    """quality.json."""

    findings: list[QualityFinding]


class SummaryDecision(Readable):
    """The words of a study's `Decision`, so that the index says what the study's page says."""

    headline: str
    asked: str
    against: str | None
    figures: list[Card]
    standing: Assurance
    warnings: tuple[str, ...] = ()


class SummaryVerdict(Readable):
    n: int
    chosen: ControllerOutline
    gain: ReportedRange
    certified: bool


class StudySummary(Readable):
    """data/summary/STUDY.json, from which the index and the paper's tables are made."""

    study: str
    about: AboutStudy
    date: str = ""
    decision: SummaryDecision | None = None  # the first release did not record it
    audits: tuple[AuditBrief, ...] = ()
    warnings: tuple[str, ...] = ()
    default: SummaryVerdict
    paper: PaperScores | None
    settings: list[str] | None = None  # that the study sets; earlier releases did not record them
    relabelled: bool = False  # an audit's labels have replaced some of the judge's

    @property
    def alerts(self) -> list[str]:
        """The decision's warnings, and then those about the data."""
        of_decision = self.decision.warnings if self.decision else ()
        return [*of_decision, *(self.warnings or self.about.warnings)]


class JudgeMetrics(Readable):
    """How often a judge or a grader agrees with the labels."""

    name: str
    labels: int
    agreement: float
    agreement_low: float
    agreement_high: float
    dollars: float | None = None  # for 1,000 answers


class StudyMetrics(Readable):
    """A study's entry in metrics.json. The first release wrote few of these."""

    asked: str | None = None
    baseline: str | None = None
    accuracy_change: float | None = None
    bill_share: float | None = None
    certified: bool | None = None
    level: int | None = Field(default=None, alias="class")
    loss: float | None = None
    gain: float | None = None
    paper_class: int | None = None
    paper_loss: float | None = None
    paper_margin: float | None = None
    scored_by: tuple[JudgeMetrics, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _gather_judges(cls, metrics: Json) -> dict[str, Any]:
        """Nest keys such as `grader_labels`, which are stored flat for `dvc exp show`."""
        scored_by = []
        for role in ("grader", "judge"):
            if f"{role}_agreement" in metrics:
                figures = {
                    name: metrics.get(f"{role}_{name}") for name in JudgeMetrics.model_fields
                }
                scored_by.append(figures | {"name": metrics[role]})
        return {**metrics, "scored_by": scored_by}
