"""Code and configuration to copy, written for the delivered controller."""

import json

from regime.report.documents.verdict import ReportedVerdict
from regime.report.sentences import listed
from regime.report.tables import Table
from regime.runtime.names import ABSTAIN, TEXT, sources_of
from regime.runtime.signals import INPUT_SIGNALS

# The signals that the copied code works out itself, and how.
_FROM_THE_QUESTION = {TEXT: "question", "input.words": "len(question.split())"}


def signals(verdict: ReportedVerdict) -> Table:
    """Tabulate what the controller reads, and where each signal comes from."""
    rows = [[signal, _origin(signal, verdict)] for signal in verdict.chosen.signals]
    return [["signal", "comes from"], *rows]


def _origin(signal: str, verdict: ReportedVerdict) -> str:
    if models := sources_of(signal, verdict.actions):
        replies = "reply" if len(models) == 1 else "replies"
        return f"the {replies} of {listed(models)}"
    return "the request" if signal in INPUT_SIGNALS else "you, with each request"


def python(verdict: ReportedVerdict) -> str:
    """Write a function that answers a question by the controller."""
    entries = []  # of the dictionary of the signals that are known before any call
    supplied = []  # those of them that the caller must pass in
    for signal in verdict.chosen.signals:
        if sources_of(signal, verdict.actions):
            continue
        if signal in _FROM_THE_QUESTION:
            entries.append(f"{_quoted(signal)}: {_FROM_THE_QUESTION[signal]}")
        else:
            supplied.append(_quoted(signal))

    lines = [
        "import regime",
        "",
        'controller = regime.Controller.load("controller.json")  # once, not for each request',
        "",
    ]
    if supplied:
        lines.append("def answer(question, known):")
        lines.append(f"    # known: a dict of {', '.join(supplied)}")
        entries.append("**known")
    else:
        lines.append("def answer(question):")
    lines += [
        "    signals, replies = {" + ", ".join(entries) + "}, {}",
        "    while (step := controller.step(signals, replies)).run:",
        "        reply = call(step.run, question)  # your client, with logprobs on",
        "        signals |= regime.signals(step.run, reply, question=question, earlier=replies)",
        "        replies[step.run] = reply",
    ]
    if ABSTAIN in verdict.actions:
        lines += ['    if step.answer == "abstain":', "        return None"]
    lines.append("    return replies.get(step.answer) or call(step.answer, question)")
    return "\n".join(lines)


def gateway(verdict: ReportedVerdict) -> str:
    """Write a gateway.yaml with blanks to fill in."""
    models = [action for action in verdict.actions if action != ABSTAIN]
    entry = "{name: MODEL, base_url: URL, api_key_env: VARIABLE, price: [IN, OUT]}"
    most_accurate = max(models, key=lambda model: verdict.fixed[model].accuracy)
    lines = [
        "controller: controller.json",
        "models:  # fill in the capitals; prices are dollars a million tokens",
        "  # If a study made this controller, use its entries as they are.",
        "  # You may leave out a model that neither the controller nor the fallback uses.",
        *(f"  {_quoted(model)}: {entry}" for model in models),
        f"fallback: {_quoted(most_accurate)}  # answers when a call fails",
    ]
    return "\n".join(lines)


def _quoted(name: str) -> str:
    """Quote a name so that Python and YAML both read it as a string."""
    return json.dumps(name, ensure_ascii=False)
