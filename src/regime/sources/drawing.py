"""Draw a sample from requests that come one at a time."""

import hashlib
import heapq
import random
from collections.abc import Callable, Iterable
from typing import NamedTuple

from regime.models.conversation import Json
from regime.sources.row import Row

_SEED = 0
_Name = int | bytes


class DrawnRequest(NamedTuple):
    number: int  # in the file
    records: list[Json]


class RequestDraw(NamedTuple):
    requests: list[DrawnRequest]  # in the file's order
    out_of: int
    passed_over: int


def draw(
    rows: Iterable[Row],
    limit: int | None,
    *,
    shuffled: bool,
    key: Callable[[Row], str] | None = None,
    pass_over: Callable[[Row], bool] | None = None,
) -> RequestDraw:
    """Keep the requests with the lowest tickets. Records with the same `key` are one request.

    So a larger limit keeps the rows of a smaller one, whose replies have been paid for. A row that
    is passed over still takes a ticket, so that the others keep theirs.
    """
    chance = random.Random(_SEED)
    kept: dict[_Name, DrawnRequest] = {}
    highest: list[tuple[float, int, _Name]] = []
    seen: set[_Name] = set()
    number = 0
    passed_over = 0
    for row in rows:
        name: _Name = number
        if key:
            name = hashlib.blake2b(key(row).encode(errors="replace"), digest_size=8).digest()
            if name in seen:
                if name in kept:
                    kept[name].records.append(row.record)
                continue
            seen.add(name)
        number += 1
        ticket = int.from_bytes(name) if isinstance(name, bytes) else chance.random()
        if pass_over and pass_over(row):
            passed_over += 1
            continue
        place = (-(ticket if shuffled else number), number, name)
        if len(highest) != limit:
            heapq.heappush(highest, place)
        elif place > highest[0]:
            del kept[heapq.heapreplace(highest, place)[2]]
        else:
            continue
        kept[name] = DrawnRequest(number, [row.record])
    return RequestDraw(list(kept.values()), number - passed_over, passed_over)
