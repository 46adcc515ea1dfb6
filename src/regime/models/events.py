"""Writing server-sent events, and splitting a stream into them."""

from collections.abc import AsyncGenerator

import aiohttp

COMMENT = b""  # stands among the events' data for a comment, by which a server shows that it lives


def event(data: bytes) -> bytes:
    return b"data: %b\n\n" % data


def named(kind: str, data: bytes) -> bytes:
    """Format a server-sent event that has a type as well as data."""
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), data)


class EventSplitter:
    """Finds each event's data in a stream's pieces, and reads every byte once.

    Data may span lines, and some servers leave out the blank line that ends an event.
    """

    def __init__(self) -> None:
        self._line: list[bytes] = []  # the pieces of one that has not ended
        self._data: list[bytes] = []  # the lines of an event that has not ended

    def feed(self, piece: bytes) -> list[bytes]:
        """Return the data of the events that this piece completes."""
        events: list[bytes] = []
        for line in self._whole_lines(piece):
            if line.startswith(b"data:"):
                start = 6 if line.startswith(b"data: ") else 5  # so that `strip` need not copy
                data = line[start:].strip()
                if self._ends_with(b"}") and data.startswith((b"{", b"[DONE]")):
                    events.append(self._take())
                if data:
                    self._data.append(data)
            elif line.startswith(b":"):
                events.append(COMMENT)
            elif not line and self._ends_with(b"}", b"]"):
                events.append(self._take())
        return events

    def close(self) -> list[bytes]:
        """Return what is left when the stream ends."""
        events = self.feed(b"\n\n")
        if self._data:
            events.append(self._take())
        return events

    def _whole_lines(self, piece: bytes) -> list[bytes]:
        """Return the lines that this piece completes, and keep the start of the next."""
        end = max(piece.rfind(b"\n"), piece.rfind(b"\r")) + 1
        if not end:
            self._line.append(piece)
            return []
        lines = piece[:end].splitlines()
        lines[0] = b"".join((*self._line, lines[0]))
        self._line = [piece[end:]]
        return lines

    def _ends_with(self, *marks: bytes) -> bool:
        return bool(self._data) and self._data[-1].endswith(marks)

    def _take(self) -> bytes:
        data = b"".join(self._data)
        self._data = []
        return data


async def data_of(stream: aiohttp.StreamReader) -> AsyncGenerator[list[bytes]]:
    """Yield the data of a stream's events. Those that arrived together come together."""
    splitter = EventSplitter()
    while piece := await stream.readany():
        if events := splitter.feed(piece):
            yield events
    yield splitter.close()
