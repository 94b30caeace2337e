import gzip
import os
from pathlib import Path

import numpy as np
import pytest

from seqexp import SeqexpError
from seqexp.data.cache import prepare
from seqexp.kinds import Class
from seqexp.readers import Arrays

NAN = np.nan
HEADER = "# About\n% More\n@problemName Toy\n@timeStamps false\n@classLabel true up Down\n@data\n"
TIMED = "@TIMESTAMPS True\n@targetLabel true\n@data\n"


def read(root, **files):
    for name, text in files.items():
        (root / ".".join(name.rsplit("_", 1))).write_bytes(text.encode())
    reader = Arrays(root=str(root))
    reader.sources(root)
    return list(reader.records()), +reader.notes


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", " \r\n\r\n")])
def test_channels_labels_and_splits_of_ts_files(tmp_path, saved):
    train, test = "1,2,3:4,?,6:up\n7,8:9:down\n", "1e-3:NaN:?\n"
    records, notes = read(
        tmp_path, UnitTest_TRAIN_ts=saved(HEADER + train), UnitTest_TEST_ts=saved(HEADER + test)
    )
    found = sorted(((r.split, r.data.label, r.data.values) for r in records), key=lambda r: r[0])
    np.testing.assert_equal(
        found,
        [
            ("test", None, np.array([[0.001, NAN]])),
            ("train", "up", np.array([[1, 4], [2, NAN], [3, 6]])),
            ("train", "down", np.array([[7, 9], [8, NAN]])),
        ],
    )
    assert list(notes.values()) == [1]


def test_a_file_without_labels_keeps_its_last_channel(tmp_path):
    (record,), _ = read(tmp_path, a_ts="@classLabel false\n@data\n1,2:3,4\n")
    assert (record.data.values.tolist(), record.data.label) == ([[1, 3], [2, 4]], None)


@pytest.mark.parametrize(
    "times", [["0", "60", "120"], [f"2007-01-01 00:0{minute}:00" for minute in range(3)]]
)
def test_channels_are_aligned_by_their_times(tmp_path, times):
    line = "({2},-3),({0},1):({1},20),({2},?):0.25\n".format(*times)
    (record,), _ = read(tmp_path, a_ts=TIMED + line)
    np.testing.assert_equal(record.data.values, [[1, NAN], [NAN, 20], [-3, NAN]])
    assert (np.diff(record.data.times).tolist(), record.data.label) == ([60, 60], "0.25")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Toy_TRAIN_tsv", "-1\t0.5\tNaN\t2\n1\t3\tNaN\tNaN\n"),
        ("Toy_TRAIN_tsv", "-1\t0.5\t\t2\n1\t3\t\t\n"),
        ("Toy_TRAIN_txt", "-1,0.5,NaN,2\n1,3\n"),
        ("Toy_TRAIN_txt", "  -1.0000000e+00   5.0e-01  NaN 2\n   1.0000000e+00   3.0e+00\n"),
    ],
)
def test_ucr_rows_lose_their_padding_and_keep_their_gaps(tmp_path, name, text):
    records, _ = read(tmp_path, **{name: text, "Toy_txt": "What the data is about."})
    np.testing.assert_equal([r.data.values.ravel() for r in records], [[0.5, NAN, 2], [3]])
    assert [float(r.data.label) for r in records] == [-1, 1]


def test_a_download_with_every_format_is_read_once(tmp_path):
    (tmp_path / "Toy_TRAIN.ts.gz").write_bytes(gzip.compress(f"{HEADER}1,2:up\n".encode()))
    records, _ = read(tmp_path, Toy_TRAIN_txt="1 9 9\n", Toy_TRAIN_arff="@relation toy\n")
    assert [r.data.values.tolist() for r in records] == [[[1], [2]]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a_ts", "export const x = 1;\n", "line 1 is no part of a header"),
        ("a_ts", "@problemName Toy\n", "no @data"),
        ("a_ts", HEADER, "has no sequences"),
        ("a_ts", HEADER + "1,2:3,4:up\n1,2:3", "line 8 ends in '3'"),
        ("a_ts", HEADER + "1,2\n", "line 7 has no label"),
        ("a_ts", "@targetLabel true\n@data\n1,2:3,4\n", "line 3 has no label"),
        ("a_ts", HEADER + "1,x:up\n", "line 7: 'x' is not a number"),
        ("a_ts", HEADER + ":up\n", "line 7 has the shape"),
        ("a_ts", TIMED + "1,2:3\n", r"\(time,value\)"),
        ("a_ts", TIMED + "(1,2),(1,3):3\n", "two values for one time"),
        ("a_ts", TIMED + "(1/2/2007,2):3\n", "neither a number nor a date"),
        ("train_tsv", "id\ttime\tx\n1\t2\t3\n", "dataset=table"),
        ("train_tsv", "0\t1\t2\t3\n1\t0.5\t0.2\t0.1\n", "line 1 counts the columns"),
        ("train_tsv", "label\t0\t1\t2\n1\t0.5\t0.2\t0.1\n", "line 1 counts the columns"),
    ],
)
def test_faults_are_named(tmp_path, name, text, message):
    with pytest.raises(SeqexpError, match=message):
        read(tmp_path, **{name: text})


def test_japanese_vowels():
    root = Path(os.environ.get("SEQEXP_DATA", "absent")) / "japanesevowels"
    if not root.is_dir():
        pytest.skip("SEQEXP_DATA has no japanesevowels folder.")
    records, _ = read(root)
    train = [record.data for record in records if record.split == "train"]
    assert (len(train), len(records), len({series.label for series in train})) == (270, 640, 9)
    assert train[0].values.shape == (20, 12)


@pytest.mark.parametrize("classes", [["A", "B", "a", "b"], ["1", "1.0"]])
def test_classes_that_the_header_tells_apart_stay_apart(tmp_path, classes):
    text = f"@classLabel true {' '.join(classes)}\n@data\n"
    text += "".join(f"{n},2,3:{name}\n" for n, name in enumerate(classes * 8))
    (tmp_path / "a_TRAIN.ts").write_text(text)
    (tmp_path / "a_TEST.ts").write_text(text.replace(",2,", ",5,"))
    data = prepare(Arrays(root=str(tmp_path)))
    found = data.codec.target_of(Class).classes
    assert [found[label] for label in data.splits["test"].sequences["label"]] == classes * 8


def test_a_spelling_that_such_a_header_lacks_is_no_new_class(tmp_path):
    with pytest.raises(SeqexpError, match="'B', which is none of the header's"):
        read(tmp_path, a_ts="@classLabel true a A b\n@data\n1,2:B\n")
