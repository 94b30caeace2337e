"""`mfcc_SPLIT.pkl` beside `labels_SPLIT.pkl`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from seqexp.data import limits
from seqexp.data.io.files import files_in
from seqexp.data.io.finder import find_splits
from seqexp.data.io.pickles import load_pickle
from seqexp.data.readers.speech.codec import Utterance
from seqexp.data.record import Record
from seqexp.data.split_names import RunSplits, split_in
from seqexp.errors import SeqexpError, some

CHARACTERS = tuple("abcdefghijklmnopqrstuvwxyz ")


def find_pickles(root: Path, run: RunSplits) -> list[tuple[str, Path, Path]]:
    """Each pair's split, its file of features and its file of labels."""
    features = [p for p in files_in(root, [".pkl"]) if p.name.lower().startswith("mfcc_")]
    if not features:
        return []
    folder = features[0].parent
    beside = {path.name.lower(): path for path in files_in(folder, [".pkl"])}
    pairs = []
    for path, split in find_splits(folder, features, run).items():
        name = "labels_" + path.name[len("mfcc_") :]
        if name.lower() not in beside:
            raise SeqexpError(f"{path} has no labels. Put {name} beside it.")
        pairs.append((split, path, beside.pop(name.lower())))
    found = {split for split, _, _ in pairs}
    for path in beside.values() if root.is_dir() else ():
        if path.name.lower().startswith("labels_") and split_in(path.name) not in (None, *found):
            name = "mfcc_" + path.name[len("labels_") :]
            raise SeqexpError(f"{path} has no features. Put {name} beside it.")
    return pairs


def read_pickles(pairs: list[tuple[str, Path, Path]], alphabet: Sequence[str]) -> Iterator[Record]:
    unit = "char" if alphabet == CHARACTERS else "word"
    gap = "" if unit == "char" else " "
    for split, features_path, labels_path in pairs:
        features, labels = read_features(features_path), _by_id(labels_path)
        unmatched = sorted(features.keys() ^ labels.keys())
        if unmatched:
            raise SeqexpError(
                f"{features_path} and {labels_path} must have the same ids, but only one has "
                f"{some(unmatched)}."
            )
        for id_ in sorted(features):
            try:
                symbols = _symbols_of(labels[id_], alphabet)
            except (ValueError, TypeError) as error:
                raise SeqexpError(
                    f"{labels_path}: the labels of {id_} must be a list of whole numbers from 0 to "
                    f"{len(alphabet) - 1}. Digit labels go with dataset=tidigits, and characters "
                    "with dataset=speech."
                ) from error
            text = " ".join(gap.join(symbols).split())
            yield Record(id_, Utterance(features[id_], None, text, unit), split)


def _symbols_of(labels: Any, alphabet: Sequence[str]) -> list[str]:
    if not isinstance(labels, list | tuple | np.ndarray):
        raise TypeError("A set or a dict has lost the labels' order.")
    return [alphabet[range(len(alphabet)).index(label)] for label in labels]


def read_features(path: Path) -> dict[str, np.ndarray]:
    """Each id's (frames, features) array."""
    features = {}
    for id_, value in _by_id(path).items():
        try:
            array = np.asarray(value)
        except ValueError:
            array = np.zeros(0)
        shaped = array.ndim == 2 and array.size and array.dtype.kind in "biuf"
        if not (shaped and limits.bounded(array).all()):
            raise SeqexpError(
                f"{path}: {id_} must be numbers shaped (features, frames), with at least one "
                f"frame, all {limits.BOUNDED}. Fix or remove it."
            )
        limits.check_count(f"{path}: {id_}", len(array), limits.FEATURES, "features")
        features[id_] = array.astype(np.float32, copy=False).T
    return features


def _by_id(path: Path) -> dict[str, Any]:
    content = load_pickle(path)
    if not isinstance(content, dict) or not content:
        raise SeqexpError(f"{path} must hold a dict with an entry for each utterance.")
    by_id = {k.decode("latin1") if isinstance(k, bytes) else str(k): v for k, v in content.items()}
    if len(by_id) < len(content):
        raise SeqexpError(f"{path} has an id twice, as in 1 and '1'. Give each utterance its own.")
    return by_id
