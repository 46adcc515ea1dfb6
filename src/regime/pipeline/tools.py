"""Running DVC and git in a project, whether or not the environment is activated."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

from regime.errors import InputError


def environment() -> dict[str, str]:
    """Stages and the queue call a bare `regime` and `dvc`, which must be these."""
    return {
        **os.environ,
        "PATH": os.pathsep.join((sysconfig.get_path("scripts"), os.environ.get("PATH", ""))),
    }


def dvc(root: Path, *arguments: str, echo: bool = False) -> str:
    """DVC's standard output, which `echo` also shows as it comes. Its errors are always shown."""
    command, lines = [sys.executable, "-m", "dvc", *arguments], []
    # A project's own settings say so too, but `dvc init` runs before there are any.
    variables = environment() | {"DVC_NO_ANALYTICS": "1"}
    with subprocess.Popen(
        command, cwd=root, env=variables, stdout=subprocess.PIPE, text=True
    ) as process:
        for line in process.stdout or ():
            lines.append(line)
            if echo:
                print(line, end="", file=sys.stderr)
    if process.returncode:
        raise InputError(f"`dvc {' '.join(arguments[:2])}` failed; its reason is above")
    return "".join(lines)


def git(root: Path, *arguments: str) -> str:
    done = subprocess.run(
        ["git", *arguments], cwd=root, capture_output=True, encoding="utf-8", check=False
    )
    if done.returncode:
        raise InputError(f"`git {arguments[0]}` failed: {' '.join(done.stderr.split())}")
    return done.stdout
