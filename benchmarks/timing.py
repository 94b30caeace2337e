"""Contenders take turns within one run, so that a drifting machine treats them alike."""

import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import torch

from seqexp.config.compose import compose
from seqexp.config.jobs import train

Row = tuple[str, str, str]


@dataclass(frozen=True)
class Setup:
    device: torch.device
    rounds: int
    folder: Path
    ptb: Path | None

    def in_turn(self, contenders: Mapping[str, Callable[[int], float]]) -> dict[str, float]:
        """Each contender's median. It is given the round's number, to use as its seed."""
        rounds = [{k: run(seed) for k, run in contenders.items()} for seed in range(self.rounds)]
        return {name: median(figures[name] for figures in rounds) for name in contenders}

    def clock(self) -> float:
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def seconds(self, work: Callable[[], object]) -> float:
        began = self.clock()
        work()
        return self.clock() - began

    def train(self, *overrides: str, resume: Path | None = None) -> tuple[dict[str, Any], Path]:
        """An ordinary seqexp run: its result and its directory."""
        arguments = [f"trainer.device={self.device}", *overrides]
        path = resume or Path(tempfile.mkdtemp(dir=self.folder))
        return train(compose(arguments), path, arguments), path


def against_first(figures: Mapping[str, float], unit: str, rate: bool = True) -> Iterator[Row]:
    """Rows whose ratio says how many times faster each is than the first."""
    first = next(iter(figures.values()))
    for name, figure in figures.items():
        shown = f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"
        yield name, f"{shown} {unit}", f"{figure / first if rate else first / figure:.2f}x"
