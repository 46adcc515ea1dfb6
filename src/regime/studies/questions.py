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
from regime.importers.sources.datasets import Role
from regime.importers.sources.reading import Reading, read
from regime.importers.sources.shape import Entry, Shape
from regime.runtime import replies
from regime.runtime.cells import to_label
from regime.runtime.limits import Deadline, Floor
from regime.runtime.scoring import parse
from regime.studies.base import Study
from regime.studies.download import is_address, local, read_bytes

_MOST_PROBLEMS = 20  # that one error lists
_SHOWN = 60  # characters of a reference, in an error


class QuestionStudy(Study, StudyPlan):
    """A study that asks models questions. A benchmark is a subclass that writes `read`."""

    flagged: ClassVar[tuple[str, ...]] = ()  # answers of direct that are signals of their own
    counts_words: ClassVar[bool] = True  # whether the question's length is a signal

    def fetch(self, source: str | None, raw: Path) -> None:
        questions = list(islice(self.read(source, raw), self.limit))
        save_questions(raw, self.checked(questions))

    def read(self, source: str | None, raw: Path) -> Iterator[Question]:
        """Yield the questions in order, and put their images in `raw`."""
        raise NotImplementedError

    @property
    def reading_settings(self) -> dict[str, Any]:
        return {"source": self.source, "limit": self.limit}

    def check_raw(self, raw: Path) -> None:
        self.checked(load_questions(raw))

    def oracles(self, raw: Path, answers: pd.Series) -> pd.DataFrame:
        """Return the study's `oracle.*` columns, from the direct action's `answers` by id."""
        return pd.DataFrame(index=answers.index)

    @property
    def model_names(self) -> dict[str, str]:
        return {role: model.name for role, model in self.used.items()}

    @property
    def has_paper_models(self) -> bool:
        paper_models = dict(Models())
        return not self.candidates and all(
            role in paper_models and is_set_up_as(model, paper_models[role])
            for role, model in self.used.items()
        )

    def check_goal(
        self, questions: list[Question], floors: Sequence[Floor], deadlines: Sequence[Deadline]
    ) -> None:
        """Refuse a promise that these questions cannot bear, before any model is paid."""
        _check_floors(questions, floors)
        standing = [json.loads(reply) for reply in logged.standing(questions, self).values()]
        if deadlines and standing and not any("seconds" in reply for reply in standing):
            raise InputError(
                f"max-latency needs each call's time, and the file has none for {self.answered_by}'s answers. "
                "Leave out `answered_by`, so that it is asked and timed"
            )

    def checked(self, questions: list[Question]) -> list[Question]:
        """Return the questions, or raise InputError if the study cannot ask and score them all."""
        if problems := list(self._problems(questions)):
            raise InputError(*problems[:_MOST_PROBLEMS])
        return questions

    def _problems(self, questions: list[Question]) -> Iterator[str]:
        if not questions:
            yield "the source holds no questions"
        seen_ids = set()
        for question in questions:
            if question.id in seen_ids:
                yield f"question {question.id}: another has the same id"
            seen_ids.add(question.id)
            if problem := self._problem_with(question):
                yield f"question {question.id}: {problem}"

    def _problem_with(self, question: Question) -> str | None:
        """Say why a question cannot be asked or scored, if it cannot."""
        references = question.answers
        if question.messages and question.context and "retrieve" not in self.answering:
            return "messages are sent as they are, so put its context in them"
        if not references and not self.grader:
            return "has no `answer`; give one, or set scorer to {grader: MODEL}"
        if self.scorer == "choice" and not question.choices:
            return "has no choices; give some, or set scorer to normalised"
        if self.scorer == "choice" and not set(references) <= set(question.choices):
            return f"its answer {references[0]!r} is not one of its choices"
        if self.scorer == "number" and not any(parse(text, "number") for text in references):
            return f"its answer {references[0][:_SHOWN]!r} holds no number"
        if self.scorer == "json" and not any(parse(text, "json") for text in references):
            return f"its answer {references[0][:_SHOWN]!r} is no JSON object or array"
        return None


def _check_floors(questions: Sequence[Question], floors: Sequence[Floor]) -> None:
    """Refuse a floor on a segment that the study's table will not have."""
    levels = sorted({to_label(question.category) for question in questions} - {""})
    for column, level, _ in floors:
        signal = column.removeprefix("input.")
        if signal in ("turns", "words"):  # these are counted from the questions themselves
            continue
        if signal != "category" or not levels:
            lack = "" if levels else ", and these questions have none"
            raise InputError(
                f"protect {column}: a study's segments are the levels of input.category{lack}. "
                "To take it from a field, give `columns: {category: FIELD}`, or --column category=FIELD"
            )
        if level and level not in levels:
            raise InputError(
                f"protect {column}={level}: no question has that level. They have {listed(levels)}"
            )


class OwnQuestions(QuestionStudy):
    """A study of a user's own file: a table of questions, a training set or a log."""

    # Which field holds what, in a file whose shape Regime does not recognise.
    columns: dict[Role, str] = Field(default_factory=dict)
    # Whether `limit` draws rows at random, or takes the first. By default the file's shape decides.
    shuffle: bool | None = None

    is_benchmark = False

    def fetch(self, source: str | None, raw: Path) -> None:
        with local(source) as path:
            reading = read(path, self.columns, self.limit, self.shuffle)
        questions = self.questions(reading, source, raw)
        print(*reading.notes, sep="\n", file=sys.stderr)
        # The notes are kept for the report only if they say more than how many questions there are.
        has_unused = reading.unused and not self.is_benchmark
        is_notable = reading.counts or reading.file_notes or reading.shape.shuffled or has_unused
        notes = [" ".join(reading.notes)] if is_notable else []
        save_questions(raw, self.checked(questions), notes)

    @property
    def reading_settings(self) -> dict[str, Any]:
        todays_model = self.answered_by and self.model_of(self.answered_by).name
        return super().reading_settings | {
            "columns": self.columns,
            "shuffle": self.shuffle,
            "answered_by": [self.answered_by, todays_model],
            "scorer": {"graded": bool(self.grader), "against": bool(self.against)},
        }

    def questions(self, reading: Reading, source: str | None, raw: Path) -> list[Question]:
        """Make questions of a file's entries. Any that are left out are counted in `reading`."""
        questions = [self._question(entry, reading.shape, source, raw) for entry in reading.entries]
        if self.answered_by and not any(question.reply for question in questions):
            raise InputError(
                f"answered_by: {source} holds no answers, read as {reading.shape.name}. Name their "
                "field, as in `columns: {reply: FIELD}`, or leave answered_by out"
            )
        remarked_ids = {entry.id for entry in reading.entries if entry.remark}
        if self.answered_by:
            trusted_ids = logged.standing(questions, self).keys() - remarked_ids
            questions = [
                self._with_reply_as_reference(question) if question.id in trusted_ids else question
                for question in questions
            ]

        with_reference = [question for question in questions if question.answers]
        # In a plain table of questions, a missing answer is a slip, which `checked` reports.
        may_leave_out = reading.shape.shuffled or remarked_ids
        if self.grader or not (with_reference and may_leave_out):
            return questions
        if lacking := len(questions) - len(with_reference):
            reading.counts["were left out, because they have no reference to score by"] = lacking
        return with_reference

    def _question(self, entry: Entry, shape: Shape, source: str | None, raw: Path) -> Question:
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
            logged=shape.logged,
        )
        if not self.answered_by:
            return question
        return self._with_todays_answer(question, entry, shape)

    def _with_todays_answer(self, question: Question, entry: Entry, shape: Shape) -> Question:
        """Attach the answer of the `answered_by` model. In a file without replies, it is the reference."""
        reply = entry.reply
        answers = question.answers
        has_replies = shape.logged or "reply" in self.columns
        if answers and not (reply or has_replies):
            reply = {"choices": [{"message": {"content": answers[0]}, "finish_reason": "stop"}]}
        if not reply:
            return question
        if self.against and "reply" not in self.columns:  # the grader is shown it once, unmarked
            answers = ()
        provenance = {"model": entry.model, "seconds": entry.seconds}
        kept = replies.trimmed(reply | provenance, every_position=False)
        return replace(question, reply=json.dumps(kept), answers=answers)

    def _with_reply_as_reference(self, question: Question) -> Question:
        """Make today's answer the reference, if a rule needs one and the question has none."""
        answer = replies.answer(json.loads(question.reply)["choices"][0]).strip()
        if self.grader or question.answers or not answer:
            return question
        return replace(question, answers=(_encodable(answer),))


def store_image(image: Any, source: str | None, raw: Path) -> str:
    """Keep an image in `raw` under its content's hash, and return its path there, or "" if none.

    `image` is bytes, an address, or a path relative to the source.
    """
    from PIL import Image, UnidentifiedImageError

    if isinstance(image, dict):  # as Hugging Face stores one
        image = image.get("bytes") or image.get("path")
    if not isinstance(image, bytes | str) or not image:
        return ""
    name = image if isinstance(image, str) else "an embedded image"
    if isinstance(image, str):
        source_path = Path(source or "")
        folder = source_path if source_path.is_dir() else source_path.parent
        image = read_bytes(image if is_address(image) else str(folder / image))
    try:
        kind = (Image.open(io.BytesIO(image)).format or "png").lower()
    except UnidentifiedImageError as error:
        raise InputError(f"{source}: {name} is not an image") from error
    path = Path("images", f"{hashlib.sha256(image).hexdigest()[:16]}.{kind}")
    (raw / "images").mkdir(exist_ok=True)
    (raw / path).write_bytes(image)
    return path.as_posix()


def _last_image(entry: Entry) -> bytes | None:
    """Return the last image that is embedded in the messages. One given by address does not count."""
    embedded = []
    for part in images(entry.messages):
        image_url = part.get("image_url")
        url = str(image_url.get("url") if isinstance(image_url, dict) else image_url)
        if url.startswith("data:"):
            embedded.append(url.partition(";base64,")[2])
    try:
        return base64.b64decode(embedded[-1]) if embedded else None
    except ValueError as error:
        raise InputError(f"question {entry.id}: its image is damaged ({error})") from error


def _encodable(text: str) -> str:
    """Replace what UTF-8 cannot hold. A log may end a text in half of an emoji."""
    return text.encode(errors="replace").decode()


STUDY = OwnQuestions
