"""Having the gateway's grader grade the sample, within its cap."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from filelock import FileLock

from regime.errors import InputError
from regime.judging.judge import COMPARER, GRADER, NOT_ASKED, Answered, Judge
from regime.judging.judgements import terms_of
from regime.llm.cache import Cache
from regime.llm.prompts import RUBRIC
from regime.llm.settings import Serving
from regime.llm.spending import Budget, money
from regime.monitor.grades import Grades
from regime.monitor.traffic import Logs, Record, Sample
from regime.runtime.endpoints import ModelEntry

_BATCH = 5000  # requests whose text is in memory at once


def run_grader(
    logs: Logs, grades: Grades, model: ModelEntry, cap: float, rubric: str = RUBRIC
) -> list[str]:
    """Grade what has no grade, the newest first so that the cap hides no recent fall.

    `cap` is dollars in any 24 hours, so running more often spends no more. Returns warnings.
    """
    if not model.base_url:
        raise InputError(f"the grader, {model.name}, needs a base_url")
    grades.make_folder()
    with FileLock(grades.folder / ".lock"):
        grades.refresh()
        waiting = [sample for sample in logs.samples[::-1] if _lacks(sample, grades, model)]
        for start in range(0, len(waiting), _BATCH):
            budget = Budget(max(cap - grades.spent_today(), 0), counts_cached=False)
            batch = waiting[start : start + _BATCH]
            if not (budget.limit and _grade(batch, logs, grades, model, budget, rubric)):
                left = sum(_lacks(sample, grades, model) for sample in waiting)
                return [
                    f"Grading stopped at its cap of {money(cap)} in 24 hours (max_grading_spend), "
                    f"with {left:,} sampled requests to go."
                ]
    if waiting and model.price is None:
        return [f"The grader, {model.name}, has no price, so max_grading_spend cannot cap it."]
    return []


def item_of(record: Record, answer: str, today: str) -> Answered:
    return Answered(
        record["prompt"]["messages"], answer, today=today, terms=terms_of(record["prompt"])
    )


def judge_for(grades: Grades, model: ModelEntry, rubric: str) -> Judge:
    return Judge(COMPARER if grades.against else GRADER, model, rubric)


def graded(
    items: Mapping[str, Answered],
    judge: Judge,
    cache: Cache,
    budget: Budget,
    serving: Serving | None = None,
) -> dict[str, tuple[float | None, str]]:
    """The grade and the reason of each item that the budget reached. An unusable reply has no grade."""
    found = judge.within(list(items.values()), cache, budget, serving)
    return {
        name: (judge.scale.values.get(own.label), own.reason)
        for name, own in zip(items, found, strict=True)
        if own.reason != NOT_ASKED
    }


def _lacks(sample: Sample, grades: Grades, model: ModelEntry) -> bool:
    unasked = any(_unasked(name, grades, model) for name in grades.keys(sample).values())
    return unasked and grades.of(sample, sample.answered) is None


def _unasked(name: str, grades: Grades, model: ModelEntry) -> bool:
    return name not in grades.by_grader and grades.unusable.get(name) != model.name


def _grade(
    batch: Sequence[Sample],
    logs: Logs,
    grades: Grades,
    model: ModelEntry,
    budget: Budget,
    rubric: str,
) -> bool:
    """Whether the budget reached them all. What was spent is stored even if the grader fails."""
    records = sorted(logs.records([sample.id for sample in batch]), key=lambda r: -r["time"])
    items = {
        name: item_of(record, answer, today)
        for record in records
        for name, answer, today in grades.to_grade(record)
        if _unasked(name, grades, model)
    }
    replies: Path = grades.folder / "replies"  # only so that a run that breaks off can resume
    given = {}
    try:
        given = graded(items, judge_for(grades, model, rubric), Cache(replies), budget)
    finally:
        if given or budget.spent:
            grades.store(model.name, budget.spent, given)
            grades.refresh()
    shutil.rmtree(replies, ignore_errors=True)
    return len(given) == len(items)
