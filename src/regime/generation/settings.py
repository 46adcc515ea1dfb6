"""The settings of a study that asks language models: what it asks of which, and how they are reached."""

import re
from collections.abc import Mapping
from itertools import combinations
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    PositiveInt,
    Tag,
    ValidationInfo,
    field_validator,
    model_validator,
)

from regime.runtime.endpoints import ModelEntry
from regime.runtime.names import ABSTAIN, CHANNELS
from regime.runtime.rates import Dollars
from regime.runtime.scoring import Scorer
from regime.runtime.signals import PROBES, Action, Probe

Model = ModelEntry
Risk = Literal["judge", "rule", "none"]
Share = Annotated[float, Field(ge=0, le=1)]

LONG_REPLY = 1024  # tokens
# The options of `vllm serve` that change replies, by how they start.
_SHAPING = (
    "--chat-template",
    "--default-chat-template-kwargs",
    "--reasoning-",
    "--tool-call-parser",
    "--override-generation-config",
    "--logprobs-mode",
    "--quantization",
    "--mm-processor-kwargs",
)


class _Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Models(_Settings):
    """The model in each of the paper's roles."""

    # The model that answers first, retrieves and is probed.
    direct: Model = Model(name="Qwen/Qwen2.5-VL-3B-Instruct")
    # The stronger model.
    defer: Model = Model(name="Qwen/Qwen2.5-VL-7B-Instruct")
    # The model that labels risk, under `risk: judge`.
    judge: Model = Model(name="OpenGVLab/InternVL2_5-8B", image_options={"max_dynamic_patch": 6})


class Graded(_Settings):
    """A `scorer` that is a model: it reads each answer and grades it."""

    # The model that grades answers, by its name under `models:`.
    grader: Model
    # The candidate whose answer the others must be as good as.
    against: str | None = None
    # Under `against`, whether a better answer offsets a worse one. If not, losses alone count.
    better_offsets: bool = True

    @model_validator(mode="after")
    def _has_pairs_to_count(self) -> Self:
        if not (self.against or self.better_offsets):
            raise ValueError("better_offsets is about pairwise grades, so it needs `against`")
        return self


class Tokens(_Settings):
    """The most that each kind of call may write."""

    # For an answer. This default is the paper's. It is 1,024 with `candidates`, with a grader, or
    # under the scorers `number` and `json`.
    answer: PositiveInt = 32
    # For the context that the action `retrieve` writes.
    context: PositiveInt = 96
    # For the answer to a probe.
    probe: PositiveInt = 8
    # For the judge's reply.
    judge: PositiveInt = 64
    # For the grader's reply.
    grade: PositiveInt = LONG_REPLY


class StudyPlan(_Settings):
    """The part of a study's block that concerns language models.

    Its models are `candidates`, or else the paper's two, which are named direct and defer. The
    first model retrieves and is probed. Validate it with params.yaml's `models:` as the context,
    and their names can stand for their entries.
    """

    is_benchmark: ClassVar[bool] = True  # whose protocol cuts answers short on purpose

    # The models to choose between, as a list of names under `models:`. Without it, the study has
    # the paper's actions.
    candidates: dict[str, Model] = {}
    # The candidate that the file's own answers stand for. It is also the default baseline.
    answered_by: str | None = None
    # The model in each of the paper's roles: a name under `models:`, a Hugging Face name, or a
    # whole entry.
    models: Models = Models()
    # Which of the paper's actions to run, of which `direct` is required. With `candidates`, write
    # `[retrieve]` to add retrieval.
    actions: tuple[Action, ...] = ("direct", "retrieve", "defer")
    # Further calls that only yield signals.
    probes: tuple[Probe, ...] = ()
    # How an answer is found right or wrong: by a rule, or by `{grader: MODEL}`.
    scorer: Annotated[
        Annotated[Scorer, Tag("rule")] | Annotated[Graded, Tag("model")],
        Discriminator(lambda value: "model" if isinstance(value, Mapping | Graded) else "rule"),
    ] = "choice"
    # Where risk comes from. `rule` gives a wrong answer 0.5. With `candidates`, the default is
    # `none`.
    risk: Risk = "rule"
    # Whether to add signals from sentence embeddings, which need the extra `similarity`.
    similarity: bool = False
    # A constant cost for each action, in any unit, in place of the prices.
    costs: dict[str, Dollars] = {}
    # The most tokens that each kind of call may write, reasoning included.
    tokens: Tokens = Tokens()
    # The dollars at which the study stops. It counts every reply that the study uses, cached or
    # new.
    max_spend: Dollars | None = None
    # The stage stops if more than this share is unusable: of one action's answers, of the grades,
    # or of the judge's replies.
    max_unparsed: Share = 0.25
    # The stage stops if servers reject more than this share of the questions.
    max_rejected: Share = 0.05

    @property
    def answering(self) -> tuple[str, ...]:
        """The names of the study's actions, other than abstaining."""
        if not self.candidates:
            return self.actions
        first, *others = self.candidates
        asks_to_retrieve = "actions" in self.model_fields_set and "retrieve" in self.actions
        if asks_to_retrieve and "retrieve" not in self.candidates:
            return (first, "retrieve", *others)
        return (first, *others)

    @property
    def retrieves(self) -> bool:
        """Whether the first model also answers with retrieval. A candidate of that name is just a model."""
        return "retrieve" in self.answering and "retrieve" not in self.candidates

    def checked_by(self, probe: str) -> str:
        """Return the model that a probe is about: the last for verify_defer, and otherwise the first."""
        return list(self.answerers)[-1 if probe == "verify_defer" else 0]

    @property
    def against(self) -> str | None:
        return self.scorer.against if isinstance(self.scorer, Graded) else None

    @property
    def better_offsets(self) -> bool:
        return isinstance(self.scorer, Graded) and bool(self.against) and self.scorer.better_offsets

    @property
    def _answers_at_length(self) -> bool:
        """Whether answers may be long: for a grader to read, to work out a number, or to hold JSON."""
        return bool(self.grader) or self.scorer in ("number", "json")

    @property
    def asks_again(self) -> bool:
        """Whether an answer that our token limit cut off is asked for again, with none."""
        return self._roomy and not self.is_benchmark

    @property
    def _roomy(self) -> bool:
        """Whether answers get LONG_REPLY tokens.

        They do unless the study sets a limit, or has the paper's prompts, which ask for a few words.
        """
        long = bool(self.candidates) or self._answers_at_length
        return long and "answer" not in self.tokens.model_fields_set

    @property
    def answer_tokens(self) -> int:
        return LONG_REPLY if self._roomy else self.tokens.answer

    @property
    def answer_template(self) -> str:
        return "ask" if self._answers_at_length else "answer"

    @property
    def templates(self) -> set[str]:
        """The prompts that the actions and probes may use."""
        names = {self.answer_template}
        if self.retrieves:
            names.add("context")
        if {"verify_direct", "verify_defer"} & set(self.probes):
            names.add("verify")
        if names != {"ask"}:
            names.add("system")
        return names

    @property
    def grader(self) -> Model | None:
        return self.scorer.grader if isinstance(self.scorer, Graded) else None

    @property
    def matching(self) -> Scorer:
        """How answers are read and compared with one another."""
        return "normalised" if isinstance(self.scorer, Graded) else self.scorer

    @property
    def used(self) -> dict[str, Model]:
        """Every model that the study calls, by its name or role."""
        used = dict(self.answerers)
        if self.risk == "judge":
            used["judge"] = self.models.judge
        if self.grader:
            used["grader"] = self.grader
        return used

    @property
    def answerers(self) -> dict[str, Model]:
        """The models that answer, by their actions' names."""
        roles = [role for role in ("direct", "defer") if role in self.actions]
        return self.candidates or {role: getattr(self.models, role) for role in roles}

    @property
    def in_dollars(self) -> bool:
        """Whether costs come from prices. Those that the study states itself come first."""
        return not self.costs and all(model.price for model in self.answerers.values())

    def model_of(self, source: str) -> Model:
        """Return the model that an action or a probe calls."""
        return self.answerers.get(source) or self.answerers[self.checked_by(source)]

    @model_validator(mode="before")
    @classmethod
    def _look_up_names(cls, written: Any, info: ValidationInfo) -> Any:
        """Replace each name of a model by its entry in `models:`."""
        if not isinstance(written, Mapping):
            return written
        block = dict(written)
        known = dict(info.context or {})

        def entry(name: Any) -> Any:
            if isinstance(name, str) and name in known:
                return known[name]
            listed = ", ".join(known) or "none"
            raise ValueError(f"{name!r} is not an entry of `models:`, which has {listed}")

        names = block.get("candidates")
        if isinstance(names, list):
            block["candidates"] = {str(name): entry(name) for name in names}
            if not names or len(block["candidates"]) < len(names):
                raise ValueError("candidates must name some models, each of them once")
        elif isinstance(names, Mapping):
            known |= names
        roles = block.get("models")
        if isinstance(roles, Mapping):
            block["models"] = {
                role: known.get(name, name) if isinstance(name, str) else name
                for role, name in roles.items()
            }
        scorer = block.get("scorer")
        if isinstance(scorer, Mapping) and isinstance(scorer.get("grader"), str):
            block["scorer"] = {**scorer, "grader": entry(scorer["grader"])}
        if names:
            block.setdefault("risk", "none")
        return cls._over_defaults(block)

    @classmethod
    def _over_defaults(cls, block: dict[str, Any]) -> dict[str, Any]:
        """Fill in what `models` and `tokens` leave out, from this kind of study's defaults."""
        tokens = block.get("tokens")
        if isinstance(tokens, Mapping):
            usual_tokens = cls.model_fields["tokens"].default
            block["tokens"] = {**usual_tokens.model_dump(exclude_unset=True), **tokens}
        roles = block.get("models")
        if isinstance(roles, Mapping):
            usual: dict[str, Model] = dict(cls.model_fields["models"].default)
            changed = {role: _over_usual(entry, role, usual) for role, entry in roles.items()}
            if block.get("candidates"):  # they take the place of the other roles
                usual = {"judge": usual["judge"]}
            block["models"] = usual | changed
        return block

    @field_validator("scorer", mode="before")
    @classmethod
    def _a_rule_or_a_grader(cls, scorer: Any) -> Any:
        if isinstance(scorer, Mapping | Graded) or scorer in get_args(Scorer):
            return scorer
        raise ValueError(
            f"must be one of {', '.join(get_args(Scorer))}, or {{grader: MODEL}} with the name of "
            "an entry of `models:`"
        )

    @field_validator("candidates")
    @classmethod
    def _names_fit_a_table(cls, candidates: dict[str, Model]) -> dict[str, Model]:
        taken = (*CHANNELS, *PROBES, ABSTAIN, "judge", "grader")
        for name in candidates:
            if name.lower().partition(".")[0] in taken:
                raise ValueError(f"{name!r} means something else in a study; use another name")
            if not re.fullmatch(r"\w[\w.:/@-]*", name):
                raise ValueError(f"{name!r}: a name may hold letters, digits and . : / @ _ -")
        if len({name.lower() for name in candidates}) < len(candidates):
            raise ValueError("two names differ only in letter case")
        return candidates

    @model_validator(mode="after")
    def _actions_fit(self) -> Self:
        if self.candidates:
            if roles := {"direct", "defer"} & self.models.model_fields_set:
                raise ValueError(
                    f"candidates take the place of models.{min(roles)}; leave that out"
                )
        elif "direct" not in self.actions:
            raise ValueError("actions must include direct")
        elif "verify_defer" in self.probes and "defer" not in self.actions:
            raise ValueError("the probe verify_defer needs the action defer")
        for key, name in (("answered_by", self.answered_by), ("against", self.against)):
            if name is not None and name not in self.answerers:
                raise ValueError(f"{key}: {name} is not one of {', '.join(self.answerers)}")
        return self

    @model_validator(mode="after")
    def _costs_are_known(self) -> Self:
        """Refuse costs or prices that cover only some of the models."""
        actions = self.answering if self.candidates else get_args(Action)
        sources = (*actions, *get_args(Probe))
        if unknown := [name for name in self.costs if name not in sources]:
            raise ValueError(f"costs: {', '.join(unknown)} is not one of {', '.join(sources)}")
        stated = self.answering if self.costs and self.candidates else ()
        if lacking := [name for name in stated if name not in self.costs]:
            raise ValueError(f"costs lacks {', '.join(lacking)}")
        unpriced = [name for name, model in self.answerers.items() if not model.price]
        # A price from a list asks nothing of the other models: all are then measured in tokens.
        some_stated = any(model.states_price for model in self.answerers.values())
        if not self.costs and unpriced and some_stated:
            raise ValueError(f"{', '.join(unpriced)} needs a price, as the others have one")
        uncapped = [name for name, model in self.used.items() if model.base_url and not model.price]
        if self.max_spend is not None and uncapped:
            raise ValueError(f"max_spend needs the price of {', '.join(uncapped)}; [0, 0] is free")
        return self

    @model_validator(mode="after")
    def _models_can_be_told_apart(self) -> Self:
        """Refuse two models that differ only in address: the cache would mix their replies up."""
        for (name, model), (other_name, other) in combinations(self.answerers.items(), 2):
            if model.base_url != other.base_url and identity(model) == identity(other):
                raise ValueError(
                    f"{name} and {other_name} are both {model.name}, at two addresses; give one a `revision` "
                    "of your choice, so that their replies are kept apart"
                )
        return self


def _over_usual(entry: Any, role: str, usual: Mapping[str, Model]) -> Any:
    """Return a role's entry, with the settings that its model usually has in this study.

    An entry with no name is the role's usual model. An image option of null is left out.
    """
    if isinstance(entry, str):
        entry = {"name": entry}
    elif isinstance(entry, Model):
        entry = entry.model_dump(exclude_unset=True)
    if not isinstance(entry, Mapping) or role not in usual:
        return entry  # for validation to refuse
    name = entry.get("name", usual[role].name)
    same_model = next((model for model in usual.values() if model.name == name), None)
    if same_model is None:
        return entry
    merged = {**same_model.model_dump(exclude_unset=True), **entry}
    if isinstance(entry.get("image_options"), Mapping):
        options = {**same_model.image_options, **entry["image_options"]}
        merged["image_options"] = {
            key: value for key, value in options.items() if value is not None
        }
    return merged


def identity(model: Model) -> list[Any]:
    """Return all of an entry that decides what the model replies: not its address, key or price."""
    parts: list[Any] = [model.name, model.revision, model.image_options]
    # These count only where they are set, so that replies cached without them keep their keys.
    if model.options:
        parts.append(model.options)
    if model.api != "chat":
        parts.append(model.api)
    return parts


class Serving(_Settings):
    """The `serving` block. Of its `arguments`, those that `shaping` returns change results."""

    # For a model's name, the addresses of vLLM servers that are running already.
    endpoints: dict[str, list[str]] = {}
    # The command that starts a model which has no address.
    command: list[str] = Field(
        default=["vllm", "serve", "{model}", "--port", "{port}"], min_length=1
    )
    # For a model's name, further arguments for that command.
    arguments: dict[str, list[str]] = {}
    # The most requests in flight to each address, hosted ones included.
    concurrency: PositiveInt = 64
    # How often a request is tried again after a passing fault.
    retries: Annotated[int, Field(ge=0)] = 5
    # Seconds to wait for one reply.
    timeout: Annotated[float, Field(gt=0)] = 600
    # Seconds to wait for a server to start, with the download of its weights.
    start_timeout: Annotated[float, Field(gt=0)] = 1800

    def shaping(self, model: Model) -> list[str]:
        """Return the model's `arguments` that change its replies, and so are in the cache's keys."""
        words = []
        is_shaping = False  # of the last option, and so of the values after it
        for word in self.arguments.get(model.name, ()):
            if word.startswith("-"):
                is_shaping = word.replace("_", "-").startswith(_SHAPING)
            if is_shaping:
                words.append(word)
        return words

    @field_validator("endpoints", mode="before")
    @classmethod
    def _one_or_several(cls, endpoints: Any) -> Any:
        if not isinstance(endpoints, dict):
            return endpoints
        return {name: [urls] if isinstance(urls, str) else urls for name, urls in endpoints.items()}
