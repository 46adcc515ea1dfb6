import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from support import harness, simulated

import regime
from regime.certification.results import Results
from regime.paper.families import instance
from regime.selection import choice as choosing
from regime.selection import picking, split
from regime.selection.candidates import Move, Pick, Plan
from regime.selection.diagnostics import cross_fitted_gain
from regime.selection.learning.logistic import Prior, fit_pooled
from regime.selection.verdict import controller_of
from regime.table.outcomes import load_outcomes


def specialists(first_is_right, **signals):
    """Two equally priced actions, of which exactly one is right on each row."""
    costs = {"direct.cost": 1, "defer.cost": 1}
    return pd.DataFrame(
        {"direct.correct": first_is_right, "defer.correct": ~first_is_right, **costs, **signals}
    )


RANDOM = np.random.default_rng(0)
X, Y, TOPIC = *RANDOM.normal(size=(2, 400)), RANDOM.choice(list("abcd"), 400)
TRUTHS = {
    "category": (
        1,
        specialists(np.isin(TOPIC, ["a", "c"]), **{"input.topic": TOPIC, "input.x": X}),
    ),
    "threshold": (1, specialists(X > 0.3, **{"input.x": X, "input.y": Y})),
    "missing": (1, specialists(X > 0, **{"input.y": np.where(X > 0, np.nan, Y)})),
    "smooth": (2, specialists(X + Y > 0, **{"input.x": X, "input.y": Y})),
    "words": (
        2,
        specialists(X > 0, **{"input.text": np.where(X > 0, "add these up", "name this bird")}),
    ),
    "prior": (3, specialists(X > 0, **{"prior.z": X, "input.y": Y})),
}


@pytest.mark.parametrize("truth", TRUTHS)
def test_the_class_that_made_the_data_is_chosen_and_certified(truth):
    level, table = TRUTHS[truth]
    choice = picked(table)
    assert (choice.pick.plan.level, choice.certified) == (level, True)
    assert (
        (controller_of(choice).decide(table) == "direct") == table["direct.correct"]
    ).mean() > 0.95


def picked(table, weights=(1, 1, 0.05)):
    """Every signal is trusted: those here are so good that they look like leaks."""
    return harness.choose(choosing.SplitTable(load_outcomes(table)), weights)


def test_an_interaction_is_found():
    assert harness.gain(picked(specialists(X * Y > 0, **{"input.x": X, "input.y": Y}))) > 0.2


def test_one_threshold_is_delivered_as_one_rule_at_a_round_number():
    plan = picked(specialists(X > 0, **{"input.x": X, "input.y": Y})).pick.plan
    assert plan.name == "threshold@input"
    table = specialists(X > 0, **{"input.x": X}).head(250)
    (rule, _) = controller_of(picked(table)).rules
    assert rule in ("if input.x > 0: direct", "if input.x <= 0: defer")


@pytest.mark.parametrize("spelt", [bool, str])
def test_a_rare_flag_is_found_however_it_is_spelt(spelt):
    rare = np.arange(6000) % 140 == 0
    flag = rare if spelt is bool else np.where(rare, "odd", "usual")
    assert harness.gain(picked(specialists(~rare, **{"input.flag": flag}))) == pytest.approx(
        rare.mean(), rel=0.3
    )


def test_a_perfect_signal_that_costs_too_much_is_not_read():
    table = specialists(X > 0, **{"probe.x": X})
    assert picked(table.assign(**{"probe.cost": 1})).pick.plan.moves[-1].needs == ("probe",)
    assert picked(table.assign(**{"probe.cost": 12})).pick.plan.level == 0


def test_useless_columns_and_a_useless_model_erase_no_gain():
    table, random = simulated.cascade(500, 0), np.random.default_rng(1)
    table = table.rename(columns=lambda name: name.replace("direct", "medium"))
    junk = {f"input.junk{index}": random.normal(size=500) for index in range(20)}
    junk |= {
        "tiny.correct": random.random(500) < 0.2,
        "tiny.cost": 0.8,
        "tiny.noise": random.random(500),
    }
    before, after = picked(table), picked(table.assign(**junk))
    assert after.pick.plan.moves[-1].needs == ("medium",)
    # On the same fresh rows, since other columns give the table another split.
    fresh = simulated.cascade(2000, 1).rename(columns=lambda name: name.replace("direct", "medium"))
    fresh = fresh.assign(**{name: np.resize(values, 2000) for name, values in junk.items()})
    fixed = harness.mean_loss(harness.always(before.best_fixed, fresh))
    gains = [
        fixed - harness.mean_loss(harness.walk(controller_of(c), fresh)) for c in (before, after)
    ]
    assert gains[1] > 0.85 * gains[0] > 0.05


@pytest.fixture(scope="module")
def cascade():
    table = simulated.cascade(800, 0).assign(id=[f"q{row}" for row in range(800)])
    return table, regime.select(table, jobs=1)


def test_the_shares_paths_and_cost_stated_are_the_stored_controllers_on_held_out_rows(
    cascade, tmp_path
):
    table, verdict = cascade
    verdict.controller.save(tmp_path / "controller.json")
    stored, document = regime.Controller.load(tmp_path / "controller.json"), verdict.to_dict()
    walked, stated = (
        harness.walk(stored, table.drop(harness.fit(table).learning)),
        document["controller"],
    )
    assert verdict.certified
    assert stated["id"] == stored.id and stated["cost"] == pytest.approx(walked["cost"].mean())
    assert {a: s for a, s in stated["shares"].items() if s} == pytest.approx(
        walked["action"].value_counts(normalize=True).to_dict()
    )
    assert {(tuple(p["ran"]), p["action"]): p["share"] for p in stated["paths"]} == pytest.approx(
        walked.value_counts(["ran", "action"], normalize=True).to_dict()
    )
    assert stated["loss"] == pytest.approx(
        1 - stated["accuracy"] + stated["risk"] + 0.05 * stated["cost"]
    )
    fixed = document["fixed"][document["best_fixed"]]["loss"]
    assert document["gain"]["estimate"] == pytest.approx(fixed - stated["loss"])


def test_the_order_of_rows_with_ids_changes_nothing(cascade):
    table, verdict = cascade
    assert (
        regime.select(table.sample(frac=1, random_state=1), jobs=1).to_dict() == verdict.to_dict()
    )


def test_rescaling_costs_and_their_weight_changes_nothing(cascade):
    table, verdict = cascade
    tiny = table.assign(**{name: table[name] * 1e-10 for name in ("direct.cost", "defer.cost")})
    choice = harness.choose(harness.fit(tiny), (1, 1, 0.05e10))
    assert controller_of(choice).decide(tiny).tolist() == verdict.controller.decide(table).tolist()
    assert harness.point(choice).loss == pytest.approx(verdict.to_dict()["controller"]["loss"])


def test_a_dear_row_of_an_action_that_is_never_taken_widens_nothing():
    table = simulated.cascade(300, 0).assign(**{"huge.correct": 0.1, "huge.cost": 30.0})
    plain = harness.choose(harness.fit(table))
    table.loc[0, "huge.cost"] = 3000
    dear = harness.choose(harness.fit(table))
    one, other = (
        dict(controller_of(own).file.table.fixed[own.best_fixed].gain) for own in (plain, dear)
    )
    assert one == pytest.approx(other, abs=0.01)


def test_a_pick_that_lost_out_of_fold_is_never_delivered(monkeypatch):
    monkeypatch.setattr(picking, "CAUTION", -1)  # so that noise is often picked
    choices = [harness.choose(harness.fit(simulated.noise(120, seed))) for seed in range(8)]
    assert any(choice.withheld for choice in choices)
    for choice in choices:
        adaptive = choice.pick.plan.level > 0
        assert (harness.gain(choice) > 0) == adaptive == (controller_of(choice).family != "fixed")


def test_a_controller_of_every_row_is_not_scored_on_rows_that_it_knows_by_heart():
    random = np.random.default_rng(0)
    noise = {f"input.x{at}": random.normal(size=150) for at in range(8)}
    choice = picked(
        specialists(
            (X * Y + 0.2 * random.normal(size=400) > 0)[:150],
            **{"input.x": X[:150], "input.y": Y[:150]},
            **noise,
        )
    )
    learned = choice.shortlist.rows
    forest = Plan("forest", 2, (Move((), None, learned.reader("forest", ())),))
    choice = replace(choice, pick=Pick(forest, choice.weights))
    on_its_own = Results.of(choice.policy, choice.table.rows).correct.mean()
    assert not choice.tested and len(choice.evidence.outcomes) == 150
    assert choice.evidence.results.correct.mean() < on_its_own - 0.1


def test_a_table_too_large_to_learn_from_whole_is_searched_once(monkeypatch):
    monkeypatch.setattr(choosing, "_MOST_LEARNING_ROWS", 50)
    choice = picked(simulated.cascade(200, 0))
    assert choice.tested and len(choice.shortlist.rows) == 50 and len(choice.table.searched) == 1


def test_priors_reach_only_class_3_and_oracles_reach_nothing():
    table = simulated.cascade(50, 0).assign(gold=1, **{"prior.z": X[:50], "oracle.y": Y[:50]})
    for reader in harness.fit(table).shortlist(every_row=True).readers:
        assert ("prior.z" in reader.signals) == (
            reader.family.startswith("gate") or "prior" in reader.family
        )
        assert not {"oracle.y", "gold"} & set(reader.signals)


def test_the_split_and_the_folds_keep_groups_whole():
    groups = np.random.default_rng(0).integers(40, size=300)
    learning = split.learning_side(load_outcomes(simulated.cascade(300, 0).assign(group=groups)))
    for part in (learning, split.folds(groups)):
        assert len(set(zip(groups, part, strict=True))) == 40
    assert len(set(groups[learning])) == 16


def test_a_cross_fitted_partition_of_noise_gains_nothing():
    random = np.random.default_rng(0)
    draws = [
        (random.integers(2, size=(200, 3)) * 1.0, random.integers(8, size=200)) for _ in range(50)
    ]
    assert np.mean([cross_fitted_gain(*draw, np.arange(200) % 5) for draw in draws]) < 0


def test_the_pooled_solver_and_its_shortcut_agree_with_scikit_learn():
    features, folds = np.array([np.ones(400), X, Y]), np.arange(400) % 12
    target = np.random.default_rng(1).normal(size=400) < X
    # With one target, the shared and the own variance add up to one ridge penalty.
    prior = Prior(np.array([1e-9, 0.3, 0.3]), np.array([[1e6, 0.2, 0.2]]), np.array([True]))
    ours, unseen = fit_pooled(features[None], target[None] * 1.0, prior, folds)
    theirs = LogisticRegression(C=0.5, tol=1e-8)
    assert ours[:, 1:] == pytest.approx(theirs.fit(features[1:].T, target).coef_, abs=0.01)
    theirs.fit(features[1:, folds > 0].T, target[folds > 0])
    assert unseen[0, folds == 0] == pytest.approx(
        theirs.predict_proba(features[1:, folds == 0].T)[:, 1], abs=0.005
    )


def test_one_search_serves_new_weights(monkeypatch):
    fresh = harness.fit(simulated.three_sizes(700, 0))
    expected = controller_of(harness.choose(fresh, (1, 0.5, 0.03))).id
    monkeypatch.setattr(choosing, "search", None)
    stored = choosing.SplitTable(fresh.outcomes, fresh.searched)
    assert controller_of(harness.choose(stored, (1, 0.5, 0.03))).id == expected


def test_twenty_actions_work():
    plan = picked(simulated.many_actions(200), (1, 1, 0.01)).pick.plan
    assert len(plan.moves[-1].needs) <= 3


def test_a_failed_save_leaves_the_old_files_and_no_stale_controller_stays(
    cascade, tmp_path, monkeypatch
):
    monkeypatch.setattr("regime.report.page.render", lambda results: "a page")
    verdict = regime.Verdict(cascade[1].to_dict(), cascade[1].controller)
    assert verdict.save(tmp_path) == ["verdict.json", "report.html", "controller.json"]
    before, write = {path: path.read_bytes() for path in tmp_path.iterdir()}, Path.write_text

    def full_disk(path, *arguments, **options):
        if "report" in path.name:
            raise OSError("No space left on device")
        write(path, *arguments, **options)

    other = regime.Verdict({**verdict.to_dict(), "n": 1}, None)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Path, "write_text", full_disk)
        other.save(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    assert other.save(tmp_path) == ["verdict.json", "report.html"]
    assert not (tmp_path / "controller.json").exists()


SMALL = simulated.cascade(30, 0)
DEGENERATE = {
    "always right": SMALL.assign(**{"direct.correct": 1, "direct.risk": 0}),
    "always wrong": SMALL.assign(**{"direct.correct": 0, "defer.correct": 0}),
    "one error": SMALL.assign(**{"direct.correct": np.arange(30) > 0}),
    "nothing varies": SMALL.assign(**dict.fromkeys(SMALL.filter(regex="correct|risk"), 1)),
    "no signals": SMALL.filter(regex="correct"),
    "useless signals": SMALL.filter(regex="correct").assign(
        **{
            "input.same": 1,
            "direct.none": np.nan,
            "prior.far": np.inf,
            "input.text": "",
            "input.id": SMALL.index.map("u{}".format),
        }
    ),
    "soft and huge": SMALL.assign(
        **{"direct.correct": np.linspace(0, 1, 30), "input.big": 1e300 * X[:30]}
    ).head(10),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", DEGENERATE)
def test_a_degenerate_table_gives_a_verdict_and_a_page_with_no_nan(name, monkeypatch, tmp_path):
    monkeypatch.setitem(instance._BOOSTING, "max_iter", 1)
    monkeypatch.setattr("regime.paper.validation.SEEDS", (42,))
    found, paper = (
        regime.select(DEGENERATE[name], protocol=p, jobs=1) for p in ("default", "paper")
    )
    for own in (paper, found):
        own.save(tmp_path)  # which refuses NaN in JSON
        assert "nan" not in (tmp_path / "report.html").read_text().split()
    verdict, paper = found.to_dict(), paper.to_dict()
    json.dumps(found._curves, allow_nan=False)
    assert not verdict["certified"]
    if name == "always right":
        assert verdict["chosen"]["action"] == paper["chosen"]["action"] == "direct"


@pytest.mark.parametrize("protocol", ["default", "paper"])
def test_too_few_rows_are_refused(protocol):
    with pytest.raises(regime.InputError, match="too few rows"):
        regime.select(SMALL.head(4), protocol=protocol)
