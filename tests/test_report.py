"""What the terminal, the report and the index say. test_report_browser.py has how they look."""

import html
import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML
from support import simulated
from support.projects import TO_VERDICT, make_project, run_stages
from support.verdicts import CASES, HOSTILE, nine_models, reported, verdict_of

import regime
from regime import formats, storage
from regime.pipeline import expectations
from regime.report import deploying, terminal, units
from regime.report.decision import decide
from regime.report.documents.paper import PaperVerdict
from regime.report.documents.study import StudySummary
from regime.report.documents.theory import ControllerOutline
from regime.report.documents.verdict import ReportedEvaluation, ReportedVerdict
from regime.report.evaluation import assess
from regime.report.flow import flow
from regime.report.instructions import instruction
from regime.report.page import ReportContents, render, render_index
from regime.runtime import figures

RELEASED = Path(__file__).parent / "stored/format-1"


def words(page):
    """Its text, spelt as the terminal spells it."""
    page = re.sub(r"<(style|script)>.*?</\1>", "", page, flags=re.DOTALL)
    text = re.sub(r"<[^>]*>", " ", re.sub(r"</?(span|b|code)\b[^>]*>", "", page))
    return " ".join(html.unescape(text).replace("−", "-").split())


def paths_of(*ways):
    return [figures.Path(ran=tuple(ran), action=action, share=share) for ran, action, share in ways]


def cascade(**parts):
    return ControllerOutline.model_validate({"class": 2, "family": "logistic", **parts})


@pytest.fixture
def outputs(tmp_path, capsys):
    def of(case):
        verdict_of(case).save(tmp_path)
        verdict = json.loads((tmp_path / "verdict.json").read_bytes())
        terminal.show(ReportedVerdict.read(verdict))
        page = (tmp_path / "report.html").read_text(encoding="utf-8")
        return verdict, capsys.readouterr().out, words(page)

    return of


@pytest.mark.parametrize("case", CASES)
def test_terminal_and_page_state_what_the_stored_controller_does(case, outputs, tmp_path):
    verdict, printed, page = outputs(case)
    stated = regime.Controller.load(tmp_path / "controller.json").to_dict()["table"]["controller"]
    unit = verdict["cost_unit"]
    cost = stated["cost"]
    bill = units.dollars(1e6 * unit * cost) if unit else units.plain(cost)
    accuracy = f"{verdict['controller']['accuracy']:.1%}"
    first_screen = page.partition("Beside every model")[0]
    for text in (printed.partition("───")[0], first_screen):
        assert printed.splitlines()[0] in text and bill in text and accuracy in text
        assert ("Certified" in text) == verdict["certified"]
        assert ("--max-drop 1%" in text) == (not verdict["goal"])
    assert printed.count("--max-drop") <= 1 and verdict_of(case).controller.id in page

    exits = r"(\d+)% (?:answered by|handed to|sent to|not answered)"
    drawn = [int(share) for share in re.findall(exits, first_screen)]
    assert drawn == pytest.approx([100 * path["share"] for path in stated["paths"]], abs=1)
    if verdict["chosen"]["action"] is None:
        assert re.findall(exits, printed) == list(map(str, drawn))


@pytest.mark.parametrize("case", [case for case in CASES if "cost_unit" in CASES[case][1]])
def test_with_a_cost_unit_every_cost_is_dollars_a_million_requests(case, outputs):
    for text in outputs(case)[1:]:
        assert "dollars a million requests" in text
        assert not re.search(r"\da? a request|cost a request|\de[-+]\d|\$0\.000|\bnan\b", text)


def test_a_best_guess_is_named_and_then_delivered_with_the_same_figures(outputs):
    _, kept, _ = outputs("baseline")
    verdict, bold, _ = outputs("guess")
    assert kept.startswith("Keep sending every request to large.") and "--best-guess" in kept
    assert "small first" in bold.splitlines()[0]
    assert "Best guess, not certified" in bold
    saving = f"{1 - verdict['goal']['bill_share']['estimate']:.0%} less"
    for text in (kept, bold):
        assert saving in text and f"About {verdict['rows_needed']:,} rows" in text


def test_a_fixed_action_that_wins_is_not_called_uncertified_and_signals_are_suggested(outputs):
    for text in outputs("fixed")[1:]:
        assert "Send every request to" in text and "Best single action" in text
        assert "Not certified" not in text and "Signals that often help" in text


def test_the_page_answers_what_readers_looked_for(outputs):
    verdict, _, page = outputs("weights")
    order = ["Where requests go", "How to deploy it", "The paper's diagnostics", "Made by Regime"]
    assert sorted(order, key=page.index) == order and "“The paper” is" in page
    deploy = page[page.index(order[1]) : page.index(order[2])]
    assert verdict["chosen"]["signals"] and all(s in deploy for s in verdict["chosen"]["signals"])
    assert not re.search(r"\bdirect\b", page)  # no action has that name


def test_a_ceiling_at_odds_with_the_gain_is_explained():
    verdict = verdict_of("weights").to_dict()
    gain = verdict["gain"]["estimate"]

    def with_ceilings(height):
        verdict["diagnostics"] |= {"partition_ceiling": height, "instance_ceiling": height}
        return words(render(ReportContents("t", ReportedVerdict.read(verdict))))

    assert f"can gain {gain:.3f} whatever the figures below say" in with_ceilings(0.0)
    assert "does not mean that more could be gained" not in with_ceilings(0.0)
    assert "does not mean that more could be gained" in with_ceilings(2 * gain)


def test_the_code_to_copy_runs_and_keeps_a_hostile_name_whole(tmp_path, monkeypatch):
    verdict = verdict_of("hostile")
    table = CASES["hostile"][0]()
    verdict.save(tmp_path)
    monkeypatch.chdir(tmp_path)
    gateway = YAML(typ="safe").load(deploying.gateway(reported("hostile")))
    assert set(gateway["models"]) == {HOSTILE, "medium", "large"}

    def signals(model, reply, question, earlier):
        return {f"{model}.margin": question[f"{model}.margin"]}

    monkeypatch.setattr(regime, "signals", signals)
    copied = {"call": lambda model, question: SimpleNamespace(model=model)}
    exec(deploying.python(reported("hostile")), copied)
    answered = [copied["answer"](row).model for row in table.to_dict("records")]
    assert answered == list(verdict.controller.decide(table)) and len(set(answered)) == 3


def test_names_stay_text_in_the_terminal(capsys):
    spelt = json.dumps(verdict_of("hostile").to_dict()).replace("medium", r"me\u001b[2Jdium")
    terminal.show(ReportedVerdict.read(json.loads(spelt)))
    printed = capsys.readouterr().out
    assert HOSTILE in printed and r"me\x1b[2Jdium" in printed and "\x1b" not in printed


def test_a_project_says_the_same_on_its_index_and_warns_of_a_constant_signal_once(tmp_path):
    table = simulated.three_sizes(200, 0).assign(**{"input.flat": 1, "small.none": None})
    table.to_csv(tmp_path / "t.csv", index=False)
    settings = {"select": {"cost_unit": 0.0001}, "paper": {"enabled": False}, "synthetics": []}
    project = make_project(tmp_path, "own", {"kind": "table", "source": "t.csv"}, **settings)
    run_stages(project, (*TO_VERDICT, "paper", "audit"))
    # The quality stage's own checks, without the seconds that Great Expectations takes to load.
    failed = [
        {"check": check.name, "passed": False, "message": check.failure.format(0)}
        for check in expectations.of_outcomes(table)
        if not check.low <= check.values.mean() <= check.high
    ]
    assert {"input.flat varies", "small.none present"} < {finding["check"] for finding in failed}
    quality = {"format": formats.QUALITY, "findings": failed}
    storage.write_json(project.document("own", "quality"), quality)
    run_stages(project, ("report", "index"))

    reports = project.reports("own")
    page, index = (
        words(path.read_text(encoding="utf-8"))
        for path in (reports / "report.html", reports.with_name("index.html"))
    )
    decision = decide(ReportedVerdict.read(storage.read_json(reports / "verdict.json")))
    for text in (page, index):
        assert decision.headline in text and "weights correct 1, risk 1, cost 0.05" in text
        assert all(figure.detail in text for figure in decision.figures)
    assert page.count("input.flat") == page.count("small.none") == 1
    assert "large is right on" in page and "large is right on" in index


def test_an_evaluation_says_whether_the_goal_holds_on_new_rows():
    def assessed(case, table):
        return assess(
            ReportedEvaluation.of(regime.evaluate(verdict_of(case).controller, table).figures)
        )

    fresh = nine_models(2000, seed=1)
    assert (
        assessed("max_drop", fresh).standing.label
        == "Certified by the table's grades (not audited)"
    )
    broken = fresh.assign(**dict.fromkeys(fresh.filter(like=".margin"), 5.0))
    assert assessed("max_drop", broken).headline.endswith("misses its goal.")
    assert assessed("weights", broken).standing.label != "Certified"
    assert "saves nothing" in assessed("baseline", CASES["baseline"][0]()).standing.sentence


def test_released_documents_are_shown_with_what_they_cannot_say(capsys):
    default = ReportedVerdict.read(storage.read_json(RELEASED / "verdicts/default.json"))
    paper = PaperVerdict.model_validate(storage.read_json(RELEASED / "verdicts/paper.json"))
    terminal.show(default)
    for text in (capsys.readouterr().out, words(render(ReportContents("t", default, paper=paper)))):
        assert "Call small first" in text and "if small.margin <= 0.395: large-4.1" in text
        assert "Certified by an earlier release" in text and "select again" in text
    assert "Use the default protocol before deploying" in words(render(ReportContents("t", paper)))
    summary = StudySummary.model_validate(
        storage.read_json(RELEASED / "project/data/summary/mine.json")
    )
    assert "An earlier release wrote this summary" in words(render_index([summary], {}))


@pytest.mark.parametrize(
    ("rule", "otherwise", "then"),
    [
        ("if a.margin > 0.5: a", "b", "escalate to b when its margin is 0.5 or less"),
        ("if a.margin <= 0.5: b", "a", "escalate to b when its margin is 0.5 or less"),
        ("if a.entropy > 2: b", "a", "escalate to b when its entropy is over 2"),
        ("if a.entropy <= 2: a", "abstain", "abstain when its entropy is over 2"),
        ("if input.words > 9: b", "a", "pass 40% of requests on to b"),
    ],
)
def test_a_threshold_is_read_the_right_way_round(rule, otherwise, then):
    signal, test, value, action = rule.removeprefix("if ").replace(":", "").split()
    when = {"signal": signal, "test": test, "value": float(value)}
    controller = cascade(cut={"when": when, "then": action, "otherwise": otherwise})
    paths = paths_of(("a", "a", 0.6), ("a", "b", 0.4))
    assert instruction(controller, paths) == f"Call a first, and {then}."


@pytest.mark.parametrize(
    ("ways", "sentence"),
    [
        ([("a", "a"), ("a", "abstain")], "Call a first, and abstain on 50%."),
        (
            [("ab", "a"), ("abc", "c")],
            "Call a and b first, then route each request: 50% to a and 50% to c.",
        ),
    ],
)
def test_a_cascade_that_passes_on_nothing_or_everything_says_who_answers(ways, sentence):
    paths = paths_of(*((ran, action, 0.5) for ran, action in ways))
    assert instruction(cascade(), paths) == sentence


@pytest.mark.parametrize(
    ("drawn", "how"), [(None, ""), ({"action": "b", "share": 0.2}, ", at random")]
)
def test_a_cascade_with_an_early_exit_is_not_called_a_router(drawn, how):
    paths = paths_of(("", "b", 0.2), ("a", "a", 0.6), ("a", "b", 0.2))
    assert instruction(cascade(drawn=drawn), paths) == (
        f"Send 20% of requests straight to b{how}. For the rest, call a first, and pass 25% of them on to b."
    )


@given(st.lists(st.integers(1, 2000), min_size=1, max_size=20))
def test_the_traffic_adds_up_and_no_path_vanishes(counts):
    shares = [count / sum(counts) for count in counts]
    paths = paths_of(*(("", str(model), share) for model, share in enumerate(shares)))
    drawn = [step.share for step in sorted(flow(paths), key=lambda step: int(step.action))]
    assert sum(round(100 * share) for share in drawn) == 100
    assert drawn == pytest.approx(shares, abs=0.0101)
    assert "0%" not in map(units.percent, drawn)


@given(st.floats(1e-12, 1e12))
def test_a_cost_has_no_exponent_and_keeps_its_size(cost):
    for spelt in (units.plain(cost), units.dollars(cost)):
        assert re.fullmatch(r"\$?[\d,.]+", spelt)
        assert float(re.sub("[$,]", "", spelt)) == pytest.approx(cost, rel=0.05, abs=0)
