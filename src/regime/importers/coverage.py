"""Checks the inputs that some action has no score for: how many are lost, and whether by chance."""

import math
from collections.abc import Mapping

import pandas as pd

from regime.errors import InputError

_MANY = 0.1  # of all inputs; losing more deserves a warning, even with no sign of bias
# Dropped rows are a biased pick if there are enough to tell, chance would give so large a gap once
# in a thousand times, and losing them moves an accuracy by a point.
_ENOUGH = 10
_STANDARD_ERRORS = 3.3
_SHIFT = 0.01


def check_coverage(scores: pd.DataFrame, described: Mapping[str, str], partial: bool) -> list[str]:
    """Return warnings about the rows of `scores` (inputs by actions) that have a gap.

    Refuses if the others are unlike them, unless `partial`.
    """
    kept = scores.notna().all(axis="columns")
    if kept.all():
        return []
    thinnest = str(scores.count().idxmin())
    loss = (
        f"{described[thinnest]} has a score for only {scores[thinnest].count():,} of "
        f"{len(scores):,} inputs, and {(~kept).sum():,} are dropped for every action. "
        f"Run it on the rest{_leaving_out(scores, thinnest)}."
    )
    if not kept.any():
        raise InputError(f"no input has a score under all of {', '.join(scores)}", loss)
    for name, score in scores.items():
        if _unlike(score[kept], score[~kept].dropna()):
            bias = (
                f"the missing rows are not missing by chance: {name} scores {score[kept].mean():.2f} "
                f"on the inputs that are kept and {score[~kept].mean():.2f} on those dropped. A "
                "cascade's own log looks like this, and a verdict on it would not hold for all inputs."
            )
            if not partial:
                raise InputError(bias, loss, "To study the kept inputs alone, add --partial.")
            return [bias, loss]
    if (~kept).mean() > _MANY:
        return [
            f"{loss} If it ran only on inputs picked for a reason, as in a cascade, a verdict on "
            "this table will not hold for the others."
        ]
    return []


def _leaving_out(scores: pd.DataFrame, name: str) -> str:
    """Return a clause that suggests leaving an action out, if two others would remain."""
    others = scores.drop(columns=name)
    if len(others.columns) < 2:
        return ""
    return f", or leave it out with --without {name}, which keeps {len(others.dropna()):,}"


def _unlike(kept: pd.Series, dropped: pd.Series) -> bool:
    """Whether an action scores so differently on the dropped rows that they are a biased pick."""
    if len(dropped) < _ENOUGH:
        return False
    both = pd.concat([kept, dropped])
    error = both.std() * math.sqrt(1 / len(kept) + 1 / len(dropped))
    gap = abs(kept.mean() - dropped.mean())
    shift = abs(kept.mean() - both.mean())
    return bool(gap > _STANDARD_ERRORS * error and shift >= _SHIFT)
