"""The first release's controllers decide as they did, and programs written against it still run.

The release itself wrote tests/stored/format-1/. When a test here fails, mend the code.
"""

import json
from pathlib import Path

import pandas as pd
import pytest
from stored import surface
from stored.surface import verdict_keys

import regime

STORED = Path(__file__).parent / "stored" / "format-1"


def read(path):
    return json.loads(path.read_bytes())


DECIDED, SURFACE = read(STORED / "decisions.json"), read(STORED / "surface.json")


def deciding(names):
    return pytest.mark.parametrize("name", names)


def controller_file(name):
    return STORED / "controllers" / f"{name}.json"


def decisions(name):
    return DECIDED[name]["decisions"].split()


@pytest.fixture(scope="module")
def inputs():
    """The same rows, as programs hold them."""
    typed = pd.read_parquet(STORED / "inputs.parquet")
    return {
        "typed": typed,
        "text": pd.read_csv(STORED / "inputs.csv", dtype=str),
        "categorical": typed.astype(dict.fromkeys(typed.filter(regex=r"^input\..*s$"), "category")),
    }


@pytest.mark.parametrize("name", DECIDED)
def test_a_controller_reads_and_says_what_it_did(name):
    controller = regime.Controller.load(controller_file(name))
    said = [DECIDED[name][key] for key in ("actions", "needs", "signals")]
    assert [controller.actions, controller.sources, controller.signals] == list(map(tuple, said))
    assert controller.rules == DECIDED[name]["rules"]


@deciding(DECIDED)
def test_a_controller_decides_as_it_did_together_and_one_by_one(name, inputs):
    controller = regime.Controller.load(str(controller_file(name)))
    for form, frame in inputs.items():
        assert controller.decide(frame).tolist() == decisions(name), form
        assert list(map(controller.decide_one, frame.to_dict("records"))) == decisions(name), form


@deciding(["category-dates", "logistic-levels"])
def test_dates_held_as_timestamps_decide_as_they_did(name, inputs):
    frame = inputs["typed"].astype({"input.dates": "datetime64[ns]"})
    assert regime.Controller.load(controller_file(name)).decide(frame).tolist() == decisions(name)


@deciding(DECIDED)
@pytest.mark.parametrize("table", ["inputs.csv", "inputs.parquet"])
def test_the_command_prints_the_decisions_that_it_did(name, table, cli):
    code, printed, _ = cli("decide", controller_file(name), STORED / table)
    rows = [f"{row:03},{action}" for row, action in enumerate(decisions(name))]
    assert (code, printed.splitlines()) == (0, ["id,action", *rows])


@pytest.mark.parametrize("name", DECIDED)
def test_a_controller_saved_again_is_the_same_file_and_so_keeps_its_id(name, tmp_path):
    regime.Controller.load(controller_file(name)).save(tmp_path / "again.json")
    assert read(tmp_path / "again.json") == read(controller_file(name))


@pytest.mark.parametrize("call", read(STORED / "signals.json"), ids=lambda c: c["arguments"][0])
def test_a_reply_gives_the_signals_that_controllers_were_fitted_on(call):
    found = regime.signals(*call["arguments"], **call["keywords"])
    assert {name: found.get(name) for name in call["signals"]} == pytest.approx(call["signals"])


def test_an_input_error_is_a_value_error_that_lists_its_problems():
    with pytest.raises(ValueError, match=r"direct\.margin") as raised:
        regime.Controller.load(controller_file("threshold")).decide_one({})
    assert isinstance(raised.value, regime.InputError) and len(raised.value.problems) == 1
    assert regime.InputError("one", "two").problems == ("one", "two")


def test_select_takes_its_released_arguments_and_an_imported_table_and_gives_every_key():
    released = read(STORED / "verdicts/default.json")
    options = {"protocol": "default", "auto_pick": False, "abstain": True, "delta": 0.1, "jobs": 1}
    verdict = regime.select(str(STORED / "imported.parquet"), (1, 2, 0.04), **options)
    found = verdict.to_dict()
    assert verdict_keys(released) - verdict_keys(found) == set()
    assert (found["weights"], found["delta"]) == ({"correct": 1, "risk": 2, "cost": 0.04}, 0.1)
    assert isinstance(verdict, regime.Verdict) and verdict.certified is found["certified"]
    assert isinstance(verdict.controller, regime.Controller)

    assert (found["n"], found["actions"]) == (released["n"], released["actions"])
    # These are plain means of the table's columns, whatever the method of selection.
    for action, was in released["fixed"].items():
        for figure in ("accuracy", "risk", "cost"):
            assert found["fixed"][action][figure] == pytest.approx(was[figure])


def test_the_committed_paper_verdict_has_every_released_key():
    """The paper's protocol is too slow to run here, so this reads what the pipeline last wrote."""
    found = read(STORED.parents[2] / "reports/synthetic/paper/verdict.json")
    assert verdict_keys(read(STORED / "verdicts/paper.json")) - verdict_keys(found) == set()


@pytest.mark.parametrize("name", SURFACE["functions"])
def test_a_function_keeps_its_parameters_their_order_and_their_defaults(name):
    released, today = SURFACE["functions"][name], surface.parameters(name)
    by_name = {parameter["name"]: parameter for parameter in today}
    for position, was in enumerate(released):
        now = by_name.pop(was["name"])
        if was["kind"] == "POSITIONAL_OR_KEYWORD":
            assert now is today[position] and now["kind"] == was["kind"]
        # None leaves the default to the code behind the function.
        assert was["required"] or (not now["required"] and now["default"] in (was["default"], None))
    assert [added for added, about in by_name.items() if about["required"]] == []


def accepts(now, was):
    """Whether an argument or a flag still takes all that it took, and names no other default."""
    return (
        now.get("takes_value") == was.get("takes_value")
        and now["repeats"] >= was["repeats"]
        and now["required"] <= was["required"]
        # None leaves the default to the code behind the command.
        and (was["required"] or now["default"] in (was["default"], None))
    )


@pytest.mark.parametrize("name", SURFACE["commands"])
def test_a_command_keeps_its_arguments_and_flags(name):
    released, today = SURFACE["commands"][name], surface.commands()[name]
    was, now = (dict(enumerate(each["arguments"])) | each["flags"] for each in (released, today))
    assert [key for key in was if key not in now or not accepts(now[key], was[key])] == []
    assert [key for key in now if key not in was and now[key]["required"]] == []
