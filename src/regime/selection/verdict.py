"""From a choice to verdict.json and controller.json. docs/method.md says what each key means."""

from collections.abc import Iterator
from itertools import starmap
from typing import Any, Literal

import numpy as np
from pydantic import Field

from regime import formats
from regime.certification import findings
from regime.certification.certifier import Evidence
from regime.certification.results import Results, Rows
from regime.evaluation.breakdown import Breakdown, breakdown
from regime.evaluation.fingerprints import fingerprints
from regime.evaluation.fresh import fixed_figures
from regime.learning.vocabulary import common_levels
from regime.runtime.batch import Kind
from regime.runtime.certificate import Certificate, Range
from regime.runtime.conditions import cut_short
from regime.runtime.controller import Controller
from regime.runtime.figures import Against, GoalFigures, Routed, Spread, Summary
from regime.runtime.files import ControllerFile
from regime.runtime.goal import Constraint
from regime.runtime.policy import Policy
from regime.runtime.rules import Condition
from regime.runtime.stored import Stored
from regime.runtime.wording import single_cut, spell_out
from regime.selection.candidates import Plan
from regime.selection.choice import Choice, obstacles
from regime.selection.crossfit import CrossFit, standard_error
from regime.selection.diagnostics import disagreement, premises
from regime.selection.picking import candidates
from regime.table.outcomes import cost_warnings
from regime.theory.diagnostics import Measurements, diagnose

_BINS = 10
_LEVELS = 30


class Drawn(Stored):
    """The share of requests that a random draw sends to one action, before any call."""

    action: str
    share: float


class Cut(Stored):
    when: Condition
    then: str
    otherwise: str


class Named(Stored):
    level: int = Field(serialization_alias="class")  # in the paper's lattice
    family: str
    needs: tuple[str, ...]
    action: str | None  # if it is a fixed one
    drawn: Drawn | None
    cut: Cut | None  # if one threshold decides all that is not drawn
    steps: int
    signals: tuple[str, ...]
    rules: list[str]


class Chosen(Named):
    loss: float


class Delivered(Routed):
    id: str


class Guess(Against):
    """A better controller that seems to meet the goal, but is not certified to."""

    chosen: Named
    rows_needed: int | None
    delivered: bool


class Obstacle(Stored):
    """A constraint that keeps a goal of several from being met."""

    constraint: Constraint
    rows_needed: int | None  # None if it seems to be broken


class FamilyFigures(Stored):
    level: int = Field(serialization_alias="class")
    loss: float
    sd: float
    needs: tuple[str, ...]


class _Asked(Stored):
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


class VerdictFile(Breakdown, Summary, _Asked):
    controller: Delivered
    learned_from: int
    goal: GoalFigures | None
    best_guess: Guess | None
    rows_needed: int | None
    obstacles: list[Obstacle]
    gain: Range
    searched: Range  # the gain on the held-out rows of what was chosen without them
    fold_picks: dict[str, int]  # and its name
    withheld: str | None
    overturned: bool = False  # an audit has refuted the grades on which the search relied
    by_labels: bool = (
        False  # the controller's accuracy is by an audit's labels, and not the table's
    )
    families: dict[str, FamilyFigures]

    # The paper's theory, in the form that both protocols share.
    predicted_class: int
    regime: str
    diagnostics: dict[str, Any]
    anatomy: list[dict[str, Any]]
    premises: dict[str, Any]
    disagreement: list[str]
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)


def controller_of(choice: Choice) -> Controller:
    outcomes, policy, evidence = choice.table.outcomes, choice.policy, choice.evidence
    goal, delta = choice.goal, choice.delta
    found, against, gains = findings.findings(evidence, goal, choice.baseline, delta)
    summary = Summary(
        n=len(outcomes),
        measured_on=len(evidence.outcomes),
        certified=choice.certified,
        best_fixed=choice.best_fixed,
        controller=stated(choice, evidence),
        against=against,
        fixed=fixed_figures(outcomes, choice.weights, gains),
        reference=reference(policy.branches[-1][1], choice.table.held_out),
        columns=tuple(outcomes.signals),
    )
    file = ControllerFile.of(
        policy,
        choice.pick.plan.family,
        goal=goal if choice.request.limit else None,
        cost_unit=choice.request.cost_unit or outcomes.cost_unit,
        certificate=_certificate(choice, found),
        conditions=outcomes.conditions,
        table=summary,
        fingerprints=fingerprints(outcomes),
    )
    return Controller(file)


def _certificate(choice: Choice, found: Certificate) -> Certificate:
    """Only the ladder's test certifies. A policy that merely passes a test of its own is unknown."""
    changes: dict[str, object] = {"delta": choice.request.delta}
    kept = choice.request.limit and choice.policy.reachable == {choice.baseline}
    # The baseline loses nothing. But its latency was on no ladder, so that can only be seen to fail.
    if choice.certified or (kept and not (choice.request.deadlines and found.status == "holds")):
        return found.model_copy(update=changes)
    changes |= {"status": "unknown", "rows_needed": choice.rows_to_certify(choice.evidence)}
    return (found if choice.tested else found.untested()).model_copy(update=changes)


def stated(choice: Choice, evidence: Evidence) -> Routed:
    """The baseline's figures on the whole table, moved by what the controller changed on unseen rows.

    So it stands beside the models' own figures, whichever rows happened to be held out.
    """
    weights, outcomes = evidence.weights, choice.table.outcomes
    ours = evidence.results.routed(weights, outcomes.actions)
    there, overall = (
        Results.always(choice.baseline, rows).point(weights, outcomes.actions)
        for rows in (evidence.outcomes, outcomes)
    )
    moved = {
        name: getattr(overall, name) + (getattr(ours, name) - getattr(there, name))
        for name in ("loss", "accuracy", "risk")
    }
    moved |= {name: min(max(moved[name], 0.0), 1.0) for name in ("accuracy", "risk")}
    cost = overall.cost * (ours.cost / there.cost) if there.cost else ours.cost
    return ours.model_copy(update=moved | {"cost": cost})


def named(plan: Plan, policy: Policy) -> Named:
    draw, cut = policy.lottery, None if policy.guard else single_cut(policy.branches[-1][1])
    return Named(
        level=plan.level,
        family=plan.name,
        needs=policy.ran[-1],
        action=str(plan.moves[0].answer) if plan.family == "fixed" else None,
        drawn=Drawn(action=str(policy.unguarded.stages[0].answer), share=draw.share)
        if draw
        else None,
        cut=Cut(when=cut[0], then=cut[1], otherwise=cut[2]) if cut else None,
        steps=policy.steps,
        signals=tuple(policy.signals),
        rules=spell_out(policy),
    )


def conclude(choice: Choice, measured: Measurements) -> tuple[VerdictFile, Controller]:
    request, outcomes, controller = choice.request, choice.table.outcomes, controller_of(choice)
    summary, certificate = controller.file.table, controller.certificate
    assert summary and certificate
    theory = diagnose(
        measured,
        choice.losses,
        outcomes.correct[:, outcomes.direct],
        outcomes.direct,
        outcomes.actions,
        delta=request.delta,
    )
    gain = searched = summary.fixed[choice.best_fixed].gain
    tested, guess = choice.pick if request.limit else choice.ladder[0], _guess(choice)
    if tested is not choice.pick:
        evidence = choice.on_held_out(choice.table.shortlist().rows.policy(tested))
        searched = findings.gain(evidence, choice.best_fixed, request.delta)
    in_the_way = [Obstacle(constraint=own, rows_needed=rows) for own, rows in obstacles(choice)]
    needed = (guess if guess and not choice.certified else certificate).rows_needed
    document = VerdictFile(
        **summary.model_dump(exclude={"controller"}),
        **dict(breakdown(choice.evidence, choice.goal, choice.baseline, certificate)),
        obstacles=in_the_way,
        controller=Delivered(**dict(summary.controller), id=controller.id),
        groups=int(outcomes.groups.max()) + 1 if outcomes.grouped else None,
        actions=outcomes.actions,
        direct=outcomes.actions[outcomes.direct],
        weights=choice.weights._asdict(),
        delta=request.delta,
        steps=request.steps,
        cost_unit=controller.cost_unit,
        chosen=Chosen(**dict(named(choice.pick.plan, choice.policy)), loss=summary.controller.loss),
        certificate=certificate,
        learned_from=len(choice.shortlist.rows),
        goal=summary.against.toward(controller.goal),
        best_guess=guess,
        rows_needed=needed or max((own.rows_needed or 0 for own in in_the_way), default=0) or None,
        gain=gain,
        searched=searched,
        fold_picks={tested.plan.name: 1},
        withheld=choice.withheld.name if choice.withheld else None,
        families=_families(choice, summary.controller.loss),
        **theory,
        premises=premises(choice, measured, theory["diagnostics"]),
        disagreement=[],
        notes=list(dict.fromkeys(_notes(choice))),
    )
    reasons = disagreement(document.to_dict())
    return document.model_copy(update={"disagreement": reasons}), controller


def amended(
    verdict: VerdictFile, controller: Controller, certificate: Certificate, summary: Summary
) -> tuple[VerdictFile, Controller]:
    """Both, with another certificate and other figures. The controller gets a new id."""
    stored = controller.file.model_copy(update={"certificate": certificate, "table": summary})
    controller = Controller(stored)
    changes = {
        "certificate": certificate,
        "controller": Delivered(**dict(summary.controller), id=controller.id),
        "chosen": verdict.chosen.model_copy(update={"loss": summary.controller.loss}),
        "against": summary.against,
        "goal": summary.against.toward(controller.goal),
    }
    return verdict.model_copy(update=changes), controller


def _guess(choice: Choice) -> Guess | None:
    if not choice.guess:
        return None
    evidence = choice.on_held_out(choice.shortlist.rows.policy(choice.guess))
    return Guess(
        **dict(findings.against(evidence, choice.baseline, choice.delta, choice.goal)),
        chosen=named(choice.guess.plan, evidence.policy),
        rows_needed=choice.rows_to_certify(evidence),
        delivered=choice.guess is choice.pick,
    )


def _families(choice: Choice, loss: float) -> dict[str, FamilyFigures]:
    """Each candidate on its own, out of fold. The best of them is best in hindsight."""
    outcomes, weights, learned = choice.table.outcomes, choice.weights, choice.shortlist.rows
    best = outcomes.actions.index(choice.best_fixed)
    effects, plans, _ = candidates(CrossFit(choice.shortlist, weights, best), choice.request.steps)
    saved = effects[0] - weights.cost * effects[2]

    def entry(plan: Plan, loss: float, error: float) -> tuple[str, FamilyFigures]:
        # Digits past single precision vary with the processor, and would change dvc.lock.
        figures = {"loss": round(loss, 6), "sd": round(error, 6)}
        return plan.name, FamilyFigures(level=plan.level, needs=plan.moves[-1].needs, **figures)

    always, fixed = map(Plan.always, outcomes.actions), choice.losses
    entries = list(map(entry, always, fixed.mean(axis=0), standard_error(fixed.T, outcomes)))
    losses = fixed[:, best].mean() - saved.mean(axis=1, dtype=float)
    errors = standard_error(fixed[learned.at, best] - saved, learned.outcomes)
    for at in np.argsort(-losses, kind="stable"):  # of two with one name, the better is kept
        entries.append(entry(plans[at](), float(losses[at]), float(errors[at])))
    evidence = choice.evidence
    error = float(standard_error(evidence.results.loss(weights), evidence.outcomes))
    return dict([entry(choice.pick.plan, loss, error)]) | dict(entries)


def _notes(choice: Choice) -> Iterator[str]:
    outcomes = choice.table.outcomes
    yield from outcomes.notes
    if not choice.request.limit:
        yield from cost_warnings(outcomes, choice.request.weights)
        yield from starmap(cut_short, outcomes.conditions.cut_short.items())
    if not choice.table.rows.batch.columns:
        yield "The table has no signals, so only fixed actions were compared."
    if oracles := list(outcomes.oracles):
        yield f"Derived from the answer, so never read: {', '.join(oracles)}."


def reference(policy: Policy, rows: Rows) -> dict[str, Spread]:
    spreads: dict[str, Spread] = {}
    stopped = policy.route(rows.batch).stage
    for at, stage in enumerate(policy.stages):
        if (reached := stopped >= at).any():
            for name, kind in sorted(stage.reads):
                if name not in spreads:
                    values = rows.batch.columns[name][reached]
                    spreads[name] = _spread(kind, values, rows.outcomes.groups[reached])
    return spreads


def _spread(kind: Kind, values: np.ndarray, groups: np.ndarray) -> Spread:
    if kind == "text":
        values = np.array([len(text.split()) or np.nan for text in values], float)
    if kind == "category":
        counts = common_levels(values, groups)
        # Ties go by name. The counts come in a set's order, which differs between processes.
        commonest = sorted(counts, key=lambda level: (-counts[level], level))[:_LEVELS]
        levels = tuple(level for level in commonest if level)
        bins = Spread(kind=kind, rows=len(values), levels=levels)
    else:
        known = np.sort(values[~np.isnan(values)])
        edges = np.unique(known[np.arange(1, _BINS) * len(known) // _BINS]) if len(known) else known
        bins = Spread(kind=kind, rows=len(values), edges=tuple(edges.tolist()))
    shares = (bins.count(values) / len(values)).round(6)
    return bins.model_copy(update={"shares": tuple(shares.tolist())})
