"""What a signal's name says: whose it is, and what must run before it can be read."""

from collections.abc import Collection, Iterable

DIRECT = "direct"
ABSTAIN = "abstain"
TEXT = "input.text"
COST_UNIT = "cost_unit"
CHANNELS = ("input", "prior", "oracle")


def split(column: str) -> tuple[str, str]:
    """Split a column's name into its owner and field, at the last dot so that `gpt-4.1.correct` works."""
    channel, dot, field = column.partition(".")
    if dot and channel in CHANNELS:
        return channel, field
    owner, _, field = column.rpartition(".")
    return owner, field


def match_key(header: object) -> str:
    """Return a header in lower case and without spaces around its parts, as headers are compared."""
    owner, dot, field = str(header).lower().rpartition(".")
    return owner.strip() + dot + field.strip()


def sources_of(signal: str, actions: Iterable[str] = ()) -> tuple[str, ...]:
    """Return the sources that must have run before a signal can be read."""
    owner = split(signal)[0]
    if owner in CHANNELS:
        return ()
    return split_sources(owner, tuple(actions))


def split_sources(owner: str, known: Collection[str]) -> tuple[str, ...]:
    """Return the sources in `a+b`. A known one may have a plus in its own name, as Command R+ has."""
    parts = owner.split("+")
    sources = []
    while parts:
        # The longest known name that the parts start with, or else the first part alone.
        length = next(
            (count for count in range(len(parts), 1, -1) if "+".join(parts[:count]) in known), 1
        )
        sources.append("+".join(parts[:length]))
        parts = parts[length:]
    return tuple(sources)
