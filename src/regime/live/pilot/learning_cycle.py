"""When a pilot learns: it gathers samples, learns a ladder from them, and starts that ladder's test.

`learning.py` does the learning itself.
"""

import time

from regime.certification.climbing import ladder_share
from regime.gateway.orders import LEARNING_ROWS
from regime.live.pilot import gathering, learning, pacing
from regime.live.pilot.ladder import Ladder
from regime.live.pilot.life_state import LifeState
from regime.live.pilot.memory import SampleCosts, Stuck
from regime.live.pilot.rows import Samples
from regime.live.pilot.trial import LadderTrial, Tally

_FEWEST_UNSENT = 100  # samples without a protected signal, before it is taken to be misspelt


def retry_if_stuck(life: LifeState) -> None:
    """Begin to gather again, if gathering was paused as fruitless and the pause is over."""
    stuck = life.memory.gathering.stuck
    if stuck and time.time() > stuck.until:
        life.gather(life.memory.wanted, life.memory.gathering.newcomers)


def gather_again_if_due(life: LifeState, *, testing: bool) -> bool:
    """Begin to gather for a new ladder if there is a reason to, and return whether it has.

    Only longer conversations interrupt a ladder that is still `testing`.
    """
    memory = life.memory
    trial = life.trial
    if trial and trial.ladder.percents and (memory.serving or memory.labels.wanted):
        return False  # another candidate would need its own labels
    if trial and life.conversations.has_outgrown(trial.ladder.scope):
        life.gather()
        life.say("change", "Conversations are longer than those under test, so it learns again.")
    elif testing:
        return False
    elif pacing.newcomer_waits(memory, trial):
        life.gather()
        life.say(
            "ladder", "A plain mix leaves the new model little, so it learns from all the models."
        )
    elif rows := pacing.affordable_rows(memory):
        life.gather(rows)
        life.say("change", f"The traffic can now pay for learning again, from {rows:,} rows.")
    return bool(memory.wanted)


def keep(life: LifeState, samples: Samples) -> None:
    """Keep the usable samples. Learn once there are enough, and until then drop hopeless models.

    If no caller sends a signal that is to be protected, gathering pauses for a day instead.
    """
    state = life.memory.gathering
    kept = gathering.keep(state, samples.only(life.contenders))
    count = len(state.ids)
    enough = count >= state.wanted
    sift_due = count // gathering.SIFT_EVERY > (count - kept) // gathering.SIFT_EVERY
    if not kept or not (enough or sift_due):
        return
    gathered = life.gathered_samples()
    unsent = learning.unsent(gathered, life.asked) if len(gathered) >= _FEWEST_UNSENT else []
    if unsent:
        reason = f"no caller sends {unsent[0]}, which is to be protected"
        state.stuck = Stuck(time.time() + gathering.DAY, reason)
        del state.ids[-1]  # so that it has room to find one that does
    elif enough:
        state.stuck = None
        learn(life)
    elif len(gathered) >= gathering.SIFT_EVERY:  # files may have been deleted
        _drop_outclassed(life, gathered)


def learn(life: LifeState) -> None:
    """Learn a ladder from the gathered samples and start its test; or, failing that, gather again."""
    memory = life.memory
    history = memory.history
    samples = life.gathered_samples()
    newcomers = memory.gathering.newcomers
    fewest = max(min(len(memory.gathered), LEARNING_ROWS) / 2, 1)
    if len(samples) < fewest:  # the files of most have been deleted
        life.gather()
        return
    if newcomers and learning.best_mixed_bill(samples, life.asked) >= memory.bill_share:
        life.gather()
        life.say(
            "ladder",
            "No plain mix with the new model would save, so it learns from all the models.",
        )
        return
    try:
        ladder = learning.learn(
            samples,
            life.asked,
            history.count + 1,
            life.conversations.scope,
            # After an error it leaves out the signals, which are the likeliest cause.
            plain=bool(newcomers or history.failures),
            for_labels=memory.labels.must_certify(life.route),
        )
    except Exception as error:  # whatever callers send, the pilot must go on watching
        _recover(life, error)
        return
    memory.gathering.wanted = 0
    history.failures = 0
    history.learned_at = memory.requests
    history.costs = SampleCosts()
    _start_testing(life, ladder)
    life.say(
        "ladder", f"Learned {len(ladder.rungs)} controllers to test, from {len(samples):,} samples."
    )


def _drop_outclassed(life: LifeState, gathered: Samples) -> None:
    if dropped := learning.outclassed(gathered, life.asked):
        life.memory.gathering.outclassed += dropped
        life.say(
            "ladder",
            f"It has stopped trying {', '.join(dropped)}: failing, or dearer than a better model.",
        )


def _start_testing(life: LifeState, ladder: Ladder) -> None:
    """Give the ladder its share of delta, and open its test. One with no rungs spends nothing."""
    memory = life.memory
    if not ladder.rungs:
        life.trial = None
        memory.tally = None
        memory.turn("find_nothing")
        return
    share = ladder_share(ladder.number, memory.history.unspent)
    memory.history.count = ladder.number
    memory.history.unspent -= share
    if ladder.percents:
        life.forget_labels()
        # Labels test its accuracy and samples test its latency, so the two share.
        if life.asked.deadlines:
            share /= 2
    memory.tally = Tally.empty(ladder, share)
    life.trial = LadderTrial(ladder, memory.tally, life.asked.delta)
    memory.turn("test")


def _recover(life: LifeState, error: Exception) -> None:
    """Gather new samples after an error in learning, and wait a day longer after each further one."""
    memory = life.memory
    memory.history.failures += 1
    life.gather()
    cause = type(error).__name__  # an error's own message may quote a prompt
    life.say("pause", f"It could not learn from its samples ({cause}), so it gathers new ones.")
    if memory.history.failures > 1:
        until = time.time() + gathering.DAY * (memory.history.failures - 1)
        memory.gathering.stuck = Stuck(until, "it keeps failing to learn from its samples")
