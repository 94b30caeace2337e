import numpy as np
import pytest

from seqexp.batching.collate import collate
from seqexp.batching.plan import Rows
from seqexp.data.corpus import Corpus, Example
from seqexp.data.readers.text.words import WordCodec
from seqexp.data.record import Record
from seqexp.tasks.encoders.symbols import SymbolEncoder


@pytest.mark.parametrize(
    ("settings", "once", "often"),
    [({}, 0.2, 0.0), ({"rare_dropout": 0}, 0, 0), ({"word_dropout": 0.5}, 0.6, 0.5)],
)
def test_rare_words_stand_in_for_unknown_ones_in_training_only(settings, once, often):
    codec = WordCodec.fit([Record("", "once" + " often" * 1000)], "word", False, 1, None)
    ids = codec.vocabulary.look_up(["once", "often"] * 4000)
    corpus = Corpus.from_examples([Example({"inputs": ids})])
    batch = collate(corpus, Rows.whole(np.arange(1), corpus.lengths))
    encoder = SymbolEncoder(codec.declare_input(), None, 2, **settings)

    def unknown():
        vectors = encoder(batch, None)[0].view(-1, 2, 2)
        same = vectors == encoder.embedding.weight[codec.vocabulary.unknown]
        return same.all(dim=2).float().mean(dim=0).tolist()

    assert unknown() == pytest.approx([once, often], abs=0.025)
    encoder.eval()
    assert unknown() == [0, 0]
