"""Which rung that has passed should serve, and the certified controller that it becomes."""

from regime.live.pilot.memory import Memory
from regime.live.pilot.pacing import LEAST_WATCHING
from regime.live.pilot.trial import LadderTrial
from regime.runtime.certificate import Certificate, Check, Range
from regime.runtime.conditions import Conditions
from regime.runtime.controller import Controller
from regime.runtime.files import ControllerFile

_WORTH_A_CHANGE = 0.005  # of the baseline's bill


def serving_rung(memory: Memory, trial: LadderTrial) -> int | None:
    """Return the rung that serves, if it is one of this ladder's."""
    if memory.serving and memory.serving.ladder == trial.ladder.number:
        return memory.serving.rung
    return None


def allowed_rungs(memory: Memory, trial: LadderTrial) -> int:
    """Count the rungs that may serve once they have passed: all, unless people's labels must certify them."""
    percents = trial.ladder.percents
    if not percents:
        return len(trial.climb.rungs)
    return sum(percent <= memory.labels.percent for percent in percents)


def next_rung(memory: Memory, trial: LadderTrial) -> int | None:
    """Find the furthest rung that has passed, and that the labels allow."""
    allowed = allowed_rungs(memory, trial)
    furthest = trial.climb.furthest
    if furthest is None or furthest < allowed:
        return furthest
    return max(safer_rungs(trial, allowed), default=None)


def tested_change(memory: Memory, trial: LadderTrial, at: int) -> Range:
    """Give a rung's change in accuracy, by the grades that certify it."""
    percents = trial.ladder.percents
    if not (percents and memory.labels.change):
        return trial.climb.rungs[at].unweighted.accuracy_change(trial.delta)
    return Range(**{end: value * percents[at] / 100 for end, value in memory.labels.change})


def is_better(memory: Memory, trial: LadderTrial, at: int) -> bool:
    """Whether a rung that has passed would serve the goal better than what serves now."""
    if trial.ladder.goal.minimise == "bill":
        return _is_cheaper(memory, trial, at)
    return _is_more_accurate(memory, trial, at)


def _is_cheaper(memory: Memory, trial: LadderTrial, at: int) -> bool:
    """Whether a rung costs enough less than what serves now to be worth the change."""
    bill_share = trial.climb.rungs[at].estimate.bill_share
    if not memory.serving:  # it must also save what watching it will cost
        return bill_share < 1 - LEAST_WATCHING * memory.history.costs.each
    # Where possible, both bills are from the same samples.
    bill_now = memory.serving.bill_share
    current = serving_rung(memory, trial)
    if current is not None:
        bill_now = trial.climb.rungs[current].estimate.bill_share
    elif trial.tally.callers.rows:
        bill_now = trial.tally.callers.bill_share
    return bill_share < bill_now - _WORTH_A_CHANGE


def _is_more_accurate(memory: Memory, trial: LadderTrial, at: int) -> bool:
    """Whether, under a budget, a rung should be more accurate than what serves now.

    A later rung of the ladder that serves is taken to be so, if its bill would keep the budget.
    """
    candidate = trial.climb.rungs[at].estimate
    serving = memory.serving
    current = serving_rung(memory, trial)
    callers = trial.tally.callers
    if not serving:
        return True
    if current is not None:
        # Where the real bill is above the tested one, a dearer rung's would be too.
        missed = serving.bill_share - trial.climb.rungs[current].estimate.bill_share
        return at > current and candidate.bill_share + missed <= trial.ladder.goal.limit
    change_now = serving.accuracy_change.estimate
    if callers.rows:
        change_now = callers.accuracy_change(trial.delta).estimate
    return candidate.accuracy_change(trial.delta).estimate > change_now


def safer_rungs(trial: LadderTrial, at: int) -> list[int]:
    """List the rungs before this one that have passed, and that no sample has told against since."""
    return [
        earlier
        for earlier, rung in enumerate(trial.climb.rungs[:at])
        if rung.passed and not (rung.set_aside or rung.refuted or rung.doubted or rung.suspected)
    ]


def cheaper_rung(trial: LadderTrial, at: int, real_bill: float) -> int | None:
    """Choose the rung to step back to, when rung `at` has come to `real_bill` and broken the budget."""
    bills = [rung.estimate.bill_share for rung in trial.climb.rungs]
    cheaper = [earlier for earlier in safer_rungs(trial, at) if bills[earlier] < bills[at]]
    # What the samples missed of this rung's bill, they have probably missed of the others'.
    missed = max(real_bill - bills[at], 0)
    within = [earlier for earlier in cheaper if bills[earlier] + missed <= trial.ladder.goal.limit]
    return max(within, default=min(cheaper, default=None))


def certified(trial: LadderTrial, at: int, conditions: Conditions, memory: Memory) -> Controller:
    """Make the controller for a rung that has passed, with its certificate."""
    ladder = trial.ladder
    if ladder.percents:  # its grader may have changed since, and be trusted again
        conditions = conditions.model_copy(update={"graded_by": "labels", "grader": None})
    checks = [Check(**dict(limit), status="holds", found=None) for limit in ladder.goal.constraints]
    certificate = Certificate(
        status="holds",
        delta=trial.delta,
        checks=tuple(checks),
        rows=trial.climb.rungs[at].estimate.rows,
        anytime=True,
        caps=ladder.caps,
        graded_against=conditions.against,
        better_offsets=conditions.better_offsets,
        graded_by=conditions.graded_by,
        grader=conditions.grader,
        labels=memory.labels.labels,
    )
    measured = {action: memory.models[action] for action in ladder.actions}
    document = ControllerFile.of(
        ladder.policies[at],
        ladder.rungs[at].family,
        goal=ladder.goal,
        cost_unit=1.0,
        certificate=certificate,
        conditions=conditions.model_copy(update={"models": measured, "scope": ladder.scope}),
    )
    return Controller(document)
