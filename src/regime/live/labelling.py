"""Chooses the sampled answers that `regime label` shows, a round at a time.

A *round* is a list of requests to label. It is stored, so that a restart resumes it and a second
annotator gets the same requests. Nothing about a request but its time puts it in one, so those with
labels are still a random sample.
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
from regime.generation.conversations import transcript
from regime.live.grades import Grades
from regime.live.sample import Record, mark
from regime.live.store import GradeStore
from regime.live.traffic import Logs

_ROUND_SIZE = 100  # requests, unless another size is asked for
Awaited = Mapping[str, set[str] | None]  # by request: the keys of the answers, or None for all


class Round(NamedTuple):
    path: Path
    opened_by: str
    requests: list[str]


class Reopened(NamedTuple):
    items: pd.DataFrame
    out_of_reach: int  # labels of answers that are not among these logs' samples


class _LabellingProgress:
    """How far one annotator, and their colleagues, have come through the rounds."""

    def __init__(self, logs: Logs, annotator: str, keys: Mapping[str, set[str]]) -> None:
        """`keys` has, by request, the keys of the answers to label."""
        self._keys = keys
        self._person = labels.person(annotator)
        self._by_anyone = set(logs.labels["key"])
        self._by_annotator = set(labels.by_annotator(logs.labels, annotator)["key"])
        self._rounds = stored_rounds(logs.store)
        in_a_round = {request for round_ in self._rounds for request in round_.requests}
        # The requests that may join a round.
        self.free = [
            request for request in keys if request not in in_a_round and self.waits(request)
        ]

    def waits(self, request: str) -> bool:
        """Whether a request has an answer that the annotator has yet to label."""
        return request in self._keys and not self._keys[request] <= self._by_annotator

    def round_to_resume(self, *, new: bool) -> Round | None:
        """Choose the round to go on with, if any. With `new`, only one that the annotator opened."""
        unfinished = [round_ for round_ in self._rounds if any(map(self.waits, round_.requests))]
        opened = [
            round_ for round_ in unfinished if labels.person(round_.opened_by) == self._person
        ]
        if new:
            if unfinished and not opened and not self.free:
                raise InputError(
                    "every sampled request is in a colleague's round already; without --new, you label the same ones"
                )
            return opened[-1] if opened else None
        begun = [round_ for round_ in unfinished if self._has_any(round_, self._by_annotator)]
        candidates = begun or opened or self._colleagues_rounds(unfinished)
        return candidates[-1] if candidates else None

    def _colleagues_rounds(self, unfinished: list[Round]) -> list[Round]:
        """List the rounds to join, the best last: one with labels is better than one only opened."""
        with_labels = [round_ for round_ in self._rounds if self._has_any(round_, self._by_anyone)]
        latest = [
            round_ for round_ in (*self._rounds[-1:], *with_labels[-1:]) if round_ in unfinished
        ]
        if latest or self.free:
            return latest
        return unfinished

    def _has_any(self, round_: Round, labelled: set[str]) -> bool:
        return any(self._keys.get(request, set()) & labelled for request in round_.requests)


def items_to_label(
    logs: Logs,
    annotator: str,
    size: int | None = None,
    *,
    new: bool = False,
    awaited: Awaited | None = None,
) -> pd.DataFrame:
    """Return the answers that an annotator should label next, and store any change to their round.

    They come from the annotator's unfinished round; or else from a colleague's latest, unless
    `new`; or else from a new one. The round is filled up to `size` requests. If a pilot has
    `awaited` any requests, the round is of those, in that order.
    """
    keys = _keys_by_request(logs, awaited or {})
    progress = _LabellingProgress(logs, annotator, keys)
    chosen = progress.round_to_resume(new=new)
    if not chosen:
        chosen = Round(logs.store.folder / f"round-{time.time_ns()}.json", annotator, [])
    requests = [request for request in chosen.requests if request in keys]
    size = size or len(requests) or _ROUND_SIZE
    added = progress.free[: max(size - len(requests), 0)]
    if added:
        _store_round(logs.store, chosen._replace(requests=chosen.requests + added))
    items = _items_of(logs, _first_waiting(requests + added, size, progress.waits))
    return pd.DataFrame(item for item in items if item["key"] in keys[item["id"]])


def items_to_reopen(logs: Logs, annotator: str, size: int | None = None) -> Reopened:
    """Return the answers that the annotator has labelled or skipped, in any round, the latest first.

    `size` limits their requests. No round is opened or changed.
    """
    labelled = labels.keys_labelled(logs.labels, annotator)
    request_of: dict[str, str] = {}
    for sample in logs.samples:
        request_of |= dict.fromkeys(logs.grades.keys(sample).values(), sample.id)
    reachable = [key for key in labelled if key in request_of]
    requests = list(dict.fromkeys(request_of[key] for key in reachable))[:size]
    wanted = set(reachable)
    items = [item for item in _items_of(logs, requests) if item["key"] in wanted]
    return Reopened(pd.DataFrame(items), out_of_reach=len(labelled) - len(reachable))


def _items_of(logs: Logs, requests: list[str]) -> list[Record]:
    """Read these requests from the log, and make the page's items for their answers."""
    records = {record["id"]: record for record in logs.records(requests)}
    items = (_items(records[request], logs.grades) for request in requests if request in records)
    return list(chain.from_iterable(items))


def _keys_by_request(logs: Logs, awaited: Awaited) -> dict[str, set[str]]:
    """Collect the keys of each request's answers to label, in the order for joining a round.

    That is the newest first; or, if a pilot awaits any requests, only those and in its order.
    """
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
    """Read every round, the oldest first."""
    paths = (path for folder in store.folders for path in folder.glob("round-*.json"))
    rounds = []
    for path in sorted(paths, key=lambda path: path.name):
        stored = storage.read_json(path, formats.LABELLING_ROUND)
        rounds.append(Round(path, stored.get("opened_by", ""), stored.get("requests", [])))
    return rounds


def _store_round(store: GradeStore, round_: Round) -> None:
    store.make_folder()
    document = {
        "format": formats.LABELLING_ROUND,
        "opened_by": round_.opened_by,
        "requests": round_.requests,
    }
    storage.write_json(round_.path, document)


def _first_waiting(requests: list[str], size: int, waits: Callable[[str], bool]) -> list[str]:
    """Cut a round into parts of `size` requests, and return the first that is unfinished."""
    parts = (requests[start : start + size] for start in range(0, len(requests), size))
    return next((part for part in parts if any(map(waits, part))), [])


def _items(record: Record, grades: Grades) -> list[Record]:
    """Make an item for the page from each of a sample's answers that needs a grade."""
    answered = [call for call in record["calls"] if "answer" in call]
    replies_by_mark: dict[str, list[Record]] = {}
    for call in answered:
        replies_by_mark.setdefault(mark(call["answer"]), []).append(choice_of(call))
    references = [choice_of(call) for call in answered if call["action"] == grades.against]
    request = record["prompt"]
    question = transcript(request["messages"])
    return [
        {
            "id": record["id"],
            "question": question,
            "request": request,
            "key": key,
            "answer": answer,
            "reference": reference,
            "reference_replies": references,
            "replies": replies_by_mark.get(mark(answer), []),
        }
        for key, answer, reference in grades.to_grade(record)
    ]
