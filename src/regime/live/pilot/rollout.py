"""Changes what a pilot serves: promotes a rung that has passed, and withdraws one that turns out badly.

`promotion.py` says which rung is best, and `watch.py` rings the alarms.
"""

from regime.certification.alarms import BillAccount
from regime.live.pilot import promotion
from regime.live.pilot.life_state import LifeState
from regime.live.pilot.trial import LadderTrial
from regime.live.pilot.watch import Alarms, ServingRecord, ServingWatch, breach
from regime.live.status import EventKind
from regime.runtime.certificate import Range
from regime.runtime.controller import Controller
from regime.runtime.goal import Constraint

_SLIP = 0.1  # a fall in accuracy under a budget, at which the pilot learns again


def begin_from(life: LifeState, controller: Controller) -> None:
    """Serve a controller on its own certificate, with the figures of its table if it has them."""
    if controller.policy.reachable == {life.asked.baseline}:
        return  # callers have that anyway, and it needs no watching
    assert controller.goal and controller.certificate
    if controller.certificate.counts_losses_alone:
        life.memory.better_offsets = False
    serving = ServingRecord(
        controller=controller.id,
        ladder=0,
        rung=0,
        bill_share=1.0,
        accuracy_change=Range(estimate=0, low=-1, high=1),
        tested_on=0,
        alarms=Alarms.quiet(controller.goal),
    )
    if table := controller.file.table:  # a pilot's own controllers keep no figures
        serving.tested_on = controller.certificate.rows
        serving.accuracy_change = table.against.accuracy_change
        serving.floor = _floor(life, serving.accuracy_change)
        if table.against.bill_share:
            serving.bill_share = table.against.bill_share.estimate
    _serve(life, controller, serving)
    life.say("serve", f"Began from controller {controller.id}, on its own certificate.")


def promote(life: LifeState, trial: LadderTrial) -> None:
    """Serve the furthest rung that has passed, if it is better and no alarm is close to ringing."""
    memory = life.memory
    rung = promotion.next_rung(memory, trial)
    if rung is None or trial.climb.rungs[rung].suspected:
        return
    if memory.serving and (memory.serving.suspected or memory.serving.requests_suspected):
        return
    if promotion.is_better(memory, trial, rung):
        serving = _serve_rung(life, trial, rung)
        life.say("serve", _promotion_news(life, serving))


def recheck(life: LifeState, trial: LadderTrial) -> None:
    """Withdraw a rung that serves, or is about to, if its later samples tell against it.

    It also brings the serving rung's recorded accuracy and bill up to date with its test.
    """
    serving = life.memory.serving
    current = promotion.serving_rung(life.memory, trial)
    if serving and current is not None:
        rung = trial.climb.rungs[current]
        rung.refuted = False  # the watch has its own alarm, and two would ring twice as often
        serving.accuracy_change = promotion.tested_change(life.memory, trial, current)
        serving.tested_on = rung.estimate.rows
        if serving.alarms.bill.share is None:
            serving.bill_share = rung.estimate.bill_share
        if rung.clearly_broken:
            life.go_back("alarm", "Its samples, taken together, now show the goal broken.")
            return
        if not rung.passed:
            safer = max(promotion.safer_rungs(trial, current), default=None)
            step_back(life, trial, safer, "With its corrected grades, it no longer passes.")
            return
    _recheck_the_next_rungs(life, trial, current)


def answer_alarm(life: LifeState, watch: ServingWatch, broken: Constraint, evidence: str) -> None:
    """Act on an alarm: go back to the baseline. `evidence` names what rang it, such as "samples".

    Under a budget, a fall in accuracy below `watch.floor` breaks no promise. The controller then
    serves on, while the pilot learns again.
    """
    if broken is not watch.floor:
        life.go_back("alarm", f"The latest {evidence} show {breach(broken)}.")
        return
    watch.drop_floor()
    life.drop_ladder()
    life.gather()
    life.say(
        "alarm",
        "Its answers have got worse. It still keeps the budget, so it serves while the pilot learns again.",
    )


def answer_overspending(life: LifeState, serving: ServingRecord) -> None:
    """Under a budget, step back to a cheaper rung of the same ladder. Otherwise go back to the baseline."""
    news = f"Its bill has come to {serving.bill_share:.0%} of the baseline's."
    trial = life.trial
    if not trial or trial.ladder.number != serving.ladder or life.asked.budget is None:
        life.go_back("alarm", news)
        return
    cheaper = promotion.cheaper_rung(trial, serving.rung, serving.bill_share)
    if cheaper is not None:
        for rung in trial.climb.rungs[cheaper + 1 :]:
            rung.set_aside = True
    step_back(life, trial, cheaper, news)


def step_back(
    life: LifeState, trial: LadderTrial, rung: int | None, news: str, kind: EventKind = "alarm"
) -> None:
    """Serve an earlier rung, or the baseline if there is none. `news` says why."""
    if rung is None:
        life.go_back("alarm", news)
        return
    serving = _serve_rung(life, trial, rung)
    life.say(kind, f"{news} Callers get controller {serving.controller}, an earlier rung.")


def _recheck_the_next_rungs(life: LifeState, trial: LadderTrial, current: int | None) -> None:
    """Set aside the rungs that have passed and wait to serve, if samples tell against the furthest.

    If no rung of this ladder serves yet, the ladder is dropped and the pilot gathers again.
    """
    start = 0 if current is None else current + 1
    allowed = trial.climb.rungs[start : promotion.allowed_rungs(life.memory, trial)]
    next_up = [rung for rung in allowed if rung.passed and not rung.set_aside]
    if not next_up or not (next_up[-1].refuted or next_up[-1].doubted):
        return
    # The rungs before it have not been tested since they passed, so they are no safer.
    for rung in next_up:
        rung.set_aside = True
    if current is None:
        life.drop_ladder()
        life.gather()
        life.say(
            "ladder",
            "Later samples refute the rung that had passed, so it is not served. It learns again.",
        )


def _serve_rung(life: LifeState, trial: LadderTrial, rung: int) -> ServingRecord:
    """Make a rung's certified controller the one that serves, and return its new record."""
    memory = life.memory
    ladder = trial.ladder
    controller = promotion.certified(trial, rung, life.conditions, memory)
    estimate = trial.climb.rungs[rung].estimate
    change = promotion.tested_change(memory, trial, rung)
    alarms = Alarms.quiet(ladder.goal)
    if memory.serving and memory.serving.ladder == ladder.number:
        # A step along the ladder must not wipe out what the alarms have heard.
        alarms = memory.serving.alarms
        alarms.bill = BillAccount(forgiven=alarms.bill.forgiven)
    serving = ServingRecord(
        controller=controller.id,
        ladder=ladder.number,
        rung=rung,
        bill_share=estimate.bill_share,
        accuracy_change=change,
        tested_on=estimate.rows,
        cap=ladder.caps[life.asked.baseline],
        floor=_floor(life, change),
        percent=ladder.percents[rung] if ladder.percents else 0,
        alarms=alarms,
    )
    _serve(life, controller, serving)
    life.aim()
    return serving


def _serve(life: LifeState, controller: Controller, serving: ServingRecord) -> None:
    life.controller = controller
    life.memory.serving = serving
    life.memory.turn("serve")


def _floor(life: LifeState, tested_change: Range) -> float | None:
    """Under a budget, give the change in accuracy below which the pilot learns again."""
    return None if life.asked.budget is None else tested_change.estimate - _SLIP


def _promotion_news(life: LifeState, serving: ServingRecord) -> str:
    evidence = f"{serving.tested_on:,} samples"
    if serving.percent:
        evidence = f"{life.memory.labels.labels:,} labels"
    points = f"{100 * serving.accuracy_change.estimate:+z.1f}".replace("-", "−")
    figures = f"a change of {points} points"
    if life.knows_prices:
        figures = f"a bill of {serving.bill_share:.0%}, and {figures}"
    return f"Controller {serving.controller} passed on {evidence}: {figures}."
