"""A chart as PDF and PNG, ready to print.

The marks are the SVG that the pages show. Typst sets the titles and legends around them, in a font
that it ships, so the same chart gives the same bytes on every run.
"""

import hashlib
import json
import re
import struct
import zlib
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import jinja2
import typst

from regime import storage
from regime.report.charts.plot import ChartSeries, Diagram, Plot

Panel = Plot | Diagram
Format = Literal["pdf", "png", "svg"]
FORMATS: tuple[Format, ...] = ("pdf", "png")

_TEMPLATES = Path(__file__).with_name("drawing")
_POINTS_PER_PIXEL = 0.72  # so an inch is 100 pixels, and the charts' text is 8.6 pt
_COLUMN_WIDTH = 325  # pixels: one column of a two-column paper
_TEXT_WIDTH = 550  # the whole line of a one-column paper
_TALLEST_PLOT = 210  # a taller one looks cramped at a column's width
_AXIS_TITLE_WIDTH = 14
_DIGIT_WIDTH = 6
_TICK_GAP = 10  # between a tick's text and its neighbours on both sides
_DOTS_PER_INCH = 300
_PNG_HEADER_BYTES = 33  # the signature and the first chunk, which every PNG starts with
# Typst's own fonts cover Latin, Greek, Cyrillic, punctuation and mathematics.
_FOREIGN_LETTER = re.compile("[^\x00-\u052f\u1e00-\u22ff]")


def write_figure(
    folder: Path, name: str, panels: Sequence[Panel], store: Path | None = None
) -> None:
    """Write `name`.pdf and `name`.png. One panel is a column wide, and several a whole line.

    A figure that was drawn before is copied from the folder `store`, if one is named.
    """
    layout = _layout(panels)
    for file_format in FORMATS:
        content = _fetch(layout, file_format, store) if store else _typeset(layout, file_format)
        _write_bytes(folder / f"{name}.{file_format}", content)


def as_svg(panels: Sequence[Panel]) -> str:
    return _typeset(_layout(panels), "svg").decode() + "\n"


def _typeset(layout: str, file_format: Format) -> bytes:
    """Compile a `_layout` with Typst, and return the file's bytes."""
    content = typst.compile(
        _typst_source(),
        format=file_format,
        ppi=_DOTS_PER_INCH,
        # The machine's fonts differ from another's, so they serve only letters that Typst lacks.
        ignore_system_fonts=not _FOREIGN_LETTER.search(layout),
        sys_inputs={"figure": layout},
    )
    assert isinstance(content, bytes)  # the page grows to fit, so there is only one
    if file_format == "png":
        return _with_resolution(content)
    return content


def _with_resolution(png: bytes) -> bytes:
    """Add the chunk by which a word processor gives the image its printed size."""
    dots_per_metre = round(_DOTS_PER_INCH / 0.0254)
    fields = struct.pack(">IIB", dots_per_metre, dots_per_metre, 1)
    chunk = b"pHYs" + fields
    framed = struct.pack(">I", len(fields)) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return png[:_PNG_HEADER_BYTES] + framed + png[_PNG_HEADER_BYTES:]


def _fetch(layout: str, file_format: Format, store: Path) -> bytes:
    """Read the figure from the store, after typesetting it if it is not there."""
    inputs = f"{version('typst')} {layout}".encode() + _typst_source() + Path(__file__).read_bytes()
    path = store / f"{hashlib.sha256(inputs).hexdigest()}.{file_format}"
    if not path.exists():
        _write_bytes(path, _typeset(layout, file_format))
    return path.read_bytes()


def _write_bytes(path: Path, content: bytes) -> None:
    with storage.atomic(path) as scratch:
        scratch.write_bytes(content)


def _layout(panels: Sequence[Panel]) -> str:
    """Write the JSON that figure.typ reads."""
    width = _COLUMN_WIDTH if len(panels) == 1 else _TEXT_WIDTH
    columns = {1: 1, 2: 2, 4: 2}.get(len(panels), 3)
    parts = [_part(panel, width / columns) for panel in panels]

    # One legend serves all the panels, unless a swatch would mean two things in it.
    entries = [entry for part in parts for entry in part["legend"]]
    shared_legend = list({(entry["name"], entry["swatch"]): entry for entry in entries}.values())
    swatches = {entry["swatch"] for entry in shared_legend}
    if len(swatches) == len(shared_legend):
        parts = [part | {"legend": []} for part in parts]
    else:
        shared_legend = []
    layout = {
        "width": width,
        "columns": columns,
        "points_per_pixel": _POINTS_PER_PIXEL,
        "axis_title_width": _AXIS_TITLE_WIDTH,
        "panels": parts,
        "legend": shared_legend,
    }
    text = json.dumps(layout, ensure_ascii=False)
    for level, subscript in enumerate("₀₁₂₃"):
        text = text.replace(f"Π{level}", f"Π{subscript}")
    return text


def _part(panel: Panel, width: float) -> dict[str, Any]:
    """Return one panel's entry in the layout: its SVG, its titles, its sizes and its legend."""
    if isinstance(panel, Diagram):
        return {"svg": _macros().diagram_image(panel, width), "title": "", "legend": []}
    height = min(panel.height, _TALLEST_PLOT)
    longest_tick = max((len(text) for _, text in panel.y.ticks), default=0)
    left = _TICK_GAP + _DIGIT_WIDTH * longest_tick
    return {
        "svg": _macros().plot_image(panel, width - _AXIS_TITLE_WIDTH, height, left),
        "title": panel.title,
        "x_title": panel.x.title,
        "y_title": panel.y.title,
        "height": height,
        "left": left,
        "legend": [_legend_entry(series) for series in panel.legend],
    }


def _legend_entry(series: ChartSeries) -> dict[str, Any]:
    return {"name": series.name, "swatch": _macros().swatch_image(series)}


@cache
def _macros() -> Any:
    """Return the macros of files.svg, as functions."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("files.svg").module


@cache
def _typst_source() -> bytes:
    return (_TEMPLATES / "figure.typ").read_bytes()
