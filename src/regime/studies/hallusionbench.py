"""HallusionBench (Guan et al.): yes/no questions on images that invite a hallucination."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from regime.generation.questions import Question
from regime.generation.settings import Probe, Risk
from regime.studies.download import read_benchmark
from regime.studies.questions import QuestionStudy, store_image

_ID_PARTS = ("set_id", "figure_id", "question_id", "visual_input", "sample_note")
_COLUMNS = (*_ID_PARTS, "category", "question", "gt_answer", "filename")


class HallusionBench(QuestionStudy):
    paper_name = "HallusionBench"
    published_rows = 951
    source_bytes = 0.2e9

    probes: tuple[Probe, ...] = ("samples", "blind", "verify_direct", "verify_defer")
    risk: Risk = "judge"
    similarity: bool = True

    def read(self, source: str | None, raw: Path) -> Iterator[Question]:
        """Read the parquet file with images inside, or the authors' JSON with images beside it."""
        for row in annotations(source):
            yield Question(
                id=row["id"],
                question=row["question"],
                answers=("yes" if str(row["gt_answer"]) == "1" else "no",),
                choices=("yes", "no"),
                image=store_image(row.get("image", row["filename"]), source, raw),
                group=row["filename"],
                category=row["category"],
            )


def annotations(source: str | None) -> list[dict[str, Any]]:
    """Return the rows that have an image, each with an `id`. `question_id` alone is not unique."""

    def identify(row: dict[str, Any]) -> str:
        return "_".join(re.sub(r"[^0-9A-Za-z]", "_", str(row[part]))[:30] for part in _ID_PARTS)

    rows = read_benchmark(source, _COLUMNS)
    return [row | {"id": identify(row)} for row in rows if str(row["visual_input"]) != "0"]


STUDY = HallusionBench
