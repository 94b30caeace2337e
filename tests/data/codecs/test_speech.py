from collections import Counter

import numpy as np
import pytest
import soundfile

import seqexp
from seqexp import SeqexpError
from seqexp.data.cache import prepare
from seqexp.data.readers.speech import Speech
from seqexp.data.readers.speech.features import log_mel
from seqexp.kinds import Transcript
from tests import harness
from tests.samples.speech import tones

ROWS = [
    ("Ab, cab!", "ann", "train"),
    ("cab cab", "ann", "train"),
    ("ab", "bob", "train"),
    ("...", "", "train"),
    ("Cab ba", "ann", "valid"),
    ("ab.", "cy", "test"),
    ("bad", "cy", "test"),
]


@pytest.fixture
def root(tmp_path):
    lines = ["path\ttext\tspeaker\tsplit"]
    for number, row in enumerate(ROWS):
        samples = tones("abc a cb"[number:]) / (1 + number)
        soundfile.write(tmp_path / f"{number}.wav", samples, 8000, "FLOAT")
        lines.append("\t".join([f"{number}.wav", *row]))
    (tmp_path / "all.tsv").write_text("\n".join(lines) + "\n")
    return tmp_path


def frames_of(data):
    return [
        c.by_sequence(c.tokens["frames"])[i] for c in data.splits.values() for i in range(len(c))
    ]


@pytest.mark.parametrize(
    ("normalise", "groups"),
    [("utterance", [[n] for n in range(7)]), ("speaker", [[0, 1], [2], [3], [4], [5, 6]])],
)
def test_normalisation_by_utterance_or_by_speaker_within_a_split(root, normalise, groups):
    data = prepare(Speech(root=str(root), mels=6, normalise=normalise))
    found = frames_of(data)
    for group in groups:
        raw = np.concatenate(
            [log_mel(soundfile.read(root / f"{n}.wav")[0], 8000, 6) for n in group]
        )
        centred = raw - raw.mean(axis=0)
        together = np.concatenate([found[n] for n in group])
        np.testing.assert_allclose(together, centred / centred.std(), atol=1e-5)
    assert ("normalised alone" in str(data.notes)) == (normalise == "speaker")
    again = prepare(Speech(root=str(root)), data.codec)
    np.testing.assert_equal(frames_of(again), found[5:])

    with pytest.raises(SeqexpError, match=f"normalise={normalise}.*cannot stream.*mean_variance"):
        data.codec.streamer()
    silence = seqexp.Record("", data.codec.accept((np.zeros(800), 8000)))
    np.testing.assert_allclose(data.codec.encode(silence, Counter()).tokens["frames"], 0, atol=1e-6)


def test_subwords_of_normalised_text_decode_to_the_references(root):
    data = prepare(Speech(root=str(root), unit="bpe", bpe_size=7, normalise_text=True))
    target = data.codec.target_of(Transcript)
    assert set(target.symbols[2:]) == {*" abc", "ab", " c", " cab"}
    said = {split: corpus.all_texts("reference") for split, corpus in data.splits.items()}
    assert said == {
        "train": ["ab cab", "cab cab", "ab"],
        "valid": ["cab ba"],
        "test": ["ab", "bad"],
    }
    labels = [c.sequences["labels"][i] for c in data.splits.values() for i in range(len(c))]
    assert list(map(target.decode, labels)) == [*said["train"], "cab ba", "ab", "ba<unk>"]
    assert len(labels[1]) == 2
    assert data.notes["test"] == {"labels outside the vocabulary": 1}


def test_fine_tuning_keeps_labels_that_spell_the_new_text(root):
    def tuned(**settings):
        return prepare(Speech(root=str(root), **settings), base=base).codec

    base = prepare(Speech(root=str(root), unit="bpe", bpe_size=12)).codec
    assert tuned(choose_unit=True, normalise_text=True).same_labels(base)
    assert tuned(unit="bpe", bpe_size=12, normalise_text=True).same_labels(base)
    assert len(tuned(unit="bpe", bpe_size=9).symbols) == 11
    assert (tuned(unit="char").unit, tuned(unit="char").merges) == ("char", None)


def test_the_chosen_unit_is_printed_with_its_reason(cli):
    outcome = cli("prepare", *harness.sample("speech"))
    assert "The unit is word, since the vocabulary is small and closed" in outcome.out + outcome.err
    outcome = cli("prepare", *harness.sample("speech"), "dataset.choose_unit=false")
    assert "char labels" in outcome.out + outcome.err


def test_a_run_with_subwords_and_speakers_reopens_and_predicts(tmp_path):
    settings = "dataset.unit=bpe", "dataset.normalise=speaker", "dataset.normalise_text=[case]"
    seqexp.fit(*harness.arguments("speech", *settings), run_dir=tmp_path / "run")
    model, inputs = seqexp.load(tmp_path / "run"), [(tones(t), 8000) for t in ("ab cc", "bca")]
    together, alone = model.predict(inputs)[0], model.predict(inputs[:1])[0]
    assert together["probability"] == pytest.approx(alone["probability"], rel=1e-4)
    with pytest.raises(SeqexpError, match="cannot stream"):
        model.stream()
