"""Independent jobs on every core, or on a cluster, with results that depend on neither."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from joblib import Parallel, delayed
from rich.console import Console
from rich.progress import track
from threadpoolctl import threadpool_limits

Job = TypeVar("Job")
Result = TypeVar("Result")


def run_jobs(
    work: Callable[[Job], Result], todo: Sequence[Job], *, jobs: int, description: str
) -> Iterator[Result]:
    """Yield `work(job)` in order. `jobs` is joblib's: -1 is every core. A terminal gets a bar."""
    results = Parallel(n_jobs=jobs, return_as="generator")(
        delayed(_single_threaded)(work, job) for job in todo
    )
    console = Console(stderr=True)
    yield from track(
        results,
        description,
        total=len(todo),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )


def _single_threaded(work: Callable[[Job], Result], job: Job) -> Result:
    # Threads slow small fits down, and their number changes the order of floating-point sums.
    with threadpool_limits(1):
        return work(job)
