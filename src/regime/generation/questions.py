"""The table of questions that every language-model study starts from."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pandera.pandas as pa

from regime import formats, storage

_FILE = "questions.parquet"
_OPTIONAL = ("image", "group", "context", "category", "messages", "tools", "fields", "reply")
_SCHEMA = pa.DataFrameSchema(
    {
        "id": pa.Column(str, unique=True),
        "question": pa.Column(str, pa.Check.str_length(min_value=1)),
        "answers": pa.Column(),
        "choices": pa.Column(),
        **{name: pa.Column(str) for name in _OPTIONAL},
    }
)


@dataclass(frozen=True)
class Question:
    """One input of a study. Text that it does not have is empty.

    `image` is relative to the raw folder. A conversation keeps its `messages` and `tools` as JSON.
    Its `question` is then its transcript and its `image` the last one in it, for judges and annotators.
    """

    id: str
    question: str
    answers: tuple[str, ...]
    choices: tuple[str, ...] = ()
    image: str = ""
    group: str = ""
    context: str = ""
    category: str = ""
    messages: str = ""
    tools: str = ""
    fields: str = ""  # of its request, such as response_format, as JSON
    reply: str = ""  # the file's own, if the study has `answered_by`
    logged: bool = False  # it was really sent, so we add no setting of ours

    @property
    def conversation(self) -> list[dict[str, Any]]:
        return json.loads(self.messages or "[]")


def save_questions(raw: Path, questions: list[Question], notes: Sequence[str] = ()) -> None:
    """Write a study's questions to its raw folder, with `notes` on how the source was read."""
    about = {"notes": list(notes)}
    storage.write_parquet(raw / _FILE, pd.DataFrame(questions), _SCHEMA, about, formats.RAW)


def notes_on_source(raw: Path) -> list[str]:
    return list(storage.read_meta(raw / _FILE, formats.RAW).get("notes", ()))


def load_questions(raw: Path) -> list[Question]:
    rows = storage.read_parquet(raw / _FILE, formats.RAW).to_dict("records")
    return [
        Question(**row | {"answers": tuple(row["answers"]), "choices": tuple(row["choices"])})
        for row in rows
    ]
