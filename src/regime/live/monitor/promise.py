"""What a controller was said to do, from its file or, before format 3, from its verdict."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from regime.live.traffic import readable_controller
from regime.runtime.certificate import Range
from regime.runtime.controller import Controller, summary_of
from regime.runtime.goal import Figure, Goal


@dataclass(frozen=True)
class Promise:
    """A controller with its verdict, whose figures the monitor compares with live traffic."""

    controller: Controller | None = None  # None if its file is gone
    verdict: dict[str, Any] = field(default_factory=dict)  # empty if it has none

    @classmethod
    def find(cls, controller_id: str, paths: list[Path]) -> "Promise":
        """Find a controller among these files, preferring a copy that has its verdict."""
        without_verdict = cls()
        for path in paths:
            controller = readable_controller(path)
            if not controller or controller.id != controller_id:
                continue
            if verdict := summary_of(path, controller, unnamed=True):
                return cls(controller, verdict)
            without_verdict = cls(controller)
        return without_verdict

    @property
    def goal(self) -> Goal | None:
        return self.controller.goal if self.controller else None

    @property
    def baseline(self) -> str | None:
        return self.goal.baseline if self.goal else self.verdict.get("best_fixed")

    @property
    def counts_losses_alone(self) -> bool:
        certificate = self.controller.certificate if self.controller else None
        return bool(certificate and certificate.counts_losses_alone)

    @property
    def other_rivals(self) -> list[str]:
        """The other actions that a certificate under weights says it beats. Any may become the best."""
        beaten = self.verdict["fixed"] if self.verdict.get("certified") else ()
        return [action for action in beaten if action != self.baseline]

    @property
    def cost_unit(self) -> float | None:
        return (self.controller and self.controller.cost_unit) or self.verdict.get("cost_unit")

    @property
    def shares(self) -> dict[str, float] | None:
        """Each action's share of the table's rows."""
        return self.verdict["controller"]["shares"] if self.verdict else None

    @property
    def measured_rows(self) -> int:
        """The number of rows behind the verdict's figures."""
        return int(self.verdict.get("measured_on", self.verdict["n"]))

    def fixed(self, figure: str) -> dict[str, float]:
        """Return each action's mean accuracy, risk or cost in the table."""
        return {action: means[figure] for action, means in self.verdict.get("fixed", {}).items()}

    def figures(self, baseline: str) -> dict[Figure, Range]:
        """Return the figures that the verdict states against this action."""
        against = self.verdict.get("against", {})
        stated = against if against.get("baseline") == baseline else {}
        if not self.goal and baseline in self.verdict.get("fixed", ()):
            stated = stated | {"gain": self.verdict["fixed"][baseline]["gain"]}
        return {name: Range(**stated[name]) for name in get_args(Figure) if stated.get(name)}

    def always_takes(self, action: str) -> bool:
        """Whether the controller takes this action on every request, and calls nothing first."""
        stages = self.controller.policy.stages if self.controller else ()
        return len(stages) == 1 and stages[0].answer == action and not stages[0].run
