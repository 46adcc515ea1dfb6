"""Upgrades a state.json of format 1, which also held what the index now holds."""

import math
from collections import Counter
from typing import Any

import numpy as np

from regime.arrays import Floats
from regime.certification import alarms, climbing
from regime.certification.climbing import Climb, RungTally, WeightedSums
from regime.gateway.orders import orders_path
from regime.gateway.reading import Place, Reader
from regime.gateway.settings import Settings
from regime.live.pilot.books import Books, Lately, Totals
from regime.live.pilot.index import Index, Taken
from regime.live.pilot.memory import Memory
from regime.live.pilot.saved import GradingCosts, Queued, Saved
from regime.live.pilot.trial import Tally
from regime.live.pilot.watch import Alarms, ServingRecord
from regime.live.store import GradeStore

Document = dict[str, Any]

# The constants of format 1's test.
_STAKES = 0.6 / 2.0 ** np.arange(4)
_FIRST_RUNG = 0.8


def upgraded(document: Document, route: Settings, index: Index) -> Saved:
    """Convert a state.json of format 1, and fill the empty `index` from it."""
    memory = memory_of(document["memory"])
    for request in (*document["waiting"], *document["expected"], *document["gathered"]):
        index.add_drawn(request)
    for request, words in document["feedback"].items():
        for action, (when, correct) in words.items():
            index.add_feedback({"id": request, "action": action, "time": when, "correct": correct})
    index.put(
        Taken(id=request, place=Place(*place), wanted=list(correct), correct=correct)
        for request, (place, correct) in document["gathered"].items()
    )
    for batch in GradeStore([route.log]).batches():
        if batch.paid_by_pilot_of(route.name) and batch.name <= document["last_batch"]:
            index.add_batch(batch, dollars=0)  # they are in the opening totals

    reader = Reader(route.log)
    waiting = {}
    for request, (file, offset) in document["waiting"].items():
        record = reader.at(Place(file, offset))
        when = record["time"] if record else 0
        if not record or when >= document["memory"]["since"]:
            waiting[request] = Queued(when, Place(file, offset))

    books = _books(document["books"])
    orders = orders_path(route)
    return Saved(
        memory=memory,
        books=books,
        cursor=document["offsets"],
        era=memory.era,
        served=[memory.serving.controller] if memory.serving else [],
        waiting=waiting,
        grading_costs=GradingCosts(assigned=books.opening.grading),
        watched_until=orders.stat().st_mtime if orders.exists() else None,
        counts=document["counts"],
    )


def _books(books: Document) -> Books:
    """Convert the books. Format 1 kept dollars and no tokens, so its totals stand as they were."""
    correction = books["sample_true"] / books["sample_guessed"] if books["sample_guessed"] else 1

    def baseline_bill(served: Document) -> float:
        return float(served["on_baseline"] + served["guessed"] * correction)

    opening = Totals(
        requests=books["requests"],
        spend=books["spend"],
        sampling=books["sampling"],
        grading=books["grading"],
        baseline=baseline_bill(books),
    )
    lately = {
        controller: Lately(
            paid=served["spend"],
            baseline=baseline_bill(served),
            billed=served["requests"],
            answers=Counter(served["answers"]),
        )
        for controller, served in books["lately"].items()
    }
    return Books(
        opening=opening,
        lately=lately,
        followed=books["followed"],
        first_request=books["first"],
        days=books["days"],
        history=books["history"],
    )


def memory_of(old: Document) -> Memory:
    """Convert the memory. A ladder's test goes on where it was."""
    ladders = old["ladders"]
    tally = old["tally"] and _tally(old["tally"], share=1 / (ladders * (ladders + 1)))
    fields = {
        **{key: old[key] for key in ("terms", "models", "requests", "daily", "events")},
        "stage": _stage(old),
        "alarms": sum(event["kind"] == "alarm" for event in old["events"]),
        "gathering": {
            "wanted": old["wanted"],
            "ids": old["gathered"],
            "outclassed": old["outclassed"],
            "costs": old["learning"],
            "stuck": old["stuck"],
        },
        "history": {
            "count": ladders,
            "unspent": 1 / (ladders + 1),
            "learned_at": old["learned_at"],
            "costs": old["testing"],
        },
        "pause": {"announced": old["paused"]},
        "tally": tally,
        "serving": old["serving"] and _serving(old["serving"], tally, ladders),
    }
    return Memory.model_validate(fields)


def _stage(old: Document) -> str:
    """Work out the pilot's stage, which format 1 did not store."""
    if old["serving"]:
        return "serving"
    if old["tally"] and not old["wanted"]:
        return "testing"
    return "rolled_back" if old["rolled_back"] else "learning"


def _tally(old: Document, share: float) -> Tally:
    """Convert the state of a ladder's test. `share` is the ladder's part of delta."""
    count = len(old["passed"])
    constraints = len(old["slack"][0]) // 2
    rungs = []
    for at, part in enumerate(climbing.rung_shares(count, share, _FIRST_RUNG).tolist()):
        squares = np.array(old["squares"][at])
        wealth = _pooled_wealth(np.array(old["slack"][at]), squares)
        estimate = _estimate(old["totals"][at], old["heaviest"])
        rung = RungTally(
            share=part,
            passed=old["passed"][at],
            passed_with=wealth.min(),
            seen=estimate.rows,
            wealth=np.repeat(wealth[:, None], len(climbing.STAKES), axis=1),
            peak=wealth,
            squares=squares,
            weighted=old["weighted"][at][:constraints],
            weighted_squares=old["weighted_squares"][at][:constraints],
            alarm=alarms.quiet(constraints),
            estimate=estimate,
            unweighted=_unweighted(estimate),
        )
        rungs.append(rung)
    callers = _estimate(old["totals"][-1], old["heaviest"])
    return Tally(
        climb=Climb(rungs=rungs),
        testing=[at for at, rung in enumerate(rungs) if rung.passed or rung.undecided],
        callers=callers,
        samples=callers.rows,
    )


def _pooled_wealth(slack: Floats, squares: Floats) -> Floats:
    """Give the log of the mean wealth of format 1's bettors, from the sums that it stored.

    Wealth is the evidence that a rung keeps a limit, and `slack` sums the samples' leads over that
    limit. Each of today's bettors goes on from the result.
    """
    won = np.outer(slack, _STAKES) + np.outer(squares, np.log1p(-_STAKES) + _STAKES)
    return np.logaddexp.reduce(won, axis=1) - math.log(len(_STAKES))


def _estimate(totals: list[float], heaviest: float) -> WeightedSums:
    """Convert format 1's list of a rung's running sums."""
    names = ("rows", "weight", "change", "change_squares", "cost", "baseline_cost")
    return WeightedSums.model_validate(dict(zip(names, totals, strict=True), heaviest=heaviest))


def _unweighted(estimate: WeightedSums) -> WeightedSums:
    """Stand in for the unweighted sums, which format 1 lacks, by scaling its weights to a mean of 1."""
    scale = estimate.rows / (estimate.weight or 1)
    return WeightedSums(
        rows=estimate.rows,
        weight=estimate.rows,
        change=estimate.change * scale,
        change_squares=estimate.change_squares * scale**2,
    )


def _serving(old: Document, tally: Tally | None, ladders: int) -> ServingRecord:
    """Convert the record of the controller that serves, with the state of its alarm."""
    wealth = np.array(old["alarm"])
    if old["floor"] is None:  # it had a row for the floor only while there was one
        wealth = np.vstack([wealth, alarms.quiet(1)])
    tested_on = 0
    if tally and old["ladder"] == ladders:
        tested_on = tally.climb.rungs[old["rung"]].estimate.rows
    kept = ("controller", "ladder", "rung", "bill_share", "accuracy_change", "floor")
    return ServingRecord(
        **{key: old[key] for key in kept},
        tested_on=tested_on,
        cap=old["dearest"],
        alarms=Alarms(samples=wealth, requests=alarms.quiet(len(wealth))),
    )
