import numpy as np

VARIANTS = {"rmtpp": ["task=rmtpp", "dataset.start=2024-01-01", "dataset.end=2024-03-01"]}


def write(folder):
    """Dates in whole days, so that some tie, in rows of any order."""
    random = np.random.default_rng(0)
    rows = [
        f"user{user},{np.datetime64('2024-01-01') + day},{random.choice(['buy', 'view', 'quit'])}\n"
        for user in range(34)
        for day in random.integers(30, size=random.integers(1, 12))
    ]
    (folder / "log.csv").write_text("id,time,mark\n" + "".join(random.permutation(rows)))
    return [f"dataset.root={folder / 'log.csv'}"]
