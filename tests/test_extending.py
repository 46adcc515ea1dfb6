"""A researcher's own families, the scikit-learn estimator, and verdicts in a notebook."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import BayesianRidge, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVR
from sklearn.utils import estimator_checks
from support import simulated
from support.projects import TO_OUTCOMES, make_project, run_stages

import regime
from regime import InputError, storage
from regime.paper import validation
from regime.paper.families import pools
from regime.paper.families.added import AddedFamily
from regime.paper.families.base import Inputs, TrainingRows

OWN_MODULE = """
from pathlib import Path
from sklearn.linear_model import Ridge

class Counted(Ridge):
    def fit(self, X, y):
        with Path({log!r}).open("a") as log:
            log.write("fit\\n")
        return super().fit(X, {sign} * y)
"""


@pytest.fixture(autouse=True)
def small_pool(monkeypatch):
    monkeypatch.setattr(pools, "KMEANS", pools.KMEANS[:1])
    monkeypatch.setattr(pools, "INSTANCE", (pools.SELECTIVE,))
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")


def ring(rows=120):
    """Direct is right near the centre, which no line and no four cells can tell."""
    points = np.random.default_rng(0).normal(size=(rows, 2))
    inside = np.hypot(*points.T) < 1.2
    outcomes = {"direct.correct": inside, "defer.correct": ~inside}
    return pd.DataFrame({"input.x": points[:, 0], "input.y": points[:, 1], **outcomes})


def by_paper(table, **families):
    return regime.select(table, protocol="paper", families=families, jobs=1)


def test_an_added_regressor_can_win_and_leaves_the_papers_families_as_they_were():
    table = ring()
    knn = KNeighborsRegressor(5)
    verdict = by_paper(table, knn=knn)
    document = verdict.to_dict()
    assert (document["chosen"]["family"], document["chosen"]["class"]) == ("knn", 2)
    assert not hasattr(knn, "n_features_in_")
    del document["families"]["knn"]
    assert document["families"] == by_paper(table).to_dict()["families"]

    points = table[["input.x", "input.y"]].to_numpy()
    losses = 1.0 - table[["direct.correct", "defer.correct"]].to_numpy(float)
    for seed in validation.SEEDS:
        total = 0
        for train, test in KFold(5, shuffle=True, random_state=seed).split(points):
            model = make_pipeline(StandardScaler(), knn).fit(points[train], losses[train])
            total += losses[test, model.predict(points[test]).argmin(axis=1)].sum()
        assert verdict.seed_losses.loc[seed, "knn"] == pytest.approx(total / len(table))


@pytest.mark.parametrize("to_features", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize(
    "regressor",
    [
        SVR(),
        BayesianRidge(),  # which takes nothing sparse
        make_pipeline(FunctionTransformer(lambda x: 2 * x), ExtraTreesRegressor(3)),
        GridSearchCV(ExtraTreesRegressor(2), {"max_depth": [2, 3]}, cv=KFold(2, shuffle=True)),
    ],
    ids=lambda regressor: type(regressor).__name__,
)
def test_any_regressor_learns_and_gives_the_same_decisions_each_time(regressor, to_features):
    random = np.random.default_rng(0)
    points = random.normal(size=(300, 2))
    best = (points[:, 0] + random.normal(scale=0.4, size=300) > 0).astype(int)
    losses = 1 - np.eye(2)[best]
    evidence = TrainingRows(Inputs(to_features(points), points[:, :0]), losses, 1 - losses)
    seen = evidence.take(np.arange(100))
    first, second = (AddedFamily.of("a", regressor).fit(seen)(evidence.inputs) for _ in range(2))
    assert np.array_equal(first, second) and (first == best).mean() > 0.65


@pytest.mark.parametrize(
    ("families", "cause"),
    [
        ({"a": Ridge}, r"family a: give an instance, as in Ridge\(\)"),
        ({"a": LogisticRegression()}, "family a: LogisticRegression predicts labels"),
        ({"a": StandardScaler()}, "family a: .* no predict"),
        ({"a": Ridge(alpha=-1)}, "family a: it could not be fitted .*alpha"),
        ({"a": KNeighborsRegressor(500)}, "family a: fitted to 96 rows.*n_neighbors"),
        ({"hgbc_3": Ridge(), "cart_3": Ridge()}, "family cart_3: one of the paper's"),
    ],
)
def test_a_faulty_family_is_named_with_its_cause(families, cause):
    with pytest.raises(InputError, match=cause):
        by_paper(ring(), **families)


def test_families_are_not_dropped_in_silence_by_the_default_protocol():
    with pytest.raises(InputError, match='protocol="paper"'):
        regime.select(ring(), families={"a": Ridge()})


def test_a_projects_own_module_is_refitted_only_when_it_or_its_recipe_changes(tmp_path):
    log = tmp_path / "fits.log"
    (tmp_path / "families").mkdir()

    def fits_and_loss(sign, alpha):
        log.write_text("")
        (tmp_path / "families/mine.py").write_text(OWN_MODULE.format(log=str(log), sign=sign))
        ridge = {"estimator": "families.mine.Counted", "params": {"alpha": alpha}}
        recipe = {"estimator": "sklearn.pipeline.Pipeline", "params": {"steps": [["ridge", ridge]]}}
        project = make_project(
            tmp_path, "synthetic", {"rows": 60}, paper={"families": {"a": recipe}}
        )
        if not project.table("synthetic", "outcomes").exists():
            run_stages(project, TO_OUTCOMES)
        run_stages(project, ["paper"])
        verdict = storage.read_json(tmp_path / "reports/synthetic/paper/verdict.json")
        return len(log.read_text().split()), verdict["families"]["a"]["loss"]

    fits, loss = fits_and_loss("+1", 1.0)
    assert fits == 25 * 3  # abstaining loses the same on every row
    assert fits_and_loss("+1", 1.0) == (0, loss)
    assert fits_and_loss("+1", 2.0)[0] == fits
    assert fits_and_loss("-1", 1.0)[1] > loss


@pytest.mark.parametrize(
    ("recipe", "cause"),
    [
        ({"estimator": "Ridge"}, "with its module"),
        ({"estimator": "mine.Model"}, "no module mine.*families/NAME.py"),
        ({"estimator": "sklearn.svm.SRV"}, "sklearn.svm has no SRV"),
        ({"estimator": "sklearn.svm.SVR", "params": {"c": 1}}, "unexpected keyword argument 'c'"),
        ({"estimator": "sklearn.svm.SVR", "C": 1}, "C: unknown parameter"),
        ({"estimator": "families.broken.Model"}, "importing families.broken failed .*NameError"),
    ],
)
def test_a_wrong_recipe_is_refused_by_the_first_stage(recipe, cause, tmp_path):
    (tmp_path / "families").mkdir()
    (tmp_path / "families/broken.py").write_text("oops")
    with pytest.raises(InputError, match=f"params.yaml: paper.families.a.*{cause}"):
        project = make_project(tmp_path, "synthetic", {}, paper={"families": {"a": recipe}})
        run_stages(project, ["check"])


@pytest.mark.parametrize("protocol", ["default", "paper"])
def test_a_verdict_pickles_and_shows_itself(protocol, tmp_path):
    verdict = regime.select(simulated.cascade(80, 0), protocol=protocol, jobs=1)
    for restored in (pickle.loads(pickle.dumps(verdict)), copy.deepcopy(verdict)):
        assert restored.to_dict() == verdict.to_dict()
        assert restored._repr_html_() == verdict._repr_html_()
    assert restored.save(tmp_path) == verdict.save(tmp_path)

    families = verdict.to_dict()["families"]
    means = verdict.seed_losses.mean().to_dict()
    assert means == pytest.approx({name: score["loss"] for name, score in families.items()})
    if protocol == "paper":
        assert list(verdict.seed_losses.index) == [42, 73, 104, 135, 166]
        best = verdict.to_dict()["classes"]["2"]
        assert all(f"{loss:.4f}" in verdict._repr_html_() for loss in verdict.seed_losses[best])


@pytest.mark.parametrize(
    "check",
    [
        "check_estimator_cloneable",
        "check_estimator_repr",
        "check_estimator_tags_renamed",
        "check_valid_tag_types",
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_get_params_invariance",
        "check_set_params",
        "check_mixin_order",
    ],
)
def test_the_selector_passes_scikit_learns_checks_that_need_no_array(check):
    getattr(estimator_checks, check)("Selector", regime.Selector(max_drop=0.02))


def test_the_selector_is_select_as_an_estimator():
    table = simulated.cascade(600, 0)
    rows = simulated.cascade(200, 1)
    selector = regime.Selector(max_drop=0.05)
    with pytest.raises(NotFittedError):
        selector.predict(rows)
    with pytest.raises(InputError, match="no names"):
        selector.fit(table.to_numpy())
    assert selector.fit(table) is selector
    controller = regime.select(table, max_drop=0.05).controller
    assert selector.controller_.id == controller.id
    assert np.array_equal(selector.predict(rows), controller.decide(rows))
    assert np.array_equal(
        pickle.loads(pickle.dumps(selector)).predict(rows), selector.predict(rows)
    )
    assert not hasattr(clone(selector), "controller_")

    saved = 1 - regime.evaluate(controller, rows).to_dict()["against"]["bill_share"]["estimate"]
    assert selector.score(rows) == saved > 0
    cheap = min(selector.classes_, key=lambda action: table[f"{action}.cost"].mean())
    assert selector.score(rows.assign(**{f"{cheap}.correct": 0})) < -1


def test_a_search_over_selectors_prefers_the_least_loss():
    table = simulated.cascade(200, 0)
    search = GridSearchCV(regime.Selector(), {"weights": [(2, 2, 0.1), (1, 1, 0.05)]}, cv=2)
    doubled, plain = search.fit(table).cv_results_["mean_test_score"]
    assert doubled == pytest.approx(2 * plain) and search.best_params_["weights"] == (1, 1, 0.05)


def test_a_random_mix_keeps_its_shares_row_by_row_and_repeats_itself():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"id": range(400), "small.cost": 1.0, "large.cost": 10.0})
    table["small.correct"] = random.random(400) < 0.5
    table["large.correct"] = 1.0
    selector = regime.Selector(budget=0.5).fit(table)
    share = np.mean(selector.predict(table) == "large")
    singly = [selector.predict(table.iloc[[row]])[0] for row in range(150)]
    assert 0.2 < share < 0.5 and np.mean(np.array(singly) == "large") == pytest.approx(
        share, abs=0.12
    )
    assert [selector.predict(table.iloc[[row]])[0] for row in range(20)] == singly[:20]


def test_importing_regime_loads_no_heavy_library():
    code = "import regime, sys; regime.Controller; print({'sklearn', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
