"""Against a real Label Studio, started here: REGIME_LABEL_STUDIO=/path/to/label-studio pytest -m live"""

import json
import os
import socket
import subprocess
import time
from contextlib import suppress

import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import TimeoutError as Timeout
from playwright.sync_api import expect

from regime.audit import exchange, labels
from regime.audit.scale import RISK

PROGRAM = os.environ.get("REGIME_LABEL_STUDIO")
pytestmark = [
    pytest.mark.live,
    pytest.mark.skipif(not PROGRAM, reason="REGIME_LABEL_STUDIO is not set"),
]
PATIENCE = 120_000  # milliseconds
ITEMS = pd.DataFrame(
    {
        "key": ["k1", "k2", "k3"],
        "question": ["Is it red?", "Is it <b>blue</b>?", "Does it cost $5?"],
        "answer": ["yes", "Python هي لغة برمجة", "no"],
        "image": ["red.png", "a & b.png", ""],
    }
)


@pytest.fixture
def address(tmp_path):
    """Of a new server on loopback, which reports to nobody and serves the files in `out`."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {
        "LOCAL_FILES_SERVING_ENABLED": "true",
        "LOCAL_FILES_DOCUMENT_ROOT": str(tmp_path / "out"),
        "BASE_DATA_DIR": str(tmp_path / "server"),
        "COLLECT_ANALYTICS": "false",
        "LATEST_VERSION_CHECK": "false",
        "SENTRY_DSN": "",
        "FRONTEND_SENTRY_DSN": "",
    }
    env = os.environ | {f"LABEL_STUDIO_{name}": value for name, value in settings.items()}
    env |= {"XDG_CONFIG_HOME": str(tmp_path), "XDG_DATA_HOME": str(tmp_path)}
    command = [
        PROGRAM,
        "start",
        "--no-browser",
        "--internal-host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    with subprocess.Popen(command, env=env, cwd=tmp_path) as server:
        try:
            for _ in range(900):
                assert server.poll() is None, "Label Studio has stopped"
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def signed_up(browser, address, name):
    context = browser.new_context(base_url=address)
    context.set_default_timeout(PATIENCE)
    # Its pages name other hosts, and its server would fetch the tips from one.
    context.route(
        lambda url: not url.startswith(f"{address}/") or "heidi-tips" in url,
        lambda route: route.abort(),
    )
    tab = context.new_page()
    tab.goto("/user/signup/")
    tab.fill("#email", f"{name}@example.org")
    tab.fill("#password", "for this test only")
    tab.select_option("#how_find_us", index=1)
    tab.get_by_role("button", name="Create Account").click()
    tab.wait_for_url(lambda url: "signup" not in url)
    return tab


def post(tab, path, content):
    reply = tab.request.post(f"/api/{path}", data=content, timeout=PATIENCE)
    assert reply.ok, reply.text()
    return reply.json()


def is_submission(request):
    return "/annotations" in request.url and request.method == "POST"


def test_two_users_label_an_export_with_local_images(address, page, tmp_path):
    widths = {"red.png": 64, "a & b.png": 48}
    for name, width in widths.items():
        Image.new("RGB", (width, 32), "red").save(tmp_path / name)
    tasks, config, images = exchange.export(
        ITEMS, tmp_path, "Judge by the <image> & no $more.", tmp_path / "out/tasks.json"
    )
    first, second = (signed_up(page.context.browser, address, name) for name in ("one", "two"))
    project = post(first, "projects/", {"title": "audit", "label_config": config.read_text()})["id"]
    post(first, "storages/localfiles/", {"project": project, "path": str(images)})
    post(first, f"projects/{project}/import", json.loads(tasks.read_bytes()))

    def label(tab, task, key, note=""):
        item = ITEMS.iloc[task - 1]
        tab.goto(f"/projects/{project}/data?task={task}")
        editor = tab.locator(".lsf-main-view")
        expect(editor.get_by_text(item["question"])).to_be_visible(timeout=PATIENCE)
        if item["image"]:
            image = editor.locator("img").first
            expect(image).to_have_js_property(
                "naturalWidth", widths[item["image"]], timeout=PATIENCE
            )
        if tab is second:  # or they would be editing the first user's annotation
            tab.get_by_role("button", name="Create an annotation").click()
            expect(tab.get_by_role("button", name="Submit")).to_be_visible(timeout=PATIENCE)
        chosen = editor.locator(f"input[name={RISK.choices[int(key) - 1]}]")
        # The editor shows a task before it heeds keys and buttons, so try until it sends the label.
        for _ in range(20):
            with suppress(AssertionError, Timeout):
                if not chosen.is_checked():
                    tab.keyboard.press(key)
                expect(chosen).to_be_checked()
                tab.get_by_placeholder("Note").fill(note)
                with tab.expect_request(is_submission, timeout=10_000) as sent:
                    tab.get_by_role("button", name="Submit").click(timeout=10_000)
                break
        else:
            pytest.fail(f"task {task} could not be submitted")
        assert sent.value.response().ok

    label(first, 1, "1")
    label(first, 2, "3", "not blue")
    label(first, 3, "4")
    label(second, 1, "1")
    label(second, 2, "2")

    done = tmp_path / "done.json"
    done.write_bytes(first.request.get(f"/api/projects/{project}/export?exportType=JSON").body())
    read, blank = exchange.read_labels(done, ITEMS, "", users={"1": "one", "2": "two"})
    labels.append(tmp_path, read)
    given = labels.current(tmp_path).sort_values(["annotator", "key"])
    assert given[["annotator", "key", "label", "note"]].to_numpy().tolist() == [
        ["one", "k1", "grounded", ""],
        ["one", "k2", "contradicted", "not blue"],
        ["one", "k3", "skip", ""],
        ["two", "k1", "grounded", ""],
        ["two", "k2", "unverifiable", ""],
    ]
    assert (blank, labels.agreement(given)[0]["agreed"]) == (0, 0.5)
