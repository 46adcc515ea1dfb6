"""The features that the paper builds for two of its benchmarks: TextVQA, and A-OKVQA's rationales."""

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

from regime.arrays import Floats
from regime.paper.families.base import Inputs
from regime.table.outcomes import Outcomes

_OVERLAP_STATISTICS = [
    "oracle.overlap",
    "oracle.overlap_count",
    "oracle.overlap_count",  # the paper's block has it twice
    "oracle.overlap_share",
    "oracle.length_ratio",
    "oracle.tfidf_cosine",
]


def textvqa_inputs(outcomes: Outcomes) -> Inputs:
    """Return the sparse inputs of Table 3. The first prior is OCR's confidence."""
    return Inputs(_numbers_and_tags(outcomes.signals), _numbers_and_tags(outcomes.priors))


def rationale_blocks(oracles: pd.DataFrame) -> dict[str, Floats]:
    """Return Table 4's ever richer views of the gold rationales, each to be added to the signals."""
    words = TfidfVectorizer(
        max_features=200, ngram_range=(1, 2), min_df=3, max_df=0.9, stop_words="english"
    )
    return {
        "overlap flag": oracles[["oracle.overlap"]].to_numpy(float),
        "overlap statistics": oracles[_OVERLAP_STATISTICS].to_numpy(float),
        "rationale TF-IDF": np.asarray(words.fit_transform(oracles["oracle.rationales"]).toarray()),
    }


def _numbers_and_tags(signals: pd.DataFrame) -> sparse.csr_matrix:
    """Take numbers as they are, and each word of a `*.tags` column as an indicator."""
    blocks = [sparse.csr_matrix(signals.select_dtypes(float).fillna(0).to_numpy())]
    for name in signals:
        if name.endswith(".tags"):
            indicators = CountVectorizer(analyzer=str.split, binary=True)
            blocks.append(indicators.fit_transform(signals[name]))
    return sparse.hstack(blocks, format="csr")
