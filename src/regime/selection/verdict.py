"""Turns a choice into verdict.json and controller.json. docs/reference/results.md says what each key means."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from regime import formats
from regime.certification import findings
from regime.certification.certifier import Evidence
from regime.certification.results import Results
from regime.runtime.certificate import Certificate, Range
from regime.runtime.controller import Controller
from regime.runtime.figures import Against, GoalFigures, Routed, Summary
from regime.runtime.files import ControllerFile
from regime.runtime.policy import Policy
from regime.runtime.rules import Condition
from regime.runtime.stored import Stored
from regime.runtime.wording import single_cut, spell_out
from regime.selection.candidates import Plan
from regime.selection.choice import ControllerChoice
from regime.selection.diagnostics import Premises, premises
from regime.selection.evaluation.breakdown import Breakdown, breakdown
from regime.selection.evaluation.fingerprints import fingerprints
from regime.selection.evaluation.new_table import fixed_figures
from regime.selection.family_figures import FamilyFigures, family_figures
from regime.selection.obstacles import Obstacle, obstacles
from regime.selection.spreads import signal_spreads
from regime.table.outcomes import CostImbalance, cost_imbalance
from regime.theory.diagnostics import Diagnostics, Measurements, diagnose


class Drawn(Stored):
    """The share of requests that a random draw sends to one action, before any call."""

    action: str
    share: float


class Cut(Stored):
    """One threshold, and the action on each side of it."""

    when: Condition
    then: str
    otherwise: str


class ControllerDescription(Stored):
    """A controller as a person is told of it: its family, what it reads, and its rules."""

    level: int = Field(serialization_alias="class")  # in the paper's lattice
    family: str
    needs: tuple[str, ...]
    action: str | None  # if it is a fixed one
    drawn: Drawn | None
    cut: Cut | None  # if one threshold decides all that is not drawn
    steps: int
    signals: tuple[str, ...]
    rules: list[str]


class Chosen(ControllerDescription):
    loss: float


class DeliveredController(Routed):
    """The figures and the id of the controller in controller.json."""

    id: str


class UncertifiedGuess(Against):
    """A better controller that seems to meet the goal, but is not certified to."""

    chosen: ControllerDescription
    rows_needed: int | None
    delivered: bool


class _Heading(Stored):
    """The keys with which verdict.json opens. They are a class apart only so that they come first."""

    format: int = formats.VERDICT
    protocol: Literal["default"] = "default"
    groups: int | None
    actions: tuple[str, ...]
    direct: str
    weights: dict[str, float]
    delta: float
    steps: int  # the most that were allowed
    cost_unit: float | None
    chosen: Chosen
    certificate: Certificate


class VerdictFigures(Breakdown, Summary, _Heading):
    """All of verdict.json but its sentences."""

    controller: DeliveredController
    learned_from: int
    goal: GoalFigures | None
    best_guess: UncertifiedGuess | None
    rows_needed: int | None
    obstacles: list[Obstacle]
    gain: Range
    searched: Range  # the gain on the held-out rows of what was chosen without them
    fold_picks: dict[str, int]  # and its name
    withheld: str | None
    overturned: bool = False  # an audit has refuted the grades on which the search relied
    by_labels: bool = False  # the controller's accuracy is by an audit's labels, not the table's
    families: dict[str, FamilyFigures]

    # A `Diagnosis`, in the form that both protocols share, and then its `Premises`.
    predicted_class: int
    regime: str
    diagnostics: dict[str, Any]
    anatomy: list[dict[str, Any]]
    premises: dict[str, Any]


class VerdictFile(VerdictFigures):
    """verdict.json, under the default protocol. `report.notes.verdict` makes it from a `Conclusion`."""

    disagreement: list[str]
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)


@dataclass(frozen=True)
class TableCaveats:
    """What the reader of a verdict should know about its table."""

    reading_notes: tuple[str, ...]  # `Outcomes.notes`
    cost_imbalance: CostImbalance | None
    cut_short: dict[str, int]  # the answers that a token limit spoilt, by action
    has_signals: bool
    oracles: list[str]  # the columns that are derived from the answer


@dataclass(frozen=True)
class Conclusion:
    """A controller, the verdict's figures, and the facts that the verdict's sentences state."""

    controller: Controller
    figures: VerdictFigures
    diagnostics: Diagnostics
    premises: Premises
    caveats: TableCaveats


def conclude(choice: ControllerChoice, measured: Measurements) -> Conclusion:
    """Work out the verdict on a choice, and its controller."""
    request = choice.request
    outcomes = choice.table.outcomes
    controller = controller_of(choice)
    summary = controller.file.table
    certificate = controller.certificate
    assert summary and certificate

    direct = outcomes.direct
    direct_correct = outcomes.correct[:, direct]
    theory = diagnose(
        measured, choice.losses, direct_correct, direct, outcomes.actions, delta=request.delta
    )
    checked_premises = premises(choice, measured, theory.diagnostics)
    families = family_figures(choice, summary.controller.loss)

    # By weights, a pick that fails its test is replaced by one that has seen the held-out rows.
    tested = choice.pick if request.limit else choice.ladder[0]
    gain = tested_gain = summary.fixed[choice.best_fixed].gain
    if tested is not choice.pick:
        evidence = choice.on_held_out(choice.table.shortlist().rows.policy(tested))
        tested_gain = findings.gain(evidence, choice.best_fixed, request.delta)

    guess = _best_guess(choice)
    in_the_way = obstacles(choice)
    figures = VerdictFigures(
        **summary.model_dump(exclude={"controller"}),
        **dict(breakdown(choice.evidence, choice.goal, choice.baseline, certificate)),
        obstacles=in_the_way,
        controller=DeliveredController(**dict(summary.controller), id=controller.id),
        groups=int(outcomes.groups.max()) + 1 if outcomes.grouped else None,
        actions=outcomes.actions,
        direct=outcomes.actions[direct],
        weights=choice.weights._asdict(),
        delta=request.delta,
        steps=request.steps,
        cost_unit=controller.cost_unit,
        chosen=Chosen(
            **dict(describe_controller(choice.pick.plan, choice.policy)),
            loss=summary.controller.loss,
        ),
        certificate=certificate,
        learned_from=len(choice.shortlist.rows),
        goal=summary.against.toward(controller.goal),
        best_guess=guess,
        rows_needed=_rows_needed(choice, certificate, guess, in_the_way),
        gain=gain,
        searched=tested_gain,
        fold_picks={tested.plan.name: 1},
        withheld=choice.withheld.name if choice.withheld else None,
        families=families,
        **theory.to_dict(),
        premises=checked_premises.to_dict(),
    )
    caveats = _table_caveats(choice)
    return Conclusion(controller, figures, theory.diagnostics, checked_premises, caveats)


def _table_caveats(choice: ControllerChoice) -> TableCaveats:
    outcomes = choice.table.outcomes
    # A goal sets its own weights, and refuses a baseline whose answers were cut short.
    by_weights = not choice.request.limit
    return TableCaveats(
        reading_notes=outcomes.notes,
        cost_imbalance=cost_imbalance(outcomes, choice.request.weights) if by_weights else None,
        cut_short=outcomes.conditions.cut_short if by_weights else {},
        has_signals=bool(choice.table.rows.batch.columns),
        oracles=list(outcomes.oracles),
    )


def controller_of(choice: ControllerChoice) -> Controller:
    """Return the chosen controller, with its certificate and what it must remember of its table."""
    outcomes = choice.table.outcomes
    evidence = choice.evidence
    on_its_own, against, gains = findings.findings(
        evidence, choice.goal, choice.baseline, choice.delta
    )
    _, undrawn = choice.policy.branches[-1]
    summary = Summary(
        n=len(outcomes),
        measured_on=len(evidence.outcomes),
        certified=choice.certified,
        best_fixed=choice.best_fixed,
        controller=reported_figures(choice, evidence),
        against=against,
        fixed=fixed_figures(outcomes, choice.weights, gains),
        reference=signal_spreads(undrawn, choice.table.held_out),
        columns=tuple(outcomes.signals),
    )
    file = ControllerFile.of(
        choice.policy,
        choice.pick.plan.family,
        goal=choice.goal if choice.request.limit else None,
        cost_unit=choice.request.cost_unit or outcomes.cost_unit,
        certificate=_certificate(choice, on_its_own),
        conditions=outcomes.conditions,
        table=summary,
        fingerprints=fingerprints(outcomes),
    )
    return Controller(file)


def amended(
    verdict: VerdictFile, controller: Controller, certificate: Certificate, summary: Summary
) -> tuple[VerdictFile, Controller]:
    """Give a verdict and its controller another certificate and other figures, and so a new id."""
    stored = controller.file.model_copy(update={"certificate": certificate, "table": summary})
    controller = Controller(stored)
    changes = {
        "certificate": certificate,
        "controller": DeliveredController(**dict(summary.controller), id=controller.id),
        "chosen": verdict.chosen.model_copy(update={"loss": summary.controller.loss}),
        "against": summary.against,
        "goal": summary.against.toward(controller.goal),
    }
    return verdict.model_copy(update=changes), controller


def reported_figures(choice: ControllerChoice, evidence: Evidence) -> Routed:
    """Return a controller's figures as they are reported, on the scale of the whole table.

    They are the baseline's on the whole table, moved by what the controller changed on unseen rows. So
    they stand beside the models' own figures, whichever rows happened to be held out.
    """
    weights = evidence.weights
    outcomes = choice.table.outcomes
    unseen = evidence.results.routed(weights, outcomes.actions)
    baseline_unseen, baseline_overall = (
        Results.always(choice.baseline, rows).point(weights, outcomes.actions)
        for rows in (evidence.outcomes, outcomes)
    )
    accuracy = baseline_overall.accuracy + (unseen.accuracy - baseline_unseen.accuracy)
    risk = baseline_overall.risk + (unseen.risk - baseline_unseen.risk)
    cost = unseen.cost
    if baseline_unseen.cost:
        cost = baseline_overall.cost * (unseen.cost / baseline_unseen.cost)
    moved = {
        "loss": baseline_overall.loss + (unseen.loss - baseline_unseen.loss),
        "accuracy": min(max(accuracy, 0.0), 1.0),
        "risk": min(max(risk, 0.0), 1.0),
        "cost": cost,
    }
    return unseen.model_copy(update=moved)


def describe_controller(plan: Plan, policy: Policy) -> ControllerDescription:
    """Describe the policy that was fitted to this plan."""
    drawn = None
    if policy.lottery:
        drawn = Drawn(action=str(policy.unguarded.stages[0].answer), share=policy.lottery.share)
    return ControllerDescription(
        level=plan.level,
        family=plan.name,
        needs=policy.ran[-1],
        action=str(plan.moves[0].answer) if plan.family == "fixed" else None,
        drawn=drawn,
        cut=_only_cut(policy),
        steps=policy.steps,
        signals=tuple(policy.signals),
        rules=spell_out(policy),
    )


def _only_cut(policy: Policy) -> Cut | None:
    if policy.guard:
        return None
    _, undrawn = policy.branches[-1]
    cut = single_cut(undrawn)
    if not cut:
        return None
    when, then, otherwise = cut
    return Cut(when=when, then=then, otherwise=otherwise)


def _certificate(choice: ControllerChoice, on_its_own: Certificate) -> Certificate:
    """Return the certificate to store, from what a test of this one policy says.

    Only the ladder's test certifies. A policy that merely passes a test of its own is unknown.
    """
    request = choice.request
    keeps_baseline = request.limit and choice.policy.reachable == {choice.baseline}
    # The baseline loses nothing. But its latency was on no ladder, so that can only be seen to fail.
    claims_latency = request.deadlines and on_its_own.status == "holds"
    if choice.certified or (keeps_baseline and not claims_latency):
        return on_its_own.model_copy(update={"delta": request.delta})
    certificate = on_its_own if choice.tested else on_its_own.untested()
    rows_needed = choice.rows_to_certify(choice.evidence)
    return certificate.model_copy(
        update={"delta": request.delta, "status": "unknown", "rows_needed": rows_needed}
    )


def _best_guess(choice: ControllerChoice) -> UncertifiedGuess | None:
    if not choice.guess:
        return None
    evidence = choice.on_held_out(choice.shortlist.rows.policy(choice.guess))
    return UncertifiedGuess(
        **dict(findings.against(evidence, choice.baseline, choice.delta, choice.goal)),
        chosen=describe_controller(choice.guess.plan, evidence.policy),
        rows_needed=choice.rows_to_certify(evidence),
        delivered=choice.guess is choice.pick,
    )


def _rows_needed(
    choice: ControllerChoice,
    certificate: Certificate,
    guess: UncertifiedGuess | None,
    in_the_way: list[Obstacle],
) -> int | None:
    """Estimate the size of a table that would certify what this one does not."""
    needed = certificate.rows_needed
    if guess and not choice.certified:
        needed = guess.rows_needed
    for_obstacles = [obstacle.rows_needed for obstacle in in_the_way if obstacle.rows_needed]
    return needed or max(for_obstacles, default=None)
