"""Requests and replies in any dialect, put into the form of chat completions.

The gateway's adapters read OpenAI's and Anthropic's protocols. Each other dialect has a module
here that turns it into one of those. Nothing here knows which tracer kept the call.
"""

from regime.sources.chats.answers import completion, is_reply
from regime.sources.chats.definitions import tools
from regime.sources.chats.settings import FORM, request
from regime.sources.chats.turns import messages

__all__ = ["FORM", "completion", "is_reply", "messages", "request", "tools"]
