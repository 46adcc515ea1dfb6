"""A route's pilot from one look to the next: learn, test, serve and watch.

It reads no file and calls no model. docs/pilot-method.md gives the reasons for what it does.
"""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from regime.arrays import Bools
from regime.certification.alarms import BillAccount
from regime.certification.climbing import ladder_share
from regime.gateway.conditions import measured
from regime.gateway.orders import LEARNING_ROWS, conditions_of, terms_of
from regime.gateway.settings import Settings
from regime.live.status import Event, EventKind
from regime.pilot import gathering, learning, pacing, promotion
from regime.pilot.conversations import ConversationBook
from regime.pilot.labelled import LabelStanding
from regime.pilot.ladder import Ladder
from regime.pilot.memory import Gathering, Memory, Pause, SampleCosts, Stuck
from regime.pilot.rows import Requests, Samples
from regime.pilot.trial import LadderTrial, Receipt, Tally
from regime.pilot.watch import Alarms, Serving, ServingWatch, breach
from regime.report.units import points
from regime.runtime.certificate import Range
from regime.runtime.conditions import Conditions
from regime.runtime.controller import Controller
from regime.runtime.goal import Constraint

_BATCH = 250  # samples of a test, after which it may need other grades
_NEWCOMER_ROWS = 100  # enough to learn a new model's price, and whether it is hopeless
_FEWEST_UNSENT = 100  # samples without a protected signal, before it is taken to be misspelt
_SLIP = 0.1  # of accuracy under a budget, at which it learns again
_FIRST_WAIT = 10_000  # requests after a setback; each further one makes the wait four times as long
_EVENTS_KEPT = 300


class SamplingPlan(NamedTuple):
    """What the gateways should sample: `quota` samples at `rate`, and then at `after`."""

    run: tuple[str, ...]
    rate: float
    quota: int
    after: float
    waiting: str  # for what, in words
    urgent: bool  # the fast samples are for the alarm's sake


class Life:
    def __init__(
        self,
        route: Settings,
        memory: Memory,
        recall: Callable[[Sequence[str]], Samples],
        ladder: Ladder | None = None,
        controller: Controller | None = None,
        conversations: ConversationBook | None = None,
    ) -> None:
        """`recall` gives graded samples back by their ids, at today's prices."""
        self.route = route
        self.asked = route.asked
        self.memory = memory
        self.controller = controller
        self._conditions = conditions_of(route)
        self._recall = recall
        self.conversations = conversations or ConversationBook()
        self.knows_prices = True  # or else it states no saving
        self.trial: LadderTrial | None = None
        if ladder and memory.tally:
            self.trial = LadderTrial(ladder, memory.tally, self.asked.delta)

    @property
    def conditions(self) -> Conditions:
        """Those under which it tests and watches now."""
        memory = self.memory
        graded_by = "feedback" if memory.heard_feedback else "labels"
        grader = None
        if self.memory.labels.must_certify(self.route):
            graded_by = "labels"
        elif self.route.grader:
            graded_by = "grader"
            grader = self.route.models[self.route.grader].name
        now = {"better_offsets": memory.better_offsets, "graded_by": graded_by, "grader": grader}
        return self._conditions.model_copy(update=now)

    @property
    def _would_offset(self) -> bool:
        """Whether a test that began now would let a better answer offset a worse one."""
        is_pairwise = self._conditions.against == self.asked.baseline
        return is_pairwise and self.route.better_offsets is not False

    def say(self, kind: EventKind, message: str) -> None:
        """Record an event. Events are shown to everyone, so `message` must hold no caller's words."""
        memory = self.memory
        now = round(time.time(), 3)
        event = Event(time=now, requests=memory.requests, kind=kind, message=message)
        memory.events = [*memory.events, event][-_EVENTS_KEPT:]
        if kind == "alarm":
            memory.alarms += 1

    # What the operator does.

    def begin_from(self, controller: Controller) -> None:
        """Serve a controller that `select` or an earlier pilot has certified for the goal."""
        if controller.policy.reachable == {self.asked.baseline}:
            return  # callers have that anyway, and it needs no watching
        assert controller.goal and controller.certificate
        if controller.certificate.counts_losses_alone:
            self.memory.better_offsets = False
        tested_on = 0
        bill_share = 1.0
        change = Range(estimate=0, low=-1, high=1)
        floor = None
        if table := controller.file.table:  # a pilot's own controllers keep no figures
            tested_on = controller.certificate.rows
            change = table.against.accuracy_change
            floor = self._floor(change)
            if table.against.bill_share:
                bill_share = table.against.bill_share.estimate
        serving = Serving(
            controller=controller.id,
            ladder=0,
            rung=0,
            bill_share=bill_share,
            accuracy_change=change,
            tested_on=tested_on,
            floor=floor,
            alarms=Alarms.quiet(controller.goal),
        )
        self._serve(controller, serving)
        self.say("serve", f"Began from controller {controller.id}, on its own certificate.")

    def notice(self) -> bool:
        """Take in what has changed in the gateway's file. Returns whether a price has."""
        memory = self.memory
        before = memory.models
        now = {key: measured(self.route.models[key]) for key in self.route.candidates}
        added = now.keys() - before.keys()
        kept = {key for key in now.keys() - added if before[key].unpriced() == now[key].unpriced()}
        replaced = before.keys() - kept
        repriced = {key for key in kept if before[key] != now[key]}
        changes = [f"{key} is new" for key in sorted(added)]
        changes += [f"{key} has changed or gone" for key in sorted(replaced)]
        changes += [f"{key} has a new price" for key in sorted(repriced)]
        news = f"In the file, {', '.join(changes) or 'the goal has changed'}."

        terms = terms_of(self.route)
        void = memory.terms != terms
        if self.controller and replaced & self.controller.policy.reachable:
            void = True
        if self.route.better_offsets is not None and memory.better_offsets != self._would_offset:
            void = True
        memory.models = now
        memory.terms = terms
        if not before:
            memory.better_offsets = self._would_offset
            baseline = self.asked.baseline
            self.say(
                "start", f"Started. Callers get {baseline} until something cheaper has passed."
            )
        elif void:
            memory.pause = Pause()
            self.go_back("change", news)
        elif changes:
            self.say("change", f"{news} It learns again.")
            self._learn_after_an_edit(added, others_changed=bool(replaced))
        stuck = memory.gathering.stuck
        if stuck and time.time() > stuck.until:
            self._gather(memory.wanted, memory.gathering.newcomers)
        return bool(repriced)

    def _learn_after_an_edit(self, added: set[str], *, others_changed: bool) -> None:
        memory = self.memory
        was_paused = memory.pause.announced
        memory.pause = Pause()
        if others_changed:
            self._drop_ladder()
        if added and self.asked.budget is None:
            # A floor for each segment needs enough rows to have met the segments.
            rows = LEARNING_ROWS if self.asked.floors else _NEWCOMER_ROWS
            untried = set(memory.gathering.newcomers if memory.wanted else ())
            self._gather(rows, newcomers=sorted((added | untried) & memory.models.keys()))
        elif added or others_changed or was_paused:
            self._gather(LEARNING_ROWS)
        elif memory.gathering.outclassed or memory.gathering.newcomers:
            self._gather(LEARNING_ROWS)  # a model that was left out may be the cheap one now
        elif not memory.wanted:
            self._learn()  # from the same samples, at today's prices

    def oversee(self, *, lapsed: bool, pinned: str | None) -> None:
        """Take in whether a pin, or a lease that has run out, keeps callers from the controller."""
        memory = self.memory
        if pinned and pinned != memory.pinned:
            memory.turn("pin")
            self.say("pin", f"Pinned to {pinned}. Callers get that until `regime unpin`.")
        elif memory.pinned and not pinned:
            memory.turn("unpin")
            if self.controller:
                memory.turn("serve")
            elif self.trial and not memory.wanted:
                memory.turn("test")
            self.say("pin", "Unpinned. The pilot chooses again what callers get.")
        memory.pinned = pinned

        if lapsed and memory.stage == "serving":
            memory.turn("lapse")
            baseline = self.asked.baseline
            self.say(
                "lapse",
                f"The lease has run out. Callers get {baseline} until the pilot is watching again.",
            )
        elif not lapsed and memory.stage == "lapsed":
            memory.turn("resume")
            self.say("resume", "The pilot is watching again, so its controller serves again.")

    # What the traffic shows.

    @property
    def room(self) -> int:
        """The most samples to take in at once, since each batch may change what the next needs."""
        if self.memory.wanted:
            return gathering.room(self.memory.gathering)
        return _BATCH

    def wanted(self, samples: Samples) -> Bools:
        """(n, models): the answers whose grades it needs. The baseline's goes with any of them."""
        wanted = np.zeros(samples.run.shape, bool)
        if self.trial:
            wanted |= self.trial.wanted(samples)
        if watch := self._watch:
            wanted |= watch.wanted(samples)
        if self.memory.wanted and not self.memory.held_off:
            contenders = self._contenders
            wanted |= np.outer(samples.cover(contenders), np.isin(samples.models, contenders))
        wanted[samples.void] = False
        return wanted

    def take(self, samples: Samples, spent: float) -> Receipt:
        """Take in samples, in order and graded as `wanted` asked, that cost `spent` in all."""
        memory = self.memory
        receipt = Receipt()
        if not len(samples):
            return receipt
        costs = memory.gathering.costs if memory.wanted else memory.history.costs
        gathering.count_costs(costs, samples, self._contenders, self.asked.baseline, spent)
        era = memory.era
        if (watch := self._watch) and (broken := watch.hear_samples(samples)):
            self._answer_alarm(watch, broken, "samples")
        if self.trial:
            receipt = self.trial.add(samples)
            self._recheck(self.trial)
        if memory.wanted and memory.era == era and not memory.held_off:
            self._keep_for_learning(samples)
        self._aim()
        return receipt

    def correct(self, before: Samples, after: Samples, receipt: Receipt) -> None:
        """Samples that were taken with this `receipt` have other grades now."""
        if (watch := self._watch) and (broken := watch.hear_again(after)):
            self._answer_alarm(watch, broken, "corrected grades")
        if self.trial and receipt.ladder == self.trial.ladder.number:
            self.trial.correct(before, after, receipt)
            self._recheck(self.trial)
            self._aim()
        elif watch := self._watch:
            serving = watch.serving
            tested_it = receipt.ladder == serving.ladder and serving.rung in receipt.rungs
            if tested_it and not watch.restate(before, after):
                self.go_back("alarm", "With its corrected grades, its test shows the goal broken.")

    def watch(self, requests: Requests) -> None:
        """Hear every request that the controller has served, for failures, latency and the bill."""
        watch = self._watch
        if not (watch and len(requests)):
            return
        broken = watch.hear_requests(requests)
        if broken is None:
            return
        if broken.figure == "bill_share":
            self._answer_overspending(watch.serving)
        else:
            self._answer_alarm(watch, broken, "requests")
        if not self.controller:
            # Samples missed this once, so a new test would probably pass the same mistake.
            pause = self.memory.pause
            pause.until_requests = self.memory.requests + _FIRST_WAIT * 4**pause.setbacks
            pause.setbacks += 1

    # What it decides.

    def decide(self) -> None:
        """Once every sample so far has been taken: serve the furthest rung that they all bear out."""
        memory = self.memory
        if self.trial:
            self._recheck(self.trial)
        trial = self.trial
        if not trial or (at := promotion.next_rung(memory, trial)) is None:
            return
        if trial.climb.rungs[at].suspected:
            return
        if memory.serving and (memory.serving.suspected or memory.serving.requests_suspected):
            return
        if promotion.is_better(memory, trial, at):
            serving = self._serve_rung(trial, at)
            evidence = f"{serving.tested_on:,} samples"
            if serving.percent:
                evidence = f"{memory.labels.labels:,} labels"
            figures = f"a change of {points(serving.accuracy_change.estimate)} points"
            if self.knows_prices:
                figures = f"a bill of {serving.bill_share:.0%}, and {figures}"
            self.say("serve", f"Controller {serving.controller} passed on {evidence}: {figures}.")

    def plan(self) -> SamplingPlan:
        memory = self.memory
        pace = pacing.pace(memory, self.trial, self.route)
        if not memory.wanted and self._learn_again_if_due(testing=bool(pace.quota)):
            pace = pacing.pace(memory, self.trial, self.route)
        if pace.paused and not memory.pause.announced:
            self.say("pause", f"It has stopped learning: {pace.paused}.")
        memory.pause.announced = bool(pace.paused)

        self._aim()
        needed = {self.asked.baseline}
        if self.trial:
            needed |= self.trial.models
        if memory.wanted and not pace.paused:
            needed.update(self._contenders)
        if self.controller and memory.stage != "serving":
            needed |= self.controller.policy.reachable  # no caller's path shows how it does
        run = tuple(name for name in self.route.candidates if name in needed)
        after = pacing.watching_rate(memory)
        quota = max(pace.quota - len(self.conversations.held), 0)
        waiting = pace.waiting
        if pace.bill_share is not None and self.knows_prices:
            waiting += f", to pass a bill of {pace.bill_share:.0%}"
        return SamplingPlan(run, pace.rate, quota, after, waiting, pace.urgent)

    def _aim(self) -> None:
        if trial := self.trial:
            target = pacing.target(self.memory, trial)
            trial.aim_at(target, promotion.serving_rung(self.memory, trial))

    # Serving and withdrawing.

    @property
    def _watch(self) -> ServingWatch | None:
        if self.memory.serving and self.controller:
            return ServingWatch(self.memory.serving, self.controller)
        return None

    def _floor(self, change: Range) -> float | None:
        return None if self.asked.budget is None else change.estimate - _SLIP

    def _serve(self, controller: Controller, serving: Serving) -> None:
        self.controller = controller
        self.memory.serving = serving
        self.memory.turn("serve")

    def _serve_rung(self, trial: LadderTrial, at: int) -> Serving:
        memory = self.memory
        ladder = trial.ladder
        controller = promotion.certified(trial, at, self.conditions, memory)
        estimate = trial.climb.rungs[at].estimate
        change = promotion.tested_change(memory, trial, at)
        alarms = Alarms.quiet(ladder.goal)
        if memory.serving and memory.serving.ladder == ladder.number:
            # A step along the ladder must not wipe out what the alarms have heard.
            alarms = memory.serving.alarms
            alarms.bill = BillAccount(forgiven=alarms.bill.forgiven)
        serving = Serving(
            controller=controller.id,
            ladder=ladder.number,
            rung=at,
            bill_share=estimate.bill_share,
            accuracy_change=change,
            tested_on=estimate.rows,
            cap=ladder.caps[self.asked.baseline],
            floor=self._floor(change),
            percent=ladder.percents[at] if ladder.percents else 0,
            alarms=alarms,
        )
        self._serve(controller, serving)
        self._aim()
        return serving

    def _recheck(self, trial: LadderTrial) -> None:
        """Withdraw a rung that serves, or is about to, if its later samples tell against it."""
        rungs = trial.climb.rungs
        serving = self.memory.serving
        current = promotion.serving_rung(self.memory, trial)
        if serving and current is not None:
            rung = rungs[current]
            rung.refuted = False  # the watch has its own alarm, and two would ring twice as often
            serving.accuracy_change = promotion.tested_change(self.memory, trial, current)
            serving.tested_on = rung.estimate.rows
            if serving.alarms.bill.share is None:
                serving.bill_share = rung.estimate.bill_share
            if rung.clearly_broken:
                self.go_back("alarm", "Its samples, taken together, now show the goal broken.")
                return
            if not rung.passed:
                safer = max(promotion.safer_rungs(trial, current), default=None)
                self.step_back(trial, safer, "With its corrected grades, it no longer passes.")
                return

        start = 0 if current is None else current + 1
        allowed = rungs[start : promotion.allowed_rungs(self.memory, trial)]
        next_up = [rung for rung in allowed if rung.passed and not rung.set_aside]
        if not next_up or not (next_up[-1].refuted or next_up[-1].doubted):
            return
        # The rungs before it have not been tested since they passed, so they are no safer.
        for rung in next_up:
            rung.set_aside = True
        if current is None:
            self._drop_ladder()
            self._gather(LEARNING_ROWS)
            self.say(
                "ladder",
                "Later samples refute the rung that had passed, so it is not served. It learns again.",
            )

    def _answer_alarm(self, watch: ServingWatch, broken: Constraint, evidence: str) -> None:
        if broken is not watch.floor:
            self.go_back("alarm", f"The latest {evidence} show {breach(broken)}.")
            return
        watch.drop_floor()
        self._drop_ladder()
        self._gather(LEARNING_ROWS)
        self.say(
            "alarm",
            "Its answers have got worse. It still keeps the budget, so it serves while the pilot learns again.",
        )

    def _answer_overspending(self, serving: Serving) -> None:
        news = f"Its bill has come to {serving.bill_share:.0%} of the baseline's."
        trial = self.trial
        if trial and trial.ladder.number == serving.ladder and self.asked.budget is not None:
            cheaper = promotion.cheaper_rung(trial, serving.rung, serving.bill_share)
            if cheaper is not None:
                for rung in trial.climb.rungs[cheaper + 1 :]:
                    rung.set_aside = True
            self.step_back(trial, cheaper, news)
        else:
            self.go_back("alarm", news)

    def step_back(
        self, trial: LadderTrial, at: int | None, news: str, kind: EventKind = "alarm"
    ) -> None:
        """Serve an earlier rung, or the baseline if there is none."""
        if at is None:
            self.go_back("alarm", news)
            return
        serving = self._serve_rung(trial, at)
        self.say(kind, f"{news} Callers get controller {serving.controller}, an earlier rung.")

    def go_back(self, kind: EventKind, news: str) -> None:
        """Serve the baseline, and learn again."""
        self.controller = None
        self.memory.serving = None
        self.memory.better_offsets = self._would_offset  # nothing is left that counted otherwise
        self.memory.turn("withdraw")
        self._drop_ladder()
        self._gather(LEARNING_ROWS)
        self.say(kind, f"{news} Callers get {self.asked.baseline}, and it learns again.")

    def _drop_ladder(self) -> None:
        """Give up the ladder, and with it the samples that have been drawn so far."""
        self.trial = None
        self.memory.tally = None
        self.memory.era += 1
        self._forget_labels()

    def _forget_labels(self) -> None:
        self.memory.labels = LabelStanding(distrusts=self.memory.labels.distrusts)

    # Learning.

    @property
    def _contenders(self) -> list[str]:
        return gathering.contenders(self.memory.gathering, self.route)

    def _gather(self, rows: int, newcomers: Sequence[str] = ()) -> None:
        self.memory.gathering = Gathering(wanted=rows, newcomers=list(newcomers))
        self.memory.turn("gather")

    def _gathered(self) -> Samples:
        return self._recall(self.memory.gathered).only(self._contenders)

    def _learn_again_if_due(self, *, testing: bool) -> bool:
        """Begin to gather, if a new model has not taken over by itself or the traffic has grown."""
        memory = self.memory
        if self.trial and self.trial.ladder.percents and (memory.serving or memory.labels.wanted):
            return False  # another candidate would need its own labels
        if self.trial and self.conversations.has_outgrown(self.trial.ladder.scope):
            self._gather(LEARNING_ROWS)
            self.say(
                "change", "Conversations are longer than those under test, so it learns again."
            )
        elif testing:
            return False
        elif pacing.newcomer_waits(memory, self.trial):
            self._gather(LEARNING_ROWS)
            self.say(
                "ladder",
                "A plain mix leaves the new model little, so it learns from all the models.",
            )
        elif rows := pacing.affordable_rows(memory):
            self._gather(rows)
            self.say("change", f"The traffic can now pay for learning again, from {rows:,} rows.")
        return bool(memory.wanted)

    def _keep_for_learning(self, samples: Samples) -> None:
        state = self.memory.gathering
        kept = gathering.keep(state, samples.only(self._contenders))
        count = len(state.ids)
        enough = count >= state.wanted
        sift_due = count // gathering.SIFT_EVERY > (count - kept) // gathering.SIFT_EVERY
        if not kept or not (enough or sift_due):
            return
        gathered = self._gathered()
        can_sift = len(gathered) >= gathering.SIFT_EVERY  # files may have been deleted
        if len(gathered) >= _FEWEST_UNSENT and (missing := learning.unsent(gathered, self.asked)):
            reason = f"no caller sends {missing[0]}, which is to be protected"
            state.stuck = Stuck(time.time() + gathering.DAY, reason)
            del state.ids[-1]  # so that it has room to find one that does
        elif enough:
            state.stuck = None
            self._learn()
        elif can_sift and (dropped := learning.outclassed(gathered, self.asked)):
            state.outclassed += dropped
            self.say(
                "ladder",
                f"It has stopped trying {', '.join(dropped)}: failing, or dearer than a better model.",
            )

    def _learn(self) -> None:
        memory = self.memory
        history = memory.history
        samples = self._gathered()
        newcomers = memory.gathering.newcomers
        if len(samples) < max(min(len(memory.gathered), LEARNING_ROWS) / 2, 1):
            self._gather(LEARNING_ROWS)  # their files have been deleted
            return
        if newcomers and learning.best_mixed_bill(samples, self.asked) >= memory.bill_share:
            self._gather(LEARNING_ROWS)
            self.say(
                "ladder",
                "No plain mix with the new model would save, so it learns from all the models.",
            )
            return
        # After an error it leaves out the signals, which are the likeliest cause.
        plain = bool(newcomers or history.failures)
        try:
            ladder = learning.learn(
                samples,
                self.asked,
                history.count + 1,
                self.conversations.scope,
                plain=plain,
                for_labels=self.memory.labels.must_certify(self.route),
            )
        except Exception as error:  # whatever callers send, the pilot must go on watching
            self._fail_to_learn(error)
            return
        memory.gathering.wanted = 0
        history.failures = 0
        history.learned_at = memory.requests
        history.costs = SampleCosts()
        self._start_testing(ladder)
        self.say(
            "ladder",
            f"Learned {len(ladder.rungs)} controllers to test, from {len(samples):,} samples.",
        )

    def _start_testing(self, ladder: Ladder) -> None:
        memory = self.memory
        if not ladder.rungs:
            self.trial = None
            memory.tally = None
            memory.turn("find_nothing")
            return
        share = ladder_share(ladder.number, memory.history.unspent)
        memory.history.count = ladder.number
        memory.history.unspent -= share
        if ladder.percents:
            self._forget_labels()
            # Labels test its accuracy and samples test its latency, so the two share.
            if self.asked.deadlines:
                share /= 2
        memory.tally = Tally.empty(ladder, share)
        self.trial = LadderTrial(ladder, memory.tally, self.asked.delta)
        memory.turn("test")

    def _fail_to_learn(self, error: Exception) -> None:
        memory = self.memory
        memory.history.failures += 1
        self._gather(LEARNING_ROWS)
        # An error's own message may quote a prompt.
        self.say(
            "pause",
            f"It could not learn from its samples ({type(error).__name__}), so it gathers new ones.",
        )
        if memory.history.failures > 1:
            wait = gathering.DAY * (memory.history.failures - 1)
            memory.gathering.stuck = Stuck(
                time.time() + wait, "it keeps failing to learn from its samples"
            )
