import numpy as np

VARIANTS = {task: [f"task={task}"] for task in ("regression", "tagging", "forecasting")}
VARIANTS["rocket"] = ["model=rocket", "trainer.solve=false"]


def write(folder):
    random = np.random.default_rng(0)
    lengths = random.integers(1, 12, size=34)
    values = random.normal(size=(lengths.sum(), 3))
    values[random.random(values.shape) < 0.1] = np.nan
    tags = random.choice([0, 1, -100], size=lengths.sum())
    np.savez(
        folder / "all.npz", values=values, lengths=lengths, labels=np.arange(34) % 3, tags=tags
    )
    return [f"dataset.root={folder / 'all.npz'}"]


def labels_for(task, folder):
    arrays, random = dict(np.load(folder / "all.npz")), np.random.default_rng(0)
    count, size = len(arrays["lengths"]), len(arrays["values"])
    texts = {"labels": random.choice(["a", "b"], count)}
    changes = {
        "multilabel": {"labels": random.random((count, 3)) < 0.4},
        "token_multilabel": {"tags": random.random((size, 3)) < 0.4},
        "next_multilabel": {"values": random.random((size, 5)) < 0.4},
        "lm": {"values": random.integers(5, size=size)},
        "ctc": texts,
        "seq2seq": texts,
    }
    np.savez(folder / f"{task}.npz", **arrays | changes.get(task, {}))
    return [f"dataset.root={folder / task}.npz", *["task.span=1"] * (task == "masked")]
