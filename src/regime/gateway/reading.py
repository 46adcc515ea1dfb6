"""Reading the logs of one or many gateways, in constant memory, while they are being written."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import orjson
from pydantic import Field, TypeAdapter

from regime import formats, storage
from regime.errors import InputError
from regime.gateway.log import CONTROLLERS, PREFIX
from regime.gateway.records import Record

_LINE: TypeAdapter[Any] = TypeAdapter(Annotated[Record, Field(discriminator="kind")])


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

    @property
    def files(self) -> list[Path]:
        """Oldest first. Names are unique, so a file that was copied twice is read once."""
        found = [path for folder in self.folders for path in folder.rglob(f"{PREFIX}*.jsonl")]
        fullest = {path.name: path for path in sorted(found, key=lambda path: path.stat().st_size)}
        return [fullest[name] for name in sorted(fullest)]

    def controller_folder(self, controller: str) -> Path | None:
        """Where a gateway kept the controller.json of this id, with its verdict.json if it had one."""
        kept = [
            path.parent
            for folder in self.folders
            for path in folder.rglob(f"{CONTROLLERS}/*/controller.json")
            if path.parent.name == controller
        ]
        return max(kept, key=lambda folder: (folder / "verdict.json").exists(), default=None)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self.damaged = self.unfinished = 0
        for path in self.files:
            with path.open("rb") as lines:
                for line in lines:
                    if not line.endswith(b"\n"):
                        self.unfinished += 1
                        break  # or its other half would come next, as a damaged line
                    if record := record_of(line, path):
                        yield record
                    else:
                        self.damaged += 1


def record_of(line: bytes, path: Path) -> dict[str, Any] | None:
    try:
        record = orjson.loads(line)
        newer = record["format"] > formats.GATEWAY_LOG
        whole = newer or _LINE.validator.isinstance_python(record, strict=True)
    except (ValueError, TypeError, KeyError):
        return None
    if newer:
        storage.check_format(record, path, formats.GATEWAY_LOG)
    return record if whole else None
