"""Made-up summaries of studies, which between them fill every table and figure of the paper."""

import json

from support.projects import ROOT

EXPERIMENTS = {
    path.stem: json.loads(path.read_bytes())
    for path in (ROOT / "reports/synthetics").glob("*.json")
}


def score(level, loss, sd=0.0):
    return {"class": level, "loss": loss, "sd": sd}


def summary(study, benchmark=None, **verdict):
    """By default its Table 1 and Table 2 are the paper's for FOLIO."""
    cell = {"share": 0.25, "action": "direct", "gap": 0.0, "gain": 0.0}
    diagnostics = {"alpha": 0.687, "beta": 0.0528, "n_min": 1898, "residual_mass": 0.4}
    paper = {
        "n": 203,
        "weights": {"correct": 1.0, "risk": 1.0, "cost": 0.05},
        "chosen": {"class": 1, "family": "kmeans_6", "action": None, "needs": [], "loss": 0.7195},
        "classes": {"0": "direct", "1": "kmeans_6", "2": "selective"},
        "families": {
            "direct": score(0, 0.752),
            "kmeans_4": score(1, 0.73, 0.01),
            "kmeans_6": score(1, 0.7195, 0.0073),
            "selective": score(2, 0.7546, 0.0086),
        },
        "predicted_class": 1,
        "regime": "variance",
        "diagnostics": diagnostics | {"partition_ceiling": 0.065, "instance_ceiling": 0.024},
        "anatomy": [cell, cell, cell, cell | {"action": "defer", "gap": 0.2, "gain": 0.05}],
    }
    for key, value in verdict.items():
        paper[key] = paper[key] | value if isinstance(paper.get(key), dict) else value
    gain = {"estimate": 0.03, "low": 0.01, "high": 0.05}
    return {
        "format": 1,
        "study": study,
        "about": {"paper_name": benchmark, "paper_models": True, "pool": "canonical"},
        "default": {"n": paper["n"], "chosen": paper["chosen"], "gain": gain, "certified": True},
        "paper": paper,
        "settings": [],
        "relabelled": False,
    }


def with_ablations(study, benchmark=None):
    """Its Tables 5 and 6 are the paper's for FOLIO."""
    ablations = {
        "mozannar_0.3": score(2, 0.76, 0.01),
        "mozannar_1": score(2, 0.7478, 0.008),
        "narasimhan_3": score(2, 0.7705, 0.021),
        "cart_3": score(1, 0.7981, 0.042),
    }
    picks = {"loss": 0.749, "sd": 0.01, "classes": {"0": 2, "1": 19, "2": 4}}
    return summary(
        study,
        benchmark,
        families=ablations,
        ablations=list(ablations),
        auto_pick={"unrestricted": picks, "restricted": picks | {"classes": {"1": 25}}},
        coverages={"0.2": 1, "0.3": 1, "0.4": 0},
    )


def with_gate(study, benchmark=None):
    chosen = {"class": 3, "family": "gate", "loss": 0.7}
    families = {"gate": score(3, 0.7, 0.002)}
    return summary(study, benchmark, families=families, classes={"3": "gate"}, chosen=chosen)


def with_oracle(study):
    inputs = ("overlap flag", "overlap statistics", "rationale TF-IDF")
    rows = {name: {"family": "hgbc_3", **score(2, 0.71, 0.004)} for name in inputs}
    rows["rationale gate"] = {"family": "rationale_gate", **score(3, 0.68, 0.003)}
    return summary(study, "A-OKVQA", n=1145, oracle={"rows": rows})


def every_kind_of_study():
    textvqa = with_gate("textvqa", "TextVQA")
    textvqa["about"] |= {"pool": "textvqa", "paper_models": False}
    users_study = with_gate("my_own-study_with_a_rather_long_name")
    return [users_study, with_ablations("folio", "FOLIO"), with_oracle("aokvqa"), textvqa]
