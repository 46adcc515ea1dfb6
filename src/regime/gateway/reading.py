"""Reading the logs of one or many gateways, in constant memory, while they are being written."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field, TypeAdapter

from regime import formats, storage
from regime.errors import InputError
from regime.gateway.log import CONTROLLERS, PREFIX
from regime.gateway.records import Record
from regime.models import wire

Cursor = dict[str, int]  # by a file's name, the bytes of it that have been read

_LINE: TypeAdapter[Any] = TypeAdapter(Annotated[Record, Field(discriminator="kind")])


class Place(NamedTuple):
    """Where a record lies, so that it can be read again alone."""

    file: str
    offset: int


class Reader:
    """Iterate for the records of every log in or below the folders, a file at a time.

    They are not in order of time. The counts are those of the latest pass.
    """

    def __init__(self, *folders: Path) -> None:
        if absent := [folder for folder in folders if not folder.is_dir()]:
            raise InputError(*(f"{folder}: no such folder of logs" for folder in absent))
        self.folders = folders
        self.damaged = 0  # lines that are no record
        self.unfinished = 0  # last lines with no end: being written, or cut off by a kill
        self.unreadable: list[OSError | InputError] = []  # for each file that `since` passed over
        self._paths: dict[str, Path] = {}

    @property
    def files(self) -> list[Path]:
        """The logs, oldest first. Names are unique, so a file that was copied twice is read once."""
        sizes = {}
        for folder in self.folders:
            for path in folder.rglob(f"{PREFIX}*.jsonl"):
                with suppress(FileNotFoundError):  # it has just been deleted
                    sizes[path] = path.stat().st_size
        fullest = {path.name: path for path in sorted(sizes, key=sizes.__getitem__)}
        self._paths = dict(sorted(fullest.items()))
        return list(self._paths.values())

    def controller_folder(self, controller: str) -> Path | None:
        """Return where a gateway kept this controller. A copy that has its verdict.json is preferred."""
        kept = [
            path.parent
            for folder in self.folders
            for path in folder.rglob(f"{CONTROLLERS}/*/controller.json")
            if path.parent.name == controller
        ]
        return max(kept, key=lambda folder: (folder / "verdict.json").exists(), default=None)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (record for _, record in self.everything())

    def everything(self) -> Iterator[tuple[Place, dict[str, Any]]]:
        """Yield every record, with its place. Raises at the end if a file could not be read."""
        yield from self.since({})
        if self.unreadable:
            raise self.unreadable[0]

    def since(self, cursor: Cursor) -> Iterator[tuple[Place, dict[str, Any]]]:
        """Yield the records beyond the cursor, which moves along with them.

        A file that cannot be read stops no other. It is noted in `unreadable`.
        """
        self.damaged = self.unfinished = 0
        self.unreadable = []
        for path in self.files:
            try:
                yield from self._rest_of(path, cursor)
            except FileNotFoundError:
                continue
            except (OSError, InputError) as error:
                self.unreadable.append(error)

    def at(self, place: Place) -> dict[str, Any] | None:
        """Return the record at a place, or None if its file has been deleted."""
        if not self._paths:
            self._paths = {path.name: path for path in self.files}
        path = self._paths.get(place.file)
        if not path:
            return None
        with suppress(FileNotFoundError), path.open("rb") as lines:
            lines.seek(place.offset)
            return _record_of(lines.readline(), path)
        return None

    def mentioning(self, request_id: str) -> Iterator[dict[str, Any]]:
        """Yield the records about one request. Other lines are not parsed, so it is quick."""
        wanted = request_id.encode()
        for path in self.files:
            with suppress(FileNotFoundError), path.open("rb") as lines:
                records = (_record_of(line, path) for line in lines if wanted in line)
                yield from (
                    record for record in records if record and record.get("id") == request_id
                )

    def _rest_of(self, path: Path, cursor: Cursor) -> Iterator[tuple[Place, dict[str, Any]]]:
        """Yield one file's records beyond the cursor, and count damaged and unfinished lines."""
        name = path.name
        offset = cursor.get(name, 0)
        if path.stat().st_size <= offset:
            return
        with path.open("rb") as lines:
            lines.seek(offset)
            for line in lines:
                if not line.endswith(b"\n"):
                    self.unfinished += 1
                    break  # or its other half would come next, as a damaged line
                if record := _record_of(line, path):
                    yield Place(name, offset), record
                else:
                    self.damaged += 1
                offset += len(line)
                cursor[name] = offset


def _record_of(line: bytes, path: Path) -> dict[str, Any] | None:
    """Return a line's record, or None if it is damaged. Raises InputError for a newer format."""
    try:
        record = _parsed(line)
        is_newer = record["format"] > formats.GATEWAY_LOG
        is_valid = is_newer or _LINE.validator.isinstance_python(record, strict=True)
    except (ValueError, TypeError, KeyError):
        return None
    if is_newer:
        storage.check_format(record, path, formats.GATEWAY_LOG)
    return record if is_valid and not _at_odds(record) else None


def _parsed(line: bytes) -> Any:
    try:
        return wire.loads(line, exact_fractions=False)
    except ValueError:  # a prompt may hold a number past a float's range, such as 1e999
        return wire.loads(line)


def _at_odds(record: dict[str, Any]) -> bool:
    """Whether fields that are each well formed contradict one another."""
    if record["kind"] == "request":
        return not (record["action"] or record["error"])
    if record["kind"] == "sample":
        has_outcome = record["action"] or record["skipped"] or record.get("error")
        calls = record["calls"]
        if not (has_outcome and all("background" in call for call in calls)):
            return True
        return "prompt" in record and not all(call["error"] or "answer" in call for call in calls)
    return False
