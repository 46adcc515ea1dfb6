"""A gateway knows each request's conversation, with the providers' own clients unchanged."""

import asyncio
import secrets
import ssl
import threading
import time

import anthropic
import openai
import pytest
from support.gateway_mock import Rig, staged
from support.protocol_mock import Providers

from regime.gateway.conversations import Clues, Conversations
from regime.gateway.journal import ConversationJournal
from regime.gateway.sessions import MessageHistory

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


def test_replicas_agree_however_slow_the_disk_is(rig, monkeypatch):
    write = ConversationJournal._write

    def slowly(journal, batches):
        time.sleep(0.2)
        write(journal, batches)

    monkeypatch.setattr(ConversationJournal, "_write", slowly)
    rig.start(ALWAYS_SMALL)
    first = rig.url
    answer = rig.chat("hello").json["choices"][0]["message"]
    rig.start(ALWAYS_SMALL)
    rig.chat(messages=[user("hello"), answer, user("and then?")])
    by_header([first, rig.url], ["one", "two"])
    assert [record.get("turn", 0) for record in in_order(rig)] == [0, 1, 0, 1]


# Recognition, without a gateway around it.


def system(text):
    return {"role": "system", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


async def take_turn(known, messages, answer, session=None):
    history = MessageHistory("regime", messages)
    turn = await known.join(Clues(session, [], history), secrets.token_hex(16))
    known.share(turn.conversation, history.leaves(assistant(answer)))
    return turn


def conversations_of(folder, *requests, most=100):
    """Number each request's conversation, in the order in which they open."""

    async def sessions():
        known = Conversations(folder, most, 3600)
        return [(await take_turn(known, *request)).conversation.session for request in requests]

    seen = asyncio.run(sessions())
    return [list(dict.fromkeys(seen)).index(session) for session in seen]


def as_it_was(messages):
    return messages


def with_new_instructions(messages):
    return [system(f"Use these {len(messages)} documents."), *messages]


def with_retrieved_text(messages):
    return [*messages[:-1], user(f"Context: {len(messages)}\n{messages[-1]['content']}\nAnswer:")]


def with_one_exchange(messages):
    return messages[-3:]


def with_all_three(messages):
    return with_new_instructions(with_retrieved_text(messages[-5:]))


@pytest.mark.parametrize(
    "sent",
    [as_it_was, with_new_instructions, with_retrieved_text, with_one_exchange, with_all_three],
)
def test_chats_are_told_apart_whatever_a_client_does_to_their_history(tmp_path, sent):
    histories = {"Alice": [], "Bob": []}
    requests = []
    for turn in range(5):
        for name, messages in histories.items():
            messages.append(user(f"Where is parcel {turn}?"))
            answer = f"{name}, parcel {turn} left our depot today."
            requests.append((sent(list(messages)), answer))
            messages.append(assistant(answer))
    assert conversations_of(tmp_path, *requests) == [0, 1] * 5


@pytest.mark.parametrize("answer", ["Done.", "Done. Is there anything else that I can do?"])
def test_a_stock_exchange_joins_no_two_conversations(tmp_path, answer):
    stock = [user("yes"), assistant(answer), user("thanks")]
    alice = ([system("You serve Alice."), user("yes")], answer)
    carol = ([user("Pay it?"), assistant("Really?"), user("yes")], answer)
    bob = ([system("You serve Bob."), user("Delete it?"), assistant("Sure?"), *stock], "Bye.")
    assert conversations_of(tmp_path, alice, carol, bob) == [0, 1, 2]


def test_an_answer_that_many_got_shows_nothing_by_itself(tmp_path):
    refusal = "I am sorry, but I cannot help with that."
    lone = [([user(question)], refusal) for question in ("One?", "Two?")]
    later = ([user("Three?"), assistant(refusal), user("Why not?")], "Because.")
    assert conversations_of(tmp_path, *lone, later) == [0, 1, 2]


def test_examples_that_end_as_the_answers_do_join_nothing(tmp_path):
    label = "The sentiment of this review is positive."
    for shots in (1, 2):
        examples = [user("Good."), assistant(label), user("Fine."), assistant(label)][: 2 * shots]
        requests = [([*examples, user(f"Review {number}")], label) for number in range(3)]
        assert conversations_of(tmp_path, *requests) == [0, 1, 2]


def test_single_requests_push_out_no_conversation(tmp_path):
    second = [user("a"), assistant("b"), user("c")]
    begun = [([user("a")], "b"), (second, "d"), ([user("x")], "y", "named")]
    lone = [([user(f"lone {number}")], "z") for number in range(50)]
    later = [([*second, assistant("d"), user("e")], "f"), ([user("z")], "y", "named")]
    assert conversations_of(tmp_path, *begun, *lone, *later, most=5)[-2:] == [0, 1]


def test_examples_wait_for_no_replica(tmp_path, monkeypatch):
    async def ask():
        known = Conversations(tmp_path, 100, 3600)
        known.journal.has_company = True
        monkeypatch.setattr(asyncio, "sleep", lambda _: pytest.fail("it waited"))
        return await take_turn(known, [user("Good."), assistant("+"), user("Bad.")], "-")

    assert asyncio.run(ask()).number == 0


# The journal.


def test_a_long_journal_is_read_once_and_in_pages_before_serving(rig, monkeypatch):
    rig.start(ALWAYS_SMALL)
    for number in range(5):
        rig.chat("hello", {"x-regime-session": str(number)})
        rig.run(rig.state.conversations.journal.close())
    rig.stop()
    read_page = ConversationJournal._read_page
    pages = []

    def slowly(journal):
        time.sleep(0.02)
        pages.append(read_page(journal))
        return pages[-1]

    monkeypatch.setattr(ConversationJournal, "_read_page", slowly)
    monkeypatch.setattr("regime.gateway.journal._PAGE_BYTES", 1)
    monkeypatch.setattr("regime.gateway.journal._PATIENCE", 0.01)
    rig.start(ALWAYS_SMALL)
    rig.chat("again", {"x-regime-session": "4"})
    assert in_order(rig)[-1]["turn"] == 1
    numbers = [batch.number for page in pages for batch in page]
    assert max(map(len, pages)) == 1
    assert len(numbers) == len(set(numbers)) >= 5


def test_a_stalled_disk_gets_one_read_at_a_time(tmp_path, monkeypatch):
    reads = []
    disk = threading.Event()

    def stalled(_):
        reads.append(None)
        disk.wait()
        return []

    async def reads_while_stalled():
        journal = ConversationJournal(tmp_path, 3600, print)
        for _ in range(5):
            await journal.catch_up()
        count = len(reads)
        disk.set()
        await journal.read_all()
        return count

    monkeypatch.setattr(ConversationJournal, "_read_page", stalled)
    monkeypatch.setattr("regime.gateway.journal._PATIENCE", 0.01)
    assert asyncio.run(reads_while_stalled()) <= 1


def test_a_damaged_journal_is_shown_and_stops_nothing(rig):
    (rig.folder / "log").mkdir()
    (rig.folder / "log/conversations-1.sqlite").write_bytes(b"not a database" * 100)
    rig.start(ALWAYS_SMALL)
    assert rig.chat().status == 200
    assert rig.metrics()["log_failing"]
