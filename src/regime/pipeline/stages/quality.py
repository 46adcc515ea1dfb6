"""Check a study's tables with Great Expectations, and write its findings and Data Docs."""

import os
import shutil
from itertools import groupby
from typing import Any

import pandas as pd

from regime import formats, storage
from regime.pipeline import expectations
from regime.pipeline.expectations import Expectation
from regime.pipeline.project import Project


def run(project: Project, study: str) -> None:
    against = project.about(study, "outcomes").get("conditions", {}).get("against")
    checks = [
        *expectations.of_generations(project.read(study, "generations")),
        *expectations.of_judgements(project.read(study, "judgements"), against),
        *expectations.of_outcomes(project.read(study, "outcomes"), against),
    ]
    context = _context(project, study)
    findings = []
    for suite, in_suite in groupby(checks, key=lambda check: check.suite):
        findings += _validate(context, suite, list(in_suite))
    context.build_data_docs([study])
    document = {"format": formats.QUALITY, "findings": findings}
    storage.write_json(project.document(study, "quality"), document)


def _context(project: Project, study: str) -> Any:
    """Return a context of Great Expectations that stores nothing but the study's Data Docs."""
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    import great_expectations as gx  # which takes seconds

    # Data Docs have timestamps in their paths, so they are no stage's output.
    docs = project.root / ".cache" / "data-docs" / study
    shutil.rmtree(docs, ignore_errors=True)
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}  # type: ignore[assignment]
    backend = {"class_name": "TupleFilesystemStoreBackend", "base_directory": str(docs)}
    site: Any = {
        "class_name": "SiteBuilder",
        "store_backend": backend,
        "site_index_builder": {"class_name": "DefaultSiteIndexBuilder"},
    }
    context.add_data_docs_site(study, site)
    return context


def _validate(context: Any, name: str, checks: list[Expectation]) -> list[dict[str, Any]]:
    """Run these checks as one suite, and return a finding for each."""
    import great_expectations as gx

    # Columns differ in length; a mean leaves out the nulls that pad them.
    frame = pd.DataFrame(
        {check.name: check.values.astype(float).reset_index(drop=True) for check in checks}
    )
    expected = [
        gx.expectations.ExpectColumnMeanToBeBetween(
            column=check.name, min_value=check.low, max_value=check.high
        )
        for check in checks
    ]
    suite = context.suites.add(gx.ExpectationSuite(name, expectations=expected))
    batch = (
        context.data_sources.add_pandas(name)
        .add_dataframe_asset(name)
        .add_batch_definition_whole_dataframe(name)
    )
    definition = context.validation_definitions.add(
        gx.ValidationDefinition(name=name, data=batch, suite=suite)
    )
    results = {
        result.expectation_config.kwargs["column"]: result
        for result in definition.run(batch_parameters={"dataframe": frame}).results
    }
    findings = []
    for check in checks:
        passed = bool(results[check.name].success)
        mean = results[check.name].result["observed_value"]
        message = None if passed else check.failure.format(mean)
        findings.append({"suite": name, "check": check.name, "passed": passed, "message": message})
    return findings
