"""Contenders take turns within one run, so that a drifting machine treats them alike."""

import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch

from seqexp.config.compose import compose
from seqexp.config.jobs import train
from seqexp.runs.directory import RunDirectory

Row = tuple[str, str, str]


@dataclass(frozen=True)
class Setup:
    device: torch.device
    rounds: int
    folder: Path
    ptb: Path | None
    variants: tuple[str, ...] = ()
    """Each holds the overrides, between spaces, of a further contender."""
    short: bool = False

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

    def rate(self, forward: Callable[[], torch.Tensor], tokens: int) -> Callable[[int], float]:
        """A contender that gives the tokens a second, forwards and backwards, after a warm-up."""

        def work() -> None:
            forward().square().sum().backward()

        work()
        return lambda _: 3 * tokens / sum(self.seconds(work) for _ in range(3))

    def train(self, *overrides: str, resume: Path | None = None) -> tuple[dict[str, Any], Path]:
        """An ordinary seqexp run: its result and its directory."""
        arguments = [f"trainer.device={self.device}", *overrides]
        path = resume or Path(tempfile.mkdtemp(dir=self.folder))
        return train(compose(arguments), path, arguments), path


@dataclass
class Training:
    """seqexp's default and its variants as contenders, timed after their first `warm` steps.

    Above 50, `warm` must be a multiple of 50, the usual number of steps between log lines.
    """

    setup: Setup
    overrides: list[str]
    warm: int
    steps: int
    results: list[dict[str, Any]] = field(default_factory=list)
    """Those of the default."""
    _warming: dict[str, float] = field(default_factory=dict)

    def contenders(self) -> dict[str, Callable[[int], float]]:
        variants = {"seqexp": "", **{f"seqexp, {each}": each for each in self.setup.variants}}
        return {name: partial(self._rate, name, each.split()) for name, each in variants.items()}

    def warm_ups(self) -> Iterator[Row]:
        """From the first round, since later ones find the compiler's caches filled."""
        for name, seconds in self._warming.items():
            yield f"{name}: start-up, compilation and warm-up", f"{seconds:.1f} s", ""

    def _rate(self, name: str, variant: list[str], seed: int) -> float:
        # A log line waits for the device, and one has to fall where the warm-up ends.
        limits = [
            f"trainer.max_steps={self.warm + self.steps}",
            f"trainer.log_every={min(self.warm, 50)}",
        ]
        began = self.setup.clock()
        result, path = self.setup.train(*self.overrides, *limits, f"seed={seed}", *variant)
        whole = self.setup.clock() - began
        lines = RunDirectory(path).read_lines(path / "metrics.jsonl")
        warm = next(line for line in lines if line["step"] == self.warm)
        steady = result["train_seconds"] - warm["seconds"]
        others = result["seconds"]["evaluation"] + result["seconds"]["checkpoints"]
        self._warming.setdefault(name, whole - steady - others)
        if not variant:
            self.results.append(result)
        return (result["tokens"] - warm["tokens"]) / steady


def against_first(figures: Mapping[str, float], unit: str, rate: bool = True) -> Iterator[Row]:
    """Rows whose ratio says how many times faster each is than the first."""
    first = next(iter(figures.values()))
    for name, figure in figures.items():
        shown = f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"
        yield name, f"{shown} {unit}", f"{figure / first if rate else first / figure:.2f}x"
