"""Folds, cross-fitting, the two protocols, and the verdict."""
