from collections import Counter

import numpy as np
import torch

from seqexp.batching.collate import collate
from seqexp.batching.plan import Rows
from seqexp.data.corpus import Corpus
from seqexp.data.readers.text.words import WordCodec
from seqexp.data.record import Record
from seqexp.tasks.encoders.subwords import SubwordBag, hashed_ngrams

CODEC = WordCodec.fit([Record("", "a walker talked " * 2)], "word", False, 1, None)


def batch_of(*texts):
    corpus = Corpus.from_examples(CODEC.encode(Record("", text), Counter()) for text in texts)
    return collate(corpus, Rows.whole(np.arange(len(texts)), corpus.lengths))


def test_two_words_share_a_hash_for_each_ngram_that_they_share(monkeypatch):
    monkeypatch.setattr("seqexp.tasks.encoders.subwords.BUCKETS", 1 << 40)  # so that none collide
    words = ["walked", "a", "walker", "talked", "alk"]
    found = hashed_ngrams(batch_of(" ".join(words[:2]), " ".join(words[2:])))
    hashes = [set(ids[w > 0]) for ids, w in zip(found["ids"], found["weights"], strict=True)]
    ngrams = [
        {f"<{word}>"[i : i + n] for n in (3, 4, 5) for i in range(len(word) + 3 - n)}
        for word in words
    ]

    def shared(sets):
        return [[len(one & other) for other in sets] for one in sets]

    assert shared(hashes) == shared(ngrams)


def test_a_new_word_counts_by_its_spelling_whatever_else_is_in_the_batch():
    bag = SubwordBag(CODEC.declare_input(), 2, 0.0)
    torch.nn.init.normal_(bag.ngrams)
    alone, among = batch_of("walk"), batch_of("a", "talked walk walkerwalker")
    found = hashed_ngrams(alone)
    expected = bag.ngrams[found["ids"][found["weights"] > 0]].sum(dim=0) / 3
    torch.testing.assert_close(bag(among["inputs"], among)[1, 1], expected)
