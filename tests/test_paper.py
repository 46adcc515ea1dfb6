from dataclasses import replace

import numpy as np
import pytest
import sklearn
from sklearn.cluster import KMeans
from sklearn.ensemble import HistGradientBoostingClassifier
from support import simulated

import regime
from regime.memory import memory_in, remembering
from regime.paper import synthetics, validation
from regime.paper.families import instance, pools
from regime.paper.families.base import Inputs, TrainingRows
from regime.paper.families.binning import binner
from regime.paper.protocol import evaluate
from regime.runtime.pricing import Weights
from regime.table.loss import Losses
from regime.table.outcomes import load_outcomes

EVERY_FAMILY = (*pools.canonical(0, has_prior=True), *pools.CART, *pools.BASELINES)


@pytest.fixture(autouse=True)
def short_boosting(monkeypatch):
    """The full 200 rounds are run by the SMS test."""
    monkeypatch.setitem(instance._BOOSTING, "max_iter", 5)


def evidence(rows=150, seed=0, decisive="features"):
    """Five actions. The sign of one column says whether the first or the last is right."""
    random = np.random.default_rng(seed)
    inputs = Inputs(random.normal(size=(rows, 2)), random.normal(size=(rows, 1)))
    correct = np.zeros((rows, 5))
    correct[np.arange(rows), np.where(getattr(inputs, decisive)[:, 0] > 0, 0, 4)] = 1
    return TrainingRows(inputs, 1 - correct, correct)


def loss(family, seen, unseen):
    return unseen.losses[np.arange(len(unseen)), family.fit(seen)(unseen.inputs)].mean()


@pytest.mark.parametrize("family", EVERY_FAMILY[2:], ids=lambda family: family.name)
def test_every_learning_family_finds_a_plain_rule(family):
    assert loss(family, evidence(), evidence(seed=1)) < 0.3


@pytest.mark.parametrize("even_weights", [False, True])
def test_binning_beforehand_changes_no_bit_of_the_boosted_trees(even_weights):
    random = np.random.default_rng(0)
    features = random.normal(size=(1020, 4))
    features[:, 1] = features[:, 1].round(2)  # ties
    features[:, 2] = features[:, 2].round()  # too few values to need binning
    features[:, 3] = features[:, 3].clip(max=1)  # many rows at the top
    seen, unseen = np.split(features, 2)
    losses = random.integers(3, size=(510, 3)) / 2 + (seen[:, :3] > 0)
    copies, actions, weights = instance.replicate(seen, losses)
    if even_weights:  # percentiles then fall exactly between two values
        weights = np.ones(len(weights))
    to_bins = binner(copies, weights)
    assert len(np.unique(to_bins(seen)[:, 0])) <= 255 or not sklearn.__version__.startswith("1.9.")

    def chances(change):
        model = HistGradientBoostingClassifier(max_iter=20, max_depth=4)
        return model.fit(change(copies), actions, weights).predict_proba(change(2 * unseen))

    assert np.array_equal(chances(to_bins), chances(np.asarray))


def test_only_the_gate_sees_a_prior():
    seen, unseen = evidence(decisive="priors"), evidence(seed=1, decisive="priors")
    blinded = replace(seen, inputs=Inputs(seen.inputs.features, None))
    for family in EVERY_FAMILY:
        if family.level < 3:
            without = family.fit(blinded)(Inputs(unseen.inputs.features, None))
            assert np.array_equal(without, family.fit(seen)(unseen.inputs))
        else:
            assert loss(family, seen, unseen) < 0.1


def test_no_test_fold_outcome_affects_a_decision_or_a_pick_on_that_fold():
    fold = validation.outer_folds(evidence(60), EVERY_FAMILY)[0]
    correct = fold.evidence.correct.copy()
    correct[fold.test] = np.roll(correct[fold.test], 2, axis=1)
    changed = replace(fold, evidence=TrainingRows(fold.evidence.inputs, 1 - correct, correct))
    assert np.array_equal(validation.decide_fold(fold), validation.decide_fold(changed))
    quick = (replace(own, families=(pools.KMEANS[0], pools.SELECTIVE)) for own in (fold, changed))
    assert np.array_equal(*map(validation.inner_losses, quick))


def test_results_do_not_depend_on_jobs():
    families = (pools.KMEANS[0], pools.SELECTIVE)
    assert np.array_equal(
        *(validation.cross_validate(evidence(), families, jobs) for jobs in (1, 2))
    )


def test_the_verdict_has_no_interval_and_says_what_it_ignored():
    table = simulated.cascade(80, 0).assign(group=np.arange(80) // 2, **{"input.text": "a b"})
    verdict = regime.select(table, protocol="paper", jobs=1)
    document = verdict.to_dict()
    assert (verdict.controller, verdict.certified, document["gain"]["low"]) == (None, None, None)
    assert "free text" in str(document["notes"]) and "ignores groups" in str(document["notes"])


def test_restricted_auto_pick_leaves_out_instance_models_and_ablations_cannot_win(monkeypatch):
    monkeypatch.setattr(pools, "KMEANS", pools.KMEANS[:1])
    monkeypatch.setattr(pools, "INSTANCE", (pools.SELECTIVE,))
    outcomes = load_outcomes(simulated.cascade(100, 1))
    losses = Losses.of(outcomes, Weights(1, 0, 0.01))  # abstaining is never worth it, so β ≤ 0
    verdict = evaluate(outcomes, losses, auto_pick=True, cart=True, coverages=True, jobs=1).figures
    picks = verdict["auto_pick"]
    assert picks["folds_restricted"] == 25 == sum(picks["restricted"]["classes"].values())
    assert "2" in picks["unrestricted"]["classes"] and "2" not in picks["restricted"]["classes"]
    assert verdict["ablations"] == ["cart_3", "cart_4"] and verdict["classes"]["1"] == "kmeans_4"
    assert list(verdict["coverages"]) == ["0.2", "0.3", "0.4"]


def test_the_bernstein_experiment_crosses_where_the_papers_does():
    assert [curve["crossing"] for curve in synthetics.bernstein()["curves"]] == [800, 200, 80]


@pytest.mark.slow
def test_the_controlled_experiments_give_the_reference_losses():
    phases, prior = (
        synthetics.phase_cell((4800, 1.6))["losses"],
        synthetics.prior_cell((4800, 1.5))["losses"],
    )
    assert list(phases.values()) == pytest.approx([0.2377, 0.2089, 0.1789], abs=2e-4)
    assert [prior["2"], prior["3"]] == pytest.approx([0.2571, 0.2295], abs=2e-4)


def test_remembered_fits_are_not_repeated_and_change_no_result(tmp_path, monkeypatch):
    monkeypatch.setattr(validation, "SEEDS", (42,))
    monkeypatch.setitem(instance._BOOSTING, "max_iter", 3)
    outcomes, fitted, fit = load_outcomes(simulated.cascade(60, 0)), [], KMeans.fit
    monkeypatch.setattr(KMeans, "fit", lambda *given: fitted.append(1) or fit(*given))

    def verdict(cost, memory):
        fitted.clear()
        with remembering(memory):
            return evaluate(outcomes, Losses.of(outcomes, Weights(1, 1, cost)), jobs=1)

    first = verdict(0.05, memory_in(tmp_path))
    assert fitted
    second = verdict(0.3, memory_in(tmp_path))
    assert not fitted and second == verdict(0.3, None) != first
