"""A new pipeline project around a user's own table or questions."""

import io
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML

from regime import storage
from regime.errors import InputError
from regime.generation.prompts import DEFAULTS
from regime.pipeline.checking import check_params
from regime.pipeline.planning import estimate
from regime.pipeline.planning.account import account_of
from regime.pipeline.planning.proposal import Proposal
from regime.pipeline.project import Project
from regime.pipeline.templates import template_folder
from regime.pipeline.tools import dvc, git
from regime.selection.request import SelectionRequest
from regime.table.outcomes import load_outcomes

_COPIED = (
    "prompts",
    "families",
    "labeling/rubric-image.md",
    "labeling/rubric-text.md",
    ".gitattributes",
    ".dvcignore",
)
_IGNORED = "/.cache/\n/data/work/\n/data/fingerprints/\n/dvc_plots/\n/log/\n"
# What stands for Regime's source code in the checkout's dvc.yaml.
_CODE = ("src/", "data/fingerprints/code/", "data/fingerprints/studies/${item}/code.json")
_GRADING_RUBRIC = "rubric-correctness.md"
_GATEWAY_COMMENT = """# For `regime serve gateway.yaml`. A running gateway takes up each new controller.json, also an
# experiment's, so in production point `controller` at a copy.
"""


class NewProject(NamedTuple):
    notes: list[str]  # what to tell the user
    committed: bool  # whether the first commit, which `dvc exp` needs, could be made


def around_table(
    folder: Path, name: str, table: Path | None, select: Mapping[str, Any]
) -> NewProject:
    """Make a project whose study is an outcome table, or else the synthetic example.

    `select` holds the settings of params.yaml's `select` that the user gave.
    """
    folder = _checked_folder(folder, name)
    with _drafted(folder) as root:
        study = _table_study(root, table, SelectionRequest.parse(**select))
        _write_params(root, name, study, select)
    return NewProject(notes=[], committed=_start_versioning(folder))


def around_questions(
    folder: Path,
    name: str,
    files: Sequence[Path],
    propose: Callable[[Path], Proposal],
    select: Mapping[str, Any],
) -> NewProject:
    """Make a project whose study asks the questions in `files`, as `propose` reads them."""
    folder = _checked_folder(folder, name)
    with _drafted(folder) as root:
        source = _source_of(root, files)
        notes = _write_proposal(root, name, source, propose(root / source), select)
    return NewProject(notes, committed=_start_versioning(folder))


def _checked_folder(folder: Path, name: str) -> Path:
    """Refuse a folder or a study's name that is taken. Return the folder's absolute path."""
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder}: is not empty")
    if name.lower() == "paper":
        raise InputError("--name paper: reports/paper holds the paper's tables; choose another")
    return folder.resolve()


@contextmanager
def _drafted(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder for the study's files, then add the rest and copy it all to `folder`.

    So input that is refused leaves no half-made project behind.
    """
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        root = Path(scratch)
        yield root
        _write_stages(root)
        _copy_common_files(root)
        shutil.copytree(
            root, folder, symlinks=True, dirs_exist_ok=True, copy_function=shutil.copyfile
        )


def _copy_common_files(root: Path) -> None:
    """Add the files that are the same in every project."""
    for part in _COPIED:
        original = template_folder() / part
        (root / part).parent.mkdir(exist_ok=True)
        if original.is_dir():
            shutil.copytree(original, root / part)
        else:
            shutil.copyfile(original, root / part)
    shutil.copyfile(DEFAULTS / _GRADING_RUBRIC, root / "labeling" / _GRADING_RUBRIC)
    storage.write_text(root / ".gitignore", _IGNORED)


def _start_versioning(folder: Path) -> bool:
    """Set up git and DVC, and return whether the first commit could be made."""
    git(folder, "init", "--quiet")
    dvc(folder, "init", "--quiet")
    shutil.copyfile(template_folder() / ".dvc" / "config", folder / ".dvc" / "config")
    git(folder, "add", "--all")
    try:
        git(folder, "commit", "--quiet", "--message", "Start a Regime project")
    except InputError:  # git does not know who the user is
        return False
    return True


def _table_study(root: Path, table: Path | None, asked: SelectionRequest) -> dict[str, Any]:
    """Check the user's table against the goal, copy it in, and return its study's settings."""
    if not table:
        return {"kind": "synthetic"}
    asked.on(load_outcomes(table, abstain=not asked.limit))
    source = f"data/table{table.suffix}"
    (root / "data").mkdir()
    shutil.copyfile(table, root / source)
    return {"kind": "table", "source": source}


def _source_of(root: Path, files: Sequence[Path]) -> Path:
    """Return the study's `source`: the one file or folder, or a new folder of links to several.

    The files stay where they are, out of git and beside their images.
    """
    if absent := [path for path in files if not path.exists()]:
        raise InputError(f"{absent[0]}: No such file or directory")
    if len(files) == 1:
        return files[0].resolve()
    if folders := [path for path in files if path.is_dir()]:
        raise InputError(f"{folders[0]}: give one folder, or several files")
    links = Path("data", "source")
    (root / links).mkdir(parents=True)
    for number, path in enumerate(files, start=1):
        (root / links / f"{number:03}-{path.name}").symlink_to(path.resolve())
    return links


def _write_proposal(
    root: Path, name: str, source: Path, proposal: Proposal, select: Mapping[str, Any]
) -> list[str]:
    """Write params.yaml, and gateway.yaml if the user named models. Return what to tell the user."""
    proposal.check_goal(SelectionRequest.parse(**select))
    max_spend = estimate.max_spend(proposal)
    notes = list(account_of(proposal, max_spend))
    study = {"kind": "questions", "source": str(source), **proposal.settings}
    if max_spend:
        study["max_spend"] = max_spend
    models_file = proposal.models_file
    models = models_file.document["models"] if "candidates" in study else {}
    _write_params(root, name, study, {**select, "baseline": proposal.baseline}, models)
    if models_file.is_users:
        _dump(models_file.gateway(name), root / "gateway.yaml", _GATEWAY_COMMENT)
    return notes


def _write_params(
    root: Path,
    name: str,
    study: dict[str, Any],
    select: Mapping[str, Any],
    models: Mapping[str, Any] = {},
) -> None:
    """Write the template's params.yaml with this study alone, and check it."""
    params = YAML().load(template_folder() / "params.yaml")
    params.insert(
        1, "version", version("regime-select"), "change it after an upgrade, to rerun the stages"
    )
    # The lists are changed in place, which keeps their style and comments.
    params["run"][:] = [name]
    params["synthetics"][:] = []
    params["studies"] = {name: study}
    params["paper"]["enabled"] = False
    params["select"].update(select)
    if models:
        params["models"] = dict(models)
    _dump(params, root / "params.yaml")
    check_params(Project(root))


def _write_stages(root: Path) -> None:
    """Write the template's dvc.yaml, whose stages then depend on `version` and not on source code."""
    pipeline = YAML(typ="safe").load(template_folder() / "dvc.yaml")
    del pipeline["stages"]["synthetics"]
    for entry in pipeline["stages"].values():
        stage = entry.get("do", entry)  # a `foreach` has its stage under `do`
        if "deps" not in stage:  # it reads all the parameters, and no code decides its result
            continue
        stage["deps"] = [
            dep for dep in stage["deps"] if not dep.startswith((*_CODE, "reports/synthetics"))
        ]
        stage["params"] = [*stage.get("params", ()), "version"]
    _dump(pipeline, root / "dvc.yaml")


def _dump(document: object, path: Path, comment: str = "") -> None:
    text = io.StringIO()
    YAML().dump(document, text)
    storage.write_text(path, comment + text.getvalue())
