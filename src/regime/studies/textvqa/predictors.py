"""TextVQA's two actions: guess from the question, or copy what OCR read.

Their settings are the paper's, and are kept so that its figures can be compared.
"""

import math
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from regime.runtime.scoring import words
from regime.studies.textvqa.text import (
    cues,
    has_digit,
    is_year,
    majority,
    normalise,
    soft_accuracy,
    votes,
)

Row = dict[str, Any]
# How often each answer was right in training, by a hint of the question. The hint "" is any question.
_AnswerCounts = Counter[tuple[str, str]]

# Features are divided by these, so that most lie between 0 and 1.
SPAN_WORDS = 4  # also the most tokens in a span
SPAN_CHARACTERS = 40
QUESTION_WORDS = 12  # also the most that become indicators
CUED_WORDS = 3  # of a span, that are crossed with each of the question's cues

_COMMON_ANSWERS = 2000  # that a guess from the question alone may give
_MOST_SPANS = 60  # of one image
_LONGEST_SPAN = 60  # characters
_INDICATED_WORDS = 5  # of a span
_WRONG_SPANS = 25  # the most of one question that the ranker trains on
_WEIGHT_OF_WRONG = 0.35  # a right span weighs from 1 to 3, by its score
_SEED = 7


class Prediction(NamedTuple):
    """An action's answer, its probability, and its lead over the next answer."""

    answer: str = ""
    confidence: float = 0.0
    margin: float = 0.0


class OcrSpan(NamedTuple):
    """Up to four consecutive OCR tokens."""

    text: str
    frequency: int
    start: int  # among the raw tokens, so that it finds its own box
    length: int


class _Example(NamedTuple):
    """A span that the ranker trains on."""

    row: Row
    span: OcrSpan
    is_right: bool
    weight: float


def guess_directly(train: Sequence[Row], rows: Sequence[Row]) -> list[Prediction]:
    """Answer by naive Bayes, from the question and the names of the objects in the image."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.naive_bayes import ComplementNB
    from sklearn.pipeline import make_pipeline

    def text(row: Row) -> str:
        return " ".join((row["question"], "objects", *(row.get("image_classes") or ())))

    targets = [majority(row["answers"]) for row in train]
    common = dict(Counter(filter(None, targets)).most_common(_COMMON_ANSWERS))
    texts = [text(row) for row, target in zip(train, targets, strict=True) if target in common]
    answers = [target for target in targets if target in common]
    vectors = TfidfVectorizer(ngram_range=(1, 2), min_df=2, max_features=50_000)
    model = make_pipeline(vectors, ComplementNB(alpha=0.15)).fit(texts, answers)
    chances_by_row = model.predict_proba(list(map(text, rows)))
    return [_best(model.classes_, chances) for chances in chances_by_row]


def guess_from_ocr(train: Sequence[Row], rows: Sequence[Row]) -> list[Prediction]:
    """Answer with the span of OCR tokens that a logistic ranker puts first."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.feature_extraction import FeatureHasher
    from sklearn.linear_model import SGDClassifier

    seen: _AnswerCounts = Counter()
    for row in train:
        answer = majority(row["answers"])
        hints = _hints(words(row["question"]))
        seen.update((hint, answer) for hint in ("", *hints))

    examples = list(_examples(train))
    hasher = FeatureHasher(2**18, alternate_sign=False)
    ranker = SGDClassifier(
        loss="log_loss", alpha=2e-6, max_iter=12, class_weight="balanced", random_state=_SEED
    )
    features = hasher.transform(_features(example.row, example.span, seen) for example in examples)
    targets = [example.is_right for example in examples]
    weights = [example.weight for example in examples]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # 12 is the paper's
        ranker.fit(features, targets, sample_weight=weights)

    def guess(row: Row) -> Prediction:
        spans = _spans(row)
        if not spans:
            return Prediction()
        hashed = hasher.transform(_features(row, span, seen) for span in spans)
        return _best([span.text for span in spans], ranker.predict_proba(hashed)[:, 1])

    return list(map(guess, rows))


def _examples(train: Sequence[Row]) -> Iterator[_Example]:
    """Yield each question's right spans, and a random few of its wrong ones."""
    random = np.random.default_rng(_SEED)
    for row in train:
        counted = votes(row["answers"])
        wrong = []
        for span in _spans(row):
            if score := soft_accuracy(span.text, counted):
                yield _Example(row, span, is_right=True, weight=1 + 2 * score)
            else:
                wrong.append(span)
        for index in random.choice(len(wrong), min(len(wrong), _WRONG_SPANS), replace=False):
            yield _Example(row, wrong[index], is_right=False, weight=_WEIGHT_OF_WRONG)


def _best(answers: Sequence[str], chances: np.ndarray) -> Prediction:
    top = np.sort(chances)[-2:]
    return Prediction(str(answers[int(chances.argmax())]), float(top[-1]), float(top[-1] - top[0]))


def _hints(asked: Sequence[str]) -> set[str]:
    """Return the words that tell what kind of answer a question wants: its cues, and its first."""
    return {*cues(asked), *asked[:1]}


def _spans(row: Row) -> list[OcrSpan]:
    """Return the distinct spans of an image's OCR tokens, the most frequent first."""
    normalised = map(normalise, row["ocr_tokens"])
    tokens = [(start, token) for start, token in enumerate(normalised) if token]
    counts = Counter(token for _, token in tokens)
    spans: dict[str, OcrSpan] = {}
    for position, (start, first) in enumerate(tokens):
        for length in range(1, min(SPAN_WORDS, len(tokens) - position) + 1):
            text = " ".join(token for _, token in tokens[position : position + length])
            if text in spans:
                spans[text] = spans[text]._replace(frequency=spans[text].frequency + 1)
            elif len(text) <= _LONGEST_SPAN:
                spans[text] = OcrSpan(text, counts[first], start, length)

    def rank(span: OcrSpan) -> tuple[int, ...]:
        return -span.frequency, span.start, -span.length, -len(span.text)

    return sorted(spans.values(), key=rank)[:_MOST_SPANS]


def _features(row: Row, span: OcrSpan, seen: _AnswerCounts) -> dict[str, float]:
    asked = words(row["question"])
    read = words(span.text)
    seen_for_hint = max((seen[hint, span.text] for hint in _hints(asked)), default=0)
    boxes = row.get("ocr_info") or ()
    box = boxes[span.start].get("bounding_box", {}) if span.start < len(boxes) else {}
    return {
        "bias": 1,
        "characters": len(span.text) / SPAN_CHARACTERS,
        "words": len(read) / SPAN_WORDS,
        "frequency": math.log1p(span.frequency),
        "start": span.start / len(row["ocr_tokens"]),
        "top": box.get("top_left_y", 0.5),
        "left": box.get("top_left_x", 0.5),
        "area": box.get("width", 0) * box.get("height", 0) * 100,
        "seen": math.log1p(seen["", span.text]),
        "seen_for_hint": math.log1p(seen_for_hint),
        "question_words": len(asked) / QUESTION_WORDS,
        "has_cue": float(bool(cues(asked))),
        "overlap": len(set(read) & set(asked)) / len(set(read)),
        "digit": has_digit(span.text),
        "year": is_year(span.text),
        **dict.fromkeys(_indicators(asked, read, span.length), 1),
    }


def _indicators(asked: Sequence[str], read: Sequence[str], length: int) -> Iterator[str]:
    yield f"length={length}"
    yield from (f"first={word}" for word in asked[:1])
    yield from (f"asked={word}" for word in asked[:QUESTION_WORDS])
    yield from (f"read={word}" for word in read[:_INDICATED_WORDS])
    for cue in cues(asked):
        yield f"cue={cue}"
        yield from (f"{cue}*{word}" for word in read[:CUED_WORDS])
