"""How long a first `dvc repro`, an experiment and a sweep take, against an earlier release.

python benchmarks/experiments.py [--against REVISION] [--rounds N] [--only NAME...]

Both revisions are cloned, and take turns with this environment's libraries. It fails if the paper's
results differ between them. CPU seconds need Linux.
"""

import argparse
import ctypes
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from joblib import cpu_count

from regime.pipeline.tools import environment

ROOT = Path(__file__).resolve().parent.parent
RELEASE = "7be605d"
COMMANDS = {
    "repro": "dvc repro",
    "no-paper": "dvc exp run -S loss.risk=0.25 -S paper.enabled=false",
    "goal": "dvc exp run -S select.max_drop=0.03",
    "sweep": "regime sweep synthetic",
    "weight": "dvc exp run -S loss.risk=0.5",  # last, or the sweep would find its fits remembered
}
TARGETS = {"repro": 4 / 3, "no-paper": 0.7, "sweep": 0.6}
_SET_CHILD_SUBREAPER = 36  # from linux/prctl.h


class Timing(NamedTuple):
    wall: float
    cpu: float


class Clone:
    def __init__(self, source: Path, revision: str, folder: Path) -> None:
        self.folder = folder
        folder.mkdir()
        self.run(f"git clone {source} .")
        self.run(f"git checkout -B measured {revision}")
        self.run(f"{sys.executable} -m compileall src")

    def run(self, command: str) -> str:
        env = environment() | {"PYTHONPATH": str(self.folder / "src")}
        for who in ("AUTHOR", "COMMITTER"):
            env |= {f"GIT_{who}_NAME": "benchmark", f"GIT_{who}_EMAIL": "benchmark@example.org"}
        done = subprocess.run(
            command.split(), cwd=self.folder, env=env, capture_output=True, text=True, check=False
        )
        if done.returncode:
            sys.exit(f"`{command}` failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def timed(self, command: str) -> Timing:
        before = os.times()
        self.run(command)
        wall = os.times().elapsed - before.elapsed
        with suppress(ChildProcessError):
            while True:  # DVC's queue workers outlive the command, and their CPU time counts
                os.wait()
        after = os.times()
        cpu = after.children_user + after.children_system
        return Timing(wall, cpu - before.children_user - before.children_system)

    def commit(self) -> None:
        self.run("git add --all")
        self.run("git commit --allow-empty --message Reproduce")

    def restore(self) -> None:
        self.run("git reset --hard")
        self.run("git clean -fd")
        self.run("dvc checkout --force --allow-missing")

    def papers_results(self, name: str) -> dict[str, Any]:
        """The paper's verdicts that the named command has just made."""
        if name != "sweep":
            paths = self.folder.glob("reports/*/paper/verdict.json")
            return {path.parts[-3]: json.loads(path.read_bytes()) for path in paths}
        refs = self.run("git for-each-ref --format=%(refname) refs/exps").split()
        refs_by_name = {ref.rpartition("/")[2]: ref for ref in refs}
        verdicts = {}
        for run in json.loads((self.folder / "reports/synthetic/sweep.json").read_bytes())["runs"]:
            path = f"{refs_by_name[run['experiment']]}:reports/synthetic/paper/verdict.json"
            verdicts[str(run["weights"])] = json.loads(self.run(f"git show {path}"))
        return verdicts


def assert_kept(earlier: Any, now: Any, where: str) -> None:
    """Every value of the earlier document is exactly the same. Keys may have been added."""
    if isinstance(earlier, dict):
        for key, value in earlier.items():
            assert_kept(value, now[key], f"{where}.{key}")
    else:
        assert earlier == now, f"{where} was {earlier}, and is {now}"


def seconds_in_trees(clone: Clone) -> float:
    """CPU seconds that scikit-learn spends on a sweep's boosted trees, from one seed's folds."""
    from regime.paper.families import pools
    from regime.paper.families.base import Inputs, TrainingRows
    from regime.paper.validation import FOLDS, SEEDS, decide_fold, outer_folds
    from regime.parallel import one_thread
    from regime.pipeline.sweep_results import PAPERS_SETTINGS
    from regime.table.loss import Losses
    from regime.table.outcomes import load_outcomes
    from regime.theory.measurements import feature_block

    outcomes = load_outcomes(clone.folder / "data/work/synthetic/outcomes.parquet", abstain=False)
    new_settings = PAPERS_SETTINGS[1:]  # the first is the committed result
    losses = Losses.of(outcomes, new_settings[0]).matrix
    evidence = TrainingRows(
        Inputs(feature_block(outcomes.signals), losses[:, :0]), losses, outcomes.correct
    )
    boosted = [family for family in pools.INSTANCE if family.name.startswith("hgbc")]
    started = time.process_time()
    with one_thread():
        for fold in outer_folds(evidence, boosted)[:FOLDS]:
            decide_fold(fold)
    return (time.process_time() - started) * len(SEEDS) * len(new_settings)


def with_current_lock(scratch: Path) -> Path:
    """A clone of HEAD whose dvc.lock and reports are up to date, as a release's are."""
    clone = Clone(ROOT, "HEAD", scratch / "reproduced")
    clone.run("dvc repro")
    clone.commit()
    return clone.folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default=RELEASE)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    parser.add_argument("--source", type=Path, help="a clone whose dvc.lock is up to date")
    options = parser.parse_args()
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1)

    timings: dict[tuple[str, str], list[Timing]] = defaultdict(list)
    names = [name for name in COMMANDS if name in ("repro", *options.only)]
    with tempfile.TemporaryDirectory() as scratch:
        source = options.source or with_current_lock(Path(scratch))
        for number in range(options.rounds):
            clones = {
                "earlier": Clone(ROOT, options.against, Path(scratch, f"earlier-{number}")),
                "now": Clone(source.resolve(), "HEAD", Path(scratch, f"now-{number}")),
            }
            for name in names:
                for side, clone in clones.items():
                    timing = clone.timed(COMMANDS[name])
                    timings[name, side].append(timing)
                    print(
                        f"{name}, {side}: {timing.wall:.1f} s, {timing.cpu:.1f} s of CPU",
                        flush=True,
                    )
                assert_kept(*(clone.papers_results(name) for clone in clones.values()), name)
                for clone in clones.values():
                    clone.commit() if name == "repro" else clone.restore()
        trees = seconds_in_trees(clones["now"])

    def median(name: str, side: str) -> Timing:
        return Timing(*map(statistics.median, zip(*timings[name, side], strict=True)))

    print(f"\n| command | {options.against} | now | ratio | of CPU | target |\n{'|---' * 6}|")
    for name in names:
        earlier = median(name, "earlier")
        now = median(name, "now")
        cells = [f"`{COMMANDS[name]}`", f"{earlier.wall:.1f} s", f"{now.wall:.1f} s"]
        cells += [f"{now.wall / earlier.wall:.2f}", f"{now.cpu / earlier.cpu:.2f}"]
        cells.append(f"{TARGETS[name]:.2f}" if name in TARGETS else "")
        print(f"| {' | '.join(cells)} |")
    print("\nThe paper's results are the same in both.")
    if "sweep" in names:
        sweep = median("sweep", "now")
        print(
            f"The sweep's boosted trees take about {trees:.0f} of its {sweep.cpu:.0f} s of CPU. On "
            f"{cpu_count()} cores, {sweep.wall - trees / cpu_count():.0f} s are spent beyond them."
        )


if __name__ == "__main__":
    main()
