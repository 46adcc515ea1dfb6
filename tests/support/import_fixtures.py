"""Fixtures that run `regime import`, and the recorded logs that they read.

tests/recorded/logs/recipe says how the logs were made.

PYTEST_DONT_REWRITE: it is both imported and loaded as a plugin.
"""

import json
from pathlib import Path

import pandas as pd
import pytest

LOGS = Path(__file__).parents[1] / "recorded" / "logs"
# The recorded models, on two to seven stools.
SMALL, LARGE = [1, 0, 1, 0, 1, 0], [1, 1, 1, 1, 1, 0]


@pytest.fixture
def imported(cli, tmp_path, monkeypatch):
    """Run `regime import` in an empty folder. Returns the table and what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        code, printed, errors = cli("import", *arguments)
        assert code == 0, errors
        return pd.read_parquet("outcomes.parquet"), printed

    return run


@pytest.fixture
def refused(cli, tmp_path, monkeypatch):
    """The same, for an import that must exit 2 and write nothing. Returns the errors."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        code, _, errors = cli("import", *arguments, "--out", "refused.parquet")
        assert code == 2 and not Path("refused.parquet").exists()
        return errors

    return run


def write_lines(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]
