"""The paper's four classes of controller, from the simplest up. A family's `level` is one of them."""

FIXED = 0  # Π0: one action for every input
PARTITION = 1  # Π1: one action for each of a few regions
INSTANCE_LEVEL = 2  # Π2: a model decides input by input
PRIOR_GATED = 3  # Π3: it also reads `prior.*` columns
