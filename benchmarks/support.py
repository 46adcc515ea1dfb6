"""Lets a benchmark import `support.NAME` from tests/support/, where the simulated worlds live.

Python looks for a script's imports beside the script, and so finds this file. A module that has a
`__path__` is a package, whose modules Python looks for in those folders.
"""

from pathlib import Path

__path__ = [str(Path(__file__).resolve().parents[1] / "tests" / "support")]
