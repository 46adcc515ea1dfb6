"""What a request takes from its conversation, and what its answer leaves there for the next turn."""

from regime.gateway import tasks
from regime.gateway.asking import Asked
from regime.gateway.conversations import Conversation
from regime.gateway.deployment import Deployment
from regime.gateway.drawing import Draw
from regime.gateway.records import Request
from regime.gateway.route import Route
from regime.gateway.sessions import MessageHistory
from regime.gateway.state import State
from regime.models.conversation import Json
from regime.runtime.cells import to_label
from regime.runtime.names import ABSTAIN, TEXT
from regime.runtime.policy import ticket_of
from regime.runtime.signals import message_signals


def draw_sample(
    state: State,
    route: Route,
    deployment: Deployment,
    conversation: Conversation,
    asked: Asked,
    record: Request,
) -> Draw | None:
    """Note in a request's record whether it is sampled. Under a pilot, return the sample's draw.

    A conversation is drawn at its opening, so all its turns are sampled or none.
    """
    turn = record.get("turn", 0)
    steering = route.steering
    if steering:
        orders = steering.standing.orders
        steering.tasks.notice(asked, record, orders)
        # A task cannot be tested in the background. Its opening can only screen the candidates.
        may_screen = orders.tasks and not turn and tasks.offers_tools(asked)
        if steering.tasks.active and not may_screen:
            return None
    if turn:
        offer = route.offer_to_go_on(conversation, turn)
    else:
        offer = route.offer()
        conversation.sample_rate = offer.rate
        conversation.sampled = state.random.random() < offer.rate
        conversation.sampled_models = list(offer.models)
    record["sample_rate"] = offer.rate
    record["sampled"] = conversation.sampled and offer.rate > 0
    if steering and record["sampled"]:
        return steering.drawer.draw(record["id"], offer, asked, deployment.only_model)
    return None


def ticket_in_mix(
    state: State,
    deployment: Deployment,
    conversation: Conversation,
    history: MessageHistory,
    asked: Asked,
    record: Request,
) -> int | None:
    """Return the number that decides a conversation's side of a random mix; None without a mix.

    A conversation keeps its ticket. Only one that opened with the same words as others gets a new
    one, at its second turn. A lone request gets the ticket that `Controller.step` would give it.
    """
    lottery = deployment.controller.policy.lottery
    if not lottery:
        return None
    if lottery.key and not conversation.named and record.get("turn") == 1:
        # Conversations that all open with "hello" have the same text, and so draw again.
        if state.conversations.opened_alike(history):
            conversation.ticket = ticket_of(conversation.session)
    elif conversation.ticket is None:
        question = lottery.key and to_label(message_signals(asked.messages)[TEXT])
        if conversation.named:
            conversation.ticket = ticket_of(conversation.session)
        elif question:
            conversation.ticket = ticket_of(question)
        else:
            conversation.ticket = next(state.tickets)
    return conversation.ticket


def note_answer(
    conversation: Conversation, asked: Asked, record: Request, action: str, reply: Json
) -> None:
    """Bring a conversation, and its request's record, up to date with the reply that was served."""
    if task := record.get("task"):
        record["step"] = tasks.step_of(task, asked, reply, opens=not conversation.answered)
    conversation.answered = True
    if conversation.model not in (None, action):
        record["moved"] = True
    if action != ABSTAIN and not record["fallback"]:
        conversation.model = action
    for call in record["calls"]:
        if call["action"] == action and call["input_tokens"] is not None:
            conversation.input_tokens = call["input_tokens"]


def tool_call_names(asked: Asked, reply: Json, route_name: str) -> list[str]:
    """Return the `tool_call_name` of each call of a tool in a reply."""
    calls: list[Json] = []
    for choice in reply["choices"]:
        calls += choice["message"].get("tool_calls") or ()
    if not calls:
        return []
    question = message_signals(asked.messages)[TEXT]
    return [tool_call_name(str(call.get("id")), question, route_name) for call in calls]


def tool_call_name(call_id: str, question: str, route_name: str) -> str:
    """Return the name under which the model that called a tool is remembered.

    It includes the question, since some servers number every reply's calls from nought.
    """
    return "\0".join((call_id, question, route_name))
