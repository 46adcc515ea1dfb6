"""Put the requests of one conversation into one group."""

import hashlib
import json
from collections import defaultdict

from regime.importers.sources.shape import Entry


def group(entries: list[Entry]) -> None:
    """Set each entry's `group`, so that a request is in the group of the one that it continues.

    Many conversations may open alike, so a request is continued once for each time it was asked, and
    one that has a conversation's id needs no guess.
    """
    joined_to: dict[str, str] = {}

    def root(name: str) -> str:
        while name in joined_to:
            name = joined_to[name]
        return name

    ungrouped = [entry for entry in entries if not entry.group]
    open_ended: dict[bytes, list[Entry]] = defaultdict(list)
    for entry in sorted(ungrouped, key=lambda entry: len(entry.messages)):
        openings = _openings(entry)
        if continued := next(filter(None, map(open_ended.get, reversed(openings[:-1]))), None):
            later = root(_name(entry))
            earlier = root(_name(continued.pop()))
            if later != earlier:
                joined_to[later] = earlier
        if openings:
            open_ended[openings[-1]].append(entry)
    joined = {*joined_to, *joined_to.values()}
    for entry in ungrouped:
        entry.group = root(_name(entry)) if _name(entry) in joined else entry.trace


def _name(entry: Entry) -> str:
    return entry.trace or f"id:{entry.id}"


def _openings(entry: Entry) -> list[bytes]:
    """Return a hash of its first turn, one of its first two, and so on."""
    so_far = hashlib.sha256()
    hashes = []
    for message in entry.messages:
        so_far.update(json.dumps([message["role"], message.get("content")]).encode())
        hashes.append(so_far.digest())
    return hashes
