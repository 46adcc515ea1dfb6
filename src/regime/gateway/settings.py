"""The gateway's file, which `regime serve` and `regime monitor` both read."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)
from ruamel.yaml import YAML, YAMLError

from regime import formats, storage
from regime.errors import InputError
from regime.runtime.endpoints import ModelEntry
from regime.runtime.scoring import Scorer

ROUTED = "regime"  # the model that callers name to have the controller choose


class _Block(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Limits(_Block):
    timeout: PositiveFloat = 120  # seconds for a whole reply, or without progress in a stream
    stream: PositiveFloat = 1800  # seconds for a whole stream
    drain: PositiveFloat = 25  # seconds after SIGTERM; Kubernetes kills at 30
    requests: PositiveInt = 2000  # at once
    body_mb: PositiveFloat = 20
    bodies_mb: PositiveFloat = 500  # of all the requests in hand
    samples: PositiveInt = 100  # in the background at once
    sessions: PositiveInt = 100_000
    session_idle: PositiveFloat = 3600  # seconds


class Settings(_Block):
    format: int = formats.GATEWAY
    controller: Path
    models: dict[str, ModelEntry] = Field(min_length=1)
    fallback: tuple[str, ...] = ()
    log: Path = Path("log")
    sample: Annotated[float, Field(ge=0, le=1)] = 0
    keep_text: Literal["none", "sampled", "all"] = "none"
    grader: str | None = None
    against: str | None = (
        None  # grade by comparing with this model's answer; by default, as the study did
    )
    max_grading_spend: Annotated[float, Field(ge=0)] = 5  # dollars
    abstain: str = "I can't answer that reliably."
    scorer: Scorer | None = None
    choices: tuple[str, ...] = ()
    trust_signals: tuple[str, ...] = ()
    trust_models: tuple[str, ...] = ()
    api_key_env: str = "REGIME_API_KEY"
    limits: Limits = Limits()

    @classmethod
    def load(cls, path: Path) -> Self:
        """Paths in the file are taken from its folder. No key and no controller is read yet."""
        given = cls.checked(read_document(path), path)
        paths = {"controller": given.controller, "log": given.log}
        return given.model_copy(update={key: path.parent / own for key, own in paths.items()})

    @classmethod
    def checked(cls, document: dict[str, Any], path: Path) -> Self:
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            raise InputError(*(f"{path}: {_said(problem)}" for problem in error.errors())) from None

    def keeps_text(self, sampled: bool) -> bool:
        return self.keep_text == "all" or (sampled and self.keep_text == "sampled")

    @model_validator(mode="before")
    @classmethod
    def _a_grader_reads_the_sample(cls, given: Any) -> Any:
        return {"keep_text": "sampled"} | given if given.get("grader") else given

    @field_validator("fallback", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given or ()

    @field_validator("sample", mode="before")
    @classmethod
    def _share_or_percentage(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        try:
            return float(given.removesuffix("%")) / (100 if given.endswith("%") else 1)
        except ValueError:
            raise ValueError("must be a share of the requests, such as 2% or 0.02") from None

    @field_validator("grader", mode="before")
    @classmethod
    def _a_name(cls, given: Any) -> Any:
        if isinstance(given, str | None):
            return given
        raise ValueError(
            "must be a name under `models`: put the entry there as `judge`, say, and write "
            "`grader: judge`"
        )

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        for key, names in (
            ("fallback", self.fallback),
            ("grader", [self.grader]),
            ("against", [self.against]),
        ):
            for name in names:
                if name is not None and name not in self.models:
                    raise ValueError(f"{key}: {name} is not one of {', '.join(self.models)}")
        if ROUTED in self.models:
            raise ValueError(f"models: callers ask for the controller as `{ROUTED}`; rename that")
        if self.grader and self.keep_text == "none":
            raise ValueError("the grader reads prompts and answers, which `keep_text: none` bars")
        if self.scorer == "choice" and not self.choices:
            raise ValueError("`scorer: choice` needs the `choices` to look for")
        if self.limits.body_mb > self.limits.bodies_mb:
            raise ValueError("limits: body_mb is more than bodies_mb, which all requests share")
        return self


def read_document(path: Path) -> dict[str, Any]:
    try:
        document = YAML(typ="safe").load(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except YAMLError as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from error
    if not isinstance(document, dict):
        raise InputError(f"{path}: is no gateway file, which lists `models`")
    if "format" in document:
        storage.check_format(document, path, formats.GATEWAY)
    return document


def _said(problem: Any) -> str:
    """Without the value, which may be a key that was pasted in."""
    unknown = problem["type"] == "extra_forbidden"
    reason = "unknown setting" if unknown else problem["msg"].removeprefix("Value error, ")
    return ": ".join(filter(None, (".".join(map(str, problem["loc"])), reason)))
