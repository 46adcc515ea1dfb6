"""lm-evaluation-harness's --log_samples files."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from regime.errors import InputError
from regime.importers.assembly import Log, one_of
from regime.table.reading import read_table

_QUESTION_FIELDS = ("question", "query", "prompt", "input")


def read(path: Path, name: str | None, metric: str | None, filter_name: str | None) -> Log:
    samples = read_table(path)
    if missing := [column for column in ("doc_id", "filtered_resps") if column not in samples]:
        raise InputError(f"{path}: is no --log_samples file; it has no {' or '.join(missing)}")
    filters = samples["filter"] if "filter" in samples else pd.Series("none", samples.index)
    filter_name = one_of(set(filters), filter_name, "--filter", path)
    samples = samples[filters == filter_name]
    # Older logs do not list their metrics.
    numeric = (c for c in samples if c != "doc_id" and isinstance(samples[c].iloc[0], int | float))
    metric = one_of(
        set(samples["metrics"].iloc[0] if "metrics" in samples else numeric),
        metric,
        "--metric",
        path,
    )

    ids = samples["doc_id"].astype(str)
    if ids.duplicated().any():
        raise InputError(f"{path}, line {ids.duplicated().idxmax()}: its doc_id has come before")
    records = []
    for line, sample in samples.iterrows():
        score = sample[metric]
        if score is not None and not (
            isinstance(score, int | float) and (0 <= score <= 1 or math.isnan(score))
        ):
            raise InputError(
                f"{path}, line {line}: {metric} is {str(score)[:40]}; choose a metric from 0 to 1"
            )
        try:
            about = {"input.text": _question(sample), "fingerprint": sample.get("doc_hash")}
            records.append(
                {
                    "correct": math.nan if score is None else float(score),
                    **about,
                    **_response(sample["filtered_resps"]),
                }
            )
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(
                f"{path}, line {line}: is not a sample that can be read ({error!r})"
            ) from error
    said = [f"metric {metric}, filter {filter_name}, from {path.name}."]
    return Log(name or _model_name(path), pd.DataFrame(records, index=ids.to_numpy()), said)


def _response(responses: list[Any]) -> dict[str, Any]:
    """A generated text, or the options' log-likelihoods, which may be stored as text."""
    if len(responses) < 2 or not isinstance(responses[0], list):
        text = responses[0] if isinstance(responses[0], str) else None
        return {} if text is None else {"answer": text, "chars": len(text)}
    likelihoods = np.array([float(response[0]) for response in responses])
    chances = np.exp(likelihoods - np.logaddexp.reduce(likelihoods))
    second, best = np.sort(chances)[-2:]
    entropy = -sum(p * math.log(p) for p in chances if p > 0)
    return {"answer": f"option {chances.argmax() + 1}", "margin": best - second, "entropy": entropy}


def _question(sample: pd.Series) -> str:
    """The document's own question if it has a field for one, or else the whole prompt."""
    document = {key.lower(): value for key, value in sample["doc"].items()}
    for name in _QUESTION_FIELDS:
        if isinstance(document.get(name), str):
            return str(document[name])
    arguments = sample["arguments"]
    return str(arguments["gen_args_0"]["arg_0"] if isinstance(arguments, dict) else arguments[0][0])


def _model_name(path: Path) -> str:
    """From the results file that the harness writes with the same timestamp; or the file's name."""
    results = path.with_name(f"results_{path.stem.rpartition('_')[2]}.json")
    try:
        return str(json.loads(results.read_bytes())["model_name"])
    except (OSError, ValueError, LookupError):
        return path.stem
