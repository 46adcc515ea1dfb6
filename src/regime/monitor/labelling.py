"""The sample as items for the labelling page, a round of requests at a time.

A round is stored, so that a restart resumes it and a second annotator gets the same requests.
Nothing about a request but its time puts it in one, so those with labels are still a random sample.
"""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from regime import formats, storage
from regime.errors import InputError
from regime.llm.conversations import transcript
from regime.monitor.grades import Grades
from regime.monitor.traffic import Logs, Record, mark

_SIZE = 100


class Round(NamedTuple):
    path: Path
    opened_by: str
    requests: list[str]


def items_to_label(
    logs: Logs,
    grades: Grades,
    annotator: str,
    size: int | None = None,
    *,
    new: bool = False,
    awaited: Sequence[str] = (),
) -> pd.DataFrame:
    """The annotator's unfinished round; or else a colleague's latest, unless `new`; or else a new one.

    If a pilot has `awaited` any, the round is of those, in that order.
    """
    keys = {s.id: own for s in logs.samples[::-1] if (own := {*grades.keys(s).values()})}
    if awaited:
        differing = {own.id for own in logs.samples if len(set(own.marks)) > 1}
        keys = {
            request: keys[request]
            for request in awaited
            if request in keys and request in differing
        }
    if not any(any(sample.marks) for sample in logs.samples):
        raise InputError(
            "no sampled request has its text in the log; in the gateway's file, set `sample` above 0 "
            "and `keep_text: sampled`"
        )
    done = set(grades.labels["key"][grades.labels["annotator"] == annotator])
    rounds = _rounds(grades)
    taken = {request for own in rounds for request in own.requests}

    def waits(request: str) -> bool:
        return request in keys and not keys[request] <= done

    free = [request for request in keys if request not in taken and waits(request)]

    def begun(among: list[Round], labelled: set[str]) -> list[Round]:
        return [own for own in among if any(keys.get(r, set()) & labelled for r in own.requests)]

    unfinished = [own for own in rounds if any(map(waits, own.requests))]
    resumed = [own for own in unfinished if own.opened_by == annotator]
    if not new:
        # A colleague's latest labels come before a round that they have only opened.
        latest = [*rounds[-1:], *begun(rounds, set(grades.labels["key"]))[-1:]]
        shared = [own for own in latest if own in unfinished] or ([] if free else unfinished)
        resumed = begun(unfinished, done) or resumed or shared
    elif unfinished and not resumed and not free:
        raise InputError(
            "every sampled request is in a colleague's round already; without --new, you label the same ones"
        )
    fresh = Round(grades.folder / f"round-{time.time_ns()}.json", annotator, [])
    path, opened_by, stored = resumed[-1] if resumed else fresh
    requests = [request for request in stored if request in keys]
    size = size or len(requests) or _SIZE
    if added := free[: max(size - len(requests), 0)]:
        about = {"format": formats.LABELLING_ROUND, "opened_by": opened_by}
        grades.make_folder()
        storage.write_json(path, about | {"requests": stored + added})
    shown = _first_waiting(requests + added, size, waits)
    records = {record["id"]: record for record in logs.records(shown)}
    return pd.DataFrame([item for request in shown for item in _items(records[request], grades)])


def _rounds(grades: Grades) -> list[Round]:
    """The oldest first."""
    paths = (path for folder in grades.folders for path in folder.glob("round-*.json"))
    rounds = []
    for path in sorted(paths, key=lambda path: path.name):
        stored = storage.read_json(path, formats.LABELLING_ROUND)
        rounds.append(Round(path, stored.get("opened_by", ""), stored.get("requests", [])))
    return rounds


def _first_waiting(requests: list[str], size: int, waits: Callable[[str], bool]) -> list[str]:
    """A round that is larger than was asked for comes in parts."""
    parts = (requests[start : start + size] for start in range(0, len(requests), size))
    return next((part for part in parts if any(map(waits, part))), [])


def _items(record: Record, grades: Grades) -> list[Record]:
    whole: dict[str, list[Record]] = {}
    for call in record["calls"]:
        if "reply" in call:
            whole.setdefault(mark(call["answer"]), []).append(call["reply"])
    request = record["prompt"]
    asked = {"id": record["id"], "question": transcript(request["messages"]), "request": request}
    return [
        asked
        | {
            "key": name,
            "answer": answer,
            "reference": today,
            "replies": whole.get(mark(answer), []),
        }
        for name, answer, today in grades.to_grade(record)
    ]
