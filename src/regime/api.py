"""`regime.select` and `regime.evaluate`, and what they return. The commands call these too."""

import copy
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from regime import storage
from regime.errors import InputError
from regime.evaluation.fresh import EvaluationFile, evaluate_on
from regime.parallel import one_thread
from regime.runtime.conditions import Conditions
from regime.runtime.controller import Controller, summary_of
from regime.runtime.limits import Latency, Protect, Share
from regime.runtime.names import ABSTAIN
from regime.runtime.pairwise import as_grades, as_scores
from regime.selection import choice, split
from regime.selection.candidates import MOST_STEPS
from regime.selection.curves import curves
from regime.selection.diagnostics import measure_signals
from regime.selection.request import Request, delta_problems, unit_problems
from regime.selection.verdict import conclude
from regime.table.outcomes import load_outcomes, recorded
from regime.table.reading import read_table

Table: TypeAlias = pd.DataFrame | str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Verdict:
    _document: dict[str, Any]
    controller: Controller | None  # the paper's protocol makes none
    _explore: Callable[[], dict[str, Any]] | None = None  # slow, and only the report wants it
    _title: str = "a table"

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
        """verdict.json"""
        return copy.deepcopy(self._document)

    def save(self, folder: str | os.PathLike[str], *, command: str | None = None) -> list[str]:
        """Write verdict.json, report.html and controller.json, all or none. Returns the names written.

        `command` is shown in the report as what made it.
        """
        from regime.report.page import Results, render

        results = Results(self._title, self._document, self._curves, command=command)
        texts = {
            "verdict.json": storage.json_text(self._document),
            "report.html": render(results),
            "controller.json": self.controller.to_json() if self.controller else None,
        }
        storage.write_together(Path(folder), texts)
        return [name for name, text in texts.items() if text]

    @cached_property
    def _curves(self) -> dict[str, Any] | None:
        return self._explore() if self._explore else None

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the report's curves, and not the table that they are worked out from."""
        return {**vars(self), "_curves": self._curves, "_explore": None}

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        from regime.report.notebook import verdict_html

        return verdict_html(self._document, self._curves)

    def __repr__(self) -> str:
        family, gain = self._document["chosen"]["family"], self._document["gain"]["estimate"]
        lead = f"gain {gain:+.3f}"
        if goal := self._document.get("goal"):
            lead = f"{goal['bill_share']['estimate']:.0%} of the bill"
        return f"<Verdict {family}, {lead}, certified {self.certified}>"


@dataclass(frozen=True, repr=False)
class Evaluation:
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
        """evaluation.json"""
        return self._document.model_dump(mode="json")

    def save(self, folder: str | os.PathLike[str]) -> None:
        storage.write_json(Path(folder, "evaluation.json"), self.to_dict())

    def _repr_html_(self) -> str:
        from regime.report.evaluation import assess
        from regime.report.page import render_box

        return render_box(assess(self.to_dict()), self._document.notes)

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
    check_options(protocol, families, auto_pick, delta, jobs)
    request = Request.parse(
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
    if protocol == "paper" and request != Request(request.weights, delta=delta):
        raise InputError(
            "goals, baselines, steps, cost units and trust belong to the default protocol"
        )
    source = table if isinstance(table, pd.DataFrame) else Path(table)
    title = source.name if isinstance(source, Path) else "a table"
    if protocol == "paper":
        compare_answers = bool(compare_answers)
    outcomes = load_outcomes(
        source, abstain=abstain and not request.limit, compare_answers=compare_answers
    )
    if protocol == "paper":
        from regime.paper.families.added import AddedFamily
        from regime.paper.protocol import evaluate as by_the_paper
        from regime.table.loss import Losses

        losses = Losses.of(outcomes, request.weights)
        added = [AddedFamily.of(name, regressor) for name, regressor in (families or {}).items()]
        by_paper = by_the_paper(outcomes, losses, added=added, auto_pick=auto_pick, jobs=jobs)
        return Verdict(by_paper, None, None, title)

    outcomes, request = request.on(outcomes)
    with one_thread():
        chosen = choice.choose(choice.SplitTable(outcomes), request)
        measured = measure_signals(outcomes)
        document, controller = conclude(chosen, measured)
    explore = one_thread()(partial(curves, chosen, measured.score))
    return Verdict(document.to_dict(), controller, explore, title)


def evaluate(
    controller: Controller | str | os.PathLike[str],
    table: Table,
    *,
    delta: float = 0.05,
    cost_unit: float | None = None,
    against: Controller | str | os.PathLike[str] | None = None,
) -> Evaluation:
    """How a stored controller does on an outcome table that it was not made from.

    `against` is another, such as the deployed one, to compare it with on the same rows.
    """
    if problems := [*delta_problems(delta), *unit_problems(cost_unit)]:
        raise InputError(*problems)
    path = None if isinstance(controller, Controller) else Path(controller)
    controller = controller if isinstance(controller, Controller) else Controller.load(controller)
    verdict = summary_of(path, controller)
    frame = table if isinstance(table, pd.DataFrame) else read_table(Path(table))
    deployed = against if isinstance(against, Controller | None) else Controller.load(against)
    abstain = _adds_abstain(controller, verdict) or bool(
        deployed and _adds_abstain(deployed, summary_of(None, deployed))
    )
    outcomes = load_outcomes(frame, abstain=abstain)
    made = recorded(frame if table is frame else Path(table))
    trained = controller.file.conditions
    made = made or Conditions(against=trained.against, better_offsets=trained.better_offsets)
    certificate = controller.certificate
    promised_losses_alone = certificate and certificate.counts_losses_alone
    if promised_losses_alone and made.better_offsets and made.against in outcomes.actions:
        reference = outcomes.correct[:, [outcomes.actions.index(made.against)]]
        grades = as_grades(outcomes.correct, reference)
        outcomes = replace(outcomes, correct=as_scores(grades, better_offsets=False))
        made = made.model_copy(update={"better_offsets": False})
    outcomes = replace(outcomes, cost_unit=cost_unit or outcomes.cost_unit, conditions=made)
    return Evaluation(evaluate_on(controller, outcomes, frame, delta, verdict, deployed))


def _adds_abstain(controller: Controller, verdict: dict[str, Any]) -> bool:
    """Not if its training table had that action with outcomes of its own, as under a goal it must have."""
    trained = verdict.get("fixed", {}).get(ABSTAIN, {})
    own = controller.goal or any(trained.get(key) for key in ("accuracy", "risk", "cost"))
    return ABSTAIN in controller.actions and not own


def check_options(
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
