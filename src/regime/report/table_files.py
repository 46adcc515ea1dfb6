"""A table as CSV, with every figure in full, and as LaTeX, ready to print."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from regime import storage
from regime.report import latex
from regime.spreadsheets import inert

Value = str | int | float | None
FORMATS = ("csv", "tex")
_CSV_DIGITS = 10  # significant ones; later digits differ from one processor to another
# A table that is wider than the line shrinks to fit, and a narrower one keeps its size.
_FITTED = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"


@dataclass(frozen=True)
class PrintedCell:
    text: str
    bold: bool = False


@dataclass(frozen=True)
class PrintedRow:
    cells: Sequence[PrintedCell]  # as they are printed, one for each heading
    record: Mapping[str, Value]  # the row of the CSV, by column
    section: str = ""  # printed above the first of the rows that share it


@dataclass(frozen=True)
class PrintedTable:
    """All text is plain, never LaTeX. `Π2`, Greek letters and signs such as ± print as mathematics."""

    name: str  # of its files, such as table-7
    caption: str
    headings: Sequence[str]
    alignment: str  # l, c or r for each heading
    rows: Sequence[PrintedRow]
    notes: Sequence[str] = ()


def write_table(folder: Path, table: PrintedTable) -> None:
    texts = {f"{table.name}.csv": as_csv(table), f"{table.name}.tex": as_latex(table)}
    storage.write_together(folder, texts)


def as_csv(table: PrintedTable) -> str:
    columns = list(dict.fromkeys(column for row in table.rows for column in row.record))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(inert, columns))
    for row in table.rows:
        writer.writerow(_csv_cell(row.record.get(column)) for column in columns)
    return text.getvalue()


def _csv_cell(value: Value) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return inert(value)
    if isinstance(value, float):
        return f"{round(value, 12):z.{_CSV_DIGITS}g}"
    return str(value)


def as_latex(table: PrintedTable) -> str:
    """Write a whole `table` environment, to `\\input`."""
    caption = " ".join(map(latex.with_symbols, (table.caption, *table.notes)))
    lines = [
        r"% Written by `dvc repro`. It needs \usepackage{booktabs,graphicx}.",
        r"\begin{table}[tbp]",
        r"\centering\small",
        r"\setlength{\tabcolsep}{4pt}",
        _FITTED,
        rf"\begin{{tabular}}{{{table.alignment}}}",
        r"\toprule",
        " & ".join(map(latex.with_symbols, table.headings)) + r" \\",
        *_latex_rows(table),
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\caption{{{caption}}}",
        rf"\label{{regime:{table.name}}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _latex_rows(table: PrintedTable) -> Iterator[str]:
    section = None
    for row in table.rows:
        if row.section != section:
            section = row.section
            yield r"\midrule"
            if section:
                title = rf"\textit{{{latex.escape(section)}}}"
                yield rf"\multicolumn{{{len(table.headings)}}}{{l}}{{{title}}} \\"
        yield " & ".join(map(_latex_cell, row.cells)) + r" \\"


def _latex_cell(cell: PrintedCell) -> str:
    text = latex.escape(cell.text)
    if cell.bold:
        return rf"\textbf{{\boldmath {text}}}"
    return text
