from collections import Counter

import numpy as np
import pytest

from seqexp import Record, SeqexpError
from seqexp.config.assembly import assemble_reader
from seqexp.data.cache import prepare
from seqexp.data.codec import encode
from seqexp.data.encoding import encode_inputs
from seqexp.readers import Arrays
from tests import harness


@pytest.mark.parametrize("dataset", ["table", "arrays", "events", "ptb", "tagged"])
def test_inputs_that_are_encoded_together_give_what_each_gives_alone(dataset):
    reader = assemble_reader(harness.config(dataset))
    codec, records = prepare(reader).codec, list(reader.records())
    together, alone = Counter(), Counter()
    examples = [example.columns() for example in encode_inputs(records, codec, together)]
    np.testing.assert_equal(examples, [encode(r, codec, alone).columns() for r in records])
    assert +together == +alone


@pytest.mark.parametrize("faulty", [np.ones((2, 9)), SeqexpError("It has 9 feature(s).")])
def test_a_faulty_input_gives_its_error_and_the_others_their_examples(faulty):
    reader = Arrays()
    codec = reader.fit(list(reader.records())[:10])
    records = [Record("a", np.ones((2, 3))), Record("b", faulty), Record("c", np.ones((4, 3)))]
    a, b, c = encode_inputs(records, codec, Counter())
    assert (len(a), b.id, len(c)) == (2, "b", 4)
    assert "has 9 feature(s)" in str(b.data)
