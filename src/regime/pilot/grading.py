"""The pilot's calls to its grader. Each reply is on disk as it comes, so a kill makes it pay for none twice."""

import io
import json
import shutil
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import redirect_stderr, suppress
from pathlib import Path
from typing import Any

from regime.gateway.orders import folder_of
from regime.gateway.sessions import digest
from regime.gateway.settings import Settings
from regime.judging.judge import Answered
from regime.llm.cache import Cache
from regime.llm.settings import Serving
from regime.llm.spending import Budget
from regime.monitor.grader import graded, item_of, judge_for
from regime.monitor.grades import Grades
from regime.pilot.sampled import Drawn

_AT_ONCE = 8  # which is also the most that a kill can cut off


class Journal(Cache):
    """A cache for one batch, a line a reply."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._path = folder / "replies.jsonl"

    def get_json(self, keys: Collection[str]) -> dict[str, str]:
        found = {}
        for line in self._path.read_text().splitlines() if self._path.exists() else ():
            with suppress(ValueError):  # a kill cut it off
                key, reply = json.loads(line)
                found[key] = reply
        return {key: found[key] for key in keys if key in found}

    def put(self, key: str, reply: Mapping[str, Any]) -> str:
        with self._path.open("a") as lines:
            lines.write("\n" + json.dumps([key, text := json.dumps(reply)]))
        return text

    def put_rejected(self, rejections: Mapping[str, Mapping[str, Any]]) -> None:
        """They cost nothing."""


def own_files(route: Settings, grades: Grades, after: str) -> list[Path]:
    """The batches that this route's pilot has stored since the one of that name."""
    return sorted(
        path
        for path in grades.folder.glob(f"grades-*-{digest(route.name)}.json")
        if path.name > after
    )


def grade(
    wanted: Sequence[tuple[Drawn, Sequence[str]]],
    route: Settings,
    grades: Grades,
    cap: float,
    rubric: str,
) -> None:
    """These models' answers, the oldest first, as far as `cap` dollars go. They are stored with the log's grades."""
    assert route.grader
    items: dict[str, Answered] = {}
    for drawn, models in wanted:
        keys = grades.keys(drawn.sample)
        needed = {keys.get(model) for model in drawn.differing(models)} - {
            *grades.by_grader,
            *grades.unusable,
        }
        if "prompt" in drawn.record:
            asked = grades.to_grade(drawn.record)
            items |= {
                key: item_of(drawn.record, *answers) for key, *answers in asked if key in needed
            }
    folder, model = folder_of(route) / "journal", route.models[route.grader]
    if not items or not (cap > 0 or folder.exists() or not any(model.price or ())):
        return
    judge, budget = judge_for(grades, model, rubric), Budget(cap)
    serving = Serving(concurrency=_AT_ONCE, retries=2)
    # If this fails, the journal stays, and the next try counts what it holds.
    with redirect_stderr(io.StringIO()):  # or every look would draw a progress bar
        given = graded(items, judge, Journal(folder), budget, serving)
    if given or budget.spent:
        grades.make_folder()
        grades.store(model.name, budget.spent, given, f"{time.time_ns():020}-{digest(route.name)}")
    shutil.rmtree(folder)
