"""Puts a controller in words, as rules that a person can follow."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from regime.arrays import Floats
from regime.runtime.policy import Forecast, Guard, Lottery, Policy, Stage
from regime.runtime.predictors import Constant
from regime.runtime.rules import Condition, Predictor, Region, Rule, Rules

_Line = tuple[Region, str]  # some rows, and their action


def spell_out(policy: Policy) -> list[str]:
    """Return a policy as lines, to be followed from the top until one names the action."""
    first = policy.stages[0]
    if policy.guard:
        return _guarded(policy, policy.guard)
    if policy.lottery:
        return _mixed(policy, policy.lottery)
    if first.stop_if:
        lines = list(_stages(policy))
        return lines[1:] if first.run and policy.steps == 1 else lines  # `needs` says what runs
    if isinstance(first.answer, str):
        return [f"always: {first.answer}"]
    return _predictor(first.answer, partial(policy.action_for, 0))


def _guarded(policy: Policy, guard: Guard) -> list[str]:
    """Spell out a policy that begins with a guard."""
    lines = []
    for column, levels in guard.free.items():
        free = " or ".join(level or "missing" for level in levels)
        lines.append(f"unless {column} is {free}: {policy.stages[0].answer}")
    rest = policy.unguarded
    if len(rest.stages) > 1:
        return lines + spell_out(rest)
    return [*lines, *_stages(rest)]


def _mixed(policy: Policy, lottery: Lottery) -> list[str]:
    """Spell out a policy that begins with a random draw."""
    draw = f"for {100 * lottery.share:g}% of inputs, at random: {policy.stages[0].answer}"
    _, rest = policy.branches[-1]
    is_one_predictor = len(rest.stages) == 1 and not isinstance(rest.stages[0].answer, str)
    rules = spell_out(rest) if is_one_predictor else []
    if not rules:
        return [draw, *_stages(rest)]
    if rest.ran[0]:
        return [draw, f"run {' and '.join(rest.ran[0])}", *rules]
    return [draw, *rules]


def without_levels(policy: Policy) -> Policy:
    """Make a copy to spell out in public, with a number in place of each level that a caller sent."""
    numbers: dict[str, int] = {}

    def hide_level(level: str) -> str:
        if not level:  # a missing value
            return level
        return f"<level {numbers.setdefault(level, len(numbers) + 1)}>"

    def hide_condition(condition: Condition) -> Condition:
        if not isinstance(condition.value, str):
            return condition
        return condition.model_copy(update={"value": hide_level(condition.value)})

    def hide_answer(answer: Predictor) -> Predictor:
        if not isinstance(answer, Rules):  # no other answer has levels that are spelt out
            return answer
        rules = tuple(
            Rule(when=tuple(map(hide_condition, rule.when)), outcomes=rule.outcomes)
            for rule in answer.rules
        )
        return Rules(rules=rules, otherwise=hide_answer(answer.otherwise))

    def hide_stage(stage: Stage) -> Stage:
        stop = stage.stop_if
        if isinstance(stop, Guard):
            free = {column: tuple(map(hide_level, levels)) for column, levels in stop.free.items()}
            stop = Guard(free=free)
        elif isinstance(stop, Condition):
            stop = hide_condition(stop)
        answer = stage.answer if isinstance(stage.answer, str) else hide_answer(stage.answer)
        return stage.model_copy(update={"stop_if": stop, "answer": answer})

    return Policy(list(map(hide_stage, policy.stages)), policy.actions, policy.weights)


def single_cut(policy: Policy) -> tuple[Condition, str, str] | None:
    """If one threshold decides everything, return it, the action where it holds, and the other."""
    first = policy.stages[0]
    last = policy.stages[-1]
    if isinstance(first.stop_if, Condition) and policy.steps == 1:
        return first.stop_if, str(first.answer), str(last.answer)
    if first.stop_if or isinstance(first.answer, str):
        return None
    match _lines(first.answer, partial(policy.action_for, 0)):
        case [((Condition(test=">" | "<=") as cut,), then), ((), other)] if other in policy.actions:
            return cut, then, other
    return None


def _stages(policy: Policy) -> Iterator[str]:
    """Yield for each stage what it runs, and when it gives which answer."""
    for stage in policy.stages:
        if stage.run:
            yield f"run {' and '.join(stage.run)}"
        answer = stage.answer
        if not isinstance(answer, str):
            *others, last = stage.among or policy.actions
            picked = f"whichever of {', '.join(others)} and {last} the {answer.kind} model picks"
            answer = picked if others else last
        match stage.stop_if:
            case Condition() as condition:
                yield f"if {condition}: {answer}"
            case Forecast():
                yield f"if another call is not expected to pay: {answer}"
            case None:
                yield f"{'then' if stage.run else 'otherwise'}: {answer}"


def _predictor(predictor: Predictor, action_for: Callable[[Floats], str]) -> list[str]:
    """Return a line for each rule, the first match winning. Empty for a predictor with no such form."""
    lines = _lines(predictor, action_for)
    if len(lines) < 2:
        return [f"always: {action}" for _, action in lines]
    return [*_phrases(lines[:-1]), f"otherwise: {lines[-1][1]}"]


def _lines(predictor: Predictor, action_for: Callable[[Floats], str]) -> list[_Line]:
    """Return the rules that matter, and last the line for all other rows."""
    lines: list[_Line] = []
    while isinstance(predictor, Rules):
        lines += [(rule.when, action_for(rule.outcomes)) for rule in predictor.rules]
        predictor = predictor.otherwise
    if isinstance(predictor, Constant):
        last = action_for(predictor.outcomes)
    elif lines:
        last = f"what the {predictor.kind} model picks"
    else:
        return []

    needed: list[_Line] = [((), last)]
    for line in reversed(lines):
        if not _redundant(line, needed):
            needed.insert(0, line)
    return needed


def _redundant(line: _Line, later: Sequence[_Line]) -> bool:
    """Whether the later rules would give all of this rule's rows the same action."""
    region, action = line
    for other, its_action in later:
        if _disjoint(region, other):
            continue
        if its_action != action:
            return False
        if set(other) <= set(region):
            break
    return True


def _disjoint(one: Region, other: Region) -> bool:
    """Whether two regions ask for different levels of one category, so that no row is in both."""
    return any(
        a.signal == b.signal and a.test == b.test == "is" and a.value != b.value
        for a in one
        for b in other
    )


def _phrases(lines: Sequence[_Line]) -> list[str]:
    """Word each rule as "if ...: action". Levels of one category with one action share a line."""
    first = lines[0][0][0]
    if not all(
        len(region) == 1 and (region[0] == first or _disjoint(region, (first,)))
        for region, _ in lines
    ):
        return [f"if {' and '.join(map(str, region))}: {action}" for region, action in lines]
    # Levels of one category cannot overlap, so those with one action can share a line.
    tests: dict[str, list[str]] = {}
    for (condition,), action in lines:
        shared = tests.setdefault(action, [])
        shared.append(str(condition).removeprefix(f"{first.signal} is " if shared else ""))
    return [f"if {' or '.join(shared)}: {action}" for action, shared in tests.items()]
