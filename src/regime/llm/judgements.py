"""The table of judged answers: what the judge writes, and what an audit reads."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd
import pandera.pandas as pa

RISKS = {"grounded": 0.0, "unverifiable": 0.5, "contradicted": 1.0}

_TEXT = ("id", "action", "question", "image", "answer", "claim", "label", "reply")
_SHARES = ("correct", "risk", *(f"p_{label}" for label in RISKS))

# Text that does not apply is empty. An unscored answer has no label, and NaN for its risk.
JUDGEMENTS = pa.DataFrameSchema(
    {
        **{name: pa.Column(str) for name in _TEXT},
        "label": pa.Column(str, pa.Check.isin((*RISKS, ""))),
        **{name: pa.Column(float, pa.Check.between(0, 1), nullable=True) for name in _SHARES},
    },
    unique=["id", "action"],
    strict=True,
)


def judgements_frame(rows: Iterable[Mapping[str, Any]] | pd.DataFrame = ()) -> pd.DataFrame:
    frame = pd.DataFrame(rows).reindex(columns=[*_TEXT, *_SHARES])
    text = {name: frame[name].astype("string").fillna("").astype(str) for name in _TEXT}
    return frame.astype(dict.fromkeys(_SHARES, float)).assign(**text)
