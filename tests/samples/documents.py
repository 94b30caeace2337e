import numpy as np
import pandas as pd

VARIANTS = {
    "attention": ["model=lstm"],
    "classes": ["dataset.ordinal=false", "dataset.paragraphs=none"],
    "masked": ["task=masked", "model=lstm", "task.share=0.4"],
}

_WORDS = {1: "cat dog", 2: "sun river", 3: "theory quantum"}


def text(label, random):
    """One to four paragraphs of one to three sentences, in words that tell of the label."""

    def sentence():
        return " ".join(random.choice(_WORDS[label].split(), random.integers(2, 7))).capitalize()

    def paragraph():
        return " ".join(f"{sentence()}!" for _ in range(random.integers(1, 4)))

    return "\n".join(paragraph() for _ in range(random.integers(1, 5)))


def write(folder):
    random = np.random.default_rng(0)
    for split, count in {"train": 24, "dev": 6, "test": 9}.items():
        table = pd.DataFrame({"label": 1 + np.arange(count) % 3})
        table["text_par"] = [text(label, random) for label in table.label]
        table["text1"] = table.text_par.str.replace("\n", " ")
        table.to_csv(folder / f"{split}.csv", index=False)
    return [f"dataset.root={folder}", "task.embedding_size=4"]
