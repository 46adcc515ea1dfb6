"""`regime.Selector`: the default protocol as a scikit-learn estimator."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from regime.api import Table, evaluate, select
from regime.errors import InputError
from regime.runtime.controller import FEWEST_TO_SPLIT
from regime.runtime.limits import Latency, Protect, Share
from regime.runtime.names import match_key
from regime.selection.candidates import MOST_STEPS
from regime.table.reading import read_table

_TURNS = 2**32  # a turn's draw is still exact in floating point


class Selector(BaseEstimator):
    """Fits a controller to an outcome table, and predicts each row's action.

    The parameters are those of `regime.select`. Fitting sets `verdict_`, `controller_`,
    `certified_`, `classes_` (the actions), `feature_names_in_` and `n_features_in_`.
    """

    def __init__(
        self,
        weights: Iterable[float] | str | None = None,
        *,
        max_drop: Share | None = None,
        budget: Share | None = None,
        baseline: str | None = None,
        protect: Protect | None = None,
        max_latency: Latency | None = None,
        best_guess: bool = False,
        steps: int = MOST_STEPS,
        cost_unit: float | None = None,
        compare_answers: bool | None = None,
        trust: str | Iterable[str] = (),
        abstain: bool = True,
        delta: float = 0.05,
    ) -> None:
        self.weights = weights
        self.max_drop = max_drop
        self.budget = budget
        self.baseline = baseline
        self.protect = protect
        self.max_latency = max_latency
        self.best_guess = best_guess
        self.steps = steps
        self.cost_unit = cost_unit
        self.compare_answers = compare_answers
        self.trust = trust
        self.abstain = abstain
        self.delta = delta

    def fit(self, X: Table, y: None = None) -> Self:
        """Select a controller for the outcome table `X`, a DataFrame or a path."""
        _refuse_targets(y)
        columns = _frame(X).columns
        verdict = select(X, **self.get_params())  # a file's footer may say how its table was made
        assert verdict.controller
        self.verdict_ = verdict
        self.controller_ = verdict.controller
        self.certified_ = bool(verdict.certified)
        self.classes_ = np.array(verdict.controller.actions, dtype=object)
        self.feature_names_in_ = np.array(columns, dtype=object)
        self.n_features_in_ = len(columns)
        return self

    def predict(self, X: Table) -> np.ndarray:
        """Return the name of each row's action. `X` needs only the columns in `controller_.signals`."""
        check_is_fitted(self)
        rows = _frame(X)
        return self.controller_.decide(rows, turn=self._first_turn(rows))

    def score(self, X: Table, y: None = None) -> float:
        """Say how well the controller does on the outcome table `X`. Higher is better.

        By weights, that is minus its loss. Under `max_drop` it is the share of the bill saved, and
        under `budget` the accuracy. If the rows break the goal, it is below -1, by the widest miss.
        """
        check_is_fitted(self)
        _refuse_targets(y)
        _refuse_unnamed(X)
        figures = evaluate(self.controller_, X, cost_unit=self.cost_unit).figures
        if figures.goal is None:
            return -figures.loss
        misses = [
            abs(check.found.estimate - check.limit)
            for check in figures.certificate.checks
            if check.found and not check.allows(check.found.estimate)
        ]
        if misses:
            return -1 - max(misses)
        if figures.goal.kind == "budget":
            return figures.accuracy
        bill = figures.against.bill_share
        return max(1 - bill.estimate, -1.0) if bill else 0.0

    def _first_turn(self, rows: pd.DataFrame) -> int:
        """Return the turn at which a random mix begins to take turns.

        An estimator keeps no count between calls. So a few rows begin at a turn that their inputs
        decide, or rows that are predicted one by one would all be drawn alike.
        """
        if len(rows) >= FEWEST_TO_SPLIT:
            return 0
        read = {"id", *map(match_key, self.controller_.signals)}
        is_input = [key in read or key.startswith("input.") for key in map(match_key, rows.columns)]
        cells = rows.loc[:, is_input].reset_index(allow_duplicates=True).astype(str)
        row_hashes = pd.util.hash_pandas_object(cells, index=False).tolist()
        return sum(row_hashes) % _TURNS

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False  # a column's name says what it holds
        tags.input_tags.allow_nan = True
        tags.input_tags.categorical = True
        tags.input_tags.string = True
        return tags


def _frame(table: Table) -> pd.DataFrame:
    _refuse_unnamed(table)
    if isinstance(table, pd.DataFrame):
        return table
    return read_table(Path(table))


def _refuse_unnamed(table: object) -> None:
    if not isinstance(table, pd.DataFrame | str | PathLike):
        kind = type(table).__name__
        raise InputError(
            f"a {kind} has no names for its columns; give a DataFrame or a file's path"
        )


def _refuse_targets(y: object) -> None:
    if y is not None:
        raise InputError("give no y: each action's outcomes are columns of the table")
