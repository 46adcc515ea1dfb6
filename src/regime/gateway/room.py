"""The memory and the background work that all routes share. Callers come before samples."""

import asyncio
from weakref import WeakSet

from regime.gateway.settings import Limits

MB = 1_000_000
_SAMPLES_SHARE = 0.5  # of limits.bodies_mb. The rest is slack, so that few samples must give way.


class Room:
    """Counts the bytes of the bodies in hand, and the samples that run in the background."""

    def __init__(self, limits: Limits) -> None:
        self._most_samples = limits.samples
        self._most_bytes = limits.bodies_mb * MB
        self.callers_bytes = 0  # of the bodies of requests in hand
        self.closing = False
        self.samples: dict[asyncio.Task[None], int] = {}  # in the background, with their bytes
        self._samples_bytes = 0
        self._evicted: WeakSet[asyncio.Task[None]] = WeakSet()
        # Of a pilot's samples, from the draw until the record.
        self._drawn = 0
        self._drawn_bytes = 0
        self._last_drawn_bytes = 0

    def make_way(self, more: int) -> bool:
        """Return whether `more` bytes of a caller's body fit in memory.

        Where samples are in the way, it cancels them, the largest first.
        """
        left = self._most_bytes - self.callers_bytes - more
        if left < 0:
            return False
        while self._samples_bytes > left:
            largest = max(self.samples, key=self.samples.__getitem__)
            self._samples_bytes -= self.samples[largest]
            self.samples[largest] = 0
            self._evicted.add(largest)
            largest.cancel()
        return True

    @property
    def allows_a_draw(self) -> bool:
        """Whether another sample like the last would fit. One alone always may."""
        if self.closing or self._drawn >= self._most_samples:
            return False
        wanted = self.callers_bytes + self._drawn_bytes + self._last_drawn_bytes
        return not self._drawn or wanted <= _SAMPLES_SHARE * self._most_bytes

    def claim(self, size: int) -> None:
        """Hold room for a pilot's sample, from its draw until `release`."""
        self._drawn += 1
        self._drawn_bytes += size
        self._last_drawn_bytes = size

    def release(self, size: int) -> None:
        self._drawn -= 1
        self._drawn_bytes -= size

    def refusal(self, size: int) -> str | None:
        """Return why a sample that made no claim cannot run now, in a word for the log."""
        if len(self.samples) >= self._most_samples:
            return "overloaded"
        if self.samples and self._samples_bytes + size > _SAMPLES_SHARE * self._most_bytes:
            return "no_room"
        return None

    def enter(self, sample: asyncio.Task[None], size: int) -> None:
        """Count a sample that starts in the background, and the bytes of the body that it keeps."""
        self.samples[sample] = size
        self._samples_bytes += size

    def leave(self, sample: asyncio.Task[None]) -> str | None:
        """Stop counting a sample that has ended. Return why it was cancelled, or None."""
        self._samples_bytes -= self.samples.pop(sample)
        if not sample.cancelled():
            return None
        return "no_room" if sample in self._evicted else "shutdown"
