"""The SMS Spam Collection (Almeida et al.), with the paper's three classifiers as actions."""

import io
import zipfile
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from regime.errors import InputError
from regime.studies.base import TableStudy
from regime.studies.download import read_bytes

_FILE = "SMSSpamCollection"
_MESSAGES = 5574
_COSTS = {"direct": 1.0, "retrieve": 2.0, "defer": 2.3}  # the paper's
_TEST_PART = 5  # one message in so many is in the table, and the others train the classifiers
_TOPICS = 3  # the axes of an SVD that are given to a controller as signals
_CLASSES = np.array(["ham", "spam"])  # in scikit-learn's order
_TINY = 1e-12  # keeps a logarithm finite


class SmsSpam(TableStudy):
    paper_name = "SMS-Spam"
    published_rows = 1114
    source_bytes = 1e6

    @property
    def has_paper_models(self) -> bool:
        return True

    @property
    def model_names(self) -> dict[str, str]:
        return {
            "direct": "linear SVM",
            "retrieve": "10 nearest neighbours",
            "defer": "logistic regression",
        }

    def fetch(self, source: str | None, raw: Path) -> None:
        content = read_bytes(source)
        archive = io.BytesIO(content)
        if zipfile.is_zipfile(archive):
            content = zipfile.Path(archive, _FILE).read_bytes()
        lines = content.splitlines()
        all_labelled = all(line.startswith((b"ham\t", b"spam\t")) for line in lines)
        if len(lines) != _MESSAGES or not all_labelled:
            raise InputError(
                f"{source}: has {len(lines):,} lines, and should have {_MESSAGES:,} that each "
                "start with ham or spam and a tab"
            )
        (raw / _FILE).write_bytes(content)

    def table(self, raw: Path) -> pd.DataFrame:
        """Train the three classifiers, and return their outcomes on the other messages."""
        # Not CSV: messages hold stray quotes.
        lines = [line.decode().split("\t", 1) for line in (raw / _FILE).read_bytes().splitlines()]
        labels, texts = np.array(lines, dtype=object).T
        shuffled = np.random.default_rng(0).permutation(len(lines))
        test, train = np.split(shuffled, [len(lines) // _TEST_PART])
        chances, topics = _classify(texts, labels, train, test)
        answers = {action: _CLASSES[chances[action].argmax(axis=1)] for action in _COSTS}

        table = pd.DataFrame({"id": test.astype(str)})
        for action in _COSTS:
            table[f"{action}.correct"] = (answers[action] == labels[test]).astype(float)
        for action, cost in _COSTS.items():
            table[f"{action}.cost"] = cost
        for action in _COSTS:
            table[f"{action}.answer"] = answers[action]
        for action in _COSTS:
            table[f"{action}.margin"] = np.ptp(chances[action], axis=1)
        for first, second in combinations(_COSTS, 2):
            table[f"{first}+{second}.agree"] = (answers[first] == answers[second]).astype(float)
        for action in _COSTS:
            table[f"{action}.logprob"] = np.log(chances[action].max(axis=1) + _TINY)
        for axis in range(_TOPICS):
            table[f"input.svd{axis + 1}"] = topics[:, axis]
        return table


def _classify(
    texts: np.ndarray, labels: np.ndarray, train: np.ndarray, test: np.ndarray
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return each action's chances of ham and spam for the test messages, and their topics."""
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.svm import LinearSVC

    by_word = TfidfVectorizer(min_df=2, max_features=20_000)
    words = by_word.fit(texts[train]).transform(texts)
    by_bigram = TfidfVectorizer(min_df=2, max_features=50_000, ngram_range=(1, 2))
    bigrams = by_bigram.fit(texts[train]).transform(texts)
    svm = CalibratedClassifierCV(LinearSVC(max_iter=2000, random_state=0), cv=3)
    classifiers = {
        "direct": (svm, bigrams),
        "retrieve": (KNeighborsClassifier(10, metric="cosine"), words),
        "defer": (LogisticRegression(max_iter=1000), words),
    }
    chances = {}
    for action, (classifier, features) in classifiers.items():
        classifier.fit(features[train], labels[train])
        chances[action] = classifier.predict_proba(features[test])
    svd = TruncatedSVD(_TOPICS, random_state=0).fit(bigrams[train])
    return chances, svd.transform(bigrams[test])


STUDY = SmsSpam
