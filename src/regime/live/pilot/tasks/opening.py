"""Opening a route's store of tasks: the first time, as usual, or after its file was damaged."""

import sqlite3

from pydantic import ValidationError

from regime.gateway.settings import Settings
from regime.live.pilot.folder import Folder, is_damage
from regime.live.pilot.saved import state_path
from regime.live.pilot.tasks.memory import TaskBooks
from regime.live.pilot.tasks.store import TaskStore, set_aside
from regime.live.store import GradeStore


def open_store(route: Settings) -> TaskStore:
    """Open the route's store. A damaged one is set aside, and a new one takes its place."""
    try:
        return _open_or_start(route)
    except (sqlite3.Error, ValidationError) as error:
        if isinstance(error, sqlite3.Error) and not is_damage(error):
            raise
        aside = set_aside(route)
        store = _open_or_start(route)
        store.saved.say("outage", f"Its memory was damaged, and is set aside as {aside.name}.")
        return store


def _open_or_start(route: Settings) -> TaskStore:
    store = TaskStore(route)
    if not store.is_new:
        return store
    _carry_over(store)
    if route.asked.per:
        news = "The promise is for whole tasks, as the gateway's file asks."
    else:
        news = "The traffic has tool loops or builds on state, so the promise is for whole tasks."
    store.saved.say("start", news)
    return store


def _carry_over(store: TaskStore) -> None:
    """Copy in the books and the events of the time when the promise was for each answer."""
    route = store.route
    if not state_path(route).exists():
        return
    try:
        folder = Folder.open(route)
    except Exception as error:
        if is_damage(error):
            return  # the log is read again from its start
        raise
    folder.index.close()
    earlier = folder.saved
    totals = earlier.books.totals(route)
    # This marks the grades so far as read. What they cost is in the totals, which replace the books.
    store.add_batches(GradeStore([route.log]).batches())

    memory = store.saved
    memory.cursor = earlier.cursor
    memory.events = earlier.memory.events
    memory.alarms = earlier.memory.alarms
    memory.books = TaskBooks(
        requests=totals.requests,
        spend=totals.spend,
        sampling=totals.sampling,
        grading=totals.grading,
        saved=totals.baseline - totals.spend,
        answers=earlier.books.usage_by_model(),
        history=earlier.books.history,
    )
