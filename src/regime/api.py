"""`regime.select` and `regime.evaluate`, and what they return. The commands call these too.

Pages and charts are imported only where they are shown, so that a plain call does not wait for them.
"""

import copy
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import pandas as pd

from regime import storage
from regime.errors import InputError
from regime.parallel import one_thread
from regime.report.notes.evaluation import evaluation_file
from regime.report.notes.verdict import verdict_file
from regime.runtime.conditions import Conditions
from regime.runtime.controller import Controller, summary_of
from regime.runtime.limits import Latency, Protect, Share
from regime.runtime.names import ABSTAIN
from regime.runtime.pairwise import as_grades, as_scores
from regime.selection import choice, split
from regime.selection.candidates import MOST_STEPS
from regime.selection.curves import curves
from regime.selection.diagnostics import measure_signals
from regime.selection.evaluation.new_table import EvaluationFile, evaluate_on
from regime.selection.request import SelectionRequest, delta_problems, unit_problems
from regime.selection.verdict import conclude
from regime.table.outcomes import Outcomes, load_outcomes, recorded
from regime.table.reading import read_table

if TYPE_CHECKING:
    from regime.report.documents.curves import VerdictCurves

Table: TypeAlias = pd.DataFrame | str | os.PathLike[str]
_UNTITLED = "a table"


@dataclass(frozen=True, repr=False)
class Verdict:
    """What `select` concludes, and the controller that it delivers."""

    _document: dict[str, Any]  # verdict.json, of either protocol
    controller: Controller | None  # the paper's protocol makes none
    _make_curves: Callable[[], dict[str, Any]] | None = None  # slow, and only the report wants them
    _title: str = _UNTITLED

    @property
    def certified(self) -> bool | None:
        """Whether it surely meets its goal, or beats every fixed action. None under the paper's protocol."""
        certified: bool | None = self._document["certified"]
        return certified

    @property
    def seed_losses(self) -> pd.DataFrame:
        """Each family's loss, with a row for each seed that split the table.

        The paper's protocol has five seeds. The default one splits once, so it has one.
        """
        families = self._document["families"]
        if self._document["protocol"] == "paper":
            seeds = self._document["seeds"]
            losses = {name: score["by_seed"] for name, score in families.items()}
        else:
            seeds = [split.SEED]
            losses = {name: [score["loss"]] for name, score in families.items()}
        return pd.DataFrame(losses, pd.Index(seeds, name="seed"))

    def to_dict(self) -> dict[str, Any]:
        """Return the contents of verdict.json."""
        return copy.deepcopy(self._document)

    def save(self, folder: str | os.PathLike[str], *, command: str | None = None) -> list[str]:
        """Write verdict.json, report.html and controller.json, all or none. Returns the names written.

        `command` is shown in the report as what made it.
        """
        from regime.report.documents.verdict import read_verdict
        from regime.report.page import ReportContents, render

        verdict = read_verdict(self._document)
        results = ReportContents(self._title, verdict, self._read_curves(), command=command)
        texts = {
            "verdict.json": storage.json_text(self._document),
            "report.html": render(results),
            "controller.json": self.controller.to_json() if self.controller else None,
        }
        storage.write_together(Path(folder), texts)
        return [name for name, text in texts.items() if text]

    @cached_property
    def _curves(self) -> dict[str, Any] | None:
        """The contents of curves.json. A pickle holds them in this form, which any release reads."""
        return self._make_curves() if self._make_curves else None

    def _read_curves(self) -> "VerdictCurves | None":
        from regime.report.documents.curves import VerdictCurves

        return VerdictCurves.model_validate(self._curves) if self._curves else None

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the report's curves, and not the table that they are worked out from."""
        return {**vars(self), "_curves": self._curves, "_make_curves": None}

    def _repr_html_(self) -> str:
        """Return what a notebook shows."""
        from regime.report.documents.verdict import read_verdict
        from regime.report.notebook import verdict_html

        return verdict_html(read_verdict(self._document), self._read_curves())

    def __repr__(self) -> str:
        family = self._document["chosen"]["family"]
        if goal := self._document.get("goal"):
            result = f"{goal['bill_share']['estimate']:.0%} of the bill"
        else:
            result = f"gain {self._document['gain']['estimate']:+.3f}"
        return f"<Verdict {family}, {result}, certified {self.certified}>"


@dataclass(frozen=True, repr=False)
class Evaluation:
    """What `evaluate` finds of a stored controller on a new table."""

    _document: EvaluationFile

    @property
    def certified(self) -> bool:
        """Whether, on this table, it surely meets its goal, or beats every fixed action."""
        return self._document.certified

    @property
    def figures(self) -> EvaluationFile:
        """The keys of evaluation.json, as attributes."""
        return self._document

    def to_dict(self) -> dict[str, Any]:
        """Return the contents of evaluation.json."""
        return self._document.model_dump(mode="json")

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write evaluation.json."""
        storage.write_json(Path(folder, "evaluation.json"), self.to_dict())

    def _repr_html_(self) -> str:
        """Return what a notebook shows."""
        from regime.report.documents.verdict import ReportedEvaluation
        from regime.report.notebook import evaluation_html

        return evaluation_html(ReportedEvaluation.of(self._document))

    def __repr__(self) -> str:
        return f"<Evaluation accuracy {self._document.accuracy:.1%}, certified {self.certified}>"


def select(
    table: Table,
    weights: Iterable[float] | str | None = None,
    *,
    max_drop: Share | None = None,
    budget: Share | None = None,
    baseline: str | None = None,
    protect: Protect | None = None,
    max_latency: Latency | None = None,
    best_guess: bool = False,
    steps: int = MOST_STEPS,
    cost_unit: float | None = None,
    compare_answers: bool | None = None,
    trust: str | Iterable[str] = (),
    protocol: str = "default",
    families: Mapping[str, Any] | None = None,
    auto_pick: bool = False,
    abstain: bool = True,
    delta: float = 0.05,
    jobs: int = -1,
) -> Verdict:
    """Say which controller an outcome table supports, and fit it.

    Ask for the cheapest one whose accuracy is at most `max_drop` below the `baseline` action's, or
    for the most accurate one within a `budget`, a share of the baseline's bill. `best_guess`
    delivers a better one that seems to meet the goal but is not certified. Without a goal, the
    `weights` of correctness, risk and cost decide, and `abstain` adds that action.

    A goal may also `protect` segments, as {"input.topic=law": 0.01, "input.tier": 0.05}: that one, and
    each level of that category, may lose so much at most. `max_latency` is the seconds within which
    95% of requests must be answered, or other percentiles' as {"p50": 1.5}.

    A controller takes at most `steps` decisions. `cost_unit` is the dollars that a cost of 1 stands
    for. Agreement between models' answers is a signal, unless `compare_answers` is false. A signal
    that looks like a leak is left out, unless `trust` names it. Certificates hold with confidence
    1 − `delta`.

    `families`, `auto_pick` and `jobs`, the number of processes, belong to `protocol="paper"`.
    `families` names scikit-learn regressors. Each joins the paper's pool in class Π2, and predicts
    each action's loss.
    """
    _check_options(protocol, families, auto_pick, delta, jobs)
    request = SelectionRequest.parse(
        weights,
        delta=delta,
        steps=steps,
        max_drop=max_drop,
        budget=budget,
        baseline=baseline,
        protect=protect,
        max_latency=max_latency,
        best_guess=best_guess,
        cost_unit=cost_unit,
        trust=trust,
    )
    if protocol == "paper" and request != SelectionRequest(request.weights, delta=delta):
        raise InputError(
            "goals, baselines, steps, cost units and trust belong to the default protocol"
        )
    source = table if isinstance(table, pd.DataFrame) else Path(table)
    title = source.name if isinstance(source, Path) else _UNTITLED
    if protocol == "paper":  # which compares answers only if it is asked to
        compare_answers = bool(compare_answers)
    outcomes = load_outcomes(
        source, abstain=abstain and not request.limit, compare_answers=compare_answers
    )
    if protocol == "paper":
        document = _by_paper_protocol(outcomes, request, families or {}, auto_pick, jobs)
        return Verdict(document, controller=None, _title=title)
    return _by_default_protocol(outcomes, request, title)


def _by_default_protocol(outcomes: Outcomes, request: SelectionRequest, title: str) -> Verdict:
    outcomes, request = request.on(outcomes)
    with one_thread():
        chosen = choice.choose(choice.SplitTable(outcomes), request)
        measured = measure_signals(outcomes)
        conclusion = conclude(chosen, measured)
    on_one_thread = one_thread()
    make_curves = on_one_thread(partial(curves, chosen, measured.score))
    return Verdict(verdict_file(conclusion).to_dict(), conclusion.controller, make_curves, title)


def _by_paper_protocol(
    outcomes: Outcomes,
    request: SelectionRequest,
    families: Mapping[str, Any],
    auto_pick: bool,
    jobs: int,
) -> dict[str, Any]:
    """Return the contents of the paper's verdict.json."""
    from regime.paper import protocol
    from regime.paper.families.added import AddedFamily
    from regime.report.notes.paper import paper_verdict
    from regime.table.loss import Losses

    losses = Losses.of(outcomes, request.weights)
    added = [AddedFamily.of(name, regressor) for name, regressor in families.items()]
    results = protocol.evaluate(outcomes, losses, added=added, auto_pick=auto_pick, jobs=jobs)
    return paper_verdict(results)


def evaluate(
    controller: Controller | str | os.PathLike[str],
    table: Table,
    *,
    delta: float = 0.05,
    cost_unit: float | None = None,
    against: Controller | str | os.PathLike[str] | None = None,
) -> Evaluation:
    """Measure a stored controller on an outcome table that it was not made from.

    `against` is another, such as the deployed one, to compare it with on the same rows.
    """
    problems = [*delta_problems(delta), *unit_problems(cost_unit)]
    if problems:
        raise InputError(*problems)
    controller_path = None if isinstance(controller, Controller) else Path(controller)
    controller = _loaded(controller)
    summary = summary_of(controller_path, controller)
    source = table if isinstance(table, pd.DataFrame) else Path(table)
    frame = read_table(source) if isinstance(source, Path) else source
    deployed = None if against is None else _loaded(against)

    abstain = _needs_abstain_added(controller, summary)
    if deployed and not abstain:
        abstain = _needs_abstain_added(deployed, summary_of(None, deployed))
    outcomes = load_outcomes(frame, abstain=abstain)
    outcomes = _graded_as_certified(outcomes, recorded(source), controller)
    outcomes = replace(outcomes, cost_unit=cost_unit or outcomes.cost_unit)
    figures, caveats = evaluate_on(controller, outcomes, frame, delta, summary, deployed)
    return Evaluation(evaluation_file(figures, caveats))


def _loaded(controller: Controller | str | os.PathLike[str]) -> Controller:
    return controller if isinstance(controller, Controller) else Controller.load(controller)


def _needs_abstain_added(controller: Controller, summary: dict[str, Any]) -> bool:
    """Whether the controller may abstain, and its training table had no outcomes for that.

    Under a goal `select` never adds that action, so there the table must have had it.
    """
    if ABSTAIN not in controller.actions or controller.goal:
        return False
    in_training = summary.get("fixed", {}).get(ABSTAIN, {})
    return not any(in_training.get(figure) for figure in ("accuracy", "risk", "cost"))


def _graded_as_certified(
    outcomes: Outcomes, conditions: Conditions | None, controller: Controller
) -> Outcomes:
    """Count the table's grades as the controller's certificate counted them.

    A table that does not record its `conditions` is taken to be graded as the training table was.
    If the certificate counted losses alone, a better answer in this table offsets nothing either.
    """
    if not conditions:
        trained = controller.file.conditions
        conditions = Conditions(against=trained.against, better_offsets=trained.better_offsets)
    counts_losses_alone = controller.certificate and controller.certificate.counts_losses_alone
    if counts_losses_alone and conditions.better_offsets and conditions.against in outcomes.actions:
        reference = outcomes.correct[:, [outcomes.actions.index(conditions.against)]]
        grades = as_grades(outcomes.correct, reference)
        outcomes = replace(outcomes, correct=as_scores(grades, better_offsets=False))
        conditions = conditions.model_copy(update={"better_offsets": False})
    return replace(outcomes, conditions=conditions)


def _check_options(
    protocol: str, families: object, auto_pick: bool, delta: float, jobs: int
) -> None:
    problems = delta_problems(delta)
    if protocol not in ("default", "paper"):
        problems.append(f"protocol {protocol!r}: use default or paper")
    if auto_pick and protocol != "paper":
        problems.append("auto-pick belongs to the paper's protocol")
    if not isinstance(families, Mapping | None):
        problems.append('families: give each a name, as in {"knn": KNeighborsRegressor(25)}')
    elif families and protocol != "paper":
        problems.append('families belong to the paper\'s protocol: add protocol="paper"')
    if jobs == 0:
        problems.append("jobs 0: give a number of processes, or -1 for every core")
    if problems:
        raise InputError(*problems)
