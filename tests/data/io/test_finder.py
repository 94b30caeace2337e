"""The rule of docs/datasets.md, held for every dataset."""

from collections import Counter

import numpy as np
import pytest

from seqexp import SeqexpError, readers
from seqexp.data.readers.synthetic import Synthetic
from seqexp.data.readers.table import Table
from tests.data.formats import audio, save
from tests.samples.handwriting import write_hdf5


def text(template):
    return lambda path, number: save(path, template.format(n=number))


def manifest(path, number):
    clip = audio(path.with_name(f"{number}.wav"), 3, "WAV")
    save(path, f"path,text\n{clip},yes\n")


def pen(path, number):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_hdf5(path, [(np.ones((3, 3)), "ab")])


def pack(path, number):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, values=np.ones(2), lengths=[2])


DATASETS = {
    "arrays": (readers.Arrays, ".npz", pack),
    "text": (readers.Text, ".txt", text("line {n}\n")),
    "tagged": (readers.Tagged, ".conll", text("word{n}\tA\nword\tB\n")),
    "pairs": (readers.Pairs, ".csv", text("id,source,target\n{n},x{n},y\n")),
    "documents": (readers.Documents, ".csv", text("text,label\nText {n}.,a\n")),
    "speech": (readers.Speech, ".csv", manifest),
    "handwriting": (readers.Handwriting, ".hdf5", pen),
    "synthetic": (Synthetic, ".txt", text("0 1 1\n")),
    "table": (Table, ".csv", text("id,time,x,label\ns{n},1,1,a\n")),
    "events": (readers.Events, ".csv", text("id,time\ns{n},1\ns{n},2\n")),
}
"""Each one's reader, its suffix, and a writer of a file with one sequence."""


def splits_of(root, dataset, names):
    kind, suffix, write = DATASETS[dataset]
    for number, name in enumerate(names.split()):
        write(root / f"{name}{suffix}", number)
    reader = kind(root=str(root))
    reader.sources(root)
    return Counter(record.split for record in reader.records())


@pytest.mark.parametrize("dataset", DATASETS)
@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("anything", {"train": 1}),
        ("train dev test extra", {"train": 1, "valid": 1, "test": 1}),
        ("train1 train2 val_1 val_2 test", {"train": 2, "valid": 2, "test": 1}),
        ("train test1 test2", {"train": 1, "test/test1": 1, "test/test2": 1}),
        ("train-00000-of-00002 train-00001-of-00002 test", {"train": 2, "test": 1}),
        ("train test-00000-of-00002 test-00001-of-00002", {"train": 1, "test": 2}),
        ("train test-part-1 test-part-2", {"train": 1, "test": 2}),
        ("test-a-shard1 test-a-shard2 test-b", {"test/test-a": 2, "test/test-b": 1}),
        ("part1_train part2_train part1_test", {"train": 2, "test": 1}),
        ("part-0 part-1", {"train": 2}),
        ("log_2023 log_2024", {"train": 2}),
        ("train/a train/b valid/a test/1 test/2", {"train": 2, "valid": 1, "test": 2}),
        ("train/a test-x/a test-y/a", {"train": 1, "test/test-x": 1, "test/test-y": 1}),
        ("data/train data/test", {"train": 1, "test": 1}),
    ],
)
def test_a_layout_means_the_same_for_every_dataset(tmp_path, dataset, names, expected):
    assert splits_of(tmp_path, dataset, names) == expected


@pytest.mark.parametrize("dataset", DATASETS)
@pytest.mark.parametrize(
    ("names", "message", "joined_by"),
    [
        ("a b", "None of the 2 .* is named for a split", ["text"]),
        ("train train_small", "look like the train split. If each is a part", ["speech"]),
        ("train_v1 train_v2", "look like the train split", ["text", "speech"]),
        ("train/a_v1 train/a_v2 test/a", "look like the train split", ["text"]),
        ("train/a train_small/b", "look like the train split", ["text"]),
        ("training/a training/test dev/a", "named for test, and its folder for train", ["text"]),
    ],
)
def test_files_that_may_be_copies_are_refused(tmp_path, dataset, names, message, joined_by):
    if dataset in joined_by:
        assert splits_of(tmp_path, dataset, names)["train"] == 2
        return
    with pytest.raises(SeqexpError, match=message):
        splits_of(tmp_path, dataset, names)


def test_one_test_set_in_two_formats_is_refused(tmp_path):
    for name in ("test.csv", "test.tsv"):
        save(tmp_path / name, "source\nx\n")
    with pytest.raises(SeqexpError, match="look like the test split"):
        readers.Pairs().sources(tmp_path)
