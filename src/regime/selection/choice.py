"""Chooses the controller to deliver: propose on the learning rows, and certify on the others.

`choose` is the way in. Under a goal, it delivers the last rung of a ladder that passes the test. By
weights, it tests one pick against every fixed action.

A goal is either *under max_drop* (the least bill that keeps the overall accuracy) or
*under a budget* (the most accuracy for a bill). A request with no goal goes *by weights*.
"""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from regime.arrays import Floats, Ints
from regime.certification import findings
from regime.certification.certifier import Evidence, WorstCase, rungs_passed
from regime.certification.results import Results, Rows
from regime.runtime.goal import Figure, Goal
from regime.runtime.names import TEXT
from regime.runtime.policy import Policy
from regime.runtime.pricing import Weights, cheapest
from regime.selection import split
from regime.selection.candidates import Chain, LearningRows, Pick, Plan, readable_signals
from regime.selection.crossfit import Shortlist
from regime.selection.ladder import chances_to_lead, ladder
from regime.selection.picking import pick
from regime.selection.protection import PlannedTest
from regime.selection.request import SelectionRequest
from regime.selection.search import search
from regime.table.outcomes import Outcomes

_MOST_LEARNING_ROWS = 20_000  # more would cost time, and hardly improve a candidate
# What a best guess must add, to be worth naming beside the certified choice.
_SAVING_WORTH_NAMING = 0.05  # of the baseline's bill, under max_drop
_ACCURACY_WORTH_NAMING = 0.005  # under a budget


@dataclass(frozen=True)
class SplitTable:
    """An outcome table, split once into learning rows and held-out rows.

    It keeps its searches. They depend on no weight and no limit, so many requests can share them.
    """

    outcomes: Outcomes
    searched: dict[str, tuple[Chain, ...]] = field(
        default_factory=dict
    )  # the pipeline stores these
    _shortlists: dict[str, Shortlist] = field(default_factory=dict)
    _subsets: dict[bytes, Rows] = field(default_factory=dict)

    @cached_property
    def rows(self) -> Rows:
        return Rows(self.outcomes, readable_signals(self.outcomes))

    @cached_property
    def learning(self) -> Ints:
        """The places of the learning rows."""
        return np.flatnonzero(split.learning_side(self.outcomes))

    @cached_property
    def held_out(self) -> Rows:
        return self.rows.take(np.delete(np.arange(len(self.outcomes)), self.learning))

    def subset(self, at: Ints) -> Rows:
        """Return these rows. They are kept with their predictions, since every weight asks for the same."""
        key = at.tobytes()
        if key not in self._subsets:
            self._subsets[key] = self.rows.take(at)
        return self._subsets[key]

    def results_of(self, parts: list[tuple[Policy, Ints]]) -> tuple[Results, Rows]:
        """Run each policy on the rows at its places, and join the results and the rows."""
        results = Results.joined([Results.of(policy, self.subset(at)) for policy, at in parts])
        return results, self.subset(np.concatenate([at for _, at in parts]))

    @cached_property
    def worst(self) -> WorstCase:
        """The bounds that the test assumes.

        Each call's cap on cost comes from the learning rows.
        """
        return WorstCase.of(self.outcomes, priced=self.outcomes.take(self.learning))

    @cached_property
    def draw_key(self) -> str | None:
        """The signal by which a random mix draws, or None if it takes turns.

        Drawing by the text sends a prompt the same way each time. That is random only if none recurs.
        """
        texts = self.rows.batch.columns.get(TEXT, ())
        return TEXT if len(set(texts)) == len(self.outcomes) else None

    def shortlist(
        self, *, every_row: bool = False, floor: str | None = None, deadline: float | None = None
    ) -> Shortlist:
        """Return the candidates that the learning rows suggest, or that `every_row` does.

        `floor` and `deadline` are as in `LearningRows.of`.
        """
        outcomes = self.outcomes
        # An option that would change nothing is dropped, so that the search without it is reused.
        if len(self.learning) >= _MOST_LEARNING_ROWS:
            every_row = False
        if not (deadline and outcomes.seconds is not None and (outcomes.seconds > deadline).any()):
            deadline = None

        batch = self.rows.batch
        kinds = {name: batch.kind(name) for name in batch.columns}
        key = json.dumps([every_row, floor, outcomes.sources, kinds, deadline])
        if key not in self._shortlists:
            places = np.arange(len(outcomes)) if every_row else self.learning
            places = places[split.whole_groups(outcomes.groups[places], _MOST_LEARNING_ROWS)]
            rows = LearningRows.of(outcomes, places, floor, deadline)
            if key not in self.searched:
                self.searched[key] = search(rows)
            self._shortlists[key] = Shortlist.of(rows, self.searched[key])
        return self._shortlists[key]

    def ladder(self, shortlist: Shortlist, goal: Goal, steps: int, delta: float) -> list[Pick]:
        """Build the goal's ladder for a test on this table's held-out rows."""
        test = PlannedTest(len(self.held_out.outcomes), delta, self.worst.largest_group)
        as_measured = self.outcomes.take(shortlist.rows.at)
        return ladder(shortlist, as_measured, goal, steps, self.draw_key, test)


@dataclass(frozen=True)
class ControllerChoice:
    """The controller that was chosen for a request, and how it came to be."""

    table: SplitTable
    request: SelectionRequest
    goal: Goal  # by weights, it is to beat every fixed action
    shortlist: Shortlist  # of the rows that the controller learned from
    pick: Pick  # the one delivered
    ladder: list[Pick]  # as it was tested; by weights, one rung
    passed: int  # how many of its rungs did
    certified: bool
    delta: float  # what the ladder's test spent
    guess: Pick | None = None  # a later rung that seems to meet the goal
    withheld: Plan | None = None  # a pick that was not delivered, because it lost out of fold

    @cached_property
    def policy(self) -> Policy:
        return self.shortlist.rows.policy(self.pick)

    @property
    def weights(self) -> Weights:
        """The weights of the losses that are reported. A goal puts none on risk."""
        if self.request.limit:
            return self.pick.weights._replace(risk=0.0)
        return self.pick.weights

    @cached_property
    def losses(self) -> Floats:
        """(n, actions): each action's loss on every row of the table."""
        outcomes = self.table.outcomes
        return self.weights.loss(outcomes.correct, outcomes.risk, outcomes.cost)

    @cached_property
    def best_fixed(self) -> str:
        return self.table.outcomes.actions[cheapest(self.losses.mean(axis=0), self.weights)]

    @property
    def baseline(self) -> str:
        """The action that figures are compared with.

        By weights, it is the best fixed one unless one is named.
        """
        if self.request.limit:
            return self.goal.baseline
        return self.request.named_baseline(self.table.outcomes.actions) or self.best_fixed

    @property
    def tested(self) -> bool:
        """Whether the controller was learned without the held-out rows, so that they can test it."""
        return self.request.limit is not None or self.shortlist is self.table.shortlist()

    @cached_property
    def evidence(self) -> Evidence:
        """What the controller did on the held-out rows, or out of fold if it learned from those too."""
        if self.tested:
            return self.on_held_out(self.policy)
        results, rows = self.table.results_of(self.out_of_sample())
        return Evidence(self.policy, results, rows.outcomes, self.table.worst, self.weights)

    def rows_to_certify(self, evidence: Evidence) -> int | None:
        """Estimate the size of a table whose held-out rows would certify a lead like this one."""
        table = self.table
        rows = len(table.outcomes) * len(evidence.outcomes) / len(table.held_out.outcomes)
        return findings.rows_needed(evidence, self.goal, self.delta, rows)

    def on_held_out(self, policy: Policy) -> Evidence:
        return Evidence.of(policy, self.table.held_out, self.table.worst, self.weights)

    def out_of_sample(self) -> list[tuple[Policy, Ints]]:
        """Divide the table into parts, each with the controller as it is fitted without that part."""
        learned = self.shortlist.rows
        every_row = np.arange(len(self.table.outcomes))
        unseen = np.setdiff1d(every_row, learned.at, assume_unique=True)
        parts = [*learned.out_of_fold(self.pick), (self.policy, unseen)]
        return [(policy, at) for policy, at in parts if len(at)]


def choose(table: SplitTable, request: SelectionRequest) -> ControllerChoice:
    """Choose and test a controller: by the request's goal if it has one, or else by its weights."""
    goal = request.goal(table.outcomes)
    if goal is None:
        return _by_weights(table, request)
    return _with_best_guess(_by_goal(table, request, goal))


def _by_goal(table: SplitTable, request: SelectionRequest, goal: Goal) -> ControllerChoice:
    """Test the goal's ladder, and choose the last rung that passes before the first failure.

    If none passes, the choice is uncertified: the baseline under max_drop, or the cheapest rung
    under a budget.
    """
    under_a_floor = goal.minimise == "bill"
    deadline = max((deadline.seconds for deadline in request.deadlines), default=None)
    shortlist = table.shortlist(floor=goal.baseline if under_a_floor else None, deadline=deadline)
    delta = request.delta
    if request.baseline is None:
        # The held-out rows helped to name the baseline, so all that they might have named share delta.
        chances = chances_to_lead(table.outcomes.correct[table.learning])
        delta *= chances[table.outcomes.actions.index(goal.baseline)]
    rungs = table.ladder(shortlist, goal, request.steps, delta)
    policies = [shortlist.rows.policy(rung) for rung in rungs]
    passed = rungs_passed(policies, goal, table.held_out, table.worst, delta)

    baseline = Pick.always(goal.baseline)
    if passed:
        delivered = rungs[passed - 1]
    elif under_a_floor:
        delivered = baseline  # which loses nothing
    else:
        delivered = rungs[0]  # the cheapest, which is nearest the budget
    # A limit on latency can put the baseline on the ladder, but keeping it saves nothing.
    saves_nothing = under_a_floor and delivered.plan == baseline.plan
    certified = passed > 0 and not saves_nothing
    return ControllerChoice(
        table, request, goal, shortlist, delivered, rungs, passed, certified, delta
    )


def _with_best_guess(choice: ControllerChoice) -> ControllerChoice:
    """Add the furthest rung that more rows would probably certify, if it is clearly better.

    That rung is delivered, uncertified, if the request asks for a best guess.
    """
    furthest = None
    for rung in choice.ladder[choice.passed :]:
        evidence = choice.on_held_out(choice.shortlist.rows.policy(rung))
        if not choice.rows_to_certify(evidence):
            break
        furthest = rung, evidence
    if furthest is None:
        return choice

    guess, evidence = furthest
    figure: Figure = "accuracy_change"
    worth_naming = _ACCURACY_WORTH_NAMING
    if choice.goal.minimise == "bill":
        figure = "bill_share"  # its draws are negated, so higher is better here too
        worth_naming = _SAVING_WORTH_NAMING
    enough = choice.evidence.draws(figure, choice.goal.baseline).estimate + worth_naming
    if evidence.draws(figure, choice.goal.baseline).estimate < enough:
        return choice
    if choice.request.best_guess:
        return replace(choice, guess=guess, pick=guess, certified=False)
    return replace(choice, guess=guess)


def _by_weights(table: SplitTable, request: SelectionRequest) -> ControllerChoice:
    """Choose the pick of the learning rows, if it beats every fixed action on the held-out rows.

    Otherwise return the best choice that is not certified.
    """
    goal = Goal.beating(table.outcomes.actions)
    shortlist = table.shortlist()
    proposed = pick(shortlist, request.weights, request.steps)
    passed = 0
    # Beating an action whose answers were cut short would prove nothing.
    if not table.outcomes.conditions.cut_short:
        policy = shortlist.rows.policy(proposed)
        passed = rungs_passed([policy], goal, table.held_out, table.worst, request.delta)
    choice = ControllerChoice(
        table, request, goal, shortlist, proposed, [proposed], passed, passed > 0, request.delta
    )
    return choice if passed else _best_uncertified(choice)


def _best_uncertified(failed: ControllerChoice) -> ControllerChoice:
    """Pick again from every row. Fall back on the best fixed action if that pick loses out of fold."""
    request = failed.request
    shortlist = failed.table.shortlist(every_row=True)
    best = failed.pick
    if shortlist is not failed.shortlist:
        best = pick(shortlist, request.weights, request.steps)
    choice = replace(failed, shortlist=shortlist, pick=best)

    withheld = None
    if not best.plan.is_fixed:
        if choice.evidence.draws("gain", choice.best_fixed).estimate > 0:
            return choice
        withheld = best.plan
    fixed = Pick(Plan.always(choice.best_fixed), request.weights)
    return replace(choice, pick=fixed, withheld=withheld)
