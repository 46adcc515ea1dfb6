"""lm-evaluation-harness's --log_samples files, and the results file that it writes beside them."""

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

Sample = dict[str, Any]
_Samples = dict[int, Sample]  # by line


def read(path: Path, name: str | None, metric: str | None, filter_name: str | None) -> Log:
    """One file."""
    return join([_run(path, name, path.stem, metric, filter_name)])[0]


def read_all(
    sources: Iterable[tuple[Path, str | None]], metric: str | None, filter_name: str | None
) -> list[Log]:
    """Files, folders or wildcards, each with its model's name or None."""
    return join(
        [
            _run(file, name, file.stem if file == path else file.parent.name, metric, filter_name)
            for path, name in sources
            for file in find_files(path, ["samples_*.json*"])
        ]
    )


def _run(
    path: Path, name: str | None, fallback: str, metric: str | None, filter_name: str | None
) -> Run:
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
    if records["input.text"].nunique() < 0.75 * prompts.nunique():
        records["input.text"] = prompts
        notes.append("input.text is the whole prompt, since the question alone repeats")
    if not {"margin", "chars"} & set(records):
        notes.append("the log has no signal: one likelihood an input, and that of the right answer")
    unanswered = records.get("answer", pd.Series()) == NO_ANSWER
    if unanswered.any():  # two of these are no agreement
        records["answer"] = records["answer"].mask(unanswered)

    stated = results.get("results", {}).get(task, {}).get(f"{metric},{filter_name}")
    ran = results.get("n-samples", {}).get(task, {}).get("effective", len(records))
    return Run(
        name=name or str(results.get("model_name") or fallback),
        task=task,
        path=path,
        records=records,
        how=f"metric {metric}, filter {filter_name}",
        stated=stated if isinstance(stated, int | float) else None,
        why=f"The run had {ran} samples; the file has {len(records)}." * (ran != len(records)),
        notes=notes,
        warnings=[*skipped_lines(damaged), *warnings],
        counts={"replies held no answer that the filter could find": int(unanswered.sum())},
    )


def _samples(path: Path, damaged: list[Damaged]) -> _Samples:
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
    """The file that the harness writes with the same timestamp, if it was kept; and warnings."""
    beside = path.with_name(f"results_{path.stem.rpartition('_')[2]}.json")
    if not beside.exists():
        return {}, []
    try:
        return dict(read_document(beside)), []
    except (ValueError, TypeError) as error:
        return {}, [f"{beside.name} cannot be read, so the score is not checked ({error})."]


def _by_filter(samples: _Samples, config: dict[str, Any], path: Path) -> dict[str, _Samples]:
    """Up to 0.4.5, a document is written once for each filter, in order and with no name."""
    names = [str(own.get("name")) for own in config.get("filter_list") or ()]
    seen: Counter[str] = Counter()
    documents: dict[str, Any] = {}
    found: dict[str, _Samples] = defaultdict(dict)
    for line, sample in samples.items():
        ident = str(sample["doc_id"])
        key = f"{sample.get('filter')}/{ident}"
        seen[key] += 1
        first = documents.setdefault(key, sample.get("doc"))
        if seen[key] > 1 and ("filter" in sample or _print(first) != _print(sample.get("doc"))):
            raise InputError(
                f"{path}, line {line}: doc_id {ident} has come before. If several tasks were "
                "joined in this file, give their own files or their folder, as in small=FOLDER"
            )
        found[str(sample.get("filter", seen[key]))][line] = sample
    if any("filter" in sample for sample in samples.values()):
        return found
    if len(names) == len(found):
        return dict(zip(names, found.values(), strict=True))
    return found if len(found) > 1 else {"none": samples}


def _metric(sample: Sample, given: str | None, path: Path) -> str:
    # Older logs do not list their metrics.
    metrics = sample.get("metrics") or [
        key
        for key, value in sample.items()
        if key not in _NOT_METRICS and isinstance(value, int | float | list)
    ]
    # For these a sample holds only ingredients, such as the pair of answer and prediction.
    pooled = [name for name in metrics if isinstance(sample.get(name), list | dict)]
    own = [name for name in metrics if name not in pooled]
    if given in pooled or (pooled and not own):
        way_on = (
            f"choose --metric from: {', '.join(own)}"
            if own
            else "add one that scores each sample, such as acc or exact_match, to the task's metric_list"
        )
        raise InputError(
            f"{path}: {given if given in pooled else ', '.join(pooled)} is computed over the whole "
            f"set, so no input has a score of its own; {way_on}"
        )
    return one_of(own, given, "--metric", path)


def _records(samples: _Samples, metric: str, delimiter: str, path: Path) -> pd.DataFrame:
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
                "fingerprint": _print(sample["doc"]),
                **response(sample, metric, delimiter),
            }
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
            raise InputError(
                f"{path}, line {line}: is not a sample as the harness writes them ({error!r}); "
                "remove the line, or try `regime import long`"
            ) from error
    return pd.DataFrame(list(records.values()), index=list(records))


def _print(document: Any) -> str:
    """Not the log's `doc_hash`: for an image, that hashes its address in memory."""
    text = _ADDRESS.sub("", json.dumps(document, sort_keys=True))
    return hashlib.sha256(text.encode()).hexdigest()


def question(sample: Sample) -> str | None:
    """The document's own question, if it has a field for one."""
    document = {key.lower(): value for key, value in sample["doc"].items()}
    texts = (document.get(name) for name in _QUESTION_FIELDS)
    return as_text(next((text for text in texts if isinstance(text, str)), None))


def prompt(sample: Sample) -> str | None:
    requests = _requests(sample)
    return as_text(last_question(str(_first(requests[0])))) if requests else None


def response(sample: Sample, metric: str, delimiter: str) -> dict[str, Any]:
    """The answer and signals of a generated text, or of the options' log-likelihoods."""
    responses = sample["filtered_resps"]
    if _is_likelihood(responses[0]):
        scores = _option_scores(sample, metric, delimiter)
        return _choice(scores) if len(scores) > 1 else {}
    # The filter keeps only the answer; a live reply is as long as the whole text.
    answer, reply = _first(responses), _first(sample.get("resps") or responses)
    return {"answer": as_text(answer), "chars": len(reply)} if isinstance(reply, str) else {}


def _option_scores(sample: Sample, metric: str, delimiter: str) -> list[float]:
    """What the metric ranks the options by, so that our answer is the one that it scored."""
    scores = [float(likelihood) for likelihood, _ in sample["filtered_resps"]]
    if "acc_mutual_info" in sample:  # each option is then asked again, with no question
        half = len(scores) // 2
        scores, alone = scores[:half], scores[half:]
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
    top = max(scores)
    weights = [math.exp(score - top) for score in scores]
    total = sum(weights)
    second, best = sorted(weights)[-2:]
    return {
        "answer": f"option {scores.index(top) + 1}",
        "margin": (best - second) / total,
        "entropy": -sum(w / total * math.log(w / total) for w in weights if w / total > 0),
    }


def _is_likelihood(response: Any) -> bool:
    """A log-likelihood and whether it was the greedy text; both may be stored as text."""
    return (
        isinstance(response, list) and len(response) == 2 and str(response[1]) in ("True", "False")
    )


def _requests(sample: Sample) -> list[list[Any]]:
    arguments = sample.get("arguments") or []
    if isinstance(arguments, dict):
        return [list(request.values()) for request in arguments.values()]
    return list(arguments)


def _first(nested: Any) -> Any:
    while isinstance(nested, list) and nested:
        nested = nested[0]
    return nested
