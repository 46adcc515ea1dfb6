"""promptfoo's results: every provider on every test, with the cost of each call."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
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
Result = dict[str, Any]


def read_all(sources: Iterable[tuple[Path, str | None]], metric: str = "pass") -> list[Log]:
    """Files, folders or wildcards. One that holds a single provider may come with a name for it."""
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
    damaged: list[Damaged] = []
    results, summaries = _load(path, damaged)
    if not results:
        raise InputError(f"{path}: holds no results; run `promptfoo eval` again")
    named = {key for result in results for key in result.get("namedScores") or ()}
    metric = one_of({"pass", "score", *named}, metric, "--metric", path)
    # promptfoo numbers each pair of provider and prompt. Each is an action.
    columns = defaultdict(list)
    for result in sorted(results, key=lambda own: (own["promptIdx"], own["testIdx"])):
        columns[result["promptIdx"]].append(result)
    names = _names([own[0] for own in columns.values()])
    if name and len(names) > 1:
        raise InputError(
            f"{path}: holds {', '.join(names)}, so they cannot all be {name}; leave out {name}="
        )
    ids = _ids(results)
    runs = []
    for (index, own), action in zip(columns.items(), names, strict=True):
        tries = pd.DataFrame([_record(r, ids[r["testIdx"]], metric, path) for r in own])
        if not tries["cost"].any():  # it writes 0 where it knows no price
            tries["cost"] = None
        outputs = (str((result.get("response") or {}).get("output")) for result in own)
        if thinks := any(map(_THINKING.match, outputs)):  # and nothing marks where that ends
            tries = tries.drop(columns=["answer", "chars"])
        records, averaged = average_repeats(tries)
        label = " ".join(str(own[0]["prompt"].get("label")).split())[:60]
        runs.append(
            Run(
                name=name or action,
                task="these tests",
                path=path,
                records=records,
                how=f"metric {metric}" + f", prompt {label!r}" * ("#" in action),
                stated=_pass_rate(summaries, index) if metric == "pass" else None,
                notes=[line.removesuffix(".") for line in averaged] + [_HIDDEN] * thinks,
                counts={"calls failed, and have no score": sum(map(_failed, own))},
                warnings=skipped_lines(damaged),
                dollars=True,
                cost_gap=_REPLAYED * any(map(_replayed, own)),
            )
        )
    return runs


def _load(path: Path, damaged: list[Damaged]) -> tuple[list[Result], list[dict[str, Any]]]:
    """The results, and the summary of each pair of provider and prompt if the file has them."""
    if format_of(path) == ".jsonl":
        return list(read_records(path, damaged).values()), []
    evaluation = read_document(path)["results"]
    return evaluation["results"], evaluation.get("prompts") or []


def _names(firsts: list[Result]) -> list[str]:
    """A provider's label or id; numbered, if it ran on several prompts."""
    providers = [own["provider"].get("label") or own["provider"]["id"] for own in firsts]
    total, seen = Counter(providers), Counter[str]()
    names = []
    for provider in providers:
        seen[provider] += 1
        names.append(provider if total[provider] == 1 else f"{provider}#{seen[provider]}")
    return names


def _ids(results: list[Result]) -> dict[int, str]:
    """--repeat numbers each repeat as a new test. Tests that are alike get the first one's number."""
    tests = {result["testIdx"]: result for result in results}
    first: dict[str, int] = {}
    return {index: str(first.setdefault(_test(tests[index]), index)) for index in sorted(tests)}


def _test(result: Result) -> str:
    case = result.get("testCase") or {}
    return json.dumps(
        [_variables(result), *map(case.get, ("assert", "options", "description"))], sort_keys=True
    )


def _variables(result: Result) -> dict[str, Any]:
    """As the test declared them: a run adds its own."""
    return dict((result.get("testCase") or {}).get("vars") or result.get("vars") or {})


def _record(result: Result, ident: str, metric: str, path: Path) -> dict[str, Any]:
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
        "id": ident,
        "correct": float("nan" if score is None else score),
        "answer": reply,
        "chars": None if reply is None else len(reply),
        "input.text": as_text(last_question(result["prompt"]["raw"])),
        "fingerprint": json.dumps(_variables(result), sort_keys=True),
        "cost": None if _replayed(result) else result.get("cost"),
        "seconds": math.nan
        if response.get("cached")
        else (result.get("latencyMs") or math.nan) / 1000,
        **counted_once(read, written, cached, details.get("reasoning") or 0, usage.get("total")),
    }


def _replayed(result: Result) -> bool:
    return bool((result.get("response") or {}).get("cached") and not result.get("cost"))


def _failed(result: Result) -> bool:
    return bool(result.get("failureReason") == _ERROR)


def _pass_rate(summaries: list[dict[str, Any]], index: int) -> float | None:
    counts = summaries[index].get("metrics") or {} if index < len(summaries) else {}
    passed, failed = counts.get("testPassCount", 0), counts.get("testFailCount", 0)
    return passed / (passed + failed) if passed + failed else None
