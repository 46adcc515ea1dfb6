"""judges.json: how each judge of a study fares on people's labels, and which one to use."""

from pathlib import Path
from typing import Any

from regime import formats, storage
from regime.runtime.certificate import Range
from regime.runtime.stored import Stored


class JudgeSetup(Stored):
    """All that decides what a model says of an answer."""

    model: str
    settings: dict[str, Any]  # its revision and options, the reply's limit, and the like
    prompt: dict[str, str]  # the templates, by file name
    rubric: str
    image_rubric: str | None = None
    rubric_is_added: bool = False  # to a prompt that would not show it


class JudgeIdentity(Stored):
    """Which judge gave some grades."""

    id: str  # short, and the same on every machine
    name: str  # for people; two judges may share one
    setup: JudgeSetup | None = None  # unknown if the grades came with a table or a frame


class Mistake(Stored):
    """An answer on which a judge's grade differs from a label."""

    key: str
    grade: str | None  # the judge's; None if its reply was unusable
    reason: str


class ActionBias(Stored):
    """The judge's mean loss on an action's answers, less the labels'. Above 0, it is harsher."""

    labelled: int
    graded: int  # of those, the answers that have a usable grade
    bias: Range | None  # None with too few


class Shortfall(Stored):
    """How much less often a judge agrees with the labels than another does, on the same answers."""

    against: str  # the other's id
    estimate: float
    at_most: float
    labels_needed: int | None  # about how many more would show that little is lost, if any could


class JudgeScore(JudgeIdentity):
    """How one judge fares on the labelled answers."""

    in_use: bool
    scored: int  # labelled answers that it was asked about
    unusable: int  # of those; each counts as a disagreement
    missing: int  # labelled answers that it was never asked about
    agreement: Range | None
    biases: dict[str, ActionBias]
    dollars_a_thousand: float | None  # answers; None without a price, or without token counts
    shortfall: Shortfall | None = None  # against the recommended judge, or that against the leader
    mistakes: list[Mistake]


class Recommendation(Stored):
    """Which judge to use, and how sure the labels make that."""

    judge: str  # an id, as the next three are
    leader: str  # it agrees most often, of those that may be recommended; `judge` is it, or cheaper
    passed_over: str | None  # it agrees more often still, but is cheap and may lead by luck
    may_be_better: list[str]  # by more than `tolerance`, for all that the labels show
    beats_in_use: bool  # the labels show that it is better than the judge in use
    tolerance: float


class DisputedAnswer(Stored):
    """An answer on which some judge differs from a label."""

    id: str
    actions: list[str]
    question: str
    answer: str
    labels: list[str]  # one for each annotator
    notes: list[str]
    estimates: bool  # whether its label counts in the figures


class Scoreboard(Stored):
    """The whole of judges.json."""

    format: int = formats.JUDGES
    kind: str  # the scale's name
    role: str  # what its judges are called
    option: str  # what a command needs after the study's name, to mean this audit
    labelled: int  # answers of the sample with a blind label
    questions: int  # that those are answers to
    all_drawn: bool = False  # the sample cannot grow
    listed_only: int  # answers with a label from review, or from outside the sample
    stale: int  # answers that have changed since they were labelled
    judges: list[JudgeScore]  # the most often right first
    unscored: list[str]  # the names of judges that graded no labelled answer
    recommended: Recommendation | None
    answers: dict[str, DisputedAnswer]  # by key
    other: "Scoreboard | None" = None  # of the study's second audit

    @classmethod
    def load(cls, path: Path) -> "Scoreboard":
        return cls.model_validate(storage.read_json(path, formats.JUDGES))

    def judge(self, judge_id: str) -> JudgeScore:
        return next(judge for judge in self.judges if judge.id == judge_id)

    @property
    def in_use(self) -> JudgeScore:
        return next(judge for judge in self.judges if judge.in_use)

    @property
    def with_labels(self) -> list["Scoreboard"]:
        """Return those of the study's audits that have some label to score a judge on."""
        return [board for board in (self, self.other) if board and board.judges]
