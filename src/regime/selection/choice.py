"""Propose on the learning rows, certify on the others, and so choose the controller to deliver."""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile

import numpy as np

from regime.arrays import Floats, Ints
from regime.certification import betting, findings
from regime.certification.certifier import Evidence, WorstCase, rungs_passed
from regime.certification.results import Results, Rows
from regime.runtime.goal import Constraint, Figure, Goal
from regime.runtime.names import TEXT
from regime.runtime.policy import Policy
from regime.runtime.pricing import Weights, cheapest
from regime.selection import split
from regime.selection.candidates import Chain, LearningRows, Pick, Plan, readable
from regime.selection.crossfit import Shortlist
from regime.selection.ladder import chances_to_lead, ladder
from regime.selection.picking import pick
from regime.selection.protection import Test
from regime.selection.request import Request
from regime.selection.search import search
from regime.table.outcomes import Outcomes

_MOST_ROWS = 20_000  # that candidates are learned from
# What a best guess must add, to be named beside the certified choice.
_WORTH_NAMING = {"bill": 0.05, "errors": 0.005}


@dataclass(frozen=True)
class SplitTable:
    """An outcome table, split once. Its searches know no weights and no limit, and are kept."""

    outcomes: Outcomes
    searched: dict[str, tuple[Chain, ...]] = field(default_factory=dict)
    _shortlists: dict[str, Shortlist] = field(default_factory=dict)
    _subsets: dict[bytes, Rows] = field(default_factory=dict)

    @cached_property
    def rows(self) -> Rows:
        return Rows(self.outcomes, readable(self.outcomes))

    @cached_property
    def learning(self) -> Ints:
        return np.flatnonzero(split.learning_side(self.outcomes))

    @cached_property
    def held_out(self) -> Rows:
        return self.rows.take(np.delete(np.arange(len(self.outcomes)), self.learning))

    def subset(self, at: Ints) -> Rows:
        """These rows, kept with what has been predicted for them: every weight asks for the same."""
        key = at.tobytes()
        if key not in self._subsets:
            self._subsets[key] = self.rows.take(at)
        return self._subsets[key]

    @cached_property
    def worst(self) -> WorstCase:
        return WorstCase.of(self.outcomes, priced=self.outcomes.take(self.learning))

    @cached_property
    def draw_key(self) -> str | None:
        """Drawing by the text sends a prompt the same way each time. That is random only if none recurs."""
        texts = self.rows.batch.columns.get(TEXT, ())
        return TEXT if len(set(texts)) == len(self.outcomes) else None

    def shortlist(
        self, *, every_row: bool = False, floor: str | None = None, deadline: float | None = None
    ) -> Shortlist:
        """The candidates of the learning rows, or of all. `floor` is a floor's baseline."""
        outcomes = self.outcomes
        every_row &= len(self.learning) < _MOST_ROWS
        batch = self.rows.batch
        missed = deadline and outcomes.seconds is not None and (outcomes.seconds > deadline).any()
        kinds = {name: batch.kind(name) for name in batch.columns}
        key = json.dumps([every_row, floor, outcomes.sources, kinds, deadline if missed else None])
        if key not in self._shortlists:
            side = np.arange(len(outcomes)) if every_row else self.learning
            taken = side[split.whole_groups(outcomes.groups[side], _MOST_ROWS)]
            rows = LearningRows.of(outcomes, taken, floor, deadline if missed else None)
            if key not in self.searched:
                self.searched[key] = search(rows)
            self._shortlists[key] = Shortlist.of(rows, self.searched[key])
        return self._shortlists[key]

    def ladder(self, shortlist: Shortlist, goal: Goal, steps: int, delta: float) -> list[Pick]:
        test = Test(len(self.held_out.outcomes), delta, self.worst.largest_group)
        return ladder(
            shortlist, self.outcomes.take(shortlist.rows.at), goal, steps, self.draw_key, test
        )


@dataclass(frozen=True)
class Choice:
    table: SplitTable
    request: Request
    goal: Goal
    shortlist: Shortlist  # of the rows that the controller learned from
    pick: Pick  # the one delivered
    ladder: list[Pick]  # as it was tested; by weights, one rung
    passed: int  # of its rungs
    certified: bool
    delta: float  # what the ladder's test spent
    guess: Pick | None = None  # a later rung that seems to meet the goal
    withheld: Plan | None = None  # a pick that was not delivered, because it lost out of fold

    @cached_property
    def policy(self) -> Policy:
        return self.shortlist.rows.policy(self.pick)

    @property
    def weights(self) -> Weights:
        """A goal puts no weight on risk."""
        return self.pick.weights._replace(risk=0.0) if self.request.limit else self.pick.weights

    @cached_property
    def losses(self) -> Floats:
        """(n, actions)"""
        outcomes = self.table.outcomes
        return self.weights.loss(outcomes.correct, outcomes.risk, outcomes.cost)

    @cached_property
    def best_fixed(self) -> str:
        return self.table.outcomes.actions[cheapest(self.losses.mean(axis=0), self.weights)]

    @property
    def baseline(self) -> str:
        if self.request.limit:
            return self.goal.baseline
        return self.request.named_baseline(self.table.outcomes.actions) or self.best_fixed

    @property
    def tested(self) -> bool:
        """Whether it never saw the held-out rows."""
        return self.request.limit is not None or self.shortlist is self.table.shortlist()

    @cached_property
    def evidence(self) -> Evidence:
        """From the held-out rows. A controller that learned from those too is cross-validated."""
        if self.tested:
            return self.on_held_out(self.policy)
        parts = self.out_of_sample()
        results = Results.joined([Results.of(fit, self.table.subset(at)) for fit, at in parts])
        outcomes = self.table.subset(np.concatenate([at for _, at in parts])).outcomes
        return Evidence(self.policy, results, outcomes, self.table.worst, self.weights)

    def rows_to_certify(self, evidence: Evidence) -> int | None:
        """The size of a table whose held-out rows would certify a lead like this."""
        table = self.table
        rows = len(table.outcomes) * len(evidence.outcomes) / len(table.held_out.outcomes)
        return findings.rows_needed(evidence, self.goal, self.delta, rows)

    def on_held_out(self, policy: Policy) -> Evidence:
        return Evidence.of(policy, self.table.held_out, self.table.worst, self.weights)

    def out_of_sample(self) -> list[tuple[Policy, Ints]]:
        """Every row of the table, with the controller as it is fitted without that row."""
        learned = self.shortlist.rows
        parts = [(others.policy(self.pick), learned.at[fold]) for others, fold in learned.folds]
        unseen = np.setdiff1d(np.arange(len(self.table.outcomes)), learned.at, assume_unique=True)
        return [(policy, at) for policy, at in (*parts, (self.policy, unseen)) if len(at)]


def obstacles(choice: Choice) -> list[tuple[Constraint, int | None]]:
    """Where a goal of several constraints is not met: those in the way, and the rows that each needs.

    They are of the nearest miss among the rung that failed and those that the average alone allows.
    """
    table, goal, delta = choice.table, choice.goal, choice.delta
    if choice.certified or not goal.beyond_the_average:
        return []
    average = goal.on_average
    plain = table.ladder(choice.shortlist, average, choice.request.steps, delta)
    failed = choice.ladder[choice.passed : choice.passed + 1]
    policies = list(map(choice.shortlist.rows.policy, [*failed, *plain]))
    first = len(failed)
    passed = rungs_passed(policies[first:], average, table.held_out, table.worst, delta)
    misses = []
    for policy in (*policies[:first], *reversed(policies[first : first + max(passed, 1)])):
        slack = choice.on_held_out(policy).slack(goal)
        unmet = np.flatnonzero(~betting.passes(slack, delta))
        needs = [findings.rows_for(slack[at], delta, len(table.outcomes)) for at in unmet]
        misses.append([(goal.constraints[at], own) for at, own in zip(unmet, needs, strict=True)])
        if needs and all(needs):
            return misses[-1]
    # Rows cannot help. Of what the average alone would deliver, name what seems to be broken.
    hopeless = ([pair for pair in own if pair[1] is None] for own in (*misses[first:], *misses))
    return next(filter(None, hopeless), [])


def choose(table: SplitTable, request: Request) -> Choice:
    goal = request.goal(table.outcomes)
    return _by_goal(table, request, goal) if goal else _by_weights(table, request)


def _by_goal(table: SplitTable, request: Request, goal: Goal) -> Choice:
    floored = goal.minimise == "bill"
    deadline = max((own.seconds for own in request.deadlines), default=None)
    shortlist = table.shortlist(floor=goal.baseline if floored else None, deadline=deadline)
    delta = request.delta
    if request.baseline is None:
        # The held-out rows helped to name the baseline, so all that they might have named share delta.
        chances = chances_to_lead(table.outcomes.correct[table.learning])
        delta *= chances[table.outcomes.actions.index(goal.baseline)]
    rungs = table.ladder(shortlist, goal, request.steps, delta)
    policies = list(map(shortlist.rows.policy, rungs))
    passed = rungs_passed(policies, goal, table.held_out, table.worst, delta)
    # If none passes: the baseline, which loses nothing; or the cheapest, which is nearest the budget.
    start = Pick(Plan.always(goal.baseline), Weights(1, 0, 0)) if floored else rungs[0]
    safe = rungs[passed - 1] if passed else start
    # A limit on latency can put the baseline on the ladder, but keeping it saves nothing.
    certified = passed > 0 and not (floored and safe.plan == start.plan)
    choice = Choice(table, request, goal, shortlist, safe, rungs, passed, certified, delta)

    # The best guess is the furthest rung that more rows would probably certify.
    figure: Figure = "bill_share" if floored else "accuracy_change"
    enough = choice.evidence.draws(figure, goal.baseline).estimate + _WORTH_NAMING[goal.minimise]
    likely = takewhile(choice.rows_to_certify, map(choice.on_held_out, policies[passed:]))
    merits = [evidence.draws(figure, goal.baseline).estimate for evidence in likely]
    if not merits or merits[-1] < enough:
        return choice
    choice = replace(choice, guess=(guess := rungs[passed + len(merits) - 1]))
    return replace(choice, pick=guess, certified=False) if request.best_guess else choice


def _by_weights(table: SplitTable, request: Request) -> Choice:
    """The pick of the learning rows, if it passes. If not, the best estimate from every row."""
    goal, shortlist = Goal.beating(table.outcomes.actions), table.shortlist()
    tested = pick(shortlist, request.weights, request.steps)
    policy = shortlist.rows.policy(tested)
    fair = not table.outcomes.conditions.cut_short  # to every action that it must beat
    passed = rungs_passed([policy] * fair, goal, table.held_out, table.worst, request.delta)
    choice = Choice(
        table, request, goal, shortlist, tested, [tested], passed, passed > 0, request.delta
    )
    if passed:
        return choice

    whole = table.shortlist(every_row=True)
    best = tested if whole is shortlist else pick(whole, request.weights, request.steps)
    choice = replace(choice, shortlist=whole, pick=best)
    if best.plan.level and choice.evidence.draws("gain", choice.best_fixed).estimate > 0:
        return choice
    fixed = Pick(Plan.always(choice.best_fixed), request.weights)
    return replace(choice, pick=fixed, withheld=best.plan if best.plan.level else None)
