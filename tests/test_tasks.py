"""Whole tasks, through real gateways and a real pilot, in front of a simulated provider."""

import asyncio
import json
from contextlib import closing

import aiohttp
import pytest
from support import tool_loops
from support.caching_provider import Meter
from support.gateway_mock import Rig, staged, until
from support.gateway_piloted import Clock
from support.printed import numbers_in
from support.protocol_mock import Providers
from support.released_pilot import StoredPilot
from support.tool_loops import Agent, job, work

from regime.gateway.orders import Orders, orders_path
from regime.gateway.pinning import pin
from regime.gateway.settings import Settings
from regime.gateway.steering import Circumstances
from regime.gateway.task_segments import TaskSegment
from regime.gateway.tasks import has_tasks
from regime.generation.prompts import RUBRIC
from regime.live.pilot.running import Fleet
from regime.live.pilot.tasks import screening, trial
from regime.live.pilot.tasks.store import TaskStore, key_of, store_path
from regime.live.pilot.tasks.transcripts import tasks_to_label
from regime.report import pilot as page

# So large a drop gives a few tasks much to show.
GOAL = {"baseline": "large", "max_drop": 0.4, "candidates": ["small"], "per": "task"}
WITH_TOOLS = TaskSegment(with_tools=True, levels={}).name
TOOLS = [{"type": "function", "function": tool_loops.TOOL}]
IDLE = 1000  # seconds: enough for a task to be finished, under a lease of an hour


class TaskRig(Rig):
    jobs = 0

    def launch(self, pilot=None, **settings):
        self.path = self.folder / "gateway.yaml"
        models = tool_loops.model_entries(self.upstream)
        document = {"models": models, "pilot": GOAL | (pilot or {})} | settings
        self.path.write_text(json.dumps(document))
        self.route = Settings.load(self.path)
        self.serve(self.path)

    def look(self):
        """Have the pilot read all that has happened, and wait until the gateway follows it."""
        self.state.log._flush()
        self.report = Fleet(self.path, [], RUBRIC, page.goal_of_route).once()
        assert not self.report.problems
        self.state.routes["regime"].refresh()
        self.state.routes["regime"].steering.steer(Circumstances())
        return self.report.document.routes["regime"]

    def tasks(self, count, feedback=True, steps=1, named=True, **headers):
        """Run tasks, and return the models that each ran on."""
        numbers = range(self.jobs, self.jobs + count)
        self.jobs += count

        async def one(http, number):
            name = {"x-regime-session": f"task-{number}"} if named else {}
            succeeded = await tool_loops.run_task(http, self.url, number, steps, name | headers)
            if feedback:
                outcome = {"session": f"task-{number}", "correct": int(succeeded)}
                async with http.post(f"{self.url}/feedback", json=outcome) as response:
                    assert response.status == 200

        async def every():
            async with aiohttp.ClientSession() as http:
                await asyncio.gather(*(one(http, number) for number in numbers))

        self.run(every())
        return [self.models.models_of[str(number)] for number in numbers]

    def opening(self, session):
        """Send only the first request of a task. Returns its reply."""
        return self.chat(job(99_999, 2), {"x-regime-session": session}, tools=TOOLS)

    def opened_on(self, model):
        names = (f"{model}-{number}" for number in range(100))
        return next(
            name for name in names if self.opening(name).headers["x-regime-action"] == model
        )


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


@pytest.fixture
def rig(tmp_path, monkeypatch):
    monkeypatch.setattr(screening, "SAMPLES", 0)  # so the provider sees only what callers get
    agent = Agent({})
    agent.hold = {}  # which a Rig lets go of at its end
    with TaskRig(tmp_path, agent) as rig:
        yield rig


def arm(status, model, **levels):
    (only,) = (
        arm
        for arm in status.tasks.arms
        if arm.model == model and list(arm.levels.values()) == list(levels.values())
    )
    return only


def test_tool_loops_get_the_promise_for_tasks_by_default_and_feedback_raises_the_share(rig):
    rig.launch({"per": None})
    assert rig.look().per == "answer"
    rig.tasks(5, named=False, feedback=False)
    until(lambda: not rig.state.samples)
    rig.state.routes["regime"].refresh()
    first = rig.look()
    assert (first.per, first.shares["small"]) == ("task", pytest.approx(0.37, abs=0.031))

    ran = rig.tasks(80)
    assert {frozenset(models) for models in ran} == {frozenset(["small"]), frozenset(["large"])}
    status = rig.look()
    assert status.shares["small"] > 0.5
    assert (status.graded_by, status.graded, status.stage) == ("feedback", 80, "serving")
    assert status.spend + status.sampling == pytest.approx(rig.models.meter.total, rel=0.01)
    assert status.net_saved > 0

    page.save(rig.report.document, rig.report.controllers, rig.folder / "out")
    html = (rig.folder / "out" / "pilot.html").read_text()
    assert "The promise is for whole tasks." in html
    assert "Certified by callers" in html
    assert "Job " not in html + (rig.folder / "out" / "pilot.json").read_text()


def test_per_answer_keeps_its_promise_and_says_so(rig):
    rig.launch({"per": "answer"})
    rig.tasks(4, feedback=False)
    rig.state.routes["regime"].refresh()
    assert rig.look().per == "answer"
    page.save(rig.report.document, rig.report.controllers, rig.folder / "out")
    assert "for each answer, and not" in (rig.folder / "out" / "pilot.html").read_text()
    assert rig.send("/v1/feedback", {"session": "task-0", "correct": 1}).status == 400


def test_the_monitor_states_no_saving_for_tasks(rig, cli):
    rig.launch()
    rig.tasks(1)
    rig.stop()
    code, _, errors = cli("monitor", rig.path, "--out", rig.folder / "out")
    assert (code, "promises whole tasks" in errors) == (2, True)


def test_no_saving_is_stated_while_cached_input_has_no_price_and_a_later_price_mends_it(rig):
    models = tool_loops.model_entries(rig.upstream)
    models["large"]["price"] = models["large"]["price"][:2]
    rig.launch(models=models)
    rig.look()
    rig.tasks(20, steps=2)
    assert rig.look().unpriced_caches == ["large"]

    rig.stop()
    rig.launch()
    status = rig.look()
    baseline = Meter(tool_loops.PRICES)
    for number in range(20):
        tool_loops.charge_the_baseline(baseline, number, 2)
    assert status.spend == pytest.approx(rig.models.meter.total, rel=0.02)
    assert status.baseline_bill == pytest.approx(baseline.total, rel=0.2)


def test_lone_requests_earn_no_share_for_tool_loops(rig):
    rig.launch()
    rig.look()
    lone_requests(rig, 100)
    rig.tasks(1)
    shares = {arm.with_tools: arm.share for arm in rig.look().tasks.arms if arm.model == "small"}
    assert shares[True] <= 0.4 + 1e-9 < shares[False]


def test_a_model_that_calls_no_tools_is_screened_out_in_the_background(rig, monkeypatch, clock):
    monkeypatch.setattr(screening, "SAMPLES", 12)
    rig.models.helpless = {"small"}
    rig.launch({"max_drop": 0.001})
    for _ in range(3):
        rig.look()
        until(lambda: rig.state.routes["regime"].offer().models)
        for _ in range(20):
            rig.tasks(1)
        until(lambda: not rig.state.samples)
    status = rig.look()
    assert status.shares == {"large": 1}
    pause = status.events[-1]
    assert pause.kind == "pause" and "small called a tool" in pause.message
    assert numbers_in(pause.message)[0] == 0
    assert status.spend + status.sampling == pytest.approx(rig.models.meter.total)
    assert Orders.read(rig.route).quota == 0
    clock.wait(90_000)
    rig.look()
    assert Orders.read(rig.route).quota == 12


def test_requests_that_open_on_a_stored_prompt_are_not_tasks(rig):
    rig.launch({"per": None})
    for number in range(8):
        body = {"model": "regime", "input": job(number, 0), "prompt": {"id": "pmpt_1"}}
        assert rig.send("/v1/responses", body).status == 200
    assert not rig.state.routes["regime"].steering.tasks.active


def test_shares_are_stated_of_all_tasks_though_some_cannot_be_drawn(rig):
    rig.launch()
    rig.look()
    rig.tasks(2)
    for number in range(6):
        body = {"model": "regime", "input": job(number, 0), "conversation": f"conv_{number}"}
        assert rig.send("/v1/responses", body).headers["x-regime-action"] == "large"
    status = rig.look()
    assert status.shares["small"] == pytest.approx(arm(status, "small").share / 4)


def test_old_feedback_on_a_session_that_lives_on_renews_no_lease(rig, clock):
    rig.launch({"lease": "1h"})
    rig.look()
    rig.opening("always on")
    rig.send("/v1/feedback", {"session": "always on", "correct": 1})
    for _ in range(3):
        rig.tasks(4, feedback=False)
        clock.wait(1500)
        rig.opening("always on")
        status = rig.look()
    assert status.stage == "lapsed"


def lone_requests(rig, count):
    for number in range(count):
        reply = rig.chat(job(90_000 + number, 0))
        rig.send("/v1/feedback", {"id": reply.headers["x-regime-id"], "correct": 1})


def test_a_busy_route_lapses_though_its_first_silent_tasks_are_sealed(rig, clock, monkeypatch):
    monkeypatch.setattr(trial, "_CORRECTABLE", 4)
    monkeypatch.setattr(trial, "_SEALED_AT_ONCE", 1)
    rig.launch({"lease": "1h"})
    rig.look()
    rig.tasks(1)
    for _ in range(4):
        rig.tasks(4, feedback=False)
        clock.wait(IDLE)
        status = rig.look()
    assert status.stage == "lapsed"


def test_outcomes_of_lone_requests_do_not_vouch_for_silent_tool_loops(rig, clock):
    rig.launch({"lease": "1h"})
    rig.look()
    rig.tasks(80)
    assert rig.look().shares["small"] > 0.45
    rig.tasks(4, feedback=False)
    clock.wait(4000)
    lone_requests(rig, 1)
    status = rig.look()
    assert status.stage == "serving"
    assert status.shares["small"] <= 0.4 + 1e-9
    assert any(event.kind == "outage" and "no outcome" in event.message for event in status.events)


def test_a_lapse_shows_the_share_that_will_resume(rig, clock):
    rig.launch({"lease": "1h"})
    rig.look()
    rig.tasks(80)
    rig.look()
    rig.tasks(4, feedback=False)
    clock.wait(4000)
    status = rig.look()
    assert (status.stage, arm(status, "small").most_lost < 1) == ("lapsed", True)


def test_feedback_that_is_always_late_renews_the_lease(rig, clock):
    rig.launch({"lease": "1h"})
    for first in (0, 4, 8):
        rig.tasks(4, feedback=False)
        clock.wait(3000)
        for number in range(max(first - 4, 0), first):
            rig.send("/v1/feedback", {"session": f"task-{number}", "correct": 1})
        assert rig.look().watching


def test_the_stated_share_weighs_segments_as_they_come_though_one_is_sealed(rig, monkeypatch):
    monkeypatch.setattr(trial, "_CORRECTABLE", 10)
    monkeypatch.setattr(trial, "_SEALED_AT_ONCE", 1)
    monkeypatch.setattr("regime.live.pilot.tasks.deciding._RECENT", 10)
    rig.launch()
    rig.look()
    lone_requests(rig, 10)
    rig.tasks(80)
    rig.look()
    status = rig.look()
    (loops,) = (arm for arm in status.tasks.arms if arm.with_tools and arm.model == "small")
    assert status.shares["small"] == pytest.approx(loops.share)


def test_a_model_that_fails_every_loop_rests_and_may_still_take_lone_requests(rig):
    rig.models.slips = {"small": 1}
    rig.launch()
    rig.look()
    lone_requests(rig, 1)
    rig.tasks(60)
    shares = {arm.with_tools: arm.share for arm in rig.look().tasks.arms if arm.model == "small"}
    assert shares[True] == 0 < shares[False]


def test_under_a_budget_a_new_segment_leaves_the_baseline_no_more_than_it_must(rig):
    rig.launch({"max_drop": None, "budget": 0.9})
    rig.look()
    assert Orders.read(rig.route).tasks.unseen.shares == {"small": pytest.approx(0.125)}


def test_an_idle_route_whose_last_task_had_no_outcome_is_still_watched(rig, clock):
    rig.launch({"lease": "1h"})
    rig.look()
    rig.tasks(3)
    rig.tasks(1, feedback=False)
    clock.wait(3000)
    assert rig.look().watching


def test_a_session_that_never_ends_leaves_a_model_whose_orders_are_withdrawn(rig, clock):
    rig.launch({"lease": "1h"})
    rig.look()
    session = rig.opened_on("small")
    orders_path(rig.route).unlink()
    rig.state.routes["regime"].refresh()
    clock.wait(2000)
    assert rig.opening(session).headers["x-regime-action"] == "small"
    clock.wait(2000)
    assert rig.opening(session).headers["x-regime-action"] == "large"


@pytest.mark.slow
def test_labels_that_refute_the_feedback_end_its_say(rig, monkeypatch):
    monkeypatch.setattr("regime.live.pilot.tasks.ordering._LEAST_READING", 1)
    rig.launch({"max_drop": 0.1})
    for _ in range(8):
        rig.look()
        rig.tasks(60)
    assert rig.look().shares["small"] > 0.5
    with closing(TaskStore(rig.route)) as store:
        tasks = store.tasks().query("read")
    truth = {key_of(task.id, task.requests): task.on_baseline for task in tasks.itertuples()}
    monkeypatch.setattr("regime.live.pilot.tasks.look.TaskLook._read_labels", lambda _: truth)
    status = rig.look()
    assert (status.graded_by, status.tasks.overruled > 0) == ("labels", True)
    assert status.shares["small"] <= 0.1 + 1e-9


def test_feedback_on_a_session_is_checked(rig):
    rig.launch()
    for wrong in (
        {"session": ""},
        {"session": 3},
        {"id": "0" * 32},
        {"correct": 2},
        {"action": "small"},
    ):
        assert rig.send("/v1/feedback", {"session": "a", "correct": 1} | wrong).status == 400


def test_a_grader_reads_each_whole_transcript_once_its_task_is_idle(rig, clock):
    rig.models.slips = {"small": 1}
    rig.launch(grader="judge")
    rig.look()
    rig.tasks(20, feedback=False, steps=2, named=False)
    assert (rig.look().tasks.pending, rig.models.graded) == (20, [])
    clock.wait(IDLE)
    status = rig.look()
    assert (arm(status, "small").success, arm(status, "large").success) == (0, 1)
    assert (status.graded_by, status.grader, status.graded) == ("grader", "judge", 20)
    assert status.grading == pytest.approx(rig.models.meter.dollars["judge"])
    shown = next(text for text in rig.models.graded if "It is done" in text)
    assert [shown.count(part) for part in ("takes 2 steps", "RESULT", "work(")] == [1, 2, 2]
    rig.look()
    assert len(rig.models.graded) == 20


def test_grades_stop_at_max_spend_and_the_pilot_is_then_not_watching(rig, clock):
    rig.launch({"max_spend": 0.0002}, grader="judge")
    rig.look()
    rig.tasks(10, feedback=False)
    clock.wait(IDLE)
    status = rig.look()
    assert 0 < rig.models.meter.dollars["judge"] <= 0.0002
    assert "max_spend" in status.not_watching
    assert Orders.read(rig.route).tasks.segments[WITH_TOOLS].reading == 0.05


def test_a_task_that_broke_off_fails_and_an_abandoned_one_has_no_outcome(rig, clock):
    rig.launch({"max_drop": 0.001})
    rig.look()
    rig.tasks(1)
    rig.opening("abandoned")
    assert rig.chat("no job, so the provider fails", {"x-regime-session": "broken"}).status >= 500
    assert rig.look().tasks.pending == 2
    clock.wait(50_000)
    tasks = rig.look().tasks
    assert (tasks.with_outcome, tasks.missing, tasks.pending) == (2, 1, 0)
    assert sum(arm.with_outcome * (arm.success or 0) for arm in tasks.arms) == 1


def test_peoples_labels_are_enough(rig, cli, monkeypatch, clock):
    rig.launch({"lease": "1h"})
    rig.look()
    rig.tasks(12, feedback=False)
    assert rig.look().tasks.pending == 12
    assert "no request for 15 minutes" in cli("label", rig.path)[1]
    clock.wait(IDLE)
    pages = []
    monkeypatch.setattr("regime.audit.page.serve", lambda app, *_, **__: pages.append(app))
    assert cli("label", rig.path, "--annotator", "ann", "--size", "10")[0] == 0
    client = pages[0].test_client()
    shown = client.get("/items")
    assert "RESULT" in shown.text
    assert "small" not in shown.text
    for item in shown.json["items"]:
        label = {"key": item["key"], "label": "correct"}
        assert client.post("/label", json=label, headers={"Origin": "http://localhost"}).json
    status = rig.look()
    assert (status.graded_by, status.graded, status.tasks.pending) == ("labels", 10, 2)
    assert status.tasks.labelled == 10
    assert status.shares["small"] > 0
    assert len(tasks_to_label(rig.route, "ann", None, reopen=False)) == 2
    assert len(tasks_to_label(rig.route, "ann", None, reopen=True)) == 10
    rig.tasks(1)
    assert rig.look().graded_by == "labels"  # one piece of feedback voids nothing


def test_without_outcomes_the_lease_lapses_and_a_late_one_brings_it_back(rig, clock):
    rig.launch({"lease": "1h"})
    rig.look()
    rig.tasks(1)
    running = rig.opened_on("small")
    rig.tasks(10, feedback=False)
    assert rig.look().tasks.pending > 10
    clock.wait(2000)
    status = rig.look()
    assert status.tasks.pending == 0
    assert status.shares["small"] <= 0.4 + 1e-9
    assert rig.opening(running).headers["x-regime-action"] == "small"
    clock.wait(2000)
    assert rig.tasks(15, feedback=False) == [{"large"}] * 15
    assert rig.opening(running).headers["x-regime-action"] == "large"
    status = rig.look()
    assert (status.stage, status.watching) == ("lapsed", False)
    assert not any("their segment" in event.message for event in status.events)
    assert rig.metrics()['pilot_stage{route="regime",stage="lapsed"}'] == 1
    rig.tasks(1)
    assert rig.look().stage == "serving"


def test_a_task_keeps_its_model_on_another_replica_under_other_shares_until_a_pin(rig, cli):
    rig.launch()
    rig.look()
    session = rig.opened_on("small")
    rig.stop()
    orders = Orders.read(rig.route)
    orders.tasks.segments[WITH_TOOLS].shares.clear()
    orders.write(rig.route)
    rig.serve(rig.path)
    assert rig.tasks(10) == [{"large"}] * 10
    assert rig.opening(session).headers["x-regime-action"] == "small"

    reply = rig.opening(session)
    rig.look()
    assert "That task drew small" in cli("explain", rig.path, reply.headers["x-regime-id"])[1]

    pin(rig.path, "large", None)
    rig.state.routes["regime"].refresh()
    assert rig.opening(session).headers["x-regime-action"] == "large"
    rig.send("/v1/feedback", {"session": session, "correct": 1})
    status = rig.look()
    assert status.stage == "pinned"
    assert arm(status, "small").with_outcome == 0

    assert cli("unpin", rig.path)[0] == 0
    rig.look()
    assert rig.opening(session).headers["x-regime-action"] == "large"


def test_each_segment_earns_its_own_share_within_its_floor(rig):
    rig.launch({"protect": {"input.tier=gold": 0.05}})
    rig.look()
    assert Orders.read(rig.route).tasks.unseen.shares == {"small": 0.05}
    for count in (2, 30):
        for tier in ("gold", "free"):
            rig.tasks(count, **{"x-regime-signals": json.dumps({"input.tier": tier})})
        status = rig.look()
    gold = arm(status, "small", tier="gold")
    assert gold.share * gold.most_lost <= 0.05 + 1e-9
    assert arm(status, "small").share >= 0.3
    assert [(segment.level, segment.samples) for segment in status.segments] == [("gold", 32)]


@pytest.mark.slow
def test_a_replaced_model_or_a_damaged_memory_keeps_no_evidence(rig):
    rig.launch()
    rig.look()
    rig.tasks(60)
    proved = rig.look()
    assert arm(proved, "small").most_lost < 1
    rig.path.write_text(rig.path.read_text().replace('"name": "small"', '"name": "other"'))
    assert arm(rig.look(), "small").most_lost == 1
    store_path(rig.route).write_bytes(b"not a database" * 100)
    status = rig.look()
    assert "damaged" in status.events[1].message
    assert status.spend == pytest.approx(proved.spend)


@pytest.mark.slow
def test_sealed_tasks_keep_their_evidence_and_their_saving(rig, monkeypatch):
    rig.launch()
    rig.look()
    rig.tasks(60)
    before = rig.look()
    monkeypatch.setattr(trial, "_CORRECTABLE", 30)
    monkeypatch.setattr(trial, "_SEALED_AT_ONCE", 10)
    sealing = rig.look()
    assert sealing.net_saved == pytest.approx(before.net_saved)
    after = rig.look()
    assert after.tasks.latest == 30
    assert arm(after, "small").most_lost == pytest.approx(arm(before, "small").most_lost)


@pytest.mark.slow
def test_a_fall_rings_the_alarm_and_new_tasks_get_the_baseline(rig):
    rig.launch()
    for _ in range(4):
        rig.look()
        rig.tasks(70)
    rig.models.slips = {"small": 1}
    rig.tasks(60)
    status = rig.look()
    assert (status.stage, status.events[-1].kind) == ("rolled_back", "alarm")
    assert rig.tasks(20) == [{"large"}] * 20
    assert rig.metrics()['pilot_alarms_total{route="regime"}'] == 1


@pytest.mark.slow
def test_a_model_that_misses_max_latency_gets_no_task(rig, monkeypatch):
    chat = rig.models._chat

    async def slow_if_small(request):
        await asyncio.sleep(3 * ((await request.json())["model"] == "small"))
        return await chat(request)

    monkeypatch.setattr(rig.models, "_chat", slow_if_small)
    with TaskRig(rig.folder, rig.models) as slow:
        slow.launch({"max_latency": "2.5s"})
        slow.look()
        slow.tasks(60, steps=1)
        slow.tasks(60, steps=1)
        assert slow.look().shares == {"large": 1}


@pytest.mark.slow
@pytest.mark.parametrize("client", ["agents", "agents with state", "anthropic"])
def test_unchanged_clients_run_whole_tasks_on_one_model(rig, client, clock):
    rig.launch({"per": None}, grader="judge")
    run = _with_anthropic if client == "anthropic" else _with_the_agents_sdk
    for number in range(5):
        run(rig.url, number, client)
    until(lambda: has_tasks(rig.route))
    rig.look()
    for number in range(5, 30):
        assert run(rig.url, number, client) == "It is done."
    ran = {frozenset(rig.models.models_of[str(number)]) for number in range(5, 30)}
    assert ran == {frozenset(["small"]), frozenset(["large"])}
    clock.wait(IDLE)
    status = rig.look()
    assert arm(status, "small").success == 1
    assert status.graded >= 25
    assert {text.count("RESULT") for text in rig.models.graded} == {2, 3}
    assert {text.count("takes 2 steps") for text in rig.models.graded} == {1}


def _with_the_agents_sdk(url, number, client):
    agents = pytest.importorskip("agents")
    import openai

    async def run():
        async with openai.AsyncOpenAI(base_url=url, api_key="none") as connection:
            model = agents.OpenAIResponsesModel("regime", connection)
            agent = agents.Agent("worker", model=model, tools=[agents.function_tool(work)])
            return await agents.Runner.run(
                agent,
                job(number, 2),
                auto_previous_response_id=client == "agents with state",
                run_config=agents.RunConfig(tracing_disabled=True),
            )

    return asyncio.run(run()).final_output


def _with_anthropic(url, number, _):
    anthropic = pytest.importorskip("anthropic")
    with anthropic.Anthropic(base_url=url.removesuffix("/v1"), api_key="none") as connection:
        runner = connection.beta.messages.tool_runner(
            model="regime",
            max_tokens=200,
            tools=[anthropic.beta_tool(work)],
            messages=[{"role": "user", "content": job(number, 2)}],
        )
        return runner.until_done().content[0].text


@pytest.mark.slow
def test_the_stated_bill_is_within_three_points_of_the_ledgers(rig):
    rig.launch({"max_drop": 0.2})
    baseline = Meter(tool_loops.PRICES)
    for _ in range(4):
        rig.look()
        for number in range(rig.jobs, rig.jobs + 400):
            tool_loops.charge_the_baseline(baseline, number, 2)
        for _batch in range(8):
            rig.tasks(50, steps=2)
    true_share = rig.models.meter.total / baseline.total
    assert true_share < 0.7
    assert rig.look().net_bill_share == pytest.approx(true_share, abs=0.03)


def test_a_released_pilot_goes_on_with_its_books_when_it_turns_to_tasks(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Rig(tmp_path) as rig:
        pilot = StoredPilot("serving", rig, cli)
        assert pilot.look()["per"] == "answer"
        rig.serve(pilot.file)
        call = {"id": "a", "type": "function", "function": {"name": "work", "arguments": "{}"}}
        loop = [
            {"role": "user", "content": "Question 1"},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "a", "content": "done"},
        ]
        for _ in range(50):
            assert not has_tasks(rig.state.routes[pilot.route].settings)
            rig.chat(messages=loop, model=pilot.route)
        until(lambda: has_tasks(rig.state.routes[pilot.route].settings))
        assert rig.chat("Question 2", model=pilot.route).headers["x-regime-action"] == "large"
        rig.stop()
        status = pilot.look()
    released = pilot.released
    assert (status["per"], status["requests"]) == ("task", released["requests"] + 51)
    sampled_since = status["sampling"] - released["sampling"]
    assert status["net_saved"] + sampled_since == pytest.approx(released["net_saved"], rel=0.05)
    assert status["events"][: len(released["events"])] == released["events"]


@pytest.mark.parametrize(
    ("item", "large", "answerer"),
    [
        ("answer", {}, "large"),
        ("answer", {"api_key_env": "OTHER"}, "small"),
        ("stored", {}, "small"),
    ],
)
def test_a_reference_to_an_answer_binds_a_request_only_to_its_account(
    tmp_path, monkeypatch, item, large, answerer
):
    monkeypatch.setenv("OTHER", "key")
    by_length = staged(((), ("input.words", "<=", 1), "small"), ((), None, "large"))
    with Rig(tmp_path, Providers()) as rig:
        rig.start(
            by_length, models={"small": rig.entry("small"), "large": rig.entry("large", **large)}
        )
        first = rig.send("/v1/responses", {"model": "regime", "input": "easy"}).json
        reference = {"type": "item_reference", "id": first["output"][0]["id"]}
        body = {"model": "regime", "input": [reference, {"role": "user", "content": "a long one"}]}
        if item == "stored":
            body["previous_response_id"] = first["id"]
        rig.send("/v1/responses", body)
        assert rig.models.asked[1] == answerer
