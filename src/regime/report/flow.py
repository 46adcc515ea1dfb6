"""A controller's traffic as a list of steps, which the terminal prints and the page draws."""

from collections.abc import Sequence
from dataclasses import dataclass

from regime.report.sentences import listed
from regime.report.units import in_whole_percents
from regime.runtime.figures import Path
from regime.runtime.names import ABSTAIN


@dataclass(frozen=True)
class FlowStep:
    """A call that is made in order to read its reply, or a way by which requests leave."""

    verb: str
    name: str
    share: float  # of all requests
    left: float  # the share that is still unanswered after it
    action: str | None = None  # None for a call


def rounded(paths: Sequence[Path]) -> list[Path]:
    """Round the paths' shares. Every sentence and drawing uses this, so their percentages agree."""
    shares = in_whole_percents([path.share for path in paths])
    return [
        path.model_copy(update={"share": share}) for path, share in zip(paths, shares, strict=True)
    ]


def flow(paths: Sequence[Path]) -> list[FlowStep]:
    """List the calls and the exits in the order in which a request meets them.

    A controller is a chain, so each path's calls begin with those of every shorter path.
    """
    steps: list[FlowStep] = []
    calls_made = 0
    left = 1.0
    for path in sorted(rounded(paths), key=lambda path: (len(path.ran), -path.share)):
        if new_calls := path.ran[calls_made:]:
            verb = "Then call" if steps else "Call"
            steps.append(FlowStep(verb, listed(new_calls), left, left))
        calls_made = len(path.ran)
        left = max(left - path.share, 0.0)
        verb, name = _exit_words(path, paths)
        steps.append(FlowStep(verb, name, path.share, left, path.action))
    return steps


def _exit_words(path: Path, paths: Sequence[Path]) -> tuple[str, str]:
    """Return the verb and the name for the end of one of the paths."""
    if path.action == ABSTAIN:
        return "not answered", "(abstain)"
    if path.action in path.ran:
        return "answered by", path.action
    if not path.ran:
        return "sent to", path.action
    # On another path this model's reply is read, and may be passed over.
    if any(path.action in other.ran for other in paths):
        return "handed to", f"{path.action}, unchecked"
    return "handed to", path.action
