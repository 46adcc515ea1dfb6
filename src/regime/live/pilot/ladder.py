"""A frozen ladder: the controllers that a pilot tests, each bolder than the last."""

from functools import cached_property

from regime import formats
from regime.runtime.batch import Kind
from regime.runtime.goal import Goal
from regime.runtime.policy import Policy, Stage
from regime.runtime.pricing import Weights
from regime.runtime.scope import Habit, Scope
from regime.runtime.stored import Stored


class Rung(Stored):
    family: str
    weights: Weights
    stages: tuple[Stage, ...]


class Ladder(Stored):
    format: int = formats.PILOT
    number: int  # in the pilot's life, from 1
    goal: Goal
    actions: tuple[str, ...]
    caps: dict[str, float]  # the dearest call to each model among the learning rows
    rungs: tuple[Rung, ...]
    # If people's labels must certify it, the rungs mix one candidate with the baseline. These are
    # the percents of the requests that each gives to the candidate.
    percents: tuple[int, ...] = ()
    scope: Scope = Scope()

    @property
    def habit(self) -> Habit:
        """The rule for when later turns go to the baseline, whatever a rung says."""
        return Habit.of(self.goal, self.scope)

    @cached_property
    def policies(self) -> list[Policy]:
        """Each rung's policy. Equal predictors are one object, so that it predicts once for all."""
        predictors: dict[str, object] = {}

        def shared(stage: Stage) -> Stage:
            if isinstance(stage.answer, str):
                return stage
            predictor = predictors.setdefault(stage.answer.model_dump_json(), stage.answer)
            return stage.model_copy(update={"answer": predictor})

        return [
            Policy([shared(stage) for stage in rung.stages], self.actions, rung.weights)
            for rung in self.rungs
        ]

    @cached_property
    def branches(self) -> list[list[tuple[float, Policy]]]:
        """For each rung, the policies that it draws between at random, each with its share.

        Equal policies are one object, so that each is replayed once.
        """
        distinct: dict[object, Policy] = {}

        def shared(branch: Policy) -> Policy:
            key: list[object] = []
            for stage in branch.stages:
                key.append(stage.model_dump_json(exclude={"answer"}))
                if isinstance(stage.answer, str):
                    key.append(stage.answer)
                else:  # the weights matter only to a predictor's choice
                    key.append((id(stage.answer), branch.weights))
            return distinct.setdefault(tuple(key), branch)

        return [
            [(share, shared(branch)) for share, branch in policy.branches]
            for policy in self.policies
        ]

    @property
    def candidate(self) -> Policy:
        """The policy that each rung mixes with the baseline, on a ladder that has `percents`."""
        _, undrawn = self.branches[0][-1]
        return undrawn

    @cached_property
    def models(self) -> list[set[str]]:
        """The models that each rung may call."""
        return [policy.reachable for policy in self.policies]

    @cached_property
    def signals(self) -> dict[str, Kind]:
        """The signals that any rung reads, each with its kind."""
        return {name: kind for policy in self.policies for name, kind in policy.signals.items()}
