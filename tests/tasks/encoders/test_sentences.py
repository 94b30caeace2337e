from functools import partial

import numpy as np
import pytest
import torch

from seqexp.batching.collate import collate
from seqexp.batching.plan import Rows
from seqexp.data.corpus import Corpus, Example
from seqexp.models.backbone import Backbone
from seqexp.models.lstm import LSTM
from seqexp.tasks.encoders.sentences import WordLevel
from seqexp.tasks.heads.documents import Paragraphs


class Unchanged(Backbone):
    def __init__(self, input_size):
        super().__init__()
        self.output_size, self.shapes = input_size, []

    def forward(self, x, lengths, state=None):
        self.shapes.append(x.shape[:2])
        return x, lengths, None


def documents(*paragraphs):
    """A corpus from each document's paragraph numbers. One sentence in ten is long."""
    random = np.random.default_rng(0)
    examples = []
    for numbers in paragraphs:
        sizes = [3 + n % 2 if n % 10 else 40 for n in range(len(numbers))]
        words = [random.integers(1, 9, size, np.int32) for size in sizes]
        examples.append(Example({"words": words, "paragraph": np.array(numbers, np.int32)}))
    return Corpus.from_examples(examples)


def whole(corpus):
    return collate(corpus, Rows.whole(np.arange(len(corpus)), corpus.lengths))


def test_only_real_sentences_are_read_and_with_little_padding():
    corpus = documents([0] * 90, [0] * 2, [0] * 8)
    sentences = WordLevel(torch.nn.Embedding(9, 2), Unchanged, 0, 0.0, 0.0)
    sentences(whole(corpus))
    shapes = np.array(sentences.backbone.shapes)
    assert shapes[:, 0].sum() == 100
    assert shapes.prod(axis=1).sum() == len(corpus.tokens["words"].values)


@pytest.mark.parametrize("noise", [(0.3, 0.0, 0.0), (0.0, 0.3, 0.0), (0.0, 0.0, 0.3)])
def test_a_sentence_has_the_same_noise_in_a_window_and_new_noise_next_epoch(noise):
    corpus = documents([0] * 70, [0] * 30)
    backbone = partial(LSTM, hidden_size=8, dropout=noise[2])
    sentences = WordLevel(torch.nn.Embedding(9, 8), backbone, 0, *noise[:2])
    window = Rows(*np.array([[1], [5], [15], [0]]))
    expected = sentences(whole(corpus))[75:85]
    torch.testing.assert_close(sentences(collate(corpus, window)), expected)
    assert not torch.allclose(sentences(collate(corpus, window, epoch=1)), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("stride", "expected"), [(1, [[1.5, 3, 5], [7.5, 0, 0]]), (2, [[1, 3, 5], [7, 0, 0]])]
)
def test_a_paragraph_pools_its_own_sentences(stride, expected):
    batch = whole(documents([0, 0, 1, 2, 2, 2], [0, 0]))
    paragraphs = Paragraphs(1, Unchanged)
    torch.nn.init.zeros_(paragraphs.attention.score[2].weight)
    y = torch.arange(1.0, 13).view(2, 6, 1)[:, ::stride]
    pooled, counts = paragraphs(y, batch.lengths // stride, batch)
    torch.testing.assert_close(pooled[..., 0], torch.tensor(expected).float())
    assert counts.tolist() == [3, 1]
