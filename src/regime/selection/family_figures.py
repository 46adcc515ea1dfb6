"""Measures each family on its own, for the verdict's comparison of them."""

import numpy as np
from pydantic import Field

from regime.runtime.stored import Stored
from regime.selection.candidates import Plan
from regime.selection.choice import ControllerChoice
from regime.selection.crossfit import CrossFit, standard_error
from regime.selection.picking import candidates

_DIGITS = 6  # those past single precision vary with the processor, and would change dvc.lock


class FamilyFigures(Stored):
    level: int = Field(serialization_alias="class")
    loss: float
    sd: float  # the standard error of the loss
    needs: tuple[str, ...]

    @classmethod
    def of(cls, plan: Plan, loss: float, error: float) -> "FamilyFigures":
        return cls(
            level=plan.level,
            loss=round(loss, _DIGITS),
            sd=round(error, _DIGITS),
            needs=plan.moves[-1].needs,
        )


def family_figures(choice: ControllerChoice, chosen_loss: float) -> dict[str, FamilyFigures]:
    """Return the figures of the chosen plan, each fixed action and each candidate, by name.

    A candidate's are out of fold, but the best of them is still best in hindsight. They replace those
    of the chosen plan if it has the same name, so that like is compared with like.
    """
    outcomes = choice.table.outcomes
    evidence = choice.evidence
    chosen = choice.pick.plan
    chosen_error = float(standard_error(evidence.results.loss(choice.weights), evidence.outcomes))
    figures = {chosen.name: FamilyFigures.of(chosen, chosen_loss, chosen_error)}

    fixed_losses = choice.losses.mean(axis=0)
    fixed_errors = standard_error(choice.losses.T, outcomes)
    for action, loss, error in zip(outcomes.actions, fixed_losses, fixed_errors, strict=True):
        plan = Plan.always(action)
        figures[plan.name] = FamilyFigures.of(plan, loss, error)

    best = outcomes.actions.index(choice.best_fixed)
    learned = choice.shortlist.rows
    crossfit = CrossFit(choice.shortlist, choice.weights, best)
    effects, plans, _ = candidates(crossfit, choice.request.steps)
    saved = crossfit.measured_saving(effects)
    losses = choice.losses[:, best].mean() - saved.mean(axis=1, dtype=float)
    errors = standard_error(choice.losses[learned.at, best] - saved, learned.outcomes)
    # The worst come first, so that of two with one name the better is kept.
    for index in np.argsort(-losses, kind="stable"):
        plan = plans[index]()
        figures[plan.name] = FamilyFigures.of(plan, float(losses[index]), float(errors[index]))
    return figures
