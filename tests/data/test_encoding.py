from collections import Counter

import numpy as np
import pytest

from seqexp import Record, SeqexpError
from seqexp.config.assembly import assemble_reader
from seqexp.data.cache import prepare
from seqexp.data.codec import encode
from seqexp.data.corpus import Corpus
from seqexp.data.encoding import encode_inputs
from seqexp.readers import Arrays, Series, Text
from tests import harness


@pytest.mark.parametrize("dataset", ["table", "arrays", "events", "ptb", "tagged"])
def test_inputs_that_are_encoded_together_give_what_each_gives_alone(dataset):
    reader = assemble_reader(harness.config(dataset))
    codec, records = prepare(reader).codec, list(reader.records())
    together, alone = Counter(), Counter()
    found = Corpus.concatenate(list(encode_inputs(records, codec, together)))
    expected = Corpus.from_examples(encode(record, codec, alone) for record in records)
    np.testing.assert_equal(found.columns(), expected.columns())
    assert +together == +alone


@pytest.mark.parametrize("faulty", [np.ones((2, 9)), SeqexpError("It has 9 feature(s).")])
def test_a_faulty_input_gives_its_error_and_the_others_their_examples(faulty):
    reader = Arrays()
    codec = reader.fit(list(reader.records())[:10])
    records = [Record("a", np.ones((2, 3))), Record("b", faulty), Record("c", np.ones((4, 3)))]
    a, b, c = encode_inputs(records, codec, Counter())
    assert (a.size, b.id, c.size) == (2, "b", 4)
    assert "has 9 feature(s)" in str(b.data)


def test_text_and_token_ids_may_be_predicted_for_together():
    codec = Text(min_count=1).fit([Record("a", "1 2 3")])
    records = [Record("a", "1 2"), Record("b", np.array([3, 1, 2, 2])), Record("c", "3")]
    (corpus,) = encode_inputs(records, codec, Counter())
    assert codec.decode(corpus.tokens["targets"]) == "1 2 <eos> 3 1 2 2 3 <eos>"
    assert corpus.lengths.tolist() == [3, 4, 2]


@pytest.mark.parametrize(("length", "held"), [(10, 64), (100_000, 1)])
def test_long_inputs_are_not_held_in_memory_together(length, held):
    reader = Arrays()
    codec = reader.fit(list(reader.records())[:10])
    records = (Record(str(n), Series(np.ones((length, 3)))) for n in range(100))
    assert len(next(encode_inputs(records, codec, Counter()))) == held


def test_plain_arrays_are_encoded_together_as_their_series_are():
    reader = Arrays()
    codec = reader.fit(list(reader.records())[:10])
    arrays = [np.ones((2, 3), bool), np.full((1, 3), np.nan, "f"), np.arange(12).reshape(4, 3)]
    plain, checked = (
        list(encode_inputs([Record("a", wrap(each)) for each in arrays], codec, Counter()))
        for wrap in (np.asarray, lambda array: Series.of("a", array))
    )
    np.testing.assert_equal(plain[0].columns(), checked[0].columns())


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (np.full((2, 3), np.inf), "Sequence b has inf"),
        (np.ones((0, 3)), "Sequence b has the shape"),
        (np.full((2, 3), "1"), "Sequence b: its values are"),
    ],
)
def test_a_fault_in_one_of_many_arrays_names_that_one(faulty, message):
    reader = Arrays()
    codec = reader.fit(list(reader.records())[:10])
    records = [Record("a", np.ones((2, 3))), Record("b", faulty)]
    a, b = encode_inputs(records, codec, Counter())
    assert a.size == 2
    assert message in str(b.data)
