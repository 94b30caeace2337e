from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import soundfile

import seqexp
from seqexp import SeqexpError
from seqexp.data import parallel
from seqexp.data.cache import prepare
from seqexp.data.provenance import Provenance, reopen
from seqexp.data.readers.speech import Speech, features
from seqexp.data.readers.speech.codec import SpeechCodec, Utterance
from seqexp.data.readers.speech.features import log_mel
from seqexp.data.record import SPLITS
from seqexp.kinds import Class, Transcript
from tests import harness
from tests.samples.speech import UNSTACKED, tones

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
    data = prepare(Speech(root=str(root), mels=6, normalise=normalise, **UNSTACKED))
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
    assert tuned(normalise_text=True).same_labels(base)
    assert tuned(unit="bpe", bpe_size=12, normalise_text=True).same_labels(base)
    assert len(tuned(unit="bpe", bpe_size=9).symbols) == 11
    assert (tuned(unit="char").unit, tuned(unit="char").merges) == ("char", None)


def test_the_chosen_unit_is_printed_with_its_reason(cli):
    outcome = cli("prepare", *harness.sample("speech")[:2])
    assert "The unit is word, since the vocabulary is small and closed" in outcome.out + outcome.err
    outcome = cli("prepare", *harness.sample("speech"), "dataset.unit=char")
    assert "char labels" in outcome.out + outcome.err


def test_a_run_with_subwords_and_speakers_reopens_and_predicts(tmp_path):
    settings = "dataset.unit=bpe", "dataset.normalise=speaker", "dataset.normalise_text=[case]"
    seqexp.fit(*harness.arguments("speech", *settings), run_dir=tmp_path / "run")
    model, inputs = seqexp.load(tmp_path / "run"), [(tones(t), 8000) for t in ("ab cc", "bca")]
    together, alone = model.predict(inputs)[0], model.predict(inputs[:1])[0]
    assert together["probability"] == pytest.approx(alone["probability"], rel=1e-4)
    with pytest.raises(SeqexpError, match="cannot stream"):
        model.stream()


def test_a_compact_cache_gives_the_same_tokens_in_half_precision(root):
    settings = {"root": str(root), "lookahead": 12, "stride": 2, "delay": 3, "features": "mfcc"}
    compact, full = (prepare(Speech(**settings, compact=c)) for c in (True, False))
    for one, other in zip(frames_of(compact), frames_of(full), strict=True):
        assert (one.shape, one.dtype) == (other.shape, other.dtype)
        np.testing.assert_allclose(one, other, rtol=1e-3, atol=1e-3)
    with pytest.raises(SeqexpError, match=r"loud has a feature.*half precision.*compact=false"):
        codec = replace(compact.codec, sample_rate=None)
        codec.encode(seqexp.Record("loud", codec.accept(np.full((3, 39), 1e9))), Counter())


def test_an_hour_of_speech_takes_35_megabytes_at_most(tmp_path):
    for number in range(60):
        soundfile.write(tmp_path / f"{number}.wav", np.zeros(3 * 8000), 8000)
    (tmp_path / "a.csv").write_text("path,text\n" + "".join(f"{i}.wav,a\n" for i in range(60)))
    reader = harness.experiment(
        "speech", f"dataset.root={tmp_path}", "dataset.mels=40", "dataset.lookahead=12"
    ).reader
    assert 20 * prepare(reader).path.stat().st_size <= 35e6


def test_audio_is_featurised_once_and_the_number_of_cores_changes_nothing(root, monkeypatch):
    calls, prepared = [], []
    monkeypatch.setattr(features, "log_mel", lambda *given: calls.append(1) or log_mel(*given))
    for cores in (1, 3):
        monkeypatch.setenv("SEQEXP_CACHE", str(root / f".cache{cores}"))
        monkeypatch.setattr(parallel, "cores", lambda cores=cores: cores)
        prepared.append(prepare(Speech(root=str(root), normalise="speaker", compact=True)))
    assert len(calls) == 2 * len(ROWS)
    assert prepared[0].store.about == prepared[1].store.about


def test_parallel_work_stays_just_ahead_of_its_reader(monkeypatch):
    monkeypatch.setattr(parallel, "cores", lambda: 3)
    items = iter(range(100))
    assert next(parallel.in_parallel(str, items)) == "0"
    assert next(items) == 6


def test_a_corpus_that_begins_at_another_sample_rate_is_read_again(root, monkeypatch):
    soundfile.write(root / "0.wav", tones("abc", 16000), 16000)
    monkeypatch.setattr("seqexp.data.readers.speech.reader._GUESS_FROM", 1)
    guessed, told = (prepare(Speech(root=str(root), sample_rate=rate)) for rate in (None, 8000))
    assert guessed.store.about == told.store.about
    assert guessed.notes["train"]["utterances resampled from 16,000 Hz"] == 1


def test_a_users_subclasses_still_get_audio_and_arrays(root):
    class Long(Speech):
        def exclusion(self, record, codec):
            return "brevity" if len(record.data.signal) < 0.4 * record.data.rate else None

    class Muting(SpeechCodec):
        def encode(self, record, notes):
            example = super().encode(record, notes)
            assert isinstance(example.tokens["frames"], np.ndarray)
            return replace(example, tokens={"frames": record.data.signal[:, None]})

    class Muted(Speech):
        codec_type = Muting

        def fit(self, train):
            return Muting(**super().fit(train).stored())

    assert len(prepare(Long(root=str(root), compact=True)).splits["train"]) == 2
    assert frames_of(prepare(Muted(root=str(root), compact=True)))[0].shape == (8 * 480, 1)


def test_a_users_reader_may_fill_one_array_again(root):
    class Refilling(Speech):
        def read(self, root):
            samples = np.zeros(480)
            for number, letter in enumerate("abc"):
                samples[:] = tones(letter)
                yield seqexp.Record(letter, Utterance(samples, 8000, letter), SPLITS[number])

    found = frames_of(prepare(Refilling(root=str(root), normalise="none", mels=40, **UNSTACKED)))
    np.testing.assert_equal(found, [log_mel(tones(letter), 8000, 40) for letter in "abc"])


def said(root, *texts):
    """A manifest of training data with these transcripts, which validation and test repeat."""
    rows = [(text, "train") for text in texts] + [(texts[0], "valid"), (texts[0], "test")]
    lines = [f"{n}\t{n % 7}.wav\t{text}\t{split}\n" for n, (text, split) in enumerate(rows)]
    (root / "all.tsv").write_text("id\tpath\ttext\tsplit\n" + "".join(lines))
    return str(root)


@pytest.mark.parametrize(
    ("unit", "old", "new", "becomes"),
    [
        ("word", ["yes no", "stop"], ["no yes"], None),
        ("word", ["yes no", "stop"], ["no spot"], "char"),
        ("char", ["yes no"], ["nose yes"] * 2, None),
        ("char", ["yes", "no"], ["no yes"] * 2, "word"),
        ("char", ["yes no"], ["no <unk>"] * 2, "word"),
        ("bpe", ["yes no"] * 2, ["nose"], None),
    ],
)
def test_old_labels_stay_just_when_they_spell_the_new_text(root, unit, old, new, becomes):
    base = prepare(Speech(root=said(root, *old), unit=unit)).codec
    data = prepare(Speech(root=said(root, *new)), base=base)
    assert data.codec.unit == (becomes or unit)
    assert data.codec.same_labels(base) == (becomes is None)
    assert ("init_from" in data.codec.explain()[0]) == (becomes is None)
    assert data.notes == {}


@pytest.mark.parametrize(("steps", "warned"), [(1, False), (8, True)])
def test_a_step_of_half_precision_is_rounding_on_another_cpu(root, caplog, steps, warned):
    reader = Speech(root=str(root), compact=True)
    data = prepare(reader)
    then, key = Provenance.of(reader, data), "train/tokens/frames/frames"
    moved = np.array(then.samples[key], np.float16)
    moved += steps * np.spacing(moved)
    then = replace(
        then,
        fingerprint="another",
        checksums=then.checksums | {key: "another"},
        samples=then.samples | {key: moved.tolist()},
    )
    reopen(reader, data.codec.stored(), then)
    assert ("not quite as it was" in caplog.text) == warned


def test_a_transcript_that_serves_as_a_class_is_normalised(root):
    reader = Speech(root=said(root, "Yes.", "yes", "No!"), normalise_text=True)
    reader.set_target(Class)
    assert [record.label for record in reader.records()][:3] == ["yes", "yes", "no"]


def test_transcripts_that_normalisation_empties_are_counted_in_every_split(root):
    notes = prepare(Speech(root=said(root, "...", "ab"), normalise_text=True)).notes
    emptied = {"transcripts that normalise_text left empty": 1}
    assert notes["valid"] == notes["test"] == emptied
    assert notes["train"]["sequences dropped by an empty transcript"] == 1


def test_an_unknown_speaker_is_not_taken_for_another_in_the_same_recording(root):
    rows = ["0.wav,0,0.2,ann,train", "0.wav,0.2,0.4,,train", "1.wav,,,,valid", "2.wav,,,,test"]
    (root / "all.tsv").unlink()
    (root / "all.csv").write_text("path,start,end,speaker,split,text\n" + ",a\n".join([*rows, ""]))
    found, alone = (prepare(Speech(root=str(root), normalise=n)) for n in ("speaker", "utterance"))
    np.testing.assert_equal(frames_of(found), frames_of(alone))


def test_stacking_skips_no_frame(root):
    def tokens(**settings):
        fitted = prepare(Speech(root=str(root))).codec
        codec = replace(fitted, sample_rate=None, mean=[0], deviation=[1], stride=2, **settings)
        record = seqexp.Record("", Utterance(np.arange(1.0, 6)[:, None]))
        return codec.encode(record, Counter()).tokens["frames"].tolist()

    assert tokens(lookahead=2, delay=0) == [[1, 2, 3], [3, 4, 5], [5, 0, 0]]
    assert tokens(lookahead=0, delay=1) == [[1, 2], [3, 4], [5, 0], [0, 0]]
