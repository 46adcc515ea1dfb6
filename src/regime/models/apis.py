"""The protocols, by the names that a model's `api` takes."""

from regime.models.api import Api
from regime.models.chat import Chat
from regime.models.messages import Messages
from regime.models.responses import Responses

CHAT = Chat()
RESPONSES = Responses()
MESSAGES = Messages()
APIS: dict[str, Api] = {api.name: api for api in (CHAT, RESPONSES, MESSAGES)}
