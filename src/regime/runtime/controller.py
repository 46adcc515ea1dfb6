"""The controller that a team deploys, and what its verdict said of it."""

import itertools
import os
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from regime import formats, storage
from regime.errors import InputError
from regime.runtime.batch import Batch
from regime.runtime.certificate import Certificate
from regime.runtime.files import AnyFormat, parse
from regime.runtime.goal import Goal
from regime.runtime.inputs import Spelling, read_frame, read_row
from regime.runtime.names import TEXT, match_key
from regime.runtime.policy import Lottery, Policy
from regime.runtime.pricing import Weights
from regime.runtime.rules import levels_of
from regime.runtime.wording import spell_out

FEWEST_TO_SPLIT = 100  # rows, for a random mix to give each action its share in whole percents


class Step(NamedTuple):
    """What to do next for one input. Exactly one of the two fields is set."""

    run: str | None  # the source to run next
    answer: str | None  # the action to take: call it, unless it has run


class Controller:
    """Chooses an action for each input. Ask `step` what to run next, until it names the action."""

    def __init__(self, stored: AnyFormat) -> None:
        self._stored = stored
        self.file = stored.upgraded()
        stages = self.file.stages
        self.policy = Policy(stages, self.file.actions, self.file.weights)
        self._kinds = [dict(sorted(stage.reads)) for stage in stages]  # each stage's signals
        predictors = (stage.answer for stage in stages if not isinstance(stage.answer, str))
        self._spell = Spelling(level for predictor in predictors for level in levels_of(predictor))
        # Without a text to hash, a random mix takes turns: one count for `step`, one for `decide`.
        self._turns = itertools.count()
        self._rows_decided = 0

    @property
    def actions(self) -> tuple[str, ...]:
        return self.file.actions

    @property
    def family(self) -> str:
        return self.file.family

    @property
    def weights(self) -> Weights:
        """Its weights. Under a goal, they are those at which the search found it, with none on risk."""
        return self.file.weights._replace(risk=0.0) if self.goal else self.file.weights

    @property
    def goal(self) -> Goal | None:
        return self.file.goal

    @property
    def certificate(self) -> Certificate | None:
        """What its test found when it was selected. None in formats 1 and 2."""
        return self.file.certificate

    @property
    def cost_unit(self) -> float | None:
        """Dollars for one unit of the training table's cost, where the file holds it."""
        return self.file.cost_unit

    @property
    def steps(self) -> int:
        return self.policy.steps

    @property
    def sources(self) -> tuple[str, ...]:
        """Every source that it may run in order to read it."""
        return self.file.needs

    @property
    def signals(self) -> tuple[str, ...]:
        """The columns that deciding may read."""
        return tuple(self.file.signals)

    @property
    def rules(self) -> list[str]:
        """The controller in words, from the top. Empty for one step of an instance-level model."""
        return spell_out(self.policy)

    @cached_property
    def id(self) -> str:
        """A short hash of all that is in its file."""
        import hashlib  # which takes megabytes that deciding does not need

        return hashlib.sha256(self._stored.model_dump_json().encode()).hexdigest()[:12]

    def step(
        self, signals: Mapping[str, Any], ran: Collection[str] = (), *, ticket: int | None = None
    ) -> Step:
        """Say what to do next for one input. Reads only the input's signals and those of `ran`.

        Start each input with nothing run: that is when a random mix draws. A `ticket` takes the place
        of the input's text or turn in that draw, so inputs that share one are drawn alike.
        """
        if any(source in ran for source in self.sources):
            turn = None  # the input is past its draw
        elif ticket is None:
            turn = next(self._turns)
        else:
            turn = ticket
        for position, stage in enumerate(self.policy.stages):
            for source in stage.run:
                if source not in ran:
                    return Step(source, None)
            draws_by_turn = type(stage.stop_if) is Lottery and (
                ticket is not None or not _has_text(signals)
            )
            row = {} if draws_by_turn else read_row(signals, self._kinds[position], self._spell)
            action = self.policy.answer(position, row, turn)
            if action is not None:
                break
        return Step(None, action)

    def decide_one(self, signals: Mapping[str, Any]) -> str:
        """Return the action for one input whose sources have all run. Pass None for a missing value."""
        step = self.step(signals)
        if step.run is not None:
            step = self.step(signals, self.sources)
        assert step.answer is not None
        return step.answer

    def decide(self, frame: Any, *, turn: int | None = None) -> np.ndarray:
        """Return an action's name for each row of a DataFrame. A random mix starts at `turn`, if given."""
        if turn is None:
            turn = 0
            if len(frame) < FEWEST_TO_SPLIT:  # so it goes on taking turns
                turn = self._rows_decided
                self._rows_decided += len(frame)
        routes = self.policy.route(self.read(frame), turn)
        return np.array(self.actions, dtype=object)[routes.action]

    def read(self, frame: Any) -> Batch:
        """Return the signals that it needs from a DataFrame, typed as in training."""
        policy = self.policy
        if not _has_text(
            frame.columns
        ):  # a random mix then takes turns, and its draw reads nothing
            _, policy = policy.branches[-1]
        return read_frame(frame, policy.signals, self._spell)

    def to_dict(self) -> dict[str, Any]:
        """Return the contents of controller.json."""
        return self._stored.model_dump(mode="json")

    def to_json(self) -> str:
        return self._stored.model_dump_json(indent=1) + "\n"

    def save(self, path: str | os.PathLike[str]) -> None:
        storage.write_text(Path(path), self.to_json())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Controller":
        try:
            return cls(parse(storage.read_json(Path(path), formats.CONTROLLER)))
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"][:8])) or "the file"
            reason = first["msg"].removeprefix("Value error, ")
            raise InputError(f"{path}: damaged, or no controller ({where}: {reason})") from error

    def __reduce__(self) -> tuple[Any, ...]:
        return Controller, (self._stored,)

    def __repr__(self) -> str:
        return f"<Controller {self.family}, sources {self.sources}>"


def _has_text(names: Collection[Any]) -> bool:
    """Whether the input's text is among these signals' names, however it is spelt."""
    return TEXT in names or TEXT in map(match_key, names)


def summary_of(
    path: Path | None, controller: Controller, *, unnamed: bool = False
) -> dict[str, Any]:
    """Return a controller's figures on its table, as a dictionary with the keys of `Summary`.

    For format 1 or 2 they come from the verdict.json beside `path`. Without one, it is empty.
    """
    if table := controller.file.table:
        return table.model_dump(mode="json")
    return verdict_beside(path, controller, unnamed=unnamed) if path else {}


def verdict_beside(path: Path, controller: Controller, *, unnamed: bool = False) -> dict[str, Any]:
    """Read the verdict.json in the folder of the controller's file. Empty if none, or another's.

    The first release named no id. `unnamed` accepts such a verdict if it describes this controller.
    """
    beside = path.with_name("verdict.json")
    verdict = storage.read_json(beside, formats.VERDICT) if beside.exists() else {}
    if named := (verdict.get("controller") or {}).get("id"):
        return verdict if named == controller.id else {}
    return verdict if unnamed and _describes(verdict, controller) else {}


def _describes(verdict: dict[str, Any], controller: Controller) -> bool:
    """Return whether a verdict that names no id matches this controller in all that it records."""
    chosen = verdict.get("chosen") or {}
    described = (
        (verdict.get("actions"), list(controller.actions)),
        (verdict.get("weights"), controller.weights._asdict()),
        (str(chosen.get("family")).partition("@")[0], controller.family),
        (chosen.get("signals"), list(controller.signals)),
        (chosen.get("rules"), controller.rules),
    )
    return not controller.goal and all(
        in_verdict == in_controller for in_verdict, in_controller in described
    )
