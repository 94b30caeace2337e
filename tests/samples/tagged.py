import numpy as np

NAMES, OTHERS = ["Ann", "Bo", "Cy", "Ödön"], ["saw", "the", "big", '"', "#", "dog", "1,5"]


VARIANTS = {
    task: [f"task={task}", "dataset.columns.tag=3", "encoder=words"]
    for task in ("token_multilabel", "next_multilabel")
}
VARIANTS["masked"] = ["task=masked", "model=lstm", "task.share=0.4"]


def labels_for(task, folder):
    return [f"dataset.columns.tag={2 if 'regression' in task else 3 if 'multi' in task else 4}"]


def sentences(count, seed=0):
    """Each word with a BIO tag, its length, and a set of features."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        words, rows = random.choice(NAMES + OTHERS, random.integers(1, 12)), []
        for before, word in zip(["", *words], words, strict=False):
            tag = "O" if word in OTHERS else "I-PER" if before in NAMES else "B-PER"
            features = ["Short"] * (len(word) < 3) + ["Title"] * word.istitle() or ["Plain"]
            rows.append([word, str(len(word)), "|".join(features), tag])
        yield rows


def write(folder, train=22, dev=7):
    for split, count in [("train", train), ("dev", dev), ("test", 6)]:
        blocks = ("".join(" ".join(row) + "\n" for row in s) for s in sentences(count, count))
        (folder / f"{split}.txt").write_text("\n".join(blocks), encoding="utf-8")
    return [f"dataset.root={folder}"]
