from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from seqexp import SeqexpError
from seqexp.data.kinds import DONE, DOWN, UP
from seqexp.data.readers.handwriting.codec import Ink
from seqexp.data.readers.handwriting.reader import Handwriting
from seqexp.data.record import Record

STROKES = [np.array([[0, 0], [2, 5]]), np.array([[4, 1]]), np.array([[9, 0], [7, 3]])]
INK = Ink.of_strokes(STROKES, "aab")
CODEC = Handwriting().fit([Record("line", INK)])


def test_each_point_but_the_first_is_a_target():
    tokens = CODEC.encode(Record("line", INK), Counter()).tokens
    assert tokens["next_pen"].tolist() == [UP, UP, DOWN, DONE]
    assert tokens["points"][:, 2].tolist() == [0, 1, 1, 0]
    assert (tokens["next_move"][:-1] == tokens["points"][1:, :2]).all()


def test_strokes_undoes_the_encoding():
    tokens = CODEC.encode(Record("line", INK), Counter()).tokens
    strokes = CODEC.strokes(np.vstack([tokens["points"], [*tokens["next_move"][-1], 1]]))
    for stroke, original in zip(strokes, STROKES, strict=True):
        assert stroke == pytest.approx(original, abs=1e-5)


def test_an_unseen_character_is_counted():
    notes = Counter()
    assert CODEC.encode_text("baz", notes).tolist() == [3, 2, 1, 0]
    assert notes == {"characters outside the vocabulary": 1}


def test_offsets_in_other_units_are_refused():
    with pytest.raises(SeqexpError, match="other has standardised offsets"):
        CODEC.encode(Record("other", Ink(INK.points, "a", standardised=True)), Counter())


@pytest.mark.parametrize(
    "codec", [CODEC, replace(CODEC, standardised=True, mean=[0, 0], deviation=[1, 1])]
)
def test_a_programs_strokes_are_in_the_units_of_samples(codec):
    ink = codec.accept({"strokes": [stroke.tolist() for stroke in STROKES]})
    points = codec.encode(Record("line", ink), Counter()).tokens["points"]
    assert np.vstack(codec.strokes(points)) == pytest.approx(np.vstack(STROKES)[:-1], abs=1e-5)


@pytest.mark.parametrize(
    "value",
    ["abc", {}, {"strokes": [[[0, 0]]]}, {"strokes": [[1, 2]]}, {"strokes": [[[0, np.nan]] * 2]}],
)
def test_what_is_not_a_line_is_refused(value):
    with pytest.raises(SeqexpError, match="A line of handwriting is"):
        CODEC.accept(value)
