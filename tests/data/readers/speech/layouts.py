"""One small corpus, and a writer for each layout that `dataset=speech` reads."""

import gzip
import io
import json
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pytest
import soundfile

from tests.data.formats import save, table
from tests.samples.speech import tones

RATE = 8000
GAP = 120
"""The samples of loud noise before each utterance of a long recording."""
SPEAKERS = {"train": [11, 12, 13, 14], "dev": [21], "test-clean": [31], "test-other": [41]}


class Said(NamedTuple):
    id: str
    speaker: str
    text: str
    samples: np.ndarray
    start: int
    """Where it begins in its speaker's long recording."""

    @property
    def stop(self):
        return self.start + len(self.samples)


def corpus(names):
    sets = {}
    for name in names:
        for speaker in SPEAKERS[name]:
            start, random = GAP, np.random.default_rng(speaker)
            for number in range(3):
                text = " ".join(random.choice(["a", "ab", "cc", "bca"], 1 + number))
                samples = (tones(text) * 400 * speaker).astype(np.int16)
                said = Said(f"{speaker}-7-{number:04}", str(speaker), text, samples, start)
                sets.setdefault(name, []).append(said)
                start = said.stop + GAP
    return sets


def write_audio(path, samples, rate=RATE):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, format="NIST" if path.suffix == ".sph" else None)
    return path


def clip(root, said, folder="audio", suffix=".flac"):
    write_audio(root / folder / f"{said.id}{suffix}", said.samples)
    return f"{folder}/{said.id}{suffix}"


def long_recordings(root, own, suffix=".flac", stereo=False):
    """Each speaker's file. In stereo the speech is on the second channel, beside noise."""
    paths = {}
    for speaker, group in groupby(own, lambda said: said.speaker):
        group = list(group)
        noise = np.random.default_rng(0).integers(-9999, 9999, group[-1].stop + GAP, np.int16)
        signal = noise.copy()
        for said in group:
            signal[said.start : said.stop] = said.samples
        paths[speaker] = f"long/{speaker}{suffix}"
        write_audio(root / paths[speaker], np.stack([noise, signal], 1) if stereo else signal)
    return paths


def write_lines(path, rows):
    return save(path, "".join(" ".join(map(str, row)) + "\n" for row in rows))


def plain(root, name, own):
    rows = [{"path": clip(root, s), "text": s.text, "speaker": s.speaker} for s in own]
    table(root / f"{name}.csv", rows)


def kaldi(entry, root, name, own):
    folder = root / "data" / name
    write_lines(folder / "text", [(s.id, s.text) for s in own])
    write_lines(folder / "utt2spk", [(s.id, s.speaker) for s in own])
    if "{long}" in entry or "{sph}" in entry:
        paths = long_recordings(root, own, *((".sph", True) if "{sph}" in entry else ()))
    if entry.startswith("segments: "):
        entry = entry.removeprefix("segments: ")
        write_lines(
            folder / "wav.scp", [(k, entry.format(long=p, sph=p)) for k, p in paths.items()]
        )
        channel = ["1"] * (entry == "{sph}")
        rows = [(s.id, s.speaker, s.start / RATE, s.stop / RATE, *channel) for s in own]
        return write_lines(folder / "segments", rows)
    rows = []
    for s in own:
        file = clip(root, s) if "{clip}" in entry else paths[s.speaker]
        times = f"{s.start / RATE}:{s.stop / RATE}"
        rows.append((s.id, entry.format(clip=file, long=file, sph=file, s=s, times=times)))
    return write_lines(folder / "wav.scp", rows)


def librispeech(root, name, own):
    for speaker, group in groupby(own, lambda said: said.speaker):
        folder, chapter = f"LibriSpeech/{name}/{speaker}/7", list(group)
        write_lines(root / folder / f"{speaker}-7.trans.txt", [(s.id, s.text) for s in chapter])
        for said in chapter:
            clip(root, said, folder)
    save(root / "LibriSpeech/SPEAKERS.TXT", ";ID |SEX| SUBSET\n")


def nemo(in_parts, root, name, own):
    paths, rows = long_recordings(root, own), []
    for s in own:
        duration = len(s.samples) / RATE
        row = {"audio_filepath": str(root / clip(root, s)), "duration": round(duration, 1)}
        if in_parts:
            row = {"audio_filepath": paths[s.speaker], "offset": s.start / RATE}
            row["duration"] = duration
        rows.append(row | {"text": s.text, "speaker": int(s.speaker)})
    table(root / f"{name}.json", rows)


def speechbrain(root, name, own):
    paths = long_recordings(root, own, ".wav")
    rows = [
        {"ID": s.id, "duration": len(s.samples) / RATE, "wav": f"$data_root/{paths[s.speaker]}"}
        | {"start": s.start, "stop": s.stop, "spk_id": s.speaker, "wrd": s.text}
        for s in own
    ]
    table(root / f"{name}.csv", rows)


def speechbrain_json(in_parts, root, name, own):
    paths, entries = long_recordings(root, own, ".wav"), {}
    for s in own:
        part = {"file": f"{{data_root}}/{paths[s.speaker]}", "start": s.start, "stop": s.stop}
        wav = part if in_parts else f"{{data_root}}/{clip(root, s)}"
        entries[s.id] = {"wav": wav, "length": 0.1, "words": s.text, "spk_id": s.speaker}
    save(root / f"{name}.json", json.dumps(entries, indent=2 if in_parts else None))


def nemo_text_files(root, name, own):
    rows = []
    for s in own:
        save(root / f"texts/{s.id}.txt", s.text.replace(" ", "\n"))
        text = {"text_filepath": f"texts/{s.id}.txt"} if s.start > GAP else {"text": s.text}
        rows.append({"audio_filepath": clip(root, s), "speaker": s.speaker} | text)
    table(root / f"{name}.json", rows)


def audio_folder(root, name, own):
    folder = root / name
    rows = [
        {"file_name": clip(folder, s), "transcription": s.text, "speaker": s.speaker} for s in own
    ]
    table(folder / "metadata.csv", rows)


def common_voice(root, name, own):
    header = "client_id\tpath\tsentence_id\tsentence\tup_votes\tdown_votes\tage\tlocale\tsegment\n"
    rows = [
        f"{s.speaker}\t{clip(root / 'en', s, 'clips')[6:]}\t9f\t{s.text}\t2\t0\t\ten\t\n"
        for s in own
    ]
    for stem in (name, "validated", "invalidated", "other"):
        save(root / f"en/{stem}.tsv", header + "".join(rows))
    save(root / "en/clip_durations.tsv", "clip\tduration[ms]\n")
    save(root / "en/reported.tsv", "sentence\tsentence_id\tlocale\treason\n")


def write_json(path, items):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = "".join(json.dumps(item) + "\n" for item in items)
    data = (text if ".jsonl" in path.name else json.dumps(items, indent=2)).encode()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def lhotse(pattern, root, name, own):
    recordings = {
        speaker: {"id": speaker, "sources": [{"type": "file", "channels": [0, 1], "source": path}]}
        for speaker, path in long_recordings(root, own, stereo=True).items()
    }
    supervisions = [
        {"id": s.id, "recording_id": s.speaker, "start": s.start / RATE, "channel": 1}
        | {"duration": len(s.samples) / RATE, "text": s.text, "speaker": s.speaker}
        for s in own
    ]
    if "cuts" in pattern:
        cuts = [
            {"id": f"{s['id']}-0", "start": s["start"] - 0.01, "duration": s["duration"] + 0.02}
            | {"channel": 1, "supervisions": [s | {"start": 0.01}], "type": "MonoCut"}
            | {"recording": recordings[s["recording_id"]]}
            for s in supervisions
        ]
        return write_json(root / pattern.format(name=name), cuts)
    write_json(root / pattern.format(kind="recordings", name=name), list(recordings.values()))
    return write_json(root / pattern.format(kind="supervisions", name=name), supervisions)


def encoded_audio(samples):
    soundfile.write(file := io.BytesIO(), samples, RATE, format="FLAC")
    return file.getvalue()


def hugging_face(pattern, root, name, own):
    pytest.importorskip("pyarrow")
    for shard, half in enumerate([own[:2], own[2:]]):
        rows = [
            {"file": f"/elsewhere/{s.id}.flac", "text": s.text, "speaker_id": int(s.speaker)}
            | {"audio": {"bytes": encoded_audio(s.samples), "path": f"{s.id}.flac"}, "id": s.id}
            | {"begin_time": 700.0, "end_time": 701.5}
            for s in half
        ]
        (path := root / pattern.format(name, shard)).parent.mkdir(parents=True, exist_ok=True)
        table(path, rows)


LAYOUTS = {
    "kaldi": partial(kaldi, "{clip}"),
    "kaldi-flac": partial(kaldi, "flac -c -d -s {clip} |"),
    "kaldi-flac-range": partial(kaldi, "flac -cds --skip={s.start} --until={s.stop} {long}|"),
    "kaldi-sph2pipe-seconds": partial(kaldi, "/opt/sph2pipe -f wav -p -c 2 -t {times} {sph} |"),
    "kaldi-sph2pipe-samples": partial(kaldi, "sph2pipe {sph} -c 2 -s {s.start}:{s.stop} |"),
    "kaldi-segments": partial(kaldi, "segments: {long}"),
    "kaldi-segments-channel": partial(kaldi, "segments: {sph}"),
    "kaldi-segments-sph2pipe": partial(kaldi, "segments: sph2pipe -f wav -p -c 2 {sph} |"),
    "librispeech": librispeech,
    "nemo": partial(nemo, False),
    "nemo-parts": partial(nemo, True),
    "nemo-text-files": nemo_text_files,
    "speechbrain": speechbrain,
    "speechbrain-json": partial(speechbrain_json, False),
    "speechbrain-json-parts": partial(speechbrain_json, True),
    "audio-folder": audio_folder,
    "common-voice": common_voice,
    "lhotse": partial(lhotse, "data/manifests/toy_{kind}_{name}.jsonl.gz"),
    "lhotse-folders": partial(lhotse, "{name}/{kind}.json"),
    "lhotse-cuts": partial(lhotse, "toy_cuts_{name}.jsonl"),
    "lhotse-cuts-gzipped": partial(lhotse, "cuts_{name}.json.gz"),
    "hugging-face": partial(hugging_face, "data/{}-{:05}-of-00002.parquet"),
    "hugging-face-folders": partial(hugging_face, "default/{}/{:04}.parquet"),
}


def write(layout, root, names=SPEAKERS):
    root.mkdir(exist_ok=True)
    for name, own in corpus(names).items():
        LAYOUTS.get(layout, plain)(root, name, own)
    return root
