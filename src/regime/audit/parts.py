"""The pieces that an item is laid out in, for the page and for the exports."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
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
    """One piece of an item.

    A `section` has its title in `text`, and holds `parts`. A `file` has its name in `text`, and
    holds `data` of the type `media`.
    """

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
    """Split a text into prose and code, and keep every character as it is."""
    # The pieces come in threes: text outside any fence, a fenced block, and that block's mark.
    pieces = _FENCE.split(text)
    for outside, fenced in zip_longest(pieces[::3], pieces[1::3], fillvalue=""):
        if outside.strip():
            yield Part("code" if _CODE.search(outside) else "text", outside.strip("\n"))
        if fenced:
            yield Part("code", fenced.strip("\n"))


def remaining(block: Mapping[str, Any], *shown: str) -> Iterator[Part]:
    """Lay out each field that is not `shown` elsewhere, so that an unknown one is not lost."""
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
    """Return a value as JSON, on one line if that is short."""
    line = json.dumps(value, ensure_ascii=False)
    return line if len(line) <= _LONGEST_LINE else json.dumps(value, ensure_ascii=False, indent=2)


def as_text(parts: Sequence[Part], place: Callable[[Part], str] = lambda file: file.media) -> str:
    """Write parts as plain text, for a spreadsheet. `place` says where a file is to be found."""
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
