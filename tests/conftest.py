import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from regime.pipeline.tools import environment

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

ROOT = Path(__file__).parent.parent

os.environ.pop("DVC_ROOT", None)
os.environ |= {f"GIT_{who}_NAME": "test" for who in ("AUTHOR", "COMMITTER")}
os.environ |= {f"GIT_{who}_EMAIL": "test@example.org" for who in ("AUTHOR", "COMMITTER")}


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
def page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_page()
        browser.close()
