"""Preparing a large text: CPU time and peak memory, each in a process of its own."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.timing import Row, Setup

WORDS = 100_000_000
TYPES = 1_000_000
CASES = {
    "a sequence a line": ("lines.txt", []),
    "JSON Lines": ("documents.jsonl", []),
    "one document of bytes": ("lines.txt", ["dataset.unit=byte", "dataset.document=file"]),
}
# A process inherits its parent's peak memory, so a small one has to stand between.
_WATCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


def lines(words: int) -> Iterator[list[str]]:
    """Blocks of lines of 1 to 39 words, which follow Zipf's law. Rare words are longer."""
    random, letters = np.random.default_rng(0), np.array(list("etaoinshrdlcumwfgypbvk"))
    sizes = 2 + np.log(np.arange(1, TYPES + 1)).astype(int) // 2
    spellings = random.choice(letters, (TYPES, sizes.max())).view(f"U{sizes.max()}")[:, 0]
    types = np.array([str(s[:size]) for s, size in zip(spellings, sizes, strict=True)], object)
    for start in range(0, words, 1_000_000):
        count = min(1_000_000, words - start)
        block = types[(TYPES ** random.random(count)).astype(int) - 1]
        ends = random.integers(1, 40, count // 10).cumsum()
        yield [" ".join(line) + "\n" for line in np.split(block, ends[ends < count])]


def write(folder: Path, words: int) -> None:
    with (folder / "lines.txt").open("w") as plain, (folder / "documents.jsonl").open("w") as rows:
        for block in lines(words):
            plain.writelines(block)
            documents = ("".join(block[start : start + 25]) for start in range(0, len(block), 25))
            rows.writelines(json.dumps({"text": text}) + "\n" for text in documents)


def cost(*overrides: str) -> tuple[float, float]:
    """The CPU seconds and the peak megabytes of `seqexp prepare`, start-up included."""
    command = [sys.executable, "-m", "seqexp", "prepare", "dataset=text", *overrides]
    printed = subprocess.check_output([sys.executable, "-c", _WATCHER, *command], text=True)
    seconds, peak = map(float, printed.split()[-2:])
    return seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def measure(setup: Setup) -> Iterator[Row]:
    """One round, since a second would find the cache."""
    words = WORDS // 100 if setup.short else WORDS
    write(setup.folder, words)
    for name, (file, overrides) in CASES.items():
        seconds, megabytes = cost(f"dataset.root={setup.folder / file}", *overrides)
        yield f"{words:,} words, {name}", f"{seconds:.0f} s of CPU, {megabytes:,.0f} MB", ""
