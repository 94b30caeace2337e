import json
import os
import pickle

import numpy as np
import pytest
import soundfile

from seqexp import SeqexpError
from seqexp.data.cache import prepare
from seqexp.data.io.audio import decode
from seqexp.data.io.pickles import load_pickle
from seqexp.data.readers.speech.reader import Speech
from seqexp.data.readers.tidigits import Tidigits
from tests.samples.speech import UNSTACKED, tones
from tests.samples.tidigits import write_pickles

# {"u": np.array([[1.5, -2.0]], "float32")} as Python 2 pickles it, with the bytes in a str.
PYTHON_2 = (
    b"\x80\x02}U\x01ucnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
    b"(K\x01K\x01K\x02\x86cnumpy\ndtype\nU\x02f4K\x00K\x01\x87R(K\x03U\x01<NNNJ\xff\xff\xff\xff"
    b"J\xff\xff\xff\xffK\x00tb\x89U\x08\x00\x00\xc0?\x00\x00\x00\xc0tbs."
)


def record(path, text="ab", rate=8000, kind="WAV"):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, tones(text, rate), rate, format=kind, subtype="PCM_16")
    return path


@pytest.mark.parametrize("case", [str.lower, str.upper])
def test_the_tidigits_tree(tmp_path, case):
    names = ["train/man/ae/1za", "train/man/ae/ob", "train/girl/bb/93a", "train/girl/bb/5b"]
    for name in [*names, "test/boy/cc/z4oa"]:
        record(tmp_path / case(f"disc 1/tidigits/{name}.wav"), rate=20000, kind="NIST")
    (tmp_path / case("disc 1/tidigits/test/boy/cc") / "._z4oa.wav").write_bytes(b"litter")
    data = prepare(Tidigits(root=str(tmp_path), features="mfcc", **UNSTACKED))
    said = {split: sorted(c.all_texts("reference")) for split, c in data.splits.items()}
    assert said["test"] == ["zero four oh"]
    assert sorted([said["train"], said["valid"]]) == [["five", "nine three"], ["oh", "one zero"]]
    assert (data.codec.sample_rate, data.codec.input_size) == (20000, 39)
    assert "1 of 2 training speakers" in data.held_out["valid"]


def test_pickles_are_transposed_and_normalised_by_the_training_frames(tmp_path):
    write_pickles(tmp_path, 11)
    data = prepare(Tidigits(root=str(tmp_path), normalise="mean", **UNSTACKED))
    train, dev = (load_pickle(tmp_path / f"mfcc_{split}.pkl") for split in ("train", "dev"))
    mean = np.concatenate(list(train.values()), axis=1).mean(axis=1)
    valid = data.splits["valid"]
    frames = valid.by_sequence(valid.tokens["frames"])[0]
    np.testing.assert_allclose(frames, dev["dev00"].T - mean, atol=1e-5)


@pytest.mark.parametrize(
    ("reader", "labels", "text"),
    [(Tidigits, [0, 10, 7], "zero oh seven"), (Speech, np.array([7, 8, 26, 25]), "hi z")],
)
def test_python_2_pickles_and_their_labels(tmp_path, reader, labels, text):
    (tmp_path / "mfcc_train.pkl").write_bytes(PYTHON_2)
    (tmp_path / "labels_train.pkl").write_bytes(pickle.dumps({"u": labels}))
    (found,) = reader().read(tmp_path)
    assert (found.data.signal.tolist(), found.data.text) == ([[1.5], [-2.0]], text)


@pytest.mark.parametrize("protocol", range(6))
def test_every_pickle_protocol(tmp_path, protocol):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps([np.eye(2).T, np.int32(3), {b"k"}], protocol))
    array, scalar, names = load_pickle(tmp_path / "a.pkl")
    assert (array.tolist(), scalar, names) == ([[1, 0], [0, 1]], 3, {b"k"})


def test_a_pickle_runs_no_code(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "a.pkl").write_bytes(pickle.dumps(Maker()))
    with pytest.raises(SeqexpError, match=r"a\.pkl: it names \w+\.mkdir"):
        load_pickle(tmp_path / "a.pkl")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("labels_dev.pkl", pickle.dumps({"other": [1]}), "same ids.*dev00"),
        ("labels_dev.pkl", pickle.dumps({f"dev0{i}": [-1] for i in range(7)}), "dev00.*0 to 10"),
        (
            "mfcc_dev.pkl",
            pickle.dumps({"dev00": np.full((5, 3), np.nan)}),
            "dev00 must be .*finite",
        ),
        (
            "mfcc_dev.pkl",
            pickle.dumps({f"dev0{i}": np.ones((9, 5)) for i in range(7)}),
            "dev00 has 9",
        ),
        ("mfcc_dev.pkl", pickle.dumps({"dev00": np.ones((5, 3), complex)}), "array of complex"),
        ("mfcc_dev.pkl", PYTHON_2 * 2, "more follows its first object"),
        ("labels_dev.pkl", pickle.dumps({f"dev0{i}": {1} for i in range(7)}), "must be a list"),
        ("mfcc_dev.pkl", None, r"labels_dev\.pkl has no features"),
    ],
    ids=["ids", "label", "nan", "shape", "complex", "appended", "set", "absent"],
)
def test_broken_pickles(tmp_path, name, content, message):
    write_pickles(tmp_path, 11)
    (tmp_path / name).write_bytes(content) if content else (tmp_path / name).unlink()
    with pytest.raises(SeqexpError, match=message):
        prepare(Tidigits(root=str(tmp_path)))


def test_a_label_limit_drops_from_training_only(tmp_path):
    write_pickles(tmp_path, 11)
    data = prepare(Tidigits(root=str(tmp_path), max_label_length=2))
    assert data.splits["train"].sequences["labels"].lengths.max() == 2
    assert data.notes["train"]["sequences dropped by max_label_length"] == 22 - len(
        data.splits["train"]
    )
    assert len(data.splits["valid"]) == 7


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.csv", 'path,text\nclips/a b.wav,"NA, é"\n'),
        ("m.csv", "\ufeffMy clips\r\n\r\n Text ; Path \r\nNA,  e\u0301;clips\\a b.wav\r\n;\r\n"),
        ("m.tsv", "sentence\tpath\nNA, é\tclips/a b.wav"),
        ("m.jsonl", json.dumps({"audio_filepath": "clips/a b.wav", "text": "NA, é"}) + "\n\n"),
    ],
)
def test_manifests_as_people_save_them(tmp_path, name, content):
    record(tmp_path / "clips" / "a b.wav")
    (tmp_path / name).write_bytes(content.encode())
    (found,) = Speech().read(tmp_path / name)
    assert (found.id, found.data.text, found.data.rate) == ("clips/a b.wav", "NA, é", 8000)


def test_a_speaker_has_one_spelling(tmp_path):
    record(tmp_path / "a.wav")
    rows = "path,text,speaker\na.wav,x,René\na.wav,y,rene\u0301\n"
    (tmp_path / "m.csv").write_text(rows, encoding="utf-8")
    assert {found.group for found in Speech().read(tmp_path)} == {"rené"}


def test_a_tsv_transcript_keeps_its_quotation_marks(tmp_path):
    record(tmp_path / "a.wav")
    (tmp_path / "m.tsv").write_text('path\tsentence\na.wav\t"Go," she said\na.wav\t"Unclosed\n')
    assert [r.data.text for r in Speech().read(tmp_path)] == ['"Go," she said', '"Unclosed']


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,text\na.wav,x\nb.wav,y\n", r"m\.csv, row 3: there is no file .*b\.wav"),
        ("path,text\na.wav,\n", "row 2: the transcript is empty"),
        ("path,said\na.wav,x\n", r"no column named text.*dataset\.columns\.text"),
        ("path,text\n", "has no rows"),
        ("path,text\na.wav,x\n,y\n", "row 3 names no audio file"),
        (
            "path,text,offset\na.wav,x,0.0\na.wav,y,0.5\n",
            "row 3: the part from 0.5 s .* not within",
        ),
        (f"path,text\n{'a' * 300},x\n", "row 2: there is no file"),
    ],
)
def test_broken_manifests(tmp_path, content, message):
    record(tmp_path / "a.wav")
    (tmp_path / "m.csv").write_text(content)
    with pytest.raises(SeqexpError, match=message):
        prepare(Speech(root=str(tmp_path)))


def test_a_second_copy_of_a_recording_is_refused(tmp_path):
    for folder in ("backup", "recordings"):
        record(tmp_path / folder / "7_ann_1.wav")
    with pytest.raises(SeqexpError, match=r"backup.*recordings.*same utterance"):
        list(Speech().read(tmp_path))


def test_fsdd_takes_and_resampling(tmp_path):
    for take, rate in [(4, 44100), (5, 16000), (10, 8000)]:
        record(tmp_path / "recordings" / f"7_some_one_{take}.wav", rate=rate)
    data = prepare(Speech(root=str(tmp_path), normalise="none", mels=12, **UNSTACKED))
    ids = {split: corpus.all_texts("id") for split, corpus in data.splits.items()}
    assert ids == {"train": ["7_some_one_10"], "valid": ["7_some_one_5"], "test": ["7_some_one_4"]}
    peaks = [c.tokens["frames"][[2, 9]].argmax(axis=1).tolist() for c in data.splits.values()]
    assert peaks[0] == peaks[1] == peaks[2]
    assert [corpus.size for corpus in data.splits.values()] == [12, 12, 12]


@pytest.mark.parametrize("kind", ["WAV", "NIST", "FLAC"])
@pytest.mark.parametrize("kept", [0.01, 0.7])
def test_audio_that_is_cut_off(tmp_path, kind, kept):
    path = record(tmp_path / "a.wav", "abcabc", kind=kind)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(SeqexpError, match=r"Cannot read the audio file .*a\.wav"):
        decode(path)


def test_real_sphere_files(real_data):
    folder = real_data / "formats" / "sphere"
    samples, rate, *_ = decode(folder / "z43a.wav")
    assert (len(samples), rate, samples.max() * 32768) == (35840, 20000, 3486)
    shortened = decode(folder / "123_1pcle_shn.sph").samples
    assert (len(shortened), shortened.min() * 32768, shortened.max() * 32768) == (
        37120,
        -2677,
        2234,
    )
    two_channels, _ = soundfile.read(folder / "123_2alaw.sph")
    np.testing.assert_allclose(decode(folder / "123_2alaw.sph").samples, two_channels)
