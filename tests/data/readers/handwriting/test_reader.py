import numpy as np
import pytest

from seqexp import SeqexpError
from seqexp.data.cache import prepare
from seqexp.data.readers.handwriting.reader import Handwriting
from seqexp.kinds import NextPoint, Transcript
from tests.samples.handwriting import write_form, write_hdf5


def line(size, text="ab"):
    return [[(3 * i, i * i) for i in range(size)]], text


@pytest.mark.parametrize("unit", ["writer", "form"])
def test_missing_splits_take_whole_writers_or_else_whole_forms(unit, tmp_path):
    for form in range(12):
        writer = 100 + form // 3 if unit == "writer" else None
        write_form(tmp_path, f"a01-{form:03d}z", [line(3), line(4)], writer)
    data = prepare(Handwriting(root=str(tmp_path)))
    together = 3 if unit == "writer" else 1
    for split in ("valid", "test"):
        ids = data.splits[split].all_texts("id")
        assert len(ids) == 2 * together
        assert len({int(name[4:7]) // together for name in ids}) == 1
        assert data.held_out[split] == f"1 of {12 // together} training {unit}s, chosen by hash"


@pytest.mark.parametrize(("choice", "word", "count"), [("skip", "skipped", 1), ("keep", "kept", 2)])
def test_lines_that_cannot_be_used_are_counted(choice, word, count, tmp_path):
    write_form(tmp_path, "a01-000", [line(3), line(1), line(0), line(3, "")])
    reader = Handwriting(root=str(tmp_path), untranscribed=choice)
    assert len(list(reader.records())) == count
    assert reader.notes == {
        "lines skipped for having no second point to predict": 2,
        f"lines without text {word}": 1,
    }


def test_a_root_without_the_text_or_the_strokes_says_what_is_missing(tmp_path):
    write_form(tmp_path, "a01-000", [line(3)])
    with pytest.raises(SeqexpError, match=r"ascii folder.*dataset\.untranscribed=keep"):
        prepare(Handwriting(root=str(tmp_path / "lineStrokes")))
    with pytest.raises(SeqexpError, match="Found no handwriting"):
        prepare(Handwriting(root=str(tmp_path / "ascii")))


def test_raw_coordinates_are_standardised_by_the_training_split(tmp_path):
    write_form(tmp_path, "a01-000", [line(size) for size in range(3, 13)])
    moves = prepare(Handwriting(root=str(tmp_path))).splits["train"].tokens["next_move"]
    assert moves.mean(axis=0) == pytest.approx([0, 0], abs=1e-6)
    assert moves[:, 1].std() == pytest.approx(1)


@pytest.mark.parametrize(("step", "rest"), [(0, [-0.5, 0.25]), (1, [0, 0])])
def test_standardised_offsets_stay_and_a_shared_first_one_is_the_rest(step, rest, tmp_path):
    lines = [([[-0.5 + step * n, 0.25, 0], [7, 9, 1]], "a") for n in range(5)]
    write_hdf5(tmp_path / "lines.h5", lines)
    data = prepare(Handwriting(root=str(tmp_path)))
    assert data.splits["test"].tokens["next_move"].tolist() == [[7, 9]]
    assert data.codec.rest == rest


def test_a_cap_on_points_cuts_only_training_lines_and_is_counted(tmp_path):
    write_hdf5(tmp_path / "lines.h5", [(np.zeros((8, 3)), "abc")] * 5)
    data = prepare(Handwriting(root=str(tmp_path), max_length=4, truncate=True))
    assert data.splits["train"].tokens["next_pen"].tolist() == [0] * 12
    assert data.splits["test"].tokens["next_pen"].tolist() == [0] * 6 + [2]
    assert data.notes["train"]["tokens dropped by max_length"] == 9


def test_no_input_for_prediction_is_skipped(tmp_path):
    write_form(tmp_path, "a01-000", [line(3), line(0), line(4, "")])
    assert [len(r.data.points) for r in Handwriting().read_inputs(tmp_path)] == [3, 0, 4]
    assert [r.id for r in Handwriting().read_inputs(next(tmp_path.rglob("*-03.xml")))] == [
        "a01-000-03"
    ]


@pytest.mark.parametrize(("given", "stride"), [(None, 5), (1, 1), (7, 7)])
def test_to_read_the_text_points_are_stacked_and_none_is_lost(given, stride, tmp_path):
    write_form(tmp_path, "a01-000", [line(43)] * 10)
    reader = Handwriting(root=str(tmp_path), stride=given)
    reader.set_target(Transcript)
    data = prepare(reader)
    train = data.splits["train"]
    assert set(train.lengths) == {-(-43 // stride)}
    points = train.tokens["points"][: train.lengths[0]].reshape(-1, 3)
    drawn, rest = data.codec.strokes(np.vstack([points, [*data.codec.rest, 0]]))
    assert drawn == pytest.approx(np.array(line(43)[0][0]), abs=1e-2)
    assert rest == pytest.approx(np.tile(drawn[-1], (len(rest), 1)), abs=1e-2)


def test_a_stride_is_refused_where_the_next_point_is_the_target():
    with pytest.raises(SeqexpError, match="a token must be one point"):
        Handwriting(stride=3).set_target(NextPoint)
