"""Store tiny runs on files with equal sequences, which are divided otherwise or refused today.

    python tests/formats/make_repeat_runs.py tests/formats/repeats/NUMBER.zip

PYTHONPATH may name the checkout of any release. Never make a released archive again.
"""

import random
from pathlib import Path

import numpy as np

ARRAYS = ["dataset=arrays", "dataset.root=arrays.npz"]
RUNS = {
    "holdout": ARRAYS,
    "fold": [*ARRAYS, "dataset.folds=3", "dataset.fold=2"],
    "passages": ["dataset=text", "dataset.root=text/train.txt"],
    "tested_on_training": ["dataset=text", "dataset.root=text"],
}


def write_data():
    draw = random.Random(0)
    values = [[draw.random() for _ in range(4)] for _ in range(20)] * 3
    np.savez("arrays.npz", values=np.ravel(values), lengths=[4] * 60, labels=np.arange(60) % 2)
    lines = [" ".join(draw.choices("abcdef", k=6)) for _ in range(30)]
    Path("text").mkdir()
    Path("text/train.txt").write_text("\n".join(lines * 3) + "\n")
    Path("text/test.txt").write_text("\n".join(lines[:8]) + "\n")


if __name__ == "__main__":
    from make_split_runs import main

    main(RUNS, write_data)
