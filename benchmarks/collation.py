"""An epoch of shuffled batches, against DataLoader with pad_sequence over tensors in memory."""

from collections.abc import Iterator

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

import seqexp
from benchmarks.timing import Row, Setup, against_first


def measure(setup: Setup) -> Iterator[Row]:
    random = np.random.default_rng(0)
    speech = {
        "frames": [
            random.standard_normal((n, 39), np.float32) for n in random.integers(60, 451, 4000)
        ]
    }
    yield from _compare(setup, "speech", speech, rows=32)
    lengths = random.integers(5, 100, 40_000)
    events = {
        "gaps": [random.random(n, np.float32) for n in lengths],
        "marks": [random.integers(22, size=n) for n in lengths],
    }
    yield from _compare(setup, "events", events, rows=128)


def _compare(
    setup: Setup, name: str, fields: dict[str, list[np.ndarray]], rows: int
) -> Iterator[Row]:
    def pad(items: list[tuple[torch.Tensor, ...]]) -> list[torch.Tensor]:
        padded = [pad_sequence(list(field), batch_first=True) for field in zip(*items, strict=True)]
        return [*padded, torch.tensor([len(item[0]) for item in items])]

    items = [tuple(map(torch.tensor, item)) for item in zip(*fields.values(), strict=True)]
    loaders = {
        f"{name}: DataLoader": DataLoader(items, rows, shuffle=True, collate_fn=pad),
        f"{name}: seqexp": seqexp.Loader(seqexp.corpus(fields), seqexp.Padded(batch_size=rows)),
    }
    contenders = {
        label: lambda _, loader=loader: (
            len(items) / rows / setup.seconds(lambda: sum(1 for _ in loader))
        )
        for label, loader in loaders.items()
    }
    yield from against_first(setup.in_turn(contenders), "batches/s")
