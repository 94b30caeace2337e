import pickle

import numpy as np

VARIANTS = {"joint": ["task=seq2seq", "task.ctc_weight=0.3"]}


def write_pickles(folder, alphabet_size, counts=(("train", 22), ("dev", 7), ("test", 6))):
    """Each label sounds as four to six frames around a mean of its own."""
    random = np.random.default_rng(0)
    sounds = 2 * random.normal(size=(alphabet_size, 5)) + 3
    for split, count in counts:
        features, labels = {}, {}
        for number in range(count):
            said = random.integers(alphabet_size, size=random.integers(1, 5))
            clean = sounds[np.repeat(said, random.integers(4, 7, size=len(said)))]
            features[f"{split}{number:02d}"] = (clean + 0.3 * random.normal(size=clean.shape)).T
            labels[f"{split}{number:02d}"] = said.tolist()
        (folder / f"mfcc_{split}.pkl").write_bytes(pickle.dumps(features, 2))
        (folder / f"labels_{split}.pkl").write_bytes(pickle.dumps(labels, 2))


def write(folder):
    write_pickles(folder, 11)
    return [f"dataset.root={folder}", "dataset.lookahead=2"]
