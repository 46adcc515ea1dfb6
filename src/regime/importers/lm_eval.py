"""Reads lm-evaluation-harness's --log_samples files, and the results file that it writes beside them."""

import hashlib
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from regime.errors import InputError
from regime.importers.log import Log, as_text, last_question
from regime.importers.runs import Run, find_files, join, one_of
from regime.table.files import Damaged, skipped_lines
from regime.table.json_files import read_document, read_records

_FILE_NAME = re.compile(r"samples_(?P<task>.+)_(?P<time>\d{4}-\d\d-\d\dT[\d\-:.]+)")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_NOT_METRICS = ("doc_id", "doc", "target", "arguments", "resps", "filtered_resps")
NO_ANSWER = "[invalid]"  # from a filter that found nothing
_QUESTION_FIELDS = ("question", "query", "prompt", "input", "problem")
_TELLING = 0.75  # a question field with fewer different values, for each prompt, is only a part

Sample = dict[str, Any]
_Samples = dict[int, Sample]  # by line


def read(path: Path, name: str | None, metric: str | None, filter_name: str | None) -> Log:
    """Read one file as a log."""
    return join([_run(path, name, path.stem, metric, filter_name)])[0]


def read_all(
    sources: Iterable[tuple[Path, str | None]], metric: str | None, filter_name: str | None
) -> list[Log]:
    """Read files, folders or wildcards, and return one log for each model.

    Each source is a path, with its model's name or None.
    """
    runs = []
    for path, name in sources:
        for file in find_files(path, ["samples_*.json*"]):
            fallback = file.stem if file == path else file.parent.name
            runs.append(_run(file, name, fallback, metric, filter_name))
    return join(runs)


def _run(
    path: Path, name: str | None, fallback: str, metric: str | None, filter_name: str | None
) -> Run:
    """Read one samples file. `fallback` names the model if neither the user nor the results do."""
    named = _FILE_NAME.fullmatch(path.stem)
    task = named["task"] if named else path.stem.removeprefix("samples_")
    results, warnings = _results(path)
    config = results.get("configs", {}).get(task, {})
    damaged: list[Damaged] = []
    by_filter = _by_filter(_samples(path, damaged), config, path)
    filter_name = one_of(by_filter, filter_name, "--filter", path)
    samples = by_filter[filter_name]
    metric = _metric(next(iter(samples.values())), metric, path)
    records = _records(samples, metric, config.get("target_delimiter", " "), path)

    notes = []
    prompts = records.pop("prompt")
    # A field called `question` may be only the last line of one, the same for many inputs.
    if records["input.text"].nunique() < _TELLING * prompts.nunique():
        records["input.text"] = prompts
        notes.append("input.text is the whole prompt, since the question alone repeats")
    if not {"margin", "chars"} & set(records):
        notes.append("the log has no signal: one likelihood an input, and that of the right answer")
    unanswered = records.get("answer", pd.Series()) == NO_ANSWER
    if unanswered.any():  # two of these are no agreement
        records["answer"] = records["answer"].mask(unanswered)

    stated = results.get("results", {}).get(task, {}).get(f"{metric},{filter_name}")
    ran = results.get("n-samples", {}).get(task, {}).get("effective", len(records))
    why = ""
    if ran != len(records):
        why = f"The run had {ran} samples; the file has {len(records)}."
    return Run(
        name=name or str(results.get("model_name") or fallback),
        task=task,
        path=path,
        records=records,
        how=f"metric {metric}, filter {filter_name}",
        stated=stated if isinstance(stated, int | float) else None,
        why=why,
        notes=notes,
        warnings=[*skipped_lines(damaged), *warnings],
        counts={"replies held no answer that the filter could find": int(unanswered.sum())},
    )


def _samples(path: Path, damaged: list[Damaged]) -> _Samples:
    """Read a file's samples by line, and refuse a file that --log_samples did not write."""
    samples = read_records(path, damaged)
    if not samples:
        raise InputError(f"{path}: is empty; run the harness again with --log_samples")
    for line, sample in samples.items():
        if missing := [key for key in ("doc_id", "filtered_resps") if key not in sample]:
            raise InputError(
                f"{path}, line {line}: has no {' or '.join(missing)}, so it is no --log_samples "
                "file; `regime import long` reads other tables"
            )
    return samples


def _results(path: Path) -> tuple[dict[str, Any], list[str]]:
    """Read the results file with the same timestamp, if it was kept. Returns it, and any warning."""
    beside = path.with_name(f"results_{path.stem.rpartition('_')[2]}.json")
    if not beside.exists():
        return {}, []
    try:
        return dict(read_document(beside)), []
    except (ValueError, TypeError) as error:
        return {}, [f"{beside.name} cannot be read, so the score is not checked ({error})."]


def _by_filter(samples: _Samples, config: dict[str, Any], path: Path) -> dict[str, _Samples]:
    """Sort the samples by the filter that they went through.

    Up to 0.4.5, a document is written once for each filter, in order and with no name.
    """
    names = [str(entry.get("name")) for entry in config.get("filter_list") or ()]
    seen: Counter[str] = Counter()
    documents: dict[str, Any] = {}
    by_filter: dict[str, _Samples] = defaultdict(dict)
    for line, sample in samples.items():
        doc_id = str(sample["doc_id"])
        key = f"{sample.get('filter')}/{doc_id}"
        seen[key] += 1
        first = documents.setdefault(key, sample.get("doc"))
        if seen[key] > 1 and (
            "filter" in sample or _fingerprint(first) != _fingerprint(sample.get("doc"))
        ):
            raise InputError(
                f"{path}, line {line}: doc_id {doc_id} has come before. If several tasks were "
                "joined in this file, give their own files or their folder, as in small=FOLDER"
            )
        by_filter[str(sample.get("filter", seen[key]))][line] = sample
    if any("filter" in sample for sample in samples.values()):
        return by_filter
    if len(names) == len(by_filter):
        return dict(zip(names, by_filter.values(), strict=True))
    return by_filter if len(by_filter) > 1 else {"none": samples}


def _metric(sample: Sample, requested: str | None, path: Path) -> str:
    """Return the metric to read, which must score each sample by itself."""
    # Older logs do not list their metrics.
    metrics = sample.get("metrics") or [
        key
        for key, value in sample.items()
        if key not in _NOT_METRICS and isinstance(value, int | float | list)
    ]
    # For these a sample holds only ingredients, such as the pair of answer and prediction.
    pooled = [name for name in metrics if isinstance(sample.get(name), list | dict)]
    per_sample = [name for name in metrics if name not in pooled]
    if requested in pooled or (pooled and not per_sample):
        refused = requested if requested in pooled else ", ".join(pooled)
        remedy = (
            "add one that scores each sample, such as acc or exact_match, to the task's metric_list"
        )
        if per_sample:
            remedy = f"choose --metric from: {', '.join(per_sample)}"
        raise InputError(
            f"{path}: {refused} is computed over the whole "
            f"set, so no input has a score of its own; {remedy}"
        )
    return one_of(per_sample, requested, "--metric", path)


def _records(samples: _Samples, metric: str, delimiter: str, path: Path) -> pd.DataFrame:
    """Return the samples' records by id, each with its whole prompt too."""
    records = {}
    for line, sample in samples.items():
        score = math.nan if sample.get(metric) is None else sample[metric]
        if not (isinstance(score, int | float) and (0 <= score <= 1 or math.isnan(score))):
            raise InputError(
                f"{path}, line {line}: {metric} is {str(score)[:40]}; choose a metric from 0 to 1"
            )
        try:
            asked = prompt(sample)
            records[str(sample["doc_id"])] = {
                "correct": float(score),
                "input.text": question(sample) or asked,
                "prompt": asked,
                "fingerprint": _fingerprint(sample["doc"]),
                **response(sample, metric, delimiter),
            }
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
            raise InputError(
                f"{path}, line {line}: is not a sample as the harness writes them ({error!r}); "
                "remove the line, or try `regime import long`"
            ) from error
    return pd.DataFrame(list(records.values()), index=list(records))


def _fingerprint(document: Any) -> str:
    """Hash a document. The log's `doc_hash` will not do: for an image, it hashes an address in memory."""
    text = _ADDRESS.sub("", json.dumps(document, sort_keys=True))
    return hashlib.sha256(text.encode()).hexdigest()


def question(sample: Sample) -> str | None:
    """Return the document's own question, if it has a field for one."""
    document = {key.lower(): value for key, value in sample["doc"].items()}
    texts = (document.get(name) for name in _QUESTION_FIELDS)
    return as_text(next((text for text in texts if isinstance(text, str)), None))


def prompt(sample: Sample) -> str | None:
    """Return what the model was asked: the prompt, or the user's last message in it."""
    requests = _requests(sample)
    return as_text(last_question(str(_first(requests[0])))) if requests else None


def response(sample: Sample, metric: str, delimiter: str) -> dict[str, Any]:
    """Return the answer and signals of a generated text, or of the options' log-likelihoods."""
    responses = sample["filtered_resps"]
    if _is_likelihood(responses[0]):
        scores = _option_scores(sample, metric, delimiter)
        return _choice(scores) if len(scores) > 1 else {}
    # The filter keeps only the answer; a live reply is as long as the whole text.
    reply = _first(sample.get("resps") or responses)
    if not isinstance(reply, str):
        return {}
    return {"answer": as_text(_first(responses)), "chars": len(reply)}


def _option_scores(sample: Sample, metric: str, delimiter: str) -> list[float]:
    """Return what the metric ranks the options by, so that our answer is the one that it scored."""
    scores = [float(likelihood) for likelihood, _ in sample["filtered_resps"]]
    if "acc_mutual_info" in sample:  # each option is then asked again, with no question
        half = len(scores) // 2
        alone = scores[half:]
        scores = scores[:half]
        if metric == "acc_mutual_info":
            return [score - prior for score, prior in zip(scores, alone, strict=True)]
    if metric in ("acc_norm", "acc_bytes"):
        options = [request[1].removeprefix(delimiter) for request in _requests(sample)]
        sizes = [len(text.encode() if metric == "acc_bytes" else text) for text in options]
        return [
            score / size if size else -math.inf for score, size in zip(scores, sizes, strict=False)
        ]
    return scores


def _choice(scores: list[float]) -> dict[str, Any]:
    """Return the likeliest option, with the margin and entropy of the options' probabilities."""
    top = max(scores)
    weights = [math.exp(score - top) for score in scores]
    total = sum(weights)
    shares = [weight / total for weight in weights]
    second, best = sorted(weights)[-2:]
    return {
        "answer": f"option {scores.index(top) + 1}",
        "margin": (best - second) / total,
        "entropy": -sum(share * math.log(share) for share in shares if share > 0),
    }


def _is_likelihood(response: Any) -> bool:
    """Whether a response is a log-likelihood, with a flag for the greedy text. Both may be text."""
    return (
        isinstance(response, list) and len(response) == 2 and str(response[1]) in ("True", "False")
    )


def _requests(sample: Sample) -> list[list[Any]]:
    """List the arguments of each request of a sample, from either of the harness's layouts."""
    arguments = sample.get("arguments") or []
    if isinstance(arguments, dict):
        return [list(request.values()) for request in arguments.values()]
    return list(arguments)


def _first(nested: Any) -> Any:
    """Return the first item of a list, however deeply it is nested."""
    while isinstance(nested, list) and nested:
        nested = nested[0]
    return nested
