"""Chat messages as a grader or an annotator reads them."""

from collections.abc import Sequence
from typing import Any

from regime.runtime import replies
from regime.runtime.replies import Reply


def transcript(messages: Sequence[Reply]) -> str:
    """Return a lone question as it is, and otherwise each turn after its role."""
    if len(messages) == 1 and _as_text(messages[0]):
        return _as_text(messages[0])
    return "\n\n".join(f"{message['role']}: {_as_text(message)}" for message in messages)


def _as_text(message: Reply) -> str:
    """Return a message's words and tool calls. One with no words shows a mark for each image."""
    content = replies.content(message)
    marks = [] if content else ["[image]"] * len(images([message]))
    if is_failed_result(message):
        marks.append("[the tool failed]")
    parts = (*marks, content, *replies.tool_calls({"message": message}))
    return "\n".join(filter(None, parts))


def is_failed_result(message: Reply) -> bool:
    """Whether a message is the result of a tool that failed.

    Chat messages have no field for this, so a log keeps another protocol's under `extra`.
    """
    extra = message.get("extra")
    return isinstance(extra, dict) and bool(extra.get("is_error"))


def images(messages: Sequence[Reply]) -> list[dict[str, Any]]:
    """Return the messages' parts that are images, in order."""
    contents = (message.get("content") for message in messages)
    parts = (part for content in contents if isinstance(content, list) for part in content)
    return [part for part in parts if isinstance(part, dict) and part.get("type") == "image_url"]
