import numpy as np
import pytest

from seqexp.batching.collate import collate
from seqexp.batching.plan import Rows
from seqexp.data.corpus import Corpus, Example


def example(values, label):
    return Example(
        tokens={"x": np.array(values, np.int32), "words": [np.full(v % 3, v) for v in values]},
        static={"label": np.float32(label)},
        ragged={"text": np.arange(1, label + 1)},
    )


CORPUS = Corpus.from_examples([example([1, 2, 3, 4, 5], 2), example([7, 8], 0), example([9], 3)])
ROWS = Rows(*np.array([[0, 2, 0], [2, 0, 3], [5, 1, 4], [0, 1, 2]]))


def test_every_kind_of_field():
    batch = collate(CORPUS, ROWS)
    assert batch["x"].tolist() == [[3, 4, 5], [9, 0, 0], [4, 0, 0]]
    assert batch.real("x").tolist() == [3, 4, 5, 9, 4]
    assert batch.padded(batch.real("x")).equal(batch["x"])
    assert batch["words"].tolist() == [[0, 0], [4, 0], [5, 5], [0, 0], [4, 0]]
    assert batch["words_lengths"].tolist() == [0, 1, 2, 0, 1]
    assert batch["label"].tolist() == [2, 3, 2]
    assert batch["text"].tolist() == [[1, 2, 0], [1, 2, 3], [1, 2, 0]]
    assert (batch.first.tolist(), batch.last.tolist()) == ([0, 1, 0], [1, 1, 0])


def test_a_wrong_name_or_unpacking_lists_the_fields():
    batch = collate(CORPUS, ROWS)
    for misuse in (lambda: batch["y"], lambda: [*batch]):
        with pytest.raises(KeyError, match="x, words, words_lengths, label"):
            misuse()


def test_no_rows():
    batch = collate(CORPUS, ROWS[:0])
    assert (batch["x"].shape, batch["words"].shape, len(batch)) == ((0, 0), (0, 0), 0)


def test_a_tokens_random_number_follows_the_token_and_changes_with_the_epoch():
    def numbers(epoch):
        batch = collate(CORPUS, ROWS, epoch=epoch)
        return batch.random("test", batch.positions)

    assert numbers(0)[0, 1] == numbers(0)[2, 0]
    assert len({*numbers(0)[:2].flat, *numbers(1)[:2].flat}) == 12


@pytest.mark.parametrize("features", [1, 300])
def test_short_and_long_rows_get_zeros_even_beside_nan(features):
    values = [np.full((n, features), v, np.float32) for n, v in [(1, -1), (3, np.nan), (2, 2)]]
    corpus = Corpus.from_examples(Example({"x": x}) for x in values)
    batch = collate(corpus, Rows.whole(np.array([0, 2]), corpus.lengths))
    assert batch["x"].sum(dim=-1).tolist() == [[-features, 0], [2 * features, 2 * features]]
