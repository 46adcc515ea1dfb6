"""Which families the paper compares, in its order: the first listed wins a tie."""

from collections.abc import Sequence
from functools import partial

from regime.errors import InputError
from regime.paper.families import instance, partition
from regime.paper.families.base import Family, FixedAction, Learner
from regime.paper.families.gated import Gate, GivenPriors, QuantileGate, Thresholds, TunedGate
from regime.theory.lattice import FIXED, INSTANCE_LEVEL, PARTITION, PRIOR_GATED

_DEPTHS = (3, 4)  # of every tree
_OCR_QUANTILES = (0.5, 0.6, 0.7, 0.8, 0.88, 0.94)

BEST_FIXED = FixedAction("best_fixed", FIXED)
KMEANS = tuple(
    Learner(f"kmeans_{k}", PARTITION, partial(partition.kmeans, k=k)) for k in (4, 5, 6, 8)
)
CART = tuple(
    Learner(f"cart_{depth}", PARTITION, partial(partition.cart, depth=depth)) for depth in _DEPTHS
)
_BOOSTED = tuple(
    Learner(f"hgbc_{depth}", INSTANCE_LEVEL, partial(instance.hgbc, depth=depth))
    for depth in _DEPTHS
)
SELECTIVE = Learner("selective", INSTANCE_LEVEL, instance.selective)
INSTANCE = (*_BOOSTED, SELECTIVE)

_MOZANNAR = tuple(
    Learner(f"mozannar_{strength}", INSTANCE_LEVEL, partial(instance.mozannar, strength=strength))
    for strength in (0.3, 1)
)
_NARASIMHAN = tuple(
    Learner(f"narasimhan_{depth}", INSTANCE_LEVEL, partial(instance.narasimhan, depth=depth))
    for depth in _DEPTHS
)
BASELINES = (*_MOZANNAR, *_NARASIMHAN)


def canonical(direct: int, *, has_prior: bool) -> tuple[Family, ...]:
    """Return the pool for any table. It has a gate only if the table has a prior."""
    families = (FixedAction("direct", FIXED, direct), BEST_FIXED, *KMEANS, *INSTANCE)
    if not has_prior:
        return families
    return (*families, TunedGate("gate", PRIOR_GATED, (BEST_FIXED, KMEANS[0], SELECTIVE)))


def textvqa(direct: int, ocr: int) -> tuple[Family, ...]:
    """Return the pool of Table 3. Its features are sparse and unscaled."""

    def tree(depth: int) -> Learner:
        learn = partial(partition.cart, depth=depth, leaf=20, seed=0)
        return Learner(f"cart_{depth}", PARTITION, learn, standardise=False)

    def logistic(strength: float) -> Learner:
        learn = partial(instance.balanced_logistic, strength=strength)
        return Learner(f"logistic_{strength}", INSTANCE_LEVEL, learn, standardise=False)

    def with_priors(strength: float) -> Family:
        return GivenPriors(f"logistic_prior_{strength}", PRIOR_GATED, logistic(strength))

    lower_classes = (BEST_FIXED, *map(tree, _DEPTHS), *map(logistic, (0.3, 1)))
    return (
        FixedAction("direct", FIXED, direct),
        FixedAction("ocr", FIXED, ocr),
        *lower_classes,
        QuantileGate("gate", PRIOR_GATED, ocr, lower_classes, _OCR_QUANTILES),
        *map(with_priors, (0.3, 1, 3)),
    )


def check_names(added: Sequence[str]) -> None:
    """Refuse an added family that would take the place of one of the paper's in a verdict."""
    papers = (*canonical(0, has_prior=True), *textvqa(0, 0), *CART, *BASELINES)
    taken = {family.name for family in papers}
    problems = [
        f"family {name}: one of the paper's families has that name; choose another"
        for name in added
        if name in taken
    ]
    if problems:
        raise InputError(*problems)


def rationale_gate(direct: int) -> Family:
    """Table 4's oracle: direct where its answer is in a gold rationale. Never deployable."""
    where_it_fires = Thresholds(high=0.5, above=direct)
    return Gate("rationale_gate", PRIOR_GATED, where_it_fires, KMEANS[0], fewest_rows=20)
