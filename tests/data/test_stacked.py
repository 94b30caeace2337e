import pickle

import numpy as np
import pytest
import torch

from seqexp.batching.collate import collate
from seqexp.batching.placement import resident_fields
from seqexp.batching.plan import Rows
from seqexp.data.corpus import Corpus, Example
from seqexp.data.stacked import Stacked


def stack(frames, count, stride, delay):
    padded = np.pad(frames.astype(np.float32), ((0, count + delay * stride), (0, 0)))
    starts = range(0, len(frames) + delay * stride, stride)
    return np.stack([padded[start : start + count].ravel() for start in starts])


def corpora(lookahead, stride, delay):
    random = np.random.default_rng(0)
    frames = [random.normal(size=(n, 3)).astype(np.float16) for n in (1, 12, 7, 2, 30)]
    count = max(lookahead + 1, stride)
    once = (Stacked.of(f, count, stride, delay) for f in frames)
    plain = (stack(f, count, stride, delay) for f in frames)
    return [Corpus.from_examples(Example({"frames": f}) for f in each) for each in (once, plain)]


@pytest.mark.parametrize("shape", [(0, 1, 0), (6, 4, 0), (12, 2, 3), (0, 3, 1), (1, 5, 0)])
@pytest.mark.parametrize("part", [(0, 5), (1, 4)])
def test_batches_on_the_host_and_on_the_device_are_those_of_stacked_arrays(shape, part):
    once, plain = (corpus.between(*part) for corpus in corpora(*shape))
    resident = resident_fields(once, torch.device("cpu"), room=1e9)["frames"]
    whole = Rows.whole(np.arange(len(plain))[::-1].copy(), plain.lengths)
    for rows in (whole, *whole.windows(2), Rows.whole(np.zeros(0, int), plain.lengths)):
        batch = collate(plain, rows)
        torch.testing.assert_close(collate(once, rows).fields, batch.fields, rtol=0, atol=0)
        index = np.where(batch.mask, plain.offsets[rows.sequence, None] + batch.positions, -1)
        gathered = resident.gather(torch.from_numpy(resident.indices(index)))
        torch.testing.assert_close(gathered, batch["frames"], rtol=0, atol=0)


def test_the_device_holds_each_frame_once():
    once, plain = corpora(12, 2, 0)
    room = plain.tokens["frames"].nbytes / 3
    assert not resident_fields(plain, torch.device("cpu"), room)
    resident = resident_fields(once, torch.device("cpu"), room)["frames"]
    assert resident.tokens.untyped_storage().nbytes() < room


@pytest.mark.parametrize(
    "use",
    [
        lambda a: a[3],
        lambda a: a[-4:],
        lambda a: a[2:9, 1],
        lambda a: a[np.arange(len(a)) % 2 == 0],
        lambda a: a.mean(axis=0),
        lambda a: a.reshape(a.shape[0], -1, 3),
        lambda a: 2 * a - np.abs(a),
        lambda a: np.concatenate([a, a]),
        lambda a: np.array(list(a)),
        lambda a: pickle.loads(pickle.dumps(a))[:],
    ],
)
def test_a_users_task_may_take_the_field_for_an_array(use):
    once, plain = (use(corpus.tokens["frames"]) for corpus in corpora(3, 2, 1))
    np.testing.assert_array_equal(once, plain, strict=True)


@pytest.mark.parametrize(
    "use",
    [
        lambda a: a[2:4, :3],
        lambda a: a[5, 1],
        lambda a: a[np.int64(5), [0, 2]],
        lambda a: a[-2:, [0, 2]],
        lambda a: (a.size, a.nbytes),
    ],
)
def test_a_few_tokens_are_read_without_stacking_all(use, monkeypatch):
    monkeypatch.setattr(Stacked, "__array__", None)
    once, plain = (use(corpus.tokens["frames"]) for corpus in corpora(3, 2, 1))
    np.testing.assert_array_equal(once, plain, strict=True)
