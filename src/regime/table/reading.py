"""A user's file as a frame."""

from pathlib import Path

import pandas as pd

from regime.errors import InputError


def read_table(path: Path) -> pd.DataFrame:
    """Cells of a text file stay text. The index is the row number that messages should quote."""
    try:
        if path.suffix == ".parquet":
            frame = pd.read_parquet(path)
            return frame.set_axis(range(1, len(frame) + 1))
        frame = pd.read_csv(path, dtype=str, keep_default_na=False, na_values=[""])
        return frame.set_axis(range(2, len(frame) + 2))
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read ({error})") from error
