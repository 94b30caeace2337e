"""A Hawkes process with an exponential kernel: exact simulation, and its likelihood."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count

import numpy as np

from seqexp.data.readers.events.timeline import Timeline
from seqexp.data.record import Record
from seqexp.utils.randomness import derive, draws

_ECHO = 0.6
"""The probability that a mark copies the one before the last. Otherwise it is drawn evenly."""


@dataclass(frozen=True)
class Process:
    """The intensity on [0, end] is base_rate + sum of branching * decay * exp(-decay * age)."""

    base_rate: float = 0.2
    branching: float = 0.8
    decay: float = 1.0
    end: float = 100.0
    marks: int = 0

    def times(self, uniform: Iterator[float]) -> np.ndarray:
        """The next event is the earlier of one from the base rate and one from the excitation."""
        times: list[float] = []
        now = excitation = 0.0
        while True:
            gap = -math.log(next(uniform)) / self.base_rate
            # The excitation's whole integral is finite, so it may give no event at all.
            needed = -math.log(next(uniform)) * self.decay
            if needed < excitation:
                gap = min(gap, -math.log1p(-needed / excitation) / self.decay)
            now += gap
            if now > self.end:
                return np.array(times, np.float64)
            times.append(now)
            excitation = excitation * math.exp(-self.decay * gap) + self.branching * self.decay

    def time_loss(self, times: np.ndarray) -> float:
        """The negative log-likelihood: the intensity's integral, less its log at each event."""
        loss = self.base_rate * self.end
        loss -= self.branching * float(np.expm1(-self.decay * (self.end - times)).sum())
        excitation = 0.0
        for gap in np.diff(times, prepend=0).tolist():
            excitation *= math.exp(-self.decay * gap)
            loss -= math.log(self.base_rate + excitation)
            excitation += self.branching * self.decay
        return loss

    def draw_marks(self, events: int, uniform: Iterator[float]) -> tuple[list[str], float]:
        """The marks, and their negative log-likelihood."""
        marks: list[str] = []
        loss = 0.0
        for _ in range(events):
            echo, earlier = (_ECHO, marks[-2]) if len(marks) > 1 else (0.0, "")
            fresh = str(1 + int(next(uniform) * self.marks))
            marks.append(earlier if next(uniform) < echo else fresh)
            loss -= math.log((1 - echo) / self.marks + echo * (marks[-1] == earlier))
        return marks, loss


def simulate(process: Process, sequences: Mapping[str, int]) -> Iterator[Record]:
    for split, size in sequences.items():
        for number in range(size):
            uniform = _uniform(derive("hawkes", split, number))
            times = process.times(uniform)
            marks, loss = process.draw_marks(len(times), uniform) if process.marks else (None, 0)
            loss += process.time_loss(times)
            line = Timeline(times, marks, 0.0, process.end, true_loss=loss)
            yield Record(f"{split}-{number:04d}", line, split)


def _uniform(key: int) -> Iterator[float]:
    """Numbers strictly between 0 and 1. NumPy's own streams may change between versions."""
    for first in count(step=256):
        bits = draws(np.array([key], np.uint64), np.arange(first, first + 256))
        yield from (((bits >> np.uint64(12)) + 0.5) / 2**52).tolist()
