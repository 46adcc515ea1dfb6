"""From the learning samples to a frozen ladder. As in `select`, a bad guess costs money and never validity."""

from dataclasses import replace

import numpy as np

from regime.certification.certifier import WorstCase
from regime.gateway.settings import Pilot
from regime.parallel import one_thread
from regime.pilot.rows import Samples
from regime.pilot.trial import Ladder, Rung
from regime.runtime.goal import Goal
from regime.runtime.names import match_key, sources_of
from regime.selection import promises
from regime.selection.choice import SplitTable
from regime.selection.ladder import ladder
from regime.selection.protection import Test
from regime.table.outcomes import load_outcomes

_RUNGS = 30
_FEW_TIED = 0.05
_CLEARLY = 2  # standard errors
_TEST_ROWS = 5000  # that a rung may count on in the end


def outclassed(samples: Samples, asked: Pilot) -> list[str]:
    """Models that are not worth more samples: dearer than one that is clearly better, or than the baseline.

    Under a limit on latency a dear model may be the fast one, so only those that mostly fail are.
    """
    cost, baseline = samples.cost.mean(axis=0), samples.models.index(asked.baseline)
    lead = samples.correct[:, :, None] - samples.correct[:, None, :]
    better = lead.mean(axis=0) > _CLEARLY * lead.std(axis=0) / np.sqrt(len(samples))
    beaten = (better & (cost[:, None] <= cost)).any(axis=0)
    beaten |= (cost > cost[baseline]) & ~better[:, baseline]
    beaten = (beaten & (not asked.deadlines)) | (samples.failed.mean(axis=0) > 0.5)
    beaten[baseline] = False
    left = len(beaten) - beaten.sum()
    return [name for name, own in zip(samples.models, beaten, strict=True) if own and left > 1]


def unsent(samples: Samples, asked: Pilot) -> list[str]:
    """Protected signals that no caller sends, as when one is misspelt."""
    return [own.column for own in asked.floors if (samples.labels(own.column) == "").all()]


def learn(samples: Samples, asked: Pilot, number: int) -> Ladder:
    protected = [floor.column for floor in asked.floors]
    if samples.tied.mean() > _FEW_TIED:
        # A cascade is tested at its worst on those, and would not pass.
        samples = replace(
            samples, signals=samples.signals[[s for s in samples.signals if not sources_of(s)]]
        )
    outcomes = load_outcomes(samples.table(protected), abstain=False)
    trusted = [
        own
        for own in outcomes.leaks
        if match_key(own) in map(match_key, (*asked.trust, *protected))
    ]
    outcomes = outcomes.without_leaks(trusted).by_id()
    more = promises.constraints(asked.floors, asked.deadlines, outcomes, asked.baseline)
    goal = Goal.of(*asked.limit, asked.baseline).adding(more)
    with one_thread():
        shortlist = SplitTable(outcomes).shortlist(
            every_row=True,
            floor=asked.baseline if goal.minimise == "bill" else None,
            deadline=max((own.seconds for own in asked.deadlines), default=None),
        )
        # With no key, a mix takes turns, which is random however often a prompt recurs.
        learned, test = outcomes.take(shortlist.rows.at), Test(_TEST_ROWS, asked.delta, 1)
        picks = ladder(shortlist, learned, goal, asked.steps, None, test)
        some = np.unique(
            np.linspace(0, len(picks) - 1, min(len(picks), _RUNGS)).round().astype(int)
        )
        rungs = [
            Rung(
                family=pick.plan.family,
                weights=pick.weights,
                stages=shortlist.rows.policy(pick).stages,
            )
            for pick in (picks[at] for at in some)
        ]
    caps = dict(WorstCase.of(outcomes, priced=outcomes).caps)
    return Ladder(number=number, goal=goal, actions=outcomes.actions, caps=caps, rungs=tuple(rungs))
