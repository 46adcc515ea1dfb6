"""audit.json: what people's labels show of a verdict, and of the model that scored its answers."""

from pydantic import Field

from regime.report.documents.base import Readable, ReportedRange


class AnnotatorPair(Readable):
    annotators: list[str]
    items: int  # that both labelled
    agreed: float  # the share of those
    kappa: float | None


class CorrectedFigure(ReportedRange):
    """A figure as the labels correct it."""

    judge: float  # as it was without them


class AuditedGoal(Readable):
    kind: str
    limit: float
    accuracy_change: ReportedRange

    @property
    def seems_broken(self) -> bool:
        return self.kind == "max_drop" and self.accuracy_change.estimate < -self.limit


class AuditEstimates(Readable):
    of: str = "answers"  # or "pairs", where only answers that differ were sampled
    round: int
    confidence: float
    chosen: str
    goal: AuditedGoal | None = None
    confusion: dict[str, dict[str, float]]  # shares, by the model's score and then by the label
    kappa: float | None
    bias: dict[str, ReportedRange]  # by action
    # An audit of pairs has none of these three.
    controller_loss: CorrectedFigure | None = None
    loss: dict[str, CorrectedFigure] = Field(default_factory=dict)
    gain: dict[str, ReportedRange] = Field(default_factory=dict)


class LabelsOffer(Readable):
    """What the labels alone certify, and what more of them would."""

    labels: int
    counted_against: int  # skipped answers, which count as losses
    share: float  # of the requests that the cheaper controller gets
    bill_share: float
    more_labels: int
    bill_share_then: float | None  # None if nothing is left to label


class ReportedAudit(Readable):
    kind: str = "risk"  # or "correct"; the first release audited only risks
    sentence: str
    # Counts of answers.
    judged: int
    sampled: int
    labelled: int
    skipped: int
    pending: int
    stale: int
    reviewed: int
    unlabelled: int = 0

    annotators: dict[str, int]  # each one's count of labels
    agreement: list[AnnotatorPair]
    verdict_survives: bool | None
    overturned: bool | None = None  # earlier releases did not record it
    estimates: AuditEstimates | None
    labels_certify: LabelsOffer | None = None
    other: "ReportedAudit | None" = None  # of a study that has both grades and risks

    @property
    def role(self) -> str:
        """What the audited model is called."""
        return "grader" if self.kind == "correct" else "judge"

    @property
    def overturns_verdict(self) -> bool:
        if self.overturned is None:
            return self.verdict_survives is False
        return self.overturned

    @property
    def parts(self) -> list["ReportedAudit"]:
        """This audit and the study's other one, less any that has no answers to check."""
        return [audit for audit in (self, self.other) if audit and audit.judged]


class AuditBrief(Readable):
    """What the top of a page says of an audit."""

    sentence: str
    overturned: bool
    doubted: bool = False  # by its estimate the goal is broken, though that may not be proved
