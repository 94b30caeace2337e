"""Random utterances of 60 to 450 frames, as feature pickles."""

import pickle
from pathlib import Path

import numpy as np

from seqexp.data.cache import Data, prepare
from seqexp.data.readers.tidigits import Tidigits


def write(folder: Path, count: int) -> Data:
    """39 features a frame and 1 to 7 labels, as in TIDIGITS. No frames are stacked."""
    random = np.random.default_rng(0)
    for split, size in [("train", count), ("dev", 2), ("test", 2)]:
        lengths = dict(enumerate(random.integers(60, 451, size)))
        features = {i: random.standard_normal((39, n), np.float32) for i, n in lengths.items()}
        labels = {i: random.integers(11, size=n // 60).tolist() for i, n in lengths.items()}
        (folder / f"mfcc_{split}.pkl").write_bytes(pickle.dumps(features))
        (folder / f"labels_{split}.pkl").write_bytes(pickle.dumps(labels))
    return prepare(Tidigits(root=str(folder), lookahead=0, stride=1, compact=False))
