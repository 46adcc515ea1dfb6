"""What is new in a log since the last look, and single records again by where they lie."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from regime.gateway.reading import Reader, record_of


class Place(NamedTuple):
    file: str
    offset: int


class Tail:
    def __init__(self, reader: Reader, offsets: dict[str, int]) -> None:
        """`offsets` says how far each file has been read, and is kept up to date."""
        self._files, self._offsets = {path.name: path for path in reader.files}, offsets
        self.damaged = 0

    def __iter__(self) -> Iterator[tuple[Place, dict[str, Any]]]:
        for name, path in self._files.items():
            if path.stat().st_size <= (offset := self._offsets.get(name, 0)):
                continue
            with path.open("rb") as lines:
                lines.seek(offset)
                for line in lines:
                    if not line.endswith(b"\n"):  # it is being written
                        break
                    if record := record_of(line, path):
                        yield Place(name, offset), record
                    else:
                        self.damaged += 1
                    self._offsets[name] = offset = offset + len(line)

    def at(self, place: Place) -> dict[str, Any] | None:
        """None if its file has been deleted."""
        if not (path := self._files.get(place.file)):
            return None
        with path.open("rb") as lines:
            lines.seek(place.offset)
            return record_of(lines.readline(), path)
