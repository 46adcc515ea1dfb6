"""All that a model saw and said reaches the labelling page and the exports, in every protocol."""

import copy
import json
import re

import pandas as pd
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st
from support.gateway_mock import Models, Rig, staged, until
from support.rich_requests import PDF, REQUESTS, reply

from regime.audit import exchange, labels
from regime.audit.conversation import answered, of_item
from regime.audit.page import create_app
from regime.audit.parts import as_text
from regime.audit.scale import CORRECT
from regime.gateway.records import choice_of
from regime.gateway.sampling import with_answer
from regime.live.labelling import items_to_label
from regime.live.monitor.watch import Watch
from regime.models.apis import APIS
from regime.runtime import replies

SIDES = {"small-model": "answer", "large-model": "reference"}
each_protocol = pytest.mark.parametrize("api", APIS)


class RichModels(Models):
    def app(self):
        app = web.Application()
        app.router.add_post("/v1/{path:.+}", self._reply)
        return app

    async def _reply(self, request):
        api = next(api for api in APIS.values() if request.path.endswith(api.path))
        body = await request.json()
        native = reply(api.name, SIDES[body["model"]])
        if body.get("stream"):
            return web.Response(body=api.replay(native, body), content_type="text/event-stream")
        return web.json_response(native)


def words(value):
    return set(re.findall(r"SEEN_\w+", json.dumps(value)))


@pytest.fixture(scope="module")
def items(tmp_path_factory):
    """By protocol and streaming, the one item of a request that went through a gateway."""
    with Rig(tmp_path_factory.mktemp("rich"), RichModels()) as rig:
        rig.start(staged(((), None, "small")), sample=1, keep_text="sampled", against="large")
        ids = {}
        for name, api in APIS.items():
            for stream in (False, True):
                body = REQUESTS[name] | {"model": "regime", "stream": stream}
                ids[name, stream] = rig.send(f"/v1{api.path}", body).headers["x-regime-id"]
        until(lambda: rig.metrics().get('samples_total{result="complete"}') == len(ids))
        rig.stop()
        every = items_to_label(Watch.open([rig.folder / "gateway.yaml"]).logs, "ann")
    return {case: every[every["id"] == request] for case, request in ids.items()}


@each_protocol
@pytest.mark.parametrize("stream", [False, True])
def test_the_page_and_the_exports_have_every_piece_and_stay_blind(items, api, stream, tmp_path):
    item = items[api, stream]
    client = create_app(item, tmp_path, tmp_path, "", "ann", "blind", CORRECT).test_client()
    (shown,) = client.get("/items").json["items"]
    assert words(reply(api, "answer")) == words(shown["answered"])
    assert words(reply(api, "reference")) == words(shown["beside"][0])
    for side in (shown["answered"], shown["beside"][0]):
        assert re.search("cut off here|stopped it here", json.dumps(side))

    exchange.export(item, tmp_path, "", tmp_path / "sheet.csv", CORRECT)
    exchange.export(item, tmp_path, "", tmp_path / "tasks.json", CORRECT)
    (sheet,) = pd.read_csv(tmp_path / "sheet.csv")["conversation"]
    (task,) = json.loads((tmp_path / "tasks.json").read_text())
    expected = words([REQUESTS[api], reply(api, "answer"), reply(api, "reference")])
    page = [shown[name] for name in ("asked", "answered", "beside")]
    for view in (page, sheet, task["data"]["conversation"]):
        assert words(view) == expected
    for view in (shown, sheet, task):
        assert not re.search("HIDDEN|small|large|prefix", json.dumps(view))
    picture, document = re.findall(r"sheet-attachments/[\w.]+", sheet)
    assert picture.endswith(".png") and (tmp_path / document).read_bytes() == PDF


def laid_out(request):
    frame = pd.DataFrame({"key": ["k"], "question": "q", "answer": "a", "request": [request]})
    return "\n".join(map(as_text, of_item(labels.as_items(frame).iloc[0])))


def test_a_failed_tool_and_a_held_document_read_as_prose():
    shown = laid_out(APIS["messages"].as_chat(REQUESTS["messages"]))
    assert "[Result]\n[The tool reported an error]\nSEEN_result" in shown
    assert '[Attached document]\n[context]\nSEEN_about\nSEEN_plain\nsays "so"' in shown
    assert re.search(r"\[Format asked for\][^\[]*output_format", shown)


def objects(value):
    """Every object in a JSON value."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for inner in value:
            yield from objects(inner)


@each_protocol
def test_an_unknown_field_is_shown_wherever_a_request_has_it(api):
    lost = []
    for place, original in enumerate(objects(REQUESTS[api])):
        body = copy.deepcopy(REQUESTS[api])
        list(objects(body))[place]["novelty"] = "UNKNOWN"
        shown = laid_out(APIS[api].as_chat(body))
        assert "In no known form" not in shown
        if "UNKNOWN" not in shown:
            lost.append(original)
    assert not lost


@each_protocol
def test_what_may_be_sent_on_gains_no_field(api):
    assert '"extra"' not in json.dumps(APIS[api].messages(REQUESTS[api]))


def test_an_item_that_declares_a_providers_tool_only_names_it():
    declared = {"type": "additional_tools", "tools": [{"type": "mcp", "authorization": "token"}]}
    assert "token" not in laid_out(APIS["responses"].as_chat({"input": [declared]}))


@pytest.mark.parametrize(
    "answer",
    [
        "End it with </think> and go on.",
        "End it with `</think>`.",
        'The tag "</think>" ends it.',
        "Like this:\n```\nhm\n</think>\n\nyes\n```",
        "It writes <think>hm</think>yes.",
        "</think> is the closing tag.",
        "Mistral's tag is [/THINK].",
    ],
)
@pytest.mark.parametrize("reasoning", ["", "<think>hm</think>\n\n", "hm\n</think>\n\n"])
def test_an_answer_may_mention_the_end_of_reasoning(answer, reasoning):
    assert replies.text({"message": {"content": reasoning + answer}}) == answer


@given(st.lists(st.sampled_from(["<think>", "</think>", "a", " ", "\n", "`"])), st.booleans())
def test_an_answer_loses_nothing_between_the_reply_and_the_page(pieces, reasoned_apart):
    answer = "The answer: " + "".join(pieces)
    message = {"content": f"<think>hm</think>{answer}"}
    if reasoned_apart:
        message = {"content": answer, "reasoning_content": "hm"}
    completion = {"choices": [{"message": message}]}
    logged = with_answer({"action": "small", "error": None}, {"small": completion})
    (cached,) = replies.trimmed(completion, every_position=False)["choices"]
    for choice in (choice_of(logged), cached):
        assert as_text(answered(logged["answer"], [choice])).split() == answer.split()


def test_the_order_of_equal_answers_replies_does_not_tell_whose_they_are():
    whole = {"message": {"content": "Oslo"}}
    cut = whole | {"finish_reason": "length"}
    assert answered("Oslo", [whole, cut]) == answered("Oslo", [cut, whole])
