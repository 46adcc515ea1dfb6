import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def public_data():
    """Public benchmarks that may not be committed; see docs/layout.md."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data is not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def regime_cli():
    """Run the real command in a process of its own."""

    def run(*arguments, cwd=None):
        command = [sys.executable, "-m", "regime", *map(str, arguments)]
        return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)

    return run
