import json
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import simulated

from regime import Controller, InputError
from regime.runtime.files import ControllerFile
from regime.runtime.pricing import Weights
from regime.runtime.rules import Condition
from regime.selection.candidates import LearningRows, Move, Pick, Plan, readable_signals
from regime.selection.learning.families import FAMILIES
from regime.table.outcomes import load_outcomes

FORMAT_1 = Path(__file__).parent / "stored" / "controller-1.json"


def table(seed):
    made = simulated.cascade(300, seed)
    made["input.topic"] = np.where(made["direct.margin"] < -0.5, "hard", made["input.topic"])
    made["input.text"] = "about " + made["input.topic"]
    made["prior.z"] = made["direct.margin"] + made["input.length"]
    made.loc[::9, ["direct.margin", "input.topic", "prior.z"]] = None
    return made


@cache
def fitted(family):
    return fitted_to(table(0), family)


def fitted_to(frame, family):
    sample = LearningRows(load_outcomes(frame), np.arange(len(frame)))
    reader = sample.reader(family, sample.outcomes.sources)
    plan = Plan(family, FAMILIES[family].level, (Move(reader.needs, None, reader),))
    return Controller(ControllerFile.of(sample.policy(Pick(plan, Weights())), family))


@pytest.mark.parametrize("family", FAMILIES)
def test_loaded_one_by_one_or_together_a_controller_decides_the_same(family, tmp_path):
    controller, fresh = fitted(family), table(1)
    fresh.loc[1, "input.topic"], fresh.loc[2, "direct.margin"] = "never seen", np.inf
    fresh = fresh[list(controller.signals)]  # no outcome is there to be read
    controller.save(tmp_path / "controller.json")
    loaded, decided = (
        Controller.load(tmp_path / "controller.json"),
        controller.decide(fresh).tolist(),
    )
    assert len(set(decided)) > 1
    assert (
        loaded.decide(fresh).tolist()
        == decided
        == [loaded.decide_one(row) for row in fresh.to_dict("records")]
    )
    assert loaded.decide(fresh.head(0)).tolist() == []


@pytest.mark.parametrize("family", ["threshold", "tree", "gate_fixed", "gate_tree"])
def test_following_the_printed_rules_gives_the_controllers_decisions(family):
    controller, fresh = fitted(family), table(1)
    outcomes = load_outcomes(fresh)
    signals, followed = readable_signals(outcomes), np.empty(len(fresh), object)
    for rule in reversed(controller.rules):
        tests, action = rule.rsplit(": ", 1)
        holds = np.ones(len(fresh), bool)
        for test in tests.removeprefix("if ").split(" and ") if tests.startswith("if ") else ():
            name, relation, value = test.split(" ", 2)
            if value == "missing":
                holds &= fresh[name].isna()
            else:
                holds &= Condition(
                    signal=name,
                    test=relation,
                    value=value.strip("'") if relation == "is" else float(value),
                ).holds(signals)
        followed[holds] = action
    assert followed.tolist() == controller.decide(fresh).tolist()


def test_a_missing_column_or_a_word_for_a_number_is_a_clear_error():
    controller = fitted("threshold")
    with pytest.raises(InputError, match=r"direct\.margin: missing"):
        controller.decide(table(1).drop(columns="direct.margin"))
    with pytest.raises(InputError, match="'high' is not a number"):
        controller.decide_one({"direct.margin": "high"})
    assert controller.decide_one({" Direct.Margin": "2.5"}) == "direct"


@pytest.mark.parametrize("levels", [[1, 2], pd.to_datetime(["2024-01-05", "2024-02-06"])])
def test_a_category_is_spelt_alike_in_training_in_a_batch_and_alone(levels):
    which = np.arange(100) % 2
    frame = pd.DataFrame(
        {"a.correct": which, "b.correct": 1 - which, "input.x": np.arange(100) % 7}
    )
    controller = fitted_to(
        frame.assign(**{"input.kind": pd.Categorical(np.array(levels)[which])}), "category"
    )
    live = [levels[0], levels[1], None]
    assert controller.decide(pd.DataFrame({"input.kind": live})).tolist()[:2] == ["b", "a"]
    assert [controller.decide_one({"input.kind": value}) for value in live[:2]] == ["b", "a"]


def test_an_agreement_may_come_in_either_order_or_as_two_answers():
    agree = np.arange(100) % 2
    frame = pd.DataFrame(
        {"a.correct": agree, "b.correct": agree, "c.correct": 0.8, "a+b.agree": agree}
    )
    controller = fitted_to(frame, "threshold")
    answers = pd.DataFrame({"a.answer": ["Paris", "Rome"], "b.answer": [" paris", "Oslo"]})
    assert controller.decide(answers).tolist() == ["a", "c"]
    assert [controller.decide_one(row) for row in answers.to_dict("records")] == ["a", "c"]
    assert [controller.decide_one({"b+a.agree": same}) for same in (1, 0)] == ["a", "c"]


def test_deciding_loads_numpy_and_pydantic_alone(shell, tmp_path):
    code = f"import regime, sys; regime.Controller.load({str(FORMAT_1)!r}).decide_one({{'direct.margin': 1}})"
    loaded = set(
        shell(
            sys.executable, "-c", f"{code}; regime.signals; print(*sys.modules)", cwd=tmp_path
        ).split()
    )
    assert "numpy" in loaded and not loaded & {"pandas", "scipy", "sklearn", "pyarrow", "typer"}


def test_brackets_without_end_are_no_controller(tmp_path):
    (path := tmp_path / "controller.json").write_text("[" * 100_000)
    with pytest.raises(InputError, match="damaged"):
        Controller.load(path)


def test_a_controller_of_format_1_still_opens():
    controller = Controller.load(FORMAT_1)
    assert [controller.decide_one({"direct.margin": margin}) for margin in (-2, 2)] == [
        "defer",
        "direct",
    ]


def model(stored):
    return stored["stages"][0]["answer"]


@pytest.mark.parametrize(
    ("family", "damage", "cause"),
    [
        ("tree", lambda stored: stored.update(format=5), "newer"),
        ("tree", lambda stored: stored.pop("format"), "no format"),
        ("tree", lambda stored: stored.pop("stages"), "damaged"),
        ("tree", lambda stored: stored["actions"].pop(), "damaged"),
        ("tree", lambda stored: stored["signals"].clear(), "damaged"),
        ("tree", lambda stored: stored.update(weights=[-1, 1, 1]), "weight"),
        ("tree", lambda stored: model(stored)["rules"][0].update(outcomes=[0.5]), "damaged"),
        (
            "threshold",
            lambda stored: model(stored)["rules"][0]["when"][0].update(value="x"),
            "damaged",
        ),
        ("forest", lambda stored: model(stored).update(roots=[10**6]), "damaged"),
        ("logistic", lambda stored: model(stored)["readout"]["matrix"].pop(), "damaged"),
        ("logistic", lambda stored: model(stored)["coefficients"].pop(), "damaged"),
        ("logistic", lambda stored: model(stored).update(intercept=[None, 1]), "damaged"),
        ("forest", lambda stored: model(stored)["children"].reverse(), "damaged"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(family, damage, cause, tmp_path):
    fitted(family).save(path := tmp_path / "controller.json")
    damage(stored := json.loads(path.read_text()))
    path.write_text(json.dumps(stored))
    with pytest.raises(InputError, match=cause):
        Controller.load(path)
