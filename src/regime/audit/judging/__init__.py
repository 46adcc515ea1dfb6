"""A model labels answers on a scale: the judge for risk, and the grader for correctness."""
