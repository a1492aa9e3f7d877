"""Files and row shapes."""

import json

import pytest

from titofuzz.audit.dataset.shapes import conversations_in
from titofuzz.audit.files import reading
from titofuzz.audit.files.reading import DataFile
from titofuzz.audit.files.rows import TOO_LARGE, BadRowError, Row
from titofuzz.audit.files.splitting import copy_rows
from titofuzz.data.case import Case
from titofuzz.data.messages import make_tool, say
from titofuzz.errors import UsageError

CHAT = [say("user", "é?"), say("assistant", "b")]
ROWS = [{"messages": CHAT, "n": number} for number in (1, 2, 3)]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
CALL = {"type": "function", "function": {"name": "f", "arguments": {"x": 1}}}
ROUND = [say("user", "a"), say("assistant", "", tool_calls=[CALL]), say("tool", "r")]
TOOL = make_tool("f", "d", {"x": {"type": "integer"}}, ["x"])


@pytest.fixture
def file(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return DataFile(tmp_path / name)

    return write


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", "\n".join(LINES)),
        ("a.JSONL", "\ufeff\r\n" + "\r\n \r\n".join(LINES) + "\r\n\r\n"),
        ("a.json", "\n".join(LINES) + "\n"),
        ("a.json", json.dumps(ROWS)),
        ("a.json", "\ufeff" + json.dumps(ROWS, indent=2).replace("\n", "\r\n")),
        ("a.jsonl", json.dumps(ROWS, indent=2)),
        ("a.txt", "\n".join(json.dumps(row, indent=2) for row in ROWS)),
    ],
)
def test_files_as_people_save_them(file, tmp_path, name, text):
    data = file(name, text)
    assert [(row.number, row.value()) for row in data.rows()] == list(enumerate(ROWS, 1))
    copy_rows(data, tmp_path / f"copy{name}", lambda number: number != 2)
    assert [row.value() for row in DataFile(tmp_path / f"copy{name}").rows()] == ROWS[::2]


def test_an_array_of_messages_is_one_row(file):
    assert [row.value() for row in file("a.json", json.dumps(CHAT, indent=1)).rows()] == [CHAT]


def test_a_broken_document_gives_the_rows_before_the_fault(file):
    data = file("a.json", f"[{LINES[0]}, {{oops}}, {LINES[2]}]")
    assert [row.problem is None for row in data.rows()] == [True, False]
    assert data.cut_short


@pytest.mark.parametrize("content", ["{}".encode("utf-16"), b"\x1f\x8b\x08\0\0\0", b"role,content\n"])
def test_other_files_are_refused(file, content):
    with pytest.raises(UsageError, match="is not"):
        file("a.json", content)


def test_an_oversized_line_costs_only_itself(file, monkeypatch):
    monkeypatch.setattr(reading, "MAX_ROW_BYTES", 200)
    rows = list(file("a.jsonl", f'{LINES[0]}\n"{"x" * 999}"\n{LINES[2]}').rows())
    assert [(row.number, row.problem) for row in rows] == [(1, None), (2, TOO_LARGE), (3, None)]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (b'{"messages": [', "not valid JSON"),
        (b'"\xff"', "not UTF-8"),
        (b'["\\ud800"]', "surrogate"),
        (b"[" * 70 + b"]" * 70, "nested"),
        (b"[" * 100_000, "nested"),
        (b"7", "not a JSON object"),
        (b'{"text": "a"}', "its columns are text"),
        (b'[{"content": "a"}]', "message 1 has no role"),
        (b'[{"role": "assistant", "content": "a"}]', "no user message"),
        (b'[{"role": "user", "content": 5}]', "message 1 has content that is not text"),
        (b'[{"role": "user", "content": "a"}, {"role": "tool", "content": "a"}]', "no call"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_row_says_why(source, words):
    with pytest.raises(BadRowError, match=words):
        conversations_in(Row(1, source).value())


@pytest.mark.parametrize(
    "row",
    [
        CHAT,
        {"Messages": json.dumps(CHAT), "tools": None, "source": "web"},
        {"conversations": [{"from": "Human", "value": "é?"}, {"from": "gpt", "value": "b"}]},
        {"messages": [message | {"tool_calls": None, "name": None} for message in CHAT]},
        {"prompt": "é?", "completion": "b"},
        {"prompt": CHAT[:1], "completion": CHAT[1:]},
        {"instruction": "é?", "input": "", "output": "b"},
        {"prompt": "é?", "chosen": CHAT, "rejected": "b"},
        {"chosen": CHAT, "rejected": CHAT},
    ],
)
def test_shapes_of_one_conversation(row):
    cases = [conversation.case for conversation in conversations_in(row)]
    assert cases == [Case(CHAT)] * (1 + ("chosen" in row))


def test_sharegpt_calls_and_tools_as_text():
    turns = [("human", "a"), ("function_call", json.dumps(CALL["function"])), ("observation", "r")]
    row = {
        "conversations": [{"from": who, "value": text} for who, text in turns],
        "tools": json.dumps([TOOL["function"]]),
    }
    assert conversations_in(row)[0].case == Case(ROUND, [TOOL])


def test_a_null_argument_is_kept_unless_arrow_added_it(tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    other = Case(ROUND, [TOOL]).put(("messages", 1, "tool_calls", 0, "function", "arguments"), {"y": None, "z": "s"})
    assert conversations_in(other.messages)[0].case.messages == other.messages
    rows = [
        {"messages": ROUND, "tools": [TOOL]},
        {"messages": other.messages, "tools": [make_tool("g", "d", {"z": {"type": "string"}}, [])]},
    ]
    parquet.write_table(arrow.Table.from_pylist(rows), tmp_path / "a.parquet")
    data = DataFile(tmp_path / "a.parquet")
    assert conversations_in(data.row(1).value(), from_arrow=True)[0].case == Case(ROUND, [TOOL])
    copy_rows(data, tmp_path / "b.parquet", lambda number: number == 2)
    assert parquet.read_table(tmp_path / "b.parquet").to_pylist() == parquet.read_table(data.path).to_pylist()[1:]
