"""What a person or a model is asked about an answer, and the labels that they may give."""

import re
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import pandas as pd

from regime.errors import InputError
from regime.runtime.pairwise import BETTER_GRADE

SKIP = "skip"
Values = TypeVar("Values", float, pd.Series)


class Grade(NamedTuple):
    """One of a scale's labels, and the value that it puts in the outcome table."""

    label: str
    key: str  # gives the label on the page and in Label Studio, and stands for it in a sheet
    value: float


@dataclass(frozen=True)
class Scale:
    """A question about an answer, with the labels that may answer it."""

    name: str  # of the column that holds the values
    question: str
    grades: tuple[Grade, ...]  # first the one that loses nothing, and then a worse one
    judge: str = "judge"  # what a model that gives these labels is called

    def __post_init__(self) -> None:
        typed = [*self.choices, *(grade.key for grade in self.grades)]
        are_plain = all(word and word == word.strip().lower() for word in typed)
        if len(set(typed)) < len(typed) or not are_plain:
            raise InputError(f"scale {self.name}: labels and keys must differ, and be lower case")
        # The page keeps b, n and s for going back, writing a note and skipping.
        if not all(re.fullmatch("(?![bns])[a-z0-9]", grade.key) for grade in self.grades):
            raise InputError(f"scale {self.name}: a key is one digit or letter, but not b, n or s")

    @property
    def values(self) -> dict[str, float]:
        return {grade.label: grade.value for grade in self.grades}

    @property
    def choices(self) -> tuple[str, ...]:
        return (*self.values, SKIP)

    def loss(self, values: Values) -> Values:
        """Turn values into losses.

        A risk stays as it is. An incorrect answer loses 1, and one better than the reference −1.
        """
        lossless = self.grades[0].value
        if self.grades[1].value > lossless:
            return values - lossless
        return lossless - values


RISK = Scale(
    "risk",
    "Is the answer supported?",
    (Grade("grounded", "1", 0.0), Grade("unverifiable", "2", 0.5), Grade("contradicted", "3", 1.0)),
)
CORRECT = Scale(
    "correct",
    "Is the answer correct?",
    (Grade("correct", "1", 1.0), Grade("incorrect", "2", 0.0)),
    "grader",
)
TASK_DONE = Scale(CORRECT.name, "Was the whole task done correctly?", CORRECT.grades, CORRECT.judge)
# It extends CORRECT, and has that scale's name, so labels from before it had `better` still fit it.
AS_GOOD = Scale(
    CORRECT.name,
    "Is it as good as the reference (correct), worse (incorrect), or better?",
    (*CORRECT.grades, Grade("better", "3", BETTER_GRADE)),
    CORRECT.judge,
)
AS_GOOD_RUBRIC = (
    "The reference is the answer that is given today, and may itself be poor. Go by substance, not "
    "by length or style.\n\n- correct: this answer serves the person who asked about as well, or as badly."
    "\n- incorrect: it is clearly worse.\n- better: it is clearly better."
)
SCALES = {scale.name: scale for scale in (RISK, CORRECT)}
