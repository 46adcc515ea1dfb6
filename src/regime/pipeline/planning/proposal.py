"""The study that suits a user's file and models: its rows, candidates, baseline and scorer."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from regime.errors import InputError
from regime.generation import logged
from regime.generation.generation import request
from regime.generation.prompts import Prompts
from regime.generation.questions import Question
from regime.generation.requests import ModelRequest
from regime.importers.sources.datasets import Role
from regime.importers.sources.reading import Reading, read
from regime.pipeline.params import checked
from regime.pipeline.planning.models_file import ModelsFile
from regime.pipeline.planning.rules import rule_for
from regime.pipeline.templates import template_folder
from regime.runtime.endpoints import ModelEntry
from regime.selection.request import SelectionRequest
from regime.studies.questions import OwnQuestions

_DEFAULT_ROWS = 2000  # about what certifies a drop of two points
_FEWEST_CANDIDATES = 2


@dataclass(frozen=True)
class Proposal:
    """A study for one file. Each part is worked out when first needed, and may raise InputError."""

    source: Path
    reading: Reading
    models_file: ModelsFile
    reading_settings: dict[str, Any]  # the study's settings that say how the file is read

    @classmethod
    def of(
        cls, source: Path, models: Path | None, columns: Mapping[Role, str], limit: int | None
    ) -> Self:
        """Read the models' file and a sample of the source. Refuse a source that is mostly unusable."""
        models_file = ModelsFile.read(models)
        settings: dict[str, Any] = {"columns": dict(columns)} if columns else {}
        reading = read(source, columns, limit or _DEFAULT_ROWS, shuffle=True)
        if reading.drawn < reading.requests:
            if limit or models or reading.shape.shuffled:
                settings |= {"limit": reading.drawn, "shuffle": True}
            else:  # local models cost nothing, so a table that was made for them is read whole
                reading = read(source, columns)
        reading.check_stands_for(source)
        return cls(source, reading, models_file, settings)

    @property
    def models(self) -> dict[str, ModelEntry]:
        return self.models_file.models

    @property
    def baseline(self) -> str | None:
        return self.models_file.baseline or self.answered_by

    @cached_property
    def logged_models(self) -> Counter[str]:
        """How many of the file's answers each model gave. "" counts those that name no model."""
        return Counter(entry.model for entry in self.reading.entries if entry.reply)

    @cached_property
    def answered_by(self) -> str | None:
        """The key of the model for which the file's own answers stand, if there is one.

        That is the baseline, if it gave any. Where no baseline is named, it is the one that gave most.
        """
        columns = self.reading_settings.get("columns", ())
        has_replies = self.reading.shape.logged or "reply" in columns
        if not (self.models_file.is_users and has_replies and self.logged_models):
            return None
        if baseline := self.models_file.baseline:
            return str(baseline) if self._gave_answers(baseline) else None
        return self._commonest_author()

    def _gave_answers(self, key: str) -> bool:
        """Whether the file's answers include this model's. If it names no model, they all are."""
        names = list(self.logged_models)
        if not any(names):  # beside named ones, unnamed answers may be any model's
            return True
        return any(key in logged.authors(name, self.models) for name in names)

    def _commonest_author(self) -> str | None:
        """Return the key of the model that gave most answers. Without references, it must be listed."""
        name, _ = self.logged_models.most_common(1)[0]
        authors = logged.authors(name, self.models)
        if authors:
            # One model may be listed twice, as a candidate and as the grader.
            others = [key for key in authors if key != self.models_file.grader]
            return str((others or authors)[0])
        if not any(entry.answers for entry in self.reading.entries):
            raise InputError(
                f"{self.source}: most of its answers are by {name or 'no named model'}, which the "
                f"models' file does not list. {logged.ALIAS_ADVICE} Or name today's model with `baseline: KEY`"
            )
        return None

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The study's block of params.yaml, without its kind, source and max_spend."""
        scorer = self._scorer()
        if self._suits_papers_actions and isinstance(scorer, str):
            return self.reading_settings | {"scorer": scorer}
        settings = dict(self.reading_settings)
        if self.answered_by:
            settings["answered_by"] = self.answered_by
        return settings | {"candidates": self._candidates(), "scorer": scorer}

    @property
    def _suits_papers_actions(self) -> bool:
        """Whether the file has plain questions, and the user has named no models for them."""
        return not self.models_file.is_users and not self.reading.entries[0].messages

    def _candidates(self) -> list[str]:
        """Return the models to compare, cheapest first. The grader is one only if it must be."""
        grader = self.models_file.grader
        grader_competes = grader == self.baseline or len(self.models) <= _FEWEST_CANDIDATES
        candidates = [key for key in self.models if key != grader or grader_competes]
        return sorted(candidates, key=lambda key: sum((self.models[key].price or ())[:2]))

    def _scorer(self) -> str | dict[str, str]:
        """Return the study's `scorer`: a rule's name if one can do the job, or else the grader."""
        entries = self.reading.entries
        grader = self.models_file.grader
        references = [entry.answers[0] for entry in entries if entry.answers]
        if references:
            rule = rule_for(references)
            if all(entry.choices for entry in entries):
                return "choice"
            if self._suits_papers_actions:
                return rule or "normalised"
            if rule and (len(references) == len(entries) or not grader):
                return rule
        if not grader:
            reason = "it has no references"
            if references:
                reason = "its references are too long to compare by a rule"
            raise InputError(
                f"{self.source}: {reason}, so a model must grade the answers. Add one to the models' "
                "file, and name it there with `grader: KEY`"
            )
        if self.baseline and not references:
            return {"grader": grader, "against": self.baseline}
        return {"grader": grader}

    @cached_property
    def study(self) -> OwnQuestions:
        """The study, as the pipeline will read it from `settings`."""
        return checked(OwnQuestions, self.settings, "studies", "mine", context=self.models)

    @cached_property
    def questions(self) -> list[Question]:
        """The study's questions. Making them adds to the reading's counts of what is left out."""
        with TemporaryDirectory() as raw:
            questions = self.study.questions(self.reading, str(self.source), Path(raw))
            return self.study.checked(questions)

    @cached_property
    def standing_replies(self) -> dict[str, str]:
        """The file's replies that stand for those of `answered_by`, by the question's id."""
        return logged.standing(self.questions, self.study)

    def check_goal(self, asked: SelectionRequest) -> None:
        """Refuse a goal that these questions cannot test."""
        self.study.check_goal(self.questions, asked.floors, asked.deadlines)

    @property
    def first_answerer(self) -> str:
        return next(iter(self.study.answerers))

    def first_request(self, question: Question) -> ModelRequest:
        """Return the request that `first_answerer` will be sent for a question."""
        return request(self.first_answerer, question, self.study, self._prompts, Path(), str)

    @cached_property
    def _prompts(self) -> Prompts:
        return Prompts([template_folder() / "prompts"])
