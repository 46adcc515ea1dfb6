"""A gateway knows each request's conversation, with the providers' own clients unchanged."""

import ssl

import anthropic
import openai
import pytest
from gateway_mock import Rig, staged
from protocol_mock import Providers

ALWAYS_SMALL = staged(((), None, "small"))
NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading them is slow


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path, Providers()) as rig:
        yield rig


def user(text):
    return {"role": "user", "content": text}


def gpt(url):
    http = openai.DefaultHttpxClient(verify=NO_CERTIFICATES)
    return openai.OpenAI(base_url=url, api_key="unused", max_retries=0, http_client=http)


def claude(url):
    http = anthropic.DefaultHttpxClient(verify=NO_CERTIFICATES)
    return anthropic.Anthropic(base_url=url.removesuffix("/v1"), api_key="unused", http_client=http)


def in_chat(urls, texts):
    messages = []
    for url, text in zip(urls, texts, strict=True):
        messages.append(user(text))
        with gpt(url).chat.completions.stream(model="regime", messages=messages) as stream:
            answer = stream.get_final_completion().choices[0].message.content
        messages.append({"role": "assistant", "content": answer})


def in_messages(urls, texts):
    messages = []
    for url, text in zip(urls, texts, strict=True):
        messages.append(user(text))
        reply = claude(url).messages.create(
            model="regime", max_tokens=50, system=f"It is now {text}.", messages=messages
        )
        messages.append({"role": "assistant", "content": reply.content})


def by_previous_response(urls, texts):
    previous = openai.omit
    for url, text in zip(urls, texts, strict=True):
        responses = gpt(url).responses
        previous = responses.create(model="regime", input=text, previous_response_id=previous).id


def by_item_reference(urls, texts):
    items = []
    for url, text in zip(urls, texts, strict=True):
        items.append(user(text))
        reply = gpt(url).responses.create(model="regime", input=items)
        items.append({"type": "item_reference", "id": reply.output[0].id})


def by_stored_conversation(urls, texts):
    stored = gpt(urls[0]).conversations.create().id
    for url, text in zip(urls, texts, strict=True):
        gpt(url).responses.create(model="regime", input=text, conversation=stored)


def by_header(urls, texts):
    for url, text in zip(urls, texts, strict=True):
        named = {"x-regime-session": texts[-1]}
        gpt(url).chat.completions.create(model="regime", messages=[user(text)], extra_headers=named)


def in_order(rig, kind="request"):
    return sorted(rig.log(kind), key=lambda record: record["time"])


@pytest.mark.parametrize(
    "talk",
    [
        in_chat,
        in_messages,
        by_previous_response,
        by_item_reference,
        by_stored_conversation,
        by_header,
    ],
)
def test_a_conversation_has_one_session_on_any_replica(rig, talk):
    rig.start(ALWAYS_SMALL)
    first = rig.url
    rig.start(ALWAYS_SMALL)
    for topic in ("parcels", "refunds"):
        talk([first, rig.url, first], ["hello", f"about {topic}", f"more on {topic}"])
    records = in_order(rig)
    sessions = [record["session"] for record in records]
    assert sessions == [sessions[0]] * 3 + [sessions[3]] * 3
    assert sessions[0] != sessions[3]
    assert [record.get("turn", 0) for record in records] == [0, 1, 2] * 2
    assert records[2]["opening"] == records[0]["id"]
    assert not any(b"parcels" in path.read_bytes() for path in rig.folder.glob("log/*.sqlite"))


def test_a_conversation_outlives_a_restart(rig):
    rig.start(ALWAYS_SMALL)
    answer = rig.chat("hello").json["choices"][0]["message"]
    rig.stop()
    rig.start(ALWAYS_SMALL)
    for _retry in range(2):
        rig.chat(messages=[user("hello"), answer, user("and then?")])
    assert len({record["session"] for record in rig.log()}) == 1


def test_single_requests_stay_apart_whatever_they_share(rig):
    rig.start(ALWAYS_SMALL)
    examples = [{"role": "system", "content": "Sort."}, user("1"), {"role": "assistant"}]
    for number in range(5):
        rig.chat("the same prompt")
        rig.chat(messages=[*examples, user("the same prompt")])
        rig.chat(messages=[*examples, user(str(number))])
    assert len({record["session"] for record in rig.log()}) == 15
