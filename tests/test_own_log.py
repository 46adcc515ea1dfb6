"""From a team's log and models to a verdict and a gateway: today's answers, comparing, and our token limit."""

import json
import re

import pandas as pd
import pytest
from ruamel.yaml import YAML
from support import monitor_logs
from support import production_logs as logs
from support.hosted import hosting
from support.projects import TO_OUTCOMES, TO_VERDICT, make_project, run_stages

import regime
from regime import InputError
from regime.audit.judging import comparer
from regime.gateway.deployment import Deployment
from regime.gateway.settings import Settings
from regime.live.monitor.watch import Watch
from regime.pipeline.audit_rounds import draw
from regime.pipeline.auditing import Audit
from regime.pipeline.project import Project
from regime.report.decision import decide
from regime.report.documents.verdict import ReportedVerdict
from regime.report.monitor_words import figures
from regime.report.notes.monitor import monitor_file


def number(body):
    return int(re.findall(r"shelf (\d+)", str(body["messages"]))[0])


def shown(body):
    return re.findall(r"<(?:first|second)>\n(.*?)\n</", str(body["messages"][-1]["content"]), re.S)


def says(body):
    """Small repeats today's answer, rewords it on every tenth, and is wrong on every hundredth."""
    if body["model"] == "judge":
        wrong = ["No idea" in own for own in shown(body)]
        better = "second" if wrong[0] else "first" if wrong[1] else "neither"
        return json.dumps({"reason": "So.", "better": better})
    n = number(body)
    return (
        "No idea." if n % 100 == 0 else f"{n % 7}." if n % 10 == 0 else logs.chat(n)[1]["content"]
    )


def entries(url, **prices):
    return {key: {"name": key, "base_url": url, "price": [p, p]} for key, p in prices.items()}


def test_two_commands_take_a_log_to_a_verdict_and_a_gateway(tmp_path, cli, dvc):
    records = [logs.litellm(n)[0] for n in range(400)]
    records[1] |= {"status": "failure", "response": {}}
    records[2]["model_parameters"] = {
        "temperature": 0.7,
        "response_format": {"type": "json_object"},
    }
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, records)))
    with hosting("small", "large", "judge", says=says) as server:
        team = {"models": entries(server.url, large=10, small=1, judge=1), "grader": "judge"}
        (tmp_path / "models.yaml").write_text(json.dumps(team))
        files = ("--questions", tmp_path / "log.jsonl", "--models", tmp_path / "models.yaml")
        code, said, _ = cli("init", root := tmp_path / "p", *files, "--max-drop", "5%")
        assert code == 0 and not server.asked
        for words in (
            "a LiteLLM log",
            "Today's model is large",
            '"count_stock"',
            "Estimated spend: about $",
        ):
            assert words in said
        dvc("repro", cwd=root)
    asked = {name: [b for b in server.paid if b["model"] == name] for name in team["models"]}
    assert [number(body) for body in asked["large"]] == [1]  # whose logged call had failed
    assert len(asked["judge"]) == 2 * 40
    sent = {number(body): body for body in asked["small"]}
    assert sent[3]["messages"] == logs.chat(3)[0] and sent[3]["tools"] == logs.TOOLS
    assert (
        "temperature" not in sent[3] and sent[2].items() >= records[2]["model_parameters"].items()
    )

    verdict = json.loads((root / "reports/mine/verdict.json").read_text())
    assert verdict["certified"] and verdict["fixed"]["small"]["accuracy"] == 0.99
    assert (
        "as good as large's on balance" in decide(ReportedVerdict.read(verdict)).standing.sentence
    )
    assert "accuracy" not in str(decide(ReportedVerdict.read(verdict))).lower()
    assert "large.margin" not in verdict["columns"]
    page = (root / "reports/mine/report.html").read_text()
    assert "better on 0.0% and worse on" in page and "stand for large" in page

    served = Deployment(Settings.load(root / "gateway.yaml")).controller
    assert served.id == verdict["controller"]["id"] and served.file.conditions.request == {}
    audit = Audit(Project(root), "mine")
    draw(audit, 10)
    item = audit.sampled_items().iloc[0]
    assert item["reference"] == logs.chat(int(item["id"][2:]))[1]["content"]
    assert "as good as" in audit.asked.question and "given today" in audit.rubric


@pytest.mark.parametrize(
    "taste",
    [
        lambda a, b: "first",
        lambda a, b: "second",
        lambda a, b: "first" if len(a) > len(b) else "second",
    ],
)
def test_a_taste_for_a_place_or_for_length_earns_a_bad_answer_nothing(taste):
    for bad in ("No.", "Perhaps.", "It is hard to say, and there is much to be said on each side."):
        said = [(taste(*pair), "") for pair in comparer.showings(bad, "It is 7.")]
        assert comparer.outcome(said)[0] == "incorrect"
    assert comparer.outcome([("neither", "")] * 3)[0] == "correct"


def test_the_monitor_compares_as_the_study_did(tmp_path):
    records = monitor_logs.traffic(monitor_logs.deploy(tmp_path), 30)
    records = [record for record in records if record["kind"] != "feedback"]
    for record in records:
        for call in record["calls"] if record["kind"] == "sample" else ():
            bad = call["action"] == "small" and int(record["id"], 16) % 2
            call["answer"] = "No idea." if bad else "It is 7."
    monitor_logs.write(tmp_path / "log", records)
    with hosting("judge", says=says) as server:
        document = YAML().load(file := tmp_path / "gateway.yaml")
        document["models"].update(entries(server.url, judge=1))
        document.update(grader="judge", against="large")
        YAML().dump(document, file)
        watch = Watch.open([file])
        watch.grade()
    samples, found = watch.logs.samples, monitor_file(watch.assess())
    assert len(server.paid) <= 2 * sum(int(own.id, 16) % 2 for own in samples)
    worse = sum(int(own.id, 16) % 2 and own.action == "small" for own in samples)
    assert worse and found.accuracy_change.estimate == pytest.approx(-worse / len(samples))
    assert any(card.label == "Pairwise score" for card in figures(found))


def doubling(root, url, rows=40, select=None, **study):
    asked = [
        {"question": f"Double shelf {n}.", "answer": f"It is {n} twice.\n#### {2 * n}"}
        for n in range(rows)
    ]
    (root / "q.jsonl").write_text("\n".join(map(json.dumps, asked)))
    block = {
        "kind": "questions",
        "source": "q.jsonl",
        "candidates": ["small", "large"],
        "scorer": "number",
    }
    return make_project(
        root, "own", block | study, models=entries(url, small=1, large=5), select=select or {}
    )


def thinks_long(body):
    """On every fourth question large needs more than our limit, and small is wrong."""
    n = number(body)
    if n % 4 == 0 and body["model"] == "large" and body.get("max_tokens"):
        return {"message": {"content": None}, "finish_reason": "length"}
    return str(2 * n + (n % 4 == 0 and body["model"] == "small"))


def test_an_answer_that_our_limit_cut_off_is_asked_for_again(tmp_path):
    with hosting("small", "large", says=thinks_long) as server:
        table = run_stages(doubling(tmp_path, server.url), TO_OUTCOMES).read("own", "outcomes")
    assert (table["small.correct"].mean(), table["large.correct"].mean()) == (0.75, 1)
    assert len(server.paid) == 90


def test_a_limit_that_the_study_insists_on_earns_no_certificate(tmp_path):
    with hosting("small", "large", says=thinks_long) as server:
        project = doubling(tmp_path, server.url, select={"max_drop": 0.3}, tokens={"answer": 99})
        with pytest.raises(InputError, match="token limit cut off 10 of large's answers"):
            run_stages(project, TO_VERDICT)
    with pytest.raises(InputError, match="token limit"):
        regime.select(project.table("own", "outcomes"), budget=0.9, protect={"input.words": 0.5})
    by_weights = regime.select(project.table("own", "outcomes"), "1,0,1")
    assert not by_weights.certified and "token limit" in " ".join(by_weights.to_dict()["notes"])


def test_a_scorer_that_never_matches_stops_the_study_and_names_a_better(tmp_path):
    with hosting("small", "large", says=thinks_long) as server, pytest.raises(InputError) as stop:
        run_stages(doubling(tmp_path, server.url, 6, scorer="exact"), TO_OUTCOMES)
    assert "no candidate ever matches" in str(stop.value) and "scorer: number" in str(stop.value)


def test_todays_answers_without_token_counts_are_estimated_and_say_so(tmp_path):
    with hosting("small", "large", says=thinks_long) as server:
        project = run_stages(doubling(tmp_path, server.url, 6, answered_by="large"), TO_OUTCOMES)
    assert {body["model"] for body in server.paid} == {"small"}
    table, said = (
        project.read("own", "outcomes"),
        " ".join(project.about("own", "outcomes")["warnings"]),
    )
    assert table["large.correct"].all() and "large.tokens" not in table
    assert "6 have no token counts" in said and "large.margin, large.logprob, large.tokens" in said


@pytest.mark.parametrize("chat", [False, True])
def test_retrieval_and_probes_combine_with_candidates(tmp_path, chat):
    def informed(body):
        n = number(body)
        return str(2 * n * (body["model"] == "large" or "Hint" in str(body["messages"])))

    with hosting("small", "large", says=informed) as server:
        probes = ["samples", "verify_direct", "verify_defer"]
        project = doubling(tmp_path, server.url, actions=["retrieve"], probes=probes)
        rows = [
            {"question": f"Double shelf {n}.", "answer": 2 * n, "context": "Hint"} for n in (1, 2)
        ]
        for row in rows if chat else ():
            row["messages"] = [{"role": "user", "content": row.pop("question")}]
        (tmp_path / "q.jsonl").write_text("\n".join(map(json.dumps, rows)))
        table = run_stages(project, TO_OUTCOMES).read("own", "outcomes")
    assert [table[f"{name}.correct"].mean() for name in ("small", "retrieve", "large")] == [0, 1, 1]
    assert {"small+verify_direct.p_yes", "large+verify_defer.p_yes", "samples.modal_share"} < {
        *table
    }
    assert (table["verify_defer.cost"] == table["large.cost"]).all()


def test_importers_count_reasoning_once_and_refuse_a_list_of_failures(tmp_path, cli):
    def result(at, test, output, usage):
        about = {
            "promptIdx": at,
            "testIdx": test,
            "provider": {"id": f"m{at}"},
            "vars": {"n": test},
        }
        reply = {"output": output, "tokenUsage": {"prompt": 10, **usage}}
        return about | {
            "prompt": {"raw": f"Q{test}"},
            "response": reply,
            "success": True,
            "score": 1,
        }

    thought = {"total": 100, "completionDetails": {"reasoning": 85}}
    kinds = [
        ("4", {"completion": 90, "total": 100}),
        ("Thinking: so\n\n4", {"completion": 5, **thought}),
        ("4", {"completion": 90, **thought}),
    ]
    results = [result(at, test, *kind) for at, kind in enumerate(kinds) for test in (0, 1)]
    (tmp_path / "r.json").write_text(json.dumps({"results": {"results": results}}))
    prices = [word for at in range(3) for word in ("--price", f"m{at}=1,2")]
    _, said, _ = cli(
        "import", "promptfoo", tmp_path / "r.json", *prices, "--out", tmp_path / "o.csv"
    )
    table = pd.read_csv(tmp_path / "o.csv")
    assert table[["m0.cost", "m1.cost", "m2.cost"]].mean().tolist() == pytest.approx([1, 1, 1])
    assert "m0 1, m1 1, m2 1" in said and "m1.chars" not in table

    (tmp_path / "s.json").write_text('{"accuracy": 0.9}\n{"id": 4, "valid": false}\n')
    files = [f"{name}={tmp_path / 's.json'}" for name in "ab"]
    assert "lists only failures" in cli("import", "long", *files, "--correct", "valid")[2]
    nested = {name: {"x": {"resolved": True}, "y": {"resolved": name == "b"}} for name in "ab"}
    (tmp_path / "n.json").write_text(json.dumps(nested))
    said = cli(
        "import", "long", tmp_path / "n.json", "--correct", "resolved", "--out", tmp_path / "o.csv"
    )[1]
    table = pd.read_csv(tmp_path / "o.csv")
    assert table[["a.correct", "b.correct"]].mean().tolist() == [0.5, 1]
    assert "a 0.500, b 1.000" in said


def test_only_todays_model_gives_references_and_a_wrong_promise_costs_nothing(tmp_path):
    records = [logs.litellm(n)[0] | {"model": "small" if n % 2 else "large"} for n in range(8)]
    with hosting("small", "large", says=says) as server:
        project = doubling(tmp_path, server.url, answered_by="large", scorer="exact")
        (tmp_path / "q.jsonl").write_text("\n".join(map(json.dumps, records)))
        table = run_stages(project, TO_OUTCOMES).read("own", "outcomes")
        assert table["id"].tolist() == ["c-0", "c-2", "c-4", "c-6"] and len(server.paid) == 4
        goal = {"max_drop": 0.1, "protect": "input.tier:5%"}
        with pytest.raises(InputError, match="these questions have none"):
            run_stages(doubling(tmp_path, server.url, select=goal), TO_OUTCOMES)
        assert len(server.paid) == 4


@pytest.mark.parametrize("baseline", [{}, {"baseline": "large"}])
def test_init_takes_no_minor_model_for_todays(tmp_path, cli, baseline):
    records = [logs.litellm(n)[0] | {"model": "prod-eu" if n else "small"} for n in range(8)]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, records)))
    team = {"models": entries("http://127.0.0.1:9", large=10, small=1, judge=1), "grader": "judge"}
    (tmp_path / "m.yaml").write_text(json.dumps(team | baseline))
    code, *said = cli(
        "init",
        tmp_path / "p",
        "--questions",
        tmp_path / "log.jsonl",
        "--models",
        tmp_path / "m.yaml",
    )
    assert (
        code == (0 if baseline else 2)
        and "prod-eu" in str(said)
        and "that model's key" in "".join(said)
    )
