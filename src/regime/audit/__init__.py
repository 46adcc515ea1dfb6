"""Auditing the judge: sampling, labels, estimates and the labelling page."""
