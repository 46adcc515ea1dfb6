"""The gateway runs the experiment that was certified, or says how it would differ."""

import json
import math
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.gateway_mock import COSTS, PRICES, Rig, staged
from support.hosted import hosting
from support.projects import TO_VERDICT, make_project, run_stages

import regime

MODELS = tuple(PRICES)
MARGINS = st.sampled_from([0.1, 0.4, 0.6, 0.9])


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path) as rig:
        yield rig


@st.composite
def controllers(draw):
    """A chain through some models in any order, on any of their signals, perhaps after a draw."""
    stages, ran = [], []
    for model in draw(st.permutations(MODELS))[: draw(st.integers(0, 3))]:
        signals = [f"{model}.margin", "input.words", *(f"{a}+{model}.agree" for a in ran)]
        signal = draw(st.sampled_from(signals))
        test = signal, draw(st.sampled_from([">", "<="])), 1.5 if signal == "input.words" else 0.5
        stages.append(((model,), test, draw(st.sampled_from(MODELS))))
        ran.append(model)
    controller = staged(*stages, ((), None, draw(st.sampled_from(MODELS))), actions=MODELS)
    if draw(st.booleans()):
        drawn = {"stop_if": {"share": 0.4, "key": "input.text"}, "answer": "medium"}
        controller["stages"].insert(0, drawn)
        controller["signals"]["input.text"] = "text"
    return controller


REPLIES = st.fixed_dictionaries(
    {model: st.tuples(st.sampled_from("xy"), MARGINS) for model in MODELS}
)


@settings(max_examples=25)
@given(controllers(), st.lists(st.tuples(REPLIES, st.booleans()), min_size=10, max_size=10))
def test_the_gateway_step_and_evaluate_take_one_path_at_one_cost(stored, inputs):
    asked = {f" {n}{' more' * (n % 2)}\n": said for n, (said, _) in enumerate(inputs)}
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as rig:
        rig.models.answer = lambda model, question: asked[question][model]
        rig.start(stored)
        for question, (_, stream) in zip(asked, inputs, strict=True):
            rig.chat(question, stream=stream)
        logged, controller = rig.log(), regime.Controller.load(Path(folder, "controller.json"))

    rows = []
    for record, (question, said) in zip(logged, asked.items(), strict=True):
        row = {"input.text": question, "input.words": len(question.split())}
        for a, (answer, margin) in said.items():
            row |= {f"{a}.margin": margin, f"{a}.correct": answer == "x", f"{a}.cost": COSTS[a]}
            row |= {f"{b}+{a}.agree": float(said[b][0] == answer) for b in MODELS if b != a}
        ran = []
        while (step := controller.step(row, ran)).run:
            ran.append(step.run)
        assert [call["action"] for call in record["calls"]] == list(
            dict.fromkeys([*ran, step.answer])
        )
        assert (record["action"], record["fallback"]) == (step.answer, None)
        rows.append(row)
    if not controller.policy.lottery:  # which `evaluate` counts as the average of its draws
        evaluated = regime.evaluate(controller, pd.DataFrame(rows)).to_dict()["cost"]
        assert math.fsum(record["cost"] for record in logged) == pytest.approx(10 * evaluated)


@pytest.fixture(scope="module")
def studied(tmp_path_factory):
    """The controller of a study under a budget, and the requests that the study sent."""
    root = tmp_path_factory.mktemp("study")
    rows = (
        {"messages": [{"role": "user", "content": f"q{n}"}], "answer": "large-model"}
        for n in range(200)
    )
    (root / "q.jsonl").write_text("\n".join(map(json.dumps, rows)))
    study = {
        "kind": "questions",
        "source": "q.jsonl",
        "candidates": ["small", "large"],
        "scorer": "exact",
    }
    with hosting("small-model", "large-model", says=lambda body: body["model"]) as server:
        models = {
            n: {"name": f"{n}-model", "base_url": server.url, "price": PRICES[n]}
            for n in study["candidates"]
        }
        project = run_stages(
            make_project(root, "own", study, models=models, select={"budget": 0.5}), TO_VERDICT
        )
    return json.loads((project.reports("own") / "controller.json").read_text()), server.paid


def test_a_gateway_sends_what_the_study_sent_but_for_its_limit_on_tokens(rig, studied):
    controller, sent = studied
    rig.start(controller, sample=1)
    rig.chat("q7")
    rig.stop()
    for request in rig.models.received:
        (body,) = (
            b
            for b in sent
            if (b["model"], b["messages"]) == (request.body["model"], request.body["messages"])
        )
        assert request.body == {k: v for k, v in body.items() if k != "max_tokens"}
    assert len(rig.models.received) == 2


def test_a_controller_refitted_from_the_log_keeps_its_conditions(rig, studied, cli):
    rig.start(studied[0], sample=1)
    for number in range(12):
        about = {"id": rig.chat(f"q{number}").headers["x-regime-id"], "correct": number % 2}
        for action in ("small", "large"):
            rig.send("/v1/feedback", about | {"action": action})
    rig.stop()
    table = rig.folder / "recent.parquet"
    assert cli("import", "gateway", rig.folder / "gateway.yaml", "--out", table)[0] == 0
    made = regime.select(table).controller.file.conditions
    assert (made.request, made.scorer) == ({"temperature": 0}, "exact")
    assert (made.models["small"].name, made.models["small"].tokens) == ("small-model", (100, 50))


@pytest.mark.parametrize(
    ("small", "named"),
    [
        ({"name": "other"}, "models.small.name 'small-model'"),
        ({"options": {"top_p": 0.5}}, "models.small.options"),
        ({"price": [6, 12]}, "over its budget of 50%"),
    ],
)
def test_it_refuses_other_models_options_and_prices_that_break_the_budget(
    rig, studied, small, named
):
    models = {"small": rig.entry("small") | small, "large": rig.entry("large")}
    with pytest.raises(regime.InputError, match=named):
        rig.start(studied[0], models=models)
    cheaper = {"small": models["small"] | {"price": [0.5, 1]}}
    rig.start(studied[0], models=models | cheaper, trust_models=["small"])


def selected(**columns):
    sure = np.arange(1000) % 10 < 7
    table = {f"{a}.correct": sure | (a == "large") for a in MODELS} | {
        f"{a}.cost": COSTS[a] for a in MODELS
    }
    table |= {name.replace("_", "."): make(sure) for name, make in columns.items()}
    return regime.select(pd.DataFrame(table), max_drop=0.05, baseline="large").controller.to_dict()


def test_answers_that_were_extracted_are_extracted_again(rig):
    numbers = np.arange(1000)
    controller = selected(
        small_answer=lambda sure: numbers, medium_answer=lambda sure: numbers + ~sure
    )
    wording = {"small": "It is {}.", "medium": "Of the 3 ways, each gives {}.0", "large": "{}"}
    rig.models.answer = lambda model, question: (wording[model].format(question), 0.9)
    rig.start(controller)
    for number in range(20):
        rig.chat(str(number))
    assert {record["signals"].get("small+medium.agree") for record in rig.log()} - {None} == {1}


@pytest.mark.parametrize(("tokens", "contradicted"), [(50, True), (1, False)])
def test_live_values_show_that_a_tables_logprob_was_a_sum(rig, tokens, contradicted):
    margins = np.random.default_rng(0).uniform(0.8, 0.99, 1000)
    means = np.log((1 + margins) / 2)
    controller = selected(small_logprob=lambda sure: tokens * np.where(sure, means, -0.2))
    rig.models.answer = lambda model, question: ("so", margins[int(question)])
    rig.start(controller)
    last = [rig.chat(str(n)).headers for n in range(400)][-1]
    assert (last["x-regime-fallback"] == "signal_contradicted") == contradicted
    assert rig.metrics()["signal_contradicted"] == contradicted
