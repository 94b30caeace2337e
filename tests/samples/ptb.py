import numpy as np

WORDS = ["the", "a", "cat", "dog", "sat", "ran", "on", "mat", "<unk>", "N", "+"]


def lines(count, seed=0):
    random = np.random.default_rng(seed)
    sentences = (random.choice(WORDS, size=random.integers(1, 12)) for _ in range(count))
    return "".join(f" {' '.join(words)} \n" for words in sentences)


def write(folder):
    for split, count in [("train", 22), ("valid", 7), ("test", 6)]:
        (folder / f"ptb.{split}.txt").write_text(lines(count, seed=count))
    return [f"dataset.root={folder}"]
