"""Reads promptfoo's results: every provider on every test, with the cost of each call."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from operator import itemgetter
from pathlib import Path
from typing import Any

import pandas as pd

from regime.errors import InputError
from regime.importers.log import Log, as_text, counted_once, last_question
from regime.importers.repeats import average_repeats
from regime.importers.runs import Run, find_files, join, one_of
from regime.table.files import Damaged, format_of, skipped_lines
from regime.table.json_files import read_document, read_records

_ERROR = 2  # a `failureReason`: the call failed, so there was nothing to grade
_REPLAYED = (
    "promptfoo took replies from its cache, and logs those with no cost or tokens; "
    "run `promptfoo eval --no-cache` to get them."
)
_THINKING = re.compile(r"(Thinking|Reasoning): .*\n\n", re.S)
_HIDDEN = (
    "has its reasoning in its outputs, so its answers and their length are left out; set "
    "`showThinking: false` in its config to get them"
)
_LONGEST_LABEL = 60  # characters of a prompt, to show which one an action has
Result = dict[str, Any]


def read_all(sources: Iterable[tuple[Path, str | None]], metric: str = "pass") -> list[Log]:
    """Read files, folders or wildcards, and return one log for each pair of provider and prompt.

    Each source is a path with a name or None. A file may be named only if it holds a single pair.
    """
    runs = []
    for path, name in sources:
        for file in find_files(path, ["*.json", "*.jsonl"]):
            try:
                runs += _runs(file, name, metric)
            except InputError:
                raise
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise InputError(
                    f"{file}: is not promptfoo's output ({error!r}); make it with "
                    "`promptfoo eval --output results.json`"
                ) from error
    return join(runs)


def _runs(path: Path, name: str | None, metric: str) -> list[Run]:
    """Read a run for each pair of provider and prompt in a file. Each pair is an action."""
    damaged: list[Damaged] = []
    results, summaries = _load(path, damaged)
    if not results:
        raise InputError(f"{path}: holds no results; run `promptfoo eval` again")
    named_scores = {key for result in results for key in result.get("namedScores") or ()}
    metric = one_of({"pass", "score", *named_scores}, metric, "--metric", path)
    by_pair = defaultdict(list)
    for result in sorted(results, key=itemgetter("promptIdx", "testIdx")):
        by_pair[result["promptIdx"]].append(result)
    actions = _names([pair_results[0] for pair_results in by_pair.values()])
    if name and len(actions) > 1:
        raise InputError(
            f"{path}: holds {', '.join(actions)}, so they cannot all be {name}; leave out {name}="
        )
    ids = _ids(results)
    runs = []
    for (index, pair_results), action in zip(by_pair.items(), actions, strict=True):
        records, notes = _records(pair_results, ids, metric, path)
        label = " ".join(str(pair_results[0]["prompt"].get("label")).split())[:_LONGEST_LABEL]
        how = f"metric {metric}"
        if "#" in action:
            how += f", prompt {label!r}"
        runs.append(
            Run(
                name=name or action,
                task="these tests",
                path=path,
                records=records,
                how=how,
                stated=_pass_rate(summaries, index) if metric == "pass" else None,
                notes=notes,
                counts={"calls failed, and have no score": sum(map(_failed, pair_results))},
                warnings=skipped_lines(damaged),
                dollars=True,
                cost_gap=_REPLAYED if any(map(_replayed, pair_results)) else "",
            )
        )
    return runs


def _records(
    results: list[Result], ids: dict[int, str], metric: str, path: Path
) -> tuple[pd.DataFrame, list[str]]:
    """Return one action's records by id, and notes on how they were read."""
    tries = pd.DataFrame(
        [_record(result, ids[result["testIdx"]], metric, path) for result in results]
    )
    if not tries["cost"].any():  # it writes 0 where it knows no price
        tries["cost"] = None
    outputs = (str((result.get("response") or {}).get("output")) for result in results)
    shows_thinking = any(map(_THINKING.match, outputs))
    if shows_thinking:  # and nothing marks where that ends
        tries = tries.drop(columns=["answer", "chars"])
    records, averaged = average_repeats(tries)
    notes = [line.removesuffix(".") for line in averaged]
    if shows_thinking:
        notes.append(_HIDDEN)
    return records, notes


def _load(path: Path, damaged: list[Damaged]) -> tuple[list[Result], list[dict[str, Any]]]:
    """Return the results, and the summary of each pair of provider and prompt if the file has them."""
    if format_of(path) == ".jsonl":
        return list(read_records(path, damaged).values()), []
    evaluation = read_document(path)["results"]
    return evaluation["results"], evaluation.get("prompts") or []


def _names(firsts: list[Result]) -> list[str]:
    """Name each action by its provider's label or id, with a number if that ran on several prompts."""
    providers = [result["provider"].get("label") or result["provider"]["id"] for result in firsts]
    total = Counter(providers)
    seen: Counter[str] = Counter()
    names = []
    for provider in providers:
        seen[provider] += 1
        names.append(provider if total[provider] == 1 else f"{provider}#{seen[provider]}")
    return names


def _ids(results: list[Result]) -> dict[int, str]:
    """Map each test's number to an id. --repeat numbers repeats anew, so they get the first one's."""
    tests = {result["testIdx"]: result for result in results}
    first: dict[str, int] = {}
    return {index: str(first.setdefault(_test(tests[index]), index)) for index in sorted(tests)}


def _test(result: Result) -> str:
    """Return a text that is equal for the repeats of one test."""
    case = result.get("testCase") or {}
    return json.dumps(
        [_variables(result), *map(case.get, ("assert", "options", "description"))], sort_keys=True
    )


def _variables(result: Result) -> dict[str, Any]:
    """Return a test's variables as it declared them: a run adds its own."""
    return dict((result.get("testCase") or {}).get("vars") or result.get("vars") or {})


def _record(result: Result, input_id: str, metric: str, path: Path) -> dict[str, Any]:
    """Return the record of one call."""
    scores = {
        **(result.get("namedScores") or {}),
        "pass": result["success"],
        "score": result["score"],
    }
    score = None if _failed(result) else scores.get(metric)
    if score is not None and not 0 <= score <= 1:
        raise InputError(
            f"{path}, test {result['testIdx']}: {metric} is {score}; choose a --metric from 0 to 1"
        )
    response = result.get("response") or {}
    reply = as_text(response.get("output"))
    usage = {} if _replayed(result) else response.get("tokenUsage") or {}
    details = usage.get("completionDetails") or {}
    cached = [details.get(f"cache{kind}InputTokens") or 0 for kind in ("Read", "Creation")]
    read, written = (usage.get(name, math.nan) for name in ("prompt", "completion"))
    return {
        "id": input_id,
        "correct": float("nan" if score is None else score),
        "answer": reply,
        "chars": None if reply is None else len(reply),
        "input.text": as_text(last_question(result["prompt"]["raw"])),
        "fingerprint": json.dumps(_variables(result), sort_keys=True),
        "cost": None if _replayed(result) else result.get("cost"),
        "seconds": _seconds(result),
        **counted_once(read, written, cached, details.get("reasoning") or 0, usage.get("total")),
    }


def _seconds(result: Result) -> float:
    if (result.get("response") or {}).get("cached"):  # no model was timed
        return math.nan
    return (result.get("latencyMs") or math.nan) / 1000


def _replayed(result: Result) -> bool:
    """Whether promptfoo took the reply from its cache, and so logged no cost."""
    return bool((result.get("response") or {}).get("cached") and not result.get("cost"))


def _failed(result: Result) -> bool:
    return bool(result.get("failureReason") == _ERROR)


def _pass_rate(summaries: list[dict[str, Any]], index: int) -> float | None:
    """Return the share of an action's tests that passed, by promptfoo's own count."""
    if index >= len(summaries):
        return None
    counts = summaries[index].get("metrics") or {}
    passed = counts.get("testPassCount", 0)
    failed = counts.get("testFailCount", 0)
    return passed / (passed + failed) if passed + failed else None
