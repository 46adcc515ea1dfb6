"""A researcher's own scikit-learn regressor, as a family of class Π2."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone, is_classifier, is_clusterer
from sklearn.utils import get_tags

from regime.arrays import Floats, Ints
from regime.errors import InputError
from regime.paper.families.base import Family, Inputs, Learner, Predict, TrainingRows
from regime.theory.lattice import INSTANCE_LEVEL

_SEED = 42  # that of the paper's own learners


@dataclass(frozen=True)
class AddedFamily(Family):
    """A copy of the regressor predicts each action's loss, and the action of least loss is taken."""

    # As bytes, so that a notebook's classes and lambdas reach any worker, and each fit starts anew.
    pickled: bytes = field(repr=False)
    fingerprint: str

    @classmethod
    def of(cls, name: str, regressor: Any, fingerprint: str | None = None) -> "AddedFamily":
        """Make a family from a seeded copy of the regressor. The caller's is left as it is.

        A `fingerprint` must change whenever the regressor's behaviour may.
        """
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"family {name!r}: its name must be some text")
        _check_regressor(name, regressor)
        with _blamed_on(name, "it cannot be copied"):
            pickled = cloudpickle.dumps(_seeded(clone(regressor)))
        return cls(
            name, INSTANCE_LEVEL, pickled, fingerprint or hashlib.sha256(pickled).hexdigest()
        )

    @property
    def identity(self) -> object:
        return self.fingerprint

    def fit(self, evidence: TrainingRows) -> Callable[[Inputs], Ints]:
        # As in the paper's pools, dense features are standardised and sparse ones are not.
        standardise = not sparse.issparse(evidence.inputs.features)
        return Learner(self.name, self.level, self._learn, standardise).fit(evidence)

    def _learn(self, features: Any, losses: Floats, correct: Floats) -> Predict:
        predictors = [self._fit_one_action(features, loss) for loss in losses.T]
        return lambda unseen: np.argmin([predict(unseen) for predict in predictors], axis=0)

    def _fit_one_action(self, features: Any, loss: Floats) -> Callable[[Any], Floats]:
        if not np.ptp(loss):  # abstaining, usually. Some regressors fail on a constant
            return lambda unseen: np.full(unseen.shape[0], loss[0])
        with _blamed_on(self.name, f"it could not be fitted to {len(loss)} rows"):
            regressor = cloudpickle.loads(self.pickled)
            regressor.fit(_input_for(regressor, features), loss.copy())

        def predict(unseen: Any) -> Floats:
            rows = unseen.shape[0]
            with _blamed_on(self.name, f"fitted to {len(loss)} rows, it could not predict"):
                predicted = np.ravel(regressor.predict(_input_for(regressor, unseen))).astype(float)
            if len(predicted) != rows or not np.isfinite(predicted).all():
                raise InputError(f"family {self.name}: it must predict one finite number a row")
            return predicted

        return predict


def _check_regressor(name: str, regressor: Any) -> None:
    if isinstance(regressor, type):
        raise InputError(f"family {name}: give an instance, as in {regressor.__name__}()")
    kind = type(regressor).__name__
    lacking = [part for part in ("fit", "predict", "get_params") if not hasattr(regressor, part)]
    if lacking:
        raise InputError(
            f"family {name}: {kind} is no scikit-learn regressor; it has no {' or '.join(lacking)}"
        )
    if isinstance(regressor, BaseEstimator) and (
        is_classifier(regressor) or is_clusterer(regressor)
    ):
        raise InputError(
            f"family {name}: {kind} predicts labels. A family predicts each action's loss, "
            "so give a regressor"
        )


def _seeded(regressor: Any) -> Any:
    """Set each seed that was left unset, in a pipeline's steps and a search's folds too."""
    for name, value in regressor.get_params(deep=True).items():
        if name.rpartition("__")[2] == "random_state" and value is None:
            regressor.set_params(**{name: _SEED})
        elif hasattr(value, "get_n_splits") and getattr(value, "random_state", _SEED) is None:
            value.random_state = _SEED
    return regressor


def _input_for(regressor: Any, features: Any) -> Any:
    """Copy the features, as a regressor may write over its input. They stay sparse if it accepts that."""
    accepts_sparse = isinstance(regressor, BaseEstimator) and get_tags(regressor).input_tags.sparse
    if sparse.issparse(features) and not accepts_sparse:
        return features.toarray()
    return features.copy()


@contextmanager
def _blamed_on(name: str, what_failed: str) -> Iterator[None]:
    """Turn any error in the block into an `InputError` that names the family and what failed."""
    try:
        yield
    except Exception as error:  # a researcher's code may raise anything
        reason = " ".join(str(error).split())
        raise InputError(
            f"family {name}: {what_failed} ({type(error).__name__}: {reason})"
        ) from error
