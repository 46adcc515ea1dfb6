"""Writing a study's audit.json: what people's labels show of its verdict."""

from typing import Any

from regime import storage
from regime.audit import findings
from regime.audit.pair_findings import pair_findings
from regime.audit.pair_sample import PairSample
from regime.pipeline import choosing, frozen_pairs
from regime.pipeline.auditing import Audit
from regime.report.notes.audit import audit_file, unaudited_file
from regime.selection.choice import ControllerChoice

MORE_LABELS = 200  # an audit forecasts what this many more labels would save


def write_report(audit: Audit) -> dict[str, Any]:
    """Write audit.json, with any second audit of the study under `other`. That has a file too."""
    document = _findings(audit)
    reports = audit.project.reports(audit.study)
    if audit.option:
        storage.write_json(reports / f"audit-{audit.option.strip(' -')}.json", document)
        return document
    _, *others = Audit.every(audit.project, audit.study)
    begun = [other for other in others if other.folder.exists()]
    document["other"] = _findings(begun[0]) if begun else None
    storage.write_json(reports / "audit.json", document)
    return document


def what_labels_certify(audit: Audit, choice: ControllerChoice) -> dict[str, Any] | None:
    """Return audit.json's `labels_certify`. None unless the audit has a candidate for today's goal."""
    test = frozen_pairs.label_test(audit, choice)
    if not test:
        return None
    coverage = audit.coverage
    percent = test.passed(coverage.truth, coverage.pending).percent
    percent_then = test.forecast(coverage.truth, coverage.pending, MORE_LABELS)
    unlabelled = len(test.sample.needed - set(coverage.drawn)) + len(coverage.pending)
    skipped = set(coverage.drawn) - coverage.pending - set(coverage.truth.index)
    return {
        "labels": len(coverage.truth),
        "counted_against": len(skipped & test.sample.needed),
        "share": percent / 100,
        "bill_share": test.bill_share(percent),
        "more_labels": min(MORE_LABELS, unlabelled),
        "bill_share_then": None if percent_then is None else test.bill_share(percent_then),
    }


def _findings(audit: Audit) -> dict[str, Any]:
    coverage = audit.coverage
    sample = audit.sample
    if sample is None or coverage.blind.empty:
        return unaudited_file(coverage)
    today = audit.today(sample)
    name = audit.study + audit.option
    if isinstance(sample, PairSample):
        with choosing.fitting(audit.project):
            choice = choosing.choice_for(audit.project, audit.study)
        describes = frozen_pairs.still_describes(audit, sample, choice)
        conclusion = pair_findings(coverage, sample, today, describes=describes)
        return audit_file(conclusion, name) | {"labels_certify": what_labels_certify(audit, choice)}
    conclusion = findings.findings(coverage, sample, audit.project.params.select.delta, today)
    return audit_file(conclusion, name)
