"""What a study's models were sent and what they replied, for the people and judges of an audit."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from regime.gateway.reading import Reader
from regime.gateway.records import choice_of
from regime.generation.generation import answers, shared_request
from regime.generation.questions import load_questions
from regime.live.traffic import Logs
from regime.pipeline.project import Project
from regime.pipeline.prompting import prompts_of
from regime.runtime.replies import Reply
from regime.studies.gateway import GatewayLog
from regime.studies.questions import QuestionStudy


class ShownChat(NamedTuple):
    """One input's request, and what each action replied."""

    request: dict[str, Any]
    replies: dict[str, Reply]  # each action's choice
    context: str = ""  # the question's own, where only `retrieve` was given it


def chats_of(project: Project, study: str, ids: Collection[str]) -> dict[str, ShownChat]:
    """Return these inputs' chats, by id. A table has none, nor has a request whose log was deleted."""
    settings = project.params.study(study)
    if isinstance(settings, QuestionStudy):
        return _of_questions(project, study, settings, ids)
    if not isinstance(settings, GatewayLog):
        return {}
    records = Logs(Reader(Path(str(project.locate(study)))), route=settings.route).records(ids)
    return {
        record["id"]: ShownChat(
            record["prompt"],
            {call["action"]: choice_of(call) for call in record["calls"] if "answer" in call},
        )
        for record in records
        if "prompt" in record
    }


def _of_questions(
    project: Project, study: str, plan: QuestionStudy, ids: Collection[str]
) -> dict[str, ShownChat]:
    """Rebuild these questions' requests from the prompts, and add each action's stored reply."""
    raw = project.raw(study)
    prompts = prompts_of(project, study)
    chats = {}
    for question in load_questions(raw):
        if question.id in ids:
            context = question.context if plan.retrieves else ""
            chats[question.id] = ShownChat(
                shared_request(question, plan, prompts, raw), {}, context
            )
    answered = answers(project.read(study, "generations"), plan)
    for row in answered[answered["id"].isin(chats)].itertuples():
        chats[row.id].replies[row.source] = json.loads(row.reply)["choices"][0]
    return chats
