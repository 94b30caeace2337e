"""Simulated vital signs of hospital stays. They are no model of real patients."""

from collections.abc import Iterator, Mapping

import numpy as np

from seqexp.data.readers.table.series import Series
from seqexp.data.record import Record
from seqexp.utils.randomness import generator

_NAMES = ("heart_rate", "pressure", "temperature", "lactate", "age")
_RESTING = np.array([78, 88, 36.9, 1.2])
_IN_CRISIS = np.array([22, -14, 1.0, 1.4])
_SPREAD = np.array([6, 5, 0.25, 0.3])


def stays(sizes: Mapping[str, int]) -> Iterator[Record]:
    """A stay's label is its grade, 0 to 2. A row's tag is "stable" or "crisis", or is missing.

    A higher grade brings more crises. In one, the signs drift away from the patient's own usual
    values, rows come faster, and lactate is measured more often.
    """
    for split, size in sizes.items():
        for number in range(size):
            yield Record(f"{split}-{number}", _stay(generator(0, number, f"ward {split}")), split)


def _stay(random: np.random.Generator) -> Series:
    length = int(np.clip(random.lognormal(3.4, 0.6), 4, 200))
    grade = int(random.choice(3, p=[0.55, 0.3, 0.15]))
    usual = _RESTING + _IN_CRISIS * 0.25 * grade + _SPREAD * random.normal(size=4)
    gaps = random.exponential(2.0, length)
    crisis = np.zeros(length, bool)
    signs = np.zeros((length, 4))
    level = usual
    for row in range(length):
        crisis[row] = random.random() < (0.8 if crisis[row - 1] else (0.01, 0.06, 0.16)[grade])
        gaps[row] *= 0.6 if crisis[row] else 1
        level = level + 0.6 * (usual + _IN_CRISIS * crisis[row] - level)
        signs[row] = level + _SPREAD * random.normal(size=4)
    unmeasured = np.column_stack([np.full((length, 3), 0.1), np.where(crisis, 0.5, 0.85)])
    signs[random.random((length, 4)) < unmeasured] = np.nan
    tags = np.where(crisis, "crisis", "stable").astype(object)
    tags[random.random(length) < 0.1] = ""
    oxygen = np.where(random.random(length) < 0.1 + 0.3 * crisis, "mask", "air")
    return Series(
        values=np.column_stack([signs, np.full(length, round(random.normal(58 + 6 * grade, 14)))]),
        names=_NAMES,
        categories={"oxygen": oxygen.astype(object)},
        times=gaps.cumsum(),
        label=float(grade),
        tags=tags,
    )
