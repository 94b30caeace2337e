import pickle

import numpy as np
import pytest

from seqexp import SeqexpError
from seqexp.data.readers.handwriting.reader import Handwriting
from tests.samples.handwriting import write_hdf5

LINES = [([[0, 0, 0], [1, 2, 1], [3, 4, 1]], "ab c"), ([[0, 0, 1], [5, 6, 1]], "a")]


def read(root):
    reader = Handwriting(root=str(root))
    reader.sources(root)
    return list(reader.records()), +reader.notes


@pytest.mark.parametrize("prefix", ["hand", "handwriting"])
def test_each_row_is_a_line_of_its_files_split(prefix, tmp_path):
    write_hdf5(tmp_path / f"{prefix}_training.hdf5", LINES)
    write_hdf5(tmp_path / f"{prefix}_validation.hdf5", LINES[1:])
    records, notes = read(tmp_path)
    assert [(r.data.points.tolist(), r.data.text) for r in records] == [*LINES, LINES[1]]
    assert [r.split for r in records] == ["train", "train", "valid"]
    assert records[1].id == f"{prefix}_training.hdf5:1"
    assert notes == {}


def test_a_python_2_dictionary(tmp_path):
    write_hdf5(tmp_path / "lines.h5", LINES[1:])
    (tmp_path / "char_dict.pkl").write_bytes(b"((dS'\\xe9'\nI1\ns(dI1\nS'\\xe9'\nst.")
    assert read(tmp_path / "lines.h5")[0][0].data.text == "é"


def test_points_that_no_row_covers_are_counted(tmp_path):
    points = np.zeros((9, 3), np.float32)
    write_hdf5(tmp_path / "lines.h5", LINES, pt_seq=points, pt_idx=[[4, 7], [1, 5]])
    assert read(tmp_path)[1] == {"points in no row of pt_idx": 3}


def points_with(value, column):
    points = np.zeros((5, 3), np.float32)
    points[4, column] = value
    return points


@pytest.mark.parametrize(
    ("replaced", "message"),
    [
        ({"str_idx": None}, "has no array str_idx"),
        ({"pt_seq": np.zeros((5, 2))}, r"pt_seq is float64 of shape \(5, 2\).*\(n, 3\)"),
        ({"pt_idx": np.zeros((2, 2))}, "pt_idx is float64.*integers"),
        ({"pt_idx": [[0, 3], [3, 6]]}, r"row 1 of pt_idx is \[3, 6\]"),
        ({"str_idx": [[4, 0], [4, 5]]}, "row 0 of str_idx"),
        ({"str_idx": [[0, 4]]}, "2 rows in pt_idx and 1 in str_idx"),
        ({"pt_seq": points_with(np.nan, 0)}, r"row 1: point 1 is \[nan"),
        ({"pt_seq": points_with(0.5, 2)}, "row 1: point 1 .* flag of 0 or 1"),
        ({"str_seq": [1, 1, 1, 1, 99]}, "row 1: char_dict.pkl has no character for id 99"),
    ],
)
def test_a_fault_is_named_with_its_file(replaced, message, tmp_path):
    write_hdf5(tmp_path / "lines.h5", LINES, **replaced)
    with pytest.raises(SeqexpError, match=f"lines.h5.*{message}"):
        read(tmp_path)


def test_a_file_cut_short(tmp_path):
    write_hdf5(path := tmp_path / "lines.h5", LINES)
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(SeqexpError, match=r"Cannot read the HDF5 file .*lines\.h5"):
        read(tmp_path)


def test_a_wrong_or_missing_dictionary(tmp_path):
    write_hdf5(tmp_path / "lines.h5", LINES)
    (tmp_path / "char_dict.pkl").write_bytes(pickle.dumps(({0: "a"}, {"a": 0})))
    with pytest.raises(SeqexpError, match="then id to character"):
        read(tmp_path)
    (tmp_path / "char_dict.pkl").unlink()
    with pytest.raises(SeqexpError, match=r"needs the char_dict\.pkl"):
        read(tmp_path)


def test_the_real_files(real_data):
    records, notes = read(real_data / "handwriting")
    assert notes == {"lines without text skipped": 1}
    assert [sum(r.split == split for r in records) for split in ("train", "valid")] == [992, 126]
    assert sum(len(r.data.points) for r in records if r.split == "valid") == 76_693


def test_files_that_are_not_read_are_named(tmp_path, caplog):
    write_hdf5(tmp_path / "lines.h5", LINES)
    (tmp_path / "more.xml").touch()
    Handwriting().sources(tmp_path)
    assert "these are not read: more.xml." in caplog.text
