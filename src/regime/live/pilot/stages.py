"""The stages of a pilot's life, and what moves it from one to another."""

from typing import Literal, get_args

from regime.live.status import Stage

Turn = Literal[
    "gather", "test", "find_nothing", "serve", "withdraw", "lapse", "resume", "pin", "unpin"
]

# For each turn of events, the stage that it leads to from each stage. Any other stage stays.
_TRANSITIONS: dict[Turn, dict[Stage, Stage]] = {
    "gather": {"testing": "learning"},
    "test": {"learning": "testing", "rolled_back": "testing"},
    "find_nothing": {"testing": "learning", "rolled_back": "learning"},
    "serve": {"learning": "serving", "testing": "serving", "rolled_back": "serving"},
    "withdraw": {"serving": "rolled_back", "lapsed": "rolled_back"},
    "lapse": {"serving": "lapsed"},
    "resume": {"lapsed": "serving"},
    "pin": dict.fromkeys(get_args(Stage), "pinned"),
    "unpin": {"pinned": "learning"},  # `test` or `serve` follows, if there is anything to
}


def after(stage: Stage, turn: Turn) -> Stage:
    """Return the stage that follows this one after an event, such as "serve" or "lapse"."""
    return _TRANSITIONS[turn].get(stage, stage)
