"""An ordered list of rules: the stored form of partitions (Π1) and of gates (Π3)."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from regime.arrays import Bools, Floats
from regime.runtime.batch import Batch, Row
from regime.runtime.predictors import Constant, Forest, Logistic, Reads
from regime.runtime.stored import Stored, Vector


class Condition(Stored):
    """A test of one signal. A missing number is neither above nor below anything."""

    signal: str
    test: Literal[">", "<=", "is", "is missing"]
    value: float | str | None = None

    @model_validator(mode="after")
    def _value_suits_the_test(self) -> Self:
        kinds: dict[str, type] = {"is": str, "is missing": type(None)}
        if not isinstance(self.value, kinds.get(self.test, float)):
            raise ValueError(f"{self.test!r} cannot test for {self.value!r}")
        return self

    @property
    def reads(self) -> Reads:
        return {(self.signal, "category" if self.test == "is" else "number")}

    def holds(self, batch: Batch) -> Bools:
        return np.asarray(self.holds_for(batch.columns[self.signal]))

    def holds_for(self, values: Any) -> Any:
        """Apply the test to one value, or to an array."""
        if self.test == "is missing":
            return values != values
        if self.test == "is":
            return values == self.value
        return values > self.value if self.test == ">" else values <= self.value

    def __str__(self) -> str:
        if self.test == "is missing" or self.value == "":
            return f"{self.signal} is missing"
        return f"{self.signal} {self.test} {repr(self.value).removesuffix('.0')}"


Region = tuple[Condition, ...]  # the rows for which all of these hold


def matches(region: Region, batch: Batch) -> Bools:
    inside = region[0].holds(batch)
    for condition in region[1:]:
        inside = inside & condition.holds(batch)
    return inside


def first_match(regions: Sequence[Region], batch: Batch) -> np.ndarray:
    """Return the first region that each row falls in; `len(regions)` for a row in none."""
    first = np.full(batch.rows, len(regions))
    for position in reversed(range(len(regions))):
        first[matches(regions[position], batch)] = position
    return first


class Rule(Stored):
    when: Region = Field(min_length=1)
    outcomes: Vector


class Rules(Stored):
    """Predicts the outcomes of the first rule that matches. `otherwise` predicts for the other rows."""

    kind: Literal["rules"] = "rules"
    rules: tuple[Rule, ...]
    otherwise: "Predictor"

    @model_validator(mode="after")
    def _outcomes_agree(self) -> Self:
        if any(len(rule.outcomes) != self.width for rule in self.rules):
            raise ValueError("the rules differ in their number of outcomes")
        return self

    @property
    def reads(self) -> Reads:
        return self.otherwise.reads.union(
            *(condition.reads for rule in self.rules for condition in rule.when)
        )

    @property
    def width(self) -> int:
        return self.otherwise.width

    def predict(self, batch: Batch) -> Floats:
        predicted = self.otherwise.predict(batch)
        for rule in reversed(self.rules):
            predicted[matches(rule.when, batch)] = rule.outcomes
        return predicted

    def predict_one(self, row: Row) -> Floats:
        for rule in self.rules:
            for condition in rule.when:
                if not condition.holds_for(row[condition.signal]):
                    break
            else:
                return rule.outcomes
        return self.otherwise.predict_one(row)


Predictor = Annotated[Constant | Rules | Logistic | Forest, Field(discriminator="kind")]


def levels_of(predictor: Predictor) -> Iterator[tuple[str, str]]:
    """Yield each category that a predictor reads, with each level that it knows."""
    if isinstance(predictor, Rules):
        tests = (condition for rule in predictor.rules for condition in rule.when)
        yield from ((test.signal, test.value) for test in tests if isinstance(test.value, str))
        yield from levels_of(predictor.otherwise)
    elif not isinstance(predictor, Constant):
        for name, encoding in predictor.codes.items():
            if encoding.kind == "category":
                yield from ((name, level) for level in encoding.levels)
