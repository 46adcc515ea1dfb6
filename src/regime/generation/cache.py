"""Keeps every reply as parquet, under its request's key. Any number of processes may share a cache."""

import json
import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pandera.pandas as pa
from filelock import FileLock

from regime import formats, storage
from regime.errors import InputError

_SCHEMA = pa.DataFrameSchema({"key": pa.Column(str), "reply": pa.Column(str)}, strict=True)
_FLUSH_SECONDS = 2.0  # the most work that a kill can lose
REJECTED = "-rejected"  # ends the name of a file of rejections


class Cache:
    """The replies in one folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._waiting: dict[str, str] = {}
        self._written: list[Path] = []
        self._flushed = time.monotonic()

    def get(self, keys: Collection[str]) -> dict[str, Any]:
        """Return the replies that it has. The first one stored under a key is the one that counts."""
        return {key: json.loads(reply) for key, reply in self.get_json(keys).items()}

    def get_json(self, keys: Collection[str]) -> dict[str, str]:
        """Return what `get` does, but as text, which takes a fraction of the memory."""
        if not keys:
            return {}
        with self._locked():
            return read_replies(self._shards(), keys)

    def _shards(self) -> Iterable[Path]:
        """Return the files to look in, in the order in which they count."""
        return shards_in(self._folder)

    def put(self, key: str, reply: Mapping[str, Any]) -> str:
        """Add a reply, which the next flush writes. Returns it as it will be stored."""
        self._waiting[key] = json.dumps(reply)
        return self._waiting[key]

    def put_rejected(self, rejections: Mapping[str, Mapping[str, Any]]) -> None:
        """Store rejections in a file of their own, which a user deletes to have them asked again."""
        if rejections:
            replies = {key: json.dumps(reply) for key, reply in rejections.items()}
            self._write(replies, REJECTED)

    def flush(self, *, only_if_due: bool = False) -> None:
        """Write the waiting replies to a new file. With `only_if_due`, not if it just did."""
        if only_if_due and time.monotonic() - self._flushed < _FLUSH_SECONDS:
            return
        if self._waiting:
            self._written.append(self._write(self._waiting))
            self._waiting = {}
        self._flushed = time.monotonic()

    def close(self) -> None:
        """Store what is waiting, and merge the small files of this run into one."""
        self.flush()
        if len(self._written) > 1:
            with self._locked():
                self._write(read_replies(self._written))
                for shard in self._written:
                    shard.unlink()
        self._written = []

    def _write(self, replies: Mapping[str, str], tag: str = "") -> Path:
        path = self._folder / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}{tag}.parquet"
        try:
            write_replies(path, replies)
        except OSError as error:
            raise InputError(
                f"replies cannot be stored in {self._folder} ({error.strerror or error}), "
                "so no more are asked for; a rerun resumes"
            ) from error
        return path

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self._folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self._folder / ".lock"):
            yield


def shards_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.parquet"))


def read_replies(shards: Iterable[Path], keys: Collection[str] | None = None) -> dict[str, str]:
    """Return the first reply under each key. No shard is opened once all of `keys` are found."""
    replies: dict[str, str] = {}
    filters = None if keys is None else [("key", "in", list(keys))]
    for shard in shards:
        storage.read_meta(shard, formats.REPLY_CACHE)
        rows = pd.read_parquet(shard, filters=filters)
        for key, reply in zip(rows["key"], rows["reply"], strict=True):
            replies.setdefault(key, reply)
        if keys is not None and len(replies) == len(keys):
            break
    return replies


def write_replies(path: Path, replies: Mapping[str, str]) -> None:
    columns = {"key": list(replies), "reply": list(replies.values())}
    frame = pd.DataFrame(columns, dtype="string").astype(str)
    storage.write_parquet(path, frame, _SCHEMA, version=formats.REPLY_CACHE)


def is_rejection(reply: str) -> bool:
    return reply.startswith('{"rejected"')
