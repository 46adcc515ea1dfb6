"""Tables that the terminal and the pages show, as rows of text under a header row."""

import math
from collections.abc import Sequence

from regime.report import by_labels, units
from regime.report.decision import has_risk
from regime.report.sentences import Document, class_name, used
from regime.report.units import Money, interval, number

Table = list[list[str]]
CHOSEN = " (chosen)"  # ends the first cell of the row that is delivered


def spread(score: Document) -> str:
    return f"{score['loss']:.4f} ± {score['sd']:.4f}"


def comparison(document: Document, point: Document, *, losses: bool = False) -> Table:
    """The controller at `point`, then each fixed action from the dearest down."""
    money, risky = Money(document["cost_unit"]), has_risk(document)
    only = _fixed_action(point)
    if only and not math.isclose(point["accuracy"], document["fixed"][only]["accuracy"]):
        only = None  # its figures are from the held-out rows, and the action's from all

    # Labels measure only the change against the baseline. The grader's figures would contradict it.
    graded = not document.get("by_labels")
    fixed_latency = document.get("fixed_latency", {})
    percentiles = ("p50", "p95") if fixed_latency else ()

    def row(name: str, own: Document, latency: Document | None, gain: str) -> list[str]:
        cells = [name, money(own["cost"])]
        if graded:
            cells.append(units.accuracy(own["accuracy"]))
        cells += [number(own["risk"])] * risky
        cells += [units.seconds(latency[key]) if latency else "–" for key in percentiles]
        return cells + [number(own["loss"])] * losses + [gain] * (losses and not only)

    header = ["", money.heading]
    if graded:
        header.append(units.Quality.of(document).heading)
    header += ["risk"] * risky
    header += [f"latency {key}" for key in percentiles]
    header += ["loss"] * losses + ["gain over it"] * (losses and not only)
    rows = [
        row(
            f"always {name}{CHOSEN * (name == only)}",
            own,
            fixed_latency.get(name),
            interval(own["gain"]),
        )
        for name, own in sorted(document["fixed"].items(), key=lambda pair: -pair[1]["cost"])
    ]
    return [
        header,
        *([] if only else [row("this controller", point, document.get("latency"), "")]),
        *rows,
    ]


def _fixed_action(point: Document) -> str | None:
    (action, _), *others = used(point["shares"])
    return None if others or point["paths"][0]["ran"] else action


def classes(verdict: Document) -> Table:
    """Under the paper's protocol, class against class."""
    rows = [
        [class_name(int(level)), name, spread(verdict["families"][name])]
        for level, name in verdict["classes"].items()
    ]
    picks = verdict["auto_pick"]
    rows += [
        [f"auto-pick, {kind}", _counts(picks[kind]["classes"]), spread(picks[kind])]
        for kind in (("unrestricted", "restricted") if picks else ())
    ]
    return [["class", "best family", "loss ± sd over seeds"], *rows]


def _counts(classes: Document) -> str:
    return ", ".join(f"Π{level} × {count}" for level, count in classes.items())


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
    early = " Until the round is finished, its estimates are provisional." * bool(
        who and audit["pending"]
    )
    return f"Distinct answers: {counts}." + (f" Labels by {who}." if who else "") + early


def label_offer(audit: Document) -> str:
    return by_labels.offer(audit["labels_certify"])


def judge_of(audit: Document) -> str:
    return "grader" if audit.get("kind") == "correct" else "judge"


def audit_losses(audit: Document) -> Table:
    """Under a goal the loss is only the search's means, so the bias stands alone."""
    estimates, judge = audit["estimates"], judge_of(audit)
    if estimates.get("goal"):
        biases = ([action, interval(bias)] for action, bias in estimates["bias"].items())
        return [["answers of", f"{judge}'s bias"], *biases]

    def cells(name: str, loss: Document, action: str | None) -> list[str]:
        more = (
            interval(estimates[part][action]) if action in estimates[part] else ""
            for part in ("bias", "gain")
        )
        return [name, f"{loss['judge']:.3f}", interval(loss, number), *more]

    rows = [cells(f"always {action}", loss, action) for action, loss in estimates["loss"].items()]
    if len(estimates["gain"]) == len(estimates["loss"]):  # the controller is none of them
        rows.insert(0, cells("controller", estimates["controller_loss"], None))
    header = ["", f"by the {judge}", "corrected loss", f"{judge}'s bias", "corrected gain over it"]
    return [header, *rows]


def audit_confusion(audit: Document) -> Table:
    confusion = audit["estimates"]["confusion"]
    rows = [
        [judge, *(f"{share:.1%}" for share in shares.values())]
        for judge, shares in confusion.items()
    ]
    return [[f"{judge_of(audit)} ↓  audit →", *confusion["unscored"]], *rows]


def agreement(pairs: Sequence[Document]) -> list[str]:
    return [
        f"{' and '.join(pair['annotators'])} agree on {pair['agreed']:.0%} of the {pair['items']} "
        f"answers that both labelled (kappa {number(pair['kappa'], 2)})."
        for pair in pairs
    ]
