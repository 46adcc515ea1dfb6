"""Studies that put questions to language models. `kind: questions` reads a user's own."""

import base64
import hashlib
import io
import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd
from pydantic import Field

from regime.errors import InputError
from regime.generation import logged
from regime.generation.conversations import images, transcript
from regime.generation.limits import is_set_up_as
from regime.generation.questions import Question, load_questions, save_questions
from regime.generation.settings import Models, StudyPlan
from regime.importers.fields import listed
from regime.importers.sources import reading
from regime.importers.sources.datasets import Role
from regime.importers.sources.reading import Reading
from regime.importers.sources.shape import Entry, Shape
from regime.runtime import replies
from regime.runtime.cells import to_label
from regime.runtime.limits import Deadline, Floor
from regime.runtime.scoring import parse
from regime.studies.base import Study
from regime.studies.download import is_address, local, read_bytes


class QuestionStudy(Study, StudyPlan):
    """A benchmark is a subclass that writes `read`."""

    flagged: ClassVar[tuple[str, ...]] = ()  # answers of direct that are signals of their own
    counts_words: ClassVar[bool] = True  # whether the question's length is a signal

    def fetch(self, source: str | None, raw: Path) -> None:
        save_questions(raw, self.checked(list(islice(self.read(source, raw), self.limit))))

    def read(self, source: str | None, raw: Path) -> Iterator[Question]:
        """The questions in order, with their images put in `raw`."""
        raise NotImplementedError

    @property
    def reading_settings(self) -> dict[str, Any]:
        return {"source": self.source, "limit": self.limit}

    def check_raw(self, raw: Path) -> None:
        self.checked(load_questions(raw))

    def oracles(self, raw: Path, answers: pd.Series) -> pd.DataFrame:
        """`oracle.*` columns, from direct's answers by id."""
        return pd.DataFrame(index=answers.index)

    @property
    def model_names(self) -> dict[str, str]:
        return {role: model.name for role, model in self.used.items()}

    @property
    def has_paper_models(self) -> bool:
        papers = dict(Models())
        return not self.candidates and all(
            role in papers and is_set_up_as(model, papers[role])
            for role, model in self.used.items()
        )

    def check_goal(
        self, questions: list[Question], floors: Sequence[Floor], deadlines: Sequence[Deadline]
    ) -> None:
        """Refuse a promise that these questions cannot bear, before any model is paid."""
        levels = sorted({to_label(q.category) for q in questions} - {""})
        for column, level, _ in floors:
            if column.removeprefix("input.") in ("turns", "words"):
                continue
            if column.removeprefix("input.") != "category" or not levels:
                raise InputError(
                    f"protect {column}: a study's segments are the levels of input.category"
                    + ("" if levels else ", and these questions have none")
                    + ". To take it from a field, give `columns: {category: FIELD}`, or --column category=FIELD"
                )
            if level and level not in levels:
                raise InputError(
                    f"protect {column}={level}: no question has that level. They have {listed(levels)}"
                )
        standing = [json.loads(reply) for reply in logged.standing(questions, self).values()]
        if deadlines and standing and not any("seconds" in reply for reply in standing):
            raise InputError(
                f"max-latency needs each call's time, and the file has none for {self.answered_by}'s answers. "
                "Leave out `answered_by`, so that it is asked and timed"
            )

    def checked(self, questions: list[Question]) -> list[Question]:
        if problems := list(self._problems(questions)):
            raise InputError(*problems[:20])
        return questions

    def _problems(self, questions: list[Question]) -> Iterator[str]:
        if not questions:
            yield "the source holds no questions"
        seen = set()
        for q in questions:
            if q.id in seen:
                yield f"question {q.id}: another has the same id"
            seen.add(q.id)
            if q.messages and q.context and "retrieve" not in self.answering:
                yield f"question {q.id}: messages are sent as they are, so put its context in them"
            elif not q.answers and not self.grader:
                yield f"question {q.id}: has no `answer`; give one, or set scorer to {{grader: MODEL}}"
            elif self.scorer == "choice" and not q.choices:
                yield f"question {q.id}: has no choices; give some, or set scorer to normalised"
            elif self.scorer == "choice" and not set(q.answers) <= set(q.choices):
                yield f"question {q.id}: its answer {q.answers[0]!r} is not one of its choices"
            elif self.scorer == "number" and not any(parse(own, "number") for own in q.answers):
                yield f"question {q.id}: its answer {q.answers[0][:60]!r} holds no number"
            elif self.scorer == "json" and not any(parse(gold, "json") for gold in q.answers):
                yield f"question {q.id}: its answer {q.answers[0][:60]!r} is no JSON object or array"


class OwnQuestions(QuestionStudy):
    # Which field holds what, in a file whose shape Regime does not recognise.
    columns: dict[Role, str] = Field(default_factory=dict)
    # Whether `limit` draws rows at random, or takes the first. By default the file's shape decides.
    shuffle: bool | None = None

    is_benchmark = False

    def fetch(self, source: str | None, raw: Path) -> None:
        with local(source) as path:
            found = reading.read(path, self.columns, self.limit, self.shuffle)
        questions = self.questions(found, source, raw)
        print(*found.notes, sep="\n", file=sys.stderr)
        has_unused = found.unused and not self.is_benchmark
        eventful = found.counts or found.file_notes or found.shape.shuffled or has_unused
        save_questions(raw, self.checked(questions), [" ".join(found.notes)] if eventful else [])

    @property
    def reading_settings(self) -> dict[str, Any]:
        todays_model = self.answered_by and self.model_of(self.answered_by).name
        return super().reading_settings | {
            "columns": self.columns,
            "shuffle": self.shuffle,
            "answered_by": [self.answered_by, todays_model],
            "scorer": {"graded": bool(self.grader), "against": bool(self.against)},
        }

    def questions(self, found: Reading, source: str | None, raw: Path) -> list[Question]:
        """What is left out here is counted in `found`."""
        questions = [self._question(entry, found, source, raw) for entry in found.entries]
        if self.answered_by and not any(q.reply for q in questions):
            raise InputError(
                f"answered_by: {source} holds no answers, read as {found.shape.name}. Name their "
                "field, as in `columns: {reply: FIELD}`, or leave answered_by out"
            )
        if self.answered_by:
            own = logged.standing(questions, self)
            bad = {entry.id for entry in found.entries if entry.remark}
            questions = [
                self._referenced(q) if q.id in own and q.id not in bad else q for q in questions
            ]
        referenced = [q for q in questions if q.answers]
        # In a table of questions, a missing answer is a slip that can be mended.
        marked = found.shape.shuffled or any(entry.remark for entry in found.entries)
        if self.grader or not (referenced and marked):
            return questions
        if lacking := len(questions) - len(referenced):
            found.counts["were left out, because they have no reference to score by"] = lacking
        return referenced

    def _question(self, entry: Entry, found: Reading, source: str | None, raw: Path) -> Question:
        if entry.messages and entry.image:
            raise InputError(
                f"question {entry.id}: messages are sent as they are, so put its image in them"
            )
        fields = {name: value for name, value in entry.request.items() if name != "tools"}
        question = Question(
            id=entry.id,
            question=_encodable(transcript(entry.messages) or entry.question),
            answers=tuple(map(_encodable, entry.answers)),
            choices=entry.choices,
            image=store_image(entry.image or _last_image(entry), source, raw),
            group=entry.group,
            context=entry.context,
            category=entry.category,
            messages=json.dumps(entry.messages) if entry.messages else "",
            tools=json.dumps(entry.request["tools"]) if "tools" in entry.request else "",
            fields=json.dumps(fields) if fields else "",
            logged=found.shape.logged,
        )
        if not self.answered_by:
            return question
        return self._with_todays_answer(question, entry, found.shape)

    def _with_todays_answer(self, question: Question, entry: Entry, shape: Shape) -> Question:
        """In a file without replies, that is the reference."""
        reply, answers = entry.reply, question.answers
        has_replies = shape.logged or "reply" in self.columns
        if answers and not (reply or has_replies):
            reply = {"choices": [{"message": {"content": answers[0]}, "finish_reason": "stop"}]}
        if not reply:
            return question
        if self.against and "reply" not in self.columns:  # the grader is shown it once, unmarked
            answers = ()
        about = {"model": entry.model, "seconds": entry.seconds}
        kept = replies.trimmed(reply | about, every_position=False)
        return replace(question, reply=json.dumps(kept), answers=answers)

    def _referenced(self, question: Question) -> Question:
        """Under a rule, today's answer is the reference where there is no other."""
        said = replies.answer(json.loads(question.reply)["choices"][0]).strip()
        lacks = not (self.grader or question.answers)
        return replace(question, answers=(_encodable(said),)) if lacks and said else question


def store_image(image: Any, source: str | None, raw: Path) -> str:
    """Keep an image under its content's hash. It is bytes, or a path relative to the source."""
    from PIL import Image, UnidentifiedImageError

    if isinstance(image, dict):  # as Hugging Face stores one
        image = image.get("bytes") or image.get("path")
    if not isinstance(image, bytes | str) or not image:
        return ""
    name = image if isinstance(image, str) else "an embedded image"
    if isinstance(image, str):
        beside = Path(source or "") if Path(source or "").is_dir() else Path(source or "").parent
        image = read_bytes(image if is_address(image) else str(beside / image))
    try:
        kind = (Image.open(io.BytesIO(image)).format or "png").lower()
    except UnidentifiedImageError as error:
        raise InputError(f"{source}: {name} is not an image") from error
    path = Path("images", f"{hashlib.sha256(image).hexdigest()[:16]}.{kind}")
    (raw / "images").mkdir(exist_ok=True)
    (raw / path).write_bytes(image)
    return path.as_posix()


def _last_image(entry: Entry) -> bytes | None:
    """Of those that the messages hold themselves, rather than by address."""
    given = [part.get("image_url") for part in images(entry.messages)]
    urls = [str(url.get("url") if isinstance(url, dict) else url) for url in given]
    held = [url.partition(";base64,")[2] for url in urls if url.startswith("data:")]
    try:
        return base64.b64decode(held[-1]) if held else None
    except ValueError as error:
        raise InputError(f"question {entry.id}: its image is damaged ({error})") from error


def _encodable(text: str) -> str:
    """A log may end a text in half of an emoji, which no file can hold."""
    return text.encode(errors="replace").decode()


STUDY = OwnQuestions
