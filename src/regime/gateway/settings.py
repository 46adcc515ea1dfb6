"""The gateway's file, which `regime serve` and `regime monitor` both read."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from ruamel.yaml import YAML, YAMLError

from regime import formats, storage
from regime.errors import InputError
from regime.runtime import limits
from regime.runtime.endpoints import ModelEntry, priced_alike
from regime.runtime.names import ABSTAIN, CHANNELS, split
from regime.runtime.scoring import Scorer

ROUTED = "regime"  # the model that callers name to have the controller choose

_SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_LEASE_WITH_A_GRADER = 3600  # seconds. A grader answers at once, so an hour's silence is an outage.
_LEASE_WITHOUT = 86400  # feedback and people's labels may come only once a day


def _as_seconds(duration: object) -> object:
    if isinstance(duration, int | float) and not isinstance(duration, bool):
        return duration
    parts = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd]?)", str(duration).strip())
    if not parts:
        raise ValueError("must be a length of time, such as 90s, 30m, 1h or 2d")
    return float(parts[1]) * _SECONDS_IN[parts[2]]


Duration = Annotated[PositiveFloat, BeforeValidator(_as_seconds)]  # in seconds


class _Block(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Limits(_Block):
    # Seconds for a whole reply, or without progress in a stream.
    timeout: PositiveFloat = 120
    # Seconds for a whole stream, with any cascade before it.
    stream: PositiveFloat = 1800
    # Seconds of silence in a stream, after which the caller gets a ping.
    ping: PositiveFloat = 15
    # Seconds to finish requests after SIGTERM. Kubernetes kills a process after 30.
    drain: PositiveFloat = 25
    # The most requests in hand at once.
    requests: PositiveInt = 2000
    # The largest body of one request, in megabytes.
    body_mb: PositiveFloat = 20
    # The most megabytes that the bodies of all requests in hand may take together.
    bodies_mb: PositiveFloat = 500
    # The most samples that run in the background at once.
    samples: PositiveInt = 100
    # The most conversations that the gateway remembers.
    sessions: PositiveInt = 100_000
    # Seconds without a request, after which the gateway forgets a conversation or a task.
    session_idle: PositiveFloat = 3600


class Pilot(_Block):
    """A goal for `regime pilot`, under the names that `regime select` has."""

    # Today's model. It is always allowed, even under a budget or a limit on latency.
    baseline: str
    # The goal of the least bill, losing at most this much accuracy, such as `3%` or `0.03`.
    max_drop: float | str | None = None
    # The goal of the most accuracy, within this share of the baseline's bill, such as `40%`.
    budget: float | str | None = None
    # Floors for segments, such as `{input.tier: 5%}`.
    protect: dict[str, float | str] | list[str] | str | None = None
    # The time within which 95% of requests must be answered, such as `4s`. For another percentile,
    # write `p50=1.5s`.
    max_latency: limits.WrittenLatency = None
    # The models to try, each of which needs a price. By default, every model but the grader.
    candidates: tuple[str, ...] = ()
    # The most dollars to spend in any 24 hours, on samples and grades together.
    max_spend: Annotated[float, Field(ge=0)] = 20
    # The greatest chance that the pilot ever serves a controller that breaks the goal.
    delta: Annotated[float, Field(gt=0, lt=1)] = 0.05
    # The most decisions that a controller may take for one request, from 1 to 3.
    steps: Literal[1, 2, 3] = 3
    # Signals to use although they look like leaks.
    trust: tuple[str, ...] = ()
    # Callers get the baseline this long after the pilot stops watching. By default it is `1h` with
    # a grader, and otherwise `1d`.
    lease: Duration | None = None
    # Whose grades certify what is served. `labels` means people's, and needs `max_drop`.
    graded_by: Literal["grader", "labels"] = "grader"
    # Whether the promise is for each answer or each whole task. By default it is for tasks once the
    # traffic has tool loops or builds on one model's state.
    per: Literal["answer", "task"] | None = None

    @property
    def limit(self) -> tuple[str, float]:
        """The goal's kind, "max_drop" or "budget", and its value."""
        limit = limits.overall(self.max_drop, self.budget)
        if not limit or None not in (self.max_drop, self.budget):
            raise ValueError(
                "give one goal: max_drop (the least bill) or budget (the most accuracy)"
            )
        return limit

    @property
    def floors(self) -> tuple[limits.Floor, ...]:
        floors = limits.floors(self.protect)
        for floor in floors:
            if split(floor.column)[0] not in ("input", "prior"):
                raise ValueError(
                    f"protect {floor.column}: name a signal of the callers', such as input.tier"
                )
        return floors

    @property
    def deadlines(self) -> tuple[limits.Deadline, ...]:
        return limits.deadlines(self.max_latency)

    @model_validator(mode="after")
    def _can_be_read(self) -> Self:
        _ = self.limit, self.floors, self.deadlines  # each raises if it cannot
        if self.graded_by == "labels" and self.max_drop is None:
            raise ValueError("`graded_by: labels` needs max_drop: no label can break a budget")
        return self


class RouteSettings(_Block):
    """What one application is served by. It takes what it leaves out from the file's top level."""

    # The `controller.json` to serve. One from an earlier release needs its `verdict.json` beside
    # it.
    controller: Path | None = None
    # A goal, for which `regime pilot` learns controllers from the traffic. The pilot then decides
    # what is sampled, in place of `sample`.
    pilot: Pilot | None = None
    # A model, or a list of models, to try first when a call fails.
    fallback: tuple[str, ...] = ()
    # The chance that a single request or a whole conversation is sampled, as `2%` or `0.02`. A
    # sample pays for every action in `models`.
    sample: Annotated[float, Field(ge=0, le=1)] = 0
    # The name, under `models`, of the model with which the monitor and the pilot grade samples. The
    # gateway itself never grades.
    grader: str | None = None
    # A model with whose answer the grader compares the others. By default, the one that the
    # controller's study compared with.
    against: str | None = None
    # Under `against`, whether a better answer offsets a worse one. By default it does, unless the
    # controller was certified by losses alone.
    better_offsets: bool | None = None
    # The reply for the action `abstain`, unless `models` has an entry of that name.
    abstain: str = "I can't answer that reliably."
    # How two models' answers are compared. By default it is the controller's scorer, or else
    # `choice` if there are `choices`, or else `normalised`.
    scorer: Scorer | None = None
    # The options that `scorer: choice` looks for in an answer.
    choices: tuple[str, ...] = ()
    # Signals to compute although they seem to have had another meaning in the table.
    trust_signals: tuple[str, ...] = ()
    # Actions to serve although their entries differ from those that were certified.
    trust_models: tuple[str, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _graded_as_in_a_study(cls, block: Any) -> Any:
        """Accept a study's `scorer: {grader: ...}`, whose keys are the route's own here."""
        if isinstance(block, dict) and isinstance(block.get("scorer"), dict):
            return {key: value for key, value in block.items() if key != "scorer"} | block["scorer"]
        return block

    @field_validator("fallback", mode="before")
    @classmethod
    def _one_or_several(cls, names: Any) -> Any:
        return [names] if isinstance(names, str) else names or ()

    @field_validator("sample", mode="before")
    @classmethod
    def _share_or_percentage(cls, share: Any) -> Any:
        if not isinstance(share, str):
            return share
        try:
            number = float(share.removesuffix("%"))
        except ValueError:
            raise ValueError("must be a share of the requests, such as 2% or 0.02") from None
        return number / 100 if share.endswith("%") else number

    @field_validator("grader", mode="before")
    @classmethod
    def _a_name(cls, grader: Any) -> Any:
        if isinstance(grader, str | None):
            return grader
        raise ValueError(
            "must be a name under `models`: put the entry there as `judge`, say, and write "
            "`grader: judge`"
        )


class Settings(RouteSettings):
    """The whole file. `each_route` turns it into one such object for each route."""

    # The version of this file's format. A newer one is refused.
    format: int = formats.GATEWAY
    # Further applications, each under the `model` name that its callers ask for.
    routes: dict[
        Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)], RouteSettings
    ] = {}
    # Each model's entry, under its action's name. Every entry needs a `base_url`. It is checked
    # after `routes`.
    models: dict[str, ModelEntry] = Field(min_length=1)
    # The folder of the log, which replicas and the pilot share.
    log: Path = Path("log")
    # Which requests' prompts and answers the log keeps. With a `grader` or a `pilot`, the default
    # is `sampled`.
    keep_text: Literal["none", "sampled", "all"] = "none"
    # How long log files are kept, such as `30d`. By default, for ever.
    keep_logs: Duration | None = None
    # The most dollars that the monitor and imports spend on grades in any 24 hours. A pilot's
    # grades count against its `max_spend` instead.
    max_grading_spend: Annotated[float, Field(ge=0)] = 5
    # The environment variable that holds the key which callers must send.
    api_key_env: str = "REGIME_API_KEY"
    # Limits on time, size and load.
    limits: Limits = Limits()

    _name: str = ROUTED
    _path: Path | None = None

    @property
    def name(self) -> str:
        """The name of the route that its top level describes."""
        return self._name

    @property
    def path(self) -> Path | None:
        return self._path

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a gateway's file, whose paths are taken from its folder. No key or controller is read."""
        written = cls.checked(read_document(path), path)

        def controller_path(route: RouteSettings) -> dict[str, Any]:
            return {"controller": path.parent / route.controller} if route.controller else {}

        routes = {
            name: route.model_copy(update=controller_path(route))
            for name, route in written.routes.items()
        }
        paths = controller_path(written) | {"log": path.parent / written.log, "routes": routes}
        loaded = written.model_copy(update=paths)
        loaded._path = path
        return loaded

    def each_route(self) -> dict[str, Self]:
        """Return each route's settings as if it were the only one, by the name that callers ask for."""
        top_level = self.model_copy(update={"routes": {}})
        routes = {self.name: top_level} if self.controller or self.pilot else {}
        for name, route in self.routes.items():
            not_inherited = {*route.model_fields_set, "controller", "pilot"}
            changes = {key: getattr(route, key) for key in not_inherited}
            routes[name] = top_level.model_copy(update=changes)
            routes[name]._name = name
        return routes

    @property
    def asked(self) -> Pilot:
        """The pilot's goal, on a route that is known to have one."""
        assert self.pilot
        return self.pilot

    @property
    def lease_seconds(self) -> float:
        """How long the pilot's controller may serve after watching stops."""
        if self.asked.lease is not None:
            return self.asked.lease
        return _LEASE_WITH_A_GRADER if self.grader else _LEASE_WITHOUT

    @property
    def candidates(self) -> tuple[str, ...]:
        """The models that the pilot may try, with its baseline."""
        named = self.asked.candidates or [key for key in self.models if key != self.grader]
        return tuple(key for key in self.models if key in (*named, self.asked.baseline))

    @classmethod
    def checked(cls, document: dict[str, Any], path: Path) -> Self:
        """Validate a file's document. Raises InputError, with a line for each problem."""
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            problems = (f"{path}: {_described(problem)}" for problem in error.errors())
            raise InputError(*problems) from None

    def keeps_text(self, sampled: bool) -> bool:
        return self.keep_text == "all" or (sampled and self.keep_text == "sampled")

    @field_validator("models")
    @classmethod
    def _not_half_priced(
        cls, models: dict[str, ModelEntry], info: ValidationInfo
    ) -> dict[str, ModelEntry]:
        """Apply `priced_alike`, unless a route has a pilot.

        A pilot needs every price, and its error should name the one model that lacks one.
        """
        routes = info.data.get("routes", {}).values()
        pilots = [info.data.get("pilot"), *(route.pilot for route in routes)]
        return models if any(pilots) else priced_alike(models)

    @field_validator("keep_logs", mode="before")
    @classmethod
    def _has_a_unit(cls, duration: object) -> object:
        """Refuse a bare number: `keep_logs: 30` surely means days, but would be read as seconds."""
        if re.fullmatch(r"[\d.]+", str(duration)):
            raise ValueError(f"{duration} has no unit; write {duration}d for days")
        return duration

    @model_validator(mode="before")
    @classmethod
    def _a_grader_reads_the_sample(cls, document: Any) -> Any:
        """Make `keep_text: sampled` the default where any route has a grader or a pilot."""
        routes = document["routes"].values() if isinstance(document.get("routes"), dict) else ()
        blocks = (block for block in (document, *routes) if isinstance(block, dict))
        is_graded = any(
            block.get("grader") or block.get("pilot") or isinstance(block.get("scorer"), dict)
            for block in blocks
        )
        return {"keep_text": "sampled"} | document if is_graded else document

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        """Refuse settings that contradict each other, at the top level or in any route."""
        if ROUTED in self.models:
            raise ValueError(f"models: callers ask for the controller as `{ROUTED}`; rename that")
        if self.limits.body_mb > self.limits.bodies_mb:
            raise ValueError("limits: body_mb is more than bodies_mb, which all requests share")
        if ROUTED in self.routes and (self.controller or self.pilot):
            raise ValueError(f"routes: the file's top level is the route `{ROUTED}` already")
        routes = self.each_route()
        if not routes:
            raise ValueError("controller: give one, or a `pilot`, or `routes`")
        for name, route in routes.items():
            if problem := next(route._problems(), None):
                where = f"routes.{name}: " if name in self.routes else ""
                raise ValueError(where + problem)
        return self

    def _problems(self) -> Iterator[str]:
        """Yield what is wrong with one route's settings."""
        named = {"fallback": self.fallback, "grader": [self.grader], "against": [self.against]}
        pilot = self.pilot
        if pilot:
            named |= {"pilot.baseline": [pilot.baseline], "pilot.candidates": pilot.candidates}
        for key, names in named.items():
            for name in names:
                if name is not None and name not in self.models:
                    yield f"{key}: {name} is not one of {', '.join(self.models)}"
        if not (self.controller or pilot):
            yield "give it a `controller`, or a `pilot`"
        if self.grader and self.keep_text == "none":
            yield "the grader reads prompts and answers, which `keep_text: none` bars"
        if self.scorer == "choice" and not self.choices:
            yield "`scorer: choice` needs the `choices` to look for"
        if pilot:
            yield from self._pilot_problems(pilot)

    def _pilot_problems(self, pilot: Pilot) -> Iterator[str]:
        if len(self.candidates) < 2:
            yield f"pilot: there is no model to try beside {pilot.baseline}"
        if self.against not in (None, pilot.baseline):
            yield f"against: a pilot compares with its baseline, {pilot.baseline}"
        for name in filter(None, (*self.candidates, self.grader)):
            if not self.models[name].price:
                yield f"pilot: it needs the price of {name}, to count what it saves; [0, 0] is free"
        for name in self.candidates:
            if name.lower().partition(".")[0] in (*CHANNELS, ABSTAIN) or "+" in name:
                yield f"pilot: {name!r} means something else in a table; give the model another key"


def read_document(path: Path) -> dict[str, Any]:
    """Read a gateway's file as YAML, without checking its settings."""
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


def _described(problem: Any) -> str:
    """Describe one of pydantic's errors without its value, which may be a key that was pasted in."""
    is_unknown = problem["type"] == "extra_forbidden"
    reason = "unknown setting" if is_unknown else problem["msg"].removeprefix("Value error, ")
    setting = ".".join(map(str, problem["loc"]))
    return ": ".join(filter(None, (setting, reason)))
