"""TextVQA (Singh et al.), with the paper's two CPU predictors and OCR as the prior."""

import json
import math
from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd

from regime import formats, storage
from regime.errors import InputError
from regime.runtime.scoring import words
from regime.studies.base import TableStudy
from regime.studies.download import is_address, read_benchmark
from regime.studies.textvqa.predictors import (
    CUED_WORDS,
    QUESTION_WORDS,
    SPAN_CHARACTERS,
    SPAN_WORDS,
    Prediction,
    Row,
    guess_directly,
    guess_from_ocr,
)
from regime.studies.textvqa.text import (
    cues,
    has_digit,
    is_year,
    majority,
    normalise,
    soft_accuracy,
    votes,
)

_QUESTION_FIELDS = ("question_id", "image_id", "question", "answers", "image_classes")
_OCR_FIELDS = ("ocr_tokens", "ocr_info")
_FIELDS_OF_ONE_FILE = ("question_id", "image_id", "question", "answers", "ocr_tokens")
# As in the paper's signals.
_TAGGED_CLASSES = 8  # of an image's objects
_MOST_TOKENS = 40  # more OCR tokens than this count as this many


class TextVqa(TableStudy):
    """`source` is the folder of the four official files, or one file to be halved by image."""

    paper_name = "TextVQA"
    pool = "textvqa"
    published_rows = 5000
    source_bytes = 0.3e9

    abstain: bool = False

    @property
    def has_paper_models(self) -> bool:
        return not Path(str(self.source)).suffix

    @property
    def model_names(self) -> dict[str, str]:
        return {"direct": "naive Bayes on the question", "ocr": "a ranker of OCR n-grams"}

    @property
    def source_files(self) -> list[str]:
        if not self.source or not self.has_paper_models:
            return super().source_files
        return [*_files(self.source, "train"), *_files(self.source, "val")]

    def fetch(self, source: str | None, raw: Path) -> None:
        if source and not is_address(source) and Path(source).is_file():
            splits = _halved(read_benchmark(source, _FIELDS_OF_ONE_FILE))
        else:
            splits = {name: _official(source, name) for name in ("train", "val")}
        for name, rows in splits.items():
            kept = (
                pd.DataFrame(rows).filter(_QUESTION_FIELDS + _OCR_FIELDS).to_json(orient="records")
            )
            document = {"format": formats.RAW, "rows": json.loads(kept)}
            storage.write_json(raw / f"{name}.json", document, indent=None)

    def table(self, raw: Path) -> pd.DataFrame:
        train = storage.read_json(raw / "train.json", formats.RAW)["rows"]
        rows = storage.read_json(raw / "val.json", formats.RAW)["rows"]
        seen = Counter(majority(row["answers"]) for row in train)
        guesses = zip(rows, guess_directly(train, rows), guess_from_ocr(train, rows), strict=True)
        return pd.DataFrame(_outcomes(row, direct, ocr, seen) for row, direct, ocr in guesses)


def _files(folder: str, split: str) -> tuple[str, str]:
    """Return the official files of a split's questions and of its OCR."""
    start = f"{folder.rstrip('/')}/TextVQA"
    return f"{start}_0.5.1_{split}.json", f"{start}_Rosetta_OCR_v0.2_{split}.json"


def _halved(rows: list[Row]) -> dict[str, list[Row]]:
    """Split one file in two, with every other image for training."""
    images = sorted({row["image_id"] for row in rows})
    training = set(images[::2])
    return {
        "train": [row for row in rows if row["image_id"] in training],
        "val": [row for row in rows if row["image_id"] not in training],
    }


def _official(source: str | None, split: str) -> list[Row]:
    """Read a split's questions from the official files, each with its image's OCR."""
    folder = source or ""
    question_file, ocr_file = _files(folder, split)
    questions = read_benchmark(question_file, _QUESTION_FIELDS)
    ocr = read_benchmark(ocr_file, ("image_id", *_OCR_FIELDS))
    by_image = {row["image_id"]: row for row in ocr}
    unread = {row["image_id"] for row in questions} - by_image.keys()
    if unread:
        raise InputError(f"{folder}: {len(unread)} images of the {split} split have no OCR entry")
    return [row | by_image[row["image_id"]] for row in questions]


def _outcomes(row: Row, direct: Prediction, ocr: Prediction, seen: Counter[str]) -> dict[str, Any]:
    """Return a question's row of the outcome table. `seen` counts the answers in training.

    The words of a `tags` column are the paper's sparse indicators.
    """
    asked = words(row["question"])
    read = words(ocr.answer)
    classes = row.get("image_classes") or []
    question_tags = [
        *(f"first={word}" for word in asked[:1]),
        *(f"word={word}" for word in asked[:QUESTION_WORDS]),
        *(f"cue={cue}" for cue in cues(asked)),
        *(f"class={normalise(name).replace(' ', '_')}" for name in classes[:_TAGGED_CLASSES]),
    ]
    ocr_tags = [
        *(f"read={word}" for word in read[:SPAN_WORDS]),
        *(f"cue={cue}" for cue in cues(asked)),
    ]
    for cue in cues(asked):
        ocr_tags += [f"{cue}*{word}" for word in read[:CUED_WORDS]]
    return {
        "id": str(row["question_id"]),
        "group": row["image_id"],
        "direct.correct": soft_accuracy(direct.answer, votes(row["answers"])),
        "direct.answer": direct.answer,
        "ocr.correct": soft_accuracy(ocr.answer, votes(row["answers"])),
        "ocr.answer": ocr.answer,
        "input.text": row["question"],
        "input.words": len(asked),
        "input.classes": len(classes),
        "input.tags": " ".join(question_tags),
        "direct.confidence": direct.confidence,
        "prior.confidence": ocr.confidence,
        "prior.margin": ocr.margin,
        "prior.tokens": min(len(row["ocr_tokens"]), _MOST_TOKENS) / _MOST_TOKENS,
        "prior.words": len(read) / SPAN_WORDS,
        "prior.characters": len(ocr.answer) / SPAN_CHARACTERS,
        "prior.digit": has_digit(ocr.answer),
        "prior.year": is_year(ocr.answer),
        "prior.overlap": len(set(read) & set(asked)) / max(len(set(read)), 1),
        "prior.frequency": math.log1p(seen[ocr.answer]),
        "prior.cue": float(bool(cues(asked))),
        "prior.tags": " ".join(ocr_tags),
    }


STUDY = TextVqa
