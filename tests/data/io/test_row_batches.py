import subprocess
import sys

import pytest

from seqexp import SeqexpError
from seqexp.data.io import columnar, row_batches
from seqexp.data.io.delimited import delimited_rows, find_header
from seqexp.data.io.table_files import Part
from seqexp.data.io.tables import table_rows
from tests import harness


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(row_batches, "_BATCH_CHARACTERS", 300)


@pytest.mark.parametrize(
    "odd",
    [
        "",
        "\n",
        " ,\n",
        "a,b\n",
        '7,"x\r\n\ny"\n',
        '7,"x""y"\n',
        "7\n",
        "7,x,\n",
        '7, "x,y"\n',
        '7,5" x\n',
    ],
)
def test_arrow_reads_the_rows_that_the_csv_module_does(tmp_path, odd):
    path, names = tmp_path / "t.csv", {"a": ["a"], "b": ["b"]}
    path.write_bytes(("Title\na,b\n" + ("1, é \r\n" * 49 + odd) * 3 + "2,end").encode())
    table = columnar.read_columns([Part(path)], names, {}, "utf-8")
    found = zip(table.numbers(), *(table[name].texts.to_numpy() for name in names), strict=True)
    parsed = delimited_rows(path, find_header(path, names, "utf-8"), "utf-8", multiline=True)
    expected = [(number, a.strip(), b.strip()) for number, (a, b, *_) in parsed]
    assert list(found) == expected
    assert [(n, *row.values()) for n, row in table_rows(path, names, {}, "utf-8")] == expected


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ('1,"x"y\n', "row 102: a quotation mark"),
        ("1,2,3\n", "row 102: 3 cells"),
        ("1,\0\n", "line 102 has a zero byte"),
        ("1", "ends in the middle of row 102"),
    ],
)
def test_a_fault_in_a_later_block_has_its_row(tmp_path, bad, message):
    (path := tmp_path / "t.csv").write_text("a,b\n" + "100,200\n" * 100 + bad)
    with pytest.raises(SeqexpError, match=message):
        columnar.read_columns([Part(path)], {"a": ["a"]}, {}, "utf-8")


def test_a_key_that_a_line_of_json_lacks_is_not_an_empty_cell(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"a": 1, "b": null}\n{"a": 2}\n')
    rows = table_rows(tmp_path / "t.jsonl", {"a": ["a"]}, {"b": ["b"]}, "utf-8")
    assert list(rows) == [(1, {"a": "1", "b": ""}), (2, {"a": "2"})]


def test_the_rows_before_a_faulty_one_are_given(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1,2\n1,2,3\n")
    rows = table_rows(tmp_path / "t.csv", {"a": ["a"]}, {}, "utf-8")
    assert next(rows) == (2, {"a": "1"})
    with pytest.raises(SeqexpError, match="row 3: 3 cells"):
        next(rows)


@pytest.mark.slow
def test_rows_of_text_are_read_without_importing_pandas(tmp_path):
    """A speech manifest is read at every start."""
    (tmp_path / "t.csv").write_text('a,b\n"x",\n')
    (tmp_path / "t.jsonl").write_text('{"a": "x"}\n')
    script = f"""
import pathlib, sys
from seqexp.data.io.tables import table_rows
for path in pathlib.Path({str(tmp_path)!r}).iterdir():
    assert list(table_rows(path, {{"a": ["a"]}}, {{"b": ["b"]}}, "utf-8"))
assert "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], env=harness.subprocess_environment(), check=True)
