"""Buying grades for sampled answers. Each reply is on disk as it comes, so a kill has none bought twice."""

import json
import shutil
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from regime import storage
from regime.errors import InputError
from regime.gateway.failures import MISSHAPEN
from regime.judging.judge import COMPARER, GRADER, NOT_ASKED, Answered, Judge, Judgement
from regime.judging.judgements import terms_of
from regime.live.grades import Grades
from regime.live.sample import Record
from regime.live.store import GradeStore, batch_name
from regime.llm.cache import Cache
from regime.llm.conversations import images
from regime.llm.prompts import RUBRIC, Prompts
from regime.llm.requests import BYTES_A_TOKEN
from regime.llm.settings import Serving
from regime.llm.spending import Budget
from regime.runtime.endpoints import ModelEntry

Items = Mapping[str, Answered]  # by each answer's key

# Any grader that works can grade this, and an error about it quotes no caller.
_PROBE = Answered("What is 2 + 2?", "Four.", today="4")
_USUAL_REPLY = 200  # tokens
_A_PICTURE = 1500  # tokens
_MARGIN = 1.5  # on an estimate, for text that takes more tokens than English does
_MOST_UNUSED = 1000  # replies
_LONGEST_CAUSE = 300  # characters


class GraderDownError(InputError):
    """No request gets through. Its message holds no caller's words."""


class Journal(Cache):
    """The grader's replies, a line each, until they are stored as grades."""

    def __init__(self, folder: Path, pilot_of: str | None) -> None:
        super().__init__(folder)
        self._unbilled = folder / "replies.jsonl"  # of the batch in hand
        self._billed = folder / "unused.jsonl"  # from before a kill, for answers of a later batch
        self._name = folder / "batch"
        self._rejections: dict[str, str] = {}
        self._looked_up: set[str] = set()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self._name.exists():
            storage.write_text(self._name, batch_name(pilot_of))
        self.batch = Path(self._name.read_text()).name

    def unbilled(self) -> dict[str, str]:
        return _read_lines(self._unbilled)

    def get_json(self, keys: Collection[str]) -> dict[str, str]:
        self._looked_up.update(keys)
        known = super().get_json(keys) | self._rejections | self._replies()
        return {key: known[key] for key in keys if key in known}

    def put(self, key: str, reply: Mapping[str, Any]) -> str:
        text = json.dumps(reply)
        with self._unbilled.open("a") as lines:
            lines.write("\n" + json.dumps([key, text]))
        return text

    def put_rejected(self, rejections: Mapping[str, Mapping[str, Any]]) -> None:
        """They cost nothing, so a later run may ask again."""
        self._rejections |= {key: json.dumps(reply) for key, reply in rejections.items()}

    def end_batch(self) -> None:
        """Once it is stored, with its bill. Replies that nothing has asked for yet are kept."""
        unused = [pair for pair in self._replies().items() if pair[0] not in self._looked_up]
        if not unused:
            shutil.rmtree(self._folder, ignore_errors=True)
            return
        storage.write_text(self._billed, "\n".join(map(json.dumps, unused[-_MOST_UNUSED:])))
        self._unbilled.unlink(missing_ok=True)
        self._name.unlink()

    def _replies(self) -> dict[str, str]:
        return _read_lines(self._billed) | self.unbilled()


def _read_lines(path: Path) -> dict[str, str]:
    replies = {}
    with suppress(FileNotFoundError):
        for line in path.read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # a kill cut it off
                key, reply = json.loads(line)
                replies[key] = reply
    return replies


@dataclass(frozen=True)
class Grader:
    """A route's grader. Only one process may use a `journal` folder at a time."""

    model: ModelEntry
    rubric: str
    against: str | None
    route: str
    store: GradeStore
    journal: Path
    serving: Serving
    piloted: bool = False  # a pilot pays for it, and it prints nothing

    @cached_property
    def _judge(self) -> Judge:
        """Kept, since a new one compiles its prompt again."""
        prompts = Prompts()
        if self.rubric != RUBRIC:  # the comparer's prompt has no rubric of its own
            prompts = prompts.adding_rubric()
        return Judge(COMPARER if self.against else GRADER, self.model, self.rubric, prompts=prompts)

    def estimate(self, item: Answered) -> float:
        """Dollars that one grade is unlikely to pass."""
        try:
            requests = self._judge.requests(item)
        except (InputError, *MISSHAPEN):
            return 0.0  # it will not be sent
        pictures = len(images(item.question)) if not isinstance(item.question, str) else 0
        read = sum(request.size / BYTES_A_TOKEN + pictures * _A_PICTURE for request in requests)
        usage = {"prompt_tokens": read, "completion_tokens": _USUAL_REPLY * len(requests)}
        return _MARGIN * self.model.cost(usage) if self.model.price else 0.0

    def grade(
        self,
        items: Items,
        budget: Budget,
        passed_over: Collection[str] = (),
        *,
        doubted: bool = False,
    ) -> None:
        """Store the grades of the items that the budget reaches, as one batch.

        An item that the grader refuses or fails on, while it grades others, is stored as having no
        grade. So are those `passed_over`. Raises GraderDownError, with all that was bought stored.
        A grader that is `doubted` must grade a probe first, since its failures may be paid for.
        """
        journal = self._open_journal()
        paid_before = self._cost_of(journal)
        too_dear = Judgement("", "too dear to grade")
        judgements = dict.fromkeys(passed_over, too_dear)
        try:
            if not doubted or self._answers_a_probe(journal, budget):
                self._judge_all(self._readable(items, judgements), journal, budget, judgements)
        finally:
            scale = self._judge.scale.values
            grades = {
                key: (scale.get(judgement.label), judgement.reason)
                for key, judgement in judgements.items()
                if judgement.reason != NOT_ASKED
            }
            spent = paid_before + budget.spent
            if grades or spent:
                self.store.add(journal.batch, self.model.name, spent, grades, self.route)
            journal.end_batch()

    def _open_journal(self) -> Journal:
        pilot_of = self.route if self.piloted else None
        journal = Journal(self.journal, pilot_of)
        if (self.store.folder / journal.batch).exists():  # a kill came just after it was stored
            journal.end_batch()
            return Journal(self.journal, pilot_of)
        return journal

    def _cost_of(self, journal: Journal) -> float:
        if not self.model.price:
            return 0.0
        usages = (json.loads(reply).get("usage") for reply in journal.unbilled().values())
        return sum(map(self.model.cost, usages), 0.0)

    def _readable(self, items: Items, judgements: dict[str, Judgement]) -> Items:
        """Without those of which no request can be made, which get their judgements here."""
        for key, item in items.items():
            try:
                self._judge.requests(item)
            except (InputError, *MISSHAPEN):
                judgements[key] = Judgement("", "its request cannot be read")
        return {key: item for key, item in items.items() if key not in judgements}

    def _judge_all(
        self, items: Items, journal: Journal, budget: Budget, judgements: dict[str, Judgement]
    ) -> None:
        """Add each item's judgement. After a failure, halving finds the item that causes it."""
        if not items:
            return
        try:
            asked = self._judge.within(
                list(items.values()), journal, budget, self.serving, quiet=self.piloted
            )
        except InputError as error:
            judgements |= self._journalled(items, journal)
            if not self._answers_a_probe(journal, budget):
                return
            left = [(key, item) for key, item in items.items() if key not in judgements]
            if len(items) == 1:
                judgements |= {key: Judgement("", str(error)) for key, _ in left}
                return
            middle = len(left) // 2
            for half in (left[:middle], left[middle:]):
                self._judge_all(dict(half), journal, budget, judgements)
            return
        answered = dict(zip(items, asked, strict=True))
        gradeless = {key for key in answered if _is_gradeless(answered[key])}
        judgements |= {key: answered[key] for key in answered.keys() - gradeless}
        # An outage can look like a refusal of each request, or like replies that say nothing.
        if gradeless and self._answers_a_probe(journal, budget):
            judgements |= {key: answered[key] for key in gradeless}

    def _journalled(self, items: Items, journal: Journal) -> dict[str, Judgement]:
        judgements = self._judge.cached(list(items.values()), journal, self.serving)
        return {
            key: judgement
            for key, judgement in zip(items, judgements, strict=True)
            if judgement.label
        }

    def _answers_a_probe(self, journal: Journal, budget: Budget) -> bool:
        """False if the budget does not reach so far. Raises if the grader fails on the probe too."""
        # The journal would answer a probe that it has seen before.
        probe = _PROBE._replace(question=f"{_PROBE.question} ({time.monotonic_ns()})")
        try:
            (judgement,) = self._judge.within([probe], journal, budget, self.serving, quiet=True)
        except InputError as error:
            raise GraderDownError(_one_line(error.problems[0])) from None
        if _is_gradeless(judgement):
            raise GraderDownError(_one_line(judgement.reason))
        return judgement.reason != NOT_ASKED


def items_of(record: Record, grades: Grades, keys: Collection[str]) -> dict[str, Answered]:
    """A sample's answers of these keys, as the grader is shown them."""
    if "prompt" not in record:
        return {}
    messages = record["prompt"]["messages"]
    terms = terms_of(record["prompt"])
    return {
        key: Answered(messages, answer, today=reference, terms=terms)
        for key, answer, reference in grades.to_grade(record)
        if key in keys
    }


def _is_gradeless(judgement: Judgement) -> bool:
    return not judgement.label and judgement.reason != NOT_ASKED


def _one_line(cause: str) -> str:
    return " ".join(cause.split())[:_LONGEST_CAUSE]
