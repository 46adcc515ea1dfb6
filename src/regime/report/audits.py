"""An audit in words and tables, for the terminal and the report alike."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from regime.report import units
from regime.report.documents.audit import (
    AnnotatorPair,
    AuditBrief,
    AuditEstimates,
    CorrectedFigure,
    LabelsOffer,
    ReportedAudit,
)
from regime.report.tables import Table

if TYPE_CHECKING:
    from regime.audit.exchange import ImportedLabels


def in_brief(audit: ReportedAudit) -> AuditBrief:
    """Sum an audit up for the top of a page."""
    sentence = audit.sentence
    if audit.labels_certify:
        sentence += f" {offer(audit.labels_certify)}"
    goal = audit.estimates.goal if audit.estimates else None
    return AuditBrief(
        sentence=sentence,
        overturned=audit.overturns_verdict,
        doubted=bool(goal and goal.seems_broken),
    )


def offer(certified: LabelsOffer) -> str:
    """Say what the labels alone certify, and what more labels would."""
    sentences = [_certified_so_far(certified)]
    if certified.counted_against:
        sentences.append(
            f"Skipped answers ({certified.counted_against:,}) count against it, until they have labels."
        )
    sentences.append(_with_more_labels(certified))
    return " ".join(sentences)


def _certified_so_far(certified: LabelsOffer) -> str:
    if not certified.share:
        return "The labels alone certify no saving yet."
    if not certified.labels:
        return (
            f"Without any label, only {certified.share:.0%} of the requests can be risked: even if "
            "all of those fail, the goal holds."
        )
    return (
        f"The labels alone ({certified.labels:,}) certify a bill of {certified.bill_share:.0%} "
        "of the baseline's, whatever the grader says."
    )


def _with_more_labels(certified: LabelsOffer) -> str:
    later_share = certified.bill_share_then
    if later_share is None:
        return "Every pair of the held-out rows is labelled, so only more rows can save more."
    subject = f"{certified.more_labels:,} more labels"
    if not certified.labels:
        subject = f"If the grader is right, {subject}"
    points_saved = round(100 * certified.bill_share) - round(100 * later_share)
    if points_saved <= 0:
        return f"{subject} would probably save less than a point more."
    return (
        f"{subject} would save about {units.counted(points_saved, 'point')} more, for a bill of "
        f"about {later_share:.0%}."
    )


def progress(audit: ReportedAudit) -> str:
    """Say how far the labelling has got, and who has done it."""
    sentences = [
        f"Distinct answers: {audit.sampled} sampled, {audit.labelled} labelled, "
        f"{audit.skipped} skipped, {audit.pending} waiting, {audit.stale} stale, "
        f"{audit.reviewed} reviewed."
    ]
    if audit.annotators:
        names = ", ".join(f"{name} ({count})" for name, count in audit.annotators.items())
        sentences.append(f"Labels by {names}.")
        if audit.pending:
            sentences.append("Until the round is finished, its estimates are provisional.")
    return " ".join(sentences)


def about_import(imported: "ImportedLabels") -> Iterator[str]:
    """Say whose labels were read from a file, and which do not count."""
    if len(imported.by_annotator) > 1:
        counts = sorted(imported.by_annotator.items())
        listed = ", ".join(f"{name} ({count})" for name, count in counts)
        yield f"Labels by {listed}."
    if imported.notes_alone:
        yield f"{imported.notes_alone} have a note and no label: the notes are kept."
    if imported.corrected:
        yield f"{imported.corrected} were corrected since, and the corrections stand; --overwrite undoes them."
    if imported.reviewed:
        yield f"{imported.reviewed} were seen in review: a label given after that enters no estimate."


def agreement(pairs: Sequence[AnnotatorPair]) -> list[str]:
    """Say how often each pair of annotators agree."""
    return [
        f"{' and '.join(pair.annotators)} agree on {pair.agreed:.0%} of the {pair.items} "
        f"answers that both labelled (kappa {units.number(pair.kappa, 2)})."
        for pair in pairs
    ]


def losses(estimates: AuditEstimates, role: str) -> Table:
    """Tabulate each action's corrected loss, and the bias of the judge or grader (`role`) on it.

    Under a goal, loss is only the search's means of reaching it, so the bias stands alone.
    """
    biases = {action: units.interval(bias) for action, bias in estimates.bias.items()}
    if estimates.goal:
        return [["answers of", f"{role}'s bias"], *map(list, biases.items())]

    def loss_cells(loss: CorrectedFigure) -> list[str]:
        return [f"{loss.judge:.3f}", units.interval(loss, units.number)]

    gains = {action: units.interval(gain) for action, gain in estimates.gain.items()}
    rows = [["", f"by the {role}", "corrected loss", f"{role}'s bias", "corrected gain over it"]]
    is_fixed_action = len(gains) != len(estimates.loss)  # it has no gain over itself
    if estimates.controller_loss and not is_fixed_action:
        rows.append(["controller", *loss_cells(estimates.controller_loss), "", ""])
    for action, loss in estimates.loss.items():
        bias = biases.get(action, "")
        rows.append([f"always {action}", *loss_cells(loss), bias, gains.get(action, "")])
    return rows


def confusion(estimates: AuditEstimates, role: str) -> Table:
    """Tabulate the shares of answers: a row for each score of the model, a column for each label."""
    labels = list(estimates.confusion["unscored"])
    rows = [[f"{role} ↓  audit →", *labels]]
    for score, shares in estimates.confusion.items():
        rows.append([score, *(f"{share:.1%}" for share in shares.values())])
    return rows
