"""What `regime init` tells the user of a proposal, so that they can check it before paying."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from regime.generation import logged
from regime.generation.questions import Question
from regime.generation.spending import money
from regime.models.apis import APIS
from regime.models.dialect import Dialect
from regime.pipeline.planning import estimate
from regime.pipeline.planning.proposal import Proposal
from regime.runtime.price_notes import price_notes

_SHOWN = 200  # characters of each text in the request that is shown


def account_of(proposal: Proposal, max_spend: int | None) -> Iterator[str]:
    """Yield lines that say what was understood, one request as it will be sent, and the likely spend."""
    questions = proposal.questions  # first, since making them adds to the reading's notes
    yield from proposal.reading.notes
    if facts := _facts(questions):
        yield f"Of the {len(questions):,} requests, {'; '.join(facts)}."
    about_baseline = "The baseline will be the most accurate."
    if proposal.baseline:
        about_baseline = f"Today's model is {proposal.baseline}."
    yield f"Candidates: {', '.join(proposal.study.answering)}. {about_baseline}"
    yield from price_notes(proposal.models)
    yield from _about_logged_answers(proposal)
    yield f"Scoring: {_scoring(proposal)}."
    yield from _example_request(proposal)
    yield f"\n{_spend(proposal, max_spend)}"


def _facts(questions: Sequence[Question]) -> list[str]:
    """Return clauses that count the questions with tools, turns, references and groups."""
    facts = []
    if with_tools := sum(bool(question.tools) for question in questions):
        facts.append(f"{with_tools:,} have tools")
    if with_turns := sum(map(_has_several_turns, questions)):
        facts.append(f"{with_turns:,} have several turns")
    if with_reference := sum(bool(question.answers) for question in questions):
        facts.append(f"{with_reference:,} have a reference")
    named_groups = {question.group for question in questions if question.group}
    groups = len(named_groups) + sum(not question.group for question in questions)
    if groups < len(questions):
        facts.append(f"they fall into {groups:,} groups")
    return facts


def _has_several_turns(question: Question) -> bool:
    if not question.messages:
        return False
    return sum(message["role"] == "user" for message in question.conversation) > 1


def _about_logged_answers(proposal: Proposal) -> Iterator[str]:
    """Say whose the file's answers are, and whether they will be used."""
    authors = [
        f"{name} ({count:,})" for name, count in proposal.logged_models.most_common() if name
    ]
    if authors:
        yield f"Its answers are by {', '.join(authors)}."
    if action := proposal.answered_by:
        if not authors:
            yield f"The file names no model, so its answers are taken to be {action}'s."
        yield from _about_standing_replies(proposal, action)
    elif proposal.reading.shape.logged and proposal.models_file.is_users:
        advice = f" {logged.ALIAS_ADVICE}" if authors else ""
        yield f"None is the baseline's, so every candidate is asked.{advice}"


def _about_standing_replies(proposal: Proposal, action: str) -> Iterator[str]:
    standing = [json.loads(reply) for reply in proposal.standing_replies.values()]
    sentence = f"{len(standing):,} of them stand for {action}'s, which is not paid for those"
    if to_ask := len(proposal.questions) - len(standing):
        sentence += f"; it will be asked the other {to_ask:,}"
    yield f"{sentence}."
    if uncounted := sum(not reply["usage"] for reply in standing):
        yield f"{uncounted:,} have no token counts, which will be estimated."
    if cut_off := sum(reply["choices"][0]["finish_reason"] == "length" for reply in standing):
        yield f"{cut_off:,} were cut off when they were logged, and stand as they are."


def _scoring(proposal: Proposal) -> str:
    scorer = proposal.settings["scorer"]
    if isinstance(scorer, str):
        return f"each answer is compared with its reference, by the rule `{scorer}`"
    grader = scorer["grader"]
    if against := proposal.study.against:
        return f"{grader} says whether each answer is as good as {against}'s"
    return (
        f"{grader} grades each answer, by its reference or else by labeling/rubric-correctness.md"
    )


def _example_request(proposal: Proposal) -> Iterator[str]:
    """Show one request's body, as its model will get it. One that has tools is preferred."""
    with_tools = (question for question in proposal.questions if question.tools)
    question = next(with_tools, proposal.questions[0])
    request = replace(proposal.first_request(question), image=None)
    heading = f"Request {question.id}, as {proposal.first_answerer} will be sent it"
    if question.image and not question.messages:
        heading += ", with its image"
    yield f"\n{heading}:"
    body = APIS[request.model.api].request(request.sent(Dialect()))
    yield json.dumps(_shortened(body), indent=1, ensure_ascii=False)


def _shortened(value: Any) -> Any:
    """Cut every long text in a JSON value."""
    if isinstance(value, dict):
        return {key: _shortened(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_shortened, value))
    if isinstance(value, str) and len(value) > _SHOWN:
        return f"{value[:_SHOWN]}… ({len(value):,} characters)"
    return value


def _spend(proposal: Proposal, max_spend: int | None) -> str:
    if max_spend is None:
        return "The spend cannot be estimated or capped, since not every model has a `price`."
    bills = estimate.bills(proposal)
    total = money(sum(bills.values()))
    if parts := [f"{money(cost)} for {name}" for name, cost in bills.items() if cost]:
        total += f" ({', '.join(parts)})"
    return (
        f"Estimated spend: about {total}. Models that reason cost more; "
        f"the study stops at its max_spend of {money(max_spend)}."
    )
