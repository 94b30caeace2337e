import json
from collections import Counter
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest

from seqexp import SeqexpError
from seqexp.data.labels import UNLABELLED, UNSEEN
from seqexp.data.readers.table.codec import SeriesCodec
from seqexp.data.readers.table.fitting import SeriesFitter
from seqexp.data.readers.table.series import Series
from seqexp.data.record import Record
from seqexp.data.targets import Class, Number, TokenClass

NAN = np.nan
FIRST = Series.of("", [[NAN, 1], [2, 1], [NAN, 1]], "b", ["x", None, "Y"], times=[0, 1, 9])
SECOND = Series.of("", [[6, 1]], "a", ["y"], times=[5])


def fit(*series, **settings):
    codec = SeriesFitter(**settings).fit([Record("", own) for own in series], Counter())
    return SeriesCodec(**json.loads(json.dumps(asdict(codec))))


def encode(codec, data):
    return codec.encode(Record("s", data), Counter())


def test_a_missing_value_is_masked_and_repeats_the_last_known_one():
    codec = fit(FIRST, SECOND, forecast=["0"])
    assert (codec.mean, codec.deviation) == ([4, 1], [2, 1])
    tokens = encode(codec, FIRST).tokens
    assert tokens["values"][:, 0].tolist() == [0, -1, -1]
    assert tokens["missing"].T.tolist() == [[1, 0, 1], [0, 0, 0], [1, 0, 0]]
    np.testing.assert_allclose(tokens["values"][:, 2], [0, -1, 1], atol=1e-6)
    np.testing.assert_equal(tokens["next"], [[-1], [NAN], [NAN]])


def test_labels_have_one_spelling_and_may_be_absent_or_unseen():
    codec = fit(FIRST, SECOND)
    tags = codec.target_of(TokenClass)
    assert (tags.classes, tags.counts) == (["x", "Y"], [1, 2])
    example = encode(codec, replace(FIRST, tags=np.array(["y", "z", ""]), label="B"))
    assert example.tokens["tag"].tolist() == [1, UNSEEN, UNLABELLED]
    assert example.tokens["next_tag"].tolist() == [UNSEEN, UNLABELLED, UNLABELLED]
    assert example.static["label"] == 1


def test_context_is_no_target():
    tokens = encode(fit(FIRST, SECOND), replace(FIRST, context=2)).tokens
    assert tokens["tagged"].tolist() == [False, False, True]
    assert tokens["next_tagged"].tolist() == [False, True, False]
    assert tokens["past_tag"][0] == 0


def test_many_fractions_are_a_measurement_and_no_classes():
    amounts = np.arange(200) / 7
    codec = fit(*(Series.of("", [1.0], amount) for amount in amounts))
    with pytest.raises(SeqexpError, match="measurements, not classes"):
        codec.target_of(Class)
    number = codec.target_of(Number)
    assert [number.mean, number.deviation] == pytest.approx([amounts.mean(), amounts.std()])


def test_a_plain_array_is_a_records_data():
    series = Series.of("", [[1, 5], [3, 7]], "a")
    codec = fit(series)
    assert encode(codec, np.array([[3, 5]])).tokens["values"].tolist() == [[1, -1]]
    with pytest.raises(SeqexpError, match=r"has 3 feature.*\(tokens, 2\)"):
        encode(codec, np.ones((2, 3)))


def test_a_stream_has_the_inputs_of_the_whole():
    whole = replace(FIRST, tags=np.array([4, 7, NAN]))
    codec = fit(whole, label_column="y")
    feed, expected = codec.streamer(), encode(codec, whole).tokens
    pieces = [
        feed(Series(whole.values[part], times=whole.times[part], tags=whole.tags[part]))
        for part in (slice(2), slice(2, 3))
    ]
    for name in ("values", "missing", "past", "past_tag"):
        np.testing.assert_equal(np.concatenate([p.tokens[name] for p in pieces]), expected[name])
    assert feed(None) is None


def test_relabelled_keeps_the_inputs_and_takes_the_labels():
    old = fit(FIRST, SECOND)
    other = replace(FIRST, values=FIRST.values * 10, label="c", tags=np.array(["p", "q", "r"]))
    codec = old.relabelled(fit(other))
    assert codec.target_of(Class).classes == ["c"]
    assert codec.target_of(TokenClass).classes == ["p", "q", "r"]
    np.testing.assert_equal(*(encode(c, other).tokens["values"] for c in (codec, old)))
    with pytest.raises(SeqexpError, match="0 is an input of the run"):
        old.relabelled(fit(other, label_column="0"))


def test_a_data_frame_goes_by_its_names_and_a_str_is_no_file():
    codec = fit(Series(np.array([[1.0, 5], [3, 7]]), names=("x", "y")))
    frame = pd.DataFrame({"note": ["a"], "y": [5], "x": [3]})
    assert encode(codec, codec.accept(frame)).tokens["values"].tolist() == [[1, -1]]
    with pytest.raises(SeqexpError, match="lacks the column x"):
        encode(codec, codec.accept(frame[["y"]]))
    with pytest.raises(SeqexpError, match=r"pathlib\.Path"):
        codec.accept("new.csv")


def test_a_value_that_would_overflow_once_standardised_is_refused():
    with pytest.raises(SeqexpError, match="value of 0 beyond the limit"):
        encode(fit(Series.of("", [0, 1e-20])), np.array([1e20]))
