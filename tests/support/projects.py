"""Scratch projects, with their stages run in this process."""

import importlib
import json
import shutil
from pathlib import Path

from ruamel.yaml import YAML

from regime.pipeline.project import Project

ROOT = Path(__file__).parents[2]
TO_OUTCOMES = ("fetch", "generate", "judge", "features", "labels", "outcomes")
TO_VERDICT = (*TO_OUTCOMES, "crossfit", "losses", "select")


def make_project(root, name, study, **params):
    for folder in ("prompts", "labeling"):
        shutil.copytree(ROOT / folder, root / folder, dirs_exist_ok=True)
    document = {"run": [name], "studies": {name: study}, **params}
    (root / "params.yaml").write_text(json.dumps(document, default=str))
    return Project(root)


def run_stages(project, stages):
    for stage in stages:
        importlib.import_module(f"regime.pipeline.stages.{stage}").run(
            project, project.params.run[0]
        )
    return project


def shapes_project(root):
    """With the committed replies, and no server to turn to."""
    shutil.copytree(ROOT / "data/bundled/shapes", root / "data/bundled/shapes")
    study = {"source": "data/bundled/shapes/questions.jsonl"}
    return make_project(root, "shapes", study, serving={"command": ["no-such-server"]})


def clone(folder, shell, edit):
    """Copy this checkout into a new repository, after `edit` has changed its parameters."""
    for name in shell("git", "ls-files", cwd=ROOT).splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    (folder / "dvc.lock").unlink()  # DVC would parse other studies' entries after every stage
    params = YAML().load(folder / "params.yaml")
    params["synthetics"] = []
    edit(params)
    YAML().dump(params, folder / "params.yaml")
    shell("sh", "-c", "git init -q && git add -A && git commit -qm start", cwd=folder)
    return folder
