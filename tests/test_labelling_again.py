"""`regime label` reopens any label, knows an annotator by any spelling, and shows the rubric."""

from dataclasses import replace

import pandas as pd
import pytest
from support.monitor_logs import deploy, traffic, write

from regime.audit import labels
from regime.audit.page import create_app
from regime.audit.scale import CORRECT, Grade


@pytest.fixture
def label(cli, tmp_path, monkeypatch):
    """Run the command. Returns its page's client, if it opened one, and what it printed."""
    pages = []
    monkeypatch.setattr("regime.audit.page.serve", lambda page, *_, **__: pages.append(page))

    def run(*options):
        code, output, errors = cli("label", tmp_path / "gateway.yaml", *options)
        assert code == 0, errors
        return pages.pop().test_client() if pages else None, output + errors

    return run


def start(folder, requests, **settings):
    write(folder / "log", traffic(deploy(folder, **settings), requests))


def items(page):
    return page.get("/items").json["items"]


def give(page, item, label):
    sent = {"key": item["key"], "label": label, "was": {"label": item["label"]}}
    assert page.post("/label", json=sent, headers={"Origin": "http://localhost"}).status_code == 200


def test_a_label_of_any_finished_round_can_be_changed(label, tmp_path):
    start(tmp_path, 2)
    keys = []
    for spelling in ("Cy ", "cy"):
        page, _ = label("--annotator", spelling, "--size", 1)
        for item in items(page):
            give(page, item, "correct")
            keys.append(item["key"])
    page, printed = label("--annotator", "CY")
    assert page is None and "--annotator=CY --reopen" in printed
    assert "no label by bo" in label("--annotator", "bo", "--reopen")[1]

    page, _ = label("--annotator", "cy", "--reopen")
    assert [item["key"] for item in items(page)] == keys[2:] + keys[:2]
    give(page, items(page)[-1], "incorrect")
    standing = labels.current(tmp_path / "log/grades", CORRECT).set_index("key")
    assert standing["correct"][keys].tolist() == [1, 0, 1, 1]
    assert set(standing["annotator"]) == {"Cy"}
    assert len(list(tmp_path.glob("log/grades/round-*"))) == 2

    page, printed = label("--annotator", "cy", "--reopen", "--since", "2026-03-01T00:00:01")
    assert len(items(page)) == 2 and "Left out: 2 of your labels" in printed


def test_a_label_in_a_replicas_folder_can_be_changed(label, tmp_path):
    start(tmp_path, 1)
    page, _ = label("--annotator", "cy")
    give(page, items(page)[0], "correct")
    folders = [tmp_path / "log/grades", tmp_path / "log/replica/grades"]
    folders[1].parent.mkdir()
    folders[0].rename(folders[1])
    page, _ = label("--annotator", "cy", "--reopen")
    (item,) = items(page)
    assert item["label"] == "correct"
    give(page, item, "incorrect")
    assert labels.current(folders, CORRECT)["label"].tolist() == ["incorrect"]


def test_the_rubric_is_shown_where_answers_are_compared(label, tmp_path):
    start(tmp_path, 1, against="large")
    (tmp_path / "rubric.md").write_text("A refund needs a receipt.")
    page, _ = label("--rubric", tmp_path / "rubric.md")
    rubric = page.get("/items").json["rubric"]
    assert "reference" in rubric and "A refund needs a receipt." in rubric


def test_a_page_opens_beside_labels_of_a_wider_scale(tmp_path):
    wider = replace(CORRECT, grades=(*CORRECT.grades, Grade("superb", "3", 2)))
    line = {"key": "other", "id": "", "answer": "", "label": "superb", "annotator": "cy"}
    labels.append(tmp_path, [labels.Label.model_validate(line, context=wider)])
    frame = pd.DataFrame({"key": ["k"], "question": "q", "answer": "a"})
    app = create_app(frame, tmp_path, tmp_path, "", "cy", "blind", CORRECT, stored_scale=wider)
    assert len(app.test_client().get("/items").json["grades"]) == len(CORRECT.grades)
