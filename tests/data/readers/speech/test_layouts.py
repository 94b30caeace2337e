"""Speech corpora as their toolkits write them."""

import json
import random
import shutil

import numpy as np
import pytest
import soundfile

from seqexp import Bucketed, Loader, SeqexpError
from seqexp.data.cache import prepare
from seqexp.data.io import audio
from seqexp.data.readers.speech import huggingface
from seqexp.data.readers.speech.reader import Speech
from seqexp.training.run import run
from tests import harness
from tests.data.formats import save, table
from tests.data.readers.speech.layouts import (
    LAYOUTS,
    RATE,
    corpus,
    encoded_audio,
    write,
    write_audio,
    write_json,
)
from tests.data.test_fuzz import ROUNDS, mutated

RAMP = np.arange(2 * RATE, dtype=np.int16)
"""Two seconds in which each sample is its own number."""


def batches(root):
    data = prepare(Speech(root=str(root), mels=6))
    return {
        name: [
            [batch[field].numpy() for field in ("frames", "labels", "labels_lengths")]
            for batch in Loader(own, Bucketed(batch_size=2))
        ]
        for name, own in (data.splits | data.test_sets).items()
    }, data


def read(root, **settings):
    """The records, and the notes without the names in their brackets."""
    reader = Speech(root=str(root), **settings)
    reader.sources(root)
    records = list(reader.records())
    return records, {note.split(" (")[0]: count for note, count in (+reader.notes).items()}


def edges(records):
    """Where in `RAMP` each record starts and stops."""
    signals = [record.data.signal * 32768 for record in records]
    return [(round(signal[0]), round(signal[-1]) + 1) for signal in signals]


@pytest.fixture
def ramp(tmp_path):
    write_audio(tmp_path / "a.wav", RAMP)
    return tmp_path


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("names", [["train", "dev", "test-clean", "test-other"], ["train"]])
def test_every_layout_gives_the_same_batches(tmp_path, layout, names):
    expected, _ = batches(write("plain", tmp_path / "plain", names))
    found, data = batches(write(layout, tmp_path / "corpus", names))
    np.testing.assert_equal(found, expected)
    assert not data.notes.get("files")
    if len(names) == 1:
        assert data.held_out["test"] == "1 of 4 training speakers, chosen by hash"
    else:
        assert (list(data.test_sets), data.held_out) == (["test-clean", "test-other"], {})


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if "hugging" not in name])
def test_a_damaged_listing_gives_records_or_a_message(tmp_path, layout):
    root, rng = write(layout, tmp_path, ["train"]), random.Random(layout)
    files = sorted(
        p for p in root.rglob("*") if p.is_file() and p.suffix not in audio.AUDIO_SUFFIXES
    )
    for _ in range(2 * ROUNDS):
        whole = (path := rng.choice(files)).read_bytes()
        path.write_bytes(mutated(whole, rng))
        try:
            assert all(len(record.data.signal) for record in read(root)[0])
        except SeqexpError as error:
            assert len(str(error)) < 2000
        path.write_bytes(whole)


def test_an4_as_it_is(real_data):
    records, notes = read(real_data / "an4")
    splits = [record.split for record in records]
    assert ([splits.count(s) for s in ("train", "valid", "test")], notes) == ([848, 100, 130], {})
    assert all(record.id.startswith(f"{record.group}-") for record in records)


def kaldi_folder(root, entry, segments=None):
    save(root / "wav.scp", f"u {entry}\n")
    save(root / "text", "u x\n")
    if segments:
        save(root / "segments", f"u u {segments}\n")
    return root


@pytest.mark.parametrize(
    ("entry", "segments", "expected"),
    [
        ("a.wav", "0.5 -1", (4000, 16000)),
        ("a.wav", "0.5000625 1.0000625", (4001, 8001)),
        ("a.wav", "1.5 2.3", (12000, 16000)),
        ("sph2pipe -t 1: -c 2 a.wav |", "0.25 0.5", (10000, 12000)),
        ("sph2pipe -s :100 'a.wav' |", None, (0, 100)),
        ("flac --decode --stdout --skip=0:00.5 --until=+10 a.wav |", None, (4000, 4010)),
    ],
)
def test_kaldis_ranges(ramp, entry, segments, expected):
    assert edges(read(kaldi_folder(ramp, entry, segments))[0]) == [expected]


@pytest.mark.parametrize(
    "command",
    [
        "touch {made}",
        "flac -cds a.wav; touch {made}",
        "flac -cds a.wav > {made}",
        "flac -cds $(touch {made})",
        "flac -cds -o {made} a.wav",
        "flac -cds a.wav | sox -t wav - -t wav - speed 0.9",
        "flac -c a.wav",
        "sph2pipe a.wav {made}",
        "sph2pipe -h header a.wav",
        "sph2pipe -c 3 a.wav",
        "",
    ],
)
@pytest.mark.parametrize("toolkit", ["kaldi", "lhotse"])
def test_any_other_command_is_refused_and_not_run(ramp, command, toolkit):
    command = command.format(made=ramp / "made")
    if toolkit == "kaldi":
        kaldi_folder(ramp, f"{command} |")
    else:
        write_json(ramp / "cuts.jsonl", [cut({"type": "command", "source": command})])
    with pytest.raises(SeqexpError, match="line 1: seqexp runs no commands"):
        read(ramp)
    assert not (ramp / "made").exists()


@pytest.mark.parametrize(
    ("entry", "segments", "message"),
    [
        ("a.wav", "1 2.6", r"segments, line 1: the part from 1 s to 2\.6 s is not within the 2 s"),
        ("a.wav", "2.1 2.2", "is not within"),
        ("a.wav", "1 0.5", "ends before it starts"),
        ("a.wav", "0 1 1", "asks for channel 1"),
        ("a.wav", "0 one", "'one' is not a time"),
        ("b.wav", None, r"wav\.scp, line 1: there is no file .*dataset\.audio_root"),
        ("raw.1.ark:17", None, "Kaldi archive"),
        ("a.wav\nu a.wav", None, "line 2: u is listed twice"),
    ],
)
def test_broken_kaldi_folders(ramp, entry, segments, message):
    with pytest.raises(SeqexpError, match=message):
        read(kaldi_folder(ramp, entry, segments))


def test_what_kaldis_files_do_not_share_is_counted(ramp):
    save(ramp / "wav.scp", "u a.wav\nv a.wav\n")
    save(ramp / "text", "u x\nw y\n")
    records, notes = read(ramp)
    assert [record.id for record in records] == ["u"]
    assert notes == {
        "utterances left out, since text lacks them": 1,
        "transcripts left out, since wav.scp lacks them": 1,
    }


def test_audio_that_lies_elsewhere(tmp_path):
    write_audio(tmp_path / "store/a.wav", RAMP)
    root = kaldi_folder(tmp_path / "lists", "a.wav")
    assert edges(read(root, audio_root=str(tmp_path / "store"))[0]) == [(0, 16000)]


def test_sets_are_joined_chosen_and_never_read_twice(tmp_path):
    root = write("kaldi", tmp_path) / "data"
    (root / "test-other").rename(root / "train_more")
    (root / "test-clean").rename(root / "eval92")
    records, notes = read(root)
    assert [r.split for r in records] == ["valid"] * 3 + ["test"] * 3 + ["train"] * 15
    assert notes["utterances of train_more joined into train"] == 3

    shutil.copytree(root / "train", root / "train_nodev")
    with pytest.raises(SeqexpError, match="train and train_nodev are both for train"):
        read(root)
    records, _ = read(root, train_sets="train_nodev", test_sets=["eval92", "train_more"])
    assert {r.split for r in records} == {"train", "valid", "test/eval92", "test/train_more"}
    assert len(records) == 21
    with pytest.raises(SeqexpError, match=r"no such set\. Did you mean eval92"):
        read(root, test_sets="eval93")


def test_a_split_column_does_not_overrule_a_choice_in_silence(ramp):
    for name in ("train", "dev"):
        save(ramp / f"{name}.csv", f"path,text,split\na.wav,x,{name}\n")
    with pytest.raises(SeqexpError, match=r"dev\.csv, row 2 is marked for valid.*split=false"):
        read(ramp, test_sets="dev")
    records, _ = read(ramp, test_sets="dev", columns={"split": False})
    assert [record.split for record in records] == ["test", "train"]


@pytest.mark.parametrize(
    ("layout", "listing"),
    [("kaldi", "data/test-clean/wav.scp"), ("librispeech", "*/test-clean/*/*/*.trans.txt")],
)
def test_a_set_without_its_listing_is_not_passed_over_in_silence(tmp_path, caplog, layout, listing):
    next(write(layout, tmp_path).glob(listing)).unlink()
    read(tmp_path)
    assert "Not read, since they have no" in caplog.text
    assert "test-clean" in caplog.text


def test_a_chapters_transcripts_may_be_the_root(tmp_path):
    records, notes = read(next(write("librispeech", tmp_path, ["dev"]).rglob("*.trans.txt")))
    assert (len(records), notes) == (3, {})


def test_a_librispeech_recording_without_a_transcript_is_counted(tmp_path):
    root = write("librispeech", tmp_path, ["train"])
    next(root.rglob("11-7.trans.txt")).unlink()
    assert read(root)[1] == {"recordings left out, since they have no transcript": 3}
    next(root.rglob("12-7-0001.flac")).unlink()
    with pytest.raises(SeqexpError, match=r"line 2: there is no file 12-7-0001\.flac"):
        read(root)


@pytest.mark.parametrize(
    ("columns", "rows", "settings", "expected"),
    [
        ("start,stop", ["800,4000", "0,0"], {}, [(800, 4000), (0, 16000)]),
        ("start,stop", ["0.5,1"], {}, [(4000, 8000)]),
        ("start,stop,duration", ["1,2,1.0"], {}, [(8000, 16000)]),
        ("start,stop,duration", ["0,8000,2.0"], {}, [(0, 8000)]),
        ("start,end,duration", ["500,1000,0.5"], {}, [(4000, 8000)]),
        ("start,end", ["1,2", ","], {}, [(8000, 16000), (0, 16000)]),
        ("start,end", ['"0,5","1,25"'], {}, [(4000, 10000)]),
        ("start,end", ["5,900"], {"time_unit": "samples"}, [(5, 900)]),
        ("start,end", ["70,72"], {"columns": {"start": False, "end": False}}, [(0, 16000)]),
        ("t0,t1", ["1,1.5"], {"columns": {"start": "t0", "end": "t1"}}, [(8000, 12000)]),
        ("offset,duration", ["0,1.98", "1,"], {}, [(0, 15840), (8000, 16000)]),
        ("duration", ["NaN", "2"], {}, [(0, 16000), (0, 16000)]),
        ("duration", ["0:02", "2.0s"], {}, [(0, 16000), (0, 16000)]),
        ("duration", ["1.5", "1.97", "2000"], {}, [(0, 12000), (0, 16000), (0, 16000)]),
    ],
)
def test_a_manifests_parts(ramp, columns, rows, settings, expected):
    save(ramp / "m.csv", f"path,text,{columns}\n" + "".join(f"a.wav,x,{row}\n" for row in rows))
    assert edges(read(ramp, **settings)[0]) == expected


@pytest.mark.parametrize(
    ("columns", "row", "message"),
    [
        ("start,stop", "1,2", r"only 1\. Say which with dataset\.time_unit"),
        ("start,end", "500,1000", r"row 2: .* not within .*taken as seconds.*dataset\.time_unit"),
        ("start,end", "0,soon", "row 2: 'soon' is not a number"),
        ("offset,duration", "1,0:01", "row 2: '0:01' is not a number"),
    ],
)
def test_times_that_are_in_doubt(ramp, columns, row, message):
    save(ramp / "m.csv", f"path,text,{columns}\na.wav,x,{row}\n")
    with pytest.raises(SeqexpError, match=message):
        read(ramp)


def test_the_sides_of_a_call(tmp_path):
    write_audio(tmp_path / "a.wav", np.stack([RAMP, RAMP + 2], 1))
    save(tmp_path / "m.csv", "wav,wrd,channel\na.wav,x,A\na.wav,y,B\na.wav,z,\n")
    records, notes = read(tmp_path)
    assert [start for start, _ in edges(records)] == [0, 2, 1]
    assert notes == {"utterances whose channels were averaged": 1}


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".sph", ".ogg", ".mp3"])
def test_parts_equal_the_whole_and_decode_it_once_at_most(tmp_path, monkeypatch, suffix):
    signal = np.random.default_rng(0).uniform(-0.5, 0.5, 10 * RATE)
    whole = audio.decode(write_audio(tmp_path / f"a{suffix}", signal)).samples[:, 0]
    starts = [7, 2, 9, 0, 4]
    rows = [{"path": f"a{suffix}", "text": "x", "start": n, "end": n + 0.5} for n in starts]
    decoded, original = [], soundfile.SoundFile.read

    def counting(*arguments, **options):
        decoded.append(len(samples := original(*arguments, **options)))
        return samples

    monkeypatch.setattr(soundfile.SoundFile, "read", counting)
    records, _ = read(table(tmp_path / "m.csv", rows))
    for start, record in zip(starts, records, strict=True):
        np.testing.assert_array_equal(record.data.signal, whole[start * RATE :][: RATE // 2])
    assert sum(decoded) == (len(whole) if suffix == ".mp3" else 5 * RATE // 2)


def test_a_rounded_duration_decodes_its_recording_once(ramp, monkeypatch):
    decoded, original = [], soundfile.SoundFile.read

    def counting(*arguments, **options):
        decoded.append(len(samples := original(*arguments, **options)))
        return samples

    monkeypatch.setattr(soundfile.SoundFile, "read", counting)
    read(save(ramp / "m.csv", "path,text,duration\na.wav,x,1.99\n"))
    assert decoded == [len(RAMP)]


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".sph"])
def test_a_part_of_a_recording_that_is_cut_off(tmp_path, suffix):
    path = write_audio(tmp_path / f"a{suffix}", np.random.default_rng(0).uniform(-1, 1, 2 * RATE))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 9 // 10])
    with pytest.raises(SeqexpError, match="Cannot read the audio file"):
        read(kaldi_folder(tmp_path, path.name, "1 2"))


def test_a_part_of_a_shortened_recording(tmp_path, real_data):
    path = real_data / "formats/sphere/123_1pcle_shn.sph"
    (record,), _ = read(kaldi_folder(tmp_path, f"sph2pipe -f wav -s 500:9000 {path} |"))
    np.testing.assert_array_equal(record.data.signal, audio.decode(path).samples[500:9000, 0])


@pytest.mark.parametrize(
    ("speaker", "how"),
    [
        (lambda recording, part: "", "1 of 8 training recordings"),
        (lambda recording, part: "ann", "1 of 8 training recordings"),
        (lambda recording, part: f"{recording // 2}{'ab'[part % 2]}", "1 of 4 training speaker gr"),
    ],
    ids=["unknown", "one speaker", "conversations"],
)
def test_a_recording_stays_in_one_split(tmp_path, speaker, how):
    rows = [
        {"path": write_audio(tmp_path / f"{n}.wav", RAMP).name, "text": "x", "offset": part / 4}
        | {"duration": 0.25, "speaker": speaker(n, part)}
        for n in range(8)
        for part in range(6)
    ]
    data = prepare(Speech(root=str(table(tmp_path / "m.csv", rows))))
    files = [{id_.split("@")[0] for id_ in c.all_texts("id")} for c in data.splits.values()]
    assert (len(files), sum(map(len, files))) == (3, 8)
    assert data.held_out["valid"].startswith(how)
    with pytest.raises(SeqexpError, match=r"2 training recording\(s\) are too few"):
        prepare(Speech(root=str(table(tmp_path / "m.csv", rows[:12]))))


def test_common_voices_quotation_marks_and_other_files(tmp_path, caplog):
    write_audio(tmp_path / "clips/a.wav", RAMP)
    said = ['"Go."', '"Unclosed', 'He said "go"', '"""Go,"" he said"']
    rows = "".join(f"ann\ta.wav\t{text}\t2\n" for text in said)
    header = "client_id\tpath\tsentence\tup_votes\n"
    for name, own in {"validated": rows, "other": rows, "dev": ""}.items():
        save(tmp_path / f"{name}.tsv", header + own)
    assert [r.data.text for r in read(tmp_path)[0]] == [*said[:3], '"Go," he said']
    assert "only validated.tsv is read" in caplog.text
    assert caplog.text.count("no rows: dev.tsv") == 1


@pytest.mark.parametrize(
    ("name", "text"),
    [("info.json", '{"audio": {"rate": 8000}}'), ("data/sizes.csv", "file,bytes\nno/a.wav,9\n")],
)
def test_a_table_without_labels_does_not_hide_class_folders(tmp_path, name, text):
    save(tmp_path / name, text)
    with pytest.raises(SeqexpError, match="has no column named text"):
        read(tmp_path)
    for label in ("no", "yes"):
        write_audio(tmp_path / label / "a.wav", RAMP)
    reader = Speech(root=str(tmp_path))
    reader.target_kind = "Class"
    assert [record.label for record in reader.records()] == ["no", "yes"]


def test_a_second_layout_is_not_passed_over_in_silence(tmp_path, caplog):
    read(write("nemo", write("plain", tmp_path, ["train"]), ["train"]))
    assert "another layout: train.json" in caplog.text


def cut(source=(), recording=(), **fields):
    sources = [{"type": "file", "channels": [0], "source": "a.wav", **dict(source)}]
    return {
        "id": "c",
        "start": 1.0,
        "duration": 0.5,
        "channel": 0,
        "supervisions": [{"id": "u", "start": -0.25, "duration": 1.0, "text": "x"}],
        "recording": {"id": "r", "sources": sources, **dict(recording)},
        "type": "MonoCut",
    } | fields


def test_a_supervision_that_windows_share_is_read_once_and_whole(ramp):
    later = cut(start=1.5, supervisions=[{"id": "u", "start": -0.75, "duration": 1, "text": "x"}])
    records, notes = read(
        write_json(ramp / "windows.jsonl.gz", [cut(), later, cut(supervisions=[])])
    )
    assert edges(records) == [(6000, 14000)]
    assert list(notes.values()) == [1, 1]


def test_lhotse_numbers_channels_across_files(ramp):
    write_audio(ramp / "b.wav", np.stack([RAMP + 1, RAMP + 2], 1))
    both = cut()["recording"]["sources"] + [{"type": "file", "channels": [1, 2], "source": "b.wav"}]
    write_json(ramp / "cuts.jsonl", [cut(recording={"sources": both}, channel=1)])
    assert edges(read(ramp)[0]) == [(6001, 14001)]


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (cut(type="MixedCut"), "is a MixedCut"),
        (cut(recording={"transforms": [{"name": "Speed"}]}), "changed on loading by Speed"),
        (cut({"type": "url"}), "of the type url"),
        (cut(channel=3), r"the channels \[3\]"),
        (cut(supervisions=[{"id": "u"}]), "has no 'start'"),
    ],
)
def test_cuts_that_are_not_simple(ramp, item, message):
    with pytest.raises(SeqexpError, match=rf"cuts\.jsonl, line 1.*{message}"):
        read(write_json(ramp / "cuts.jsonl", [item]))


def test_a_gzipped_manifest_that_is_cut_off(ramp):
    path = write_json(ramp / "cuts.jsonl.gz", [cut()])
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(SeqexpError, match=r"Cannot read the gzip file .*cuts\.jsonl\.gz"):
        read(ramp)


def test_parquet_cells_with_bytes_a_file_or_nothing_and_named_classes(ramp):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    cells = [{"bytes": encoded_audio(RAMP[5:]), "path": None}, {"bytes": None, "path": "a.wav"}]
    info = {"info": {"features": {"label": {"names": ["no", "yes"], "_type": "ClassLabel"}}}}
    content = arrow.table({"audio": [*cells, None], "label": [1, 0, 0]})
    content = content.replace_schema_metadata({"huggingface": json.dumps(info)})
    parquet.write_table(content, ramp / "train-00000-of-00003.parquet")
    reader = Speech(root=str(ramp))
    reader.target_kind = "Class"
    records = list(reader.records())
    assert edges(records) == [(5, 16000), (0, 16000)]
    assert [record.label for record in records] == ["yes", "no"]
    assert [(note[:6], n) for note, n in (+reader.notes).items()] == [("shards", 2), ("empty ", 1)]


def test_clips_inside_parquet_are_told_apart_by_their_audio(tmp_path):
    pytest.importorskip("pyarrow")

    def shard(name, start):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        cell = {"bytes": encoded_audio(RAMP[start:]), "path": None}
        table(tmp_path / f"{name}-00000-of-00001.parquet", [{"audio": cell, "text": "yes"}])

    for name, start in {"de/train": 0, "en/train": 1, "en/test": 1}.items():
        shard(name, start)
    records, notes = read(tmp_path)
    assert len(records) == 3
    assert notes["test utterances from a recording that training has too"] == 1
    shard("fr/train", 0)
    with pytest.raises(SeqexpError, match="de-train and fr-train are both for train"):
        read(tmp_path)


@pytest.mark.usefixtures("without_pictures")
@pytest.mark.parametrize("task", ["ctc", "seq2seq"])
def test_empty_transcripts_and_recordings_are_counted(tmp_path, task):
    root, sets = write("kaldi", tmp_path / "corpus"), corpus(["train", "test-clean"])
    for name, own in sets.items():
        save(root / f"data/{name}/text", "".join(f"{s.id} {s.text * (s is own[2])}\n" for s in own))
    (root / f"audio/{sets['train'][3].id}.flac").write_bytes(b"")
    soundfile.write(root / f"audio/{sets['train'][4].id}.flac", np.zeros(0), RATE, format="WAV")
    settings = [f"dataset.root={root}", f"task={task}", "batching.batch_size=1"]
    result = run(harness.experiment("speech", *settings), tmp_path / "run")
    counts = {note.split(" (")[0]: n for note, n in result["notes"]["files"].items()}
    assert counts["empty recordings left out of train"] == 2
    assert result["notes"]["train"]["sequences dropped by an empty transcript"] == 9
    assert result["test_sets"]["test-clean"]["sequences"] == 3
    assert np.isfinite(result["test"]["loss"])


@pytest.mark.parametrize(
    ("strays", "rate", "resampled"), [(1, 16000, "1 utterance"), (6, 8000, "6 utterances")]
)
def test_a_stray_clip_does_not_set_the_sample_rate(tmp_path, cli, strays, rate, resampled):
    root = write("plain", tmp_path / "corpus")
    for path in sorted(root.glob("audio/*"))[strays:]:
        write_audio(path, soundfile.read(path)[0], 16000)
    out = cli("prepare", "dataset=speech", f"dataset.root={root}").out
    assert f"sample rate in Hz: {rate:,}" in out
    assert f"In train: {resampled} resampled from {24000 - rate:,} Hz" in out


@pytest.mark.parametrize(
    ("layout", "path"),
    [
        ("kaldi-segments", "data/dev"),
        ("nemo-parts", "dev.json"),
        ("speechbrain-json-parts", "dev.json"),
        ("lhotse-cuts-gzipped", "cuts_dev.json.gz"),
        ("hugging-face", "data/dev-00000-of-00002.parquet"),
    ],
)
def test_a_listing_is_input_for_prediction(tmp_path, layout, path):
    root = write(layout, tmp_path, ["dev"])
    (root / path / "text").unlink() if "kaldi" in layout else None
    records = list(Speech().read_inputs(root / path))
    assert not any(record.data.text for record in records)
    heard = [record.data.signal * 32768 for record in records]
    said = [own.samples for own in corpus(["dev"])["dev"]]
    np.testing.assert_equal(heard, said[:2] if "hugging" in layout else said)


@pytest.mark.parametrize("statistics", [True, False])
def test_finding_the_sources_reads_no_audio_inside_parquet(ramp, monkeypatch, statistics):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    inside, outside = {"bytes": encoded_audio(RAMP), "path": "b.wav"}, {"path": "a.wav"}
    for name, cells in {"train": [inside, inside], "test": [inside, outside]}.items():
        content = arrow.table({"audio": cells, "text": ["yes", "no"]})
        parquet.write_table(content, ramp / f"{name}.parquet", 1, write_statistics=statistics)
    opened, audio_cells = set(), huggingface.audio_cells
    monkeypatch.setattr(
        huggingface, "audio_cells", lambda path, c: opened.add(path.stem) or audio_cells(path, c)
    )
    sources = Speech(root=str(ramp)).sources(ramp)
    assert sorted(path.name for path in sources) == ["a.wav", "test.parquet", "train.parquet"]
    assert opened == ({"test"} if statistics else {"test", "train"})


def test_an_audio_folders_one_table_takes_splits_from_the_folders(tmp_path):
    names = ["data/train/a.wav", "data/validation/b.wav", "data/test/c.wav"]
    for name in names:
        write_audio(tmp_path / name, RAMP)
    table(tmp_path / "metadata.jsonl", [{"file_name": name, "text": "x"} for name in names])
    assert [record.split for record in read(tmp_path)[0]] == ["train", "valid", "test"]


def test_an_edit_to_a_transcripts_own_file_is_noticed(tmp_path):
    root = write("nemo-text-files", tmp_path, ["train", "dev", "test-clean"])
    before = prepare(Speech(root=str(root))).fingerprint
    save(root / "texts/31-7-0002.txt", "cc cc")
    assert prepare(Speech(root=str(root))).fingerprint != before


def lj_speech(root, *lines):
    for line in lines:
        write_audio(root / "wavs" / f"{line[0]}.wav", RAMP)
    return save(root / "metadata.csv", "\n".join(lines) + "\n||\n")


@pytest.mark.parametrize("above", [0, 1, 2])
def test_lj_speech_gives_its_normalised_text_with_any_quotation_marks(tmp_path, above):
    path = lj_speech(tmp_path / "LJ", 'a|"Hi,|"Hi,', "b|In 1 go|In one go|", "c|File|file", "d|So|")
    records, _ = read([path, *path.parents][above])
    said = {record.id: record.data.text for record in records}
    assert said == {"a": '"Hi,', "b": "In one go", "c": "file", "d": "So"}


def test_a_speaker_in_lj_speechs_layout_is_not_taken_for_the_text(tmp_path):
    lj_speech(tmp_path, "a|yes|ann", "b|no|bob")
    with pytest.raises(SeqexpError, match=r"dataset\.columns\.text=2"):
        read(tmp_path)
    records, _ = read(tmp_path, columns={"text": "2", "speaker": "3"})
    assert [(r.data.text, r.group) for r in records] == [("yes", "ann"), ("no", "bob")]


def test_an_audio_folders_labels_take_precedence_over_its_folders(tmp_path):
    for split in ("train", "test"):
        rows = [
            {"file_name": "ann/a.wav", "label": "yes"},
            {"file_name": "bob/b.wav", "label": "no"},
        ]
        for row in rows:
            write_audio(tmp_path / split / row["file_name"], RAMP)
        table(tmp_path / split / "metadata.csv", rows)
    reader = Speech(root=str(tmp_path))
    reader.target_kind = "Class"
    assert [record.label for record in reader.records()] == ["yes", "no"] * 2


def test_a_folder_that_is_named_for_its_class_is_no_split(tmp_path):
    rows = [{"file_name": f"{label}/a.wav", "label": label} for label in ("test_tone", "street")]
    for row in rows:
        write_audio(tmp_path / row["file_name"], RAMP)
    table(tmp_path / "metadata.csv", rows)
    reader = Speech(root=str(tmp_path))
    reader.target_kind = "Class"
    assert [record.split for record in reader.records()] == ["train", "train"]
