"""Independent jobs on every core, or on a cluster, with results that depend on neither."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from regime.errors import InputError
from regime.progress import tracked

Job = TypeVar("Job")
Result = TypeVar("Result")
_IDLE_SECONDS = 3  # a waiting worker keeps the memory that its last job took


def run_jobs(
    work: Callable[[Job], Result],
    todo: Sequence[Job],
    *,
    jobs: int,
    description: str,
) -> Iterator[Result]:
    """Yield `work(job)` in order, and show progress. `jobs` is joblib's: -1 is every core."""
    from joblib import Parallel, delayed

    results = Parallel(n_jobs=jobs, return_as="generator", idle_worker_timeout=_IDLE_SECONDS)(
        delayed(_single_threaded)(work, job) for job in todo
    )
    yield from tracked(results, description, len(todo))


@contextmanager
def on_cluster(address: str | None, setting: str = "--cluster") -> Iterator[None]:
    """Inside the block, jobs go to the Dask scheduler at `address`, if there is one.

    An error names the `setting` that gave the address.
    """
    if address is None:
        yield
        return
    from joblib import parallel_config

    try:
        from distributed import Client
    except ImportError as error:
        raise InputError(
            f'{setting} needs Dask: run pip install -e ".[cluster]" in the checkout'
        ) from error
    try:
        client = Client(address, timeout="10s")
    except (OSError, ValueError) as error:
        raise InputError(f"{setting} {address}: no Dask scheduler answers ({error})") from error
    with client:
        if not client.nthreads():
            raise InputError(f"{setting} {address}: the scheduler has no workers")
        with parallel_config(backend="dask"):
            yield


@contextmanager
def one_thread() -> Iterator[None]:
    """Inside the block, numerical libraries use one thread.

    Threads slow small fits down, and their number changes the order of floating-point sums.
    """
    with _thread_pools(len(sys.modules)).limit(limits=1):
        yield


def _single_threaded(work: Callable[[Job], Result], job: Job) -> Result:
    with one_thread():
        return work(job)


@lru_cache(maxsize=1)
def _thread_pools(imported_modules: int) -> ThreadpoolController:
    """Find the thread pools. The argument only keys the cache.

    Finding them takes as long as a small job, and only an import can add one.
    """
    return ThreadpoolController()
