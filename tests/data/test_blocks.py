"""Blocks, scratch files and Arrow's short cuts change no array."""

import numpy as np
import pandas as pd
import pytest

from seqexp import SeqexpError
from seqexp.data import blocks
from seqexp.data.cache import prepare
from seqexp.data.formats import columnar, shelf
from seqexp.data.formats.table_files import Part
from seqexp.data.formats.tables import table_rows
from seqexp.data.readers.events.reader import Events
from seqexp.data.readers.table.columns import TableColumns
from seqexp.data.readers.table.reader import Table


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "CELLS", 200)
    monkeypatch.setattr(shelf, "IN_MEMORY", 500)
    monkeypatch.setattr(columnar, "_BLOCK_CHARACTERS", 300)


@pytest.mark.parametrize(
    ("reader", "settings"),
    [
        (Table, {}),
        (Table, {"columns": TableColumns(label="x"), "cutoffs": ["50", "80"]}),
        (Table, {"columns": TableColumns(group="site"), "folds": 3, "fold": 2}),
        (Table, {"max_length": 6, "folds": 3, "fold": 1}),
        (Events, {}),
        (Events, {"start": "0", "end": "100", "max_length": 6, "truncate": True}),
    ],
)
def test_blocks_give_what_single_sequences_give(tmp_path, small_blocks, reader, settings):
    random = np.random.default_rng(0)
    ids = random.integers(0, 40, 200)
    rows = {"id": ids, "time": random.integers(0, 100, 200), "site": ids // 4, "label": ids % 3}
    rows["x"] = np.where(random.random(200) < 0.3, np.nan, random.normal(size=200))
    pd.DataFrame(rows | {"mark": random.choice(list("abc"), 200)}).to_csv(tmp_path / "t.csv")

    class Singly(reader):
        """A subclass does without blocks."""

    fast, slow = (
        prepare(kind(root=str(tmp_path / "t.csv"), **settings)) for kind in (reader, Singly)
    )
    assert (fast.notes, fast.held_out, fast.grouped_by) == (
        slow.notes,
        slow.held_out,
        slow.grouped_by,
    )
    for split, columns in slow.store.splits.items():
        assert columns.keys() == fast.store.splits[split].keys()
        for name, expected in columns.items():
            assert fast.store.splits[split][name].dtype == expected.dtype
            np.testing.assert_allclose(fast.store.splits[split][name], expected, atol=1e-6)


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
def test_arrow_reads_the_rows_that_the_csv_module_does(tmp_path, small_blocks, odd):
    path, names = tmp_path / "t.csv", {"a": ["a"], "b": ["b"]}
    path.write_bytes(("Title\na,b\n" + ("1, é \r\n" * 49 + odd) * 3 + "2,end").encode())
    table = columnar.read_columns([Part(path)], names, {}, "utf-8")
    found = zip(table.numbers(), *(table[name].texts.entries() for name in names), strict=True)
    assert list(found) == [(n, *row.values()) for n, row in table_rows(path, names, {}, "utf-8")]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ('1,"x"y\n', "row 102: a quotation mark"),
        ("1,2,3\n", "row 102: 3 cells"),
        ("1,\0\n", "line 102 has a zero byte"),
        ("1", "ends in the middle of row 102"),
    ],
)
def test_a_fault_in_a_later_block_has_its_row(tmp_path, small_blocks, bad, message):
    (path := tmp_path / "t.csv").write_text("a,b\n" + "100,200\n" * 100 + bad)
    with pytest.raises(SeqexpError, match=message):
        columnar.read_columns([Part(path)], {"a": ["a"]}, {}, "utf-8")
