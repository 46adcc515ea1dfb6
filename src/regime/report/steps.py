"""Describes in sentences what a controller does with a request, from its policy alone.

The pilot's page needs this, since its controllers have no verdict. The sentences name models and
signals, and never a word or a level that a caller sent.
"""

from collections.abc import Iterator, Sequence

from regime.report.instructions import escalation, fixed_instruction, mix_instruction
from regime.report.sentences import listed
from regime.report.units import capitalised, percent
from regime.runtime.figures import Path
from regime.runtime.names import TEXT
from regime.runtime.policy import Forecast, Policy, Stage
from regime.runtime.predictors import Forest, Logistic
from regime.runtime.rules import Condition, Predictor, Rules
from regime.runtime.wording import single_cut

_NAMED_SIGNALS = 4  # more are counted


def describe(policy: Policy) -> str:
    """Say what happens to a request, from the first step to the last."""
    return " ".join(_sentences(policy))


def _sentences(policy: Policy) -> Iterator[str]:
    if policy.guard:
        columns = listed(policy.guard.free)
        yield (
            f"Keep on {policy.stages[0].answer} each level of {columns} "
            "that is too fragile or too small to certify a saving, or that is new."
        )
    branches = policy.unguarded.branches
    if all(map(_is_fixed, (branch for _, branch in branches))):
        yield _blind_choice(branches)
        return
    main_branch = branches[-1][1]
    first_step, *later_steps = _steps(main_branch)
    if policy.lottery:
        drawn = policy.unguarded.stages[0].answer
        yield f"Send {percent(policy.lottery.share)} of requests straight to {drawn}, at random."
    if policy.lottery or policy.guard:
        yield f"For the rest, {first_step}."
    else:
        yield f"{capitalised(first_step)}."
    for step in later_steps:
        yield f"If it goes on, {step}."


def _is_fixed(policy: Policy) -> bool:
    return not policy.ran[-1] and len(policy.reachable) == 1


def _blind_choice(branches: Sequence[tuple[float, Policy]]) -> str:
    """Describe one action, or a random mix of two."""
    paths = [
        Path(ran=(), action=_candidates(branch, 0)[0], share=share) for share, branch in branches
    ]
    if len(paths) == 1:
        return fixed_instruction(paths[0].action)
    return mix_instruction(paths)


def _steps(policy: Policy) -> Iterator[str]:
    """Yield a clause for each stage of the policy.

    A last stage that only hands over to one action gets none, since the clause before names it.
    """
    for position, stage in enumerate(policy.stages):
        if position and not stage.run and isinstance(stage.answer, str):
            return
        choice = _escalation(policy, position) or _choice(policy, position)
        if not stage.run:
            yield choice
        elif position:
            yield f"call {listed(stage.run)}, and {choice}"
        else:
            yield f"call {listed(stage.run)} first, and {choice}"


def _escalation(policy: Policy, position: int) -> str | None:
    """Describe a stage that is one threshold on a signal of the model that it has just called."""
    stage = policy.stages[position]
    if len(stage.run) != 1:
        return None
    if isinstance(stage.stop_if, Condition):
        onward = _onward(policy.stages[position + 1])
        return escalation(stage.run[0], stage.stop_if, str(stage.answer), onward)
    if len(policy.stages) == 1 and (cut := single_cut(policy)):
        return escalation(stage.run[0], *cut)
    return None


def _choice(policy: Policy, position: int) -> str:
    """Describe how a stage decides: who may answer, by which signals, and where the rest go."""
    stage = policy.stages[position]
    candidates = _candidates(policy, position)
    answerers = listed(candidates, "or")
    if not stage.stop_if and len(candidates) == 1:
        return f"let {answerers} answer"
    signals = _signals(stage)
    if not stage.stop_if:
        when = "" if policy.ran[position] else " before any call"
        return f"route each request{when} to {answerers}, by {_method(stage.answer)} {signals}"
    onward = _onward(policy.stages[position + 1])
    if isinstance(stage.stop_if, Forecast):
        return (
            f"let {answerers} answer, unless a learned model of {signals} "
            f"expects a call to {onward} to pay"
        )
    return f"decide by {signals} whether {answerers} answers or it goes on to {onward}"


def _candidates(policy: Policy, position: int) -> list[str]:
    """List the actions that a stage may take."""
    stage = policy.stages[position]
    alone = Policy([Stage(answer=stage.answer, among=stage.among)], policy.actions, policy.weights)
    return [action for action in policy.actions if action in alone.reachable]


def _method(answer: str | Predictor) -> str:
    if not isinstance(answer, Rules):
        return "a learned model of"
    if isinstance(answer.otherwise, Logistic | Forest):
        return "rules and a learned model of"
    return "rules on"


def _signals(stage: Stage) -> str:
    columns = sorted(column for column, _ in stage.reads)
    if not columns:
        return "past requests"
    if len(columns) > _NAMED_SIGNALS:
        return f"{len(columns)} signals"
    return listed(map(_signal_name, columns))


def _onward(next_stage: Stage) -> str:
    """Name what a request meets at the next stage: the models that it calls, or its answerer."""
    if next_stage.run:
        return listed(next_stage.run)
    if isinstance(next_stage.answer, str):
        return next_stage.answer
    return "another model"


def _signal_name(column: str) -> str:
    return "the prompt's words" if column == TEXT else column
