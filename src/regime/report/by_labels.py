"""What people's labels certify, in words."""

from regime.report import units
from regime.report.sentences import Document


def offer(certified: Document) -> str:
    """From the key `labels_certify` of audit.json."""
    count = certified["labels"]
    sentences = ["The labels alone certify no saving yet."]
    if certified["share"]:
        sentences = [
            f"The labels alone ({count:,}) certify a bill of {certified['bill_share']:.0%} "
            "of the baseline's, whatever the grader says."
        ]
    if certified["share"] and not count:
        sentences = [
            f"Without any label, only {certified['share']:.0%} of the requests can be risked: even if "
            "all of those fail, the goal holds."
        ]
    if skipped := certified["counted_against"]:
        sentences.append(f"Skipped answers ({skipped:,}) count against it, until they have labels.")
    return " ".join([*sentences, _more_labels(certified)])


def _more_labels(certified: Document) -> str:
    later = certified["bill_share_then"]
    if later is None:
        return "Every pair of the held-out rows is labelled, so only more rows can save more."
    more = f"{certified['more_labels']:,} more labels"
    if not certified["labels"]:
        more = f"If the grader is right, {more}"
    saved = round(100 * certified["bill_share"]) - round(100 * later)
    if saved <= 0:
        return f"{more} would probably save less than a point more."
    return f"{more} would save about {units.counted(saved, 'point')} more, for a bill of about {later:.0%}."
