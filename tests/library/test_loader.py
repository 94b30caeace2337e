import io

import numpy as np
import pandas as pd
import pytest
import torch

import seqexp

SEQUENCES = [np.arange(1.0, n + 1)[:, None] * n for n in (7, 2, 9, 1, 4, 6, 3)]
CORPUS = seqexp.corpus({"x": SEQUENCES}, {"label": range(7), "text": [[5] * n for n in range(7)]})
STRATEGIES = [
    seqexp.Padded(batch_size=3),
    seqexp.Bucketed(max_tokens=12),
    seqexp.Chunked(batch_size=3, window=2),
    seqexp.Stateful(batch_size=3, window=2),
]
every_strategy = pytest.mark.parametrize("strategy", STRATEGIES, ids=lambda s: type(s).__name__)


def running_sums(loader, carry):
    """A model whose state is the sum so far, with its rows in dimension 1."""
    for batch in loader:
        state = carry.take(batch)
        sums = batch["x"].cumsum(dim=1) + (0 if state is None else state[0].transpose(0, 1))
        carry.keep(batch, (sums[:, -1][None],))
        labels = batch["label"].repeat_interleave(batch.lengths)
        yield list(zip(labels.tolist(), batch.real(sums)[:, 0].tolist(), strict=True))


@every_strategy
def test_state_follows_each_sequence(strategy):
    steps = running_sums(seqexp.Loader(CORPUS, strategy), seqexp.Carry(dim=1))
    expected = [(label, total) for label, x in enumerate(SEQUENCES) for total in x.cumsum()]
    assert sorted(pair for step in steps for pair in step) == expected


@every_strategy
def test_resume_at_every_step(strategy):
    expected = list(running_sums(seqexp.Loader(CORPUS, strategy), seqexp.Carry(dim=1)))
    loader, carry = seqexp.Loader(CORPUS, strategy), seqexp.Carry(dim=1)
    for done, _ in enumerate(running_sums(loader, carry), 1):
        torch.save([loader.state_dict(), carry.state_dict()], file := io.BytesIO())
        resumed = seqexp.Loader(CORPUS, strategy), seqexp.Carry(dim=1)
        file.seek(0)
        for part, state in zip(resumed, torch.load(file, weights_only=True), strict=True):
            part.load_state_dict(state)
        assert list(running_sums(*resumed)) == expected[done:]


@every_strategy
def test_a_pass_is_a_new_epoch_after_a_break_and_after_a_save_at_the_end(strategy):
    def served(loader):
        return [batch["label"].tolist() for batch in loader]

    whole, broken, resumed = (seqexp.Loader(CORPUS, strategy) for _ in range(3))
    first = served(whole)
    resumed.load_state_dict(whole.state_dict())
    next(iter(broken))
    assert served(broken) == served(resumed) == served(whole) != first


def test_the_saved_position_ignores_a_batch_that_was_drawn_ahead():
    loader, resumed = (seqexp.Loader(CORPUS, STRATEGIES[3]) for _ in range(2))
    batches = iter(loader)
    _, ahead = next(batches), next(batches)
    resumed.load_state_dict(loader.state_dict(consumed=1))
    assert next(iter(resumed))["x"].equal(ahead["x"])


def test_state_that_is_missing_or_of_another_place_is_refused():
    first, second, third, *_ = seqexp.Loader(CORPUS, STRATEGIES[3])
    carry = seqexp.Carry()
    with pytest.raises(seqexp.SeqexpError, match="no state was kept"):
        carry.take(second)
    with pytest.raises(seqexp.SeqexpError, match=r"\(1, 3, 5\) does not have the batch's 3 rows"):
        carry.keep(first, torch.zeros(1, 3, 5))
    carry.keep(first, torch.zeros(3, 5))
    with pytest.raises(seqexp.SeqexpError, match="no state was kept"):
        carry.take(third)


@pytest.mark.parametrize(
    ("corpus", "strategy", "message"),
    [
        (SEQUENCES, STRATEGIES[0], "takes a corpus"),
        (CORPUS, seqexp.Padded, "Give a strategy"),
        (CORPUS, seqexp.Stateful(batch_size=1, window=2, carry=False), "carry=False"),
    ],
)
def test_bad_loaders(corpus, strategy, message):
    with pytest.raises(seqexp.SeqexpError, match=message):
        seqexp.Loader(corpus, strategy)


def test_fields_may_be_columns_of_a_data_frame():
    labels = pd.Series([7, 8], index=["a", "b"])
    assert seqexp.corpus({"x": [[1], [2]]}, {"label": labels}).sequences["label"].tolist() == [7, 8]


def test_fields_and_devices():
    batch = next(iter(seqexp.Loader(CORPUS, seqexp.Padded(batch_size=7))))
    assert (batch["x"].dtype, batch["text"].dtype) == (torch.float32, torch.int64)
    assert batch["text_lengths"].equal(batch["label"])
    moved = batch.to("meta")
    assert moved["x"].is_meta and moved.mask.is_meta


@pytest.mark.parametrize(
    ("tokens", "sequences", "message"),
    [
        (
            {"x": [[1, 2], [3]], "y": [[1, 2], [3, 4]]},
            None,
            "y and x differ in length in sequence 1",
        ),
        ({"x": [[1], [2]]}, {"label": [1]}, "label has 1 sequence, and x 2"),
        ({"x": [np.ones((2, 3)), np.ones((2, 4))]}, None, "first dimension at most"),
        ({"x": [["a"]]}, None, "must hold numbers"),
        ({"x": [[1], []]}, None, "Sequence 1 is empty"),
        (SEQUENCES, None, "fields by name"),
        ({"x": [[1]]}, {"y": [[1, 2]], "y_lengths": [5]}, "two fields named y_lengths"),
    ],
)
def test_bad_corpora(tokens, sequences, message):
    with pytest.raises(seqexp.SeqexpError, match=message):
        seqexp.corpus(tokens, sequences)


def test_a_packed_batch_lays_its_sequences_end_to_end():
    strategies = seqexp.Packed(batch_size=3), seqexp.Padded(batch_size=3)
    for packed, padded in zip(*(seqexp.Loader(CORPUS, s) for s in strategies), strict=True):
        packed = packed.to("cpu")
        pieces = packed["x"].tensor_split(packed.offsets[1:-1].long())
        assert [x.tolist() for x in pieces] == [SEQUENCES[i].tolist() for i in packed["label"]]
        assert (packed.offsets.dtype, packed.offsets[-1]) == (torch.int32, len(packed["x"]))
        assert packed.real("x").equal(padded.real("x"))
        assert packed.padded(packed["x"]).equal(padded["x"])
        assert packed.real(padded["x"]).equal(packed["x"])
        assert packed.real(2 * packed["x"]).equal(2 * packed["x"])
        assert packed["text"].equal(padded["text"])


def test_a_sampler_packs_by_real_tokens():
    batches = list(seqexp.BatchSampler(seqexp.Packed(max_tokens=12), [9, 1, 1, 1] * 2))
    assert sorted(i for batch in batches for i in batch) == list(range(8))
    assert all(sum([9, 1, 1, 1][i % 4] for i in batch) <= 12 for batch in batches)
    assert len(batches) <= 3
