"""Sizes past which a table is refused at once, rather than after an hour."""

from regime.errors import InputError

LIMITS = {"rows": 10_000_000, "columns": 2_000, "actions": 64}


def check_size(**sizes: int) -> None:
    if problems := [
        f"the table has {size:,} {what}, and the limit is {LIMITS[what]:,}"
        for what, size in sizes.items()
        if size > LIMITS[what]
    ]:
        raise InputError(*problems)
