"""A goal's floors and deadlines, as constraints on one table."""

from collections.abc import Iterable, Iterator

from regime.errors import InputError
from regime.importers.fields import listed
from regime.runtime.goal import Constraint, Segment
from regime.runtime.limits import Deadline, Floor
from regime.runtime.names import TEXT, split
from regime.table.outcomes import Outcomes

_MOST_LEVELS = 200


def resolved(asked: Iterable[Floor], outcomes: Outcomes) -> tuple[Floor, ...]:
    """In the table's spelling. Refuses a column or a level that it does not have."""
    known = [name for name in (*outcomes.signals, *outcomes.priors) if _is_category(name, outcomes)]
    found = []
    for floor in asked:
        column = next(
            (own for own in known if own in (floor.column, f"input.{floor.column}")), None
        )
        if column is None:
            raise InputError(
                f"protect {floor.column}: the table has no such category. "
                + (
                    f"It has {listed(known)}"
                    if known
                    else "It has none: add a column such as input.topic"
                )
            )
        levels = sorted(set(outcomes.labels(column)))
        if floor.level is None and len(levels) > _MOST_LEVELS:
            raise InputError(
                f"protect {column}: it has {len(levels):,} levels, and {_MOST_LEVELS} at most can each "
                f"have a floor. Name those that matter, as in {column}={levels[-1]}:1%"
            )
        if floor.level not in (None, *levels):
            raise InputError(
                f"protect {column}={floor.level}: no row has that level. It has "
                f"{listed([level for level in levels if level])}"
            )
        found.append(floor._replace(column=column))
    return tuple(found)


def _is_category(name: str, outcomes: Outcomes) -> bool:
    """Known before any call. Whole numbers may be one, such as tiers."""
    if split(name)[0] not in ("input", "prior") or name == TEXT:
        return False
    values = outcomes.column(name)
    return values.dtype != float or bool((values.dropna() % 1 == 0).all())


def constraints(
    asked: Iterable[Floor], timed: Iterable[Deadline], outcomes: Outcomes, baseline: str
) -> Iterator[Constraint]:
    """A segment that is named twice gets the stricter floor."""
    drops: dict[Segment, float] = {}
    for column, named, drop in asked:
        for level in sorted(set(outcomes.labels(column))) if named is None else [named]:
            segment = Segment(column=column, level=level)
            drops[segment] = min(drop, drops.get(segment, drop))
    for segment, drop in drops.items():
        yield Constraint(
            figure="accuracy_change", against=baseline, limit=0.0 - drop, segment=segment
        )
    for part, seconds in timed:
        yield Constraint(figure="on_time", against=baseline, limit=part, seconds=seconds)
