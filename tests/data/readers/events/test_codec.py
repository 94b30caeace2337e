from collections import Counter

import numpy as np
import pytest

from seqexp.data.readers.events.codec import fit_events
from seqexp.data.readers.events.timeline import Timeline
from seqexp.data.record import Record
from seqexp.errors import SeqexpError


def record(times, marks=None, **rest):
    return Record("s", Timeline(np.array(times, np.float64), marks and list(marks), **rest))


CODEC = fit_events([record([0, 2, 5, 9], "aaba")], "days", None)


def test_without_a_window_the_first_event_is_given():
    tokens = CODEC.encode(record([1, 3, 7], "aba"), Counter()).tokens
    assert tokens["event"].tolist() == [1, 1, 0]
    assert tokens["low"].tolist() == [1.5, 3.5, 0]
    assert (tokens["previous_mark"].tolist(), tokens["mark"].tolist()) == ([1, 2, 1], [2, 1, 0])


def test_a_window_adds_the_first_gap_and_the_time_left():
    tokens = CODEC.encode(record([2, 5], "ab", start=0, end=10), Counter()).tokens
    assert tokens["event"].tolist() == [1, 1, 0]
    assert tokens["low"].tolist() == [1.5, 2.5, 5]
    assert (tokens["previous_mark"].tolist(), tokens["mark"].tolist()) == ([0, 1, 2], [1, 2, 0])


def test_an_empty_sequence_is_one_token():
    tokens = CODEC.encode(record([], start=0, end=10), Counter()).tokens
    assert (tokens["event"].tolist(), tokens["low"].tolist()) == ([0], [10])


def test_ties_and_new_marks_are_counted():
    notes = Counter()
    tokens = CODEC.encode(record([1, 1, 1.5], "azb"), notes).tokens
    assert (tokens["low"][0], tokens["width"][0]) == (0, 1)
    assert np.isfinite(tokens["previous"]).all()
    assert +notes == {
        "tied events": 1,
        "gaps so short that they are scored as ties": 1,
        "marks outside the vocabulary": 1,
    }


def test_gaps_between_large_times_keep_their_digits():
    times = record([1325476708.16, 1325476708.163, 1325476708.167, 1325476708.171, 1325476709])
    codec, notes = fit_events([times], "days", None), Counter()
    assert codec.resolution == pytest.approx(0.001, rel=1e-3)
    gaps = codec.encode(times, notes).tokens["low"][:-1] + codec.resolution / 2
    assert gaps == pytest.approx([0.003, 0.004, 0.004, 0.829], rel=1e-3)
    assert not +notes


def test_rounding_error_is_no_gap_and_the_resolution_can_be_set():
    times = [record([0.1, 0.3, 0.1 + 0.2, 0.5])]
    assert fit_events(times, "days", None).tie == pytest.approx(0.1)
    codec = fit_events(times, "days", 0.01)
    assert (codec.resolution, codec.tie) == (0.01, 0.005)


def test_what_cannot_be_encoded_is_refused():
    with pytest.raises(SeqexpError, match="are dates, but in the training data they are numbers"):
        CODEC.encode(record([1], "a", dated=True), Counter())
    with pytest.raises(SeqexpError, match="s has no marks"):
        CODEC.encode(record([1]), Counter())
    with pytest.raises(SeqexpError, match="No training sequence has two events at different"):
        fit_events([record([1]), record([2, 2])], "days", None)
