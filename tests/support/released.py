"""Reading the files that a release stored, and comparing them with today's."""

import json
from pathlib import Path

import pandas as pd
import pytest
from ruamel.yaml import YAML


def read(path):
    return json.loads(Path(path).read_bytes())


def read_yaml(path):
    return YAML(typ="safe").load(Path(path))


def figures(document, above=()):
    """Every value by its path, but for the ends of intervals."""
    if not isinstance(document, dict | list):
        return {} if above[-1] in ("low", "high") else {above: document}
    parts = document.items() if isinstance(document, dict) else enumerate(document)
    return {path: v for key, part in parts for path, v in figures(part, (*above, key)).items()}


def assert_keeps(now, was, keys):
    """Under these keys, every released figure is there and the same. Others may have been added."""
    was, now = figures({key: was[key] for key in keys.split()}), figures(now)
    was = {path: value for path, value in was.items() if value is not None}
    assert {path: now.get(path, "absent") for path in was} == pytest.approx(was)


def assert_holds(path, released):
    """The table has every released column, unchanged. It may have gained others."""
    was = pd.read_parquet(released)
    pd.testing.assert_frame_equal(pd.read_parquet(path)[was.columns], was, check_dtype=False)


AUDITED = "kind judged sampled labelled skipped seen_in_review pending stale reviewed annotators"
ESTIMATED = "round labels chosen weights goal confusion kappa bias controller_loss loss gain"
