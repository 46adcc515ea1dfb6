import gc
import logging
import os
import shlex
import shutil
import subprocess
import sys
import warnings
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import settings

from regime.pipeline.tools import environment

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

ROOT = Path(__file__).parent.parent

gc.set_threshold(100_000)  # or much of the time goes to walking the libraries' objects

os.environ.pop("DVC_ROOT", None)
os.environ |= {f"GIT_{who}_NAME": "test" for who in ("AUTHOR", "COMMITTER")}
os.environ |= {f"GIT_{who}_EMAIL": "test@example.org" for who in ("AUTHOR", "COMMITTER")}


def pytest_collection_modifyitems(items):
    """The longest test starts first, or one worker may end on it while the others stand idle."""
    items.sort(key=lambda item: item.path.name != "test_journeys.py")


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session")
def public_data():
    """Public benchmarks that may not be committed; see docs/contributing/tests.md."""
    folder = Path(os.environ.get("REGIME_PUBLIC_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public data is not beside this checkout")
    return folder


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run `regime` in this process. Returns its exit code, output and error output."""
    from regime.cli import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["regime", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def shell():
    """Run a real command that must succeed. Returns its output."""

    def run(*command, cwd, **variables):
        env = environment() | variables
        done = subprocess.run(
            list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture
def dvc(cli):
    """Run a DVC command that must succeed, and its stages, in this process. Returns the stages that ran.

    DVC decides what runs, as ever. Only each process's second of imports is saved.
    """
    # Importing DVC would wrap the output, and silence the loggers that other tests listen to.
    with (
        patch("colorama.init"),
        patch.object(logging.Logger, "setLevel"),
        patch.object(logging.Logger, "addHandler"),
    ):
        from dvc.cli import main
    from dvc.stage.exceptions import StageCmdFailedError

    warnings.filterwarnings("ignore", category=DeprecationWarning, module="dvc")

    def run(*arguments, cwd):
        stages = set()
        failures = []

        def run_stage(stage, dry=False, run_env=None):
            stages.add(stage.name.partition("@")[0])
            with patch.object(sys, "argv", list(sys.argv)):  # by which DVC knows its own locks
                code, _, errors = cli(*shlex.split(stage.cmd)[1:])
            if code:
                failures.append(errors)
                raise StageCmdFailedError(stage.cmd, code)

        with chdir(cwd), patch.dict(os.environ), patch("dvc.stage.run.cmd_run", run_stage):
            code = main(list(arguments))
        assert code == 0, f"DVC failed after the stages {sorted(stages)}: {''.join(failures)}"
        return stages

    return run


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_page()
        browser.close()
