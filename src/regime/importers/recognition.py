"""Which tool wrote a file, for telling a user who chose the wrong command the right one."""

import shlex
from pathlib import Path
from typing import NamedTuple

from regime.errors import InputError
from regime.table.json_files import read_object
from regime.table.reading import read_table


class Kind(NamedTuple):
    what: str
    command: str
    flags: str = ""
    file: str = "{}"


_INSPECT = Kind("an Inspect log", "inspect")
_PROMPTFOO = Kind("promptfoo's output", "promptfoo")
# By the keys or columns that give each away, in lower case.
_KINDS = {
    ("eval", "status"): _INSPECT,
    ("evalid", "results"): _PROMPTFOO,
    ("testidx", "promptidx", "provider"): _PROMPTFOO,
    ("doc_id", "filtered_resps"): Kind("a log of lm-evaluation-harness", "lm-eval"),
    ("results", "configs", "n-shot"): Kind(
        "lm-evaluation-harness's summary; the samples that --log_samples writes lie beside it",
        "lm-eval",
        file="NAME=FOLDER",
    ),
    ("doc", "model_response", "metric"): Kind(
        "lighteval's details",
        "long",
        "--id doc.task_name,doc.id --correct metric.METRIC --text doc.query",
        "NAME={}",
    ),
    ("index", "prediction", "hit"): Kind(
        "VLMEvalKit's results", "long", "--id index --correct hit", "NAME={}"
    ),
    ("global_index", "evaluation_result"): Kind(
        "RouterArena's results",
        "long",
        "--id global_index --model llm_selected --correct evaluation_result.score "
        "--cost-column evaluation_result.inference_cost --dollars",
    ),
    ("sample_id", "oracle_model_to_route_to"): Kind(
        "RouterBench's table", "wide", "--model COLUMN"
    ),
}


def advice(path: Path, tried: str, with_flags: bool = False) -> list[str]:
    """A line on how to read the file, if it needs another command; or, `with_flags`, other flags."""
    if path.is_dir():
        files = sorted(file for file in path.rglob("*.*") if file.is_file())[:3]
        kinds = [_kind(_keys(file)) for file in files]
        commands = {kind and kind.command for kind in kinds}
        kind = kinds[-1] if len(commands) == 1 and tried not in commands else None
    else:
        keys = _keys(path)
        if any(key.endswith(".correct") for key in keys) and "model" not in keys:
            return [
                f"{path}: is an outcome table already. Run: regime select {shlex.quote(str(path))}"
            ]
        kind = _kind(keys)
    if kind is None:
        return []
    if kind.command == tried and not (kind.flags if with_flags else "{}" not in kind.file):
        return []
    command = (
        f"regime import {kind.command} {kind.file.format(shlex.quote(str(path)))} {kind.flags}"
    )
    return [
        f"{path}: {'holds' if path.is_dir() else 'is'} {kind.what}. Read it with: {command.strip()}"
    ]


def _kind(keys: set[str]) -> Kind | None:
    return next((kind for signs, kind in _KINDS.items() if keys.issuperset(signs)), None)


def _keys(path: Path) -> set[str]:
    if path.suffix == ".eval":
        return {"eval", "status"} if path.is_file() else set()
    try:
        keys = read_object(path) or read_table(path, lambda _: False, damaged=[])
    except InputError:
        return set()
    return {key.lower() for key in keys}
