"""Learns a frozen ladder from gathered samples. As in `select`, a bad guess costs money, never validity."""

from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

import numpy as np

from regime.arrays import Bools, Floats
from regime.certification.certifier import WorstCase
from regime.certification.results import Results
from regime.gateway.settings import Pilot
from regime.live.pilot.ladder import Ladder, Rung
from regime.live.pilot.replay import Replay
from regime.live.pilot.rows import Samples
from regime.parallel import one_thread
from regime.runtime.goal import Goal
from regime.runtime.names import match_key
from regime.runtime.policy import Policy
from regime.runtime.scope import Scope
from regime.selection import promises
from regime.selection.candidates import LearningRows, Pick
from regime.selection.choice import SplitTable
from regime.selection.crossfit import Shortlist
from regime.selection.dilution import Rehearsal, best_candidate
from regime.selection.ladder import ladder
from regime.selection.protection import PlannedTest
from regime.table.outcomes import Outcomes, load_outcomes

_MOST_RUNGS = 60  # so that two rungs' bills are a point or two apart
_CLEAR_LEAD = 2  # standard errors
_MOST_FAILURES = 0.5  # of its calls, beyond which a model is not worth trying
_CHEAP = 0.5  # of the baseline's price, below which a model may be worth a step of a cascade
# Of the requests, that a candidate may be given. Labels buy small shares first, so those steps are fine.
_PERCENTS = (*range(2, 20), *range(20, 60, 2), *range(60, 101, 5))
_TEST_ROWS = 5000  # that a rung may count on in the end


class _AsServed(NamedTuple):
    """What a rung does on the learning samples, conversation by conversation."""

    change: float
    bill_share: float


def outclassed(samples: Samples, asked: Pilot) -> list[str]:
    """List the models that are not worth more samples.

    They mostly fail, are clearly beaten at their price, or cost too much. Under a limit on latency
    a dear model may be the fast one, so only those that mostly fail are listed. The list is empty
    if it would leave only the baseline.
    """
    baseline = samples.models.index(asked.baseline)
    dropped = samples.failed.mean(axis=0) > _MOST_FAILURES
    if not asked.deadlines:
        dropped |= _beaten_at_its_price(samples)
        dropped |= _too_dear(samples, asked)
    dropped[baseline] = False
    if np.count_nonzero(~dropped) < 2:  # a ladder needs something beside the baseline
        return []
    return [name for name, is_dropped in zip(samples.models, dropped, strict=True) if is_dropped]


def _beaten_at_its_price(samples: Samples) -> Bools:
    """Mark the models that are clearly worse than a cheaper one, or than a mix of two that costs the same."""
    cost = samples.cost.mean(axis=0)
    correct = samples.correct.T
    beaten = np.zeros(len(cost), bool)
    for model, cheaper in permutations(range(len(cost)), 2):
        if cost[cheaper] > cost[model]:
            continue
        dearer = cost > cost[model]
        share = ((cost[model] - cost[cheaper]) / (cost[dearer] - cost[cheaper]))[:, None]
        mixes = (1 - share) * correct[cheaper] + share * correct[dearer]
        lead = (np.vstack([correct[cheaper], mixes]) - correct[model]).T
        beaten[model] |= (lead.mean(axis=0) > _CLEAR_LEAD * _standard_error(lead)).any()
    return beaten


def _too_dear(samples: Samples, asked: Pilot) -> Bools:
    """Mark the models that cost too much to be of use, and do not clearly beat the baseline.

    Under a budget, that is more than the baseline. Under `max_drop`, it is more than a random mix
    that will probably pass, and more than half the baseline's cost.
    """
    baseline = samples.models.index(asked.baseline)
    most = 1.0
    if asked.budget is None:
        most = max(best_mixed_bill(samples, asked, optimism=-1), _CHEAP)
    cost = samples.cost.mean(axis=0)
    lead = samples.correct - samples.correct[:, [baseline]]
    better = lead.mean(axis=0) > _CLEAR_LEAD * _standard_error(lead)
    return np.asarray((cost > most * cost[baseline]) & ~better)


def best_mixed_bill(samples: Samples, asked: Pilot, optimism: float = _CLEAR_LEAD) -> float:
    """Estimate the least bill share that a mix of the baseline and one model reaches in `max_drop`.

    Each model is taken to be `optimism` standard errors more accurate than it has been.
    """
    _, max_drop = asked.limit
    baseline = samples.models.index(asked.baseline)
    lost = samples.correct[:, [baseline]] - samples.correct
    loss = lost.mean(axis=0) - optimism * _standard_error(lost)
    share = np.minimum(max_drop / loss.clip(min=1e-9), 1)
    cost = samples.cost.mean(axis=0)
    return float((1 - share * (1 - cost / (cost[baseline] or 1))).min())


def unsent(samples: Samples, asked: Pilot) -> list[str]:
    """List the protected signals that no caller sends, as when one is misspelt."""
    return [floor.column for floor in asked.floors if (samples.labels(floor.column) == "").all()]


def learn(
    samples: Samples,
    asked: Pilot,
    number: int,
    scope: Scope,
    *,
    plain: bool = False,
    for_labels: bool = False,
) -> Ladder:
    """Learn a ladder of controllers from the samples. `number` counts the route's ladders from 1.

    A `plain` ladder has only single models and random mixes of two, so it needs few samples. One
    `for_labels` mixes a single candidate with the baseline, so that each label tests every rung.

    Where the samples have later turns, a plain ladder is learned too, and the better one returned.
    """
    in_scope = samples.take(scope.covers(samples.turn, samples.age))
    if not len(in_scope):
        in_scope = samples
    searched = _search(in_scope, asked, number, scope, plain=plain, for_labels=for_labels)
    if plain or not samples.turn.any():
        return searched
    # The search takes each turn alone. A controller that changes model within a conversation also
    # pays for a cold cache, which a plain mix never does.
    mixes = _search(in_scope, asked, number, scope, plain=True, for_labels=for_labels)
    ladders = [_without_false_savings(rival, samples) for rival in (mixes, searched)]
    return max(ladders, key=lambda rival: _merit(rival, samples))


def _as_served(rival: Ladder, samples: Samples) -> list[_AsServed]:
    """Give each rung's change in accuracy and bill share, with whole conversations replayed."""
    replay = Replay(samples, rival.actions, rival.habit, rival.signals)
    baseline = Results.always(rival.goal.baseline, replay.rows.outcomes)
    figures = []
    for branches in rival.branches:
        results = replay.results(branches)
        change = float((results.correct - baseline.correct).mean())
        figures.append(_AsServed(change, float(results.cost.sum() / (baseline.cost.sum() or 1))))
    return figures


def _without_false_savings(rival: Ladder, samples: Samples) -> Ladder:
    """Keep the rungs that, as served, cost less than the baseline and than every rung before them.

    A ladder for labels, or one whose goal is not the bill alone, is returned as it is.
    """
    is_for_the_bill_alone = rival.habit.stays
    if rival.percents or not is_for_the_bill_alone:
        return rival
    kept = []
    cheapest = 1.0
    for rung, figures in zip(rival.rungs, _as_served(rival, samples), strict=True):
        if figures.bill_share < cheapest:
            cheapest = figures.bill_share
            kept.append(rung)
    # A copy would keep the policies that have been worked out for the old rungs.
    fields = {name: getattr(rival, name) for name in Ladder.model_fields}
    return Ladder.model_validate(fields | {"rungs": kept})


def _merit(rival: Ladder, samples: Samples) -> float:
    """Score a ladder by its best rung as served, of those that keep the limit. Higher is better."""
    limit = rival.goal.limit
    rungs = _as_served(rival, samples)
    if rival.goal.minimise == "bill":
        merits = [-rung.bill_share for rung in rungs if rung.change >= -limit]
    else:
        merits = [rung.change for rung in rungs if rung.bill_share <= limit]
    return max(merits, default=-np.inf)


def _search(
    samples: Samples, asked: Pilot, number: int, scope: Scope, *, plain: bool, for_labels: bool
) -> Ladder:
    """Run the search of `select` on the samples, each turn alone, and freeze its ladder."""
    outcomes = _outcomes(samples, asked, plain=plain)
    beyond_the_average = promises.constraints(
        asked.floors, asked.deadlines, outcomes, asked.baseline
    )
    goal = Goal.of(*asked.limit, asked.baseline).adding(beyond_the_average)
    with one_thread():
        table = SplitTable(outcomes)
        shortlist = table.shortlist(
            every_row=True,
            floor=asked.baseline if goal.minimise == "bill" else None,
            deadline=max((deadline.seconds for deadline in asked.deadlines), default=None),
        )
        if plain:
            shortlist = Shortlist.of(shortlist.rows, ())
        test = PlannedTest(_TEST_ROWS, asked.delta, largest_group=1)
        # With no key, a mix takes turns, which is random however often a prompt recurs.
        picks = ladder(shortlist, outcomes.take(shortlist.rows.at), goal, asked.steps, None, test)
        mixes = _mixes(table, shortlist.rows, picks, goal) if for_labels else {}
        chosen = list(mixes.values()) if for_labels else _thinned(shortlist.rows, picks)
    rungs = [
        Rung(family=pick.plan.family, weights=pick.weights, stages=policy.stages)
        for pick, policy in chosen
        if policy.reachable != {asked.baseline}  # which callers have without any test
    ]
    caps = dict(WorstCase.of(outcomes, priced=outcomes).caps)
    if not plain:  # its rungs may change model, and so meet a cold cache
        for model, cost, rewarming in zip(
            samples.models, samples.cost.T, samples.rewarming.T, strict=True
        ):
            caps[model] = float((cost + rewarming).max(initial=caps[model], where=rewarming > 0))
    return Ladder(
        number=number,
        goal=goal,
        actions=outcomes.actions,
        caps=caps,
        rungs=tuple(rungs),
        percents=tuple(mixes) if rungs else (),
        scope=scope,
    )


def _thinned(learned: LearningRows, picks: list[Pick]) -> list[tuple[Pick, Policy]]:
    """Keep evenly spaced picks, no more than a ladder may have."""
    evenly = np.linspace(0, len(picks) - 1, min(len(picks), _MOST_RUNGS)).round().astype(int)
    return [(picks[at], learned.policy(picks[at])) for at in evenly]


def _mixes(
    table: SplitTable, learned: LearningRows, picks: list[Pick], goal: Goal
) -> dict[int, tuple[Pick, Policy]]:
    """Mix the best candidate with the baseline, and return each mix by the candidate's percent.

    Percents too small to meet the goal's limits on latency are left out.
    """
    candidate = best_candidate(table, learned, picks, goal, table.outcomes.actions)
    least = Rehearsal.of(candidate.policy, table.rows, goal.baseline).least_percent(goal)
    return {
        percent: candidate.mixed(percent, goal.baseline, None)
        for percent in _PERCENTS
        if percent >= least
    }


def _outcomes(samples: Samples, asked: Pilot, *, plain: bool) -> Outcomes:
    """Turn the samples into an outcome table, with only the signals that a rung may read."""
    protected = [floor.column for floor in asked.floors]
    readable = list(samples.signals)
    if plain:
        readable = [name for name in readable if name in protected]
    table = replace(samples, signals=samples.signals[readable]).table(protected)
    outcomes = load_outcomes(table, abstain=False)
    trusted = {match_key(name) for name in (*asked.trust, *protected)}
    kept_leaks = [name for name in outcomes.leaks if match_key(name) in trusted]
    return outcomes.without_leaks(kept_leaks).by_id()


def _standard_error(values: Floats) -> Floats:
    """Give the standard error of each column's mean.

    It allows for one odd row more, since none so far proves little.
    """
    rows = len(values)
    return np.sqrt((values.var(axis=0) + 1 / rows) / rows)
