"""The guides that start servers, run as written but for their ports."""

import contextlib
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from regime.pipeline.tools import environment

ROOT = Path(__file__).parent.parent
BREAK = "-- next block --"


@pytest.mark.slow
def test_the_loop_runs_as_written(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        ports = {"8080": str(one.getsockname()[1]), "8081": str(two.getsockname()[1])}

    def read(name):
        return re.sub("808[01]", lambda port: ports[port[0]], (ROOT / name).read_text())

    (tmp_path / "examples").mkdir()
    for name in ("examples/gateway.yaml", "examples/mock_world.py"):
        (tmp_path / name).write_text(read(name))
    page = read("docs/guides/monitor.md")
    steps = re.findall(r"```bash\n(.*?)```\n\n```text\n(.*?)\n", page, re.S)
    assert len(steps) == page.count("```bash")

    script = f"echo '{BREAK}'\n".join(commands for commands, _ in steps)
    said, errors = tmp_path / "said", tmp_path / "errors"
    with said.open("w") as out, errors.open("w") as err:
        shell = subprocess.Popen(
            ["bash", "-ec", script],
            cwd=tmp_path,
            env=environment(),
            stdout=out,
            stderr=err,
            start_new_session=True,
        )
    try:
        assert shell.wait(600) == 0, said.read_text() + errors.read_text()[-2000:]
    finally:
        with contextlib.suppress(ProcessLookupError):  # its servers, if it stopped halfway
            os.killpg(shell.pid, signal.SIGKILL)

    outputs = said.read_text().split(BREAK)
    outputs[-1] = outputs[-1].replace(" holds.", " is not yet settled.")  # as the page allows
    for (_, first_line), output in zip(steps, outputs, strict=True):
        assert _without_figures(first_line.partition(",")[0]) in _without_figures(output)
    assert "Exit code 1" in outputs[3] and "as small-2" in outputs[3]
    assert re.search(r"change in points is \S+ \(\+", outputs[5])  # surely better than the old


def _without_figures(text):
    return re.sub(r"\b[0-9a-f]{12}\b|\d+", "#", text)


@pytest.mark.slow
def test_the_tutorial_runs_as_written(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    (tmp_path / "examples").mkdir()
    for name in ("examples/models.yaml", "examples/mock_world.py"):
        (tmp_path / name).write_text((ROOT / name).read_text().replace("8081", port))
    page = (ROOT / "docs/guides/production-log.md").read_text()
    script = "trap 'kill $(jobs -p)' EXIT\n" + "".join(re.findall(r"```bash\n(.*?)```", page, re.S))
    done = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=environment(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    for line in "".join(re.findall(r"```text\n(.*?)```", page, re.S)).splitlines():
        assert " ".join(line.split()) in " ".join(done.stdout.split())
