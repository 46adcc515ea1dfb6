"""Works out from a column's name what it holds: an outcome, a signal, or nothing of use."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from regime.errors import InputError
from regime.runtime.names import (
    ABSTAIN,
    CHANNELS,
    COST_UNIT,
    DIRECT,
    match_key,
    sources_of,
    split,
    split_sources,
)

TIMES = ("seconds", "first_token_seconds")
OUTCOME_FIELDS = ("correct", "risk", "cost", "answer", *TIMES)
_VERSION = re.compile(r"\d\.\d")
_WELL_KNOWN_ACTIONS = (DIRECT, "retrieve", "defer", ABSTAIN)


def canonical_names(headers: Iterable[object]) -> list[str]:
    """Lower-case the headers, except that an action keeps the spelling of its `.correct` column."""
    typed = [str(header) for header in headers]
    keys = [match_key(header) for header in typed]
    repeated = [key for key, count in Counter(keys).items() if count > 1 and key]
    if repeated:
        raise InputError(*(f"column {key}: appears more than once" for key in repeated))
    spelling = {
        owner: header.rpartition(".")[0].strip()
        for header, (owner, field) in zip(typed, map(split, keys), strict=True)
        if field == "correct" and owner not in (*CHANNELS, *_WELL_KNOWN_ACTIONS, "")
    }

    def respell(key: str) -> str:
        owner, field = split(key)
        if not owner:
            return key
        parts = [part.strip() for part in split_sources(owner, spelling)]
        return "+".join(spelling.get(part, part) for part in parts) + "." + field

    return [respell(key) for key in keys]


@dataclass(frozen=True)
class Columns:
    """A table's columns, sorted by the part that they play."""

    actions: tuple[str, ...]
    probes: tuple[str, ...]
    signals: tuple[str, ...]
    priors: tuple[str, ...]
    oracles: tuple[str, ...]
    ignored: tuple[str, ...]
    models: tuple[str, ...] = ()  # of the ignored, those that are named like a model

    @classmethod
    def parse(cls, names: Iterable[str]) -> "Columns":
        """Sort canonical names into their parts."""
        parts = {name: split(name) for name in names if name not in ("id", "group", COST_UNIT)}
        actions = tuple(
            owner
            for owner, field in parts.values()
            if field == "correct" and owner not in (*CHANNELS, "")
        )
        priced = {owner for owner, field in parts.values() if field == "cost"}
        models = tuple(name for name in parts if _names_a_model(name, actions, priced))
        signals = []
        priors = []
        oracles = []
        ignored = []
        for name, (owner, field) in parts.items():
            if not owner or not field or name in models:
                ignored.append(name)
            elif owner == "prior":
                priors.append(name)
            elif owner == "oracle":
                oracles.append(name)
            elif owner == "input" or field not in OUTCOME_FIELDS:
                signals.append(name)
        sources = dict.fromkeys(source for name in signals for source in sources_of(name, actions))
        probes = tuple(source for source in sources if source not in actions)
        # Only an action has outcomes. A probe has a cost and times.
        ignored += [
            name
            for name, (owner, field) in parts.items()
            if field in OUTCOME_FIELDS
            and owner not in (*actions, *CHANNELS, "")
            and not (field in ("cost", *TIMES) and owner in probes)
        ]
        return cls(
            actions, probes, tuple(signals), tuple(priors), tuple(oracles), tuple(ignored), models
        )


def splits_a_number(name: str) -> bool:
    """Whether the dot between a column's owner and its field has digits on both sides."""
    owner, field = split(name)
    return bool(_VERSION.fullmatch(f"{owner[-1:]}.{field[:1]}"))


def _names_a_model(name: str, actions: Collection[str], priced: Collection[str]) -> bool:
    """Whether a column's name is a model's with a version, and not a signal's.

    `acme-3.5-mid` is no signal of `acme-3`, unless the table declares such a source.
    """
    if not splits_a_number(name):
        return False
    owner = split(name)[0]
    if any(
        name.lower().startswith(action.lower()) and len(action) > len(owner) for action in actions
    ):
        return True
    return any(
        source not in actions and source not in priced for source in sources_of(name, actions)
    )


def parent_of(probe: str, priced: Collection[str]) -> str | None:
    """Return the source under whose name a probe stands: `large` for `large.eval`, not for `large2`."""
    parents = [
        source
        for source in priced
        if probe.lower().startswith(f"{source.lower()}.")
        and not _VERSION.match(probe, len(source) - 1)
    ]
    return max(parents, key=len, default=None)
