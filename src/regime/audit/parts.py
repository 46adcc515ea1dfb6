"""The pieces that an item is laid out in, for the page and for the exports."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from regime.models.conversation import EXTRA, other_fields

_FENCE = re.compile(r"^( *(```+|~~~+).*?(?:^ *\2 *$|\Z))\n?", re.M | re.S)
# JSON, XML, an indented line that is no list item, or a line that ends as code does.
_CODE = re.compile(
    r"\A\s*[{\[<].*[}\]>]\s*\Z|^(?: {2,}|\t+)(?![-*•] |\d+[.)] )\S|(?:[{}]|\);)$", re.M | re.S
)
_PASSIVE = re.compile(r"image/(png|jpe?g|gif|webp)|(audio|video)/[\w-]+|application/pdf")
_LONGEST_LINE = 80  # characters of JSON that need no indenting


@dataclass(frozen=True)
class Part:
    """A `section` has a title and parts. A `file` has a name, and its media type and bytes."""

    kind: Literal["section", "text", "code", "remark", "link", "file"]
    text: str
    parts: Sequence["Part"] = ()
    media: str = ""
    data: bytes = b""

    @property
    def is_passive(self) -> bool:
        """Whether this file is of a type that runs no script when it is opened."""
        return bool(_PASSIVE.fullmatch(self.media))

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()


def section(title: str, *parts: Part) -> Part:
    return Part("section", title, parts)


def prose(text: str) -> Iterator[Part]:
    """Every character as it is, with code set apart."""
    pieces = _FENCE.split(text)
    for at, piece in enumerate(pieces):
        if at % 3 < 2 and piece.strip():  # the third of each is the fence's mark
            yield Part("code" if at % 3 or _CODE.search(piece) else "text", piece.strip("\n"))


def remaining(block: Mapping[str, Any], *shown: str) -> Iterator[Part]:
    """Each field that is not `shown` elsewhere, so that one which we do not know is not lost."""
    for name, value in other_fields(block, *shown).items():
        if name == EXTRA and isinstance(value, Mapping):
            yield from remaining(value)
        elif name == "is_error" and value is True:
            yield section("The tool reported an error")
        elif isinstance(value, str):
            yield section(name, *prose(value))
        else:
            yield setting(name, value)


def setting(name: str, value: Any) -> Part:
    return Part("code", f"{name}: {pretty(value)}")


def pretty(value: Any) -> str:
    line = json.dumps(value, ensure_ascii=False)
    return line if len(line) <= _LONGEST_LINE else json.dumps(value, ensure_ascii=False, indent=2)


def as_text(parts: Sequence[Part], place: Callable[[Part], str] = lambda file: file.media) -> str:
    """For a spreadsheet. `place` says where a file is to be found."""
    lines = []
    for part in parts:
        if part.kind == "section":
            lines.append(f"[{part.text}]")
            if part.parts:
                lines.append(as_text(part.parts, place))
        elif part.kind == "file":
            lines.append(f"(Attached {part.text}: {place(part)})")
        else:
            lines.append(part.text)
    return "\n".join(lines)
