from collections import Counter

import numpy as np
import pytest
import soundfile
import torch

import seqexp
from seqexp.data.cache import prepare
from tests import harness
from tests.samples.speech import tones


@pytest.fixture(scope="module")
def recogniser(tmp_path_factory):
    settings = ["optim.lr=0.05", "trainer.epochs=25", "model.dropout=0", "model.num_layers=1"]
    settings += ["model.hidden_size=16", "trainer.patience=null"]
    folder = tmp_path_factory.mktemp("recogniser")
    seqexp.fit(*harness.arguments("speech", *settings), run_dir=folder)
    return seqexp.load(folder)


def pieces(signal, seed=0):
    return np.split(signal, np.sort(np.random.default_rng(seed).integers(len(signal), size=25)))


def test_files_and_samples_give_the_same_transcript(recogniser, tmp_path):
    soundfile.write(tmp_path / "a.wav", tones("bca ab"), 8000)
    from_file, from_samples = recogniser.predict(
        [tmp_path / "a.wav", soundfile.read(tmp_path / "a.wav")]
    )
    assert from_file["prediction"] == from_samples["prediction"] == "bca ab"
    assert isinstance(recogniser.module, torch.nn.Module)
    assert recogniser.result["status"] == "finished"
    with pytest.raises(seqexp.SeqexpError, match=r"b\.wav does not exist"):
        recogniser.predict([tmp_path / "b.wav"])


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("gains", [[1], [2, 0], [0, 0, 3]])
def test_channels_may_lie_on_either_axis(recogniser, axis, gains):
    signal = tones("bca ab")
    (mono,) = recogniser.predict([(signal, 8000)])
    channels = np.stack([gain * signal for gain in gains], axis)
    (whole,) = recogniser.predict([(channels, 8000)])
    stream = recogniser.stream()
    for piece in np.split(channels, [900, 901, 903, 903, 906, len(signal) - 2], 1 - axis):
        stream.feed((piece, 8000))
    for heard in (whole, stream.end()):
        assert heard["prediction"] == "bca ab"
        assert heard["probability"] == pytest.approx(mono["probability"], rel=1e-4)


@pytest.mark.parametrize("shape", [(2, 2), (2, 3), (80, 300)])
def test_an_array_whose_channels_are_in_doubt_is_refused(recogniser, shape):
    audio = np.zeros(shape), 8000
    for give in (lambda: recogniser.predict([audio]), lambda: recogniser.stream().feed(audio)):
        with pytest.raises(seqexp.SeqexpError, match=r"could be \(samples, channels\) or"):
            give()


@pytest.mark.parametrize("rate", [8000, 22050])
def test_streaming_gives_the_transcript_of_the_whole(recogniser, rate):
    signal, stream, partial = tones("bca ab", rate), recogniser.stream(), []
    for piece in pieces(signal):
        stream.feed((piece, rate))
        partial.append((stream.result() or {"prediction": ""})["prediction"])
    (whole,) = recogniser.predict([(signal, rate)])
    streamed = stream.end()
    assert streamed["prediction"] == whole["prediction"]
    assert streamed["probability"] == pytest.approx(whole["probability"], rel=1e-3)
    assert len(set(partial)) > 2
    assert all(whole["prediction"].startswith(text) for text in partial)


@pytest.mark.parametrize(
    "case",
    [
        ["speech", "dataset.features=mfcc", "dataset.mfccs=4", "dataset.stride=3"],
        ["speech", "dataset.lookahead=0", "dataset.stride=1", "dataset.delay=0"],
        ["tidigits", "dataset.lookahead=12"],
    ],
)
def test_streamed_tokens_are_those_of_the_whole(case):
    codec = prepare(harness.experiment(*case).reader).codec
    features = np.random.default_rng(0).normal(size=(57, 5))
    signal, wrap = (
        (tones("abc abc"), lambda s: (s, 8000)) if codec.sample_rate else (features, np.array)
    )
    whole = codec.encode(seqexp.Record("", codec.accept(wrap(signal))), Counter()).tokens["frames"]
    for seed in range(3):
        streamed = map(codec.streamer(), [*map(wrap, pieces(signal, seed)), None])
        frames = [example.tokens["frames"] for example in streamed if example is not None]
        assert len(frames) > 5
        np.testing.assert_allclose(np.concatenate(frames), whole, atol=1e-5)


def test_text_and_what_cannot_stream(tmp_path):
    model = seqexp.fit(*harness.arguments("ptb"), run_dir=tmp_path / "lm")
    assert [line["tokens"] for line in model.predict(["the cat", "a"])] == [3, 2]
    assert model.sample("the", seed=1)[0]["sample"].startswith("the")
    two_way = seqexp.fit(*harness.arguments("tidigits", "model=bilstm"), run_dir=tmp_path / "two")
    with pytest.raises(seqexp.SeqexpError, match="cannot stream"):
        two_way.stream()


def test_a_subsampling_backbone_cannot_stream(recogniser, monkeypatch):
    def halve(module, inputs, outputs):
        return outputs[0][:, ::2], (outputs[1] + 1) // 2, outputs[2]

    # A backbone that subsamples does not declare that it keeps the length.
    monkeypatch.setattr(recogniser.module, "keeps_length", None)
    with (
        recogniser.module.backbone.register_forward_hook(halve),
        pytest.raises(seqexp.SeqexpError, match="subsamples"),
    ):
        recogniser.stream().feed((tones("abc"), 8000))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.predict(np.zeros((9, 4))), "in brackets"),
        (lambda model: model.sample(["a", "b"]), "one prompt"),
        (lambda model: model.sample(count=1.5), "count must be above 0 and whole"),
        (lambda model: model.stream().feed(None), r"Call end\(\)"),
        (lambda _: seqexp.fit(["dataset=ptb"]), "key=value"),
        (lambda _: seqexp.fit("hydra.run.dir=run"), "run_dir"),
    ],
)
def test_misuse_is_explained(recogniser, call, message):
    with pytest.raises(seqexp.SeqexpError, match=message):
        call(recogniser)


def test_every_exported_name_exists():
    assert all(getattr(seqexp, name).__name__.split(".")[-1] == name for name in seqexp.__all__)
