"""Compute signals and costs from the generations. A study with no language model has its own."""

import pandas as pd

from regime.generation.features import FEATURES, features
from regime.generation.questions import load_questions
from regime.pipeline.project import Project
from regime.pipeline.replies import StageReplies
from regime.studies.questions import QuestionStudy


def run(project: Project, study: str) -> None:
    settings = project.params.study(study)
    raw = project.raw(study)
    embeddings = StageReplies(project, study, "features")
    generations = project.read(study, "generations")
    table = generations[["id"]]
    if isinstance(settings, QuestionStudy):
        table = features(load_questions(raw), generations, settings, settings.flagged, embeddings)
        if not settings.counts_words:
            table = table.drop(columns="input.words")
        first_action = next(iter(settings.answerers))
        answers: pd.Series = generations[generations["source"] == first_action].set_index("id")[
            "answer"
        ]
        table = table.join(settings.oracles(raw, answers.loc[table["id"]]), on="id")
    project.write(study, "features", table, FEATURES)
    embeddings.publish()
