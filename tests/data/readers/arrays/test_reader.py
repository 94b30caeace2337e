import h5py
import numpy as np
import pytest

from seqexp import SeqexpError
from seqexp.data.cache import prepare
from seqexp.data.readers.arrays.reader import Arrays

VALUES = np.arange(10.0).reshape(5, 2)
FLAT = {"values": VALUES, "lengths": [2, 3], "labels": ["up", "down"], "tags": [0, 1, -100, 1, 0]}
EXPECTED = [(VALUES[:2], "up", [0, 1]), (VALUES[2:], "down", [np.nan, 1, 0])]


def read(root, **settings):
    records = Arrays(root=str(root), **settings).records()
    return [(r.data.values, r.data.label, r.data.tags) for r in records]


def test_flat_values_with_lengths(tmp_path):
    np.savez(tmp_path / "a.npz", **FLAT)
    np.testing.assert_equal(read(tmp_path / "a.npz"), EXPECTED)


def test_hdf5_under_other_names(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, array in FLAT.items():
            file["data/x" if name == "values" else name] = array
    np.testing.assert_equal(read(tmp_path, names={"values": "data/x"}), EXPECTED)


def test_padded_values_lose_their_padding(tmp_path):
    padded = np.stack([VALUES[:3], VALUES[2:]])
    np.savez(tmp_path / "a.npz", **FLAT | {"values": padded, "tags": [[0, 1, 7], [-100, 1, 0]]})
    np.testing.assert_equal(read(tmp_path / "a.npz"), EXPECTED)


def test_a_folder_takes_labels_from_a_table_or_from_its_folders(tmp_path):
    for place, (values, _, tags) in zip(["test/x/a", "train/y/b"], EXPECTED, strict=True):
        (tmp_path / place).parent.mkdir(parents=True)
        np.save(tmp_path / f"{place}.npy", values)
        np.save(tmp_path / f"{place}.tags.npy", tags)
    records = Arrays(root=str(tmp_path)).records()
    assert [(r.split, r.data.label) for r in records] == [("test", "x"), ("train", "y")]
    (tmp_path / "labels.csv").write_text("file,label\nb.npy,down\ntest/x/a,up\n")
    np.testing.assert_equal(read(tmp_path), EXPECTED)
    (tmp_path / "labels.csv").write_text("file,label\nc,up\n")
    with pytest.raises(SeqexpError, match=r"row 2: there is no c\.npy"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"values": None}, "no array named values; found lengths"),
        ({"lengths": None}, "with an array of lengths"),
        ({"lengths": [2, 2]}, "add up to 4 do not fit"),
        ({"lengths": [0, 2, 3]}, "above 0"),
        ({"labels": [1, 0, 0, 1, 1]}, "Labels for each token are called tags"),
        ({"tags": [1, 0]}, "one for each token"),
        ({"values": VALUES + np.inf}, "inf among its values"),
        ({"times": [2, 1, 0, 1, 2]}, "sequence 0.* out of order"),
        ({"values": np.array([VALUES[:2], VALUES[2:]], object)}, "Python objects"),
        ({"groups": [1, 1], "splits": ["train", "test"]}, "group 1 is in train and in test"),
    ],
)
def test_bad_input_is_named(tmp_path, change, message):
    np.savez(tmp_path / "a.npz", **{k: v for k, v in (FLAT | change).items() if v is not None})
    with pytest.raises(SeqexpError, match=message):
        read(tmp_path / "a.npz")
    with pytest.raises(SeqexpError, match=message):
        prepare(Arrays(root=str(tmp_path / "a.npz")))


def test_withheld_labels_are_refused(tmp_path):
    for split, labels in {"train": [0, 1], "valid": [0, 1], "test": [-1, -1]}.items():
        np.savez(tmp_path / f"{split}.npz", **FLAT | {"labels": labels})
    with pytest.raises(SeqexpError, match=r"Every label in .*test.npz is -1"):
        prepare(Arrays(root=str(tmp_path)))


def test_files_that_are_not_read_are_named(tmp_path, caplog):
    np.save(tmp_path / "a.npy", VALUES)
    (tmp_path / "labels.tsv").write_text("file\tlabel\na\tup\n")
    Arrays().sources(tmp_path)
    assert "these are not read: labels.tsv." in caplog.text


def test_a_file_that_was_cut_short(tmp_path):
    np.savez(tmp_path / "a.npz", **FLAT)
    (tmp_path / "a.npz").write_bytes((tmp_path / "a.npz").read_bytes()[:300])
    with pytest.raises(SeqexpError, match="not a whole"):
        read(tmp_path)


def test_sequences_that_lie_on_their_side_are_refused(tmp_path):
    for length in range(3, 9):
        np.save(tmp_path / f"{length}.npy", np.ones((2, length)))
    with pytest.raises(SeqexpError, match=r"Give all as \(tokens, features\)"):
        prepare(Arrays(root=str(tmp_path)))


def test_a_folder_in_which_files_would_be_lost_or_mislabelled(tmp_path):
    def refused(message):
        with pytest.raises(SeqexpError, match=message):
            read(tmp_path)

    for folder in "ab":
        (tmp_path / folder).mkdir()
        np.save(tmp_path / folder / "1.npy", VALUES)
    (tmp_path / "labels.csv").write_text("file,label\na/1,-100\nb/1,NaN\n")
    assert [label for _, label, _ in read(tmp_path)] == [None, None]
    (tmp_path / "labels.csv").write_text("file,label\n1,up\n")
    refused(r"row 2 fits both .*a.1\.npy and .*b.1\.npy")
    with (tmp_path / "a" / "1.npy").open("ab") as file:
        np.save(file, VALUES)
    refused(r"1\.npy has more data after its array")
    np.save(tmp_path / "2.tags.npy", [1])
    refused(r"2\.tags\.npy belongs to no sequence")


def test_hdf5_arrays_that_would_read_as_zeros(tmp_path):
    layout = h5py.VirtualLayout((2, 3, 1), "f4")
    layout[:] = h5py.VirtualSource("absent.h5", "x", (2, 3, 1))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_virtual_dataset("values", layout)
        file.create_dataset("blank", (2, 3, 1), "f4")
    with pytest.raises(SeqexpError, match="values is kept in other files"):
        read(tmp_path)
    with pytest.raises(SeqexpError, match="blank was never written"):
        read(tmp_path, names={"values": "blank"})


@pytest.mark.parametrize(("classes", "grouped_by"), [(2, "group"), (20, None)])
def test_an_array_of_subjects_gives_the_groups_unless_it_is_the_label(
    tmp_path, classes, grouped_by
):
    subjects = np.arange(100) // 5
    values = np.random.default_rng(0).normal(size=(100, 4, 2))
    np.savez(tmp_path / "a.npz", values=values, labels=subjects % classes, subjects=subjects)
    assert prepare(Arrays(root=str(tmp_path / "a.npz"))).grouped_by == grouped_by
