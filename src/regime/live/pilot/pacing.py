"""Decides how much to sample, and for which rungs.

Money is counted in calls to the baseline: 1 is what the baseline costs on an average request.
"""

import math
from typing import NamedTuple

from regime.gateway.orders import FAST, FIRST_TEST, LEARNING_ROWS
from regime.gateway.settings import Settings
from regime.live.pilot.memory import Memory
from regime.live.pilot.trial import LadderTrial

# The share of requests that is sampled only to watch.
LEAST_WATCHING = 0.004
_MOST_WATCHING = 0.02
_WATCHING_SAMPLES = 500  # over the requests since it last learned, which gives the rate in between
_SUSPICION_SAMPLES = 100  # that are asked for at once, to settle whether things have got worse

_PAYBACK_DAYS = 365  # within which sampling must repay itself
_LOOK_AHEAD = 100_000  # requests that a saving is expected to last, or as many as there have been
_TRIAL_WARM_UP = 300  # samples of a test, before its pace goes by what they show
# A new model gets the benefit of the doubt: someone thought well of it, and its samples are thin.
_NEWCOMER_OPTIMISM = 2.0  # standard errors
_WINDOW_OPTIMISM = 1.0  # standard errors, since a rung that is left out can show nothing more
_WINDOW_AHEAD = 2  # times the look ahead, within which a rung must be worth testing to stay in
_FEWEST_COMPARED = 20  # samples, before the models' prices are believed
_TAKEN_OVER = 0.5  # of the traffic
_PAIRS_READY = 100  # a round of `regime label`

# As traffic grows, the pilot learns again from more samples.
_MORE_ROWS = 4  # times as many
_MOST_ROWS = 8000
_AFFORDABLE = 0.03  # of the bill since it last learned


class Pace(NamedTuple):
    """How fast to sample now, and why."""

    rate: float
    quota: int  # the samples wanted at that rate
    waiting: str  # for what, in words
    paused: str = ""  # why it does not learn
    urgent: bool = False  # the samples are for the alarm's sake
    bill_share: float | None = None  # of the rung that they are to pass

    @classmethod
    def fast(cls, samples: float, waiting: str) -> "Pace":
        """Ask for just over this many samples, at the fast rate. `waiting` says what for."""
        return cls(FAST, int(samples) + 1, waiting)


class Prospect(NamedTuple):
    """A rung whose saving would repay the samples that it still needs."""

    rung: int
    samples: float
    bill_share: float


def watching_rate(memory: Memory) -> float:
    """Give the share of requests to sample only to watch.

    It falls with time, since a fall in accuracy is likeliest while the controller and its traffic
    are new.
    """
    if not memory.serving:
        return 0.0
    age = max(memory.requests - memory.history.learned_at, 1)
    return min(max(_WATCHING_SAMPLES / age, LEAST_WATCHING), _MOST_WATCHING)


def pace(memory: Memory, trial: LadderTrial | None, route: Settings) -> Pace:
    """Choose the pace. An alarm that is close to ringing comes first, then learning, labels and testing."""
    settling = "more samples, since the latest look worse than the goal allows"
    if memory.serving and memory.serving.suspected:
        return Pace.fast(_SUSPICION_SAMPLES, settling)._replace(urgent=True)
    if memory.held_off:
        reason = "all requests showed a fault that the samples had not"
        waiting = f"{memory.held_off:,} more requests, since {reason}"
        return Pace(watching_rate(memory), 0, waiting, reason)
    if memory.wanted:
        return _learning_pace(memory, route)
    testing = _testing_pace(memory, trial) if trial else None
    if trial and trial.ladder.percents and (labelling := _labelling_pace(memory, testing)):
        return labelling
    if testing:
        return testing
    if trial and not memory.serving and _held_back(trial):
        return Pace.fast(_SUSPICION_SAMPLES, settling)
    return Pace(watching_rate(memory), 0, _why_idle(memory, trial))


def target(memory: Memory, trial: LadderTrial) -> int | None:
    """Choose the boldest rung that may ever be worth its samples. Bolder ones are not paid for."""
    if memory.gathering.newcomers and memory.wanted and not memory.pause.announced:
        return None  # these samples are kept thin, and their ladder will replace this one
    open_rungs = trial.open
    if not open_rungs:
        return None
    if trial.tally.samples < _TRIAL_WARM_UP or trial.ladder.goal.minimise != "bill":
        return open_rungs[-1]
    horizon = _WINDOW_AHEAD * _look_ahead(memory)
    optimism = _NEWCOMER_OPTIMISM if newcomer_waits(memory, trial) else _WINDOW_OPTIMISM
    prospects = _prospects(memory, trial, horizon, optimism, free_rate=0)
    return prospects[-1].rung if prospects else None


def affordable_rows(memory: Memory) -> int:
    """Give the number of samples to learn again from, if the traffic can pay for them; or else 0."""
    rows = min(max(_MORE_ROWS * len(memory.gathered), LEARNING_ROWS), _MOST_ROWS)
    each = max(memory.gathering.costs.each, 1) + max(memory.history.costs.each, 1)
    bill = (memory.requests - memory.history.learned_at) * memory.bill_share
    return rows if rows * each < _AFFORDABLE * bill else 0


def newcomer_waits(memory: Memory, trial: LadderTrial | None) -> bool:
    """Whether the latest ladder was made for a new model that does not yet have most of the traffic."""
    newcomers = set(memory.gathering.newcomers)
    if not newcomers:
        return False
    if not (trial and memory.serving and memory.serving.ladder == trial.ladder.number):
        return True
    branches = trial.ladder.branches[memory.serving.rung]
    return sum(share for share, branch in branches if branch.reachable & newcomers) <= _TAKEN_OVER


def _held_back(trial: LadderTrial) -> bool:
    """Whether the furthest rung that has passed is not served, because its latest samples look bad."""
    furthest = trial.climb.furthest
    return furthest is not None and trial.climb.rungs[furthest].suspected


def _why_idle(memory: Memory, trial: LadderTrial | None) -> str:
    """Say what an idle pilot is waiting for, in words that follow "waiting for"."""
    if trial and trial.ladder.percents:
        return "nothing: more labels would not certify a much larger share"
    if memory.serving:
        return "more traffic, before a cheaper controller is worth testing"
    return "more traffic, to learn again: nothing cheaper seems to meet the goal"


def _learning_pace(memory: Memory, route: Settings) -> Pace:
    """Sample fast until there are enough samples to learn from, unless learning should pause."""
    rows_left = memory.wanted - len(memory.gathered)
    if reason := _why_not_to_learn(memory, route, rows_left):
        return Pace(watching_rate(memory), 0, f"a change, since {reason}", reason)
    waiting = f"{rows_left:,} more graded samples to learn from"
    if not route.grader:
        waiting += ", by /v1/feedback or `regime label`, since there is no `grader`"
    if memory.serving or memory.gathering.newcomers:
        return Pace.fast(rows_left, waiting)
    # The test can then begin on samples that were drawn before the pilot looked again.
    return Pace.fast(rows_left + FIRST_TEST, waiting)


def _why_not_to_learn(memory: Memory, route: Settings, rows_left: int) -> str:
    """Say why learning should pause, or return an empty string.

    It pauses if it is stuck, or would lose money even if the cheapest model were good enough for
    everything.
    """
    if memory.gathering.stuck:
        return memory.gathering.stuck.reason
    costs = memory.gathering.costs
    learns_for_accuracy = route.asked.budget is not None and memory.serving
    if learns_for_accuracy or costs.compared < _FEWEST_COMPARED or not costs.full:
        return ""
    saving = memory.bill_share - costs.cheapest / costs.full
    new_cost_of_watching = 0 if memory.serving else LEAST_WATCHING * costs.each
    if saving <= new_cost_of_watching:
        if memory.gathering.newcomers:
            return ""  # its few samples are let in, so that the pilot can move on
        return "no model is enough cheaper to pay for watching it"
    outlay = (rows_left + _TRIAL_WARM_UP) * costs.each
    if memory.daily is not None and saving * memory.daily * _PAYBACK_DAYS < outlay:
        return f"at {memory.daily:,.1f} requests a day, the traffic is too thin to repay the sampling within a year"
    return ""


def _testing_pace(memory: Memory, trial: LadderTrial) -> Pace | None:
    """Sample fast while the test is new, or a rung's saving would repay its samples; or give None.

    Under a budget, later rungs cost more, so only the first rung to serve saves anything.
    """
    if not trial.open:
        return None
    seen = trial.tally.samples
    if seen < _TRIAL_WARM_UP:
        waiting = f"about {_TRIAL_WARM_UP - seen:,} more samples to test the ladder on"
        return Pace.fast(FIRST_TEST - seen, waiting)
    optimism = _NEWCOMER_OPTIMISM if newcomer_waits(memory, trial) else 0.0
    prospects = _prospects(memory, trial, _look_ahead(memory), optimism, watching_rate(memory))
    if not prospects:
        return None
    _, samples, bill_share = prospects[0]
    waiting = f"about {samples:,.0f} more samples"
    pace = Pace.fast(min(max(samples, _TRIAL_WARM_UP), FIRST_TEST), waiting)
    return pace._replace(bill_share=bill_share)


def _labelling_pace(memory: Memory, testing: Pace | None) -> Pace | None:
    """Choose a pace that keeps pairs of answers ready for people to label.

    Returns None unless more labels would certify a larger share.
    """
    labels = memory.labels
    if not labels.wanted:
        return None
    waiting = (
        f"about {labels.wanted:,} more labels from `regime label`, to give the cheaper controller "
        f"{labels.next_percent}% of the requests"
    )
    if testing:
        return testing._replace(waiting=waiting)
    if labels.unlabelled < min(labels.wanted, _PAIRS_READY):
        return Pace.fast(_PAIRS_READY, waiting)
    return Pace(watching_rate(memory), 0, waiting)


def _look_ahead(memory: Memory) -> float:
    """Give the number of requests for which a saving is expected to last."""
    within_payback = _PAYBACK_DAYS * (memory.daily or math.inf)
    return min(max(_LOOK_AHEAD, memory.requests), within_payback)


def _prospects(
    memory: Memory, trial: LadderTrial, horizon: float, optimism: float, free_rate: float
) -> list[Prospect]:
    """List the rungs that would repay their samples within `horizon` requests, in order.

    Each rung is taken to be `optimism` standard errors better than it has been. `free_rate` is the
    share of requests that is sampled anyway, to watch, and so would pass a rung in the end.
    """
    climb = trial.climb
    bill_now = memory.bill_share
    if climb.furthest is not None:
        # What conversations add to the real bill, they would add to the next rung's too.
        bill_now = min(bill_now, climb.rungs[climb.furthest].estimate.bill_share)
    needed = climb.rows_to_pass(trial.delta, optimism)
    prospects = []
    for at in trial.open:
        bill_share = climb.rungs[at].estimate.bill_share
        requests_gained = horizon
        if free_rate:
            requests_gained = min(horizon, needed[at] / free_rate)
        if (bill_now - bill_share) * requests_gained > needed[at] * memory.history.costs.each:
            prospects.append(Prospect(at, float(needed[at]), bill_share))
    return prospects
