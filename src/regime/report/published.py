"""The paper's own figures (its Tables 1 to 3), to show beside ours. None of them is our result."""

from typing import Any

_DIAGNOSTICS = ("alpha", "beta", "n_min", "partition_ceiling", "instance_ceiling")


def _row(
    n: int, losses: list[tuple[float, float]], predicted: int | None, *found: float | None
) -> dict[str, Any]:
    """`losses` is each class's mean and spread over seeds."""
    return {
        "n": n,
        "losses": losses,
        "predicted": predicted,
        **dict(zip(_DIAGNOSTICS, found, strict=False)),
    }


PUBLISHED = {
    "SMS-Spam": _row(
        1114, [(0.0590, 0), (0.0590, 0), (0.0591, 0)], 0, 0.991, None, None, 0.0, None
    ),
    "HallusionBench": _row(
        920, [(1.0, 0), (0.9093, 0.0025), (0.8970, 0.0039)], 2, 0.722, 0.469, 23, 0.10, 0.15
    ),
    "A-OKVQA": _row(
        1145, [(0.4138, 0), (0.3902, 0.0085), (0.3805, 0.0032)], 2, 0.874, 0.246, 45, 0.039, 0.094
    ),
    "FOLIO": _row(
        203, [(0.7520, 0), (0.7195, 0.0073), (0.7546, 0.0086)], 1, 0.687, 0.053, 1898, 0.065, 0.024
    ),
    "TextVQA": _row(
        5000, [(0.8463, 0), (0.8445, 0.0006), (0.8595, 0.0021), (0.8212, 0.0021)], None
    ),
}
