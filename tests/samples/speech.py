import numpy as np
import soundfile

VARIANTS = {
    "seq2seq": ["task=seq2seq"],
    "masked": ["task=masked", "model=lstm", "task.share=0.4", "task.span=1"],
    "conformer": [
        "model=conformer",
        "model.causal=true",
        "dataset.lookahead=18",
        "dataset.mels=12",
        "task.infeasible=skip",
    ],
}

UNSTACKED = {"lookahead": 0, "stride": 1, "delay": 0, "compact": False}
"""A reader's settings under which each token is one exact frame."""


def labels_for(task, folder):
    """Each recording's number of words."""
    lines = (folder / "manifest.csv").read_text().splitlines()[1:]
    rows = "".join(f"../speech/{line},{1 + line.count(' ')}\n" for line in lines)
    (folder.parent / "speech_labels").mkdir(exist_ok=True)
    (folder.parent / "speech_labels" / "all.csv").write_text("path,text,speaker,label\n" + rows)
    return [f"dataset.root={folder.parent / 'speech_labels'}"]


def tones(text, rate=8000, seed=0):
    """60 ms for each character, at a pitch of its own, over a little noise."""
    pitches = np.repeat([300 + 400 * "abc ".index(letter) for letter in text], rate * 6 // 100)
    noise = np.random.default_rng(len(text) + 100 * seed).normal(size=len(pitches))
    return 0.4 * np.sin(2 * np.pi * np.cumsum(pitches) / rate) + 0.01 * noise


def write(folder):
    random = np.random.default_rng(0)
    lines = ["path,text,speaker"]
    for number in range(30):
        words = random.choice(["a", "ab", "cc", "bca"], size=random.integers(1, 3))
        soundfile.write(folder / f"{number}.wav", tones(" ".join(words), seed=number), 8000)
        lines.append(f"{number}.wav,{' '.join(words)},s{number % 6}")
    (folder / "manifest.csv").write_text("\n".join(lines) + "\n")
    settings = "lookahead=1", "mels=6", "delay=2", "unit=char"
    return [f"dataset.{setting}" for setting in (f"root={folder}", *settings)]
