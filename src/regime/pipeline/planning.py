"""The study that suits a user's file and models, its gateway, and what `regime init` says of them."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from regime.errors import InputError
from regime.gateway.settings import Settings, read_document
from regime.judging.judge import COMPARER, GRADER, Judge
from regime.judging.judgements import answered
from regime.llm import logged
from regime.llm.generation import request
from regime.llm.prompts import Prompts
from regime.llm.questions import Question
from regime.llm.requests import BYTES_A_TOKEN
from regime.llm.settings import LONG_REPLY
from regime.llm.spending import money
from regime.models.apis import APIS
from regime.models.dialect import Dialect
from regime.pipeline.params import checked
from regime.runtime import replies
from regime.runtime.endpoints import ModelEntry, token_counts
from regime.runtime.price_notes import price_notes
from regime.runtime.scoring import parse
from regime.selection.request import Request
from regime.sources import reading
from regime.sources.reading import Reading
from regime.studies.questions import OwnQuestions

ROWS = 2000  # about what certifies a drop of two points
# Local ones, so that nothing is spent before the user has chosen.
_STARTING = {
    "models": {
        "small": {"name": "Qwen/Qwen2.5-3B-Instruct"},
        "large": {"name": "Qwen/Qwen2.5-7B-Instruct"},
    },
    "grader": "large",
}
_SHORT = 5  # words, up to which a rule can compare an answer with its reference
_NEARLY_ALL = 0.95
_USUAL_ANSWER, _USUAL_GRADE = 300, 50  # tokens
_SHOWN = 200  # characters of each text in the request that is shown


@dataclass(frozen=True)
class Proposal:
    source: Path
    found: Reading
    team: dict[str, Any]  # models.yaml
    given: bool  # whether the user gave one
    keys: dict[str, Any]  # of the study, that say how the file is read

    @classmethod
    def of(
        cls, source: Path, models: Path | None, columns: Mapping[Any, str], limit: int | None
    ) -> "Proposal":
        team = _team(models) if models else _STARTING
        keys: dict[str, Any] = {"columns": dict(columns)} if columns else {}
        found = reading.read(source, columns, limit or ROWS, shuffle=True)
        if found.drawn < found.requests and not (limit or models or found.shape.shuffled):
            found = reading.read(source, columns)  # local models, on a table made for them
        elif found.drawn < found.requests:
            keys |= {"limit": found.drawn, "shuffle": True}
        found.check_stands_for(source)
        return cls(source, found, team, bool(models), keys)

    @cached_property
    def models(self) -> dict[str, ModelEntry]:
        return {key: ModelEntry.model_validate(own) for key, own in self.team["models"].items()}

    @cached_property
    def answered_by(self) -> str | None:
        """The baseline, if it gave the logged answers; without one, the model that gave most."""
        entries, named = self.found.entries, self.team.get("baseline")
        if not self.given or not (
            self.found.shape.logged or "reply" in self.keys.get("columns", ())
        ):
            return None
        if not (names := self._logged_models):
            return None
        commonest = names.most_common(1)[0][0]
        keys = (
            [named]
            if named
            else sorted(self.models, key=lambda key: key == self.team.get("grader"))
        )
        if named and not any(names):  # beside named ones, unnamed answers may be any model's
            return str(named)
        for name in names if named else [commonest]:
            for key in keys:
                if key in logged.authors(name, self.models):
                    return str(key)
        if not named and not any(entry.answers for entry in entries):
            raise InputError(
                f"{self.source}: most of its answers are by {commonest or 'no named model'}, which the "
                f"models' file does not list. {logged.ALIAS_ADVICE} Or name today's model with `baseline: KEY`"
            )
        return None

    @cached_property
    def _logged_models(self) -> Counter[str]:
        return Counter(entry.model for entry in self.found.entries if entry.reply)

    def check_goal(self, asked: Request) -> None:
        self._plan.check_goal(self._questions, asked.floors, asked.deadlines)

    @property
    def baseline(self) -> str | None:
        return self.team.get("baseline") or self.answered_by

    @cached_property
    def study(self) -> dict[str, Any]:
        """Its block of params.yaml, less its source."""
        scorer, entries = self._scorer(), self.found.entries
        if not self.given and isinstance(scorer, str) and not entries[0].messages:
            return self.keys | {"scorer": scorer}  # the paper's actions
        grader = self.team.get("grader")
        needed = grader == self.baseline or len(self.models) < 3
        candidates = [key for key in self.models if key != grader or needed]
        candidates.sort(key=lambda key: sum((self.models[key].price or ())[:2]))
        by = {"answered_by": self.answered_by} if self.answered_by else {}
        return self.keys | by | {"candidates": candidates, "scorer": scorer}

    @cached_property
    def max_spend(self) -> int | None:
        """Twice what it would cost if every reply ran to its limit, so only a surprise stops it."""
        return (
            max(math.ceil(2 * sum(self._bills(LONG_REPLY).values())), 5) if self._priced else None
        )

    def gateway(self, study: str) -> dict[str, Any] | None:
        """It serves the study's models, and has the grader watch a sample."""
        if not self.given:
            return None
        models = {}
        for port, (key, entry) in enumerate(self.team["models"].items(), start=8001):
            local = {"name": self.models[key].name, "base_url": f"http://127.0.0.1:{port}/v1"}
            models[key] = entry if self.models[key].base_url else local | _as_mapping(entry)
        sample = {"sample": "2%"} if self.team.get("grader") else {}
        own = {key: value for key, value in self.team.items() if key != "baseline"}
        return {
            "format": 1,
            **sample,
            **own,
            "controller": f"reports/{study}/controller.json",
            "models": models,
        }

    def account(self) -> Iterator[str]:
        """What was understood, one request as it will be sent, and the likely spend."""
        plan, questions = self._plan, self._questions
        yield from self.found.notes
        groups = {q.group for q in questions if q.group}
        chats = [q for q in questions if q.messages]
        counted = {
            "have tools": sum(bool(q.tools) for q in questions),
            "have several turns": sum(
                sum(m["role"] == "user" for m in q.conversation) > 1 for q in chats
            ),
            "have a reference": sum(bool(q.answers) for q in questions),
        }
        facts = [f"{count:,} {what}" for what, count in counted.items() if count]
        alone = sum(not q.group for q in questions)
        facts += [f"they fall into {len(groups) + alone:,} groups"] * (
            len(groups) + alone < len(questions)
        )
        if facts:
            yield f"Of the {len(questions):,} requests, {'; '.join(facts)}."
        yield f"Candidates: {', '.join(plan.answering)}. " + (
            f"Today's model is {self.baseline}."
            if self.baseline
            else "The baseline will be the most accurate."
        )
        yield from price_notes(self.models)
        yield from self._about_answers()
        yield f"Scoring: {self._scoring()}."
        first = next(iter(plan.answerers))
        shown = next((q for q in questions if q.tools), questions[0])
        body = replace(request(first, shown, plan, self._prompts, Path(), str), image=None)
        image = ", with its image" * bool(shown.image and not shown.messages)
        yield f"\nRequest {shown.id}, as {first} will be sent it{image}:"
        sent = APIS[body.model.api].request(body.sent(Dialect()))
        yield json.dumps(_shortened(sent), indent=1, ensure_ascii=False)
        yield f"\n{self._estimate()}"

    def _scorer(self) -> Any:
        entries, grader = self.found.entries, self.team.get("grader")
        references = [entry.answers[0] for entry in entries if entry.answers]
        rule = _rule(references) if references else None
        if references and all(entry.choices for entry in entries):
            return "choice"
        if not self.given and references and not entries[0].messages:
            return rule or "normalised"
        if rule and (len(references) == len(entries) or not grader):
            return rule
        if not grader:
            why = (
                "its references are too long to compare by a rule"
                if references
                else "it has no references"
            )
            raise InputError(
                f"{self.source}: {why}, so a model must grade the answers. Add one to the models' "
                "file, and name it there with `grader: KEY`"
            )
        return {"grader": grader} | (
            {"against": self.baseline} if self.baseline and not references else {}
        )

    def _about_answers(self) -> Iterator[str]:
        questions, action = self._questions, self.answered_by
        if names := [
            f"{name} ({count:,})" for name, count in self._logged_models.most_common() if name
        ]:
            yield f"Its answers are by {', '.join(names)}."
        if action and not names:
            yield f"The file names no model, so its answers are taken to be {action}'s."
        if action:
            own = [json.loads(reply) for reply in self._standing.values()]
            rest = f"; it will be asked the other {len(questions) - len(own):,}" * (
                len(own) < len(questions)
            )
            yield f"{len(own):,} of them stand for {action}'s, which is not paid for those{rest}."
            if uncounted := sum(not reply["usage"] for reply in own):
                yield f"{uncounted:,} have no token counts, which will be estimated."
            if cut := sum(reply["choices"][0]["finish_reason"] == "length" for reply in own):
                yield f"{cut:,} were cut off when they were logged, and stand as they are."
        elif self.found.shape.logged and self.given:
            advice = f" {logged.ALIAS_ADVICE}" if names else ""
            yield f"None is the baseline's, so every candidate is asked.{advice}"

    def _scoring(self) -> str:
        scorer = self.study["scorer"]
        if isinstance(scorer, str):
            return f"each answer is compared with its reference, by the rule `{scorer}`"
        if self._plan.against:
            return (
                f"{scorer['grader']} says whether each answer is as good as {self._plan.against}'s"
            )
        return f"{scorer['grader']} grades each answer, by its reference or else by labeling/rubric-correctness.md"

    def _estimate(self) -> str:
        if not self._priced:
            return "The spend cannot be estimated or capped, since not every model has a `price`."
        bills = self._bills()
        parts = ", ".join(f"{money(cost)} for {name}" for name, cost in bills.items() if cost)
        return (
            f"Estimated spend: about {money(sum(bills.values()))}{f' ({parts})' * bool(parts)}. Models "
            f"that reason cost more; the study stops at its max_spend of {money(self.max_spend or 0)}."
        )

    def _bills(self, longest: int | None = None) -> dict[str, float]:
        """Dollars for each model, if answers are as long as the file's; or as `longest`."""
        plan, bills = self._plan, Counter[str]()
        judge = plan.grader and Judge(COMPARER if plan.against else GRADER, plan.grader)
        replied = {entry.id: entry.reply for entry in self.found.entries if entry.reply}

        def pay(name: str, model: ModelEntry, read: float, written: float) -> None:
            usage = {"prompt_tokens": read, "completion_tokens": max(longest or 0, written)}
            bills[name] += model.cost(usage)  # type: ignore[assignment]

        for q in self._questions:
            reply, first = replied.get(q.id), next(iter(plan.answerers))
            said = replies.answer(reply["choices"][0]) if reply else "".join(q.answers[:1])
            read, written = token_counts(reply and reply["usage"])
            if math.isnan(read + written):
                read = request(first, q, plan, self._prompts, Path(), str).size / BYTES_A_TOKEN
                written = len(said) / BYTES_A_TOKEN or _USUAL_ANSWER
            for name, model in plan.answerers.items():
                if name != plan.answered_by or q.id not in self._standing:
                    pay(name, model, read, written)
            if judge:
                like = "x" * (len(said) or _USUAL_ANSWER * BYTES_A_TOKEN)
                shown = judge.requests(answered(judge.form, q, like, Path(), like.upper()))
                for own in shown * (len(plan.answerers) - bool(plan.against)):
                    pay("grading", judge.model, own.size / BYTES_A_TOKEN, _USUAL_GRADE)
        return dict(bills)

    @property
    def _priced(self) -> bool:
        return all(model.price for model in self._plan.used.values())

    @cached_property
    def _plan(self) -> OwnQuestions:
        return checked(OwnQuestions, self.study, "studies", "mine", context=self.models)

    @cached_property
    def _questions(self) -> list[Question]:
        with TemporaryDirectory() as raw:
            return self._plan.checked(self._plan.questions(self.found, str(self.source), Path(raw)))

    @cached_property
    def _standing(self) -> dict[str, str]:
        return logged.standing(self._questions, self._plan)

    @cached_property
    def _prompts(self) -> Prompts:
        return Prompts([template() / "prompts"])


def template() -> Path:
    """A wheel carries the checkout's own files; an editable install reads them in place."""
    package = Path(__file__).parent.parent
    return package / "template" if (package / "template").is_dir() else package.parent.parent


def _team(path: Path) -> dict[str, Any]:
    """A gateway's file without its controller, and with `baseline`."""
    team = read_document(path)
    keys = {key: value for key, value in team.items() if key != "baseline"}
    models = Settings.checked({"controller": "", **keys}, path).models
    if team.get("baseline") not in (None, *models):
        raise InputError(f"{path}: baseline: {team['baseline']} is not one of {', '.join(models)}")
    if len(models) < 2:
        raise InputError(f"{path}: models: give at least two, to choose between")
    return team


def _rule(references: list[str]) -> str | None:
    """The scorer that suits them, if any does."""

    def numeric(text: str) -> bool:
        last = text.rpartition("####")[2]  # as GSM8K ends its working
        last = re.sub(r",(?=\d{3}\b)", "", last.strip())
        return parse(last, "number") == parse(last, "caseless")

    def is_call(text: str) -> bool:
        return text.endswith("})") and "({" in text

    def short(text: str) -> bool:
        return len(text.split()) <= _SHORT or is_call(text)

    if all(parse(reference, "json") and not is_call(reference) for reference in references):
        return "json"
    if all(map(numeric, references)):
        return "number"
    return "normalised" if sum(map(short, references)) >= _NEARLY_ALL * len(references) else None


def _as_mapping(entry: Any) -> dict[str, Any]:
    return {key: own for key, own in entry.items() if own} if isinstance(entry, dict) else {}


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(own) for key, own in value.items()}
    if isinstance(value, list):
        return list(map(_shortened, value))
    long = isinstance(value, str) and len(value) > _SHOWN
    return f"{value[:_SHOWN]}… ({len(value):,} characters)" if long else value
