"""The replies that a stage has paid for, as an output that DVC versions, pushes and pulls.

The output is a folder that only grows, by one file for each run that used something new, so DVC
stores a reply once however many commits hold it. dvc.yaml marks it `persist`, or DVC would delete
it before a rerun. Replies first go to the workspace's own cache, which no checkout touches, so a
run that fails or is killed keeps them too.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from regime.errors import InputError
from regime.generation.cache import (
    REJECTED,
    Cache,
    is_rejection,
    read_replies,
    shards_in,
    write_replies,
)
from regime.generation.requests import digest
from regime.pipeline.project import AskingStage, Project
from regime.pipeline.tools import dvc, git

_SHARD = re.compile(r"replies-[0-9a-f]{16}\.parquet")
_FOLDER_HASH = re.compile(r"\b[0-9a-f]{32}\.dir\b")  # as dvc.lock writes one


class StageReplies(Cache):
    """Finds a reply wherever the project has it, and remembers which ones the stage used."""

    def __init__(self, project: Project, study: str, stage: AskingStage) -> None:
        super().__init__(project.reply_cache)
        self._workspace = project.workspace
        self._bundled = project.bundled(study) / "replies"
        self._output = project.replies(study, stage)
        self._used: dict[str, str] = {}

    def get_json(self, keys: Collection[str]) -> dict[str, str]:
        replies = super().get_json(keys)
        self._used |= replies
        return replies

    def put(self, key: str, reply: Mapping[str, Any]) -> str:
        self._used[key] = super().put(key, reply)
        return self._used[key]

    def put_rejected(self, rejections: Mapping[str, Mapping[str, Any]]) -> None:
        super().put_rejected(rejections)
        self._used |= {key: json.dumps(reply) for key, reply in rejections.items()}

    def publish(self) -> None:
        """Add to the stage's output the replies that it used and the output lacks."""
        published = read_replies(shards_in(self._output))
        answers = {}
        rejections = {}
        for key, reply in sorted(self._used.items()):
            if published.get(key) == reply:
                continue
            if is_rejection(reply):
                rejections[key] = reply
            else:
                answers[key] = reply
        # An output must exist, also for a study that asks no model.
        if answers or not published:
            write_replies(self._output / f"replies-{digest(answers)[:16]}.parquet", answers)
        if rejections:
            name = f"replies-{digest(rejections)[:16]}{REJECTED}.parquet"
            write_replies(self._output / name, rejections)

    def _shards(self) -> Iterator[Path]:
        """Yield every file of replies that the project has, in the order in which they count."""
        # What was pulled counts before this machine's own, so that colleagues get one result.
        at_hand = [*shards_in(self._bundled), *shards_in(self._output), *super()._shards()]
        # An answer counts before a rejection of the same request.
        yield from sorted(at_hand, key=lambda shard: shard.stem.endswith(REJECTED))
        names = {shard.name for shard in at_hand}
        yield from (path for name, path in self._of_other_commits.items() if name not in names)

    @cached_property
    def _of_other_commits(self) -> dict[str, Path]:
        """The files of replies, by name, that DVC's cache holds for any commit or experiment.

        The cache's layout is that of https://dvc.org/doc/user-guide/project-structure/internal-files
        """
        locks = _every_lock(self._workspace)
        if "/replies/" not in locks:
            return {}
        cache = self._workspace / dvc(self._workspace, "cache", "dir").strip() / "files" / "md5"
        shards = {}
        for folder_hash in sorted(set(_FOLDER_HASH.findall(locks))):
            listing = cache / folder_hash[:2] / folder_hash[2:]
            if not listing.exists():  # it was never pulled
                continue
            for entry in json.loads(listing.read_bytes()):
                path = cache / entry["md5"][:2] / entry["md5"][2:]
                if _SHARD.fullmatch(entry["relpath"]) and path.exists():
                    shards[entry["relpath"]] = path
        return shards


def _every_lock(workspace: Path) -> str:
    """Return every line that dvc.lock has had in git, or nothing outside a repository."""
    try:
        return git(
            workspace, "log", "--all", "-m", "--patch", "--format=", "--no-color", "--", "dvc.lock"
        )
    except (InputError, FileNotFoundError):
        return ""
