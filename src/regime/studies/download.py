"""Getting a study's files from an address or a local path."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

import fsspec
import pandas as pd

from regime.errors import InputError, SourceUnavailableError
from regime.table.reading import parse_table, read_table


def is_address(source: str) -> bool:
    return "://" in source


def read_bytes(source: str | None) -> bytes:
    """From a local path, https://, hf://, or whatever else fsspec knows. `*` may match one file."""
    if source is None:
        raise InputError("this study needs a `source` in params.yaml: an address or a local path")
    if not is_address(source):
        return Path(source).read_bytes()
    try:
        filesystem, path = remote_file(source)
        return bytes(filesystem.cat_file(path))
    except Exception as error:  # each protocol's library has errors of its own
        raise SourceUnavailableError(
            f"{source} cannot be downloaded ({type(error).__name__}: {error}). "
            "Set the study's `source` to a local copy."
        ) from error


def fetch_table(source: str | None) -> pd.DataFrame:
    """Return the table at a source. A local one is measured before it is loaded."""
    if source and not is_address(source):
        return read_table(Path(source))
    return parse_table(read_bytes(source), str(source))


def remote_file(address: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """Return the file system that an address names, and the path of its one file."""
    filesystem, path = fsspec.url_to_fs(address, **_options(address))
    if "*" not in path:
        return filesystem, path
    matches = filesystem.glob(path)
    if len(matches) != 1:
        raise FileNotFoundError(f"it matches {len(matches)} files, and must match one")
    return filesystem, matches[0]


@contextmanager
def local(source: str | None) -> Iterator[Path]:
    """The source as a path, for as long as the block lasts."""
    if source and not is_address(source):
        yield Path(source)
        return
    with TemporaryDirectory() as folder:
        content, path = read_bytes(source), Path(folder, Path(urlsplit(str(source)).path).name)
        path.write_bytes(content)
        yield path


def _options(source: str) -> dict[str, Any]:
    """aiohttp's defaults would ignore proxy variables, and give a whole file five minutes."""
    if not source.startswith(("http://", "https://")):
        return {}
    from aiohttp import ClientTimeout

    stalled = ClientTimeout(sock_connect=60, sock_read=300)
    return {"client_kwargs": {"trust_env": True, "timeout": stalled}}


def read_benchmark(source: str | None, columns: tuple[str, ...]) -> list[dict[str, Any]]:
    """The rows of a table, or of a JSON list. Few checksums are published, so columns are checked."""
    content = read_bytes(source)
    if str(source).endswith(".json"):
        try:
            rows = json.loads(content)
        except ValueError as error:
            raise InputError(f"{source}: is not JSON ({error})") from error
        rows = rows.get("data", []) if isinstance(rows, dict) else rows
    else:
        rows = parse_table(content, str(source)).to_dict("records")
    if missing := [name for name in columns if not rows or name not in rows[0]]:
        raise InputError(f"{source}: has no column {', '.join(missing)}")
    return list(rows)
