"""A save that lands while a stage runs, against DVC itself."""

import json
import sys

import pytest
from support.projects import make_project

from regime.pipeline.refresh import Disturbed, refresh

# It works from the old parameters, and the new ones are saved before it ends.
STAGE = """
import pathlib, shutil
shutil.copy("params.yaml", "result")
if (saved := pathlib.Path("saved")).exists():
    saved.replace("params.yaml")
"""


def test_an_old_result_is_never_kept_under_weights_that_were_saved_meanwhile(tmp_path):
    make_project(tmp_path, "synthetic", {}, loss={"risk": 1})
    old = json.loads((tmp_path / "params.yaml").read_text())
    (tmp_path / "saved").write_text(json.dumps(old | {"loss": {"risk": 2}}))
    (tmp_path / "stage.py").write_text(STAGE)
    stage = {"cmd": f'"{sys.executable}" stage.py', "deps": ["stage.py"], "outs": ["result"]}
    graph = {"stages": {"losses": stage | {"params": ["loss"]}}}
    (tmp_path / "dvc.yaml").write_text(json.dumps(graph))
    (tmp_path / ".dvc").mkdir()
    settings = "[core]\nno_scm = true\nanalytics = false\ncheck_update = false\n"
    (tmp_path / ".dvc/config").write_text(settings)

    started = []
    with pytest.raises(Disturbed):
        refresh(tmp_path, started.append)
    refresh(tmp_path, started.append)
    assert json.loads((tmp_path / "result").read_text())["loss"] == {"risk": 2}
    assert started == ["losses", "losses"]
