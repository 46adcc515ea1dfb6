"""Sampled requests as the pilot reasons about them: an outcome table, with how each was drawn and served."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from regime.arrays import Bools, Floats, Ints
from regime.certification.results import Rows
from regime.runtime.batch import Batch, Kind
from regime.runtime.names import TEXT, sources_of
from regime.table.cells import to_labels, to_numbers
from regime.table.outcomes import Outcomes


@dataclass(frozen=True)
class Samples:
    """In the order in which they came. Each matrix is (n, models), and NaN where a model did not run."""

    models: tuple[str, ...]
    ids: np.ndarray
    rate: Floats  # at which each was drawn
    session: np.ndarray  # or empty
    tied: Bools  # it brings a tool's result, and so goes to the model that called the tool
    run: (
        Bools  # the models that were ordered before it was drawn, whatever the caller's path called
    )
    failed: Bools  # then the baseline answers too, and the figures are of both calls
    correct: Floats  # NaN without a grade
    cost: Floats  # dollars
    seconds: Floats
    signals: pd.DataFrame
    # What its caller got.
    served: Ints  # the model; -1 if it is none of them
    paid: Floats
    waited: Floats
    watched: Bools  # whether a controller chose that, since the last alarm

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: Ints | Bools | slice) -> Self:
        taken = {k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return type(self)(models=self.models, signals=self.signals.iloc[rows], **taken)

    def only(self, models: Sequence[str]) -> Self:
        """To learn from, so what callers got is not kept up."""
        at = [self.models.index(name) for name in models]
        taken = {
            k: getattr(self, k)[:, at] for k in ("run", "failed", "correct", "cost", "seconds")
        }
        kept = [name for name in self.signals if set(sources_of(name, self.models)) <= set(models)]
        return replace(self, models=tuple(models), signals=self.signals[kept], **taken)

    def cover(self, models: Collection[str]) -> Bools:
        if not set(models) <= set(self.models):
            return np.zeros(len(self), bool)
        return np.asarray(self.run[:, [self.models.index(name) for name in models]].all(axis=1))

    def labels(self, column: str) -> pd.Series:
        given = self.signals.get(column, pd.Series("", self.signals.index))
        return to_labels(given)

    def rows(
        self, models: Sequence[str], kinds: dict[str, Kind], protected: Collection[str]
    ) -> Rows:
        """For the certifier: these models, and these signals. What cannot be read is missing, as it is live."""
        at, empty = (
            [self.models.index(name) for name in models],
            pd.DataFrame(index=range(len(self))),
        )

        def column(name: str, kind: Kind) -> np.ndarray:
            if kind != "number":
                return self.labels(name).to_numpy(object)
            values = to_numbers(self.signals[name])[0] if name in self.signals else np.nan
            return np.where(np.isfinite(values), values, np.full(len(self), np.nan))

        outcomes = Outcomes(
            ids=self.ids,
            groups=np.arange(len(self)),
            grouped=False,
            actions=tuple(models),
            probes=(),
            direct=0,
            correct=self.correct[:, at],
            risk=np.zeros((len(self), len(at))),
            source_cost=np.nan_to_num(self.cost[:, at]),
            signals=empty.assign(**{name: self.labels(name).to_numpy() for name in protected}),
            priors=empty,
            oracles=empty,
            seconds=self.seconds[:, at],
        )
        return Rows(
            outcomes, Batch({name: column(name, kind) for name, kind in kinds.items()}, len(self))
        )

    def table(self, protected: Collection[str]) -> pd.DataFrame:
        """To learn from. A log cannot be corrected, so a word among numbers makes a signal a category."""
        signals = self.signals.dropna(axis="columns", how="all").reset_index(drop=True)
        worded = [name for name in signals if name != TEXT and len(to_numbers(signals[name])[1])]
        columns = {name: pd.Categorical(self.labels(name)) for name in (*worded, *protected)}
        for field in ("correct", "cost", "seconds"):
            columns |= dict(
                zip((f"{m}.{field}" for m in self.models), getattr(self, field).T, strict=True)
            )
        group = np.where(self.session == "", self.ids, self.session)
        whole = {**dict(signals.items()), **columns, "id": self.ids}
        return pd.DataFrame(whole | ({"group": group} if len(set(group)) >= len(self) / 10 else {}))
