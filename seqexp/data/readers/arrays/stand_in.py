"""Simulated vibration of machines, on three sensors."""

from collections.abc import Iterator, Mapping

import numpy as np

from seqexp.data.readers.table.series import Series
from seqexp.data.record import Record
from seqexp.utils.randomness import generator


def recordings(sizes: Mapping[str, int]) -> Iterator[Record]:
    """A recording's label is its gear, 1 to 3, which sets the pitch. A tag is 1 in a rattle."""
    for split, size in sizes.items():
        for number in range(size):
            random = generator(0, number, f"machines {split}")
            yield Record(f"{split}-{number}", _recording(random), split)


def _recording(random: np.random.Generator) -> Series:
    length = int(np.clip(random.lognormal(3.6, 0.5), 8, 200))
    gear = int(random.integers(1, 4))
    pitch = 0.25 * (gear + 1) + random.normal(0, 0.08)
    angle = random.uniform(0, 2 * np.pi) + pitch * np.arange(length)
    rattle = np.convolve(random.random(length) < 0.025, np.ones(6))[:length] > 0
    waves = np.column_stack([np.sin(angle), np.cos(angle), 0.5 * np.sin(2 * angle)])
    noise = random.normal(size=waves.shape) * np.where(rattle, 0.7, 0.25)[:, None]
    return Series(waves + noise, label=float(gear), tags=rattle.astype(float))
