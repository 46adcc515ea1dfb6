"""The one exception that means "the input is at fault, not the program"."""

import re

# All that a terminal obeys, but for tabs and the ends of lines.
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")


def printable(text: str) -> str:
    """Spell out the control codes in text from a user's file, so that a terminal only shows them."""
    return _CONTROL.sub(lambda code: f"\\x{ord(code[0]):02x}", text)


class InputError(ValueError):
    """Bad input, with one line for each problem. The command line prints them and exits 2."""

    def __init__(self, *problems: str) -> None:
        self.problems = tuple(printable(str(problem)) for problem in problems)
        super().__init__(*self.problems)

    def __str__(self) -> str:
        return "\n".join(self.problems)


class SourceUnavailableError(InputError):
    """A study's source is not on this machine, or cannot be downloaded."""


def cause_of(error: Exception) -> str:
    """Return what went wrong as a clause, without the advice that follows a semicolon."""
    if isinstance(error, InputError):
        return str(error).partition(";")[0]
    return repr(error)
