"""Asking a judge that the study does not use, about the labelled answers alone."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from regime.audit.judging.judge import COMPARER, GRADER, JUDGE, NOT_ASKED, Answered, Judge
from regime.audit.judging.judgements import terms_of
from regime.audit.scale import RISK
from regime.errors import InputError
from regime.generation.settings import Model, StudyPlan
from regime.generation.spending import Budget
from regime.pipeline import models
from regime.pipeline.auditing import Audit
from regime.pipeline.chats import chats_of
from regime.pipeline.comparing import labels_of, named_folder, records_of
from regime.pipeline.judge_recording import dollars_of, identity_of, shown_to
from regime.pipeline.judge_records import GRADE_COLUMNS, add_record, dollars_in, judge_in_use
from regime.pipeline.prompting import TriedRubric, prompts_of, rubric_of, tried_rubric
from regime.pipeline.replies import StageReplies


class NamedJudges:
    """The judges that a command names: each of its models with each of its rubrics.

    Where it names no model, or no rubric, the study's own is used.
    """

    def __init__(
        self,
        audit: Audit,
        model_names: Sequence[str],
        rubrics: Sequence[TriedRubric],
        max_spend: float | None = None,
    ) -> None:
        self._audit = audit
        self._project = audit.project
        settings = audit.project.params.study(audit.study)
        self._plan = settings if isinstance(settings, StudyPlan) else None
        usual_rubric = tried_rubric(self._project, self._plan, audit.scale) if self._plan else None
        self._rubrics: list[TriedRubric | None] = [*rubrics] or [usual_rubric]
        self._models = self._models_named(model_names)
        self.budget = self._budget(max_spend)
        self.unasked = 0  # answers that the budget did not reach

    def ask(self) -> None:
        """Have each judge grade the labelled answers that it has not yet, and record its grades."""
        keys = set(labels_of(self._audit)["key"])
        for model in self._models:
            for rubric in self._rubrics:
                self._ask(self._judge(model, rubric), rubric, keys)

    def _ask(self, judge: Judge, rubric: TriedRubric | None, keys: set[str]) -> None:
        """Ask one judge for the grades that it lacks, within the budget, and update its record."""
        audit = self._audit
        identity = identity_of(self._project, judge, rubric)
        items = self._items(judge, keys)
        on_record = self._usable_on_record(identity.id, keys)
        wanted = [key for key in sorted(items) if key not in on_record.index]

        replies = StageReplies(self._project, audit.study, "judge")
        serving = models.serving_of(self._project)
        judgements = judge.within([items[key] for key in wanted], replies, self.budget, serving)
        new_grades = pd.DataFrame(
            {
                "value": [judge.scale.values.get(judgement.label) for judgement in judgements],
                "reason": [judgement.reason for judgement in judgements],
            },
            index=wanted,
        )
        reached = new_grades["reason"] != NOT_ASKED
        self.unasked += int((~reached).sum())

        # Every grade is priced anew, since the entry's price may have changed.
        grades = pd.concat([on_record[["value", "reason"]], new_grades[reached]])
        dollars = dollars_of(self._project, judge, list(items.values()), replies)
        priced = pd.Series(dollars, list(items), dtype=float).reindex(grades.index)
        grades["dollars"] = priced.fillna(on_record["dollars"].astype(float))
        add_record(named_folder(audit), audit.scale, identity, grades)

    def _usable_on_record(self, judge_id: str, keys: set[str]) -> pd.DataFrame:
        """Return the usable grades that this judge has already given to these answers."""
        records = {judge.id: grades for judge, grades in records_of(self._audit, keys)}
        grades = records.get(judge_id, pd.DataFrame(columns=GRADE_COLUMNS))
        return grades.dropna(subset="value")

    def _models_named(self, names: Sequence[str]) -> list[Model]:
        if names:
            return [self._project.params.entry(name, "--judge") for name in names]
        if self._plan is None:
            raise InputError(
                f"--rubric needs a model to follow it, and {self._audit.study} has none: "
                "add --judge MODEL, with an entry of `models:`"
            )
        return [self._usual_judge().model]

    def _judge(self, model: Model, rubric: TriedRubric | None) -> Judge:
        usual = self._usual_judge() if self._plan else self._judge_of_table(model)
        return models.following(replace(usual, model=model), rubric)

    def _usual_judge(self) -> Judge:
        assert self._plan
        return models.judge_of(self._project, self._audit.study, self._plan, self._audit.scale)

    def _judge_of_table(self, model: Model) -> Judge:
        """Make a judge for a study whose grades came with its table, so that it has none to copy."""
        prompts = prompts_of(self._project, self._audit.study)
        if self._audit.scale is RISK:
            return Judge(JUDGE, model, rubric_of(self._project, "text"), prompts=prompts)
        is_pairwise = (self._audit.judged["reference"] != "").any()
        form = COMPARER if is_pairwise else GRADER
        return Judge(form, model, rubric_of(self._project, "correctness"), prompts=prompts)

    def _items(self, judge: Judge, keys: set[str]) -> dict[str, Answered]:
        """Return the answers that have these keys, as this judge is to be shown them."""
        audit = self._audit
        judged = audit.judged[audit.judged["key"].isin(keys)]
        if self._plan:
            return shown_to(judge, self._project, audit.study, self._plan, judged)
        # The audit's own questions have the reference written below them.
        judgements = self._project.read(audit.study, "judgements")
        questions = judgements.drop_duplicates("id").set_index("id")["question"]
        chats = chats_of(self._project, audit.study, set(judged["id"]))
        items = {}
        for row in judged[judged["answer"] != ""].itertuples():
            request = chats[row.id].request if row.id in chats else {}
            question = request.get("messages") or questions[row.id]
            if question:
                terms = terms_of(request)
                items[row.key] = Answered(question, row.answer, today=row.reference, terms=terms)
        if not items:
            raise InputError(
                f"{audit.study} has no text for a model to judge. A table needs `input.text` and "
                "<action>.answer columns, and a gateway `keep_text: sampled`"
            )
        return items

    def _budget(self, max_spend: float | None) -> Budget:
        """Return a budget for this run alone if one is given, or else what the study has left."""
        if max_spend is not None:
            budget = Budget(max_spend, counts_cached=False)
        elif self._plan:
            budget = Budget(self._plan.max_spend, self._spent_by_study())
        else:
            budget = Budget()
        unpriced = [model.name for model in self._models if model.base_url and not model.price]
        if budget.limit is not None and unpriced:
            raise InputError(f"max_spend needs the price of {', '.join(unpriced)}; [0, 0] is free")
        return budget

    def _spent_by_study(self) -> float:
        """Return the dollars spent on the study's answers, and on every judge of them."""
        project = self._project
        study = self._audit.study
        spent = float(project.about(study, "generations").get("spent", 0))
        for audit in Audit.every(project, study):
            spent += judge_in_use(project, study, audit.scale).spent
            spent += dollars_in(named_folder(audit))
        return spent
