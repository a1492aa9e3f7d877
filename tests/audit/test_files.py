"""Files, as people and libraries write them."""

import gzip
import json
import random
import sys
import tracemalloc

import pytest

from titofuzz.audit.files import json_files, source
from titofuzz.audit.files.formats import COMPRESSIONS
from titofuzz.audit.files.rows import TOO_LARGE, BadRowError, Row
from titofuzz.audit.files.source import Source, write_rows
from titofuzz.data.messages import say
from titofuzz.errors import LimitError, UsageError

CHAT = [say("user", "é?"), say("assistant", "b")]
ROWS = [{"messages": CHAT, "n": number} for number in (1, 2, 3)]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]


@pytest.fixture
def file(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Source(tmp_path / name)

    return write


@pytest.fixture
def arrow():
    return pytest.importorskip("pyarrow")


def values(data):
    return [row.value() for row in data.rows()]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", "\n".join(LINES)),
        ("a.JSONL", "\ufeff\r\n" + "\r\n \r\n".join(LINES) + "\r\n\r\n"),
        ("a.json", "\n".join(LINES) + "\n"),
        ("a.json", json.dumps(ROWS)),
        ("a.jsonl", json.dumps(ROWS)),
        ("a.json", "\ufeff" + json.dumps(ROWS, indent=2).replace("\n", "\r\n")),
        ("a.jsonl", json.dumps(ROWS, indent=2)),
        ("a.txt", "\n".join(json.dumps(row, indent=2) for row in ROWS)),
    ],
)
def test_files_as_people_save_them(file, tmp_path, name, text):
    data = file(name, text)
    assert [(row.number, row.value()) for row in data.rows()] == list(enumerate(ROWS, 1))
    for copy in (f"copy{name}", "other.ndjson.gz"):
        data.copy(tmp_path / copy, lambda number: number != 2)
        assert values(Source(tmp_path / copy)) == ROWS[::2]


@pytest.mark.parametrize("suffix", [it.suffixes[0] for it in COMPRESSIONS])
def test_a_compressed_file_is_known_by_its_bytes(file, tmp_path, suffix):
    file("a.jsonl", "\n".join(LINES)).copy(packed := tmp_path / f"b.jsonl{suffix}", lambda _: True)
    assert not packed.read_bytes().startswith(b"{")
    assert values(Source(packed.rename(tmp_path / "unnamed"))) == ROWS


def test_zstd_before_python_3_14(arrow, file, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "compression.zstd", None)
    file("a.jsonl", "\n".join(LINES)).copy(tmp_path / "b.jsonl.zst", lambda _: True)
    assert values(Source(tmp_path / "b.jsonl.zst")) == ROWS


def test_an_archive_that_is_cut_off_is_partial(file):
    noise = random.Random(0)
    lines = "\n".join(json.dumps({"text": noise.randbytes(200).hex()}) for _ in range(2000))
    data = file("a.jsonl.gz", gzip.compress(lines.encode())[:-5000])
    *rows, last = data.rows()
    assert (data.cut_short, 0 < len(rows) < 2000, "is broken here" in last.problem) == (True, True, True)


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize(("count", "indent"), [(1, None), (1, 1), (5, None), (5, 1)])
def test_each_array_of_messages_is_one_row(file, name, count, indent):
    assert values(file(name, "\n".join([json.dumps(CHAT, indent=indent)] * count))) == [CHAT] * count


def test_a_column_named_role_makes_no_message(file):
    rows = [{"role": "doctor", "text": "a", "messages": CHAT}] * 2
    assert values(file("a.json", json.dumps(rows))) == rows


def test_an_array_reads_and_copies_as_lines_do(file, tmp_path, monkeypatch):
    items = [
        LINES[0],
        '{"a": NaN, "b": 1.10}',
        '{"a": "\\ud800"}',
        "{oops}",
        '"x\\\\"',
        '{"a": "]\\"}"}',
        "7",
        "[[], {}]",
    ]
    for size in (1, 2, 3, 7, 1000):
        monkeypatch.setattr(json_files, "_CHUNK_BYTES", size)
        data = file("a.json", f"[{' , '.join(items)}]")
        assert ([row.source.decode() for row in data.rows()], data.cut_short) == (items, False)
    data.copy(tmp_path / "b.jsonl", lambda _: True)
    assert (tmp_path / "b.jsonl").read_text("utf-8").splitlines() == items


@pytest.mark.parametrize("ending", ["", ', {"a": [1', ', {"a": "b', "}"])
def test_an_unfinished_array_gives_the_rows_before_the_fault(file, ending):
    data = file("a.json", f"[{LINES[0]}{ending}")
    assert ([row.problem is None for row in data.rows()], data.cut_short) == ([True, False], True)


def test_deep_nesting_costs_no_memory_and_only_its_row(file):
    data = file("a.json", f"[{LINES[0]}, {'[' * 40_000}{']' * 40_000}, {LINES[2]}]")
    tracemalloc.start()
    first, deep, last = data.rows()
    with pytest.raises(LimitError, match="nested"):
        deep.value()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert ([first.value(), last.value()], peak < 20_000_000) == (ROWS[::2], True)


@pytest.mark.parametrize("content", ["{}".encode("utf-16"), b"\x1f\x8b\x08\0\0\0", b"role,content\n"])
def test_other_files_are_refused(file, content):
    with pytest.raises(UsageError, match=r"is not one of|cannot read"):
        file("a.json", content)


@pytest.mark.parametrize("layout", ['{}\n"{}"\n{}', '[{}, "{}", {}]'])
def test_an_oversized_row_costs_only_itself_and_is_still_copied(file, tmp_path, monkeypatch, layout):
    monkeypatch.setattr(source, "MAX_ROW_BYTES", 200)
    data = file("a.json", layout.format(LINES[0], "x" * 999, LINES[2]))
    assert [(row.number, row.problem) for row in data.rows()] == [(1, None), (2, TOO_LARGE), (3, None)]
    data.copy(tmp_path / "b.json", lambda number: number == 2)
    assert "x" * 999 in (tmp_path / "b.json").read_text()


@pytest.mark.parametrize(
    ("text", "words"), [(b"{", "not valid JSON"), (b'"\xff"', "UTF-8"), (b'"\\ud800"', "surrogate")]
)
def test_a_row_that_is_no_json_says_why(text, words):
    with pytest.raises(BadRowError, match=words):
        Row(1, text).value()


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.feather"])
def test_tables_are_read_and_copied_with_their_schema(arrow, tmp_path, name):
    from pyarrow import ipc, parquet

    table = arrow.Table.from_pylist([row | {"blob": b"\xff"} for row in ROWS])
    writers = {"a.parquet": parquet.ParquetWriter, "a.arrow": ipc.new_stream, "a.feather": ipc.new_file}
    with writers[name](tmp_path / name, table.schema) as writer:
        writer.write_table(table)
    data = Source(tmp_path / name)
    assert values(data) == table.to_pylist()
    data.copy(tmp_path / "b.parquet", lambda number: number == 2)
    assert parquet.read_table(tmp_path / "b.parquet").to_pylist() == table.to_pylist()[1:2]
    data.copy(tmp_path / "none.parquet", lambda _: False)
    assert parquet.read_table(tmp_path / "none.parquet").column_names == table.column_names


def test_a_table_that_we_write_gains_no_nulls(arrow, tmp_path):
    rows = [{"messages": [{"a": {"x": 1}}], "tools": []}] * 300 + [{"messages": [{"b": None}], "tools": [{"c": 1}]}]
    write_rows(path := tmp_path / "a.parquet", source.FORMATS[0], map(Row.of, rows))
    assert values(Source(path)) == rows


def test_shards_are_one_dataset_in_the_order_of_their_numbers(file, tmp_path):
    for name, line in zip(("part-1.jsonl", "part-2.jsonl", "part-10.jsonl"), LINES, strict=True):
        file(name, line)
    (tmp_path / "README.md").write_text("About")
    for data in (Source(tmp_path), Source(tmp_path / "part-*"), Source(tmp_path / "part-1.jsonl", tmp_path)):
        assert [(row.number, row.value()) for row in data.rows()] == list(enumerate(ROWS, 1))
        assert data.first_rows["part-10.jsonl"] == 3


def test_a_saved_dataset_is_read_without_its_caches(arrow, file, tmp_path):
    data = file("rows.jsonl", "\n".join(LINES))
    for split in ("train", "test"):
        for name in ("data-00000-of-00001.arrow", "cache-1.arrow"):
            data.copy(tmp_path / "saved" / split / name, lambda _: True)
        (tmp_path / "saved" / split / "state.json").write_text(
            '{"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}'
        )
    (tmp_path / "saved" / "dataset_dict.json").write_text('{"splits": ["train", "test"]}')
    assert values(Source(tmp_path / "saved" / "train")) == ROWS
    both = Source(tmp_path / "saved")
    assert values(both) == ROWS * 2
    with pytest.raises(UsageError, match="several splits"):
        both.copy(tmp_path / "mixed.jsonl", lambda _: True)
