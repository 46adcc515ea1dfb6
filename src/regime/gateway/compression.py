"""Bodies that come compressed, as Codex sends them.

aiohttp could unpack them too, but it refuses an encoding that it lacks in plain text, with a traceback.
"""

import gzip
import io
import sys
import zlib
from collections.abc import Callable

from regime.gateway.asking import bad
from regime.gateway.failures import Refusal

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


def unpacked(raw: bytes, encoding: str, most_bytes: int) -> bytes:
    """Return the start of a body, up to `most_bytes`. The rest is never unpacked."""
    unpack = _UNPACKERS.get(encoding.strip().lower())
    if not unpack:
        known = ", ".join(_UNPACKERS)
        message = f"The body's content-encoding must be one of {known}."
        raise Refusal(415, "unknown_encoding", message, {"accept-encoding": known})
    try:
        return unpack(raw, most_bytes)
    except (OSError, EOFError, zlib.error, zstd.ZstdError) as error:
        raise bad("The body cannot be decoded.") from error


def _gzip(raw: bytes, most_bytes: int) -> bytes:
    with gzip.open(io.BytesIO(raw)) as file:
        return file.read(most_bytes)


def _zstd(raw: bytes, most_bytes: int) -> bytes:
    with zstd.ZstdFile(io.BytesIO(raw)) as file:
        return file.read(most_bytes)


def _deflate(raw: bytes, most_bytes: int) -> bytes:
    try:
        return zlib.decompressobj().decompress(raw, most_bytes)
    except zlib.error:  # some clients leave out zlib's header
        return zlib.decompressobj(-zlib.MAX_WBITS).decompress(raw, most_bytes)


_UNPACKERS: dict[str, Callable[[bytes, int], bytes]] = {
    "gzip": _gzip,
    "zstd": _zstd,
    "deflate": _deflate,
    "identity": lambda raw, most_bytes: raw[:most_bytes],
}
