"""The formats of controller.json.

Format 4 is written. Format 3 lacks only some keys, and formats 1 and 2 are upgraded on loading.
"""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from regime import formats
from regime.runtime.batch import Kind
from regime.runtime.certificate import Certificate
from regime.runtime.conditions import Conditions
from regime.runtime.figures import Fingerprints, Summary
from regime.runtime.goal import Goal
from regime.runtime.names import sources_of
from regime.runtime.policy import Forecast, Guard, Lottery, Policy, Stage
from regime.runtime.pricing import Weights
from regime.runtime.rules import Predictor
from regime.runtime.stored import Stored


class _Head(Stored):
    """The keys that every format has."""

    format: int
    family: str
    actions: tuple[str, ...] = Field(min_length=2)
    weights: Weights
    needs: tuple[str, ...]
    signals: dict[str, Kind]


class ControllerFile(_Head):
    """A controller as it is stored today."""

    format: int = formats.CONTROLLER
    goal: Goal | None = None
    cost_unit: float | None = Field(default=None, gt=0)
    certificate: Certificate | None = None
    conditions: Conditions = Conditions()
    table: Summary | None = None
    stages: tuple[Stage, ...] = Field(min_length=1)
    fingerprints: tuple[Fingerprints, ...] = ()

    @classmethod
    def of(cls, policy: Policy, family: str, **more: Any) -> "ControllerFile":
        return cls(
            family=family,
            actions=policy.actions,
            weights=policy.weights,
            needs=policy.ran[-1],
            signals=policy.signals,
            stages=policy.stages,
            **more,
        )

    def upgraded(self) -> "ControllerFile":
        return self

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        """Refuse parts that do not fit together, so that they fail on loading and not in production."""
        if self.goal and self.goal.baseline not in self.actions:
            raise ValueError("the goal's baseline is no action")
        if min(self.weights) < 0 or not any(self.weights):
            raise ValueError("each weight must be 0 or more, and one above 0")
        if len(set(self.actions)) < len(self.actions) or len(set(self.needs)) < len(self.needs):
            raise ValueError("an action or a source is named twice")
        if self.stages[-1].stop_if or not all(stage.stop_if for stage in self.stages[:-1]):
            raise ValueError("every stage but the last needs a `stop_if`")
        ran = Policy(self.stages, self.actions, self.weights).ran
        if ran[-1] != self.needs:
            raise ValueError("`needs` is not what the stages run")
        self._check_stages(ran)
        return self

    def _check_stages(self, ran: list[tuple[str, ...]]) -> None:
        """Refuse stages that are out of order, or that read what has not run by then (`ran`)."""
        place_of_draw = 1 if isinstance(self.stages[0].stop_if, Guard) else 0
        for position, stage in enumerate(self.stages):
            if not stage.reads <= self.signals.items():
                raise ValueError("it reads a signal that `signals` does not list as that kind")
            read = {source for name, _ in stage.reads for source in sources_of(name, self.actions)}
            if len(ran) > 1 and read - set(ran[position]):
                raise ValueError("a stage reads a source that has not run")
            if isinstance(stage.stop_if, Guard) and (position or stage.run):
                raise ValueError("a guard must come first")
            if isinstance(stage.stop_if, Lottery) and (position > place_of_draw or stage.run):
                raise ValueError("a random draw must come before any call")
            if not self._answers_fit(stage):
                raise ValueError("its answers do not match its actions")

    def _answers_fit(self, stage: Stage) -> bool:
        if isinstance(stage.answer, str):
            fits = stage.answer in self.actions and not isinstance(stage.stop_if, Forecast)
        else:
            fits = stage.answer.width == 3 * len(self.actions)
        if isinstance(stage.stop_if, Forecast):
            fits &= len(stage.stop_if.slopes) == len(self.actions)
        return fits and set(stage.among or ()) <= set(self.actions)


# A controller's id is a hash of its file, and logs name it by that. So an earlier file is kept as
# it is, key for key, beside its upgrade.


class _OneLimit(Stored):
    kind: Literal["max_drop", "budget"]
    limit: float = Field(ge=0)
    baseline: str


class _Terms(Stored):
    """The goal and the unit of cost, as formats 1 and 2 hold them."""

    goal: _OneLimit | None = None
    cost_unit: float | None = None

    def around(self, head: _Head, family: str, stages: tuple[Stage, ...]) -> ControllerFile:
        """Build today's file from this goal and unit of cost, and an old file's other parts."""
        kept = {key: getattr(head, key) for key in ("actions", "weights", "needs", "signals")}
        goal = Goal.of(**dict(self.goal)) if self.goal else None
        return ControllerFile(
            **kept, family=family, goal=goal, cost_unit=self.cost_unit, stages=stages
        )


class _Format1(_Head):
    """One step. A goal follows the name in `family`, as JSON."""

    model: Predictor

    def upgraded(self) -> ControllerFile:
        family, mark, terms = self.family.partition(' for {"goal":')
        stage = Stage(run=self.needs, answer=self.model)
        written = '{"goal":' + terms if mark else "{}"
        return _Terms.model_validate_json(written).around(self, family, (stage,))


class _Format2(_Terms, _Head):
    stages: tuple[Stage, ...]

    def upgraded(self) -> ControllerFile:
        return self.around(self, self.family, self.stages)


AnyFormat = ControllerFile | _Format1 | _Format2


def parse(stored: Mapping[str, Any]) -> AnyFormat:
    """Validate a controller.json by the model of its own format."""
    earlier: dict[int, type[AnyFormat]] = {1: _Format1, 2: _Format2}
    return earlier.get(stored["format"], ControllerFile).model_validate(stored)
