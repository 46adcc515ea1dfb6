"""The pilot's page and its terminal lines, from statuses that are built by hand."""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from regime.gateway.settings import Pilot
from regime.live.pilot.reporting import public_rules
from regime.live.status import Event, PilotFile, RouteStatus
from regime.report import pilot
from regime.report.charts import pilot as charts
from regime.report.pilot_outlook import outlook
from regime.report.steps import describe
from regime.report.units import Quality
from regime.runtime.controller import Controller
from regime.runtime.encodings import TextEncoding
from regime.runtime.files import ControllerFile
from regime.runtime.policy import Forecast, Guard, Lottery, Policy, Stage
from regime.runtime.predictors import Constant, Logistic, Readout
from regime.runtime.pricing import Weights
from regime.runtime.rules import Condition, Rule, Rules

NOW = 1_798_880_400  # 2027-01-02 09:00:00 UTC
HOUR = 3600
START = NOW - 48 * HOUR
MODELS = ("small", "medium", "large")
SECRET = "jane@example.com"
HOSTILE = '</script><img src=x onerror="window.hacked=1">{{7*7}}' + "W" * 60


def controller_of(*stages, actions=MODELS):
    policy = Policy(stages, actions, Weights(1, 0, 0.1))
    return Controller(ControllerFile.of(policy, "by hand"))


def favouring(model):
    """Outcomes in which only this model is right."""
    return np.array([float(name == model) for name in MODELS] + [0.0] * 6)


def sure(model, cut):
    above = Condition(signal=f"{model}.margin", test=">", value=cut)
    return Stage(run=(model,), stop_if=above, answer=model)


LARGE = Stage(answer="large")
DRAW = Stage(stop_if=Lottery(share=0.2), answer="large")
GUARD = Stage(stop_if=Guard(free={"input.tier": (SECRET, "")}), answer="large")
BY_USER = Rules(
    rules=(
        Rule(
            when=(Condition(signal="input.user", test="is", value=SECRET),),
            outcomes=favouring("small"),
        ),
    ),
    otherwise=Constant(outcomes=favouring("large")),
)
BY_WORDS = Logistic(
    codes={"input.text": TextEncoding(words=("jane",), rarity=[1.0])},
    intercept=[0.0],
    coefficients=[[1.0]],
    readout=Readout(offset=favouring("large"), matrix=[favouring("small")]),
)
GO_ON = Forecast(offset=0, slopes=[0, 0, 0], on_least=1)
CASCADE = controller_of(DRAW, sure("small", 0.4), LARGE)


def change(estimate, reach):
    return {"estimate": estimate, "low": estimate - reach, "high": estimate + reach}


def event(hours, kind, message):
    return Event(time=START + hours * HOUR, requests=int(2500 * hours), kind=kind, message=message)


EARLY_EVENTS = [
    event(0, "start", "Started. Callers get large until something cheaper has passed."),
    event(2, "ladder", "Learned 24 controllers to test, from 500 samples."),
    event(5, "serve", "Controller 1c0ffee00000 passed on 912 samples: a bill of 81%."),
    event(9, "serve", f"Controller {CASCADE.id} passed on 2,140 samples: a bill of 56%."),
    event(25, "outage", "It has stopped watching: the grader fails (503)."),
    event(26, "lapse", "The lease has lapsed, and callers get large."),
    event(30, "resume", "It is watching again, and the controller serves."),
]
LAPSE = event(47.5, "lapse", "The lease has lapsed, and callers get large.")
ALARM = event(47, "alarm", "The answers got worse. Callers get large, and it learns again.")


def two_days():
    """The books of a life with two promotions and a lapse, hour by hour."""
    random = np.random.default_rng(0)
    served = np.repeat([1, 0.81, 0.56, 1, 0.56], [5, 4, 17, 4, 18])
    served = served + (served < 1) * random.normal(0, 0.015, 48)
    net = served + np.repeat([0.55, 0.2, 0.04], [4, 6, 38])
    bills = [
        {"time": START + (hour + 1) * HOUR, "requests": 2500 * (hour + 1)}
        | {"served": served[hour], "net": net[hour]}
        for hour in range(48)
    ]
    accuracies = [
        {"start": START + hour * HOUR, "end": START + (hour + 4) * HOUR, "samples": 200}
        | {"change": change(random.normal(-0.011, 0.006), 0.025)}
        for hour in (5, 9, 13, 17, 21, 30, 34, 38, 42)
    ]
    history = list(zip(range(2500, 120_001, 2500), np.cumsum(10 * (1 - net)), strict=True))
    return {"bills": bills, "accuracies": accuracies, "history": history}


def status(**changes):
    tier = {"column": "input.tier", "max_drop": 0.05}
    fields = two_days() | {
        "time": NOW,
        "stage": "serving",
        "watching": True,
        "watched_until": NOW - 4,
        "lease": HOUR,
        "lease_until": NOW + HOUR,
        "baseline": "large",
        "goal": "its accuracy is at most 3 points below large's",
        "max_drop": 0.03,
        "graded_against": None,
        "controller": CASCADE.id,
        "rules": public_rules(CASCADE),
        "shares": {"small": 0.52, "large": 0.48},
        "bill_share": 0.56,
        "accuracy_change": change(-0.011, 0.009),
        "graded": 1600,
        "tested_change": change(-0.009, 0.012),
        "tested_on": 2140,
        "segments": [
            tier | {"level": "free", "samples": 1310, "change": change(-0.013, 0.011)},
            tier | {"level": "gold", "samples": 290, "change": change(-0.002, 0.03)},
            tier | {"level": "", "samples": 0, "change": None},
        ],
        "latency": latency(0.972),
        "requests": 120_000,
        "spend": 318.1,
        "sampling": 31.0,
        "grading": 18.2,
        "baseline_bill": 480.0,
        "net_saved": 112.7,
        "net_bill_share": 0.77,
        "untested_share": 0.0,
        "spent_today": 9.6,
        "max_spend": 20,
        "sample_rate": 0.02,
        "sampled_models": ("small", "large"),
        "waiting_for": "more samples, to test the next controller",
        "ungraded": 0,
        "counts": {},
        "events": EARLY_EVENTS,
    }
    return RouteStatus.model_validate(fields | changes)


def latency(on_time):
    limits = [{"seconds": 4, "promised": 0.95, "share": on_time}]
    waits = {"p50": 0.82, "p95": 3.1, "p99": None}
    return waits | {"requests": 87_500, "unanswered": 910, "limits": limits}


ON_BASELINE = {
    "controller": "ba5e11ae0000",
    "lease_until": None,
    "shares": {"large": 1},
    "bill_share": 1,
    "accuracy_change": change(0, 0),
    "graded": 0,
    "tested_change": None,
    "segments": [],
    "latency": None,
}
NO_REQUESTS = ON_BASELINE | {
    "stage": "learning",
    "watched_until": None,
    "shares": {},
    "bills": [],
    "accuracies": [],
    "history": [(0, 0)],
    "net_bill_share": None,
    "waiting_for": "500 more graded samples",
    "events": [Event(time=NOW, requests=0, kind="start", message="Started.")],
    **dict.fromkeys(["requests", "spend", "sampling", "grading", "net_saved", "spent_today"], 0),
}
ONE_REQUEST = NO_REQUESTS | {
    "stage": "testing",
    "requests": 1,
    "history": [(1, 0)],
    "bills": [{"time": NOW, "requests": 1, "served": 1, "net": 1}],
    "accuracies": [{"start": NOW, "end": NOW, "samples": 1, "change": change(0, 1)}],
}
OUTAGE = {"watching": False, "not_watching": "the grader fails (401)"}
BUDGET = {
    "goal": "its bill is at most 60% of large's",
    "max_drop": None,
    "budget": 0.6,
    "lease_until": None,
}
LOSING_SEGMENT = {"column": "input.tier", "level": "gold", "max_drop": 0.05, "samples": 90}

# What changes in the status; the banner's tone; and words that the banner must have.
CASES = {
    "serving": ({}, "good", "Watching."),
    "no requests": (NO_REQUESTS, "good", "Watching."),
    "one request": (ONE_REQUEST, "good", "Watching."),
    "pairwise": ({"graded_against": "large"}, "good", "Watching."),
    "budget": (BUDGET, "good", "Watching."),
    "over budget": (BUDGET | {"bill_share": 0.7}, "caution", "beyond the budget of 60%"),
    "budget unwatched": (BUDGET | OUTAGE, "bad", "Serving goes on"),
    "worse": ({"accuracy_change": change(-0.088, 0.07)}, "caution", "−8.8 points, which is beyond"),
    "segment worse": (
        {"segments": [LOSING_SEGMENT | {"change": change(-0.09, 0.06)}]},
        "caution",
        "beyond the limit for input.tier=gold",
    ),
    "late": ({"latency": latency(0.9)}, "caution", "Only 90.0% of requests"),
    "outage": (
        OUTAGE | {"lease_until": NOW + 600, "ungraded": 41, "counts": {"grades failed": 41}},
        "bad",
        "callers get large from 2027-01-02 09:10:00 UTC",
    ),
    "lease ran out": (OUTAGE | {"lease_until": NOW - 60}, "bad", "large since 2027-01-02 08:59:00"),
    "lapsed": (
        ON_BASELINE
        | OUTAGE
        | {"stage": "lapsed", "resumes": CASCADE.id, "events": [*EARLY_EVENTS, LAPSE]},
        "bad",
        "callers have had large since 2027-01-02 08:30:00 UTC",
    ),
    "rolled back": (
        ON_BASELINE | {"stage": "rolled_back", "events": [*EARLY_EVENTS, ALARM]},
        "bad",
        "The alarm rang at 2027-01-02 08:00:00 UTC: The answers got worse.",
    ),
    "pinned": (
        ON_BASELINE
        | {"stage": "pinned", "pinned": "small", "resumes": CASCADE.id, "bill_share": 0.05},
        "caution",
        "Callers get small until",
    ),
}


def save(folder, **routes):
    pilot.save(PilotFile(routes=routes), dict.fromkeys(routes, CASCADE), folder)
    return (folder / "pilot.html").as_uri()


def visit(page, address, at=NOW):
    page.clock.set_fixed_time(at)
    page.goto(address)


def fits_across(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_each_state_is_said_first_in_colour_and_words_and_fits_a_phone(page, tmp_path):
    errors = []
    page.on("pageerror", errors.append)
    page.set_viewport_size({"width": 360, "height": 700})
    for name, (changes, tone, words) in CASES.items():
        route = status(**changes)
        visit(page, save(tmp_path, regime=route))
        banner = page.locator(".banner:visible")
        text = page.inner_text("main")
        assert banner.get_attribute("class") == f"banner {tone}", name
        assert words in banner.inner_text(), name
        assert "2027-01-02 09:00:00 UTC" in banner.inner_text(), name
        assert text.startswith("Watching" if route.watching else "Not watching: the grader"), name
        assert ("Certified" in text) == (tone == "good" and route.stage == "serving"), name
        assert "None" not in text, name
        assert fits_across(page), name
    assert not errors


def test_the_page_of_a_dead_pilot_says_so_and_then_that_the_lease_has_lapsed(page, tmp_path):
    address = save(tmp_path, regime=status())
    page.clock.install(time=NOW)
    page.goto(address)
    page.evaluate("getSelection().selectAllChildren(document.body.firstElementChild)")  # no reload

    def after(minutes):
        page.clock.set_system_time(NOW + 60 * minutes)
        page.clock.run_for(1000)
        return page.inner_text("main")

    assert after(1).startswith("Watching.")
    assert after(20).startswith("Was watching")  # as under cron
    assert not page.locator(".banner.good:visible, .standing.good:visible").count()

    silent = after(31)
    assert silent.startswith("Not watching: the pilot has not reported since 2027-01-02 09:00:00")
    assert "callers get large from 2027-01-02 10:00:00 UTC" in silent
    assert "Certified" not in silent
    assert page.title().startswith("Not watching")

    lapsed = after(61)
    assert "The lease has lapsed: callers have had large since 2027-01-02 10:00:00" in lapsed
    assert "Serving at" not in lapsed


def test_a_lease_that_ends_early_ends_the_green_with_it():
    banner = outlook(status(lease_until=NOW + 20), NOW + 20).banner
    assert banner.label.startswith("Not watching: the pilot has not reported")
    assert "has lapsed" in banner.sentences[0]


def test_the_page_refreshes_itself_from_a_file_and_keeps_its_place(page, tmp_path):
    page.clock.install(time=NOW)
    page.goto(save(tmp_path, regime=status()))
    page.evaluate("scrollTo(0, 500)")
    save(tmp_path, regime=status(bill_share=0.41))
    with page.expect_event("load"):
        page.clock.fast_forward(10_000)
    assert "Serving at 41%" in page.inner_text("main")
    page.wait_for_function("scrollY == 500")


def test_a_served_page_outlasts_its_server_failing(page, tmp_path):
    save(tmp_path, regime=status())
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        visit(page, f"http://127.0.0.1:{server.server_port}/pilot.html")
        (tmp_path / "pilot.html").unlink()
        page.evaluate("refresh()")
        assert "Serving at 56%" in page.inner_text("main")
        save(tmp_path, regime=status(bill_share=0.41))
        with page.expect_event("load"):
            page.evaluate("void refresh()")
        server.shutdown()
    assert "Serving at 41%" in page.inner_text("main")


def test_a_route_in_trouble_is_at_the_very_top(page, tmp_path):
    def top_banner():
        banners = page.locator(".banner:visible").all()
        return min(banners, key=lambda banner: banner.bounding_box()["y"]).inner_text()

    visit(page, save(tmp_path, chat=status(), search=status(**OUTAGE)))
    assert top_banner().startswith("search · Not watching")
    assert "search" in page.locator("section").first.inner_text()

    visit(page, save(tmp_path, chat=status(), stuck=status(time=NOW - HOUR)))
    assert top_banner().startswith("stuck · Not watching: the pilot has not reported")


def test_users_text_stays_text_and_nothing_is_fetched(page, tmp_path):
    controller = controller_of(sure(HOSTILE, 0.4), LARGE, actions=(HOSTILE, "large"))
    route = status(
        baseline=HOSTILE,
        controller=controller.id,
        watching=False,
        not_watching=HOSTILE,
        shares={HOSTILE: 1},
        segments=[LOSING_SEGMENT | {"level": HOSTILE, "change": change(-0.09, 0.06)}],
        events=[event(1, "alarm", HOSTILE)],
    )
    document = PilotFile(routes={HOSTILE: route, "other": status()})
    pilot.save(document, {HOSTILE: controller}, tmp_path)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": 360, "height": 700})
    visit(page, (tmp_path / "pilot.html").as_uri())
    assert requests == [page.url]
    assert page.evaluate("window.hacked") is None
    assert f"Call {HOSTILE} first" in page.inner_text(".controller")
    assert fits_across(page)
    assert PilotFile.model_validate(json.loads((tmp_path / "pilot.json").read_text())) == document


def test_the_page_shows_the_controller_segments_and_latency(page, tmp_path):
    visit(page, save(tmp_path, regime=status(graded_against="large")))
    assert "on 98.9%" in page.inner_text(".cards")
    assert "52% to small and 48% to large" in page.inner_text(".controller")
    assert "input.tier=free\t1,310\t−1.3 (−2.4 to −0.2)\t5 points" in page.inner_text(".segments")
    assert "0.82 s\t3.1 s\tno answer" in page.inner_text(".latency")
    assert page.locator(".events .bad b").all_inner_texts() == ["Lapse", "Outage"]


def test_the_charts_mark_events_and_limits_and_own_up_to_a_range_that_is_cut_off():
    route = status(events=[*EARLY_EVENTS, ALARM])
    drawn = {series.name: series.points for series in charts.accuracy(route).legend}
    assert [time for time, _ in drawn["promotion"]] == [START + 5 * HOUR, START + 9 * HOUR]
    assert [time for time, _ in drawn["alarm"]] == [ALARM.time]
    assert [time for time, _ in drawn["lapse"]] == [START + 26 * HOUR]
    assert {value for _, value in drawn["limit"]} == {-0.03}
    assert "budget" in [series.name for series in charts.bill(status(**BUDGET)).legend]

    assert not charts.cuts_off_a_range(route)
    few_samples = {"start": NOW - 9, "end": NOW, "samples": 2, "change": change(0, 0.9)}
    assert charts.cuts_off_a_range(status(accuracies=[*route.accuracies, few_samples]))


@pytest.mark.parametrize(
    ("stages", "expected"),
    [
        ([LARGE], "Send every request to large."),
        ([Stage(answer=BY_USER.otherwise)], "Send every request to large."),
        (
            [DRAW, Stage(answer="small")],
            "Route each request at random: 80% to small and 20% to large.",
        ),
        (
            CASCADE.policy.stages,
            "Send 20% of requests straight to large, at random. For the rest, call small first, "
            "and escalate to large when its margin is 0.4 or less.",
        ),
        (
            [sure("small", 0.4), sure("medium", 0.7), LARGE],
            "Call small first, and escalate to medium when its margin is 0.4 or less. If it goes "
            "on, call medium, and escalate to large when its margin is 0.7 or less.",
        ),
        (
            [Stage(answer=BY_USER)],
            "Route each request before any call to small or large, by rules on input.user.",
        ),
        (
            [Stage(run=("small",), stop_if=GO_ON, answer=BY_WORDS, among=("small",)), LARGE],
            "Call small first, and let small answer, unless a learned model of the prompt's words "
            "expects a call to large to pay.",
        ),
    ],
)
def test_a_controller_is_described_in_sentences(stages, expected):
    assert describe(controller_of(*stages).policy) == expected


@pytest.mark.parametrize(
    "stages",
    [
        [Stage(answer=BY_USER)],
        [DRAW, Stage(answer=BY_USER.model_copy(update={"otherwise": BY_WORDS}))],
        [GUARD, Stage(answer="small")],
        [Stage(stop_if=BY_USER.rules[0].when[0], answer="small"), LARGE],
    ],
)
def test_the_public_files_hold_nothing_that_a_caller_sent(stages, tmp_path):
    controller = controller_of(*stages)
    rules = public_rules(controller)
    assert rules == [rule.replace(SECRET, "<level 1>") for rule in controller.rules]
    assert rules != controller.rules
    route = status(controller=controller.id, rules=rules)
    pilot.save(PilotFile(routes={"regime": route}), {"regime": controller}, tmp_path)
    for name in ("pilot.json", "pilot.html"):
        assert "jane" not in (tmp_path / name).read_text(encoding="utf-8")


def test_the_terminal_says_the_same_first_things(capsys):
    pilot.show("chat", status(**OUTAGE))
    pilot.show_event("chat", ALARM)
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("chat, as of 2027-01-02 09:00:00 UTC: Not watching: the grader")
    assert "callers get large from 2027-01-02 10:00:00 UTC" in lines[0]
    assert "chat: ALARM. The answers got worse." in lines[-1]
    assert not any("Certified" in line for line in lines)


def test_a_goal_is_spelt_with_all_its_limits():
    settings = Pilot(
        baseline="large", max_drop="3%", protect={"input.tier": "5%"}, max_latency="4s"
    )
    assert pilot.goal(settings, Quality(None)) == (
        "its accuracy is at most 3 points below large's, and each level of input.tier loses at "
        "most 5 points, and 95% of requests are answered within 4 s"
    )
    assert pilot.goal(settings, Quality("large")).startswith(
        "its answers are as good as large's on at least 97%"
    )
