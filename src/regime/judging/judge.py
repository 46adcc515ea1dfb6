"""Asking a model for an answer's label, and reading its reply.

The judge, the grader and the comparer differ only in their `Form` and their rubric. Anything
with a model's entry and a folder for the cache can use one:

    found = Judge(GRADER, entry).within([Answered(messages, answer)], Cache(folder), Budget(5.0))
"""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from tempfile import gettempdir
from typing import Any, NamedTuple

from regime.audit.scale import AS_GOOD, CORRECT, RISK, Scale
from regime.judging import pairs
from regime.judging.pairs import BETTER
from regime.llm.cache import Cache
from regime.llm.client import Client
from regime.llm.conversations import images, transcript
from regime.llm.prompts import RUBRIC, Prompts
from regime.llm.requests import Request
from regime.llm.settings import LONG_REPLY, Model, Serving
from regime.llm.spending import Budget, SpendingLimitError
from regime.runtime import replies
from regime.runtime.replies import Reply
from regime.runtime.structured import unfenced

NOT_ASKED = "not asked: the spending limit was reached"
_LINE_TOKENS = 16  # what two lines take of a reply, apart from the reason


class Answered(NamedTuple):
    question: str | Sequence[Reply]  # a text, or chat messages
    answer: str
    references: Sequence[str] = ()  # any one of which is right
    image: Path | None = None  # of a question that is a text
    today: str = ""  # for the comparer: the answer that this one must be as good as
    terms: Mapping[str, Any] = {}  # the request's tools and format


class Judgement(NamedTuple):
    label: str  # empty if the reply holds none
    reason: str  # the model's, or why there is no label
    reply: str = ""
    chances: Mapping[str, float] = {}  # of each label, where the reply has logprobs


@dataclass(frozen=True)
class Form:
    """What is asked for: a reason and then a label, so that the label can rest on the reason."""

    scale: Scale
    template: str
    reason: str
    label: str
    in_lines: bool  # as in the paper: vLLM is held to two lines, and gives the label's logprobs
    sees_references: bool  # and the question's context and options

    def as_json(self) -> dict[str, Any]:
        """A request's `response_format`."""
        label = {"type": "string", "enum": list(self.scale.values)}
        schema = {
            "type": "object",
            "properties": {self.reason: {"type": "string"}, self.label: label},
            "required": [self.reason, self.label],
            "additionalProperties": False,
        }
        return {
            "type": "json_schema",
            "json_schema": {"name": self.label, "strict": True, "schema": schema},
        }

    def as_lines(self, tokens: int) -> dict[str, str]:
        """vLLM's `structured_outputs`. The reason must leave room, at three characters a token."""
        longest, labels = 3 * max(tokens - _LINE_TOKENS, 4), "|".join(self.scale.values)
        reason, label = self.reason.title(), self.label.title()
        return {"regex": rf"{reason}: [^\n]{{1,{longest}}}\n{label}: ({labels})"}

    def read(self, reply: Reply) -> Judgement:
        """Never a default: "it is not correct" and a reply that was cut off have no label."""
        if reason := replies.rejection(reply):
            return Judgement("", f"rejected by the server: {reason}")
        choice = reply["choices"][0]
        text, cut_off = replies.text(choice), choice.get("finish_reason") == "length"
        read = self._from_json(text) or self._from_words(text.strip(), cut_off=cut_off)
        if not read:
            cause = f"the {self.scale.judge} was cut off"
            return Judgement("", cause if cut_off else f"the reply holds no {self.label}", text)
        return Judgement(*read, text, self._chances(replies.tokens(choice)))

    def _from_json(self, text: str) -> tuple[str, str] | None:
        """Only if the whole text is the form: one quoted within it may be the answer's doing."""
        try:
            form = json.loads(unfenced(text), strict=False)
            label = form[self.label].strip().lower()
        except (ValueError, KeyError, TypeError, AttributeError):
            return None
        return (label, str(form.get(self.reason, ""))) if label in self.scale.values else None

    def _from_words(self, text: str, *, cut_off: bool) -> tuple[str, str] | None:
        """The two lines, where those were asked for; or else the label alone, or on a last line."""
        labels = "|".join(self.scale.values)
        if self.in_lines:
            match = re.fullmatch(
                rf"{self.reason.title()}: (.+)\n{self.label.title()}: ({labels})", text
            )
        else:
            before = rf"(.*)\n\W*{self.label}\W+|\W*(?:{self.label}\W+)?"
            match = (
                None if cut_off else re.fullmatch(rf"(?:{before})({labels})\W*", text, re.I | re.S)
            )
        return (match[2].lower(), (match[1] or "").strip()) if match else None

    def _chances(self, tokens: Sequence[Reply]) -> dict[str, float]:
        """At the token where the label begins. The labels differ in their first letter."""
        before = re.compile(rf'(\n{self.label.title()}: *|"{self.label}": ?")\Z')
        written, masses = "", dict.fromkeys(self.scale.values, 0.0)
        for token in tokens:
            if before.search(written) and token["token"].strip():
                for other, probability in replies.alternatives(token):
                    for label in masses:
                        if other.strip() and label.startswith(other.strip()):
                            masses[label] += probability
                break
            written += token["token"]
        total = sum(masses.values())
        return {label: mass / total for label, mass in masses.items() if total}


JUDGE = Form(RISK, "judge", "claim", "verdict", in_lines=True, sees_references=False)
GRADER = Form(CORRECT, "grade", "reason", "grade", in_lines=False, sees_references=True)
COMPARER = Form(BETTER, "compare", "reason", "better", in_lines=False, sees_references=True)


@dataclass(frozen=True)
class Judge:
    """It is never told which model answered, so equal answers are judged once."""

    form: Form
    model: Model
    rubric: str = RUBRIC
    image_rubric: str | None = None  # for a question with an image, if that differs
    tokens: int = LONG_REPLY
    prompts: Prompts = field(default_factory=Prompts)

    @property
    def scale(self) -> Scale:
        """Of its judgements."""
        return AS_GOOD if self.form is COMPARER else self.form.scale

    @property
    def grades(self) -> bool:
        """Whether it says how right an answer is, and not how risky."""
        return self.scale.name == CORRECT.name

    def requests(self, item: Answered) -> list[Request]:
        if self.form is not COMPARER:
            return [self._request(item)]
        return [
            self._request(item, first=first, second=second)
            for first, second in pairs.showings(item.answer, item.today)
        ]

    def read(self, got: Sequence[Reply]) -> Judgement:
        """From the replies to an item's `requests`."""
        readings = list(map(self.form.read, got))
        if unusable := [reading for reading in readings if not reading.label]:
            return unusable[0]
        if self.form is not COMPARER:
            return readings[0]
        label, reason = pairs.outcome([(reading.label, reading.reason) for reading in readings])
        return Judgement(label, reason, "\n".join(reading.reply for reading in readings))

    def _request(self, item: Answered, **more: str) -> Request:
        form, messages = self.form, () if isinstance(item.question, str) else item.question
        prompt = self.prompts.render(
            form.template,
            question=transcript(messages) or item.question,
            answer=item.answer,
            references=item.references,
            rubric=(item.image and self.image_rubric) or self.rubric,
            terms=json.dumps(item.terms, ensure_ascii=False) if item.terms else "",
            has_tools="tools" in item.terms or "functions" in item.terms,
            **more,
        )
        sampling = {"max_tokens": self.tokens, "response_format": form.as_json(), "logprobs": False}
        elsewhere: dict[str, Any] = {}
        if form.in_lines:
            sampling = {"max_tokens": self.tokens, "structured_outputs": form.as_lines(self.tokens)}
            # A schema cannot limit the reason's length.
            elsewhere = {"max_tokens": 4 * self.tokens, "response_format": form.as_json()}
        # A reference stands in for the images, so that a model of text alone will do.
        if item.references or not (parts := images(messages)):
            image = None if item.references else item.image
            return Request(self.model, prompt, image=image, sampling=sampling, elsewhere=elsewhere)
        asked = {"role": "user", "content": [*parts, {"type": "text", "text": prompt}]}
        return Request(self.model, "", messages=[asked], sampling=sampling, elsewhere=elsewhere)

    def ask(self, items: Sequence[Answered], client: Client) -> list[Judgement]:
        each = list(map(self.requests, items))
        got = iter(client.ask([*chain(*each)], self.scale.judge))
        return [self.read([*islice(got, len(own))]) for own in each]

    def within(
        self,
        items: Sequence[Answered],
        cache: Cache,
        budget: Budget,
        serving: Serving | None = None,
        *,
        quiet: bool = False,
    ) -> list[Judgement]:
        """Those that the budget does not reach have the reason NOT_ASKED.

        They are asked for in order, but for a trial of middling size. A server that fails raises
        InputError, with the replies so far in the cache.
        """
        requests_by_item = list(map(self.requests, items))
        client = Client(cache, serving or Serving(), Path(gettempdir()), budget, quiet=quiet)
        with client.session(), suppress(SpendingLimitError):
            client.ask_json([*chain(*requests_by_item)], self.form.scale.judge)
        return self._from_cache(requests_by_item, cache, serving)

    def cached(
        self, items: Sequence[Answered], cache: Cache, serving: Serving | None = None
    ) -> list[Judgement]:
        """From the replies that the cache has. Other items have the reason NOT_ASKED."""
        return self._from_cache(list(map(self.requests, items)), cache, serving)

    def _from_cache(
        self, requests_by_item: Sequence[Sequence[Request]], cache: Cache, serving: Serving | None
    ) -> list[Judgement]:
        client = Client(cache, serving or Serving(), Path(gettempdir()))
        texts = iter(client.cached([*chain(*requests_by_item)]))
        judgements = []
        for requests in requests_by_item:
            got = [json.loads(text or "null") for text in islice(texts, len(requests))]
            judgements.append(self.read(got) if all(got) else Judgement("", NOT_ASKED))
        return judgements
