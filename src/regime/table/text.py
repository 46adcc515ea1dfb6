"""Bytes into text. chardet chooses among the encodings that a kind of file may have."""

from collections.abc import Sequence
from pathlib import Path

from regime.errors import InputError

# Programs write these. No damage can make one of them pass for another.
UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
# A table of numbers has too few words to tell one code page from another.
TABLES = (*UNICODE, "ascii", "cp1252")
# Questions and rubrics have enough. These are what Windows saves in most of the world.
PROSE = (*TABLES, "cp1250", "cp1251", "cp932", "gb18030", "cp949", "big5hkscs")


def encoding_of(content: bytes, among: Sequence[str]) -> str:
    """Guess which of the encodings `among` the bytes are in. It is UTF-8 if none fits."""
    import chardet

    verdict = chardet.detect(
        content,
        max_bytes=len(content) + 1,
        include_encodings=among,
        no_match_encoding="utf-8",
        compat_names=False,
    )
    # It names none for what looks binary, as a table that begins with "BM25" does.
    return verdict["encoding"] or "utf-8"


def read_prose(path: Path) -> str:
    """Return a small text file, such as a rubric, with Unix line ends."""
    try:
        return path.read_text(encoding_of(path.read_bytes(), PROSE))
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not text; save it as UTF-8") from error
