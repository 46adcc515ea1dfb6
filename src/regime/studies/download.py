"""Getting a study's files from an address or a local path."""

from collections.abc import Container
from pathlib import Path

import fsspec

from regime.errors import InputError


def is_address(source: str) -> bool:
    return "://" in source


def read_bytes(source: str | None) -> bytes:
    """From a local path, https://, hf://, or whatever else fsspec knows."""
    if source is None:
        raise InputError("this study needs a `source` in params.yaml: an address or a local path")
    if not is_address(source):
        return Path(source).read_bytes()
    try:
        filesystem, path = fsspec.url_to_fs(source)
        return bytes(filesystem.cat_file(path))
    except Exception as error:  # each protocol's library has errors of its own
        raise InputError(
            f"{source} cannot be downloaded ({type(error).__name__}: {error}). "
            "Set the study's `source` to a local copy."
        ) from error


def require_columns(found: Container[str], needed: tuple[str, ...], source: str | None) -> None:
    """Published checksums are rare, so a download is known by its columns."""
    if missing := [name for name in needed if name not in found]:
        raise InputError(f"{source}: is not this benchmark; it lacks {', '.join(missing)}")
