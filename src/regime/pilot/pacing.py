"""How much to sample. Money here is in calls to the baseline, so that 1 is what a request costs today."""

import math
from typing import NamedTuple

from regime.gateway.orders import FAST, FIRST_TEST, LEARNING_ROWS
from regime.gateway.settings import Settings
from regime.pilot.memory import Memory
from regime.pilot.trial import Trial

LEAST, _MOST = 0.004, 0.02  # that is sampled only to watch
_YOUNG = 500  # samples' worth: over so many, the rate of watching falls to its least
_YEAR = 365  # days, within which sampling must repay itself
_LOOK_AHEAD = 50_000  # requests, or as many as there have been
_FIRST_LOOK = 300  # rows of a test, before its pace goes by what they show
# Only because it can afford to, it learns again at this many times the rows, up to the most.
_AGAIN, _MOST_ROWS = 4, 8000
_AFFORDS = 0.03  # of the bill since it last learned


class Pace(NamedTuple):
    rate: float
    quota: int  # the samples wanted at that rate
    waiting: str  # for what, in words
    paused: str = ""  # why it does not learn

    @classmethod
    def fast(cls, rows: float, waiting: str) -> "Pace":
        return cls(FAST, int(rows) + 1, waiting)


def watching(memory: Memory) -> float:
    """A fall is likeliest while the controller is new, and so is its traffic."""
    age = max(memory.requests - memory.learned_at, 1)
    return min(max(_YOUNG / age, LEAST), _MOST) if memory.serving else 0.0


def pace(memory: Memory, trial: Trial | None, route: Settings) -> Pace:
    if memory.suspicious:
        return Pace.fast(100, "more samples, since the latest look worse than the goal allows")
    if memory.wanted:
        return _learning(memory, route)
    if trial and trial.open and (testing := _testing(memory, trial)):
        return testing
    said = "more traffic, to learn again: nothing cheaper seems to meet the goal"
    if memory.serving:
        said = "more traffic, before a cheaper controller is worth testing. Meanwhile it watches this one"
    if trial and trial.tally.firsts < trial.seen.max() / 10:
        said = "more conversations: few samples open one. Let x-regime-session name a conversation, not a user"
    return Pace(watching(memory), 0, said)


def affords(memory: Memory) -> int:
    """The rows to learn again from, if the traffic can pay for them; or else 0."""
    rows = min(_AGAIN * max(len(memory.gathered), LEARNING_ROWS), _MOST_ROWS)
    each = max(memory.learning.each, 1) + max(memory.testing.each, 1)
    bill = (memory.requests - memory.learned_at) * memory.bill_share
    return rows if rows * each < _AFFORDS * bill else 0


def _learning(memory: Memory, route: Settings) -> Pace:
    left = memory.wanted - len(memory.gathered)
    for_accuracy = route.asked.budget is not None and memory.serving
    why = memory.stuck[1] if memory.stuck else "" if for_accuracy else _cannot_repay(memory, left)
    if why:
        return Pace(watching(memory), 0, f"a change, since {why}", paused=why)
    how = "" if route.grader else ", by /v1/feedback or `regime label`, since there is no `grader`"
    return Pace.fast(
        left + FIRST_TEST * (not memory.serving), f"{left:,} more graded samples to learn from{how}"
    )


def _cannot_repay(memory: Memory, rows: int) -> str:
    """Why not, even if the cheapest model turned out to be good enough for everything."""
    costs, daily = memory.learning, memory.daily
    if costs.compared < 20 or not costs.full:
        return ""
    saving = memory.bill_share - costs.cheapest / costs.full
    if saving <= LEAST * costs.each * (not memory.serving):
        return "no model is enough cheaper to pay for watching it"
    if daily is not None and saving * daily * _YEAR < (rows + _FIRST_LOOK) * costs.each:
        return f"at {daily:,.1f} requests a day, the traffic is too thin to repay the sampling within a year"
    return ""


def _testing(memory: Memory, trial: Trial) -> Pace | None:
    """Fast, if a rung's saving would repay its samples. Under a budget, only the first to serve saves."""
    if (seen := trial.seen[trial.open].max()) < _FIRST_LOOK:
        return Pace.fast(
            FIRST_TEST - seen, f"about {_FIRST_LOOK - seen:,.0f} more samples to test the ladder on"
        )
    now, anyway = memory.bill_share, watching(memory)
    if trial.furthest is not None:
        # What conversations add to its bill, they would add to the next's.
        now = min(now, trial.figures(trial.furthest).bill_share)
    ahead = min(max(_LOOK_AHEAD, memory.requests), _YEAR * (memory.daily or math.inf))
    for at in trial.open:
        rows, share = trial.rows_to_pass(at), trial.figures(at).bill_share
        # Watching would bring the rows in the end, so only the time until then is gained.
        gained = min(ahead, rows / anyway) if anyway else ahead
        if (now - share) * gained > rows * memory.testing.each:
            waiting = f"about {rows:,.0f} more samples, to pass a bill of {share:.0%}"
            return Pace.fast(min(max(rows, _FIRST_LOOK), FIRST_TEST), waiting)
    return None
