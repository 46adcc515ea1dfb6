"""How a table was made, as far as that is on record. A gateway must do the same, or not serve."""

from typing import Any

from pydantic import Field

from regime.runtime.certificate import GradedBy
from regime.runtime.scope import Scope
from regime.runtime.scoring import Scorer
from regime.runtime.stored import Stored, unless_empty


class Measured(Stored):
    """The model behind an action."""

    name: str
    revision: str
    options: dict[str, Any]
    price: tuple[float, ...] | None  # where the table's costs came from it
    tokens: tuple[float, float] | None  # read and written, in the average call

    def unpriced(self) -> "Measured":
        return self.model_copy(update={"price": None})


class Conditions(Stored):
    """The models, requests and grading by which a table was made."""

    by_regime: bool = False  # a study or a gateway, so its signals are a gateway's
    models: dict[str, Measured] = Field(default_factory=dict)
    request: dict[str, Any] = Field(default_factory=dict)  # fields that every request had
    scorer: Scorer | None = None  # how two answers were compared
    choices: tuple[str, ...] = ()
    baseline: str | None = unless_empty()  # today's model, if the study names it
    against: str | None = unless_empty()  # `correct` means: as good as this action's answer
    better_offsets: bool = unless_empty(False)  # and a better answer makes up for a worse one
    graded_by: GradedBy | None = unless_empty()  # None for a table that does not say
    grader: str | None = unless_empty()  # the name of the model that gave the grades
    judge: str | None = unless_empty()  # and of the one that gave the risks
    cut_short: dict[str, int] = unless_empty({})  # answers that a token limit of ours spoilt
    scope: Scope | None = unless_empty()  # of a conversation, that a pilot tested


def cut_short(action: str, count: int) -> str:
    """Word the warning that a token limit spoilt some of an action's answers."""
    return (
        f"The study's token limit cut off {count:,} of {action}'s answers. That makes it look worse "
        "than it is, so nothing can be certified against it. Raise `tokens.answer`, or leave it out. "
        "A limit that holds in production too belongs in the model's `options`, as max_tokens."
    )
