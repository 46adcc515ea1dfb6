"""Tables that the terminal and the page both show, as rows of text under a header row."""

from collections.abc import Mapping
from typing import Any

from regime.report.sentences import Document, class_name

Table = list[list[str]]


def number(value: float | None, digits: int = 3) -> str:
    if value is None:
        return "–"
    return f"{value:,}" if isinstance(value, int) else f"{value:.{digits}f}"


def interval(estimate: Mapping[str, float], sign: str = "+") -> str:
    value, low, high = (f"{estimate[key]:{sign}.3f}" for key in ("estimate", "low", "high"))
    return value if estimate["low"] == estimate["high"] else f"{value} ({low} to {high})"


def spread(score: Mapping[str, Any]) -> str:
    return f"{score['loss']:.4f} ± {score['sd']:.4f}"


def comparison(verdict: Document) -> Table:
    """The controller against each fixed action; under the paper's protocol, class against class."""
    if verdict["protocol"] == "paper":
        rows = [
            [class_name(int(c)), name, spread(verdict["families"][name])]
            for c, name in verdict["classes"].items()
        ]
        picks = verdict["auto_pick"]
        rows += [
            [
                "auto-pick, " + kind,
                ", ".join(f"Π{c} × {n}" for c, n in picks[kind]["classes"].items()),
                spread(picks[kind]),
            ]
            for kind in (("unrestricted", "restricted") if picks else ())
        ]
        return [["class", "best family", "loss ± sd over seeds"], *rows]

    def row(name: str, point: Mapping[str, Any], gain: str) -> list[str]:
        return [
            name,
            f"{point['loss']:.3f}",
            f"{point['accuracy']:.1%}",
            f"{point['risk']:.3f}",
            f"{point['cost']:.3g}",
            gain,
        ]

    adaptive = verdict["chosen"]["action"] is None
    rows = [
        row(f"always {a}", point, interval(point["gain"]) if adaptive else "")
        for a, point in verdict["fixed"].items()
    ]
    header = ["", "loss", "accuracy", "risk", "cost", "gain over it"]
    if adaptive:
        return [header, row("controller", verdict["controller"], ""), *rows]
    return [cells[:-1] for cells in (header, *rows)]


def audit_counts(audit: Document) -> str:
    words = {
        "sampled": "sampled",
        "labelled": "labelled",
        "skipped": "skipped",
        "pending": "waiting",
        "stale": "stale",
        "reviewed": "reviewed",
    }
    counts = ", ".join(f"{audit[key]} {word}" for key, word in words.items())
    who = ", ".join(f"{name} ({count})" for name, count in audit["annotators"].items())
    return f"Distinct answers: {counts}." + (f" Labels by {who}." if who else "")


def audit_losses(estimates: Document) -> Table:
    def cells(name: str, loss: Mapping[str, float], action: str | None) -> list[str]:
        more = (
            interval(estimates[part][action]) if action in estimates[part] else ""
            for part in ("bias", "gain")
        )
        return [name, f"{loss['judge']:.3f}", interval(loss, ""), *more]

    rows = [cells(f"always {action}", loss, action) for action, loss in estimates["loss"].items()]
    if len(estimates["gain"]) == len(estimates["loss"]):  # the controller is none of them
        rows.insert(0, cells("controller", estimates["controller_loss"], None))
    return [["", "by the judge", "corrected loss", "judge's bias", "corrected gain over it"], *rows]


def audit_confusion(estimates: Document) -> Table:
    confusion = estimates["confusion"]
    rows = [
        [judge, *(f"{share:.1%}" for share in shares.values())]
        for judge, shares in confusion.items()
    ]
    return [["judge ↓  audit →", *confusion["grounded"]], *rows]


def audit_agreement(audit: Document) -> list[str]:
    return [
        f"{' and '.join(pair['annotators'])} agree on {pair['agreed']:.0%} of the {pair['items']} "
        f"answers that both labelled (kappa {number(pair['kappa'], 2)})."
        for pair in audit["agreement"]
    ]


def sweep(summary: Document) -> Table:
    """The paper's Table 7."""
    rows = [
        [
            name,
            ", ".join(f"Π{c} × {n}" for c, n in own["winners"].items()),
            number(own["smallest_margin"], 4),
        ]
        for name, own in summary["protocols"].items()
    ]
    return [["protocol", "winner counts", "smallest margin"], *rows]


def sweep_runs(summary: Document) -> Table:
    rows = [
        [
            ", ".join(f"{weight:g}" for weight in run["weights"].values()),
            f"Π{run['default']['class']}",
            f"{run['default']['gain']:+.3f}",
            "yes" if run["default"]["certified"] else "no",
            f"Π{run['paper']['class']}" if run["paper"] else "–",
        ]
        for run in summary["runs"]
    ]
    return [["correct, risk, cost", "class", "gain", "certified", "paper's class"], *rows]
