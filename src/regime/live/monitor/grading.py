"""Has the gateway's grader grade the whole sample, within max_grading_spend."""

from filelock import FileLock

from regime.audit.judging.judge import Answered
from regime.errors import InputError
from regime.generation.settings import Serving
from regime.generation.spending import Budget, money
from regime.live.grader import Grader, items_of
from regime.live.grades import Grades
from regime.live.sample import LoggedSample
from regime.live.traffic import Logs
from regime.runtime.endpoints import ModelEntry

_BATCH = 200  # requests whose text and pictures are in memory at once


def grade_what_is_new(logs: Logs, grader_model: ModelEntry, cap: float, rubric: str) -> list[str]:
    """Grade the samples that lack grades, and return any warnings.

    The newest come first, so that the cap hides no recent fall. `cap` is dollars in any 24 hours,
    so running more often spends no more.
    """
    if not grader_model.base_url:
        raise InputError(f"the grader, {grader_model.name}, needs a base_url")
    store = logs.store
    grades = logs.grades
    journal = store.folder / "replies"
    grader = Grader(grader_model, rubric, grades.against, logs.route, store, journal, Serving())
    store.make_folder()
    with FileLock(store.folder / ".lock"):
        logs.read_grades()
        waiting = [
            sample for sample in logs.samples[::-1] if _unasked_keys(sample, grades, grader_model)
        ]
        for start in range(0, len(waiting), _BATCH):
            items = _items_to_grade(waiting[start : start + _BATCH], logs, grader_model)
            left = cap - logs.spent_today_without_pilots()
            if left > 0:
                try:
                    grader.grade(items, Budget(left, counts_cached=False))
                finally:
                    logs.read_grades()
            if any(_is_unasked(key, grades, grader_model) for key in items):
                to_go = sum(bool(_unasked_keys(sample, grades, grader_model)) for sample in waiting)
                return [
                    f"Grading stopped at its cap of {money(cap)} in 24 hours (max_grading_spend), "
                    f"with {to_go:,} sampled requests to go."
                ]
    if waiting and grader_model.price is None:
        return [
            f"The grader, {grader_model.name}, has no price, so max_grading_spend cannot cap it."
        ]
    return []


def _items_to_grade(
    samples: list[LoggedSample], logs: Logs, grader_model: ModelEntry
) -> dict[str, Answered]:
    items: dict[str, Answered] = {}
    for sample in samples:
        record = logs.reader.at(sample.place) if sample.place else None
        if record:
            items |= items_of(record, logs.grades, _unasked_keys(sample, logs.grades, grader_model))
    return items


def _unasked_keys(sample: LoggedSample, grades: Grades, grader_model: ModelEntry) -> set[str]:
    """Return the keys of a sample's answers that this grader should be asked about."""
    keys = {key for key in grades.keys(sample).values() if _is_unasked(key, grades, grader_model)}
    if keys and grades.of(sample, sample.answers):  # people or callers have graded them all
        return set()
    return keys


def _is_unasked(key: str, grades: Grades, grader_model: ModelEntry) -> bool:
    """Whether an answer has no grade, and this grader has not already failed to give it one."""
    return key not in grades.by_grader and grades.unusable.get(key) != grader_model.name
