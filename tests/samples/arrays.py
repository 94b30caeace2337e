import numpy as np

VARIANTS = {task: [f"task={task}"] for task in ("regression", "tagging", "forecasting")}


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
