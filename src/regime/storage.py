"""Files that are written whole or not at all, and that carry their format's version."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from regime.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    from pandera.pandas import DataFrameSchema

_PARQUET_KEY = b"regime"


@contextmanager
def atomic(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only if the block ends without an error.

    A `private` file is readable by its owner alone, from before its first byte.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.urandom(16).hex()}.tmp")
    try:
        if private:
            scratch.touch(0o600)
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str, *, private: bool = False) -> None:
    with atomic(path, private=private) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


def write_together(folder: Path, texts: Mapping[str, str | None], *, private: bool = False) -> None:
    """Write every file or none, so that no new one stands beside an old one. None removes a file."""
    with ExitStack() as stack:
        for name, text in texts.items():
            if text is not None:
                scratch = stack.enter_context(atomic(folder / name, private=private))
                scratch.write_text(text, encoding="utf-8", newline="\n")
    for name, text in texts.items():
        if text is None:
            (folder / name).unlink(missing_ok=True)


def json_text(document: Mapping[str, Any], *, indent: int | None = 2) -> str:
    """Return a document as JSON. NaN is refused: a figure that does not apply is null."""
    return json.dumps(document, indent=indent, ensure_ascii=False, allow_nan=False) + "\n"


def write_json(
    path: Path, document: Mapping[str, Any], *, indent: int | None = 2, private: bool = False
) -> None:
    write_text(path, json_text(document, indent=indent), private=private)


def read_json(path: Path, newest: int = 1) -> dict[str, Any]:
    """Read one of our own JSON documents. `newest` is its kind's number in `regime.formats`."""
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: damaged, not valid JSON ({error})") from error
    check_format(document, path, newest)
    return document


def check_format(document: object, path: Path | str, newest: int = 1) -> None:
    """Refuse a document that has no format version, or one above `newest`."""
    version = document.get("format") if isinstance(document, Mapping) else None
    if type(version) is not int or version < 1:
        raise InputError(f"{path}: has no format version, so Regime did not write it")
    if version > newest:
        raise InputError(
            f"{path}: format {version} is newer than this release reads ({newest}); upgrade Regime"
        )


def write_parquet(
    path: Path,
    frame: pd.DataFrame,
    schema: DataFrameSchema,
    meta: Mapping[str, Any] | None = None,
    version: int = 1,
) -> None:
    """Write a table that has passed its schema, with `meta` beside the version in its footer."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.Table.from_pandas(schema.validate(frame, lazy=True), preserve_index=False)
    footer = {_PARQUET_KEY: json.dumps({"format": version, **(meta or {})}, allow_nan=False)}
    with atomic(path) as scratch:
        pq.write_table(table.replace_schema_metadata(footer), scratch, compression="zstd")


def read_meta(path: Path, newest: int = 1) -> dict[str, Any]:
    """Read the footer that `write_parquet` left."""
    import pyarrow.parquet as pq

    try:
        footer = pq.read_schema(path).metadata or {}
    except FileNotFoundError as error:
        raise InputError(f"{path}: not there yet; run `dvc repro` first") from error
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: damaged ({error})") from error
    meta: dict[str, Any] = json.loads(footer.get(_PARQUET_KEY, b"{}"))
    check_format(meta, path, newest)
    return meta


def read_parquet(path: Path, newest: int = 1) -> pd.DataFrame:
    """Read a table that `write_parquet` wrote."""
    import pandas as pd

    read_meta(path, newest)
    return pd.read_parquet(path)
