"""Recognises which tool wrote a file, to tell a user who chose the wrong command the right one."""

import shlex
from pathlib import Path
from typing import NamedTuple

from regime.errors import InputError
from regime.table.json_files import read_object
from regime.table.reading import read_table

_FILES_TRIED = 3  # of a folder, since each is read whole


class _FileKind(NamedTuple):
    """A tool's kind of file, and how to import it."""

    what: str
    command: str
    flags: str = ""
    file: str = "{}"  # the command's argument; {} stands for the path


_INSPECT = _FileKind("an Inspect log", "inspect")
_PROMPTFOO = _FileKind("promptfoo's output", "promptfoo")
# By the keys or columns that give each away, in lower case.
_KINDS = {
    ("eval", "status"): _INSPECT,
    ("evalid", "results"): _PROMPTFOO,
    ("testidx", "promptidx", "provider"): _PROMPTFOO,
    ("doc_id", "filtered_resps"): _FileKind("a log of lm-evaluation-harness", "lm-eval"),
    ("results", "configs", "n-shot"): _FileKind(
        "lm-evaluation-harness's summary; the samples that --log_samples writes lie beside it",
        "lm-eval",
        file="NAME=FOLDER",
    ),
    ("doc", "model_response", "metric"): _FileKind(
        "lighteval's details",
        "long",
        "--id doc.task_name,doc.id --correct metric.METRIC --text doc.query",
        "NAME={}",
    ),
    ("index", "prediction", "hit"): _FileKind(
        "VLMEvalKit's results", "long", "--id index --correct hit", "NAME={}"
    ),
    ("global_index", "evaluation_result"): _FileKind(
        "RouterArena's results",
        "long",
        "--id global_index --model llm_selected --correct evaluation_result.score "
        "--cost-column evaluation_result.inference_cost --dollars",
    ),
    ("sample_id", "oracle_model_to_route_to"): _FileKind(
        "RouterBench's table", "wide", "--model COLUMN"
    ),
}


def advice(path: Path, tried: str, with_flags: bool = False) -> list[str]:
    """Return a line on how to read a file, if it needs another command than the one `tried`.

    `with_flags` also advises on a file that needs only other flags.
    """
    quoted = shlex.quote(str(path))
    if path.is_dir():
        kind = _kind_of_folder(path, tried)
    else:
        keys = _keys(path)
        if any(key.endswith(".correct") for key in keys) and "model" not in keys:
            return [f"{path}: is an outcome table already. Run: regime select {quoted}"]
        kind = _kind(keys)
    if kind is None:
        return []
    needs_other_arguments = bool(kind.flags) if with_flags else "{}" not in kind.file
    if kind.command == tried and not needs_other_arguments:
        return []
    command = f"regime import {kind.command} {kind.file.format(quoted)} {kind.flags}".strip()
    verb = "holds" if path.is_dir() else "is"
    return [f"{path}: {verb} {kind.what}. Read it with: {command}"]


def _kind_of_folder(folder: Path, tried: str) -> _FileKind | None:
    """Return the kind of a folder's first files, if all need one command that was not tried."""
    files = sorted(file for file in folder.rglob("*.*") if file.is_file())[:_FILES_TRIED]
    kinds = [_kind(_keys(file)) for file in files]
    commands = {kind and kind.command for kind in kinds}
    if len(commands) == 1 and tried not in commands:
        return kinds[-1]
    return None


def _kind(keys: set[str]) -> _FileKind | None:
    return next((kind for signs, kind in _KINDS.items() if keys.issuperset(signs)), None)


def _keys(path: Path) -> set[str]:
    """Return a file's top keys or its columns, in lower case; none if it cannot be read."""
    if path.suffix == ".eval":
        return {"eval", "status"} if path.is_file() else set()
    try:
        keys = read_object(path) or read_table(path, lambda _: False, damaged=[])
    except InputError:
        return set()
    return {key.lower() for key in keys}
