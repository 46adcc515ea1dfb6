"""The gateway passes on what it was given, to the providers' own clients and to coding agents."""

import asyncio
import gzip
import json
import ssl
import time
import tracemalloc
import zlib
from decimal import Decimal
from itertools import pairwise
from types import SimpleNamespace

import anthropic
import openai
import pytest
from aiohttp import web
from gateway_mock import Rig, cascade, staged, until
from hypothesis import given, settings
from hypothesis import strategies as st

from regime.gateway.compression import unpacked, zstd
from regime.gateway.holders import Holders
from regime.models import errors, logprobs, wire
from regime.models.apis import APIS
from regime.models.events import COMMENT, EventSplitter
from regime.runtime.signals import signals

NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading them is slow
ALWAYS_SMALL = staged(((), None, "small"))
READS_SMALL = cascade("small.chars", 0)
QUESTION = [{"role": "user", "content": "Why?"}]
SIM_CARD = 89014103211118510727
each_api = pytest.mark.parametrize("api", list(APIS))


class Scripted:
    """Models whose replies a test writes: a document, a status with one, or a stream's pieces.

    Among the pieces, a number is a pause and bytes go as they are.
    """

    def __init__(self):
        self.replies = {}
        self.received = []
        self.hold = {}
        self.bearer = None

    @property
    def asked(self):
        return [request.model for request in self.received]

    def app(self):
        app = web.Application()
        app.router.add_post("/v1/{path:.+}", self._answer)
        return app

    async def _answer(self, request):
        raw = await request.read()
        body = json.loads(raw)
        model = body["model"].removesuffix("-model")
        self.received.append(SimpleNamespace(model=model, raw=raw))
        if self.bearer and request.headers.get("authorization") != f"Bearer {self.bearer}":
            return web.json_response({"error": "Unauthorized"}, status=401)
        api = next(name for name, api in APIS.items() if request.path.endswith(api.path))
        reply = self.replies.get(model) or whole(api, f"by {model}")
        if isinstance(reply, tuple):
            return web.json_response(reply[1], status=reply[0])
        if isinstance(reply, dict) and not body.get("stream"):
            return web.Response(body=wire.dumps(reply))
        response = web.StreamResponse()
        await response.prepare(request)
        for piece in events(api, reply) if isinstance(reply, dict) else reply:
            if isinstance(piece, float):
                await asyncio.sleep(piece)
            else:
                await response.write(piece if isinstance(piece, bytes) else sse(piece))
        return response


def sse(event):
    return b"data: %b\n\n" % json.dumps(event).encode()


def whole(api, text):
    return APIS[api].abstention(text, {}, {"id": "1", "time": 1, "model": "m"})


def events(api, reply):
    return [event + b"\n\n" for event in APIS[api].replay(reply, {}).split(b"\n\n")[:-1]]


def up_to_first_words(api):
    """Return a stream in two parts."""
    stream = events(api, whole(api, "by small"))
    cut = next(at for at, event in enumerate(stream) if b"by small" in event) + 1
    return stream[:cut], stream[cut:]


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path, Scripted()) as rig:
        yield rig


def gpt(rig):
    http = openai.DefaultHttpxClient(verify=NO_CERTIFICATES)
    return openai.OpenAI(base_url=rig.url, api_key="k", max_retries=0, http_client=http)


def claude(rig):
    http = anthropic.DefaultHttpxClient(verify=NO_CERTIFICATES)
    url = rig.url.removesuffix("/v1")
    return anthropic.Anthropic(base_url=url, api_key="k", max_retries=0, http_client=http)


def streamed(rig, api, model="regime"):
    """Return the text, as the client's own helper puts it together."""
    if api == "chat":
        with gpt(rig).chat.completions.stream(model=model, messages=QUESTION) as stream:
            return stream.get_final_completion().choices[0].message.content
    if api == "responses":
        with gpt(rig).responses.stream(model=model, input=QUESTION) as stream:
            return stream.get_final_response().output_text
    with claude(rig).messages.stream(model=model, messages=QUESTION, max_tokens=9) as stream:
        return stream.get_final_text()


def post(rig, api, **more):
    body = APIS[api].request({"model": "regime", "messages": QUESTION}) | more
    return rig.send(f"/v1{APIS[api].path}", body)


# Numbers.


@given(st.integers(-(10**40), 10**40), st.integers(-400, 400))
@settings(max_examples=50)
def test_no_number_changes_between_reading_and_writing(digits, exponent):
    for number in (str(digits), f"{digits}e{exponent}", f"{digits}.{abs(exponent)}"):
        assert Decimal(wire.dumps(wire.loads(number)).decode()) == Decimal(number)


def test_long_numbers_reach_the_tool_the_model_and_the_log(rig):
    call = {"type": "tool_use", "id": "t", "name": "block", "input": {"iccid": SIM_CARD}}
    rig.models.replies["small"] = whole("messages", "") | {"content": [call]}
    rig.start(READS_SMALL, keep_text="all")
    tools = [{"name": "block", "input_schema": {"type": "object", "maximum": SIM_CARD}}]
    asked = {"model": "regime", "messages": QUESTION, "max_tokens": 9, "tools": tools}
    with claude(rig).messages.stream(**asked) as stream:
        assert stream.get_final_message().content[0].input == {"iccid": SIM_CARD}
    assert json.loads(rig.models.received[0].raw)["tools"] == tools
    assert rig.log()[0]["prompt"]["tools"][0]["function"]["parameters"]["maximum"] == SIM_CARD


def test_a_number_past_a_floats_range_costs_no_line_of_the_log(rig):
    rig.start(ALWAYS_SMALL, keep_text="all")
    body = b'{"model": "regime", "input": "Why?", "metadata": {"most": 1e999}}'
    assert rig.send("/v1/responses", body).status == 200
    assert b"1e999" in rig.models.received[0].raw
    for number in ("1e999", "9" * 400):
        assert rig.chat(headers={"x-regime-signals": f'{{"input.size": {number}}}'}).status == 400
    assert [record["status"] for record in rig.log()] == [200, 400, 400]


def test_an_alternative_past_a_floats_range_leaves_the_margin():
    top = [{"token": "A", "logprob": 0}, {"token": "B", "logprob": -99}]
    tokens = {"content": [top[0] | {"top_logprobs": top}]}
    choice = {"message": {"content": "A"}, "logprobs": tokens}
    parts = logprobs.separated(wire.dumps({"choices": [choice]}).replace(b"-99", b"-1e999"))
    assert signals("m", {"choices": [choice | {"logprobs": parts.logprobs}]})["m.margin"] == 1


@pytest.mark.parametrize("words", [["Yes", "."], ["<think>", "Hm", "</think>", "No"]])
def test_logprobs_that_are_taken_out_give_the_same_signals_and_leave_the_rest(words):
    def token(word, rank):
        return {"token": word, "logprob": -rank / len(word), "bytes": [1]}

    tokens = [token(word, 1) | {"top_logprobs": [token(word, 2), token("a", 1)]} for word in words]
    choice = {"message": {"content": "".join(words)}, "logprobs": {"content": tokens}}
    reply = {"choices": [choice], "vendor": SIM_CARD}
    parts = logprobs.separated(json.dumps(reply).encode())
    assert parts.raw.decode() == json.dumps(reply | {"choices": [choice | {"logprobs": None}]})
    lazy = {"choices": [choice | {"logprobs": parts.logprobs}]}
    assert signals("m", lazy) == pytest.approx(signals("m", reply), nan_ok=True)
    for odd in ({"copy": choice["logprobs"]} | reply, {"choices": [choice, choice]}):
        assert logprobs.separated(json.dumps(odd).encode()) is None


def test_a_long_questions_words_are_counted_exactly():
    question = "a bc  def\n" * 9000 + "x" * 40_000
    counted = signals("m", whole("chat", "So."), question=question)["input.words"]
    assert counted == len(question.split())


# Errors.


def error_event(api, kind):
    if api == "messages":
        return {"type": "error", "error": {"type": kind, "message": "No, secret."}}
    error = {"code": kind, "message": "No, secret."}
    if api == "chat":
        return {"error": error}
    return {"type": "response.failed", "response": {"error": error}}


@pytest.mark.parametrize(
    ("api", "kind", "status"),
    [
        ("chat", "context_length_exceeded", 400),
        ("responses", "image_too_large", 400),
        ("responses", "rate_limit_exceeded", 429),
        ("responses", "a_kind_to_come", 502),
        ("messages", "overloaded_error", 529),
        ("messages", "timeout_error", 504),
    ],
)
def test_an_error_in_a_stream_keeps_its_kind(rig, monkeypatch, api, kind, status):
    monkeypatch.setenv("KEY", "secret")
    rig.start(ALWAYS_SMALL, models={n: rig.entry(n, api_key_env="KEY") for n in ("small", "large")})
    for before, expected_status in (([], status), (up_to_first_words(api)[0], None)):
        pieces = [*before, error_event(api, kind)]
        rig.models.replies = {"small": pieces, "large": pieces}
        with pytest.raises((openai.APIError, anthropic.APIError)) as caught:
            streamed(rig, api)
        body = caught.value.body
        assert kind == (body["error"]["type"] if api == "messages" else body["code"])
        assert "secret" not in str(body)
        assert not expected_status or caught.value.status_code == expected_status
    post(rig, api, stream=True)
    assert rig.state.upstreams["small"].resting == (status != 400)


@pytest.mark.parametrize("stream", [False, True])
def test_a_provider_that_may_have_acted_is_not_followed_by_another(rig, stream):
    failed = {"status": "failed", "error": {"code": "rate_limit_exceeded", "message": "Later."}}
    event = {"type": "response.failed", "response": failed}
    rig.models.replies["small"] = [event] if stream else (200, failed)
    rig.start(ALWAYS_SMALL)
    tools = [{"type": "mcp", "server_label": "mail"}]
    assert post(rig, "responses", tools=tools, stream=stream).status == 429
    rig.models.replies["small"] = (429, failed)
    assert post(rig, "responses", tools=tools, stream=stream).status == 200
    assert rig.models.asked == ["small", "small", "large"]


@pytest.mark.parametrize("whose", ["", "workspace "])
def test_a_limit_on_spending_is_no_fault_of_the_request(whose):
    message = f"You have reached your specified {whose}API usage limits."
    body = json.dumps({"error": {"type": "invalid_request_error", "message": message}})
    assert errors.error(400, {}, body).status == 402


@pytest.mark.parametrize("second", [[], [{"index": 1, "delta": {"content": "Half"}}]])
def test_a_stream_is_broken_until_every_choice_has_finished(rig, second):
    first = {"index": 0, "delta": {"content": "Whole."}, "finish_reason": "stop"}
    rig.models.replies["small"] = [{"choices": [first, *second]}]
    rig.start(ALWAYS_SMALL)
    with pytest.raises(openai.APIError, match="broke off"):
        list(gpt(rig).chat.completions.create(model="regime", messages=QUESTION, n=2, stream=True))


@pytest.mark.parametrize(
    ("stop_reason", "fallback"),
    [("server_timeout", "cut_off"), ("schema_enforcement_failed", "empty_reply")],
)
def test_an_answer_that_did_not_end_well_is_not_accepted(rig, stop_reason, fallback):
    rig.models.replies["small"] = whole("messages", "{") | {"stop_reason": stop_reason}
    rig.start(READS_SMALL)
    headers = post(rig, "messages").headers
    assert (headers["x-regime-action"], headers["x-regime-fallback"]) == ("large", fallback)
    assert post(rig, "messages", model="small").json == rig.models.replies["small"]


# Signs of life.

PINGS = {"chat": b": at work\n\n", "responses": {"type": "keepalive"}, "messages": {"type": "ping"}}


@each_api
def test_pings_keep_a_stream_alive_once_no_other_model_can_take_over(rig, api):
    start, rest = up_to_first_words(api)
    rig.models.replies["small"] = [*start, *[0.05, PINGS[api]] * 10, *rest]
    rig.start(ALWAYS_SMALL, limits={"timeout": 0.4})
    assert post(rig, api, stream=True).text.endswith(rest[-1].decode())


def test_pings_do_not_outlast_the_streams_deadline(rig):
    start, _ = up_to_first_words("messages")
    rig.models.replies["small"] = [*start, *[0.02, PINGS["messages"]] * 10_000]
    rig.start(ALWAYS_SMALL, limits={"stream": 0.3})
    with pytest.raises(anthropic.APIError, match="timeout_error"):
        streamed(rig, "messages")


@each_api
def test_a_caller_is_pinged_while_a_cascade_is_silent(rig, api):
    slowly = [0.1, wire.dumps(whole(api, "by small"))]
    rig.models.replies["small"] = slowly
    rig.start(READS_SMALL, limits={"ping": 0.02})
    assert post(rig, api, stream=True).text.startswith(APIS[api].ping.decode())
    assert streamed(rig, api) == "by small"
    rig.models.replies["small"] = [0.1, b"no reply"]
    assert streamed(rig, api) == "by large"
    rig.models.replies["large"] = (429, {"error": "Later."})
    with pytest.raises((openai.APIError, anthropic.APIError), match="http_429"):
        streamed(rig, api)
    assert [record["status"] for record in rig.log()] == [200, 200, 200, 429]


def test_a_silent_cascade_ends_at_the_streams_deadline(rig):
    rig.models.replies["small"] = [60.0]
    rig.start(READS_SMALL, limits={"ping": 0.02, "stream": 0.2})
    with pytest.raises(openai.APIError, match=r"limits\.stream"):
        streamed(rig, "chat")
    assert rig.log()[0]["error"] == "timeout"


@given(st.lists(st.integers(0, 80), max_size=8), st.sampled_from([b"\n", b"\r\n", b"\r"]))
@settings(max_examples=50)
def test_events_are_the_same_however_the_network_cuts_them(cuts, line_end):
    stream = b': hi\ndata: {"a":\ndata: 1}\n\nevent: b\ndata: {}\ndata: [DONE]'
    stream = stream.replace(b"\n", line_end)
    splitter = EventSplitter()
    edges = [0, *sorted(cuts), len(stream)]
    data = [data for at, end in pairwise(edges) for data in splitter.feed(stream[at:end])]
    assert data + splitter.close() == [COMMENT, b'{"a":1}', b"{}", b"[DONE]"]


# Coding agents' requests.


@pytest.mark.parametrize(
    ("api", "tool", "is_the_callers"),
    [
        ("responses", {"type": "tool_search", "execution": "client"}, True),
        ("responses", {"type": "tool_search", "execution": "server"}, False),
        ("responses", {"type": "tool_search"}, False),
        ("responses", {"type": "shell", "environment": {"type": "local", "a": "container"}}, True),
        ("responses", {"type": "shell", "environment": {"type": "container_auto"}}, False),
        ("messages", {"type": "wait_20261101", "name": "wait"}, True),
    ],
)
def test_a_tool_that_the_caller_runs_is_no_act_of_the_providers(api, tool, is_the_callers):
    assert APIS[api].acts({"tools": [tool]}) != is_the_callers


def test_a_search_for_tools_returns_to_the_model_that_made_it(rig):
    search = {"call_id": "c", "execution": "client"}
    call = search | {"type": "tool_search_call", "arguments": {"query": "files"}}
    result = search | {"type": "tool_search_output", "tools": [{"type": "function", "name": "ls"}]}
    rig.models.replies["small"] = whole("responses", "") | {"output": [call]}
    rig.start(cascade("small.tool_calls", 0))
    tools = [{"type": "tool_search", "execution": "client"}]
    post(rig, "responses", tools=tools)
    rig.models.replies.clear()
    post(rig, "responses", tools=tools, input=[*QUESTION, call, result])
    assert rig.models.asked == ["small", "small"]


SUMMARIES = {
    "responses": {"output": [{"type": "compaction", "id": "c", "encrypted_content": "sealed"}]},
    "messages": {
        "content": [{"type": "compaction", "content": "sealed"}],
        "stop_reason": "compaction",
    },
}


@pytest.mark.parametrize(
    ("api", "asked", "model"),
    [
        ("responses", {"input": [*QUESTION, {"type": "compaction_trigger"}]}, "large"),
        ("messages", {"compaction": {"type": "summarize"}}, "large"),
        ("messages", {}, "small"),  # the provider paused to compact, by itself
    ],
)
def test_a_conversation_is_compacted_once(rig, api, asked, model):
    rig.models.replies = dict.fromkeys(("small", "large"), whole(api, "") | SUMMARIES[api])
    rig.start(READS_SMALL)
    assert "sealed" in post(rig, api, **asked).text
    assert rig.models.asked == [model]


def test_signed_reasoning_stays_with_its_model_until_that_fails(rig):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
    rig.models.replies["small"] = whole("messages", "") | {
        "content": [thought, {"type": "text", "text": "So."}],
        "container": {"id": "box"},
    }
    rig.start(ALWAYS_SMALL)
    later = [*QUESTION, {"role": "assistant", "content": post(rig, "messages").json["content"]}]
    later += QUESTION
    rig.models.replies["small"] = (529, {})
    headers = post(rig, "messages", messages=later).headers
    assert (headers["x-regime-path"], headers["x-regime-fallback"]) == ("small,large", "http_529")
    assert post(rig, "messages", messages=later, container="box").status == 529


def test_pings_do_not_keep_signed_reasoning_from_its_fallback(rig):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
    content = [thought, {"type": "text", "text": "So."}]
    rig.models.replies["small"] = whole("messages", "") | {"content": content}
    rig.start(ALWAYS_SMALL, limits={"timeout": 0.5, "stream": 5})
    post(rig, "messages", model="small")
    rig.models.replies["small"] = [0.02, PINGS["messages"]] * 10_000
    later = [*QUESTION, {"role": "assistant", "content": content}, *QUESTION]
    with claude(rig).messages.stream(model="regime", messages=later, max_tokens=9) as stream:
        assert stream.get_final_text() == "by large"


@pytest.mark.parametrize(("model", "stream"), [("regime", False), ("small", True)])
def test_a_replica_knows_who_holds_an_answer_though_the_disk_is_slow(
    rig, monkeypatch, model, stream
):
    write = Holders._write
    monkeypatch.setattr(Holders, "_write", lambda *args: (time.sleep(0.5), write(*args)))
    rig.start(ALWAYS_SMALL)
    first_url = rig.url
    rig.start(ALWAYS_SMALL)
    post(rig, "responses", model=model, stream=stream, store=True)
    rig.url = first_url
    headers = post(rig, "responses", previous_response_id="resp_1").headers
    assert (headers["x-regime-action"], headers["x-regime-fallback"]) == ("small", None)


def test_a_server_that_reads_only_a_bearer_key_gets_one(rig, monkeypatch):
    monkeypatch.setenv("KEY", "secret")
    rig.models.bearer = "secret"
    rig.start(ALWAYS_SMALL, models={n: rig.entry(n, api_key_env="KEY") for n in ("small", "large")})
    assert [streamed(rig, "messages") for _ in range(2)] == ["by small"] * 2
    assert rig.models.asked == ["small"] * 3


def test_a_compressed_body_is_read_within_the_limit_or_refused_in_json(rig):
    rig.start(ALWAYS_SMALL, limits={"body_mb": 0.01})
    body = json.dumps({"model": "regime", "input": "Why?"}).encode()

    def status(data, encoding):
        reply = rig.send("/v1/responses", data, {"content-encoding": encoding})
        assert reply.json
        return reply.status

    packers = {"zstd": zstd.compress, "gzip": gzip.compress, "deflate": zlib.compress}
    for encoding, pack in packers.items():
        assert status(pack(body), encoding) == 200
        assert status(pack(body + b" " * 20_000), encoding) == 413
        assert status(pack(body)[:20], encoding) == status(body, encoding) == 400
    assert status(body, "br") == 415
    assert rig.state.room.callers_bytes == 0


@pytest.mark.parametrize(
    ("encoding", "pack"),
    [("zstd", zstd.compress), ("gzip", gzip.compress), ("deflate", zlib.compress)],
)
def test_a_body_is_not_unpacked_past_its_limit(encoding, pack):
    packed = pack(b" " * 5_000_000)
    tracemalloc.start()
    try:
        assert unpacked(packed, encoding, 100) == b" " * 100
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


# Conversations that a provider keeps.


class Accounts(Scripted):
    """Each key has conversations of its own, whose items are listed one to a page."""

    def __init__(self):
        super().__init__()
        self.kept = {}

    def app(self):
        app = web.Application()
        app.router.add_post("/v1/conversations", self._create)
        app.router.add_route("*", "/v1/conversations/{name}{items:(/items)?}", self._conversation)
        app.router.add_post("/v1/responses", self._turn)
        return app

    def _items(self, request, name):
        if name not in self.kept or self._key(request) not in name:
            raise web.HTTPNotFound(text="Conversation not found.")
        return self.kept[name]

    def _key(self, request):
        return request.headers["authorization"].split()[1]

    async def _create(self, request):
        name = f"conv_{self._key(request)}_{len(self.kept)}"
        self.kept[name] = (await request.json()).get("items", [])
        return web.json_response({"id": name})

    async def _conversation(self, request):
        name = request.match_info["name"]
        items = self._items(request, name)
        if request.method == "DELETE":
            self.kept[name] = None
        elif request.method == "POST":
            items += (await request.json())["items"]
        at = int(request.query.get("after", 0))
        page = {"data": items[at : at + 1], "last_id": at + 1, "has_more": at + 1 < len(items)}
        return web.json_response(page)

    async def _turn(self, request):
        self._items(request, (await request.json())["conversation"])
        return await self._answer(request)


def test_a_conversation_moves_to_the_provider_of_the_route_that_uses_it(tmp_path, monkeypatch):
    with Rig(tmp_path, Accounts()) as rig:
        models = {}
        for name in ("small", "large"):
            monkeypatch.setenv(name.upper(), name)
            models[name] = rig.entry(name, api_key_env=name.upper())
        routes = {"other": {"controller": "controller.json", "fallback": "small"}}
        rig.start(ALWAYS_SMALL, models=models, routes=routes)
        items = [*QUESTION, {"role": "user", "content": "And how?"}]
        stays, moves = (gpt(rig).conversations.create(items=items).id for _ in range(2))

        def turn(route, name):
            return (
                gpt(rig).responses.create(model=route, input="So?", conversation=name).output_text
            )

        assert (turn("regime", stays), turn("other", moves)) == ("by large", "by small")
        until(lambda: rig.models.kept[moves] is None)
        rig.stop()
        rig.start(ALWAYS_SMALL, models=models, routes=routes)
        assert turn("other", moves) == "by small"
        assert rig.send(f"/v1/conversations/{moves}/items").json["data"] == QUESTION
        assert rig.models.kept == {stays: items, moves: None, "conv_small_2": items}
