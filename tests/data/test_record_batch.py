"""Batches and scratch files change no array, and a subclass loses only what it overrides."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from seqexp.data import record_batch
from seqexp.data.cache import prepare
from seqexp.data.io import row_batches, spill
from seqexp.data.readers.arrays.packs import Pack
from seqexp.data.readers.arrays.reader import Arrays
from seqexp.data.readers.events.reader import Events
from seqexp.data.readers.table.columns import TableColumns
from seqexp.data.readers.table.reader import Table
from seqexp.data.record import Record
from seqexp.data.record_batch import Batched, RecordList, batches_of


@pytest.fixture
def small_batches(monkeypatch):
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
def test_batches_give_what_single_sequences_give(tmp_path, small_batches, reader, settings):
    random = np.random.default_rng(0)
    ids = random.integers(0, 40, 200)
    rows = {"id": ids, "time": random.integers(0, 100, 200), "site": ids // 4, "label": ids % 3}
    rows["x"] = np.where(random.random(200) < 0.3, np.nan, random.normal(size=200))
    pd.DataFrame(rows | {"mark": random.choice(list("abc"), 200)}).to_csv(tmp_path / "t.csv")
    assert_as_singly(reader, tmp_path / "t.csv", settings)


def assert_as_singly(reader, root, settings):
    class OneByOne(reader(root=str(root)).codec_type):
        def encode(self, record, notes):
            return super().encode(record, notes)

    class Singly(reader):
        codec_type = OneByOne

        def read(self, root):
            yield from super().read(root)

        def fit(self, train):
            return OneByOne(**super().fit(list(train)).stored())

    fast = prepare(reader(root=str(root), **settings))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Pack, "as_batch", lambda *_: None)
        slow = prepare(Singly(root=str(root), **settings))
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
def test_arrays_in_batches_give_what_single_sequences_give(
    tmp_path, small_batches, change, settings
):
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


@pytest.fixture
def roots(tmp_path):
    ids = np.arange(120) // 3
    rows = {"id": ids, "time": np.arange(120) ** 2, "x": np.arange(120) % 47, "label": ids % 2}
    pd.DataFrame(rows).to_csv(tmp_path / "t.csv", index=False)
    np.savez(tmp_path / "a.npz", values=rows["x"] / 2, lengths=[3] * 40, labels=np.arange(40) % 2)
    return {Table: tmp_path / "t.csv", Events: tmp_path / "t.csv", Arrays: tmp_path / "a.npz"}


@pytest.mark.parametrize("reader", [Table, Events, Arrays])
def test_a_subclass_that_overrides_read_is_obeyed_and_still_encodes_batches(
    roots, reader, monkeypatch
):
    class Renamed(reader):
        def read(self, root):
            return (replace(record, id=f"new {record.id}") for record in super().read(root))

    codec_type = reader().codec_type
    encode_batch, sizes = codec_type.encode_batch, []

    def counting(codec, batch, notes):
        sizes.append(len(batch))
        return encode_batch(codec, batch, notes)

    monkeypatch.setattr(codec_type, "encode_batch", counting)
    data = prepare(Renamed(root=str(roots[reader])))
    assert all(id_.startswith("new ") for id_ in data.splits["train"].all_texts("id"))
    assert sorted(sizes) == [4, 4, 32]


def test_records_that_were_taken_singly_are_in_no_batch():
    records = [Record(str(number), None) for number in range(5)]
    batched = Batched([RecordList.of(records[:3]), RecordList.of(records[3:])])
    assert next(batched) == records[0]
    assert [list(batch) for batch in batches_of(batched)] == [records[1:3], records[3:]]
