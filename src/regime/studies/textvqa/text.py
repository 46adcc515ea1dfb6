"""The paper's normalising and scoring for TextVQA, which are not the official ones."""

import re
from collections import Counter
from collections.abc import Sequence

from regime.runtime.scoring import words

_VOTES_FOR_FULL_MARKS = 3  # of a question's ten answers, as in the official scoring
_ARTICLES = frozenset(("a", "an", "the"))
_CUES = frozenset(
    words(
        "address author brand company date label logo name number phone price say says sign spell "
        "spells team text time title website word written year"
    )
)


def normalise(text: str) -> str:
    return " ".join(word for word in words(text) if word not in _ARTICLES)


def cues(asked: Sequence[str]) -> list[str]:
    """Return the question's words which suggest that the answer is written in the image."""
    return sorted(_CUES.intersection(asked))


def votes(answers: Sequence[str]) -> Counter[str]:
    """Count how many people gave each normalised answer."""
    return Counter(filter(None, map(normalise, answers)))


def majority(answers: Sequence[str]) -> str:
    """Return the answer that most people gave, or nothing if all are empty."""
    return next((answer for answer, _ in votes(answers).most_common(1)), "")


def soft_accuracy(answer: str, counted: Counter[str]) -> float:
    return min(counted[answer] / _VOTES_FOR_FULL_MARKS, 1.0)


def has_digit(text: str) -> float:
    return float(any(map(str.isdigit, text)))


def is_year(text: str) -> float:
    return float(bool(re.fullmatch(r"(19|20)\d\d", text)))
