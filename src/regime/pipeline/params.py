"""params.yaml, checked: a wrong or unknown parameter gets an error that names it."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
)
from ruamel.yaml import YAML, YAMLError

from regime import formats
from regime.errors import InputError
from regime.runtime.limits import WrittenLatency
from regime.storage import check_format

if TYPE_CHECKING:
    from regime.runtime.endpoints import ModelEntry
    from regime.studies.base import Study

Block = TypeVar("Block", bound=BaseModel)
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
# A study's name becomes part of paths and of shell commands.
StudyName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")]


class _Block(BaseModel):
    """A block of params.yaml. It takes no unknown key, and converts no value."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class LossParams(_Block):
    """`loss`: the weights of a wrong answer, of risk and of cost."""

    correct: Weight = 1.0
    risk: Weight = 1.0
    cost: Weight = 0.05


class Select(_Block):
    """`select`: the goal, and the other options of `regime select`."""

    delta: Annotated[float, Field(gt=0, lt=1)] = 0.05
    steps: int = 3
    max_drop: float | str | None = None
    budget: float | str | None = None
    baseline: str | None = None
    protect: dict[str, float | str] | list[str] | str | None = None
    max_latency: WrittenLatency = None
    best_guess: bool = False
    cost_unit: float | None = None
    trust: str | list[str] = []


class Recipe(_Block):
    """A class or a function, by its dotted name, and the arguments that make it give an estimator."""

    estimator: str
    params: dict[str, Any] = {}


class Paper(_Block):
    """`paper`: whether the paper's protocol runs too, and with which families."""

    enabled: bool = True
    auto_pick: bool = False
    baselines: bool = False
    cart: bool = False
    coverages: bool = False
    families: dict[str, Recipe] = {}


class JudgeParams(_Block):
    """`judge`: the risk of an unscored answer, and any model or rubric that is being tried."""

    unscored: Annotated[float, Field(ge=0, le=1)] = 0.5
    # These two are tried on a study's grader or, if it has none, on its judge of risk.
    model: str | None = None  # an entry of `models:`
    rubric: str | None = None  # a file in prompts/, or the text
    risk_rubric: str | None = None  # for the judge of a study that has a grader too


class Params(_Block):
    """The whole of params.yaml."""

    format: int = formats.PARAMS
    version: str | None = None  # in a project made by `regime init`, stands in for the source code
    run: list[StudyName]
    synthetics: list[Literal["bernstein", "phases", "prior"]] = []
    loss: LossParams = LossParams()
    select: Select = Select()
    paper: Paper = Paper()
    cluster: str | None = None  # outside `paper`, since no result depends on it
    judge: JudgeParams = JudgeParams()
    models: dict[str, Any] | None = None  # entries that studies name; checked with the studies
    studies: dict[StudyName, dict[str, Any]]
    serving: dict[str, Any] = {}  # checked by the stages that reach a server

    @classmethod
    def load(cls, path: Path) -> Params:
        try:
            document = YAML(typ="safe").load(path)
        except FileNotFoundError as error:
            raise InputError(
                f"no {path.name} here: run this in a Regime project, or make one with `regime init`"
            ) from error
        except YAMLError as error:
            raise InputError(f"{path.name}: {' '.join(str(error).split())}") from error
        if isinstance(document, Mapping) and "format" in document:
            check_format(document, path.name, formats.PARAMS)
        params = checked(cls, document)
        for name in params.run:
            params.block(name)
        return params

    def block(self, name: str) -> dict[str, Any]:
        """Return `studies.<name>` as it is written, or refuse a name that is not there."""
        if name not in self.studies:
            known = ", ".join(self.studies)
            raise InputError(f"params.yaml: there is no studies.{name}; the studies are {known}")
        return self.studies[name]

    def kind(self, name: str) -> str:
        """Return a study's kind, which defaults to its name."""
        return str(self.block(name).get("kind", name))

    @property
    def entries(self) -> dict[str, ModelEntry]:
        """The entries of `models:`, checked."""
        from regime.runtime.endpoints import ModelEntry

        return {
            name: checked(ModelEntry, entry, "models", name)
            for name, entry in (self.models or {}).items()
        }

    def entry(self, name: str, where: str) -> ModelEntry:
        """Return the entry of `models:` that the parameter or the option `where` names."""
        if name not in self.entries:
            listed = ", ".join(self.entries) or "none"
            raise InputError(f"{where}: {name!r} is not an entry of `models:`, which has {listed}")
        return self.entries[name]

    def study(self, name: str) -> Study:
        """Return the study that `studies.<name>` describes, with any judge that is being tried."""
        block = dict(self.block(name))
        kind = str(block.pop("kind", name))
        study_class = _study_class(kind, name)
        study = checked(study_class, block, "studies", name, context=self.entries)
        if self.judge.model is None:
            return study
        tried = self.entry(self.judge.model, "params.yaml: judge.model")
        if getattr(study, "grader", None):
            block["scorer"] = {**block["scorer"], "grader": tried}
        elif getattr(study, "risk", None) == "judge":
            block["models"] = {**block.get("models", {}), "judge": tried}
        return checked(study_class, block, "studies", name, context=self.entries)


def _study_class(kind: str, name: str) -> type[Study]:
    """Import the class of a kind of study. Only that one is loaded, since some are slow to."""
    module_name = f"regime.studies.{kind}"
    if kind.isidentifier() and importlib.util.find_spec(module_name):
        module = importlib.import_module(module_name)
        if hasattr(module, "STUDY"):
            return module.STUDY
    raise InputError(
        f"params.yaml: studies.{name}.kind: {kind!r} is no kind of study; "
        "use `table` for an outcome table or `questions` for your own questions"
    )


def checked(model: type[Block], block: object, *where: str, context: object = None) -> Block:
    """Validate the block of params.yaml that sits at `where`."""
    try:
        return model.model_validate(block, context=context)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            name = ".".join(map(str, (*where, *problem["loc"]))) or "the file"
            reason = problem["msg"].removeprefix("Value error, ")
            if problem["type"] == "extra_forbidden":
                reason = "unknown parameter"
            problems.append(f"params.yaml: {name}: {reason}")
        raise InputError(*problems) from error


@contextmanager
def named_as_parameters() -> Iterator[None]:
    """Reword an error that starts with an option of `regime select`, to name its parameter."""
    parameters = {key.replace("_", "-"): f"select.{key}" for key in Select.model_fields}
    parameters["weights"] = "loss"
    try:
        yield
    except InputError as error:
        problems = []
        for problem in error.problems:
            option, _, complaint = problem.removeprefix("--").partition(" ")
            problems.append(f"params.yaml: {parameters.get(option, option)} {complaint}")
        raise InputError(*problems) from error


def flattened(block: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """Return each value of a nested block as text, by its dotted name."""
    values: dict[str, str] = {}
    for name, value in block.items():
        if isinstance(value, Mapping):
            values |= flattened(value, f"{prefix}{name}.")
        else:
            values[f"{prefix}{name}"] = str(value)
    return values
