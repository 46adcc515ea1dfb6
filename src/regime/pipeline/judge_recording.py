"""Saying who a judge is and what its grades cost, and recording those that a study has just used."""

import json
import math
from collections.abc import Sequence
from itertools import chain, islice
from typing import Any

import pandas as pd

from regime.audit.items import on_scale, with_keys
from regime.audit.judging.judge import Answered, Judge
from regime.audit.judging.judgements import to_judge
from regime.audit.scale import SCALES, Scale
from regime.audit.scoreboard import JudgeIdentity, JudgeSetup
from regime.generation import spending
from regime.generation.cache import Cache, is_rejection
from regime.generation.client import Client
from regime.generation.generation import answers
from regime.generation.questions import load_questions
from regime.generation.requests import digest
from regime.generation.settings import Model, StudyPlan, identity
from regime.pipeline import models
from regime.pipeline.judge_records import ID_LENGTH, JudgeInUse, add_record, id_of_grades
from regime.pipeline.project import Project
from regime.pipeline.prompting import TriedRubric, tried_rubric


def record_judges(
    project: Project, study: str, judgements: pd.DataFrame, replies: Cache
) -> dict[str, Any]:
    """Record who gave these judgements, and return the footer of their table, which names them."""
    project.judges(study).mkdir(parents=True, exist_ok=True)  # DVC needs it, even if it is empty
    in_use = {}
    for kind in judgements["kind"].unique():
        scale = SCALES[kind]
        judged = with_keys(on_scale(judgements, scale))
        judge, dollars = _who_judged(project, study, scale, judged, replies)
        grades = judged.assign(reason=judged["claim"], dollars=dollars)
        grades = grades.drop_duplicates("key").set_index("key")
        for folder in (project.judges(study), project.judge_cache(study)):
            add_record(folder, scale, judge, grades)
        spent = round(float(grades["dollars"].sum()), 10)
        in_use[kind] = JudgeInUse(id=judge.id, name=judge.name, spent=spent).model_dump()
    return {"judges": in_use} if in_use else {}


def _who_judged(
    project: Project, study: str, scale: Scale, judged: pd.DataFrame, replies: Cache
) -> tuple[JudgeIdentity, pd.Series | float]:
    """Return the judge of these rows, and the dollars that each cost, or NaN if that is unknown."""
    plan = project.params.study(study)
    if not isinstance(plan, StudyPlan):
        source = "log" if project.params.kind(study) == "gateway" else "table"
        name = f"the {source}'s {scale.judge}"
        return JudgeIdentity(id=id_of_grades(judged["value"]), name=name), math.nan
    judge = models.judge_of(project, study, plan, scale)
    judge_identity = identity_of(project, judge, tried_rubric(project, plan, scale))
    if not judge.model.price:
        return judge_identity, math.nan
    items = shown_to(judge, project, study, plan, judged)
    dollars = pd.Series(dollars_of(project, judge, list(items.values()), replies), list(items))
    return judge_identity, judged["key"].map(dollars).astype(float)


def identity_of(project: Project, judge: Judge, rubric: TriedRubric | None) -> JudgeIdentity:
    """Return a judge's name and id.

    The id follows what decides the replies, and not a price, an address or a file's name.
    """
    model = judge.model
    settings = model.model_dump(
        mode="json", include={"revision", "api", "options", "image_options"}
    )
    setup = JudgeSetup(
        model=model.name,
        settings={
            **settings,
            "tokens": judge.tokens,
            "arguments": models.serving_of(project).shaping(model),
        },
        prompt=judge.prompts.sources([judge.form.template]),
        rubric=judge.rubric,
        image_rubric=judge.image_rubric,
        rubric_is_added=judge.prompts.adds_rubric,
    )
    name = _name_of(project, model)
    if rubric:
        name += f" with {rubric.name}"
    return JudgeIdentity(id=digest(setup.model_dump())[:ID_LENGTH], name=name, setup=setup)


def _name_of(project: Project, model: Model) -> str:
    """Return the model's name, after that of its entry in `models:` if the two differ."""
    entries = project.params.entries
    names = [name for name, entry in entries.items() if identity(entry) == identity(model)]
    if not names or model.name in names:
        return model.name
    return f"{names[0]} ({model.name})"


def shown_to(
    judge: Judge, project: Project, study: str, plan: StudyPlan, judged: pd.DataFrame
) -> dict[str, Answered]:
    """Return these judged answers by key, exactly as the stage `judge` shows them."""
    raw = project.raw(study)
    generated = answers(project.read(study, "generations"), plan)
    generated = generated[generated["id"].isin(judged["id"])]
    rows, items = to_judge(judge, load_questions(raw), generated, raw, plan)
    by_answer = {(row.id, row.source): item for row, item in zip(rows, items, strict=True)}
    wanted = judged[["key", "id", "action"]].itertuples(index=False)
    return {
        key: by_answer[row_id, action]
        for key, row_id, action in wanted
        if (row_id, action) in by_answer
    }


def dollars_of(
    project: Project, judge: Judge, items: Sequence[Answered], replies: Cache
) -> list[float]:
    """Return what each item's replies cost, by their token counts. NaN if that is unknown."""

    def cost(reply: str | None) -> float:
        if reply is None or is_rejection(reply):
            return math.nan
        return judge.model.cost(spending.usage(json.loads(reply)))

    requests_by_item = [judge.requests(item) for item in items]
    client = Client(replies, models.serving_of(project), project.logs)
    costs = map(cost, client.cached([*chain(*requests_by_item)]))
    with_no_request = 0.0 if judge.model.price else math.nan  # as for an answer that equals today's
    return [sum(islice(costs, len(requests)), with_no_request) for requests in requests_by_item]
