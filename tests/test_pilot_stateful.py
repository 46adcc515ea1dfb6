"""Traffic, mixed at random with kills, outages, edits, feedback, lost files and clock steps.

Three things must hold throughout: nothing unproven or unwatched serves, the spend stays under its
limit, and the books equal the provider's own.
"""

import shutil
import threading
from contextlib import ExitStack, contextmanager, suppress

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from support.flight import GOAL, Flight
from support.gateway_mock import COSTS, Rig, until
from support.gateway_piloted import HOUR, Clock

from regime import storage
from regime.gateway import clocks
from regime.gateway.lease import Countdown
from regime.gateway.purse import Purse
from regime.gateway.settings import Settings
from regime.generation.prompts import RUBRIC
from regime.live.pilot.look import look

LEASE = HOUR
DAY = 24 * HOUR
SURE_TO_RING = 40  # graded samples in a row on which small was wrong
LOSABLE = ("pilot/regime/state.json", "pilot/regime/orders.json", "pilot/regime/samples-2.sqlite")


class Killed(BaseException):
    pass


@contextmanager
def killed_at(write):
    """From that write on, nothing that this thread does reaches the disk, as after a kill."""
    writes = 0
    victim = threading.current_thread()

    def dying(original):
        def call(*arguments, **options):
            nonlocal writes
            if threading.current_thread() is victim:
                writes += 1
                if writes >= write:
                    raise Killed
            return original(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        patch.setattr(storage, "atomic", dying(storage.atomic))
        patch.setattr(shutil, "rmtree", dying(shutil.rmtree))
        yield


class Voyage(RuleBasedStateMachine):
    folders = None  # makes one for each run
    seen = None  # what the runs came across, so that the test can tell that they were no idle ones

    def __init__(self):
        super().__init__()
        self.closing = ExitStack()
        patch = self.closing.enter_context(pytest.MonkeyPatch.context())
        patch.setattr("regime.live.pilot.buying._RETRIES", 0)
        self.clock = Clock(patch)
        self.rig = self.closing.enter_context(Rig(self.folders()))
        self.flight = Flight(self.rig, cli=None)
        self.rig.models.answer = self.answer
        self.answered = []  # by the provider: when, by the steady clock, and the dollars
        self.for_callers = []  # the same, of the calls on callers' paths
        self.proven = set()
        self.logs_deleted = False
        self.memory_lost = False
        self.small_is_bad_since = None  # as a count of requests

    def answer(self, model, question):
        """Small words its answers differently, so they all need grades."""
        self.answered.append((clocks.steady(), COSTS[model]))
        text, margin = self.flight.answer(model, question)
        return f"{text}." if model == "small" else text, margin

    @initialize(max_spend=st.sampled_from([0.15, 0.6, 5]))
    def start(self, max_spend):
        self.max_spend = max_spend
        self.goal = GOAL | {"max_spend": max_spend, "lease": LEASE, "candidates": ["small"]}
        self.flight.start_on_small(self.goal)
        self.proven.add(self.rig.state.routes["regime"].deployment.id)
        self.watched = clocks.steady()

    def teardown(self):
        self.closing.close()

    @rule(requests=st.sampled_from([30, 120]))
    def traffic(self, requests):
        unwatched_for = clocks.steady() - self.watched
        began = clocks.steady()
        self.flight.send(requests)
        for reply in self.flight.replies[-requests:]:
            self.for_callers += [(began, COSTS[name]) for name in reply["x-regime-path"].split(",")]
            if reply["x-regime-action"] == "small":
                assert reply["x-regime-controller"] in self.proven
                assert unwatched_for <= LEASE, "small served unwatched"
                self.seen.add("small served")
            elif unwatched_for > LEASE:
                self.seen.add("baseline served unwatched")

    @rule(requests=st.sampled_from([30, 120]))
    def traffic_and_look(self, requests):
        self.traffic(requests)
        self.look()

    @rule()
    def look(self):
        status = self.pilot_looks()
        self.flight.follow()
        self.seen.add(status.stage)
        grader_is_down = "medium" in self.rig.models.faults
        if not (grader_is_down and status.ungraded):
            self.watched = clocks.steady()
        else:
            assert not status.watching
            self.seen.add("grader down")
        if any(event.kind == "serve" and "passed" in event.message for event in status.events):
            self.proven.add(status.resumes or status.controller)

        if not (self.logs_deleted and self.memory_lost):
            in_the_books = status.spend + status.sampling + status.grading
            assert in_the_books == pytest.approx(sum(dollars for _, dollars in self.answered))
            assert status.requests == self.flight.sent
        if (
            status.stage == "serving"
            and self.small_is_bad_since is not None
            and not status.ungraded
        ):
            later = self.flight.replies[self.small_is_bad_since :]
            wrong = [
                r for r in later if r["x-regime-action"] == "small" and "x-regime-sampled" in r
            ]
            assert len(wrong) < SURE_TO_RING or self.logs_deleted

    def pilot_looks(self):
        route = Settings.load(self.flight.path)
        return look(route, RUBRIC, Purse(route)).status

    @rule(write=st.integers(1, 12))
    def kill_the_pilot(self, write):
        self.traffic(30)
        with killed_at(write):
            self.pilot_looks()
            write = None
        self.seen.add("killed" if write else "outlived its kill")
        if "medium" not in self.rig.models.faults:  # it may have got as far as its orders
            self.watched = clocks.steady()

    @rule()
    def restart_the_gateway(self):
        self.rig.stop()
        self.rig.serve(self.flight.path)

    @rule()
    def grader_goes_down_or_comes_back(self):
        if not self.rig.models.faults.pop("medium", None):
            self.rig.models.faults["medium"] = 503

    @rule()
    def small_goes_bad(self):
        if not self.flight.lapses:
            self.flight.lapses = True
            self.small_is_bad_since = len(self.flight.replies)

    @rule(delta=st.sampled_from([0.05, 0.04]), steps=st.sampled_from([1, 3]))
    def edit_the_file(self, delta, steps):
        """Another delta voids the certificate; other steps change nothing that serves."""
        self.flight.path.write_text("models: [half written")
        self.goal |= {"delta": delta, "steps": steps}
        self.flight.write(self.goal, controller="small.json")
        until(lambda: self.rig.state.settings.pilot == Settings.load(self.flight.path).pilot)

    @rule(correct=st.sampled_from([0, 1]))
    def late_feedback(self, correct):
        """On the oldest samples, and at odds with whatever was said of them before."""
        self.flight.tell(self.flight.records("sample")[:3], small=correct, large=1)

    @rule(name=st.sampled_from([*LOSABLE, "purse-regime.sqlite"]), damaged=st.booleans())
    def lose_a_file(self, name, damaged):
        path = self.flight.log / name
        if not path.exists():
            return
        if damaged:
            storage.write_text(path, "{ cut short")
        else:
            path.unlink()
        self.memory_lost |= "state" in name or "samples" in name

    @precondition(lambda self: self.flight.sent)
    @rule()
    def delete_the_logs_that_were_read(self):
        self.look()
        for path in self.flight.log.glob("gateway-*.jsonl"):
            path.unlink()
        self.logs_deleted = True

    @rule(seconds=st.sampled_from([0.6 * LEASE, 1.1 * LEASE, 1.1 * DAY]))
    def time_passes(self, seconds):
        self.clock.wait(seconds)
        self.traffic(30)

    @rule(seconds=st.sampled_from([-2 * DAY, -HOUR, HOUR / 2, 2 * DAY]))
    def the_clock_is_set(self, seconds):
        self.clock.step(seconds)

    @invariant()
    def the_spend_is_under_its_limit(self):
        def today(calls):
            return sum(dollars for when, dollars in calls if when > clocks.steady() - DAY)

        extra = today(self.answered) - today(self.for_callers)
        assert extra <= self.max_spend + 1e-9
        if extra > self.max_spend / 2:
            self.seen.add("money ran short")


def run_voyages(tmp_path_factory, voyages):
    Voyage.folders = staticmethod(lambda: tmp_path_factory.mktemp("voyage"))
    Voyage.seen = set()
    chosen = settings(
        max_examples=voyages,
        stateful_step_count=20,
        phases=[Phase.generate],  # threads and sockets do not repeat exactly enough to shrink
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Voyage, settings=chosen)
    return Voyage.seen


def test_a_few_voyages(tmp_path_factory):
    assert "small served" in run_voyages(tmp_path_factory, 3)


def hard_voyage(tmp_path):
    """Each kind of trouble once, in an order that chance seldom finds."""
    Voyage.folders = staticmethod(lambda: tmp_path)
    Voyage.seen = set()
    voyage = Voyage()
    steps = [
        ("start", 0.6),
        *(("kill_the_pilot", write) for write in (2, 4, 6, 8)),
        ("look",),
        ("grader_goes_down_or_comes_back",),
        ("traffic_and_look", 120),
        ("the_clock_is_set", -2 * DAY),
        ("restart_the_gateway",),
        ("time_passes", 1.1 * LEASE),
        ("the_clock_is_set", 4 * DAY),
        ("lose_a_file", "purse-regime.sqlite", True),
        ("traffic_and_look", 120),
        ("grader_goes_down_or_comes_back",),
        ("late_feedback", 0),
        ("traffic_and_look", 120),
        ("lose_a_file", "pilot/regime/state.json", True),
        ("traffic_and_look", 120),
        ("traffic_and_look", 120),
    ]
    try:
        for name, *arguments in steps:
            getattr(voyage, name)(*arguments)
            voyage.the_spend_is_under_its_limit()
    finally:
        voyage.teardown()
    return Voyage.seen


def test_a_hard_voyage(tmp_path):
    troubles = {"killed", "grader down", "lapsed", "baseline served unwatched", "money ran short"}
    assert hard_voyage(tmp_path) >= troubles


def test_a_gateway_that_ignores_the_lease_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(Countdown, "seconds_left", lambda *_: LEASE)
    with pytest.raises(AssertionError, match="small served unwatched"):
        hard_voyage(tmp_path)


@pytest.mark.slow
def test_many_voyages(tmp_path_factory):
    seen = run_voyages(tmp_path_factory, 60)
    assert seen >= {"serving", "rolled_back", "learning", "grader down", "killed"}
    # A look seldom falls inside a lapse by chance. The hard voyage has one that does.
    assert "baseline served unwatched" in seen
