"""Every format that a reader takes, as a few tiny sequences.

A writer gets a folder and each sequence's length, and returns the file that tests then damage.
"""

import csv
import json
import pickle
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import soundfile

from seqexp.data.codec import encode
from seqexp.data.readers.arrays.reader import Arrays
from seqexp.data.readers.documents.reader import Documents
from seqexp.data.readers.events.reader import Events
from seqexp.data.readers.handwriting.reader import Handwriting
from seqexp.data.readers.hawkes import Hawkes
from seqexp.data.readers.pairs.reader import Pairs
from seqexp.data.readers.speech.reader import Speech
from seqexp.data.readers.table.reader import Table
from seqexp.data.readers.tagged.reader import Tagged
from seqexp.data.readers.text.reader import Text
from seqexp.data.readers.tidigits import Tidigits
from seqexp.data.targets import Class
from tests.samples.handwriting import write_form, write_hdf5

LENGTHS = [3, 2, 4]


class Format(NamedTuple):
    reader: type
    write: Callable
    paired: bool = False
    """Whether another file says how many sequences the returned one has."""
    free: bool = False
    """Whether any beginning of the file is a sound file too."""


def encoded(reader, root):
    """Each sequence's arrays, through the reader and its codec."""
    reader = reader(root=str(root))
    reader.sources(root)
    records = list(reader.records())
    codec = reader.fit(records)
    if reader.needs(Class):
        target = Class.fit(records, reader.label_options(), reader.notes)
        codec = replace(codec, labelling=target.stored())
    return [encode(record, codec, Counter()).columns() for record in records], +reader.notes


def save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def table(path, rows):
    if path.suffix == ".parquet":
        pytest.importorskip("pyarrow")
        pd.DataFrame(rows).to_parquet(path)
    elif path.suffix in (".jsonl", ".json"):
        save(path, "".join(json.dumps(row) + "\n" for row in rows))
    else:
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, "excel-tab" if path.suffix == ".tsv" else "excel")
            writer.writerows([rows[0], *(row.values() for row in rows)])
    return path


def lines(name, folder, lengths):
    return save(folder / name, "".join(f"{' '.join('1234'[:n])}\n" for n in lengths))


def rmtpp(folder, lengths):
    lines("event-1-train.txt", folder, lengths)
    return lines("time-1-train.txt", folder, lengths)


def easytpp(name, folder, lengths):
    rows = [{"time_since_start": [*range(n)], "type_event": [1] * n} for n in lengths]
    if name.endswith(".jsonl"):
        return table(folder / name, rows)
    return save(folder / name, json.dumps(rows, indent=1))


def long_table(name, folder, lengths):
    rows = [
        {
            "id": f"é{i}",
            "time": f"2024-03-1{t} 08:30",
            "x": t + 0.125,
            "mark": "ab"[t % 2],
            "label": i,
        }
        for i, n in enumerate(lengths)
        for t in range(n)
    ]
    return table(folder / name, rows)


def document_table(name, folder, lengths):
    rows = [{"text": "Yes, é.\n" * n, "label": i % 2} for i, n in enumerate(lengths)]
    return table(folder / name, rows)


def pair_table(name, folder, lengths):
    return table(folder / name, [{"source": "aébc"[:n], "target": "X Y"} for n in lengths])


def text_table(name, folder, lengths):
    return table(folder / name, [{"text": "Yes, é.\n" * n, "page": n} for n in lengths])


def conll(name, line, folder, lengths):
    sentences = ("".join(line.format(t + 1) + "\n" for t in range(n)) for n in lengths)
    return save(folder / name, "\n".join(sentences))


def class_folders(folder, lengths):
    for i, n in enumerate(lengths):
        save(folder / f"é{i % 2}/{i}.txt", "Yes, é.\n" * n)
    return folder / "é0/0.txt"


def pack(name, folder, lengths):
    values = np.arange(2.0 * sum(lengths)).reshape(-1, 2)
    arrays = {"values": values, "lengths": lengths, "labels": range(len(lengths))}
    if name.endswith(".npz"):
        np.savez_compressed(folder / name, **arrays)
    else:
        with h5py.File(folder / name, "w") as file:
            file.update(arrays)
    return folder / name


def matlab(folder, lengths):
    cells = np.empty((1, len(lengths)), object)
    cells[0, :] = [np.arange(2.0 * n).reshape(n, 2) for n in lengths]
    scipy.io.savemat(folder / "é rolls.mat", {"traindata": cells}, do_compression=True)
    return folder / "é rolls.mat"


def npy_folder(folder, lengths):
    table(folder / "labels.csv", [{"file": f"é {i}.npy", "label": i} for i in range(len(lengths))])
    for i, n in enumerate(lengths):
        np.save(folder / f"é {i}.tags.npy", np.arange(n))
        np.save(folder / f"é {i}.npy", np.arange(2.0 * n).reshape(n, 2))
    return folder / "é 0.npy"


def audio(path, frames, kind):
    """Noise, and for Ogg and MP3 enough to fill several of their blocks."""
    size = 16_000 if kind in ("OGG", "MP3") else 1 + 400 * (frames - 1)
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.random.default_rng(0).uniform(-0.5, 0.5, size), 8000, format=kind)
    return path


def manifest(name, folder, lengths):
    for i, n in enumerate(lengths):
        audio(folder / f"clips/é {i}.wav", n, "WAV")
    rows = [{"path": f"clips/é {i}.wav", "text": "é" * n} for i, n in enumerate(lengths)]
    return table(folder / name, rows)


def cuts(folder, lengths):
    rows = []
    for i, n in enumerate(lengths):
        path = audio(folder / f"é {i}.wav", n + 1, "WAV")
        source = {"type": "file", "channels": [0], "source": path.name}
        said = {"id": f"u{i}", "start": 0.01, "duration": 0.04 * n, "text": "é" * n}
        cut = {"start": 0.0, "channel": 0, "recording": {"sources": [source]}}
        rows.append(cut | {"supervisions": [said]})
    return table(folder / "cuts.jsonl", rows)


def recordings(pattern, kind, folder, lengths):
    for i, n in enumerate(lengths, 1):
        audio(folder / pattern.format(i), n, kind)
    return folder / pattern.format(1)


def pickles(protocol, folder, lengths):
    features = {f"u{i}": np.arange(2.0 * n).reshape(2, n) for i, n in enumerate(lengths)}
    (folder / "labels_train.pkl").write_bytes(pickle.dumps({u: [1] for u in features}, protocol))
    (folder / "mfcc_train.pkl").write_bytes(pickle.dumps(features, protocol))
    return folder / "mfcc_train.pkl"


def pen_hdf5(folder, lengths):
    write_hdf5(folder / "hand_training.hdf5", [(np.ones((n + 1, 3)), "ab") for n in lengths])
    return folder / "hand_training.hdf5"


def iam(folder, lengths):
    write_form(
        folder, "a01-000u", [([[(t, t * t) for t in range(n + 1)]], "é") for n in lengths], 7
    )
    return next(folder.rglob("*-01.xml"))


def _tables(kind, reader, write):
    suffixes = ("csv", "tsv", "jsonl", "parquet")
    return {f"{kind}-{s}": Format(reader, partial(write, f"é data.{s}")) for s in suffixes}


FORMATS = {
    "text": Format(Text, partial(lines, "é corpus.txt"), free=True),
    "text-jsonl": Format(Text, partial(text_table, "é corpus.jsonl")),
    "text-parquet": Format(Text, partial(text_table, "é corpus.parquet")),
    "hawkes": Format(Hawkes, partial(lines, "train.txt"), free=True),
    "times": Format(Events, partial(lines, "train.txt"), free=True),
    "rmtpp": Format(Events, rmtpp, paired=True),
    "easytpp-json": Format(Events, partial(easytpp, "train.json")),
    "easytpp-jsonl": Format(Events, partial(easytpp, "train.jsonl")),
    **_tables("events", Events, long_table),
    **_tables("table", Table, long_table),
    **_tables("documents", Documents, document_table),
    **_tables("manifest", Speech, manifest),
    "nemo": Format(Speech, partial(manifest, "é data.json")),
    "cuts": Format(Speech, cuts),
    **_tables("pairs", Pairs, pair_table),
    "conllu": Format(Tagged, partial(conll, "train.conllu", "{}\tétés\t_\tNOUN" + "\t_" * 6)),
    "columns": Format(Tagged, partial(conll, "train.txt", "étés NNP B-PER")),
    "matlab": Format(Arrays, matlab),
    "class-folders": Format(Documents, class_folders, free=True),
    "npz": Format(Arrays, partial(pack, "train.npz")),
    "hdf5": Format(Arrays, partial(pack, "train.h5")),
    "npy": Format(Arrays, npy_folder, paired=True),
    **{
        kind.lower(): Format(Speech, partial(recordings, "{}_é_10." + kind.lower(), kind))
        for kind in ("WAV", "FLAC", "OGG", "MP3")
    },
    "sphere": Format(Tidigits, partial(recordings, "train/man/ae/{}a.wav", "NIST")),
    "pickle-2": Format(Tidigits, partial(pickles, 2), paired=True),
    "pickle-5": Format(Speech, partial(pickles, 5), paired=True),
    "pen-hdf5": Format(Handwriting, pen_hdf5),
    "iam": Format(Handwriting, iam),
}
