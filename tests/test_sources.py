"""Production logs, training sets and tables of questions, however they are saved."""

import gzip
import json

import pandas as pd
import production_logs as logs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from regime import InputError
from regime.runtime import replies
from regime.runtime.scoring import normalise
from regime.sources.reading import read

USER, GOLD = {"role": "user", "content": "Double 2."}, {"role": "assistant", "content": "4"}
CALL = {"name": "count_stock", "arguments": '{"shelf": 1}'}


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def saved(folder, records, name="in.jsonl"):
    (folder / name).write_text(lines(records))
    return folder / name


def as_cells(records):
    cells = [
        {k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in r.items()}
        for r in records
    ]
    return pd.DataFrame(cells)


SAVES = {
    "crlf.jsonl": lambda path, rows: path.write_text(
        lines(rows) + "\n", "utf-8-sig", newline="\r\n"
    ),
    "wide.jsonl": lambda path, rows: path.write_text(lines(rows), "utf-16"),
    "list.json": lambda path, rows: path.write_text(json.dumps(rows), "utf-8-sig"),
    "list16.json": lambda path, rows: path.write_text(json.dumps(rows, indent=2), "utf-16"),
    "pretty.json": lambda path, rows: path.write_text(
        "\n".join(json.dumps(r, indent=1) for r in rows)
    ),
    "packed.jsonl.gz": lambda path, rows: path.write_bytes(gzip.compress(lines(rows).encode())),
    "cells.csv": lambda path, rows: as_cells(rows).to_csv(path, index=False),
    "pandas.csv": lambda path, rows: pd.json_normalize(rows).to_csv(path, index=False, sep=";"),
    "cells.xlsx": lambda path, rows: as_cells(rows).to_excel(path, index=False),
    "nested.parquet": lambda path, rows: pd.DataFrame(rows).to_parquet(path),
}


@pytest.mark.parametrize("shape", logs.SHAPES)
def test_a_log_gives_its_requests_with_their_tools_however_it_is_saved(tmp_path, shape):
    records = [record for n in range(12) for record in shape(n)]
    entries = read(saved(tmp_path, records), limit=5).entries
    for entry in entries:
        sent, said = logs.chat(int(entry.id.removeprefix("c-")))
        assert (entry.messages, entry.request, entry.answers) == (sent, {"tools": logs.TOOLS}, ())
        assert replies.answer(entry.reply["choices"][0]) == said["content"]
        assert entry.model == "large" and entry.reply["usage"]["completion_tokens"] == 30

    def gist(found):
        return [(e.id, e.messages, e.request, e.reply["usage"], e.seconds) for e in found]

    for name, save in SAVES.items():
        save(tmp_path / name, records)
        assert gist(read(tmp_path / name, limit=5).entries) == gist(entries), name


@pytest.mark.parametrize("shape", [logs.litellm, logs.batch])
def test_a_log_is_sampled_evenly_and_a_larger_limit_keeps_what_was_paid_for(tmp_path, shape):
    logs.write(path := tmp_path / "log.jsonl", shape, 3000)
    few, more = ({int(e.id[2:]) for e in read(path, limit=n).entries} for n in (200, 400))
    assert len(few) == 200 and few < more
    assert 1300 < sum(few) / 200 < 1700


def test_limit_takes_the_first_rows_of_a_table_of_questions(tmp_path):
    path = saved(tmp_path, [{"question": f"Q{n}"} for n in range(50)])
    assert [entry.id for entry in read(path, limit=3).entries] == ["1", "2", "3"]
    assert [entry.id for entry in read(path, limit=3, shuffle=True).entries] != ["1", "2", "3"]


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [USER, GOLD | {"weight": 1}]},
        {"Messages": json.dumps([USER, GOLD]), "label": True},
        {
            "messages": [
                own | {"content": [{"type": "text", "value": own["content"]}]}
                for own in (USER, GOLD)
            ]
        },
        {"instruction": "Double 2.", "input": "", "output": 4},
        {"conversations": [{"from": "human", "value": "Double 2."}, {"from": "gpt", "value": "4"}]},
        {"input": {"messages": [USER]}, "preferred_output": [GOLD], "non_preferred_output": []},
    ],
)
def test_a_gold_turn_is_the_reference_and_is_not_sent(tmp_path, record):
    (entry,) = read(saved(tmp_path, [record])).entries
    assert (entry.messages, entry.answers) == ([USER], ("4",))


def test_a_bad_example_is_neither_sent_nor_a_reference(tmp_path):
    found = read(saved(tmp_path, [{"messages": [USER, GOLD], "label": False}]))
    assert (found.entries[0].messages, found.entries[0].answers) == ([USER], ())
    assert "1 are marked as bad examples" in " ".join(found.notes)


def langchain(kind, **fields):
    return {"lc": 1, "id": ["langchain", "schema", "messages", kind], "kwargs": fields}


@pytest.mark.parametrize(
    "record",
    [
        {
            "messages": [
                USER,
                {"role": "assistant", "function_call": CALL},
                {"role": "function", "content": "7"},
            ],
            "functions": [logs.TOOL],
        },
        {
            "conversations": [
                {"from": "human", "value": "Double 2."},
                {
                    "from": "function_call",
                    "value": '{"name": "count_stock", "arguments": {"shelf": 1}}',
                },
                {"from": "observation", "value": "7"},
            ],
            "tools": json.dumps([logs.TOOL]),
        },
        {
            "run_type": "llm",
            "inputs": {
                "messages": [
                    [
                        langchain("HumanMessage", content="Double 2."),
                        langchain(
                            "AIMessage",
                            content="",
                            tool_calls=[{"name": "count_stock", "args": {"shelf": 1}, "id": "a"}],
                        ),
                        langchain("ToolMessage", content="7", tool_call_id="a"),
                    ]
                ]
            },
            "extra": {"invocation_params": {"tools": logs.TOOLS}},
        },
    ],
)
def test_older_forms_of_a_tool_loop_become_todays(tmp_path, record):
    (entry,) = read(saved(tmp_path, [record])).entries
    asked, called, result = entry.messages
    assert (asked, called["tool_calls"][0]["function"], entry.request) == (
        USER,
        CALL,
        {"tools": logs.TOOLS},
    )
    assert result == {"role": "tool", "content": "7", "tool_call_id": called["tool_calls"][0]["id"]}


def test_turns_of_one_conversation_share_a_group_and_like_openings_do_not(tmp_path):
    def turn(*said):
        roles = ("user", "assistant", "user")
        return {
            "messages": [{"role": r, "content": text} for r, text in zip(roles, said, strict=False)]
        }

    records = [turn("Hi", "Hello", f"Tell me about {n}") for n in range(3)] + [
        turn("Hi"),
        turn("Bye"),
    ]
    groups = [entry.group for entry in read(saved(tmp_path, records)).entries]
    assert groups[3] in groups[:3] and sum(map(bool, groups)) == 2


def test_all_that_a_log_does_not_give_is_counted(tmp_path):
    (good,) = logs.litellm(1)
    odd = [
        good | {"call_type": "aembedding"},
        good | {"id": "r", "messages": [{"role": "user", "content": "redacted-by-litellm"}]},
        good | {"id": "s", "model_parameters": {"tools": [{"type": "mcp", "server_url": "x"}]}},
        good | {"id": "m", "messages": [{"content": "whose?"}]},
    ]
    path = saved(
        tmp_path, [good, good, good | {"id": "2", "model_parameters": {"new_knob": 1}}, *odd]
    )
    path.write_text(path.read_text() + '{"id": "cut')
    found = read(path)
    assert len(found.entries) == 2 and list(found.counts.values()) == [1] * 6
    assert "model_parameters.new_knob" in found.unused


def test_another_shape_is_refused_with_its_fields_and_read_by_its_columns(tmp_path):
    path = saved(tmp_path, [{"job": {"text": "Double the number 2."}, "target": 4, "source": "x"}])
    with pytest.raises(
        InputError, match=r"(?s)job.text, target, source.*columns: \{question: job.text\}"
    ):
        read(path)
    with pytest.raises(InputError, match=r"has no field job\.txt"):
        read(path, {"question": "job.txt"})
    found = read(path, {"question": "job.text", "answer": "target"})
    assert (found.entries[0].question, found.entries[0].answers) == ("Double the number 2.", ("4",))
    assert found.unused == ["source"]


def test_half_of_a_batch_names_the_other(tmp_path):
    with pytest.raises(InputError, match="no input file has their custom_id"):
        read(saved(tmp_path, logs.batch(1)[1:]))


@pytest.mark.parametrize(
    "pair",
    [
        "कल काल",
        "ปา ป่า",
        "y+2 y-2",
        "p<q p>q",
        "n=0 n≠0",
        "4+5 4*5",
        "B+ B-",
        "£7 ¥7",
        "(1+2)*3 1+2*3",
        "1/2 1:2",
    ],
)
def test_marks_and_symbols_tell_answers_apart(pair):
    assert len(set(map(normalise, pair.split()))) == 2


@pytest.mark.parametrize(
    "pair",
    [
        "कल|कल।",
        "y+2|y + 2",
        "long-term|Long term.",
        "Paris|**Paris**",
        "Paris|- Paris",
        "COVID-19|covid 19",
        "é|e\u0301",
    ],
)
def test_punctuation_and_spacing_do_not(pair):
    assert len(set(map(normalise, pair.split("|")))) == 1


@given(st.text())
def test_a_full_stop_changes_no_answer(text):
    assert normalise(f"word {text} .") == normalise(f"word {text}")


def test_sessions_that_open_alike_stay_apart(tmp_path):
    hello = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    turns = [(n, hello[:1]) for n in range(20)] + [(n, [*hello, USER]) for n in range(20)]
    records = [
        logs.litellm(at)[0] | {"session_id": f"s{n}", "messages": sent}
        for at, (n, sent) in enumerate(turns)
    ]
    assert len({entry.group for entry in read(saved(tmp_path, records)).entries}) == 20


def test_what_only_looks_like_another_shape_is_read_as_it_is(tmp_path):
    rows = [
        {
            "question": {"title": "T", "content": "C"},
            "custom_id": "a",
            "response": "x",
            "data": [{"n": 1}],
        },
        {"question": '[{"role": "engineer"}]'},
        {"messages": [USER | {"tool_calls": None}, GOLD], "label": 0},
    ]
    titled, listed, classed = read(saved(tmp_path, rows)).entries
    assert "title" in titled.question and listed.question == rows[1]["question"]
    assert (classed.messages, classed.answers) == (rows[2]["messages"][:1], ("4",))


def test_columns_add_a_category_to_a_log_whose_tool_gave_back_an_object(tmp_path):
    called = {"role": "assistant", "tool_calls": [{"id": "c", "function": CALL}]}
    sent = [USER, called, {"role": "tool", "tool_call_id": "c", "content": {"name": "Oslo"}}]
    record = logs.langfuse(1)[0] | {
        "input": sent,
        "output": ["a", "b"],
        "metadata": {"tier": "gold"},
    }
    (entry,) = read(saved(tmp_path, [record]), {"category": "metadata.tier"}).entries
    assert (entry.category, entry.request, entry.messages[2]["content"]) == (
        "gold",
        {},
        '{"name": "Oslo"}',
    )
    assert replies.answer(entry.reply["choices"][0]) == '["a", "b"]'
