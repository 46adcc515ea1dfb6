"""Averages several tries at one input, into what one call can be expected to do."""

import pandas as pd

from regime.importers.log import CACHE_TOKENS, TOKENS

_AVERAGED = ["correct", "risk", "cost", *TOKENS, *CACHE_TOKENS]


def average_repeats(tries: pd.DataFrame, word: str = "repeats") -> tuple[pd.DataFrame, list[str]]:
    """Return one record for each `id`, and a line that says what was averaged.

    The answer and signals are those of the first scored try: a mean of them would be steadier
    than anything that a controller sees of one live call.
    """
    if tries["id"].is_unique:
        return tries.set_index("id"), []
    scored = tries["correct"].notna()
    first = pd.concat([tries[scored], tries[~scored]]).drop_duplicates("id").set_index("id")
    averaged = tries.columns.intersection(_AVERAGED)
    means = tries[scored].set_index("id")[averaged].astype(float).groupby(level=0).mean()
    records = first.assign(**means).loc[tries["id"].unique()]
    unscored = (~scored).sum()
    return records, [
        f"{len(tries):,} runs averaged over {word}, of which {unscored:,} had no score."
    ]
