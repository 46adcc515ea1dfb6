"""Compute each action's loss on each row, at the weights in force."""

from regime.pipeline.project import Project
from regime.runtime.pricing import Weights
from regime.table.loss import Losses
from regime.table.outcomes import load_outcomes


def run(project: Project, study: str) -> None:
    loss = project.params.loss
    outcomes = load_outcomes(project.table(study, "outcomes"), abstain=False)
    losses = Losses.of(outcomes, Weights.parse((loss.correct, loss.risk, loss.cost)))
    losses.save(project.table(study, "losses"), outcomes.actions)
