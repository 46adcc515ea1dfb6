import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from regime.theory import bounds
from regime.theory.measurements import best_scorer

LOSSES = arrays(float, (12, 3), elements=st.integers(0, 8).map(lambda quarters: quarters / 4))
LABELS = arrays(int, 12, elements=st.integers(0, 2))


def test_table_2s_margins_give_its_n_min():
    assert (bounds.n_min(0.722, 0.469), bounds.n_min(0.874, 0.246)) == (23, 45)
    # β is published as 0.0528, to the nearest 0.0001.
    assert bounds.n_min(0.687, 0.05285) <= 1898 <= bounds.n_min(0.687, 0.05275)
    assert bounds.n_min(0.656, -0.29) is None


def test_break_even_matches_the_papers_benchmarks():
    assert bounds.break_even_auc(0.05, 1.05, 1) == pytest.approx(0.95)
    assert bounds.instance_ceiling(0.0528, 0.05, 1.55) == pytest.approx(0.024, abs=5e-4)
    assert bounds.break_even_auc(1, 1, 1) == 1


@given(LOSSES, LABELS)
def test_no_controller_gains_more_than_the_residual_bound(losses, actions):
    gain = losses.mean(axis=0).min() - losses[np.arange(12), actions].mean()
    left = bounds.residual(losses)
    assert gain - 1e-9 <= left.oracle_gain <= left.bound + 1e-9


@given(LOSSES, LABELS)
def test_partition_gain_is_what_the_best_router_on_those_cells_gains(losses, cells):
    routed = sum(losses[cells == cell].sum(axis=0).min() for cell in set(cells)) / 12
    assert bounds.partition_gain(bounds.anatomy(losses, cells)) == pytest.approx(
        losses.mean(axis=0).min() - routed
    )


@given(st.floats(0.5, 0.8), st.floats(0.01, 0.09))
def test_the_lower_bound_is_below_the_sufficient_size(alpha_min, beta):
    assert bounds.n_lower_bound(alpha_min, beta) <= bounds.n_min(alpha_min + beta, beta)


def test_the_cell_bound_suffices_to_find_the_cells_best_action():
    rows = bounds.cell_sample_bound(bounds.Cell(0.25, 1, 0.2, 0.25), 1, 2)
    random = np.random.default_rng(0)
    inside = random.binomial(int(0.8 * rows), 0.25, 1000)
    assert (random.binomial(inside, 0.4) < random.binomial(inside, 0.6)).mean() >= 0.95


def test_the_selection_bound_is_theorem_4s():
    assert bounds.selection_bound(1, 3, 500) == pytest.approx(4 * np.sqrt(np.log(6) / 100))


@pytest.mark.parametrize(
    ("left", "needed", "partition", "instance", "expected"),
    [
        ((0.009, 0.003), 10, 0.0, 0.1, (0, "residual")),
        ((0.009, 0.006), None, 0.001, 0, (1, "marginless")),
        ((0.4, 0.2), None, 0.0, 0, (0, "marginless")),
        ((0.4, 0.2), 1898, 0.01, 0.1, (1, "variance")),
        ((0.4, 0.2), 23, 0.1, 0.15, (2, "viable")),
        ((0.4, 0.2), 23, 0.2, 0.15, (1, "viable")),
    ],
)
def test_corollary_1(left, needed, partition, instance, expected):
    assert (
        bounds.predict_class(500, bounds.Residual(*left, 1), needed, partition, instance)
        == expected
    )


def test_alpha_recovers_a_known_auc():
    random = np.random.default_rng(0)
    right = random.random(4000) < 0.6
    features = random.normal(size=(4000, 3)) + np.outer(right, (1, 0, 0))
    assert best_scorer(features, right)[0] == pytest.approx(0.760, abs=0.02)  # Φ(1 / √2)
