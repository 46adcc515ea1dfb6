"""A study's audit.json."""

from typing import Any

from regime import storage
from regime.audit import findings
from regime.audit.pair_findings import pair_findings
from regime.audit.pair_sample import PairSample
from regime.pipeline import choosing, frozen_pairs
from regime.pipeline.auditing import Audit
from regime.selection.choice import Choice

MORE_LABELS = 200  # of which an audit says what they would save


def write_report(audit: Audit) -> dict[str, Any]:
    """Write audit.json, with any second audit of the study under `other`. That has a file too."""
    document = _findings(audit)
    reports = audit.project.reports(audit.study)
    if audit.option:
        storage.write_json(reports / f"audit-{audit.option.strip(' -')}.json", document)
        return document
    others = [
        other for other in Audit.every(audit.project, audit.study)[1:] if other.folder.exists()
    ]
    document["other"] = _findings(others[0]) if others else None
    storage.write_json(reports / "audit.json", document)
    return document


def what_labels_certify(audit: Audit, choice: Choice) -> dict[str, Any] | None:
    """The key `labels_certify`. None unless the audit has a candidate for today's goal."""
    if not (test := frozen_pairs.label_test(audit, choice)):
        return None
    coverage = audit.coverage
    percent = test.passed(coverage.truth, coverage.pending).percent
    later = test.forecast(coverage.truth, coverage.pending, MORE_LABELS)
    unlabelled = len(test.sample.needed - set(coverage.drawn)) + len(coverage.pending)
    skipped = set(coverage.drawn) - coverage.pending - set(coverage.truth.index)
    return {
        "labels": len(coverage.truth),
        "counted_against": len(skipped & test.sample.needed),
        "share": percent / 100,
        "bill_share": test.bill_share(percent),
        "more_labels": min(MORE_LABELS, unlabelled),
        "bill_share_then": None if later is None else test.bill_share(later),
    }


def _findings(audit: Audit) -> dict[str, Any]:
    coverage = audit.coverage
    sample = audit.sample
    if sample is None or coverage.blind.empty:
        return findings.unaudited(coverage)
    today = audit.today(sample)
    name = audit.study + audit.option
    if isinstance(sample, PairSample):
        with choosing.fitting(audit.project):
            choice = choosing.choice_for(audit.project, audit.study)
        describes = frozen_pairs.still_describes(audit, sample, choice)
        document = pair_findings(coverage, sample, today, name, describes=describes)
        return document | {"labels_certify": what_labels_certify(audit, choice)}
    document = findings.findings(coverage, sample, audit.project.params.select.delta, today, name)
    if today.goal and today.goal.protected:
        document["sentence"] += (
            " That is of the average: this audit does not test the segments' floors."
        )
    return document
