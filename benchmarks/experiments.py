"""How long `dvc exp run` takes in a fresh clone, after a first `dvc repro`.

python benchmarks/experiments.py [REVISION...]

Each revision of this repository, by default HEAD, is cloned and run with this environment's libraries.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from regime.pipeline.tools import environment

RUNS = {
    "the first dvc repro": "dvc repro",
    "a new weight": "dvc exp run -S loss.risk=0.75",
    "a weight that has been tried": "dvc exp run -S loss.risk=0.75",
    "a new weight, to the metrics only": "dvc exp run -S loss.risk=0.5 select",
    "a new weight, without the paper's protocol": "dvc exp run -S loss.risk=0.25 -S paper.enabled=false",
    "a goal": "dvc exp run -S select.max_drop=0.03",
}


def measure(revision: str, clone: Path) -> None:
    env = environment() | {"PYTHONPATH": str(clone / "src")}
    env |= {
        f"GIT_{who}_{key}": "benchmark"
        for who in ("AUTHOR", "COMMITTER")
        for key in ("NAME", "EMAIL")
    }

    def run(*command: str | os.PathLike[str]) -> None:
        subprocess.run(command, cwd=clone, env=env, check=True, capture_output=True)

    run("git", "clone", Path(__file__).resolve().parent.parent, ".")
    run("git", "checkout", "-B", "measured", revision)
    run(sys.executable, "-m", "compileall", "src")
    for name, command in RUNS.items():
        start = time.perf_counter()
        run(*command.split())
        print(f"{revision}, {name}: {time.perf_counter() - start:.1f} s", flush=True)
        if command == "dvc repro":
            run("git", "commit", "--all", "--allow-empty", "--message", "Reproduce")
        run("git", "reset", "--hard")
        run("dvc", "repro")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revisions", nargs="*", default=["HEAD"])
    for revision in parser.parse_args().revisions:
        with tempfile.TemporaryDirectory() as clone:
            measure(revision, Path(clone))


if __name__ == "__main__":
    main()
