"""A-OKVQA (Schwenk et al.): multiple-choice questions on photographs that need world knowledge."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from regime import formats, storage
from regime.generation.questions import Question
from regime.generation.settings import Probe, Risk, Tokens
from regime.studies.download import read_benchmark
from regime.studies.questions import QuestionStudy, store_image

_COLUMNS = (
    "question_id",
    "question",
    "choices",
    "correct_choice_idx",
    "difficult_direct_answer",
    "rationales",
)
_RATIONALES = "rationales.json"
# The most words of a question in each category of length.
_SHORT_WORDS = 7
_MEDIUM_WORDS = 14
_SHORTEST_TELLING_WORD = 3  # letters; a shorter word is in nearly every rationale


class Aokvqa(QuestionStudy):
    paper_name = "A-OKVQA"
    pool = "aokvqa"
    published_rows = 1145
    source_bytes = 0.2e9

    probes: tuple[Probe, ...] = ("samples", "blind", "verify_direct")
    risk: Risk = "judge"
    similarity: bool = True
    tokens: Tokens = Tokens(judge=48)

    def read(self, source: str | None, raw: Path) -> Iterator[Question]:
        """Read the parquet files with images inside, or the authors' JSON beside COCO's val2017/."""
        rows = read_benchmark(source, _COLUMNS)
        rationales = {row["question_id"]: " ".join(row["rationales"]).lower() for row in rows}
        storage.write_json(raw / _RATIONALES, {"format": formats.RAW, "rationales": rationales})
        for row in rows:
            original = row["image"] if "image" in row else f"val2017/{row['image_id']:012d}.jpg"
            image = store_image(original, source, raw)
            yield Question(
                id=row["question_id"],
                question=row["question"],
                answers=(row["choices"][row["correct_choice_idx"]],),
                choices=tuple(row["choices"]),
                image=image,
                group=image,
                category=_category(row),
            )

    def oracles(self, raw: Path, answers: pd.Series) -> pd.DataFrame:
        """Measure how far each answer overlaps its question's rationales.

        Those were written for the gold answer, so no controller can read these signals in service.
        They are for the paper's Table 4 only.
        """
        from sklearn.feature_extraction.text import TfidfVectorizer

        by_id = storage.read_json(raw / _RATIONALES, formats.RAW)["rationales"]
        texts = answers.fillna("").str.lower().tolist()
        rationales = [by_id[question_id] for question_id in answers.index]
        table = pd.DataFrame(map(_overlap, texts, rationales), index=answers.index)
        vectors = TfidfVectorizer(min_df=2, max_df=0.95, stop_words="english")
        vectors.fit(texts + rationales)
        products = vectors.transform(texts).multiply(vectors.transform(rationales))
        table["tfidf_cosine"] = np.ravel(products.sum(axis=1))
        return table.assign(rationales=rationales).add_prefix("oracle.")


def _category(row: dict[str, Any]) -> str:
    if row["difficult_direct_answer"]:
        return "difficult"
    words = len(row["question"].split())
    if words <= _SHORT_WORDS:
        return "short"
    return "medium" if words <= _MEDIUM_WORDS else "long"


def _overlap(answer: str, rationales: str) -> dict[str, float]:
    answer_words = re.findall(r"\w+", answer)
    rationale_words = re.findall(r"\w+", rationales)
    words = {word for word in answer_words if len(word) >= _SHORTEST_TELLING_WORD} or set(
        answer_words
    )
    shared = len(words & set(rationale_words))
    return {
        "fires": float(any(word in rationales for word in words)),  # as a substring, like the paper
        "overlap": float(shared > 0),
        "overlap_count": shared,
        "overlap_share": shared / max(len(words), 1),
        "length_ratio": len(rationale_words) / max(len(answer_words), 1),
    }


STUDY = Aokvqa
