"""FOLIO (Han et al.): does a conclusion follow from some premises? Version 2 is the paper's."""

from collections.abc import Iterator
from pathlib import Path

from regime.generation.questions import Question
from regime.generation.requests import digest
from regime.studies.download import read_benchmark
from regime.studies.questions import QuestionStudy


class Folio(QuestionStudy):
    paper_name = "FOLIO"
    published_rows = 203
    source_bytes = 1e6
    flagged = ("true", "uncertain")
    counts_words = False

    def read(self, source: str | None, raw: Path) -> Iterator[Question]:
        for number, row in enumerate(read_benchmark(source, ("premises", "conclusion", "label"))):
            premises = row["premises"]  # a list in version 0, and one text in version 2
            premises = premises if isinstance(premises, str) else "\n".join(premises)
            yield Question(
                id=str(row.get("example_id", number)),
                question=(
                    f"Premises:\n{premises.strip()}\n\nConclusion: {row['conclusion'].strip()}\n\n"
                    "Given the premises, is the conclusion true, false or uncertain?"
                ),
                answers=(row["label"].lower(),),
                choices=("true", "false", "uncertain"),
                group=str(row.get("story_id", digest(premises)[:12])),
            )


STUDY = Folio
