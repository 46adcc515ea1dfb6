"""Text for the files that people open in a spreadsheet."""

import re


def inert(text: str) -> str:
    """Return a text so that a spreadsheet will show it, and not run it as a formula."""
    is_formula = re.match(r" *[\t\r]|\s*[-=+@]", text)
    # A CSV writer may leave a lone carriage return unquoted, and what follows it then starts a row.
    text = re.sub(r"\r(?!\n)", "\n", text)
    return f"'{text}" if is_formula else text
