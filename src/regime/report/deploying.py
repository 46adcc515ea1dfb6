"""Code and configuration to copy, written for the delivered controller."""

import json

from regime.report.sentences import Document, listed
from regime.runtime.names import ABSTAIN, TEXT, sources_of
from regime.runtime.signals import INPUT_SIGNALS

_FROM_THE_QUESTION = {TEXT: "question", "input.words": "len(question.split())"}


def signals(verdict: Document) -> list[list[str]]:
    """A table of what the controller reads, and when each can be read."""

    def origin(signal: str) -> str:
        if sources := sources_of(signal, verdict["actions"]):
            return f"the {'reply' if len(sources) == 1 else 'replies'} of {listed(sources)}"
        return "the request" if signal in INPUT_SIGNALS else "you, with each request"

    return [["signal", "comes from"], *([s, origin(s)] for s in verdict["chosen"]["signals"])]


def python(verdict: Document) -> str:
    before = [s for s in verdict["chosen"]["signals"] if not sources_of(s, verdict["actions"])]
    own = [signal for signal in before if signal not in _FROM_THE_QUESTION]
    known = [f"{_quoted(s)}: {_FROM_THE_QUESTION[s]}" for s in before if s not in own]
    lines = [
        "import regime",
        "",
        'controller = regime.Controller.load("controller.json")  # once, not for each request',
        "",
        f"def answer(question{', known' * bool(own)}):",
        *[f"    # known: a dict of {', '.join(map(_quoted, own))}"] * bool(own),
        f"    signals, replies = {{{', '.join(known + ['**known'] * bool(own))}}}, {{}}",
        "    while (step := controller.step(signals, replies)).run:",
        "        reply = call(step.run, question)  # your client, with logprobs on",
        "        signals |= regime.signals(step.run, reply, question=question, earlier=replies)",
        "        replies[step.run] = reply",
        *['    if step.answer == "abstain":', "        return None"]
        * (ABSTAIN in verdict["actions"]),
        "    return replies.get(step.answer) or call(step.answer, question)",
    ]
    return "\n".join(lines)


def gateway(verdict: Document) -> str:
    models = [action for action in verdict["actions"] if action != ABSTAIN]
    entry = "{name: MODEL, base_url: URL, api_key_env: VARIABLE, price: [IN, OUT]}"
    best = max(models, key=lambda model: verdict["fixed"][model]["accuracy"])
    lines = [
        "controller: controller.json",
        "models:  # fill in the capitals; prices are dollars a million tokens",
        "  # If a study made this controller, use its entries as they are.",
        "  # You may leave out a model that neither the controller nor the fallback uses.",
        *(f"  {_quoted(model)}: {entry}" for model in models),
        f"fallback: {_quoted(best)}  # answers when a call fails",
    ]
    return "\n".join(lines)


def _quoted(name: str) -> str:
    """A string in Python and in YAML alike."""
    return json.dumps(name, ensure_ascii=False)
