"""Named experiments in DVC's queue, run side by side in copies of the project."""

import subprocess
import sys
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import chdir, suppress
from pathlib import Path

from regime.errors import InputError
from regime.pipeline.tools import dvc, environment, git
from regime.progress import tracked

_POLL_SECONDS = 0.5


def run_experiments(
    root: Path, overrides: Mapping[str, Sequence[str]], jobs: int | None = None
) -> dict[str, str]:
    """Return each experiment's commit, after running those that have none yet.

    `overrides` holds each one's parameters by its name, as `dvc exp run -S` takes them.
    `jobs` run at once; by default, one for each core.
    """
    finished = _finished(root)
    unfinished = [name for name in overrides if name not in finished]
    if unfinished:
        waiting = _resume_queue(root, unfinished)
        finished = _finished(root)
        unqueued = [name for name in unfinished if name not in waiting and name not in finished]
        _enqueue(root, {name: overrides[name] for name in unqueued})
        print("Running. After an interruption, the same command resumes.", file=sys.stderr)
        for _ in tracked(_run_queue(root, unfinished, jobs), "Experiments", len(unfinished)):
            pass

    finished = _finished(root)
    problems = [
        f"the experiment {name} did not finish; see `dvc queue logs {name}`"
        for name in overrides
        if name not in finished
    ]
    if problems:
        raise InputError(*problems)
    return {name: finished[name] for name in overrides}


def _finished(root: Path) -> dict[str, str]:
    """Return each finished experiment's commit, by name."""
    lines = git(root, "for-each-ref", "--format=%(refname:lstrip=-1) %(objectname)", "refs/exps")
    return dict(line.split() for line in lines.splitlines())


def _resume_queue(root: Path, names: Collection[str]) -> set[str]:
    """Clean up after an interrupted run, and return the names of the tasks that are still queued.

    Any of `names` that is still marked as running is killed: if its worker died, DVC would wait on
    it for ever.
    """
    if not (root / ".dvc" / "tmp" / "exps" / "celery").exists():  # the queue has never been used
        return set()
    lines = (line.split() for line in dvc(root, "queue", "status").splitlines())
    tasks = [(words[0], words[1], words[-1]) for words in lines if len(words) > 2]
    for task, name, status in tasks:
        if status == "Running" and name in names:
            with suppress(InputError):  # it has finished meanwhile
                dvc(root, "queue", "kill", "--force", task)
    return {name for _, name, status in tasks if status == "Queued"}


def _enqueue(root: Path, overrides: Mapping[str, Sequence[str]]) -> None:
    """Queue experiments from this process, since starting DVC takes longer than queueing one."""
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    try:
        with chdir(root), Repo(str(root)) as repo:
            for name in tracked(overrides, "Queueing", len(overrides)):
                repo.experiments.run(queue=True, name=name, params=list(overrides[name]))
    except DvcException as error:
        raise InputError(f"DVC could not queue an experiment: {error}") from error


def _run_queue(root: Path, names: Collection[str], jobs: int | None) -> Iterator[str]:
    """Run the queue to its end, and yield each of these names as its experiment finishes."""
    from joblib import cpu_count

    jobs = min(jobs or cpu_count(), len(names))
    # Each experiment's folds get its share of the cores. With one, it starts no further process.
    cores = {"LOKY_MAX_CPU_COUNT": str(max(cpu_count() // jobs, 1))}
    command = [sys.executable, "-m", "dvc", "exp", "run", "--run-all", "--jobs", str(jobs)]
    pending = set(names)
    with subprocess.Popen(
        command, cwd=root, env=environment() | cores, stdout=subprocess.DEVNULL
    ) as process:
        is_running = True
        while is_running:
            time.sleep(_POLL_SECONDS)
            is_running = process.poll() is None
            just_finished = pending & _finished(root).keys()
            pending -= just_finished
            yield from just_finished
