"""A route's folder in the log: opening what its pilot saved, saving it, and setting it aside if damaged."""

import json
import sqlite3
import time
from dataclasses import dataclass
from pathlib import Path

from regime import formats, storage
from regime.errors import InputError
from regime.gateway import purse
from regime.gateway.orders import folder_of, kept_path, orders_path
from regime.gateway.settings import Settings
from regime.live.pilot import format_1, index
from regime.live.pilot.index import Index
from regime.live.pilot.ladder import Ladder
from regime.live.pilot.memory import Ladders
from regime.live.pilot.saved import Saved, state_path
from regime.runtime.controller import Controller

_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class DamagedError(Exception):
    """A file of the pilot's memory cannot be used. The argument is its name."""


@dataclass
class Folder:
    """All that a route's pilot keeps on disk, opened for one look."""

    route: Settings
    saved: Saved
    index: Index
    ladder: Ladder | None = None
    controller: Controller | None = None

    @classmethod
    def open(cls, route: Settings) -> "Folder":
        """Open a route's memory, or begin one.

        If the memory is damaged, it raises an error for which `is_damage` is true.
        """
        folder_of(route).mkdir(parents=True, exist_ok=True)
        try:
            document = _read(state_path(route))
        except FileNotFoundError:
            return cls._new(route)
        if document["format"] == 1:
            _index_path(route).unlink(missing_ok=True)
        opened = Index(_index_path(route))
        try:
            return cls._from(document, route, opened)
        except BaseException:
            opened.close()
            raise

    def save(self, ladder: Ladder | None, controller: Controller | None) -> None:
        """Write everything to disk. state.json goes last, so that it never names what is not there."""
        if ladder and ladder is not self.ladder:  # over any that a killed pilot left
            document = ladder.model_dump(mode="json")
            path = _ladder_path(self.route, ladder.number)
            storage.write_json(path, document, indent=None, private=True)
            self.ladder = ladder
        if controller and not (path := kept_path(self.route, controller.id)).exists():
            storage.write_text(path, controller.to_json(), private=True)
        self.saved.saves = self.index.commit()
        storage.write_text(state_path(self.route), self.saved.model_dump_json(), private=True)

    @classmethod
    def _new(cls, route: Settings) -> "Folder":
        """Begin a memory. Ladders that are still on disk have spent their part of delta."""
        _index_path(route).unlink(missing_ok=True)
        folder = folder_of(route)
        numbers = (path.stem.removeprefix("ladder-") for path in folder.glob("ladder-*.json"))
        saved = Saved(starts_afresh=any(folder.glob("state.json.damaged*")))
        last_ladder = max(map(int, filter(str.isdecimal, numbers)), default=0)
        saved.memory.history = Ladders.after(last_ladder)
        return cls(route, saved, Index(_index_path(route)))

    @classmethod
    def _from(cls, document: dict, route: Settings, opened: Index) -> "Folder":
        """Load the memory in `document`, with the ladder and the controller that it names."""
        try:
            if document["format"] == 1:
                saved = format_1.upgraded(document, route, opened)
                _make_private(route)
            else:
                saved = Saved.model_validate(document)
        except _MALFORMED as error:
            raise DamagedError(state_path(route).name) from error
        if opened.saves < saved.saves:
            raise DamagedError(index.NAME)
        opened.undo_after(saved.saves)

        folder = cls(route, saved, opened)
        memory = saved.memory
        try:
            if memory.tally:
                path = _ladder_path(route, memory.ladders)
                folder.ladder = Ladder.model_validate(_read(path))
            if memory.serving:
                path = kept_path(route, memory.serving.controller)
                path.read_bytes()  # so that an error which may pass is not taken for damage
                folder.controller = Controller.load(path)
        except (FileNotFoundError, *_MALFORMED) as error:
            raise DamagedError(path.name) from error
        return folder


def is_damage(error: Exception) -> bool:
    """Whether an error shows that the memory's files are damaged, so that retrying cannot help."""
    if isinstance(error, sqlite3.Error):
        return purse.is_damage(error)
    return isinstance(error, DamagedError)


def set_aside(route: Settings) -> Path:
    """Rename a damaged memory, and withdraw its orders so that callers get the baseline at once.

    Returns where state.json went.
    """
    suffix = f".damaged-{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}"
    state = state_path(route)
    aside = state.with_name(state.name + suffix)
    orders_path(route).unlink(missing_ok=True)
    state.touch(0o600)
    state.replace(aside)
    if _index_path(route).exists():
        _index_path(route).replace(folder_of(route) / (index.NAME + suffix))
    return aside


def _read(path: Path) -> dict:
    """Read a JSON file of the memory. One of a newer format is not damaged, and is left for its release."""
    try:
        document: dict = json.loads(path.read_bytes())
        newer = document["format"] > formats.PILOT
    except _MALFORMED as error:
        raise DamagedError(path.name) from error
    if newer:
        raise InputError(f"{path}: a newer release wrote it; upgrade Regime")
    return document


def _make_private(route: Settings) -> None:
    """Hide the ladders and controllers that format 1 let anyone read. They may hold words of prompts."""
    kept = kept_path(route, "*").relative_to(route.log)
    for path in (*folder_of(route).glob("ladder-*.json"), *route.log.glob(str(kept))):
        path.chmod(0o600)


def _index_path(route: Settings) -> Path:
    return folder_of(route) / index.NAME


def _ladder_path(route: Settings, number: int) -> Path:
    return folder_of(route) / f"ladder-{number}.json"
