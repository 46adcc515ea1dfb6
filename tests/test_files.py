"""What tables, importers and logs share: encodings, damaged lines and limits."""

import gzip
import json
import shutil
import tracemalloc
import zipfile

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from import_support import LOGS

from regime.errors import InputError
from regime.pipeline.prompting import TriedRubric
from regime.sources.records import Damaged, records
from regime.table import limits
from regime.table.outcomes import load_outcomes
from regime.table.reading import read_table

pytest_plugins = ["import_support"]

ROWS = [{"id": str(n), "question": f"Où est le café de Zoé {n} ?"} for n in range(6)]
LINES = [json.dumps(row, ensure_ascii=False).encode() for row in ROWS]
IN_A_LETTER = LINES[0].index(b"\xc3") + 1


def read(path, content, is_export=False):
    """Return a file's whole records, and the problems of its damaged lines."""
    path.write_bytes(content)
    every = list(records(path, lambda header: is_export))
    whole = [record for record in every if not isinstance(record, Damaged)]
    return whole, [record.problem for record in every if isinstance(record, Damaged)]


@pytest.mark.parametrize("name", ["log.jsonl", "log.json", "log.txt"])
def test_a_line_that_is_cut_anywhere_costs_that_line_alone(name, tmp_path):
    for length in range(1, len(LINES[0])):
        for place in (0, 3, 6):
            lines = [*LINES[:place], LINES[0][:length], *LINES[place:]]
            whole, problems = read(tmp_path / name, b"\n".join(lines))
            assert whole == ROWS and len(problems) == 1
            assert f"{name}: line {place + 1} " in problems[0]


@given(
    damage=st.sampled_from(
        [
            LINES[0].replace(b"\xa9", b""),  # JSON, but for half a letter
            LINES[0][:IN_A_LETTER] + LINES[1],  # its writer was killed, and started again
            b'[{"role": "user"}]}',  # the end of a line, as `tail -c` leaves
            b"\xff\x00\x81 binary",
            b'{"n": ' + b"9" * 5000 + b"}",
            b'{"deep": ' + b"[" * 5000,
            b"42",
        ]
    ),
    place=st.integers(0, len(LINES)),
    line_end=st.sampled_from([b"\n", b"\r\n", b"\r"]),
)
def test_so_does_any_other_damage(tmp_path_factory, damage, place, line_end):
    content = line_end.join([*LINES[:place], damage, *LINES[place:]])
    whole, problems = read(tmp_path_factory.getbasetemp() / "log.jsonl", content)
    assert (whole, len(problems)) == (ROWS, 1)


def test_joined_rotated_and_wide_logs_lose_nothing(tmp_path):
    path = tmp_path / "log.jsonl"
    assert read(path, b"".join(b"\xef\xbb\xbf" + line + b"\n" for line in LINES)) == (ROWS, [])
    assert read(path, b"\0" * 9000 + b"\n".join(LINES)) == (ROWS, [])
    for encoding in ("utf-16", "utf-16-le", "utf-16-be"):
        whole, problems = read(path, b"\n".join(LINES).decode().encode(encoding)[:-1])
        assert (whole, len(problems)) == (ROWS[:-1], 1)


def test_a_packed_log_that_is_cut_short_keeps_its_first_lines(tmp_path):
    packed = gzip.compress(b"\n".join(LINES), compresslevel=0)
    whole, (problem,) = read(tmp_path / "log.jsonl.gz", packed[:-20])
    assert whole == ROWS[:-1] and "ends early, in line 6" in problem


def test_a_long_first_line_is_one_of_several(tmp_path):
    picture = {"image": "A" * 300_000}
    content = b"\n".join([json.dumps(picture).encode(), LINES[0][:9], *LINES])
    whole, problems = read(tmp_path / "log.jsonl", content)
    assert (whole, len(problems)) == ([picture, *ROWS], 1)


def test_a_damaged_row_of_an_export_costs_that_row_alone(tmp_path):
    rows = [f'{row["id"]},"{row["question"]}"'.encode() for row in ROWS]
    damaged = [b"7", b'8,"caf\xc3"', b"9,a,b"]
    content = b"\r".join([b"id,question", *rows[:2], *damaged, *rows[2:], b'10,"cut'])
    whole, problems = read(tmp_path / "log.csv", content, is_export=True)
    assert whole == ROWS
    assert [problem.split(": line ")[1].split()[0] for problem in problems] == ["4", "5", "6", "11"]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_sheet_of_questions_may_have_any_line_ends_and_long_cells(line_end, tmp_path):
    questions = ["word " * 30_000, "Why?"]
    content = line_end.join(["question,answer", *(f"{question},1" for question in questions)])
    whole, _ = read(tmp_path / "q.csv", content.encode())
    assert [row["question"] for row in whole] == questions


@pytest.mark.parametrize(
    ("encoding", "prose"),
    [
        ("cp1252", "Où est la gare ?|Peut-on être à l'heure ?|Qui a écrit ce poème ?"),
        ("cp1252", "¿Cuál es la capital de España?|¿Cuántos años tiene?|¿Qué día es mañana?"),
        ("cp1252", "What does a £5 note buy?|Is it naïve to think so?|What’s a piñata?"),
        ("cp1250", "Jaká je nejdelší řeka?|Kolik měsíců má rok?|Kde leží Plzeň?"),
        ("cp1250", "Ile miesięcy ma rok?|Kiedy będzie pociąg?|Gdzie leży Łódź?"),
        ("cp1251", "Какая река самая длинная?|Сколько месяцев в году?"),
        ("cp932", "日本で一番長い川はどこですか|一年は何か月ですか"),
        ("gbk", "中国最长的河流是哪一条|一年有几个月"),
    ],
)
def test_questions_and_rubrics_are_read_in_the_code_page_of_their_language(
    encoding, prose, tmp_path
):
    questions = prose.split("|")
    text = "question;answer\r\n" + "".join(f"{question};1\r\n" for question in questions)
    (tmp_path / "q.csv").write_bytes(text.encode(encoding))
    notes = []
    assert [
        row["question"] for row in records(tmp_path / "q.csv", lambda _: False, notes)
    ] == questions
    assert "q.csv: The file is not Unicode" in notes[0]
    for saved_as in (encoding, "utf-8-sig", "utf-16"):
        (tmp_path / "rubric.md").write_text("\n".join(questions), saved_as, newline="\r\n")
        assert TriedRubric.of("rubric.md", tmp_path, "").text == "\n".join(questions)


@pytest.mark.parametrize("is_export", [True, False])
def test_a_space_after_each_comma_is_no_part_of_a_cell(is_export, tmp_path):
    whole, _ = read(tmp_path / "q.csv", b'id, question\n1, "Why, then?"\n2, How?', is_export)
    assert whole == [{"id": "1", "question": "Why, then?"}, {"id": "2", "question": "How?"}]
    whole, _ = read(tmp_path / "q.csv", b"id,question\n1,  indented\n2,How?", is_export)
    assert whole[0]["question"] == "  indented"


def test_documents_in_a_row_keep_long_numbers_and_name_the_line_of_a_fault(tmp_path):
    documents = "\n".join(json.dumps({"id": 2**70 + n}, indent=1) for n in range(2))
    whole, _ = read(tmp_path / "log.json", documents.encode())
    assert whole == [{"id": 2**70}, {"id": 2**70 + 1}]
    with pytest.raises(InputError, match="line 6 is not JSON"):
        read(tmp_path / "log.json", documents.encode()[:-1])


def test_one_name_in_two_spellings_is_joined_or_pointed_out(imported, tmp_path):
    (tmp_path / "t.csv").write_text(
        "id,model,correct\n1,Zo\u00e9,1\n2,Zoe\u0301,0\n1,b,1\n2,b,1\n", "utf-8"
    )
    assert imported("long", "t.csv")[0]["Zo\u00e9.correct"].tolist() == [1, 0]
    table = pd.DataFrame({"a.correct": 1, "b.correct": 0, "input.topic": ["law", "Law.", "art"]})
    assert any("has both 'law' and 'Law.'" in note for note in load_outcomes(table).notes)


def test_a_table_that_is_not_unicode_shows_how_it_was_read(tmp_path):
    # Its first letters are those of a bitmap file.
    text = "BM25.correct,b.correct,input.city\n" + "1,0,Oslo\n" * 50 + "0,1,São Paulo\n"
    (tmp_path / "t.csv").write_text(text, "utf-8")
    assert not any("Unicode" in note for note in load_outcomes(tmp_path / "t.csv").notes)
    (tmp_path / "t.csv").write_text(text.replace("BM25", "a"), "cp1252")
    outcomes = load_outcomes(tmp_path / "t.csv")
    assert outcomes.signals["input.city"].iloc[-1] == "São Paulo"
    assert "Windows-1252" in outcomes.notes[0] and "São Paulo" in outcomes.notes[0]


def test_importers_skip_and_count_a_damaged_line(imported, refused, tmp_path):
    shutil.copytree(LOGS / "lm-eval" / "choice", tmp_path / "choice")
    shutil.copy(LOGS / "promptfoo" / "results.jsonl", tmp_path)
    scores = [{"id": n, "model": m, "correct": n % 2} for n in range(4) for m in ("Zoé", "b")]
    pd.DataFrame(scores).to_json(tmp_path / "long.jsonl", orient="records", lines=True)
    for path, arguments in {
        next(tmp_path.glob("choice/small/samples*")): ["lm-eval", "choice", "--metric", "acc"],
        tmp_path / "results.jsonl": ["promptfoo", "results.jsonl"],
        tmp_path / "long.jsonl": ["long", "long.jsonl"],
    }.items():
        clean, _ = imported(*arguments)
        (tmp_path / "outcomes.parquet").unlink()
        path.write_bytes(LINES[0][:IN_A_LETTER] + b"\n" + path.read_bytes())
        table, output = imported(*arguments)
        (tmp_path / "outcomes.parquet").unlink()
        pd.testing.assert_frame_equal(table, clean)
        assert "1 damaged line was skipped: line 1 " in " ".join(output.split())
    (tmp_path / "long.jsonl").write_bytes(LINES[0] + b"\n{\n{\n")
    assert "most of its lines are damaged" in refused("long", "long.jsonl")


def refusal_and_peak(read_it):
    tracemalloc.start()
    try:
        with pytest.raises(InputError) as refusal:
            read_it()
        return str(refusal.value), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


ROW = b'{"a.correct": 1, "b.correct": 0}'
MANY = 500_000
TOO_LONG = {
    "t.jsonl": lambda: (ROW + b"\n") * MANY,
    "t.json": lambda: b"[" + b",".join([ROW] * MANY) + b"]",
    "t.csv": lambda: b"a.correct,b.correct\r" + b"1.000000000000000,0.000000000000\r" * MANY,
}


@pytest.mark.parametrize("name", [*TOO_LONG, "t.jsonl.gz", "t.csv.gz"])
def test_too_many_rows_are_refused_in_less_memory_than_the_file_takes(name, tmp_path, monkeypatch):
    content = TOO_LONG[name.removesuffix(".gz")]()
    (tmp_path / name).write_bytes(gzip.compress(content, 1) if ".gz" in name else content)
    (tmp_path / "small.csv").write_text("a,b\n1,2\n")
    read_table(tmp_path / "small.csv")  # which loads the libraries
    monkeypatch.setitem(limits.LIMITS, "rows", 1000)
    refusal, peak = refusal_and_peak(lambda: read_table(tmp_path / name))
    assert "more than 1,000 rows" in refusal and peak < len(content) / 3


def test_line_ends_and_braces_inside_cells_are_no_rows(tmp_path, monkeypatch):
    monkeypatch.setitem(limits.LIMITS, "rows", 3)
    table = pd.DataFrame({"id": list("abc"), "text": "{\n" * 50})
    table.to_csv(tmp_path / "t.csv", index=False)
    table.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    table.to_json(tmp_path / "t.json", orient="records")
    for path in tmp_path.iterdir():
        assert read_table(path).to_dict("list") == table.to_dict("list")


def test_what_unpacks_past_the_limit_is_never_held(refused, tmp_path, monkeypatch):
    filler = b"x" * 20_000_000
    for name in ("t.xlsx", "t.eval"):
        with zipfile.ZipFile(
            tmp_path / name, "w", zipfile.ZIP_DEFLATED, compresslevel=1
        ) as archive:
            archive.writestr("header.json", filler)
    pd.DataFrame({"text": [filler]}).to_parquet(tmp_path / "t.parquet", compression="zstd")
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(filler, 1))
    monkeypatch.setitem(limits.LIMITS, "bytes", 2_000_000)
    assert "unpacks to more than" in refused("inspect", "t.eval")
    for name in ("t.xlsx", "t.parquet", "t.csv.gz"):
        assert "unpacks to more than" in refused("long", name)
    refusal, peak = refusal_and_peak(lambda: list(records(tmp_path / "t.csv.gz", lambda _: False)))
    assert "unpacks to more than" in refusal and peak < len(filler) / 3


def test_a_line_past_the_limit_is_skipped_without_being_held(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LONGEST_LINE", 1000)
    content = gzip.compress(b"\n".join([*LINES, b"x" * 20_000_000, *LINES]), 1)
    read(tmp_path / "small.jsonl", LINES[0])  # which loads the libraries
    tracemalloc.start()
    whole, (problem,) = read(tmp_path / "log.jsonl.gz", content)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert whole == ROWS * 2 and "line 7 has over 1,000" in problem and peak < 5_000_000
