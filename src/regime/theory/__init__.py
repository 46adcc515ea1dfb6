"""The paper's formulas and diagnostics, as pure functions."""
