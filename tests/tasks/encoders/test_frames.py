import numpy as np
import pytest
import torch

from seqexp import SeqexpError
from seqexp.batching.collate import collate
from seqexp.batching.plan import Rows
from seqexp.data.cache import prepare
from seqexp.data.corpus import Corpus
from seqexp.data.kinds import Frames
from seqexp.data.stacked import Stacked
from seqexp.tasks.encoders.augmentation import Masking, Warping
from seqexp.tasks.encoders.frames import FrameEncoder
from tests import harness


def encoded(frames, stacked, copies=1, training=True, epoch=0, **keys):
    """The encoder, and its output for copies of one utterance at a stride of 4."""
    tokens = Stacked.of(frames.astype(np.float32), stacked, 4)[:]
    corpus = Corpus(len(tokens) * np.arange(copies + 1), {"frames": np.tile(tokens, (copies, 1))})
    batch = collate(corpus, Rows.whole(np.arange(copies), corpus.lengths), epoch=epoch)
    encoder = FrameEncoder(Frames(tokens.shape[1], stacked, 4), None, Masking(), **keys)
    return encoder, encoder.train(training)(batch, None)[0]


def test_the_front_end_equals_strided_convolutions_over_the_whole_utterance():
    frames = np.random.default_rng(0).normal(size=(43, 16))
    encoder, ours = encoded(frames, 7, channels=3)
    layers = encoder.front_end
    whole = layers.second(layers.first(torch.tensor(frames).float()[None]).relu()).relu()
    torch.testing.assert_close(ours[0, :10], whole.permute(1, 2, 0).flatten(1))


@pytest.mark.parametrize("stride", range(1, 14))
def test_the_front_end_skips_no_frame(stride):
    accepted = 0
    for stacked in range(stride, 17):
        try:
            encoder = FrameEncoder(Frames(7 * stacked, stacked, stride), None, channels=1)
        except SeqexpError:
            continue
        torch.nn.utils.vector_to_parameters(torch.ones(20), encoder.parameters())
        frames = torch.ones(1, 1, stacked, 7, requires_grad=True)
        encoder.front_end(frames).sum().backward()
        assert frames.grad[0, 0, :stride].all()
        accepted += 1
    assert accepted


@pytest.mark.parametrize(
    "keys", [{"frames": 12, "every": 11}, {"features": 0.33}, {"features": 1.1}]
)
def test_warping_that_would_run_backwards_is_refused(keys):
    with pytest.raises(SeqexpError, match="backwards"):
        Warping(**keys)


def test_warping_changes_the_speed_within_its_limit_and_skips_no_stretch():
    clock, keys = np.arange(400.0)[:, None], {"warping": Warping(frames=12, every=40)}
    _, tokens = encoded(clock, 19, copies=20, **keys)
    torch.testing.assert_close(tokens[:, 1:, :3], tokens[:, :-1, 4:], atol=1e-3, rtol=0)
    read = tokens[:, :90, :4].flatten(1)
    assert (read[:, 0] == 0).all()
    speeds = read.diff()
    assert 0.7 <= speeds.min() < 0.8
    assert 1.2 < speeds.max() <= 1.3
    assert len(read[:, 40].unique()) == 20
    assert not encoded(clock, 19, copies=20, epoch=1, **keys)[1].equal(tokens)
    plain = encoded(clock, 7)[1]
    assert encoded(clock, 19, training=False, **keys)[1].equal(plain)


def test_warping_shifts_a_sequences_features_alike_in_all_its_frames():
    ramp = np.tile(np.arange(41.0), (20, 1))
    _, tokens = encoded(ramp, 4, copies=50, warping=Warping(features=0.1))
    shifts = tokens.view(50, 20, 41) - torch.arange(41)
    torch.testing.assert_close(shifts, shifts[:, :1].expand_as(shifts))
    assert shifts[..., [0, -1]].abs().max() < 1e-5
    assert -4.1 <= shifts.min() < -3.5
    assert 3.5 < shifts.max() <= 4.1


@pytest.mark.parametrize(
    ("features", "stacked", "keys", "message"),
    [
        (16, 6, {"channels": 2}, "dataset.lookahead=6"),
        (16, 7, {"warping": Warping(frames=4)}, "dataset.lookahead=7"),
        (6, 7, {"channels": 2}, "7 features or more"),
    ],
)
def test_too_few_frames_or_features_are_refused(features, stacked, keys, message):
    with pytest.raises(SeqexpError, match=message):
        encoded(np.zeros((20, features)), stacked, **keys)


@pytest.mark.parametrize("features", ["logmel", "mfcc"])
def test_frequency_is_warped_only_in_a_spectrum(features):
    def encode(share):
        case = "speech", f"dataset.features={features}", f"task.warping.features={share}"
        case += ("dataset.mels=14",)
        experiment = harness.experiment(*case)
        data = prepare(experiment.reader)
        train = data.splits["train"]
        batch = collate(train, Rows.whole(np.arange(2), train.lengths))
        return experiment.build_task(data.codec).train().encoder(batch, None)[0]

    assert encode(0.2).equal(encode(0)) == (features == "mfcc")
