"""A new pipeline project around a user's own table or questions."""

import io
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from regime import storage
from regime.errors import InputError
from regime.llm.prompts import DEFAULTS
from regime.pipeline.params import Params
from regime.pipeline.tools import dvc, git

_COPIED = (
    "prompts",
    "labeling/rubric-image.md",
    "labeling/rubric-text.md",
    ".gitattributes",
    ".dvcignore",
)
_GRADING_RUBRIC = "rubric-correctness.md"
# Local ones, so that nothing is spent before the user has chosen.
_STARTING_MODELS = {"small": "Qwen/Qwen2.5-3B-Instruct", "large": "Qwen/Qwen2.5-7B-Instruct"}


def create(folder: Path, name: str, table: Path | None, questions: Path | None) -> bool:
    """Returns whether the first commit, which `dvc exp` needs, could be made."""
    if table and questions:
        raise InputError("give --table or --questions, not both")
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder}: is not empty")
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        root = Path(scratch)
        _write_params(root, name, _study(root, table, questions))
        _write_stages(root)
        for part in _COPIED:
            (root / part).parent.mkdir(exist_ok=True)
            (shutil.copytree if (_template() / part).is_dir() else shutil.copyfile)(
                _template() / part, root / part
            )
        shutil.copyfile(DEFAULTS / _GRADING_RUBRIC, root / "labeling" / _GRADING_RUBRIC)
        storage.write_text(root / ".gitignore", "/.cache/\n/data/work/\n/dvc_plots/\n")
        shutil.copytree(root, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    git(folder, "init", "--quiet")
    dvc(folder, "init", "--quiet")
    shutil.copyfile(_template() / ".dvc" / "config", folder / ".dvc" / "config")
    git(folder, "add", "--all")
    try:
        git(folder, "commit", "--quiet", "--message", "Start a Regime project")
    except InputError:  # git does not know who the user is
        return False
    return True


def _template() -> Path:
    """A wheel carries the checkout's own files; an editable install reads them in place."""
    package = Path(storage.__file__).parent
    return package / "template" if (package / "template").is_dir() else package.parent.parent


def _study(root: Path, table: Path | None, questions: Path | None) -> dict[str, Any]:
    """The user's file is checked first. Questions stay where they are, beside their images."""
    if table:
        from regime.table.outcomes import load_outcomes

        load_outcomes(table)
        (root / "data").mkdir()
        shutil.copyfile(table, root / "data" / f"table{table.suffix}")
        return {"kind": "table", "source": f"data/table{table.suffix}"}
    if questions:
        from regime.studies.download import read_benchmark

        first = next(iter(read_benchmark(str(questions), ())), {})
        if "question" not in first and "messages" not in first:
            raise InputError(f"{questions}: has no column question, and none called messages")
        study: dict[str, Any] = {"kind": "questions", "source": str(questions.resolve())}
        if "answer" in first and isinstance(first.get("question"), str):
            return study | {"scorer": "choice" if "choices" in first else "normalised"}
        return study | {"candidates": list(_STARTING_MODELS), "scorer": {"grader": "large"}}
    return {"kind": "synthetic"}


def _write_params(root: Path, name: str, study: dict[str, Any]) -> None:
    params = YAML().load(_template() / "params.yaml")
    params.insert(
        1, "version", version("regime-select"), "change it after an upgrade, to rerun the stages"
    )
    params["run"][:], params["synthetics"][:], params["studies"] = [name], [], {name: study}
    params["paper"]["enabled"] = False
    if "candidates" in study:
        params["models"] = {key: {"name": model} for key, model in _STARTING_MODELS.items()}
    _dump(params, root / "params.yaml")
    Params.load(root / "params.yaml")


def _write_stages(root: Path) -> None:
    """The one dvc.yaml, with a version parameter in place of the source code."""
    pipeline = YAML(typ="safe").load(_template() / "dvc.yaml")
    del pipeline["stages"]["synthetics"]
    for stage in (entry.get("do", entry) for entry in pipeline["stages"].values()):
        if "deps" not in stage:  # it reads all the parameters, and no code decides its result
            continue
        stage["deps"] = [
            dep for dep in stage["deps"] if not dep.startswith(("src/", "reports/synthetics"))
        ]
        stage["params"] = [*stage.get("params", ()), "version"]
    _dump(pipeline, root / "dvc.yaml")


def _dump(document: object, path: Path) -> None:
    text = io.StringIO()
    YAML().dump(document, text)
    storage.write_text(path, text.getvalue())
