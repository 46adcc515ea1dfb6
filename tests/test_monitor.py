"""`regime monitor` and `regime import gateway`, on simulated logs."""

import json
import re
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.monitor_logs import COSTS, START, deploy, traffic, write
from support.projects import make_project, run_stages

import regime
from regime import storage
from regime.gateway.reading import Reader
from regime.gateway.records import Call, Feedback, Request, Sample
from regime.live.monitor.document import MonitorFile
from regime.live.store import batch_name
from regime.live.traffic import Logs
from regime.pipeline.checking import check_params
from regime.pipeline.project import Project
from regime.report.charts import monitor as charts

RELEASED = Path(__file__).parent / "stored/format-1/project/reports/mine"
# Each twice: for a record, and for its calls.
FIELDS = np.repeat(
    sorted({name for kind in (Call, Feedback, Request, Sample) for name in kind.__annotations__}), 2
).tolist()


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


@pytest.fixture
def controller(tmp_path):
    return deploy(tmp_path)


@pytest.fixture
def monitor(cli, tmp_path):
    """monitor.json, with what was printed under `said`."""

    def run(*flags):
        code, said, errors = cli("monitor", "gateway.yaml", *flags)
        assert code in (0, 1), errors
        found = json.loads((tmp_path / "regime-out/monitor.json").read_text())
        assert code == (found["status"] == "fails")
        return found | {"said": said}

    return run


@pytest.fixture(scope="module")
def table():
    """Like `traffic`, in dollars."""
    random = np.random.default_rng(0)
    margin, luck = random.random((2, 4000))
    right = {"small.correct": luck < np.where(margin > 0.3, 0.9, 0.5), "large.correct": luck < 0.9}
    costs = {f"{name}.cost": cost for name, cost in COSTS.items()}
    return pd.DataFrame(right | costs | {"small.margin": margin}).astype(float)


@pytest.fixture(scope="module")
def verdict(table):
    return regime.select(table, weights=(1, 0, 30), cost_unit=1, steps=1)


@pytest.fixture
def selected(verdict, controller, tmp_path):
    """The id of a controller that was selected by weights, and is deployed with its verdict."""
    verdict.save(tmp_path)
    verdict.controller.save(
        tmp_path / "log/controllers" / verdict.controller.id / "controller.json"
    )
    return verdict.controller.id


def without(kind, records):
    return (record for record in records if record["kind"] != kind)


def test_it_is_unknown_then_holds_then_fails(monitor, cli, log, controller):
    write(log, traffic(controller, 100))
    early = monitor()
    assert early["status"] == "unknown" and 50 < early["graded_needed"] < 1000
    write(log, traffic(controller, 2900, first=100))
    well = monitor()
    assert (well["status"], well["graded"], well["graded_needed"]) == ("holds", 3000, None)
    write(log, traffic(controller, 400, first=3000, fall=0.2))
    fallen = monitor()
    assert fallen["status"] == "fails" and fallen["accuracy_change"]["estimate"] > -0.03
    assert fallen["fall"]["estimate"] == pytest.approx(-0.2, abs=0.05)
    command = re.search(r"  regime (import gateway .*)", fallen["said"])[1]
    assert "--since 2026-03-01T00:50" in command  # 3,000 seconds in
    assert f"<pre>regime {command}</pre>" in Path("regime-out/monitor.html").read_text()
    assert "select recent.parquet --max-drop 3% --baseline large" in cli(*command.split())[1]

    write(log, traffic(controller, 1000, first=3600))
    assert monitor()["status"] == "fails"
    assert monitor("--since", "2026-03-01T01:00")["status"] == "holds"
    assert monitor("--until", "2026-03-01T00:50")["requests"] == 3000


def test_money_and_shares_are_those_of_the_log(monitor, log, controller):
    records = list(traffic(controller, 2000, sample=0.1))
    write(log, records)
    small = sum(r["action"] == "small" for r in records if r["kind"] == "request")
    spend = 2000 * COSTS["small"] + (2000 - small) * COSTS["large"]
    found = monitor()
    assert found["shares"] == {"small": small / 2000, "large": (2000 - small) / 2000}
    assert found["spend"] == pytest.approx(spend)
    assert found["money"]["saved"] == pytest.approx(2000 * COSTS["large"] - spend)
    extra = sum(record.get("background_cost", 0) for record in records)
    assert found["money"]["sampling"] == pytest.approx(extra)
    assert found["money"]["net_saved"] == pytest.approx(2000 * COSTS["large"] - spend - extra)
    assert re.search(r"Net +\$\S+ saved, after \$\S+ for sampling\n", found["said"])
    assert sum(span["spend"] for span in found["history"]["traffic"]) == pytest.approx(spend)


@pytest.mark.parametrize(("easy", "status"), [(1, "holds"), (0.4, "fails")])
def test_a_budget_needs_no_grades(monitor, log, tmp_path, easy, status):
    controller = deploy(tmp_path, ("budget", 0.5))
    write(log, without("feedback", traffic(controller, 1000, easy=easy)))
    found = monitor()
    assert (found["status"], found["graded"]) == (status, 0)
    assert found["bill_share"]["low"] < 0.06 + 0.3 / easy < found["bill_share"]["high"]


@pytest.mark.parametrize(("fall", "status"), [(0, "holds"), (0.3, "fails")])
def test_under_weights_the_gain_is_watched(monitor, log, selected, verdict, fall, status):
    write(log, traffic(selected, 1500, fall=fall))
    found = monitor()
    assert (found["status"], found["watched"]["measure"]) == (status, "gain")
    saved = (0.7 * COSTS["large"] - COSTS["small"]) / verdict.to_dict()["cost_unit"]
    assert found["gain"]["low"] < 30 * saved - fall < found["gain"]["high"]


def test_under_weights_any_action_that_overtakes_it_raises_the_alarm(monitor, log, table, tmp_path):
    deploy(tmp_path)
    thrifty = regime.select(table, weights=(1, 0, 100), cost_unit=1, steps=1)
    thrifty.save(tmp_path)
    write(log, traffic(thrifty.controller.id, 3000))
    well = monitor()
    assert (well["status"], well["baseline"]) == ("holds", "small")
    write(log, traffic(thrifty.controller.id, 500, first=3000, fall=0.4))
    assert monitor("--baseline", "small")["status"] == "holds"  # which fell with it
    fallen = monitor()
    assert (fallen["status"], fallen["baseline"]) == ("fails", "large")
    assert "In the table the best was small" in fallen["said"]


def test_a_released_controller_is_held_to_its_released_verdict(monitor, log, tmp_path):
    deploy(tmp_path)
    for name in ("controller.json", "verdict.json"):
        text = (RELEASED / name).read_text().replace("direct", "small").replace("defer", "large")
        Path(name).write_text(text)
    released = regime.Controller.load("controller.json").id
    write(log, traffic(released, 600, fall=0.5))
    found = monitor()
    assert (found["status"], found["promised_shares"]["small"]) == ("fails", 0.6)
    Path("verdict.json").write_text(text.replace("<= 0.34", "<= 0.5"))  # another controller's
    assert "without its verdict.json" in monitor()["reason"]


def test_abstaining_is_no_grade(monitor, log, controller):
    path = Path("controller.json")
    path.write_text(path.read_text().replace('"large"]', '"large", "abstain"]'))
    records = without("feedback", traffic(regime.Controller.load(path).id, 50))
    write(log, (record | {"action": "abstain"} for record in records))
    assert monitor("--baseline", "abstain")["graded"] == 0


def resized(records, sizes):
    """Each request with as many times the tokens as `sizes` says."""
    for record in records:
        if "calls" in record:
            size, fields = (
                float(sizes[int(record["id"], 16)]),
                ("cost", "input_tokens", "output_tokens"),
            )
            calls = [call | {f: call[f] * size for f in fields} for call in record["calls"]]
            record = record | {"cost": record["cost"] * size, "calls": calls}
        yield record


def test_the_saving_does_not_turn_on_which_long_requests_were_sampled(monitor, log, controller):
    sizes = np.random.default_rng(0).lognormal(0, 1.5, 2000)
    records = list(resized(traffic(controller, 2000, sample=0.02), sizes))
    write(log, records)
    assert monitor()["money"]["baseline"] == pytest.approx(sizes.sum() * COSTS["large"])


@pytest.mark.parametrize("huge", [[5], [0, 500], [5, 6, 7]])
def test_one_huge_request_does_not_blind_it_and_recurring_ones_are_named(
    monitor, log, tmp_path, huge
):
    controller, sizes = deploy(tmp_path, ("budget", 0.5)), np.ones(900)
    sizes[huge] = 10_000
    records = [*traffic(controller, 600), *traffic(controller, 300, first=600, easy=0.3)]
    write(log, resized(records, sizes))
    found = monitor()
    assert (found["status"] == "fails") == (len(huge) < 3)
    assert ("far dearer" if len(huge) == 3 else "would drown the others") in found["said"]


def unanswered(records, every, error="http_500", status=502):
    """One request in `every` gets no answer."""
    for record in records:
        if int(record["id"], 16) % every:
            yield record
        elif record["kind"] == "request":
            calls = [record["calls"][0] | {"action": a, "error": error} for a in COSTS]
            yield record | {"action": None, "error": error, "status": status, "calls": calls}


@pytest.mark.parametrize(
    ("error", "status", "waited", "found"),
    [
        ("http_500", 502, 1.5, "fails"),
        ("http_400", 400, 1.5, "holds"),
        ("cancelled", 499, 1.5, "fails"),
        ("cancelled", 499, 0.1, "unknown"),  # sooner than the baseline could have answered
    ],
)
def test_an_unanswered_request_is_a_wrong_answer_unless_it_was_the_callers_doing(
    monitor, log, controller, error, status, waited, found
):
    records = unanswered(traffic(controller, 1500), 8, error, status)
    write(
        log, (record | {"seconds": waited} if record.get("error") else record for record in records)
    )
    assert monitor()["status"] == found


def test_a_budget_does_not_hold_by_leaving_callers_unanswered(monitor, log, tmp_path):
    write(log, unanswered(traffic(deploy(tmp_path, ("budget", 0.6)), 1500), 4))
    assert "got no answer or gave up" in monitor()["reason"]


def test_unanswered_requests_weigh_no_more_where_only_some_are_graded(monitor, log, controller):
    graded = np.random.default_rng(0).random(6000) < 0.25
    records = unanswered(traffic(controller, 6000), 50)
    write(log, (r for r in records if r["kind"] != "feedback" or graded[int(r["id"], 16)]))
    assert monitor()["accuracy_change"]["estimate"] == pytest.approx(-0.02, abs=0.01)


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        (lambda c: traffic(c, 600, first=900, sample=0), "when the grades stop"),
        (lambda c: traffic(c, 300, first=900, sample=0), "served with none"),
        (lambda c: unanswered(traffic(c, 300, first=900, sample=1e-9), 2), "got no answer"),
    ],
)
def test_holds_speaks_only_for_traffic_that_the_sample_stands_for(
    monitor, log, controller, more, reason
):
    write(log, traffic(controller, 900))
    assert monitor()["status"] == "holds"
    write(log, more(controller), "replica")
    found = monitor()
    assert found["status"] == "unknown" and reason in found["reason"]


def test_a_sliding_window_needs_more_evidence_for_its_alarm(monitor, log, controller):
    write(log, traffic(controller, 900, fall=0.2))
    fixed, sliding = (monitor("--since", since)["fall"] for since in ("2026-01-01", "99999d"))
    assert fixed["alarm"] < sliding["alarm"]


def test_a_refit_prices_old_calls_at_todays_prices(cli, log, tmp_path, controller):
    write(log, traffic(controller, 30))
    settings = json.loads((tmp_path / "gateway.yaml").read_text())
    settings["models"]["small"]["price"] = [1.5, 6]
    (tmp_path / "gateway.yaml").write_text(json.dumps(settings))
    assert "30 requests were logged at other prices" in cli("import", "gateway", "gateway.yaml")[1]
    table = pd.read_parquet("outcomes.parquet")
    assert (table["small.cost"] / table["large.cost"]).tolist() == pytest.approx([0.6] * 30)


def test_a_few_missing_grades_cannot_hide_a_tight_goals_failure(monitor, log, tmp_path):
    records = list(traffic(deploy(tmp_path, ("max_drop", 0.01)), 4000, fall=0.017))
    right = {(r["id"], r["action"]): r["correct"] for r in records if r["kind"] == "feedback"}
    served = (r for r in records if r["kind"] == "request")
    lost = {r["id"] for r in served if right[r["id"], r["action"]] < right[r["id"], "large"]}
    assert 0.01 < len(lost) / 4000 < 0.02
    write(log, (r for r in records if r["kind"] != "feedback" or r["id"] not in lost))
    found = monitor()
    assert found["status"] == "unknown" and found["sampled"]["selective"]
    loose = monitor("--max-drop", "5%")
    assert loose["status"] == "holds" and "the others are in no estimate" in loose["warnings"][0]


def test_a_controller_with_no_promise_is_watched_for_the_goal_given(monitor, log, tmp_path):
    write(log, traffic(deploy(tmp_path, None), 500, fall=0.3))
    assert "Give --max-drop or --budget" in monitor()["reason"]
    assert monitor("--max-drop", "1%")["status"] == "fails"
    assert monitor("--max-drop", "60%")["status"] == "holds"


def test_each_controller_is_judged_on_its_own_traffic(monitor, log, controller, tmp_path):
    write(log, traffic(controller, 500, fall=0.3))
    newer = deploy(tmp_path, ("max_drop", 0.04))
    assert "has served no request yet" in monitor()["said"]
    write(log, traffic(newer, 600, first=500))
    found = monitor()
    (older,) = found["others"]
    assert (found["controller"], found["status"], found["requests"]) == (newer, "holds", 600)
    assert (older["controller"], older["status"], older["serving"]) == (controller, "fails", False)


def test_replicas_are_added_up_and_a_copied_file_is_read_once(monitor, log, controller, tmp_path):
    first = write(log, traffic(controller, 100))
    write(tmp_path / "replica", traffic(controller, 50, first=100), "b")
    shutil.copy(first, tmp_path / "replica")
    assert monitor("--log", "replica")["graded"] == 150


def test_drift_shows_without_grades_and_fails_nothing(monitor, log, selected):
    write(log, traffic(selected, 3000, sample=0))
    calm = monitor()
    assert calm["drift"] == [] and {c["name"] for c in calm["compared"]} >= {"small.margin"}

    records = list(traffic(selected, 2000, first=3000, sample=0, easy=0.5))
    for record in records:
        record["calls"][0]["model"] = "gpt-4o-mini-2026"
    for record in records[::20]:
        record["fallback"] = "timeout"
    write(log, records)
    found = monitor()
    assert {own["kind"] for own in found["drift"]} == {"signal", "paths", "model", "failures"}
    assert found["status"] == "unknown" and found["failures"]["fallbacks"] == {"timeout": 100}


def test_requests_that_a_mix_drew_are_not_missing_a_signal(monitor, log, selected, tmp_path):
    stored = json.loads((path := tmp_path / "controller.json").read_text())
    stored["stages"].insert(0, {"stop_if": {"share": 0.5}, "answer": "small"})
    path.write_text(json.dumps(stored))
    records = list(traffic(regime.Controller.load(path).id, 600, sample=0))
    for drawn in records[::2]:
        drawn |= {"action": "small", "calls": drawn["calls"][:1], "signals": {"input.words": 400}}
    write(log, records)
    (margin,) = (own for own in monitor()["compared"] if own["name"] == "small.margin")
    assert (margin["requests"], margin["drifted"]) == (300, False)


def test_volunteered_feedback_is_shown_apart(monitor, log, controller):
    records = list(traffic(controller, 1000, sample=0.5))
    write(log, records)
    before = monitor()
    others = [r["id"] for r in records if r["kind"] == "request" and not r["sampled"]]
    complaint = {"kind": "feedback", "time": START, "action": None, "correct": 0}
    write(log, (complaint | {"id": about} for about in (*others, "no such id")))
    after = monitor()
    assert after["accuracy_change"] == before["accuracy_change"] and after["status"] == "holds"
    assert after["volunteered"] == {"requests": len(others), "accuracy": 0}
    assert after["log"]["unmatched_feedback"] == 1


def test_a_sample_that_is_graded_selectively_is_flagged(monitor, cli, log, controller):
    records = list(traffic(controller, 2000, fall=0.2))
    passed_over = {r["id"] for r in records if r["kind"] == "request" and r["action"] == "small"}
    passed_over -= set(sorted(passed_over)[::20])
    write(log, (r for r in records if r["kind"] != "feedback" or r["id"] not in passed_over))
    found = monitor()
    assert found["sampled"]["selective"] and found["status"] == "unknown"
    assert found["accuracy_change"]["low"] < -0.2 and "graded selectively" in found["said"]
    code, _, error = cli("import", "gateway", "gateway.yaml")
    assert code == 2 and "--partial" in error
    assert cli("import", "gateway", "gateway.yaml", "--partial")[0] == 0


def test_callers_feedback_alone_gives_no_estimate(monitor, log, controller):
    records = list(without("feedback", traffic(controller, 300)))
    praise = {"kind": "feedback", "time": START, "action": None, "correct": 1}
    write(log, [*records, *(praise | {"id": record["id"]} for record in records)])
    found = monitor()
    assert (found["accuracy_change"], found["graded"], found["warnings"]) == (None, 0, [])
    assert found["said"].count("`grader`") == 1 and "of 300," in found["reason"]

    # Nor does it make a part that was graded at random look selective.
    sampled = (record for record in records[-200:] if record["kind"] == "sample")
    logs = Logs(Reader(log))
    answers = logs.grades.to_grade
    graded = {name: [1, ""] for record in sampled for name, *_ in answers(record)}
    logs.store.add(batch_name(), "judge", 0.5, graded)
    found = monitor()
    assert (found["graded"], found["sampled"]["selective"]) == (100, False)
    (warning,) = found["warnings"]
    assert re.findall(r"\d+", warning) == ["300", "100", "200"]
    assert monitor("--until", "2026-03-01T00:04:10")["money"]["grading"] == pytest.approx(0.25)


def test_under_weights_an_action_with_no_model_is_not_waited_for(monitor, log, table, tmp_path):
    deploy(tmp_path)
    wider = table.assign(**{"poor.correct": table.index % 2, "poor.cost": COSTS["large"]})
    chosen = regime.select(wider, weights=(1, 0, 100), cost_unit=1, steps=1)
    chosen.save(tmp_path)
    write(log, traffic(chosen.controller.id, 3000))
    found = monitor()
    assert found["status"] == "holds" and "gain over poor is not watched" in found["said"]


def test_a_few_requests_after_a_pause_are_no_collapse_of_the_shares(monitor, log, controller):
    write(log, [*traffic(controller, 600), *traffic(controller, 4, first=1200, easy=0.1)])
    found = monitor()
    del found["said"]
    points = charts.shares(MonitorFile(**found)).series[0].points
    assert min(share for _, share in points) > 0.5
    assert all(a[0] == b[0] or a[1] == b[1] for a, b in pairwise(points))


def test_it_no_longer_holds_once_the_grades_stop(monitor, log, controller):
    write(log, traffic(controller, 600))
    write(log, without("feedback", traffic(controller, 600, first=600, fall=0.5)))
    found = monitor()
    assert found["status"] == "unknown" and "when the grades stop" in found["reason"]


def test_lines_that_cannot_be_used_are_counted(monitor, log, controller):
    request, sample, feedback, *_ = records = list(traffic(controller, 50))
    odd = [
        request | {"id": "a", "cost": "much"},
        request | {"id": "b", "calls": [7]},
        request | {"id": "c", "time": 1e30},
        request | {"id": "d", "controller": None},
        sample | {"id": "e", "signals": None},
        feedback | {"correct": 7},
    ]
    path = write(log, [*records, *odd, {"kind": "lost", "time": START, "records": 3}])
    path.write_bytes(path.read_bytes() + b"\xff not JSON\n{")
    found = monitor()
    assert (found["requests"], found["graded"]) == (50, 50)
    assert (found["log"]["damaged_lines"], found["log"]["lost_records"]) == (7, 3)
    assert "7 lines of the log are damaged" in found["said"]


@pytest.mark.parametrize("odd", [None, "odd", -1, 1e300, [], {"a": 1}])
def test_no_field_of_a_line_can_crash_it(monitor, cli, log, selected, odd):
    def spoilt():
        for number, name in enumerate(FIELDS):
            for record in traffic(selected, 1, first=100 + number):
                calls = [call | {name: odd} for call in record.get("calls", ())]
                yield record | {"calls": calls} if number % 2 else record | {name: odd}

    write(log, [*traffic(selected, 100), *spoilt()])
    found = monitor()
    assert found["graded"] >= 100 and found["log"]["damaged_lines"] > 0
    assert cli("import", "gateway", "gateway.yaml", "--partial")[0] == 0


def test_a_few_requests_are_not_said_to_be_near_the_limit(monitor, log, controller):
    write(log, traffic(controller, 1))
    assert "Too few requests are graded" in monitor()["said"]


def test_an_empty_log_is_unknown(monitor, controller):
    found = monitor()
    assert (found["status"], found["requests"]) == ("unknown", 0)


def test_with_no_traffic_the_verdict_says_how_many_requests_would_tell(monitor, table, tmp_path):
    deploy(tmp_path)
    regime.select(table, max_drop=0.05, cost_unit=1, steps=1).save(tmp_path)
    assert "more graded requests would tell" in monitor()["said"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("monitor absent.yaml", "absent.yaml: No such file"),
        ("monitor gateway.yaml --log absent", "absent: no such folder"),
        ("monitor gateway.yaml --since yesterday", "since yesterday: give a date"),
        ("monitor gateway.yaml --since 1d --until 2d", "is not before"),
        ("monitor gateway.yaml --delta 2", "delta"),
        ("monitor gateway.yaml --baseline huge", "the actions are small, large"),
        ("monitor gateway.yaml --rubric absent.md", "absent.md: No such file"),
        ("import gateway gateway.yaml", "none of the 30 sampled requests has grades"),
        ("import gateway gateway.yaml --since 2100-01-01", "no sampled request in this period"),
        ("import gateway gateway.yaml --without huge", "no action is named huge"),
        ("import gateway gateway.yaml --without small --without large", "there is no action"),
        ("label gateway.yaml --since 2100-01-01", "no sampled request has its text"),
    ],
)
def test_bad_input_is_named_and_is_no_alarm(cli, log, controller, arguments, cause):
    write(log, without("feedback", traffic(controller, 30)))
    code, _, error = cli(*arguments.split())
    assert code == 2 and cause in error


def test_the_sample_becomes_a_table_with_sessions_as_groups(cli, log, controller):
    records = list(traffic(controller, 600, sample=0.5, turns=3, fall=0.2))
    write(log, records)
    code, said, _ = cli("import", "gateway", "gateway.yaml")
    assert code == 0 and "A cost of 1 is $0.00012" in said and "--no-dollars" not in said
    table = pd.read_parquet("outcomes.parquet").set_index("id")
    samples = {r["id"]: r for r in records if r["kind"] == "sample"}
    assert table["group"].to_dict() == {about: r["session"] for about, r in samples.items()}
    assert table["small.margin"].tolist() == [
        r["signals"]["small.margin"] for r in samples.values()
    ]
    for said in (record for record in records if record["kind"] == "feedback"):
        assert table.loc[said["id"], f"{said['action']}.correct"] == said["correct"]
    evaluation = regime.evaluate("controller.json", "outcomes.parquet").to_dict()
    served = np.mean([record["cost"] for record in samples.values()])
    assert evaluation["cost"] * evaluation["cost_unit"] == pytest.approx(served)


def test_whatever_callers_send_as_signals_can_be_imported(cli, log, controller):
    records = list(traffic(controller, 60))
    for number, sample in enumerate(r for r in records if r["kind"] == "sample"):
        own = {("input.Lang", "input.lang")[number % 2]: "en", "input.size": number / 7 or "big"}
        sample["signals"] = sample["signals"] | own
    write(log, records)
    assert cli("import", "gateway", "gateway.yaml")[0] == 0
    table = pd.read_parquet("outcomes.parquet")
    assert set(table["input.lang"]) == {"en"} and table["input.size"][0] == "big"


def test_a_fallback_that_is_no_action_costs_the_table_no_rows(cli, log, controller):
    records = list(traffic(controller, 100))
    records[1]["calls"].append(records[1]["calls"][0] | {"action": "spare"})
    write(log, records)
    assert cli("import", "gateway", "gateway.yaml")[0] == 0
    table = pd.read_parquet("outcomes.parquet")
    assert len(table) == 100 and "spare.correct" not in table


def test_a_study_follows_a_log_as_it_grows(log, controller, tmp_path):
    study = {"kind": "gateway", "source": "log", "since": "2026-03-01T00:01"}
    project = make_project(tmp_path, "live", study)
    for first, rows in ((0, 40), (100, 140)):
        write(log, traffic(controller, 100, first=first))
        run_stages(project, ["locate", "fetch"])
        assert len(pd.read_parquet(project.raw("live") / "table.parquet")) == rows
    assert project.source("live").resolve() == log  # so that DVC hashes the log itself


def test_a_date_that_dvc_cannot_read_is_named(tmp_path):
    (tmp_path / "params.yaml").write_text("run: [gateway]\nstudies: {gateway: {since: 2026-03-01}}")
    with pytest.raises(regime.InputError, match="since: put the date in quotes"):
        check_params(Project(tmp_path))


def test_evaluate_compares_with_the_deployed_controller_row_by_row(cli, table, controller):
    shifted = table.assign(**{"small.correct": table["small.correct"] * (table.index % 2)})
    shifted.to_csv("new.csv", index=False)
    document = json.loads(Path("controller.json").read_text())
    document["stages"][0]["stop_if"]["value"] = 0.8
    storage.write_json(Path("wary.json"), document)
    code, said, _ = cli("evaluate", "wary.json", "new.csv", "--against", "controller.json")
    found = json.loads(Path("regime-out/evaluation.json").read_text())["deployed"]
    moved = shifted["small.margin"].between(0.3, 0.8)
    change = ((shifted["large.correct"] - shifted["small.correct"]) * moved).mean()
    assert code == 0 and f"Against controller {controller} on the same rows" in said
    assert found["same_action"] == pytest.approx(1 - moved.mean())
    assert found["accuracy_change"]["estimate"] == pytest.approx(change)
    assert 0 < found["accuracy_change"]["low"] < change and found["bill_share"]["low"] > 1

    wide = Path("controller.json").read_text().replace('"actions": [', '"actions": ["unused", ')
    Path("wide.json").write_text(wide)
    again = regime.evaluate("wary.json", "new.csv", against="wide.json").to_dict()["deployed"]
    assert all(again[key] == found[key] for key in ("accuracy_change", "bill_share", "same_action"))


@pytest.mark.parametrize(
    ("requests", "fall", "label"),
    [
        (60, 0, "Not yet known"),
        (900, 0, "Holds by callers' feedback (not audited)"),
        (900, 0.2, "Fails"),
    ],
)
def test_the_page_fits_a_phone_and_a_desk(monitor, page, log, controller, requests, fall, label):
    records = list(traffic(controller, requests, fall=fall))
    name = "<img src=x onerror=document.title=1>" + "long" * 30
    records[0]["calls"][0]["model"] = name
    write(log, records)
    monitor()
    loaded = []
    page.on("request", lambda request: loaded.append(request.url))
    page.goto(address := Path("regime-out/monitor.html").resolve().as_uri())
    assert loaded == [address] and name in page.inner_text("main")
    for width in (390, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        standing = page.locator(".standing b")
        assert standing.inner_text() == label and standing.bounding_box()["y"] < 800
        for title in ("accuracy change", "dollars so far", "share of requests"):
            line = page.locator(f"svg[aria-label^='{title}'] polyline").first
            assert line.bounding_box()["width"] > 200
    assert page.locator(".legend").first.inner_text().count("alarm") == (label == "Fails")
