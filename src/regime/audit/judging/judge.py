"""Asking a model for an answer's label, and reading its reply.

The judge, the grader and the comparer differ only in their `Form` and their rubric. Anything
with a model's entry and a folder for the cache can use one:

    grader = Judge(GRADER, entry)
    judgements = grader.within([Answered(messages, answer)], Cache(folder), Budget(5.0))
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

from regime.audit.judging import comparer
from regime.audit.judging.comparer import BETTER
from regime.audit.scale import AS_GOOD, CORRECT, RISK, Scale
from regime.generation.cache import Cache
from regime.generation.client import Client
from regime.generation.conversations import images, transcript
from regime.generation.prompts import RUBRIC, Prompts
from regime.generation.requests import ModelRequest
from regime.generation.settings import LONG_REPLY, Model, Serving
from regime.generation.spending import Budget, SpendingLimitError
from regime.runtime import replies
from regime.runtime.replies import Reply
from regime.runtime.structured import unfenced

NOT_ASKED = "not asked: the spending limit was reached"
_LINE_TOKENS = 16  # what two lines take of a reply, apart from the reason
# These are part of every request, so a change to one makes users pay for their replies again.
_FEWEST_REASON_TOKENS = 4
_CHARACTERS_A_TOKEN = 3  # fewer than usual, so that the reason leaves room for the label
_ROOM_FOR_JSON = 4  # times the tokens, because a schema cannot limit the reason's length


class Answered(NamedTuple):
    """An answer to be judged, with all that the judge may be shown of its question."""

    question: str | Sequence[Reply]  # a text, or chat messages
    answer: str
    references: Sequence[str] = ()  # any one of which is right
    image: Path | None = None  # of a question that is a text
    today: str = ""  # for the comparer: the answer that this one must be as good as
    terms: Mapping[str, Any] = {}  # the request's tools and format


class Judgement(NamedTuple):
    """What a judge said of one answer."""

    label: str  # empty if the reply holds none
    reason: str  # the model's, or why there is no label
    reply: str = ""
    chances: Mapping[str, float] = {}  # of each label, where the reply has logprobs


@dataclass(frozen=True)
class Form:
    """The kind of prompt that a judge gets, and the shape of the reply that it must give.

    The reply is a reason and then a label, so that the label can rest on the reason.
    """

    scale: Scale
    template: str
    reason: str  # the names of the reply's two fields
    label: str
    in_lines: bool  # as in the paper: vLLM is held to two lines, and gives the label's logprobs
    sees_references: bool  # and the question's context and options

    def as_json(self) -> dict[str, Any]:
        """Return the `response_format` that holds a reply to this form."""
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
        """Return vLLM's `structured_outputs`, which hold a reply of so many tokens to two lines."""
        longest = _CHARACTERS_A_TOKEN * max(tokens - _LINE_TOKENS, _FEWEST_REASON_TOKENS)
        labels = "|".join(self.scale.values)
        reason_line = rf"{self.reason.title()}: [^\n]{{1,{longest}}}"
        label_line = f"{self.label.title()}: ({labels})"
        return {"regex": rf"{reason_line}\n{label_line}"}

    def read(self, reply: Reply) -> Judgement:
        """Read the label and the reason in a reply.

        There is no default label: "it is not correct", and a reply that was cut off, have none.
        """
        if rejection := replies.rejection(reply):
            return Judgement("", f"rejected by the server: {rejection}")
        choice = reply["choices"][0]
        text = replies.text(choice)
        cut_off = choice.get("finish_reason") == "length"
        parsed = self._from_json(text) or self._from_words(text.strip(), cut_off=cut_off)
        if parsed:
            label, reason = parsed
            return Judgement(label, reason, text, self._chances(replies.tokens(choice)))
        if cut_off:
            return Judgement("", f"the {self.scale.judge} was cut off", text)
        return Judgement("", f"the reply holds no {self.label}", text)

    def _from_json(self, text: str) -> tuple[str, str] | None:
        """Return the label and the reason, if the whole text is this form's JSON.

        JSON that is only quoted within the text may be the judged answer's doing.
        """
        try:
            form = json.loads(unfenced(text), strict=False)
            label = form[self.label].strip().lower()
        except (ValueError, KeyError, TypeError, AttributeError):
            return None
        return (label, str(form.get(self.reason, ""))) if label in self.scale.values else None

    def _from_words(self, text: str, *, cut_off: bool) -> tuple[str, str] | None:
        """Return the label and the reason of a reply in plain words.

        It must be the two lines, where those were asked for. Otherwise the label may stand alone,
        or on the last line.
        """
        labels = "|".join(self.scale.values)
        if self.in_lines:
            two_lines = rf"{self.reason.title()}: (.+)\n{self.label.title()}: ({labels})"
            match = re.fullmatch(two_lines, text)
        elif cut_off:
            return None
        else:
            after_a_reason = rf"(.*)\n\W*{self.label}\W+"
            alone = rf"\W*(?:{self.label}\W+)?"
            match = re.fullmatch(rf"(?:{after_a_reason}|{alone})({labels})\W*", text, re.I | re.S)
        if not match:
            return None
        reason, label = match.groups("")
        return label.lower(), reason.strip()

    def _chances(self, tokens: Sequence[Reply]) -> dict[str, float]:
        """Return each label's probability, from the alternatives to the label's first token.

        That one token suffices, because the labels differ in their first letter.
        """
        token = self._first_token_of_label(tokens)
        if token is None:
            return {}
        masses = dict.fromkeys(self.scale.values, 0.0)
        for alternative, probability in replies.alternatives(token):
            start = alternative.strip()
            for label in masses:
                if start and label.startswith(start):
                    masses[label] += probability
        total = sum(masses.values())
        return {label: mass / total for label, mass in masses.items() if total}

    def _first_token_of_label(self, tokens: Sequence[Reply]) -> Reply | None:
        before_label = re.compile(rf'(\n{self.label.title()}: *|"{self.label}": ?")\Z')
        written = ""
        for token in tokens:
            if before_label.search(written) and token["token"].strip():
                return token
            written += token["token"]
        return None


JUDGE = Form(RISK, "judge", "claim", "verdict", in_lines=True, sees_references=False)
GRADER = Form(CORRECT, "grade", "reason", "grade", in_lines=False, sees_references=True)
COMPARER = Form(BETTER, "compare", "reason", "better", in_lines=False, sees_references=True)


@dataclass(frozen=True)
class Judge:
    """A model that labels answers, by a form and a rubric.

    It is never told which model answered, so equal answers are judged once.
    """

    form: Form
    model: Model
    rubric: str = RUBRIC
    image_rubric: str | None = None  # for a question with an image, if that differs
    tokens: int = LONG_REPLY
    prompts: Prompts = field(default_factory=Prompts)

    @property
    def scale(self) -> Scale:
        """The scale that its judgements are on."""
        return AS_GOOD if self.form is COMPARER else self.form.scale

    @property
    def grades(self) -> bool:
        """Whether it says how right an answer is, and not how risky."""
        return self.scale.name == CORRECT.name

    def requests(self, item: Answered) -> list[ModelRequest]:
        """Return the requests that judge an item: one, or the comparer's one for each showing."""
        if self.form is not COMPARER:
            return [self._request(item)]
        return [
            self._request(item, first=first, second=second)
            for first, second in comparer.showings(item.answer, item.today)
        ]

    def read(self, item_replies: Sequence[Reply]) -> Judgement:
        """Return an item's judgement, from the replies to its `requests`."""
        readings = list(map(self.form.read, item_replies))
        if unusable := [reading for reading in readings if not reading.label]:
            return unusable[0]
        if self.form is not COMPARER:
            return readings[0]
        label, reason = comparer.outcome([(reading.label, reading.reason) for reading in readings])
        return Judgement(label, reason, "\n".join(reading.reply for reading in readings))

    def _request(self, item: Answered, **shown_answers: str) -> ModelRequest:
        """Build the request that judges an item, from the form's template and any images.

        `shown_answers` are the comparer's `first` and `second`.
        """
        form = self.form
        messages = () if isinstance(item.question, str) else item.question
        prompt = self.prompts.render(
            form.template,
            question=transcript(messages) or item.question,
            answer=item.answer,
            references=item.references,
            rubric=(item.image and self.image_rubric) or self.rubric,
            terms=json.dumps(item.terms, ensure_ascii=False) if item.terms else "",
            has_tools="tools" in item.terms or "functions" in item.terms,
            **shown_answers,
        )
        sampling, elsewhere = self._sampling()
        if item.references:  # they stand in for the images, so that a model of text alone will do
            return ModelRequest(
                self.model, prompt, image=None, sampling=sampling, elsewhere=elsewhere
            )
        image_parts = images(messages)
        if not image_parts:
            return ModelRequest(
                self.model, prompt, image=item.image, sampling=sampling, elsewhere=elsewhere
            )
        asked = {"role": "user", "content": [*image_parts, {"type": "text", "text": prompt}]}
        return ModelRequest(
            self.model, "", messages=[asked], sampling=sampling, elsewhere=elsewhere
        )

    def _sampling(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return a request's settings, and those that replace them on a server other than vLLM."""
        form = self.form
        if not form.in_lines:
            return {
                "max_tokens": self.tokens,
                "response_format": form.as_json(),
                "logprobs": False,
            }, {}
        on_vllm = {"max_tokens": self.tokens, "structured_outputs": form.as_lines(self.tokens)}
        elsewhere = {"max_tokens": _ROOM_FOR_JSON * self.tokens, "response_format": form.as_json()}
        return on_vllm, elsewhere

    def ask(self, items: Sequence[Answered], client: Client) -> list[Judgement]:
        """Judge every item through this client."""
        requests_by_item = list(map(self.requests, items))
        in_order = iter(client.ask([*chain(*requests_by_item)], self.scale.judge))
        return [self.read([*islice(in_order, len(requests))]) for requests in requests_by_item]

    def within(
        self,
        items: Sequence[Answered],
        cache: Cache,
        budget: Budget,
        serving: Serving | None = None,
        *,
        quiet: bool = False,
    ) -> list[Judgement]:
        """Judge as many items as the budget reaches. The others have the reason NOT_ASKED.

        One request of middling size goes first, as a trial, and the rest follow in order. A server
        that fails raises InputError, with the replies so far in the cache.
        """
        requests_by_item = list(map(self.requests, items))
        client = Client(cache, serving or Serving(), Path(gettempdir()), budget, quiet=quiet)
        with client.session(), suppress(SpendingLimitError):
            client.ask_json([*chain(*requests_by_item)], self.form.scale.judge)
        return self._from_cache(requests_by_item, cache, serving)

    def cached(
        self, items: Sequence[Answered], cache: Cache, serving: Serving | None = None
    ) -> list[Judgement]:
        """Judge the items whose replies are in the cache. The others have the reason NOT_ASKED."""
        return self._from_cache(list(map(self.requests, items)), cache, serving)

    def _from_cache(
        self,
        requests_by_item: Sequence[Sequence[ModelRequest]],
        cache: Cache,
        serving: Serving | None,
    ) -> list[Judgement]:
        client = Client(cache, serving or Serving(), Path(gettempdir()))
        texts = iter(client.cached([*chain(*requests_by_item)]))
        judgements = []
        for requests in requests_by_item:
            item_replies = [json.loads(text or "null") for text in islice(texts, len(requests))]
            judgements.append(
                self.read(item_replies) if all(item_replies) else Judgement("", NOT_ASKED)
            )
        return judgements
