"""Reads Inspect's logs: .json, and .eval, which is a zip of JSON files."""

import json
import math
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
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
# The flags that `spending` raises, and what the user is told after their counts.
_FLAGS = {
    "others": "runs also called other models, whose tokens --price bills as this one's",
    "unsure": "runs have no events, so their tokens may include grading or miss a call",
}


def read(path: Path, name: str | None, scorer: str | None) -> Log:
    """Read one file as a log."""
    return join([_run(path, name, scorer)])[0]


def read_all(sources: Iterable[tuple[Path, str | None]], scorer: str | None) -> list[Log]:
    """Read files, folders or wildcards, and return one log for each model.

    Each source is a path, with its model's name or None.
    """
    runs = []
    for path, name in sources:
        for file in find_files(path, ["*.eval", "*.json"]):
            if file == path or file.name not in _LISTINGS:
                runs.append(_run(file, name, scorer))
    return join(runs)


def _run(path: Path, name: str | None, scorer: str | None) -> Run:
    """Read one log file as a run."""
    with _explaining_errors(path):
        header, samples = _load(path)
        about = header.get("eval") or {}
        tries = [_try(sample, about.get("model")) for sample in samples]
        name = name or str(about["model"])
        status = header["status"]
        scorers = {key for record in tries for key in record["scores"]}
        if not scorers:
            command = "inspect score" if tries and status == "success" else "inspect eval-retry"
            raise InputError(f"{path}: holds no scored samples; run `{command}` on it")
        scorer = one_of(scorers, scorer, "--scorer", path)
        frame = pd.DataFrame([_scored(record, scorer, path) for record in tries])
        stated, reducer = _stated(header, scorer)

    counts = {words: int(frame.pop(flag).sum()) for flag, words in _FLAGS.items()}
    records, averaged = average_repeats(frame, "epochs")
    warnings = []
    if status != "success":
        warnings.append(
            f"the run's status is {status}, so it may be incomplete; `inspect eval-retry` finishes it."
        )
    why = ""
    if reducer != "mean":
        why = f"It reduces epochs by {reducer}; a deployed model has one try, so they are averaged."
    return Run(
        name=name,
        task=str(about.get("task", path.stem)),
        path=path,
        records=records,
        how=f"scorer {scorer}",
        stated=stated,
        why=why,
        notes=[line.removesuffix(".") for line in averaged],
        counts=counts,
        warnings=warnings,
        dollars=True,
    )


@contextmanager
def _explaining_errors(path: Path) -> Iterator[None]:
    """Turn what goes wrong in reading a log into an `InputError` that says what to do."""
    try:
        yield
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


def _load(path: Path) -> tuple[dict[str, Any], Iterable[dict[str, Any]]]:
    """Return a log's header and its samples."""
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
    """Yield an archive's samples one at a time, since transcripts are large."""
    with zipfile.ZipFile(path) as archive:
        for member in sorted({name for name in archive.namelist() if name.startswith("samples/")}):
            if not member.endswith("/"):
                yield json.loads(archive.read(member))


def _try(sample: dict[str, Any], model: str | None) -> dict[str, Any]:
    """Reduce an Inspect sample, which is one try at one input, to its scores, texts and spending.

    A score that is a dictionary counts as one score for each key.
    """
    scores = {}
    for scorer, score in (sample.get("scores") or {}).items():
        value = score.get("value")
        parts = {scorer: value}
        if isinstance(value, dict):
            parts = {f"{scorer}.{key}": part for key, part in value.items()}
        for name, part in parts.items():
            grade = None if sample.get("error") else part
            scores[name] = (grade, score.get("answer"))
    choices = (sample.get("output") or {}).get("choices") or []
    reply = message_text(choices[0]["message"]["content"]) if choices else ""
    asked = sample["input"]
    if not isinstance(asked, str):
        asked = "\n".join(
            message_text(message["content"]) for message in asked if message["role"] == "user"
        )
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
    """Return a try's record with the chosen scorer's grade as `correct`, and the answer that it read."""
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
    """Return the mean score that the log itself states, if any, and how it combined the epochs.

    Where it states several, the one that averages the epochs is preferred.
    """
    reducers = (header.get("eval") or {}).get("config", {}).get("epochs_reducer") or ["mean"]
    by_reducer = {}
    for score in (header.get("results") or {}).get("scores") or ():
        if scorer in (score["name"], f"{score.get('scorer')}.{score['name']}"):
            metrics = score.get("metrics") or {}
            metric = metrics.get("accuracy") or metrics.get("mean")
            if metric and isinstance(metric["value"], int | float):
                by_reducer[score.get("reducer") or reducers[0]] = metric["value"]
    reducer = "mean"
    if by_reducer and "mean" not in by_reducer:
        reducer = next(iter(by_reducer))
    return by_reducer.get(reducer), reducer


def spending(sample: dict[str, Any], model: str | None) -> dict[str, float]:
    """Return a sample's tokens, dollars and seconds, NaN where unknown, and the flags in `_FLAGS`."""
    calls = list(_solver_calls(sample.get("events") or ()))
    if calls:
        outputs = [call.get("output") or {} for call in calls]
        usages = [output["usage"] for output in outputs if output.get("usage")]
        unsure = False
    else:
        usages, unsure = _without_events(sample, model)
    counts = [_counts(usage) for usage in usages]
    totals = {
        name: sum(count[name] for count in counts) if counts else math.nan
        for name in (*TOKENS, *CACHE_TOKENS, "cost")
    }
    others = len({call.get("model") for call in calls}) > 1
    seconds = sum(map(_seconds, calls)) or math.nan
    return {**totals, "seconds": seconds, "others": others, "unsure": unsure}


def _seconds(call: dict[str, Any]) -> float:
    """Return a call's working time, which leaves out waits for a connection and retries."""
    if call.get("cache") == "read":  # no model was timed
        return math.nan
    return call.get("working_time") or math.nan


def _solver_calls(events: Any) -> Iterator[dict[str, Any]]:
    """Yield the model calls that are no part of scoring.

    Scoring is marked by a span, which may hold others; or in older logs by a step.
    """
    scoring_spans = set()
    in_scoring_step = False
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
    """Return the usage of a sample that lists no calls, and whether that is a guess.

    It is the model's total, or its last call if it may have graded itself.
    """
    by_model = sample.get("model_usage") or {}
    last = (sample.get("output") or {}).get("usage")
    has_one_model = len(by_model) == 1
    total = next(iter(by_model.values())) if has_one_model else by_model.get(model)
    is_model_graded = any(name.startswith("model_graded") for name in sample.get("scores") or ())
    if total and last:
        usage = last if is_model_graded and has_one_model else total
        return [usage], list(map(total.get, TOKENS)) != list(map(last.get, TOKENS))
    usage = total or last
    return [usage] if usage else [], False


def _counts(usage: dict[str, Any]) -> dict[str, float]:
    """Convert Inspect's usage of one call into our token counts and its cost."""
    read, written = (usage.get(name, math.nan) for name in TOKENS)
    cached = [usage.get(f"input_tokens_cache_{kind}") or 0 for kind in ("read", "write")]
    reasoning = usage.get("reasoning_tokens") or 0
    cost = usage.get("total_cost")
    counts = counted_once(read, written, cached, reasoning, usage.get("total_tokens"))
    return counts | {"cost": math.nan if cost is None else cost}
