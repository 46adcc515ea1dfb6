"""The paper's tables and figures as files, and the page that compares them with the published ones."""

import csv
import io
import json
import re
import shutil
import subprocess

import pytest
from PIL import Image
from support import exhibits
from support.exhibits import score, summary
from support.projects import TO_VERDICT, make_project, run_stages

from regime import storage
from regime.pipeline.project import Project
from regime.pipeline.stages import index
from regime.report import figure_files, latex
from regime.report.charts.plot import Axis, ChartSeries, Plot
from regime.report.documents.paper import ControlledResults
from regime.report.documents.study import StudySummary
from regime.report.paper import comparison, published
from regime.report.paper.figures import figures_of
from regime.report.paper.runs import runs_of
from regime.report.paper.tables import tables_of
from regime.report.table_files import (
    PrintedCell,
    PrintedRow,
    PrintedTable,
    as_csv,
    as_latex,
    write_table,
)

ODD_NAMES = [
    "=1+1",
    '@large, "v2"',
    "[new] 50% & $3 #1",
    "*a_b^c~d\\textbf{e}",
    "a--b <i>|`x`",
    "two\n\nlines",
    "naïve 模型",
]


def indexed(root, summaries, synthetics=()):
    """Run the index stage on these summaries, and return reports/paper."""
    names = [study["study"] for study in summaries]
    params = {"run": names, "synthetics": list(synthetics), "studies": {name: {} for name in names}}
    storage.write_text(root / "params.yaml", json.dumps(params))
    for study in summaries:
        storage.write_json(root / f"data/summary/{study['study']}.json", study)
    for name in synthetics:
        storage.write_json(root / f"reports/synthetics/{name}.json", exhibits.EXPERIMENTS[name])
    index.run(Project(root), "")
    return root / "reports/paper"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def runs_from(*summaries):
    return runs_of([StudySummary.model_validate(stored) for stored in summaries])


def table_named(name, *summaries):
    return next(table for table in tables_of(runs_from(*summaries)) if table.name == name)


def table_of_names(names):
    rows = [
        PrintedRow([PrintedCell(name), PrintedCell("end")], {"name": name, "gain": -0.5})
        for name in names
    ]
    return PrintedTable("table-9", " ".join(names), ["name", "mark"], "ll", rows)


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    root = tmp_path_factory.mktemp("everything")
    return indexed(root, exhibits.every_kind_of_study(), exhibits.EXPERIMENTS)


def test_every_table_and_figure_is_written_and_both_pages_link_to_each(everything):
    tables = [*range(1, 7), "auto-pick", "coverages"]
    expected = {f"table-{name}.{suffix}" for name in tables for suffix in ("csv", "tex")}
    expected |= {f"figure-{name}.{suffix}" for name in range(1, 8) for suffix in ("pdf", "png")}
    assert contents(everything).keys() == expected | {"index.html"}
    for page in (everything / "index.html", everything.parent / "index.html"):
        links = re.findall(r'href="([^"#]+\.(?:csv|tex|pdf|png))"', page.read_text("utf-8"))
        assert {page.parent / link for link in links} == {everything / name for name in expected}


def test_a_figure_is_a_small_vector_pdf_with_its_fonts_and_a_png_of_the_same_size(everything):
    for path in everything.glob("*.pdf"):
        pdf = path.read_bytes()
        assert b"/FontFile" in pdf
        assert b"/Subtype/Image" not in pdf
        assert b"CreationDate" not in pdf
        assert len(pdf) < 50_000
        inches = float(re.search(rb"/MediaBox\[0 0 ([\d.]+)", pdf)[1]) / 72
        assert inches in (3.25, 5.5)
        with Image.open(path.with_suffix(".png")) as png:
            png.load()
            assert png.width / png.info["dpi"][0] == pytest.approx(inches, abs=0.01)


def test_the_same_results_give_the_same_bytes_in_another_folder(everything, tmp_path):
    again = indexed(tmp_path, exhibits.every_kind_of_study(), exhibits.EXPERIMENTS)
    assert contents(again) == contents(everything)


def test_other_weights_redraw_only_the_figures_of_studies(everything, tmp_path, monkeypatch):
    shutil.copytree(everything.parent.parent, tmp_path, dirs_exist_ok=True)
    (tmp_path / "reports/paper/figure-5.png").write_text("damaged")
    drawn = []
    monkeypatch.setattr(figure_files.typst, "compile", lambda *_, **how: drawn.append(how) or b"")
    folder = indexed(tmp_path, [summary("mine", weights={"cost": 0.1})], exhibits.EXPERIMENTS)
    assert len(drawn) == 3 * len(figure_files.FORMATS)
    assert (folder / "figure-5.png").read_bytes() == (everything / "figure-5.png").read_bytes()


def test_files_go_when_their_studies_do_and_a_users_own_stay(everything, tmp_path):
    shutil.copytree(everything.parent.parent, tmp_path, dirs_exist_ok=True)
    (tmp_path / "reports/paper/figure-3.key").write_text("mine")
    folder = indexed(tmp_path, [summary("mine")])
    stems = {path.stem for path in folder.iterdir()}
    assert stems == {"index", "table-1", "table-2", *(f"figure-{n}" for n in range(1, 5))}
    assert not any(b"folio" in path.read_bytes() for path in folder.glob("table-*"))

    indexed(tmp_path, [summary("mine") | {"paper": None}])
    assert contents(folder).keys() == {"index.html", "figure-3.key"}


@pytest.mark.parametrize("name", ["table-1", "table-2", "table-5", "table-6", "table-auto-pick"])
def test_the_papers_results_give_the_papers_row(name):
    (row,) = table_named(name, exhibits.with_ablations("folio", "FOLIO")).rows
    theirs = next(row for row in published.TABLES[name] if row.benchmark == "FOLIO")
    assert row.cells[0].text.startswith("FOLIO")
    for ours, text in zip(row.cells[1:], theirs.cells, strict=True):
        our_numbers = re.findall(r"\d+\.\d+|Π\d|\d+", ours.text)
        if re.search(r"\d", text):
            for mine, printed in zip(
                our_numbers, re.findall(r"\d+\.\d+|Π\d|\d+", text), strict=True
            ):
                assert mine == printed or float(mine) == pytest.approx(float(printed), rel=0.05)


def test_the_csv_has_each_figure_in_a_column_of_its_own(everything):
    rows = list(csv.DictReader(io.StringIO((everything / "table-1.csv").read_text("utf-8"))))
    assert [row["set_up"] for row in rows] == ["the paper's", "the paper's", "own study"]
    expected = {"study": "folio", "pi1_family": "kmeans_6", "pi1_loss": "0.7195", "winner": "1"}
    assert expected.items() <= rows[1].items()


def test_bold_marks_the_lowest_loss_and_a_winning_gate_is_not_hidden():
    table = table_named("table-1", exhibits.with_gate("mine"))
    assert [cell.bold for cell in table.rows[0].cells] == [False, False, True, False, False]
    assert "On mine, Π3 beats all three." in table.notes
    gate = table_named("table-3", exhibits.with_gate("mine"))
    assert [row.cells[-1].text for row in gate.rows] == ["+0.0520", "+0.0195", "+0.0546", "0"]


def test_a_family_of_the_users_is_not_taken_for_one_of_the_papers():
    study = exhibits.with_ablations("mine")
    study["paper"]["families"]["cart_mine"] = score(2, 0.1)
    assert table_named("table-6", study).rows[0].record["cart_family"] == "cart_3"


@pytest.mark.parametrize(
    ("study", "reason"),
    [
        (
            summary("f", "FOLIO") | {"about": {"paper_name": "FOLIO", "paper_models": False}},
            "models",
        ),
        (summary("f", "FOLIO", n=40), "40 rows where the paper has 203"),
        (summary("f", "FOLIO", weights={"cost": 0.1}), "(1, 1, 0.1)"),
        (summary("f", "FOLIO", families={"knn": score(2, 0.8)}), "knn"),
        (summary("f", "FOLIO") | {"settings": ["probes"]}, "probes"),
        (
            summary("f", "FOLIO")
            | {"about": {"paper_name": "FOLIO", "paper_models": True, "departures": ["an edit"]}},
            "an edit",
        ),
        (summary("f", "FOLIO") | {"relabelled": True}, "audit's labels"),
    ],
)
def test_a_stand_in_is_never_the_papers_run(study, reason):
    table = table_named("table-1", study)
    assert "f (stand-in)" in as_latex(table)
    assert reason in as_latex(table)
    assert reason in as_csv(table)
    assert not any(pair.ours and pair.theirs for pair in comparison.pairs(table))
    panels = figures_of(runs_from(study), ControlledResults())[2].panels
    assert [panel.title for panel in panels] == ["f (stand-in)"]


def test_a_summary_records_the_settings_that_would_make_a_stand_in(tmp_path):
    study = {"kind": "synthetic", "rows": 40, "limit": 40}
    project = make_project(tmp_path, "mine", study, paper={"enabled": False})
    run_stages(project, (*TO_VERDICT, "paper", "quality", "audit", "report"))
    written = storage.read_json(project.summaries / "mine.json")
    assert written["settings"] == ["rows"]
    assert written["relabelled"] is False


def test_the_page_pairs_our_rows_with_the_papers_and_marks_the_rest(everything):
    page = (everything / "index.html").read_text("utf-8")

    def rows(name):
        html = page.split(f'id="{name}"')[1].split("</table>")[0]
        return [
            " ".join(re.sub("<.*?>", " ", row).split()) for row in re.split("<tr.*?>", html)[2:]
        ]

    sms_spam, hallusion, _, folio, not_the_papers = rows("table-1")
    assert sms_spam.startswith("SMS-Spam not run paper: 0.0590")
    assert hallusion.startswith("HallusionBench not run")
    assert "as in the paper 0.7520 ± 0.0000 paper: 0.7520 ± 0.0000" in folio
    assert "not in the paper" in not_the_papers
    assert "paper: " not in not_the_papers
    assert rows("table-3")[0] == "TextVQA not run"
    assert rows("table-3")[5] == "textvqa not the paper's run"
    assert ["paper: " in row for row in rows("table-3")[:10]] == [False, *[True] * 4, *[False] * 5]
    heading, *oracle = rows("table-4")
    assert heading == "aokvqa set up as in the paper"
    assert ["paper: " in row for row in oracle] == [True] * 7
    for name in ("figure-6", "figure-7"):
        assert page.count(published.FINDINGS[name]) == 2  # ours, and the paper's


def test_a_new_study_cannot_take_the_folder_of_the_tables(cli, tmp_path):
    code, _, errors = cli("init", tmp_path / "project", "--name", "paper")
    assert code == 2
    assert "reports/paper" in errors


def test_degenerate_results_are_drawn(tmp_path):
    nothing = dict.fromkeys(("alpha", "beta", "n_min", "instance_ceiling"))
    flat = {
        name: score(level, 0.0) for level, name in enumerate(("direct", "kmeans_6", "selective"))
    }
    blank = summary("blank", diagnostics=nothing, anatomy=[], families=flat, chosen={"loss": 0.0})
    folder = indexed(tmp_path, [blank])
    assert {path.stem for path in folder.glob("*.pdf")} == {"figure-1", "figure-3"}

    perfect = summary("perfect", diagnostics={"alpha": 1.0, "n_min": 0})
    runs = runs_from(perfect, *(summary(f"s{number}") for number in range(7)))
    panels = figures_of(runs, ControlledResults())[1].panels
    names = [series.name for panel in panels for series in panel.legend]
    assert {run.study for run in runs} <= set(names)


def test_names_stay_text_in_a_spreadsheet_and_numbers_stay_numbers():
    _, *rows = csv.reader(io.StringIO(as_csv(table_of_names(ODD_NAMES))))
    assert [name for name, _ in rows] == ["'" + ODD_NAMES[0], "'" + ODD_NAMES[1], *ODD_NAMES[2:]]
    assert {gain for _, gain in rows} == {"-0.5"}


def test_names_stay_text_in_latex():
    assert latex.escape("[a] 5% & b_c") == r"{[}a] 5\% \& b\_c"
    assert latex.escape("\\textbf{x}\n\na--b") == r"\textbackslash{}textbf\{x\} a-{}-b"
    assert latex.escape("ï模 n_min") == r"\"{i}{[}U+6A21] n\_min"
    assert latex.with_symbols("n_min of my_n_min, Π2") == r"$n_{\min}$ of my\_n\_min, $\Pi_{2}$"


def test_names_stay_text_in_a_figure(tmp_path):
    names = [*ODD_NAMES, "#unclosed(", "</text>"]
    series = [ChartSeries(name, [(0, 0)], marker="dot") for name in names]
    axis = Axis.of_names(names[-2], names)
    figure_files.write_figure(tmp_path, "odd", [Plot(axis, axis, series, title=names[-2])])
    assert (tmp_path / "odd.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.slow
@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs LaTeX and Poppler"
)
@pytest.mark.parametrize("options", ["onecolumn", "twocolumn"])
def test_latex_compiles_every_table_and_figure_within_the_line(everything, options, tmp_path):
    shutil.copytree(everything, tmp_path, dirs_exist_ok=True)
    write_table(tmp_path, table_of_names(ODD_NAMES))
    lines = [rf"\documentclass[{options}]{{article}}", r"\usepackage{booktabs,graphicx}"]
    lines.append(r"\begin{document}")
    lines += [rf"\input{{{path.name}}}\clearpage" for path in tmp_path.glob("*.tex")]
    for path in tmp_path.glob("*.pdf"):
        lines.append(rf"\noindent\includegraphics[width=\linewidth]{{{path.name}}}\par")
    (tmp_path / "all.tex").write_text("\n".join([*lines, r"\end{document}"]))

    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "all.tex"]
    compiled = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert compiled.returncode == 0, compiled.stdout
    assert "Missing character" not in (tmp_path / "all.log").read_text("latin-1")
    overruns = re.findall(r"Overfull \\hbox \(([\d.]+)pt", compiled.stdout)
    assert all(float(points) < 10 for points in overruns)
    text = subprocess.check_output(["pdftotext", "all.pdf", "-"], cwd=tmp_path, text=True)
    assert "[new] 50% & $3 #1" in text
    assert "\\textbf{e}" in text
