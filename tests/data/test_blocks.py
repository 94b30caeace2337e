"""Blocks, scratch files and Arrow's short cuts change no array."""

import numpy as np
import pandas as pd
import pytest

from seqexp import SeqexpError
from seqexp.data import record_batch
from seqexp.data.cache import prepare
from seqexp.data.io import columnar, row_batches, spill
from seqexp.data.io.table_files import Part
from seqexp.data.io.tables import table_rows
from seqexp.data.readers.arrays.reader import Arrays
from seqexp.data.readers.events.reader import Events
from seqexp.data.readers.table.columns import TableColumns
from seqexp.data.readers.table.reader import Table


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(record_batch, "BATCH_VALUES", 200)
    monkeypatch.setattr(spill, "IN_MEMORY", 500)
    monkeypatch.setattr(row_batches, "_BATCH_CHARACTERS", 300)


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
    assert_as_singly(reader, tmp_path / "t.csv", settings)


def assert_as_singly(reader, root, settings):
    class Singly(reader):
        """A subclass does without blocks."""

    fast, slow = (prepare(kind(root=str(root), **settings)) for kind in (reader, Singly))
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
    found = zip(table.numbers(), *(table[name].texts.to_numpy() for name in names), strict=True)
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


LENGTHS = np.arange(60) % 7 + 1
TOKENS = np.arange(LENGTHS.sum())
REAL = np.arange(7) < LENGTHS[:, None]


def padded(flat):
    whole = np.zeros((*REAL.shape, *flat.shape[1:]))
    whole[REAL] = flat
    return whole


@pytest.mark.parametrize(
    ("change", "settings"),
    [
        ({}, {}),
        ({"labels": np.array(["a", "B", "b", "-100", "nan", ""] * 10)}, {"folds": 3, "fold": 1}),
        ({"tags": np.array(["x", "y", ""])[TOKENS % 3], "groups": LENGTHS}, {"max_length": 5}),
        ({"splits": ["train", "test", "train"] * 20, "ids": np.arange(60) * 3}, {}),
        ({"values": TOKENS % 5, "tags": np.where(TOKENS == 9, 10**17, -100)}, {"symbols": True}),
        ({"values": TOKENS % 5, "labels": np.arange(60)[:, None] / 7}, {}),
        ({name: padded(TOKENS % 9) for name in ("values", "tags")} | {"times": padded(TOKENS)}, {}),
    ],
)
def test_arrays_in_blocks_give_what_single_sequences_give(tmp_path, small_blocks, change, settings):
    values = np.random.default_rng(0).normal(size=(len(TOKENS), 2))
    arrays = {
        "values": np.where(values > 1, np.nan, values),
        "lengths": LENGTHS,
        "labels": [0, 1, -100] * 20,
        "tags": np.array([0, 1, 2, -100])[TOKENS % 4],
        "times": REAL.nonzero()[1] ** 2,
    }
    np.savez(tmp_path / "a.npz", **arrays | change)
    assert_as_singly(Arrays, tmp_path / "a.npz", settings)
