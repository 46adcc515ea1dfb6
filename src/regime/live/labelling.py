"""The sample as items for the labelling page, a round of requests at a time.

A round is stored, so that a restart resumes it and a second annotator gets the same requests.
Nothing about a request but its time puts it in one, so those with labels are still a random sample.
"""

import time
from collections.abc import Callable, Mapping
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from regime import formats, storage
from regime.audit import labels
from regime.errors import InputError
from regime.gateway.records import choice_of
from regime.live.grades import Grades
from regime.live.sample import Record, mark
from regime.live.store import GradeStore
from regime.live.traffic import Logs
from regime.llm.conversations import transcript

_SIZE = 100
Awaited = Mapping[str, set[str] | None]  # by request: the keys of the answers, or None for all


class Round(NamedTuple):
    path: Path
    opened_by: str
    requests: list[str]


class Reopened(NamedTuple):
    items: pd.DataFrame
    out_of_reach: int  # labels of answers that are not among these logs' samples


def items_to_label(
    logs: Logs,
    annotator: str,
    size: int | None = None,
    *,
    new: bool = False,
    awaited: Awaited | None = None,
) -> pd.DataFrame:
    """The annotator's unfinished round; or else a colleague's latest, unless `new`; or else a new one.

    If a pilot has `awaited` any, the round is of those, in that order.
    """
    keys = _keys_by_request(logs, awaited or {})
    labelled = set(logs.labels["key"])
    done = set(labels.by_annotator(logs.labels, annotator)["key"])
    rounds = stored_rounds(logs.store)
    taken = {request for round_ in rounds for request in round_.requests}

    def waits(request: str) -> bool:
        return request in keys and not keys[request] <= done

    def begun(round_: Round, finished: set[str]) -> bool:
        return any(keys.get(request, set()) & finished for request in round_.requests)

    free = [request for request in keys if request not in taken and waits(request)]
    unfinished = [round_ for round_ in rounds if any(map(waits, round_.requests))]
    person = labels.person(annotator)
    resumed = [round_ for round_ in unfinished if labels.person(round_.opened_by) == person]
    if not new:
        # A colleague's latest labels come before a round that they have only opened.
        with_labels = [round_ for round_ in rounds if begun(round_, labelled)]
        shared = [round_ for round_ in (*rounds[-1:], *with_labels[-1:]) if round_ in unfinished]
        if not (shared or free):
            shared = unfinished
        resumed = [round_ for round_ in unfinished if begun(round_, done)] or resumed or shared
    elif unfinished and not resumed and not free:
        raise InputError(
            "every sampled request is in a colleague's round already; without --new, you label the same ones"
        )
    fresh = Round(logs.store.folder / f"round-{time.time_ns()}.json", annotator, [])
    path, opened_by, stored = resumed[-1] if resumed else fresh
    requests = [request for request in stored if request in keys]
    size = size or len(requests) or _SIZE
    if added := free[: max(size - len(requests), 0)]:
        about = {"format": formats.LABELLING_ROUND, "opened_by": opened_by}
        logs.store.make_folder()
        storage.write_json(path, about | {"requests": stored + added})
    items = _items_of(logs, _first_waiting(requests + added, size, waits))
    return pd.DataFrame(item for item in items if item["key"] in keys[item["id"]])


def items_to_reopen(logs: Logs, annotator: str, size: int | None = None) -> Reopened:
    """The answers that the annotator has labelled or skipped, in any round, the latest first.

    `size` limits their requests. No round is opened or changed.
    """
    labelled = labels.keys_labelled(logs.labels, annotator)
    request_of = {
        key: sample.id for sample in logs.samples for key in logs.grades.keys(sample).values()
    }
    reachable = [key for key in labelled if key in request_of]
    requests = list(dict.fromkeys(request_of[key] for key in reachable))[:size]
    wanted = set(reachable)
    items = [item for item in _items_of(logs, requests) if item["key"] in wanted]
    return Reopened(pd.DataFrame(items), out_of_reach=len(labelled) - len(reachable))


def _items_of(logs: Logs, requests: list[str]) -> list[Record]:
    records = {record["id"]: record for record in logs.records(requests)}
    items = (_items(records[request], logs.grades) for request in requests if request in records)
    return list(chain.from_iterable(items))


def _keys_by_request(logs: Logs, awaited: Awaited) -> dict[str, set[str]]:
    """The keys of each request's answers, in the order in which requests join a round."""
    samples = logs.samples[::-1]
    if not any(any(sample.marks.values()) for sample in samples):
        raise InputError(
            "no sampled request has its text in the log; in the gateway's file, set `sample` above 0 "
            "and `keep_text: sampled`"
        )
    if awaited:
        differing = {sample.id: sample for sample in samples if len({*sample.marks.values()}) > 1}
        samples = [differing[request] for request in awaited if request in differing]
    keys = {sample.id: set(logs.grades.keys(sample).values()) for sample in samples}
    wanted = {request: keys[request] & (awaited.get(request) or keys[request]) for request in keys}
    return {request: answers for request, answers in wanted.items() if answers}


def stored_rounds(store: GradeStore) -> list[Round]:
    """The oldest first."""
    paths = (path for folder in store.folders for path in folder.glob("round-*.json"))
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
    answered = [call for call in record["calls"] if "answer" in call]
    whole: dict[str, list[Record]] = {}
    for call in answered:
        whole.setdefault(mark(call["answer"]), []).append(choice_of(call))
    references = [choice_of(call) for call in answered if call["action"] == grades.against]
    request = record["prompt"]
    asked = {"id": record["id"], "question": transcript(request["messages"]), "request": request}
    return [
        asked
        | {
            "key": name,
            "answer": answer,
            "reference": today,
            "reference_replies": references,
            "replies": whole.get(mark(answer), []),
        }
        for name, answer, today in grades.to_grade(record)
    ]
