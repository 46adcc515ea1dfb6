"""One look for every figure: a class keeps its colour, marker and name throughout."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib as mpl
from matplotlib.figure import Figure

# Okabe and Ito's palette, which survives every kind of colour blindness. Markers say it again.
CLASS_COLOURS = ("#999999", "#56B4E9", "#D55E00", "#009E73")
CLASS_MARKERS = ("s", "^", "o", "D")
INK = "#1c2430"


@contextmanager
def figure(width: float = 7.0, height: float = 3.8) -> Iterator[Figure]:
    """A figure in the house style. Draw it and call `svg` inside the block."""
    with (
        mpl.rc_context(
            {
                "font.size": 10,
                "axes.spines.top": False,
                "axes.spines.right": False,
                "legend.frameon": False,
                "svg.fonttype": "none",
                "svg.hashsalt": "regime",  # the same bytes on every run
                "text.parse_math": False,  # a dollar sign in a user's action name is a dollar sign
            }
        ),
        warnings.catch_warnings(),
    ):
        # Text stays text in the SVG, so the reader's own fonts supply any missing glyph.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure(figsize=(width, height), layout="constrained")


def svg(drawn: Figure) -> str:
    """The figure as an <svg> element, fit for a file or for a page."""
    buffer = io.StringIO()
    drawn.savefig(
        buffer, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
    text = buffer.getvalue()
    return text[text.index("<svg") :]
