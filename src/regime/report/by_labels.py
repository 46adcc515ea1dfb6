"""What people's labels certify, in words."""

from regime.report import units
from regime.report.sentences import Document

_WORTH_LABELLING = 0.005  # of the baseline's bill


def offer(certified: Document) -> str:
    """From the key `labels_certify` of audit.json."""
    count = certified["labels"]
    sentences = [f"These {count:,} labels alone certify no saving yet."]
    if certified["share"]:
        sentences = [
            f"These {count:,} labels alone certify a bill of {units.percent(certified['bill_share'])} "
            "of the baseline's, whatever the grader says."
        ]
    if certified["share"] and not count:
        sentences = [
            f"Without any label, only {certified['share']:.0%} of the requests can be risked: even if "
            "all of those fail, the goal holds."
        ]
    if skipped := certified["counted_against"]:
        sentences.append(f"{skipped:,} skipped answers count against it, until they have labels.")
    return " ".join([*sentences, _more_labels(certified)])


def _more_labels(certified: Document) -> str:
    later = certified["bill_share_then"]
    if later is None:
        return "Every pair of the held-out rows is labelled, so only more rows can save more."
    more = f"{certified['more_labels']:,} more labels"
    if not certified["labels"]:
        more = f"If the grader is right, {more}"
    saved = certified["bill_share"] - later
    if saved < _WORTH_LABELLING:
        return f"{more} would probably save no more."
    return f"{more} would save about {100 * saved:.0f} points more, for a bill of about {units.percent(later)}."
