"""All that spans the studies: the paper's tables and figures, their comparison, and the index."""

import sys
from collections.abc import Sequence

from regime import formats, storage
from regime.pipeline import sweep_results
from regime.pipeline.project import Project
from regime.report import figure_files, table_files
from regime.report.documents.paper import ControlledResults
from regime.report.documents.study import StudySummary
from regime.report.page import render_comparison, render_index
from regime.report.paper.comparison import CONTENTS
from regime.report.paper.figures import PaperFigure, figures_of
from regime.report.paper.runs import runs_of
from regime.report.paper.tables import tables_of
from regime.report.sweeps import Sweep, table_7, weights_figure


def run(project: Project, _: str) -> None:
    summaries = _current_summaries(project)
    experiments = _controlled_results(project)
    runs = runs_of(summaries)
    tables = tables_of(runs)
    figures = figures_of(runs, experiments)
    sweeps = _sweeps(project)
    tables.append(table_7(sweeps))
    tables.sort(key=lambda table: list(CONTENTS).index(table.name))
    figures.append(weights_figure(sweeps))

    folder = project.reports("paper")
    _write_tables(project, tables)
    _write_figures(project, figures)
    suffixes = (*table_files.FORMATS, *figure_files.FORMATS)
    names = (f"{name}.{suffix}" for name in CONTENTS for suffix in suffixes)
    files = [name for name in names if (folder / name).exists()]
    storage.write_text(folder / "index.html", render_comparison(runs, tables, figures, files))
    storage.write_text(project.reports() / "index.html", render_index(summaries, files))


def after_sweep(project: Project) -> None:
    """Write Table 7 and the figure of weights, and the pages too if `dvc repro` has made theirs."""
    if all((project.summaries / f"{study}.json").exists() for study in project.params.run):
        run(project, "")
        return
    sweeps = _sweeps(project)
    _write_tables(project, [table_7(sweeps)])
    _write_figures(project, [weights_figure(sweeps)])


def _controlled_results(project: Project) -> ControlledResults:
    by_name = {
        name: storage.read_json(project.synthetics / f"{name}.json", formats.SYNTHETICS)
        for name in project.params.synthetics
    }
    return ControlledResults.model_validate(by_name)


def _sweeps(project: Project) -> list[Sweep]:
    """Read the studies' sweeps, and warn of any that is out of date."""
    sweeps = sweep_results.load(project)
    for sweep in sweeps:
        if sweep.warning:
            print(f"warning: {sweep.warning}", file=sys.stderr)
    return sweeps


def _current_summaries(project: Project) -> list[StudySummary]:
    """Read the summaries of the studies in `run`, and delete any other."""
    for path in project.summaries.glob("*.json"):
        if path.stem not in project.params.run:
            path.unlink()
    paths = (project.summaries / f"{study}.json" for study in project.params.run)
    return [StudySummary.model_validate(storage.read_json(path, formats.SUMMARY)) for path in paths]


def _write_tables(project: Project, tables: Sequence[table_files.PrintedTable]) -> None:
    for table in tables:
        if table.rows:
            table_files.write_table(project.reports("paper"), table)
        else:
            _remove(project, table.name, table_files.FORMATS)


def _write_figures(project: Project, figures: Sequence[PaperFigure]) -> None:
    for figure in figures:
        if not figure.panels:
            _remove(project, figure.name, figure_files.FORMATS)
            continue
        # A figure that no weight changes is drawn once, for every experiment.
        store = None if figure.changes_with_weights else project.workspace / ".cache" / "figures"
        figure_files.write_figure(project.reports("paper"), figure.name, figure.panels, store)


def _remove(project: Project, name: str, suffixes: Sequence[str]) -> None:
    for suffix in suffixes:
        (project.reports("paper") / f"{name}.{suffix}").unlink(missing_ok=True)
