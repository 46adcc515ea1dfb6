"""Storing labels, and exchanging them with sheets and Label Studio."""

import csv
import io
import json

import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.printed import numbers_in

from regime import InputError
from regime.audit import exchange, labels
from regime.audit.page import merged
from regime.audit.scale import Grade, Scale
from regime.report.audits import about_import
from regime.spreadsheets import inert

ITEMS = pd.DataFrame({"key": ["a", "-1"], "question": "q", "answer": "yes"})


def label(name, note="", key="a", **more):
    return labels.Label(
        key=key, id="", answer="yes", label=name, note=note, annotator="ann", **more
    )


def latest(folder):
    return labels.current(folder)[["label", "note"]].to_numpy().tolist()


def studio_export(path, *annotations):
    """Each annotation of item a is (completed_by, label, day)."""
    done = [
        {
            "completed_by": user,
            "updated_at": f"2025-01-0{day}T00:00:00Z",
            "result": [{"from_name": "label", "value": {"choices": [name]}}],
        }
        for user, name, day in annotations
    ]
    path.write_text(json.dumps([{"data": {"key": "a"}, "annotations": done}]))
    return path


def test_a_write_that_runs_out_of_room_leaves_the_file_as_it_was(tmp_path):
    resource = pytest.importorskip("resource")
    labels.append(tmp_path, [label("grounded")])
    before, limits = labels.history(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"ann\.jsonl"):
            labels.append(tmp_path, [label("skip", key=str(n)) for n in range(20)])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert labels.history(tmp_path).equals(before)


def test_an_old_sheet_undoes_no_correction_unless_asked(tmp_path):
    def bring(*said, **options):
        read = [label(*said)]
        labels.append(tmp_path, labels.news(labels.history(tmp_path), read, **options))
        return " ".join(about_import(exchange.count_imported(read, labels.history(tmp_path))))

    assert bring("grounded") == ""
    labels.append(tmp_path, [label("contradicted", "looked again")])
    assert "1 were corrected since" in bring("grounded")
    assert latest(tmp_path) == [["contradicted", "looked again"]]
    bring("grounded", "a new note")
    assert latest(tmp_path) == [["contradicted", "a new note"]]
    assert bring("unverifiable") == "" and latest(tmp_path) == [["unverifiable", "a new note"]]
    assert bring("grounded", overwrite=True) == "" and latest(tmp_path)[0][0] == "grounded"
    labels.append(tmp_path, [label("", mode="review")])
    assert "1 were seen in review" in bring("grounded")


@given(st.text("a=+-@ \t\r\n,\"'"))
@example("a\r=1+1")
def test_inert_text_stays_one_cell_and_starts_no_formula(text):
    written = pd.DataFrame({"key": ["k"], "text": [inert(text)]}).to_csv(index=False)
    _, (_, cell) = csv.reader(io.StringIO(written, newline=""))
    assert not cell.lstrip().startswith(tuple("=+-@"))
    assert cell.split() in (text.split(), f"'{text}".split())


def test_label_studio_users_are_annotators_of_their_own(tmp_path):
    def read(path, annotator="team", **options):
        found, _ = exchange.read_labels(path, ITEMS, annotator, **options)
        return {one.annotator: one.label for one in found}

    two = studio_export(
        tmp_path / "two.json", (1, "grounded", 3), (1, "skip", 1), ({"id": 2}, "contradicted", 2)
    )
    assert read(two) == {"team-1": "grounded", "team-2": "contradicted"}
    assert read(two, "ana", users={"2": "bo"}) == {"ana": "grounded", "bo": "contradicted"}
    with pytest.raises(InputError, match=r"--user NUMBER=NAME .* 1 \(1 labels\), 2"):
        read(two, "")
    with pytest.raises(InputError, match="has no labels by user 7"):
        read(two, users={"7": "bo"})

    # One person under two names would count twice, and agree with themselves.
    one = studio_export(tmp_path / "one.json", (2, "grounded", 1))
    assert list(read(one)) == ["team"] and list(read(one, taken={"team-2"})) == ["team-2"]
    with pytest.raises(InputError, match="team has labels already"):
        read(two, taken={"team"})

    unknown = studio_export(tmp_path / "who.json", (None, "grounded", 1), (None, "skip", 2))
    with pytest.raises(InputError, match="labelled both"):
        read(unknown)


def test_exports_take_any_scale_and_keep_images_of_one_name_apart(tmp_path):
    scale = Scale("correct", "Is it right?", (Grade("right", "y", 1), Grade("wrong", "x", 0)))
    for side in "lr":
        (tmp_path / side).mkdir()
        (tmp_path / side / "a b.png").write_text(side)
    items, sheet = ITEMS.assign(image=["l/a b.png", "r/a b.png"]), tmp_path / "s.csv"
    guide = exchange.export(items, tmp_path, "", sheet, scale)[1].read_text()
    assert "Is it right?" in guide and "right, wrong, skip" in guide
    rows = pd.read_csv(sheet)
    assert [(tmp_path / image).read_text() for image in rows["image"]] == ["l", "r"]
    rows.assign(label=["Y", "wrong"]).to_csv(sheet, index=False)
    labels.append(tmp_path, exchange.read_labels(sheet, items, "ann", scale)[0])
    assert labels.current(tmp_path, scale).set_index("key")["correct"].to_dict() == {
        "a": 1,
        "-1": 0,
    }

    tasks, config, _ = exchange.export(items, tmp_path, "", tmp_path / "t.json", scale)
    assert '<Choice value="wrong" hotkey="x"/>' in config.read_text()
    assert "t-images/1-a%20b.png" in tasks.read_text()


@pytest.mark.parametrize("grade", [("skip", "2"), ("bad", "1"), ("bad", "s"), ("Bad", "2")])
def test_a_scale_whose_keys_or_labels_clash_is_refused(grade):
    with pytest.raises(InputError, match="scale x"):
        Scale("x", "?", (Grade("good", "1", 1), Grade(*grade, 0)))


def test_items_need_their_columns_and_keys_of_their_own():
    with pytest.raises(InputError, match="no column answer"):
        labels.as_items(ITEMS.drop(columns="answer"))
    with pytest.raises(InputError, match="the key 'a'"):
        labels.as_items(ITEMS.assign(key="a"))


def test_a_row_with_only_a_note_keeps_it_and_undoes_nothing(tmp_path):
    def bring(*rows):
        sheet = tmp_path / "sheet.csv"
        pd.DataFrame(rows, columns=["key", "label", "note"]).to_csv(sheet, index=False)
        read, blank = exchange.read_labels(sheet, ITEMS, "ann")
        labels.append(tmp_path, labels.news(labels.history(tmp_path), read))
        return blank, " ".join(
            about_import(exchange.count_imported(read, labels.history(tmp_path)))
        )

    for _ in range(2):
        blank, remarks = bring(("a", "", "ask Bo"))
        assert blank == 1 and numbers_in(remarks) == [1] and "no label" in remarks
    assert labels.history(tmp_path)["note"].tolist() == ["ask Bo"] and latest(tmp_path) == []
    bring(("a", "grounded", ""))
    assert latest(tmp_path) == [["grounded", "ask Bo"]]
    bring(("a", "grounded", "one"), ("a", "", "two"))
    assert latest(tmp_path) == [["grounded", "one | two"]]
    labels.append(tmp_path, [label("contradicted", mode="review")])
    bring(("a", "", "three"))
    assert latest(tmp_path) == [["grounded", "one | two"], ["contradicted", "three"]]
    with pytest.raises(InputError, match="'z' is no sampled answer"):
        bring(("z", "", "lost"))


def test_spellings_of_one_name_are_one_annotator(tmp_path):
    (tmp_path / "labels").mkdir()
    for name, grade in (("Cy ", "grounded"), ("cy", "contradicted")):
        line = label(grade).model_copy(update={"annotator": name})
        (tmp_path / f"labels/{name}.jsonl").write_text(labels.as_lines([line]))
    standing = labels.current(tmp_path)
    assert standing[["annotator", "label"]].to_numpy().tolist() == [["Cy", "contradicted"]]
    assert labels.agreement(standing) == []
    old_sheet = [label("grounded").model_copy(update={"annotator": "CY"})]
    assert labels.news(labels.history(tmp_path), old_sheet) == []
    labels.append(tmp_path, old_sheet)
    assert len(list((tmp_path / "labels").iterdir())) == 2


@pytest.mark.parametrize(
    ("stored", "was", "sent", "kept"),
    [
        ("no", "", "cannot see", "no | cannot see"),
        ("theirs | mi", "mi", "mine", "theirs | mine"),
        ("theirs | mine", "mine", "", "theirs"),
        ("same", "", "same", "same"),
    ],
)
def test_a_tab_changes_only_the_note_that_it_has_seen(stored, was, sent, kept):
    after = merged({"label": "", "note": stored}, {"label": "", "note": was}, {"note": sent})
    assert after["note"] == kept
