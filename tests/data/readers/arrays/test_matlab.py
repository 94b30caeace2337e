import numpy as np
import pytest
from scipy.io import savemat

from seqexp import SeqexpError
from seqexp.kinds import LabelSet, Transcript
from seqexp.readers import Arrays

VALUES = [np.arange(2.0 * n).reshape(n, 2) + n for n in (3, 4, 5, 6)]
LABELS = ["cat", "horse", "cat", "ox"]


def cells(items):
    array = np.empty(len(items), object)
    for place, item in enumerate(items):
        array[place] = item
    return array


def read(folder, variables, kind=None, **settings):
    savemat(folder / "a.mat", variables)
    reader = Arrays(root=str(folder), **settings)
    reader.set_target(kind)
    return list(reader.records())


@pytest.mark.parametrize("labels", [cells(LABELS), np.array(LABELS)], ids=["cells", "characters"])
@pytest.mark.parametrize("values", [VALUES, [v.T for v in VALUES]], ids=["rows", "columns"])
def test_cells_in_either_direction_with_their_labels(tmp_path, values, labels):
    records = read(tmp_path, {"signals": cells(values), "labels": labels})
    np.testing.assert_equal([record.data.values for record in records], VALUES)
    assert [record.data.label for record in records] == LABELS


def test_row_vectors_are_sequences_and_nested_cells_are_tags(tmp_path):
    variables = {"values": cells([np.arange(2.0)] * 3), "tags": cells([cells(["a", "bc"])] * 3)}
    series = read(tmp_path, variables)[0].data
    assert (series.values.shape, series.tags.tolist()) == ((2, 1), ["a", "bc"])


@pytest.mark.parametrize(
    ("names", "given"),
    [
        ("traindata trainlabels testdata testlabels", {}),
        ("trainData trainLabels testData testLabels", {}),
        ("XTrain YTrain XTest YTest", {}),
        ("train strain_train test strain_test", {"labels": "strain_train"}),
    ],
)
def test_names_give_splits(tmp_path, names, given):
    parts = cells(VALUES[:2]), [0, 1], cells(VALUES[2:]), [2, 3]
    records = read(tmp_path, dict(zip(names.split(), parts, strict=True)), names=given)
    assert [r.split for r in records] == ["train", "train", "test", "test"]
    assert [r.data.label for r in records] == [0, 1, 2, 3]
    assert len({record.id for record in records}) == 4


def test_groups_and_splits_are_followed_and_a_wrong_name_is_refused(tmp_path):
    splits = ["train", "train", "valid", "test"]
    variables = {"values": cells(VALUES), "subject": [1, 1, 2, 3], "splits": cells(splits)}
    records = read(tmp_path, variables, names={"groups": "subject"})
    assert [(r.group, r.split) for r in records] == list(zip("1123", splits, strict=True))
    with pytest.raises(SeqexpError, match="no array named patient"):
        read(tmp_path, variables, names={"groups": "patient"})


def test_a_cell_may_hold_a_string_of_ids_or_a_set(tmp_path):
    ids = cells([np.array([10.0, 2, -100]), np.array([3])] * 2)
    records = read(tmp_path, {"values": cells(VALUES), "labels": ids}, Transcript)
    assert [record.label for record in records] == ["10 2", "3"] * 2
    sets = cells([cells(["a", "b"]), cells(["a"])] * 2)
    records = read(tmp_path, {"values": cells(VALUES), "labels": sets}, LabelSet)
    assert [list(record.label) for record in records] == [["a", "b"], ["a"]] * 2


@pytest.mark.parametrize("name", ["values", "vals", "valence"])
def test_a_name_that_only_looks_like_a_splits_divides_nothing(tmp_path, name):
    records = read(tmp_path, {name: cells(VALUES), "labels": cells(LABELS), "trainIdx": [1, 2]})
    assert [(r.split, r.data.label) for r in records] == [("train", label) for label in LABELS]


def test_all_splits_are_turned_alike_and_y_may_be_the_tags(tmp_path):
    values, tags = [v.T for v in VALUES], [np.zeros(len(v)) for v in VALUES]
    variables = {"XTrain": values[:3], "YTrain": tags[:3], "XTest": values[3:], "YTest": tags[3:]}
    variables = {name: cells(own) for name, own in variables.items()} | {"valFraction": 0.1}
    last = read(tmp_path, variables, names={"tags": "YTrain"})[-1]
    assert (last.split, last.data.values.shape, last.data.tags.shape) == ("test", (6, 2), (6,))
