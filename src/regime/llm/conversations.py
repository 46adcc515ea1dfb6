"""Chat messages as a grader or an annotator reads them."""

from collections.abc import Sequence
from typing import Any

from regime.runtime import replies
from regime.runtime.replies import Reply


def transcript(messages: Sequence[Reply]) -> str:
    """A lone question as it is, and otherwise each turn after its role."""

    def said(message: Reply) -> str:
        shown = ["[image]"] * len(images([message])) if not replies.content(message) else []
        if is_failed_result(message):
            shown.append("[the tool failed]")
        parts = (*shown, replies.content(message), *replies.tool_calls({"message": message}))
        return "\n".join(filter(None, parts))

    if len(messages) == 1 and said(messages[0]):
        return said(messages[0])
    return "\n\n".join(f"{message['role']}: {said(message)}" for message in messages)


def is_failed_result(message: Reply) -> bool:
    """Chat messages have no field for this, so a log keeps another protocol's under `extra`."""
    extra = message.get("extra")
    return isinstance(extra, dict) and bool(extra.get("is_error"))


def images(messages: Sequence[Reply]) -> list[dict[str, Any]]:
    """The parts that are images, in order."""
    contents = (message.get("content") for message in messages)
    parts = (part for content in contents if isinstance(content, list) for part in content)
    return [part for part in parts if isinstance(part, dict) and part.get("type") == "image_url"]
