"""Work on the disk that many requests may wait for, and that holds up none of them for long."""

import asyncio
from collections.abc import Awaitable, Callable


class Errand:
    """Work on the disk that runs one at a time. Those who ask meanwhile share the next run."""

    def __init__(self, work: Callable[[], Awaitable[None]], patience: float) -> None:
        """After `patience` seconds, the disk counts as stalled."""
        self._work = work
        self._patience = patience
        self._running = asyncio.Lock()
        self._next: asyncio.Task[None] | None = None
        self._overdue: asyncio.Task[None] | None = None

    def start(self) -> asyncio.Task[None]:
        """Schedule a run, unless one is waiting to begin already, and return its task."""
        if not self._next:
            self._next = asyncio.create_task(self._run())
        return self._next

    async def wait(self) -> None:
        """Wait, for up to `patience`, for a run that begins after this call.

        While an earlier run is overdue, it does not wait at all. The run goes on in any case.
        """
        run = self.start()
        if self._overdue and not self._overdue.done():
            return
        await asyncio.wait([run], timeout=self._patience)
        if not run.done():
            self._overdue = run

    async def _run(self) -> None:
        async with self._running:
            self._next = None
            await self._work()
