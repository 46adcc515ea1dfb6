"""The labelling page in a browser, serving a plain frame with no project."""

import base64
import errno
import io
import json
import os
import re
import shutil
import threading

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import make_server

from regime import InputError
from regime.audit import exchange, labels
from regime.audit.conversation import of_item
from regime.audit.page import LOOPBACK, create_app
from regime.audit.parts import as_text, prose
from regime.audit.scale import RISK, Grade, Scale

ITEMS = pd.DataFrame({"key": list("abc"), "question": ["q1", "q2", "q3"], "answer": "yes"})
JUDGED = ITEMS.assign(label=["", "", "grounded"], risk=[0.2, None, 0.0])


@pytest.fixture(scope="module")
def tab():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 390, "height": 700})
        tab.on("dialog", lambda dialog: dialog.accept())
        yield tab
        browser.close()


class Desk:
    """A tab, and one address whose server can be replaced."""

    def __init__(self, tab, folder):
        self.tab, self.folder = tab, folder
        self.server = make_server(LOOPBACK, 0, lambda *call: self.app(*call), threaded=True)
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def serve(self, items=ITEMS, annotator="ann", mode="blind", scale=RISK, folder=None):
        folder = folder or self.folder
        self.app = create_app(items, self.folder, folder, "Be strict.", annotator, mode, scale)

    def open(self, *arguments, **options):
        self.serve(*arguments, **options)
        self.tab.goto(f"http://{LOOPBACK}:{self.server.port}/")
        self.shows("place", "Item")

    def shows(self, name, text):
        expect(self.tab.locator(f"#{name}")).to_be_visible(timeout=30_000)
        expect(self.tab.locator(f"#{name}")).to_contain_text(text, timeout=30_000)

    def press(self, key, then):
        self.tab.keyboard.press(key)
        self.shows(*(("place", f"Item {then}") if isinstance(then, int) else then))

    def stored(self, *columns):
        return labels.current(self.folder).sort_values("key")[list(columns)].to_numpy().tolist()


@pytest.fixture
def desk(tab, tmp_path):
    desk, errors = Desk(tab, tmp_path), []

    def record(error):
        errors.append(error)

    tab.on("pageerror", record)
    yield desk
    tab.remove_listener("pageerror", record)
    desk.server.shutdown()
    assert not errors


def test_a_note_is_saved_however_it_is_left(desk, tab):
    desk.open()
    desk.press("1", 2)
    tab.keyboard.type("nnot sure yet")
    tab.click("#back")
    desk.shows("place", "Item 1")
    with tab.expect_response("**/label"):
        tab.keyboard.type("nsee 2\n")
    assert desk.stored("key", "label", "note") == [["a", "grounded", "see 2"]]

    tab.reload()
    desk.shows("place", "Item 2")
    expect(tab.locator("#note")).to_have_value("not sure yet")
    tab.fill("#note", "sure")
    tab.click("[data-label=contradicted]")
    desk.shows("place", "Item 3")
    assert desk.stored("label", "note")[1] == ["contradicted", "sure"]

    tab.fill("#note", "closing")
    with tab.expect_response("**/label"):
        leaving = "dispatchEvent(new Event('beforeunload', {cancelable: true}))"
        assert tab.evaluate(leaving) is False
    assert labels.history(desk.folder)["note"].iloc[-1] == "closing"


def test_an_old_tab_saves_only_as_what_it_shows(desk):
    desk.open()
    for other in ({"annotator": "bo"}, {"mode": "review"}, {"folder": desk.folder / "other"}):
        desk.serve(**other)
        with desk.tab.expect_response("**/label") as reply:
            desk.press("1", ("problem", "this tab is from an earlier run"))
        assert reply.value.status == 409
        reply.value.finished()
        desk.tab.wait_for_function("() => !turning")
    assert not list(desk.folder.rglob("*.jsonl"))
    desk.serve()
    desk.press("1", 2)
    assert desk.stored("annotator", "mode") == [["ann", "blind"]]


def test_neither_space_nor_a_double_click_labels_the_next_item(desk, tab):
    desk.open()
    tab.click("[data-label=grounded]")
    desk.shows("place", "Item 2")
    tab.keyboard.press("Space")
    tab.keyboard.press("Enter")
    tab.mouse.down(click_count=2)
    tab.mouse.up(click_count=2)
    tab.wait_for_function("() => !turning")
    tab.focus("[data-label=contradicted]")
    desk.press("Space", 3)
    tab.keyboard.press("Space")
    tab.wait_for_function("() => !turning")
    assert desk.stored("label") == [["grounded"], ["contradicted"]]


def test_review_shows_any_risk_and_what_it_showed_is_not_asked_blind(desk):
    desk.open(JUDGED, mode="review")
    desk.shows("judge", "The judge said: risk 0.2")
    desk.press("1", ("judge", "The judge said: unscored"))
    desk.open(JUDGED)
    desk.shows("question", "q3")
    desk.shows("left-out", "review: 2")
    desk.open(JUDGED, annotator="bo")
    desk.shows("count", "0 of 3")
    desk.open(JUDGED, mode="review")
    desk.shows("place", "Item 2")


def test_a_full_disk_and_a_torn_line_are_named(desk, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    desk.open()
    desk.press("1", 2)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        desk.press("2", ("problem", "No space left on device"))
    assert desk.stored("key") == [["a"]]
    desk.press("2", 3)

    file = desk.folder / "labels/ann.jsonl"
    file.write_bytes(file.read_bytes()[:-20])
    desk.tab.reload()
    desk.shows("problem", "ann.jsonl, line 2: is cut short")
    with pytest.raises(InputError, match="delete that line"):
        desk.serve()


def test_arabic_reads_from_the_right_even_after_a_latin_word(desk, tab):
    desk.open(ITEMS.assign(answer="Python هي لغة برمجة\nكتاب means a book"))
    starts = tab.evaluate(
        """() => [...document.querySelectorAll("#answer .line")].map((line) => {
          const left = (at) => {
            const range = new Range();
            range.setStart(line.firstChild, at), range.setEnd(line.firstChild, at + 1);
            return range.getBoundingClientRect().left;
          };
          return left(0) > left(8) ? "right" : "left";
        })"""
    )
    assert starts == ["right", "left"]


def test_a_long_answer_is_plain_and_starts_at_its_top_with_the_buttons_in_view(desk, tab):
    Image.new("RGB", (900, 600)).save(desk.folder / "wide.png")
    desk.open(ITEMS.assign(answer="word " * 800 + "x" * 200, image="wide.png"))
    expect(tab.locator("#image")).to_have_js_property("naturalWidth", 900)
    expect(tab.locator("#answer")).to_have_css("font-weight", "400")
    expect(tab.locator("#choices")).to_be_in_viewport(ratio=1)
    assert tab.evaluate("scrollTo(0, 900), [scrollY, document.body.scrollWidth]") == [900, 390]
    tab.evaluate("scrollTo(0, document.body.scrollHeight)")
    expect(tab.locator("#more")).to_be_hidden()
    desk.press("1", 2)
    assert tab.evaluate("scrollY") == 0
    desk.shows("more", "More to read")


def test_keys_work_on_any_layout_and_the_end_has_a_way_back(desk, tab):
    desk.open()
    for key, code, then in (("ы", "KeyS", "Item 2"), ("é", "Digit2", "Item 3")):
        tab.dispatch_event("body", "keydown", {"key": key, "code": code})
        desk.shows("place", then)
    desk.press("3", ("done", "All done"))
    tab.click("#back")
    desk.shows("place", "Item 3")
    desk.press("ArrowLeft", 2)
    expect(tab.locator("[aria-pressed=true]")).to_contain_text("unverifiable")
    desk.press("ArrowRight", 3)
    assert desk.stored("label") == [["skip"], ["unverifiable"], ["contradicted"]]


def test_the_page_asks_any_question(desk):
    scale = Scale("correct", "Is it right?", (Grade("right", "y", 1), Grade("wrong", "x", 0)))
    desk.open(scale=scale)
    desk.shows("asks", "Is it right?")
    desk.tab.keyboard.press("1")
    desk.press("x", 2)
    desk.press("y", 3)
    assert labels.current(desk.folder, scale)["correct"].tolist() == [0, 1]
    with pytest.raises(InputError, match="'wrong' is not one of grounded"):
        labels.current(desk.folder)


def call(name, ident, **arguments):
    return {"id": ident, "function": {"name": name, "arguments": json.dumps(arguments)}}


def held(media, data):
    return f"data:{media};base64,{base64.b64encode(data).decode()}"


def chat():
    Image.new("RGB", (30, 20)).save(picture := io.BytesIO(), "png")
    attached = [
        {"type": "text", "text": "<b>Weather?</b>\n```py\nx = 1\n```\nUse `metric`."},
        *[{"type": "image_url", "image_url": {"url": held("image/png", picture.getvalue())}}] * 2,
        {"type": "image_url", "image_url": {"url": "https://example.org/far.png"}},
        {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}},
        {"type": "file", "file": {"filename": "a.txt", "file_data": held("text/plain", b"inside")}},
        {"type": "file", "file": {"filename": "a.svg", "file_data": held("image/svg+xml", b"<")}},
        {"type": "file", "file": {"file_id": "file-7"}},
    ]
    calls = [call("weather", "call_1", city="Oslo"), call("weather", "call_2", city="Rome")]
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "assistant", "content": None, "refusal": "Not that."},
        {"role": "user", "content": attached},
        {"role": "assistant", "content": "Checking.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "call_2", "content": "hot"},
        {"role": "tool", "tool_call_id": "call_1", "content": "cold"},
    ]
    tool = {"name": "weather", "description": "Today's.", "parameters": {"type": "object"}}
    request = {"model": "secret", "messages": messages, "tools": [{"function": tool}]}
    request["response_format"] = {"type": "json_object"}
    reply = {
        "message": {"content": "Once more.", "tool_calls": [call("weather", "c", city="Bern")]}
    }
    return ITEMS.head(1).assign(
        request=[request], replies=[[reply]], answer='weather({"city": "Bern"})'
    )


def test_the_page_shows_all_that_the_model_saw_and_said(desk, tab):
    fetched = []
    tab.on("request", note := lambda request: fetched.append(request.url))
    desk.open(chat())
    tab.remove_listener("request", note)
    in_order = (
        "System.*Be brief.*Refuses.*Not that.*<b>Weather.*far.png"
        ".*inside.*a.svg.*file-7.*Checking.*Oslo.*cold.*Rome.*hot.*Answer to label.*Once more.*Bern"
        ".*json_object.*Tool weather.*Today's"
    )
    shown = tab.inner_text("#item")
    assert re.search(in_order, shown, re.S) and not re.search("secret|call_1|Read as", shown)
    for code in ("x = 1", "`metric`"):
        expect(tab.get_by_text(code).last).to_have_css("font-family", re.compile("monospace"))
    expect(tab.locator("#question img").nth(1)).to_have_js_property("naturalWidth", 30)
    assert tab.locator("audio").count() == 1 and not any("example.org" in url for url in fetched)
    svg = tab.request.get(tab.get_by_text("a.svg").evaluate("link => link.href"))
    assert svg.headers["content-type"] == "application/octet-stream"


@pytest.mark.parametrize(
    "odd",
    [
        {"tools": ["search"]},
        {"messages": [{"role": "assistant", "function_call": "search"}]},
        {"messages": [{"role": "tool", "content": {"search": 1}}]},
        {"messages": [{"role": "x", "function_call": {"arguments": "[" * 3000 + "search"}}]},
        {"messages": [{"role": "x", "function_call": {"arguments": '{"search":1,"search":2}'}}]},
    ],
)
def test_an_odd_request_is_shown_as_it_is(odd):
    request = {"model": "secret", "messages": []} | odd
    item = labels.as_items(ITEMS.head(1).assign(request=[request])).iloc[0]
    shown = "".join(map(as_text, of_item(item)))
    assert shown.count("search") == str(odd).count("search") and "secret" not in shown


def test_a_sheet_holds_the_conversation_too(tmp_path):
    exchange.export(chat(), tmp_path, "", tmp_path / "sheet.csv")
    whole = pd.read_csv(tmp_path / "sheet.csv")["conversation"][0]
    assert re.search("Oslo.*cold.*Once more.*Today's", whole, re.S)


@given(st.text(st.sampled_from("`~\n {}a;)-")))
def test_setting_code_apart_loses_no_character(text):
    assert "".join("".join(part.text for part in prose(text)).split()) == "".join(text.split())


@pytest.mark.parametrize("key", ["PageDown", "Space"])
def test_paging_shows_every_line(desk, tab, key):
    prompt = "\n".join(f"rule {n} of the system prompt" for n in range(60))
    request = {"messages": [{"role": "system", "content": prompt}]}
    answer = "\n".join(f"line {n}" for n in range(60))
    desk.open(ITEMS.assign(answer=answer, request=[request] * len(ITEMS)))
    readable = """() => [...document.querySelectorAll("#question .line, #answer .line")].filter((line) => {
      const { left, top, bottom } = line.getBoundingClientRect();
      return [top + 2, bottom - 2].every((y) => line.contains(document.elementFromPoint(left + 2, y)));
    }).map((line) => line.textContent.trim())"""
    seen = set()
    for _ in range(10):
        seen |= set(tab.evaluate(readable))
        tab.keyboard.press(key)
    assert len(seen) == 120

    desk.press("1", 2)
    expect(tab.locator("#question")).not_to_contain_text("rule 59")
    tab.get_by_text("The same as on item 1").click()
    desk.shows("question", "rule 59")


def test_any_label_can_be_found_and_changed(desk, tab):
    desk.open()
    desk.press("1", 2)
    desk.press("/", ("rows", "q1"))
    expect(tab.locator("#done")).to_be_hidden()
    tab.keyboard.press("3")  # no item is in view, so it labels none
    desk.press("ArrowLeft", 2)
    desk.press("2", 3)
    desk.press("2", ("done", "All done"))
    tab.keyboard.type("/q2")
    expect(tab.locator("#rows button")).to_have_count(1)
    tab.click("#rows button")
    desk.shows("place", "Item 2")
    desk.press("3", 3)
    assert desk.stored("label") == [["grounded"], ["contradicted"], ["unverifiable"]]


def test_a_stale_tab_loses_no_label_and_no_note(desk, tab):
    desk.open()
    elsewhere = desk.app.test_client()
    for key in "ab":
        sent = {"key": key, "label": "contradicted", "note": f"about {key}"}
        elsewhere.post("/label", json=sent, headers={"Origin": "http://localhost"})
    with tab.expect_response("**/label"):
        tab.keyboard.type("nunsure\n")
    tab.wait_for_function("() => noted.includes('about a')")
    desk.press("s", 3)
    desk.shows("notice", "labelled item 1 contradicted, which stands")
    sent = {"key": "c", "note": "theirs"}
    elsewhere.post("/label", json=sent, headers={"Origin": "http://localhost"})
    tab.keyboard.type("nmine\n")
    desk.press("1", ("done", "All done"))
    assert desk.stored("label", "note") == [
        ["contradicted", "about a | unsure"],
        ["contradicted", "about b"],
        ["grounded", "theirs | mine"],
    ]


def test_a_note_is_saved_while_it_is_still_being_typed(desk, tab):
    desk.open()
    with tab.expect_response("**/label"):
        tab.keyboard.type("nhalf a thought")
    assert labels.history(desk.folder)["note"].iloc[-1] == "half a thought"
