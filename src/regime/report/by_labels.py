"""What people's labels certify, in words."""

from regime.report import units
from regime.report.sentences import Document

_WORTH_LABELLING = 0.005  # of the baseline's bill


def offer(by_labels: Document) -> str:
    """From the key `by_labels` of audit.json."""
    count = by_labels["labels"]
    sentences = [f"These {count:,} labels alone certify no saving yet."]
    if by_labels["share"]:
        sentences = [
            f"These {count:,} labels alone certify a bill of {units.percent(by_labels['bill_share'])} "
            "of the baseline's, whatever the grader says."
        ]
    if skipped := by_labels["counted_against"]:
        sentences.append(f"{skipped:,} skipped answers count against it, until they have labels.")
    return " ".join([*sentences, more_labels(by_labels)])


def more_labels(by_labels: Document) -> str:
    later = by_labels["bill_share_then"]
    if later is None:
        return "Every pair of the held-out rows is labelled, so only more rows can save more."
    more = f"{by_labels['more_labels']:,} more labels"
    saved = by_labels["bill_share"] - later
    if saved < _WORTH_LABELLING:
        return f"{more} would probably save no more."
    return f"{more} would save about {100 * saved:.0f} points more, for a bill of about {units.percent(later)}."
