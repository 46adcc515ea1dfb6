"""Inspect's logs: .json, and .eval, which is a zip of JSON files."""

import json
import math
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from regime.errors import InputError
from regime.importers.log import CACHE_TOKENS, TOKENS, Log, as_text, counted_once, message_text
from regime.importers.repeats import average_repeats
from regime.importers.runs import Run, find_files, join, one_of
from regime.runtime.cells import to_number
from regime.table.files import naming
from regime.table.json_files import read_document
from regime.table.limits import check_bytes

_SCORING = ("scorer", "scorers")

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:  # Inspect compresses with Zstandard
    from backports.zstd import ZstdError, zipfile

_DAMAGED = (zipfile.BadZipFile, ZstdError, zlib.error, EOFError)
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}  # correct, partly, incorrect, no answer
_LISTINGS = ("logs.json", "listing.json", "eval-set.json")  # kept among the logs of a folder


def read(path: Path, name: str | None, scorer: str | None) -> Log:
    """One file."""
    return join([_run(path, name, scorer)])[0]


def read_all(sources: Iterable[tuple[Path, str | None]], scorer: str | None) -> list[Log]:
    """Files, folders or wildcards, each with its model's name or None."""
    return join(
        [
            _run(file, name, scorer)
            for path, name in sources
            for file in find_files(path, ["*.eval", "*.json"])
            if file == path or file.name not in _LISTINGS
        ]
    )


def _run(path: Path, name: str | None, scorer: str | None) -> Run:
    try:
        header, samples = _load(path)
        about = header.get("eval") or {}
        tries = [_try(sample, about.get("model")) for sample in samples]
        name, status = name or str(about["model"]), header["status"]
        scorers = {key for own in tries for key in own["scores"]}
        if not scorers:
            way_on = "inspect score" if tries and status == "success" else "inspect eval-retry"
            raise InputError(f"{path}: holds no scored samples; run `{way_on}` on it")
        scorer = one_of(scorers, scorer, "--scorer", path)
        frame = pd.DataFrame([_scored(own, scorer, path) for own in tries])
        stated, reducer = _stated(header, scorer)
    except InputError:
        raise
    except MemoryError as error:
        raise InputError(f"{path}: one of its samples does not fit in memory") from error
    except _DAMAGED as error:
        raise InputError(f"{path}: the archive is damaged ({error}); copy it again") from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: is not an Inspect log ({error!r}); `regime import long` reads other tables"
        ) from error

    counts = {
        "runs also called other models, whose tokens --price bills as this one's": "others",
        "runs have no events, so their tokens may include grading or miss a call": "unsure",
    }
    counted = {what: int(frame.pop(column).sum()) for what, column in counts.items()}
    records, averaged = average_repeats(frame, "epochs")
    unfinished = (
        f"the run's status is {status}, so it may be incomplete; `inspect eval-retry` finishes it."
    )
    reduced = f"It reduces epochs by {reducer}; a deployed model has one try, so they are averaged."
    return Run(
        name=name,
        task=str(about.get("task", path.stem)),
        path=path,
        records=records,
        how=f"scorer {scorer}",
        stated=stated,
        why=reduced if reducer != "mean" else "",
        notes=[line.removesuffix(".") for line in averaged],
        counts=counted,
        warnings=[unfinished] * (status != "success"),
        dollars=True,
    )


def _load(path: Path) -> tuple[dict[str, Any], Iterable[dict[str, Any]]]:
    if path.suffix.lower() != ".eval":
        log = dict(read_document(path))
        return log, log.get("samples") or []
    with zipfile.ZipFile(path) as archive:
        with naming(path):
            check_bytes(max((member.file_size for member in archive.infolist()), default=0))
        # A run that crashed has only what it wrote on starting.
        first = "header.json" if "header.json" in archive.namelist() else "_journal/start.json"
        return {"status": "started", **json.loads(archive.read(first))}, _archived(path)


def _archived(path: Path) -> Iterator[dict[str, Any]]:
    """One at a time, since transcripts are large."""
    with zipfile.ZipFile(path) as archive:
        for member in sorted({name for name in archive.namelist() if name.startswith("samples/")}):
            if not member.endswith("/"):
                yield json.loads(archive.read(member))


def _try(sample: dict[str, Any], model: str | None) -> dict[str, Any]:
    """All that is kept of a sample. A score that is a dictionary counts as one for each key."""
    scores = {}
    for scorer, score in (sample.get("scores") or {}).items():
        value = score.get("value")
        parts = {f".{k}": v for k, v in value.items()} if isinstance(value, dict) else {"": value}
        for key, part in parts.items():
            scores[scorer + key] = None if sample.get("error") else part, score.get("answer")
    choices = (sample.get("output") or {}).get("choices") or []
    reply = message_text(choices[0]["message"]["content"]) if choices else ""
    asked = sample["input"]
    if not isinstance(asked, str):
        asked = "\n".join(message_text(m["content"]) for m in asked if m["role"] == "user")
    return {
        "id": str(sample["id"]),
        "scores": scores,
        "answer": as_text(reply),
        "chars": len(reply),
        "input.text": as_text(asked),
        "fingerprint": as_text(asked),
        **spending(sample, model),
    }


def _scored(record: dict[str, Any], scorer: str, path: Path) -> dict[str, Any]:
    value, answer = record.pop("scores").get(scorer, (None, None))
    try:
        correct = _GRADES[value] if str(value) in _GRADES else to_number(value)
        if correct < 0 or correct > 1:
            raise ValueError(value)
    except ValueError as error:
        raise InputError(
            f"{path}, sample {record['id']}: {scorer} is {value!r}, and no grade or number from 0 "
            "to 1; choose another --scorer, or add one with `inspect score`"
        ) from error
    return {"correct": correct, **record, "answer": as_text(answer) or record["answer"]}


def _stated(header: dict[str, Any], scorer: str) -> tuple[float | None, str]:
    """The log's own mean of that score, and how it reduced epochs. Of several, the mean's."""
    reducers = (header.get("eval") or {}).get("config", {}).get("epochs_reducer") or ["mean"]
    found = {}
    for score in (header.get("results") or {}).get("scores") or ():
        if scorer in (score["name"], f"{score.get('scorer')}.{score['name']}"):
            metrics = score.get("metrics") or {}
            metric = metrics.get("accuracy") or metrics.get("mean")
            if metric and isinstance(metric["value"], int | float):
                found[score.get("reducer") or reducers[0]] = metric["value"]
    reducer = "mean" if "mean" in found else next(iter(found), "mean")
    return found.get(reducer), reducer


def spending(sample: dict[str, Any], model: str | None) -> dict[str, float]:
    """Tokens, dollars and seconds, NaN where unknown; with flags for `others` called and for `unsure`."""
    calls = list(_solver_calls(sample.get("events") or ()))
    usages = [usage for call in calls if (usage := (call.get("output") or {}).get("usage"))]
    unsure = False
    if not calls:
        usages, unsure = _without_events(sample, model)
    counts = [_counts(usage) for usage in usages]
    totals = {
        name: sum(own[name] for own in counts) if counts else math.nan
        for name in (*TOKENS, *CACHE_TOKENS, "cost")
    }
    others = len({call.get("model") for call in calls}) > 1
    # A call's working time leaves out waits for a connection and retries. One from its cache took none.
    times = [
        math.nan if call.get("cache") == "read" else call.get("working_time") or math.nan
        for call in calls
    ]
    return {**totals, "seconds": sum(times) or math.nan, "others": others, "unsure": unsure}


def _solver_calls(events: Any) -> Iterator[dict[str, Any]]:
    """Scoring is marked by a span, which may hold others; or in older logs by a step."""
    scoring_spans, in_scoring_step = set(), False
    for event in events:
        kind = event.get("event")
        if kind == "span_begin" and (
            event.get("type") in _SCORING or event.get("parent_id") in scoring_spans
        ):
            scoring_spans.add(event["id"])
        elif kind == "step" and event.get("type") in _SCORING:
            in_scoring_step = event.get("action") == "begin"
        elif kind == "model" and not in_scoring_step and event.get("span_id") not in scoring_spans:
            yield event


def _without_events(sample: dict[str, Any], model: str | None) -> tuple[list[dict[str, Any]], bool]:
    """The model's total, or its last call if it may have graded itself; and whether that is a guess."""
    spent = sample.get("model_usage") or {}
    last = (sample.get("output") or {}).get("usage")
    total = next(iter(spent.values())) if len(spent) == 1 else spent.get(model)
    graded = any(name.startswith("model_graded") for name in sample.get("scores") or ())
    usage = last if not total or (last and graded and len(spent) == 1) else total
    tokens = [[own.get(name) for name in TOKENS] for own in (total, last) if own]
    return [usage] if usage else [], len(tokens) == 2 and tokens[0] != tokens[1]


def _counts(usage: dict[str, Any]) -> dict[str, float]:
    read, written = (usage.get(name, math.nan) for name in TOKENS)
    cached = [usage.get(f"input_tokens_cache_{kind}") or 0 for kind in ("read", "write")]
    reasoning, cost = usage.get("reasoning_tokens") or 0, usage.get("total_cost")
    counts = counted_once(read, written, cached, reasoning, usage.get("total_tokens"))
    return counts | {"cost": math.nan if cost is None else cost}
