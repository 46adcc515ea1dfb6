"""Buys grades for sampled answers. Each reply is written to disk as it comes, so none is bought twice."""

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
from regime.audit.judging.judge import COMPARER, GRADER, NOT_ASKED, Answered, Judge, Judgement
from regime.audit.judging.judgements import terms_of
from regime.errors import InputError
from regime.gateway.failures import MISSHAPEN
from regime.generation.cache import Cache
from regime.generation.conversations import images
from regime.generation.prompts import RUBRIC, Prompts
from regime.generation.requests import BYTES_A_TOKEN
from regime.generation.settings import Serving
from regime.generation.spending import Budget
from regime.live.grades import Grades
from regime.live.sample import Record
from regime.live.store import GradeStore, batch_name
from regime.runtime.endpoints import ModelEntry

Items = Mapping[str, Answered]  # by each answer's key

# Any grader that works can grade this, and an error about it quotes no caller.
_PROBE = Answered("What is 2 + 2?", "Four.", today="4")
# For estimating what a grade will cost.
_TOKENS_A_REPLY = 200
_TOKENS_A_PICTURE = 1500
_MARGIN = 1.5  # for text that takes more tokens than English does
_MOST_UNUSED = 1000  # replies that the journal keeps, so that it cannot grow for ever
_LONGEST_CAUSE = 300  # characters, since a cause is shown in the pilot's status


class GraderDownError(InputError):
    """No request gets through. Its message holds no caller's words."""


class Journal(Cache):
    """Keeps the grader's replies on disk, a line each, until they are stored as grades.

    It stands in for the reply cache, so a run that was killed does not buy its replies again.
    """

    def __init__(self, folder: Path, pilot_of: str | None) -> None:
        super().__init__(folder)
        self._unbilled = folder / "replies.jsonl"  # of the batch in hand
        self._billed = folder / "unused.jsonl"  # from before a kill, for answers of a later batch
        self._batch_name_file = folder / "batch"
        self._rejections: dict[str, str] = {}
        self._looked_up: set[str] = set()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self._batch_name_file.exists():
            storage.write_text(self._batch_name_file, batch_name(pilot_of))
        self.batch = Path(self._batch_name_file.read_text()).name

    def unbilled(self) -> dict[str, str]:
        """Return the replies of the batch in hand, whose cost is in no stored batch yet."""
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
        """Keep rejections in memory alone. They cost nothing, so a later run may ask again."""
        self._rejections |= {key: json.dumps(reply) for key, reply in rejections.items()}

    def end_batch(self) -> None:
        """Clear the journal once its batch is stored. Replies that nothing has asked for yet are kept."""
        replies = self._replies().items()
        unused = [(key, reply) for key, reply in replies if key not in self._looked_up]
        if not unused:
            shutil.rmtree(self._folder, ignore_errors=True)
            return
        storage.write_text(self._billed, "\n".join(map(json.dumps, unused[-_MOST_UNUSED:])))
        self._unbilled.unlink(missing_ok=True)
        self._batch_name_file.unlink()

    def _replies(self) -> dict[str, str]:
        return _read_lines(self._billed) | self.unbilled()


def _read_lines(path: Path) -> dict[str, str]:
    """Read a file of the journal as replies by key. A missing file gives none, and a broken line is skipped."""
    replies = {}
    with suppress(FileNotFoundError):
        for line in path.read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # a kill cut it off
                key, reply = json.loads(line)
                replies[key] = reply
    return replies


@dataclass(frozen=True)
class Grader:
    """Asks a route's grading model about answers, and stores the grades.

    The monitor and the pilot both use it. Only one process may use a `journal` folder at a time.
    """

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
        """The judge that builds the requests and reads the replies.

        It is kept, since a new one compiles its prompt again.
        """
        prompts = Prompts()
        if self.rubric != RUBRIC:  # the comparer's prompt has no rubric of its own
            prompts = prompts.adding_rubric()
        return Judge(COMPARER if self.against else GRADER, self.model, self.rubric, prompts=prompts)

    def estimate(self, item: Answered) -> float:
        """Estimate, on the high side, the dollars that grading this answer will cost."""
        try:
            requests = self._judge.requests(item)
        except (InputError, *MISSHAPEN):
            return 0.0  # it will not be sent
        pictures = len(images(item.question)) if not isinstance(item.question, str) else 0
        picture_tokens = pictures * _TOKENS_A_PICTURE
        input_tokens = sum(request.size / BYTES_A_TOKEN + picture_tokens for request in requests)
        usage = {
            "prompt_tokens": input_tokens,
            "completion_tokens": _TOKENS_A_REPLY * len(requests),
        }
        return _MARGIN * self.model.cost(usage) if self.model.price else 0.0

    def grade(
        self,
        items: Items,
        budget: Budget,
        passed_over: Collection[str] = (),
        *,
        doubted: bool = False,
    ) -> None:
        """Grade as many items as the budget pays for, and store their grades as one batch.

        An item that the grader refuses or fails on, while it grades others, is stored as having no
        grade. So are the keys in `passed_over`, which cost too much to grade.

        If the grader is down, this stores what was bought and raises GraderDownError. A `doubted`
        grader has failed lately, and must first grade a trivial question, since failures may cost
        money.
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
        """Open the journal, first clearing it if its batch has already been stored."""
        pilot_of = self.route if self.piloted else None
        journal = Journal(self.journal, pilot_of)
        if (self.store.folder / journal.batch).exists():  # a kill came just after it was stored
            journal.end_batch()
            return Journal(self.journal, pilot_of)
        return journal

    def _cost_of(self, journal: Journal) -> float:
        """Add up the cost of the replies that a killed run bought, and did not store."""
        if not self.model.price:
            return 0.0
        usages = (json.loads(reply).get("usage") for reply in journal.unbilled().values())
        return sum(map(self.model.cost, usages), 0.0)

    def _readable(self, items: Items, judgements: dict[str, Judgement]) -> Items:
        """Return the items of which a request can be made, and add a judgement for each of the others."""
        for key, item in items.items():
            try:
                self._judge.requests(item)
            except (InputError, *MISSHAPEN):
                judgements[key] = Judgement("", "its request cannot be read")
        return {key: item for key, item in items.items() if key not in judgements}

    def _judge_all(
        self, items: Items, journal: Journal, budget: Budget, judgements: dict[str, Judgement]
    ) -> None:
        """Ask the grader about the items, and add each result to `judgements`.

        If the call fails though the grader works, each half is tried alone, to find the item at
        fault.
        """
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
        """Return the judgements that the journal already has for these items."""
        judgements = self._judge.cached(list(items.values()), journal, self.serving)
        return {
            key: judgement
            for key, judgement in zip(items, judgements, strict=True)
            if judgement.label
        }

    def _answers_a_probe(self, journal: Journal, budget: Budget) -> bool:
        """Check that the grader works, by asking it something trivial.

        Returns False if the budget does not pay for that, and raises GraderDownError if the grader
        fails.
        """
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
    """Return a sample's answers of these keys, as the grader is shown them."""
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
    """Whether the grader was asked, and gave no grade."""
    return not judgement.label and judgement.reason != NOT_ASKED


def _one_line(cause: str) -> str:
    return " ".join(cause.split())[:_LONGEST_CAUSE]
