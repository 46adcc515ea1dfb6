"""What a test of a goal found. A controller, a verdict, an evaluation and the monitor all hold one."""

from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from regime.runtime.goal import Constraint
from regime.runtime.pairwise import BetterAndWorse
from regime.runtime.stored import Stored, unless_empty

Status = Literal["holds", "fails", "unknown"]
GradedBy = Literal["table", "grader", "feedback", "labels"]


class Range(Stored):
    """An estimate, between two ends that each hold with confidence 1 − delta."""

    estimate: float
    low: float
    high: float


class Check(Constraint):
    """A constraint, with what its test found."""

    status: Status
    found: Range | None  # None if no row could test it


class Certificate(Stored):
    """The result of testing a controller against a goal. It certifies only if its status is `holds`."""

    status: Status
    delta: float
    checks: tuple[Check, ...]
    rows: int  # that tested it
    rows_needed: int | None = None  # in a table; for live traffic, further sampled requests
    anytime: bool = False  # valid however often it is looked at
    # The assumptions: no call to a source costs more than its cap, and no group is larger.
    caps: dict[str, float] = Field(default_factory=dict)
    over_cap: int = 0  # the rows on which a call that the test counts cost more
    largest_group: int = 1
    # If set, an answer is right when it is as good as this action's, and accuracy is their share.
    graded_against: str | None = unless_empty()
    # Whose grades it takes as true. Certificates of earlier releases do not say.
    graded_by: GradedBy | None = unless_empty()
    grader: str | None = unless_empty()  # the model's name, if that is on record
    labels: int = unless_empty(0)  # by people: those that certify it, or that audit its grades
    audited: bool = unless_empty(False)  # that audit has confirmed it
    # If set too, a better answer offsets a worse one. Without it, losses alone were counted.
    better_offsets: bool = unless_empty(False)
    better_and_worse: BetterAndWorse | None = unless_empty()  # on the rows that tested it

    @property
    def counts_losses_alone(self) -> bool:
        """Whether its grades were pairwise, and a better answer offset nothing."""
        return bool(self.graded_against) and not self.better_offsets

    def untested(self) -> "Certificate":
        """Return a certificate of the same goal with every result unknown.

        It is for a controller that has learned from the rows, which therefore cannot test it.
        """
        no_result = {"status": "unknown", "found": None}
        checks = (check.model_copy(update=no_result) for check in self.checks)
        grading = {"graded_against", "better_offsets", "graded_by", "grader"}
        kept = self.model_dump(include={"delta", "caps", *grading})
        return Certificate(status="unknown", checks=tuple(checks), rows=0, **kept)


def worst(statuses: Iterable[Status]) -> Status:
    """Return a goal's status from its constraints': it holds if all do, and fails if any does."""
    return min(statuses, key=("fails", "unknown", "holds").index)
