"""A new pipeline project around a user's own table or questions."""

import io
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from regime import storage
from regime.errors import InputError
from regime.generation.prompts import DEFAULTS
from regime.pipeline.checking import check_params
from regime.pipeline.planning import Proposal, template
from regime.pipeline.project import Project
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
_GATEWAY = """# For `regime serve gateway.yaml`. A running gateway takes up each new controller.json, also an
# experiment's, so in production point `controller` at a copy.
"""


def create(
    folder: Path,
    name: str,
    given: Path | Sequence[Path] | None = None,
    propose: Callable[[Path], Proposal] | None = None,
    select: Mapping[str, Any] = {},
) -> tuple[list[str], bool]:
    """Around a table; or around files of questions, which `propose` reads.

    Returns what to tell the user, and whether the first commit, which `dvc exp` needs, could be made.
    """
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder}: is not empty")
    if name.lower() == "paper":
        raise InputError("--name paper: reports/paper holds the paper's tables; choose another")
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        root, said = Path(scratch), []
        if propose and isinstance(given, Sequence):
            source = _questions(root, given)
            said = _write_proposal(root, name, source, propose(root / source), select)
        else:
            assert not isinstance(given, Sequence)
            _write_params(root, name, _table(root, given, SelectionRequest.parse(**select)), select)
        _write_stages(root)
        for part in _COPIED:
            (root / part).parent.mkdir(exist_ok=True)
            (shutil.copytree if (template() / part).is_dir() else shutil.copyfile)(
                template() / part, root / part
            )
        shutil.copyfile(DEFAULTS / _GRADING_RUBRIC, root / "labeling" / _GRADING_RUBRIC)
        storage.write_text(root / ".gitignore", _IGNORED)
        shutil.copytree(
            root, folder, symlinks=True, dirs_exist_ok=True, copy_function=shutil.copyfile
        )
    git(folder, "init", "--quiet")
    dvc(folder, "init", "--quiet")
    shutil.copyfile(template() / ".dvc" / "config", folder / ".dvc" / "config")
    git(folder, "add", "--all")
    try:
        git(folder, "commit", "--quiet", "--message", "Start a Regime project")
    except InputError:  # git does not know who the user is
        return said, False
    return said, True


def _table(root: Path, table: Path | None, asked: SelectionRequest) -> dict[str, Any]:
    """The user's file is checked first."""
    if not table:
        return {"kind": "synthetic"}
    asked.on(load_outcomes(table, abstain=not asked.limit))
    (root / "data").mkdir()
    shutil.copyfile(table, root / "data" / f"table{table.suffix}")
    return {"kind": "table", "source": f"data/table{table.suffix}"}


def _questions(root: Path, files: Sequence[Path]) -> Path:
    """They stay where they are, out of git and beside their images. Several get a folder of links."""
    if absent := [path for path in files if not path.exists()]:
        raise InputError(f"{absent[0]}: No such file or directory")
    if len(files) == 1:
        return files[0].resolve()
    if folders := [path for path in files if path.is_dir()]:
        raise InputError(f"{folders[0]}: give one folder, or several files")
    (root / (links := Path("data", "source"))).mkdir(parents=True)
    for number, path in enumerate(files, start=1):
        (root / links / f"{number:03}-{path.name}").symlink_to(path.resolve())
    return links


def _write_proposal(
    root: Path, name: str, source: Path, proposal: Proposal, select: Mapping[str, Any]
) -> list[str]:
    proposal.check_goal(SelectionRequest.parse(**select))
    said, study = (
        list(proposal.account()),
        {"kind": "questions", "source": str(source), **proposal.study},
    )
    study |= {"max_spend": proposal.max_spend} if proposal.max_spend else {}
    models = proposal.team["models"] if "candidates" in study else {}
    _write_params(root, name, study, {**select, "baseline": proposal.baseline}, models)
    if gateway := proposal.gateway(name):
        _dump(gateway, root / "gateway.yaml", _GATEWAY)
    return said


def _write_params(
    root: Path,
    name: str,
    study: dict[str, Any],
    select: Mapping[str, Any],
    models: Mapping[str, Any] = {},
) -> None:
    params = YAML().load(template() / "params.yaml")
    params.insert(
        1, "version", version("regime-select"), "change it after an upgrade, to rerun the stages"
    )
    params["run"][:], params["synthetics"][:], params["studies"] = [name], [], {name: study}
    params["paper"]["enabled"] = False
    params["select"].update(select)
    if models:
        params["models"] = dict(models)
    _dump(params, root / "params.yaml")
    check_params(Project(root))


def _write_stages(root: Path) -> None:
    """The one dvc.yaml, with a version parameter in place of the source code."""
    pipeline = YAML(typ="safe").load(template() / "dvc.yaml")
    del pipeline["stages"]["synthetics"]
    for stage in (entry.get("do", entry) for entry in pipeline["stages"].values()):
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
