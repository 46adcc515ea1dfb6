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

    # The loss of a wrong answer.
    correct: Weight = 1.0
    # The loss of an answer whose risk is 1.
    risk: Weight = 1.0
    # The loss of one unit of cost.
    cost: Weight = 0.05


class Select(_Block):
    """`select`: the goal, and the other options of `regime select`."""

    # The greatest chance that a certificate, or an audit's conclusion, is false.
    delta: Annotated[float, Field(gt=0, lt=1)] = 0.05
    # The most decisions that a controller may take for one request, from 1 to 3.
    steps: int = 3
    # The goal of the least bill, losing at most this much accuracy, such as `3%` or `0.03`.
    max_drop: float | str | None = None
    # The goal of the most accuracy, within this share of the baseline's bill, such as `40%`.
    budget: float | str | None = None
    # The action that the goal compares with. By default, the most accurate.
    baseline: str | None = None
    # Floors for segments, such as `["input.category=law:1%"]`.
    protect: dict[str, float | str] | list[str] | str | None = None
    # The time within which 95% of requests must be answered, such as `4s`. For another percentile,
    # write `p50=1.5s`.
    max_latency: WrittenLatency = None
    # Whether to deliver a better controller that is not certified to meet the goal.
    best_guess: bool = False
    # The dollars that a cost of 1 stands for, if the table does not say.
    cost_unit: float | None = None
    # Signals to use although they look like leaks.
    trust: str | list[str] = []


class Recipe(_Block):
    """A class or a function, by its dotted name, and the arguments that make it give an estimator."""

    # The dotted name of a regressor's class, or of a function that returns a regressor.
    estimator: str
    # The arguments for that class or function.
    params: dict[str, Any] = {}


class Paper(_Block):
    """`paper`: whether the paper's protocol runs too, and with which families."""

    # Whether to run the paper's protocol beside the default one.
    enabled: bool = True
    # Whether to add the strict nested selection of Appendix F.3, which is slow.
    auto_pick: bool = False
    # Whether to add the learning-to-defer baselines of Table 5.
    baselines: bool = False
    # Whether to add the CART routers of Table 6.
    cart: bool = False
    # Whether to predict the class at q = 0.2, 0.3 and 0.4.
    coverages: bool = False
    # Regressors from scikit-learn that join the paper's pool, by name.
    families: dict[str, Recipe] = {}


class JudgeParams(_Block):
    """`judge`: the risk of an unscored answer, and any model or rubric that is being tried."""

    # The risk of an answer for which the judge's reply is unusable.
    unscored: Annotated[float, Field(ge=0, le=1)] = 0.5
    # An entry of `models:` to try in place of each study's grader. In a study without a grader, it
    # replaces the judge.
    model: str | None = None
    # A rubric to try on the grader, or else on the judge: a file in `prompts/`, or the text.
    rubric: str | None = None
    # A rubric to try on the judge of a study that has a grader too.
    risk_rubric: str | None = None


class Params(_Block):
    """The whole of params.yaml."""

    # The version of this file's format. A newer one is refused.
    format: int = formats.PARAMS
    # In a project from `regime init`, the stages depend on this in place of the source code. Change
    # it after an upgrade, to rerun them.
    version: str | None = None
    # The names of the studies that `dvc repro` runs.
    run: list[StudyName]
    # The paper's controlled experiments to run.
    synthetics: list[Literal["bernstein", "phases", "prior"]] = []
    # The weights of the loss. Leave them at their defaults if `select` has a goal.
    loss: LossParams = LossParams()
    # The goal, and the other options of `regime select`.
    select: Select = Select()
    # The paper's protocol.
    paper: Paper = Paper()
    # A Dask scheduler for the paper's folds, such as `tcp://scheduler:8786`. No result depends on
    # it, so it stands outside `paper`.
    cluster: str | None = None
    # Settings for the grader and the judge of every study.
    judge: JudgeParams = JudgeParams()
    # The entries of the models that studies name. They are checked with the studies.
    models: dict[str, Any] | None = None
    # Each study's settings, under its name.
    studies: dict[StudyName, dict[str, Any]]
    # How models are reached. The stages that reach a server check it.
    serving: dict[str, Any] = {}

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
