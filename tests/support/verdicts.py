"""One verdict of each kind, on simulated tables, for the tests of the report to share."""

from functools import cache

import numpy as np
import pandas as pd

import regime
from regime.report.documents.verdict import ReportedVerdict
from support import simulated

# Real names, with invented dollars a request and skills.
MODELS = {
    "meta-llama/Llama-3.2-1B-Instruct": (0.00002, -0.6),
    "meta-llama/Meta-Llama-3.1-8B-Instruct-Turbo": (0.00004, 0.3),
    "gpt-4o-mini-2024-07-18": (0.00005, 1.0),
    "gemini-1.5-flash-002": (0.00006, 0.9),
    "meta-llama/Meta-Llama-3.1-70B-Instruct-Turbo": (0.0003, 1.7),
    "Qwen/Qwen2.5-72B-Instruct": (0.0003, 1.6),
    "mistralai/Mixtral-8x22B-Instruct-v0.1": (0.0004, 1.2),
    "gpt-4o-2024-08-06": (0.0012, 2.7),
    "anthropic.claude-3-5-sonnet-20241022-v2:0": (0.0014, 2.9),
}
HOSTILE = "</script><img src=x onerror=alert(1)>\"'{{7*7}}[red]"


def nine_models(rows=400, seed=0):
    """Two of the models know fairly well when they are wrong."""
    random = np.random.default_rng(seed)
    hardness = 2 * random.normal(size=rows)
    table = {}
    for place, (name, (cost, skill)) in enumerate(MODELS.items()):
        right = skill - hardness + 0.6 * random.normal(size=rows) > 0
        table[f"{name}.correct"] = right * 1.0
        table[f"{name}.cost"] = cost
        table[f"{name}.risk"] = 0.5 * ~right
        if place in (2, 4):
            table[f"{name}.margin"] = right + 0.35 * random.normal(size=rows)
    return pd.DataFrame(table)


def _hostile():
    table = simulated.three_sizes(200, 0)
    return table.rename(columns=lambda column: column.replace("small", HOSTILE))


def _two_models():
    """Too few rows to be sure of one point."""
    return simulated.three_sizes(120, 0).filter(regex="small|large")


CASES = {
    "weights": (nine_models, {"weights": (1, 1, 200), "cost_unit": 1}),
    "max_drop": (nine_models, {"max_drop": 0.05, "cost_unit": 1}),
    "mix": (lambda: nine_models().filter(regex="correct|cost"), {"budget": 0.4, "cost_unit": 1}),
    "baseline": (_two_models, {"max_drop": 0.01, "cost_unit": 0.0001}),
    "guess": (_two_models, {"max_drop": 0.01, "cost_unit": 0.0001, "best_guess": True}),
    "fixed": (lambda: simulated.noise(200, 0), {}),
    "hostile": (_hostile, {}),
}


@cache
def verdict_of(case):
    table, options = CASES[case]
    return regime.select(table(), jobs=1, **options)


def reported(case):
    """Return a case's verdict as the report reads it."""
    return ReportedVerdict.read(verdict_of(case).to_dict())
