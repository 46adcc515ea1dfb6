"""Turns the floors and deadlines that a team asks for into constraints on one table."""

from collections.abc import Iterable, Iterator

from regime.errors import InputError
from regime.importers.fields import listed
from regime.runtime.goal import Constraint, Segment
from regime.runtime.limits import Deadline, Floor
from regime.runtime.names import TEXT, split
from regime.table.outcomes import Outcomes

_MOST_LEVELS = 200  # that can each have a floor, since each floor is a test on every rung


def resolved(floors: Iterable[Floor], outcomes: Outcomes) -> tuple[Floor, ...]:
    """Spell each floor's column as the table does. Refuses a column or a level that it lacks."""
    columns = (*outcomes.signals, *outcomes.priors)
    categories = [column for column in columns if _is_category(column, outcomes)]
    spelt = []
    for floor in floors:
        column = _category_named(floor.column, categories)
        _check_level(column, floor.level, outcomes)
        spelt.append(floor._replace(column=column))
    return tuple(spelt)


def constraints(
    floors: Iterable[Floor], deadlines: Iterable[Deadline], outcomes: Outcomes, baseline: str
) -> Iterator[Constraint]:
    """Yield a constraint for each protected segment, and then one for each deadline.

    A floor that names no level protects every level. A segment named twice gets the stricter floor.
    """
    drops: dict[Segment, float] = {}
    for column, named_level, drop in floors:
        levels = levels_of(column, outcomes) if named_level is None else [named_level]
        for level in levels:
            segment = Segment(column=column, level=level)
            drops[segment] = min(drop, drops.get(segment, drop))
    for segment, drop in drops.items():
        limit = 0.0 - drop  # `-drop` could be −0.0
        yield Constraint(figure="accuracy_change", against=baseline, limit=limit, segment=segment)
    for share, seconds in deadlines:
        yield Constraint(figure="on_time", against=baseline, limit=share, seconds=seconds)


def levels_of(column: str, outcomes: Outcomes) -> list[str]:
    return sorted(set(outcomes.labels(column)))


def _is_category(column: str, outcomes: Outcomes) -> bool:
    """Whether a column has levels that are known before any call. Whole numbers, such as tiers, do."""
    if split(column)[0] not in ("input", "prior") or column == TEXT:
        return False
    values = outcomes.column(column)
    return values.dtype != float or bool((values.dropna() % 1 == 0).all())


def _category_named(name: str, categories: list[str]) -> str:
    """Return the category of this name, which may omit `input.`.

    Refuses one that the table lacks.
    """
    for column in categories:
        if column in (name, f"input.{name}"):
            return column
    problem = f"protect {name}: the table has no such category"
    if not categories:
        raise InputError(f"{problem}. It has none: add a column such as input.topic")
    raise InputError(f"{problem}. It has {listed(categories)}")


def _check_level(column: str, level: str | None, outcomes: Outcomes) -> None:
    """Refuse a level that no row has. If no level is named, refuse a column that has too many."""
    levels = levels_of(column, outcomes)
    if level is None and len(levels) > _MOST_LEVELS:
        raise InputError(
            f"protect {column}: it has {len(levels):,} levels, and {_MOST_LEVELS} at most can each "
            f"have a floor. Name those that matter, as in {column}={levels[-1]}:1%"
        )
    if level is not None and level not in levels:
        named_levels = [name for name in levels if name]
        raise InputError(
            f"protect {column}={level}: no row has that level. It has {listed(named_levels)}"
        )
