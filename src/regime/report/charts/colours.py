"""The charts' colours, and what each becomes on a dark page.

A chart names its colours in SVG attributes, so that it also serves a file of its own. On a dark
page, dark.css overrides those attributes by the table `IN_THE_DARK`.
"""

# Okabe and Ito's palette, which survives every kind of colour blindness.
BLUE = "#0072b2"
VERMILION = "#d55e00"
GREEN = "#009e73"
PINK = "#cc79a7"
AMBER = "#e69f00"
SKY = "#56b4e9"

INK = "#1c2430"
GREY = "#7a828e"
PALE_BLUE = "#8fc1e0"
PURPLE = "#7b3294"
GOLD = "#b8860b"
RED = "#a82b12"
ACCENT = BLUE  # the controller's
LIMIT = "#b3541e"  # a goal's

CLASS_COLOURS = (GREY, BLUE, VERMILION, GREEN)  # Π0 to Π3

IN_THE_DARK = {
    BLUE: "#5cb3ee",
    VERMILION: "#f58a3c",
    GREEN: "#35c79c",
    PINK: "#e39bc3",
    AMBER: "#f2c04d",
    SKY: "#c2e6fb",  # paler, since blue takes its place
    INK: "#e6eaf0",
    GREY: "#98a2b0",
    PALE_BLUE: "#4380a8",
    PURPLE: "#c58ddb",
    GOLD: "#d9ae3f",
    RED: "#ff8672",
    LIMIT: "#f09a66",
    # Those that drawing/marks.html names: a marker's rim, ticks, the axis, and two kinds of grid line.
    "#fff": "#14181e",
    "#566070": "#a7b0bd",
    "#b6bdc7": "#5a6472",
    "#e6e9ed": "#2c333d",
    "#f0f2f5": "#212730",
    # The shades of the four classes in drawing/lattice.svg, from Π0.
    "#dfe2e6": "#343b46",
    "#e0eef6": "#17303f",
    "#fcf0e6": "#35251a",
    "#ecf8f4": "#152c26",
}
