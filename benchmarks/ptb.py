"""A 2x200 LSTM word language model, against a plain loop in the manner of pytorch/examples.

Both have 20 rows of 35 words, dropout of 0.2, untied weights, SGD at 20 and clipping at 0.25.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import nn

from benchmarks.timing import Row, Setup, Training, against_first
from seqexp.data.cache import prepare
from seqexp.data.readers.text.reader import Text

ROWS, WINDOW, SIZE = 20, 35, 200


def measure(setup: Setup) -> Iterator[Row]:
    root = write_text(setup.folder, setup.ptb)
    data = prepare(Text(root=str(root), min_count=1))
    warm, steps = (1, 2) if setup.short else (10, 50) if setup.device.type == "cpu" else (100, 1100)
    ids = torch.tensor(data.splits["train"].tokens["targets"]).long()
    columns = ids[: len(ids) // ROWS * ROWS].view(ROWS, -1).t().contiguous().to(setup.device)

    def plain(seed: int) -> float:
        torch.manual_seed(seed)
        words = len(data.codec.symbols)
        parts = [
            nn.Embedding(words, SIZE),
            nn.LSTM(SIZE, SIZE, 2, dropout=0.2),
            nn.Linear(SIZE, words),
        ]
        embedding, lstm, head = model = nn.ModuleList(parts).to(setup.device)
        for weight in (embedding.weight, head.weight):
            nn.init.uniform_(weight, -0.1, 0.1)
        dropout, optimiser = nn.Dropout(0.2), torch.optim.SGD(model.parameters(), 20.0)
        state = None
        for start in range(0, (warm + steps) * WINDOW, WINDOW):
            if start == warm * WINDOW:
                began = setup.clock()
            y, state = lstm(dropout(embedding(columns[start : start + WINDOW])), state)
            state = tuple(part.detach() for part in state)
            targets = columns[start + 1 : start + 1 + WINDOW].flatten()
            loss = nn.functional.cross_entropy(head(dropout(y)).flatten(0, 1), targets)
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.25)
            optimiser.step()
        return steps * ROWS * WINDOW / (setup.clock() - began)

    settings = ["dataset=ptb", f"dataset.root={root}", "task.tied=false", "batching=stateful"]
    settings += [f"batching.batch_size={ROWS}", f"batching.window={WINDOW}", "model.num_layers=2"]
    settings += [f"model.hidden_size={SIZE}", "optim=sgd", "optim.lr=20", "optim.momentum=0"]
    ours = Training(setup, settings, warm, steps)

    unit = "words/s" if setup.ptb else "words/s (random text)"
    yield from against_first(setup.in_turn({"plain loop": plain, **ours.contenders()}), unit)
    yield from ours.warm_ups()


def write_text(folder: Path, ptb: Path | None) -> Path:
    """The training text, with a line for each of the other splits, which are not timed."""
    if ptb is None:
        zipf = 1 / np.arange(1, 9999)
        words = np.random.default_rng(0).choice(len(zipf), (42_000, 21), p=zipf / zipf.sum())
        text = "".join(" ".join(map(str, line)) + "\n" for line in words)
    else:
        text = (ptb / "ptb.train.txt").read_text()
    unseen = " ".join(reversed(text.split("\n")[1].split()))
    for split in ("train", "valid", "test"):
        (folder / f"{split}.txt").write_text(text if split == "train" else unseen)
    return folder
