"""Hugging Face writes -1 in a ClassLabel column where a row has no label."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqexp import SeqexpError
from seqexp.kinds import Class
from seqexp.readers import Documents, Pairs, Speech, Table
from tests.data.readers.speech.layouts import encoded_audio

READERS = [Speech, Documents, Pairs]


def labels_read(kind, path, labels, feature):
    rows = range(len(labels))
    columns = {"id": list(rows), "text": [f"Row {row}." for row in rows], "label": labels}
    columns["time"] = list(rows)
    if kind is Speech:
        columns["audio"] = [{"bytes": encoded_audio(np.full(400, row, "i2"))} for row in rows]
    about = {"huggingface": json.dumps({"info": {"features": {"label": feature}}})}
    pq.write_table(pa.table(columns).replace_schema_metadata(about), path)
    reader = kind(root=str(path))
    reader.set_target(Class)
    records = list(reader.records())
    return {r.id: r.data.label if kind is Table else r.label for r in records}, +reader.notes


@pytest.mark.parametrize("kind", READERS)
def test_rows_without_a_label_are_left_out_and_counted(tmp_path, kind):
    classes = {"names": ["0", "1"], "_type": "ClassLabel"}
    labels, notes = labels_read(kind, tmp_path / "a.parquet", [1, -1, 0, -1], classes)
    assert (labels, list(notes.values())) == ({"0": "1", "2": "0"}, [2])
    with pytest.raises(SeqexpError, match="labels are withheld"):
        labels_read(kind, tmp_path / "a.parquet", [-1, -1], classes)


@pytest.mark.parametrize("kind", READERS)
def test_in_a_column_of_plain_numbers_it_is_a_label(tmp_path, kind):
    numbers = {"dtype": "int64", "_type": "Value"}
    assert labels_read(kind, tmp_path / "a.parquet", [1, -1], numbers)[0] == {"0": "1", "1": "-1"}


def test_a_long_table_has_an_empty_cell_there(tmp_path):
    classes = {"names": ["no", "yes"], "_type": "ClassLabel"}
    labels, _ = labels_read(Table, tmp_path / "a.parquet", [1, -1, 0], classes)
    assert labels == {"0": 1, "1": None, "2": 0}
