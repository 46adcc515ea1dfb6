"""Fits a new table to a stored controller, whose actions may have another order or spelling."""

from collections.abc import Collection
from dataclasses import replace

from regime.errors import InputError
from regime.runtime.controller import Controller
from regime.runtime.names import ABSTAIN, match_key
from regime.table.outcomes import Outcomes


def aligned(controller: Controller, outcomes: Outcomes, unread: Collection[str] = ()) -> Outcomes:
    """Return the table with only the controller's sources, in its order and spelling.

    The table may lack the actions in `unread`. Their columns are then mere filler.
    """
    place = {match_key(source): index for index, source in enumerate(outcomes.sources)}
    present = {match_key(action) for action in (*outcomes.actions, *unread)}
    probes = tuple(source for source in controller.sources if source not in controller.actions)
    missing = [f"{name}.correct" for name in controller.actions if match_key(name) not in present]
    missing += [f"{probe}.*" for probe in probes if match_key(probe) not in place]
    if missing:
        raise InputError(
            *(
                f"column {name}: missing; evaluating needs the outcomes of every action and source "
                "that the controller has"
                for name in missing
            )
        )
    actions = [place.get(match_key(action), 0) for action in controller.actions]
    sources = actions + [place[match_key(probe)] for probe in probes]
    return replace(
        outcomes,
        actions=controller.actions,
        probes=probes,
        direct=0,
        correct=outcomes.correct[:, actions],
        risk=outcomes.risk[:, actions],
        source_cost=outcomes.source_cost[:, sources],
        seconds=None if outcomes.seconds is None else outcomes.seconds[:, sources],
        first_token=None if outcomes.first_token is None else outcomes.first_token[:, sources],
    )


def unknown_actions(controller: Controller, outcomes: Outcomes) -> list[str]:
    """Return the table's actions that `aligned` leaves out, other than abstaining."""
    known = {match_key(action) for action in controller.actions}
    return [name for name in outcomes.actions if match_key(name) not in known and name != ABSTAIN]
